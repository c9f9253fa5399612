"""The search for lone clusters at any number of levels, by absorbing the effects afresh without some clusters.

Give the rows of cluster g the tiny weight t / sᵍ, and let M be the cross-products of q less its effects. For one
cluster, Woodbury's identity gives t (M⁻¹ - I) → Qᵍ' t (I - Hᵍᵍ + t Hᵍᵍ)⁻¹ Qᵍ with s = 1, where only the
eigenvalues 1 of Hᵍᵍ survive as t → 0: the limit is the B that the cluster hides. For a set of clusters the limit
K(s) is Σ sᵍ Bᵍ, plus a part for what several of them identify jointly, which is not linear in s. So if every
eigenvalue of K(s) relative to K(1) is one of the sᵍ, the set is settled and the eigenvalues name the clusters.
"""

from collections.abc import Callable

import numpy as np

from betahat.estimate.combination import Combination
from betahat.estimate.passes import Passes
from betahat.estimate.scoring import ROUGH_ENOUGH
from betahat.estimate.solution import Solution
from betahat.inference.sandwich.cluster_scores import ClusterScores
from betahat.inference.sandwich.clustered_rows import ClusteredRows, Sample
from betahat.linalg.arrays import Indices, Matrix, Vector
from betahat.linalg.cholesky import cholesky
from betahat.linalg.doubledouble import DoubleDouble

_TINY = 2.0**-30
_LEAST_HIDDEN = 1e-3  # a share that is not worth pursuing
_NOTHING_LEFT = 1e-9  # of a sum of squares
_WIDE = 32  # coordinates, beyond which a factor's dummies are summed by level
_SPARSE_ENOUGH = 1e6  # the amplification up to which sums of the layout's columns leave M twenty digits


def is_cleared_by_sample(solution: Solution, passes: Passes, groups: ClusterScores, suspects: Indices) -> bool:
    """Say whether a few rows outside the suspects, or outside each half of them, identify every direction."""
    k, clusters = len(solution.kept), np.arange(len(groups.levels))
    sample = None if _is_sparse(solution) else Sample.of(solution.system, k)
    if sample is None:
        return False
    products = _products_of(solution, ClusteredRows.of(passes, groups.way, groups.levels, sample))
    remainders = (products(~np.isin(clusters, each) * 1.0) for each in _parts(suspects, len(clusters)))
    return all(np.linalg.eigvalsh(each.high)[0] > _NOTHING_LEFT for each in remainders)


def by_halving(solution: Solution, passes: Passes, groups: ClusterScores, suspects: Indices) -> tuple[Matrix, Indices]:
    """Return the directions that single suspects identify, as rows, and the cluster of each."""
    products = _products_of(solution, ClusteredRows.of(passes, groups.way, groups.levels))
    rng = np.random.default_rng(0)

    def limit(clusters: Indices, variances: Vector | float) -> Matrix:
        factors = np.ones(len(groups.levels))
        factors[clusters] = _TINY / variances
        inverse = cholesky(products(factors), np.zeros(len(solution.kept))).combinations.high
        return np.asarray(_TINY * (inverse.T @ inverse - np.eye(len(inverse))))

    found = [(np.zeros((0, len(solution.kept))), suspects[:0])]
    waiting = _parts(suspects, len(groups.levels))
    while waiting:
        if not len(clusters := waiting.pop()):
            continue
        shares, vectors = np.linalg.eigh(limit(clusters, 1.0))
        roots, vectors = np.sqrt(shares[shares > _LEAST_HIDDEN]), vectors[:, shares > _LEAST_HIDDEN]
        if len(clusters) == 1 or not len(roots):
            found.append(((vectors * roots).T, clusters[:1].repeat(len(roots))))
            continue
        variances = rng.uniform(1, 2, len(clusters))
        ratios, turn = np.linalg.eigh((vectors / roots).T @ limit(clusters, variances) @ (vectors / roots))
        distances = np.abs(ratios[:, None] - variances)
        if distances.min(axis=1).max() < 100 * _TINY / roots[0] ** 2:
            found.append(((vectors * roots @ turn).T, clusters[distances.argmin(axis=1)]))
        else:
            waiting += clusters[::2], clusters[1::2]
    directions, owners = zip(*found, strict=True)
    return np.concatenate(directions), np.concatenate(owners)


def _parts(suspects: Indices, clusters: int) -> list[Indices]:
    """Return sets of the suspects that each leave half of the clusters."""
    return [suspects] if 2 * len(suspects) <= clusters else [suspects[::2], suspects[1::2]]


def _is_sparse(solution: Solution) -> bool:
    dummies = len(solution.kept) - len(solution.system.layout.dense)
    return dummies > _WIDE and solution.amplification < _SPARSE_ENOUGH


def _products_of(solution: Solution, rows: ClusteredRows) -> Callable[[Vector], DoubleDouble]:
    """Return a function from the factors of the clusters' weights to M."""
    basis, precise = solution.basis, solution.amplification > ROUGH_ENOUGH
    if _is_sparse(solution):
        return lambda factors: basis @ (basis @ rows.products(factors)).T
    # Unless much cancels q may keep its effects, which are absorbed again anyway.
    q = Combination.of(solution.system, basis, precise, None if precise else basis[:0])(rows.points)
    return lambda factors: rows.products(factors, q)
