"""From paths, globs, folders and standard input to a list of local files."""

import atexit
import functools
import glob
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import takewhile
from pathlib import Path
from typing import BinaryIO, Self
from urllib.parse import unquote

from betahat.errors import DataError
from betahat.files import path_of
from betahat.sources.files.options import PathLike

FORMATS = {
    "csv": (".csv", ".tsv", ".tab"),
    "parquet": (".parquet", ".pq", ".parq"),
    "arrow": (".arrow", ".arrows", ".feather", ".ipc"),
    "sheet": (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"),
    "statistical": (".dta", ".sav", ".zsav", ".por", ".sas7bdat", ".xpt"),
}
_COMPRESSED = (".gz", ".bz2", ".xz")


@dataclass(frozen=True)
class Located:
    """A file as it now is. `shown` is its name in messages; `keys` are the key=value folders above it."""

    path: Path
    shown: str
    stamp: tuple[int, ...]
    keys: dict[str, str] = field(default_factory=dict)

    @classmethod
    def at(cls, path: Path, shown: str, root: Path | None = None) -> Self:
        status = path.stat()
        folders = path.relative_to(root).parts[:-1] if root else ()
        keys = {unquote(key): unquote(value) for key, _, value in (f.partition("=") for f in folders if "=" in f)}
        return cls(path, shown, (status.st_size, status.st_mtime_ns, status.st_ctime_ns), keys)

    @property
    def size(self) -> int:
        return self.stamp[0]


@dataclass(frozen=True)
class Pattern:
    """What the user named, tied to the working folder of that moment."""

    text: str
    folder: Path
    spooled: Path | None = None

    @classmethod
    def of(cls, given: PathLike) -> Self:
        path_of(given)
        text = os.path.expanduser(given)  # as it was spelled, which a Path is not
        if not text:
            raise DataError("The path of the data is empty. Name a file, a folder or a glob.")
        if re.match(r"[A-Za-z][\w+.-]+://", text) or re.match(r"(https?|s3|gs|ftp):/", text):
            raise DataError(f"{text} is a URL, and betahat reads only local files. Download it, and pass its path.")
        if text == "-":
            return cls("standard input", Path.cwd(), _standard_input(sys.stdin))
        if Path(text).is_fifo():
            with open(text, "rb") as pipe:
                return cls(text, Path.cwd(), _spool(pipe))
        return cls(text, Path.cwd())

    def files(self) -> tuple[list[Located], list[str]]:
        """Return the files in natural order, and notes on those left out."""
        path = self.spooled or self.folder / self.text
        if path.is_dir():
            return self._inside(path)
        if path.exists():
            return [Located.at(path, self.text)], []
        matches = sorted(glob.glob(self.text, root_dir=self.folder, recursive=True), key=_natural)
        root = self.folder.joinpath(*takewhile(lambda part: not glob.has_magic(part), Path(self.text).parts))
        found = [
            Located.at(file, match, root)
            for match in matches
            for file in [self.folder / match]
            if file.is_file() and not _is_bookkeeping(file.name)
        ]
        if not found:
            problem = "No file matches" if glob.has_magic(self.text) else "There is no file"
            raise DataError(f"{problem} {self.text!r}. Check the path; the working folder is {self.folder}.")
        return found, []

    def _inside(self, root: Path) -> tuple[list[Located], list[str]]:
        paths = sorted(_walk(root), key=lambda path: _natural(str(path)))
        formats = {format_named(path) for path in paths} - {None}
        if len(formats) != 1:
            problem = "data files of several formats" if formats else "no file with the extension of a data format"
            example = os.path.join(self.text, "*.csv")
            raise DataError(f"The folder {self.text} holds {problem}. Name the files with a glob such as {example!r}.")
        shown = {path: os.path.join(self.text, path.relative_to(root)) for path in paths}
        others = [shown[path] for path in paths if not format_named(path)]
        notes = (
            [f"Not read, having no data format's extension: {len(others):,} file(s), such as {others[0]}."]
            if others
            else []
        )
        return [Located.at(path, shown[path], root) for path in paths if format_named(path)], notes


def format_named(path: Path) -> str | None:
    """Return the format that a file's extension names."""
    if path.suffix.lower() in _COMPRESSED:
        path = path.with_suffix("")
    return next((name for name, suffixes in FORMATS.items() if path.suffix.lower() in suffixes), None)


def _walk(folder: Path) -> Iterator[Path]:
    for path in folder.iterdir():
        if not _is_bookkeeping(path.name):
            yield from _walk(path) if path.is_dir() else [path]


def _is_bookkeeping(name: str) -> bool:
    """Tell hidden files, Excel's lock files, and the markers that Spark, Hive and Dask leave among data."""
    markers = ("_SUCCESS", "_metadata", "_common_metadata", "_temporary", "_started", "_committed")
    return name.startswith((".", "~$", *markers))


def _natural(text: str) -> list[tuple[str, int]]:
    """Sort part.2 before part.10."""
    return [(word, int(digits or -1)) for word, digits in re.findall(r"(\D*)(\d*)", text)]


@functools.cache  # it can be read only once
def _standard_input(stdin: object) -> Path:
    if stdin is None or sys.stdin.isatty():
        raise DataError("The data '-' are standard input, but nothing is piped in. Pipe a file in, or give its path.")
    return _spool(sys.stdin.buffer)


def _spool(stream: BinaryIO) -> Path:
    """Copy a stream to a private file that lasts until exit, so that it can be read more than once."""
    with tempfile.NamedTemporaryFile(prefix="betahat-", delete=False) as file:
        atexit.register(Path(file.name).unlink, missing_ok=True)
        shutil.copyfileobj(stream, file)
    return Path(file.name)
