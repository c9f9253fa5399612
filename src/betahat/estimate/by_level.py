"""Sums of q q' without writing q out: the columns and dummies are summed by level, and weighed into q at the end."""

from collections.abc import Sequence
from functools import reduce

from betahat.absorb.dummies import Dummies
from betahat.design.layout import Layout
from betahat.estimate.passes import is_trusted
from betahat.estimate.scoring import Chunk
from betahat.estimate.solution import Solution
from betahat.estimate.sparse import Sparse
from betahat.frozen import frozen
from betahat.linalg.doubledouble import DoubleDouble


@frozen
class ByLevel:
    """Gives a chunk's rows of the layout's columns, and then of each set of absorbed dummies."""

    layout: Layout
    levels: Sequence[int]

    @staticmethod
    def of(solution: Solution, width: int) -> "ByLevel | None":
        """Return None unless this is as accurate as writing out `width` coordinates, and quicker.

        It takes a table for every two factors, and at the end a time that grows with the cube of the columns.
        """
        system, levels = solution.system, solution.system.absorbed.set_sizes
        factors = sum(len(block.products) for block in system.layout.specification.blocks) + len(levels)
        least, most = 25 + 3 * len(system.layout.dense) + 4 * factors**2, system.moments.sample.used / 8
        pays = least < width and len(system.raw) + sum(levels) < min(most, 3 * width)
        return ByLevel(system.layout, levels) if pays and is_trusted(solution) and not system.absorbed.cancels else None

    def __call__(self, chunk: Chunk) -> Sparse:
        effects = sparse_dummies(chunk.points.dummies, self.levels)
        return reduce(Sparse.beside, effects, Sparse.of(self.layout, chunk.points))


def sparse_dummies(rows: Dummies, sizes: Sequence[int]) -> list[Sparse]:
    """Return each set of absorbed dummies, given the numbers of their levels."""
    return [Sparse.dummies(codes, size, variable) for (codes, variable), size in zip(rows.sets, sizes, strict=True)]


def into_coordinates(solution: Solution) -> DoubleDouble:
    """Return the matrix whose row j weighs the columns of `ByLevel` into qⱼ."""
    shares = (-solution.basis @ each.T for each in solution.system.absorbed.shares)
    return DoubleDouble.concatenate([solution.basis, *shares], axis=1)
