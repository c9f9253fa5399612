"""A table's rows held in memory, with the window that ends at each."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import polars as pl

from betahat.caching import cached_property
from betahat.design.rows import Design
from betahat.errors import LimitError
from betahat.estimate.many.partition import key_column
from betahat.estimate.many.parts import Part, PartRows, Parts, has_columns
from betahat.estimate.many.spans import Spans, Window, spans_of
from betahat.estimate.passes import check_unchanged
from betahat.linalg.arrays import Indices, Mask
from betahat.linalg.scan import Fingerprint, scan
from betahat.messages import Note, option
from betahat.sources.base import Batch, Request, Source
from betahat.sources.held import Held

MAX_RESULTS = 400_000_000
"""Rows times columns of the design. Each takes about 45 bytes."""

MAX_SINGLES, MAX_SINGLE_ROWS = 50_000, 200_000_000
"""Windows that are fitted one at a time, and the rows in them all."""


class Windows(Parts):
    """Part k is the window that ends at input row k."""

    def __init__(self, source: Source, window: Window, design: Design, request: Request, columns: int) -> None:
        """`design` has the condition that rows must meet, and the models read `request` into at least `columns`."""
        self.source, self.window, self.design = source, window, design
        self._fitted = self._request = request | Request(labels=window.keys)
        if window.time is not None:
            window.check_time(source.kind(window.time))
        self.held = Held.read(source, self._request, "Fit some units at a time.", partial(_check_size, columns))
        self._rows, self._seen = self.batch.rows, self._fingerprint(self.batch)
        found = {name: key_column(self.batch.labels[name], source.kind(name)) for name in window.keys}
        self.times = found.get(window.time or "", pl.Series(np.arange(self._rows)))
        self.keys = {name: key for name, key in found.items() if name != source.time_index}  # results have the index

    @cached_property
    def held(self) -> Held:
        """The rows, read again if they were released, and refused if they have changed."""
        held = Held.read(self.source, self._request, "")
        check_unchanged(self._seen, self._fingerprint(held.batch), ordered=True)
        return held

    @property
    def batch(self) -> Batch:
        """All the rows."""
        return self.held.batch

    def _fingerprint(self, batch: Batch) -> Fingerprint:
        labels = [(batch.labels[name].codes, batch.labels[name].levels.hashes) for name in self._fitted.labels]
        return scan(batch.rows, [batch.numbers[name] for name, _ in self._fitted.numbers], labels).fingerprint

    @cached_property
    def spans(self) -> Spans:
        """Where each window starts and ends."""
        kind = self.source.kind(self.window.time) if self.window.time else None
        return spans_of(self.window, self.batch, kind, self.design.selected(self.batch))

    @cached_property
    def _indices(self) -> Indices:
        """Where each input row comes in `spans`, or -1 if its window gives no result."""
        indices, spans = np.full(self._rows, -1), self.spans
        wanted = np.flatnonzero(self.gives_result(spans.ends - spans.starts, spans.full))
        indices[spans.rows[wanted]] = wanted
        return indices

    def release(self) -> None:
        for name in ("held", "spans", "_indices"):
            vars(self).pop(name, None)

    def __len__(self) -> int:
        return self._rows

    def gives_result(self, rows: Indices, full: Mask) -> Mask:
        """Say which windows, of these many rows, get a regression."""
        return rows >= self.window.min_rows if self.window.min_rows else full & (rows > 0)

    def wanted(self) -> Indices:
        """Return the windows that would get a regression if all their rows were usable."""
        return np.flatnonzero(self._indices >= 0)

    def part(self, k: int) -> Source | None:
        return Part(self.source, partial(self._read, k)) if self._indices[k] >= 0 else None

    def _read(self, k: int, request: Request) -> PartRows:
        if not has_columns(self.batch, request):
            self._request |= request
            del self.held
        rows = self.spans.rows[self.spans.starts[self._indices[k]] : self.spans.ends[self._indices[k]]]
        return PartRows(self.batch, rows, rows)

    def check_size(self, columns: int) -> None:
        """Refuse windows whose sums, with so many columns, are past the limit."""
        _check_size(columns, self._rows)

    def can_afford(self, windows: Sequence[int] | Indices, models: int = 1) -> bool:
        """Say whether these are few enough to be fitted one at a time."""
        if not len(windows):
            return True
        rows = (self.spans.ends - self.spans.starts)[self._indices[windows]].sum()
        return len(windows) * models <= MAX_SINGLES and bool(rows * models <= MAX_SINGLE_ROWS)

    def notes(self) -> Iterator[Note]:
        """Yield a note if ties in time leave the windows to the order of the rows."""
        if self.window.count and self.spans.has_ties:
            yield Note(
                f"Some rows share a value of {self.window.time}, and the windows take those in the order given. "
                "If they are different units of a panel, name the units with ",
                option("by"),
                ".",
                topic="tied_times",
            )


def _check_size(columns: int, rows: int) -> None:
    if rows * columns > MAX_RESULTS:
        raise LimitError(
            f"{rows:,} rows or more, times {columns:,} columns, is past the limit of {MAX_RESULTS:,} for windows. "
            "Fit some units at a time, or use fewer terms."
        )
