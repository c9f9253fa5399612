"""Reading files on the workers of a Dask scheduler, which must see them at the same paths."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from betahat.errors import OptionError
from betahat.extras import require
from betahat.sources.base import Batch, Misfit, Result
from betahat.sources.files.batches import Batches
from betahat.sources.files.reader import FileReader, unchanged
from betahat.sources.summation import add_up
from betahat.sources.tasks import Job, listed, tree

_CONNECT_SECONDS = 10


@dataclass(frozen=True)
class _Noted:
    """A result, and the notes that the workers made on each file."""

    result: Any
    notes: dict[str, dict[str, str]]

    def __add__(self, later: "_Noted") -> "_Noted":
        return _Noted(self.result + later.result, self.notes | later.notes)


def _work(function: Callable[[Batch], Any], batches: Batches) -> _Noted:
    result = add_up(function(load()) for load in batches.parts())
    return _Noted(result, {batches.table.file.shown: batches.table.told()})


class RemoteReader(FileReader):
    """A reader whose passes run on a scheduler's workers."""

    def map(self, function: Callable[[Batch], Result]) -> Iterator[Result]:
        return iter(self.reduce(listed(function)))

    def total(self, function: Callable[[Batch], Result]) -> Result:
        with self._client() as client, unchanged(*self.catalogue.files):
            while True:
                try:
                    total = client.compute(self._graph(function)).result()
                    break
                except Misfit as misfit:
                    self.reconsider(misfit)
        for table in self.catalogue.tables:
            table.notes |= total.notes[table.file.shown]
        result: Result = total.result
        return result

    def _graph(self, function: Callable[[Batch], Any]) -> Any:
        pieces = [self.batches(piece) for table in self.catalogue.tables for piece in table.pieces()]
        return tree(Job(_work, function), [Job.opaque(piece) for piece in pieces])

    def _client(self) -> Any:
        distributed, address = require("distributed", "dask", "Using a scheduler"), self.catalogue.options.scheduler
        # A client that fails to start stays open. If the garbage collector closes it while another starts, both wait
        # for ever on one lock. So it is made in two steps, to have it at hand.
        client = object.__new__(distributed.Client)
        try:
            client.__init__(address, set_as_default=False, timeout=_CONNECT_SECONDS)
        except BaseException as error:
            with suppress(AttributeError):  # it failed before it had anything to close
                client.close()
            if not isinstance(error, OSError | ValueError | TypeError):
                raise
            raise OptionError(
                f"Cannot reach a Dask scheduler at {address!r} ({error}). Check that it runs, and its address."
            ) from error
        return client
