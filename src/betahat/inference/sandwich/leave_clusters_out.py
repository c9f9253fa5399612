"""The search for lone clusters at any number of levels, by absorbing the effects afresh without some clusters.

Give the rows of cluster g the tiny weight t / sᵍ, and let M be the cross-products of q less its effects. For one
cluster, Woodbury's identity gives t (M⁻¹ - I) → Qᵍ' t (I - Hᵍᵍ + t Hᵍᵍ)⁻¹ Qᵍ with s = 1, where only the
eigenvalues 1 of Hᵍᵍ survive as t → 0: the limit is the B that the cluster hides. For a set of clusters the limit
K(s) is Σ sᵍ Bᵍ, plus a part for what several of them identify jointly, which is not linear in s. So if every
eigenvalue of K(s) relative to K(1) is one of the sᵍ, the set is settled and the eigenvalues name the clusters.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np

from betahat.absorb.dummies import Dummies
from betahat.estimate.combination import Combination
from betahat.estimate.passes import Passes
from betahat.estimate.scoring import coordinates
from betahat.estimate.solution import Solution
from betahat.inference.sandwich.cluster_scores import ClusterScores, Way
from betahat.inference.sandwich.scores import cluster_labels
from betahat.linalg.arrays import Indices, Matrix, Vector
from betahat.linalg.cholesky import cholesky
from betahat.linalg.doubledouble import DoubleDouble
from betahat.sources.base import Sums
from betahat.sources.labels import Levels

_TINY = 2.0**-30
_LEAST_HIDDEN = 1e-3  # a share that is not worth pursuing
_NOTHING_LEFT = 1e-9  # of a sum of squares
_SAMPLE = 4_000  # rows, beyond those that the effects use up
_WIDEST_SAMPLE = 64  # coordinates, beyond which a sample costs more than the search that it may spare


def is_cleared_by_sample(solution: Solution, passes: Passes, groups: ClusterScores, suspects: Indices) -> bool:
    """Say whether a few rows outside the suspects, or outside each half of them, identify every direction.

    The sample takes whole levels of the largest effect, so that their rows can still be compared.
    """
    absorbed = solution.system.absorbed
    step = solution.system.moments.sample.used // (_SAMPLE + 2 * absorbed.dense_width)
    if not absorbed or step < 4 or len(solution.kept) > _WIDEST_SAMPLE:
        return False
    chosen = np.arange(absorbed.sizes[absorbed.largest]) % step == step // 2
    omitted = [suspects] if 2 * len(suspects) < len(groups.levels) else [suspects[::2], suspects[1::2]]
    factors = [np.where(np.isin(np.arange(len(groups.levels)), each), 0.0, 1.0) for each in omitted]
    return all(
        np.linalg.eigvalsh(each.high)[0] > _NOTHING_LEFT
        for each in reweighted(solution, passes, coordinates(solution), groups.way, groups.levels, factors, chosen)
    )


def by_halving(solution: Solution, passes: Passes, groups: ClusterScores, suspects: Indices) -> tuple[Matrix, Indices]:
    """Return the directions that single suspects identify, as rows, and the cluster of each."""
    q, rng = coordinates(solution), np.random.default_rng(0)

    def limit(clusters: Indices, variances: Vector | float) -> Matrix:
        factors = np.ones(len(groups.levels))
        factors[clusters] = _TINY / variances
        [products] = reweighted(solution, passes, q, groups.way, groups.levels, [factors])
        inverse = cholesky(products, np.zeros(len(products))).combinations.high
        return np.asarray(_TINY * (inverse.T @ inverse - np.eye(len(inverse))))

    found = [(np.zeros((0, len(solution.kept))), suspects[:0])]
    waiting = [suspects] if 2 * len(suspects) < len(groups.levels) else [suspects[::2], suspects[1::2]]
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
            waiting += np.array_split(clusters, 2)
    directions, owners = zip(*found, strict=True)
    return np.concatenate(directions), np.concatenate(owners)


def reweighted(
    solution: Solution,
    passes: Passes,
    columns: Combination,
    way: Way,
    clusters: Levels,
    factors: Sequence[Vector],
    chosen: np.ndarray | None = None,
) -> list[DoubleDouble]:
    """Return the columns' cross-products less their effects, for each set of factors of the clusters' weights."""
    largest = solution.system.absorbed.largest if chosen is not None else 0
    parts = passes.reduce(partial(_rows, columns, way, clusters, chosen, largest))
    values, codes, weights = (np.concatenate(each, axis=-1) for each in parts[:3])
    dummies = Dummies.concatenate(parts[3])
    return [_within(dummies, values, weights * each[codes]) for each in factors]


def _rows(columns, way, clusters, chosen, largest, chunk):
    rows = np.arange(chunk.size) if chosen is None else np.flatnonzero(chosen.take(chunk.points.effects[largest]))
    points = chunk.points[rows]
    weights = np.ones(len(rows)) if chunk.weights is None else chunk.weights[rows]
    return Sums(([columns(points)], [cluster_labels(chunk, way)[rows].among(clusters)], [weights], [points.dummies]))


def _within(dummies, values, weights):
    from betahat.absorb import Absorber
    from betahat.linalg.gram import cross_products
    from betahat.linalg.group_sums import group_sums
    from betahat.linalg.numbering import number

    rows = np.flatnonzero(weights)
    if not len(rows):
        return DoubleDouble.zeros((len(values), len(values)))
    columns, weights = [None, *(each[rows] for each in values)], weights[rows]
    products = cross_products(columns, len(rows), weights)
    if dummies.codes:
        codes, keys = zip(*(number(each[rows].astype(np.int64)) for each in dummies.codes), strict=True)
        sums = [group_sums(c, len(k), columns, weights) for c, k in zip(codes, keys, strict=True)]
        products = Absorber(codes, list(map(len, keys)), weights).project(products, sums)[0]
    return products[1:, 1:]
