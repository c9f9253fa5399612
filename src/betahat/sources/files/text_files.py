"""What CSV files and JSON lines share: text that may be compressed, and is read in runs of whole lines."""

import codecs
import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

from betahat.errors import DataError
from betahat.sources.files.blocks import FileTable
from betahat.sources.files.compression import contents
from betahat.sources.files.options import file_option


class TextFile(FileTable):
    """A file whose columns are all spelled."""

    def dtype(self, column: str) -> None:
        return None

    @property
    def _encoding(self) -> str:
        name = codecs.lookup(self.options.encoding or "utf-8").name
        return "utf-8-sig" if name == "utf-8" else name

    @contextmanager
    def _text(self) -> Iterator[tuple[io.TextIOWrapper, IO[bytes]]]:
        """Open the file as text, and as it lies on disk."""
        with contents(self.file) as (stream, _, raw), self._decoding():
            text = io.TextIOWrapper(stream, self._encoding, newline="")
            with text:
                yield text, raw

    @contextmanager
    def _decoding(self) -> Iterator[None]:
        try:
            yield
        except UnicodeError as error:
            with contents(self.file) as opened:
                is_wide = opened.stream.read(2) in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
            name = "utf-16" if is_wide else "latin-1" if self._encoding == "cp1252" else "cp1252"
            raise DataError(
                f"{self.file.shown} is not {self.options.encoding or 'UTF-8'} text. Save it as UTF-8, or name its "
                "encoding: ",
                file_option(encoding=name),
                " for Excel's Unicode Text." if is_wide else " for Western languages.",
            ) from error


def whole_lines(stream: IO[Any], size: int) -> bytes:
    """Read about that many bytes of whole lines, as UTF-8."""
    if isinstance(stream, io.BufferedReader) and stream.seekable():  # find the end first, to save joining two pieces
        start = stream.tell()
        stream.seek(start + size)
        size += len(stream.readline())
        stream.seek(start)
        chunk = stream.read(size)
    elif isinstance(chunk := stream.read(size) + stream.readline(), str):
        chunk = chunk.encode()
    return chunk + b"\n" if chunk and not chunk.endswith((b"\n", b"\r")) else chunk
