"""A whole formula: `responses ~ terms | fixed effects | endogenous ~ instruments`."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from functools import lru_cache

from betahat.errors import FormulaError, LimitError
from betahat.formula.algebra import Expansion, Summand, summands
from betahat.formula.effect_terms import read_effects
from betahat.formula.expressions import Call, Expression, leaves, origin
from betahat.formula.factors import is_factor, is_offset, read_condition, read_factors, read_offset
from betahat.formula.function_table import OUTERMOST
from betahat.formula.limits import MAX_RESPONSES
from betahat.formula.syntax import Fault, Node, read
from betahat.formula.terms import Factor, Formula, Term

_SHAPE = "y ~ terms | fixed effects | endogenous ~ instruments, where the last two parts are each optional"


def parse(text: str, columns: tuple[str, ...] = (), apart: tuple[str, ...] = ()) -> Formula:
    """Read a formula. `.` stands for those of `columns` that no other part of it uses.

    `apart` are further columns, which `.` leaves out and `. - g` may therefore remove to no effect.
    """
    if not isinstance(text, str):
        raise FormulaError(f"A formula is text, such as 'y ~ x', not {type(text).__name__}. It comes first.")
    return _parse(text, columns, apart) if "." in text else _parse(text, (), ())


@lru_cache(maxsize=256)
def _parse(text: str, columns: tuple[str, ...], apart: tuple[str, ...]) -> Formula:
    try:
        formula = _assemble(text, columns, apart)
    except Fault as fault:
        raise FormulaError(fault.shown_in(text)) from None
    _check_names(formula)
    _check_responses(formula)
    _check_instruments(formula)
    return formula


@lru_cache(maxsize=256)
def parse_condition(text: str) -> Expression:
    """Read a condition on the rows, in the grammar of `I()`."""
    try:
        return read_condition(read(text, condition=True))
    except Fault as fault:
        raise FormulaError(fault.shown_in(text)) from None


def _assemble(text: str, columns: tuple[str, ...], apart: tuple[str, ...]) -> Formula:
    left, right, absorbed, stages = split(read(text))
    responses = _responses(left)
    intercept, offsets, regressors = _separate(summands(right))
    effects = read_effects(absorbed) if absorbed else ()
    endogenous, instruments = map(_stage, stages) if stages else ((), ())
    others = Formula(text, responses, intercept, (), offsets, effects, endogenous, instruments)
    used = frozenset(map(origin, others.leaves))
    terms = Expansion(tuple(name for name in columns if name not in used), used.union(apart)).terms(regressors)
    if not (intercept or terms or effects or endogenous):
        raise Fault(right.position, "The formula has nothing to estimate. Add a term, or keep the intercept.")
    return replace(others, terms=terms)


def split(tree: Node) -> tuple[Node, Node, Node | None, tuple[Node, ...]]:
    """Return the responses, the terms, the fixed effects, and the two sides of the first stage."""
    match [side.split("|") for side in tree.split("~")]:
        case [[left], [right]]:
            return left, right, None, ()
        case [[left], [right, absorbed]]:
            return left, right, absorbed, ()
        case [[left], [right, endogenous], [instruments]]:
            return left, right, None, (endogenous, instruments)
        case [[left], [right, absorbed, endogenous], [instruments]]:
            return left, right, absorbed, (endogenous, instruments)
        case [_]:
            raise Fault(0, "The formula has no ~. Put one between the response and the terms: y ~ x + z.")
    raise Fault(tree.children[-1].position, f"Write the formula as {_SHAPE}. Clusters are a separate option.")


def _responses(side: Node) -> tuple[Factor, ...]:
    responses = []
    for added, node in summands(side):
        if not (added and is_factor(node)):
            raise Fault(node.position, "Arithmetic on the response goes inside I(), as in I(y - x) ~ z.")
        responses += read_factors(node)
        if len(responses) > MAX_RESPONSES:
            raise LimitError(f"The formula has more than {MAX_RESPONSES:,} responses. Fit some of them at a time.")
        if (function := responses[-1].function) in OUTERMOST:
            raise Fault(node.position, f"The response must be one numeric column, not {function}().")
    return tuple(dict.fromkeys(responses))


def _separate(parts: Iterable[Summand]) -> tuple[bool, tuple[Factor, ...], list[Summand]]:
    """Return whether there is an intercept, the offsets, and the parts that remain."""
    intercept, offsets, rest = True, [], []
    for added, node in parts:
        if node.kind == "number" and node.token in ("0", "1"):
            intercept = added == (node.token == "1")
        elif added and is_offset(node):
            offsets.append(read_offset(node))
        else:
            rest.append((added, node))
    return intercept, tuple(dict.fromkeys(offsets)), rest


def _stage(side: Node) -> tuple[Term, ...]:
    if not (terms := Expansion().terms(summands(side))):
        raise Fault(side.position, "No terms are left here. Name the endogenous variables and instruments.")
    return terms


def _value(factor: Factor) -> Expression:
    """Return what a factor computes, so that `I(y)` is seen to be `y`."""
    expression = factor.expression
    while isinstance(expression, Call) and expression.function == "I":
        expression = expression.argument
    return expression


def _check_names(formula: Formula) -> None:
    """Refuse a column whose name could be taken for another term's."""
    terms = dict.fromkeys(formula.terms + formula.endogenous + formula.instruments)
    names = Counter(term.name for term in terms)
    names["Intercept"] += formula.intercept and not formula.absorbs_constant
    factors = Counter(factor.name for factor in formula.factors)
    for name, count in (names | factors | Counter(leaf.name for leaf in formula.leaves)).items():
        if count > 1:
            raise FormulaError(f"{name!r} is both a column and another term's name. Rename the column.")


def _check_responses(formula: Formula) -> None:
    right = (factor for term in formula.terms + formula.endogenous + formula.instruments for factor in term.factors)
    values = {*map(_value, (*right, *formula.slopes)), *(part for effect in formula.effects for part in effect.parts)}
    for response in formula.responses:
        if _value(response) in values:
            raise FormulaError(f"The response {response.name!r} is also on the right of ~. Remove it there.")


def _check_instruments(formula: Formula) -> None:
    if not formula.endogenous:
        return
    endogenous = {frozenset(map(_value, term.factors)): term for term in formula.endogenous}
    exogenous = {frozenset(map(_value, term.factors)) for term in formula.terms}
    slopes = tuple(Term((slope,)) for slope in formula.slopes)
    for role, terms in (("regressors", formula.terms), ("slopes", slopes), ("instruments", formula.instruments)):
        for term in terms:
            key = frozenset(map(_value, term.factors))
            inputs = [value for f in term.factors for value in (_value(f), *leaves(f.expression))]
            for candidate in (key, *(frozenset([value]) for value in inputs)):
                if candidate in endogenous:
                    raise FormulaError(
                        f"{endogenous[candidate].name!r} is endogenous, so {term.name!r} cannot be among the "
                        f"exogenous {role}. List it only before the last ~, as in y ~ x | d ~ z."
                    )
            if role == "instruments" and key in exogenous:
                raise FormulaError(
                    f"{term.name!r} is both a regressor and an instrument. Regressors instrument themselves: "
                    "list only the excluded instruments after the last ~."
                )
