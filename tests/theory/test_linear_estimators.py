"""Exact risk, Gauss-Markov, and the simulation that must agree with both."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pytest import approx

import betahat as bh
from betahat.theory import gauss_markov, one_at_a_time, risk, simulate

X = np.column_stack([np.ones(40), np.random.default_rng(0).lognormal(size=(40, 2))])
BETA, OLS = np.array([1.0, -0.5, 0.2]), np.linalg.pinv(X)
RIDGE = np.linalg.solve(X.T @ X + 4 * np.eye(3), X.T)
HALF = np.hstack([np.linalg.pinv(X[:20]), np.zeros((3, 20))])


def test_the_risk_of_least_squares_is_its_variance():
    fit = bh.ols_arrays(X[:, 1:], np.cos(np.arange(40)))
    for A in (OLS, OLS.tolist(), "ols", fit.pinv):
        found = risk(A, X, fit.coef, fit.sigma)
        assert_allclose(found.bias, 0, atol=1e-14)
        assert_allclose(found.covariance, fit.vcov)
        assert found.mse == approx(np.trace(fit.vcov))


def test_the_risk_of_a_shrunken_mean():
    found = risk(np.full(10, 0.8 / 10), np.ones(10), [3], 2)
    assert (found.squared_bias, found.variance, found.mse) == approx((0.36, 0.256, 0.616))
    assert found.tidy().row(0)[1:] == approx((-0.6, 0.256, 0.616))


def test_ridge_trades_bias_for_variance():
    ridge, ols = risk(RIDGE, X, BETA, 3), risk(OLS, X, BETA, 3)
    assert_allclose(ridge.bias, -4 * np.linalg.solve(X.T @ X + 4 * np.eye(3), BETA))
    assert ridge.variance < ridge.mse < ols.mse
    assert ridge.tidy()["mse"].sum() == approx(ridge.mse)


def test_labelled_coefficients_go_by_name():
    frame = pd.DataFrame(X, columns=["one", "a", "b"])
    table = risk(RIDGE, frame, {"b": 0.2, "a": -0.5, "one": 1}).tidy()
    assert list(table.term) == ["one", "a", "b"]
    assert_allclose(table.bias, risk(RIDGE, X, BETA).bias)


@pytest.mark.parametrize("seed", range(5))
def test_every_other_unbiased_estimator_varies_more(seed):
    A = OLS + np.random.default_rng(seed).normal(size=(3, 40)) @ (np.eye(40) - X @ OLS) * 10.0**-seed
    found = gauss_markov(A, X, 2)
    assert found.unbiased
    assert not found.is_ols
    assert_allclose(found.excess, 4 * (A @ A.T - np.linalg.inv(X.T @ X)), atol=1e-12)
    assert_allclose(found.covariance, found.ols_covariance + found.excess)
    assert np.linalg.eigvalsh(found.excess).min() > 0


@pytest.mark.parametrize("units", [1, [1e-9, 1, 1e9]])
def test_the_verdict_does_not_depend_on_units(units):
    found = [gauss_markov((A.T / units).T, X * units) for A in (OLS, HALF, RIDGE, OLS * (1 + 1e-6))]
    assert [(each.unbiased, each.is_ols) for each in found] == [(True, True), (True, False), *[(False, False)] * 2]
    assert_allclose(found[0].excess.diagonal() / found[0].ols_covariance.diagonal(), 0, atol=1e-26)
    assert "biased. The theorem" in repr(found[2])


def test_least_squares_is_unbiased_on_an_ill_conditioned_design():
    powers = np.linspace(-9, -3, 30)[:, None] ** np.arange(11)
    assert gauss_markov("ols", powers).is_ols
    assert not gauss_markov(0.99 * bh.ols_arrays(powers, np.arange(30), intercept=False).pinv, powers).unbiased


@pytest.mark.parametrize("errors", ["normal", "t", "heteroskedastic", lambda rng, shape: rng.choice([-1, 1], shape)])
def test_simulation_finds_the_exact_risk_within_its_stated_errors(errors):
    estimators = {"ols": OLS, "ridge": RIDGE, "half": HALF}
    found = simulate(estimators, X, BETA, 2, errors=errors, df=9, replications=30_000)
    exact = [risk(A, X, BETA, found.sigma) for A in estimators.values()]
    table, totals = found.tidy(), found.glance()
    for name in ("bias", "variance", "mse"):
        expected = np.concatenate([each.tidy()[name] for each in exact])
        assert ((table[name] - expected).abs() < 4 * table[f"{name}_se"]).all()
    assert ((totals["mse"] - np.array([each.mse for each in exact])).abs() < 4 * totals["mse_se"]).all()
    assert np.mean(found.sigma**2) == approx(4)
    assert (np.ptp(found.sigma) > 0) == (errors == "heteroskedastic")


def test_the_running_sums_are_those_of_the_draws():
    found = simulate({"far": lambda X, Y: OLS @ Y + 1e6}, X, BETA, replications=9_000)
    misses, table = found.draws["far"] - BETA, found.tidy()
    for name, values in {"bias": misses, "variance": (misses - misses.mean(axis=0)) ** 2, "mse": misses**2}.items():
        assert_allclose(table[name], values.mean(axis=0), rtol=1e-9)
        assert_allclose(table[f"{name}_se"], values.std(axis=0, ddof=1) / np.sqrt(9_000), rtol=1e-7)
    assert found.glance()["mse_se"][0] == approx((misses**2).sum(axis=1).std(ddof=1) / np.sqrt(9_000))


def test_the_median_beats_the_mean_only_under_heavy_tails():
    estimators = {"mean": "ols", "median": lambda X, Y: np.median(Y, axis=0)}
    normal, heavy = (simulate(estimators, np.ones(41), [5], errors=kind, df=3).glance() for kind in ("normal", "t"))
    assert normal["mse"][1] / normal["mse"][0] == approx(np.pi / 2, rel=0.05)
    assert heavy["mse"][1] < 0.8 * heavy["mse"][0]


def test_a_seed_fixes_the_samples_whatever_the_estimators_and_their_number():
    singly = one_at_a_time(lambda X, y: np.linalg.lstsq(X, y)[0])
    few = simulate({"a": singly}, X, BETA, replications=3, seed=4).draws["a"]
    assert_allclose(few, simulate("ols", X, BETA, seed=4).draws["ols"][:3])
    assert not np.allclose(few, simulate("ols", X, BETA, seed=5).draws["ols"][:3])


def test_memory_does_not_grow_with_the_replications():
    tracemalloc.start()
    found = simulate(OLS, X, BETA, replications=300_000)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10e6  # the samples alone are 96 MB
    assert found.draws["estimator"].shape == (10_000, 3)


def test_they_print_and_draw(drawing):
    found = simulate({"ols": "ols", "ridge": RIDGE}, X, BETA, replications=500)
    assert "500 samples of 40 rows" in repr(found)
    assert "squared bias" in repr(risk(RIDGE, X, BETA))
    shapes, totals = found.plot("x1").axes
    assert shapes.lines[0].get_xdata()[0] == BETA[1]
    assert sum(bar.get_width() for bar in totals.patches) == approx(found.glance()["mse"].sum())


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda: risk(OLS.T, X, BETA), r"shape \(3, 40\)"),
        (lambda: risk(OLS, X, BETA[:2]), "3 are needed"),
        (lambda: risk(OLS, pd.DataFrame(X, columns=list("abc")), {"a": 1, "b": 2, "d": 3}), "labelled"),
        (lambda: risk(OLS, X, BETA, -1), "cannot be negative"),
        (lambda: risk(OLS, X, BETA, [1, 2]), "each of the 40 rows"),
        (lambda: risk(OLS, X * np.nan, BETA), "X has missing"),
        (lambda: risk("lasso", X, BETA), "numbers only"),
        (lambda: risk(OLS, [], BETA), "X needs a row"),
        (lambda: gauss_markov(OLS, X[:, [0, 1, 1]]), "'x2' of X is a linear combination"),
        (lambda: gauss_markov(OLS, X, X[:, 1]), "equal variance"),
        (lambda: simulate({}, X, BETA), "no estimators"),
        (lambda: simulate(lambda X, Y: (OLS @ Y).T, X, BETA, replications=3), "one_at_a_time"),
        (lambda: simulate(lambda X, Y: OLS @ Y * np.nan, X, BETA), "missing or infinite"),
        (lambda: simulate("ols", X, BETA, errors="heteroscedastic"), "Did you mean"),
        (lambda: simulate("ols", X, BETA, errors="t", df=2), "above 2"),
        (lambda: simulate("ols", X, BETA, errors=lambda rng, shape: rng.normal(size=40)), "asked for shape"),
        (lambda: simulate("ols", X, BETA, replications=1), "2 or more"),
        (lambda: simulate("ols", X, BETA, replications=9).plot("b"), "no coefficient 'b'"),
    ],
)
def test_refusals(use, message):
    with pytest.raises(bh.BetahatError, match=message):
        use()
