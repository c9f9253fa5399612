"""From whatever a user passes as `data` to a source."""

import os
import sys
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import polars as pl

from betahat.errors import DataError
from betahat.sources.base import Source
from betahat.sources.files.options import File
from betahat.sources.forks import require_polars
from betahat.sources.frames import ArrowTable, NamedColumns, OtherFrame, PandasFrame, PolarsFrame, shared_names
from betahat.sources.partitioned import DaskFrame
from betahat.sources.queries import LazyFrame, Relation


def source_of(data: Any) -> Source:
    """Return the source for any table or path that a fit takes."""
    if isinstance(data, pl.DataFrame):
        return PolarsFrame(data)
    if isinstance(data, Source):
        return data
    if (pandas := sys.modules.get("pandas")) and isinstance(data, pandas.DataFrame):
        return PandasFrame(data)
    if (arrow := sys.modules.get("pyarrow")) and isinstance(data, arrow.Table):
        return ArrowTable(data)
    if isinstance(data, Mapping):
        return NamedColumns(data)
    if isinstance(data, list) and data and all(isinstance(row, Mapping) for row in data):
        names = dict.fromkeys(name for row in data for name in row)
        return NamedColumns({name: [row.get(name) for row in data] for name in names})
    if isinstance(data, np.ndarray) and data.dtype.names:
        return NamedColumns({name: data[name] for name in data.dtype.names})
    if (streamed := _streamed(data)) is not None:
        require_polars()
        return streamed
    import narwhals.stable.v2 as nw  # only other libraries' frames need it

    try:
        if isinstance(frame := nw.from_native(data, pass_through=True), nw.DataFrame):
            return OtherFrame(frame)
    except nw.exceptions.DuplicateError as error:
        raise shared_names(error) from None
    if hasattr(data, "__arrow_c_stream__") or hasattr(data, "__arrow_c_array__"):
        import pyarrow as pa

        with suppress(pa.ArrowInvalid):  # one column, not a table
            return ArrowTable(pa.table(data))
    raise DataError(
        f"Cannot read data from a {type(data).__name__}. Pass a pandas, polars, Arrow, DuckDB or Dask table, "
        "a dict of columns, or a path; for a matrix and a vector, use ols_arrays."
    )


def _streamed(data: Any) -> Source | None:
    several = data if isinstance(data, list | tuple) else [data]
    if all(isinstance(each, str | os.PathLike) for each in several):
        data = File(data)
    if isinstance(data, File):
        from betahat.sources.files.source import Files  # fits on frames need not pay for its imports

        return Files(data)
    if isinstance(data, pl.LazyFrame):
        return LazyFrame(data)
    if (duckdb := sys.modules.get("duckdb")) and isinstance(data, duckdb.DuckDBPyRelation):
        return Relation(data)
    if (dask := sys.modules.get("dask.dataframe")) and isinstance(data, dask.DataFrame):
        return DaskFrame(data)
    return None
