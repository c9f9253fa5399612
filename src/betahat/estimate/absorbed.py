"""A model's absorbed effects, as all later stages see them."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from betahat.absorb import Absorber, Coordinates, identification
from betahat.absorb.basis import Variables, gram_of
from betahat.absorb.dummies import CellBatch, Dummies, DummySums
from betahat.absorb.graph import peel
from betahat.absorb.sampling import RowChoice, SampleDummies
from betahat.caching import cached_property
from betahat.linalg.arrays import Codes, Indices, Mask, Matrix, Vector
from betahat.linalg.doubledouble import DoubleDouble
from betahat.linalg.numbering import number_codes
from betahat.linalg.products import matmul
from betahat.linalg.threads import together
from betahat.sources.labels import Levels

_ROUGH_ENOUGH = 1e3  # the cancellation up to which float64 keeps thirteen digits


class Absorbed:
    """The span of the dummies D. With no effects it is false, has rank 0 and projects nothing out.

    Rows are given by their `Points.dummies`. Sums D'WZ and effects A have a table for each of `Dummies.sets`.
    """

    def __init__(
        self, absorber: Absorber | None = None, levels: Sequence[Levels] = (), shares: Sequence[DoubleDouble] = ()
    ) -> None:
        self._given, self._shares = absorber, shares
        self._bases = absorber.bases if absorber else ()
        self.levels = levels
        """Each effect's levels."""
        self.sizes = [each.size for each in self._bases]
        """The number of those."""
        self.variables: Sequence[Variables] = [each.variables for each in self._bases]
        """What each effect has in a level."""

    def __bool__(self) -> bool:
        return bool(self.sizes)

    @property
    def has_sums(self) -> bool:
        """Whether the cells and the sums by level are at hand, as they are unless a model was saved without them."""
        return True

    @property
    def shares(self) -> Sequence[DoubleDouble]:
        """Each set's share of each of the layout's columns: levels by columns."""
        return self._shares

    @property
    def _absorber(self) -> Absorber:
        assert self._given
        return self._given

    @property
    def set_sizes(self) -> list[int]:
        """The number of levels of each set of dummies."""
        return [size for size, own in zip(self.sizes, self.variables, strict=True) for _ in range(own.width)]

    @property
    def intercepts(self) -> list[bool]:
        """Whether each effect has intercepts."""
        return [each.intercept for each in self.variables]

    @property
    def spans_constant(self) -> bool:
        """Whether the effects take the place of the model's intercept."""
        return any(self.intercepts)

    @cached_property
    def estimated(self) -> list[Mask]:
        """For each set of slopes, the levels that have one: those in which its variable varies on its own."""
        return [kept for basis in self._bases for kept in basis.kept[int(basis.variables.intercept) :]]

    @property
    def slope_counts(self) -> list[int]:
        """The slopes that each effect has, over all its levels."""
        counts = (int(np.count_nonzero(each)) for each in self.estimated)
        return [sum(next(counts) for _ in own.slopes) for own in self.variables]

    @cached_property
    def rank(self) -> int:
        """The number of independent columns of D."""
        return self._absorber.rank if self else 0

    @property
    def largest(self) -> int:
        """The effect whose `coordinates` are sparse."""
        return self._absorber.spanning[0]

    @property
    def dense_width(self) -> int:
        """The number of the other coordinates."""
        return self.rank - int(np.count_nonzero(self._bases[self.largest].kept)) if self else 0

    @cached_property
    def cancels(self) -> bool:
        """Whether intercepts and slopes cancel so far that float64 cannot add them up."""
        return any(each.cancellation > _ROUGH_ENOUGH for each in self._bases)

    @cached_property
    def noise(self) -> Vector | float:
        """The length of the error that the rounding of the slopes' variables leaves in each of the layout's columns."""
        errors = [
            np.sqrt(matmul(np.square(noise), np.square(table.high)))
            for basis, tables in zip(self._bases, self._absorber.by_effect(self.shares) if self else (), strict=True)
            for table, noise in list(zip(tables, basis.noise, strict=False))[int(basis.variables.intercept) :]
        ]
        return np.hypot.reduce(errors) if errors else 0.0

    @cached_property
    def components(self) -> list[Codes]:
        """For each effect, the connected component of each level. Intercepts in different ones cannot be compared."""
        return identification.components_of(self._absorber)

    @cached_property
    def null_vectors(self) -> list[Matrix]:
        """Solutions of DA = 0, to which a row is orthogonal (within 1e-8) only if the data identify it."""
        return identification.null_vectors(self._absorber) if self else []

    def identified(self, rows: Dummies) -> Mask | np.bool_:
        """Say for each row whether the data determine the sum of its effects."""
        return identification.identified(self.null_vectors, rows) if self else np.True_

    def effects_of(self, weights: DoubleDouble, precise: bool = True) -> list[DoubleDouble]:
        """Return each set's effects in some sums of the layout's columns, given a row of weights for each sum."""
        if precise:
            return [each @ weights.T for each in self.shares]
        rough = (matmul(each.high, weights.high.T) for each in self.shares)
        return [DoubleDouble(each, np.broadcast_to(0.0, each.shape)) for each in rough]

    def normalised(self, effects: Sequence[DoubleDouble]) -> list[DoubleDouble]:
        """Return the choice, among the effects of one sum that add up alike in every row, that users are shown."""
        return identification.normalised(self._absorber, effects)

    def factorise(self) -> None:
        """Prepare for `leverage` and `coordinates` once, and not on every thread. Past their limit, refuse."""
        if self:
            self._absorber.factorise()

    def leverage(self, rows: Dummies) -> Vector | float:
        """Return d'(D'WD)⁻d for each row d."""
        return self._absorber.leverage(rows) if self else 0.0

    def coordinates(self, rows: Dummies) -> Coordinates:
        """Return these rows of a matrix U with UU' = D(D'WD)⁻D'."""
        return self._absorber.coordinates(rows)

    def sums(self, width: int) -> DummySums:
        """Return empty sums D'WZ, to which rows of `width` columns can be added."""
        return DummySums(self.set_sizes, width)

    def project(self, products: DoubleDouble, sums: Sequence[DoubleDouble]) -> DoubleDouble:
        """Return the cross-products of Z less its effects, from Z'WZ and D'WZ. Z's first column is the constant."""
        return self._absorber.project(products, sums)[0] if self else products

    def solve_exactly(self, sums: Sequence[Matrix | DoubleDouble], lengths: Vector) -> list[DoubleDouble]:
        """Return effects A with D'WDA = D'WZ, given D'WZ and the lengths of Z's columns."""
        return self._absorber.solve(sums, lengths) if self else []

    def solve(self, sums: Sequence[Matrix | DoubleDouble], lengths: Vector) -> list[Matrix]:
        """As `solve_exactly`, in float64."""
        return [each.high for each in self.solve_exactly(sums, lengths)]

    def residuals(self, rows: Dummies, columns: Matrix, weights: Vector | None) -> Matrix:
        """Return columns, each a row of the matrix with a value for every fitted row, less their effects."""
        if not self:
            return columns
        lengths = np.sqrt((np.square(columns) * (1.0 if weights is None else weights)).sum(axis=1))
        effects = self.solve_exactly(self.sums(len(columns)).add(rows, list(columns), weights).total(), lengths)
        return columns - rows.dot(effects).high.T

    def of_columns(self, columns: Indices) -> "Absorbed":
        """Return the same effects for a layout that has only some of the columns."""
        shares = [each[:, columns].each(np.ascontiguousarray) for each in self.shares]
        return Absorbed(self._given, self.levels, shares)

    def on(self, rows: Dummies, weights: Vector | None) -> tuple["Absorbed", Dummies]:
        """Return the effects of just these rows, whose weights are positive, and the rows among their levels."""
        if not self:
            return self, rows
        codes, present = zip(
            *together(lambda each: number_codes(*each), zip(rows.codes, self.sizes, strict=True)), strict=True
        )
        cells = CellBatch(Dummies(codes, rows.variables), weights)
        return Absorbed(Absorber.of(cells, list(map(len, present)), self.variables)), cells.dummies

    def choose_rows(self, rows: int, comparisons: int, scale: int) -> RowChoice:
        """Return a way to sample the fitted rows that leaves about `scale` times so many beyond the effects' rank."""
        if self:
            return self._absorber.choose_rows(rows, comparisons, scale)
        return RowChoice((), min(rows, comparisons * scale), max(1, rows // (comparisons * scale)))

    def in_sample(self, rows: Dummies, size: int) -> tuple[Indices, SampleDummies]:
        """Return those of `size` rows that are not alone in a level, and their dummies."""
        if not self:
            return np.arange(size), SampleDummies.of((), (), rows, size)
        codes, present = zip(*map(number_codes, rows.codes, self.sizes), strict=True)
        kept = np.delete(np.arange(size), peel(codes, list(map(len, present)), None, self.intercepts)[0])
        return kept, SampleDummies.of(self._bases, self._absorber.spanning, rows[kept], len(kept))

    def grams(self, rows: Dummies) -> list[DoubleDouble]:
        """Return what `unweighted` needs from some rows. Those of several batches add."""
        return [gram_of(*each, None) for each in zip(rows.codes, self.sizes, rows.variables, strict=True)]

    def unweighted(self, grams: Sequence[DoubleDouble]) -> "Absorbed":
        """Return the same dummies with every row counted once, without the columns' shares."""
        if not self:
            return self
        batches = [each._replace(weights=each.counts) for each in self._absorber.batches]
        return Absorbed(Absorber.of_grams(grams, self.variables, batches), self.levels)

    def identifier(self) -> Callable[[Dummies], Mask]:
        """Return `identified` as a function that a worker can be sent without the cells."""
        return partial(identification.identified, self.null_vectors)

    @staticmethod
    def singletons(rows: Dummies, sizes: Sequence[int], counts: Vector | None) -> Codes:
        """Return the rows that go as singletons under effects without slopes, given any frequency weights."""
        return peel(rows.codes, sizes, None if counts is None else counts <= 1, [True] * len(sizes))[0]

    @staticmethod
    def of_intercepts(rows: Dummies, sizes: Sequence[int], weights: Vector | None) -> "Absorbed":
        """Return effects without slopes, on rows that have all their levels."""
        return Absorbed(Absorber.of(CellBatch(rows, weights), sizes, [Variables()] * len(sizes)))

    def block_ranks(self, blocks: Sequence[Codes], count: int) -> Vector:
        """Return the rank of each of `count` blocks of intercepts that share no row.

        `blocks` says for each effect which block each level is in.
        """
        largest, *others = (blocks[f] for f in self._absorber.spanning)
        independent = np.append(np.ones(len(largest)), ~self._absorber.redundancy.levels)
        return np.bincount(np.concatenate([largest, *others]), independent, count).astype(np.float64)

    def solve_blocks(self, sums: Sequence[DoubleDouble], count: int) -> list[DoubleDouble]:
        """As `solve_exactly`, for `count` such blocks in each of which Z has length one, as closely as each alone."""
        return self._absorber.solve(sums, np.full(sums[0].shape[1], np.sqrt(count)), count)
