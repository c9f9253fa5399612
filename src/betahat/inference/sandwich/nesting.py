"""Whether each level of a fixed effect lies inside one cluster."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from betahat.estimate.scoring import Chunk
from betahat.linalg.arrays import Codes, Indices, Mask, Matrix
from betahat.sources.base import Sums
from betahat.sources.labels import Labels

if TYPE_CHECKING:
    from betahat.absorb import Absorber


@dataclass(frozen=True, slots=True, eq=False)
class Nesting:
    """While it `holds`, the hash of the cluster of each level `seen`. They are None if the names settle it."""

    holds: bool
    seen: Mask | None = None
    owners: Indices | None = None

    @staticmethod
    def of(effect: Labels, cluster: Labels) -> "Nesting":
        from betahat.absorb.graph import determines

        if not determines(effect.codes, len(effect.levels), cluster.codes):
            return Nesting(False)
        owners = np.full(len(effect.levels), -1, dtype=np.int32)
        owners[effect.codes] = cluster.codes
        return Nesting(True, owners >= 0, np.append(cluster.levels.hashes, 0)[owners])

    def __add__(self, later: "Nesting") -> "Nesting":
        if self.seen is None or self.owners is None:
            return self
        if later.seen is None or later.owners is None:
            return later
        if (self.seen & later.seen & (self.owners != later.owners)).any():
            return Nesting(False)
        return Nesting(True, self.seen | later.seen, np.where(self.seen, self.owners, later.owners))


def nestings(effects: Sequence[Sequence[str]], chunk: Chunk, clusters: dict[str, Labels]) -> Sums:
    """Return for each fixed effect, given by its columns' names, its nesting in each cluster column."""
    return Sums(
        Sums(Nesting(True) if name in names else Nesting.of(effect, cluster) for name, cluster in clusters.items())
        for names, effect in zip(effects, chunk.rows.effects, strict=True)
    )


def effect_coordinates(absorber: "Absorber", codes: Sequence[Codes], nested: bool) -> Matrix:
    """Return rows of an orthonormal basis of the fixed effects, not multiplied by √w.

    If the largest factor is `nested` in the clusters it is left out: it then drops out of every formula.
    """
    found = absorber.coordinates(codes)
    if nested:
        return found.dense
    dummies = np.zeros((len(found.dense), max(absorber.sizes)))
    dummies[np.arange(len(dummies)), found.columns] = found.values
    return np.hstack([found.dense, dummies])
