"""Clearing suspects cheaply: if a few rows outside some clusters identify every direction, none of them is lone."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from betahat.absorb.dummies import Dummies
from betahat.estimate.combination import Points
from betahat.estimate.passes import Passes
from betahat.estimate.solution import Solution
from betahat.estimate.system import System
from betahat.inference.sandwich.cluster_scores import ClusterScores
from betahat.inference.sandwich.clustered_rows import ClusteredRows, is_sparse
from betahat.inference.sandwich.leave_clusters_out import first_sets
from betahat.linalg.arrays import Indices, Mask, Matrix, Vector
from betahat.linalg.cholesky import cholesky
from betahat.linalg.doubledouble import DoubleDouble, rounded
from betahat.linalg.products import matmul

_SPARE = 600  # rows of a sample, beyond fifty for each coefficient and ten for each level
_HEAVIEST = 32  # levels of each effect to which a sample keeps, if it can
_WRITTEN_OUT = 150  # dummies outside the largest effect, up to which that is quicker than iterating
NOTHING_LEFT = 3e-5  # of the length of q, which over all rows is 1


def is_cleared_by_sample(solution: Solution, passes: Passes, groups: ClusterScores, suspects: Indices) -> bool:
    """Try the rows outside each of the suspects' `first_sets`. False says nothing."""
    if is_sparse(solution) or not (sample := _Subsample.of(solution.system, len(solution.kept))):
        return False
    rows, clusters = ClusteredRows.of(passes, groups.way, groups.levels, sample), np.arange(len(groups.levels))
    q = rows.coordinates(solution)
    return all(
        _identifies(rows, q, np.where(np.isin(clusters, each), 0.0, 1.0)) for each in first_sets(groups, suspects)
    )


def _identifies(rows: ClusteredRows, q: Matrix, factors: Vector) -> bool:
    """Say whether q has full rank beside the effects, on the clusters whose factor is 1."""
    used, absorbed = np.flatnonzero(factors[rows.clusters]), rows.system.absorbed
    if not len(used):
        return False
    found = (
        _written_out(rows.points.dummies[used], absorbed.largest, q[:, used], rows.weights[used])
        if absorbed.sizes
        else None
    )
    products, noise = found or (rows.products(factors, q), np.zeros(len(q)))
    noise[-len(q) :] += NOTHING_LEFT
    return bool(cholesky(products, noise).kept[-len(q) :].all())


def _written_out(dummies: Dummies, largest: int, q: Matrix, weights: Vector) -> tuple[DoubleDouble, Vector] | None:
    """Return the cross-products of the other dummies and q less the largest effect, and each one's rounding."""
    order = np.argsort(dummies.codes[largest], kind="stable")
    dummies, own = dummies[order], len(dummies.variables[largest])
    _, starts, counts = np.unique(dummies.codes[largest], return_index=True, return_counts=True)
    sets = [(np.ones((len(order), 1)), x) for x in dummies.variables[largest]]
    for f, codes in enumerate(dummies.codes):
        if f != largest:
            if sum(each.shape[1] for each, _ in sets) + len(present := np.unique(codes)) > _WRITTEN_OUT:
                return None
            sets += [(codes[:, None] == present, x) for x in dummies.variables[f]]
    columns = [each if x is None else each * rounded(x)[:, None] for each, x in sets]
    z = np.hstack([*columns, q.T[order]]) * np.sqrt(weights[order, None])
    lengths = np.linalg.norm(z, axis=0)
    for j in range(own):  # Gram-Schmidt within each level
        sums = np.add.reduceat(z * z[:, j, None], starts)
        slopes = sums / np.where(sums[:, j, None] > 0, sums[:, j, None], np.inf)
        z = z - z[:, j, None] * np.repeat(slopes, counts, axis=0)
    return DoubleDouble.of(matmul(z[:, own:].T, z[:, own:])), 1e-6 * lengths[own:]


@dataclass(frozen=True)
class _Subsample:
    """A choice of few rows, among which the effects still leave much to compare."""

    step: int
    """Every such row is taken, which serves where a few levels of the largest effect have most of the rows."""
    whole: tuple[int, Mask] | None
    """So are all the rows of some levels of that effect, which serves where each has few."""
    within: Sequence[tuple[int, Mask]]
    """Effects, and the levels to which all this is confined: the fewer they are, the sooner they are absorbed."""

    @staticmethod
    def of(system: System, coefficients: int) -> "_Subsample | None":
        """Return None if it would be over an eighth of the rows."""
        absorbed, rows, whole = system.absorbed, float(system.moments.sample.used), None
        totals, levels = [each / each.sum() for each in absorbed.level_weights], absorbed.dense_width
        others = [f for f, each in enumerate(totals) if f != absorbed.largest and len(each) > _HEAVIEST]
        within = [
            (f, np.isin(np.arange(len(totals[f])), np.argpartition(-totals[f], _HEAVIEST)[:_HEAVIEST])) for f in others
        ]
        left = rows * np.prod([totals[f][mask].sum() for f, mask in within])
        if (
            within and left > 8 * _HEAVIEST * len(within) and left * np.square(totals[absorbed.largest]).sum() > 8
        ):  # rows to a level
            within.sort(key=lambda each: totals[each[0]][each[1]].sum())
            levels, rows = _HEAVIEST * len(totals), float(left)
        else:
            within = []
        step = max(1, int(rows) // (_SPARE + 50 * coefficients + 10 * levels))
        if totals:
            whole = absorbed.largest, np.arange(absorbed.sizes[absorbed.largest]) % step == step // 2
        return _Subsample(step, whole, within) if 8 * rows <= step * system.moments.sample.used else None

    def __call__(self, points: Points) -> Indices:
        """Return the rows chosen."""
        codes, rows = points.dummies.codes, np.arange(points.size)
        for f, levels in self.within:
            rows = rows[levels.take(codes[f] if len(rows) == points.size else codes[f][rows])]
        taken = np.zeros(len(rows), dtype=np.bool_)
        if self.whole:
            taken = self.whole[1].take(codes[self.whole[0]][rows] if self.within else codes[self.whole[0]])
        taken[:: self.step] = True
        return rows[taken]
