"""A process made by `fork` inherits polars' pools without their threads, and its queries would wait for ever."""

import functools
import os
import sys
import threading

import polars as pl

from betahat.errors import BetahatError

_PATIENCE = 5.0  # seconds, for queries that take a millisecond


class ForkError(BetahatError):
    """Work that would hang in this process, whatever its input."""


def _is_forked_worker() -> bool:
    module = sys.modules.get("multiprocessing")
    return bool(module and module.parent_process() and module.get_start_method(allow_none=True) == "fork")


_TRUSTED = None if _is_forked_worker() else os.getpid()  # the parent may have used polars, though not betahat


def require_polars() -> None:
    """Refuse to go on where polars would hang."""
    if (process := os.getpid()) != _TRUSTED and not _answers(process):
        raise ForkError(
            "This process was made by fork, and polars, which reads labels and files, no longer answers in it. "
            'Start workers with multiprocessing.get_context("spawn"), or use threads.'
        )


@functools.cache
def _answers(process: int) -> bool:
    query = pl.LazyFrame({"a": [2, 1], "b": [1, 2]}).select(pl.all() + 1).sort("a")
    probe = threading.Thread(target=lambda: (query.collect(engine="in-memory"), query.collect()), daemon=True)
    probe.start()
    probe.join(_PATIENCE)
    return not probe.is_alive()
