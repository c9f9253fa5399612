"""Each cluster's rows and leverage, and the coefficients without it, with no fit made again.

Let Y hold the columns of the regression less their effects, times √w, and let Uᵍ be a cluster's rows of an
orthonormal basis of the effects. Absorbed afresh on the other rows, Y has the cross-products
Y'Y - Yᵍ'(I - UᵍUᵍ')⁺Yᵍ, from which the coefficients follow. Effects that are nested in the clusters go with their
cluster, and drop out of U.
"""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from betahat.errors import LimitError
from betahat.estimate.combination import Combination
from betahat.estimate.passes import Passes
from betahat.estimate.scoring import Chunk
from betahat.estimate.solution import Roles, Solution, least_squares, widened
from betahat.inference.sandwich.cell_sums import CellSums, levels_of
from betahat.inference.sandwich.clustered_rows import ClusteredRows
from betahat.inference.sandwich.cr2_cr3 import MAX_WIDTH, blocks_of_clusters
from betahat.inference.sandwich.group_products import CombinedColumns, GroupProducts, cancels
from betahat.inference.sandwich.nesting import nestings
from betahat.inference.sandwich.scores import MAX_HELD, Way, cluster_labels
from betahat.linalg.arrays import Indices, Matrix, Vector
from betahat.linalg.doubledouble import DoubleDouble
from betahat.linalg.threads import in_parallel
from betahat.sources.base import Sums
from betahat.sources.labels import Labels, Levels
from betahat.sources.level_sums import Census

MAX_WORK = 5 * 10**11
"""Steps for effects that are not nested: a few minutes' worth."""

_ABSORBING = 100  # steps for each row and column
_NOTHING_LEFT = 1e-10  # of a sum of squares


class ClusterInfluence(NamedTuple):
    """A row for each cluster."""

    levels: Levels
    rows: Indices
    leverage: Vector
    """Σ w |q|², which sums to the number of coefficients."""
    coefficients: Matrix
    """Those of the fit without the cluster, NaN where the other rows do not identify one."""


def cluster_influence(solution: Solution, passes: Passes, way: Way) -> ClusterInfluence:
    """Return how much the fit rests on each cluster."""
    system, k = solution.system, len(solution.kept)
    weights, instruments, regressors = _columns(solution)
    whole = (weights @ system.within @ weights.T).high
    precise = cancels(system, weights, whole.diagonal())
    combined, specification = CombinedColumns.of(system, weights, k, precise), system.design.specification
    effects = [each.columns for each in specification.formula.effects]
    _, nested, totals = passes.reduce(partial(_of_chunk, combined, len(whole), specification.frequency, way, effects))
    [clusters], sums = totals.total()
    levels, lost = levels_of(clusters), sums[:, 1:].reshape(len(sums), *whole.shape)
    leverage = np.einsum("gjj->g", lost[:, :k, :k])
    if not all(each.holds for each in nested):
        columns = Combination.of(system, weights, bool(precise.any()))
        lost = _with_effects(passes, columns, way, levels, nested[system.absorbed.largest].holds, whole, lost)
    changes, unidentified = _solved(whole - lost, instruments, regressors)
    coefficients = (
        solution.coefficients.high + np.ldexp(changes, solution.response_exponent) @ solution.directions.high.T
    )
    coefficients[np.square(solution.unit_directions @ unidentified).sum(axis=2) > 1e-12] = np.nan
    return ClusterInfluence(levels, sums[:, 0].round().astype(np.int64), leverage, coefficients)


def _columns(solution: Solution) -> tuple[DoubleDouble, slice, slice]:
    """Return Y, which starts with q and ends with e, and where it has orthonormal instruments and x R⁻¹."""
    system, k = solution.system, len(solution.kept)
    if solution.instruments is None:
        return DoubleDouble.concatenate([solution.basis, solution.residual[None]]), slice(k), slice(k)
    instruments = least_squares(system, Roles(solution.instruments, solution.roles.response)).basis
    parts = [solution.basis, instruments, widened(solution.inverse, solution.kept, len(system.raw))]
    return DoubleDouble.concatenate([*parts, solution.residual[None]]), slice(k, -k - 1), slice(-k - 1, -1)


def _check_held(width: int, clusters: int) -> None:
    if clusters * width**2 > MAX_HELD:
        raise LimitError(
            f"cluster_influence holds {width**2:,} numbers for each of {clusters:,} clusters or more, which is "
            f"past the limit of {MAX_HELD:,} in all. Use fewer regressors or coarser clusters."
        )


def _of_chunk(
    columns: CombinedColumns, width: int, frequency: bool, way: Way, effects: Sequence[Way], chunk: Chunk
) -> Sums:
    """Return the clusters, the nesting of the effects, and each cluster's rows and Yᵍ'Yᵍ."""
    clusters = cluster_labels(chunk, way)
    _check_held(width, len(clusters.levels))
    total = GroupProducts(clusters.codes, len(clusters.levels), range(width), width)
    columns.add(chunk, [total])
    rows = np.bincount(clusters.codes, chunk.weights if frequency else None, len(clusters.levels))
    sums, present = np.column_stack([rows, total.products.reshape(-1, width**2)]), np.flatnonzero(rows)
    found = CellSums.of([Labels(present.astype(np.int32), clusters.levels)], sums[present])
    census = Census(clusters.used().levels, partial(_check_held, width))
    return Sums((census, nestings(effects, chunk, way, clusters), found))


def _with_effects(
    passes: Passes, columns: Combination, way: Way, levels: Levels, nested: bool, whole: Matrix, own: Matrix
) -> Matrix:
    """Return what each cluster takes with it, from U or by absorbing afresh, whichever is less work."""
    absorbed, n, count = passes.system.absorbed, passes.system.moments.sample.used, len(levels)
    width = absorbed.dense_width if nested else absorbed.rank
    by_basis = n * width * min(width, n / count) if width <= MAX_WIDTH else np.inf
    afresh = _ABSORBING * count * (n + 10_000) * len(whole)
    if min(by_basis, afresh) > MAX_WORK or n * len(whole) > MAX_HELD:
        raise LimitError(
            f"cluster_influence on {n:,} rows in {count:,} clusters, with {width:,} absorbed levels that are not "
            f"nested in them, is past the limit of {MAX_WORK:.0e} steps or {MAX_HELD:,} numbers held. "
            "Use coarser clusters."
        )
    rows = ClusteredRows.of(passes, way, levels)
    values = columns(rows.points)
    if afresh < by_basis:
        return np.array([whole - rows.products((np.arange(count) != g) * 1.0, values).high for g in range(count)])
    absorbed.factorise()
    lost = own.copy()
    for clusters, more in in_parallel(
        partial(_through_effects, rows, values, nested), blocks_of_clusters(rows.clusters, width + len(whole))
    ):
        lost[clusters] += more
    return lost


def _through_effects(rows: ClusteredRows, values: Matrix, nested: bool, indices: Indices) -> tuple[Indices, Matrix]:
    """Return some clusters, whose rows are given padded with -1, and Yᵍ'((I - UᵍUᵍ')⁺ - I)Yᵍ for each."""
    roots = (np.sqrt(rows.weights[indices]) * (indices >= 0))[:, :, None]
    found = rows.system.absorbed.coordinates(rows.points.dummies[indices.ravel()])
    basis = found.dense if nested else np.hstack([found.dense, found.written_out()])
    u, y = roots * basis.reshape(*indices.shape, basis.shape[1]), roots * values.T[indices]
    if u.shape[1] < u.shape[2]:
        shares, vectors = np.linalg.eigh(u @ u.swapaxes(1, 2))
        along, gains = vectors.swapaxes(1, 2) @ y, shares
    else:
        shares, vectors = np.linalg.eigh(u.swapaxes(1, 2) @ u)
        along, gains = vectors.swapaxes(1, 2) @ (u.swapaxes(1, 2) @ y), np.ones(1)
    gains = gains / np.where(shares > 1 - _NOTHING_LEFT, np.inf, 1 - shares)
    return rows.clusters[indices[:, 0]].astype(np.int64), along.swapaxes(1, 2) @ (gains[:, :, None] * along)


def _solved(products: Matrix, instruments: slice, regressors: slice) -> tuple[Matrix, Matrix]:
    """Return for each matrix of cross-products the change in θ, and as columns the directions that it leaves open."""
    whitening = _inverse_root(products[:, instruments, instruments])[0]
    x, e = whitening @ products[:, instruments, regressors], whitening @ products[:, instruments, -1:]
    root, unidentified = _inverse_root(x.swapaxes(1, 2) @ x)
    return (root.swapaxes(1, 2) @ root @ x.swapaxes(1, 2) @ e)[:, :, 0], unidentified


def _inverse_root(products: Matrix) -> tuple[Matrix, Matrix]:
    """Return for each matrix F with F'F its pseudo-inverse, and the eigenvectors that this leaves out."""
    values, vectors = np.linalg.eigh(products)
    gone = values[:, None, :] < _NOTHING_LEFT
    return (vectors / np.sqrt(np.where(gone, np.inf, values[:, None, :]))).swapaxes(1, 2), vectors * gone
