"""Frisch-Waugh-Lovell, against the regressions that it stands for."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from pytest import approx

import betahat as bh


def test_every_coefficient_is_the_slope_of_one_residual_on_another(model):
    fit, w = model.fit, model.w
    for k, term in enumerate(fit.coef):
        others = np.hstack([np.delete(model.X, k, axis=1), model.D])
        x, y = (each - others @ (model.pinv(others) @ each) for each in (model.X[:, k], model.y))
        partial = fit.partial(term)
        assert_allclose(partial.x_resid[model.used], x, atol=1e-9)
        assert_allclose(partial.y_resid[model.used], y, atol=1e-9)
        assert partial.coef == approx(slope := (w * x) @ y / ((w * x) @ x))
        assert partial.se == approx(np.sqrt(w @ (y - slope * x) ** 2 / fit.df_resid / (w @ x**2)))
        assert partial.partial_r2 == approx(((w * x) @ y) ** 2 / (w @ x**2) / (w @ y**2))


def test_the_residuals_have_the_input_s_rows(data):
    residuals = bh.ols("y ~ x + z", data).partial("z").x_resid
    assert residuals.index.equals(data.index)
    assert residuals.isna().equals(data.x.isna())


def test_the_change_from_the_marginal_slope_is_split_exactly(model):
    for k, term in enumerate(model.fit.coef):
        alone = term == "Intercept" or model.fit.formula == "y ~ 0 + x + z"
        short = np.column_stack([model.X[:, k], *([] if alone else [np.ones(len(model.y))])])
        partial = model.fit.partial(term)
        assert partial.marginal == approx((model.pinv(short) @ model.y)[0])
        assert partial.explained_by["contribution"].sum() == approx(partial.marginal - partial.coef, abs=1e-11)


def test_each_contribution_is_the_slope_of_that_term_s_part_of_the_fit(data):
    rows = data.dropna()
    fit = bh.ols("y ~ x + z + g | firm", rows)
    parts = {"z": fit.coef["z"] * rows.z, "g": sum(fit.coef[f"g[T.{k}]"] * (rows.g == k) for k in "bc")}
    parts["fixed effects"] = fit.fitted - fit.coef["x"] * rows.x - sum(parts.values())
    table = fit.partial("x").explained_by
    assert list(table.term) == list(parts)
    assert_allclose(table.contribution, [np.polyfit(rows.x, part, 1)[0] for part in parts.values()])
    assert table.share.sum() == approx(1)
    assert list(fit.partial("g[T.b]").explained_by.term) == ["x", "z", "g (other columns)", "fixed effects"]


def test_controls_that_change_nothing_have_no_shares():
    fit = bh.ols("y ~ a + b", {"a": [0, 0, 1, 1, 0, 0, 1, 1], "b": [0.1, 0.3] * 4, "y": np.cos(np.arange(8))})
    assert fit.partial("a").explained_by["share"][0] is None
    assert len(bh.ols("y ~ a", {"a": [1, 2, 4], "y": [1, 3, 2]}).partial("a").explained_by) == 0


@pytest.mark.parametrize(
    "options",
    [{"vcov": "HC1"}, {"vcov": "HC3"}, {"cluster": "firm"}, {"vcov": "CR2", "cluster": "firm"}],
    ids=str,
)
def test_the_error_is_the_full_model_s_under_any_covariance(options, data):
    fit = bh.ols("y ~ x + z | g", data, **options)
    assert fit.partial("x").se == fit.se["x"] != bh.ols("y ~ x + z | g", data).se["x"]


def test_the_residuals_alone_give_the_robust_error(data):
    partial = bh.ols("y ~ x + z + g", data.dropna(), vcov="HC0").partial("x")
    x, y = partial.x_resid, partial.y_resid
    assert partial.se == approx(np.linalg.norm(x * (y - partial.coef * x)) / (x @ x))


@pytest.mark.parametrize(("shift", "scale"), [(1e12, 1), (0, 1e-170), (0, 1e170)])
def test_origins_and_units_do_not_matter(shift, scale):
    k = np.arange(30.0)
    columns = {"x": k % 7, "z": k // 4, "y": k**2 % 11}
    plain = bh.ols("y ~ x + z", columns).partial("x")
    fit = bh.ols("y ~ x + z", {name: values * scale + shift for name, values in columns.items()})
    moved, intercept = fit.partial("x"), fit.partial("Intercept")
    assert (moved.marginal, moved.partial_r2) == approx((plain.marginal, plain.partial_r2), rel=1e-13)
    assert_allclose(moved.explained_by["contribution"], plain.explained_by["contribution"], rtol=1e-13)
    assert_allclose(np.array([moved.x_resid, moved.y_resid]) / scale, [plain.x_resid, plain.y_resid], atol=1e-13)
    assert intercept.marginal == approx(columns["y"].mean() * scale + shift, rel=1e-14, abs=0)
    assert intercept.explained_by["contribution"].sum() == approx(intercept.marginal - intercept.coef, rel=1e-13, abs=0)


def test_a_high_power_keeps_its_digits():
    x = np.linspace(-9, -3, 80)
    fit = bh.ols_arrays(x[:, None] ** np.arange(1, 11), np.cos(5 * x))
    partial = fit.partial("x4")
    assert partial.x_resid @ partial.y_resid / (partial.x_resid @ partial.x_resid) == approx(partial.coef, rel=1e-13)
    assert fit.sigma / np.linalg.norm(partial.x_resid) == approx(partial.se, rel=1e-13)


def test_a_term_that_has_nothing_left_to_explain_has_no_share_of_it():
    fit = bh.ols("y ~ x + z", {"x": [1, 2, 4, 8], "z": [1, 0, 0, 3], "y": [0.1, 0.2, 0.4, 0.8]})
    assert fit.partial("x").partial_r2 == approx(1)
    assert np.isnan(fit.partial("z").partial_r2)


def test_it_prints_and_draws(data, drawing):
    partial = bh.ols("y ~ x + z + h", data).partial("h")
    assert "Partial regression of y on h[T.v]" in repr(partial)
    axes = partial.plot().axes[0]
    (x0, y0), (x1, y1) = axes.lines[0].get_xydata()
    assert (y1 - y0) / (x1 - x0) == approx(partial.coef)
    assert len(axes.collections[0].get_offsets()) == 158


@pytest.mark.filterwarnings("ignore::betahat.BetahatWarning")
@pytest.mark.parametrize(
    ("formula", "term", "message"),
    [
        ("y ~ x + g", "g", r"2 coefficients.*'g\[T.b\]'"),
        ("y ~ z + twice", "twice", "dropped as collinear"),
        ("y ~ instrument", "instrumnet", "Did you mean 'instrument'"),
        ("y ~ x", 1, "no coefficient 1"),
        ("y ~ z | x ~ instrument", "x", "two-stage"),
    ],
)
def test_refusals(formula, term, message, data):
    with pytest.raises(bh.BetahatError, match=message):
        bh.ols(formula, data).partial(term)


def test_a_first_stage_has_its_own_partial_regression(data):
    stage = bh.ols("y ~ z | g | x ~ instrument", data).first_stages["x"].partial("instrument")
    direct = bh.ols("x ~ z + instrument | g", data).partial("instrument")
    assert (stage.coef, stage.marginal, stage.partial_r2) == approx((direct.coef, direct.marginal, direct.partial_r2))
    assert_allclose(stage.y_resid, direct.y_resid)
