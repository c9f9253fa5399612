"""A pandas index: its levels as columns, the rows that it pairs, and the results that keep it."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from sources.passes import numbers

import betahat as bh
from betahat.errors import DataError
from betahat.sources.dispatch import source_of

DAYS = pd.date_range("2020-01-01", periods=10)


@pytest.fixture
def panel():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"firm": np.repeat(list("abcdef"), 10), "day": np.tile(DAYS, 6), "w": rng.uniform(1, 2, 60)})
    return frame.assign(x=rng.normal(size=60), y=rng.normal(size=60)).sample(frac=1, random_state=0)


def assert_same(fit, wanted):
    assert fit.coef == pytest.approx(wanted.coef, rel=1e-12)
    assert fit.se == pytest.approx(wanted.se, rel=1e-12)


def test_a_level_is_usable_wherever_a_column_is(panel):
    indexed = panel.set_index(["firm", "day", "w"])
    for formula, options in [
        ("y ~ x + day + firm", {"weights": "w"}),
        ("y ~ x | day", {"cluster": "firm"}),
        ("y ~ x", {"vcov": "NW", "time": "day", "panel": "firm"}),
    ]:
        fit, wanted = bh.ols(formula, indexed, **options), bh.ols(formula, panel, **options)
        assert_same(fit, wanted)
        assert fit.predict(indexed).equals(wanted.predict(panel).set_axis(indexed.index))
    assert list(bh.ols("y ~ .", indexed).coef) == ["Intercept", "x"]
    arrays = bh.ols_arrays(indexed[["x"]], indexed.y, cluster=indexed.index.get_level_values("firm"))
    assert_same(arrays, bh.ols("y ~ x", panel, cluster="firm"))


def test_a_column_wins_over_a_level(panel):
    assert_same(bh.ols("y ~ x", panel.set_index(panel.w.rename("x"))), bh.ols("y ~ x", panel))


def test_a_dask_frames_index_is_a_column_too(panel):
    for name in "firm", "day":
        frame = dd.from_pandas(panel.set_index(name), npartitions=3)
        assert_same(bh.ols("y ~ x | firm", frame, cluster="day"), bh.ols("y ~ x | firm", panel, cluster="day"))
        assert source_of(frame).time_index == (name if name == "day" else None)


@pytest.mark.parametrize(
    "index",
    [DAYS, DAYS.rename("x"), DAYS.to_period("D"), pd.Index(DAYS.date), pd.MultiIndex.from_arrays([range(10), DAYS])],
)
def test_an_index_of_dates_has_a_name_that_no_column_has(index):
    source = source_of(pd.DataFrame({"x": 0, "index": 1}, index=index))
    values = np.array(numbers(source, source.time_index))
    assert list(values / (86400 if source.kind(source.time_index) == "datetime" else 1)) == list(range(18262, 18272))


@pytest.mark.parametrize("index", [range(10), list("abcdefghij"), pd.MultiIndex.from_arrays([DAYS, DAYS])])
def test_other_indexes_are_no_time(index):
    assert source_of(pd.DataFrame({"x": 0}, index=index)).time_index is None


def test_results_keep_the_index_that_was_fitted(panel):
    fit = bh.ols("y ~ x", panel)
    wanted = fit.residuals
    panel.index.name = "renamed"
    panel.index = panel.index[::-1]
    pd.testing.assert_series_equal(fit.residuals, wanted)
    panel[["x", "y"]] = panel[["x", "y"]].to_numpy()[::-1]
    with pytest.raises(DataError, match="order"):
        fit.augment()


def test_different_indexes_are_never_paired_by_position(panel):
    other, X = panel.sort_index(), panel[["x"]]
    for call in [
        lambda: bh.ols_arrays(X, other.y),
        lambda: bh.ols_arrays(X, other[["y"]]),
        lambda: bh.ols_arrays(panel.x.rename(None), other.y),
        lambda: bh.ols_arrays({"x": panel.x}, other.y),
        lambda: bh.ols_arrays(X.to_numpy(), panel.y, weights=other.w),
        lambda: bh.ols_arrays(X, panel.y, cluster=[panel.firm, other.day]),
        lambda: bh.ols_arrays(X, panel.y).with_vcov(cluster=other.firm),
        lambda: bh.ols_arrays(X.to_numpy(), panel.y).with_vcov(cluster=other.firm),
        lambda: bh.ols("y ~ x", {"x": panel.x, "y": other.y}),
        lambda: bh.ols("y ~ x + w", panel).predict({"x": panel.x, "w": other.w}),
    ]:
        with pytest.raises(DataError, match="different indexes"):
            call()
    wanted = bh.ols("y ~ x", panel)
    assert_same(bh.ols("y ~ x", pd.concat([panel.x, other.y], axis=1)), wanted)
    assert_same(bh.ols_arrays(X, panel.y.to_numpy()), wanted)
    assert_same(bh.ols("y ~ x", {"x": panel.x, "y": panel.y, "unused": other.w}), wanted)
