"""A model's variables, and the values at which a question may hold them."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import numpy as np
import polars as pl

from betahat.design.specification import Specification
from betahat.errors import OptionError, suggest
from betahat.estimate.solution import Solution
from betahat.formula import Binary, Call, Expression, Factor, Name
from betahat.linalg.arrays import Codes, Vector
from betahat.linalg.columns import Column
from betahat.messages import keyword
from betahat.sources.base import Batch
from betahat.sources.labels import Labels, Values
from betahat.sources.numbers import as_shown, to_numbers

BOOLEAN = [False, True]
MICROSECONDS = {"date": 86_400e6, "datetime": 1e6}


def is_boolean(expression: Expression, specification: Specification) -> bool:
    """Say whether a numeric factor is a Boolean column or a comparison: a factor of two levels, coded 0 and 1."""
    match expression:
        case Name(name):
            return specification.kinds[name] == "boolean"
        case Call("I", inner):
            return is_boolean(inner, specification)
    return isinstance(expression, Binary) and expression.operator in ("<", "<=", ">", ">=", "==", "!=", "&", "|")


def column_of(factor: Factor) -> str | None:
    """Return the column whose values, or labels, a factor is."""
    inner = factor.expression
    inner = inner.argument if isinstance(inner, Call) and inner.function in ("C", "i") else inner
    return inner.name if isinstance(inner, Name) else None


def known_levels(solution: Solution, column: str) -> Values | None:
    """Return in order the levels of a column that the model takes as a factor, absorbed or not."""
    layout, specification = solution.system.layout, solution.system.layout.specification
    for name, levels in layout.levels.items():
        if column_of(specification.all_factors[name]) == column:
            return levels
    for effect, absorbed in zip(specification.formula.effects, solution.system.absorbed.levels, strict=True):
        if column in effect.columns:
            return ordered(absorbed.by_column()[effect.columns.index(column)].used().levels)
    return Values(pl.Series(BOOLEAN)) if specification.kinds.get(column) == "boolean" else None


def ordered(levels: Any) -> Values:
    """Return the levels of one column in their order."""
    assert isinstance(levels, Values)
    return levels.take(levels.order())


@dataclass(frozen=True, eq=False)
class Setting:
    """The values that a variable takes in turn, as labels and, where the model reads it so, as numbers."""

    levels: Values
    numbers: Column | None
    shown: pl.Series

    def __len__(self) -> int:
        return len(self.levels)

    @staticmethod
    def of(specification: Specification, column: str, levels: Values) -> "Setting":
        """Return a column at each of these levels."""
        kind = dict(specification.request.numbers).get(column)
        numbers = None if kind is None else to_numbers(column, parsed(levels.values, kind), kind)
        return Setting(levels, numbers, as_shown(levels.shown()[0], specification.kinds[column]))


def parsed(values: pl.Series, kind: str) -> pl.Series:
    """Read text as the numbers or dates of its column. A file's labels are text, and users write dates so."""
    with suppress(ValueError):  # what stays text is refused where it is used
        if values.dtype == pl.String:
            return pl.Series(list(map(datetime.fromisoformat if kind in ("date", "datetime") else float, values)))
    return values


def as_column(values: Vector, kind: str) -> pl.Series:
    """Return numbers as a column of the data would hold them: times, if they count days or seconds."""
    if kind not in MICROSECONDS:
        return pl.Series(values)
    return pl.Series(np.round(values * MICROSECONDS[kind]).astype(np.int64)).cast(pl.Datetime("us"))


def batch_of(settings: Mapping[str, Setting], codes: Sequence[Codes], size: int) -> Batch:
    """Return rows in which each column takes the values that its codes choose."""
    chosen = list(zip(settings.items(), codes, strict=True))
    numbers = {name: each.numbers[rows] for (name, each), rows in chosen if each.numbers is not None}
    return Batch(size, numbers, {name: Labels(rows, each.levels) for (name, each), rows in chosen})


def crossed(sizes: Sequence[int]) -> Codes:
    """Return every combination of some variables' values, the last varying fastest: a row of codes for each."""
    count = int(np.prod(sizes))
    strides = [int(np.prod(sizes[k + 1 :])) for k in range(len(sizes))]
    codes = [np.arange(count) // stride % size for stride, size in zip(strides, sizes, strict=True)]
    return np.array(codes, dtype=np.int32).reshape(len(sizes), count)


def given_levels(name: str, given: Any, known: Values | None) -> Values:
    """Return the value or values that `at` gives a variable. Those of a factor must be among its `known` levels."""
    given = given[()] if isinstance(given, np.ndarray) else given  # an array without axes is one value
    listed = list(given) if hasattr(given, "__len__") and not isinstance(given, str | Mapping) else [given]
    try:
        values = pl.Series(
            [each.item() if isinstance(each, np.number | np.bool_) else each for each in listed], strict=False
        )
        values = values.fill_nan(None) if values.dtype.is_float() else values
        is_valid = not (values.dtype.is_nested() or values.dtype == pl.Object or values.has_nulls())
    except (TypeError, pl.exceptions.PolarsError):
        is_valid = False
    if (
        not is_valid
        or not 0 < len(values) == values.n_unique()
        or (values.dtype.is_float() and values.is_infinite().any())
    ):
        raise OptionError(keyword("at"), f" must give {name} a value or a list of different values, not {given!r}.")
    return Values(values) if known is None else known.take(level_indices(name, values, known))


def level_indices(name: str, values: pl.Series, known: Values) -> Any:
    """Return where some values, or the texts that show them, are among a factor's levels."""
    texts = [str(each) for each in known.shown()[0].to_list()]
    if known.values.dtype == pl.Boolean and values.dtype == pl.String:
        values = values.str.to_titlecase()
    found = known.locate(Values(values)).astype(np.int64)
    for k in np.flatnonzero(found < 0):
        if (text := str(values[int(k)])) not in texts:
            raise OptionError(f"{name} has no level {text!r} among the rows used. {suggest(text, texts)}")
        found[k] = texts.index(text)
    return found


def listed_names(option: str, given: Any) -> list[str]:
    """Return an option that is a name, a list of names or None as a list."""
    names = [] if given is None else list(given) if isinstance(given, list | tuple) else [given]
    if not all(isinstance(name, str) for name in names):
        raise OptionError(keyword(option), f" must be a name or a list of names, not {given!r}.")
    return names


def checked_at(at: Any) -> Mapping[str, Any]:
    """Return `at` as a mapping."""
    if not isinstance(at, Mapping | None):
        raise OptionError(f"at must map columns to values, as in at={{'x': [1, 2]}}, and is {at!r}.")
    return at or {}
