"""The syntax tree of what stands inside a term: names, literals, arithmetic and calls."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TypeAlias


@dataclass(frozen=True, slots=True)
class Name:
    """A column."""

    name: str


@dataclass(frozen=True, slots=True)
class Lagged(Name):
    """A `column` some `periods` earlier, or later if they are negative. It is read as a column of its own."""

    column: str
    periods: int
    written: str = field(default="", compare=False, repr=False)

    @staticmethod
    def of(column: str, periods: int) -> "Lagged":
        """Return a lag under its one name, `l(x, 2)` or `f(x, 1)`, however it was written."""
        return Lagged(f"{'l' if periods > 0 else 'f'}({spell(Name(column))}, {abs(periods)})", column, periods)


Scalar: TypeAlias = int | float | str | bool


@dataclass(frozen=True, slots=True)
class Constant:
    """A literal. Whole numbers stay `int`, so that long ones are exact."""

    value: Scalar | tuple[Scalar, ...]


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
    literal, and stands in `options` under its parameter's name, however it was written. Options that
    were not written are absent. `written` keeps the user's choice of alias and keywords for `spell`.
    """

    function: str
    argument: "Expression"
    options: tuple[tuple[str, Constant], ...] = ()
    written: str = field(default="", compare=False, repr=False)


Expression: TypeAlias = Name | Constant | Unary | Binary | Call

COMPARISONS = ("<", "<=", ">", ">=", "==", "!=")
TRUTH = {"True": True, "False": False, "TRUE": True, "FALSE": False}

# Python's order of binding, so that a name means the same thing when it is pasted into Python.
_BINDING = dict.fromkeys(COMPARISONS, 0) | {"|": 1, "&": 2, "+": 3, "-": 3, "**": 6}
_BINDING |= dict.fromkeys(("*", "/", "//", "%"), 4)
_SIGN_BINDING = 5


def walk(expression: Expression) -> Iterator[tuple[Expression, int]]:
    """Yield every node with its depth, parents first and from left to right."""
    pending = [(expression, 1)]
    while pending:
        node, depth = pending.pop()
        yield node, depth
        match node:
            case Unary(_, inner) | Call(_, inner):
                pending.append((inner, depth + 1))
            case Binary(_, left, right):
                pending += (right, depth + 1), (left, depth + 1)


def columns_of(expression: Expression) -> tuple[str, ...]:
    """Return the columns that an expression reads, each once, in order of appearance."""
    return tuple(dict.fromkeys(leaf.name for leaf in leaves(expression)))


def leaves(expression: Expression) -> list[Name]:
    """Return the columns, lagged or not, that an expression reads."""
    if isinstance(expression, Name):
        return [expression]
    return [node for node, _ in walk(expression) if isinstance(node, Name)]


def origin(leaf: Name) -> str:
    """Return the column of the data from which a leaf takes its values."""
    return leaf.column if isinstance(leaf, Lagged) else leaf.name


def spell(expression: Expression, binding: int = 0) -> str:
    """Return an expression's text, in parentheses if it binds less tightly than `binding`."""
    match expression:
        case Lagged(name, written=written):
            return written or name
        case Name(name):
            bare = name.replace(".", "_").isidentifier() and name[0] != "." and name not in TRUTH
            return name if bare else f"`{name}`"
        case Constant(value):
            return repr(list(value) if isinstance(value, tuple) else value)
        case Call(function, argument, options, written):
            named = "".join(f", {option}={spell(value)}" for option, value in options)
            return written or f"{function}({spell(argument)}{named})"
        case Unary(operator, operand):
            own, text = _SIGN_BINDING, operator + spell(operand, _SIGN_BINDING)
        case Binary(operator, left, right):
            own = _BINDING[operator]
            groups_left = operator != "**" and operator not in COMPARISONS
            before, after = own + (not groups_left), own + (operator != "**")
            text = f"{spell(left, before)} {operator} {spell(right, after)}"
    return f"({text})" if own < binding else text
