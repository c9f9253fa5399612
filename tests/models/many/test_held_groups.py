"""Groups with effects or clusters are solved together, and each is still `ols` on its own rows."""

import pickle

import numpy as np
import polars as pl
import pytest
from models.many.alike import HARD, assert_is_ols, panel, quietly, rows_of

import betahat as bh
from betahat.estimate.many import partition
from betahat.models.many import lanes

RIGHT_SIDES = ["x + z", "x | store", "x + z | store + week", "x + f | store^f2 + week", "x * z | store + week + day"]
OPTIONS = [
    {"cluster": "store"},
    {"cluster": "region", "weights": "w"},
    {"cluster": "region^week", "weights": "n", "weight_kind": "frequency", "where": "day > 0"},
    {},
    {"vcov": "HC1", "weights": "w"},
    {"vcov": "HC0", "weights": "n", "weight_kind": "frequency"},
]
GROUPS = 5


def sales(seed, rows=1500):
    """Some stores are singletons, and in group 1 the stores and weeks fall into two parts."""
    rng = np.random.default_rng(seed)
    data = panel(rows, GROUPS, seed, missing=0.02)
    store = np.where(rng.random(rows) < 0.01, 100 + np.arange(rows), rng.integers(24, size=rows))
    week = rng.integers(6, size=rows) + 6 * (store % 2) * (data["g"].to_numpy() == 1)
    labels = {"store": store, "week": week, "region": store // 3, "day": rng.integers(4, size=rows)}
    return data.with_columns(**labels, f2=rng.integers(2, size=rows), y=pl.col("y") + np.sin(store) + week)


def alone(fits):
    return sorted(fits._results.singles)


def assert_groups_are_ols(formula, data, rtol=1e-10, **options):
    fits = quietly(bh.ols_by, formula, data, "g", **options)
    tidy, glance, said = fits.tidy(), fits.glance(), {}
    for key, row in enumerate(rows_of(fits)):
        fit = quietly(bh.ols, formula, data.filter(g=key), **options)
        assert_is_ols(row, formula, data.filter(g=key), rtol, **options)
        np.testing.assert_array_equal(tidy.filter(g=key).drop_nulls("estimate")["df"], fit.tidy()["df"])
        if "|" in formula:
            assert glance["within_r2"][key] == pytest.approx(fit.glance()["within_r2"][0], rel=rtol, abs=1e-13)
        said[key] = fit.notes
    assert {note.topic for notes in said.values() for note in notes} == {note.topic for note in fits.notes}
    for model in fits._results.lanes.values():
        for key, notes in model.notes_by_part():
            assert notes == [note for note in said[key] if note.topic in ("singletons", "few_clusters")]
    return fits


@pytest.mark.parametrize("seed", range(len(RIGHT_SIDES) * len(OPTIONS)))
def test_each_group_is_ols_without_being_fitted_alone(seed):
    right, options = RIGHT_SIDES[seed % len(RIGHT_SIDES)], OPTIONS[seed % len(OPTIONS)]
    assert len(alone(assert_groups_are_ols(f"y ~ {right}", sales(seed), **options))) <= 1


@pytest.mark.parametrize("seed", range(3))
def test_a_group_keeps_its_digits_whatever_the_units_of_the_others(seed):
    rng, data = np.random.default_rng(seed), sales(seed)
    g, store = data["g"].to_numpy(), data["store"].to_numpy()
    units = {name: pl.col(name) * 10.0 ** rng.integers(-25, 25, GROUPS)[g] for name in ("y", "x", "w")}
    data = data.with_columns(z=pl.col("z") + 1e4 * np.cos(store) * (g == 2)).with_columns(**units)
    fits = assert_groups_are_ols("y ~ x + z | store + week", data, 1e-11, cluster="store", weights="w")
    assert not alone(fits)


@pytest.mark.parametrize("case", HARD)
@pytest.mark.parametrize("effects", ["", "| store + week"])
def test_hard_columns_are_ols(case, effects):
    formula, columns = HARD[case]
    data = sales(0, 600).with_columns(**columns)
    fits = quietly(bh.ols_by, formula + effects, data, "g", cluster="store")
    for key in (0, 4):
        assert_is_ols(rows_of(fits)[key], formula + effects, data.filter(g=key), 1e-9, cluster="store")


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("effects", ["", "| store", "| store + week"])
def test_only_the_groups_that_hide_some_variance_are_fitted_alone(seed, effects):
    data = sales(seed)
    treated = (pl.col("week") % 6 > 2) & ((pl.col("store") == 3) | ((pl.col("g") != 2) & (pl.col("store") < 12)))
    fits = assert_groups_are_ols(f"y ~ x + d {effects}", data.with_columns(d=treated * 1.0), cluster="store")
    assert alone(fits) == [2] and fits.se["d"].is_null().to_list() == [key == 2 for key in range(GROUPS)]


def test_a_row_of_leverage_one_is_found():
    data = sales(1).filter(pl.col("store") < 100).drop_nulls()
    spike = (pl.col("k") == data.filter(g=3)["k"][0]) + (pl.col("g") != 3) * pl.col("z")
    assert alone(assert_groups_are_ols("y ~ x + d | store", data.with_columns(d=spike), vcov="HC1")) == [3]


def test_labels_that_look_alike_are_noted():
    spelled = pl.when(pl.col("day") > 0).then(pl.col("f")).otherwise(pl.col("f").str.to_uppercase())
    fits = assert_groups_are_ols("y ~ x | f", sales(2).with_columns(f=spelled), cluster="f")
    assert sum(note.topic == "lookalikes" for note in fits.notes) == 2 and not alone(fits)


def test_stretches_rounds_and_large_groups(monkeypatch):
    monkeypatch.setattr(lanes, "_STRETCH", 200)
    monkeypatch.setattr(lanes, "_LARGEST", 500)
    monkeypatch.setattr(partition, "HELD_VALUES", 7000)
    data = sales(3, 2000).with_columns(g=pl.when(pl.col("k") % 3 == 0).then(2).otherwise("g"))
    assert alone(assert_groups_are_ols("y ~ x | store + week", data, cluster="store")) == [2]


def test_groups_without_usable_rows_spoil_no_other():
    lone = pl.when(pl.col("g") == 0).then(pl.col("k") + 1000).otherwise("store")
    data = sales(4).with_columns(store=lone, x=pl.when(pl.col("g") != 4).then("x"))
    with pytest.warns(bh.BetahatWarning, match="singletons"):
        fits = bh.ols_by("y ~ x | store + week", data, "g", cluster="store")
    assert fits.coef["x"].is_null().to_list() == [True, False, False, False, True]
    assert_is_ols(rows_of(fits)[3], "y ~ x | store + week", data.filter(g=3), cluster="store")
    assert np.isfinite(fits.residuals).sum() == fits.glance()["nobs"].sum()
    assert pickle.loads(pickle.dumps(fits)).notes == fits.notes


@pytest.mark.parametrize("seed", range(25))
def test_small_and_awkward_groups_have_the_numbers_and_notes_of_ols(seed):
    """What the lanes vouch for must be all that `ols` has to say, however few the rows and the clusters."""
    rng = np.random.default_rng(seed)
    data = panel(rows := rng.choice([60, 150, 400]), 4, seed)
    a, b, c = rng.integers(rng.choice([2, 3, 5, 12, 40], 3), size=(rows, 3)).T
    data = data.with_columns(a=a, b=b, c=c, half=a // 2, rare=(rng.random(rows) < 0.1) * 1.0, w=pl.col("w") ** 6)
    formula = f"y ~ {rng.choice(['x', 'x + rare'])} | {rng.choice(['a', 'a + b', 'a + b + c', 'half + a + b', 'a^b'])}"
    options = rng.choice([{"vcov": "HC1"}, {"cluster": "a"}, {"cluster": "c", "weights": "w"}, {"cluster": "a^b"}])
    fits = quietly(bh.ols_by, formula, pl.concat([data, data.with_columns(g=pl.lit(4, pl.Int64))]), "g", **options)
    notes, rows = dict(fits._results.lanes[0].notes_by_part()), rows_of(fits)
    for key in set(range(4)) - {*alone(fits)}:
        assert_is_ols(rows[key], formula, data.filter(g=key), 1e-9, **options)
        assert notes.get(key, []) == bh.ols(formula, data.filter(g=key), **options).notes
    assert_is_ols(rows[4], formula, data, 1e-9, **options)


def test_rows_that_are_summed_in_pieces(monkeypatch):
    monkeypatch.setattr("betahat.lanes.sums._SHARE", 100)
    assert not alone(assert_groups_are_ols("y ~ x + z | store", sales(5), weights="w"))


@pytest.mark.parametrize(("formula", "cluster"), [("y ~ x", "c"), ("y ~ x | a", "c"), ("y ~ x | a", "c^a")])
@pytest.mark.parametrize("first", [0, 2])
def test_rows_without_a_cluster_are_dropped_from_their_groups(formula, cluster, first):
    rng = np.random.default_rng(first)
    g, a, c = rng.integers([4, 9, 40], size=(3000, 3)).T
    data = pl.DataFrame({"y": rng.normal(size=3000), "x": rng.normal(size=3000), "g": g, "a": a, "c": c})
    data = data.with_columns(data["c"].scatter(np.flatnonzero((g >= first) & (rng.random(3000) < 0.1)), None))
    fits = bh.ols_by(formula, data, by="g", cluster=cluster)
    alone = [bh.ols(formula, data.filter(g == k), cluster=cluster) for k in range(4)]
    assert fits.glance()["nobs"].to_list() == [each.nobs for each in alone]
    assert fits.tidy().filter(term="x")["std_error"].to_list() == pytest.approx([each.se["x"] for each in alone])
    assert any("missing" in note for note in fits.notes)
