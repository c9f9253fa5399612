"""From paths, globs, folders and standard input to a list of local files."""

import glob
import os
import re
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from pathlib import Path, PurePath
from typing import Self
from urllib.parse import unquote

from betahat.errors import DataError
from betahat.files import path_of
from betahat.messages import Note
from betahat.sources.files.formats import format_named, is_bookkeeping, uncompressed
from betahat.sources.files.lakes import refuse_logged_tables
from betahat.sources.files.options import PathLike
from betahat.sources.files.temporary import copied

_piped: dict[object, Path | None] = {}  # each standard input that was read, and its copy if that succeeded


@dataclass(frozen=True)
class LocatedFile:
    """A file as it now is. `shown` is its name in messages; `keys` are the key=value folders above it."""

    path: Path
    shown: str
    stamp: tuple[int, ...]
    keys: dict[str, str] = field(default_factory=dict)

    @classmethod
    def at(cls, path: Path, shown: str, folders: Sequence[str] = ()) -> Self:
        """Look at a file that was found within those folders."""
        keys = {unquote(key): unquote(value) for key, _, value in (f.partition("=") for f in folders if "=" in f)}
        return cls(path, shown, _stamp(path), keys)

    @property
    def size(self) -> int:
        """The number of bytes on disk."""
        return self.stamp[0]

    def check_unchanged(self) -> None:
        """Refuse a file that was written, replaced or removed since it was found."""
        if not self.path.exists() or _stamp(self.path) != self.stamp:
            raise DataError(f"{self.shown} changed while it was being read. Wait until it is written, and try again.")


def _stamp(path: Path) -> tuple[int, ...]:
    status = path.stat()
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino


@dataclass(frozen=True)
class Pattern:
    """What the user named, tied to the working folder of that moment."""

    text: str
    folder: Path
    spooled: Path | None = None

    @classmethod
    def of(cls, given: PathLike) -> Self:
        """Check a name, and copy its data if they can be read only once."""
        path_of(given)
        text = os.path.expanduser(given)  # as it was spelled, which a Path is not
        if not text:
            raise DataError("The path of the data is empty. Name a file, a folder or a glob.")
        if re.match(r"[A-Za-z][\w+.-]+://", text) or re.match(r"(https?|s3|gs|ftp):/", text):
            raise DataError(f"{text} is a URL, and betahat reads only local files. Download it, and pass its path.")
        if text == "-":
            return cls("standard input", Path.cwd(), _standard_input())
        if Path(text).is_fifo():
            with open(text, "rb") as pipe:
                return cls(text, Path.cwd(), copied(pipe, text, Path(text).name, owner=cls))
        return cls(text, Path.cwd())

    def files(self) -> tuple[list[LocatedFile], list[str]]:
        """Return the files in natural order, and notes on those left out."""
        path = self.spooled or self.folder / self.text
        if path.exists() and not path.is_dir():
            return [LocatedFile.at(path, self.text)], []
        parts = Path(self.text).parts
        if is_folder := path.is_dir():
            depth, names = len(parts), list(self._walk(Path(self.text)))
            refuse_logged_tables([(path, self.text)])
        else:
            depth, names = len(list(takewhile(lambda part: not glob.has_magic(part), parts))), list(self._matches())
        names = sorted(set(names), key=lambda name: (_natural(str(name)), name))
        asked = [part for part in parts[depth:] if part.startswith("_")]
        scratch = {name for name in names if any(_is_scratch(part, asked) for part in name.parts[depth:-1])}
        names = [name for name in names if name not in scratch]
        notes = _not_read("being in a folder whose name starts with _", sorted(filter(format_named, scratch)))
        if is_folder:
            self._require_one_format(names)
            notes += _not_read("having no data format's extension", [name for name in names if not format_named(name)])
            names = list(filter(format_named, names))
        if not names:
            problem = "No file matches" if glob.has_magic(self.text) else "There is no file"
            advice = " ".join([f"Check the path; the working folder is {self.folder}.", *notes])
            raise DataError(f"{problem} {self.text!r}. {advice}")
        _refuse_compressed_copies(names)
        return [LocatedFile.at(self.folder / name, str(name), name.parts[depth:-1]) for name in names], notes

    def _matches(self) -> Iterator[Path]:
        for match in map(Path, glob.iglob(self.text, root_dir=self.folder, recursive=True)):
            if is_bookkeeping(match.name):
                continue
            if (self.folder / match).is_file():
                yield match
            elif (self.folder / match).is_dir() and (format_named(match) or "=" in match.name):
                yield from filter(format_named, self._walk(match))  # Spark writes a.parquet as a folder

    def _walk(self, name: Path, above: tuple[str, ...] = ()) -> Iterator[Path]:
        if (real := os.path.realpath(self.folder / name)) not in above:  # a link may lead back up
            for entry in list(os.scandir(real)):
                if not is_bookkeeping(entry.name):
                    yield from self._walk(name / entry.name, (*above, real)) if entry.is_dir() else [name / entry.name]

    def _require_one_format(self, names: Iterable[Path]) -> None:
        if len(formats := set(map(format_named, names)) - {None}) != 1:
            problem = "data files of several formats" if formats else "no file with the extension of a data format"
            suffix = next(("".join(name.suffixes[-1:]) for name in (*filter(format_named, names), *names)), ".csv")
            example = os.path.join(glob.escape(self.text), "**", f"*{suffix}")
            raise DataError(f"The folder {self.text} holds {problem}. Name the files with a glob such as {example!r}.")


def each_once(files: Sequence[LocatedFile]) -> tuple[list[LocatedFile], list[str]]:
    """Return the files without those met before, by another pattern or through a link, and a note on these."""
    if len(files) == 1:
        return list(files), []
    names: dict[str, list[LocatedFile]] = defaultdict(list)
    for file in files:
        names[os.path.realpath(file.path)].append(file)
    # A store that keeps equal contents once may link several partitions to one file. Those are different rows.
    kept = set()
    for same in names.values():
        keyed = [file for file in same if file.keys] or same
        kept |= {id(file) for file in {tuple(file.keys.items()): file for file in reversed(keyed)}.values()}
    again = [file.shown for file in files if id(file) not in kept]
    return [file for file in files if id(file) in kept], _not_read("having been named or linked to twice", again)


def _is_scratch(folder: str, asked: Sequence[str]) -> bool:
    """Tell a folder that Spark, Hive and Arrow would pass over, unless the glob itself spells its underscore."""
    return folder.startswith("_") and "=" not in folder and not any(map(PurePath(folder).match, asked))


def _not_read(cause: str, names: Sequence[object]) -> list[str]:
    return [Note(f"Not read, {cause}: {len(names):,} file(s), such as {name}.", topic="files") for name in names[:1]]


def _refuse_compressed_copies(names: Sequence[Path]) -> None:
    first: dict[PurePath, Path] = {}
    for name in names:
        if (other := first.setdefault(uncompressed(name), name)) != name:
            raise DataError(
                f"{other} and {name} may hold the same rows, which would count twice. Name one kind with a glob "
                f"that ends in {other.suffix!r} or in {name.suffix!r}, or list both files if they differ."
            )


def _natural(text: str) -> list[tuple[str, int]]:
    """Sort part.2 before part.10."""
    return [(word, int(digits or -1)) for word, digits in re.findall(r"(\D*)(\d*)", text)]


def _standard_input() -> Path:
    if sys.stdin is None or sys.stdin.isatty():
        raise DataError("The data '-' are standard input, but nothing is piped in. Pipe a file in, or give its path.")
    if sys.stdin not in _piped:
        _piped[sys.stdin] = None  # after a failure, what is left of the stream is not the data
        _piped[sys.stdin] = copied(sys.stdin.buffer, "standard input", "input", owner=Pattern)
    if (path := _piped[sys.stdin]) is None:
        raise DataError("Part of standard input was lost when an earlier copy of it failed. Pipe it in again.")
    return path
