"""What formulas mean."""

import pickle

import pytest

from betahat.formula import Binary, Call, Constant, Factor, Name, Unary, columns_of, parse, pieces, spell


def names(items):
    return [item.name for item in items]


def factor(text):
    (term,) = parse(f"y ~ {text}").terms
    (only,) = term.factors
    return only


def test_every_part():
    formula = parse("log(y) + w ~ x:z + x + offset(2*t) | firm + C(state)^year^month | d + d:x ~ u + u:x")
    assert names(formula.responses) == ["log(y)", "w"]
    assert formula.intercept
    assert names(formula.terms) == ["x", "x:z"]
    assert formula.offsets == (Factor("offset(2 * t)", Binary("*", Constant(2), Name("t"))),)
    assert [effect.columns for effect in formula.effects] == [("firm",), ("state", "year", "month")]
    assert (names(formula.endogenous), names(formula.instruments)) == (["d", "d:x"], ["u", "u:x"])
    assert {formula: 1}[pickle.loads(pickle.dumps(formula))] == 1


@pytest.mark.parametrize("text", ["y ~ 1 | d ~ z", "y ~ 1 | 0 | d ~ z", "y ~\n 1 |\td ~ z\n"])
def test_instruments_without_fixed_effects(text):
    formula = parse(text)
    assert (formula.terms, formula.effects, names(formula.endogenous)) == ((), (), ["d"])


def test_a_repeated_fixed_effect_counts_once():
    assert [effect.name for effect in parse("y ~ x | a^b + b^a + a + factor(a) + a^a").effects] == ["a^b", "a"]


@pytest.mark.parametrize(
    ("right", "intercept"),
    [
        ("x", True),
        ("0 + x", False),
        ("x - 1", False),
        ("-1 + x", False),
        ("x + -1", False),
        ("0 + x + 1", True),
    ],
)
def test_intercept(right, intercept):
    assert parse(f"y ~ {right}").intercept is intercept


def test_dot_is_the_columns_that_no_other_part_uses():
    columns = ("y", "b", "t", "f", "g", "d", "z", "unit price", "id")
    formula = parse("log(y) ~ . - id - f + offset(t) | f^g | d ~ z", columns)
    assert names(formula.terms) == ["b", "unit price"]
    assert names(parse("y ~ .^2", ("a", "y", "b")).terms) == ["a", "b", "a:b"]
    assert names(parse("y ~ .^2", ("a", "y")).terms) == ["a"]


@pytest.mark.parametrize("text", ["x^2", "x**2", "(x)^2", "I(x^2)", "I( x**2 )"])
def test_a_power_of_one_variable_is_arithmetic(text):
    assert factor(text) == Factor("I(x ** 2)", Call("I", Binary("**", Name("x"), Constant(2))))


def test_other_bare_powers():
    formula = parse("y^0.5 ~ log(x)^2 + x^-1 + x^2:z")
    assert names(formula.responses) == ["I(y ** 0.5)"]
    assert names(formula.terms) == ["I(log(x) ** 2)", "I(x ** (-1))", "I(x ** 2):z"]


@pytest.mark.parametrize("name", ["class", "lambda", "log", "C", "Sepal.Length", ".fit", "आयु", "年齢", "_1", "µg"])
def test_bare_names(name):
    assert factor(name) == Factor(name, Name(name))
    assert factor(f"log({name})").columns == (name,)


@pytest.mark.parametrize("name", ["unit price", "a+b ~ c | d", "2019", "True", " x", "it's", "a\nb", "."])
def test_backticks_hold_any_name(name):
    assert factor(f"`{name}`") == Factor(name, Name(name))
    assert factor(f"log(`{name}`)") == Factor(f"log(`{name}`)", Call("log", Name(name)))


@pytest.mark.parametrize(
    ("text", "function", "options"),
    [
        ("np.log(x)", "log", {}),
        ("factor(x)", "C", {}),
        ("C(x, ref=-1)", "C", {"ref": -1}),
        ("C(x, ref=9007199254740993)", "C", {"ref": 2**53 + 1}),
        ("C(x, Treatment('b'))", "C", {"ref": "b"}),
        ("C(x, Treatment(reference=True))", "C", {"ref": True}),
        ("C(x, contr.treatment(base='b'))", "C", {"ref": "b"}),
        ("poly(x, 3, raw=True)", "poly", {"degree": 3, "raw": True}),
        ("bs(x, knots=[-1, 2.5], degree=1)", "bs", {"knots": (-1.0, 2.5), "degree": 1}),
        ("bs(x, 5, lower_bound=0)", "bs", {"df": 5, "lower_bound": 0}),
    ],
)
def test_calls_keep_their_spelling_and_name_their_options(text, function, options):
    found = factor(text)
    assert (found.name, found.expression.function) == (text, function)
    assert {name: constant.value for name, constant in found.expression.options} == options


def test_arithmetic_binds_as_in_mathematics():
    assert factor("I(-x^2)").expression.argument == Unary("-", Binary("**", Name("x"), Constant(2)))
    assert factor("I(a > 1 & b < 2 | g == 'u')").name == "I((a > 1) & (b < 2) | (g == 'u'))"
    assert factor("I(a - b - c)").expression == factor("I((a - b) - c)").expression
    assert factor("I(a ^ b ^ c)").expression == factor("I(a ** (b ** c))").expression


def test_an_expression_built_by_hand():
    expression = Call("poly", Binary("*", Name("b"), Binary("+", Name("a c"), Name("b"))), (("degree", Constant(2)),))
    assert spell(expression) == "poly(b * (`a c` + b), degree=2)"
    assert columns_of(expression) == ("b", "a c")


@pytest.mark.parametrize("text", ["I(y - x) ~ x", "log(y) ~ y", "y ~ x | d + d:x ~ z + z:x"])
def test_shared_columns_are_not_always_a_mistake(text):
    assert parse(text).terms


def test_long_formulas():
    regressors = [f"x{i}" for i in range(5000)]
    assert names(parse("y ~ " + " + ".join(regressors)).terms) == regressors
    text = f"y ~ I({' + '.join(regressors[:250])})"
    formula = parse(text)
    assert formula.terms[0].name == text[4:]
    assert pickle.loads(pickle.dumps(formula)) == formula
    assert names(parse("y ~ (a + b)**99999999999").terms) == ["a", "b", "a:b"]


def test_a_long_interaction_has_one_column_for_each_cell():
    categorical = [f"g{i}" for i in range(12)]
    formula = parse("y ~ " + ":".join(categorical))
    laid_out = pieces(formula.terms, frozenset(categorical), True)
    assert sum(3 ** (len(p.factors) - len(p.reduced)) * 2 ** len(p.reduced) for p in laid_out) == 3**12 - 1
    numeric = parse("y ~ " + ":".join(f"x{i}" for i in range(50)))
    assert len(pieces(numeric.terms, frozenset(), True)) == 1
