"""A view of a source with its lagged columns added.

The lagged columns are held in memory, in slots by unit and period. Each batch looks its rows up by their own labels,
so the rows may come in any order, and from any file or worker.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from betahat.design.periods import Calendar, periods_of
from betahat.design.specification import Specification, presence
from betahat.errors import DataError
from betahat.formula import Lagged
from betahat.frozen import frozen
from betahat.linalg.arrays import Indices, Mask
from betahat.linalg.columns import Column
from betahat.linalg.doubledouble import DoubleDouble
from betahat.messages import Message, Note, option
from betahat.sources.base import Batch, Reader, Request, Result, Source
from betahat.sources.held import Held
from betahat.sources.labels import Labels, Levels
from betahat.sources.numbers import Kind
from betahat.sources.summation import add_up
from betahat.sources.views import Extended, Mapped, SourceView

_SLOTS_PER_ROW = 4  # up to which every period of every unit has a slot, and beyond which slots are searched for
_BATCH_VALUES = 1 << 23  # added to a batch at once
_FEW = 0.05  # of rows within the lags of the one before, below which dates were not meant to be counted so finely
_REMEDY = "Lag fewer columns, or compute the lags beforehand."


def with_lags(source: Source, specifications: Sequence[Specification]) -> tuple[Source, list[Specification]]:
    """Return one view for models that share a time and a panel, and the models with the calendar that it found."""
    if not (lagging := [each for each in specifications if each.has_lags]):
        return source, list(specifications)
    view = _LagView(without_lags(source), lagging, None)
    return view, [replace(each, calendar=view.slots.calendar) if each.has_lags else each for each in specifications]


def for_new_rows(source: Source, specification: Specification) -> tuple[Source, Specification]:
    """Prepare to apply a model to other data. Their lags count the fit's periods, and their short floats stay so."""
    under = source
    while isinstance(under, SourceView) and not isinstance(under, _LagView):
        under = under.source
    is_given = isinstance(under, _LagView) or all(lag.name in source.names for lag in specification.lags)
    if not is_given:  # as they are in the fit's own rows, and in a table with columns such as `l(x, 1)`
        source = _LagView(source, [specification], specification.calendar)
    return source, specification.with_short_floats_of(source)


def without_lags(source: Source) -> Source:
    """Return the data under a view that `with_lags` made."""
    return source.source if isinstance(source, _LagView) else source


@frozen
class _Slots:
    """Numbers each unit's periods in turn, with `margin` empty slots between units, so that a lag is a subtraction."""

    time: str
    panel: tuple[str, ...]
    calendar: Calendar
    times: Levels
    periods: Indices
    units: Levels | None
    margin: int
    occupied: Indices | None = None
    """In a sparse panel, the slots that have rows, in order. Only those are stored."""

    @property
    def stride(self) -> int:
        return int(self.periods.max(initial=0)) + 1 + self.margin

    @property
    def size(self) -> int:
        if self.occupied is not None:
            return len(self.occupied) + 1
        return 2 * self.margin + 1 + self.stride * (1 if self.units is None else len(self.units))

    def of(self, batch: Batch) -> Indices:
        """Return each row's slot. That of a row without a time or a unit is `margin`, which has no neighbours."""
        rows = _complete(batch, (self.time, *self.panel))
        times = batch.combined([self.time], rows).among(self.times)
        units = times[:1] * 0 if self.units is None else batch.combined(self.panel, rows).among(self.units)
        if min(times.min(initial=0), units.min(initial=0)) < 0:
            raise DataError("The data have changed since their lags were taken. Fit again, or restore the data.")
        slots = (self.periods + 2 * self.margin + 1).take(times)
        slots += units.astype(np.int64) * self.stride
        return slots if rows is None else _placed(slots, rows, batch.rows, self.margin)

    def stored(self, slots: Indices) -> Indices:
        """Return where slots are stored. In a sparse panel, all the empty ones share the last place."""
        if self.occupied is None:
            return slots
        indices = np.searchsorted(self.occupied, slots)
        return np.where(self.occupied.take(indices, mode="clip") == slots, indices, len(self.occupied))


def _complete(batch: Batch, names: Iterable[str]) -> Indices | None:
    """Return the rows that have all of these labels, or None if every row does."""
    present = [codes >= 0 for name in names if (codes := batch.labels[name].codes).min(initial=0) < 0]
    return np.flatnonzero(np.all(present, axis=0)) if present else None


def _placed(values: Any, indices: Indices, size: int, otherwise: float) -> Any:
    placed = np.full(size, otherwise, dtype=values.dtype)
    placed[indices] = values
    return placed


def _number_slots(batch: Batch, time: str, panel: tuple[str, ...], margin: int, calendar: Calendar | None) -> _Slots:
    rows = _complete(batch, (time, *panel))
    times, units = batch.combined([time], rows).used(), batch.combined(panel, rows) if panel else None
    periods, calendar = periods_of(time, times, units.codes if units else None, calendar)
    distinct, indices = np.unique(periods, return_inverse=True)
    periods = np.cumsum(np.minimum(np.diff(distinct, prepend=0), margin + 1))[indices]  # no lag spans a longer gap
    slots = _Slots(time, panel, calendar, times.levels, periods, units.levels if units else None, margin)
    is_sparse = len(periods) and slots.size > _SLOTS_PER_ROW * batch.rows
    return replace(slots, occupied=np.unique(slots.of(batch))) if is_sparse else slots


class _LagView(SourceView):
    def __init__(self, source: Source, specifications: Sequence[Specification], calendar: Calendar | None) -> None:
        super().__init__(source)
        self.lags = {lag.name: lag for each in specifications for lag in each.lags}
        self.reaches = {presence(lag.periods): lag.periods for lag in self.lags.values()}
        self.numbers: dict[tuple[str, Kind], Column] = {}
        self.labels: dict[str, Labels] = {}
        time, panel = specifications[0].time, specifications[0].panel
        assert time is not None
        self.keys = Request(labels=(time, *panel))
        wanted = Request.union([self._origins(each.request) for each in specifications])
        source.kinds([*wanted.names, *self.keys.labels])
        batch = Held.read(source, wanted | self.keys, _REMEDY).batch
        self.slots = _number_slots(batch, time, panel, max(abs(lag.periods) for lag in self.lags.values()), calendar)
        own = self.slots.of(batch)
        self.present = self._stored(np.ones(batch.rows, dtype=np.bool_), self.slots.stored(own), False)
        if np.count_nonzero(self.present) < np.count_nonzero(own != self.slots.margin):
            raise _repeated(batch, own, self.slots)
        if calendar is None and self.slots.calendar.unit not in ("number", "year"):
            _refuse_short_periods(self.slots, self.present)
        self._hold(wanted, batch, own)

    def kind(self, name: str) -> Kind:
        if name in self.reaches:
            return "float"
        return self.source.kind(self.lags[name].column if name in self.lags else name)

    @property
    def notes(self) -> tuple[str, ...]:
        slots = self.slots
        if slots.calendar == Calendar("number"):
            return self.source.notes
        return (*self.source.notes, Note(f"One lag is {slots.calendar} in {slots.time}.", topic="lags"))

    def time_zone(self, name: str) -> str | None:
        return self.source.time_zone(self.lags[name].column if name in self.lags else name)

    def open(self, request: Request) -> Reader:
        wanted = self._origins(request)
        new = Request(
            tuple(each for each in wanted.numbers if each not in self.numbers),
            tuple(name for name in wanted.labels if name not in self.labels),
        )
        if new != Request():
            batch = Held.read(self.source, new | self.keys, _REMEDY).batch
            self._hold(new, batch, self.slots.of(batch))
        lookup = _Lookup(
            self.slots,
            {lag: self.numbers[lag.column, kind] for name, kind in request.numbers if (lag := self.lags.get(name))},
            {lag: self.labels[lag.column] for name in request.labels if (lag := self.lags.get(name))},
            {name: self.reaches[name] for name, _ in request.numbers if name in self.reaches},
            self.present,
        )
        own = request.without({*self.lags, *self.reaches})
        return self.source.open(request) if own == request else _LagReader(self.source.open(own | self.keys), lookup)

    def _origins(self, request: Request) -> Request:
        """Return the columns of the data whose lags are requested."""
        numbers = {self.lags[name].column: kind for name, kind in request.numbers if name in self.lags}
        labels = dict.fromkeys(self.lags[name].column for name in request.labels if name in self.lags)
        return Request(tuple(numbers.items()), tuple(labels))

    def _hold(self, request: Request, batch: Batch, slots: Indices) -> None:
        indices = self.slots.stored(slots)
        for name, kind in request.numbers:
            values = batch.numbers[name]
            if isinstance(values, DoubleDouble):
                self.numbers[name, kind] = values.each(lambda part: self._stored(part, indices, np.nan))
            else:
                self.numbers[name, kind] = self._stored(values, indices, np.nan)
        for name in request.labels:
            self.labels[name] = Labels(self._stored(batch.labels[name].codes, indices, -1), batch.labels[name].levels)

    def _stored(self, values: Any, indices: Indices, empty: float) -> Any:
        stored = _placed(values, indices, self.slots.size, empty)
        stored[self.slots.stored(np.array([self.slots.margin]))] = empty  # where rows without a time or unit went
        return stored


def _refuse_short_periods(slots: _Slots, present: Mask) -> None:
    """Refuse dates whose period is set by a few rows, as where one firm changed its fiscal year."""
    occupied = np.flatnonzero(present) if slots.occupied is None else slots.occupied[present[:-1]]
    same_unit = np.diff((occupied - 2 * slots.margin - 1) // slots.stride) == 0
    pairs, near = np.count_nonzero(same_unit), np.count_nonzero(np.diff(occupied) <= slots.margin)
    if near < _FEW * pairs:
        raise DataError(
            f"The dates in {slots.time!r} are counted in periods of {slots.calendar}, since longer ones do not fit "
            f"every row. But only {near:,} of {pairs:,} rows then lie within the lags of their unit's previous row. "
            "Give ",
            option("time"),
            " a column that numbers the periods you mean, such as the fiscal year.",
        )


def _repeated(batch: Batch, own: Indices, slots: _Slots) -> DataError:
    distinct, first, counts = np.unique(own, return_index=True, return_counts=True)
    row = first[(counts > 1) & (distinct != slots.margin)].min()
    columns = {name: batch.labels[name] for name in (*slots.panel, slots.time)}
    shared = [f"{name} = {each.levels.shown()[0][int(each.codes[row])]}" for name, each in columns.items()]
    is_coarse = slots.calendar.unit not in ("number", "nanosecond", "day")
    return DataError(
        f"Lags need one row for each {'unit and ' * bool(slots.panel)}period, but several have {' and '.join(shared)}",
        f", or lie in its {slots.calendar.unit}. " if is_coarse else ". ",
        "Remove or combine the repeats."
        if slots.panel
        else Message("In a panel, name the units with ", option("panel"), "."),
    )


@frozen
class _Lookup:
    """Adds the lagged columns to a batch. It holds only those that one request reads, as it may travel to workers."""

    slots: _Slots
    numbers: Mapping[Lagged, Column]
    labels: Mapping[Lagged, Labels]
    reaches: Mapping[str, int]
    present: Mask

    def __call__(self, batch: Batch) -> Batch:
        numbers, labels = batch.remembered("lags", self, lambda: self._columns(batch))
        return Extended(batch.rows, batch.numbers | numbers, batch.labels | labels, batch)

    def each(self, function: Callable[[Batch], Result], batch: Batch) -> Iterator[Result]:
        """Yield a function of the batch with its lags; or, if they are many, of each of its pieces."""
        size = max(1, _BATCH_VALUES // (len(self.numbers) + len(self.labels) + len(self.reaches)))
        if batch.rows <= size:
            yield function(self(batch))
            return
        for start in range(0, batch.rows, size):
            yield function(self(batch[start : start + size]))

    def _columns(self, batch: Batch) -> tuple[dict[str, Column], dict[str, Labels]]:
        own = self.slots.of(batch)
        numbers: dict[str, Column] = {}
        labels: dict[str, Labels] = {}
        unplaced = own == self.slots.margin  # such a row has a missing value, and is counted with those
        for periods in {*(lag.periods for lag in (*self.numbers, *self.labels)), *self.reaches.values()}:
            indices = self.slots.stored(own - periods)
            numbers |= {lag.name: each[indices] for lag, each in self.numbers.items() if lag.periods == periods}
            labels |= {lag.name: each[indices] for lag, each in self.labels.items() if lag.periods == periods}
            if presence(periods) in self.reaches:
                numbers[presence(periods)] = (self.present.take(indices) | unplaced).astype(np.float64)
        return numbers, labels


@frozen
class _LagReader(Mapped):
    change: _Lookup

    def map(self, function: Callable[[Batch], Result]) -> Iterator[Result]:
        return chain.from_iterable(self.reader.map(partial(_gathered, list, self.change, function)))

    def reduce(self, function: Callable[[Batch], Result]) -> Result:
        total: Result = self.reader.reduce(partial(_gathered, add_up, self.change, function))
        return total


def _gathered(
    gather: Callable[[Iterator[Any]], Any], lookup: _Lookup, function: Callable[[Batch], Any], batch: Batch
) -> Any:
    return gather(lookup.each(function, batch))
