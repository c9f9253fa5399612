"""Files as one source."""

from collections.abc import Callable, Iterator, Sequence
from itertools import islice

from betahat.errors import DataError
from betahat.sources.base import Batch, Misfit, Reader, Request, Result, Retyped, Source
from betahat.sources.batch_cache import Keeper
from betahat.sources.files.batches import Batches
from betahat.sources.files.blocks import FileTable, reading
from betahat.sources.files.catalogue import Catalogue, is_spelled
from betahat.sources.files.options import File
from betahat.sources.files.paths import Located, Pattern
from betahat.sources.files.type_inference import WHOLE
from betahat.sources.numbers import Kind

_NOTES_SHOWN = 8


class Files(Source):
    def __init__(self, options: File) -> None:
        self.options = options
        with reading("the data"):
            self.patterns = [Pattern.of(given) for given in options.patterns]
        self.catalogue = Catalogue(self._locate(), options)
        self._spellings: dict[str, str] = {}  # the header's name for each that was asked for

    def _locate(self) -> list[Located]:
        files, self._left_out = [], []
        for pattern in self.patterns:
            with reading(pattern.text):
                found, notes = pattern.files()
            files += found
            self._left_out += notes
        return files

    @property
    def names(self) -> Sequence[str]:
        asked = {column: name for name, column in self._spellings.items()}
        return [asked.get(column, column) for column in self.catalogue.tables[0].names]

    def kind(self, name: str) -> Kind:
        self._spellings[name] = self.catalogue.tables[0].column(name)
        return self.catalogue.kind(name)

    def open(self, request: Request) -> Reader:
        if (files := self._locate()) != self.catalogue.files:
            self.catalogue = Catalogue(files, self.options)
        names = list(dict.fromkeys((*dict(request.numbers), *request.labels)))
        for name in names:
            self.kind(name)
        for table in self.catalogue.tables:
            _refuse_shared(table, names)
        if self.options.scheduler is None:
            return FileReader(self.catalogue, request)
        from betahat.sources.files.remote import RemoteReader

        return RemoteReader(self.catalogue, request)

    @property
    def notes(self) -> tuple[str, ...]:
        notes = list(dict.fromkeys(note for table in self.catalogue.tables for note in table.told().values()))
        if len(notes) > _NOTES_SHOWN + 1 and len(self.catalogue.tables) > 1:
            notes[_NOTES_SHOWN:] = [f"There are {len(notes) - _NOTES_SHOWN:,} more notes of this kind on other files."]
        if matched := [f"{name!r} is {column!r}" for name, column in self._spellings.items() if name != column]:
            notes.append(f"Matched to the header in another letter case: {', '.join(matched)}.")
        notes += [f"In {name!r}, {verdict.note}." for name, verdict in self.catalogue.verdicts.items() if verdict.note]
        return (*self._left_out, *notes)


def _refuse_shared(table: FileTable, names: Sequence[str]) -> None:
    owners: dict[str, str] = {}
    for name in names:
        if (other := owners.setdefault(table.column(name), name)) != name:
            raise DataError(
                f"{other!r} and {name!r} would both be the column {table.column(name)!r} of {table.file.shown}. "
                "Spell each name as the file does."
            )


class FileReader(Reader):
    def __init__(self, catalogue: Catalogue, request: Request) -> None:
        self.catalogue, self.request, self._done = catalogue, request, 0.0
        self._keeper = Keeper()

    def batches(self, table: FileTable) -> Batches:
        return Batches(table, self.request, dict(self.catalogue.verdicts), self.catalogue.gaps)

    def parts(self) -> Iterator[Callable[[], Batch]]:
        return self._keeper.parts(self._fresh(), self.share)

    def _fresh(self) -> Iterator[Callable[[], Batch]]:
        total, passed = sum(file.size for file in self.catalogue.files), 0

        def moved(share: float) -> None:
            self._done = (passed + share * table.file.size) / total

        for table in self.catalogue.tables:
            yield from self.batches(table).parts(moved)
            passed += table.file.size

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
                self.reconsider(misfit.args[0])

    def reduce(self, function: Callable[[Batch], Result]) -> Result:
        while True:
            try:
                return self.total(function)
            except Retyped:
                # Only the model can answer a change in the kind of its numbers. For any other, start again.
                kinds = ({self.catalogue.kind(name), kind} for name, kind in self.request.numbers)
                if any(len(both) > 1 and not both <= {"integer", "float", "float32"} for both in kinds):
                    raise

    def total(self, function: Callable[[Batch], Result]) -> Result:
        return super().reduce(function)

    def reconsider(self, name: str) -> None:
        """Settle a column's reading on all its values. Return only if the batches so far remain right."""
        catalogue = self.catalogue
        self._keeper.forget()
        before = dict(catalogue.verdicts)
        # Where one column of whole numbers has late decimals others may, and one scan serves them all.
        whole = [each for each, _ in self.request.numbers if each in before and before[each].reading == WHOLE]
        names = list(dict.fromkeys([name, *(each for each in whole if not before[each].settled)]))
        catalogue.settle(names)
        for each in names:
            old, new = before[each].reading, catalogue.verdicts[each]
            if not (new.reading.extends(old) and (new.clean or each not in self.request.labels)):
                shown = next(table.file.shown for table in catalogue.tables if is_spelled(table, each))
                raise Retyped(
                    f"Column {each!r} of {shown} is not of the type that its first rows suggest: "
                    f"taken whole, it holds {new.reading.kind} values. Give it one type throughout."
                )
