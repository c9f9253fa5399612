"""Marginal effects against differences of predictions, and intervals against dense formulas."""

import dask.dataframe as dd
import numpy as np
import pytest
import statsmodels.formula.api as smf
from inference.textbook import matrix
from numpy.testing import assert_allclose

import betahat as bh


@pytest.mark.parametrize(
    "terms",
    [
        "x * z + I(x ** 2) + g * h * log(x)",
        "poly(x, 3) * g + poly(z, 2, raw=True):h + poly(z, 1):x",
        "bs(x, knots=[2, 3, 3], lower_bound=0, upper_bound=6):z + bs(z, degree=1, lower_bound=-9, upper_bound=9) + g",
        "scale(x):center(z) + I(exp(z) / x - sqrt(x) ** z) + I(z * (z > 0)) + g + offset(x ** 2)",
        "x * g + z | firm + year",
        "x * g | z ~ z1 + z2",
    ],
)
def test_slopes_are_mean_differences_of_predictions(data, terms):
    data["y"] = data.y.mask(data.index % 9 == 0)
    fit, used = bh.ols(f"y ~ {terms}", data, weights="w", cluster="firm"), data.dropna()
    got = fit.slopes().set_index("term").estimate

    def mean(**changes):
        return np.average(fit.predict(used.assign(**changes)), weights=used.w)

    for name in ("x", "z"):
        slope = (mean(**{name: used[name] + 1e-6}) - mean(**{name: used[name] - 1e-6})) / 2e-6
        assert got[name] == pytest.approx(slope, rel=1e-6)
    assert got["g[T.c]"] == pytest.approx(mean(g="c") - mean(g="a"), rel=1e-11)


@pytest.mark.parametrize("terms", ["x * g * z + offset(x**2)", "poly(x, 2) * z + g * I(x**3) | year"])
@pytest.mark.parametrize("at", [{}, {"z": [0.5, 2.0]}])
def test_each_group_has_its_own_mean_differences(data, terms, at):
    rng = np.random.default_rng(len(terms))
    data["k"] = np.where(rng.random(len(data)) < 0.1, np.nan, rng.integers(len(data) // 4, size=len(data)))
    fit = bh.ols(f"y ~ {terms}", dd.from_pandas(data, 3), weights="w")
    got = fit.slopes(["x", "g"], by="k", at=at)

    def means(**changes):
        predictions = (fit.predict(data.assign(**changes, z=z)) for z in at.get("z", [data.z]))
        return np.transpose(
            [(each * data.w).groupby(data.k).sum() / data.w.groupby(data.k).sum() for each in predictions]
        )

    slopes = (means(x=data.x + 1e-6) - means(x=data.x - 1e-6)) / 2e-6
    expected = [slopes, means(g="b") - means(g="a"), means(g="c") - means(g="a")]
    assert_allclose(got["estimate"], np.ravel(expected), rtol=1e-6, atol=1e-7)


def test_a_slope_has_the_error_of_its_combination(data):
    fit = bh.ols("y ~ x * h + I(x ** 2)", dd.from_pandas(data, npartitions=3), vcov="CR2", cluster="firm")
    mean, share = data.x.mean(), (data.h == "v").mean()
    want = fit.estimate([f"x + {2 * mean} * I(x ** 2) + {share} * x:h[T.v]", f"h[T.v] + {mean} * x:h[T.v]"])
    assert fit.slopes()["term"].to_list() == ["x", "h[T.v]"]
    assert_allclose(fit.slopes().drop("term"), want.drop("term"), rtol=1e-10)


def test_steps_and_numbers_as_labels_are_contrasts(data):
    fit = bh.ols("y ~ x + I(x > 3) + C(count, ref=2)", data)
    assert_allclose(fit.slopes().iloc[:, 1:], fit.tidy().iloc[1:, 1:])
    assert list(fit.slopes("count").term) == ["C(count, ref=2)[T.1]", "C(count, ref=2)[T.3]"]
    with pytest.raises(bh.BetahatError, match="no slope for 'y'"):
        fit.slopes("y")
    with pytest.raises(bh.BetahatError, match="cannot be changed while"):
        bh.ols("y ~ g + I(g == 'a'):x", data).slopes()


@pytest.mark.filterwarnings("ignore::betahat.BetahatWarning")
def test_a_slope_that_depends_on_what_was_dropped_is_missing(data):
    data = data.assign(twice=2 * data.x, post=data.year > 2006, never=0.0)[(data.g != "a") | (data.h != "v")]
    got = bh.ols("y ~ x + twice + z * post + g * h + never | year", data).slopes().set_index("term").estimate
    assert list(got.dropna().index) == ["z"]


def test_standardized_coefficients_are_those_of_scaled_columns(data):
    got = bh.ols("y ~ x + z", data.assign(x=data.x * 1e200), vcov="HC1").standardized()
    want = bh.ols("scale(y) ~ scale(x) + scale(z)", data, vcov="HC1").tidy()
    assert_allclose(got.iloc[:, 1:], want.iloc[1:, 1:], rtol=1e-10)


@pytest.mark.parametrize("effects", [[], ["firm"], ["firm", "year", "site"]])
def test_intervals_agree_with_statsmodels_on_dummies(data, effects):
    fit = bh.ols(" | ".join(["y ~ x + g", " + ".join(effects)]).strip(" |"), data[:-20], weights="w")
    peer = smf.wls("y ~ x + g" + "".join(f" + C({name})" for name in effects), data[:-20], weights=data.w[:-20]).fit()
    want = peer.get_prediction(data[-20:], weights=data.w[-20:]).summary_frame(alpha=0.1)
    mean, single = (fit.predict_interval(data[-20:], kind, level=0.9) for kind in ("confidence", "prediction"))
    assert_allclose(mean, want[["mean", "mean_se", "mean_ci_lower", "mean_ci_upper"]], rtol=1e-8)
    assert_allclose(single[["low", "high"]], want[["obs_ci_lower", "obs_ci_upper"]], rtol=1e-8)
    assert mean.index.equals(data.index[-20:])


@pytest.mark.parametrize(
    ("formula", "options"),
    [("y ~ x + d1", {"vcov": "CR2", "cluster": "state"}), ("y ~ x | d1 ~ z1 + z2", {"vcov": "HC1"})],
)
def test_intervals_use_the_fits_covariance(data, formula, options):
    fit, new = bh.ols(formula, data, **options), data[["x", "d1"]][:3].assign(x=[1.0, 2.0, np.nan])
    got, rows = fit.predict_interval(new, "confidence"), matrix("x + d1", new)
    want = fit.estimate([f"Intercept + {x} * x + {d} * d1" for _, x, d in rows])
    assert_allclose(got[:2], want[["estimate", "std_error", "conf_low", "conf_high"]], rtol=1e-10)
    assert got.iloc[2].isna().all()


def test_intervals_that_are_refused_or_missing(data):
    fit = bh.ols("y ~ x | firm", data)
    assert fit.predict_interval({"x": [1.0], "firm": [99]}).isna().all(axis=None)
    assert not len(fit.predict_interval(data[:0]))
    for call, message in [
        (lambda: fit.predict_interval(data, kind="mean"), "kind must be"),
        (lambda: fit.predict_interval(data, level=95), "level must"),
        (lambda: fit.with_vcov("HC1").predict_interval(data), "not the absorbed effects"),
    ]:
        with pytest.raises(bh.BetahatError, match=message):
            call()


def test_an_array_without_axes_is_one_value(data):
    fit = bh.ols("y ~ x * z", data)
    assert fit.slopes("x", at={"z": np.array(2.0)}).estimate[0] == pytest.approx(fit.coef["x"] + 2 * fit.coef["x:z"])
