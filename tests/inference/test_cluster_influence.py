"""The coefficients without each cluster equal those of refits."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from inference.textbook import panel
from numpy.testing import assert_allclose

import betahat as bh
from betahat.errors import LimitError, OptionError
from betahat.inference import cluster_influence

pytestmark = pytest.mark.filterwarnings("ignore:Dropped")

MODELS = ["y ~ x + z + C(count){}", "y ~ z{} | x ~ z1 + z2"]
EFFECTS = ["", " | firm", " | firm + year", " | site + year", " | year", " | firm[w] + year", " | site + g[w]"]
WEIGHTS = [{}, {"weights": "w"}, {"weights": "count", "weight_kind": "frequency"}]


@pytest.mark.parametrize("absorbing", [0, 10**6], ids=["afresh", "by basis"])
@pytest.mark.parametrize("seed", range(14))
def test_the_coefficients_are_those_of_refits(seed, absorbing, monkeypatch):
    monkeypatch.setattr(cluster_influence, "_ABSORBING", absorbing)
    data, formula, options = panel(seed, 300), MODELS[seed % 2].format(EFFECTS[seed % 7]), WEIGHTS[seed % 3]
    source = dd.from_pandas(data, npartitions=3) if seed % 4 == 0 else data
    fit = bh.ols(formula, source, cluster="state", **options)

    found = fit.cluster_influence()

    assert list(found.columns) == ["state", "rows", "leverage", *fit.coef]
    assert list(found["state"]) == sorted(set(data.state)) and found["rows"].sum() == fit.nobs
    assert found["leverage"].sum() == pytest.approx(len(fit.coef))
    refits = [bh.ols(formula, data[data.state != state], **options).coef for state in found["state"]]
    assert_allclose(found[list(fit.coef)].to_numpy(), np.array(refits), rtol=1e-9, atol=1e-12)


def test_leverage_is_that_of_the_rows_and_the_jackknife_is_cr3(data):
    fit = bh.ols("y ~ x + z", data, weights="w")
    found = fit.cluster_influence("state^g")
    assert_allclose(found.leverage, fit.augment().leverage.groupby([data.state, data.g]).sum())
    changes = found[list(fit.coef)].to_numpy() - np.asarray(fit.coef)
    assert_allclose(changes.T @ changes, fit.with_vcov("CR3", cluster="state^g").vcov, rtol=1e-10)


@pytest.mark.parametrize("effects", ["", " | firm + year"])
def test_a_coefficient_that_goes_with_its_cluster_is_missing(data, effects):
    data["treated"] = (data.state == 3) * (data.year > 2004) * 1.0
    found = bh.ols(f"y ~ x + treated{effects}", data, cluster="state").cluster_influence().set_index("state")
    assert list(found.index[found.treated.isna()]) == [3]
    assert found.x[3] == pytest.approx(bh.ols(f"y ~ x{effects}", data[data.state != 3]).coef["x"], rel=1e-10)


def test_large_offsets_and_units_cost_no_digits(data):
    plain = bh.ols("y ~ x + year | firm + site", data, cluster="state").cluster_influence()
    moved = data.assign(y=data.y * 2.0**400, x=data.x * 2.0**-300, year=data.year + 10**9)
    found = bh.ols("y ~ x + year | firm + site", moved, cluster="state").cluster_influence()
    assert_allclose(found[["x", "year"]] / [2.0**700, 2.0**400], plain[["x", "year"]], rtol=1e-10)


def test_terms_keep_their_names(data):
    found = bh.ols("y ~ leverage + year", data.assign(leverage=data.x), cluster="year").cluster_influence()
    assert isinstance(found, pd.DataFrame)
    assert list(found.columns) == ["year_", "rows", "leverage_", "Intercept", "leverage", "year"]


def test_arrays_take_an_array_of_clusters(data):
    found = bh.ols_arrays(data[["x"]], data.y).cluster_influence(data.state.to_numpy())
    assert_allclose(found.to_numpy(), bh.ols("y ~ x", data).cluster_influence("state").to_numpy())


def test_refusals(data, monkeypatch):
    for options in {}, {"cluster": ["state", "year"]}:
        with pytest.raises(OptionError, match="one way of clustering"):
            bh.ols("y ~ x", data, **options).cluster_influence()
    monkeypatch.setattr(cluster_influence, "MAX_WORK", 1)
    with pytest.raises(LimitError, match="coarser clusters"):
        bh.ols("y ~ x | year", data, cluster="state").cluster_influence()
