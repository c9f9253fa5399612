"""The reduced matrix as a sparse one, and inverses of it for slopes outside the groups.

With `worker[year] + firm[year]` a worker's move may tie two firms in one direction only, so that neither a Laplacian
nor the levels' weights come near S.
"""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from betahat.absorb.iteration import Operator
from betahat.absorb.reduced_system import ReducedSystem
from betahat.linalg.arrays import Mask

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_RIDGE = 1e-10  # of a level's weight: it makes S regular, and is less than any link that float64 can follow
_MOST_ENTRIES = 5 * 10**7


class SparseParts(NamedTuple):
    """S = `products` - `means`' `sums`. The last two have a row for each group and, varying faster, each of its sets."""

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


def sparse_inverse(cells: ReducedSystem, held: Mask, whole: bool) -> Operator:
    """Factorise S if it may be taken `whole` and has few enough entries, and otherwise each level's own block of it."""
    from scipy.sparse import csc_array, diags_array
    from scipy.sparse.linalg import splu

    products, sums, means = SparseParts.of(cells)
    if whole and np.square(np.diff(sums.indptr), dtype=np.float64).sum() < _MOST_ENTRIES:
        matrix = products - means.T @ sums
    else:
        assert cells.slopes is not None
        sets, sums, means = list(zip(cells.slopes.effects, cells.spans, strict=True)), sums.tocsc(), means.tocsc()
        pairs = [(a, b) for f, a in sets for g, b in sets if f == g]
        explained = np.concatenate([means[:, a].multiply(sums[:, b]).sum(axis=0) for a, b in pairs])
        rows, columns = (np.r_[side] for side in zip(*pairs, strict=True))
        matrix = diags_array(cells.totals) - csc_array((explained, (rows, columns)), shape=products.shape)
    free, ridge = diags_array(~held * 1.0), np.where(held | (cells.totals == 0), 1.0, _RIDGE * cells.totals)
    options = {"permc_spec": "MMD_AT_PLUS_A", "diag_pivot_thresh": 0.0, "options": {"SymmetricMode": True}}
    factor = splu(csc_array(free @ matrix @ free + diags_array(ridge)), **options)
    return lambda residual: np.ascontiguousarray(factor.solve(residual))
