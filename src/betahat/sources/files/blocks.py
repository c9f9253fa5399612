"""One file of any format, read in blocks of rows."""

import unicodedata
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Protocol, TypeAlias

import polars as pl

from betahat.caching import cached_property
from betahat.errors import BetahatError, DataError, suggest
from betahat.messages import joined
from betahat.sources.files.options import File
from betahat.sources.files.paths import LocatedFile
from betahat.sources.numbers import Kind, kind_of

Direct: TypeAlias = Mapping[str, tuple[str | None, str]]
"""Numbers that may be parsed as they are read: each column's decimal mark, if any, and its spelling of missing."""


class Around(Protocol):
    """The rows around one that may be no part of the table."""

    @property
    def remaining(self) -> int:
        """The lines with something in them from that row to the end of the file."""

    def advice(self) -> str:
        """Return the option that leaves the row out, if there is one."""


@dataclass(frozen=True)
class FileBlock:
    """Consecutive rows, not yet decoded. `where` names a row's place; `done` is the share of the file passed.

    The last block alone has `done` 1. Tables that may be made by hand have `around`.
    """

    read: Callable[[Direct], pl.DataFrame]
    where: Callable[[int], str]
    done: float
    around: Callable[[int], Around] | None = None


class FileTable(ABC):
    """A file's columns are either typed by its format, or spelled: text whose meaning is still to be found."""

    header: Sequence[str]
    usual_decimal = "."
    is_by_hand = False
    """Whether the format is one in which people put notes and totals beside the data."""

    def __init__(self, file: LocatedFile, options: File) -> None:
        self.file, self.options = file, options
        self.notes: dict[str, str] = {}  # by topic, so that a second pass does not repeat them

    @abstractmethod
    def dtype(self, column: str) -> pl.DataType | None:
        """Return a column's type, or None if it is spelled."""

    @abstractmethod
    def blocks(self, columns: Sequence[str], rows: int) -> Iterator[FileBlock]:
        """Yield at least one block, each of roughly that many rows."""

    def kind(self, column: str) -> Kind | None:
        """Return a typed column's kind, or None if its type says nothing."""
        dtype = self.dtype(column)
        return None if dtype is None or dtype == pl.Null else kind_of(column, dtype)

    def time_zone(self, column: str) -> str | None:
        """Return the zone of a typed column of datetimes."""
        return getattr(self.dtype(column), "time_zone", None)

    def value_labels(self, column: str) -> Mapping[str, str]:
        """Return the text that shows each of a column's codes."""
        return {}

    @property
    def variable_labels(self) -> Mapping[str, str]:
        """The description of each column that has one."""
        return {}

    def head(self) -> tuple[pl.DataFrame, bool]:
        """Return the first rows of the spelled columns, and whether they are all the rows."""
        return pl.DataFrame(), False

    def told(self) -> dict[str, str]:
        """Return the notes on how the file was read."""
        return self.notes

    def pieces(self) -> Sequence["FileTable"]:
        """Split the rows into tables that different machines can read."""
        return [self]

    def advice(self, name: str) -> str:
        """Say what else might explain a column's absence."""
        return ""

    @cached_property
    def _by_folded_name(self) -> dict[str, list[str]]:
        columns = defaultdict(list)
        for column in (*self.header, *(key for key in self.file.keys if key not in self.header)):
            columns[folded(column)].append(column)
        return columns

    @property
    def names(self) -> list[str]:
        """The columns that have a name, then the keys of the folders above the file."""
        return [name for name in dict.fromkeys((*self.header, *self.file.keys)) if name]

    def column(self, name: str) -> str:
        """Return the file's spelling of a name: itself, or else the only one that is alike when `folded`."""
        alike = self._by_folded_name.get(folded(name), [])
        found = [column for column in alike if column == name] or alike
        if not found:
            hints = joined(list(filter(None, [suggest(name, self.names), self.advice(name)])))
            raise DataError(f"There is no column {name!r} in {self.file.shown}. ", hints)
        if len(found) > 1:
            raise DataError(
                f"{self.file.shown} has {len(found)} columns that {name!r} could mean: "
                f"{', '.join(map(repr, found))}. Give each its own name, and spell it as the file does."
            )
        return found[0]

    def is_key(self, column: str) -> bool:
        """Tell a column that comes from a key=value folder."""
        return column in self.file.keys and column not in self.header


def folded(name: str) -> str:
    """Return a name without padding, letter case or the # that numpy writes before a header."""
    return unicodedata.normalize("NFC", name.strip().removeprefix("# ")).casefold()


@contextmanager
def reading(shown: str, *errors: type[BaseException]) -> Iterator[None]:
    """Turn a library's complaint about a file into a refusal that names the file."""
    errors = (OSError, EOFError, pl.exceptions.PolarsError, pl.exceptions.PanicException, *errors)
    try:
        yield
    except BetahatError:
        raise
    except errors as error:
        if isinstance(error, OSError) and error.strerror:
            raise DataError(f"Cannot read {shown}: {error.strerror}. Check the path and its permissions.") from error
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        raise DataError(
            f"Cannot read {shown}: it is truncated, damaged, or not in the format that its name says ({cause}). "
            "Copy or export it again."
        ) from error
