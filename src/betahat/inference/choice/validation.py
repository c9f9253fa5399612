"""Cross-validation from the sums of each fold.

The fit without a fold comes from the sum of the other folds' `Moments`. That is the total less the fold's own, but
a subtraction would leave the fold's rounding behind, in which an absent level or a small column would seem to vary.
If r weighs the columns Z into that fit's residual, the fold's squared error is r'(Z'WZ)r over its own rows. The rows
are read a second time only where that will not do: some of them cannot be predicted, or have absorbed effects.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial, reduce
from itertools import pairwise
from operator import add
from typing import NamedTuple

import numpy as np

from betahat.absorb.dummies import Dummies
from betahat.design.rows import Design
from betahat.errors import DataError, LimitError
from betahat.estimate.absorption import rows_by_level, system_of
from betahat.estimate.assembly import assemble
from betahat.estimate.combination import Combination, Points
from betahat.estimate.estimability import EstimableRows
from betahat.estimate.many.partition import by_code
from betahat.estimate.moments import Moments, moments_of
from betahat.estimate.passes import Passes, changed
from betahat.estimate.scoring import Chunk
from betahat.estimate.solution import Roles, Solution, least_squares
from betahat.estimate.two_stage import solve_for
from betahat.frozen import frozen
from betahat.inference.choice.folds import Folds
from betahat.linalg.arrays import Codes, Indices, Mask, Vector
from betahat.linalg.doubledouble import DoubleDouble
from betahat.linalg.gram import cross_products
from betahat.sources.base import Sums
from betahat.sources.labels import Labels, Levels

MAX_FOLDS = 10_000
MAX_SUMS = 50_000_000
"""The folds times what each one's fit holds: columns², levels times columns, and with several effects rows / 8."""

_RESOLVED = 1e-15  # the share of what cancels down to which a quadratic form in the sums has all its digits


def most_folds(solution: Solution) -> int:
    """Return how many folds can be held."""
    system, absorbed = solution.system, solution.system.absorbed
    each = len(system.raw) * (len(system.raw) + sum(absorbed.set_sizes))
    each += system.moments.sample.used // 8 * (len(absorbed.sizes) > 1)
    return min(MAX_FOLDS, max(10, MAX_SUMS // each))


def check_folds(count: int, most: int) -> None:
    """Refuse more folds than that."""
    if count > most:
        raise LimitError(
            f"For a model of this size, cross-validation takes at most {most:,} folds. Use fewer. "
            "To leave out one row at a time, divide each residual by 1 - leverage, both of which augment gives."
        )


def _members(codes: Codes, count: int) -> tuple[Indices, list[tuple[int, slice]]]:
    """Return the rows sorted by fold, and each fold that has any with its span among them."""
    order, ends = by_code(codes, count)
    return order, [(k, slice(start, end)) for k, (start, end) in enumerate(pairwise([0, *ends])) if start < end]


@frozen
class _FoldMoments:
    levels: Levels
    moments: dict[int, Moments]
    """By the index of each level that has rows."""
    most: int

    @staticmethod
    def of(design: Design, most: int, chunk: Chunk, folds: Labels) -> "_FoldMoments":
        folds = folds.used()
        check_folds(len(folds.levels), most)
        order, spans = _members(folds.codes, len(folds.levels))
        batch = chunk.rows.batch[order if chunk.rows.index is None else chunk.rows.index[order]]
        return _FoldMoments(folds.levels, {k: moments_of(design, batch[span]) for k, span in spans}, most)

    def __add__(self, later: "_FoldMoments") -> "_FoldMoments":
        levels, mine, theirs = self.levels.union(later.levels)
        check_folds(len(levels), self.most)
        total = {int(mine[k]): each for k, each in self.moments.items()}
        for k, each in later.moments.items():
            fold = int(theirs[k])
            total[fold] = total[fold] + each if fold in total else each
        return _FoldMoments(levels, total, self.most)


def _without_each(parts: Sequence[Moments], others: tuple[Moments, ...] = ()) -> Iterator[Moments]:
    """Yield the sum of all parts but the first, all but the second, and so on, in K log K additions."""
    if len(parts) == 1:
        yield others[0]
        return
    first, second = parts[: len(parts) // 2], parts[len(parts) // 2 :]
    yield from _without_each(first, (reduce(add, (*others, *second)),))
    yield from _without_each(second, (reduce(add, (*others, *first)),))


def _fitted(whole: Solution, moments: Moments) -> Solution:
    """Return the same regression on some of its rows. A row that is now alone in its level stays."""
    design, layout = whole.system.design, whole.system.layout
    if design.effects:
        counts = zip(design.effects, rows_by_level(moments, design.effects), strict=True)
        design = replace(design, effects=[levels.take(np.flatnonzero(rows)) for levels, rows in counts])
    system = system_of(design, layout, moments, assemble(layout, moments))
    if whole.instruments is None:
        return least_squares(system, Roles(whole.kept, whole.roles.response))
    try:
        return solve_for(system, whole.roles.response)
    except DataError as error:
        raise DataError("Without one of the folds there is no fit. Use other folds. ", error.message) from None


class HeldOut(NamedTuple):
    """For each fold, what its predicted rows add up to."""

    rows: Vector
    weights: Vector
    products: Sequence[DoubleDouble]
    """The cross-products of some sums of the columns, less the effects that the other folds give them."""


@frozen
class Validation:
    """The folds in order, each with its own cross-products and the fit to the others."""

    whole: Solution
    passes: Passes
    folds: Folds
    levels: Levels
    own: Sequence[DoubleDouble]
    rows: Vector
    """With frequency weights, their sum."""
    fits: Sequence[Solution]

    @staticmethod
    def of(whole: Solution, passes: Passes, folds: Folds) -> "Validation":
        """Take the one pass."""
        design = whole.system.design
        found = folds.reduce(passes, partial(_FoldMoments.of, design, most_folds(whole)))
        if len(found.levels) < 2:
            raise DataError(f"The folds {folds} put all the rows in one. Choose a column with several labels.")
        order = found.levels.order()
        parts = [found.moments[k] for k in order.tolist()]
        own = [assemble(whole.system.layout, each) for each in parts]
        rows = [each.dense.high[0, 0] if design.specification.frequency else each.sample.used for each in parts]
        fits = [_fitted(whole, each) for each in _without_each(parts)]
        return Validation(whole, passes, folds, found.levels.take(order), own, np.array(rows, dtype=float), fits)

    def held_out(self, sums: Sequence[DoubleDouble], penalised: bool = False) -> HeldOut:
        """Return the cross-products of `sums[k] @ z` over the rows of fold k that the other folds can predict.

        A `penalised` fit has a coefficient even for a column that its rows cannot tell from the others.
        """
        lost = [not penalised and len(fit.kept) < len(self.whole.kept) for fit in self.fits]
        if not self.whole.system.absorbed and not any(lost):
            products = [each @ own @ each.T for each, own in zip(sums, self.own, strict=True)]
            sizes = (np.abs(a.high) @ np.sqrt(own.high.diagonal()) for a, own in zip(sums, self.own, strict=True))
            if all((a.high.diagonal() >= _RESOLVED * size**2).all() for a, size in zip(products, sizes, strict=True)):
                return HeldOut(self.rows, np.array([own.high[0, 0] for own in self.own]), products)
        scorers = list(map(partial(_Scorer.of, self.whole), self.fits, sums, lost))
        frequency = self.whole.system.design.specification.frequency
        counts, totals = self.folds.reduce(self.passes, partial(_scored, self.levels, scorers))
        if not counts.any():
            raise DataError(
                f"With the folds {self.folds}, no row can be predicted from the other folds: each has a level or a "
                "pattern of regressors that they lack. Use folds that cut across the levels, or fewer terms."
            )
        weights = np.array([each.high[0, 0] for each in totals])
        return HeldOut(weights if frequency else counts, weights, [each[1:, 1:] for each in totals])


@frozen
class _Scorer:
    """What a worker needs of the fit without one fold."""

    combination: Combination
    estimable: EstimableRows | None
    levels: Sequence[Codes]
    """Each absorbed level's index in this fit, or -1."""
    identified: Callable[[Dummies], Mask]

    @staticmethod
    def of(whole: Solution, fit: Solution, sums: DoubleDouble, has_lost_columns: bool) -> "_Scorer":
        absorbed = fit.system.absorbed
        levels = [own.locate(every) for own, every in zip(absorbed.levels, whole.system.absorbed.levels, strict=True)]
        estimable = EstimableRows.of(fit) if has_lost_columns else None
        return _Scorer(Combination.of(fit.system, sums), estimable, levels, absorbed.identifier())

    def __call__(self, points: Points, weights: Vector | None) -> tuple[int, DoubleDouble]:
        """Return how many rows can be predicted, and on those the cross-products of the constant and the sums."""
        rows = np.arange(points.size)
        if self.levels:
            codes = [own[each] for own, each in zip(self.levels, points.dummies.codes, strict=True)]
            points = replace(points, dummies=Dummies(codes, points.dummies.variables))
            rows = rows[np.min(codes, axis=0) >= 0]
            rows = rows[self.identified(points.dummies[rows])]
        if self.estimable:
            rows = rows[self.estimable(points[rows])]
        values = self.combination.exactly(points[rows])
        columns = [None, *(values[k] for k in range(len(values)))]
        return len(rows), cross_products(columns, len(rows), None if weights is None else weights[rows])


def _scored(levels: Levels, scorers: Sequence[_Scorer], chunk: Chunk, folds: Labels) -> Sums:
    width, codes = len(scorers[0].combination.dense) + 1, folds.among(levels)
    if codes.min(initial=0) < 0:
        raise changed()
    counts, totals = np.zeros(len(levels)), [DoubleDouble.zeros((width, width))] * len(levels)
    for piece in chunk.split(-(-width // len(levels))):
        order, spans = _members(codes[piece.span], len(levels))
        for k, span in spans:
            rows = order[span]
            count, products = scorers[k](piece.points[rows], None if piece.weights is None else piece.weights[rows])
            counts[k], totals[k] = counts[k] + count, totals[k] + products
    return Sums((counts, Sums(totals)))
