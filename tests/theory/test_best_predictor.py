"""The Gaussian's conditional distribution, and the fit from a covariance table."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from pytest import approx

import betahat as bh
from betahat.theory import Gaussian

COV = np.array([[4, 1.2, -0.5], [1.2, 1, 0.3], [-0.5, 0.3, 2]])
MEAN, NAMES = np.array([10.0, -1, 3]), ["y", "a", "b c"]
JOINT = Gaussian(MEAN, COV, NAMES)


@pytest.fixture
def rows(data):
    return data[["z", "y", "twice", "x", "instrument"]].dropna()


def test_the_conditional_distribution_is_read_from_the_precision_matrix():
    precision, x = np.linalg.inv(COV), np.array([0.5, 7])
    mean = MEAN[0] - precision[0, 1:] @ (x - MEAN[1:]) / precision[0, 0]
    assert JOINT.conditional_mean("y", {"b c": 7, "a": 0.5}) == approx(mean)
    assert JOINT.conditional_mean("y", {"b c": [7], "a": [0.5]}) == approx([mean])
    assert JOINT.conditional_variance("y") == approx(1 / precision[0, 0])
    assert_allclose(JOINT.conditional({"b c": 7}).cov, np.linalg.inv(precision[:2, :2]))
    assert JOINT.conditional({"b c": 7}).conditional({"a": 0.5}).mean["y"] == approx(mean)
    assert JOINT.coefficients("y", "a") == approx({"Intercept": 11.2, "a": 1.2})
    assert (JOINT.conditional_variance("y", []), JOINT.conditional_mean("y", {})) == (4, 10)
    assert "b c" in repr(JOINT)


def test_the_conditional_mean_has_the_least_squared_error():
    draws = JOINT.sample(200_000)
    assert_allclose(Gaussian.from_data(draws).cov, COV, atol=0.03)
    errors = draws["y"] - JOINT.conditional_mean("y", draws)
    assert np.mean(errors**2) == approx(JOINT.conditional_variance("y"), rel=0.01)
    for change in (1, draws["a"], np.sin(draws["b c"]), draws["a"] ** 2):
        assert np.mean((errors - 0.1 * change) ** 2) > np.mean(errors**2) < np.mean((errors + 0.1 * change) ** 2)


def test_with_sample_moments_it_is_least_squares(rows):
    joint, fit = Gaussian.from_data(rows, ["y", "x", "z"]), bh.ols("y ~ x + z", rows)
    assert_allclose(joint.cov, rows[["y", "x", "z"]].cov(), rtol=1e-13)
    pd.testing.assert_series_equal(joint.conditional_mean("y", rows), fit.predict(rows), rtol=1e-12)
    assert joint.conditional_variance("y") == approx(fit.sigma**2 * fit.df_resid / (fit.nobs - 1))


def test_it_is_estimated_from_a_file_s_complete_numeric_rows():
    penguins = pd.read_csv(bh.example_path()).select_dtypes("number").dropna()
    joint = Gaussian.from_data(bh.example_path())
    assert joint.mean == approx(penguins.mean().to_dict())
    assert_allclose(joint.cov, Gaussian(penguins.mean(), penguins.cov()).cov)


def test_a_singular_distribution_predicts_only_where_it_has_mass(rows):
    joint = Gaussian.from_data(rows.assign(one=0.1), ["y", "z", "twice", "one"])
    expected = bh.ols("y ~ z", rows).predict({"z": [1]})[0]
    assert joint.conditional_mean("y", {"z": 1, "twice": 2, "one": 0.1}) == approx(expected)
    assert_allclose(joint.conditional_mean("y", {"z": [1, 1], "twice": [2, 3], "one": [0.1] * 2}), [expected, np.nan])
    assert joint.conditional_variance("twice") == 0
    with pytest.raises(bh.BetahatError, match="cannot occur together: 'twice'"):
        joint.conditional({"z": 1, "twice": 3})


@pytest.mark.parametrize("formula", ["y ~ x + z", "y ~ 0 + x + z", "y ~ 1", "y ~ z | x ~ instrument", "x ~ . - twice"])
def test_a_table_gives_the_fit_on_the_rows(formula, rows):
    fit, expected = bh.from_covariance(formula, rows.cov(), means=rows.mean(), n=len(rows)), bh.ols(formula, rows)
    pd.testing.assert_frame_equal(fit.tidy(), expected.tidy(), rtol=1e-10)
    pd.testing.assert_frame_equal(fit.glance(), expected.glance(), rtol=1e-10)
    assert_allclose(fit.predict(rows), expected.predict(rows), atol=1e-12)
    assert "covariance table" in str(fit)


@pytest.mark.parametrize("with_means", [True, False])
def test_all_that_needs_no_rows_works_and_survives_saving(with_means, rows, tmp_path):
    fresh = bh.from_covariance("y ~ x + z", rows.cov(), rows.mean() if with_means else None, len(rows))
    expected = bh.ols("y ~ x + z", rows)
    fresh.save(tmp_path / "fit.json")
    for fit in (fresh, bh.load(tmp_path / "fit.json"), pickle.loads(pickle.dumps(fresh))):
        assert str(fit) == str(fresh)
        assert list(fit.coef) == ["Intercept"] * with_means + ["x", "z"]
        for measure in (
            lambda each: [each.coef["x"], each.se["z"], each.p["x"], each.r2, each.adj_r2, each.f, each.aic, each.nobs],
            lambda each: each.test("x = 2, z = -1").p_value,
            lambda each: each.anova()["sum_sq"],
            lambda each: each.vif()["vif"],
            lambda each: each.partial("x").explained_by["contribution"],
            lambda each: each.ridge([1, 50]).gcv,
        ):
            assert_allclose(measure(fit), measure(expected), rtol=1e-10)
        with pytest.raises(bh.BetahatError, match="needs the rows"):
            fit.augment()
        if with_means:
            assert_allclose(fit.predict_interval(rows), expected.predict_interval(rows), atol=1e-11)
            continue
        for method in (fit.predict, fit.predict_interval, fit.update):
            with pytest.raises(bh.BetahatError, match="means"):
                method(rows)


def test_new_rows_can_be_added_to_a_table(rows):
    old = rows.head(100)
    fit = bh.from_covariance("y ~ x + z", old.cov(), old.mean(), 100).update(rows.iloc[100:])
    assert fit.se == approx(bh.ols("y ~ x + z", rows).se)


def test_tables_as_people_have_them(rows):
    cov, means, expected = rows.cov(), rows.mean(), bh.ols("y ~ x + z", rows).coef
    for table, averages in [
        (cov.iloc[::-1], means.iloc[::-1]),
        (cov.to_dict(), means.to_dict()),
        (cov.to_dict("list"), list(means)),
        (cov.where(np.tri(5, dtype=bool)), means.to_numpy()),
        (cov.iloc[::-1].reset_index(), means.to_frame().T),
        (pl.from_pandas(cov), pl.from_pandas(rows).mean()),
        (pl.from_pandas(cov.iloc[::-1].reset_index()), means[["x", "y", "z"]]),
        (pl.from_pandas(cov).to_arrow(), means),
    ]:
        assert bh.from_covariance("y ~ x + z", table, averages, len(rows)).coef == approx(expected, rel=1e-12)


@pytest.mark.parametrize("seed", range(8))
def test_collinearity_is_seen_through_the_table_s_rounding(seed):
    rows = pd.DataFrame(np.random.default_rng(seed).normal(size=(50, 3)) * [1, 30, 1], columns=["a", "b", "y"])
    rows["total"] = rows.a / 3 + rows.b / 7
    with pytest.warns(bh.BetahatWarning, match="Dropped total: it is a linear combination of a, b"):
        fit = bh.from_covariance("y ~ a + b + total", rows.cov(), rows.mean(), 50)
    assert fit.se == approx(bh.ols("y ~ a + b", rows).se)
    assert bh.from_covariance("total ~ a + b", rows.cov(), rows.mean(), 50).sigma < 1e-14


@pytest.mark.parametrize(("shift", "scale"), [(1e11, 1), (0, 1e-140), (0, 1e150)])
def test_origins_and_units_do_not_matter(shift, scale, rows):
    fit = bh.from_covariance("y ~ x + z", rows.cov() * scale**2, rows.mean() * scale + shift, len(rows))
    expected = bh.ols("y ~ x + z", rows)
    assert (fit.coef["x"], fit.se["z"], fit.r2) == approx((expected.coef["x"], expected.se["z"], expected.r2))


def table(matrix=COV, names=("y", "a", "b")):
    return pd.DataFrame(matrix, index=list(names), columns=["y", "a", "b"])


INDEFINITE = [[1, 0.9, 0.9], [0.9, 1, -0.9], [0.9, -0.9, 1]]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"cov": table(INDEFINITE)}, "not positive semi-definite .*eigenvalue -0.8"),
        ({"cov": table(COV - 2 * np.eye(3))}, "variance of 'a' is negative"),
        ({"cov": table(COV * [1, 1.1, 1])}, "not symmetric"),
        ({"cov": table(COV - np.diag([0, 1, 0]))}, "correlation beyond"),
        ({"cov": table(COV * [1, np.nan, 1])}, "'a' and 'a' is missing"),
        ({"cov": table(names="yac")}, "row 'c' but no such column"),
        ({"cov": table().reset_index(drop=True).head(2)}, "3 are needed"),
        ({"cov": COV}, "needs labels"),
        ({"means": [1, 2]}, "3 are needed"),
        ({"means": {"y": 1, "a": 2}}, "mean of 'b' is missing"),
        ({"means": None, "formula": "y ~ 0 + a"}, "needs the means"),
        *(({"n": n}, "whole number") for n in (None, 1, 10.5, np.nan)),
        ({"n": 2}, "cannot come from 2 rows"),
        ({"formula": "y ~ log(a)"}, r"log\(a\) do not follow"),
        ({"formula": "y ~ a * b"}, "a:b do not follow"),
        ({"formula": "y ~ a | b"}, "no fixed effects"),
        ({"formula": "y ~ aa"}, "Did you mean 'a'"),
    ],
)
def test_bad_tables_are_refused(change, message):
    with pytest.raises(bh.BetahatError, match=message):
        bh.from_covariance(**{"formula": "y ~ a + b", "cov": table(), "means": MEAN, "n": 50} | change)


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda: Gaussian(MEAN, INDEFINITE), "not positive semi-definite"),
        (lambda: Gaussian(MEAN[:2], COV), r"shape \(3, 3\), for 2 variables"),
        (lambda: Gaussian(MEAN, COV, ["a", "a", "b"]), "'a' is repeated"),
        (lambda: JOINT.conditional({"z": 1}), "no variable 'z'"),
        (lambda: JOINT.conditional({"a": np.nan}), "missing or infinite"),
        (lambda: JOINT.conditional([1, 2]), "by name"),
        (lambda: JOINT.conditional(dict.fromkeys(NAMES, 1)), "leaves none"),
        (lambda: JOINT.conditional_variance("y", ["y"]), "both the target and given"),
        (lambda: Gaussian.from_data({"a": [1.0]}), "two complete rows"),
        (lambda: Gaussian.from_data({"a": ["u", "v"]}), "numeric column"),
    ],
)
def test_bad_distributions_are_refused(use, message):
    with pytest.raises(bh.BetahatError, match=message):
        use()
