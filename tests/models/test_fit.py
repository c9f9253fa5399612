"""A fit's numbers against statsmodels and formulaic, and the same answer through every door."""

import math
import warnings
from concurrent.futures import ThreadPoolExecutor

import formulaic
import mpmath
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

import betahat as bh


@pytest.fixture(scope="module")
def data():
    rng, n = np.random.default_rng(0), 400
    frame = pd.DataFrame({"x": rng.normal(size=n), "z": rng.uniform(1, 3, n), "k": rng.integers(0, 3, n)})
    frame["g"], frame["h"] = rng.choice(list("bca"), n), rng.choice(["u", "v"], n)
    frame["w"], frame["counts"] = rng.uniform(0.2, 2, n), rng.integers(0, 4, n)
    frame["y"] = 1 + frame.x - frame.z + (frame.g == "b") + rng.normal(size=n)
    return frame


FACTORS = [
    *("x", "np.log(z)", "g", "h", "C(k)", "I(w ** 2)", "scale(z)", "poly(w, 2)", "center(x)", "C(x > 0)"),
    *("bs(z, df=5)", "bs(w, knots=[1], degree=2, include_intercept=True)", "poly(z, 2, raw=True)"),
]


@pytest.mark.parametrize("seed", range(40))
def test_random_formulas_give_formulaic_s_columns_and_fit(data, seed):
    rng = np.random.default_rng(seed)
    terms = [rng.choice([":", "*"]).join(rng.choice(FACTORS, rng.integers(1, 3), replace=False)) for _ in range(3)]
    formula = f"y ~ {rng.choice(['0', '1'])} + {' + '.join(terms)}"
    X = formulaic.model_matrix(formula, data).rhs

    with warnings.catch_warnings(action="ignore", category=bh.BetahatWarning):
        fit = bh.ols(formula, data, weights="w")

    assert list(fit.coef) == [name for name in X.columns if name not in fit.dropped]
    assert len(fit.coef) + len(fit.dropped) == X.shape[1]
    assert len(fit.coef) == np.linalg.matrix_rank(X.to_numpy(float))
    peer = sm.WLS(data.y, X[list(fit.coef)].astype(float), weights=data.w).fit(method="qr")
    assert_allclose(
        (np.asarray(fit.coef) - peer.params) / peer.bse, 0, atol=1e-13 * peer.condition_number
    )  # the peer's error
    assert_allclose(fit.predict(data), peer.fittedvalues, atol=1e-13 * peer.condition_number)
    assert fit.r2 == pytest.approx(peer.rsquared)


@pytest.mark.parametrize("formula", ["y ~ x + z + g", "y ~ 0 + x + z", "y ~ 0 + g + x"])
def test_statistics_match_statsmodels(data, formula):
    fit, peer = bh.ols(formula, data, weights="w"), sm.WLS.from_formula(formula, data, weights=data.w).fit()
    tidy, order = fit.tidy(level=0.9), list(fit.coef)

    assert_allclose(tidy[["conf_low", "conf_high"]], peer.conf_int(0.1).loc[order], rtol=1e-10)
    assert_allclose(np.asarray(fit.t), peer.tvalues[order], rtol=1e-10)
    assert_allclose(np.asarray(fit.p), peer.pvalues[order], rtol=1e-9)
    assert_allclose(fit.vcov, peer.cov_params().loc[order, order], rtol=1e-9)
    assert_allclose([fit.r2, fit.adj_r2, fit.loglik], [peer.rsquared, peer.rsquared_adj, peer.llf], rtol=1e-11)
    # The variance counts as a parameter, as in R.
    assert_allclose([fit.aic, fit.bic], [peer.aic + 2, peer.bic + math.log(400)], rtol=1e-11)
    assert fit.glance()["sigma"].item() == pytest.approx(math.sqrt(peer.scale))


def test_p_values_are_right_far_into_the_tail():
    x, noise = np.random.default_rng(0).normal(size=(2, 200))
    fit = bh.ols("y ~ x", {"x": x, "y": 20 * x + noise})

    tail = mpmath.betainc(99, 0.5, 0, 198 / (198 + mpmath.mpf(fit.t["x"]) ** 2), regularized=True)
    assert 0 < fit.p["x"] < 1e-240
    assert fit.p["x"] == pytest.approx(float(tail), rel=1e-10, abs=0)


def test_frequency_weights_are_repeated_rows(data):
    formula = "y ~ poly(x, 2) + scale(w) + bs(z, df=5) + g"

    fit = bh.ols(formula, data, weights="counts", weight_kind="frequency")

    repeated = bh.ols(formula, data.loc[data.index.repeat(data.counts)])
    pd.testing.assert_frame_equal(fit.tidy(), repeated.tidy(), rtol=1e-12)
    pd.testing.assert_frame_equal(fit.glance(), repeated.glance(), rtol=1e-12)


def test_an_offset_is_taken_from_the_response_and_added_to_predictions(data):
    fit, net = bh.ols("y ~ x + offset(log(z))", data), bh.ols("I(y - log(z)) ~ x", data)

    assert dict(fit.coef) == dict(net.coef)
    assert_allclose(fit.predict(data.drop(columns="y")), net.fitted + np.log(data.z), atol=1e-14)
    assert_allclose(fit.fitted + fit.residuals, data.y, atol=1e-14)


@pytest.mark.parametrize(
    "door",
    [
        pl.from_pandas,
        pa.table,
        lambda frame: pa.RecordBatch.from_pandas(frame),
        lambda frame: pl.from_pandas(frame).lazy(),
        lambda frame: pl.concat(pl.from_pandas(frame).iter_slices(7), rechunk=False),
        lambda frame: frame.to_dict("list"),
        lambda frame: frame.astype(object),
        lambda frame: frame.convert_dtypes(),
        lambda frame: frame.convert_dtypes(dtype_backend="pyarrow"),
        lambda frame: frame.astype({"g": "category"}).set_index(frame.k.to_numpy()),
    ],
)
def test_every_kind_of_table_gives_the_same_fit(data, door):
    holed = data.assign(x=data.x.mask(data.index % 50 == 0), g=data.g.mask(data.index % 70 == 1))
    want, fit = (bh.ols("y ~ x * g + C(k)", each) for each in (holed, door(holed)))

    assert fit.coef == pytest.approx(dict(want.coef), rel=1e-14)
    assert_allclose(fit.residuals, want.residuals, atol=1e-14)
    assert fit.notes == ["Dropped 14 of 400 rows for missing values (x: 8, g: 6)."]


@pytest.mark.parametrize("convert", [np.ascontiguousarray, np.asfortranarray, np.ndarray.tolist, pd.DataFrame])
def test_arrays_in_any_order(data, convert):
    X = data[["x", "z"]].to_numpy()
    want = bh.ols("y ~ x + z", data, weights="w")

    fit = bh.ols_arrays(convert(X), data.y.to_numpy()[:, None], weights=data.w)

    assert list(fit.coef) == ["Intercept", "x0", "x1"]
    assert_allclose(np.asarray(fit.se), np.asarray(want.se), rtol=1e-14)
    assert_allclose(fit.predict(convert(X[:5])), want.fitted[:5], rtol=1e-14)


def test_arrays_keep_their_names_even_y(data):
    fit = bh.ols_arrays(data[["y", "z"]], data.x, intercept=False)

    assert dict(fit.coef) == dict(bh.ols("x ~ 0 + y + z", data).coef)


def test_pandas_results_keep_the_index_and_others_are_polars(data):
    indexed = data.set_index("g", drop=False)

    assert bh.ols("y ~ x", indexed).residuals.index.equals(indexed.index)
    assert isinstance(bh.ols("y ~ x", indexed).tidy(), pd.DataFrame)
    assert isinstance(bh.ols("y ~ x", indexed.to_dict("list")).tidy(), pl.DataFrame)


def test_fits_from_several_threads_at_once(data):
    tall = pl.concat([pl.from_pandas(data)] * 150)
    formulas = ["y ~ x + g", "y ~ poly(z, 2)", "y ~ x | k + h"] * 4

    with ThreadPoolExecutor(6) as pool:
        together = list(pool.map(lambda formula: dict(bh.ols(formula, tall).se), formulas))

    assert together == [dict(bh.ols(formula, tall).se) for formula in formulas]
