"""The projection onto the dummies of some factors."""

import weakref
from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from betahat.absorb.dense_factor import Coordinates, Root
from betahat.absorb.graph import components, determines, separations, tally
from betahat.absorb.rank import redundant_levels
from betahat.absorb.reduced_system import PANEL, ReducedSystem
from betahat.absorb.solver import ReducedSolution, Solver
from betahat.linalg.arrays import Codes, Mask, Matrix, Vector
from betahat.linalg.columns import Column
from betahat.linalg.doubledouble import DoubleDouble, rounded
from betahat.linalg.gram import cross_products
from betahat.linalg.group_sums import group_sums
from betahat.linalg.threads import in_parallel


class Absorber:
    """D'WD, given as cells. Every level must have a cell, and every weight be positive; None means ones.

    The arrays are kept and must not change. All else is derived from them on first use.
    """

    def __init__(self, codes: Sequence[Codes], sizes: Sequence[int], weights: Column | None = None) -> None:
        self.codes, self.sizes, self.weights = _contiguous(codes), [int(size) for size in sizes], weights

    def __reduce__(self) -> tuple[Any, ...]:
        return Absorber, (self.codes, self.sizes, self.weights)

    @property
    def rank(self) -> int:
        """The rank of D, or if that is not known exactly, a number no lower."""
        return min(len(self.codes[0]), sum(self.sizes) - sum(int(each.sum()) for each in self._redundant[0]))

    @property
    def rank_is_exact(self) -> bool:
        return self._redundant[1]

    @cached_property
    def components(self) -> list[Codes]:
        """For each factor, the connected component of each level. Effects in different ones cannot be compared.

        Of three or more factors, levels share a component only if every other factor connects them: a year
        that all firms have in common says nothing of how their effects differ.
        """
        if len(self.sizes) <= 2:
            return components(self.codes, self.sizes)
        return separations(self.codes, self.sizes)

    def project(self, products: DoubleDouble, sums: Sequence[DoubleDouble]) -> tuple[DoubleDouble, list[DoubleDouble]]:
        """Return the cross-products of Z - DA and each factor's effects A, from Z'WZ and each factor's D'WZ.

        The first column of Z is the constant.
        """
        totals = self._totals[self._spanning[0]]
        columns = _as_rows(sums[self._spanning[0]])
        listed = [DoubleDouble(columns[0, j], columns[1, j]) for j in range(len(products))]
        within = products - cross_products(listed, len(totals), 1 / totals)
        if len(self._spanning) == 1:
            found = {self._spanning[0]: sums[self._spanning[0]] / totals[:, None]}
        else:
            found, solution = self._solve(columns, sums, products.high.diagonal(), within.each(np.diagonal))
            found[self._spanning[0]][:, 0] = sums[self._spanning[0]][:, 0] / totals
            within = within - solution.others.T @ solution.right
        effects = [found[f] if f in found else DoubleDouble.zeros(each.shape) for f, each in enumerate(sums)]
        within[0], within[:, 0] = 0.0, 0.0
        return (within + within.T).scaled(-1), effects

    def solve(self, sums: Sequence[Matrix | DoubleDouble], lengths: Vector | None = None) -> list[Matrix]:
        """Return effects A with D'WDA = D'WZ, given each factor's D'WZ.

        Give the weighted `lengths` of Z's columns if they are known: where Z is nearly orthogonal to the
        dummies its sums are mostly rounding, which only the lengths can show.
        """
        largest, totals = self._spanning[0], self._totals
        if len(self._spanning) == 1:
            return [rounded(each) / totals[f].high[:, None] * (f == largest) for f, each in enumerate(sums)]
        roots = [np.abs(rounded(each)) / np.sqrt(totals[f].high[:, None]) for f, each in enumerate(sums)]
        bounds = np.max([np.hypot.reduce(each, axis=0) for each in roots], axis=0)
        fractions, exponents = np.frexp(bounds if lengths is None else np.maximum(bounds, lengths))
        scaled = [DoubleDouble.of(each).scaled(-exponents).each(lambda a: np.pad(a, [(0, 0), (1, 0)])) for each in sums]
        # What is left of Z is unknown, so its length alone judges.
        unknown = DoubleDouble.of(np.full(1 + len(fractions), np.inf))
        found = self._solve(_as_rows(scaled[largest]), scaled, np.append(0, fractions**2), unknown)[0]
        return [
            np.ldexp(found[f].high[:, 1:], exponents) if f in found else np.zeros(s.shape) for f, s in enumerate(sums)
        ]

    def normalise(self, effects: Sequence[Vector]) -> list[Vector]:
        """Return effects with the same sum in every cell, in which each factor after the first has weighted
        mean zero within each connected component that it forms with the first.

        Three or more factors can leave more freedom. Each factor's redundant levels are then first made equal.
        """
        pairs = [
            components([self.codes[0], c], [self.sizes[0], s]) for c, s in zip(self.codes, self.sizes, strict=True)
        ]
        if sum(self.sizes) - self.rank > sum(int(first.max()) + 1 for first, _ in pairs[1:]):
            effects = self._tied(effects)
        found = [np.array(each, dtype=np.float64) for each in effects]
        for f, (first, own) in list(enumerate(pairs))[1:]:
            totals = self._totals[f].high
            means = np.bincount(own, totals * found[f]) / np.bincount(own, totals)
            found[0] += means[first]
            found[f] -= means[own]
        return found

    def identified(self, codes: Sequence[Codes]) -> Mask:
        """Say for each row, whose levels are all known, whether the data determine the sum of its effects."""
        if len(codes) <= 2:
            return np.equal(self.components[0][codes[0]], self.components[-1][codes[-1]])
        return np.asarray(np.abs(_cell_sums(self._null_vectors, codes)).max(axis=1) < 1e-8)

    def leverage(self, codes: Sequence[Codes]) -> Vector:
        """Return d'(D'WD)⁻d for each identified row d. Times the row's weight, that is its leverage."""
        groups, levels = self._locate(codes)
        own: Vector = 1 / self._totals[self._spanning[0]].high[groups]
        return own + self._root.leverage(groups, levels) if len(levels) else own

    def coordinates(self, codes: Sequence[Codes]) -> Coordinates:
        """Return the given identified rows of a matrix U with UU' = D(D'WD)⁻D'."""
        groups, levels = self._locate(codes)
        dense = self._root.coordinates(groups, levels) if len(levels) else np.zeros((len(groups), 0))
        return Coordinates(groups, self._totals[self._spanning[0]].high[groups] ** -0.5, dense, max(self.sizes))

    @cached_property
    def _spanning(self) -> list[int]:
        """The factors from most levels to fewest, without those that another determines."""
        kept: list[int] = []
        for f in sorted(range(len(self.sizes)), key=lambda f: -self.sizes[f]):
            if not any(determines(self.codes[g], self.sizes[g], self.codes[f]) for g in kept):
                kept.append(f)
        return kept

    @cached_property
    def _totals(self) -> list[DoubleDouble]:
        """The weight of each level."""

        def total(f: int) -> DoubleDouble:
            if self.weights is None:
                return DoubleDouble.of(tally(self.codes[f], self.sizes[f]).astype(np.float64))
            if np.array_equal(self.codes[f], np.arange(self.sizes[f])):  # as with one factor
                return DoubleDouble.of(self.weights)
            return group_sums(self.codes[f], self.sizes[f], [self.weights])[:, 0].each(np.ascontiguousarray)

        return list(in_parallel(total, range(len(self.sizes))))

    @cached_property
    def _cells(self) -> ReducedSystem:
        codes, sizes = [self.codes[f] for f in self._spanning], [self.sizes[f] for f in self._spanning]
        return ReducedSystem.sort(codes, sizes, self.weights, self._totals[self._spanning[0]])

    @cached_property
    def _redundant(self) -> tuple[list[Mask], bool]:
        """Each factor's levels whose dummies add nothing, and whether no more such remain."""
        found, exact = [np.full(size, f not in self._spanning) for f, size in enumerate(self.sizes)], True
        if len(self._spanning) > 1:
            levels, exact = redundant_levels(self._cells)
            for f, part in zip(self._spanning[1:], np.split(levels, self._cells.offsets[1:-1]), strict=True):
                found[f] = part
        return found, exact

    @cached_property
    def _root(self) -> Root:
        redundant, exact = self._redundant
        return Root.of(self._cells, np.concatenate([redundant[f] for f in self._spanning[1:]]), exact)

    @cached_property
    def _solver(self) -> Solver:
        totals = np.concatenate([self._totals[f].high for f in self._spanning[1:]])
        owner = weakref.proxy(self)  # a cycle would keep the cells in memory
        return Solver(self._cells, totals, lambda: owner._root)

    def _solve(
        self, columns: Matrix, sums: Sequence[DoubleDouble], squares: Vector, within: DoubleDouble
    ) -> tuple[dict[int, DoubleDouble], ReducedSolution]:
        """Return the effects of all columns but the first, by factor and as the solver gives them."""
        width, offsets = len(squares), self._cells.offsets

        def padded(values: Matrix) -> Matrix:
            return np.concatenate([values, np.zeros((*values.shape[:-1], columns.shape[1] - width))], axis=-1)

        others = DoubleDouble.concatenate([sums[f] for f in self._spanning[1:]]).each(padded)
        found = self._solver.solve(columns, others, padded(squares), within.each(padded))
        found = ReducedSolution(found.groups[:, :width], found.others[:, :width], found.right[:, :width])
        effects = [found.groups, *(found.others[start:stop] for start, stop in pairwise(offsets))]
        return dict(zip(self._spanning, effects, strict=True)), found

    def _locate(self, codes: Sequence[Codes]) -> tuple[Codes, Codes]:
        """Return the rows' groups, and their levels as the reduced system numbers them."""
        rows = np.array([codes[f] for f in self._spanning], dtype=np.int32)
        if len(rows) > 1:
            rows[1:] += np.array(self._cells.offsets[:-1], dtype=np.int32)[:, None]
        return rows[0], rows[1:]

    def _refit(self, values: Matrix) -> list[Matrix]:
        """Return effects whose sums in the cells are these columns of values."""
        columns = list(np.ascontiguousarray(values.T))
        return self.solve(
            [group_sums(c, s, columns, self.weights) for c, s in zip(self.codes, self.sizes, strict=True)]
        )

    def _tied(self, effects: Sequence[Vector]) -> list[Vector]:
        """Return effects with the same sums, in which a factor's redundant levels are equal."""
        merged = [np.cumsum(~each) * ~each if each.any() else np.arange(len(each)) for each in self._redundant[0]]
        codes = [new[old].astype(np.int32) for new, old in zip(merged, self.codes, strict=True)]
        tied = Absorber(codes, [each.max() + 1 for each in merged], self.weights)
        found = tied._refit(_cell_sums(effects, self.codes)[:, None])
        return [each[new, 0] for each, new in zip(found, merged, strict=True)]

    @cached_property
    def _null_vectors(self) -> list[Matrix]:
        """A few random solutions of DA = 0. Only a row that the data identify is orthogonal to them."""
        drawn = np.split(np.random.default_rng(0).normal(size=(sum(self.sizes), PANEL)), np.cumsum(self.sizes[:-1]))
        plain = self if self.weights is None else Absorber(self.codes, self.sizes)
        return [a - b for a, b in zip(drawn, plain._refit(_cell_sums(drawn, self.codes)), strict=True)]


def _contiguous(codes: Sequence[Codes]) -> list[Codes]:
    return [np.ascontiguousarray(each, dtype=np.int32) for each in codes]


def _as_rows(sums: DoubleDouble) -> Matrix:
    """Return the columns as rows, in a plane of high and one of low parts, with zeros to fill the last panel."""
    levels, width = sums.shape
    rows = np.zeros((2, width + (1 - width) % PANEL, levels))
    for start in range(0, levels, 2048):  # a stretch that stays in the cache
        part = sums[start : start + 2048]
        rows[0, :width, start : start + 2048], rows[1, :width, start : start + 2048] = part.high.T, part.low.T
    return rows


def _cell_sums(effects: Sequence[Matrix], codes: Sequence[Codes]) -> Matrix:
    """Return DA."""
    return sum((each[rows] for each, rows in zip(effects[1:], codes[1:], strict=True)), effects[0][codes[0]])
