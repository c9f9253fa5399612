"""The projection onto the dummies of some effects."""

import weakref
from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate, pairwise
from operator import call
from typing import Any, TypeVar

import numpy as np

from betahat.absorb.basis import LevelBasis, Variables, gram_of
from betahat.absorb.dense_factor import TOO_UNEQUAL, Coordinates, Located
from betahat.absorb.dummies import CellBatch, Dummies, DummySums
from betahat.absorb.graph import determines
from betahat.absorb.grouping import Patterns, reduced_system
from betahat.absorb.intercept_kernels import add_effects
from betahat.absorb.rank import redundancy_of
from betahat.absorb.reduced_system import LEVELS_A_THREAD, PANEL, ReducedSystem, Redundancy
from betahat.absorb.sampling import RowChoice
from betahat.absorb.solver import Solver
from betahat.caching import cached_property
from betahat.errors import ConvergenceError
from betahat.linalg.arrays import Matrix, Vector
from betahat.linalg.doubledouble import DoubleDouble, rounded
from betahat.linalg.threads import spans, together

Item = TypeVar("Item")

_LIGHT, _SAFE = 1e3, 1e12  # ratios of weights
_LINKED = 1e-7  # the error allowed in a row whose effects are about 1


class Absorber:
    """D'WD, given as each effect's basis and, if there are several, their cells.

    Every level must have a cell, and every weight be positive. The arrays are kept and must not change. All else is
    derived from them on first use. Sums D'WZ and effects A have a table of levels by columns for each set of dummies.
    """

    def __init__(self, bases: Sequence[LevelBasis], batches: Sequence[CellBatch] = ()) -> None:
        self.bases, self.batches, self.sizes = bases, batches, [each.size for each in bases]

    @staticmethod
    def of(cells: CellBatch, sizes: Sequence[int], variables: Sequence[Variables]) -> "Absorber":
        """Return the absorber of these cells alone."""
        effects = zip(cells.dummies.codes, sizes, cells.dummies.variables, strict=True)
        return Absorber.of_grams(together(lambda each: gram_of(*each, cells.weights), effects), variables, [cells])

    @staticmethod
    def of_grams(
        grams: Sequence[DoubleDouble], variables: Sequence[Variables], batches: Sequence[CellBatch] = ()
    ) -> "Absorber":
        """Return the absorber of effects whose Σ w v v' in each level is known."""
        bases = map(LevelBasis.of, grams, variables)
        return Absorber([basis.sharpened(batches, f) for f, basis in enumerate(bases)], batches)

    def __reduce__(self) -> tuple[Any, ...]:
        return Absorber, (self.bases, self.batches)

    @cached_property
    def spanning(self) -> list[int]:
        """The effects, without those that another determines: the one with most dummies, then the rest by levels."""
        kept: list[int] = []
        for f in sorted(range(len(self.sizes)), key=lambda f: (-self.sizes[f], not self.bases[f].variables.slopes)):
            finer = (g for g in kept if self.bases[g].variables.intercept and not self.bases[f].variables.slopes)
            if not any(self._determines(g, f) for g in finer):
                kept.append(f)
        largest = max(kept, key=lambda f: self.bases[f].totals.high.size)
        return [largest, *(f for f in kept if f != largest)]

    @cached_property
    def redundancy(self) -> Redundancy:
        """That of the spanning effects after the first."""
        if len(self.spanning) == 1:
            return Redundancy(0, np.zeros(0, dtype=np.bool_), True)
        cells = self._reduced[0]
        if cells.slopes is not None and not cells.slopes.are_whole and cells.spread > _LIGHT:
            # The solver will be asked, and a light link must not pass for none.
            alike = CellBatch(Dummies.concatenate([each.dummies for each in self.batches]))
            plain = Absorber.of(alike, self.sizes, [each.variables for each in self.bases])
            if all(np.array_equal(a.kept, b.kept) for a, b in zip(plain.bases, self.bases, strict=True)):
                cells = plain._reduced[0]
        return redundancy_of(cells)

    @cached_property
    def rank(self) -> int:
        """The rank of D."""
        largest, *others = (self.bases[f].kept for f in self.spanning)
        return int(np.count_nonzero(largest)) + sum(each.size for each in others) - self.redundancy.nullity

    def by_effect(self, sets: Sequence[Item]) -> list[Sequence[Item]]:
        """Split something that each set of dummies has among the effects."""
        bounds = accumulate((each.variables.width for each in self.bases), initial=0)
        return [sets[start:stop] for start, stop in pairwise(bounds)]

    def project(
        self, products: DoubleDouble, sums: Sequence[DoubleDouble], with_rank: bool = False
    ) -> tuple[DoubleDouble, list[DoubleDouble]]:
        """Return the cross-products of Z - DA and the effects A, from Z'WZ and D'WZ. Z's first column is constant.

        If the rank will be wanted, another thread can find it meanwhile.
        """
        largest, orthogonal = self.bases[self.spanning[0]], self._orthogonal(sums)
        tasks: list[Callable[[], Any]] = [
            self._prepare,
            partial(largest.explained, orthogonal[0]),
            partial(largest.means, orthogonal[0]),
        ]
        _, by_groups, means = together(call, tasks)
        within, first = products - by_groups, int(largest.variables.intercept)
        squares = products.high.diagonal(), within.each(np.diagonal)
        effects, explained = self._finish(means, orthogonal, *squares, first, [lambda: self.redundancy] * with_rank)
        within = within - explained
        if any(each.variables.intercept for each in self.bases):
            within[0], within[:, 0] = 0.0, 0.0
        return (within + within.T).scaled(-1), effects

    def solve(
        self, sums: Sequence[Matrix | DoubleDouble], lengths: Vector | None = None, blocks: int = 1
    ) -> list[DoubleDouble]:
        """Return effects A with D'WDA = D'WZ.

        Give the weighted `lengths` of Z's columns if they are known: where Z is nearly orthogonal to the
        dummies its sums are mostly rounding, which only the lengths can show. If D'WD is made of several `blocks` that
        share no level, in each of which Z is equally long, each is solved as closely as it would be alone.
        """
        orthogonal = self._orthogonal([DoubleDouble.of(each) for each in sums])
        bounds = np.zeros(sums[0].shape[1]) if lengths is None else lengths
        for f, own in zip(self.spanning, orthogonal, strict=True):
            for table, inverses in zip(own, self.bases[f].inverses.high, strict=True):
                bounds = np.maximum(bounds, np.hypot.reduce(np.abs(table.high) * np.sqrt(inverses[:, None]), axis=0))
        fractions, exponents = np.frexp(bounds)
        scaled = [[table.scaled(-exponents) for table in own] for own in orthogonal]
        # What is left of Z is unknown, so its length alone judges.
        unknown = DoubleDouble.of(np.full(len(fractions), np.inf))
        effects = self._finish(
            self.bases[self.spanning[0]].means(scaled[0]), scaled, fractions**2 / blocks, unknown, 0
        )[0]
        return [each.scaled(exponents) for each in effects]

    def check_links(self) -> None:
        """Refuse weights so unequal that some row's sum of effects cannot be found.

        Where only a very light row links two parts, the rounding of their sums moves one against the other, and no
        weighted residual shows it. So past a safe range, effects that are known are solved for, and every row compared.
        """
        if len(self.spanning) == 1 or self._reduced[0].spread < _SAFE:
            return
        cells, rng = CellBatch.concatenate(self.batches), np.random.default_rng(0)
        sizes = [basis.size for basis in self.bases for _ in range(basis.variables.width)]
        units = (1.0 if x is None else np.abs(rounded(x)).max() or 1.0 for _, x in cells.dummies.sets)
        known = [DoubleDouble.of(rng.normal(size=(size, 1)) / unit) for size, unit in zip(sizes, units, strict=True)]
        z = cells.dummies.dot(known)[:, 0]
        weights = 1.0 if cells.weights is None else rounded(cells.weights)
        sums = DummySums(sizes, 1).add(cells.dummies, [z.each(np.ascontiguousarray)], cells.weights).total()
        found = cells.dummies.dot(self.solve(sums, np.sqrt([(weights * z.high**2).sum()])))
        if not np.abs(found.high[:, 0] - z.high).max() < _LINKED:
            raise ConvergenceError(TOO_UNEQUAL)

    def factorise(self) -> None:
        """Prepare for `leverage` and `coordinates`. Past their limit, refuse."""
        if len(self.spanning) > 1:
            self._solver.root  # noqa: B018

    def leverage(self, rows: Dummies) -> Vector:
        """Return d'(D'WD)⁻d for each identified row d. Times the row's weight, that is its leverage."""
        f = self.spanning[0]
        values = self._values(rows, f)
        own: Vector = (np.square(values) * self.bases[f].inverses.high[:, rows.codes[f]]).sum(axis=0)
        return own + self._solver.root.leverage(self._locate(rows, values)) if len(self.spanning) > 1 else own

    def coordinates(self, rows: Dummies) -> Coordinates:
        """Return the given identified rows of a matrix U with UU' = D(D'WD)⁻D'."""
        f = self.spanning[0]
        codes, values, inverses = rows.codes[f], self._values(rows, f), self.bases[f].inverses.high
        dense = np.zeros((len(codes), 0))
        if len(self.spanning) > 1:
            dense = self._solver.root.coordinates(self._locate(rows, values))
        columns = codes[:, None] + np.arange(0, inverses.size, self.sizes[f])
        return Coordinates(columns, (values * np.sqrt(inverses[:, codes])).T, dense, inverses.size)

    def choose_rows(self, rows: int, comparisons: int, scale: int) -> RowChoice:
        """Return a way to sample the rows. See `RowChoice.of`."""
        cells = self._reduced[0] if len(self.spanning) > 1 else None
        return RowChoice.of(self.bases, self.spanning, cells, rows, comparisons, scale)

    def _prepare(self) -> None:
        """Reduce the system, while other threads do what needs only the largest effect."""
        if len(self.spanning) > 1:
            self._solver  # noqa: B018

    def _determines(self, fine: int, coarse: int) -> bool:
        pairs = [(each.dummies.codes[fine], each.dummies.codes[coarse]) for each in self.batches]
        return determines(pairs, self.sizes[fine])

    @cached_property
    def _reduced(self) -> tuple[ReducedSystem, Patterns]:
        return reduced_system(self.batches, self.bases, self.spanning)

    @cached_property
    def _solver(self) -> Solver:
        cells, owner = self._reduced[0], weakref.proxy(self)  # a cycle would keep the cells in memory
        holds = cells.slopes is not None and not cells.slopes.are_whole and self.redundancy.rounded
        magnification = max(self.bases[f].magnification for f in self.spanning)
        return Solver(cells, lambda: owner.redundancy, self.redundancy.levels if holds else None, magnification)

    def _orthogonal(self, sums: Sequence[DoubleDouble]) -> list[list[DoubleDouble]]:
        """Return the spanning effects' sums in their bases."""
        by_effect = self.by_effect([each.each(np.ascontiguousarray) for each in sums])
        return [self.bases[f].sums(by_effect[f]) for f in self.spanning]

    def _finish(
        self,
        means: list[DoubleDouble],
        sums: list[list[DoubleDouble]],
        squares: Vector,
        within: DoubleDouble,
        first: int,
        beside: Sequence[Callable[[], object]] = (),
    ) -> tuple[list[DoubleDouble], DoubleDouble | float]:
        """Solve for the columns from `first` on, given the groups' effects on their own, which are overwritten.

        Return all the effects, and the cross-products that those outside the groups explain. The tasks
        `beside` are run meanwhile.
        """
        found: dict[int, Sequence[DoubleDouble]] = {self.spanning[0]: means}
        explained: DoubleDouble | float = 0.0
        if len(self.spanning) > 1:
            (cells, patterns), solver = self._reduced, self._solver
            others = DoubleDouble.concatenate([table for own in sums[1:] for table in own])
            averages, (x, both) = list(map(patterns.average, means)), map(DoubleDouble.zeros, [others.shape] * 2)
            shifts = means if patterns.repeats is None else [DoubleDouble.zeros(each.shape) for each in averages]
            stretches = spans(len(shifts[0]), LEVELS_A_THREAD)

            def solve(start: int) -> None:
                columns = slice(start, min(start + PANEL, len(squares)))
                panel, used = partial(_panel, columns), slice(columns.stop - start)
                right = others.each(panel) - cells.explain(averages, columns)
                solved = solver.solve(right, panel(squares), within.each(panel))
                x[:, columns], both[:, columns] = solved.x[:, used], solved.right[:, used]
                together(partial(_add_steps, solved.steps, columns, shifts), stretches)

            tasks: list[Callable[[], Any]] = [partial(solve, start) for start in range(first, len(squares), PANEL)]
            tasks[1:1] = [*beside, partial(solver.method, 0)]
            together(call, tasks)
            if shifts is not means:
                patterns.add_to_levels(shifts, means)
            tables, explained = (x[span] for span in cells.spans), x.T @ both
            found |= {f: [next(tables) for _ in own] for f, own in zip(self.spanning[1:], sums[1:], strict=True)}
        effects = (
            basis.effects(found[f]) if f in found else [DoubleDouble.zeros((basis.size, len(squares)))]
            for f, basis in enumerate(self.bases)
        )
        return [table for own in effects for table in own], explained

    def _values(self, rows: Dummies, f: int) -> Matrix:
        """Return an effect's orthogonal variables, as rows."""
        values = self.bases[f].values(rows.codes[f], rows.variables[f])
        return np.array([np.ones(len(rows.codes[f])) if u is None else u.high for u in values])

    def _locate(self, rows: Dummies, own: Matrix) -> Located:
        (cells, patterns), (largest, *others) = self._reduced, self.spanning
        levels = np.array([rows.codes[f] for f in others for _ in rows.variables[f]], dtype=np.int32)
        levels += np.array(cells.offsets[:-1], dtype=np.int32)[:, None]
        values = np.vstack([own, *(self._values(rows, f) for f in others)])
        return Located(patterns.codes[rows.codes[largest]], levels, values)


def _add_steps(steps: list[Matrix], columns: slice, tables: list[DoubleDouble], groups: slice) -> None:
    """Add what the solver's steps give some groups to these columns of their effects."""
    for step in steps:
        for j, table in enumerate(tables):
            add_effects(step[groups], j, columns.start, columns.stop, table.high[groups], table.low[groups])


def _panel(columns: slice, values: Matrix) -> Matrix:
    """Return some columns, with zeros to fill a panel."""
    panel = np.zeros((*values.shape[:-1], PANEL))
    panel[..., : columns.stop - columns.start] = values[..., columns]
    return panel
