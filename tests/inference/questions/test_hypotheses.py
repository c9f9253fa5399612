"""Tests and estimates from text."""

import random

import mpmath
import numpy as np
import pytest
import statsmodels.formula.api as smf
from inference.textbook import wald
from scipy import stats

import betahat as bh

FORMULA = "y ~ x * z + g + I(x ** 2) + log(x) + `unit price` + `a-b` + `2020` + bin + poly(z1, 2)"


@pytest.fixture
def fit(data):
    named = {"unit price": data.z2, "a-b": data.z3, "2020": data.u, "bin": data.h.map({"u": "(0, 1]", "v": "a = b, c"})}
    return bh.ols(FORMULA, data.assign(**named), vcov="HC1")


@pytest.mark.parametrize(
    ("text", "rows"),
    [
        ("x = 1", [{"x": 1, "": 1}]),
        ("x==z", [{"x": 1, "z": -1}]),
        ("x - z", [{"x": 1, "z": -1}]),
        ("x:z = 2*x - 3, Intercept = 1e-1", [{"x:z": 1, "x": -2, "": -3}, {"Intercept": 1, "": 0.1}]),
        ("g[T.b] = g[T.c] = 0", [{"g[T.b]": 1}, {"g[T.c]": 1}]),
        (["g[T.b]", "`g[T.c]`"], [{"g[T.b]": 1}, {"g[T.c]": 1}]),
        ("g", [{"g[T.b]": 1}, {"g[T.c]": 1}]),
        ("g = 0, g[T.b] = g[T.c]", [{"g[T.b]": 1}, {"g[T.c]": 1}]),
        ("I(x ** 2) = I(x^2) / 2 + log( x )", [{"I(x ** 2)": 0.5, "log(x)": -1}]),
        ("unit price + `unit price` = `a-b`", [{"unit price": 2, "a-b": -1}]),
        ("`2020` = 2020", [{"2020": 1, "": 2020}]),
        ("bin[T.a = b, c] = -(x + z) / 2", [{"bin[T.a = b, c]": 1, "x": 0.5, "z": 0.5}]),
        ("poly(z1,2)", [{"poly(z1, 2)[1]": 1}, {"poly(z1, 2)[2]": 1}]),
        ("z1", [{"poly(z1, 2)[1]": 1}, {"poly(z1, 2)[2]": 1}]),
        ("x * log(2) = sqrt(4) ^ 2", [{"x": np.log(2), "": 4}]),
    ],
)
def test_linear_restrictions(fit, text, rows):
    assert all(row.keys() <= {"", *fit.coef} for row in rows)
    matrix = np.array([[row.get(name, 0) for name in (*fit.coef, "")] for row in rows])
    statistic, got = wald(np.asarray(fit.coef), fit.vcov, matrix[:, :-1], matrix[:, -1]), fit.test(text)
    assert (got.df, got.df_denominator) == (len(rows), fit.df_resid)
    assert (got.statistic, got.p_value) == pytest.approx((statistic, stats.f.sf(statistic, len(rows), fit.df_resid)))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "Give text"),
        (None, "Give text"),
        ("xx = 0", "no coefficient or term 'xx'"),
        ("g[T.a] = 0", r"'g\[T.a\]'. Did you mean"),
        ("z:x", "'z:x'"),
        ("a-b", "backticks"),
        ("g = 1", r"not one coefficient.*g\[T.b\]"),
        ("x * z = 1", "not linear"),
        ("log(z) = 1", "not linear"),
        ("x > 0", "equalities"),
        ("x = 1, x = 2", "contradict"),
        ("x = x + 1", "contradict"),
        ("x = x", "nothing to test"),
        ("1 = 1", "names no coefficient"),
        ("x = 1 / 0", "not finite"),
        ("x =", "Cannot read"),
        ("x z", "Cannot read"),
        ("x) + (z", "Cannot read"),
        ("_0", "no coefficient"),
        ("__import__('os')", "no coefficient"),
        ("x" + " + x" * 300, "operations in a row"),
    ],
)
def test_refusals(fit, text, message):
    with pytest.raises(bh.BetahatError, match=message):
        fit.test(text)


@pytest.mark.filterwarnings("ignore::betahat.BetahatWarning")
def test_a_dropped_column_has_no_test(data):
    with pytest.raises(bh.BetahatError, match="dropped as collinear"):
        bh.ols("y ~ x + twice", data.assign(twice=2 * data.x)).test("twice = 0")


@pytest.mark.filterwarnings("error")
def test_any_text_gives_a_result_or_a_refusal(fit):
    rng, answered = random.Random(0), 0
    operands = [
        *fit.coef,
        "g",
        "`x`",
        "0",
        "2",
        "1e308",
        "1e-320",
        "1e999",
        ".5",
        "9" * 30,
        "exp(x)",
        "log(z)",
        "(x-z)",
    ]
    operators = ["+", "-", "*", "/", "**", "^", "=", ",", " == "]
    noise = [*"()[]`:,.=~|'\"\\\n\0_é٣ %<", "exp(", "sqrt(", "I(", "//", "True", "\u00a0", "log(x, 2)", "abs()"]
    for _ in range(2500):
        parts = [
            rng.choice(noise if rng.random() < 0.1 else (operands, operators)[k % 2]) for k in range(rng.randint(1, 7))
        ]
        try:
            rng.choice([fit.test, fit.estimate])("".join(parts))
            answered += 1
        except bh.BetahatError:
            pass
    assert answered > 300


@pytest.mark.parametrize(
    ("text", "function"),
    [
        ("x / z", lambda x, z: x / z),
        ("-x / (2 * z) + 1", lambda x, z: -x / (2 * z) + 1),
        ("100 * (exp(z) - 1)", lambda x, z: 100 * (mpmath.exp(z) - 1)),
        ("x ** z * log(x) / z^3", lambda x, z: x**z * mpmath.log(x) / z**3),
        ("sqrt(abs(z)) + log1p(x)", lambda x, z: mpmath.sqrt(-z) + mpmath.log(1 + x)),
        ("np.log2(x) - log10(z ** 2)", lambda x, z: mpmath.log(x, 2) - mpmath.log10(z**2)),
    ],
)
def test_the_delta_method(data, text, function):
    fit = bh.ols("y ~ 0 + x + z", data, cluster="firm")
    at = tuple(fit.coef.values())
    gradient = np.array([float(mpmath.diff(function, at, order)) for order in ((1, 0), (0, 1))])
    row = fit.estimate(text).iloc[0]
    assert (row.term, row.df) == (text, 23)
    assert row.estimate == pytest.approx(float(function(*at)), rel=1e-13)
    assert row.std_error == pytest.approx((gradient @ fit.vcov @ gradient) ** 0.5, rel=1e-12)


@pytest.mark.parametrize("terms", ["x + g", "0 + x + z", "0 + g + x"])
@pytest.mark.parametrize("vcov", ["iid", "HC3"])
def test_the_overall_f(data, terms, vcov):
    want = smf.ols(f"y ~ {terms.replace('0 + g', 'g')}", data).fit(cov_type={"iid": "nonrobust"}.get(vcov, vcov))
    got = bh.ols(f"y ~ {terms}", data, vcov=vcov).glance().iloc[0]
    assert (got.f, got.f_p_value) == pytest.approx((float(want.fvalue), float(want.f_pvalue)), rel=1e-9)


@pytest.mark.parametrize("vcov", ["iid", "HC3"])
def test_raw_powers_as_ill_conditioned_as_filips_test_like_orthogonal_ones(vcov):
    rng = np.random.default_rng(0)
    x = rng.uniform(-8.8, -3.1, 82)
    data = {"x": x, "y": np.tanh(x + 6) + rng.normal(size=82) / 300}
    raw, orthogonal = (bh.ols(f"y ~ poly(x, 10, raw={raw})", data, vcov=vcov) for raw in (True, False))
    assert raw.test("x").statistic == pytest.approx(orthogonal.f, rel=1e-11)
    assert raw.test(list(raw.coef)[:5:-1]).statistic == pytest.approx(
        orthogonal.test(list(orthogonal.coef)[6:]).statistic, rel=1e-10
    )
    assert raw.slopes()["std_error"][0] == pytest.approx(orthogonal.slopes()["std_error"][0], rel=1e-11)
