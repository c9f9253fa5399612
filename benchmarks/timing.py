"""Timing one tool on one workload, in a process of its own, so that no other tool's threads are awake."""

import os
import subprocess
import time
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from benchmarks.tools import TOOLS, Answer, load
from benchmarks.workloads import Workload

SHORTEST = 0.5  # seconds: a quick call is repeated for at least this long
LONGEST = 4.0  # seconds: a slow one stops being repeated after this long, once it has had a warm run


@dataclass(frozen=True)
class Settings:
    scale: float = 1
    peers: tuple[str, ...] = ("fastest",)
    repeats: int = 5
    rscript: str | None = None
    rows: tuple[int, ...] = ()
    scaling: bool = False  # whether betahat is also timed on one core


def isolated(function: Callable[..., Any], *arguments: Any) -> Any:
    """Return the result of a call made in a fresh process."""
    with ProcessPoolExecutor(1, mp_context=get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def best_time(run: Callable[[], Any], repeats: int, shortest: float = SHORTEST) -> tuple[float, Any]:
    """Return the shortest time of a call, and its result. The first run, which may compile, is one extra."""
    times: list[float] = []
    while True:
        result = None  # freeing the last result is no part of the next run
        start = time.perf_counter()
        result = run()
        times.append(time.perf_counter() - start)
        warm = sum(times[1:])
        if warm > LONGEST or (len(times) > repeats and warm > shortest):
            return min(times), result


def measure(tool: str, work: Workload, path: Path, settings: Settings) -> tuple[float, Answer]:
    if tool == "fixest":
        return _measure_in_r(work, path, settings)
    return isolated(_measure_here, tool, work, path, settings.repeats)


def _measure_here(tool: str, work: Workload, path: Path, repeats: int) -> tuple[float, Answer]:
    warnings.simplefilter("ignore")
    run, answer = TOOLS[tool](work, load(work, path))
    seconds, result = best_time(run, repeats)
    return seconds, answer(result)


def run_r(script: str, arguments: list[Any], settings: Settings) -> str:
    if not settings.rscript:
        raise RuntimeError("no Rscript: put it on PATH, or give --rscript")
    command = [
        settings.rscript,
        script,
        *(str(each.absolute() if isinstance(each, Path) else each) for each in arguments),
    ]
    done = subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parent)
    if done.returncode:
        raise RuntimeError(done.stderr)
    return done.stdout


def _measure_in_r(work: Workload, path: Path, settings: Settings) -> tuple[float, Answer]:
    source = load(work, path) if work.given_as == "csv" else export(path)
    vcov = f"~{'+'.join(work.cluster)}" if work.cluster else "hc3" if work.hc3 else "iid"
    model = [work.formula, vcov, work.weights or "none", work.width]
    output = run_r("fixest.R", [source, settings.repeats, SHORTEST, LONGEST, cores(), *model], settings)
    seconds, *values = map(float, output.split())
    return seconds, Answer(*np.reshape(values, (2, -1)))


def export(path: Path) -> Path:
    """Write each column to a file that base R reads exactly and quickly."""
    folder = path.with_name("columns")
    folder.mkdir()
    for column in pl.read_parquet(path):
        if column.dtype == pl.String:
            column.to_frame().write_csv(folder / f"{column.name}.text", include_header=False, null_value="NA")
        elif column.dtype.is_integer():
            column.cast(pl.Int32).fill_null(-(2**31)).to_numpy().tofile(folder / f"{column.name}.integer")
        else:
            column.cast(pl.Float64).to_numpy().tofile(folder / f"{column.name}.double")
    return folder


@contextmanager
def one_core() -> Iterator[None]:
    """Confine the processes that start in the block to one core. Every library sizes its threads by that."""
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {max(allowed)})
    try:
        yield
    finally:
        os.sched_setaffinity(0, allowed)


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
