"""An effect's variables, made orthogonal within each of its levels.

With v₀, v₁, ... the variables (1, x, z for `id[x, z]`), Gram-Schmidt gives uⱼ = vⱼ - Σ cⱼᵢ uᵢ over i < j: 1, then x
about its mean in the level, and so on. Each set of dummies times its u is then projected out on its own, by a
division. A u that is only rounding is dropped, as where x is constant in the level.
"""

from collections.abc import Sequence
from dataclasses import fields
from functools import partial, reduce
from operator import add, methodcaller
from typing import Any, NamedTuple

import numpy as np

from betahat.absorb.dummies import CellBatch
from betahat.caching import cached_property
from betahat.frozen import frozen
from betahat.linalg.arrays import Codes, Indices, Mask, Matrix, Vector
from betahat.linalg.cholesky import ROUNDING
from betahat.linalg.columns import BLOCK, Column, transposed
from betahat.linalg.compensated import divide, multiply, multiply_add
from betahat.linalg.doubledouble import DoubleDouble
from betahat.linalg.gram import cross_products
from betahat.linalg.group_sums import crossed_sums
from betahat.linalg.jit import kernel
from betahat.linalg.threads import together

_SHARP_ENOUGH = 1e5  # the cancellation that leaves the totals over twenty digits
_WIDE = 32  # columns from which it may pay to skip zeros
_STRETCH = 1 << 17  # sums that stay in the cache, and are worth a thread


class Precision(NamedTuple):
    """A variable's rounding is `share` of its size, which it had before `origin` was taken from it."""

    share: float = ROUNDING
    origin: float = 0.0


class Variables(NamedTuple):
    """What an effect has in each level: an intercept or none, and slopes on variables of these precisions."""

    intercept: bool = True
    slopes: tuple[Precision, ...] = ()

    @property
    def width(self) -> int:
        """The number of sets of dummies."""
        return self.intercept + len(self.slopes)


@frozen
class LevelBasis:
    """The u of one effect. Arrays have a row for each variable and a column for each level."""

    variables: Variables
    totals: DoubleDouble
    """Σ w u², or 0 where u is dropped."""
    multiples: Sequence[Sequence[DoubleDouble]]
    """cⱼᵢ."""
    noise: Matrix
    """The length of the rounding of v."""
    cancellation: float = 1.0
    """The most that a v is longer than its u, and at least 1."""
    magnification: float = 1.0
    """How much that has magnified the rounding of the totals."""

    @staticmethod
    def of(gram: DoubleDouble, variables: Variables, noise: Matrix | None = None) -> "LevelBasis":
        """Orthogonalise, given Σ w v v' in each level. The `noise` follows from that, unless v has been centred."""
        if not variables.slopes:
            totals = gram[:, 0].T.each(np.ascontiguousarray)
            return LevelBasis(variables, totals, [[]], np.zeros(totals.shape))
        lengths = np.sqrt(gram.high.diagonal(axis1=1, axis2=2).T)
        if noise is None:
            precisions = zip(lengths, [Precision(0.0)] * variables.intercept + [*variables.slopes], strict=True)
            noise = np.array([share * np.hypot(own, origin * lengths[0]) for own, (share, origin) in precisions])
        totals, multiples, inherited = DoubleDouble.zeros(lengths.shape), list[list[DoubleDouble]](), noise.copy()
        for j in range(variables.width):
            products: list[DoubleDouble] = []
            multiples.append([])
            for i in range(j):
                products.append(_less(gram[:, j, i], multiples[i], products))
                multiples[j].append(products[i] * _inverse(totals[i]))
                inherited[j] = np.hypot(inherited[j], multiples[j][i].high * inherited[i])
            left = _less(gram[:, j, j], multiples[j], products)
            totals[j] = left * (left.high > inherited[j] ** 2)
        most = float((lengths**2 / np.where(totals.high > 0, totals.high, np.inf)).max(initial=1.0))
        return LevelBasis(variables, totals, multiples, noise, most**0.5, most)

    def sharpened(self, batches: Sequence[CellBatch], effect: int) -> "LevelBasis":
        """If much cancelled, sum the squares again from the cells, about the levels' means that are now known."""
        if self.cancellation < _SHARP_ENOUGH or not self.variables.intercept or not batches:
            return self
        means = [own[0] for own in self.multiples[1:]]

        def gram(cells: CellBatch) -> DoubleDouble:
            codes, slopes = cells.dummies.codes[effect], cells.dummies.variables[effect][1:]
            centred = (DoubleDouble.of(v) - mean[codes] for v, mean in zip(slopes, means, strict=True) if v is not None)
            return gram_of(codes, self.size, [None, *centred], cells.weights)

        again = LevelBasis.of(reduce(add, together(gram, batches)), self.variables, self.noise)
        multiples = [[], *([own[0] + mean, *own[1:]] for own, mean in zip(again.multiples[1:], means, strict=True))]
        magnification = max(self.cancellation, again.magnification)
        return LevelBasis(self.variables, again.totals, multiples, self.noise, self.cancellation, magnification)

    def __reduce__(self) -> tuple[Any, ...]:
        return LevelBasis, tuple(getattr(self, each.name) for each in fields(self))

    @property
    def size(self) -> int:
        """The number of levels."""
        return self.totals.shape[1]

    @cached_property
    def kept(self) -> Mask:
        """Which u are not dropped."""
        return self.totals.high > 0

    @cached_property
    def inverses(self) -> DoubleDouble:
        """1 / Σ w u², or 0 where u is dropped."""
        return _inverse(self.totals)

    def values(self, codes: Codes, variables: Sequence[Column | None]) -> list[DoubleDouble | None]:
        """Return the u of some rows, given their levels and their v. The intercept's is None."""
        found: list[DoubleDouble | None] = []
        for v, multiples, kept in zip(variables, self.multiples, self.kept, strict=True):
            u = None if v is None else DoubleDouble.of(v)
            for multiple, earlier in zip(multiples, found, strict=True):
                assert u is not None
                own = multiple.each(methodcaller("take", codes))
                u = u - (own if earlier is None else own * earlier)
            found.append(u if u is None or (is_kept := kept.take(codes)).all() else u * is_kept)
        return found

    def sums(self, sums: Sequence[DoubleDouble]) -> list[DoubleDouble]:
        """Turn each level's Σ w v z, for some columns z, into Σ w u z."""
        found: list[DoubleDouble] = []
        for each, multiples, kept in zip(sums, self.multiples, self.kept, strict=True):
            left = _less(each, [multiple[:, None] for multiple in multiples], found)
            found.append(left if kept.all() else left * kept[:, None])
        return found

    def means(self, sums: Sequence[DoubleDouble]) -> list[DoubleDouble]:
        """Turn each level's Σ w u z into its coefficients of u."""
        found = [DoubleDouble(*np.empty((2, *each.shape))) for each in sums]

        def scale(task: tuple[int, slice]) -> None:
            j, levels = task
            parts = sums[j][levels], self.inverses[j, levels], found[j][levels]
            _scale_rows(*(part for each in parts for part in (each.high, each.low)))

        together(scale, self._stretches(sums))
        return found

    def explained(self, sums: Sequence[DoubleDouble]) -> DoubleDouble:
        """Return the cross-products of what the effect explains of the columns z, given each level's Σ w u z."""

        def part(task: tuple[int, slice]) -> DoubleDouble:
            j, levels = task
            rows, inverses, width = sums[j][levels], self.inverses[j, levels], sums[j].shape[1]
            if width > _WIDE and np.count_nonzero(rows.high[::16]) < rows.high[::16].size / 5:  # as dummies' sums are
                found, work = DoubleDouble.zeros((width, width)), np.empty(width, dtype=np.int64)
                _sparse_products(rows.high, rows.low, inverses.high, inverses.low, work, found.high, found.low)
                return found + found.each(partial(np.tril, k=-1)).T
            columns = rows.each(transposed)
            return cross_products([columns[k] for k in range(width)], len(inverses), inverses)

        return reduce(add, together(part, self._stretches(sums)))

    def _stretches(self, sums: Sequence[DoubleDouble]) -> list[tuple[int, slice]]:
        step = max(4 * BLOCK, _STRETCH // sums[0].shape[1])
        return [(j, slice(start, start + step)) for j in range(len(sums)) for start in range(0, self.size, step)]

    def effects(self, effects: Sequence[DoubleDouble]) -> list[DoubleDouble]:
        """Turn each level's coefficients of u into those of v."""
        found = list(effects)
        for i in reversed(range(len(found))):
            found[i] = _less(found[i], [later[i][:, None] for later in self.multiples[i + 1 :]], found[i + 1 :])
        return found


def gram_of(codes: Codes, size: int, variables: Sequence[Column | None], weights: Column | None) -> DoubleDouble:
    """Return Σ w v v' in each of `size` levels."""
    return crossed_sums(codes, size, variables, variables, weights)


@kernel(writes="high low")
def _scale_rows(
    rows: Matrix, rows_low: Matrix, factors: Vector, factors_low: Vector, high: Matrix, low: Matrix
) -> None:
    for i in range(len(rows)):
        for j in range(rows.shape[1]):
            high[i, j], low[i, j] = multiply(rows[i, j], rows_low[i, j], factors[i], factors_low[i])


@kernel(writes="present high low")
def _sparse_products(
    rows: Matrix, rows_low: Matrix, factors: Vector, factors_low: Vector, present: Indices, high: Matrix, low: Matrix
) -> None:
    """Add each row's outer product, times its factor, to the lower triangle."""
    for i in range(len(rows)):
        count = 0
        for j in range(rows.shape[1]):
            if rows[i, j] != 0.0:
                present[count] = j
                count += 1
                times, times_low = multiply(rows[i, j], rows_low[i, j], factors[i], factors_low[i])
                for k in present[:count]:
                    high[j, k], low[j, k] = multiply_add(
                        times, times_low, rows[i, k], rows_low[i, k], high[j, k], low[j, k]
                    )


def _less(start: DoubleDouble, multiples: Sequence[DoubleDouble], values: Sequence[DoubleDouble]) -> DoubleDouble:
    for multiple, value in zip(multiples, values, strict=True):
        start = start - multiple * value
    return start


def _inverse(totals: DoubleDouble) -> DoubleDouble:
    inverses = DoubleDouble(*np.empty((2, *totals.shape)))
    _invert(totals.high.ravel(), totals.low.ravel(), inverses.high.ravel(), inverses.low.ravel())
    return inverses


@kernel(writes="high low")
def _invert(totals: Vector, totals_low: Vector, high: Vector, low: Vector) -> None:
    for i in range(len(totals)):
        high[i], low[i] = divide(1.0, 0.0, totals[i], totals_low[i]) if totals[i] > 0 else (0.0, 0.0)
