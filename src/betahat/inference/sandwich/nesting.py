"""Whether each level of a fixed effect lies inside one cluster, or is well spread over several."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from betahat.estimate.scoring import Chunk
from betahat.linalg.arrays import Vector
from betahat.sources.base import Sums
from betahat.sources.labels import Labels, Levels

DOMINANT_SHARE = 0.75
"""The share of a level's weight from which one cluster dominates it."""

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)  # its multiples are spread evenly


def lots(clusters: Levels) -> Vector:
    """Return an arbitrary number between -½ and ½ for each cluster, the same wherever the labels have one type."""
    return (clusters.hashes.view(np.uint64) * _GOLDEN) / 2.0**64 - 0.5


@dataclass(frozen=True, slots=True, eq=False)
class Nesting:
    """While it `holds`, the cluster of each level, missing until it is seen. None if the names settle it."""

    holds: bool
    owners: Labels | None = None
    sides: Vector | None = None
    """If it holds in no batch: each level's weight in the clusters of negative lot, and then in the others."""
    label_type: object = None

    @staticmethod
    def of(effect: Labels, cluster: Labels, weights: Vector | None = None) -> "Nesting":
        from betahat.absorb.graph import determines

        if not determines(effect.codes, len(effect.levels), cluster.codes):
            places = 2 * effect.codes + (lots(cluster.levels) >= 0).take(cluster.codes)
            sides = np.bincount(places, weights, 2 * len(effect.levels)).astype(np.float64)
            return Nesting(False, None, sides, cluster.levels.columns()[0].dtype)
        owners = np.full(len(effect.levels), -1, dtype=np.int32)
        owners[effect.codes] = cluster.codes
        return Nesting(True, Labels(owners, cluster.levels))

    @property
    def is_spread(self) -> bool:
        """Whether it is certain that no cluster dominates a level."""
        if self.sides is None:
            return False
        both = self.sides.reshape(-1, 2)
        return bool((both.max(axis=1) < DOMINANT_SHARE * both.sum(axis=1)).all())

    def __add__(self, later: "Nesting") -> "Nesting":
        if self.sides is not None and later.sides is not None and self.label_type == later.label_type:
            return Nesting(False, None, self.sides + later.sides, self.label_type)
        if self.owners is None or later.owners is None:
            return Nesting(self.holds and later.holds)
        both = self.owners + later.owners
        mine, theirs = np.split(both.codes, 2)
        if ((mine != theirs) & (mine >= 0) & (theirs >= 0)).any():
            return Nesting(False)
        return Nesting(True, Labels(np.maximum(mine, theirs), both.levels))


def nestings(effects: Sequence[Sequence[str]], chunk: Chunk, clusters: dict[str, Labels]) -> Sums:
    """Return for each cluster column the nesting of each fixed effect, given by its columns' names."""
    return Sums(
        Sums(
            Nesting(True) if name in names else Nesting.of(effect, cluster, chunk.weights)
            for names, effect in zip(effects, chunk.rows.effects, strict=True)
        )
        for name, cluster in clusters.items()
    )
