"""Reading one factor: a column, or a call with the arithmetic inside it."""

import math
import re

from betahat.errors import LimitError
from betahat.formula.expressions import (
    COMPARISONS,
    TRUTH,
    Binary,
    Call,
    Constant,
    Expression,
    Name,
    Unary,
    columns_of,
    spell,
    walk,
)
from betahat.formula.functions import FUNCTIONS, LEARNING, OUTERMOST, check_options, resolve
from betahat.formula.limits import MAX_DEPTH
from betahat.formula.syntax import Fault, Node
from betahat.formula.terms import Factor

_TREATMENT = ("Treatment", "contr.treatment")


def column(name: str) -> Factor:
    return Factor(name, Name(name))


def is_factor(node: Node) -> bool:
    """Say whether a node is a column, a call, or a power of one: `x^2` is a square, not a crossing."""
    base = node.children[0] if node.kind == "power" else node
    return base.kind in ("name", "quoted", "call")


def is_offset(node: Node) -> bool:
    return node.kind == "call" and node.token == "offset"


def read_factor(node: Node) -> Factor:
    """Return the factor for a node that `is_factor`."""
    if node.kind in ("name", "quoted"):
        return column(node.token.strip("`"))
    if is_offset(node):
        raise Fault(node.place, "offset() is added to the terms on its own, as in y ~ x + offset(z).")
    if node.kind == "power":
        if columns_of(arithmetic(node.children[1])):
            raise Fault(node.place, "a^b combines fixed effects, after |. Here write a:b, or I(a ** b).")
        node = Node("call", "I", node.place, (node,))
    call = _call(node)
    return Factor(call.written, call)


def read_offset(node: Node) -> Factor:
    call = _call(node)
    return Factor(call.written, call.argument)


def read_condition(node: Node) -> Expression:
    condition = _bounded(arithmetic(node))
    if not columns_of(condition):
        raise Fault(node.place, "The condition reads no column.")
    for part, _ in walk(condition):
        if isinstance(part, Call) and part.function in LEARNING:
            raise Fault(node.place, f"{part.function}() depends on the rows chosen, so it cannot help to choose them.")
    return condition


def number(node: Node) -> int | float:
    """Return a literal's value. A whole number that fits 64 bits is exact."""
    if node.token.isdigit() and len(node.token) <= 20 and int(node.token) < 2**64:
        return int(node.token)
    if math.isinf(value := float(node.token)):
        raise Fault(node.place, "This number is too large for float64.")
    return value


def arithmetic(node: Node, text_allowed: bool = False) -> Expression:
    match node.kind:
        case "name" if node.token in TRUTH:
            return Constant(TRUTH[node.token])
        case "name" | "quoted":
            return Name(node.token.strip("`"))
        case "number":
            return Constant(number(node))
        case "text" if text_allowed:
            return _literal(node)[0]
        case "text":
            raise Fault(node.place, "Quoted text can only be compared. A column's name goes in backticks.")
        case "sign":
            return Unary(node.token, arithmetic(node.children[0]))
        case "power":
            return Binary("**", *map(arithmetic, node.children))
        case "call" if (function := resolve(node)) in OUTERMOST:
            raise Fault(node.place, f"{function}() cannot be used inside arithmetic or another function.")
        case "call":
            return _call(node, outermost=False)
        case "run" if node.token not in (":", "~"):
            return _run(node)
    raise Fault(node.place, f"{node.token!r} has no meaning inside a function. Write arithmetic on columns.")


def _run(node: Node) -> Expression:
    compares = node.token in COMPARISONS
    if compares and len(node.operators) > 1:
        raise Fault(node.place, "Comparisons cannot be chained. Write (a < x) & (x < b).")
    result, *rest = (arithmetic(child, text_allowed=compares) for child in node.children)
    for operator, operand in zip(node.operators, rest, strict=True):
        result = Binary(operator, result, operand)
    return result


def _bounded(expression: Expression) -> Expression:
    if any(depth > MAX_DEPTH for _, depth in walk(expression)):
        raise LimitError(f"A term has more than {MAX_DEPTH} operations in a row. Compute it as a column.")
    return expression


def _call(node: Node, outermost: bool = True) -> Call:
    function = resolve(node)
    if not node.children or node.children[0].kind == "keyword":
        raise Fault(node.place, f"{function}() needs a column or an expression first, as in {function}(x).")
    argument = _bounded(arithmetic(node.children[0]))
    if outermost and not columns_of(argument):
        raise Fault(node.place, "This term reads no column. For a constant, use the intercept.")
    options, written = _options(function, node.children[1:])
    check_options(function, options, node.place)
    text = f"{node.token}({', '.join([spell(argument), *written])})"
    return Call(function, argument, tuple(sorted(options.items())), text)


def _options(function: str, arguments: tuple[Node, ...]) -> tuple[dict[str, Constant], list[str]]:
    """Return the options by name, and the text of each argument."""
    options: dict[str, Constant] = {}
    written = []
    positional = list(FUNCTIONS[function])
    for node in arguments:
        if node.kind == "keyword":
            name, prefix, positional, value = node.token, f"{node.token}=", [], node.children[0]
        elif positional:
            name, prefix, value = positional.pop(0), "", node
        else:
            names = ", ".join(f"{option}=" for option in FUNCTIONS[function])
            remedy = f"Its options are {names}." if names else "It takes only one."
            raise Fault(node.place, f"{function}() has an argument too many. {remedy}")
        if name in options:
            raise Fault(node.place, f"{name} is given twice.")
        options[name], text = _reference(value) if (function, name) == ("C", "ref") else _literal(value)
        written.append(prefix + text)
    return options, written


def _reference(node: Node) -> tuple[Constant, str]:
    """Read a reference level, also from patsy's `Treatment("b")` and formulaic's `contr.treatment("b")`."""
    if node.kind == "call" and node.token in _TREATMENT and len(node.children) == 1:
        (inner,) = node.children
        named = inner.kind == "keyword" and inner.token in ("reference", "base")
        level, text = _literal(inner.children[0] if named else inner)
        return level, f"{node.token}({f'{inner.token}=' if named else ''}{text})"
    if node.kind in ("call", "name") and node.token not in TRUTH:
        raise Fault(node.place, "C() has treatment coding only. Quote its reference level: C(g, ref='b').")
    return _literal(node)


def _literal(node: Node) -> tuple[Constant, str]:
    """Return an option's value and its text."""
    if node.kind == "list" or (node.kind, node.token) == ("call", "c"):
        value = Constant(tuple(map(_signed_number, node.children)))
    elif node.kind == "text":
        value = Constant(re.sub(r"""\\([\\'"])""", r"\1", node.token[1:-1]))
    elif node.kind == "name" and node.token in TRUTH:
        value = Constant(TRUTH[node.token])
    else:
        value = Constant(_signed_number(node))
    return value, spell(value)


def _signed_number(node: Node) -> int | float:
    if node.kind == "sign":
        size = _signed_number(node.children[0])
        return -size if node.token == "-" else size
    if node.kind != "number":
        raise Fault(node.place, "Write this option out as a plain value: it cannot be computed or looked up.")
    return number(node)
