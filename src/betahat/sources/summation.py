"""Adding up the results of many batches, in time and memory that are in step with their size.

An addition costs about the size of its operands. So adding each result to one running total is quadratic if the total
grows, as sums by level do when each file brings new levels. A balanced tree mends that, but holds log n results at
once, which is too many when each is a wide matrix. Here a result is added to the one before only when it is at least
half as large. Results of a fixed size are then added at once, and growing ones in a balanced tree. The sizes of those
that wait halve at each step, so together they are under twice the largest.
"""

from collections.abc import Iterable
from dataclasses import is_dataclass
from typing import Any, TypeVar

import numpy as np
import polars as pl

from betahat.sources.labels import Levels

Summand = TypeVar("Summand")


def add_up(results: Iterable[Summand]) -> Summand:
    """Return the sum of at least one result. `+` must be associative, but need not commute."""
    waiting: list[Any] = []
    sizes: list[int] = []
    for result in results:
        waiting.append(result)
        del result  # so that it is freed once added
        if len(waiting) > 1:
            sizes += map(_size, waiting[len(sizes) :])
        while len(waiting) > 1 and sizes[-2] <= 2 * sizes[-1]:
            waiting[-2:] = [waiting[-2] + waiting[-1]]
            sizes[-2:] = [_size(waiting[-1])]
    while len(waiting) > 1:
        waiting[-2:] = [waiting[-2] + waiting[-1]]
    return waiting[0]  # type: ignore[no-any-return]


def _size(result: Any) -> int:
    """Return about how many values a result holds."""
    if isinstance(result, np.ndarray):
        return result.size
    if isinstance(result, tuple | list | dict):
        return sum(map(_size, result.values() if isinstance(result, dict) else result))
    if is_dataclass(result):
        return sum([_size(getattr(result, name)) for name in result.__dataclass_fields__])
    return len(result) if isinstance(result, Levels | pl.Series) else 1
