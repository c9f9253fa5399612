"""Formats whose readers load a column whole, and workbooks, which are one."""

import re
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any

import polars as pl

from betahat.errors import DataError, suggest
from betahat.extras import require
from betahat.messages import Note
from betahat.sources.files.blocks import FileBlock, FileTable, reading
from betahat.sources.files.header import (
    ROWS_ABOVE,
    TOP_ROWS,
    find_header,
    header_advice,
    is_heading,
    margin_notes,
    other_header,
)
from betahat.sources.files.margins import CONTEXT_ROWS, Surroundings, refuse_labelled_total
from betahat.sources.files.options import File, file_option, footer_option
from betahat.sources.files.paths import LocatedFile
from betahat.sources.files.text_types import EXACT_LIMIT, tidy

_DAY = 86_400_000  # milliseconds


class Loaded(FileTable):
    """A file whose columns are kept once they have been read."""

    def __init__(self, file: LocatedFile, options: File) -> None:
        super().__init__(file, options)
        self._columns: dict[str, pl.Series] = {}

    @abstractmethod
    def _load(self, column: str) -> pl.Series: ...

    def _where(self, row: int) -> str:
        return f"row {row + 1:,}"

    def _series(self, column: str) -> pl.Series:
        if column not in self._columns:
            self._columns[column] = self._load(column).alias(column)
        return self._columns[column]

    def dtype(self, column: str) -> pl.DataType | None:
        return self._series(column).dtype

    def blocks(self, columns: Sequence[str], rows: int) -> Iterator[FileBlock]:
        with reading(self.file.shown):
            frame = pl.DataFrame([self._series(column) for column in columns or self.names[:1]])

        def block(start: int) -> FileBlock:
            done = min(1, (start + rows) / max(1, frame.height))
            return FileBlock(lambda _: frame.slice(start, rows), lambda row: self._where(start + row), done)

        return map(block, range(0, max(1, frame.height), rows))


def whole_if_so(values: pl.Series) -> pl.Series:
    """Return floats as integers if they all are, so that a level is named 4 and not 4.0."""
    values = values.fill_nan(None)
    return values.cast(pl.Int64) if ((values == values.floor()) & (values.abs() < EXACT_LIMIT)).all() else values


def _spelled(sheet: Any) -> pl.DataFrame:
    """Return a sheet's cells as text. The reader gives OpenDocument's durations, as PT36H00M, only in its errors."""
    cells, failed = sheet.to_arrow_with_errors()
    durations: defaultdict[int, dict[int, str]] = defaultdict(dict)
    for error in failed.errors if failed else ():
        if found := re.search(r'DurationIso\("(.+?)"\)', error.detail):
            row, column = error.position
            durations[column][row] = found[1]
    columns = pl.DataFrame(cells).get_columns()
    for column, by_row in durations.items():
        columns[column].scatter(list(by_row), list(by_row.values()))
    return pl.DataFrame(columns)


class Sheet(Loaded):
    """A column of numeric cells is typed. Any other is spelled, and read as a CSV file's would be."""

    is_by_hand = True

    def __init__(self, file: LocatedFile, options: File) -> None:
        super().__init__(file, options)
        with self._book() as book:
            self.sheets, self.sheet = book.sheet_names, self._choose(book)
            # Cells as text are rounded to nine decimals, text is parsed as floats, and only text is no Boolean.
            text, floats, flags = (
                book.load_sheet(self.sheet, header_row=None, skip_rows=0, dtypes=dtype)
                for dtype in ("string", "float", "boolean")
            )
            self.text, self.floats, self.flags = _spelled(text), floats.to_polars(), flags.to_polars()
            self._find_table()
            self._refuse_total_row(book)
        if options.sheet is None and len(self.sheets) > 1:
            self.notes["sheet"] = Note(
                f"{file.shown}: read the sheet {self.sheet!r}, of {len(self.sheets)} sheets.", topic="sheet"
            )

    @contextmanager
    def _book(self) -> Iterator[Any]:
        fastexcel, path = require("fastexcel", "excel", "Reading a workbook"), self.file.path
        with reading(self.file.shown, fastexcel.FastExcelError, IndexError):
            yield fastexcel.read_excel(path if path.suffix else path.read_bytes())

    def _choose(self, book: Any) -> str:
        names: list[str] = book.sheet_names
        if (wanted := self.options.sheet) is None:
            sheets = (book.load_sheet(name, header_row=None, n_rows=1, dtypes="string") for name in names)
            visible = (sheet.name for sheet in sheets if sheet.visible == "visible" and sheet.width)
            return next(visible, names[0]) if len(names) > 1 else names[0]
        if found := [name for name in names if name.casefold() == wanted.casefold()]:
            return found[0]
        raise DataError(f"There is no sheet {wanted!r} in {self.file.shown}. {suggest(wanted, names)}")

    def _cells(self, rows: Any) -> list[list[str]]:
        return [[cell or "" for cell in row] for row in self.text[rows].iter_rows()]

    def _find_table(self) -> None:
        shown, skipped, footer = self.file.shown, self.options.skip_rows, self.options.skip_footer
        has_value = pl.any_horizontal(pl.lit(False), pl.all().str.strip_chars() != "")
        used = self.text.select(has_value).to_series().arg_true().to_list()
        used = [row for row in used if row >= (skipped or 0)]
        index = find_header(self._cells(used[: TOP_ROWS if skipped is None else 1]), shown)
        self.header = [name.strip() for name in self._cells([used[index]])[0]]
        self._below = used[index + self.options.header_rows :]
        self.rows = self._below[: max(0, len(self._below) - (footer or 0))]
        refuse_labelled_total(self._cells(self.rows[-1000:]), shown, self.options)
        empty = self.rows[-1] - used[index] - self.options.header_rows + 1 - len(self.rows) if self.rows else 0
        self.notes |= margin_notes(shown, used[index], footer, empty)
        parted = (k for k in range(1, len(self.rows)) if self.rows[k] > self.rows[k - 1] + 1)  # after an empty row
        for start, k in pairwise((0, *parted)):
            above = self._cells(self.rows[max(start, k - ROWS_ABOVE) : k])
            for j, row in enumerate(self._cells(self.rows[k : k + 2]), k):  # a title may come first
                if len(self.header) > 1 and is_heading(row, self.header, above):
                    raise other_header(f"Row {self.rows[j] + 1:,}", shown, self._around(0, j).advice())

    def _refuse_total_row(self, book: Any) -> None:
        """Refuse the Total Row of an Excel table. It need have no label, and some writers save its formulas as 0."""
        is_xml = self.file.path.suffix.lower() in (".xlsx", ".xlsm")
        for name in book.table_names(self.sheet) if is_xml and self.options.refuses_totals else ():
            table = book.load_table(name, n_rows=1, dtypes="string")
            if table.width == len(self.header) and table.total_height == len(self.rows) - 1:
                raise DataError(
                    f"Row {self.rows[-1] + 1:,} of {self.file.shown} is just below the data of the table {name!r}, "
                    "so it may be a total and not an observation. To leave it out, use ",
                    footer_option((self.options.skip_footer or 0) + 1, self.options),
                    "; to keep it, ",
                    file_option(keep_totals=True),
                    ".",
                )

    def _load(self, column: str) -> pl.Series:
        index = self.header.index(column)
        text, floats, flags = (
            cells.to_series(index).gather(self.rows) for cells in (self.text, self.floats, self.flags)
        )
        present = tidy(text, ()).is_not_null()
        is_number = flags.is_not_null() & floats.is_not_null() & ~text.is_in(["true", "false"])
        if is_number.filter(present).all() and present.any():
            return whole_if_so(floats.set(~present, None))
        # A fourth decimal keeps the number 1.234 from being taken for a thousand.
        spelled = floats.cast(pl.String).str.strip_suffix(".0").str.replace(r"\.\d{3}$", "${0}0")
        text = pl.Series(spelled.str.replace(".", self.options.decimal or ".", literal=True).zip_with(is_number, text))
        text = self._with_durations(index, text, floats.is_null() & text.str.contains(r"^\d{4}-\d\d-\d\d \d"))
        has_times = (text.str.contains(r"\d:\d\d") & ~text.str.ends_with(" 00:00:00")).any()
        return text if has_times else text.str.strip_suffix(" 00:00:00")

    def _with_durations(self, index: int, text: pl.Series, is_time: pl.Series) -> pl.Series:
        """Spell durations and times of day as 26:30:00. The reader gives them as dates near the workbook's day 0."""
        if not (is_time & (text < "1950")).any():
            return text
        with self._book() as book:
            cells = partial(book.load_sheet, self.sheet, header_row=None, use_columns=lambda each: each.index == index)
            stored = cells(skip_rows=0, dtypes="duration").to_polars().to_series().gather(self.rows)
            first = cells(skip_rows=self.rows[is_time.arg_true()[0]], n_rows=1).to_polars().dtypes[0]
        stored = stored.dt.total_milliseconds()
        # Only [h]:mm and its like are told by their format. But no real dates all lie in the first year.
        if first != pl.Duration and (stored.abs() > 366 * _DAY).any():
            return text
        clock = (stored.abs() % 3_600_000).cast(pl.Datetime("ms")).dt.strftime(":%M:%S%.f")
        signs = (stored < 0).replace_strict({True: "-", False: ""}, default=None)
        spelled: pl.Series = signs + (stored.abs() // 3_600_000).cast(pl.String) + clock
        return spelled.zip_with(stored.is_not_null(), text)

    def dtype(self, column: str) -> pl.DataType | None:
        return None if (dtype := self._series(column).dtype) == pl.String else dtype

    def blocks(self, columns: Sequence[str], rows: int) -> Iterator[FileBlock]:
        for k, block in enumerate(super().blocks(columns, rows)):
            yield replace(block, around=partial(self._around, k * rows))

    def _around(self, start: int, row: int) -> Surroundings:
        before, after = self._below[: start + row], self._below[start + row :]
        near = self._cells(before[-CONTEXT_ROWS:]), self._cells(after[:CONTEXT_ROWS])
        return Surroundings(self.header, *near, len(after), self.options)

    def head(self) -> tuple[pl.DataFrame, bool]:
        return pl.DataFrame([self._series(name) for name in self.names if not self.is_key(name)]), True

    def _where(self, row: int) -> str:
        return f"row {self.rows[row] + 1:,}"

    def advice(self, name: str) -> str:
        advice = header_advice(name, self._cells(slice(TOP_ROWS)), range(TOP_ROWS))
        if not advice and (others := [sheet for sheet in self.sheets if sheet != self.sheet]):
            return f"The sheet read is {self.sheet!r}. For another, use " + file_option(sheet=others[0]) + "."
        return advice
