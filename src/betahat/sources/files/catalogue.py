"""The files of a source as they are at one moment, and the types that suit all of them."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial

import polars as pl

from betahat.errors import DataError
from betahat.linalg.threads import in_parallel
from betahat.sources.files.blocks import FileBlock, FileTable, reading
from betahat.sources.files.delimited import Delimited
from betahat.sources.files.loaded import Sheet, Statistical
from betahat.sources.files.options import File
from betahat.sources.files.paths import Located, format_named
from betahat.sources.files.text_types import MISSING, are_bare_numbers, tidy
from betahat.sources.files.type_inference import Evidence, Verdict, decisive_marks, gather, judge
from betahat.sources.labels import unnamed
from betahat.sources.numbers import Kind, common_kind, kind_of

_SIGNATURES = {b"PAR1": "parquet", b"ARROW1": "arrow", b"\xff\xff\xff\xff": "arrow", b"PK\x03\x04": "sheet"}
_UNREAD = (".zip", ".zst", ".7z", ".tar", ".json", ".jsonl", ".ndjson", ".rds", ".rdata", ".rda", ".pkl", ".orc")
_SCAN_ROWS = 1 << 18


def open_table(file: Located, options: File) -> FileTable:
    """Open a file in the format that its name gives, or else its first bytes."""
    if file.path.suffix.lower() in _UNREAD:
        raise DataError(f"Cannot read {file.shown}: unpack it or convert it to CSV or Parquet, or pass it as a frame.")
    with reading(file.shown), open(file.path, "rb") as stream:
        start = stream.read(8)
    if not start:
        raise DataError(f"{file.shown} is empty: it has no header and no rows. Export it again.")
    signed = next((name for signature, name in _SIGNATURES.items() if start.startswith(signature)), "csv")
    name = format_named(file.path) or signed
    if options.sheet is not None and name != "sheet":
        raise DataError(f"{file.shown} is not a workbook, so it has no sheet {options.sheet!r}. Leave the sheet out.")
    if name in ("parquet", "arrow"):
        from betahat.sources.files.columnar import Arrow, Parquet  # pyarrow is slow to import

        return Parquet(file, options) if name == "parquet" else Arrow(file, options)
    return Delimited(file, options) if name == "csv" else (Sheet if name == "sheet" else Statistical)(file, options)


def is_spelled(table: FileTable, name: str) -> bool:
    column = table.column(name)
    return table.is_key(column) or table.dtype(column) is None


class Catalogue:
    def __init__(self, files: Sequence[Located], options: File) -> None:
        self.files, self.options = files, options
        self.tables = [open_table(file, options) for file in files]
        self.verdicts: dict[str, Verdict] = {}
        self.gaps: dict[str, str] = {}  # each column's usual spelling of missing
        self._heads: dict[FileTable, tuple[pl.DataFrame, bool]] = {}

    def kind(self, name: str) -> Kind:
        kinds: dict[Kind, str] = {}
        for table in self.tables:
            if is_spelled(table, name):
                kinds.setdefault(self.verdict(name).reading.kind, table.file.shown)
            elif (dtype := table.dtype(table.column(name))) is not None and dtype != pl.Null:
                kinds.setdefault(kind_of(name, dtype), table.file.shown)
        return common_kind(name, kinds)

    def verdict(self, name: str) -> Verdict:
        """Return how a spelled column is read: by its first rows, if they leave no doubt."""
        if name not in self.verdicts:
            tables = self._spelling(name)
            column = tables[0].column(name)
            if not tables[0].is_key(column):
                head, is_all = self._head(tables[0])
                text = unnamed(head[column])
                if not are_bare_numbers(text) and len(gaps := text.filter(text.is_in(MISSING))):
                    self.gaps[name] = gaps[0]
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
