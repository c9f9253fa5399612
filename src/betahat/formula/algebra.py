"""Wilkinson and Rogers' algebra: expanding `+ - * : / **` into a list of terms."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

from betahat.errors import LimitError
from betahat.formula.factors import column, is_factor, read_products
from betahat.formula.limits import MAX_FACTORS, MAX_STEPS, MAX_TERMS
from betahat.formula.literals import number
from betahat.formula.syntax import Fault, Node
from betahat.formula.terms import Factor, Term

# An ordered set of terms. `a:b` and `b:a` are one term, which keeps the order of factors first seen.
Product = tuple[str, ...]
Terms = dict[frozenset[str], Product]
Summand = tuple[bool, Node]  # whether it is added rather than removed, and what


def summands(node: Node) -> Iterator[Summand]:
    """Yield the parts of a sum with their signs."""
    is_sum = node.is_run_of("+", "-")
    for operator, part in zip(("+", *node.operators), node.children, strict=True) if is_sum else [("+", node)]:
        added = operator == "+"
        while part.kind == "sign":
            added, part = added == (part.token == "+"), part.children[0]
        yield added, part


class Expansion:
    """Expands one part of a formula, and stops when the work passes the limits.

    `dot` is the columns that `.` stands for, or None where it is not allowed. `set_aside` is those
    that it leaves out because other parts use them: removing one of these again is harmless.
    """

    def __init__(self, dot: tuple[str, ...] | None = None, set_aside: frozenset[str] = frozenset()) -> None:
        self._dot, self._set_aside = dot, set_aside
        self._removable: frozenset[str] = frozenset()
        self._factors: dict[str, Factor] = {}
        self._steps = 0

    def terms(self, parts: Iterable[Summand]) -> tuple[Term, ...]:
        """Return the terms of a sum: main effects first, then pairs, and so on."""
        products = sorted(self._sum(parts).values(), key=len)
        return tuple(Term(tuple(self._factors[name] for name in product)) for product in products)

    def _sum(self, parts: Iterable[Summand]) -> Terms:
        total: Terms = {}
        for added, node in parts:
            terms = self._expand(node)
            if added:
                self._add(total, terms.values())
                continue
            removed = [total.pop(key) for key in terms if key in total]
            if not removed and not all(key <= self._removable for key in terms):
                raise Fault(
                    node.position,
                    "- removes terms, and this is not among those before it. "
                    "Check its spelling, or write I(a - b) to subtract.",
                )
        return total

    def _expand(self, node: Node) -> Terms:
        if is_factor(node):
            return self._register(read_products(node), node)
        if node.kind == "dot":
            return self._all_columns(node)
        if node.kind == "power":
            return self._cross(node)
        if node.kind == "sign" or node.is_run_of("+", "-"):
            return self._sum(summands(node))
        if node.kind == "run" and set(node.operators) <= {"*", "/", ":"}:
            terms = self._expand(node.children[0])
            for operator, operand in zip(node.operators, node.children[1:], strict=True):
                terms = self._multiply(operator, terms, self._expand(operand))
            return terms
        raise Fault(node.position, _misuse(node))

    def _register(self, products: Sequence[tuple[Factor, ...]], node: Node) -> Terms:
        for factor in chain.from_iterable(products):
            if self._factors.setdefault(factor.name, factor) != factor:
                raise Fault(node.position, f"{factor.name!r} is both a column and a term. Rename the column.")
        return self._add({}, [tuple(dict.fromkeys(factor.name for factor in each)) for each in products])

    def _all_columns(self, node: Node) -> Terms:
        if self._dot is None:
            raise Fault(node.position, ". stands for the other columns only among the terms. Name the columns.")
        if not self._dot:
            raise Fault(node.position, ". stands for the data's other columns, and there are none.")
        self._removable = self._set_aside
        return self._register([(column(name),) for name in self._dot], node)

    def _multiply(self, operator: str, left: Terms, right: Terms) -> Terms:
        if operator == ":":
            return self._add({}, _interactions(left.values(), right))
        if operator == "*":
            return self._add({}, chain(left.values(), right.values(), _interactions(left.values(), right)))
        whole = tuple(dict.fromkeys(chain.from_iterable(left.values())))
        return self._add({}, chain(left.values(), _interactions([whole], right)))

    def _cross(self, node: Node) -> Terms:
        base, exponent = node.children
        terms = crossed = self._expand(base)
        order = number(exponent) if exponent.kind == "number" else None
        if not isinstance(order, int) or order < 1 or (len(terms) == 1 and base.kind != "dot"):
            raise Fault(
                node.position,
                "(a + b)**n crosses several terms, up to a whole number n. For a power, use I().",
            )
        for _ in range(min(order - 1, len(terms))):  # further rounds change nothing
            crossed = self._multiply(":", crossed, terms)
        return crossed

    def _add(self, total: Terms, products: Iterable[Product]) -> Terms:
        for product in products:
            total.setdefault(frozenset(product), product)
            self._steps += 1
            if len(total) > MAX_TERMS or self._steps > MAX_STEPS:
                raise LimitError(
                    f"The formula expands to more than {MAX_TERMS:,} terms, or takes more than "
                    f"{MAX_STEPS:,} steps to expand. Use fewer columns or lower-order interactions."
                )
            if len(product) > MAX_FACTORS:
                raise LimitError(f"An interaction has more than {MAX_FACTORS} factors. Use fewer.")
        return total


def _interactions(left: Iterable[Product], right: Terms) -> Iterator[Product]:
    return (tuple(dict.fromkeys(first + second)) for first in left for second in right.values())


def _misuse(node: Node) -> str:
    if node.kind == "number":
        return (
            "A number is not a term, apart from a 0 or 1 added to the terms outside any parentheses. "
            "Write arithmetic inside I(), and a column named by a number in backticks."
        )
    if node.kind == "text":
        return "Quoted text is not a term. A column's name goes in backticks, as in `unit price`."
    if node.kind == "index":
        return "Slopes in brackets are absorbed, after the |. For a coefficient per level, write C(id):x."
    if node.is_run_of("|"):
        return "Random effects, (1 | g), are not supported. For fixed effects write y ~ x | g."
    if node.is_run_of("%") and node.children[1].token == "in":
        return "%in% is not supported. Write a / b for b nested in a."
    return "This is not a term. Write arithmetic and comparisons inside I(), as in I(x > 0)."
