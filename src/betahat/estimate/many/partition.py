"""Rows split into groups by some key columns, and read once for all the groups."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import copy
from functools import partial
from itertools import pairwise
from operator import attrgetter
from typing import NamedTuple

import numpy as np
import polars as pl

from betahat.caching import cached_property
from betahat.design.rows import Design
from betahat.estimate.many.parts import Part, PartRows, Parts, has_columns, taken
from betahat.lanes.sums import sorted_positions
from betahat.linalg.arrays import Codes, Indices
from betahat.linalg.doubledouble import DoubleDouble
from betahat.linalg.numbering import counted
from betahat.sources.base import Batch, Request, Source, Sums
from betahat.sources.held import joined_batches
from betahat.sources.label_codes import gathered
from betahat.sources.labels import Labels, Levels, Values, combine_incomplete
from betahat.sources.level_sums import LevelSums
from betahat.sources.numbers import Kind, as_shown

HELD_VALUES = 1 << 27
"""Values that are held at a time: 1 GB. More are read in rounds, each of whole groups."""


def groups_of(batch: Batch, by: Sequence[str]) -> Labels:
    """Label every row of a batch by its keys together. A row that lacks one has no label."""
    return combine_incomplete([batch.labels[name] for name in by])


def group_sizes(design: Design, batch: Batch, groups: Labels) -> LevelSums:
    """Count each group's rows that meet the design's condition, whether or not they can be used."""
    codes = groups.codes if (chosen := design.selected(batch)) is None else groups.codes[chosen]
    sizes = counted(codes + 1, len(groups.levels) + 1)[1:, None]
    return LevelSums(groups.levels, DoubleDouble.of(sizes.astype(np.float64)))


def ranks(levels: Levels) -> Codes:
    """Return each level's position in the order of a factor's levels."""
    assert isinstance(levels, Values)
    found = np.empty(len(levels), dtype=np.int32)
    found[levels.order()] = np.arange(len(levels))
    return found


def key_column(labels: Labels, kind: Kind) -> pl.Series:
    """Return labels for a table of results."""
    values = as_shown(labels.levels.shown()[0], kind)
    if labels.codes.min(initial=0) >= 0:
        return gathered(values, labels.codes)
    return values.gather(pl.Series(labels.codes).replace(-1, None))


class _Round(NamedTuple):
    """The rows of some consecutive groups. Group k's are `order[starts[k]:starts[k + 1]]`, counting from the first."""

    groups: range
    batch: Batch
    positions: Indices
    order: Indices
    starts: Indices


class Partition(Parts):
    """The groups that have a row, ordered by the first key, then the second and so on."""

    def __init__(self, source: Source, by: Sequence[str], sizes: LevelSums, request: Request) -> None:
        """`request` has the columns that the groups' fits will read."""
        order = sizes.levels.order()
        order = order[sizes.sums.high[order, 0] > 0]
        self.source, self.by, self.levels = source, tuple(by), sizes.levels.take(order)
        self._ends, self._request = np.cumsum(sizes.sums.high[order, 0]), request | Request(labels=self.by)
        self._round: _Round | None = None

    def over(self, source: Source, request: Request) -> "Partition":
        """Return the same groups in other rows, which are held all at once."""
        other = copy(self)
        other.source, other._request, other._round = source, request | Request(labels=self.by), None
        other._ends = np.ones(len(self))
        return other

    @cached_property
    def keys(self) -> Mapping[str, pl.Series]:  # type: ignore[override]
        """Each group's label in each of the `by` columns."""
        pairs = zip(self.by, self.levels.by_column(), strict=True)
        return {name: key_column(labels, self.source.kind(name)) for name, labels in pairs}

    def __len__(self) -> int:
        return len(self.levels)

    def part(self, k: int) -> Source:
        return Part(self.source, partial(self._read, k))

    def positions(self, k: int) -> Indices:
        """Return the indices of a group's rows in the input."""
        return self._read(k, Request()).positions

    def count_rows(self) -> int:
        """Return the number of input rows, which takes a pass."""
        return sum(self.source.open(Request(labels=self.by)).map(attrgetter("rows")))

    def release(self) -> None:
        self._round = None

    def stretches(self, rows: int, largest: int) -> Iterator[tuple[Indices, Indices, Callable[[], Batch]]]:
        """Yield the groups of up to the `largest` size, about so many rows at a time.

        With their numbers come their sizes, and a function that takes their rows.
        """
        first = 0
        while first < len(self):
            held = self._round_with(first, Request())
            sizes = np.diff(held.starts)
            small = np.flatnonzero(sizes <= largest)
            order = held.order if len(small) == len(sizes) else held.order[np.repeat(sizes <= largest, sizes)]
            starts = np.append(0, np.cumsum(sizes[small]))
            for a, b in pairwise([*np.flatnonzero(np.diff(starts[:-1] // rows, prepend=-1)), len(small)]):
                yield first + small[a:b], sizes[small[a:b]], partial(taken, held.batch, order[starts[a] : starts[b]])
            first = held.groups.stop

    def _round_with(self, k: int, request: Request) -> _Round:
        if self._round is None or k not in self._round.groups or not has_columns(self._round.batch, request):
            self._request |= request
            self._round = self._load(k)
        return self._round

    def _read(self, k: int, request: Request) -> PartRows:
        held = self._round_with(k, request)
        rows = held.order[slice(*held.starts[k - held.groups.start :][:2])]
        return PartRows(held.batch, rows, held.positions[rows])

    def _load(self, k: int) -> _Round:
        self.release()
        rounds = (self._ends - 1) * sum(map(len, self._request)) // HELD_VALUES
        groups = range(*np.searchsorted(rounds, [rounds[k], rounds[k] + 1]))
        wanted = partial(_members, self.by, self.levels.take(np.array(groups)))
        batches, rows, codes, sizes = zip(*self.source.open(self._request).map(wanted), strict=True)
        positions = np.concatenate(list(map(np.add, rows, np.cumsum([0, *sizes]))))
        order, ends = by_code(np.concatenate(codes), len(groups))
        return _Round(groups, joined_batches(batches), positions, order, np.append(0, ends))


def count_groups(design: Design, batch: Batch) -> Sums:
    """Return a batch's sample, and the sizes of its groups by the design's keys."""
    groups = groups_of(batch, design.specification.keys)
    return Sums((design.rows(batch).sample, group_sizes(design, batch, groups)))


def _members(by: Sequence[str], groups: Levels, batch: Batch) -> tuple[Batch, Indices, Codes, int]:
    """Return a batch's rows in some groups, their indices in it and their groups, and its number of rows.

    They are sorted by group now, while the batch is in the cache and on its own thread.
    """
    codes = groups_of(batch, by).among(groups)
    rows = by_code(codes, len(groups))[0]
    return taken(batch, rows), rows, codes.take(rows), batch.rows


def by_code(codes: Codes, count: int) -> tuple[Indices, Indices]:
    """Return the rows that have a code, in its order and otherwise in their own, and where each code's end."""
    positions, ends = sorted_positions(codes + np.int32(1), count + 1)
    rows = np.empty_like(positions)
    rows[positions] = np.arange(len(rows))
    return rows[ends[0] :], ends[1:] - ends[0]
