"""Rows of the matrix D of absorbed dummies, held as codes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from betahat.linalg.arrays import Codes, Indices, Mask
from betahat.linalg.columns import Column
from betahat.linalg.doubledouble import DoubleDouble


class DummySet(NamedTuple):
    """One column of D for each level: row i holds `variable[i]`, or with None a 1, in column `codes[i]`."""

    codes: Codes
    variable: Column | None


@dataclass(frozen=True, slots=True, eq=False)
class Dummies:
    """Some rows of D. An effect has a set of columns for its intercepts, and one for each of its slopes."""

    codes: Sequence[Codes] = ()
    """Each effect's level in each row."""
    variables: Sequence[Sequence[Column | None]] = ()
    """For each effect, None if it has intercepts, and then the variables that have slopes."""

    @staticmethod
    def plain(codes: Sequence[Codes]) -> "Dummies":
        """Return the dummies of effects without slopes."""
        return Dummies([np.ascontiguousarray(each, dtype=np.int32) for each in codes], [[None]] * len(codes))

    @staticmethod
    def concatenate(parts: Sequence["Dummies"]) -> "Dummies":
        """Return the rows of one after those of another."""
        if len(parts) == 1:
            return parts[0]
        codes = [np.concatenate(each) for each in zip(*(part.codes for part in parts), strict=True)]
        effects = zip(*(part.variables for part in parts), strict=True)
        return Dummies(codes, [list(map(end_to_end, zip(*effect, strict=True))) for effect in effects])

    @property
    def sets(self) -> list[DummySet]:
        """All the sets of columns, effect by effect."""
        return [DummySet(codes, x) for codes, own in zip(self.codes, self.variables, strict=True) for x in own]

    def __getitem__(self, rows: slice | Indices | Mask) -> "Dummies":
        variables = [[None if x is None else x[rows] for x in own] for own in self.variables]
        return Dummies([each[rows] for each in self.codes], variables)


def end_to_end(parts: Sequence[Any]) -> Any:
    """Return columns one after another, or None if that is what they are."""
    if parts[0] is None:
        return None
    if any(isinstance(part, DoubleDouble) for part in parts):
        return DoubleDouble.concatenate([DoubleDouble.of(part) for part in parts])
    return np.concatenate(parts)
