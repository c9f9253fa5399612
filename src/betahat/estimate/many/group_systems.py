"""Every group's normal equations, summed in one reduction over the rows."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from operator import add
from typing import NamedTuple

import numpy as np

from betahat.design.rows import Rows
from betahat.design.sample import SampleCounts
from betahat.design.specification import Specification
from betahat.errors import LimitError
from betahat.estimate.many.estimates import references
from betahat.estimate.many.expansion import (
    Expansion,
    check_total_weights,
    factor_levels,
    in_working_units,
    magnitudes,
)
from betahat.estimate.many.grouping import GroupStates, groups_of, learn_by_group, used_codes
from betahat.lanes.elimination import Systems, eliminate
from betahat.lanes.residuals import residualise
from betahat.lanes.sums import group_products, row_starts
from betahat.linalg.arrays import Codes, Indices, Mask, Matrix, Vector
from betahat.linalg.columns import Column
from betahat.linalg.doubledouble import DoubleDouble
from betahat.sources.base import Batch, Reader, Sums
from betahat.sources.labels import Levels
from betahat.sources.level_sums import LevelSums

MAX_SUMS = 200_000_000
"""Groups times the cross-products of each. One takes 16 bytes, and three times that while batches are merged."""


_SEEN, _USED, _LOG_WEIGHTS, _REFERENCES = range(4)  # the tallies that follow a group's cross-products


class Piece(NamedTuple):
    """Some of a batch's used rows: which they are, their groups, and their columns in working units."""

    chosen: Indices | slice
    codes: Codes
    columns: list[Column | None]
    weights: Vector | None


@dataclass(frozen=True, eq=False)
class Groups:
    """Some groups, and the working units of each: a column x is x · 2^-exponent - origin."""

    expansion: Expansion
    states: GroupStates
    levels: Levels
    exponents: Indices | None = None
    origins: DoubleDouble | None = None

    def take(self, places: Indices) -> "Groups":
        exponents = None if self.exponents is None else self.exponents[places]
        origins = None if self.origins is None else self.origins[places]
        return replace(self, levels=self.levels.take(places), exponents=exponents, origins=origins)

    def rows(self, batch: Batch) -> Rows:
        return self.states.rows(self.expansion.design, batch)

    def pieces(self, rows: Rows) -> Iterator[Piece]:
        """Yield the rows that are in these groups, in at least one piece."""
        codes = used_codes(groups_of(rows.batch, self.expansion.design.specification.keys).among(self.levels), rows)
        inside = None if codes.min(initial=0) >= 0 else np.flatnonzero(codes >= 0)
        for span in self.expansion.spans(len(codes if inside is None else inside)):
            chosen = span if inside is None else inside[span]
            own = codes[chosen]
            exponents = None if self.exponents is None else self.exponents[own]
            origins = None if self.origins is None else self.origins[own]
            columns = in_working_units(self.expansion.values(rows, chosen), exponents, origins)
            yield Piece(chosen, own, columns, None if rows.weights is None else rows.weights[chosen])

    def products(self, squares: DoubleDouble | None, batch: Batch) -> DoubleDouble:
        """Return each group's cross-products: of its columns, or of their residuals by the squares given."""

        def of(piece: Piece) -> DoubleDouble:
            left = None if squares is None else residualise(squares, piece.codes, piece.columns)
            columns = piece.columns if left is None else [left[j].each(np.ascontiguousarray) for j in range(len(left))]
            return group_products(piece.codes, len(self.levels), columns, piece.weights)

        return reduce(add, map(of, self.pieces(self.rows(batch))))

    def largest(self, batch: Batch) -> "_Largest":
        sizes = np.zeros((self.expansion.columns.size, len(self.levels)))
        for piece in self.pieces(self.rows(batch)):
            for row, column in zip(sizes, piece.columns, strict=True):
                np.maximum.at(row, piece.codes, magnitudes(column))
        return _Largest(sizes.T)


@dataclass(frozen=True, slots=True, eq=False)
class _Largest:
    sizes: Matrix

    def __add__(self, other: "_Largest") -> "_Largest":
        return _Largest(np.maximum(self.sizes, other.sizes))


@dataclass(frozen=True, slots=True, eq=False)
class _Pile:
    """Tables that merge only with one of like size, so that a batch of few groups does not pay for all the others."""

    tables: tuple[LevelSums, ...]

    def __add__(self, later: "_Pile") -> "_Pile":
        tables = [*self.tables, *later.tables]
        while len(tables) > 1 and 2 * len(tables[-1].levels) >= len(tables[-2].levels):
            tables[-2:] = [tables[-2] + tables[-1]]
            _check_size(*tables[-1].sums.shape)
        return _Pile(tuple(tables))


def _check_size(groups: int, entries: int) -> None:
    if groups * entries > MAX_SUMS:
        raise LimitError(
            f"{groups:,} groups with {entries:,} sums each are past the limit of {MAX_SUMS:,} sums. "
            "Fit the groups in several calls, or use fewer terms."
        )


def _summarise(expansion: Expansion, states: GroupStates, batch: Batch) -> Sums:
    specification, rows = expansion.design.specification, states.rows(expansion.design, batch)
    labels = groups_of(batch, specification.keys)
    count, codes = len(labels.levels), used_codes(labels.codes, rows)
    first, at_references = int(row_starts(expansion.columns.size)[-1]), expansion.at_references(rows)
    spare = _REFERENCES + len(at_references)
    _check_size(count, first + spare)

    def of(span: slice) -> DoubleDouble:
        weights = None if rows.weights is None else rows.weights[span]
        return group_products(codes[span], count, expansion.values(rows, span), weights, spare)

    sums = reduce(add, map(of, expansion.spans(rows.size)))
    tallies = sums.high[:, first:]
    tallies[:, _USED] = used = np.bincount(codes, minlength=count)
    tallies[:, _SEEN] = used if rows.index is None else np.bincount(labels.codes + 1, minlength=count + 1)[1:]
    if rows.weights is not None and not specification.frequency:
        tallies[:, _LOG_WEIGHTS] = np.bincount(codes, np.log(rows.weights), count)
    for k, inside in enumerate(at_references.values()):
        tallies[:, _REFERENCES + k] = np.bincount(codes[inside], minlength=count)
    return Sums((rows.sample, _Pile((LevelSums(labels.levels, sums),))))


@dataclass(frozen=True, eq=False)
class GroupSystems:
    """Every group's normal equations, in the order of `groups.levels`."""

    groups: Groups
    sample: SampleCounts
    sums: DoubleDouble
    refined: Indices
    """The groups whose residuals were summed again from their rows."""
    begun: DoubleDouble | None = None

    @staticmethod
    def of(specification: Specification, reader: Reader) -> "GroupSystems":
        design, states = learn_by_group(specification, reader)
        expansion = Expansion.of(design, factor_levels(specification, partial(states.rows, design), reader))
        sample, pile = reader.reduce(partial(_summarise, expansion, states))
        sample.require_rows(specification.weights)
        total = reduce(add, reversed(pile.tables))
        found = GroupSystems(Groups(expansion, states, total.levels), sample, total.sums, np.zeros(0, dtype=np.int64))
        check_total_weights(specification.weights, found.total_weight[found.rows > 0])
        return found

    @cached_property
    def _starts(self) -> Indices:
        return row_starts(self.groups.expansion.columns.size)

    def _tally(self, which: int) -> Vector:
        return np.ascontiguousarray(self.sums.high[:, self._starts[-1] + which])

    @cached_property
    def rows(self) -> Vector:
        return self._tally(_USED)

    @property
    def seen(self) -> Mask:
        """The groups that have a row, used or not."""
        return self._tally(_SEEN) > 0

    @property
    def log_weights(self) -> Vector:
        return self._tally(_LOG_WEIGHTS)

    @property
    def lacking(self) -> dict[str, Mask]:
        """The groups without each factor's reference level."""
        factors = references(self.groups.expansion.layout)
        return {name: self._tally(_REFERENCES + k) == 0 for k, name in enumerate(factors)}

    def diagonal(self, j: Indices) -> Matrix:
        return self.sums.high.take(self._starts[j] + j, axis=1)

    def size_of(self, j: int) -> float:
        """Return a column's root mean square in the group where that is largest."""
        used = self.rows > 0
        return float(np.sqrt(np.max(self.diagonal(np.array([j]))[used, 0] / self.total_weight[used])))

    @property
    def total_weight(self) -> Vector:
        return self.groups.expansion.total_weights(self.sums)

    def systems(self, places: Indices | slice, begun: DoubleDouble | None = None) -> Systems:
        origins, size = self.groups.origins, self.groups.expansion.columns.size
        origins = DoubleDouble.zeros((0, size)) if origins is None else origins[places]
        return Systems(self.sums[places], origins, self.rows[places], begun)

    @cached_property
    def squares(self) -> DoubleDouble:
        """Each group's finished elimination, from which its rows' residuals follow."""
        columns = self.groups.expansion.columns
        squares = eliminate(columns, self.systems(slice(None)))
        if len(self.refined):
            squares[self.refined] = eliminate(columns, self.systems(self.refined, self.begun))
        return squares

    def amended(self, groups: Groups, places: Indices, reader: Reader) -> "GroupSystems":
        """Sum some groups again, in new working units."""
        self.sums[places, : self._starts[-1]] = reader.reduce(partial(groups.take(places).products, None))
        return replace(self, groups=groups)
