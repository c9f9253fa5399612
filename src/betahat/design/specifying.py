"""Reading a formula and its options against a source's columns, to make a `Specification`."""

from dataclasses import replace
from functools import lru_cache

from betahat.design.specification import Specification
from betahat.design.units import with_zone
from betahat.errors import DataError, FormulaError, OptionError
from betahat.formula import (
    parse,
    spell,
)
from betahat.formula.hints import check_instruments, respelling
from betahat.messages import keyword, option
from betahat.sources.base import Source
from betahat.sources.numbers import Kind


def specify(
    text: str,
    source: Source,
    weights: str | None = None,
    frequency: bool = False,
    keys: tuple[str, ...] = (),
    where: str | None = None,
    time: str | None = None,
    panel: str | tuple[str, ...] | None = None,
    apart: tuple[str, ...] = (),
) -> Specification:
    """Read a formula against a source's columns. A `.` leaves out the weights, and the columns set `apart`."""
    if not isinstance(text, str):
        raise FormulaError(f"The first argument is a formula, such as 'y ~ x', not a {type(text).__name__}.")
    if where is not None and not isinstance(where, str):
        raise OptionError(keyword("where"), f" is a condition in text, such as 'x > 0', not a {type(where).__name__}.")
    apart += (weights,) if weights else ()
    dot = tuple(name for name in source.names if name not in apart) if "." in text else ()
    panel = (panel,) if isinstance(panel, str) else panel or ()
    try:
        draft = _draft(text, dot, apart, weights, frequency, keys, where, time, panel)
        kinds = source.kinds(draft.data_columns)
    except (FormulaError, DataError) as error:
        if hint := respelling(text, source.names) or (where and respelling(where, source.names)):
            raise type(error)(hint) from None
        raise
    if draft.lags:
        draft = replace(draft, time=_time_of(draft, source))
    zones = [(name, source.time_zone(name)) for name, kind in kinds.items() if kind == "datetime"]
    return _with_kinds(draft, tuple(kinds.values()), *zones)


def _time_of(draft: Specification, source: Source) -> str:
    if (time := draft.time or source.time_index) is None:
        raise OptionError(
            f"{spell(draft.lags[0])} needs to know which row comes before which. Name the column of periods with ",
            option("time"),
            ", and in a panel the column of units with ",
            option("panel"),
            ".",
        )
    source.kinds((time, *draft.panel))
    return time


@lru_cache(maxsize=128)
def _draft(
    text: str,
    dot: tuple[str, ...],
    apart: tuple[str, ...],
    weights: str | None,
    frequency: bool,
    keys: tuple[str, ...],
    where: str | None,
    time: str | None,
    panel: tuple[str, ...],
) -> Specification:
    """Return the specification without its kinds. Like calls share one, and all that it has worked out."""
    formula = parse(text, dot, apart)
    return Specification(formula, {}, weights, frequency, keys, dot, where=where, time=time, panel=panel)


@lru_cache(maxsize=128)
def _with_kinds(draft: Specification, kinds: tuple[Kind, ...], *zones: tuple[str, str | None]) -> Specification:
    check_instruments(draft.formula)
    known, zone = dict(zip(draft.data_columns, kinds, strict=True)), dict(zones).get
    return replace(draft, kinds={name: with_zone(known[own], zone(own)) for name, own in draft.columns.items()})
