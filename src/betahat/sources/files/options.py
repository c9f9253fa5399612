"""Which files to read, and what the files cannot say for themselves."""

import os
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, TypeAlias

from betahat.errors import OptionError
from betahat.messages import Message, keyword, option

PathLike: TypeAlias = str | os.PathLike[str]


@dataclass(frozen=True)
class File:
    """A path, glob, folder or list of them, with options for reading it. `"-"` is standard input.

    sheet: the sheet of a workbook; the first by default.
    separator: the character between a CSV file's fields; found from the file by default.
    decimal: `"."` or `","`. The other may then separate thousands.
    encoding: of a CSV, Stata, SPSS or SAS file; for CSV, UTF-8 by default.
    date_order: `"dmy"`, `"mdy"` or `"ymd"`, for dates such as 01/02/03.
    missing: further spellings of a missing value, such as `"-999"`.
    skip_rows: the number of lines above the header; found from the file by default.
    skip_footer: the number of lines below the data, not counting empty ones.
    header_rows: the number of rows that the header takes up. The names are in the first, and the others are skipped.
    row_names: whether each row of a CSV file starts with a name that has no heading; found from the file by default.
    keep_totals: whether to read a row that looks like a total of others, which is otherwise refused.
    value_labels: whether a Stata, SPSS or SAS variable's value labels make it a factor.
    scheduler: the address of a Dask scheduler, whose workers then read the files.
    """

    paths: PathLike | Sequence[PathLike]
    _: KW_ONLY
    sheet: str | None = None
    separator: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    date_order: str | None = None
    missing: str | float | Sequence[str | float] = ()
    skip_rows: int | None = None
    skip_footer: int | None = None
    header_rows: int = 1
    row_names: bool | None = None
    keep_totals: bool = False
    value_labels: bool = True
    scheduler: str | None = None

    def __post_init__(self) -> None:
        if self.separator in ("\\t", "tab"):
            object.__setattr__(self, "separator", "\t")
        mark = self.separator
        is_mark = mark is None or (isinstance(mark, str) and len(mark.encode()) == 1 and mark not in '"\r\n')
        is_paths = bool(self.patterns) and all(isinstance(each, str | os.PathLike) for each in self.patterns)
        self._check("paths", is_paths, "a path or a list of paths")
        self._check("sheet", isinstance(self.sheet, str | None), "the name of a sheet")
        self._check("separator", is_mark, "one ASCII character, such as ';', or 'tab'")
        self._check("decimal", self.decimal in (None, ".", ","), "'.' or ','")
        self._check("date_order", self.date_order in (None, "dmy", "mdy", "ymd"), "'dmy', 'mdy' or 'ymd'")
        self._check("encoding", self.encoding is None or _is_encoding(self.encoding), "a name such as 'cp1252'")
        self._check("header_rows", isinstance(self.header_rows, int) and self.header_rows > 0, "1 or more")
        self._check("row_names", isinstance(self.row_names, bool | None), "True or False")
        self._check("keep_totals", isinstance(self.keep_totals, bool), "True or False")
        for name in ("skip_rows", "skip_footer"):
            count = getattr(self, name)
            self._check(name, count is None or (isinstance(count, int) and count >= 0), "a number of lines")

    def _check(self, name: str, valid: bool, wanted: str) -> None:
        if not valid:
            raise OptionError(keyword(name), f" is {getattr(self, name)!r}. Give {wanted}.")

    @property
    def patterns(self) -> tuple[PathLike, ...]:
        """Each of `paths`."""
        return _several(self.paths)

    @property
    def refuses_totals(self) -> bool:
        """Whether to look for totals. `skip_footer=0` says that the last row is data."""
        return not self.keep_totals and self.skip_footer != 0

    @property
    def missing_spellings(self) -> tuple[str, ...]:
        """Each of `missing`, as text."""
        return tuple(str(each).strip() for each in _several(self.missing))


def _several(value: Any) -> tuple[Any, ...]:
    return tuple(value) if isinstance(value, Sequence) and not isinstance(value, str) else (value,)


def _is_encoding(name: str) -> bool:
    try:
        return bool("a".encode(name))
    except (LookupError, TypeError, ValueError):
        return False


def file_option(**given: object) -> Message:
    """Name options of `File` in a message: `File(..., skip_rows=2)`, and `--skip-rows 2`."""
    flags = [_flag(name, each) for name, value in given.items() for each in _several(value)]
    keywords = ", ".join(f"{name}={value!r}" for name, value in given.items())
    return Message(f"File(..., {keywords})", shell=" ".join(flags))


def footer_option(count: int, options: File, **others: object) -> str:
    """Name `skip_footer`, and say that it would take rows from any other file that has no such footer."""
    is_one = len(options.patterns) == 1 and (options.patterns[0] == "-" or os.path.isfile(options.patterns[0]))
    caution = "" if is_one else " if every file ends in such lines, and otherwise remove them from this file"
    return file_option(**others, skip_footer=count) + caution


def _flag(name: str, value: object) -> str:
    if isinstance(value, bool):
        return keyword(name if value else f"no_{name}").shell
    return option(name, "tab" if value == "\t" else value).shell
