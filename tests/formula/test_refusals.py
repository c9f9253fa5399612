"""Formulas that are refused, and what the messages say."""

import random
import re
from string import ascii_uppercase

import pytest

from betahat.errors import BetahatError, FormulaError, LimitError
from betahat.formula import parse, pieces

REFUSED = {
    "": "ends too early",
    "x + z": "no ~",
    "y = x": "Put ~ between",
    "~ x": "response",
    "y ~ x +": "ends too early",
    "y ~ x + + * z": "missing",
    "y ~ log(x": "closing parenthesis",
    "y ~ unit price": "backticks",
    "y ~ `unit price": "never closed",
    "y ~ x − z": "Retype",
    "y ~ x−z": "Cannot read '−'",
    "y ~ 'x'": "backticks",
    "y ~ log('x')": "backticks",
    "y ~ 2*x": "inside I()",
    "y ~ x > 0": "inside I()",
    "y ~ {x + 1}": "inside I()",
    "y - x ~ z": "I(y - x)",
    "y / n ~ z": "inside I()",
    "C(y) ~ x": "one numeric column",
    "y ~ x - z": "I(a - b)",
    "y ~ a + (0 + b)": "outside any parentheses",
    "y ~ 0": "nothing to estimate",
    "y ~ .": "there are none",
    "y ~ x | d ~ .": "only among the terms",
    "y ~ a^b": "after |",
    "y ~ (a + b)^0.5": "whole number",
    "y ~ (a:b)^2": "several terms",
    "y ~ C(g)^2": "inside arithmetic",
    "y ~ lgo(x)": "Did you mean 'log'",
    "y ~ ln(x)": "Did you mean 'log'",
    "y ~ np.sqr(x)": "Did you mean 'sqrt'",
    "y ~ print(x)": "no function print()",
    "y ~ log()": "needs a column",
    "y ~ log(x, 2)": "takes only one",
    "y ~ log(poly(x, 2))": "inside arithmetic",
    "y ~ I(1)": "reads no column",
    "y ~ I(0 < x < 1)": "cannot be chained",
    "y ~ I(a:b)": "no meaning",
    "y ~ I(x * 1e999)": "too large",
    "y ~ x:offset(z)": "on its own",
    "y ~ x - offset(z)": "on its own",
    "y ~ C(g, Sum)": "treatment coding only",
    "y ~ C(g, ref=b)": "ref='b'",
    "y ~ poly(x, 0)": "whole number from 1",
    "y ~ poly(x, True)": "whole number from 1",
    "y ~ poly(x, z)": "plain value",
    "y ~ poly(x, 2, degree=3)": "twice",
    "y ~ poly(x, degre=2)": "Did you mean 'degree'",
    "y ~ bs(x, df=2)": "at least 3",
    "y ~ bs(x, df=5, knots=[1])": "not both",
    "y ~ bs(x, degree=0)": "no columns",
    "y ~ bs(x, knots=[5], upper_bound=3)": "between them",
    "y ~ id[x]": "after the |",
    "y ~ x | id[x + z]": "with commas",
    "y ~ x | a[x]^b": "slopes last",
    "y ~ x | id[y]": "response 'y'",
    "y ~ x | id[d] | d ~ z": "'d' is endogenous",
    "y ~ log(i(g))": "inside arithmetic",
    "i(y) ~ x": "one numeric column",
    "y ~ i(g, ref=[])": "a level or a list",
    "y ~ log(l(x, 1:3))": "l(log(x), 1:3)",
    "y ~ l(x, 0.5)": "whole number of periods",
    "y ~ l(x, 1:5000)": "up to 1,000",
    "y ~ d(scale(x))": "scale(d(x))",
    "y ~ l(y, 0:1)": "response 'y'",
    "y ~ l(x) + `l(x, 1)`": "Rename",
    "y ~ L(x)": "l(x, 2)",
    "y ~ L(1/3).x": "l(x, 1:3)",
    "y ~ i.g#c.x": "a:b",
    "y ~ clip(x, 5, 1)": "in that order",
    "y ~ cut(x, 4)": "rising numbers",
    "y ~ cut(x, [1, 1])": "rising numbers",
    "y ~ cut(x)": "needs its breaks",
    "y ~ ns(x, df=3, knots=[1])": "not both",
    "y ~ bs(x, knots=['a'])": "numbers",
    "y ~ x + d | x + log(z)": "y ~ x | d ~ z",
    "y ~ csw(a, b)": "ols_many",
    "y ~ x | sw(a, b)": "ols_many",
    "y ~ x + ..controls": "..x",
    "c(y1, y2) ~ x": "ols_many",
    "y ~ x + (1 | g)": "Random effects",
    "y ~ b %in% a": "a / b",
    "y ~ x | a:b": "a^b",
    "y ~ x | log(a)": "A fixed effect is a column",
    "y ~ x | a - b": "cannot be removed",
    "y ~ x | f | g": "Write the formula as",
    "y ~ d ~ z": "Write the formula as",
    "y ~ x | f | (d ~ z)": "no parentheses",
    "y ~ x + y": "response 'y'",
    "y ~ x:I(y)": "response 'y'",
    "log(y) ~ np.log(y)": "response 'log(y)'",
    "y ~ x | y": "response 'y'",
    "y ~ x | d ~ y": "response 'y'",
    "y ~ x + d | d ~ z": "'d' is endogenous",
    "y ~ x + I(d ** 2) | d ~ z": "'d' is endogenous",
    "y ~ x:log(d) | log(d) ~ z": "'log(d)' is endogenous",
    "y ~ x | d ~ z + d": "'d' is endogenous",
    "y ~ x | d ~ z + x": "both a regressor and an instrument",
    "y ~ Intercept": "Rename",
    "y ~ `a:b` + a:b": "Rename",
    "y ~ `log(x)` + log(x)": "Rename",
    "`log(x)` ~ log(x)": "Rename",
}


@pytest.mark.parametrize("text", REFUSED)
def test_the_message_names_the_cause(text):
    with pytest.raises(FormulaError, match=re.escape(REFUSED[text])):
        parse(text)


def test_a_formula_must_be_text():
    with pytest.raises(FormulaError, match="not list"):
        parse(["y", "x"])


@pytest.mark.parametrize(
    ("text", "shown", "place"),
    [
        ("y ~ x + ) z", "y ~ x + ) z", 8),
        ("y ~ x +", "y ~ x +", 7),
        ("y ~\nx + lgo(z)", "y ~ x + lgo(z)", 8),
        ("年齢 ~ $", "年齢 ~ $", 7),
        ("`\x1b` ~ $", "`\\x1b` ~ $", 9),
        ("y ~ " + "x + " * 99 + "$", "...+ " + "x + " * 12 + "$", 53),
    ],
)
def test_a_caret_marks_the_place(text, shown, place):
    with pytest.raises(FormulaError) as refusal:
        parse(text)
    assert str(refusal.value).splitlines()[1:] == ["    " + shown, "    " + " " * place + "^"]


LETTERS, MANY = " + ".join(ascii_uppercase), [f"x{i}" for i in range(10_001)]
TOO_LARGE = {
    "length": "x" * 500_001,
    "crossing": f"({LETTERS})**26",
    "product": "*".join(ascii_uppercase),
    "terms": "+".join(MANY),
    "work": f"({LETTERS})**3:({LETTERS})**3",
    "interaction": ":".join(MANY[:51]),
    "calls": "log(" * 5000 + "x" + ")" * 5000,
    "signs": "I(" + "-" * 5000 + "x)",
    "powers": "x^" * 5000 + "2",
    "operations": f"I({'+'.join(MANY)})",
}


@pytest.mark.parametrize("kind", TOO_LARGE)
def test_limits(kind):
    with pytest.raises(LimitError):
        parse(f"y ~ {TOO_LARGE[kind]}")


def test_an_interaction_of_more_cells_than_any_fit_has_columns():
    formula = parse("y ~ " + ":".join(ascii_uppercase))
    with pytest.raises(LimitError, match="absorb"):
        pieces(formula.terms, frozenset(ascii_uppercase), True)


def test_mangled_formulas_parse_or_are_refused():
    seeds = [*REFUSED, "y ~ . + a*b/c + (u + v)**2 + offset(t) | f^g | d ~ z"]
    seeds += ["y ~ C(g, Treatment('b')):bs(x, knots=c(1, -2), degree=1) + I((a > 1) & (g != 'b'))"] * 30
    split = [re.findall(r"\w+|\S", seed) for seed in seeds]
    tokens = [*sorted({token for seed in split for token in seed}), "\x00", "\ud800", "²", "9" * 5000, "\\"]
    rng, accepted = random.Random(0), 0
    for _ in range(10_000):
        words = rng.choice(split).copy()
        for _ in range(rng.randint(1, 2)):
            at = rng.randint(0, len(words))
            words[at : at + rng.randint(0, 2)] = rng.choices(tokens, k=rng.randint(0, 2))
        try:
            formula = parse(rng.choice(["", " "]).join(words), ("y", "p", "q"))
        except BetahatError:
            continue
        assert all(piece.factors for piece in pieces(formula.terms, frozenset("abg"), formula.intercept))
        accepted += 1
    assert accepted > 200
