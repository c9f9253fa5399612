"""What a frame in memory saves on, by sharing and putting off work, changes no result."""

import pickle

import numpy as np
import polars as pl
import pytest

import betahat as bh
from betahat.sources.base import Request
from betahat.sources.dispatch import source_of

FORMULA = "y ~ x + C(c) + C(c):x | unit + a^b"


def panel(seed, rows=40_000):
    rng = np.random.default_rng(seed)
    sizes = {"c": 4, "unit": rows // 6, "a": 9, "b": 7, "g": 60}
    frame = pl.DataFrame({name: rng.integers(size, size=rows) for name, size in sizes.items()})
    frame = frame.with_columns(x=rng.normal(size=rows), y=rng.normal(size=rows), w=rng.uniform(1, 2, rows))
    return frame.with_columns(pl.when(pl.Series(rng.random(rows) > 0.01)).then(name).alias(name) for name in "axg")


def estimates(fit):
    return fit.tidy().select("estimate", "std_error").to_numpy()


@pytest.mark.parametrize("threads", ["1", "2", "64"])
@pytest.mark.parametrize("weights", [None, "w"])
def test_a_frame_gives_what_a_file_does(tmp_path, monkeypatch, threads, weights):
    monkeypatch.setenv("BETAHAT_THREADS", threads)
    frame = panel(int(threads))
    frame.write_parquet(tmp_path / "rows.parquet")
    fit, wanted = (bh.ols(FORMULA, data, weights=weights, cluster="g") for data in (frame, tmp_path / "rows.parquet"))
    assert fit.nobs == wanted.nobs
    np.testing.assert_allclose(estimates(fit), estimates(wanted), rtol=1e-11)


def test_sums_that_were_put_off_can_be_updated_and_pickled_after_the_data_change():
    frame = panel(0, 4_000).drop_nulls().with_columns(unit=pl.col("unit") % 200)
    first = {name: frame[name][:3_000].to_numpy().copy() for name in frame.columns}
    fit = bh.ols("y ~ C(c):x | unit", first)
    first["x"][:] = 0
    wanted = estimates(bh.ols("y ~ C(c):x | unit", frame))
    for each in (fit, pickle.loads(pickle.dumps(fit))):
        np.testing.assert_allclose(estimates(each.update(frame[3_000:])), wanted, rtol=1e-12)


def test_many_threads_do_not_multiply_the_tables_of_many_levels(monkeypatch):
    monkeypatch.setenv("BETAHAT_THREADS", "64")
    frame = pl.DataFrame({"y": np.zeros(400_000), "unit": np.arange(400_000) % 20_000})
    request = Request((("y", "float"),), ("unit",))
    assert 2 <= len(list(source_of(frame).open(request).parts())) <= 5
    # Sorted ids may have more batches, whose tables together are hardly longer than one.
    stretches = [load().labels["unit"].stretch()[1] for load in source_of(frame.sort("unit")).open(request).parts()]
    assert len(stretches) > 5 and sum(map(len, stretches)) < 20_000 + len(stretches)


@pytest.mark.parametrize("sizes", [(5, 7), (300, 200), (3_000, 3_000)])
def test_combinations_of_any_number_give_what_one_column_does(monkeypatch, sizes):
    monkeypatch.setenv("BETAHAT_THREADS", "64")
    rng, rows = np.random.default_rng(sizes[0]), 300_000
    pairs = rng.integers(sizes, size=(min(rows // 2, sizes[0] * sizes[1]), 2))
    a, b = pairs[rng.integers(len(pairs), size=rows)].T
    frame = pl.DataFrame({"a": a, "b": b, "ab": a * sizes[1] + b, "t": rng.integers(4, size=rows)})
    frame = frame.with_columns(
        x=rng.normal(size=rows), y=np.where(rng.random(rows) < 0.01, np.nan, a + rng.random(rows))
    )
    fit, wanted = (bh.ols(f"y ~ x | {name} + t", frame, cluster=name) for name in ("a^b", "ab"))
    assert (fit.nobs, fit.df_resid) == (wanted.nobs, wanted.df_resid)
    np.testing.assert_allclose(estimates(fit), estimates(wanted), rtol=1e-9)
