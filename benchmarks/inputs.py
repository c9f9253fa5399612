"""Each kind of input: making it from a frame, and the peers' quickest way from it to their own kind of frame."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl


class Input(NamedTuple):
    make: Callable[[pl.DataFrame, Path], Any]  # from a frame, and the same saved as Parquet
    to_polars: Callable[[Any], pl.DataFrame]
    to_pandas: Callable[[Any], Any] | None = None  # where there is a shorter way than through polars


def _itself(data: Any) -> Any:
    return data


def _chunks(frame: pl.DataFrame, _: Path) -> pl.DataFrame:
    parts = [part.select(pl.all().gather(np.arange(part.height))) for part in frame.iter_slices(1_000)]
    return pl.concat(parts, rechunk=False)


def _arrays(frame: pl.DataFrame, _: Path) -> tuple[np.ndarray, np.ndarray]:
    return frame.select(r"^x\d+$").to_numpy(order="c"), frame["y"].to_numpy()


def _from_arrays(arrays: tuple[np.ndarray, np.ndarray]) -> pl.DataFrame:
    names = [f"x{j}" for j in range(arrays[0].shape[1])]
    return pl.from_numpy(arrays[0], schema=names, orient="row").with_columns(y=arrays[1])


def _duckdb(frame: pl.DataFrame, _: Path) -> Any:
    import duckdb

    connection = duckdb.connect()
    connection.from_arrow(frame.to_arrow()).create("data")
    return connection.table("data")


def _dask(frame: pl.DataFrame, _: Path) -> Any:
    import dask.dataframe as dd

    return dd.from_pandas(frame.to_pandas(), npartitions=4)


def _csv(frame: pl.DataFrame, saved: Path) -> Path:
    if not (path := saved.with_name("data.csv")).exists():
        frame.write_csv(path)
    return path


def _parquet(frame: pl.DataFrame, saved: Path) -> Path:
    if not (path := saved.with_name("compressed.parquet")).exists():
        frame.write_parquet(path)
    return path


INPUTS = {
    "polars": Input(lambda frame, _: frame, _itself),
    "chunks": Input(_chunks, _itself),
    "pandas": Input(lambda frame, _: frame.to_pandas(), pl.from_pandas, _itself),
    "arrays": Input(_arrays, _from_arrays),
    "dict": Input(lambda frame, _: {column.name: column.to_numpy() for column in frame}, pl.DataFrame),
    "arrow": Input(lambda frame, _: frame.to_arrow(), pl.from_arrow, lambda table: table.to_pandas()),
    "lazy": Input(lambda frame, _: frame.lazy(), pl.LazyFrame.collect),
    "duckdb": Input(_duckdb, lambda relation: relation.pl(), lambda relation: relation.df()),
    "dask": Input(_dask, lambda frame: pl.from_pandas(frame.compute()), lambda frame: frame.compute()),
    "csv": Input(_csv, pl.read_csv),
    "parquet": Input(_parquet, pl.read_parquet),
}
