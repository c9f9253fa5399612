"""Which files to read, and what the files cannot say for themselves."""

import os
import shlex
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, TypeAlias

from betahat.errors import OptionError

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
        for name in ("skip_rows", "skip_footer"):
            count = getattr(self, name)
            self._check(name, count is None or (isinstance(count, int) and count >= 0), "a number of lines")

    def _check(self, name: str, valid: bool, wanted: str) -> None:
        if not valid:
            raise OptionError(f"{name} is {getattr(self, name)!r}. Give {wanted}.")

    @property
    def patterns(self) -> tuple[PathLike, ...]:
        return _several(self.paths)

    @property
    def missing_spellings(self) -> tuple[str, ...]:
        return tuple(str(each).strip() for each in _several(self.missing))


def _several(value: Any) -> tuple[Any, ...]:
    return tuple(value) if isinstance(value, Sequence) and not isinstance(value, str) else (value,)


def _is_encoding(name: str) -> bool:
    try:
        return bool("a".encode(name))
    except (LookupError, TypeError, ValueError):
        return False


def option(name: str, value: object) -> str:
    """Spell an option for a message, as Python and as the command line take it."""
    return f"File(..., {name}={value!r}) or --{name.replace('_', '-')} {shlex.quote(str(value))}"
