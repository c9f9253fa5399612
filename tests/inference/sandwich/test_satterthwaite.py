"""CR2's degrees of freedom against dense formulas, with few coefficients and many, before and after saving."""

import numpy as np
import pytest
from inference.textbook import Dense, panel
from numpy.testing import assert_allclose

import betahat as bh
from betahat.inference.sandwich import satterthwaite
from betahat.models.saving.covariances import read_covariance, write_covariance

FEW, MANY = "x + z + g", "x + z + g + C(year) + C(site)"


def written(fit, rows):
    return [" + ".join(f"{c} * `{name}`" for c, name in zip(row, fit.coef, strict=True)) for row in rows]


def reloaded(fit, tmp_path):
    fit.save(tmp_path / "model.json")
    return bh.load(tmp_path / "model.json")


@pytest.mark.parametrize("terms", [FEW, MANY])
@pytest.mark.parametrize(("seed", "clusters"), list(enumerate([8, 20, 60, 110])))
def test_any_combination_and_joint_test(terms, seed, clusters):
    data, rng = panel(seed), np.random.default_rng(seed)
    data["c"] = rng.integers(0, clusters, len(data))
    data["z"] *= np.where(data.c == 0, 1, 10.0**-seed)  # one cluster carries ever more of it
    fit, dense = bh.ols(f"y ~ {terms}", data, weights="w", vcov="CR2", cluster="c"), Dense(data, terms, (), "w")
    rows = rng.integers(1, 9, (3, dense.k))
    assert_allclose(fit.tidy()["df"], dense.satterthwaite("c", np.eye(dense.k)), rtol=1e-7)
    assert_allclose(fit.estimate(written(fit, rows))["df"], dense.satterthwaite("c", rows), rtol=1e-7)
    assert fit.test(written(fit, rows)).df_denominator == pytest.approx(dense.wishart("c", rows), rel=1e-7)


@pytest.mark.parametrize("terms", [FEW, MANY])
def test_a_hidden_share_is_left_out_of_the_mean(data, terms):
    data["own"] = data.z1 * (data.firm == 3)
    terms += " + own"
    fit, dense = bh.ols(f"y ~ {terms}", data, vcov="CR2", cluster="firm"), Dense(data, terms)
    rows = np.eye(dense.k)[[list(fit.coef).index(name) for name in ("x", "z")]]
    assert_allclose(fit.estimate(["x", "z"])["df"], dense.satterthwaite("firm", rows), rtol=1e-9)
    assert fit.test("x, z").df_denominator == pytest.approx(dense.wishart("firm", rows), rel=1e-9)


@pytest.mark.parametrize("formula", [f"y ~ {MANY}", f"y ~ 0 + {MANY}", f"y ~ {MANY} | d1 ~ z1 + z2"])
def test_a_saved_model_of_many_coefficients_keeps_its_summary_and_guesses_nothing(data, formula, tmp_path):
    sizes = []
    for clusters in 50, 120:
        fit = bh.ols(formula, data.assign(c=data.index % clusters), vcov="CR2", cluster="c")
        loaded = reloaded(fit, tmp_path)
        sizes.append((tmp_path / "model.json").stat().st_size)
    assert sizes[1] < sizes[0] + 100
    assert str(loaded) == str(fit) and np.isfinite(loaded.f_p_value)
    assert loaded.test("x = 2").p_value == pytest.approx(fit.test("x = 2").p_value)
    test = loaded.test("x, z")
    assert test.statistic == fit.test("x, z").statistic and np.isnan(test.p_value) and "saved model" in test.note
    with pytest.warns(bh.BetahatWarning, match="saved model"):
        row = loaded.estimate("x - z").iloc[0]
    assert np.isfinite(row.std_error) and np.isnan(row.df) and np.isnan(row.p_value)


def test_a_joint_test_past_the_limit_has_no_p_value(data, monkeypatch):
    monkeypatch.setattr(satterthwaite, "MAX_WORK", 20)
    test = bh.ols(f"y ~ {MANY}", data, vcov="CR2", cluster="firm").test("x, z")
    assert np.isnan(test.p_value) and "CR3" in test.note


def test_estimates_past_the_limit_are_refused_but_never_the_coefficients(data, monkeypatch):
    monkeypatch.setattr(satterthwaite, "MAX_WORK", 20)
    fit = bh.ols(f"y ~ {MANY}", data, vcov="CR2", cluster="firm")
    assert fit.tidy().p_value.notna().any()
    with pytest.raises(bh.BetahatError, match=r"100 estimates.*CR3"):
        fit.slopes("x", at={"z": np.arange(100)})


def test_the_form_for_pickles_keeps_each_cluster(data):
    found = bh.ols(f"y ~ {MANY}", data, vcov="CR2", cluster="firm")._covariance
    directions = np.random.default_rng(0).normal(size=(3, found.root.shape[1]))
    again = read_covariance(write_covariance(found, everything=True))
    assert_allclose(again.degrees_of_freedom(directions), found.degrees_of_freedom(directions))


def test_format_1_with_many_coefficients_keeps_the_df_of_each(data):
    fit = bh.ols(f"y ~ {MANY}", data, vcov="CR2", cluster="firm")
    new = write_covariance(fit._covariance)
    old = {name: new[name] for name in ("description", "scale", "df", "root", "stages")} | {
        "kind": "CR2",
        "blind": None,
        "notes": ["With more than 24 coefficients, a test of several takes the fewest Satterthwaite degrees."],
        "satterthwaite": {"moments": None} | {name: new["satterthwaite"][name] for name in ("directions", "df")},
        "options": {"kind": "CR2", "clusters": ["firm"], "lags": None, "time": None, "panel": None},
    }
    found = read_covariance(old)
    assert_allclose(found.degrees_of_freedom(fit._solution.directions.high), fit.tidy()["df"])
    assert found.estimator == fit._covariance.estimator and not found.notes
