"""A model's absorbed effects, as all later stages see them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from betahat.absorb import Absorber, Coordinates
from betahat.absorb.dummies import Dummies
from betahat.linalg.arrays import Codes, Mask, Matrix, Vector
from betahat.linalg.columns import Column, times
from betahat.linalg.doubledouble import DoubleDouble, rounded
from betahat.linalg.gram import cross_products
from betahat.linalg.group_sums import GroupSums
from betahat.linalg.numbering import number_codes
from betahat.linalg.products import matmul
from betahat.sources.labels import Levels


class DummySums:
    """Running sums D'WZ for `width` columns Z: for each set of dummies, a table of its levels by the columns."""

    def __init__(self, sizes: Sequence[int], width: int) -> None:
        self._tables = [GroupSums(size, width) for size in sizes]

    def add(self, rows: Dummies, columns: Sequence[Column | None], weights: Column | None = None) -> "DummySums":
        """Add some rows."""
        for table, (codes, variable) in zip(self._tables, rows.sets, strict=True):
            table.add(codes, columns, times(variable, weights))
        return self

    def total(self) -> list[DoubleDouble]:
        """Return the tables."""
        return [table.total() for table in self._tables]


@dataclass(frozen=True, eq=False)
class Absorbed:
    """The span of the dummies D. With no effects it is false, has rank 0 and projects nothing out.

    Rows are given by their `Points.dummies`. Sums D'WZ and effects A have a table for each of `Dummies.sets`.
    """

    _absorber: Absorber | None = None
    levels: Sequence[Levels] = ()
    """Each effect's levels."""
    shares: Sequence[DoubleDouble] = ()
    """Each set's share of each of the layout's columns: levels by columns."""

    def __bool__(self) -> bool:
        return self._absorber is not None

    @property
    def absorber(self) -> Absorber:
        """The solver, for a model that has effects."""
        assert self._absorber
        return self._absorber

    @property
    def sizes(self) -> list[int]:
        """The number of levels of each effect."""
        return self.absorber.sizes if self else []

    @property
    def set_sizes(self) -> list[int]:
        """The number of levels of each set of dummies."""
        return self.sizes

    @property
    def slope_counts(self) -> list[int]:
        """The slopes of each effect, over all its levels. One whose variable is constant in its level is none."""
        return [0] * len(self.sizes)

    @property
    def intercepts(self) -> list[bool]:
        """Whether each effect has intercepts."""
        return [True] * len(self.sizes)

    @property
    def spans_constant(self) -> bool:
        """Whether the effects take the place of the model's intercept."""
        return any(self.intercepts)

    @property
    def largest(self) -> int:
        """The effect whose `coordinates` are sparse."""
        return int(np.argmax(self.sizes))

    @property
    def dense_width(self) -> int:
        """The number of the other coordinates."""
        return self.rank - max(self.sizes, default=0)

    @property
    def rank(self) -> int:
        """The number of independent columns of D."""
        return self.absorber.rank if self else 0

    @property
    def rank_is_exact(self) -> bool:
        """If not, `rank` may be too high."""
        return not self or self.absorber.rank_is_exact

    @property
    def null_vectors(self) -> list[Matrix]:
        """Solutions of DA = 0, to which a row is orthogonal (within 1e-8) only if the data identify it."""
        return self.absorber._null_vectors if len(self.levels) > 1 else [np.zeros((n, 1)) for n in self.set_sizes]

    def effects_of(self, weights: DoubleDouble, precise: bool = True) -> list[DoubleDouble]:
        """Return each set's effects in some sums of the layout's columns, given a row of weights for each sum."""
        if precise:
            return [each @ weights.T for each in self.shares]
        return [DoubleDouble.of(matmul(each.high, weights.high.T)) for each in self.shares]

    @property
    def cancels(self) -> bool:
        """Whether intercepts and slopes cancel so far that float64 cannot add them up."""
        return False

    def afresh(self, rows: Dummies, columns: Matrix, weights: Vector) -> DoubleDouble:
        """Return the cross-products of columns, each a row of the matrix, less effects fitted on these rows alone.

        Weights may be zero, and levels absent.
        """
        if not len(used := np.flatnonzero(weights)):
            return DoubleDouble.zeros((len(columns),) * 2)
        listed, weights, rows = [None, *(each[used] for each in columns)], weights[used], rows[used]
        products = cross_products(listed, len(used), weights)
        if self:
            codes, present = zip(*map(number_codes, rows.codes, self.sizes), strict=True)
            sums = DummySums(list(map(len, present)), len(listed)).add(Dummies.plain(codes), listed, weights).total()
            products = Absorber(codes, list(map(len, present)), weights).project(products, sums)[0]
        return products[1:, 1:]

    def reweighted(self, weights: Vector | None) -> "Absorbed":
        """Return the same dummies under other weights of their cells, without the columns' shares."""
        return Absorbed(type(self.absorber)(self.absorber.codes, self.sizes, weights), self.levels)

    def factorise(self) -> None:
        """Prepare for `leverage` and `coordinates` once, and not on every thread. Past their limit, refuse."""
        if self:
            self.leverage([codes[:1] for codes in self.absorber.codes])

    def leverage(self, rows: Dummies | Sequence[Codes]) -> Vector | float:
        """Return d'(D'WD)⁻d for each row d."""
        return self.absorber.leverage(getattr(rows, "codes", rows)) if self else 0.0

    def coordinates(self, rows: Dummies | Sequence[Codes]) -> Coordinates:
        """Return these rows of a matrix U with UU' = D(D'WD)⁻D'."""
        return self.absorber.coordinates(getattr(rows, "codes", rows))

    def identified(self, rows: Dummies | Sequence[Codes]) -> Mask | np.bool_:
        """Say for each row whether the data determine the sum of its effects."""
        return self.absorber.identified(getattr(rows, "codes", rows)) if len(self.levels) > 1 else np.True_

    def sums(self, width: int) -> DummySums:
        """Return empty sums D'WZ, to which rows of `width` columns can be added."""
        return DummySums(self.set_sizes, width)

    def project(self, products: DoubleDouble, sums: Sequence[DoubleDouble]) -> DoubleDouble:
        """Return the cross-products of Z less its effects, from Z'WZ and D'WZ. Z's first column is the constant."""
        return self.absorber.project(products, sums)[0] if self else products

    def solve(self, sums: Sequence[Matrix | DoubleDouble], lengths: Vector) -> list[Matrix]:
        """Return effects A with D'WDA = D'WZ, given D'WZ and the lengths of Z's columns."""
        return self.absorber.solve(sums, lengths) if self else []

    def residuals(self, rows: Dummies, columns: Matrix, weights: Vector | None) -> Matrix:
        """Return columns, each a row of the matrix with a value for every fitted row, less their effects."""
        lengths = np.sqrt((np.square(columns) * (1.0 if weights is None else weights)).sum(axis=1))
        effects = self.solve(self.sums(len(columns)).add(rows, list(columns), weights).total(), lengths)
        for (codes, variable), each in zip(rows.sets, effects, strict=True):
            columns = columns - each[codes].T * (1.0 if variable is None else rounded(variable))
        return columns
