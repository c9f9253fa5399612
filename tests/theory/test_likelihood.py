"""The normal likelihood and its derivatives, and the two ways up it."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from pytest import approx
from scipy import stats

import betahat as bh
from betahat.errors import ConvergenceError
from betahat.theory import Likelihood, mle

PENGUINS = "body_mass_g ~ bill_length_mm + bill_depth_mm + flipper_length_mm + species + sex + year"


def test_the_likelihood_is_the_sum_of_normal_densities(model):
    coef = np.asarray(model.fit.coef) + 0.1
    errors = model.y - model.X @ coef
    errors -= model.D @ (model.pinv(model.D) @ errors)
    repeats, precisions = (model.w, 1) if "weight_kind" in model.options else (1, model.w)
    expected = np.sum(repeats * stats.norm.logpdf(errors, scale=np.sqrt(3 / precisions)))
    assert Likelihood(model.fit).loglik(coef, 3) == approx(expected, rel=1e-10)


def test_score_and_observed_information_are_its_derivatives(model):
    likelihood, at = Likelihood(model.fit), np.append(np.asarray(model.fit.coef) + 0.1, 3)

    def derivative(function):
        ends = [[function(p[:-1], p[-1]) for p in at + sign * 1e-5 * np.eye(len(at))] for sign in (1, -1)]
        return np.subtract(*ends) / 2e-5

    assert_allclose(likelihood.score(at[:-1], 3), derivative(likelihood.loglik), rtol=1e-6, atol=1e-6)
    assert_allclose(likelihood.information(at[:-1], 3, observed=True), -derivative(likelihood.score), atol=1e-5)


def test_at_least_squares_the_score_is_zero_and_the_information_gives_the_covariance(model):
    fit, likelihood = model.fit, Likelihood(model.fit)
    variance = fit.sigma**2 * fit.df_resid / fit.nobs
    information = likelihood.information(fit.coef, variance)
    assert likelihood.loglik(fit.coef, variance) == approx(fit.loglik, rel=1e-13)
    assert_allclose(likelihood.score(fit.coef, variance), 0, atol=1e-10)
    assert_allclose(information, likelihood.information(fit.coef, variance, observed=True), atol=1e-10)
    assert_allclose(np.linalg.inv(information)[:-1, :-1], fit.vcov * fit.df_resid / fit.nobs, atol=1e-12)


@pytest.mark.parametrize(("shift", "scale"), [(1e9, 1), (0, 2.0**300)])
def test_the_derivatives_are_in_the_data_s_units(shift, scale):
    X, y = np.column_stack([np.ones(30), np.arange(30) % 7 * scale + shift]), np.arange(30.0) ** 2 % 11 + shift
    likelihood, coef = Likelihood(bh.ols_arrays(X[:, 1], y)), np.array([1, 1 / scale])
    assert_allclose(likelihood.score(coef, 2)[:2], X.T @ (y - X @ coef) / 2)
    assert_allclose(likelihood.information(coef, 2)[:2, :2], X.T @ X / 2)


@pytest.mark.filterwarnings("ignore::betahat.BetahatWarning")
@pytest.mark.parametrize("method", ["newton", "gradient"])
def test_both_methods_climb_to_least_squares(method, model, data):
    fit, found = model.fit, mle(model.fit.formula, data, method, **model.options)
    assert_allclose(np.asarray(found.coef), np.asarray(fit.coef), atol=1e-9)
    assert (found.loglik, found.unbiased_variance) == approx((fit.loglik, fit.sigma**2), rel=1e-13)
    assert found.variance == approx(model.w @ fit.residuals[model.used] ** 2 / fit.nobs)
    assert (found.iterations == 1) == (method == "newton")
    assert not found.path[list(fit.coef)].iloc[0].any()
    assert (np.diff(found.path.loglik) >= 0).all()


@pytest.mark.parametrize(
    "formula",
    [PENGUINS, "body_mass_g ~ flipper_length_mm * species + bill_length_mm^2 + bill_length_mm", "year ~ body_mass_g"],
)
def test_the_gradient_converges_on_unscaled_data(formula):
    found, fit = mle(formula, bh.example_path(), method="gradient"), bh.ols(formula, bh.example_path())
    assert_allclose(np.asarray(found.coef), np.asarray(fit.coef), rtol=1e-8)


def test_on_an_ill_conditioned_design_newton_arrives_and_the_gradient_says_that_it_did_not():
    x = np.linspace(-9, -3, 80)
    data = {"y": np.cos(5 * x)} | {f"x{k}": x**k for k in range(1, 11)}
    assert_allclose(np.asarray(mle("y ~ .", data).coef), np.asarray(bh.ols("y ~ .", data).coef), rtol=1e-11)
    with pytest.raises(ConvergenceError, match="did not converge in 300 steps"):
        mle("y ~ .", data, "gradient", max_steps=300)


@pytest.mark.parametrize("method", ["newton", "gradient"])
@pytest.mark.parametrize(("shift", "scale"), [(1e12, 1), (0, 1e-170), (0, 1e170)])
def test_origins_and_units_do_not_matter(shift, scale, method):
    k = np.arange(30.0)
    data = {name: values * scale + shift for name, values in {"x": k % 7, "z": k // 4, "y": k**2 % 11}.items()}
    found, fit = mle("y ~ x + z", data, method), bh.ols("y ~ x + z", data)
    assert_allclose([*found.coef.values(), found.loglik], [*fit.coef.values(), fit.loglik], rtol=1e-8)


def test_it_starts_where_it_is_told_to_and_prints_and_draws(data, drawing):
    found = mle("y ~ x + step", data.assign(step=data.z), start={"x": 5, "step": 7, "Intercept": -30})
    assert list(found.path.columns) == ["step_", "loglik", "variance", "Intercept", "x", "step"]
    assert list(found.path.iloc[0, 3:]) == [-30, 5, 7]
    assert found.path.loglik[0] == approx(found.likelihood([-30, 5, 7], found.path.variance[0]))
    assert "1 step of Newton" in repr(found)
    assert_allclose(found.plot().axes[0].lines[0].get_ydata(), found.loglik - found.path.loglik)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ x", {"method": "bfgs"}, "'newton' or 'gradient'"),
        ("y ~ x", {"start": [1]}, "2 are needed"),
        ("y ~ x", {"start": {"Intercept": 1, "z": 2}}, "labelled"),
        ("y ~ x", {"start": [1e300, 1e300]}, "out of range"),
        ("y ~ x", {"tolerance": 0}, "positive"),
        ("y ~ x", {"max_steps": -1}, "whole number"),
        ("twice ~ z", {}, "perfect"),
        ("y ~ z | x ~ instrument", {}, "Two-stage"),
    ],
)
def test_refusals(formula, options, message, data):
    with pytest.raises(bh.BetahatError, match=message):
        mle(formula, data, **options)


def test_a_variance_must_be_positive(data):
    with pytest.raises(bh.BetahatError, match="positive number"):
        Likelihood(bh.ols("y ~ x", data)).score([0, 0], 0)
