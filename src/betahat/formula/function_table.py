"""The closed table of functions, and the checks on their options."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from betahat.errors import suggest
from betahat.formula.expressions import Constant
from betahat.formula.limits import MAX_DEGREE, MAX_LAG, MAX_LAGS, MAX_SPLINE_COLUMNS
from betahat.formula.syntax import Fault, Node
from betahat.messages import Message


@dataclass(frozen=True, slots=True)
class Option:
    """The values that an option takes, in words and as a test."""

    wanted: str
    accepts: Callable[[Any], bool]


def _whole(low: int, high: int) -> Option:
    return Option(f"a whole number from {low} to {high:,}", lambda v: type(v) is int and low <= v <= high)


def _is_finite(value: Any) -> bool:
    return type(value) in (int, float) and math.isfinite(value)


def _list(value: Any, accepts: Callable[[Any], bool], low: int, high: int) -> bool:
    return isinstance(value, tuple) and low <= len(value) <= high and all(map(accepts, value))


_FLAG = Option("True or False", lambda value: isinstance(value, bool))
_NUMBER = Option("a number", _is_finite)
_BOUND = Option("a number", lambda value: type(value) in (int, float))
_LEVEL = Option("a level, such as 'b' or 6", lambda value: not isinstance(value, tuple))
_LEVELS = Option("a level or a list of them, such as -1 or ['a', 'b']", lambda value: value != ())
_KNOTS = Option(
    f"a list of up to {MAX_SPLINE_COLUMNS:,} numbers, such as [10, 20]",
    lambda value: _list(value, _is_finite, 0, MAX_SPLINE_COLUMNS),
)
_BREAKS = Option(
    f"a list of 2 to {MAX_SPLINE_COLUMNS:,} rising numbers, such as [0, 18, 65, inf]",
    lambda value: _list(value, _BOUND.accepts, 2, MAX_SPLINE_COLUMNS) and all(a < b for a, b in pairwise(value)),
)
_LAG = _whole(-MAX_LAG, MAX_LAG)
_LAGS = Option(
    f"a whole number of periods up to {MAX_LAG:,}, a range such as 0:2, or a list such as [1, 12]",
    lambda value: _LAG.accepts(value) or _list(value, _LAG.accepts, 1, MAX_LAGS),
)
_NUMPY = ("log", "log1p", "log2", "log10", "exp", "sqrt", "abs", "sin", "cos")
SHIFTS = ("l", "f", "d")
PARTIAL = ("log", "log1p", "log2", "log10", "sqrt", "cut")
"""The functions that are undefined for some numbers."""

# Each function's options, in the order in which they may be given without their names.
FUNCTIONS: dict[str, dict[str, Option]] = {
    **{name: {} for name in ("I", *_NUMPY, "asinh", "center", "scale", "offset")},
    **{name: {"k": _LAGS} for name in SHIFTS},
    "C": {"ref": _LEVEL},
    "i": {"ref": _LEVELS},
    "clip": {"low": _BOUND, "high": _BOUND},
    "cut": {"breaks": _BREAKS, "right": _FLAG},
    "poly": {"degree": _whole(1, MAX_DEGREE), "raw": _FLAG},
    "bs": {
        "df": _whole(1, MAX_SPLINE_COLUMNS),
        "knots": _KNOTS,
        "degree": _whole(0, MAX_DEGREE),
        "include_intercept": _FLAG,
        "lower_bound": _NUMBER,
        "upper_bound": _NUMBER,
    },
    "ns": {"df": _whole(1, MAX_SPLINE_COLUMNS), "knots": _KNOTS, "lower_bound": _NUMBER, "upper_bound": _NUMBER},
}
CATEGORICAL = ("C", "i", "cut")
SPLINES = ("bs", "ns")
BASES = ("poly", *SPLINES)
"""The functions that give several columns of numbers."""
OUTERMOST = (*CATEGORICAL, *BASES, "offset")
LEARNING = ("center", "scale", *BASES)
"""The transforms that learn their state from the sample."""
STEPWISE = ("sw", "sw0", "csw", "csw0")
_ALIASES = {"factor": "C", "as.factor": "C"} | {f"np.{name}": name for name in (*_NUMPY, "clip", "asinh")}
_ALIASES |= {"np.arcsinh": "asinh", "arcsinh": "asinh"}

_MANY = Message("ols_many", shell="--many")
_UNSUPPORTED = {
    "c": "For several responses write y1 + y2 ~ x with " + _MANY + "; for a categorical, a capital C().",
    "cbind": "For several responses write y1 + y2 ~ x with " + _MANY + ".",
    "Q": "Put the name in backticks, as in `unit price`.",
    **dict.fromkeys(("L", "lag", "shift"), "Write l(x) for a lag, l(x, 2) for the second, and l(x, 1:3) for several."),
    **dict.fromkeys(("F", "lead"), "Write f(x) for a lead, f(x, 2) for the second, and f(x, 1:3) for several."),
    **dict.fromkeys(("D", "diff"), "Write d(x) for a difference."),
    "sunab": "Sun and Abraham's estimator is " + Message("event_study", shell="betahat event-study") + ".",
    "mvsw": "For every subset write sw0(a) + sw0(b) with " + _MANY + ".",
}


def resolve(call: Node) -> str:
    """Return the plain name of the function that is called."""
    name = _ALIASES.get(call.token, call.token)
    if name in _UNSUPPORTED:
        raise Fault(call.position, f"{name}() is not supported. " + _UNSUPPORTED[name])
    if name in STEPWISE:
        raise Fault(call.position, f"{name}() stands for several models. Fit them with " + _MANY + ".")
    if name not in FUNCTIONS:
        nearest = "Did you mean 'log'?" if name == "ln" else suggest(name.removeprefix("np."), FUNCTIONS)
        raise Fault(call.position, f"There is no function {name}(). {nearest} Compute others as columns first.")
    return name


def check_options(function: str, options: Mapping[str, Constant], position: int) -> None:
    """Refuse options that a function does not have, or that are out of range or do not go together."""
    known = FUNCTIONS[function]
    for name, constant in options.items():
        if name not in known:
            raise Fault(position, f"{function}() has no option {name!r}. {suggest(name, known)}")
        if not known[name].accepts(constant.value):
            raise Fault(position, f"In {function}(), {name} must be {known[name].wanted}.")
    values = {name: constant.value for name, constant in options.items()}
    if function in SPLINES:
        _check_spline(function, values, position)
    if function == "clip":
        _check_clip(values, position)
    if function == "cut" and "breaks" not in options:
        raise Fault(position, f"cut() needs its breaks: {_BREAKS.wanted}.")


def _check_clip(options: Mapping[str, Any], position: int) -> None:
    if not options or not options.get("low", -math.inf) < options.get("high", math.inf):
        raise Fault(position, "clip() needs a low bound, a high bound, or both in that order: clip(x, -5, 5).")


def fewest_columns(spline: str, options: Mapping[str, Any]) -> int:
    """Return how many columns a spline has without knots. Each knot adds one."""
    return int(options.get("degree", 3) + options.get("include_intercept", False)) if spline == "bs" else 1


def _check_spline(function: str, options: Mapping[str, Any], position: int) -> None:
    fewest = fewest_columns(function, options)
    low, high = options.get("lower_bound", -math.inf), options.get("upper_bound", math.inf)
    if "df" in options and "knots" in options:
        raise Fault(position, f"Give {function}() either df or knots, not both.")
    if options.get("df", fewest) < fewest:
        raise Fault(position, f"In bs(), df must be at least {fewest} for this degree. Or lower the degree.")
    if not options.get("df", fewest + len(options.get("knots", ()))):
        raise Fault(position, "bs() of degree 0 has no columns. Give it df or knots.")
    if low >= high or not all(low <= knot <= high for knot in options.get("knots", ())):
        raise Fault(position, f"In {function}(), lower_bound must be below upper_bound, with the knots between them.")
