"""Taking singletons out of the sums gives the fit of the rows that are left, however large the singletons are."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import betahat as bh
from betahat.estimate import gathering

pytestmark = pytest.mark.filterwarnings("ignore:Dropped")


def with_singletons(seed, size):
    rng, n = np.random.default_rng(seed), 3000
    data = pd.DataFrame(dict(zip("xzuy", rng.normal(size=(4, n)), strict=True)))
    data = data.assign(unit=rng.integers(700, size=n), firm=rng.zipf(1.6, n) % 300, w=rng.uniform(1, 3, n))
    data.loc[rng.random(n) < 0.05, "z"] = np.nan
    data["only"] = data.unit.map(data.unit.value_counts()).eq(1) * data.x
    alone = data.only != 0
    data.loc[alone, ["x", "u", "w"][seed % 3]] *= size
    return data.assign(count=rng.integers(1, 3, n), pair=data.firm % 7, g=rng.choice(list("abc"), n))


@pytest.fixture
def subtracted(monkeypatch):
    """A record of whether each set of singletons was subtracted."""
    found, less = [], gathering.less_singletons
    monkeypatch.setattr(gathering, "less_singletons", lambda *args: found.append(less(*args)) or found[-1])
    return found


@pytest.mark.parametrize("size", [1, 1e9, 1e200])
@pytest.mark.parametrize("seed", range(6))
def test_the_fit_is_that_of_summing_again(seed, size, subtracted, monkeypatch, tmp_path):
    data = with_singletons(seed, min(size, 1e9) if seed % 3 else size)
    terms = ["x + exp(z)", "x + g + g:z + C(count):g"][seed % 2]
    formula = f"y ~ {terms} | {['unit + firm', 'unit + pair[u]', 'unit + firm^pair'][seed % 3]}"
    options = [{"weights": "count", "weight_kind": "frequency"}, {"weights": "w"}][seed % 3 == 2 or seed % 2]
    source = dd.from_pandas(data, npartitions=4) if seed > 3 else data
    fit = bh.ols(formula, source, cluster="firm", **options)
    assert size > 1 or subtracted[0] is not None
    monkeypatch.setattr(gathering, "less_singletons", lambda *args: None)
    again = bh.ols(formula, source, cluster="firm", **options)

    assert (fit.nobs, fit.df_resid, fit.notes) == (again.nobs, again.df_resid, again.notes)
    for name in "coef", "se", "residuals", "r2", "aic":
        assert np.asarray(getattr(fit, name)) == pytest.approx(
            np.asarray(getattr(again, name)), rel=1e-10, abs=1e-11, nan_ok=True
        )
    fit.save(tmp_path / "model", sums=True)
    assert np.asarray(bh.load(tmp_path / "model").coef) == pytest.approx(np.asarray(again.coef), rel=1e-12)


def test_a_regressor_that_only_singletons_have_is_dropped(subtracted):
    fit = bh.ols("y ~ x + only | unit + firm", with_singletons(0, 1), weights="w")
    assert np.isnan(fit.se.get("only", np.nan)) and subtracted == [None]


def test_a_level_that_only_singletons_have_is_no_level(subtracted):
    data = with_singletons(0, 1)
    data.loc[data.only > 0, "g"] = "A"
    assert list(bh.ols("y ~ x + g | unit + firm", data).coef) == ["x", "g[T.b]", "g[T.c]"] and subtracted == [None]
