"""Reading files on the workers of a Dask scheduler, which must see them at the same paths."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, islice
from typing import Any

from betahat.errors import OptionError
from betahat.extras import require
from betahat.sources.arrow import batch_rows
from betahat.sources.base import Batch, Misfit, Request, Result
from betahat.sources.files.batches import Batches
from betahat.sources.files.blocks import FileBlock, FileTable
from betahat.sources.files.catalogue import Catalogue
from betahat.sources.files.reader import FileReader, unchanged
from betahat.sources.files.totals import Excerpt, Totals, refuse_totals
from betahat.sources.summation import add_up
from betahat.sources.tasks import Job, listed, tree

_CONNECT_SECONDS = 10


@dataclass(frozen=True)
class _Noted:
    """A result, and for each piece the notes that its worker made and its rows that may be totals."""

    result: Any
    pieces: list[tuple[dict[str, str], list[Excerpt]]]

    def __add__(self, later: "_Noted") -> "_Noted":
        return _Noted(self.result + later.result, self.pieces + later.pieces)


def _work(function: Callable[[Batch], Any], batches: Batches) -> _Noted:
    result = add_up(function(load()) for load in batches.parts())
    return _Noted(result, [(batches.table.told(), list(batches.totals.excerpts.values()))])


class RemoteReader(FileReader):
    """A reader whose passes run on a scheduler's workers."""

    def __init__(self, catalogue: Catalogue, request: Request, pieces: Sequence[Sequence[FileTable]]) -> None:
        super().__init__(catalogue, request)
        self._pieces = pieces

    def map(self, function: Callable[[Batch], Result]) -> Iterator[Result]:
        return iter(self.reduce(listed(function)))

    def total(self, function: Callable[[Batch], Result]) -> Result:
        with _connect(self.catalogue.options.scheduler) as client, unchanged(*self.catalogue.files):
            while True:
                try:
                    total = client.compute(self._graph(function)).result()
                    break
                except Misfit as misfit:
                    self.reconsider(misfit)
            told = iter(total.pieces)
            for table, pieces in zip(self.catalogue.tables, self._pieces, strict=True):
                notes, excerpts = zip(*islice(told, len(pieces)), strict=True)
                table.notes |= notes[-1]
                if gathered := list(chain.from_iterable(excerpts)):
                    refuse_totals(gathered, partial(self._last_block, pieces[-1]), table)
        result: Result = total.result
        return result

    def _last_block(self, piece: FileTable) -> FileBlock:
        return deque(piece.blocks([], batch_rows(self.request)), maxlen=1)[0]

    def _graph(self, function: Callable[[Batch], Any]) -> Any:
        work = [
            replace(self.batches(piece), totals=Totals(is_piece=len(pieces) > 1))
            for pieces in self._pieces
            for piece in pieces
        ]
        return tree(Job(_work, function), list(map(Job.opaque, work)))


def reader_for(catalogue: Catalogue, request: Request) -> FileReader:
    """Return a reader on the workers, unless one would do all the work: then nothing need travel."""
    _connect(catalogue.options.scheduler).close()
    with unchanged(*catalogue.files):
        pieces = [table.pieces() for table in catalogue.tables]
    return RemoteReader(catalogue, request, pieces) if sum(map(len, pieces)) > 1 else FileReader(catalogue, request)


def _connect(address: str | None) -> Any:
    distributed = require("distributed", "dask", "Using a scheduler")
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
