"""Tests of linear restrictions, and estimates of smooth functions of the coefficients."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from betahat.design.evaluation import Evaluator
from betahat.errors import DataError, FormulaError, LimitError
from betahat.estimate.solution import Solution
from betahat.formula import Binary, Call, Expression, Name, Unary, columns_of
from betahat.inference.questions.derivatives import Derivative
from betahat.inference.questions.hypothesis_text import HypothesisText
from betahat.inference.questions.interactions import where_tested
from betahat.inference.questions.wald import WaldTest, orthonormal, wald
from betahat.inference.sandwich.covariance import Covariance
from betahat.inference.student import tidy_columns
from betahat.linalg.arrays import Matrix
from betahat.linalg.cholesky import cholesky
from betahat.linalg.doubledouble import DoubleDouble
from betahat.sources.base import Batch

MAX_RESTRICTIONS = 5_000

_BLOCK = 256


@np.errstate(all="ignore")
def linear_test(solution: Solution, covariance: Covariance, hypothesis: str | Sequence[str]) -> WaldTest:
    """Return the Wald test of some text, with a note on where it holds."""
    rows, written = restrictions(solution, hypothesis)
    test = wald(covariance, *orthonormal(*departures(solution, rows)), written)
    where = where_tested(solution, solution.kept[rows.high[:, :-1].any(axis=0)])
    return replace(test, note=f"{test.note} {where}".strip())


def departures(solution: Solution, rows: DoubleDouble) -> tuple[DoubleDouble, DoubleDouble]:
    """Return for rows [R c] the directions of θ along which R b + c moves, and its values."""
    return rows[:, :-1] @ solution.directions, rows[:, :-1] @ solution.coefficients + rows[:, -1]


@np.errstate(all="ignore")
def restrictions(
    solution: Solution, hypothesis: str | Sequence[str], rescaled: bool = True
) -> tuple[DoubleDouble, str]:
    """Return independent rows [R c] that say R b + c = 0, and the hypothesis as written.

    Each is `rescaled` by a power of two, so that no product leaves the floats; or else they are as they were written.
    """
    groups = _groups(solution)
    wording = HypothesisText.of(_joined(hypothesis), _names(solution, groups), solution.names)
    indices = {name: k for k, name in enumerate(solution.names)}
    groups |= {pattern: [indices[name] for name in names] for pattern, names in wording.patterns.items()}
    parts: list[DoubleDouble] = []
    count = 0
    for rows in _stated(solution, wording, groups):
        parts.append(rows)
        if (count := count + len(rows)) > MAX_RESTRICTIONS:
            raise LimitError(f"A test takes at most {MAX_RESTRICTIONS:,} restrictions. Leave out those that repeat.")
    given, step = DoubleDouble.concatenate(parts), len(solution.kept) + _BLOCK
    rows = given[:0]
    for start in range(0, count, step):  # all at once, repeats would cost their number squared
        rows = _independent(
            DoubleDouble.concatenate([rows, given[start : start + step]]), solution, wording.written, rescaled
        )
    if not len(rows):
        raise FormulaError(
            f"{wording.written[:200]!r} holds whatever the coefficients are, so there is nothing to test."
        )
    return rows, wording.written


@np.errstate(all="ignore")
def estimate_columns(
    solution: Solution, covariance: Covariance, expressions: str | Sequence[str], level: float
) -> dict[str, Any]:
    """Return a tidy row for each function of the coefficients, by the delta method."""
    texts = list(expressions) if isinstance(expressions, list | tuple) and expressions else [expressions]
    found = []
    for text in texts:
        wording = HypothesisText.of(text, _names(solution, _groups(solution)))
        if "=" in wording.symbolic or "," in wording.symbolic:
            raise FormulaError(
                "estimate takes an expression such as 'a / b', or a list of them. For equations, use test."
            )
        found.append(_linearised(wording.expression(wording.symbolic), solution.coefficients, solution, wording))
    rows = DoubleDouble.concatenate(found)
    return combination_columns(texts, rows.high[:, -1], (rows[:, :-1] @ solution.directions).high, covariance, level)


def combination_columns(
    terms: Any, values: Any, directions: Matrix, covariance: Covariance, level: float
) -> dict[str, Any]:
    """Return the tidy table of quantities that move with θ along these directions."""
    errors, df = covariance.errors(directions), covariance.degrees_of_freedom(directions)
    return tidy_columns(terms, np.array(values), errors, df, level)


def _joined(hypothesis: object) -> object:
    several = isinstance(hypothesis, list | tuple) and all(isinstance(each, str) for each in hypothesis)
    return ", ".join(hypothesis) if several else hypothesis  # type: ignore[arg-type]


def _groups(solution: Solution) -> dict[str, list[int]]:
    """Return the coefficients of each term; and of each other factor or column, those of every term that has it."""
    terms: dict[str, list[int]] = {}
    within: dict[str, list[int]] = {}
    indices = {column: k for k, column in enumerate(solution.kept.tolist())}
    for term, columns in solution.system.layout.by_term(solution.roles.regressors).items():
        own = [indices[column] for column in columns if column in indices]
        terms.setdefault(term.name, []).extend(own)
        for name in dict.fromkeys(name for factor in term.factors for name in (factor.name, *factor.columns)):
            within.setdefault(name, []).extend(own)
    return within | terms


def _names(solution: Solution, groups: dict[str, list[int]]) -> list[str]:
    """The coefficients come first, so that symbol k is coefficient k."""
    dropped = (solution.system.layout.names[column] for column in solution.dropped)
    return list(dict.fromkeys([*solution.names, *dropped, *groups]))


def _stated(solution: Solution, wording: HypothesisText, groups: dict[str, list[int]]) -> Iterator[DoubleDouble]:
    """Yield rows [R c] that say R b + c = 0."""
    size = len(solution.kept)
    for sides in wording.statements():
        name = wording.name_of(sides[0])
        if name is not None and groups.get(name) and [side.strip() for side in sides[1:]] in ([], ["0"]):
            yield DoubleDouble.of((np.array(groups[name])[:, None] == np.arange(size + 1)).astype(np.float64))
            continue
        first, *others = map(wording.expression, sides if len(sides) > 1 else [*sides, "0"])
        for other in others:
            if _degree(difference := Binary("-", first, other)) > 1:
                raise FormulaError(
                    f"{wording.written[:200]!r} is not linear in the coefficients. Rearrange it, as a / b = 2 "
                    "into a = 2 * b, or use estimate."
                )
            yield _linearised(difference, DoubleDouble.zeros(size), solution, wording)


def _degree(expression: Expression) -> int:
    """Return 0 for a constant, 1 for what is linear in the names, and more for anything else."""
    match expression:
        case Name():
            return 1
        case Unary(_, operand) | Call("I", operand):
            return _degree(operand)
        case Call(_, operand):
            return 2 * _degree(operand)
        case Binary(operator, left, right):
            a, b = _degree(left), _degree(right)
            return {"+": max(a, b), "-": max(a, b), "*": a + b, "/": a + 2 * b}.get(operator, 2 * (a + b))
    return 0


def _linearised(expression: Expression, at: DoubleDouble, solution: Solution, wording: HypothesisText) -> DoubleDouble:
    """Return one row: an expression's gradient in the coefficients, and its value."""
    symbols = columns_of(expression)
    indices = [int(symbol[1:]) for symbol in symbols]
    if not indices:
        raise FormulaError(f"{wording.written[:200]!r} has a part that names no coefficient. Name one, as in 'x = 1'.")
    if max(indices) >= len(at):
        raise _no_coefficient(solution, wording.names[max(indices)])
    # Row j of the batch carries the derivative in the j-th symbol.
    count = len(indices)
    values = {symbol: at[np.full(count, k)] for symbol, k in zip(symbols, indices, strict=True)}
    evaluator = Evaluator(Batch(count, {**values}, {}), dict.fromkeys(symbols, "float"), {})
    seeds = dict(zip(symbols, map(DoubleDouble.of, np.eye(count)), strict=True))
    row = DoubleDouble.zeros((1, len(at) + 1))
    row[0, -1] = DoubleDouble.of(evaluator.column(expression))[0]
    row[0, indices] = Derivative(evaluator, seeds)(expression) or 0.0
    if not np.isfinite(row.high).all():
        raise DataError(
            f"{wording.written[:200]!r} or its derivative is not finite at the estimates. Look for a division by zero, "
            "an overflow, or the log or root of a negative number."
        )
    return row


def _no_coefficient(solution: Solution, name: str) -> FormulaError:
    members = [solution.names[k] for k in _groups(solution).get(name, ())]
    if not members:
        return FormulaError(f"{name!r} was dropped as collinear, so it has no coefficient. The fit's notes say why.")
    return FormulaError(
        f"{name!r} is not one coefficient. Test it alone, as in test({name!r}), or name one such as {members[0]!r}."
    )


def _independent(given: DoubleDouble, solution: Solution, text: str, rescaled: bool) -> DoubleDouble:
    """Leave out the restrictions that follow from earlier ones, and refuse any that contradict them."""
    exponents = np.frexp(np.abs(solution.directions.high).max(axis=1))[1]  # so that units do not decide
    sizes = np.where(given.high[:, :-1] != 0, np.frexp(given.high[:, :-1])[1] + exponents, -4096).max(axis=1)
    rows = given.scaled(-np.where(sizes > -4096, sizes, 0)[:, None])
    if not np.isfinite(rows.high).all():
        raise FormulaError(f"The numbers in {text[:200]!r} are too far apart in size to be compared. Rescale them.")
    weights = rows[:, :-1].scaled(exponents)
    found = cholesky(weights @ weights.T)
    identities, constants = found.combinations.high[~found.kept], rows.high[:, -1]
    if (np.abs(identities @ constants) > 1e-12 * (np.abs(identities) @ np.abs(constants))).any():
        raise FormulaError(f"The restrictions in {text[:200]!r} contradict one another. Correct or remove one.")
    return (rows if rescaled else given)[found.kept]
