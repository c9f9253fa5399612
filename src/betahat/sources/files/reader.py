"""Passes over a catalogue's files, which start again when a column's reading proves wrong."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import islice

from betahat.errors import DataError
from betahat.linalg.threads import in_parallel
from betahat.sources.base import Batch, Misfit, Reader, Request, Result, Retyped
from betahat.sources.batch_cache import Keeper
from betahat.sources.files.batches import Batches, Respelled
from betahat.sources.files.blocks import FileTable
from betahat.sources.files.catalogue import Catalogue, is_spelled
from betahat.sources.files.paths import LocatedFile
from betahat.sources.files.totals import Totals
from betahat.sources.files.type_inference import WHOLE
from betahat.sources.numbers import NUMBER_KINDS
from betahat.sources.summation import add_up


@contextmanager
def unchanged(*files: LocatedFile) -> Iterator[None]:
    """Refuse files that have changed by the end, which then also explains any other failure."""
    try:
        yield
    finally:
        for file in files:
            file.check_unchanged()


def _loaded(file: LocatedFile, load: Callable[[], Batch]) -> Batch:
    with unchanged(file):
        return load()


class FileReader(Reader):
    """Passes over the files as they were when it was opened."""

    def __init__(self, catalogue: Catalogue, request: Request) -> None:
        self.catalogue, self.request, self._done = catalogue, request, 0.0
        self._keeper = Keeper()
        self._totals: dict[FileTable, Totals] = defaultdict(Totals)

    def batches(self, table: FileTable) -> Batches:
        """Return one file's part in a pass, by the readings as they now are."""
        catalogue = self.catalogue
        padded = dict(catalogue.padded) if len(catalogue.tables) > 1 else None
        return Batches(table, self.request, dict(catalogue.verdicts), catalogue.spellings, padded, self._totals[table])

    def parts(self) -> Iterator[Callable[[], Batch]]:
        return self._keeper.parts(self._fresh(), self.share)

    def _fresh(self) -> Iterator[Callable[[], Batch]]:
        total, passed = sum(file.size for file in self.catalogue.files), 0

        def moved(share: float) -> None:
            self._done = (passed + share * file.size) / total

        for file, table in zip(self.catalogue.files, self.catalogue.tables, strict=True):
            try:
                yield from (partial(_loaded, file, load) for load in self.batches(table).parts(moved))
            except DataError:
                file.check_unchanged()
                raise
            passed += file.size

    def share(self, rows: int) -> float:
        return self._done

    def map(self, function: Callable[[Batch], Result]) -> Iterator[Result]:
        given = 0
        while True:
            try:
                for result in self.run(function, islice(self.parts(), given, None)):
                    given += 1
                    yield result
                return
            except Misfit as misfit:
                self.reconsider(misfit)

    def reduce(self, function: Callable[[Batch], Result]) -> Result:
        while True:
            try:
                return self.total(function)
            except Retyped:
                # Only the model can answer a change in the kind of its numbers. For any other, start again.
                kinds = ({self.catalogue.kind(name), kind} for name, kind in self.request.numbers)
                if any(len(both) > 1 and not both <= set(NUMBER_KINDS) for both in kinds):
                    raise

    def total(self, function: Callable[[Batch], Result]) -> Result:
        """Make one pass, which a change of a column's kind ends."""
        if self._keeper.is_new and self.catalogue.verdicts.keys() & self.request.labels:  # text comes in many blocks
            return add_up(in_parallel(function, self._keeper.joined(self.map(lambda batch: batch))))
        return super().reduce(function)

    def reconsider(self, misfit: Misfit) -> None:
        """Settle a column's reading on all its values. Return only if the batches so far remain right."""
        catalogue, name = self.catalogue, misfit.args[0]
        self._keeper.forget()
        if isinstance(misfit, Respelled):
            catalogue.compare_spellings(name)
            return
        before = dict(catalogue.verdicts)
        # Where one column of whole numbers has late decimals others may, and one scan serves them all.
        whole = [each for each, _ in self.request.numbers if each in before and before[each].reading == WHOLE]
        names = list(dict.fromkeys([name, *(each for each in whole if not before[each].settled)]))
        with unchanged(*catalogue.files):
            catalogue.settle(names)
        for each in names:
            old, new = before[each].reading, catalogue.verdicts[each]
            if not (new.reading.extends(old) and (new.clean or each not in self.request.labels)):
                shown = next(table.file.shown for table in catalogue.tables if is_spelled(table, each))
                raise Retyped(
                    f"Column {each!r} of {shown} is not of the type that its first rows suggest: "
                    f"taken whole, it holds {new.reading.kind} values. Give it one type throughout."
                )
