"""Ways to apply the reduced matrix and an approximate inverse of it, from the cheapest to the strongest."""

from collections.abc import Sequence
from functools import cached_property, partial
from itertools import combinations
from typing import NamedTuple

import numpy as np

from betahat.absorb.iteration import Operator
from betahat.absorb.laplacian import eliminate
from betahat.absorb.reduced_system import PANEL, ReducedSystem
from betahat.linalg.arrays import Mask, Matrix, Vector
from betahat.linalg.columns import aligned
from betahat.linalg.jit import kernel
from betahat.linalg.vectors import fma, load_quad, store

NARROW = 32
"""The levels of the smallest sets, in all, whose columns of S are written out and solved directly."""


class Method(NamedTuple):
    """S, and an approximate inverse of it."""

    apply: Operator
    precondition: Operator


class Methods:
    """The methods for one system, some of whose levels may be `held` at zero.

    The last sets are *narrow* if they have few levels, such as years. Their columns of S are found once, so that
    each step reads only the *wide* sets from the cells, and their own block is inverted exactly.
    """

    def __init__(self, cells: ReducedSystem, held: Mask) -> None:
        self._cells, self._held = cells, held
        few = 0 if cells.is_uneven else NARROW
        self.wide = sum(cells.size - start > few for start in cells.offsets)
        """The number of wide sets."""

    def diagonal(self) -> Method:
        """Divide by the levels' weights, which serves where all are well connected."""
        inverses = [self._divide(k) for k in range(self.wide)]
        return self._with_narrow(partial(self._cells.first(self.wide).apply, careful=False), inverses)

    def laplacians(self) -> Method:
        """Invert each wide set's own block."""
        cells, sets = self._cells, range(self.wide or len(self._cells.levels))
        # The last method for one set must be the strongest.
        mixed = [len(cells.levels) > 1 and not cells.is_uneven and _is_well_mixed(cells, k) for k in sets]
        condensed = {k: cells.condensed(k) for k in sets if k in cells.centred and not mixed[k]}
        inverses = [self._laplacian(k, condensed[k]) if k in condensed else self._divide(k) for k in sets]
        alone = len(sets) == 1 and cells.slopes is None and 0 in condensed and not cells.is_uneven
        return self._with_narrow((condensed[0] if alone else cells.first(len(sets))).apply, inverses)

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

        def divide(residual: Matrix) -> Matrix:
            out = np.empty(residual.shape)
            _divide(residual, inverses, centring, np.zeros(PANEL), out)
            return out

        return divide

    def _laplacian(self, k: int, condensed: ReducedSystem) -> Operator:
        """Without slopes a set's block is a Laplacian, and with them it is near one. Held levels are one vertex."""
        held, members = self._held[self._cells.spans[k]], condensed.levels[0]
        if not held.any():
            return eliminate(condensed.starts, members, condensed.weights[0], condensed.size).solve
        ground = np.int32(held.argmax())
        factor = eliminate(condensed.starts, np.where(held[members], ground, members), condensed.weights[0], len(held))

        def solve(residual: Matrix) -> Matrix:
            balanced = residual.copy()
            balanced[ground] = -residual.sum(axis=0)
            found = factor.solve(balanced)
            return found - found[ground]  # type: ignore[no-any-return]

        return solve

    def _by_set(self, inverses: Sequence[Operator]) -> Operator:
        """The last inverse takes all the levels that are left."""
        bounds = self._cells.offsets[1 : len(inverses)]
        return lambda residual: np.concatenate(
            [solve(part) for solve, part in zip(inverses, np.split(residual, bounds), strict=True)],
            out=aligned(*residual.shape),
        )

    def _with_narrow(self, apply_wide: Operator, inverses: list[Operator]) -> Method:
        if len(inverses) == len(self._cells.levels):
            return Method(apply_wide, self._by_set(inverses))
        (columns, inverse), wide = self._narrow, self._cells.offsets[self.wide]

        def apply(x: Matrix) -> Matrix:
            out = np.zeros(x.shape)
            out[:wide] = apply_wide(x[:wide]) if wide else 0.0
            _add_columns(columns, wide, x, out)
            return out

        return Method(apply, self._by_set([*inverses, partial(np.matmul, inverse)]))

    @cached_property
    def _narrow(self) -> tuple[Matrix, Matrix]:
        """The narrow levels' columns of S, and the inverse of their own block."""
        cells, wide = self._cells, self._cells.offsets[self.wide]

        def panel(start: int) -> Matrix:
            units = aligned(cells.size, PANEL)
            units[start : start + PANEL] = np.eye(PANEL)[: cells.size - start]
            return cells.apply(units)

        columns = np.hstack([panel(start) for start in range(wide, cells.size, PANEL)])
        totals = np.where(self._held[wide:], 0.0, cells.totals[wide:])
        scale = np.divide(1.0, np.sqrt(totals), out=np.zeros(len(totals)), where=totals > 0)
        values, vectors = np.linalg.eigh(columns[wide:, : len(scale)] * scale * scale[:, None])
        # A direction that may be null is left as it is: to drop it would hide it from the test of convergence.
        roots = vectors * scale[:, None] / np.sqrt(np.where(values > 1e-6, values, 1.0))
        return columns, roots @ roots.T


@kernel(writes="out")
def _divide(residual: Matrix, inverses: Vector, centring: float, zeros: Vector, out: Matrix) -> None:
    # A factor's residuals add up to zero but for rounding, which no step could remove.
    excess = load_quad(zeros, 0, 0)
    for k in range(len(inverses)):
        excess = fma(load_quad(residual, 4 * k, 0), centring, excess)
    for k in range(len(inverses)):
        store(out, 4 * k, fma(load_quad(residual, 4 * k, 0), inverses[k], excess))


@kernel(writes="out")
def _add_columns(columns: Matrix, wide: int, x: Matrix, out: Matrix) -> None:
    """Add to S x the parts that the narrow levels' columns give, and their mirror image."""
    for k in range(len(x)):
        own, total = load_quad(x, 4 * k, 0), load_quad(out, 4 * k, 0)
        for j in range(len(x) - wide):
            total = fma(columns[k, j], load_quad(x, 4 * (wide + j), 0), total)
        for j in range(len(x) - wide if k < wide else 0):
            store(out, 4 * (wide + j), fma(columns[k, j], own, load_quad(out, 4 * (wide + j), 0)))
        store(out, 4 * k, total)


def _is_well_mixed(cells: ReducedSystem, k: int) -> bool:
    """Say whether groups meet so many of a set's levels that those can fall into only a few clusters.

    Each cluster adds about one step, and a few steps cost less than factorising.
    """
    every = max(1, len(cells.starts) // 64)
    spans = zip(cells.starts[::every], cells.starts[1::every], strict=False)
    sample = [cells.levels[k, start:stop] for start, stop in spans]
    met = sum(len(np.unique(levels)) for levels in sample) / len(sample)
    return cells.offsets[k + 1] - cells.offsets[k] <= 24 + 8 * met
