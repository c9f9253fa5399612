"""All of a source's rows, held in memory as one batch."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from betahat.errors import LimitError
from betahat.frozen import frozen
from betahat.linalg.columns import Column
from betahat.linalg.doubledouble import DoubleDouble
from betahat.linalg.threads import together
from betahat.sources.base import Batch, Reader, Request, Source
from betahat.sources.labels import stacked

MAX_HELD = 1_000_000_000
"""Values that are held in memory at once: 8 GB."""
_UNCOUNTED = 50_000_000  # values that may be held before it is known that all will fit


@frozen
class Held(Reader):
    """All the rows as one batch, for a job that needs them together or passes over them many times."""

    batch: Batch

    @staticmethod
    def read(source: Source, request: Request, remedy: str, check: Callable[[int], None] | None = None) -> "Held":
        """`check` may refuse a number of rows. Many rows are counted before they are held, so a refusal is cheap."""
        reader, batches, rows, width = source.open(request), [], 0, len(request.numbers) + len(request.labels)
        for batch in reader.map(_itself):
            if (rows := rows + batch.rows) * width > MAX_HELD:
                raise LimitError(f"The columns are held in memory, where the limit is {MAX_HELD:,} values. {remedy}")
            if check:
                check(rows)
            if rows * width <= _UNCOUNTED:
                batches.append(batch)
        if rows * width > _UNCOUNTED:
            batches.clear()
            batches += reader.map(_itself)
        return Held(joined_batches(batches))

    def parts(self) -> Iterable[Callable[[], Batch]]:
        return [lambda: self.batch]


def joined_batches(batches: Sequence[Batch]) -> Batch:
    """Return one batch with the rows of all, in order."""
    if len(batches) == 1:
        return batches[0]
    numbers = together(lambda name: (name, _joined([each.numbers[name] for each in batches])), batches[0].numbers)
    labels = together(lambda name: (name, stacked([each.labels[name] for each in batches])), batches[0].labels)
    return Batch(sum(each.rows for each in batches), dict(numbers), dict(labels))


def _itself(batch: Batch) -> Batch:
    return batch


def _joined(parts: Sequence[Any]) -> Column:
    if any(isinstance(part, DoubleDouble) for part in parts):
        return DoubleDouble.concatenate([DoubleDouble.of(part) for part in parts])
    return np.concatenate(parts)
