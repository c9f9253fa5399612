import pickle
from datetime import date

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from models.many.alike import HARD, assert_empty, assert_is_ols, panel, quietly, rows_of
from polars.testing import assert_frame_equal

import betahat as bh
from betahat.estimate.many import dense_design
from betahat.sources import memory

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def each_is_ols(formula, data, rtol=1e-11, **options):
    fits = quietly(bh.ols_by, formula, data, "g", **options)
    for key, row in zip(fits.coef["g"], rows_of(fits), strict=True):
        assert_is_ols(row, formula, data.filter(pl.col("g") == key), rtol, **options)
    return fits


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ x + z",
        "y ~ 1",
        "y ~ 0 + x + z",
        "y ~ x * f + I(z ** 2)",
        "y ~ 0 + f + x:f",
        "y ~ log(x) + offset(z)",
        "y ~ center(x) * scale(z)",
        "scale(y) ~ poly(x, 3) + f",
        "y ~ poly(scale(z) ** 2, 2) + center(x)",
        "y ~ bs(z, knots=[0], lower_bound=-5, upper_bound=5, degree=1) + center(x)",
    ],
)
@pytest.mark.parametrize("options", [{}, {"weights": "w"}, {"weights": "n", "weight_kind": "frequency"}])
def test_each_group_is_its_own_regression(formula, options):
    each_is_ols(formula, panel(400, 4, missing=0.05), **options)


@pytest.mark.parametrize("vcov", ["HC0", "hc1", "HC2", "robust"])
@pytest.mark.parametrize("options", [{}, {"weights": "w"}, {"weights": "n", "weight_kind": "frequency"}])
def test_robust_errors(vcov, options):
    each_is_ols("y ~ x + z", panel(missing=0.05), vcov=vcov, **options)


@pytest.mark.parametrize("vcov", ["HC0", "HC3"])
def test_a_row_of_leverage_one_spoils_only_its_own_error(vcov):
    data = panel().with_columns(v=pl.col("k") == pl.col("k").min().over("g"))
    fits = each_is_ols("y ~ x + v", data, vcov=vcov)
    assert fits.se["v"].is_null().all() and not fits.se["x"].has_nulls()
    assert any("leverage one" in note for note in fits.notes)


@pytest.mark.parametrize("case", HARD)
@pytest.mark.parametrize("options", [{}, {"weights": "w", "vcov": "HC3"}])
def test_hard_columns(case, options):
    formula, columns = HARD[case]
    data = panel().with_columns(**columns)
    if case in ("exact", "constant response"):  # the zero coefficients are rounding
        fits = bh.ols_by(formula, data, "g", **options)
        assert (fits.glance()["sigma"] == 0).all() and (fits.se["Intercept"] == 0).all()
        np.testing.assert_allclose(fits.coef["Intercept"], 7 if case == "exact" else 0.1, rtol=1e-15)
        return
    fits = each_is_ols(formula, data, **options)
    one = quietly(fits.__getitem__, 4)
    np.testing.assert_allclose(fits.residuals[data["g"] == 4], one.residuals, rtol=1e-9)
    np.testing.assert_allclose(fits.predict(data)[data["g"] == 4], one.fitted, rtol=1e-9)


def test_nearly_singular_and_nearly_perfect_groups_are_refined():
    each_is_ols("y ~ x + v", panel().with_columns(v=pl.col("x") + 3e-12 * pl.col("z")), rtol=1e-12)
    each_is_ols("y ~ x + z", panel().with_columns(y=1 + pl.col("x") / 3 + pl.col("z") / 7), rtol=1e-9)


@pytest.mark.parametrize("seed", range(4))
def test_tiny_groups_with_ties(seed):
    data = panel(150, 50, seed).with_columns(pl.col("x").round(), pl.col("z").sign())
    fits = quietly(bh.ols_by, "y ~ x + z", data, "g")
    for key, row in zip(fits.coef["g"], rows_of(fits), strict=True):
        assert_is_ols(row, "y ~ x + z", data.filter(pl.col("g") == key))


def test_a_degenerate_group_spoils_no_other():
    data = panel().with_columns(x=pl.when(pl.col("g") == 0).then(1.7).when(pl.col("g") != 1).then("x"))
    with pytest.warns(bh.BetahatWarning, match="x in 1 group"):
        fits = bh.ols_by("y ~ x + z", data, "g")
    rows = rows_of(fits)
    assert_empty(rows[1])
    for key in (0, 2):
        assert_is_ols(rows[key], "y ~ x + z", data.filter(pl.col("g") == key))
    assert "No results for 1 group with no usable row." in fits.notes


def test_a_group_that_ols_refuses_is_missing_with_the_cause():
    data = panel().with_columns(x=pl.when(pl.col("g") == 0).then(0.1).otherwise("x"))
    with pytest.warns(bh.BetahatWarning, match=r"No results for 1 group \(0\). scale\(x\) is undefined"):
        fits = bh.ols_by("y ~ scale(x)", data, "g")
    assert fits.coef.null_count().row(0) == (0, 1, 1) and [fit is None for fit in fits] == [True] + [False] * 5
    with pytest.raises(bh.BetahatError, match="does not vary"):
        fits[0]


@pytest.mark.parametrize("formula", ["y ~ log(x)", "y ~ log(x) | f"])
def test_an_infinity_spoils_only_its_group(formula):
    data = panel().with_columns(x=pl.when(pl.col("k") == 7).then(0.0).otherwise(pl.col("x").abs()))
    with pytest.warns(bh.BetahatWarning, match="infinite"):
        coef = bh.ols_by(formula, data, "g").coef
    assert coef.filter(pl.col("log(x)").is_null())["g"].to_list() == [data["g"][7]]


def test_contrasts_are_missing_without_the_reference_level():
    data = panel().with_columns(h=pl.col("z") > 0).filter((pl.col("g") != 2) | (pl.col("f") != "a"))
    with pytest.warns(bh.BetahatWarning, match="f = a does not occur in 1 group"):
        fits = bh.ols_by("y ~ x + f + C(h) + z", data, "g")
    own = bh.ols("y ~ x + f + C(h) + z", data.filter(pl.col("g") == 2))
    row = fits.coef.row(2, named=True)
    assert [term for term in fits.terms if row[term] is None] == ["Intercept", "f[T.b]", "f[T.c]"]
    assert row["x"] == pytest.approx(own.coef["x"], rel=1e-12)
    assert dict(fits[2].coef) == dict(own.coef)
    np.testing.assert_allclose(fits.fitted[data["g"] == 2], own.fitted, rtol=1e-12)
    assert quietly(bh.ols_by, "y ~ x * f + z", data, "g").coef.drop("g", "z").row(2) == (None,) * 6
    assert quietly(bh.ols_by, "y ~ C(f, ref='b')", data, "g").coef.row(2).count(None) == 1


def test_predictions_need_a_known_group_and_an_identified_row():
    data = panel().with_columns(x=pl.when(pl.col("g") == 0).then(1.7).otherwise("x"))
    fits = quietly(bh.ols_by, "y ~ center(x) + offset(z)", data, "g")
    new = pl.DataFrame({"g": [0, 0, 1, 99, None, 1], "x": [1.7, 2, 2, 2, 2, None], "z": 1.0})
    expected = [quietly(fits.__getitem__, 0).predict(new)[0], np.nan, fits[1].predict(new)[2], np.nan, np.nan, np.nan]
    np.testing.assert_allclose(fits.predict(new), expected, rtol=1e-12)
    assert len(fits.predict(new.clear())) == 0


def test_order_of_groups_and_rows_without_a_key():
    data = panel().with_columns(
        pl.col("f").cast(pl.Enum(["c", "unused", "a", "b"])),
        d=pl.when(pl.col("k") > 9).then(pl.date(2020, 1, 2 - pl.col("k") % 2)),
    )
    fits = bh.ols_by("y ~ x", data, ["f", "d"])
    assert fits.coef.select("f", "d").rows() == [(f, date(2020, 1, d)) for f in "cab" for d in (1, 2)]
    assert fits.notes == ["Dropped 10 of 240 rows for missing values (d: 10)."]
    assert np.isnan(fits.fitted[:10]).all() and not np.isnan(fits.fitted[10:]).any()
    assert_is_ols(rows_of(fits)[2], "y ~ x", data.filter(f="a", d=date(2020, 1, 1)))
    assert fits["a", date(2020, 1, 1)].coef["x"] == pytest.approx(fits.coef["x"][2], rel=1e-13)
    assert bh.ols_by("y ~ x", data, "f").coef["f"].to_list() == ["c", "a", "b"]


@pytest.mark.parametrize("door", ["csv", "parquet parts", "lazy", "dask", "small batches"])
def test_every_source_gives_the_frame_s_result(door, tmp_path, monkeypatch):
    data = panel(6000, 30, missing=0.02).sort("g").with_columns(t=pl.col("k") + 10**18)
    arguments = {"formula": "y ~ scale(x) + f + t", "by": "g", "weights": "w", "vcov": "HC1"}
    expected = bh.ols_by(data=data, **arguments)
    source = data.lazy()
    if door == "csv":
        data.write_csv(source := tmp_path / "data.csv")
    elif door == "parquet parts":
        for k, part in enumerate(data.iter_slices(700)):
            part.write_parquet(tmp_path / f"{k}.parquet")
        source = str(tmp_path / "*.parquet")
    elif door == "dask":
        source = dd.from_pandas(data.to_pandas(), npartitions=5)
    elif door == "small batches":
        monkeypatch.setattr(memory, "BATCH_VALUES", 100)
        monkeypatch.setattr(dense_design, "_PIECE_VALUES", 2000)
        source = data
    fits = bh.ols_by(data=source, **arguments)
    assert_frame_equal(fits.tidy(), expected.tidy(), rel_tol=1e-11, abs_tol=0)
    np.testing.assert_allclose(fits.residuals, expected.residuals, rtol=1e-9)
    assert fits[7].coef["t"] == pytest.approx(expected.coef["t"][7], rel=1e-11)


def test_labels_of_a_csv_file_keep_their_spelling(tmp_path):
    panel().with_columns(g=pl.when(pl.col("g") < 3).then(pl.lit("007")).otherwise(pl.lit("7"))).write_csv(
        tmp_path / "data.csv"
    )
    assert bh.ols_by("y ~ x", tmp_path / "data.csv", "g").coef["g"].to_list() == ["007", "7"]


def test_pandas_in_and_out():
    data = panel().to_pandas().set_index(pd.Index(np.arange(240) // 2 * 10))[["y", "x", "z", "g"]]
    fits = bh.ols_by("y ~ .", data, "g")
    assert list(fits.coef.columns) == ["g", "Intercept", "x", "z"]
    pd.testing.assert_series_equal(fits.fitted + fits.residuals, data["y"], check_names=False)
    pd.testing.assert_series_equal(fits[3].residuals, fits.residuals[data["g"].to_numpy() == 3])
    own = fits.tidy(0.9).query("g == 3").drop(columns="g").reset_index(drop=True)
    pd.testing.assert_frame_equal(own, fits[3].tidy(0.9), rtol=1e-11)


def test_pandas_categories_come_back_as_they_were():
    data = (
        panel().to_pandas().assign(g=lambda frame: pd.Categorical(frame["g"]), z=lambda frame: pd.qcut(frame["z"], 2))
    )
    fits = bh.ols_by("y ~ x", data, ["g", "z"])
    sizes = data.groupby(["g", "z"]).size().reset_index(name="nobs")
    pd.testing.assert_frame_equal(fits.glance()[["g", "z", "nobs"]], sizes)
    assert fits[sizes["g"][3], sizes["z"][3]].nobs == sizes["nobs"][3]


@pytest.mark.parametrize("labels", [pd.period_range("2020Q1", periods=2, freq="Q"), pd.to_timedelta([1, 2], "D")])
def test_a_group_is_named_by_its_own_category(labels):
    data = panel()[:30].to_pandas().assign(g=pd.Categorical.from_codes([0] * 10 + [1] * 20, labels))
    fits = bh.ols_by("y ~ x", data, "g")
    assert [fits[label].nobs for label in fits.coef["g"]] == [10, 20]


@pytest.mark.parametrize("effects", ["", "| s"])
@pytest.mark.parametrize("seed", range(3))
def test_both_solvers_give_no_prediction_at_a_level_that_the_part_lacks(seed, effects):
    rng = np.random.default_rng(seed)
    x, y, z = rng.normal(size=(3, 90))
    f = np.where(np.arange(90) < 85, rng.choice(["a", "b"], 90), "c")
    data = pl.DataFrame({"x": x, "y": y, "z": z, "f": f, "g": np.arange(90) // 30, "s": np.arange(90) % 2})
    new = data[[0, 1, 88, 89]].with_columns(f=pl.Series(["c", "a", "c", "other"]))
    formulas = [f"y ~ {term} + f + offset(z) {effects}" for term in ("x", "center(x)")]  # the lanes take only the first
    lanes, single = (quietly(bh.ols_by, each, data, "g").predict(new) for each in formulas)
    assert np.isnan(lanes).tolist() == [True, False, False, True]
    np.testing.assert_allclose(single, lanes, rtol=1e-11)
    lanes, single = (quietly(bh.rolling, each, data, 20).forecast()["prediction"].to_numpy() for each in formulas)
    assert np.isnan(lanes[84:87]).tolist() == [False, True, False]
    np.testing.assert_allclose(single, lanes, rtol=1e-9)


def test_a_pickle_predicts_but_holds_no_rows():
    data = panel().with_columns(secret=pl.lit("not for sharing")).to_pandas()
    fits = bh.ols_by("y ~ scale(x) + f", data, "g")
    stored = pickle.dumps(fits)
    assert b"not for sharing" not in stored
    pd.testing.assert_frame_equal(pickle.loads(stored).tidy(), fits.tidy())
    pd.testing.assert_series_equal(pickle.loads(stored).predict(data), fits.predict(data))
    with pytest.raises(bh.BetahatError, match="pickle"):
        pickle.loads(stored).fitted  # noqa: B018


def test_a_key_keeps_its_name_when_a_result_has_the_same():
    fits = bh.ols_by("y ~ x", panel().rename({"g": "term"}), "term")
    assert fits.tidy().columns[:2] == ["term", "term_"]


def test_changed_data_are_refused():
    data = panel().to_pandas()
    fits = bh.ols_by("y ~ x", data, "g")
    data.loc[data["g"] == 1, "y"] += 1
    for use in (lambda: fits.residuals, lambda: fits[1]):
        with pytest.raises(bh.BetahatError, match="have changed"):
            use()


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ x", {"vcov": "CR1"}, "needs cluster"),
        ("y ~ x", {"by": []}, "by must be"),
        ("y ~ x", {"by": "G"}, "Did you mean 'g'"),
        ("y ~ log(n)", {}, "infinite"),
        ("y ~ x", {"weights": "z"}, "negative"),
    ],
)
def test_refusals(formula, options, message):
    with pytest.raises(bh.BetahatError, match=message):
        bh.ols_by(formula, panel(), **{"by": "g", **options})


def test_unknown_groups_and_too_many_are_refused(monkeypatch):
    for key in ("d", None, 0):
        with pytest.raises(bh.BetahatError, match=f"no group {key!r}"):
            bh.ols_by("y ~ x", panel(), "f")[key]
    monkeypatch.setattr("betahat.estimate.many.by_group.MAX_SUMS", 1000)
    with pytest.raises(bh.BetahatError, match="240 groups"):
        bh.ols_by("y ~ x", panel(), "k")
