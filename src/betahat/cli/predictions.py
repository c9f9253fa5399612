"""A model's predictions as a stream of frames."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from betahat.estimate.passes import changed
from betahat.estimate.prediction import on_new_rows
from betahat.estimate.scoring import Fitted
from betahat.inference.intervals import COLUMNS
from betahat.models.fit import Fit
from betahat.models.output import apart_from
from betahat.sources.base import Batch, Request, Source


@dataclass
class Predictions:
    """Each row is led by its number, from 0. Without that, a missing one would be a blank line, which readers skip."""

    fit: Fit
    source: Source
    interval: str | None
    level: float
    keep: Sequence[str]
    rows: int = 0
    missing: int = 0

    def __iter__(self) -> Iterator[pl.DataFrame]:
        self.rows = self.missing = 0
        solution, kept = self.fit._regression.solution, _Kept(self.source, self.keep) if self.keep else None
        if self.interval:
            batches = self.fit._regression.intervals(self.source, self.interval, self.level)
        else:
            batches = on_new_rows(solution, self.source, Fitted.of(solution))
        for values in batches:
            size = values.shape[1]
            copied = kept.take(size).to_dict() if kept else {}
            row = apart_from({"row": np.arange(self.rows, self.rows + size)}, copied)
            yield pl.DataFrame(row | copied | apart_from(dict(zip(COLUMNS, values, strict=False)), copied))
            self.rows, self.missing = self.rows + size, self.missing + int(np.isnan(values[0]).sum())

    @property
    def notes(self) -> list[str]:
        """How many of the rows so far have no prediction, if any."""
        causes = "a missing value, an unseen fixed-effect level, or a combination that the fit cannot identify"
        return (
            [f"No prediction for {self.missing:,} of {self.rows:,} rows, which have {causes}."] if self.missing else []
        )


class _Kept:
    """Some columns, read in a pass of their own, whose batches need not be the predictions' size."""

    def __init__(self, source: Source, names: Sequence[str]) -> None:
        self._frames = source.open(Request(labels=tuple(dict.fromkeys(names)))).map(_as_frame)
        self._held = next(self._frames)

    def take(self, size: int) -> pl.DataFrame:
        while self._held.height < size:
            if (more := next(self._frames, None)) is None:
                raise changed()
            self._held = pl.concat([self._held, more], how="vertical_relaxed")
        taken, self._held = self._held[:size], self._held[size:]
        return taken


def _as_frame(batch: Batch) -> pl.DataFrame:
    # Code -1 is a missing label, and picks the null put last.
    values = (
        (name, each.levels.columns()[0].extend_constant(None, 1), each.codes) for name, each in batch.labels.items()
    )
    return pl.DataFrame({name: levels.gather(codes % len(levels)) for name, levels, codes in values})
