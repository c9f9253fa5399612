"""What `run` does again, and that it does no more again than it must."""

from collections import Counter

import dask.dataframe as dd
import numpy as np
import polars as pl
import pytest

import betahat as bh
from betahat.estimate import gathering
from betahat.theory import Gaussian


def drawn(seed, rows=240):
    rng = np.random.default_rng(seed)
    k, (x, y, v) = np.arange(rows), rng.normal(size=(3, rows))
    stamp = 10**18 + rng.integers(1000, size=rows)
    columns = {"x": x, "y": y, "v": v, "huge": 1e200 * v, "stamp": stamp, "day": 10**9 + rng.integers(99, size=rows)}
    return pl.DataFrame(columns | {"g": k % 3, "unit": k // 12, "lone": np.where(k == 0, -1, k // 12)})


@pytest.fixture
def passes(monkeypatch):
    """Counts the passes for sums, by the number of rows."""
    seen, take = Counter(), gathering.moments_of
    monkeypatch.setattr(gathering, "moments_of", lambda design, batch: seen.update([batch.rows]) or take(design, batch))
    return seen


@pytest.mark.parametrize(
    ("right", "amendments"),
    [
        ("x | unit", 0),
        ("x | unit[day]", 1),
        ("scale(x) | lone", 1),
        ("huge", 1),
        ("stamp", 1),
        ("huge + stamp", 2),
        ("huge + stamp + scale(x) | lone[day]", 4),
    ],
)
def test_each_amendment_costs_one_pass(right, amendments, passes):
    bh.ols(f"y ~ {right}", drawn(amendments))
    assert passes == {240: 1 + amendments}


@pytest.mark.parametrize("seed", range(3))
def test_scaling_one_column_leaves_anothers_offset_to_be_found(seed):
    fit, expected = (bh.ols(formula, drawn(seed)) for formula in ("y ~ huge + stamp", "y ~ v + stamp"))
    assert fit.t["stamp"] == pytest.approx(expected.t["stamp"], rel=1e-12)


def test_one_groups_amendment_repeats_no_other(passes):
    data = drawn(0).with_columns(g=pl.int_range(240) >= 100)
    bh.ols_by("y ~ x | lone", data, "g", vcov="CR2", cluster="unit")
    assert passes == {100: 2, 140: 1}


@pytest.mark.parametrize("common_sample", [False, True])
def test_a_late_change_of_kind_starts_all_again(common_sample):
    data = drawn(1).select("y", "x", "unit", late=pl.format("level {}", "g")).to_pandas()

    def misdeclared():
        return dd.from_pandas(data, npartitions=3).map_partitions(lambda part: part, meta=data[:0].assign(late=0.0))

    formula = "y ~ sw(x, late) | unit"
    found, expected = (bh.ols_many(formula, each, common_sample=common_sample) for each in (misdeclared(), data))
    np.testing.assert_allclose(*(np.array(each.tidy()["estimate"]) for each in (found, expected)))
    assert Gaussian.from_data(misdeclared()).names == ("y", "x", "unit")
