"""An error is missing exactly when over a tenth of its classical variance is hidden; else it is the textbook one."""

import numpy as np
import pytest
from inference.textbook import Dense, panel, together
from numpy.testing import assert_allclose

import betahat as bh


def hidden(dense, cluster):
    """The covariance that the estimates take from errors which no residual of their own cluster shows."""
    values, vectors = np.linalg.eigh(dense.hat * together(dense.data[cluster]))
    loadings = dense.pinv @ vectors[:, values > 1 - 1e-9]
    return loadings @ loadings.T


def textbook(dense, vcov):
    if vcov in ("HC0", "HC1"):
        return dense.hc(int(vcov[2]))
    return dense.adjusted("state" if vcov.startswith("CR") else "row", {"2": 0.5, "3": 1.0}[vcov[2]])


@pytest.mark.parametrize("vcov", ["HC0", "HC1", "HC2", "HC3", "CR2", "CR3"])
@pytest.mark.parametrize("effects", [(), ("site",), ("firm", "year")], ids=str)
def test_combinations_on_either_side_of_a_tenth(vcov, effects):
    data, cluster = panel(len(effects)), "state" if vcov.startswith("CR") else "row"
    data["row"] = data.index
    data["own"] = data.z1 * (data[cluster] == 5)
    formula = "y ~ x + own" + " | " * bool(effects) + " + ".join(effects)
    fit = bh.ols(formula, data, weights="w", vcov=vcov, cluster=None if cluster == "row" else cluster)
    dense = Dense(data, "x + own", effects, "w")
    rows = np.zeros((40, dense.k))
    rows[:, -2], rows[:, -1] = 1.0, np.geomspace(1e-7, 10, 40)
    variance, unseen, classical = (
        np.einsum("ia,ab,ib->i", rows, each, rows)
        for each in (textbook(dense, vcov), hidden(dense, cluster), dense.pinv @ dense.pinv.T)
    )
    missing = unseen / classical > 0.1
    assert missing.any() and not missing.all()
    got = fit.estimate([f"x + {share:.17f} * own" for share in rows[:, -1]])["std_error"]
    assert_allclose(got, np.where(missing, np.nan, np.sqrt(variance)), rtol=1e-7)


def test_a_joint_test_is_missing_if_any_combination_that_it_tests_is(data):
    data["alone"] = (data.index == 5) * 1.0
    fit = bh.ols("y ~ x + alone", data, vcov="HC1")
    first, second = "x + 0.001 * alone", "x - 0.001 * alone"
    assert np.isfinite([fit.test(first).p_value, fit.test(second).p_value]).all()
    assert np.isnan(fit.test(f"{first}, {second}").statistic) and "tenth" in fit.test(f"{first}, {second}").note


@pytest.mark.parametrize(("levels", "is_missing"), [(3, True), (30, False)])
def test_an_average_over_levels_survives_one_level_with_a_single_row(levels, is_missing):
    g = np.append(np.arange(1, levels).repeat(3), 0)
    fit = bh.ols("y ~ 0 + C(g)", {"g": g, "y": np.random.default_rng(0).normal(size=len(g))}, vcov="HC2")
    assert np.isnan(fit.test(" + ".join(f"`{name}`" for name in fit.coef)).p_value) == is_missing


def test_notes_name_the_clusters_the_coefficients_and_a_remedy(data):
    data["a"], data["b"] = data.z1 * (data.state == 3), data.z2 * (data.state == 7)
    note = bh.ols("y ~ x + a + b", data, vcov="CR3", cluster="state").notes[0]
    assert (note.topic, note.names) == ("hidden_variance", ("a", "b"))
    assert ("state = 3, 7" in note or "state = 7, 3" in note) and "textbook=True" in note and "--textbook" in note.shell


@pytest.mark.parametrize("vcov", ["HC1", "HC3", "CR2", "CR3"])
def test_one_option_gives_the_textbook_number(data, vcov, tmp_path):
    data["row"], cluster = data.index, "state" if vcov.startswith("CR") else None
    data["own"] = data.z1 * (data[cluster or "row"] == 5)
    fit = bh.ols("y ~ x + own", data, vcov=vcov, cluster=cluster, textbook=True)
    assert_allclose(fit.vcov, textbook(Dense(data, "x + own"), vcov), rtol=1e-8)
    assert "own is too small" in fit.notes[0]
    fit.save(tmp_path / "model.json")
    assert str(bh.load(tmp_path / "model.json")) == str(fit)
