"""Terms, column names and their order on random formulas, with formulaic as the oracle."""

import random
from itertools import product

import formulaic
import numpy as np
import pandas as pd
import pytest

from betahat.errors import FormulaError
from betahat.formula import parse, pieces

LEVELS = {"a": "pq", "b": "rst", "c": "uv", "e": "wx", "C(k)": "12"}
ROWS = list(product(*LEVELS.values()))
DATA = pd.DataFrame(ROWS, columns=list("abcek"), dtype=object).assign(x=np.arange(len(ROWS)) + 1.0, z=2.0)


def random_terms(rng, depth):
    if depth == 0:
        return rng.choice([*LEVELS, "x", "z", "np.log(x)"])
    operator = rng.choice(["+", "+", "+", ":", ":", ":", "*", "*", "/", "-", "**"])
    left, right = (random_terms(rng, rng.randrange(depth)) for _ in range(2))
    if operator == "**":
        return f"({left} + {right} + {random_terms(rng, 0)})**{rng.randint(1, 4 if depth == 1 else 2)}"
    text = f"{left} {operator} {right}"
    return f"({text})" if rng.random() < 0.5 else text


def column_names(formula):
    names = ["Intercept"] if formula.intercept else []
    for piece in pieces(formula.terms, frozenset(LEVELS), formula.intercept):
        each = [
            [f"{f.name}[T.{level}]" for level in LEVELS[f.name][1:]]
            if f.name in piece.reduced
            else [f"{f.name}[{level}]" for level in LEVELS.get(f.name, ())] or [f.name]
            for f in piece.factors
        ]
        names += [":".join(reversed(parts)) for parts in product(*reversed(each))]
    return names


@pytest.mark.parametrize("seed", range(4))
def test_columns_match_on_random_formulas(seed):
    rng, compared = random.Random(seed), 0
    for _ in range(100):
        right = " + ".join(random_terms(rng, rng.randint(1, 4)) for _ in range(rng.randint(1, 3)))
        right = rng.choice(["{}", "{}", "0 + {}", "{} - 1", "-1 + {}", "{} + 1"]).format(right)
        try:
            formula = parse(f"y ~ {right}")
        except FormulaError as error:  # stricter here: removing an absent term, or crossing a lone one
            assert any(cause in str(error) for cause in ("removes terms", "crosses several", "nothing to"))
            continue
        assert column_names(formula) == list(formulaic.model_matrix(right, DATA).columns), right
        compared += 1
    assert compared > 60


def random_arithmetic(rng, depth):
    if depth == 0:
        return rng.choice(["x", "`a b`", "Sepal.Length", "2", "1.50", "1e3", "1e-7", "True"])
    left, right = (random_arithmetic(rng, rng.randrange(depth)) for _ in range(2))
    shapes = ["({}+{})", "{}-{}", "({}*{})", "{}/{}", "({}//{})", "{}%{}", "{}**{}", "({}**{})", "-{}+{}"]
    shapes += ["(({}<{})&(x>=1))", "(({}=={})|(x!=1))", "np.log({})*-{}", "(-({}-{}))", "(({}>{})==x)"]
    return rng.choice(shapes).format(left, right)


def test_arithmetic_is_spelled_alike():
    rng = random.Random(0)
    texts = [f"I(z*{random_arithmetic(rng, 4)})" for _ in range(300)]
    texts += ['C(g,ref="b")', "poly(x,degree=2,raw=True)", "bs(x,knots=[-3,1,2.0])", 'I(g=="it\'s")']
    texts += ['C(g,Treatment(reference="b"))', 'C(g,contr.treatment("b"))', "poly(x,2)", "`unit price`"]
    for text in texts:
        (expected,) = formulaic.Formula(f"0 + {text}")
        assert parse(f"y ~ {text}").terms[0].name == expected.factors[0].expr
