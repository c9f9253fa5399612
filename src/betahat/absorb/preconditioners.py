"""Ways to apply the reduced matrix and an approximate inverse of it, from the cheapest to the strongest."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import combinations
from operator import call
from typing import Any, NamedTuple

import numpy as np

from betahat.absorb.aggregation import approximate_inverse, eliminated, is_sparse
from betahat.absorb.iteration import Operator
from betahat.absorb.laplacian import eliminate
from betahat.absorb.reduced_system import PANEL, ReducedSystem
from betahat.absorb.sparse_factor import SparseInverses
from betahat.caching import cached_property
from betahat.linalg.arrays import Mask, Matrix, Vector
from betahat.linalg.cholesky import cholesky
from betahat.linalg.columns import aligned
from betahat.linalg.doubledouble import DoubleDouble
from betahat.linalg.jit import kernel
from betahat.linalg.lengths import unit_rows
from betahat.linalg.products import matmul
from betahat.linalg.threads import together
from betahat.linalg.vectors import fma, load_quad, store

NARROW = 32
"""The levels of the smallest sets, in all, whose columns of S are written out and solved directly."""
_STRETCH = 512  # levels that are summed apart, so that rounding does not grow with their number


class Method(NamedTuple):
    """S, and an approximate inverse of it."""

    apply: Operator
    precondition: Operator


class Methods:
    """The methods for one system, some of whose levels may be `held` at zero.

    The last sets are *narrow* if they have few levels, such as years. Their columns of S are found once, so that
    each step reads only the *wide* sets from the cells, and their own block is inverted exactly. `careful` methods
    do without such short cuts, whose rounding would swamp very light cells.
    """

    def __init__(self, cells: ReducedSystem, held: Mask, careful: bool = False) -> None:
        self._cells, self._held, self._careful = cells, held, careful
        self._eliminated: dict[int, Operator] = {}
        few = 0 if careful else NARROW
        self.wide = sum(cells.size - start > few for start in cells.offsets)
        """The number of wide sets."""

    def carefully(self) -> "Methods":
        """Return the careful methods for the same system."""
        return Methods(self._cells, self._held, careful=True)

    def diagonal(self) -> Method:
        """Divide by the levels' weights, which serves where all are well connected."""
        inverses = [self._divide(k) for k in range(self.wide)]
        return self._with_narrow(partial(self._cells.first(self.wide).apply, careful=False), inverses)

    def laplacians(self, roughly: bool = False) -> Method:
        """Invert each wide set's own block: by elimination, or `roughly`, through aggregates where that is costly."""
        cells = self._cells
        wide = cells.first(self.wide or len(cells.levels))
        tasks: list[Callable[[], Any]] = [partial(self._block, wide, k, roughly) for k in range(len(wide.levels))]
        if wide.size < cells.size:
            tasks.append(lambda: self._narrow)
        systems, inverses = zip(*together(call, tasks)[: len(wide.levels)], strict=True)
        return self._with_narrow((systems[0] if len(systems) == 1 else wide).apply, list(inverses))

    @property
    def is_sticky(self) -> bool:
        """Whether groups keep to so few of the widest set's levels that dividing by weights is sure to be slow."""
        met, cells = _levels_met(self._cells, 0)
        return self.wide == 1 and 0 in self._cells.centred and met < min(3, cells / 3)

    def _block(self, wide: ReducedSystem, k: int, roughly: bool) -> tuple[ReducedSystem, Operator]:
        """Return the quickest system for set k, were it alone, and an approximate inverse of its block."""
        cells = self._cells
        # Where groups meet many of the levels, those can fall into only a few clusters. Each adds about one step, and
        # a few steps cost less than factorising. The last method for a lone set must be the strongest, though.
        if k not in cells.centred or (
            len(cells.levels) > 1
            and not self._careful
            and len(cells.totals[cells.spans[k]]) <= 24 + 8 * _levels_met(cells, k)[0]
        ):
            return wide, self._divide(k)
        if cells.slopes is not None and len(wide.levels) == 1 and not self._careful and (graph := wide.ties()):
            ends, ties = graph
            system, condensed = wide.of_edges(ends, ties), wide.of_edges(ends[ties > 0], ties[ties > 0])
        else:
            condensed = wide.condensed(k)
            system = condensed if cells.slopes is None and not self._careful else wide
        if roughly and not is_sparse(condensed):
            return system, self._grounded(k, condensed, approximate_inverse)
        return system, self._laplacian(k, condensed)

    def by_level(self) -> Method:
        """With slopes, invert each level's own block, which serves where the levels are fairly well connected."""
        return Method(self._cells.apply, SparseInverses(self._cells, self._held).by_level())

    def sparse(self) -> Method:
        """With slopes, eliminate the levels that few rows link, and so leave a system that is well connected."""
        inverses = SparseInverses(self._cells, self._held)
        return Method(self._cells.apply, inverses.whole() or inverses.by_level())

    def pairs(self) -> Method:
        """Add to the sets' own inverses that for each two alone, which is a Laplacian once one's sign is changed."""
        cells, parts = self._cells, []
        own = self._by_set(
            [
                self._laplacian(k, cells.condensed(k)) if k in cells.centred else self._divide(k)
                for k in range(len(cells.levels))
            ]
        )
        starts, weights = np.arange(0, 2 * cells.levels.shape[1] + 1, 2), np.repeat(2 * cells.cell_weights(), 2)
        for f, g in combinations(cells.intercepts, 2):
            signs = np.zeros((cells.size, 1))
            signs[cells.spans[f]], signs[cells.spans[g]] = 1, -1
            parts.append((signs, eliminate(starts, cells.levels[[f, g]].T.ravel(), weights, cells.size)))
        return Method(cells.apply, lambda r: sum((signs * each.solve(signs * r) for signs, each in parts), own(r)))

    def _divide(self, k: int) -> Operator:
        span = self._cells.spans[k]
        totals = self._cells.totals[span]
        inverses = np.divide(1.0, totals, out=np.zeros(len(totals)), where=totals > 0)
        centring = -1 / totals.sum() if k in self._cells.centred and not self._held[span].any() else 0.0
        if k in self._cells.centred and (ground := totals[self._held[span]].sum()):
            centring = 1 / ground  # all the others can move together, and only the held levels' weight resists that

        def divide(residual: Matrix) -> Matrix:
            out = aligned(len(residual), PANEL, np.empty)
            _divide(residual, inverses, centring, np.zeros(PANEL), out)
            return out

        return divide

    def _laplacian(self, k: int, condensed: ReducedSystem) -> Operator:
        """Without slopes a set's block is a Laplacian, and with them it is near one."""
        if k not in self._eliminated:
            self._eliminated[k] = self._grounded(k, condensed, eliminated)
        return self._eliminated[k]

    def _grounded(self, k: int, condensed: ReducedSystem, inverse_of: Callable[[ReducedSystem], Operator]) -> Operator:
        """Invert a Laplacian in which the held levels are one vertex."""
        held, members = self._held[self._cells.spans[k]], condensed.levels
        if not held.any():
            return inverse_of(condensed)
        ground = np.int32(held.argmax())
        inverse = inverse_of(replace(condensed, levels=np.where(held[members], ground, members)).condensed(0))

        def solve(residual: Matrix) -> Matrix:
            balanced = residual.copy()
            balanced[ground] = -residual.sum(axis=0)
            found = inverse(balanced)
            return found - found[ground]  # type: ignore[no-any-return]

        return solve

    def _by_set(self, inverses: Sequence[Operator]) -> Operator:
        """The last inverse takes all the levels that are left."""
        bounds = self._cells.offsets[1 : len(inverses)]
        if len(inverses) == 1:
            return inverses[0]
        return lambda residual: np.concatenate(
            [solve(part) for solve, part in zip(inverses, np.split(residual, bounds), strict=True)],
            out=aligned(len(residual), PANEL, np.empty),
        )

    def _with_narrow(self, apply_wide: Operator, inverses: list[Operator]) -> Method:
        if len(inverses) == len(self._cells.levels):
            return Method(apply_wide, self._by_set(inverses))
        (columns, inverse), wide = self._narrow, self._cells.offsets[self.wide]
        if not wide:
            return Method(partial(np.matmul, columns), partial(np.matmul, inverse))
        coupling, own, precondition_wide = columns[:wide], columns[wide:], self._by_set(inverses)

        def apply(x: Matrix) -> Matrix:
            out = aligned(len(x), PANEL, np.empty)
            _add_product(apply_wide(x[:wide]), coupling, x[wide:], out[:wide])
            out[wide:] = _inner(coupling, x[:wide]) + own @ x[wide:]
            return out

        def precondition(residual: Matrix) -> Matrix:
            """Solve for the narrow levels both before and after the wide ones, which keeps this symmetric."""
            out = aligned(len(residual), PANEL, np.empty)
            _add_product(residual[:wide], coupling, -inverse @ residual[wide:], out[:wide])
            out[:wide] = precondition_wide(out[:wide])
            out[wide:] = inverse @ (residual[wide:] - _inner(coupling, out[:wide]))
            return out

        return Method(apply, precondition)

    @cached_property
    def _narrow(self) -> tuple[Matrix, Matrix]:
        """The narrow levels' columns of S, and the inverse of their own block."""
        cells, wide = self._cells, self._cells.offsets[self.wide]

        def panel(start: int) -> Matrix:
            units = aligned(cells.size, PANEL)
            units[start : start + PANEL].flat[:: PANEL + 1] = 1.0
            return cells.apply(units, careful=False)

        columns = np.hstack(together(panel, range(wide, cells.size, PANEL)))[:, : cells.size - wide].copy()
        totals = np.where(self._held[wide:], 0.0, cells.totals[wide:])
        scale = np.divide(1.0, np.sqrt(totals), out=np.zeros(len(totals)), where=totals > 0)
        # LAPACK would wake BLAS's threads from 26 levels on, and they would spin through the rest of the fit.
        found = cholesky(DoubleDouble.of(columns[wide:] * scale * scale[:, None]), np.full(len(scale), 1e-3))
        # A direction that may be null is left as it is: to drop it would hide it from the test of convergence.
        rows = found.combinations.high
        roots = np.where(found.kept[:, None], rows, unit_rows(rows)[0]) * scale
        return columns, matmul(roots.T.copy(), roots)


@kernel(writes="out")
def _add_product(panel: Matrix, columns: Matrix, factors: Matrix, out: Matrix) -> None:
    """out = panel + columns @ factors, in a third of the time that BLAS takes over so few columns."""
    for i in range(len(columns)):
        total = load_quad(panel, 4 * i, 0)
        for j in range(columns.shape[1]):
            total = fma(load_quad(factors, 4 * j, 0), columns[i, j], total)
        store(out, 4 * i, total)


def _inner(columns: Matrix, panel: Matrix) -> Matrix:
    """Return columns' @ panel."""
    parts = np.zeros((len(columns) // _STRETCH + 1, columns.shape[1], PANEL))
    _add_inner(columns, panel, parts)
    return np.asarray(parts.sum(axis=0))


@kernel(writes="parts")
def _add_inner(columns: Matrix, panel: Matrix, parts: Matrix) -> None:
    for i in range(len(columns)):
        value, first = load_quad(panel, 4 * i, 0), i // _STRETCH * columns.shape[1]
        for j in range(columns.shape[1]):
            store(parts, 4 * (first + j), fma(value, columns[i, j], load_quad(parts, 4 * (first + j), 0)))


@kernel(writes="out")
def _divide(residual: Matrix, inverses: Vector, centring: float, zeros: Vector, out: Matrix) -> None:
    # A factor's residuals add up to zero but for rounding, which no step could remove.
    excess = load_quad(zeros, 0, 0)
    for k in range(len(inverses)):
        excess = fma(load_quad(residual, 4 * k, 0), centring, excess)
    for k in range(len(inverses)):
        store(out, 4 * k, fma(load_quad(residual, 4 * k, 0), inverses[k], excess))


def _levels_met(cells: ReducedSystem, k: int) -> tuple[float, float]:
    """Return the mean number of set k's levels in a sample of the groups, and that of their cells."""
    every = max(1, len(cells.starts) // 64)
    spans = zip(cells.starts[::every].tolist(), cells.starts[1::every].tolist(), strict=False)
    sample = [cells.levels[k, start:stop][:1024].tolist() for start, stop in spans]
    return sum(len(set(each)) for each in sample) / len(sample), sum(map(len, sample)) / len(sample)
