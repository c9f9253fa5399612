"""Newey-West and Driscoll-Kraay: errors that are correlated over time, under Bartlett's weights."""

from collections.abc import Sequence
from functools import partial, reduce
from operator import add

import numpy as np
import polars as pl

from betahat.design.periods import times_of
from betahat.errors import DataError
from betahat.estimate.passes import Passes
from betahat.estimate.scoring import Chunk
from betahat.estimate.solution import Solution
from betahat.inference.sandwich.clustered import sums_by
from betahat.inference.sandwich.estimators import Serial
from betahat.inference.sandwich.heteroskedastic import RowScores, hidden_in_rows
from betahat.inference.sandwich.scores import Meat, check_held, complete_labels, gram, ratio, square_root
from betahat.linalg.arrays import Codes, Indices, Matrix
from betahat.linalg.doubledouble import DoubleDouble
from betahat.linalg.threads import in_parallel
from betahat.messages import Message, Note, counted, keyword, option
from betahat.sources.base import Sums
from betahat.sources.labels import Combinations, Labels, combine, stacked
from betahat.sources.spelling import all_numbers

_WINDOWS = 1 << 14  # summed at a time
_LEAST_WITHIN = 0.1  # the share of a panel's successive rows that must be within the lags


def automatic_lags(periods: int) -> int:
    """Return Newey and West's rule of thumb, ⌊4 (T / 100)^(2/9)⌋."""
    return min(periods - 1, int(4 * (periods / 100) ** (2 / 9)))


def newey_west(estimator: Serial, solution: Solution, passes: Passes) -> Meat:
    """Return the meat of one series, or of the units of a panel."""
    check_held(solution, "Newey-West", Message(option("vcov", "DK"), " or ", keyword("cluster")))
    rows = partial(_rows, RowScores.of(solution), estimator.labels)
    pieces, batches, count, unseen = passes.reduce(rows, ordered=estimator.time is None)
    scores, (hidden, notes) = (
        np.concatenate(pieces, axis=1),
        hidden_in_rows(solution, count, unseen, estimator.textbook),
    )
    del pieces
    n = periods = scores.shape[1]
    labels, times = [stacked(each).used() for each in batches], np.arange(n)
    units = None if estimator.panel is None else labels[1].codes
    if estimator.time is not None:
        ranks, periods, uneven = _ranks(estimator.time, labels[0], units)
        times, notes = ranks[labels[0].codes], notes + uneven
    lags = automatic_lags(periods) if estimator.lags is None else estimator.lags
    if units is not None:
        times = times + units * np.int64(periods + lags)  # units lie too far apart to share a window
    order = np.argsort(times, kind="stable")
    steps = np.diff(times[order])
    _refuse_repeats(estimator, labels, order[1:][steps == 0])
    if units is not None:
        _refuse_staggered(estimator, lags, steps[np.diff(units[order]) == 0])
    meat, description = _bartlett(scores, order, times[order], lags), _describe("Newey-West", estimator, lags, periods)
    if units is None:
        return Meat(description, solution.df_resid, square_root(meat, ratio(n, solution.df_resid)), hidden, notes)
    return Meat(description, periods - 1, square_root(meat, _panel_factor(solution, periods)), hidden, notes)


def driscoll_kraay(estimator: Serial, solution: Solution, passes: Passes) -> Meat:
    """Return the meat. The periods' sums take in every unit, so `panel` only shows how long a period is."""
    name = estimator.labels[0]
    groups, hidden, notes = sums_by([name], solution, passes, estimator.textbook)
    time, units = groups.levels.as_labels(), None
    if estimator.panel is not None and not groups.levels.columns()[0].dtype.is_numeric():
        time, units = _visits(estimator.labels, time, passes)
    ranks, periods, uneven = _ranks(name, time, units)
    lags, order = automatic_lags(periods) if estimator.lags is None else estimator.lags, np.argsort(ranks)
    root = square_root(_bartlett(groups.scores, order, ranks[order], lags), _panel_factor(solution, periods))
    return Meat(_describe("Driscoll-Kraay", estimator, lags, periods), periods - 1, root, hidden, notes + uneven)


def _visits(names: Sequence[str], time: Labels, passes: Passes) -> tuple[Labels, Codes | None]:
    """Return the time and unit of each pair that occurs. Units that are seldom seen twice show nothing of a period."""
    batches = passes.reduce(partial(_labels, names))
    pairs = combine([stacked(each) for each in batches]).levels
    assert isinstance(pairs, Combinations)
    times, units = pairs.parts[0], pairs.parts[1].used()
    if len(pairs) < 2 * len(units.levels):
        return time, None
    return Labels(times.among(time.levels), time.levels), units.codes


def _labels(names: Sequence[str], chunk: Chunk) -> Sums:
    return Sums([complete_labels(chunk, name)] for name in names)


def _rows(row_scores: RowScores, names: Sequence[str], chunk: Chunk) -> Sums:
    pieces = map(row_scores, chunk.split(row_scores.scores.width))
    scores, alone = zip(*((q * multipliers, alone) for q, multipliers, alone in pieces), strict=True)
    return Sums((scores, _labels(names, chunk), *reduce(add, alone)))


def _bartlett(scores: Matrix, order: Indices, times: Indices, lags: int) -> DoubleDouble:
    """Return Σ max(0, 1 - |tᵢ - tⱼ| / (L + 1)) sᵢ sⱼ', given the scores' order and sorted times. They are overwritten.

    Two rows share L + 1 - |tᵢ - tⱼ| of the windows of L + 1 periods. So this is the cross-product of the
    windows' sums, which takes the same time for any L.
    """
    for row in scores:
        np.cumsum(row[order], out=row)
    events = np.concatenate([times, times + lags + 1])  # a row enters the window, or leaves it
    sequence = np.argsort(events, kind="stable")
    durations = np.diff(events[sequence])
    lasting = np.flatnonzero(durations)
    entered = np.cumsum(sequence < len(times))[lasting]
    left, roots = lasting + 1 - entered, np.sqrt(durations[lasting] / (lags + 1))

    def part(start: int) -> DoubleDouble:
        span = slice(start, start + _WINDOWS)
        before = scores.take(left[span] - 1, axis=1) * (left[span] > 0)
        return gram((scores.take(entered[span] - 1, axis=1) - before) * roots[span])

    return reduce(add, in_parallel(part, range(0, len(lasting), _WINDOWS)))


def _ranks(name: str, time: Labels, units: Codes | None) -> tuple[Indices, int, tuple[Note, ...]]:
    """Return each level's rank among the periods that occur, their count, and a note if they skip some."""
    distinct, ranks = np.unique(times_of(name, time, units, coarsen=units is not None), return_inverse=True)
    if len(distinct) < 2:
        raise DataError(
            f"All the rows used share one period of {name!r}, so there is no time. Use ", option("vcov", "HC1"), "."
        )
    values, steps = time.levels.columns()[0], np.diff(distinct)
    is_numeric = all_numbers(values) is not None if values.dtype == pl.String else values.dtype.is_numeric()
    uneven = Note(f"The values of {name} are not evenly spaced. Lags count the values that occur.", topic="uneven_time")
    longest = 1.5 * steps.min() if is_numeric else 7 * np.median(steps)  # weekends and holidays are no holes
    return ranks, len(distinct), (uneven,) if steps.max() > longest else ()


def _refuse_repeats(estimator: Serial, labels: Sequence[Labels], repeats: Indices) -> None:
    if len(repeats):
        values = (each.levels.shown()[0][int(each.codes[repeats[0]])] for each in labels)
        shared = " and ".join(f"{name} = {value}" for name, value in zip(estimator.labels, values, strict=True))
        remedy = Message("For a panel, name the column of units with ", option("panel"))
        raise DataError(
            f"Newey-West needs one row for each period, but several have {shared}. ",
            "Remove the repeats" if estimator.panel else remedy,
            ", or use 'DK'.",
        )


def _refuse_staggered(estimator: Serial, lags: int, steps: Indices) -> None:
    """`steps` holds the periods from each row to its unit's next."""
    if lags and np.count_nonzero(steps <= lags) < _LEAST_WITHIN * len(steps):
        raise DataError(
            f"A unit's rows are typically {np.median(steps):,.0f} periods of {estimator.time!r} apart, so "
            f"{counted(lags, 'lag')} would allow for hardly any correlation. Number the periods so that units "
            "which report at different times share them, give more ",
            keyword("lags"),
            ", or use ",
            option("cluster", estimator.panel),
            ".",
        )


def _panel_factor(solution: Solution, periods: int) -> float:
    return periods / (periods - 1) * ratio(solution.nobs - 1, solution.df_resid)


def _describe(method: str, estimator: Serial, lags: int, periods: int) -> str:
    automatic = ", chosen automatically" if estimator.lags is None else ""
    order = "in row order" if estimator.time is None else f"by {estimator.time} ({periods:,} periods)"
    within = "" if estimator.panel is None else f" {'within' if estimator.kind == 'NW' else 'across'} {estimator.panel}"
    return f"{method} ({counted(lags, 'lag')}{automatic}) {order}{within}"
