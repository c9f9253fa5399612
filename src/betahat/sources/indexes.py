"""The index of a pandas frame or series: its levels as columns, and which rows it pairs."""

import sys
from collections.abc import Container, Mapping
from typing import Any

from betahat.errors import DataError


def index_of(values: Any) -> Any:
    """Return the index of a pandas series or frame, and None for anything else."""
    pandas = sys.modules.get("pandas")
    return values.index if pandas and isinstance(values, pandas.Series | pandas.DataFrame) else None


def levels_by_name(index: Any, columns: Container[str]) -> dict[str, int]:
    """Return the position of each level that can be read as a column. A column of the same name wins."""
    names = [None if name is None else str(name) for name in index.names]
    found = {name: k for k, name in enumerate(names) if name and name not in columns and names.count(name) == 1}
    if (level := _time_level(index)) is not None and level not in found.values():
        name = "index"
        while name in columns or name in found:
            name += "_"
        found[name] = level
    return found


def time_name(index: Any, columns: Container[str]) -> str | None:
    """Return the name of the index's level of dates, periods or elapsed times, if it has just one."""
    level = _time_level(index)
    return next((name for name, k in levels_by_name(index, columns).items() if k == level), None)


def _time_level(index: Any) -> int | None:
    levels = enumerate(getattr(each, "categories", each) for each in getattr(index, "levels", [index]))
    times = [k for k, each in levels if each.dtype.kind in "Mm" or each.inferred_type in ("period", "date", "datetime")]
    return times[0] if len(times) == 1 else None


def is_out_of_order(index: Any) -> bool:
    """Tell the index of a single series whose neighbouring rows are not neighbours in time."""
    is_series = index is not None and index.nlevels == 1 and _time_level(index) is not None and index.is_unique
    return is_series and not (index.is_monotonic_increasing or index.is_monotonic_decreasing)


def require_same_index(indexes: Mapping[str, Any]) -> None:
    """Refuse to pair by position the rows of pandas objects whose indexes say that they are other rows."""
    present = [(name, index) for name, index in indexes.items() if index is not None]
    for name, index in present[1:]:
        if len(index) == len(present[0][1]) and not index.equals(present[0][1]):  # other lengths have their own error
            raise DataError(
                f"{present[0][0]!r} and {name!r} have different indexes, so it is not clear which rows belong "
                "together. To pair them by index, put them in one frame with pandas.concat([...], axis=1); to pair "
                "them by position, pass each one's .to_numpy()."
            )
