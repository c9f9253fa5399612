"""What CSV files and JSON lines share: text that may be compressed, and is read in runs of whole lines."""

import codecs
import io
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import IO, Any

import polars as pl

from betahat.errors import DataError
from betahat.sources.files.blocks import Direct, FileTable
from betahat.sources.files.compression import contents
from betahat.sources.files.options import file_option
from betahat.sources.label_codes import unnamed

LONGEST_LINE = 100_000_000

_REPLACEMENT = "\ufffd"


class TextFile(FileTable):
    """A file whose columns are all spelled."""

    _is_valid = False  # whether all of it is known to decode

    def dtype(self, column: str) -> None:
        return None

    @property
    def _encoding(self) -> str:
        name = codecs.lookup(self.options.encoding or "utf-8").name
        return "utf-8-sig" if name == "utf-8" else name

    @contextmanager
    def _text(self) -> Iterator[tuple[io.TextIOWrapper, IO[bytes]]]:
        """Open the file as text, and as it lies on disk. Bytes that are not UTF-8 matter only in what is used."""
        with contents(self.file) as (stream, _, raw), self._decoding():
            errors = "replace" if self._encoding == "utf-8-sig" else "strict"
            text = io.TextIOWrapper(stream, self._encoding, errors, newline="")
            with text:
                yield text, raw

    def column(self, name: str) -> str:
        try:
            column = super().column(name)
        except DataError:
            self._require_decoded("".join(self.header))
            raise
        self._require_decoded(column)
        return column

    def _decoded(self, text: bytes, read: Callable[[Direct], pl.DataFrame], direct: Direct) -> pl.DataFrame:
        """Return what `read` makes of text, unless some of that could not be decoded."""
        frame = read(direct)
        texts = [unnamed(each) for each in frame if each.dtype == pl.String]
        if texts and not text.isascii() and any(each.str.contains(_REPLACEMENT, literal=True).any() for each in texts):
            self._require_decoded(_REPLACEMENT)
        return frame

    def _require_decoded(self, text: str) -> None:
        """Refuse text in which bytes were replaced. A valid file may hold the replacement character itself."""
        if _REPLACEMENT in text and not self._is_valid:
            with self._text() as (whole, _):
                whole.reconfigure(errors="strict")
                while whole.read(1 << 20):
                    pass
            self._is_valid = True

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


def read_line(stream: IO[Any]) -> Any:
    """Read to the end of a line. A file that has no lines is refused before it fills the memory."""
    if len(line := stream.readline(LONGEST_LINE + 1)) > LONGEST_LINE:
        raise OSError(f"a line is past the limit of {LONGEST_LINE:,} characters")  # `contents` names the file
    return line


def whole_lines(stream: IO[Any], size: int) -> bytes:
    """Read about that many bytes of whole lines, as UTF-8."""
    if isinstance(stream, io.BufferedReader) and stream.seekable():  # find the end first, to save joining two pieces
        start = stream.tell()
        stream.seek(start + size)
        size += len(read_line(stream))
        stream.seek(start)
        chunk = stream.read(size)
    elif isinstance(chunk := stream.read(size) + read_line(stream), str):
        chunk = chunk.encode()
    return chunk + b"\n" if chunk and not chunk.endswith((b"\n", b"\r")) else chunk
