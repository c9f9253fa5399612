"""Reading one factor: a column, or a call with the arithmetic inside it."""

from dataclasses import replace
from typing import Any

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
from betahat.formula.function_table import FUNCTIONS, LEARNING, OUTERMOST, SHIFTS, check_options, resolve
from betahat.formula.limits import MAX_DEPTH, MAX_LAGGED_PARTS
from betahat.formula.literals import is_literal, literal, number, reference_level
from betahat.formula.shifts import shift
from betahat.formula.syntax import Fault, Node
from betahat.formula.terms import Factor


def column(name: str) -> Factor:
    """Return the factor that is a column as it stands."""
    return Factor(name, Name(name))


def is_factor(node: Node) -> bool:
    """Say whether a node is a column, a call, or a power of one: `x^2` is a square, not a crossing."""
    base = node.children[0] if node.kind == "power" else node
    return base.kind in ("name", "quoted", "call")


def is_offset(node: Node) -> bool:
    """Say whether a node is a call of `offset`."""
    return node.kind == "call" and node.token == "offset"


def read_products(node: Node) -> list[tuple[Factor, ...]]:
    """Return the terms that a node stands for, if it `is_factor`. `i(g, x)` is the product `i(g):x`."""
    if node.kind == "call" and node.token == "i" and len(node.children) > 1:
        levels, variable, *options = node.children
        if variable.kind != "keyword" and not is_literal(variable):
            dummies = read_factor(replace(node, children=(levels, *options)))
            others = read_factors(
                variable if is_factor(variable) else Node("call", "I", variable.position, (variable,))
            )
            return [(dummies, other) for other in others]
    return [(factor,) for factor in read_factors(node)]


def read_factors(node: Node) -> list[Factor]:
    """Return the factor for a node that `is_factor`, or one for each lag of a range."""
    if node.kind in ("name", "quoted"):
        return [column(node.token.strip("`"))]
    if is_offset(node):
        raise Fault(node.position, "offset() is added to the terms on its own, as in y ~ x + offset(z).")
    if node.kind == "power":
        if columns_of(arithmetic(node.children[1])):
            raise Fault(node.position, "a^b combines fixed effects, after |. Here write a:b, or I(a ** b).")
        node = Node("call", "I", node.position, (node,))
    call = _call(node)
    return _shifts(call, node.position) if call.function in SHIFTS else [Factor(call.written, call)]


def read_factor(node: Node) -> Factor:
    """As `read_factors`, where only one can stand."""
    return _only(read_factors(node), node.position)


def _only(factors: list[Factor], position: int) -> Factor:
    if len(factors) > 1:
        raise Fault(position, "Several lags are several terms, so their call comes outermost, as in l(log(x), 1:3).")
    return factors[0]


def _shifts(call: Call, position: int) -> list[Factor]:
    periods: Any = dict(call.options).get("k", Constant(1)).value
    written = {periods: call.written}
    if isinstance(periods, tuple):
        written = {k: f"{call.function}({spell(call.argument)}, {k})" for k in periods}
    if len(written) * sum(1 for _ in walk(call.argument)) > MAX_LAGGED_PARTS:
        raise LimitError(f"A call's lags have more than {MAX_LAGGED_PARTS:,} parts in all. Compute a column to lag.")
    return [Factor(text, shift(call.function, call.argument, k, text, position)) for k, text in written.items()]


def read_offset(node: Node) -> Factor:
    """Return an offset's argument, under the name of the whole call."""
    call = _call(node)
    return Factor(call.written, call.argument)


def read_condition(node: Node) -> Expression:
    """Return a condition on the rows."""
    condition = _bounded(arithmetic(node))
    if not columns_of(condition):
        raise Fault(node.position, "The condition reads no column.")
    for part, _ in walk(condition):
        if isinstance(part, Call) and part.function in LEARNING:
            raise Fault(
                node.position, f"{part.function}() depends on the rows chosen, so it cannot help to choose them."
            )
    return condition


def arithmetic(node: Node, text_allowed: bool = False) -> Expression:
    """Return the expression for what stands inside a function. Text is allowed only beside a comparison."""
    match node.kind:
        case "name" if node.token in TRUTH:
            return Constant(TRUTH[node.token])
        case "name" | "quoted":
            return Name(node.token.strip("`"))
        case "number":
            return Constant(number(node))
        case "text" if text_allowed:
            return literal(node)[0]
        case "text":
            raise Fault(node.position, "Quoted text can only be compared. A column's name goes in backticks.")
        case "sign":
            return Unary(node.token, arithmetic(node.children[0]))
        case "power":
            return Binary("**", *map(arithmetic, node.children))
        case "call" if (function := resolve(node)) in OUTERMOST:
            raise Fault(node.position, f"{function}() cannot be used inside arithmetic or another function.")
        case "call":
            call = _call(node, outermost=False)
            return _only(_shifts(call, node.position), node.position).expression if call.function in SHIFTS else call
        case "run" if node.token not in (":", "~"):
            return _run(node)
    raise Fault(node.position, f"{node.token!r} has no meaning inside a function. Write arithmetic on columns.")


def _run(node: Node) -> Expression:
    compares = node.token in COMPARISONS
    if compares and len(node.operators) > 1:
        raise Fault(node.position, "Comparisons cannot be chained. Write (a < x) & (x < b).")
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
        raise Fault(node.position, f"{function}() needs a column or an expression first, as in {function}(x).")
    inner = node.children[0]
    names_intervals = function in ("C", "i") and (inner.kind, inner.token) == ("call", "cut")
    argument = _call(inner) if names_intervals else _bounded(arithmetic(inner))
    if outermost and not columns_of(argument):
        raise Fault(node.position, "This term reads no column. For a constant, use the intercept.")
    options, written = _options(function, node.children[1:])
    check_options(function, options, node.position)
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
            raise Fault(node.position, f"{function}() has an argument too many. {remedy}")
        if name in options:
            raise Fault(node.position, f"{name} is given twice.")
        options[name], text = reference_level(value) if (function, name) == ("C", "ref") else literal(value)
        written.append(prefix + text)
    return options, written
