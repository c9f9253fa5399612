"""The formulas that sw() and its kin stand for, and absorbed effects as values."""

import pytest

from betahat.errors import FormulaError, LimitError
from betahat.formula import expand, parse

STEPS = {
    "y ~ sw(a, b + c) | sw0(g)": ["y ~ a", "y ~ b + c", "y ~ a | g", "y ~ b + c | g"],
    "y1 + y2 ~ csw0(a, poly(b, 2))": ["y1 + y2 ~ 1", "y1 + y2 ~ a", "y1 + y2 ~ a + poly(b, 2)"],
    "y ~ -1 + sw0(a) + . - b": ["y ~ -1 + . - b", "y ~ -1 + a + . - b"],
    "y ~ x | csw(g, h[x, z]) | d ~ z": ["y ~ x | g | d ~ z", "y ~ x | g + h[x, z] | d ~ z"],
    "y ~ (sw(`a, ~|`, I(g == ')' | x > -1)))": ["y ~ `a, ~|`", "y ~ I(g == ')' | x > -1)"],
    "y ~ sw0(a) + sw0(b)": ["y ~ 1", "y ~ b", "y ~ a", "y ~ a + b"],
    "answer ~ (a + b) * c": ["answer ~ (a + b) * c"],
}


@pytest.mark.parametrize("text", STEPS)
def test_steps_come_in_the_order_of_fixest(text):
    assert expand(text) == STEPS[text]


@pytest.mark.parametrize(
    "text", ["sw(y, z) ~ x", "y ~ x:sw(a, b)", "y ~ a - sw(a)", "y ~ sw()", "y ~ sw(sw(a))", "y ~ (sw(a) | g)"]
)
def test_steps_out_of_place_are_refused(text):
    with pytest.raises(FormulaError, match=r"on its own|each step|parentheses"):
        expand(text)


def test_too_many_steps_are_refused_unexpanded():
    with pytest.raises(LimitError, match="10,000"):
        expand("y ~ " + " + ".join(f"sw0(x{k})" for k in range(200)))


@pytest.mark.parametrize(
    "text", ["y ~ " + "d(" * 50 + "x" + ")" * 50, "y ~ x | g[" + "l(x, 1:999), " * 9_000 + "z]"], ids=len
)
def test_lags_that_multiply_are_refused(text):
    with pytest.raises(LimitError):
        parse(text)


def test_effects_of_the_same_columns_are_one():
    formula = parse("y ~ . | a^b[x, z^2] + c[[log(x)]] + d + d[[w]] + b^a", ("x", "z", "w", "v", "c"))
    assert [effect.name for effect in formula.effects] == ["a^b[x, I(z ** 2)]", "c[[log(x)]]", "d[w]"]
    assert [term.name for term in formula.terms] == ["v"]
    assert formula.absorbs_constant and not parse("y ~ 1 | c[[x]]").absorbs_constant
