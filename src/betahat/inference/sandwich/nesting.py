"""Whether each level of a fixed effect lies inside one cluster."""

from collections.abc import Sequence

import numpy as np

from betahat.estimate.scoring import Chunk
from betahat.frozen import frozen
from betahat.linalg.arrays import Codes
from betahat.linalg.jit import kernel
from betahat.sources.base import Sums
from betahat.sources.labels import Labels


@frozen
class Nesting:
    """What some rows say of one effect and one way of clustering. Those of two sets of rows add."""

    holds: bool
    owners: Labels | None = None
    """While it holds, the cluster of each level, missing until it is seen. None if the names settle it."""

    @staticmethod
    def of(effect: Labels, cluster: Labels) -> "Nesting":
        """Read the rows only as far as the first level that is in two clusters."""
        owners = np.full(len(effect.levels), -1, dtype=np.int32)
        holds = _find_owners(effect.codes, cluster.codes, owners)
        return Nesting(holds, Labels(owners, cluster.levels) if holds else None)

    def __add__(self, later: "Nesting") -> "Nesting":
        if self.owners is None or later.owners is None:
            return Nesting(self.holds and later.holds)
        both = self.owners + later.owners
        mine, theirs = np.split(both.codes, 2)
        if ((mine != theirs) & (mine >= 0) & (theirs >= 0)).any():
            return Nesting(False)
        return Nesting(True, Labels(np.maximum(mine, theirs), both.levels))


def nestings(effects: Sequence[Sequence[str]], chunk: Chunk, way: Sequence[str], clusters: Labels) -> Sums:
    """Return the nesting of each fixed effect. Effects and the way of clustering are given by their columns."""
    return Sums(
        Nesting(True) if set(way) <= set(names) else Nesting.of(effect, clusters)
        for names, effect in zip(effects, chunk.rows.effects, strict=True)
    )


@kernel(writes="owners")
def _find_owners(levels: Codes, clusters: Codes, owners: Codes) -> bool:
    for r in range(len(levels)):
        level = np.uint32(levels[r])
        if owners[level] != clusters[r]:
            if owners[level] >= 0:
                return False
            owners[level] = clusters[r]
    return True
