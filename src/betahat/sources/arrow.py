"""Streams of Arrow record batches as polars frames of a useful size."""

import json
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Any

import polars as pl

from betahat.linalg.threads import thread_count
from betahat.sources.base import Request
from betahat.sources.label_codes import unnamed
from betahat.sources.numbers import Kind, kind_of


def batch_rows(request: Request) -> int:
    """Return the rows to stream at a time. Each batch pays for a table of its levels, so labels get more."""
    values = min(1 << 22 if request.labels else 1 << 21, (1 << 24) // thread_count())
    return min(max(values // max(1, len(request.numbers) + len(request.labels)), 1 << 12), 1 << 19)


def from_arrow(table: Any, declared: bool = False) -> pl.DataFrame:
    """Convert a table, keeping categories and their order where it, or the caller, says that they are declared."""
    import pyarrow as pa

    from betahat.sources.arrow_types import readable, unreadable

    columns, categories, plain = [], _categories(table.schema), readable(table)
    for k, field in enumerate(plain.schema):
        try:
            column = unnamed(pl.DataFrame(plain.select([k]).to_reader()).to_series())
        except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
            raise unreadable(table.field(k)) from error
        is_coded = pa.types.is_dictionary(field.type)
        is_firm = is_coded and (declared or field.type.ordered)
        if (is_firm or field.name in categories) and not (column.dtype.is_nested() or column.dtype == pl.Enum):
            column = _factor(column, [each.dictionary for each in plain.column(k).chunks] if is_coded else [], is_firm)
        columns.append(column.alias(field.name))
    return pl.DataFrame(columns)


def dtype_of(schema: Any, index: int) -> pl.DataType:
    """Return the type that `from_arrow` gives a column."""
    import pyarrow as pa

    field = schema.field(index)
    if pa.types.is_float64(field.type) and field.name not in _categories(schema):
        return pl.Float64()
    return from_arrow(pa.Table.from_batches([], pa.schema([field], schema.metadata))).dtypes[0]


def kind_in(field: Any, dtype: pl.DataType) -> Kind:
    """Return the kind of a column that has become `dtype`, which is wider for half floats if polars lacks them."""
    return "float16" if str(field.type) == "halffloat" else kind_of(field.name, dtype)


def column_from_arrow(name: str, values: Any) -> pl.Series:
    """Convert one column."""
    import pyarrow as pa

    return from_arrow(
        pa.table({name: values if isinstance(values, pa.Array | pa.ChunkedArray) else pa.chunked_array(values)})
    ).to_series()


def _factor(values: pl.Series, dictionaries: list[Any], is_firm: bool) -> pl.Series:
    """Return categories as text. Unless it `is_firm`, a sorted dictionary may hold only this batch's."""
    order = pl.concat(list(map(pl.Series, dictionaries)) or [values.unique().sort()])
    order = order.unique(maintain_order=True).drop_nulls()
    is_ordered = len(order) and dictionaries and (is_firm or not order.is_sorted())
    if values.dtype not in (pl.Categorical, pl.String):  # spelled as those of a pandas frame are
        spelled = pl.Series([str(label) for label in order], dtype=pl.String)
        values, order = values.replace_strict(order, spelled, default=None).cast(pl.String), spelled
    return values.cast(pl.String).cast(pl.Enum(order)) if is_ordered else values.cast(pl.Categorical)


def _categories(schema: Any) -> set[str]:
    return _pandas_categories((schema.metadata or {}).get(b"pandas"))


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
