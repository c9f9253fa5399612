"""Files as one source."""

from collections.abc import Mapping, Sequence

from betahat.errors import DataError
from betahat.messages import Note
from betahat.sources.base import Reader, Request, Source
from betahat.sources.files.blocks import FileTable, reading
from betahat.sources.files.catalogue import Catalogue
from betahat.sources.files.formats import format_named
from betahat.sources.files.lakes import refuse_logged_tables
from betahat.sources.files.options import File
from betahat.sources.files.paths import LocatedFile, Pattern, each_once
from betahat.sources.files.reader import FileReader
from betahat.sources.numbers import Kind

_NOTES_SHOWN = 8


class Files(Source):
    """The files that a `File` names, looked for anew at each public call."""

    def __init__(self, options: File) -> None:
        self.options = options
        with reading("the data"):
            self.patterns = [Pattern.of(given) for given in options.patterns]
        self.catalogue = Catalogue(self._locate(), options)
        self._spellings: dict[str, str] = {}  # the header's name for each that was asked for

    def _locate(self) -> list[LocatedFile]:
        files: list[LocatedFile] = []
        self._left_out: list[str] = []
        for pattern in self.patterns:
            with reading(pattern.text):
                found, notes = pattern.files()
            files += found
            self._left_out += notes
        # One file that was asked for by its name is that file's rows, wherever it lies.
        if len(files) > 1 or files[0].shown != self.patterns[0].text:
            refuse_logged_tables((file.path.parent, file.shown) for file in files if format_named(file.path) != "csv")
        files, notes = each_once(files)
        self._left_out += notes
        return files

    @property
    def names(self) -> Sequence[str]:
        asked = {column: name for name, column in self._spellings.items()}
        return [asked.get(column, column) for column in self.catalogue.tables[0].names]

    def kind(self, name: str) -> Kind:
        self._spellings[name] = self.catalogue.tables[0].column(name)
        return self.catalogue.kind(name)

    def time_zone(self, name: str) -> str | None:
        return self.catalogue.time_zone(name)

    def open(self, request: Request) -> Reader:
        files = self._locate()
        # A source that was pickled may have outlived the unpacked copies of its files.
        if files != self.catalogue.files or not all(table.file.path.exists() for table in self.catalogue.tables):
            self.catalogue = Catalogue(files, self.options)
        names = request.names
        for name in names:
            self.kind(name)
        for table in self.catalogue.tables:
            _refuse_shared(table, names)
        if self.options.scheduler is None:
            return FileReader(self.catalogue, request)
        from betahat.sources.files.remote import reader_for

        return reader_for(self.catalogue, request)

    @property
    def variable_labels(self) -> Mapping[str, str]:
        """Each column's description in the first file that has one, also under the name that it was asked by."""
        tables = reversed(self.catalogue.tables)
        found = {name: text for table in tables for name, text in table.variable_labels.items()}
        return found | {name: found[column] for name, column in self._spellings.items() if column in found}

    @property
    def notes(self) -> tuple[str, ...]:
        notes = list(dict.fromkeys(note for table in self.catalogue.tables for note in table.told().values()))
        if len(notes) > _NOTES_SHOWN + 1 and len(self.catalogue.tables) > 1:
            notes[_NOTES_SHOWN:] = [f"There are {len(notes) - _NOTES_SHOWN:,} more notes of this kind on other files."]
        if matched := [f"{name!r} is {column!r}" for name, column in self._spellings.items() if name != column]:
            notes.append(f"Matched to the header in another spelling: {', '.join(matched)}.")
        notes += [f"In {name!r}, {verdict.note}." for name, verdict in self.catalogue.verdicts.items() if verdict.note]
        return tuple(note if isinstance(note, Note) else Note(note, topic="files") for note in self._left_out + notes)


def _refuse_shared(table: FileTable, names: Sequence[str]) -> None:
    owners: dict[str, str] = {}
    for name in names:
        if (other := owners.setdefault(table.column(name), name)) != name:
            raise DataError(
                f"{other!r} and {name!r} would both be the column {table.column(name)!r} of {table.file.shown}. "
                "Spell each name as the file does."
            )
