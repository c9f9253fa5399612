"""What a solution says of each row: its residual, its fitted value and its coordinates q."""

from collections.abc import Iterable, Iterator

import numpy as np

from betahat.caching import cached_property
from betahat.design.layout import Layout
from betahat.design.rows import Design, Rows
from betahat.estimate.combination import Combination, Points
from betahat.estimate.solution import Solution
from betahat.frozen import frozen
from betahat.linalg.arrays import Indices, Matrix, Vector
from betahat.linalg.doubledouble import DoubleDouble, rounded
from betahat.sources.base import Batch
from betahat.sources.labels import Labels

_CHUNK_VALUES = 1 << 18
ROUGH_ENOUGH = 1e3
"""The cancellation up to which a combination in float64 keeps thirteen digits."""


def coordinates(solution: Solution) -> Combination:
    """q = x R⁻¹, not multiplied by √w: Σ w q q' = I, and a row's leverage among the regressors is w |q|²."""
    return Combination.of(solution.system, solution.basis, precise=solution.amplification > ROUGH_ENOUGH)


def residuals(solution: Solution) -> Combination:
    """e in the response's units, not multiplied by √w."""
    return Combination.of(solution.system, solution.residual[None].scaled(solution.response_exponent))


def predictions(solution: Solution) -> Combination:
    """x b plus the row's fixed effects, without any offset."""
    system, response = solution.system, solution.roles.response
    within = -solution.residual[None].scaled(solution.response_exponent)
    weights = within.each(lambda part: part.copy())
    weights[0, response] = 0.0
    if system.scaling:
        weights[0, 0] = weights[0, 0] + system.scaling.origin(response)
    return Combination.of(system, weights, within=within)


@frozen
class Chunk:
    """Consecutive used rows, on which a `Combination` can be called through `points`."""

    rows: Rows
    everything: Points
    span: slice

    @staticmethod
    def of(design: Design, layout: Layout, batch: Batch) -> "Chunk":
        """Return all of a batch's used rows."""
        rows = design.rows(batch)
        return Chunk(rows, Points.of(design, layout, rows), slice(0, rows.size))

    @cached_property
    def points(self) -> Points:
        """Its own span of the batch's points."""
        return self.everything if self.span == slice(0, self.everything.size) else self.everything[self.span]

    @property
    def size(self) -> int:
        """The number of rows."""
        return self.points.size

    @property
    def weights(self) -> Vector | None:
        """The rows' weights, if the model has any."""
        return None if self.rows.weights is None else self.rows.weights[self.span]

    @property
    def weights_or_ones(self) -> Vector:
        """The weights, written out even if the model has none."""
        return np.ones(self.size) if (weights := self.weights) is None else weights

    def labels(self, name: str) -> Labels:
        """Return a requested column of labels. One that was not part of the fit may have missing values."""
        return self.rows.labels(name, self.span)

    def number(self, factor: str) -> Vector:
        """Return a numeric factor of one column, such as an offset, in the data's units."""
        return rounded(self.rows.numbers[factor][0])[self.span]

    def split(self, width: int) -> Iterator["Chunk"]:
        """Yield at least one piece, each small enough that `width` values a row stay in the cache."""
        step = max(2304, _CHUNK_VALUES // max(1, width))
        for start in range(self.span.start, max(self.span.stop, self.span.start + 1), step):
            yield Chunk(self.rows, self.everything, slice(start, min(start + step, self.span.stop)))


@frozen
class Fitted:
    """A chunk's fitted values, offsets included, as a matrix of one row."""

    combination: Combination
    offsets: tuple[str, ...]

    @staticmethod
    def of(solution: Solution) -> "Fitted":
        """Prepare a solution's fitted values."""
        return Fitted(predictions(solution), Fitted.offsets_of(solution))

    @staticmethod
    def offsets_of(solution: Solution) -> tuple[str, ...]:
        """Return the offsets' names. A first stage has none."""
        layout = solution.system.layout
        offsets = layout.specification.formula.offsets if solution.roles.response in layout.roles["responses"] else ()
        return tuple(each.name for each in offsets)

    def __call__(self, chunk: Chunk) -> Matrix:
        return with_offsets(self.combination.exactly(chunk.points), self.offsets, chunk.rows, chunk.span).high


def with_offsets(values: DoubleDouble, offsets: Iterable[str], rows: Rows, chosen: Indices | slice) -> DoubleDouble:
    """Add to the predictions of some rows their offsets."""
    for name in offsets:
        values = values + rows.numbers[name][0][chosen]
    return values
