"""A reduction as a graph of Dask tasks."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

from betahat.sources.base import Batch, Result

_FAN_IN = 4


class Job:
    """A function with its first arguments. Dask would look for tasks inside a tuple or a dataclass, but not in this."""

    def __init__(self, function: Callable[..., Any], *arguments: Any) -> None:
        self.function, self.arguments = function, arguments

    def __call__(self, *more: Any) -> Any:
        return self.function(*self.arguments, *more)

    @staticmethod
    def opaque(value: Any) -> Any:
        """Return a task that gives the value as it is."""
        from dask.delayed import delayed

        return delayed(operator.call, pure=False)(Job(_same, value))


def tree(job: Job, pieces: Sequence[Any]) -> Any:
    """Return the task that sums the job of each piece, merging neighbours so that order is kept."""
    from dask.delayed import delayed

    shared = Job.opaque(job)  # sent once, however many pieces there are
    tasks = [delayed(operator.call, pure=False)(shared, piece) for piece in pieces]
    while len(tasks) > 1:
        tasks = [delayed(_merge, pure=False)(*tasks[k : k + _FAN_IN]) for k in range(0, len(tasks), _FAN_IN)]
    return tasks[0]


def listed(function: Callable[[Batch], Result]) -> Callable[[Batch], list[Result]]:
    """Return the function whose sum over batches is the list of this one's results."""
    return lambda batch: [function(batch)]


def _merge(*results: Any) -> Any:
    return functools.reduce(operator.add, results)


def _same(value: Any) -> Any:
    return value
