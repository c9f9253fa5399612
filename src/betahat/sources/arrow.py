"""Streams of Arrow record batches as polars frames of a useful size."""

import json
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Any, cast

import polars as pl

from betahat.errors import DataError
from betahat.linalg.threads import thread_count
from betahat.sources.base import Request


def batch_rows(request: Request) -> int:
    """Return the rows to stream at a time. Each batch pays for a table of its levels, so labels get more."""
    values = min(1 << 22 if request.labels else 1 << 21, (1 << 24) // thread_count())
    return min(max(values // max(1, len(request.numbers) + len(request.labels)), 1 << 12), 1 << 19)


def from_arrow(table: Any, declared: bool = False) -> pl.DataFrame:
    """Convert a table, keeping categories and their order where it, or the caller, says that they are declared."""
    import pyarrow as pa

    categories, columns = _pandas_categories((table.schema.metadata or {}).get(b"pandas")), []
    for name, stored in zip(table.column_names, table.columns, strict=True):
        values, is_coded = _series(name, stored), pa.types.is_dictionary(stored.type)
        is_firm = is_coded and (declared or stored.type.ordered)
        if (is_firm or name in categories) and values.dtype != pl.Enum and not values.dtype.is_nested():
            values = _factor(values, [each.dictionary for each in stored.chunks] if is_coded else [], is_firm)
        columns.append(values.alias(name))
    return pl.DataFrame(columns)


def column_from_arrow(name: str, values: Any) -> pl.Series:
    import pyarrow as pa

    return from_arrow(pa.table({name: pa.chunked_array(values)})).to_series()


def _series(name: str, stored: Any) -> pl.Series:
    import pyarrow as pa

    if (getattr(stored.type, "tz", None) or "").startswith(("+", "-")):  # polars knows only named zones
        stored = stored.cast(pa.timestamp(stored.type.unit, "UTC"))
    try:
        return cast(pl.DataFrame, pl.from_arrow(pa.table({"values": stored}), rechunk=False)).to_series()
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        raise DataError(
            f"Column {name!r} has the Arrow type {stored.type}, which cannot be read. Cast it to floats or to text."
        ) from error


def _factor(values: pl.Series, dictionaries: list[Any], is_firm: bool) -> pl.Series:
    """Return categories as text. Unless it `is_firm`, a sorted dictionary may hold only this batch's."""
    order = pl.concat([_series("", each) for each in dictionaries] or [values.unique().sort()])
    order = order.unique(maintain_order=True).drop_nulls()
    is_ordered = len(order) and dictionaries and (is_firm or not order.is_sorted())
    if values.dtype not in (pl.Categorical, pl.String):  # spelled as those of a pandas frame are
        spelled = pl.Series([str(label) for label in order], dtype=pl.String)
        values, order = values.replace_strict(order, spelled, default=None).cast(pl.String), spelled
    return values.cast(pl.String).cast(pl.Enum(order)) if is_ordered else values.cast(pl.Categorical)


@lru_cache(maxsize=4)
def _pandas_categories(metadata: bytes | None) -> set[str]:
    columns = json.loads(metadata or "{}").get("columns", ())
    return {each.get("field_name") for each in columns if each["pandas_type"] == "categorical"}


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
