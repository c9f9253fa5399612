"""Results in the form that suits the input: pandas for pandas, and otherwise polars and numpy."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import polars as pl

from betahat.errors import suggest
from betahat.extras import require
from betahat.linalg.arrays import Matrix, Vector
from betahat.report.listing import listing


def table(columns: Mapping[str, Any], pandas: bool, index: Any = None) -> Any:
    """Return a frame of arrays, lists or polars series. A per-row table is given the input's `index`.

    What is missing is NaN for pandas, and null for polars.
    """
    if not pandas:
        return pl.DataFrame([_for_polars(name, values) for name, values in columns.items()])
    plain = {name: _for_pandas(values) for name, values in columns.items()}
    return require("pandas", "pandas", "A fit on a pandas frame").DataFrame(plain, index=index)


def term_table(terms: tuple[str, ...], names: Sequence[str], numbers: Matrix, pandas: bool) -> Any:
    """As `table`, for terms and a row of numbers for each name. polars slices a series sooner than it makes one."""
    if pandas:
        return table({"term": list(terms), **dict(zip(names, numbers, strict=True))}, pandas)
    together, count = pl.Series(numbers.ravel(), nan_to_null=True), len(terms)
    columns = [together.slice(k * count, count).alias(name) for k, name in enumerate(names)]
    return _terms(terms).hstack(columns)


@lru_cache(maxsize=32)
def _terms(terms: tuple[str, ...]) -> pl.DataFrame:
    return pl.Series("term", terms, pl.String).to_frame()


def apart_from(own: Mapping[str, Any], named: Mapping[str, Any]) -> dict[str, Any]:
    """Return our own columns under names that none of the user's `named` ones has, by adding underscores."""
    free = {}
    for name, values in own.items():
        while name in named:
            name += "_"
        free[name] = values
    return free


def _for_polars(name: str, values: Any) -> pl.Series:
    if isinstance(values, np.ndarray):
        return pl.Series(name, values, nan_to_null=True)
    series = pl.Series(name, values)
    return _for_polars(name, series.to_numpy()) if series.dtype.is_float() else series


def _for_pandas(values: Any) -> Any:
    if isinstance(values, pl.Series) and getattr(values.dtype, "time_zone", None):
        return values.to_pandas().array  # numpy has no zones
    if isinstance(values, pl.Series):
        return values.to_list() if values.dtype in (pl.Int128, pl.UInt128) else values.to_numpy(writable=True)
    return values


def vector(values: Vector, name: str, index: Any) -> Any:
    """Return one value for each row: a pandas Series if the rows have an index, or else the array."""
    if index is None:
        return values
    return require("pandas", "pandas", "A fit on a pandas frame").Series(values, index=index, name=name, copy=False)


class ByTerm(dict[str, float]):
    """A read-only mapping from each term to a number. `np.asarray` gives the numbers in order.

    It is a dict because pandas aligns only dicts by name, and would pair other mappings by position.
    """

    def __init__(self, terms: Sequence[str], values: Vector) -> None:
        super().__init__(zip(terms, values.tolist(), strict=True))

    def __repr__(self) -> str:
        return listing("", {"term": list(self), "value": list(self.values())}, whole=True)

    def __missing__(self, term: str) -> float:
        raise KeyError(f"There is no term {term!r}. {suggest(str(term), self)}")

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Vector:
        return np.array(list(self.values()), dtype=dtype or np.float64)

    def __reduce__(self) -> tuple[Any, ...]:
        return ByTerm, (list(self), np.asarray(self))

    def _refuse(self, *arguments: Any, **keywords: Any) -> Any:
        """Refuse to change."""
        raise TypeError("A fit's results are read-only. Change a copy: dict(...).")

    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _refuse
