"""Newey-West and Driscoll-Kraay: errors that are correlated over time, under Bartlett's weights."""

from collections.abc import Sequence
from functools import partial, reduce
from operator import add

import numpy as np
import polars as pl

from betahat.errors import DataError
from betahat.estimate.passes import Passes
from betahat.estimate.scoring import Chunk
from betahat.estimate.solution import Solution
from betahat.inference.sandwich.clustered import cluster_sums
from betahat.inference.sandwich.estimators import Serial
from betahat.inference.sandwich.heteroskedastic import RowScores, hidden_in_rows
from betahat.inference.sandwich.scores import Meat, check_held, complete_labels, gram, ratio, square_root
from betahat.inference.sandwich.single_cluster import confined, unseen_clusters
from betahat.linalg.arrays import Indices, Matrix
from betahat.linalg.doubledouble import DoubleDouble
from betahat.linalg.threads import in_parallel
from betahat.sources.base import Sums
from betahat.sources.labels import Labels, Levels, Values, stacked
from betahat.sources.spelling import as_numbers

_WINDOWS = 1 << 14  # summed at a time


def automatic_lags(periods: int) -> int:
    """Return Newey and West's rule of thumb, ⌊4 (T / 100)^(2/9)⌋."""
    return min(periods - 1, int(4 * (periods / 100) ** (2 / 9)))


def newey_west(estimator: Serial, solution: Solution, passes: Passes) -> Meat:
    check_held(solution, "Newey-West", "vcov='DK' or cluster")
    rows = partial(_rows, RowScores.of(solution), estimator.labels)
    pieces, batches, *alone = passes.reduce(rows, ordered=estimator.time is None)
    scores, (blind, notes) = np.concatenate(pieces, axis=1), hidden_in_rows(solution, *alone, estimator.textbook)
    del pieces
    n = periods = scores.shape[1]
    places, units = np.arange(n), np.zeros(n, dtype=np.int64)
    labels = [stacked(each).used() for each in batches]
    if estimator.time is not None:
        ranks, uneven = _ranks(estimator.time, labels[0].levels)
        places, periods, notes = ranks[labels[0].codes], len(ranks), notes + uneven
    if estimator.panel is not None:
        units = labels[1].codes.astype(np.int64)
    lags = automatic_lags(periods) if estimator.lags is None else estimator.lags
    places = places + units * (periods + lags)  # units lie too far apart to share a window
    order = np.argsort(places, kind="stable")
    _refuse_repeats(estimator, labels, order[1:][np.diff(places[order]) == 0])
    meat = _bartlett(scores, order, places[order], lags)
    description = _describe("Newey-West", estimator, lags, periods)
    if estimator.panel is None:
        return Meat(description, solution.df_resid, square_root(meat, ratio(n, solution.df_resid)), blind, notes)
    return Meat(description, periods - 1, square_root(meat, _panel_factor(solution, periods)), blind, notes)


def driscoll_kraay(estimator: Serial, solution: Solution, passes: Passes) -> Meat:
    """The periods' sums take in every unit, so `panel` only says what the units are."""
    time = estimator.labels[0]
    groups, nested = cluster_sums(solution, passes, [time])
    ranks, uneven = _ranks(time, groups.levels)
    periods = len(ranks)
    lags = automatic_lags(periods) if estimator.lags is None else estimator.lags
    meat = _bartlett(groups.scores, np.argsort(ranks), np.arange(periods), lags)
    blind, notes = unseen_clusters([(time, confined(solution, passes, time, groups, nested[0]))])
    root = square_root(meat, _panel_factor(solution, periods))
    return Meat(_describe("Driscoll-Kraay", estimator, lags, periods), periods - 1, root, blind, notes + uneven)


def _rows(row_scores: RowScores, names: Sequence[str], chunk: Chunk) -> Sums:
    labels = Sums([complete_labels(chunk, name)] for name in names)
    pieces = map(row_scores, chunk.split(row_scores.scores.width))
    scores, alone = zip(*((q * multipliers, alone) for q, multipliers, alone in pieces), strict=True)
    return Sums((scores, labels, *reduce(add, alone)))


def _bartlett(scores: Matrix, order: Indices, places: Indices, lags: int) -> DoubleDouble:
    """Return Σ max(0, 1 - |tᵢ - tⱼ| / (L + 1)) sᵢ sⱼ', given the scores' order and sorted places. They are overwritten.

    Two rows share L + 1 - |tᵢ - tⱼ| of the windows of L + 1 periods. So this is the cross-product of the
    windows' sums, which takes the same time for any L.
    """
    for row in scores:
        np.cumsum(row[order], out=row)
    events = np.concatenate([places, places + lags + 1])  # a row enters the window, or leaves it
    sequence = np.argsort(events, kind="stable")
    durations = np.diff(events[sequence])
    lasting = np.flatnonzero(durations)
    entered = np.cumsum(sequence < len(places))[lasting]
    left, roots = lasting + 1 - entered, np.sqrt(durations[lasting] / (lags + 1))

    def part(start: int) -> DoubleDouble:
        span = slice(start, start + _WINDOWS)
        before = scores.take(left[span] - 1, axis=1) * (left[span] > 0)
        return gram((scores.take(entered[span] - 1, axis=1) - before) * roots[span])

    return reduce(add, in_parallel(part, range(0, len(lasting), _WINDOWS)))


def _ranks(name: str, levels: Levels) -> tuple[Indices, tuple[str, ...]]:
    """Return each period's place in time, and a note if whole numbers skip some."""
    assert isinstance(levels, Values)
    if len(levels) < 2:
        raise DataError(f"All the rows used share one value of {name!r}, so there is no time. Use vcov='HC1'.")
    values = levels.values
    if levels.declared is not None and _is_accidental(values.gather(levels.order())):
        levels = Values(values)
    if values.dtype == pl.String and not as_numbers(values).has_nulls():
        values = as_numbers(values)
    if values.dtype == pl.String and levels.declared is None:
        shapes = values.str.replace_all("[0-9]", "0")
        if shapes.n_unique() > 1 or not shapes[0].startswith("0000"):
            raise DataError(
                f"The periods in {name!r} are text, such as {values[0]!r}, whose order in time is not known. "
                "Make them dates, numbers or a category in the order of time (an alphabetical one is not trusted), "
                "or write them all alike with the year first."
            )
    order, ranks = levels.order(), np.empty(len(levels), dtype=np.int64)
    ranks[order] = np.arange(len(levels))
    if values.dtype.is_numeric():
        steps = np.diff(values.cast(pl.Float64).to_numpy()[order])
        if steps.max() > 1.5 * steps.min():
            return ranks, (f"The values of {name} are not evenly spaced. Lags count the values that occur.",)
    return ranks, ()


def _is_accidental(ordered: pl.Series) -> bool:
    """Whether a declared order may be just the alphabet's, as pandas makes it: Apr before Jan, and 10 before 2."""
    shapes = ordered.str.replace_all("[0-9]", "0")
    counted = shapes.n_unique() == 1 and shapes.str.count_matches("0+")[0] == 1  # such as Q1 to Q4
    return ordered.is_sorted() and not counted


def _refuse_repeats(estimator: Serial, labels: Sequence[Labels], repeats: Indices) -> None:
    if len(repeats):
        values = (each.levels.columns()[0][int(each.codes[repeats[0]])] for each in labels)
        shared = " and ".join(f"{name} = {value}" for name, value in zip(estimator.labels, values, strict=True))
        remedy = "Remove the repeats" if estimator.panel else "For a panel, name the column of units with panel="
        raise DataError(f"Newey-West needs one row for each period, but several have {shared}. {remedy}, or use 'DK'.")


def _panel_factor(solution: Solution, periods: int) -> float:
    return periods / (periods - 1) * ratio(solution.nobs - 1, solution.df_resid)


def _describe(method: str, estimator: Serial, lags: int, periods: int) -> str:
    automatic = ", chosen automatically" if estimator.lags is None else ""
    order = "in row order" if estimator.time is None else f"by {estimator.time} ({periods:,} periods)"
    within = "" if estimator.panel is None else f" {'within' if estimator.kind == 'NW' else 'across'} {estimator.panel}"
    return f"{method} ({lags:,} lag{'s' * (lags != 1)}{automatic}) {order}{within}"
