"""The absorbed effects: they rebuild the fit, under the normalisation that is stated."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

import betahat as bh


def in_rows(fit, rows):
    """Return each fixed effect's value in each row."""
    return [
        rows.merge(table, how="left", on=name.split("^")).effect.to_numpy()
        for name, table in fit.fixed_effects().items()
    ]


@pytest.mark.parametrize("model", ["one effect", "two effects", "three effects"], indirect=True)
def test_slopes_and_effects_add_up_to_the_fit_and_later_factors_average_zero(model):
    fit, effects = model.fit, in_rows(model.fit, model.rows)
    assert_allclose(model.X @ np.asarray(fit.coef) + sum(effects), fit.fitted[model.used], atol=1e-9)
    for name, effect in zip(model.effects[1:], effects[1:], strict=True):
        linked = (model.rows.firm >= 10) & (name == "worker")
        assert_allclose(np.bincount(linked, model.w * effect), 0, atol=1e-9)
        assert name in fit.fixed_effects().normalisation


def test_one_factor_s_effects_are_its_dummies_coefficients(data):
    table = bh.ols("y ~ x | firm", data).fixed_effects()["firm"]
    assert list(table.firm) == sorted(set(data.firm))
    assert_allclose(table.effect, np.asarray(bh.ols("y ~ 0 + C(firm) + x", data).coef)[:-1])
    assert not table.component.any()


def test_components_join_the_levels_that_rows_link(data):
    effects = bh.ols("y ~ x | firm + worker", data[data.worker != 0]).fixed_effects()
    firms, workers = effects["firm"], effects["worker"]
    assert list(firms.component) == list(firms.firm < 10)  # the larger half comes first
    assert list(workers.component) == list(workers.worker < 100)
    assert 999 not in set(workers.worker)


@pytest.mark.parametrize(
    ("formula", "slopes"),
    [
        ("y ~ x + offset(z) | g^h + firm", lambda b, rows: b["x"] * rows.x + rows.z),
        ("y ~ z | firm + h | x ~ instrument", lambda b, rows: b["x"] * rows.x + b["z"] * rows.z),
        ("y ~ x | g^h + g^firm + h^firm", lambda b, rows: b["x"] * rows.x),
        ("y ~ 1 | g + h", lambda b, rows: 0),
    ],
)
def test_offsets_instruments_and_combined_factors(formula, slopes, data):
    fit = bh.ols(formula, data)
    used = fit.fitted.notna()
    assert_allclose(slopes(fit.coef, data[used]) + sum(in_rows(fit, data[used])), fit.fitted[used], atol=1e-9)


@pytest.mark.parametrize(("shift", "scale"), [(1e10, 1), (0, 1e-170), (0, 1e170)])
def test_effects_are_in_the_data_s_units(shift, scale, data):
    rows = data.dropna().assign(x=lambda d: d.x * scale + shift, y=lambda d: d.y * scale - shift)
    fit = bh.ols("y ~ x | g + h", rows)
    assert_allclose(fit.coef["x"] * rows.x + sum(in_rows(fit, rows)), fit.fitted, rtol=1e-14, atol=1e-12 * scale)


def test_levels_are_in_order_and_keep_their_names():
    frame = pl.DataFrame({"effect": list("bbaabb"), "t": [10, 10, 9, 9, 9, 9], "y": [1.0, 2, 3, 4, 5, 6]})
    effects = bh.ols("y ~ 1 | effect^t", frame).fixed_effects()
    assert effects["effect^t"].columns == ["effect", "t", "effect_", "component"]
    assert effects["effect^t"].rows() == [("a", 9, 3.5, 0), ("b", 9, 5.5, 0), ("b", 10, 1.5, 0)]
    assert "3 levels" in repr(effects)
    assert "own intercept" in repr(effects)


def test_refusals(data):
    with pytest.raises(bh.BetahatError, match="no fixed effects"):
        bh.ols("y ~ x", data).fixed_effects()
    with pytest.raises(KeyError, match="Did you mean 'firm'"):
        bh.ols("y ~ x | firm", data).fixed_effects()["frim"]


def test_a_fractional_level_is_printed_in_full():
    fit = bh.ols("y ~ 1 | quarter", {"y": [1.0, 2.0, 4.0, 7.0], "quarter": [2001.25, 2001.25, 2001.75, 2001.75]})
    assert "2001.25" in repr(fit.fixed_effects())
