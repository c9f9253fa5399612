"""Projecting vectors of one value a row on a model's columns, without ever forming those columns.

One pass measures a vector: its products with the columns give its coordinates θ and its own fixed effects.
Another turns coordinates and effects back into a value for each row.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from operator import add
from typing import NamedTuple, TypeVar

import numpy as np

from betahat.estimate.combination import Combination
from betahat.estimate.passes import Passes
from betahat.estimate.scoring import Chunk
from betahat.estimate.solution import Solution
from betahat.inference.leverage import Leverage
from betahat.linalg.arrays import Codes, Matrix, Vector
from betahat.linalg.columns import Column
from betahat.linalg.doubledouble import DoubleDouble, elementwise
from betahat.linalg.groups import group_sums
from betahat.linalg.threads import in_parallel
from betahat.sources.base import Sums

Result = TypeVar("Result")


class Position(NamedTuple):
    """Vectors in the model's space, Qθ + Da: a column of θ, and of each effect's a, for each of them."""

    coordinates: DoubleDouble
    effects: Sequence[Matrix] = ()


@dataclass(frozen=True, eq=False)
class Projector:
    """The two passes. A matrix of `vectors` has a contiguous row for each, with a value for each used row."""

    solution: Solution
    passes: Passes

    def measure(self, vectors: Matrix, weighted: bool, effects: bool) -> Position:
        """Return Q'v and, if `effects`, (D'WD)⁻D'v, with Wv in place of v if `weighted`."""
        system = self.solution.system

        def sums(chunk: Chunk, rows: slice) -> Sums:
            own, weights = vectors[:, rows], chunk.weights
            columns = [each if weights is None or not weighted else elementwise("*", each, weights) for each in own]
            scale = 1.0 if weights is None else weights if weighted else 1 / weights
            by_level = zip(chunk.points.effects, system.effects, strict=True)
            levels = [group_sums(codes, len(shares), columns) for codes, shares in by_level]
            return Sums((self._products(chunk, columns), (own * own * scale).sum(axis=1), *levels))

        products, squares, *levels = reduce(add, self._placed(sums))
        for shares, level_sums in zip(system.effects, levels, strict=True):
            products = products - shares.T @ level_sums
        own = system.absorber.solve(levels, np.sqrt(squares)) if effects and system.absorber else ()
        return Position(self.solution.basis @ products, own)

    def evaluate(self, position: Position, weighted: bool, taken_from: Matrix | None = None) -> Matrix:
        """Return Qθ + Da, times W if `weighted`; or what is left when that is taken from some vectors."""
        combination = Combination.of(self.solution.system, position.coordinates.T @ self.solution.basis)
        if position.effects:
            combination = replace(combination, effects=Sums(combination.effects) + position.effects)
        found = np.empty((position.coordinates.shape[1], self.solution.system.moments.census.used))

        def fill(chunk: Chunk, rows: slice) -> None:
            for piece in chunk.split(len(found)):
                values = combination.exactly(piece.points)
                if weighted and piece.weights is not None:
                    values = values * piece.weights
                if taken_from is not None:
                    values = taken_from[:, rows][:, piece.span] - values
                found[:, rows][:, piece.span] = values.high

        list(self._placed(fill))
        return found

    def diagonal(self) -> Vector:
        """Return the diagonal of P. Under frequency weights, a row has the leverage of all its repeats."""
        leverage = replace(Leverage.of(self.solution), frequency=False)
        return self.passes.per_row(lambda chunk: leverage(chunk)[None], used_only=True)[0]  # type: ignore[no-any-return]

    def _products(self, chunk: Chunk, vectors: Sequence[Column]) -> DoubleDouble:
        """Return Z'v, with a factor's dummies summed by cell."""
        layout, points = self.solution.system.layout, chunk.points
        blocks = (layout.specification.dense, *layout.specification.blocks)
        found = DoubleDouble.zeros((len(layout.names) + 1, len(vectors)))  # the last row takes column -1
        for block, grid, cells in zip(blocks, (layout.dense[None], *layout.grids), (None, *points.cells), strict=True):
            codes = np.zeros(points.size, dtype=np.int32) if cells is None else cells
            found[grid] = _crossed(codes, len(grid), [points.products[k] for k in block.products], vectors)
        return found[:-1]

    def _placed(self, function: Callable[[Chunk, slice], Result]) -> Iterator[Result]:
        """Yield a function of each batch and its place among the used rows, which only this process knows."""

        def chunks() -> Iterator[tuple[Chunk, slice]]:
            stop = 0
            for chunk in self.passes.stream(lambda chunk: chunk):
                start, stop = stop, stop + chunk.size
                if stop <= self.solution.system.moments.census.used:  # or the pass will end by refusing the data
                    yield chunk, slice(start, stop)

        return in_parallel(lambda placed: function(*placed), chunks())


def _crossed(codes: Codes, groups: int, left: Sequence[Column | None], right: Sequence[Column | None]) -> DoubleDouble:
    """Return Σ a b by group, by a in `left` and by b in `right`, in a call for each of whichever are fewer."""
    if len(left) > len(right):
        return _crossed(codes, groups, right, left).each(lambda part: part.swapaxes(1, 2))
    return DoubleDouble.concatenate([group_sums(codes, groups, right, each)[:, None] for each in left], axis=1)
