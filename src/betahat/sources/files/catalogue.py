"""The files of a source as they are at one moment, and the types that suit all of them."""

import shutil
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import polars as pl

from betahat.caching import cached_property
from betahat.errors import DataError
from betahat.linalg.threads import in_parallel
from betahat.messages import keyword
from betahat.sources.files.blocks import FileBlock, FileTable
from betahat.sources.files.compression import contents
from betahat.sources.files.delimited import Delimited
from betahat.sources.files.formats import UNREAD, format_named, with_extension
from betahat.sources.files.json_lines import JsonLines
from betahat.sources.files.loaded import Sheet
from betahat.sources.files.options import File
from betahat.sources.files.paths import LocatedFile
from betahat.sources.files.statistical import Statistical
from betahat.sources.files.temporary import copied
from betahat.sources.files.text_types import MISSING, Date, are_bare_numbers, tidy, unpadded
from betahat.sources.files.type_inference import Evidence, Verdict, decisive_marks, gather, judge
from betahat.sources.label_codes import unnamed
from betahat.sources.numbers import UNNAMED_ZONE, Kind, common_kind

_SCAN_ROWS = 1 << 18


def open_table(file: LocatedFile, options: File) -> FileTable:
    """Open a file in the format that its name gives, or else its first bytes."""
    with contents(file) as (stream, name, raw):
        if name.suffix.lower() in UNREAD:
            raise DataError(
                f"Cannot read {file.shown}: unpack it or convert it to CSV or Parquet, or pass it as a frame."
            )
        if not (start := stream.read(16)):
            raise DataError(f"{file.shown} is empty: it has no header and no rows. Export it again.")
        is_packed = stream is not raw
    name = with_extension(name, start)
    format = format_named(name)
    if options.sheet is not None and format != "sheet":
        raise DataError(f"{file.shown} is not a workbook, so it has no sheet {options.sheet!r}. Leave the sheet out.")
    if format not in ("csv", "sheet") and (options.skip_rows or options.skip_footer or options.header_rows > 1):
        raise DataError(
            f"{file.shown} is neither a CSV file nor a workbook, so it has no lines to skip. Leave rows out with ",
            keyword("where"),
            ".",
        )
    if format in ("csv", "json"):
        return (Delimited if format == "csv" else JsonLines)(file, options)
    if is_packed or (format == "statistical" and name.suffix != file.path.suffix):
        file = _unpacked(file, name.name)
    if format in ("parquet", "arrow"):
        from betahat.sources.files.columnar import Arrow, Parquet  # pyarrow is slow to import

        return Parquet(file, options) if format == "parquet" else Arrow(file, options)
    return (Sheet if format == "sheet" else Statistical)(file, options)


def _unpacked(file: LocatedFile, name: str) -> LocatedFile:
    """Return a plain copy, for the libraries that need to seek in a file and go by its extension."""
    with contents(file) as opened:
        path = copied(opened.stream, file.shown, name, owner=file)
    for labels in file.path.parent.glob("*.sas7bcat") if path.suffix == ".sas7bdat" else ():
        shutil.copy(labels, path.parent)
    return replace(file, path=path, stamp=LocatedFile.at(path, file.shown).stamp)


def is_spelled(table: FileTable, name: str) -> bool:
    """Tell a column of text whose meaning is still to be found."""
    column = table.column(name)
    return table.is_key(column) or table.dtype(column) is None


class Catalogue:
    """Open tables, and the reading chosen for each spelled column."""

    def __init__(self, files: Sequence[LocatedFile], options: File) -> None:
        self.files, self.options = files, options
        self.tables = [open_table(file, options) for file in files]
        self.verdicts: dict[str, Verdict] = {}
        self.spellings: dict[str, str] = {}  # each column's usual spelling of missing
        self.padded: dict[str, bool] = {}  # whether the last zeros of a column's labels mean nothing, once known
        self._heads: dict[FileTable, tuple[pl.DataFrame, bool]] = {}

    def kind(self, name: str) -> Kind:
        """Return the kind that covers a column's values in every file."""
        kinds: dict[Kind, str] = {}
        for table in self.tables:
            if is_spelled(table, name):
                kinds.setdefault(self.verdict(name).reading.kind, table.file.shown)
            elif kind := table.kind(table.column(name)):
                kinds.setdefault(kind, table.file.shown)
        return common_kind(name, kinds)

    def time_zone(self, name: str) -> str | None:
        """Return the zone of a column of datetimes in the first file."""
        table = self.tables[0]
        if table.is_key(column := table.column(name)):
            return None
        if not is_spelled(table, name):
            return table.time_zone(column)
        offsets = unnamed(self._head(table)[0][column]).str.strip_chars().str.extract(Date.SHAPE, 3)
        return UNNAMED_ZONE if offsets.str.contains("[1-9]").any() else None

    def verdict(self, name: str) -> Verdict:
        """Return how a spelled column is read: by its first rows, if they leave no doubt."""
        if name not in self.verdicts:
            tables = self._spelling(name)
            column = tables[0].column(name)
            if not tables[0].is_key(column):
                head, is_all = self._head(tables[0])
                text = unnamed(head[column])
                if not are_bare_numbers(text) and len(missing := text.filter(text.is_in(MISSING))):
                    self.spellings[name] = missing[0]
                evidence = self._gather(text)
                verdict = self._judge(evidence, tables[0], settled=is_all and len(tables) == 1)
                if verdict.settled or (evidence.values and verdict.clean and not verdict.tied):
                    self.verdicts[name] = verdict
                    return verdict
            self.settle([name])
        return self.verdicts[name]

    def settle(self, names: Sequence[str]) -> None:
        """Choose the readings of spelled columns from all their values."""
        totals = dict.fromkeys(names, Evidence())
        for found in in_parallel(lambda count: count(), self._counts(names)):
            for name, evidence in found.items():
                totals[name] += evidence
        for name, evidence in totals.items():
            self.verdicts[name] = self._judge(evidence, self._spelling(name)[0], settled=True)

    def compare_spellings(self, name: str) -> None:
        """Decide whether the last zero of the label 2.50 is padding: it is, unless one file has 2.5 as well."""
        verdict = self.verdicts[name]
        for table in self._spelling(name):
            if not table.is_key(column := table.column(name)):
                blocks = table.blocks([column], _SCAN_ROWS)
                text = pl.concat(tidy(block.read({})[column].unique(), ()) for block in blocks)
                labels = verdict.reading.labels(text).unique()
                if unpadded(labels).n_unique() < len(labels):
                    self.padded[name] = False
                    return
        self.padded[name] = True

    def _counts(self, names: Sequence[str]) -> Iterator[partial[dict[str, Evidence]]]:
        def count(block: FileBlock, columns: dict[str, str]) -> dict[str, Evidence]:
            frame = block.read({})
            return {name: self._gather(frame[column]) for name, column in columns.items()}

        for table in self.tables:
            columns = {name: table.column(name) for name in names if is_spelled(table, name)}
            if keys := {name: column for name, column in columns.items() if table.is_key(column)}:
                yield partial(count, FileBlock(partial(_keys, table), str, 0), keys)
            if stored := {name: column for name, column in columns.items() if name not in keys}:
                yield from (
                    partial(count, block, stored) for block in table.blocks(list({*stored.values()}), _SCAN_ROWS)
                )

    def _spelling(self, name: str) -> list[FileTable]:
        return [table for table in self.tables if is_spelled(table, name)]

    def _head(self, table: FileTable) -> tuple[pl.DataFrame, bool]:
        if table not in self._heads:
            self._heads[table] = table.head()
        return self._heads[table]

    def _gather(self, text: pl.Series) -> Evidence:
        missing = self.options.missing_spellings
        return gather(unnamed(text) if not missing and are_bare_numbers(text) else tidy(text, missing))

    @cached_property
    def _marks(self) -> set[str]:
        return decisive_marks(self._head(self.tables[0])[0])

    def _judge(self, evidence: Evidence, table: FileTable, settled: bool) -> Verdict:
        return replace(judge(evidence, self.options, table.usual_decimal, lambda: self._marks), settled=settled)


def _keys(table: FileTable, _: object) -> pl.DataFrame:
    return pl.DataFrame({key: [value] for key, value in table.file.keys.items()})
