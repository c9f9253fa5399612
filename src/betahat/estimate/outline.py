"""Absorbed effects without their cells and sums by level: as much of them as a summary and a prediction need."""

from collections.abc import Sequence
from typing import NoReturn

import numpy as np

from betahat.absorb.basis import Variables
from betahat.errors import DataError
from betahat.estimate.absorbed import Absorbed
from betahat.estimate.solution import Solution
from betahat.frozen import frozen
from betahat.linalg.arrays import Codes, Indices, Mask, Matrix, Vector
from betahat.linalg.doubledouble import DoubleDouble
from betahat.messages import Message
from betahat.sources.labels import Levels

SUMS = Message("sums=True", shell="--sums")
WITHOUT_SUMS = Message("the model was saved without its fixed effects' sums by level, which ", SUMS, " keeps")
"""A clause that says why something cannot be done."""


@frozen
class Outline:
    """The effects in the residual and in each dropped column's identity, and what `Absorbed` knows without solving."""

    weights: DoubleDouble
    """A row for each of those sums of the layout's columns."""
    columns: Indices
    """For each, the column that has weight 1 in it and 0 in the others."""
    effects: Sequence[DoubleDouble]
    """For each set of dummies, a row for each level and a column for each sum."""
    rank: int
    estimated: Sequence[Mask]
    noise: Vector
    components: Sequence[Codes]
    null_vectors: Sequence[Matrix]

    @staticmethod
    def of(solution: Solution) -> "Outline":
        """Return the outline of a solution's effects."""
        absorbed = solution.system.absorbed
        weights = DoubleDouble.concatenate([solution.residual[None], solution.identities])
        effects = absorbed.effects_of(weights)
        for table, shown in zip(effects, absorbed.normalised([each[:, 0] for each in effects]), strict=True):
            table[:, 0] = shown
        return Outline(
            weights,
            np.array([solution.roles.response, *solution.dropped]),
            effects,
            absorbed.rank,
            absorbed.estimated,
            np.zeros(weights.shape[1]) + absorbed.noise,
            absorbed.components,
            absorbed.null_vectors,
        )


class OutlinedEffects(Absorbed):
    """Answers what its outline holds, and refuses the rest."""

    def __init__(self, outline: Outline, levels: Sequence[Levels], variables: Sequence[Variables]) -> None:
        super().__init__(None, levels)
        self._outline, self.sizes, self.variables = outline, list(map(len, levels)), variables
        self.rank, self.noise, self.cancels = outline.rank, outline.noise, True
        self.estimated, self.components = list(outline.estimated), list(outline.components)
        self.null_vectors = list(outline.null_vectors)

    @property
    def has_sums(self) -> bool:
        """No."""
        return False

    @property
    def shares(self) -> NoReturn:
        """Refuse."""
        raise _refusal()

    @property
    def _absorber(self) -> NoReturn:
        raise _refusal()

    def effects_of(self, weights: DoubleDouble, precise: bool = True) -> list[DoubleDouble]:
        """As that of `Absorbed`, for multiples of the outline's sums."""
        known, multiples = self._outline.weights, weights[:, self._outline.columns]
        if (np.abs((weights - multiples @ known).high) > 1e-12 * np.abs(multiples.high) @ np.abs(known.high)).any():
            raise _refusal()
        return [each @ multiples.T for each in self._outline.effects]

    def normalised(self, effects: Sequence[DoubleDouble]) -> list[DoubleDouble]:
        """They were before they were outlined."""
        return list(effects)


def _refusal() -> DataError:
    return DataError("This needs more than the effects themselves, but ", WITHOUT_SUMS, ". Fit and save it again.")
