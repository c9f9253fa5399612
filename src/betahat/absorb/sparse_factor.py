"""The reduced matrix as a sparse one, and inverses of it for hard systems with slopes.

With `worker[year] + firm[year]` a worker's move may tie two firms in one direction only, so that neither a Laplacian
nor the levels' weights come near S.
"""

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from betahat.absorb.iteration import Operator
from betahat.absorb.partial_cholesky import factorise
from betahat.absorb.reduced_system import ReducedSystem
from betahat.linalg.arrays import Mask

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_RIDGE = 1e-10  # of a level's weight: it makes S regular, and is less than any link that float64 can follow
_MOST_ENTRIES, _ENTRIES_A_CELL = 5 * 10**7, 40  # S may have the greater of these, the second for each set


class SparseParts(NamedTuple):
    """S = `products` - `means`' `sums`. Those have a row for each group and, varying faster, each of its sets."""

    products: "csr_array"
    """E'WE."""
    sums: "csr_array"
    """U'WE, for the groups' dummies U."""
    means: "csr_array"
    """(U'WU)⁻U'WE."""

    @staticmethod
    def of(cells: ReducedSystem) -> "SparseParts":
        """Sum them from the cells."""
        from scipy.sparse import csr_array, diags_array

        (sets, count), (own, groups), values = cells.levels.shape, cells.inverses.shape, cells.cell_values()
        rows = np.arange(count + 1)
        others = csr_array((values[own:].T.ravel(), cells.levels.T.ravel(), rows * sets), shape=(count, cells.size))
        columns = np.repeat(np.arange(groups * own).reshape(groups, own), np.diff(cells.starts), axis=0)
        largest = csr_array((values[:own].T.ravel(), columns.ravel(), rows * own), shape=(count, groups * own))
        weighted = diags_array(cells.cell_weights()) @ others
        sums = csr_array(largest.T) @ weighted
        return SparseParts(others.T @ weighted, sums, csr_array(diags_array(cells.inverses.high.T.ravel()) @ sums))


class SparseInverses:
    """Inverses of S, or of parts of it, with some levels `held` at zero."""

    def __init__(self, cells: ReducedSystem, held: Mask) -> None:
        self._cells, self._held, self._parts = cells, held, SparseParts.of(cells)

    def whole(self) -> Operator | None:
        """Factorise S as far as it stays sparse, unless it has too many entries."""
        cells, (products, sums, means) = self._cells, self._parts
        met = np.diff(sums.indptr).reshape(-1, len(cells.inverses)).max(axis=1)
        if np.square(met, dtype=np.float64).sum() > max(_MOST_ENTRIES, _ENTRIES_A_CELL * cells.levels.size):
            return None
        return self._inverse(products - means.T @ sums)

    def by_level(self) -> Operator:
        """Factorise each level's own block of S, in which its intercept meets its slopes."""
        from scipy.sparse import csc_array, diags_array

        cells, sums, means = self._cells, self._parts.sums.tocsc(), self._parts.means.tocsc()
        assert cells.slopes is not None
        sets = list(zip(cells.slopes.effects, cells.spans, strict=True))
        pairs = [(a, b) for f, a in sets for g, b in sets if f == g]
        explained = np.concatenate([means[:, a].multiply(sums[:, b]).sum(axis=0) for a, b in pairs])
        rows, columns = (np.r_[side] for side in zip(*pairs, strict=True))
        blocks = diags_array(cells.totals) - csc_array((explained, (rows, columns)), shape=(cells.size,) * 2)
        return self._inverse(blocks)

    def _inverse(self, matrix: Any) -> Operator:
        from scipy.sparse import csr_array, diags_array

        free, totals = diags_array(~self._held * 1.0), self._cells.totals
        ridge = np.where(self._held | (totals == 0), 1.0, _RIDGE * totals)
        return factorise(csr_array(free @ matrix @ free + diags_array(ridge)), ridge).solve
