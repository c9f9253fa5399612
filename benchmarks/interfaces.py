"""Every kind of fit through every kind of input, at several sizes, beside the fastest peer in Python."""

import warnings
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks import data
from benchmarks.inputs import INPUTS
from benchmarks.race import DEGREES_OF_FREEDOM_SLACK, TOLERANCE, chosen_peers, gap, save
from benchmarks.table import Row, duration
from benchmarks.timing import Settings, best_time, isolated
from benchmarks.tools import TOOLS, Answer, load
from benchmarks.workloads import Workload, groups_of

KINDS = [kind for kind in INPUTS if kind != "chunks"]
HEADER = {"Fit": 10, "Rows": 9, "From polars": 11, **dict.fromkeys(KINDS, 7)}
ROWS = (1_000, 50_000, 1_000_000)
WIDTH = 6
SHORTEST = 0.15  # seconds: there are hundreds of cells

MODELS = {
    "plain": Workload(0, WIDTH),
    "weights": Workload(0, WIDTH, change=data.with_weights, weights="w"),
    "missing": Workload(0, WIDTH, change=data.with_gaps),
    "factor": Workload(0, WIDTH, make=data.small_factor, factors=("a",)),
    "hc3": Workload(0, WIDTH, hc3=True),
    "cluster": Workload(0, WIDTH, None, ("fereg", "statsmodels"), groups_of(40), cluster=("g",)),
    "absorbed": Workload(0, WIDTH, None, ("fereg",), data.two_way, absorbed=("g", "t"), cluster=("g",)),
    "groups": Workload(0, WIDTH, make=groups_of(100), by="g"),
    "rolling": Workload(0, WIDTH, window=100),
}


def _kinds(work: Workload) -> list[str]:
    """Arrays hold a numeric X and y, and `ols_arrays` fits just one regression."""
    return [
        kind for kind in KINDS if kind != "arrays" or work == replace(MODELS["plain"], rows=work.rows, hc3=work.hc3)
    ]


def _measure(tool: str, work: Workload, path: Path, repeats: int) -> dict[str, tuple[float, Answer]]:
    warnings.simplefilter("ignore")
    found = {}
    for kind in _kinds(work):
        given = replace(work, given_as=kind)
        run, answer = TOOLS[tool](given, load(given, path))
        seconds, result = best_time(run, repeats, SHORTEST)
        found[kind] = seconds, answer(result)
    return found


def _row(name: str, work: Workload, settings: Settings) -> Row:
    with TemporaryDirectory(prefix="betahat-bench-") as folder:
        path, rows = save(work, settings.scale, Path(folder))
        tools = "betahat", *(peer for peer in chosen_peers(work, settings) if peer != "fixest")
        ours, *peers = (isolated(_measure, tool, work, path, settings.repeats) for tool in tools)
    slack, cells = DEGREES_OF_FREEDOM_SLACK if len(work.absorbed) > 1 else 0, dict.fromkeys(KINDS, "")
    for kind, (seconds, answer) in ours.items():
        agreeing = [peer[kind][0] for peer in peers if gap(answer, peer[kind][1], slack) <= TOLERANCE]
        cells[kind] = f"{np.min(agreeing) / seconds:.3g}" if agreeing else "DIFFERS"
    return Row([name, f"{rows:,}", duration(ours["polars"][0]), *cells.values()], "DIFFERS" in cells.values())


def race(names: list[str], settings: Settings) -> Iterator[Row]:
    """Yield the fastest peer's time over betahat's, for each kind of input."""
    for name in names:
        for rows in settings.rows or ROWS:
            yield _row(name, replace(MODELS[name], rows=rows), settings)
