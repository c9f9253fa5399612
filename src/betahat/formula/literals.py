"""Reading the plain values that functions take as options."""

import math
import re
from itertools import chain, islice

from betahat.formula.expressions import TRUTH, Constant, Scalar, spell
from betahat.formula.limits import MAX_LAG, MAX_LAGS, MAX_TERMS
from betahat.formula.syntax import Fault, Node

_TREATMENT = ("Treatment", "contr.treatment")
_INFINITY = ("inf", "Inf", "np.inf")


def number(node: Node) -> int | float:
    """Return a literal's value. A whole number that fits 64 bits is exact."""
    if node.token.isdigit() and len(node.token) <= 20 and int(node.token) < 2**64:
        return int(node.token)
    if math.isinf(value := float(node.token)):
        raise Fault(node.position, "This number is too large for float64.")
    return value


def is_literal(node: Node) -> bool:
    """Say whether a node is a value, or a list, and so cannot be a variable."""
    while node.kind == "sign":
        node = node.children[0]
    return node.kind in ("number", "text") or _is_list(node) or (node.kind == "name" and node.token in TRUTH)


def literal(node: Node) -> tuple[Constant, str]:
    """Return an option's value and its text. A range such as `0:2` is the list of its whole numbers."""
    if _is_list(node):
        items = (_range(child) if child.is_run_of(":") else (_scalar(child),) for child in node.children)
        listed = tuple(islice(chain.from_iterable(items), MAX_TERMS + 1))
        if len(listed) > MAX_TERMS:
            raise Fault(node.position, f"A list holds up to {MAX_TERMS:,} values.")
        value = Constant(listed)
    else:
        value = Constant(_range(node) if node.is_run_of(":") else _scalar(node))
    return value, spell(value)


def reference_level(node: Node) -> tuple[Constant, str]:
    """Read a reference level, also from patsy's `Treatment("b")` and formulaic's `contr.treatment("b")`."""
    if node.kind == "call" and node.token in _TREATMENT and len(node.children) == 1:
        (inner,) = node.children
        named = inner.kind == "keyword" and inner.token in ("reference", "base")
        level, text = literal(inner.children[0] if named else inner)
        return level, f"{node.token}({f'{inner.token}=' if named else ''}{text})"
    if node.kind in ("call", "name") and node.token not in (*TRUTH, *_INFINITY):
        raise Fault(node.position, "C() has treatment coding only. Quote its reference level: C(g, ref='b').")
    return literal(node)


def _is_list(node: Node) -> bool:
    return node.kind == "list" or (node.kind, node.token) == ("call", "c")


def _range(node: Node) -> tuple[int, ...]:
    match list(map(_signed_number, node.children)):
        case [int(first), int(last)] if abs(last - first) < MAX_LAGS and max(abs(first), abs(last)) <= MAX_LAG:
            step = 1 if last >= first else -1
            return tuple(range(first, last + step, step))
    raise Fault(node.position, f"A range is two whole numbers, such as 0:2, and holds up to {MAX_LAGS:,} of them.")


def _scalar(node: Node) -> Scalar:
    if node.kind == "text":
        return re.sub(r"""\\([\\'"])""", r"\1", node.token[1:-1])
    if node.kind == "name" and node.token in TRUTH:
        return TRUTH[node.token]
    return _signed_number(node)


def _signed_number(node: Node) -> int | float:
    if node.kind == "sign":
        size = _signed_number(node.children[0])
        return -size if node.token == "-" else size
    if node.kind == "name" and node.token in _INFINITY:
        return math.inf
    if node.kind != "number":
        raise Fault(node.position, "Write this option out as a plain value: it cannot be computed or looked up.")
    return number(node)
