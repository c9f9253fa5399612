"""Absorbing the effects of many groups at once.

Crossed with the groups, the effects' dummies are block-diagonal, so one solve serves all and no group's rows enter
another's effects. What the groups do share is the solver's tolerance. So each column goes to it at length one in
every group, and the weights at a like size, whatever their units.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from betahat.absorb.dummies import Dummies
from betahat.caching import cached_property
from betahat.estimate.absorbed import Absorbed
from betahat.frozen import frozen
from betahat.linalg.arrays import Codes, Indices, Mask, Matrix, Vector
from betahat.linalg.columns import Column
from betahat.linalg.combine import Lookup, combine
from betahat.linalg.doubledouble import DoubleDouble, rounded
from betahat.linalg.numbering import number_pairs

_SHRUNK = 1e-2  # the share of a column's length below which the error is to be judged by what is left of it
_LONGEST = 2.0**400  # and its inverse is the shortest. Other columns are left as they are, and the lanes refuse them


@frozen
class Grouped:
    """Rows, or levels, that lie in the order of their groups. Arrays have those along their last axis."""

    codes: Codes
    count: int

    @cached_property
    def sizes(self) -> Indices:
        """How many each group has."""
        return np.diff(np.searchsorted(self.codes, np.arange(self.count + 1, dtype=np.int32)))

    def __getitem__(self, chosen: Indices | Mask) -> "Grouped":
        return Grouped(self.codes[chosen], self.count)

    def totals(self, values: Matrix, operation: np.ufunc = np.add) -> Matrix:
        """Return each group's sum, or another reduction. It is zero for an empty group."""
        found, present = np.zeros((*values.shape[:-1], self.count)), self.sizes > 0
        found[..., present] = operation.reduceat(values, (np.cumsum(self.sizes) - self.sizes)[present], axis=-1)
        return found

    def any(self, holds: Mask) -> Mask:
        """Say in which groups something holds at least once."""
        return self[holds].sizes > 0

    def squares(self, column: Vector, weights: Vector | None) -> Vector:
        """Return each group's Σ w x²."""
        return self.totals(column * column if weights is None else weights * column * column)

    def grams(self, columns: Matrix) -> Matrix:
        """Return a matrix of cross-products for each group."""
        return np.array([self.totals(columns * each) for each in columns]).T

    def spread(self, values: Any) -> Any:
        """Give each member its group's value."""
        return np.repeat(values, self.sizes, axis=-1)

    def crossed(self, codes: Codes) -> tuple[Codes, "Grouped"]:
        """Give every group levels of its own. Return each row's, and the levels' groups."""
        size = int(codes.max(initial=0)) + 1
        levels, keys = number_pairs(self.codes, self.count, codes, size)
        return levels, Grouped((keys // size).astype(np.int32), self.count)


class GroupEffects:
    """Effects without slopes, each group with its own."""

    def __init__(self, rows: Grouped, effects: Sequence[Codes], weights: Vector | None) -> None:
        crossed = list(map(rows.crossed, effects))
        self.rows, self.codes, self.levels = rows, [each for each, _ in crossed], [each for _, each in crossed]
        self._dummies, self._sizes = Dummies.plain(self.codes), [len(each.codes) for each in self.levels]
        self._weights = weights
        if weights is not None:
            self._weights = np.ldexp(weights, -rows.spread(np.frexp(rows.totals(weights, np.maximum))[1]))

    def singletons(self, counts: Vector | None) -> Codes:
        """Return the rows that go as singletons, given any frequency weights."""
        return Absorbed.singletons(self._dummies, self._sizes, counts)

    @cached_property
    def _absorbed(self) -> Absorbed:
        return Absorbed.of_intercepts(self._dummies, self._sizes, self._weights)

    def ranks(self) -> Vector:
        """Return the rank of each group's dummies."""
        return self._absorbed.block_ranks([each.codes for each in self.levels], self.rows.count)

    def within(self, columns: Sequence[Column]) -> list[DoubleDouble]:
        """Return the columns less their effects."""
        before = self._lengths(columns)
        found = self._less_effects(columns, before)
        after = self._lengths(found)
        return self._less_effects(found, after) if (after < _SHRUNK * before).any() else found

    def _lengths(self, columns: Sequence[Column]) -> Matrix:
        return np.sqrt([self.rows.squares(rounded(each), self._weights) for each in columns])

    def _less_effects(self, columns: Sequence[Column], lengths: Matrix) -> list[DoubleDouble]:
        exponents, in_range = np.frexp(lengths.T)[1], (lengths.T > 1 / _LONGEST) & (lengths.T < _LONGEST)
        sums = self._absorbed.sums(len(columns)).add(self._dummies, columns, self._weights).total()
        for table, levels in zip(sums, self.levels, strict=True):
            table[~in_range[levels.codes]] = 0.0
        scaled = [table.scaled(-exponents[levels.codes]) for table, levels in zip(sums, self.levels, strict=True)]
        effects = self._absorbed.solve_blocks(scaled, self.rows.count)
        lookups = [
            Lookup(codes, -table.scaled(exponents[levels.codes]))
            for codes, table, levels in zip(self.codes, effects, self.levels, strict=True)
        ]
        found = combine(columns, len(self.rows.codes), DoubleDouble.of(np.eye(len(columns))), lookups)
        return [found[j] for j in range(len(columns))]
