"""One workload, raced: a peer's time counts only if its answer agrees with betahat's."""

from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.table import Row, duration
from benchmarks.timing import Settings, measure, one_core
from benchmarks.tools import PEERS, Answer, supports
from benchmarks.workloads import WORKLOADS, Workload

HEADER = {"Workload": 23, "Size": 16, "betahat": 9, "Fastest peer": 22, "Ratio": 6, "Target": 11, "Notes": 0}

TOLERANCE = 1e-6
# With several fixed effects the peers count too many parameters where the levels fall into disconnected
# sets, which scales all their standard errors alike.
DEGREES_OF_FREEDOM_SLACK = 0.01


def gap(ours: Answer, theirs: Answer, slack: float = 0) -> float:
    """Return the largest relative difference. A slope near zero is measured against its standard error.

    A factor within `slack` of 1 that is common to all the standard errors does not count.
    """
    if ours.coef.shape != theirs.coef.shape:
        return np.inf
    gaps = [np.abs(ours.coef - theirs.coef) / np.maximum(np.abs(ours.coef), ours.se)]
    if theirs.se is not None:
        ratios = theirs.se / ours.se
        gaps.append(np.abs(ratios - np.clip(ratios.mean(), 1 - slack, 1 + slack)))
    return float(np.max(gaps))


def race(name: str, settings: Settings) -> Row:
    work = WORKLOADS[name]
    with TemporaryDirectory(prefix="betahat-bench-") as folder:
        path, rows = save(work, settings.scale, Path(folder))
        size = f"{rows:,} x {work.width}"
        try:
            seconds, answer = measure("betahat", work, path, settings)
        except Exception as error:  # the other workloads are still worth running
            return Row([name, size, "FAILED", "", "", "", brief(error)], failed=True)
        results = list(_peers(work, path, answer, settings))
        if settings.scaling:
            with one_core():
                alone, _ = measure("betahat", work, path, settings)
            results.append(("betahat", f"on one core {duration(alone)}, {alone / seconds:.2f}x as long"))
    return verdict(name, size, seconds, results, work.target)


def verdict(name: str, size: str, seconds: float, results: list[tuple[str, float | str]], wanted: float | None) -> Row:
    """Return a race's row, given each peer's time or the reason why it has none."""
    cells = [name, size, duration(seconds)]
    counted = sorted((result, peer) for peer, result in results if isinstance(result, float))
    times = [f"{peer} {duration(time)}" for time, peer in counted]
    notes = "; ".join(times[1:] + [f"{peer} {result}" for peer, result in results if isinstance(result, str)])
    if not counted:
        return Row([*cells, "none", "", "", notes or "no chosen peer can fit this"], failed=True)
    ratio = counted[0][0] / seconds
    target = f"{wanted:g}x {'met' if ratio >= wanted else 'MISSED'}" if wanted else ""
    return Row([*cells, times[0], f"{ratio:.{1 if ratio >= 10 else 2}f}x", target, notes])


def brief(error: Exception) -> str:
    return " ".join(f"{type(error).__name__}: {error}".split())[:160]


def save(work: Workload, scale: float, folder: Path) -> tuple[Path, int]:
    """Write the data where each tool's process can load it. Return the path and the number of rows."""
    frame, path = work.frame(scale), folder / "data.parquet"
    frame.write_parquet(path, compression="uncompressed", statistics=False)
    return path, frame.height


def chosen_peers(work: Workload, settings: Settings) -> list[str]:
    groups = {
        "fastest": work.contenders,
        "usual": ["pyfixest" if work.absorbed else "statsmodels-formula"],
        "all": PEERS,
    }
    named = dict.fromkeys(peer for name in settings.peers for peer in groups.get(name, [name]))
    return [peer for peer in named if supports(peer, work)]


def _peers(work: Workload, path: Path, ours: Answer, settings: Settings) -> Iterator[tuple[str, float | str]]:
    """Yield each chosen peer with its time, or with the reason why it has none."""
    for peer in chosen_peers(work, settings):
        try:
            seconds, theirs = measure(peer, work, path, settings)
        except Exception as error:  # a peer that is absent or fails must not end the race
            yield peer, f"did not run ({brief(error)})"
            continue
        difference = gap(ours, theirs, DEGREES_OF_FREEDOM_SLACK if len(work.absorbed) > 1 else 0)
        agrees = difference <= TOLERANCE
        yield peer, seconds if agrees else f"DISAGREES by {difference:.0e} ({duration(seconds)})"
