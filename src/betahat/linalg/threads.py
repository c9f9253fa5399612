"""The one pool of threads on which batches and kernels run."""

import functools
import os
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain, islice
from typing import TypeVar

from betahat.errors import OptionError

Item = TypeVar("Item")
Result = TypeVar("Result")

_NAME = "betahat"
_FEW_ROWS = 1 << 16  # up to which a job's rounds are, as a rule, over before another thread has woken
_PATIENCE = 0.02  # seconds, after which a job of few rows has proved to have many columns or levels


class _Job(threading.local):
    alone_until = 0.0


_job = _Job()


def set_job_size(rows: int | None) -> None:
    """Tell `together` how many rows this thread is now working on, if that is known.

    With few, it wakes no other thread until its patience ends. The items stay the same, so no result changes.
    """
    _job.alone_until = time.monotonic() + _PATIENCE if rows is not None and rows <= _FEW_ROWS else 0.0


def thread_count() -> int:
    """Return BETAHAT_THREADS if it is set, or else the number of cores that this process may use."""
    if (asked := os.environ.get("BETAHAT_THREADS")) is None:
        return _cores()
    if not asked.isdecimal() or int(asked) < 1:
        raise OptionError(f"BETAHAT_THREADS is {asked!r}. Set it to a positive whole number, or unset it.")
    return int(asked)


@functools.cache
def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@functools.cache
def _pool(threads: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(threads, _NAME)


if hasattr(os, "register_at_fork"):  # a child inherits the pool, but not its threads
    os.register_at_fork(after_in_child=_pool.cache_clear)


def _next(waiting: deque[Item]) -> Item | None:
    try:
        return waiting.popleft()
    except IndexError:
        return None


def spans(length: int, least: int) -> list[slice]:
    """Split a range into equal parts, one for each thread, but none shorter than `least` unless it is the only one."""
    if length < 2 * least:
        return [slice(0, length)]
    count = min(thread_count(), length // least)
    return [slice(k * length // count, (k + 1) * length // count) for k in range(count)]


def together(function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """Return `function(item)` for each item. The caller works too, so this starts sooner than `in_parallel`.

    It never waits for a thread that has not begun, so workers may call it.
    """
    items, done = list(items), list[Result]()
    for item in items:
        if len(done) < len(items) - 1 and time.monotonic() >= _job.alone_until and (threads := thread_count()) > 1:
            return done + _shared(function, items[len(done) :], threads)
        done.append(function(item))
    return done


def _shared(function: Callable[[Item], Result], items: list[Item], threads: int) -> list[Result]:
    waiting, results = deque(enumerate(items)), {}

    def work() -> None:
        try:
            while taken := _next(waiting):
                results[taken[0]] = function(taken[1])
        finally:
            waiting.clear()

    helpers = [_pool(threads).submit(work) for _ in range(min(threads, len(items)) - 1)]
    try:
        work()
    finally:
        for helper in [each for each in helpers if not each.cancel()]:
            helper.result()
    return [results[k] for k in range(len(results))]


def in_parallel(function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """Yield `function(item)` in order, working only a little ahead so that memory stays bounded."""
    items = iter(items)
    first = list(islice(items, 2))
    # A worker that waited for other workers could wait for ever.
    if len(first) < 2 or (threads := thread_count()) == 1 or threading.current_thread().name.startswith(_NAME):
        yield from map(function, chain(first, items))
        return
    pending: deque[Future[Result]] = deque()
    try:
        for item in chain((first.pop(0) for _ in range(2)), items):
            pending.append(_pool(threads).submit(function, item))
            if len(pending) > threads + 1:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        for future in pending:
            future.cancel()
