"""Race betahat against its peers, and measure its memory, start-up and accuracy."""

import argparse
import os
import platform
import shutil
import sys
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

from benchmarks import commands, diagnostics, footprint, inference, interfaces, nist, race, tasks
from benchmarks.table import show
from benchmarks.timing import Settings, cores
from benchmarks.tools import PEERS
from benchmarks.workloads import EFFECTS, MAIN, SHUFFLED, TEXT, UNEVEN, VARIANTS, WORKLOADS
from betahat.errors import suggest

SETS = {
    "main": [*MAIN],
    "effects": [*EFFECTS],
    "effects-shuffled": [*SHUFFLED],
    "effects-text": [*TEXT],
    "effects-uneven": [*UNEVEN],
    "tasks": [*tasks.TASKS],
    "variants": [*VARIANTS],
    "interfaces": [f"inputs-{name}" for name in interfaces.MODELS],
    "commands": ["commands"],
    "footprint": [*footprint.JOBS],
    "methods": ["inference", "diagnostics"],
}


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        description=__doc__,
        epilog=" ".join(f"[{name}] {', '.join(jobs)}." for name, jobs in SETS.items()),
    )
    add = parser.add_argument
    add("jobs", nargs="*", metavar="job", help="jobs, or sets of them, from the lists below (default: main)")
    add("--scale", type=float, default=1, help="multiply the numbers of rows by this")
    add("--rows", type=int, nargs="+", default=(), help="the numbers of rows for interfaces and commands")
    add("--peers", default="fastest", help=f"fastest (default), usual, all, or any of {','.join(PEERS)}")
    add("--repeats", type=int, default=5, help="warm runs of each tool; slow ones get fewer (default: 5)")
    add("--scaling", action="store_true", help="also time betahat on one core (Linux only)")
    add("--markdown", action="store_true", help="print Markdown tables")
    add("--rscript", default=os.environ.get("RSCRIPT"), help="R's Rscript (default: $RSCRIPT, or on PATH)")
    add("--nist", type=Path, metavar="FOLDER", help="count correct digits on the NIST files in this folder")
    given = parser.parse_args()
    given.peers = tuple(given.peers.split(","))
    jobs, peers = [*SETS, *(job for each in SETS.values() for job in each)], ["fastest", "usual", "all", *PEERS]
    for names, known in ((given.jobs, jobs), (given.peers, peers)):
        for name in set(names) - set(known):
            parser.error(f"{name!r} is not known. {suggest(name, known)}")
    if given.nist and not (given.nist / "certified.json").is_file():
        parser.error(f"{given.nist} has no certified.json.")
    return given


def describe_machine() -> str:
    found = []
    for name in ("betahat", "polars", "fereg", "polars-ds", "pyfixest", "statsmodels"):
        with suppress(PackageNotFoundError):
            found.append(f"{name} {version(name)}")
    return f"{cores()} cores, {platform.machine()}; Python {platform.python_version()}, {', '.join(found)}\n"


def main() -> int:
    """Return 1 if a workload had no peer that agreed. A missed target is reported, and is no failure."""
    given = arguments()
    rscript = given.rscript or shutil.which("Rscript")
    settings = Settings(given.scale, given.peers, given.repeats, rscript, tuple(given.rows), given.scaling)
    chosen = given.jobs or ([] if given.nist else ["main"])
    jobs = dict.fromkeys(job for name in chosen for job in SETS.get(name, [name]))
    print(describe_machine())
    failed = False
    if workloads := [job for job in jobs if job in WORKLOADS]:
        failed |= show(race.HEADER, (race.race(name, settings) for name in workloads), given.markdown)
    if whole := [job for job in jobs if job in tasks.TASKS]:
        failed |= show(race.HEADER, (tasks.race(name, settings) for name in whole), given.markdown)
    if models := [job.removeprefix("inputs-") for job in jobs if job in SETS["interfaces"]]:
        failed |= show(interfaces.HEADER, interfaces.race(models, settings), given.markdown)
    if "commands" in jobs:
        failed |= show(commands.HEADER, commands.race(settings), given.markdown)
    if measures := [footprint.JOBS[job] for job in jobs if job in footprint.JOBS]:
        failed |= show(footprint.HEADER, (row for job in measures for row in job(settings)), given.markdown)
    for job in (module for name, module in (("inference", inference), ("diagnostics", diagnostics)) if name in jobs):
        failed |= show(diagnostics.HEADER, job.race(settings), given.markdown)
    if given.nist:
        failed |= show(nist.HEADER, nist.digits(given.nist, settings), given.markdown)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
