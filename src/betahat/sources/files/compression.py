"""The bytes inside a file that may be compressed."""

import bz2
import gzip
import io
import lzma
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import PurePath
from typing import IO, Any, NamedTuple

from betahat.errors import DataError
from betahat.messages import abridged
from betahat.sources.files.blocks import reading
from betahat.sources.files.formats import format_named, is_bookkeeping, uncompressed
from betahat.sources.files.paths import LocatedFile


class Contents(NamedTuple):
    """A file's bytes when unpacked, the name that they would then have, and the file as it lies on disk."""

    stream: IO[bytes]
    name: PurePath
    raw: IO[bytes]


def _zstd(raw: IO[bytes]) -> IO[bytes]:
    import pyarrow as pa  # it is slow to import

    return io.BufferedReader(pa.CompressedInputStream(raw, "zstd"))


_OPENERS: dict[bytes, Callable[..., Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh.1AY": bz2.open,
    b"\xfd7zXZ": lzma.open,
    b"\\(\xb5/\xfd": _zstd,
}


@contextmanager
def contents(file: LocatedFile) -> Iterator[Contents]:
    """Open a file. Its first bytes tell its compression, whatever its name."""
    with reading(file.shown, zlib.error, lzma.LZMAError, zipfile.BadZipFile), ExitStack() as stack:
        raw = stack.enter_context(open(file.path, "rb"))
        start, name = raw.peek(8), uncompressed(file.path)
        stream: IO[bytes] = raw
        if opener := next((opener for mark, opener in _OPENERS.items() if re.match(mark, start)), None):
            stream = stack.enter_context(opener(raw))
        elif file.path.suffix.lower() == ".zip" or (start.startswith(b"PK\x03\x04") and format_named(name) != "sheet"):
            archive = stack.enter_context(zipfile.ZipFile(raw))
            if {"[Content_Types].xml", "mimetype"} & {*archive.namelist()}:  # a workbook is a zip file too
                raw.seek(0)
            else:
                member = _only_table(archive, file.shown)
                with reading(file.shown, RuntimeError):  # a password, or an unknown method
                    stream, name = stack.enter_context(archive.open(member)), PurePath(member)
        yield Contents(stream, name, raw)


def _only_table(archive: zipfile.ZipFile, shown: str) -> str:
    files = [each.filename for each in archive.infolist() if not each.is_dir()]
    files = [name for name in files if not is_bookkeeping(PurePath(name).name)]
    tables = [name for name in files if format_named(PurePath(name))] or files
    if len(tables) != 1 or uncompressed(PurePath(tables[0])) != PurePath(tables[0]):
        held = abridged(list(map(repr, tables)), 3) or "no file"
        raise DataError(f"{shown} holds {held}, and not one plain table. Unpack it, and name the files to read.")
    return tables[0]
