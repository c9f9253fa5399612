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
from betahat.linalg.arrays import Indices, Matrix, Vector
from betahat.linalg.products import matmul

_NOTHING_LEFT = 1e-10  # of a sum of squares
_SMALL = 2.0**-14  # leaves a share of a tenth right to three digits, and the effects as easy to absorb
_TINY = 2.0**-30  # tells clusters apart by their r, but can slow absorbing twentyfold
_MANY = 8  # directions, from which that is worth it


def by_halving(solution: Solution, passes: Passes, groups: ClusterScores, suspects: Indices) -> tuple[Matrix, Indices]:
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

    everything = np.eye(len(solution.kept))
    found = [(everything[:0], suspects[:0])]
    waiting = [(each, everything) for each in first_sets(groups, suspects)]
    while waiting:
        clusters, directions = waiting.pop()
        left, vectors = np.linalg.eigh(products(directions, clusters, 0.0))
        if not len(lost := vectors[:, left < _NOTHING_LEFT].T @ directions):
            continue
        if len(clusters) == 1:
            whitening = _whitening(products(lost, clusters, _SMALL) / _SMALL)
            found.append((whitening @ lost, clusters.repeat(len(lost))))
            continue
        if len(lost) >= _MANY:
            whitening, r = _whitening(products(lost, clusters, _TINY) / _TINY), rng.uniform(1, 2, len(clusters))
            ratios, turn = np.linalg.eigh(whitening @ products(lost, clusters, _TINY * r) @ whitening.T / _TINY)
            distances = np.abs(ratios[:, None] - r)
            if distances.min(axis=1).max() < 1000 * _TINY:
                found.append((turn.T @ whitening @ lost, clusters[distances.argmin(axis=1)]))
                continue
        waiting += (clusters[::2], lost), (clusters[1::2], lost)
    parts, owners = zip(*found, strict=True)
    return np.concatenate(parts), np.concatenate(owners)


def _whitening(products: Matrix) -> Matrix:
    lengths, vectors = np.linalg.eigh(products)
    return np.asarray((vectors / np.sqrt(np.maximum(lengths, 1.0))).T)  # no v is shorter than its part along q


def first_sets(groups: ClusterScores, suspects: Indices) -> list[Indices]:
    """Return the sets of suspects to leave out first, such that each is likely to be cleared or else to be one cluster.

    A cluster with most of some estimate is tried alone. The others are halved if together they have most of one, or
    are most of the clusters.
    """
    shares = np.zeros((len(suspects), 1)) if groups.shares is None else groups.shares[suspects]
    is_alone = shares.max(axis=1) > 0.5
    is_alone &= np.count_nonzero(is_alone) < _MANY
    rest = suspects[~is_alone]
    is_most = 2 * len(rest) > len(groups.levels) or shares[~is_alone].sum(axis=0).max() > 0.5
    return [
        each for each in (*suspects[is_alone, None], *([rest[::2], rest[1::2]] if is_most else [rest])) if len(each)
    ]
