"""Parquet and Arrow files. pyarrow reads them, because it alone streams a row group of any size."""

import os
import threading
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from copy import copy
from functools import partial
from itertools import chain, pairwise
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from betahat.sources.arrow import dtype_of, from_arrow, kind_in, regrouped
from betahat.sources.files.blocks import Direct, FileBlock, FileTable, reading
from betahat.sources.files.options import File
from betahat.sources.files.paths import LocatedFile
from betahat.sources.numbers import UNNAMED_ZONE, Kind, has_offset

_PIECE_ROWS = 1 << 22
_NANOSECOND_RANGE = 2**63 // 1000  # in microseconds
_REGISTRY = threading.Lock()


class Columnar(FileTable):
    """A file that has a schema, and whose columns are read apart."""

    def __init__(self, file: LocatedFile, options: File) -> None:
        super().__init__(file, options)
        with self._reading():
            self.schema = self._schema()
            self.header = [name for name in self.schema.names if not name.startswith("__index_level_")]
        self._dtypes: dict[str, pl.DataType] = {}

    @abstractmethod
    def _schema(self) -> Any: ...

    def _reading(self) -> AbstractContextManager[None]:
        return reading(self.file.shown, pa.ArrowException, UnicodeError)

    def _file(self) -> Any:
        return pa.OSFile(os.fsencode(self.file.path))  # as text, the path would have to be UTF-8

    def time_zone(self, column: str) -> str | None:
        return UNNAMED_ZONE if has_offset(self.schema.field(column).type) else super().time_zone(column)

    def dtype(self, column: str) -> pl.DataType:
        if column not in self._dtypes:
            with self._reading():
                self._dtypes[column] = dtype_of(self.schema, self.schema.get_field_index(column))
        return self._dtypes[column]

    def kind(self, column: str) -> Kind | None:
        return super().kind(column) and kind_in(self.schema.field(column), self.dtype(column))

    def _empty(self, columns: Sequence[str]) -> Any:
        return pa.Table.from_batches([], pa.schema(map(self.schema.field, columns), self.schema.metadata))

    def _block(self, load: Callable[[], Any], start: int, done: float) -> FileBlock:
        def read(_: Direct) -> pl.DataFrame:
            with self._reading():
                table = load()
                table.validate(full=True)  # damage may leave bad text, or offsets that polars would follow
                return from_arrow(table)

        return FileBlock(read, lambda row: f"row {start + row + 1:,}", done)


class Parquet(Columnar):
    """A Parquet file, read by its row groups."""

    def _schema(self) -> Any:
        with self._open() as file:
            self.sizes = {k: file.metadata.row_group(k).num_rows for k in range(file.num_row_groups)}
            self.int96 = {column.path for column in file.schema if column.physical_type == "INT96"}
            return file.schema_arrow

    def _open(self, metadata: Any = None, unit: str = "us") -> Any:
        return pq.ParquetFile(
            self._file(),
            metadata=metadata,
            buffer_size=1 << 16,  # a page is then decoded while it is still in the cache
            pre_buffer=False,
            page_checksum_verification=True,
            coerce_int96_timestamp_unit=unit,
        )

    def pieces(self) -> list[FileTable]:
        pieces: list[FileTable] = []
        for groups in self._runs(_PIECE_ROWS):
            pieces.append(piece := copy(self))
            piece.sizes = {k: self.sizes[k] for k in groups}
        return pieces or [self]

    def _runs(self, rows: int) -> Iterator[list[int]]:
        """Yield runs of row groups with at most that many rows, or single groups with more."""
        run: list[int] = []
        count = 0
        for k, size in self.sizes.items():
            if run and count + size > rows:
                yield run
                run, count = [], 0
            run.append(k)
            count += size
        if run:
            yield run

    def blocks(self, columns: Sequence[str], rows: int) -> Iterator[FileBlock]:
        columns, start, total = list(columns or self.header[:1]), 0, sum(self.sizes.values())
        if not total:
            yield self._block(partial(self._empty, columns), 0, 1)
            return
        with self._reading(), self._open() as file:
            for groups in self._runs(rows):
                size = sum(self.sizes[k] for k in groups)
                loads: Any = [(size, partial(self._load, file.metadata, groups, columns))]
                if size > 2 * rows:  # too large to load whole, and only readable in order
                    tables = self._stream(file.metadata, groups, columns, rows)
                    loads = ((len(table), partial(table.select, columns)) for table in tables)
                for size, load in loads:
                    yield self._block(load, start, (start + size) / total)
                    start += size

    def _units(self, columns: list[str]) -> list[str]:
        """An INT96 timestamp is read twice: it has nanoseconds, but in that unit the year 9999 would wrap around."""
        return ["us", "ns"] if self.int96.intersection(columns) else ["us"]

    def _load(self, metadata: Any, groups: list[int], columns: list[str]) -> Any:
        with ExitStack() as stack:
            files = [stack.enter_context(self._open(metadata, unit)) for unit in self._units(columns)]
            return self._finest(*(file.read_row_groups(groups, columns, use_threads=False) for file in files))

    def _stream(self, metadata: Any, groups: list[int], columns: list[str], rows: int) -> Iterator[Any]:
        with ExitStack() as stack:
            files = [stack.enter_context(self._open(metadata, unit)) for unit in self._units(columns)]
            for batches in zip(*(file.iter_batches(rows, groups, columns) for file in files), strict=True):
                yield self._finest(*(pa.Table.from_batches([batch]) for batch in batches))

    def _finest(self, table: Any, in_nanoseconds: Any = None) -> Any:
        for name in self.int96.intersection(table.column_names):
            coarse, fine = (each[name].cast(pa.int64()).fill_null(0).to_numpy() for each in (table, in_nanoseconds))
            # Before 1970, some writers store a negative time of day. In microseconds it reads 2⁶⁴ ns too late.
            is_late = (coarse > _NANOSECOND_RANGE) & (coarse <= 2 * _NANOSECOND_RANGE + 1) & (coarse * 1000 != fine)
            coarse = np.where(is_late, fine // 1000, coarse)
            times = in_nanoseconds[name]
            if np.abs(coarse).max(initial=0) > _NANOSECOND_RANGE:
                times = pa.array(coarse, pa.timestamp("us"), mask=times.is_null().to_numpy())
            table = table.set_column(table.column_names.index(name), name, times)
        return table


@contextmanager
def _without_pandas_types() -> Iterator[None]:
    """Have pyarrow read pandas' periods and intervals as they are stored, as it does until pandas registers them.

    pandas' own classes cannot read a category of either, and then no column of the file can be read.
    """
    import pandas as pd

    examples = pd.PeriodIndex(["2000"], freq="D"), pd.IntervalIndex.from_breaks([0, 1])
    with _REGISTRY, ExitStack() as stack:
        for dtype in [pa.array(example).type for example in examples]:
            pa.unregister_extension_type(dtype.extension_name)
            stack.callback(pa.register_extension_type, dtype)
        yield


class Arrow(Columnar):
    """Arrow's file format, which is Feather's, and its stream format."""

    _has_pandas_types = False

    def _schema(self) -> Any:
        with suppress(TypeError), self._open([]) as (reader, _):
            if not any(getattr(each, "extension_name", "").startswith("pandas.") for each in reader.schema.types):
                return reader.schema
        self._has_pandas_types = True
        with self._open([]) as (reader, _):
            return reader.schema

    @contextmanager
    def _open(self, indices: list[int]) -> Iterator[tuple[Any, Any]]:
        with self._file() as file:
            opener = pa.ipc.open_file if file.read_at(6, 0) == b"ARROW1" else pa.ipc.open_stream
            file.seek(0)
            with _without_pandas_types() if self._has_pandas_types else nullcontext():
                reader = opener(file, options=pa.ipc.IpcReadOptions(included_fields=indices))
            yield reader, file

    def blocks(self, columns: Sequence[str], rows: int) -> Iterator[FileBlock]:
        columns, start, taken = columns or self.header[:1], 0, 0
        with self._reading(), self._open(sorted(map(self.schema.names.index, columns))) as (reader, file):
            count = getattr(reader, "num_record_batches", None)

            def batches() -> Iterator[Any]:
                nonlocal taken
                for batch in reader if count is None else map(reader.get_batch, range(count)):
                    taken += 1
                    batch.validate()
                    yield batch

            tables: Iterator[Any] = chain(regrouped(batches(), rows), [None])
            for table, later in pairwise(tables):
                done = 1 if later is None else 0.999 * (taken / count if count else file.tell() / self.file.size)
                yield self._block(partial(table.select, columns), start, done)
                start += len(table)
        if not start:
            yield self._block(partial(self._empty, columns), 0, 1)
