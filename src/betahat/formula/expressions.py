"""The syntax tree of what stands inside a term: names, literals, arithmetic and calls."""

from dataclasses import dataclass
from typing import TypeAlias


@dataclass(frozen=True, slots=True)
class Name:
    """A column."""

    name: str


@dataclass(frozen=True, slots=True)
class Constant:
    """A literal. Whole numbers stay `int`, so that long ones are exact."""

    value: int | float | str | bool | tuple[float, ...]


@dataclass(frozen=True, slots=True)
class Unary:
    """`-` or `+` before an operand."""

    operator: str
    operand: "Expression"


@dataclass(frozen=True, slots=True)
class Binary:
    """One of `+ - * / // % ** < <= > >= == != & |` between two operands."""

    operator: str
    left: "Expression"
    right: "Expression"


@dataclass(frozen=True, slots=True)
class Call:
    """One of the formula language's functions on one argument.

    `function` is its plain name (`log` for `np.log`, `C` for `factor`). Every further argument is a
    literal, and stands in `options` under its parameter's name, however it was written.
    """

    function: str
    argument: "Expression"
    options: tuple[tuple[str, Constant], ...] = ()


Expression: TypeAlias = Name | Constant | Unary | Binary | Call
