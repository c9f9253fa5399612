"""The closed table of functions, and the checks on their options."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from betahat.errors import suggest
from betahat.formula.expressions import Constant
from betahat.formula.limits import MAX_DEGREE, MAX_SPLINE_COLUMNS
from betahat.formula.syntax import Fault, Node
from betahat.messages import Message


@dataclass(frozen=True, slots=True)
class Option:
    """The values that an option takes, in words and as a test."""

    wanted: str
    accepts: Callable[[Any], bool]


def _whole(low: int, high: int) -> Option:
    return Option(f"a whole number from {low} to {high:,}", lambda v: type(v) is int and low <= v <= high)


_FLAG = Option("True or False", lambda value: isinstance(value, bool))
_NUMBER = Option("a number", lambda value: type(value) in (int, float))
_LEVEL = Option("a level, such as 'b' or 6", lambda value: not isinstance(value, tuple))
_KNOTS = Option(
    f"a list of up to {MAX_SPLINE_COLUMNS:,} numbers, such as [10, 20]",
    lambda value: isinstance(value, tuple) and len(value) <= MAX_SPLINE_COLUMNS,
)
_NUMPY = ("log", "log1p", "log2", "log10", "exp", "sqrt", "abs")

# Each function's options, in the order in which they may be given without their names.
FUNCTIONS: dict[str, dict[str, Option]] = {
    **{name: {} for name in ("I", *_NUMPY, "center", "scale", "offset")},
    "C": {"ref": _LEVEL},
    "poly": {"degree": _whole(1, MAX_DEGREE), "raw": _FLAG},
    "bs": {
        "df": _whole(1, MAX_SPLINE_COLUMNS),
        "knots": _KNOTS,
        "degree": _whole(0, MAX_DEGREE),
        "include_intercept": _FLAG,
        "lower_bound": _NUMBER,
        "upper_bound": _NUMBER,
    },
}
OUTERMOST = frozenset({"C", "poly", "bs", "offset"})
LEARNING = ("center", "scale", "poly", "bs")
"""The transforms that learn their state from the sample."""
STEPWISE = ("sw", "sw0", "csw", "csw0")
_ALIASES = {"factor": "C", "as.factor": "C"} | {f"np.{name}": name for name in _NUMPY}

_MANY = Message("ols_many", shell="--many")
_UNSUPPORTED = {
    "i": "Write C(g), or C(g):x for a slope per level.",
    "c": "For several responses write y1 + y2 ~ x with " + _MANY + "; for a categorical, a capital C().",
    "cbind": "For several responses write y1 + y2 ~ x with " + _MANY + ".",
    "Q": "Put the name in backticks, as in `unit price`.",
    **dict.fromkeys(("l", "f", "d", "lag"), "Compute the lag, lead or difference as a column first."),
    "mvsw": "For every subset write sw0(a) + sw0(b) with " + _MANY + ".",
}


def resolve(call: Node) -> str:
    """Return the plain name of the function that is called."""
    name = _ALIASES.get(call.token, call.token)
    if name in _UNSUPPORTED:
        raise Fault(call.place, f"{name}() is not supported. " + _UNSUPPORTED[name])
    if name in STEPWISE:
        raise Fault(call.place, f"{name}() stands for several models. Fit them with " + _MANY + ".")
    if name not in FUNCTIONS:
        nearest = "Did you mean 'log'?" if name == "ln" else suggest(name.removeprefix("np."), FUNCTIONS)
        raise Fault(call.place, f"There is no function {name}(). {nearest} Compute others as columns first.")
    return name


def check_options(function: str, options: Mapping[str, Constant], place: int) -> None:
    """Refuse options that a function does not have, or that are out of range or do not go together."""
    known = FUNCTIONS[function]
    for name, constant in options.items():
        if name not in known:
            raise Fault(place, f"{function}() has no option {name!r}. {suggest(name, known)}")
        if not known[name].accepts(constant.value):
            raise Fault(place, f"In {function}(), {name} must be {known[name].wanted}.")
    if function == "bs":
        _check_spline({name: constant.value for name, constant in options.items()}, place)


def _check_spline(options: Mapping[str, Any], place: int) -> None:
    fewest = options.get("degree", 3) + options.get("include_intercept", False)
    low, high = options.get("lower_bound", float("-inf")), options.get("upper_bound", float("inf"))
    if "df" in options and "knots" in options:
        raise Fault(place, "Give bs() either df or knots, not both.")
    if options.get("df", fewest) < fewest:
        raise Fault(place, f"In bs(), df must be at least {fewest} for this degree. Or lower the degree.")
    if not options.get("df", fewest + len(options.get("knots", ()))):
        raise Fault(place, "bs() of degree 0 has no columns. Give it df or knots.")
    if low >= high or not all(low <= knot <= high for knot in options.get("knots", ())):
        raise Fault(place, "In bs(), lower_bound must be below upper_bound, with the knots between them.")
