"""Memory and start-up: the costs that a warm race does not show."""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl
import psutil

from benchmarks import data, estimator
from benchmarks.table import Row, duration
from benchmarks.timing import Settings, best_time, isolated
from benchmarks.workloads import MAIN
from betahat.example import example_path

HEADER = {"Measure": 44, "betahat": 9, "Target": 32, "Result": 6}
MB = 1e6
PENGUINS = "body_mass_g ~ flipper_length_mm + species + sex"


def _row(measure: str, value: str, target: str, met: bool) -> Row:
    return Row([measure, value, target, "met" if met else "MISSED"])


def _peak_memory(action: Callable[[], object]) -> int:
    """Return the most resident memory seen while an action runs, looking every millisecond."""
    process, peak = psutil.Process(), 0
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(action)
        while not running.done():
            peak = max(peak, process.memory_info().rss)
            time.sleep(0.001)
        running.result()
    return max(peak, process.memory_info().rss)


def _extra_memory(scale: float) -> tuple[int, float]:
    import betahat as bh

    work = MAIN["tall"]
    bh.ols(work.formula, work.frame(0))  # loading the libraries and kernels is no part of the fit
    frame = work.frame(scale)
    before = psutil.Process().memory_info().rss
    return _peak_memory(lambda: bh.ols(work.formula, frame).se) - before, frame.estimated_size()


def frame_memory(settings: Settings) -> Iterator[Row]:
    extra, size = isolated(_extra_memory, settings.scale)
    measure = f"Extra memory for a frame of {size / MB:,.0f} MB"
    yield _row(measure, f"{max(extra, 0) / MB:,.0f} MB", "Under a quarter of the frame", extra < size / 4)


def _memory_from_file(path: Path) -> int:
    import betahat as bh

    return _peak_memory(lambda: bh.ols("y ~ x0 + x1 + x2 + a", path, cluster="b").se)


def file_memory(settings: Settings) -> Iterator[Row]:
    """Fit a factor and clustered errors from files of 10 and 100 million rows: up to 5 GB of disk."""
    block = data.factors(max(2_000, round(1_000_000 * settings.scale)), 3)
    block = block.with_columns(pl.col(pl.Float64).round(3))
    for kind in ("parquet", "csv"):
        for copies in (10, 100):
            with TemporaryDirectory(prefix="betahat-bench-") as folder:
                path = Path(folder, f"data.{kind}")
                getattr(pl.concat([block] * copies, rechunk=False).lazy(), f"sink_{kind}")(path)
                peak = isolated(_memory_from_file, path)
            measure = f"Peak memory, {kind} of {block.height * copies:,} rows"
            yield _row(measure, f"{peak / MB:,.0f} MB", "Under 1 GB, and flat", peak < 1000 * MB)


def _python(code: str, *arguments: str | Path, **environment: str) -> str:
    command = [sys.executable, "-c", code, *arguments]
    return subprocess.run(command, env=os.environ | environment, check=True, capture_output=True).stdout.decode()


_fit_command = partial(_python, "from betahat.cli import main; main()", "fit", PENGUINS, example_path())


def import_time(settings: Settings) -> Iterator[Row]:
    code = "import time; start = time.perf_counter(); import betahat; print(time.perf_counter() - start)"
    seconds = min(float(_python(code)) for _ in range(settings.repeats + 1))
    yield _row("import betahat", duration(seconds), "Under 0.3 s", seconds < 0.3)


def command_line(settings: Settings) -> Iterator[Row]:
    script = (
        "import sys, pandas, statsmodels.formula.api as smf\n"
        "print(smf.ols(sys.argv[1], pandas.read_csv(sys.argv[2])).fit().summary())"
    )
    ours, _ = best_time(_fit_command, settings.repeats)
    theirs, _ = best_time(partial(_python, script, PENGUINS, example_path()), settings.repeats)
    target = f"Under statsmodels' {duration(theirs)}"
    yield _row("betahat fit on a small CSV, whole process", duration(ours), target, ours < theirs)


def first_fit(settings: Settings) -> Iterator[Row]:
    with TemporaryDirectory(prefix="betahat-bench-") as cache:
        start = time.perf_counter()
        _fit_command(NUMBA_CACHE_DIR=cache)
        seconds = time.perf_counter() - start
    yield _row("The first fit, compiling included", duration(seconds), "Under 10 s", seconds < 10)


JOBS = {
    "frame-memory": frame_memory,
    "file-memory": file_memory,
    "import": import_time,
    "command-line": command_line,
    "first-fit": first_fit,
    "sklearn": estimator.beside_linear_regression,
}
