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

from betahat.absorb.dummies import Dummies
from betahat.estimate.absorbed import Absorbed
from betahat.estimate.combination import Combination
from betahat.estimate.passes import Passes
from betahat.estimate.scoring import Chunk
from betahat.estimate.solution import Solution
from betahat.estimate.sparse import Sparse
from betahat.inference.leverage import Leverage
from betahat.linalg.arrays import Matrix, Vector
from betahat.linalg.columns import transposed
from betahat.linalg.doubledouble import DoubleDouble
from betahat.linalg.threads import in_parallel
from betahat.sources.base import Sums

Result = TypeVar("Result")


class Position(NamedTuple):
    """Vectors in the model's space, Qθ + Da: a column of θ, and of each effect's a, for each of them."""

    coordinates: DoubleDouble
    effects: Sequence[DoubleDouble] = ()


@dataclass(frozen=True, eq=False)
class Projector:
    """The two passes. A matrix of `vectors`, in any memory order, has a row for each and a column for each used row."""

    solution: Solution
    passes: Passes

    def measure(self, vectors: Matrix, weighted: bool, effects: bool) -> Position:
        """Return Q'v and, if `effects`, (D'WD)⁻D'v, with Wv in place of v if `weighted`."""
        system = self.solution.system
        absorbed = system.absorbed if effects else Absorbed()

        def sums(chunk: Chunk, rows: slice) -> Sums:
            products, squares = DoubleDouble.zeros((len(system.raw), len(vectors))), np.zeros(len(vectors))
            levels = system.absorbed.sums(len(vectors))
            for piece in chunk.split(len(vectors)):
                own, weights = _contiguous(vectors[:, rows][:, piece.span]), piece.weights if weighted else None
                products += Sparse.of(system.layout, piece.points).cross(Sparse.dense(list(own), piece.size), weights)
                levels.add(piece.points.dummies, list(own), weights)
                if absorbed:
                    scale = 1.0 if piece.weights is None else piece.weights if weighted else 1 / piece.weights
                    squares += (own * own * scale).sum(axis=1)
            return Sums((products, squares, *levels.total()))

        products, squares, *levels = reduce(add, self._placed(sums))
        for shares, level_sums in zip(system.absorbed.shares, levels, strict=True):
            products = products - shares.T @ level_sums
        return Position(self.solution.basis @ products, absorbed.solve_exactly(levels, np.sqrt(squares)))

    def evaluate(self, position: Position, weighted: bool, taken_from: Matrix | None = None) -> Matrix:
        """Return Qθ + Da, times W if `weighted`; or what is left when that is taken from some vectors."""
        combination = Combination.of(self.solution.system, position.coordinates.T @ self.solution.basis)
        if position.effects:
            combination = replace(combination, effects=Sums(combination.effects) + position.effects)
        found = np.empty((position.coordinates.shape[1], self.solution.system.moments.sample.used))

        def fill(chunk: Chunk, rows: slice) -> None:
            for piece in chunk.split(len(found)):
                values = combination.exactly(piece.points)
                if weighted and piece.weights is not None:
                    values = values * piece.weights
                if taken_from is not None:
                    values = _contiguous(taken_from[:, rows][:, piece.span]) - values
                found[:, rows][:, piece.span] = values.high

        list(self._placed(fill))
        return found

    def diagonal(self) -> Vector:
        """Return the diagonal of P. Under frequency weights, a row has the leverage of all its repeats."""
        leverage = replace(Leverage.of(self.solution), frequency=False)
        return self.passes.per_row(lambda chunk: leverage(chunk)[None], used_only=True)[0]  # type: ignore[no-any-return]

    def matrix(self) -> Matrix:
        """Return P as UU'W. The columns of U, which are Q and the effects' own, are orthonormal, so nothing cancels."""
        axes, system = DoubleDouble.of(np.eye(len(self.solution.kept))), self.solution.system
        u = self.evaluate(Position(axes), weighted=False) if len(axes) else np.empty((0, system.moments.sample.used))
        rows, weights = zip(*self.passes.collect(lambda chunk: (chunk.points.dummies, chunk.weights)), strict=True)
        if system.absorbed:
            effects = system.absorbed.coordinates(Dummies.concatenate(rows))
            u = np.vstack([u, effects.compact().T])
        found: Matrix = u.T @ u
        if weights[0] is not None:
            found *= np.concatenate(weights)
        return found

    def _placed(self, function: Callable[[Chunk, slice], Result]) -> Iterator[Result]:
        """Yield a function of each batch and its place among the used rows, which only this process knows."""

        def chunks() -> Iterator[tuple[Chunk, slice]]:
            stop = 0
            for chunk in self.passes.stream(lambda chunk: chunk):
                start, stop = stop, stop + chunk.size
                if stop <= self.solution.system.moments.sample.used:  # or the pass will end by refusing the data
                    yield chunk, slice(start, stop)

        return in_parallel(lambda placed: function(*placed), chunks())


def _contiguous(vectors: Matrix) -> Matrix:
    """Return the same vectors, each one contiguous."""
    return vectors if vectors.strides[1] == 8 else transposed(np.ascontiguousarray(vectors.T))
