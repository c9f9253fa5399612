"""The search for lone clusters at any number of levels, by absorbing the effects afresh without some clusters.

Let M be the cross-products of q less its effects. With a set of clusters left out, the null space C of M holds every
direction that one of them alone identifies. A set that loses some is halved, down to single clusters.

Now give cluster g a small weight t instead. Along C the other rows are fitted exactly, so C'MC / t tends to the
cross-products of the shortest combinations v that are zero outside g, and whitening C by it gives the directions d.
Many clusters can be settled at once: with weights t rᵍ, a direction of g alone has its length multiplied by rᵍ, and
one that several identify jointly by none of the r. So the eigenvalues, relative to equal weights, name the clusters.
"""

import numpy as np

from betahat.estimate.passes import Passes
from betahat.estimate.solution import Solution
from betahat.inference.sandwich.cluster_scores import ClusterScores
from betahat.inference.sandwich.clustered_rows import ClusteredRows, is_sparse
from betahat.inference.sandwich.screening import Screen
from betahat.linalg.arrays import Indices, Mask, Matrix, Vector
from betahat.linalg.gram import cross_products
from betahat.linalg.products import matmul

_NOTHING_LEFT = 1e-10  # of a sum of squares
_SMALL = 2.0**-14  # leaves a share of a tenth right to three digits, and the effects as easy to absorb
_TINY = 2.0**-30  # tells clusters apart by their r, but can slow absorbing twentyfold
_PROMINENT = 0.1  # the least share of an estimate for which a cluster is tried alone
_MANY = 8  # clusters and directions, from which that is worth it


def by_halving(
    solution: Solution, passes: Passes, groups: ClusterScores, suspects: Indices, screen: Screen | None
) -> tuple[Matrix, Indices]:
    """Return the directions that single suspects identify, as rows, and the cluster of each."""
    rows, rng = ClusteredRows.of(passes, groups.way, groups.levels), np.random.default_rng(0)
    q = None if is_sparse(solution) else rows.coordinates(solution)

    def products(directions: Matrix, clusters: Indices, weights: Vector | float) -> Matrix:
        factors = np.ones(len(groups.levels))
        factors[clusters] = weights
        if q is not None:
            return rows.products(factors, matmul(directions, q)).high
        combinations = directions @ solution.basis
        return (combinations @ (combinations @ rows.products(factors)).T).high

    def settled(lost: Matrix, clusters: Indices) -> tuple[Matrix, Indices] | None:
        """Return the d and their clusters, unless several clusters identify some of the lost directions jointly."""
        weight, tolerance = (_SMALL, 16 * _SMALL) if len(clusters) < _MANY else (_TINY, 1000 * _TINY)
        whitening = _whitening(products(lost, clusters, weight) / weight)
        if len(clusters) == 1:
            return whitening @ lost, clusters.repeat(len(lost))
        r = 1 + (rng.permutation(len(clusters)) + rng.uniform(0, 0.5, len(clusters))) / len(clusters)
        ratios, turn = np.linalg.eigh(whitening @ products(lost, clusters, weight * r) @ whitening.T / weight)
        distances = np.abs(ratios[:, None] - r)
        is_clear = distances.min(axis=1).max() < tolerance
        return (turn.T @ whitening @ lost, clusters[distances.argmin(axis=1)]) if is_clear else None

    everything = np.eye(len(solution.kept))
    found = [(everything[:0], suspects[:0])]
    plain = _plainly_lost(rows, q, suspects[is_alone(groups, suspects)], screen) if screen and q is not None else {}
    if len(plain) > 2 and (together := settled(np.vstack(list(plain.values())), np.array(list(plain)))):
        found.append(together)
    else:
        found += filter(None, (settled(lost, np.array([g])) for g, lost in plain.items()))
    rest = np.setdiff1d(suspects, list(plain))
    waiting = [(each, everything) for each in first_sets(groups, rest, len(groups.levels), _parts(solution))]
    while waiting:
        clusters, directions = waiting.pop()
        if not len(lost := _null_space(products(directions, clusters, 0.0))[0] @ directions):
            continue
        if (len(clusters) == 1 or min(len(lost), len(clusters)) >= _MANY) and (own := settled(lost, clusters)):
            found.append(own)
        else:
            waiting += (clusters[::2], lost), (clusters[1::2], lost)
    parts, owners = zip(*found, strict=True)
    return np.concatenate(parts), np.concatenate(owners)


def _parts(solution: Solution) -> int:
    """Return into how many sets the clusters must fall, if each is to take about half of the rows to spare.

    Without a larger set the smaller effects are barely identified, which is slow to absorb and loses directions.
    """
    absorbed = solution.system.absorbed
    smaller = max(0, absorbed.rank - max(absorbed.sizes, default=0))
    return min(_MANY, round(2 + 2 * smaller / max(1, solution.df_resid)))


def _plainly_lost(rows: ClusteredRows, q: Matrix, clusters: Indices, screen: Screen) -> dict[int, Matrix]:
    """Return C for those clusters of which it needs no absorbing.

    As with one treated state, some regressors are zero outside the cluster, and the sample there identifies the rest.
    """
    total, found = cross_products(list(q), q.shape[1], rows.weights), {}
    for g in clusters.tolist():
        own = np.flatnonzero(rows.clusters == g)
        lost, rest = _null_space((total - cross_products(list(q.take(own, axis=1)), len(own), rows.weights[own])).high)
        if len(lost) and screen.identifies(np.array([g]), rest):
            found[g] = lost
    return found


def _null_space(products: Matrix) -> tuple[Matrix, Matrix]:
    """Return as rows an orthonormal basis of it, and one of the rest."""
    left, vectors = np.linalg.eigh(products)
    return vectors[:, left < _NOTHING_LEFT].T, vectors[:, left >= _NOTHING_LEFT].T


def _whitening(products: Matrix) -> Matrix:
    lengths, vectors = np.linalg.eigh(products)
    return np.asarray((vectors / np.sqrt(np.maximum(lengths, 1.0))).T)  # no v is shorter than its part along q


def is_alone(groups: ClusterScores, clusters: Indices) -> Mask:
    """Say which of some clusters have most of some estimate, or far more than any other, unless many do."""
    if groups.shares is None:
        return np.zeros(len(clusters), dtype=np.bool_)
    large = groups.shares[groups.bounds > _PROMINENT / 4]
    runners_up = np.sort(large, axis=0)[-2] if len(large) > 1 else 0.0
    most = (groups.shares[clusters] > np.clip(4 * runners_up, _PROMINENT, 0.5)).any(axis=1)
    return np.asarray(most & (np.count_nonzero(most) < _MANY))


def first_sets(groups: ClusterScores, suspects: Indices, count: int, parts: int = 2) -> list[Indices]:
    """Return the sets of suspects to leave out first, such that each is likely to be cleared or else to be one cluster.

    A prominent cluster is tried alone. The others are dealt into `parts` if together they have most of some estimate,
    or are more than one part of the `count` clusters. Those that carry one coefficient lie side by side, and so part.
    """
    shares = np.zeros((len(suspects), 1)) if groups.shares is None else groups.shares[suspects]
    order = np.lexsort([-groups.bounds[suspects], shares.argmax(axis=1)])
    suspects, shares = suspects[order], shares[order]
    alone = is_alone(groups, suspects)
    rest = suspects[~alone]
    parts = parts if parts * len(rest) > count or shares[~alone].sum(axis=0).max() > 0.5 else 1
    return [each for each in (*suspects[alone, None], *(rest[k::parts] for k in range(parts))) if len(each)]
