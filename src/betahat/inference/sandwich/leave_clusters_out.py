"""The search for lone clusters at any number of levels, by absorbing the effects afresh without some clusters.

Give the rows of cluster g the tiny weight t / sᵍ, and let M be the cross-products of q less its effects. For one
cluster, Woodbury's identity gives t (M⁻¹ - I) → Qᵍ' t (I - Hᵍᵍ + t Hᵍᵍ)⁻¹ Qᵍ with s = 1, where only the
eigenvalues 1 of Hᵍᵍ survive as t → 0: the limit is the B that the cluster hides. For a set of clusters the limit
K(s) is Σ sᵍ Bᵍ, plus a part for what several of them identify jointly, which is not linear in s. So if every
eigenvalue of K(s) relative to K(1) is one of the sᵍ, the set is settled and the eigenvalues name the clusters.
"""

import numpy as np

from betahat.estimate.passes import Passes
from betahat.estimate.solution import Solution
from betahat.inference.sandwich.cluster_scores import ClusterScores
from betahat.inference.sandwich.clustered_rows import ClusteredRows, is_sparse
from betahat.linalg.arrays import Indices, Matrix, Vector
from betahat.linalg.cholesky import cholesky

_TINY = 2.0**-30
_LEAST_HIDDEN = 1e-3  # a share that is not worth pursuing


def by_halving(solution: Solution, passes: Passes, groups: ClusterScores, suspects: Indices) -> tuple[Matrix, Indices]:
    """Return the directions that single suspects identify, as rows, and the cluster of each."""
    rows, rng = ClusteredRows.of(passes, groups.way, groups.levels), np.random.default_rng(0)
    q = None if is_sparse(solution) else rows.coordinates(solution)

    def limit(clusters: Indices, variances: Vector | float) -> Matrix:
        factors = np.ones(len(groups.levels))
        factors[clusters] = _TINY / variances
        products = rows.products(factors, q)
        if q is None:
            products = solution.basis @ (solution.basis @ products).T
        inverse = cholesky(products, np.zeros(len(solution.kept))).combinations.high
        return np.asarray(_TINY * (inverse.T @ inverse - np.eye(len(inverse))))

    found = [(np.zeros((0, len(solution.kept))), suspects[:0])]
    waiting = parts_of(suspects, len(groups.levels))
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


def parts_of(suspects: Indices, clusters: int) -> list[Indices]:
    """Return sets of the suspects that each leave half of the clusters."""
    return [suspects] if 2 * len(suspects) <= clusters else [suspects[::2], suspects[1::2]]
