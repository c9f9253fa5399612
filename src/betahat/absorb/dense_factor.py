"""The effects' part of the hat matrix, from a dense factor of the reduced matrix S.

A row in group g, with the other factors' dummies e, has d'(D'WD)⁻d = 1/w_g + (e - ē_g)'S⁻(e - ē_g).
"""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np

from betahat.absorb.reduced_system import PANEL, ReducedSystem
from betahat.errors import ConvergenceError, LimitError
from betahat.linalg.arrays import Codes, Indices, Mask, Matrix, Vector
from betahat.linalg.doubledouble import DoubleDouble
from betahat.linalg.jit import kernel
from betahat.linalg.threads import in_parallel

if TYPE_CHECKING:
    from scipy.sparse import csr_array

LEVERAGE_LIMIT = 6_000
"""The most levels outside the largest factor for which leverage is computed."""

_DELICATE = 1e4  # the factor by which inverting may magnify rounding before that is put right
_TOO_UNEQUAL = (
    "The weights are too unequal for the fixed effects to be told apart: some levels are linked only by rows that "
    "weigh less than the rounding of others. Leave out the rows whose weights are negligible."
)


@dataclass(frozen=True, slots=True, eq=False)
class Coordinates:
    """Rows of U = [sparse, dense], where UU' = D(D'WD)⁻D'. The columns are the same in every call.

    The sparse part has a column for each level of the largest factor, and in row i only the entry
    `values[i]`, in column `columns[i]`.
    """

    columns: Codes
    values: Vector
    dense: Matrix
    width: int
    """The number of columns of the sparse part."""

    def written_out(self) -> Matrix:
        """Return the sparse part as a matrix."""
        found = np.zeros((len(self.columns), self.width))
        found[np.arange(len(found)), self.columns] = self.values
        return found

    def compact(self) -> Matrix:
        """Return a matrix with the same inner products among these rows, and no more columns than rows."""
        used, places = np.unique(self.columns, return_inverse=True)
        both = np.hstack([np.zeros((len(places), len(used))), self.dense])
        both[np.arange(len(places)), places] = self.values
        return both if both.shape[1] <= len(both) else np.asarray(np.linalg.qr(both.T, mode="r")).T


@dataclass(frozen=True, eq=False)
class Root:
    """A matrix `factor` F with FF' = S⁻, and the groups' `means` ē."""

    factor: Matrix
    means: "csr_array"
    delicate: bool
    """Whether entries of S⁻ are so large that sums of them would cancel."""

    @staticmethod
    def of(cells: ReducedSystem, redundant: Mask, exact: bool) -> "Root":
        if cells.size > LEVERAGE_LIMIT:
            raise LimitError(
                f"Leverage with fixed effects is limited to {LEVERAGE_LIMIT:,} levels outside the largest factor, and "
                f"this model has {cells.size:,}. HC2, HC3, CR2, CR3, influence measures and prediction intervals "
                "need it. Use vcov='HC1' or 'CR1', or absorb fewer levels."
            )
        if not exact and cells.weights.size:  # a light link must not pass for none
            plain = replace(cells, weights=np.zeros((2, 0)), totals=DoubleDouble.of(np.diff(cells.starts) * 1.0))
            redundant, exact = np.asarray(~Root.of(plain, redundant, exact).factor.any(axis=1)), True
        reduced, means = _reduced_matrix(cells)
        kept = np.flatnonzero(~redundant & (exact | (reduced.diagonal() > 0)))
        factor, magnification = _inverse_root(reduced, kept, 1e-15 if exact else 1e-10)
        if exact and factor.shape[1] < len(kept):
            raise ConvergenceError(_TOO_UNEQUAL)
        delicate = magnification > _DELICATE
        return Root(_polished(factor, cells) if delicate else factor, means, delicate or cells.is_uneven())

    def solve(self, right: Matrix) -> Matrix:
        return self.factor @ (self.factor.T @ right)

    def coordinates(self, groups: Codes, levels: Codes) -> Matrix:
        """Return (e - ē_g)'F for each row."""
        used, places = np.unique(groups, return_inverse=True)
        found: Matrix = -(self.means[used] @ self.factor)[places]
        for row in levels:
            found += self.factor[row]
        return found

    def leverage(self, groups: Codes, levels: Codes) -> Vector:
        """Return (e - ē_g)'S⁻(e - ē_g) for each row."""
        order, found = np.argsort(groups), np.zeros(len(groups))
        if self.delicate:
            for rows in np.array_split(order, 1 + len(order) * len(self.factor) // 2**21):
                found[rows] = np.square(self.coordinates(groups[rows], levels[:, rows])).sum(axis=1)
        else:
            means = self.means.indptr.astype(np.int64), self.means.indices.astype(np.int32), self.means.data
            _quadratic_forms(order, groups, levels, *means, self._inverse, found)
        return found

    @cached_property
    def _inverse(self) -> Matrix:
        return self.factor @ self.factor.T


def _inverse_root(reduced: Matrix, kept: Indices, tolerance: float) -> tuple[Matrix, float]:
    """Return F from a pivoted Cholesky factor of the kept levels, and how much it magnifies rounding."""
    from scipy.linalg import lapack

    size, diagonal = len(reduced), reduced.diagonal()[kept]
    if not len(kept) or diagonal.min() <= 0:
        return np.zeros((size, 0)), 1.0
    scale, reduced = diagonal**-0.5, reduced[np.ix_(kept, kept)]
    reduced *= scale
    reduced *= scale[:, None]
    upper, order, rank, _ = lapack.dpstrf(reduced.T, tol=tolerance, overwrite_a=True)
    inverse = np.triu(lapack.dtrtri(upper[:rank, :rank], overwrite_c=True)[0])
    order, factor = order[:rank] - 1, np.zeros((size, rank))
    factor[kept[order]] = inverse * scale[order, None]
    return factor, float(np.einsum("ij,ij->i", inverse, inverse).max())


def _polished(factor: Matrix, cells: ReducedSystem) -> Matrix:
    """Restore F'SF = I, with S applied from the cells, where differences are taken before they are weighted."""
    from scipy.linalg import lapack, solve_triangular

    rank = factor.shape[1]
    panels = np.hsplit(np.pad(factor, [(0, 0), (0, -rank % PANEL)]), range(PANEL, rank, PANEL))
    image = np.hstack(list(in_parallel(cells.apply, map(np.ascontiguousarray, panels))))[:, :rank]
    upper, failed = lapack.dpotrf(factor.T @ image, overwrite_a=True)
    if failed:
        raise ConvergenceError(_TOO_UNEQUAL)
    return np.ascontiguousarray(solve_triangular(upper, factor.T, trans="T").T)


def _reduced_matrix(cells: ReducedSystem) -> tuple[Matrix, "csr_array"]:
    """Return S, and the mean of each dummy in each group."""
    from scipy.sparse import csr_array, diags_array

    factors, count = cells.levels.shape
    dummies = csr_array((np.ones(cells.levels.size), cells.levels.T.ravel(), np.arange(count + 1) * factors))
    weighted = diags_array(cells.cell_weights()) @ dummies
    sums = csr_array((np.ones(count), np.arange(count), cells.starts)) @ weighted
    means = csr_array(diags_array(1 / cells.totals.high) @ sums)
    reduced = (dummies.T @ weighted).toarray()
    reduced -= (means.T @ sums).toarray()
    for start, stop in pairwise(cells.offsets):  # a Laplacian's diagonal can be had without cancellation
        block = reduced[start:stop, start:stop]
        np.fill_diagonal(block, 0.0)
        np.fill_diagonal(block, -block.sum(axis=1))
    return reduced, means


@kernel(writes="found")
def _quadratic_forms(
    order: Indices,
    groups: Codes,
    levels: Codes,
    starts: Indices,
    members: Codes,
    shares: Vector,
    inverse: Matrix,
    found: Vector,
) -> None:
    group, own = -1, 0.0
    for i in order:
        span = range(starts[groups[i]], starts[groups[i] + 1])
        if groups[i] != group:
            group, own = groups[i], 0.0
            for j in span:
                for k in span:
                    own += shares[j] * shares[k] * inverse[members[j], members[k]]
        total = own
        for f in range(len(levels)):
            for g in range(len(levels)):
                total += inverse[levels[f, i], levels[g, i]]
            for k in span:
                total -= 2 * shares[k] * inverse[levels[f, i], members[k]]
        found[i] = max(total, 0.0)
