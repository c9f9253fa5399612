import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from statsmodels.stats.anova import anova_lm

import betahat as bh


def drawn(seed, rows=150):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({name: rng.normal(1, 1, rows) for name in ("y", "x", "z", "lead1", "lead2")})
    frame["g"], frame["h"] = rng.choice(list("pqr"), rows), rng.choice(list("st"), rows)
    return frame.assign(on=rng.random(rows) < 0.4, t=rng.integers(-3, 3, rows), w=rng.uniform(1, 9, rows))


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("terms", ["g * {0}", "x * {0}", "g * {0} * {1}", "x * {0} * {1} + g", "g + g:{0}"])
@pytest.mark.parametrize("vcov", ["iid", "HC1"])
def test_type_3_takes_booleans_and_comparisons_as_factors(seed, terms, vcov, tmp_path):
    data = drawn(seed)
    fit = bh.ols("y ~ " + terms.format("on", "I(z > 1)"), data, vcov=vcov)
    want = bh.ols("y ~ " + terms.format("C(on)", "C(z > 1)"), data, vcov=vcov).anova(3).iloc[:, 1:]
    fit.save(tmp_path / "model.json")

    assert_allclose(fit.anova(3).iloc[:, 1:], want, rtol=1e-9)
    assert_allclose(bh.load(tmp_path / "model.json").anova(3)["sum_sq"], want.sum_sq, rtol=1e-9)


@pytest.mark.parametrize(
    ("terms", "hypothesis", "said"),
    [
        ("g * h", "h", "h only where g = p."),
        ("C(g, ref='q') * h", "h[T.t] = 1", "h only where g = q."),
        ("g * x * on", "g", "g only where x = 0 and on = False."),
        ("g * h * x", "g, g:h", "g, g:h only where x = 0."),
        ("g * h", "g, h", "g only where h = s; h only where g = p."),
        ("x + i(t, x, ref=[-1, -3])", "x", "x only where t = -3 or -1."),
        ("g * x", "x + g[T.q]:x", ""),
        ("g * h", "g:h", ""),
        ("g * h + x", "x", ""),
    ],
)
def test_a_test_inside_an_interaction_says_where_it_holds(terms, hypothesis, said):
    test = bh.ols(f"y ~ {terms}", drawn(0)).test(hypothesis)
    assert said in repr(test) and bool(test.note) == bool(said)


@pytest.mark.parametrize(
    ("pattern", "spelled"),
    [
        ("lead*", "lead1, lead2"),
        ("lead* = 0, x = 1", "lead1, lead2, x = 1"),
        (["t[-*]", "*2"], "t[-3], t[-2], lead2"),
        ("C(g, ref='q')[*]", "C(g, ref='q')"),
        ("lead1*2", "lead1"),
    ],
)
def test_a_pattern_tests_the_coefficients_that_it_matches(pattern, spelled):
    fit = bh.ols("y ~ x + lead1 + lead2 + i(t, ref=-1) + C(g, ref='q')", drawn(1))
    got, want = fit.test(pattern), fit.test(spelled)
    assert (got.df, got.statistic) == pytest.approx((want.df, want.statistic))
    with pytest.raises(bh.BetahatError, match="No coefficient matches 'lag"):
        fit.test("lag*")


@pytest.mark.parametrize(
    "formulas",
    [["1", "x", "x + g", "x * g + z"], ["x", "poly(x, 2)", "poly(x, 3) + h"], ["I(x + z)", "x + z", "x + z + g"]],
)
def test_many_fits_are_tested_in_the_largest(formulas):
    data = drawn(2)
    fits = [bh.ols(f"y ~ {each}", data) for each in formulas]
    plain = [
        each.replace("poly(x, 2)", "x + I(x**2)").replace("poly(x, 3)", "x + I(x**2) + I(x**3)") for each in formulas
    ]
    want = anova_lm(*(smf.ols(f"y ~ {each}", data).fit() for each in plain))[1:]
    assert_allclose(bh.anova(*fits)[["df", "sum_sq", "statistic"]], want[["df_diff", "ss_diff", "F"]], rtol=1e-9)


@pytest.mark.parametrize("first", ["x", "I(2 * x)"])
def test_under_a_robust_covariance_many_fits_give_the_sequential_tests(first):
    fits = [bh.ols(f"y ~ {each}", drawn(3), vcov="HC3") for each in (first, "x + g", "x + g + z")]
    assert_allclose(bh.anova(*fits).iloc[:, 1:], bh.anova(fits[-1]).iloc[1:3, 1:], rtol=1e-9)


@pytest.mark.parametrize("seed", range(3))
def test_a_prediction_interval_follows_the_new_rows_weight(seed):
    data, scale = drawn(seed), 10.0 ** np.random.default_rng(seed).integers(-9, 9)
    fit, new = bh.ols("y ~ x | g", data.assign(w=scale * data.w), weights="w"), data.drop(columns="w")
    want = bh.ols("y ~ x | g", data, weights="w").predict_interval(data)

    assert_allclose(fit.predict_interval(new.assign(w=scale * data.w)), want)
    assert_allclose(fit.predict_interval(new, weights=scale * data.w), want)
    assert_allclose(fit.predict_interval(new[:1], weights=scale * data.w[0]), want[:1])
    assert len(fit.predict_interval(new, "confidence")) == len(new)
    for options, cause in (
        ({}, "Add the column 'w'"),
        ({"weights": [1, 2]}, "one for each"),
        ({"weights": 0}, "positive"),
    ):
        with pytest.raises(bh.BetahatError, match=cause):
            fit.predict_interval(new, **options)


def test_the_design_matrix_is_the_one_that_was_fitted():
    data = drawn(4).assign(x=lambda each: each.x.mask(each.index % 7 == 0) + 1e9)
    fit = bh.ols("y ~ x + g * z + h:poly(w, 2)", data)
    matrix = fit.design_matrix()

    assert list(matrix) == list(fit.coef) and matrix.x.equals(data.x.dropna())
    assert_allclose(matrix @ np.asarray(fit.coef), fit.fitted.dropna(), atol=1e-6)


def test_operators_multiply_as_a_lecture_writes_them():
    fit = bh.ols("y ~ x | g", drawn(5, 40))
    P, Q, identity = fit.hat, fit.residual_maker, np.eye(40)
    for got, want in (
        (P @ P, P),
        (P + Q, identity),
        (identity - P, Q),
        (P - identity, -Q),
        (P @ Q, 0),
        ((P**3 @ P).T, P),
        (2 * P / 2, P),
        ((P + Q) @ P - P, 0),
    ):
        assert np.allclose(got, want)
    assert np.trace(P @ P) == pytest.approx(4) == (P @ P).trace()
    assert np.allclose(fit.pinv @ P, fit.pinv)


def test_tables_display_whole():
    data = drawn(6).assign(y=lambda each: each.y * each.x**2)
    for given in data, data.to_dict("list"):
        table = bh.ols("y ~ x", given).diagnose(explain=True)
        for text in repr(table), table._repr_html_():
            assert "…" not in text and "..." not in text and "allows" in text
