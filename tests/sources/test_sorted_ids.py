"""A batch of sorted ids sums only a stretch of the levels, which changes no result."""

import pickle

import numpy as np
import polars as pl
import pytest

import betahat as bh
from betahat.sources import labels

pytestmark = pytest.mark.filterwarnings("ignore:Dropped")


@pytest.mark.parametrize("threads", [2, 16])
@pytest.mark.parametrize("effects", ["unit", "unit + year", "unit[year] + year"])
def test_the_fit_is_that_with_whole_tables(effects, threads, monkeypatch, tmp_path):
    monkeypatch.setenv("BETAHAT_THREADS", str(threads))
    rng, n = np.random.default_rng(threads), 150_000
    unit = np.sort(rng.integers(18_000, size=n))
    unit[rng.integers(n, size=2)] = rng.integers(18_000, size=2)  # so that some stretches overlap
    columns = dict(zip("yabcde", rng.normal(size=(6, n)), strict=True), unit=unit, year=rng.integers(9, size=n))
    data = pl.DataFrame(columns).with_columns(pl.when(pl.col("b") < 2).then("a"))

    def fitted():
        return bh.ols(f"y ~ a + b + c + d + e | {effects}", data, cluster=["unit", "year"][: 1 + (threads == 2)])

    fit = fitted()
    monkeypatch.setattr(labels, "_MANY_LEVELS", n)
    whole = fitted()
    fit.save(tmp_path / "model", sums=True)
    for each in fit, pickle.loads(pickle.dumps(fit)), bh.load(tmp_path / "model"):
        assert (each.nobs, each.df_resid) == (whole.nobs, whole.df_resid)
        assert np.array([each.coef, each.se]) == pytest.approx(np.array([whole.coef, whole.se]), rel=1e-11)
    assert fit.notes == whole.notes
