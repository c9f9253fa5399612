"""The effects' part of the hat matrix, from a dense factor of the reduced matrix S.

A row in group g has the group's orthogonal variables u, and the other effects' dummies e. What the group leaves of
those is ẽ = e - M_g'u, and d'(D'WD)⁻d = Σ uⱼ² / (Σ_g w uⱼ²) + ẽ'S⁻ẽ.
"""

from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from betahat.absorb.reduced_system import PANEL, ReducedSystem, Redundancy
from betahat.absorb.sparse_factor import SparseParts
from betahat.caching import cached_property
from betahat.errors import ConvergenceError, LimitError
from betahat.frozen import frozen
from betahat.linalg.arrays import Codes, Indices, Matrix, Vector
from betahat.linalg.jit import kernel
from betahat.linalg.threads import together
from betahat.messages import option

if TYPE_CHECKING:
    from scipy.sparse import csr_array

LEVERAGE_LIMIT = 6_000
"""The most levels outside the largest factor for which leverage is computed."""

_DELICATE = 1e4  # the factor by which inverting may magnify rounding before that is put right
TOO_UNEQUAL = (
    "The weights are too unequal for the fixed effects to be told apart: some levels are linked only by rows that "
    "weigh less than the rounding of others. Leave out the rows whose weights are negligible."
)


@frozen
class Coordinates:
    """Rows of U = [sparse, dense], where UU' = D(D'WD)⁻D'. The columns are the same in every call.

    The sparse part has `width` columns, one for each dummy of the largest effect. Row i has only the entries
    `values[i]`, in `columns[i]`: one for each of that effect's sets.
    """

    columns: Indices
    values: Matrix
    dense: Matrix
    width: int

    def written_out(self) -> Matrix:
        """Return the sparse part as a matrix."""
        found = np.zeros((len(self.columns), self.width))
        np.put_along_axis(found, self.columns, self.values, axis=1)
        return found

    def compact(self) -> Matrix:
        """Return a matrix with the same inner products among these rows, and no more columns than rows."""
        used, columns = np.unique(self.columns, return_inverse=True)
        sparse = replace(self, columns=columns.reshape(self.columns.shape), width=len(used)).written_out()
        both = np.hstack([sparse, self.dense])
        return both if both.shape[1] <= len(both) else np.asarray(np.linalg.qr(both.T, mode="r")).T


class Located(NamedTuple):
    """Rows as the reduced system knows them."""

    groups: Codes
    levels: Codes
    """A row for each set outside the groups."""
    values: Matrix
    """A row for each of the groups' sets, and then for each of those."""

    def take(self, rows: Indices) -> "Located":
        """Return some of the rows."""
        return Located(self.groups[rows], self.levels[:, rows], self.values[:, rows])


@frozen
class Root:
    """A matrix `factor` F with FF' = S⁻, and the groups' `means` M."""

    factor: Matrix
    means: "csr_array"
    """The effects of each dummy in E, with a row for each group and, varying faster, each of its sets."""
    delicate: bool
    """Whether entries of S⁻ are so large that sums of them would cancel."""

    @staticmethod
    def of(cells: ReducedSystem, redundancy: Redundancy) -> "Root":
        """Factorise S, if it is within the limit."""
        if cells.size > LEVERAGE_LIMIT:
            raise LimitError(
                f"Leverage with fixed effects is limited to {LEVERAGE_LIMIT:,} levels and slopes outside the largest "
                f"factor, and this model has {cells.size:,}. HC2, HC3, CR2, CR3, influence measures and prediction "
                "intervals need it. Use ",
                option("vcov", "HC1", "CR1"),
                ", or absorb fewer levels.",
            )
        nullity, redundant, exact, _ = redundancy
        (reduced, means), rank = _reduced_matrix(cells), cells.size - nullity
        # Where levels are left that may be redundant, their diagonal may be nothing but rounding.
        diagonal = reduced.diagonal() if exact and redundant.sum() == nullity else cells.totals
        kept = np.flatnonzero(~redundant & (diagonal > 0))
        factor, magnification = _inverse_root(reduced, kept, diagonal[kept], rank, 1e-15 if exact else 1e-10)
        if exact and factor.shape[1] < rank:
            raise ConvergenceError(TOO_UNEQUAL)
        delicate = magnification > _DELICATE
        return Root(_polished(factor, cells) if delicate else factor, means, delicate or cells.is_uneven)

    def solve(self, right: Matrix) -> Matrix:
        """Return S⁻ times some columns."""
        return self.factor @ (self.factor.T @ right)

    def coordinates(self, rows: Located) -> Matrix:
        """Return ẽ'F for each row."""
        (used, groups), own = np.unique(rows.groups, return_inverse=True), len(rows.values) - len(rows.levels)
        found = np.zeros((len(groups), self.factor.shape[1]))
        for j, values in enumerate(rows.values[:own]):
            found -= (self.means[used * own + j] @ self.factor)[groups] * values[:, None]
        for levels, values in zip(rows.levels, rows.values[own:], strict=True):
            found += self.factor[levels] * values[:, None]
        return found

    def leverage(self, rows: Located) -> Vector:
        """Return ẽ'S⁻ẽ for each row."""
        order, found = np.argsort(rows.groups), np.zeros(len(rows.groups))
        if self.delicate:
            for some in np.array_split(order, 1 + len(order) * len(self.factor) // 2**21):
                found[some] = np.square(self.coordinates(rows.take(some))).sum(axis=1)
        else:
            work = np.zeros((len(rows.values) - len(rows.levels),) * 2)
            _quadratic_forms(order, rows.groups, rows.levels, rows.values, *self._arrays, work, found)
        return found

    @cached_property
    def _arrays(self) -> tuple[Indices, Codes, Vector, Matrix]:
        """M, and S⁻."""
        means = self.means
        return means.indptr.astype(np.int64), means.indices.astype(np.int32), means.data, self.factor @ self.factor.T


def _inverse_root(
    reduced: Matrix, kept: Indices, diagonal: Vector, most: int, tolerance: float
) -> tuple[Matrix, float]:
    """Return F from a pivoted Cholesky factor of the kept levels, and how much it magnifies rounding."""
    from scipy.linalg import lapack

    size, scale, reduced = len(reduced), diagonal**-0.5, reduced[np.ix_(kept, kept)]
    reduced *= scale
    reduced *= scale[:, None]
    if not most or reduced.diagonal().max(initial=0.0) <= tolerance:
        return np.zeros((size, 0)), 1.0
    upper, order, rank, _ = lapack.dpstrf(reduced.T, tol=tolerance, overwrite_a=True)
    rank = min(rank, most)
    inverse = np.triu(lapack.dtrtri(upper[:rank, :rank], overwrite_c=True)[0])
    order, factor = order[:rank] - 1, np.zeros((size, rank))
    factor[kept[order]] = inverse * scale[order, None]
    return factor, float(np.einsum("ij,ij->i", inverse, inverse).max())


def _polished(factor: Matrix, cells: ReducedSystem) -> Matrix:
    """Restore F'SF = I, with S applied from the cells, where differences are taken before they are weighted."""
    from scipy.linalg import lapack, solve_triangular

    rank = factor.shape[1]
    panels = np.hsplit(np.pad(factor, [(0, 0), (0, -rank % PANEL)]), range(PANEL, rank, PANEL))
    image = np.hstack(together(cells.apply, map(np.ascontiguousarray, panels)))[:, :rank]
    upper, failed = lapack.dpotrf(factor.T @ image, overwrite_a=True)
    if failed:
        raise ConvergenceError(TOO_UNEQUAL)
    return np.ascontiguousarray(solve_triangular(upper, factor.T, trans="T").T)


def _reduced_matrix(cells: ReducedSystem) -> tuple[Matrix, "csr_array"]:
    """Return S and M."""
    products, sums, means = SparseParts.of(cells)
    reduced = products.toarray()
    reduced -= (means.T @ sums).toarray()
    for k in cells.centred:  # such a block's rows add up to zero, which gives its diagonal without cancellation
        block = reduced[cells.spans[k], cells.spans[k]]
        np.fill_diagonal(block, 0.0)
        np.fill_diagonal(block, -block.sum(axis=1))
    return reduced, means


@kernel(writes="forms found")
def _quadratic_forms(
    order: Indices,
    groups: Codes,
    levels: Codes,
    values: Matrix,
    starts: Indices,
    members: Codes,
    shares: Vector,
    inverse: Matrix,
    forms: Matrix,
    found: Vector,
) -> None:
    group, own = -1, len(forms)
    for i in order:
        first = groups[i] * own
        if groups[i] != group:  # M S⁻ M' serves all its rows
            group = groups[i]
            for a in range(own):
                for b in range(own):
                    total = 0.0
                    for j in range(starts[first + a], starts[first + a + 1]):
                        for k in range(starts[first + b], starts[first + b + 1]):
                            total += shares[j] * shares[k] * inverse[members[j], members[k]]
                    forms[a, b] = total
        total = 0.0
        for a in range(own):
            for b in range(own):
                total += values[a, i] * values[b, i] * forms[a, b]
        for f in range(len(levels)):
            row, part = inverse[levels[f, i]], 0.0
            for g in range(len(levels)):
                part += values[own + g, i] * row[levels[g, i]]
            for a in range(own):
                for k in range(starts[first + a], starts[first + a + 1]):
                    part -= 2 * values[a, i] * shares[k] * row[members[k]]
            total += values[own + f, i] * part
        found[i] = max(total, 0.0)
