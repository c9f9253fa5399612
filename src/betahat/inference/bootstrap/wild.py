"""The restricted wild bootstrap of a Wald test, from the hypothesis to its p-value at every value."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from betahat.errors import DataError, LimitError, OptionError, suggest
from betahat.estimate.passes import Passes
from betahat.estimate.solution import Solution
from betahat.frozen import frozen
from betahat.inference.bootstrap.cell_products import CellProducts, check_held
from betahat.inference.bootstrap.draws import Draws, Resampling
from betahat.inference.bootstrap.inversion import Crossings, Curve, Statistics, exceeds
from betahat.inference.bootstrap.nulls import Nulls
from betahat.inference.bootstrap.score_map import ScoreMap
from betahat.inference.questions.wald import wald
from betahat.inference.sandwich.covariance import Covariance, covariance
from betahat.inference.sandwich.estimators import Classical, Clustered, Estimator, Heteroskedastic
from betahat.linalg.arrays import Matrix, Vector
from betahat.linalg.doubledouble import DoubleDouble
from betahat.linalg.threads import in_parallel
from betahat.messages import Message, Note, keyword, option

MAX_WORK = 10**12
"""Steps, each about a multiplication in a dense product: a few minutes' worth."""

FEW_CARRIERS = 5
"""The effective number of clusters under which the bootstrap's own size is poor."""

_IN_THE_TAIL = 10  # distinct draws beyond the critical value, short of which it is coarse
_CACHED = 1 << 16  # scores
_TASK = 1280  # draws, for one restriction
_EIGENVALUES = 200  # steps for each cube of a matrix's size


@frozen
class WildTest:
    """The statistics are t for one restriction without instruments, and otherwise F."""

    statistic: float
    p_value: float
    replicates: Vector
    curve: Curve | None
    """The p-value of every value, if the hypothesis is about one number."""
    df: int
    draws: Draws
    way: str | None
    """The clusters that were drawn by, if any."""
    notes: tuple[Note, ...]


def wild_test(
    solution: Solution,
    fitted: Covariance,
    passes: Callable[[str, Sequence[str]], Passes],
    rows: DoubleDouble,
    resampling: Resampling,
) -> WildTest:
    """Test independent rows [R c] that say R b + c = 0, with the clusters of the fit's covariance."""
    estimator = _drawn_estimator(fitted.estimator, resampling.draw_by)
    nulls, ways = Nulls.of(solution, rows), estimator.ways if isinstance(estimator, Clustered) else ()
    reading, tested, (columns, lengths) = passes("The bootstrap", estimator.labels), nulls.tested, nulls.columns()
    fewest = solution.nobs if not ways else int(fitted.df) + 1 if fitted.kind == "CR1" else 2
    check_held(fewest, tested.stop * len(columns))
    count = Draws.of(resampling, fewest).count
    _check_work(nulls, count, count * fewest * (2 * (1 + len(tested)) * len(solution.kept) + 24 * len(tested)))

    is_same = estimator == fitted.estimator and nulls.solution is solution
    own = fitted if is_same else covariance(estimator, nulls.solution, reading)
    if math.isnan((missing := wald(own, nulls.units, np.zeros(len(tested)))).statistic):
        raise DataError(
            f"There is no statistic to bootstrap. {missing.note} Test less, or what more of the data carry."
        )
    cells = CellProducts.of(reading, ways, columns, lengths, tested.stop)
    sizes = [int(each.max()) + 1 for each in cells.clusters]
    way = estimator.clusters.index(resampling.draw_by) if resampling.draw_by else _fewest(sizes, estimator.clusters)
    draws, scores = Draws.of(resampling, sizes[way]), ScoreMap.of(cells, way, tested, solution.system, lengths)
    steps, prepared = scores.plan(draws.count)
    _check_work(nulls, draws.count, steps)
    scores = prepared()

    observed, at = _observed(scores, solution.instruments is None), np.array([[nulls.at]])
    if np.isinf(observed.wald(at)).item():
        raise DataError(
            "There is no statistic to bootstrap: the variance of what is tested is not positive. Cluster by one column."
        )
    step = max(16, _TASK // len(tested) ** 2)
    tasks = (range(start, min(start + step, draws.count)) for start in range(0, draws.count, step))
    work = partial(_of_draws, scores, draws, observed, nulls)
    # A solve shares out its own work.
    walds, signs, crossings = zip(*(map if scores.effects else in_parallel)(work, tasks), strict=True)
    drawn, seen = np.concatenate(walds), observed.wald(at)[0]
    factor = len(tested) * _small_sample_factor(nulls, own, observed)
    statistics = np.append(seen, drawn) / factor
    if len(tested) == 1 and solution.instruments is None:
        statistics = np.copysign(np.sqrt(statistics), np.concatenate([[nulls.at], *signs]))
    name = estimator.clusters[way] if ways else None
    notes = *_few_carriers(cells, nulls, name), *_few_draws(draws, resampling.level)
    curve = Curve.of(crossings, draws.count).moved(*nulls.line) if nulls.line else None
    p_value = float(exceeds(drawn, seen).mean())
    return WildTest(float(statistics[0]), p_value, statistics[1:], curve, len(tested), draws, name, notes)


def _drawn_estimator(fitted: Estimator, draw_by: str | None) -> Estimator:
    """Return the covariance of the statistics that are drawn, refusing a fit whose errors the draws cannot mimic."""
    if not isinstance(fitted, Classical | Heteroskedastic | Clustered):
        raise OptionError(
            f"The wild bootstrap draws for independent clusters or rows, and {fitted.kind} errors allow that none are. "
            "Give the fit clusters instead, such as long periods or wide regions, with ",
            option("cluster"),
            ".",
        )
    if draw_by is not None and draw_by not in fitted.clusters:
        hint = suggest(str(draw_by), fitted.clusters)
        raise OptionError(keyword("draw_by"), f" must be one of the fit's ways of clustering, not {draw_by!r}. {hint}")
    if isinstance(fitted, Clustered):
        return Clustered("CR1", fitted.ways, textbook=fitted.textbook)
    return Heteroskedastic("HC1", textbook=fitted.textbook)


def _fewest(sizes: Sequence[int], names: Sequence[str]) -> int:
    """Return the way with the fewest clusters. Names settle a tie, so that the order of the ways does not."""
    return min(range(len(names)), key=lambda way: (sizes[way], names[way]), default=0)


def _check_work(nulls: Nulls, count: int, steps: float) -> None:
    m = len(nulls.units)
    steps += count * (_EIGENVALUES * (4 * m + 2) ** 3 if nulls.line and m > 1 else 8 * m**3)
    if steps > MAX_WORK:
        raise LimitError(
            f"A bootstrap of {count:,} draws would take {steps:.1e} steps or more, which is past the limit of "
            f"{MAX_WORK:.0e}. Lower ",
            keyword("reps"),
            ", or use coarser clusters. With very many clusters or rows, the fit's own test may well do.",
        )


def _observed(scores: ScoreMap, is_least_squares: bool) -> Statistics:
    """Return the sample's own statistic: that of a draw of ones."""
    found = scores(np.ones((scores.numerators.shape[1], 1)))
    if is_least_squares:  # then the hypothesis moves the estimate's distance and nothing else
        found.means[:], found.terms[1:] = 0.0, 0.0
        found.means[1, 0] = 1.0
    return found


def _of_draws(
    scores: ScoreMap, draws: Draws, observed: Statistics, nulls: Nulls, some: range
) -> tuple[Vector, Vector, Crossings | None]:
    """Return the draws' Wald statistics and first estimates under the hypothesis, and any crossings."""
    step = max(16, _CACHED // (max(draws.clusters, len(scores.signs)) if scores.effects else draws.clusters) // 32 * 32)
    blocks = (draws.between(start, min(start + step, some.stop)) for start in some[::step])
    drawn, at = Statistics.joined(list(map(scores, blocks))).floored(observed), np.array([[nulls.at]])
    return drawn.wald(at)[0], drawn.at(at)[0][0, 0], Crossings.of(drawn, observed) if nulls.line else None


def _small_sample_factor(nulls: Nulls, own: Covariance, observed: Statistics) -> float:
    """Return what the covariance multiplies the sums of squared scores by. It is the same for every draw."""
    solution = nulls.solution
    meat: Matrix = nulls.units @ own.meat(len(solution.kept)) @ nulls.units.T
    variance = solution.residual_squares / solution.df_resid / nulls.scale**2
    return float(variance * meat.trace() / observed.at(np.array([[nulls.at]]))[1].trace().item())


def _few_carriers(cells: CellProducts, nulls: Nulls, way: str | None) -> tuple[Note, ...]:
    """Return a note if some restriction rests on few clusters, counted as `effective_clusters` does."""
    tested = slice(nulls.tested.start, nulls.tested.stop)
    shares = np.einsum("ja,cab,jb->jc", nulls.restrictions, cells.columns[:, tested, tested], nulls.restrictions)
    count = min(1 / np.square(np.bincount(clusters, own)).sum() for clusters in cells.clusters for own in shares)
    if count >= FEW_CARRIERS * (1 - 1e-9):
        return ()
    said = (
        f"In effect only {count:.1f} {'clusters' if way else 'rows'} carry what is tested, as when few are treated. "
        "The bootstrap is then itself unreliable: it mostly rejects far too seldom, and can reject too often. "
        "Compare it with "
    )
    return (Note(said, option("vcov", "CR2" if way else "HC3"), ".", topic="few_clusters"),)


def _few_draws(draws: Draws, level: float) -> tuple[Note, ...]:
    needed = math.ceil(_IN_THE_TAIL / (1 - level) - 1e-6) - 1
    if draws.distinct >= needed:
        return ()
    if not draws.are_all and draws.distinct == draws.count:
        remedy = Message("Raise ", keyword("reps"), f" to {needed:,} or more.")
    elif draws.kind == "rademacher":
        remedy = Message("Use ", option("draws", "webb"), ", which has more patterns.")
    else:
        remedy = Message("So few clusters have no more patterns, so lower ", keyword("level"), ".")
    said = (
        f"The draws give at most {draws.distinct:,} different statistics, which are too few for a level of "
        f"{100 * level:.10g}%: the p-value and the set are coarse. "
    )
    return (Note(said, remedy, topic="few_draws"),)
