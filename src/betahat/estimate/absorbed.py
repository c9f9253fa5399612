"""A model's absorbed effects, as all later stages see them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from betahat.linalg.arrays import Codes, Mask, Matrix, Vector
from betahat.linalg.doubledouble import DoubleDouble
from betahat.sources.labels import Levels

if TYPE_CHECKING:
    from betahat.absorb import Absorber, Coordinates


@dataclass(frozen=True, eq=False)
class Absorbed:
    """The span of the dummies D. With no effects it is false, has rank 0 and projects nothing out.

    Rows are given by their `Points.effects`.
    """

    _absorber: "Absorber | None" = None
    levels: Sequence[Levels] = ()
    """Each effect's levels."""
    shares: Sequence[DoubleDouble] = ()
    """Each effect's share of each of the layout's columns: levels by columns."""

    def __bool__(self) -> bool:
        return self._absorber is not None

    @property
    def absorber(self) -> "Absorber":
        """The solver, for a model that has effects."""
        assert self._absorber
        return self._absorber

    @property
    def sizes(self) -> list[int]:
        """The number of dummies of each effect."""
        return self.absorber.sizes if self else []

    @property
    def rank(self) -> int:
        return self.absorber.rank if self else 0

    @property
    def rank_is_exact(self) -> bool:
        return not self or self.absorber.rank_is_exact

    def reweighted(self, weights: Vector | None) -> "Absorbed":
        """Return the same dummies under other weights of their cells, without the columns' shares."""
        return Absorbed(type(self.absorber)(self.absorber.codes, self.sizes, weights), self.levels)

    def factorise(self) -> None:
        """Prepare for `leverage` and `coordinates` once, and not on every thread. Past their limit, refuse."""
        if self:
            self.leverage([codes[:1] for codes in self.absorber.codes])

    def leverage(self, rows: Sequence[Codes]) -> Vector | float:
        """Return d'(D'WD)⁻d for each row d."""
        return self.absorber.leverage(rows) if self else 0.0

    def coordinates(self, rows: Sequence[Codes]) -> "Coordinates":
        """Return these rows of a matrix U with UU' = D(D'WD)⁻D'."""
        return self.absorber.coordinates(rows)

    def identified(self, rows: Sequence[Codes]) -> Mask | np.bool_:
        """Say for each row whether the data determine the sum of its effects."""
        return self.absorber.identified(rows) if len(self.levels) > 1 else np.True_

    def project(self, products: DoubleDouble, sums: Sequence[DoubleDouble]) -> DoubleDouble:
        """Return the cross-products of Z less its effects, from Z'WZ and each effect's D'WZ."""
        return self.absorber.project(products, sums)[0] if self else products

    def solve(self, sums: Sequence[Matrix | DoubleDouble], lengths: Vector) -> list[Matrix]:
        """Return effects A with D'WDA = D'WZ, given each effect's D'WZ and the lengths of Z's columns."""
        return self.absorber.solve(sums, lengths) if self else []
