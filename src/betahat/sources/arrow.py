"""Streams of Arrow record batches as polars frames of a useful size."""

from collections.abc import Iterable, Iterator
from typing import Any, cast

import polars as pl

from betahat.linalg.threads import thread_count
from betahat.sources.base import Request


def batch_rows(request: Request) -> int:
    """Return the rows to stream at a time. Each batch pays for a table of its levels, so labels get more."""
    values = min(1 << 22 if request.labels else 1 << 21, (1 << 24) // thread_count())
    return min(max(values // max(1, len(request.numbers) + len(request.labels)), 1 << 12), 1 << 19)


def from_arrow(table: Any, declared: bool = False) -> pl.DataFrame:
    """Convert a table, keeping the order of categories where it, or the caller, says that it is declared."""
    frame = cast(pl.DataFrame, pl.from_arrow(table, rechunk=False))
    for name, dtype in frame.schema.items():
        if dtype == pl.Categorical and frame.height and (declared or _declares_order(table.schema, name)):
            order = pl.concat([pl.Series(chunk.dictionary) for chunk in table[name].chunks]).unique(maintain_order=True)
            if declared or table.schema.field(name).type.ordered or not order.is_sorted():
                frame = frame.with_columns(frame[name].cast(pl.String).cast(pl.Enum(order.drop_nulls())))
    return frame


def column_from_arrow(values: Any) -> pl.Series:
    import pyarrow as pa

    return from_arrow(pa.table({"values": values})).to_series()


def _declares_order(schema: Any, name: str) -> bool:
    columns = (schema.pandas_metadata or {}).get("columns", ())
    is_pandas = any(each["field_name"] == name and each["pandas_type"] == "categorical" for each in columns)
    return is_pandas or bool(schema.field(name).type.ordered)


def regrouped(batches: Iterable[Any], rows: int) -> Iterator[Any]:
    """Yield record batches as tables of about that many rows, joining small ones and cutting large ones."""
    import pyarrow as pa

    held: list[Any] = []
    count = 0
    for batch in batches:
        for start in range(0, batch.num_rows, rows):
            held.append(batch.slice(start, rows))
            count += held[-1].num_rows
            if 2 * count > rows:
                yield pa.Table.from_batches(held)
                held, count = [], 0
    if held:
        yield pa.Table.from_batches(held)
