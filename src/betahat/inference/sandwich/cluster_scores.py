"""The one pass of a clustered covariance: each cluster's scores, and how much of each estimate it carries.

With Qᵍ a cluster's rows of q, times √w, and Aᵍ = Qᵍ'Qᵍ, the cluster holds the share u'Aᵍu of the classical
variance of u·θ. The Aᵍ sum to the identity, and the trace of one is the cluster's leverage.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from betahat.estimate.passes import Passes
from betahat.estimate.scoring import Chunk
from betahat.estimate.solution import Solution
from betahat.inference.sandwich.cell_sums import CellSums, levels_of
from betahat.inference.sandwich.families import MANY, WHOLE, Family, SharedBasis
from betahat.inference.sandwich.group_products import padded
from betahat.inference.sandwich.nesting import nestings
from betahat.inference.sandwich.scores import MAX_HELD, Way, cluster_labels
from betahat.inference.sandwich.screening import Sample, Sampler
from betahat.linalg.arrays import Matrix, Vector
from betahat.linalg.products import matmul
from betahat.sources.base import Sums
from betahat.sources.labels import Levels

FEW_EFFECTIVE = 20
"""The effective number of clusters under which CR1 is not to be trusted."""
_SMALL = 0.01  # of a share


class ClusterScores(NamedTuple):
    """One solution's sums by one way of clustering."""

    way: Way
    levels: Levels
    scores: Matrix
    """Σ w e q / σ: a contiguous row for each coordinate, and a column for each cluster."""
    bounds: Vector
    """For each cluster, a number no less than its share of any estimate."""
    shares: Matrix | None
    """Each cluster's share of each coefficient. None only if the bounds show that there are `FEW_EFFECTIVE`."""
    nested: Sequence[bool]
    """Whether each fixed effect is nested in the clusters."""
    sample: tuple[Sample, int] | None
    """A few of the rows, if the clusters may well be suspects, and which of their ways of clustering this is."""
    tighter: float = 1.0
    """A factor by which the bounds still hold for the coefficients themselves."""

    @property
    def fewest_effective(self) -> float:
        """A number no higher than any coefficient's 1 / Σ share². The small shares add at most their bound to it."""
        large = self.tighter * self.bounds[self.bounds > _SMALL / self.tighter]
        return 1 / float(min(self.tighter * self.bounds.max(), _SMALL + np.square(large).sum()))


class Clusterings(NamedTuple):
    """One solution's sums by every way of clustering."""

    ways: list[ClusterScores]
    overlap: Matrix
    """What the ways' Σ s s' count in excess, as some pairs of rows share a cluster in more than one."""


def cluster_scores(
    solutions: Sequence[Solution], passes: Passes, ways: Sequence[Way], with_shares: bool = False
) -> Iterator[Clusterings]:
    """Yield the sums of each solution of one system. One pass serves as many as memory is sure to allow."""
    groups, done = passes.system.moments.sample.used, 0
    while done < len(solutions):
        held = groups * np.cumsum([len(each.kept) for each in solutions[done:]])
        some = solutions[done : done + max(1, int((held <= MAX_HELD // 2).sum()))]
        found = _read(some, passes, ways, with_shares)
        clusterings = [way for each in found for way in each.ways]
        if any(way.shares is None and way.fewest_effective < FEW_EFFECTIVE for way in clusterings):
            found = _read(some, passes, ways, with_shares=True)
        yield from found
        groups, done = len(clusterings[0].levels) if len(ways) == 1 else groups, done + len(some)


def _read(solutions: Sequence[Solution], passes: Passes, ways: Sequence[Way], with_shares: bool) -> list[Clusterings]:
    indices: dict[bytes, list[int]] = {}
    for index, solution in enumerate(solutions):
        indices.setdefault(solution.basis.high.tobytes(), []).append(index)
    families = [[solutions[index] for index in each] for each in indices.values()]
    shared = SharedBasis.of(families) if len(families) > 1 and len(ways) == 1 else None
    own_readers = [] if shared else list(map(Family.of, families))
    effects = [each.columns for each in passes.system.layout.specification.formula.effects]
    may_cross = any(not set(way) <= set(names) for way in ways for names in effects)
    k = max(len(each.kept) for each in solutions)
    may_be_loose = k > WHOLE and min(passes.system.absorbed.sizes, default=0) < MANY * k  # of few clusters' bounds
    sampler = Sampler.of(passes.system, k) if may_cross or may_be_loose else None
    readers = [shared] if shared else own_readers
    nested, sums, *rows = passes.reduce(partial(_of_chunk, readers, sampler, effects, ways, with_shares))
    holds = [[each.holds for each in way] for way in nested]
    found: dict[int, Clusterings] = {}
    each_reader: Sequence[Family | None] = own_readers or [None for _ in families]
    for own, family, tables, reader in zip(indices.values(), families, sums, each_reader, strict=True):
        found.update(zip(own, _unpacked(family, ways, holds, tables, reader, *rows), strict=True))
    return [found[index] for index in range(len(solutions))]


def _of_chunk(
    readers: Sequence[Family | SharedBasis],
    sampler: Sampler | None,
    effects: Sequence[Way],
    ways: Sequence[Way],
    with_shares: bool,
    chunk: Chunk,
) -> Sums:
    clusters = [cluster_labels(chunk, way) for way in ways]
    nested = Sums(map(partial(nestings, effects, chunk), ways, clusters))
    sums = Sums(each for reader in readers for each in reader(chunk, clusters, with_shares))
    return Sums((nested, sums, sampler(chunk, clusters)) if sampler else (nested, sums))


def _unpacked(
    family: Sequence[Solution],
    ways: Sequence[Way],
    nested: Sequence[Sequence[bool]],
    tables: Sequence[CellSums],
    reader: Family | None,
    rows: Sums | None = None,
) -> Iterator[Clusterings]:
    """Yield each solution's part of its family's tables."""
    turn, tighter = (reader.into_coordinates(), reader.least or 1.0) if reader else (None, 1.0)
    k, totals = len(family[0].kept), [each.total() for each in tables[: len(ways)]]
    levels, end = [levels_of(labels[0]) for labels, _ in totals], 1 + len(family) * k
    sample = Sample(family[0].system, rows, levels) if rows else None
    overlaps = [np.zeros((k, k))] * len(family)
    if len(ways) > 1 and k:
        overlaps = [each[:k, :k] for each in tables[-1].overlaps(padded(k))]
    for index, overlap in enumerate(overlaps):
        found: list[ClusterScores] = []
        for way, own, (_, sums), holds in zip(ways, levels, totals, nested, strict=True):
            scores = np.ascontiguousarray(sums[:, 1 + index * k :][:, :k].T)
            shares = sums[:, end:] if sums.shape[1] == end + k else None
            scores = scores if turn is None else matmul(turn, scores)
            found.append(
                ClusterScores(
                    way, own, scores, sums[:, 0], shares, holds, (sample, len(found)) if sample else None, tighter
                )
            )
        yield Clusterings(found, overlap if turn is None else turn @ overlap @ turn.T)
