"""The options of a bootstrap, and the numbers by which each draw multiplies the clusters' residuals."""

import math
from dataclasses import dataclass
from numbers import Integral

import numpy as np
from numpy.typing import NDArray

from betahat.errors import LimitError, OptionError
from betahat.inference.student import check_level
from betahat.linalg.arrays import Matrix, Vector
from betahat.linalg.jit import kernel
from betahat.messages import keyword

MAX_REPS = 10_000_000
FEW_FOR_SIGNS = 12
"""The number of clusters under which two values give too few patterns, so that six are the default."""

_VALUES = {"rademacher": np.array([-1.0, 1.0]), "webb": np.outer([-1, 1], np.sqrt([0.5, 1.0, 1.5])).ravel()}


@dataclass(frozen=True)
class Resampling:
    """The options of `Fit.bootstrap`, checked."""

    reps: int = 9999
    draws: str | None = None
    seed: int = 0
    level: float = 0.95
    draw_by: str | None = None

    def __post_init__(self) -> None:
        for name, least in {"reps": 1, "seed": 0}.items():
            value = getattr(self, name)
            if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
                raise OptionError(keyword(name), f" must be a whole number of at least {least}, not {value!r}.")
            object.__setattr__(self, name, int(value))
        if self.reps > MAX_REPS:
            raise LimitError(keyword("reps"), f" can be at most {MAX_REPS:,}, not {self.reps:,}.")
        if self.draws not in (None, *_VALUES):
            raise OptionError(keyword("draws"), f" must be 'rademacher' or 'webb', not {self.draws!r}.")
        check_level(self.level)


@dataclass(frozen=True)
class Draws:
    """The draws for some clusters, which are numbered in the order of their labels."""

    kind: str
    clusters: int
    count: int
    seed: int

    @staticmethod
    def of(resampling: Resampling, clusters: int) -> "Draws":
        """Return `reps` random draws, or every pattern if there are no more than that."""
        kind = resampling.draws or ("webb" if clusters < FEW_FOR_SIGNS else "rademacher")
        return Draws(kind, clusters, min(resampling.reps, _patterns(kind, clusters)), resampling.seed)

    @property
    def are_all(self) -> bool:
        """Whether they are all the patterns, each once."""
        return self.count == _patterns(self.kind, self.clusters)

    @property
    def distinct(self) -> int:
        """The most statistics that they can give: a pattern and its negative give the same."""
        return min(self.count, _patterns(self.kind, self.clusters) // 2)

    def between(self, start: int, stop: int) -> Matrix:
        """Return some of the draws, as columns. Each is the same however they are divided."""
        values = _VALUES[self.kind]
        if self.are_all:
            digits = np.arange(start, stop) // len(values) ** np.arange(self.clusters)[:, None] % len(values)
            return np.asarray(values[digits])
        bits = 1 if len(values) == 2 else 16
        length = math.ceil(self.clusters * bits / 64)
        stream = np.random.PCG64(self.seed)  # numpy promises never to change its raw words
        stream.advance(start * length)
        words, found = stream.random_raw((stop - start, length)), np.empty((self.clusters, stop - start))
        _choose(np.ascontiguousarray(words.T), bits, values, found)
        return found


def _patterns(kind: str, clusters: int) -> int:
    """Count the patterns, or return a number far past any limit."""
    return int(len(_VALUES[kind]) ** min(clusters, 64))


@kernel(writes="found")
def _choose(words: NDArray[np.uint64], bits: int, values: Vector, found: Matrix) -> None:
    """Each cluster takes so many bits of its draw's words, and reads them as a fraction of the values' number."""
    mask, count = np.uint64((1 << bits) - 1), np.uint64(len(values))
    for g in range(len(found)):
        row, own, shift = found[g], words[g * bits // 64], np.uint64(g * bits % 64)
        for j in range(len(row)):
            row[j] = values[(own[j] >> shift & mask) * count >> np.uint64(bits)]
