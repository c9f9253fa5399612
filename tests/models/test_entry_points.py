"""Every way to a regression gives the numbers and the notes of `ols` on the same rows."""

import inspect
import json
import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from models.many.alike import assert_is_ols, quietly, rows_of
from polars.testing import assert_frame_equal

import betahat as bh
from betahat import cli
from betahat.estimate import gathering
from betahat.estimate.many import partition
from betahat.messages import for_shell
from betahat.sklearn import OLS

RIGHT_SIDES = [
    "x + z",
    "x + f",
    "0 + x + z",
    "x + near",
    "x + I(2 * x) + z",
    "x + spelled",
    "x + stamp",
    "poly(x, 2) + offset(z)",
    "x | store",
    "x + f | store + week",
    "x | z ~ weak",
    "x | store | z ~ strong",
]
OPTIONS = [
    {},
    {"weights": "w"},
    {"weights": "n", "weight_kind": "frequency", "vcov": "HC1"},
    {"vcov": "HC3", "where": "week > 0 & f != 'c'"},
    {"cluster": "store"},
    {"cluster": ["store", "week"], "weights": "w"},
    {"cluster": "store^f"},
    {"cluster": "store", "vcov": "CR2"},
    {"vcov": "NW", "time": "k"},
    {"vcov": "DK", "time": "week"},
]


def shops(seed, rows=360):
    rng = np.random.default_rng(seed)
    x, strong, weak, u = rng.normal(size=(4, rows))
    z = strong + u
    columns = {
        "x": x,
        "z": z,
        "strong": strong,
        "weak": weak,
        "near": x + 1e-8 * weak,
        "stamp": rng.integers(1000, size=rows) + 10**18,
        "y": np.where(rng.random(rows) < 0.04, np.nan, x + z + u),
        "v": rng.normal(size=rows) - x,
        "g": rng.integers(3, size=rows),
        "f": rng.choice(list("abc"), rows),
        "spelled": rng.choice(["no", "No", "yes"], rows),
        "store": np.where(np.arange(rows) < 4, 100 + np.arange(rows), rng.integers(9, size=rows)),
        "week": rng.integers(7, size=rows),
        "w": rng.uniform(0.3, 3, rows),
        "n": rng.integers(0, 4, rows),
        "k": np.arange(rows),
    }
    return pl.DataFrame(columns, nan_to_null=True)


def assert_alike(fit, expected):
    assert_frame_equal(fit.tidy(), expected.tidy(), rel_tol=1e-7)
    assert_frame_equal(fit.glance(), expected.glance(), rel_tol=1e-7)
    assert fit.notes == expected.notes


def assert_all_are_ols(fits, cases, options, numbers=None):
    """Each case is a formula and its rows. The table, each `Fit`, and the notes of the whole must all agree."""
    rows, each, topics = rows_of(fits), list(fits) if numbers is None else [fits[k] for k in numbers], set()
    for number, fit, (formula, data) in zip(numbers or range(len(fits)), each, cases, strict=True):
        expected = quietly(bh.ols, formula, data, **options)
        assert_is_ols(rows[number], formula, data, rtol=1e-7, **options)
        assert_alike(fit, expected)
        topics |= {note.topic for note in expected.notes}
    assert topics <= {getattr(note, "topic", "") for note in fits.notes}


@pytest.mark.parametrize("seed", range(36))
def test_every_entry_point_is_ols(seed):
    right, options = RIGHT_SIDES[seed % len(RIGHT_SIDES)], OPTIONS[(seed + 3 * (seed // 12)) % len(OPTIONS)]
    data, formula = shops(seed), f"y ~ {right}"
    groups = [data.filter(g=key) for key in range(3)]
    both = f"y + v ~ {right}"
    assert_all_are_ols(quietly(bh.ols_many, both, data, **options), [(f"{y} ~ {right}", data) for y in "yv"], options)
    cases = [(f"{y} ~ {right}", rows) for rows in groups for y in "yv"]
    assert_all_are_ols(quietly(bh.ols_by, both, data, "g", **options), cases, options)
    updated = quietly(quietly(bh.ols, formula, data[:200], **options).update, data[200:])
    assert_alike(updated, quietly(bh.ols, formula, data, **options))
    if "where" not in options and options.get("time") != "week":
        windows = quietly(bh.rolling, formula, data, 357, **options)
        assert_all_are_ols(windows, [(formula, data[k - 356 : k + 1]) for k in (356, 359)], options, [356, 359])


@pytest.mark.parametrize("seed", range(24))
def test_files_queries_dask_and_the_command_line_are_ols(seed, tmp_path, capsys):
    right, options = RIGHT_SIDES[seed % len(RIGHT_SIDES)], OPTIONS[(seed + 5 * (seed // 12)) % len(OPTIONS)]
    data, formula = shops(100 + seed), f"y ~ {right}"
    expected, path = quietly(bh.ols, formula, data, **options), tmp_path / ("shops.csv", "shops.parquet")[seed % 2]
    getattr(data, f"write_{path.suffix[1:]}")(path)
    for source in (path, data.lazy(), dd.from_pandas(data.to_pandas(), npartitions=3)):
        fit = quietly(bh.ols, formula, source, **options)
        np.testing.assert_allclose(*([[*each.coef.values(), *each.se.values()] for each in (fit, expected)]), rtol=1e-7)
        assert fit.notes == expected.notes

    values = {name: value if isinstance(value, list) else [value] for name, value in options.items()}
    flags = [f"--{name.replace('_', '-')}={each}" for name, own in values.items() for each in own]
    assert cli.run(["fit", formula, str(path), "--json", *flags]) == 0
    printed = json.loads(capsys.readouterr().out)
    assert_frame_equal(pl.DataFrame(printed["coefficients"]), expected.tidy(), rel_tol=1e-7, check_dtypes=False)
    assert printed["notes"] == list(map(for_shell, expected.notes))


@pytest.mark.parametrize("seed", range(8))
def test_arrays_and_the_estimator_are_ols(seed):
    data, names = shops(200 + seed).drop_nulls(), (["x", "z"], ["x", "near"])[seed % 2]
    options = ({}, {"weights": "w", "vcov": "HC3"}, OPTIONS[2], {"cluster": "store", "vcov": "CR2"})[seed // 2]
    expected = bh.ols(f"y ~ {' + '.join(names)}", data, **options)
    arrays = {name: data[value] if name in ("weights", "cluster") else value for name, value in options.items()}
    assert_alike(bh.ols_arrays(data.select(names), data["y"], **arrays), expected)
    if "cluster" not in options:
        weights = arrays.pop("weights", None)
        assert_alike(OLS(**arrays).fit(data.select(names), data["y"], weights).fit_, expected)


def test_a_covariance_table_is_ols():
    data = shops(0).drop_nulls()
    frame = data.select("y", "x", "z", "weak").to_pandas()
    found, expected = (
        bh.from_covariance("y ~ x | z ~ weak", frame.cov(), frame.mean(), len(frame)),
        bh.ols("y ~ x | z ~ weak", frame),
    )
    np.testing.assert_allclose(np.asarray(found.se), np.asarray(expected.se), rtol=1e-9)
    assert found.notes[1:] == expected.notes != []


@pytest.mark.parametrize("options", [{}, {"cluster": "store"}, {"vcov": "HC2", "weights": "w"}])
def test_steps_are_their_own_regressions(options):
    data = shops(1).with_columns(pl.when(pl.col("k") % 17 > 0).then("z"))
    fits = bh.ols_many(["y + v ~ x + csw0(f, z, x:f) | sw0(store)", "y ~ x:f", "x ~ y"], data, **options)
    formulas = fits.coef["formula"].to_list()
    assert len(set(formulas)) == 18 and [fit.formula for fit in fits] == formulas
    assert_all_are_ols(fits, [(formula, data) for formula in formulas], options)
    assert fits.tidy().height == sum(len(fit.coef) for fit in fits)
    assert fits[formulas[3]] is fits[3]


def test_models_on_one_sample_share_their_passes(monkeypatch):
    calls, take = [], gathering.moments_of
    monkeypatch.setattr(gathering, "moments_of", lambda *arguments: calls.append(1) or take(*arguments))
    fits = bh.ols_many("v + weak + strong ~ x + csw0(z, f, w) | week", shops(2), cluster="store")
    assert (len(fits), len(calls)) == (12, 1)


@pytest.mark.parametrize("function", [bh.ols, bh.ols_by, bh.ols_many, bh.rolling, bh.event_study])
def test_every_entry_point_shows_each_option_that_ols_describes(function):
    described = [line.split(":")[0].strip() for line in bh.ols.__doc__.split("Args:")[1].splitlines() if ": " in line]
    taken = inspect.signature(function).parameters
    assert len(described) == 11 and set(described) <= set(taken) and "options" not in taken
    assert [taken[name].default for name in ("where", "weight_kind", "textbook")] == [None, "precision", False]


DECIDING = [
    "log(center(x) + 1)",
    "sqrt(scale(x) + 0.8)",
    "I((center(x) + 1) ** 0.5)",
    "cut(center(x), [-1, 0, 1, 9])",
    "center(log(scale(x) + 1))",
    "log(scale(log(center(x) + 1.5)) + 1)",
    "poly(log1p(center(x)), 2)",
]


def in_pairs(seed):
    """Levels of two or three rows, so that dropping a row often leaves a singleton."""
    rng = np.random.default_rng(seed)
    columns = {name: rng.normal(size=600) for name in "xyz"} | {"a": np.arange(600) * 2 // 5}
    data = pl.DataFrame(columns | {"b": rng.integers(150, size=600), "g": rng.integers(2, size=600)})
    return data.with_columns(z=pl.when(pl.col("z") < 1.5).then("z"))


@pytest.mark.parametrize(("seed", "term"), list(enumerate(DECIDING)))
@pytest.mark.parametrize("effects", ["", "| sw0(a)", "| sw(a, b)"])
def test_a_common_sample_holds_though_a_transform_decides_where_a_term_is_defined(seed, term, effects):
    data, where = in_pairs(seed), "y > -2" if seed % 2 else None
    fits = bh.ols_many(f"y ~ sw({term}, z, {term} + scale(z)) {effects}", data, common_sample=True, where=where)
    used = [np.isfinite(fit.residuals) for fit in fits]
    assert all((each == used[0]).all() for each in used) and 50 < used[0].sum() < 560
    assert set(fits.glance()["nobs"]) == {used[0].sum()}
    assert fits[2].design_matrix()["scale(z)"].std() == pytest.approx(1)


@pytest.mark.parametrize("seed", range(len(DECIDING)))
def test_no_singleton_is_left_when_a_transform_learns_again(seed):
    data = in_pairs(seed)
    fit = bh.ols(f"y ~ {DECIDING[seed]} | a + b", data, cluster="a")
    used = data.filter(np.isfinite(fit.residuals))
    assert used["a"].unique_counts().min() > 1 and used["b"].unique_counts().min() > 1
    columns = fit.design_matrix()
    columns.columns = [f"x{k}" for k in range(columns.width)]
    plain = bh.ols(f"y ~ {' + '.join(columns.columns)} | a + b", used.hstack(columns), cluster="a")
    assert (fit.nobs, fit.df_resid) == (plain.nobs, plain.df_resid)
    np.testing.assert_allclose(fit.tidy()["std_error"], plain.tidy()["std_error"], rtol=1e-9)


def test_a_common_sample_that_each_groups_transform_would_decide_is_refused():
    data = in_pairs(0)
    with pytest.raises(bh.BetahatError, match=r"center\(x\) learns in each group.*one group at a time"):
        bh.ols_many("y ~ sw(z, log(center(x) + 1))", data, by="g", common_sample=True)
    fits = bh.ols_many("y ~ sw(z, I(center(x) ** 2 / 2), exp(scale(x)))", data, by="g", common_sample=True)
    assert fits.glance()["nobs"][:3].n_unique() == 1


def test_a_common_sample_lacks_every_models_missing_rows_and_singletons():
    data = shops(3)
    fits = bh.ols_many("v ~ sw(x, log(z), y) | sw0(store)", data, common_sample=True, where="week != 2")
    common = data.filter(pl.col("z") > 0, pl.col("y").is_not_null(), pl.col("week") != 2).filter(
        pl.len().over("store") > 1
    )
    for row, fit in zip(rows_of(fits), fits, strict=True):
        assert_is_ols(row, fit.formula, common)
        assert np.isfinite(fit.residuals).sum() == len(common) and len(fit.residuals) == len(data)
    assert np.isfinite(fits[0].predict(data)).all()


@pytest.mark.parametrize("door", ["csv", "dask", "rounds"])
def test_groups_with_effects_from_every_source(door, tmp_path, monkeypatch):
    data, arguments = (
        shops(4),
        {"formula": "y ~ x + sw(z, f) | store + week", "by": "g", "cluster": "store", "where": "k > 9"},
    )
    expected, source = bh.ols_many(data=data, common_sample=True, **arguments), data
    if door == "csv":
        data.write_csv(source := tmp_path / "shops.csv")
    elif door == "dask":
        source = dd.from_pandas(data.to_pandas(), npartitions=3)
    else:
        monkeypatch.setattr(partition, "HELD_VALUES", 500)
    fits = bh.ols_many(data=source, common_sample=True, **arguments)
    assert_frame_equal(fits.tidy(), expected.tidy(), rel_tol=1e-9)
    assert_frame_equal(fits[2, 1].with_vcov(cluster="week").tidy(), expected[2, 1].with_vcov(cluster="week").tidy())


def test_taking_every_group_reads_the_rows_once(monkeypatch):
    loads, load = [], partition.Partition._load
    fits = bh.ols_by("y ~ x", shops(5), "store")
    monkeypatch.setattr(partition.Partition, "_load", lambda *arguments: loads.append(1) or load(*arguments))
    assert sum(fit.nobs for fit in fits if fit) == fits.glance()["nobs"].sum() and len(loads) == 1


def test_groups_with_effects_predict_and_keep_their_rows():
    data = shops(6).to_pandas().set_index(np.arange(360)[::-1])
    fits = bh.ols_by("y ~ x | store", data, "g")
    own = bh.ols("y ~ x | store", data[data.g == 1])
    assert fits[1].residuals.index.equals(own.residuals.index)
    np.testing.assert_allclose(fits.residuals[data.g == 1], own.residuals, atol=1e-13)
    np.testing.assert_allclose(fits.predict(data)[data.g == 1], own.predict(data[data.g == 1]))


def test_a_group_with_one_cluster_spoils_no_other():
    data = shops(7).with_columns(store=pl.when(pl.col("g") == 1).then(0).otherwise("store"))
    with pytest.warns(bh.BetahatWarning, match="only one cluster"):
        fits = bh.ols_by("y ~ x", data, "g", cluster="store")
    assert fits.coef["x"].is_null().to_list() == [False, True, False]
    assert str(bh.table(fits)) == str(
        bh.table({"0": fits[0], "2": fits[2]}, notes=["Not shown, for want of a result: 1 group (1)."])
    )


def test_tests_and_their_adjustment():
    fits = bh.ols_by("v ~ x + weak", shops(8), "week", vcov="HC1")
    assert fits.t["weak"].to_list() == pytest.approx([fit.t["weak"] for fit in fits])
    assert fits.p["weak"].to_list() == pytest.approx([fit.p["weak"] for fit in fits])
    adjusted = fits.tidy(adjust="bonferroni").filter(term="weak")
    np.testing.assert_allclose(adjusted["p_adjusted"], np.minimum(1, 7 * fits.p["weak"].to_numpy()))


def test_windows_skip_the_rows_that_fail_the_condition_and_take_several_outcomes():
    data = shops(9)
    fits, kept = bh.rolling("y + v ~ x", data, 30, where="week > 1"), (data["week"] > 1).to_numpy()
    for outcome in "yv":
        alone = bh.rolling(f"{outcome} ~ x", data.filter(kept), 30)
        for table, expected in ((fits.coef, alone.coef), (fits.forecast(), alone.forecast())):
            assert_frame_equal(table.filter(outcome=outcome).drop("outcome").filter(kept), expected)


def test_a_window_learns_its_own_transforms():
    data = shops(10, 60)
    forecast = bh.rolling("v ~ scale(x) | week", data, 50).forecast()["prediction"]
    assert forecast[55] == pytest.approx(bh.ols("v ~ scale(x) | week", data[5:55]).predict(data[55])[0])


@pytest.mark.parametrize("seed", range(3))
def test_nearly_perfect_windows_have_their_errors(seed):
    rng = np.random.default_rng(seed)
    x = np.arange(40.0) * 10.0 ** rng.integers(3, 9)
    data = pl.DataFrame({"x": x, "y": 3 * x * (1 + 3e-16 * rng.normal(size=40))})
    found = bh.rolling("y ~ x", data, 30).se["Intercept"][-1]
    assert found == pytest.approx(bh.ols("y ~ x", data[10:]).se["Intercept"], rel=1e-6, abs=0) and found > 0


@pytest.mark.parametrize("seed", range(6))
def test_a_coefficient_that_is_zero_is_not_rounding(seed):
    rng = np.random.default_rng(seed)
    x, z = rng.integers(-50, 50, (2, 12)) + (seed % 2) * 10**12
    fit = bh.ols("y ~ x + z", {"x": x, "z": z, "y": 3 * x})
    assert dict(fit.coef) == {"Intercept": 0, "x": 3, "z": 0}


def test_a_small_coefficient_beside_a_huge_one_is_kept():
    fit = bh.ols("y ~ 0 + g", {"g": list("aabb"), "y": [1e40, 3e40, 1.0, 3.0]})
    assert fit.coef["g[b]"] == 2


@pytest.mark.parametrize(("freq", "months"), [("ME", 6), ("BME", 3), ("QE", 12), ("MS", 1 + 4)])
def test_months_are_whole(freq, months):
    data = (
        shops(11, 60).to_pandas().set_index(pd.date_range("2015", periods=60, freq=freq)).sample(frac=1, random_state=0)
    )
    nobs = bh.rolling("v ~ 1", data, f"{months}mo").glance().nobs.sort_index()
    assert set(nobs[months:]) == {months // (3 if freq == "QE" else 1)}


def test_a_month_before_a_months_end_is_the_previous_months_end():
    days = pl.date_range(pl.date(2023, 1, 1), pl.date(2023, 12, 31), eager=True)
    glance = bh.rolling("v ~ 1", shops(12, 365).with_columns(t=days), "1mo", time="t").glance()
    ends = glance.filter(pl.col("t") == pl.col("t").dt.month_end())[1:]
    assert ends["nobs"].to_list() == ends["t"].dt.day().to_list()


def test_too_many_windows_to_fit_alone_are_refused(monkeypatch):
    monkeypatch.setattr("betahat.estimate.many.windows.MAX_SINGLES", 10)
    with pytest.raises(bh.BetahatError, match="fitted alone"):
        bh.rolling("y ~ x", shops(0), 30, vcov="HC1")
    fits = bh.rolling(
        "v ~ x", shops(0).with_columns(v=pl.when(pl.col("k") < 99).then(pl.col("x") / 3).otherwise("v")), 30
    )
    assert fits.coef["x"].null_count() == 99 and any("70 windows" in note for note in fits.notes)


@pytest.mark.parametrize(
    ("use", "hint"),
    [
        (lambda data: bh.ols("y ~ x", data).params, "fit.coef"),
        (lambda data: bh.ols("y ~ x", data).summary(), "print"),
        (lambda data: bh.ols("y ~ x", data, cov_type="HC1"), "vcov="),
        (lambda data: bh.ols_by("y ~ x", data, "g", subset="x > 0"), "where="),
        (lambda data: bh.ols_arrays(data["y"].to_numpy(), data.select("x", "z").to_numpy()), "come first"),
    ],
)
def test_other_libraries_names_get_a_hint(use, hint):
    with pytest.raises((AttributeError, bh.BetahatError), match=hint):
        use(shops(0))


@pytest.mark.parametrize("right", ["l(x) + d(z)", "l(x, 0:2) | store"])
def test_lags_are_taken_before_the_rows_are_split(right):
    data = shops(13).with_columns(store=pl.col("k") // 30, week=pl.col("k") % 30, g=pl.col("k") // 120)
    data, options = (
        data.filter(pl.col("k") % 23 > 0).sample(fraction=1, shuffle=True, seed=0),
        {"time": "week", "panel": "store"},
    )
    formula, groups = f"y ~ {right}", [data.filter(g=key) for key in range(3)]
    fits = bh.ols_by(formula, data, "g", **options)
    assert_all_are_ols(fits, [(formula, rows) for rows in groups], options)
    np.testing.assert_allclose(
        fits.predict(data)[data["g"] == 1], bh.ols(formula, groups[1], **options).predict(groups[1])
    )
    many = bh.ols_many(f"y + f(v) ~ {right}", data, **options)
    assert_all_are_ols(many, [(f"{y} ~ {right}", data) for y in ("y", "f(v)")], options)
    assert_alike(bh.ols(formula, data[:200], **options).update(data[200:]), bh.ols(formula, data, **options))
    windows = bh.rolling(formula, data, "expanding", by="store", time="week", min_rows=8)
    last = data.with_row_index().filter(store=4, week=29)["index"][0]
    assert_is_ols(rows_of(windows)[last], formula, data.filter(store=4), **options)
    earlier = bh.ols(formula, data.filter(pl.col("week") < 29, store=4), **options)
    assert windows.forecast()["prediction"][last] == pytest.approx(earlier.predict(data)[last])


def test_new_float32_rows_meet_a_literal_in_their_own_precision():
    old = pl.DataFrame({"dose": [0.0, 0.1, 0.2] * 9, "y": [0.0, 0, 1] * 9})
    updated = bh.ols("y ~ I(dose > 0.1)", old).update(old.cast({"dose": pl.Float32}))
    assert updated.coef["I(dose > 0.1)"] == pytest.approx(1)
    assert np.abs(updated.residuals).max() < 1e-12


def test_steps_come_in_the_order_of_fixest():
    formulas = bh.ols_many("y + v ~ sw(x, z) | sw0(store)", shops(0)).coef["formula"].to_list()
    assert formulas == [f"{y} ~ {x}{effects}" for effects in ("", " | store") for y in "yv" for x in "xz"]


@pytest.mark.parametrize("seed", range(6))
def test_a_model_that_shared_its_sums_is_a_fit_of_its_own_formula(seed, tmp_path, monkeypatch):
    options, effects = OPTIONS[(0, 1, 3, 4, 5, 7)[seed]], ("", " | store + week", " | store[weak]")[seed % 3]
    data = shops(seed).with_columns(pl.when(pl.col("y").is_not_null()).then(name) for name in ("v", "z"))
    fits = bh.ols_many(f"y + v ~ x + csw0(z, f, scale(k)){effects}", data, **options)
    with monkeypatch.context() as patch:
        patch.setattr(gathering, "moments_of", None)
        each = list(fits)
    for fit in each[5], each[3]:
        expected = bh.ols(fit.formula, data, **options)
        needed = data.filter(pl.col("f") != "c").select(list(expected._regression.specification.columns))
        assert_alike(fit, expected)
        assert_alike(fit.with_vcov(cluster="g"), expected.with_vcov(cluster="g"))
        assert_alike(fit.update(needed[:90]), expected.update(needed[:90]))
        np.testing.assert_allclose(fit.residuals, expected.residuals, atol=1e-9)
        fit.save(tmp_path / "model.json")
        np.testing.assert_allclose(bh.load(tmp_path / "model.json").predict(needed), expected.predict(needed))


def test_a_model_that_shared_its_sums_notices_changed_or_absent_rows():
    columns = {name: shops(1)[name].to_numpy().copy() for name in ("v", "weak", "x", "z")}
    early, late = (bh.ols_many("v + weak ~ csw(x, z)", columns) for _ in range(2))
    taken = early[0]
    with pytest.raises(bh.BetahatError, match="a pickle does not hold"):
        pickle.loads(pickle.dumps(late))[0]
    columns["z"][3] += 1
    assert np.isfinite(taken.residuals).all()
    columns["x"][3] += 1
    for use in (lambda: late[0], lambda: taken.residuals, lambda: early[1].residuals):
        with pytest.raises(bh.BetahatError, match="changed"):
            use()


@pytest.mark.parametrize("seed", range(3))
def test_a_common_sample_is_that_of_each_group(seed):
    data, formula = shops(seed).with_columns(store=pl.col("k") // 4), "v ~ sw(x, y) | sw0(store)"
    fits = bh.ols_many(formula, data, by="g", common_sample=True)
    alone = [bh.ols_many(formula, data.filter(g=key), common_sample=True).tidy() for key in range(3)]
    assert_frame_equal(fits.tidy().drop("g"), pl.concat(alone), rel_tol=1e-9)
    assert "common sample" in fits.notes[0] and "common sample" in fits[0, 0].notes[0]
    with pytest.raises(bh.BetahatError, match="Fit all the models again"):
        fits[0, 0].update(data)


@pytest.mark.parametrize("absent", [0, 3])
def test_a_group_that_lacks_one_of_the_chosen_references_has_no_contrasts_and_no_fit(absent):
    data = shops(2).filter((pl.col("g") != 1) | (pl.col("week") != absent))
    with pytest.warns(bh.BetahatWarning, match=f"= {absent} does not occur in 1 group"):
        fits = bh.ols_by("v ~ x + i(week, ref=[0, 3])", data, "g")
    assert [term for term in fits.terms if fits.coef[term][1] is not None] == ["x"]
    assert [fit is None for fit in fits] == [False, True, False] and "Not shown" in str(bh.table(fits))


@pytest.mark.parametrize("formula", ["y ~ C(dose)", "y ~ 1 | dose"])
def test_an_update_does_not_split_a_level_by_its_spelling(formula, tmp_path):
    for name, form in (("a", "{}"), ("b", "{:.2f}")):
        (tmp_path / f"{name}.csv").write_text(
            "y,dose\n" + "".join(f"{k * k},{form.format(k % 2 + 0.5)}\n" for k in range(9))
        )
    fit = bh.ols(formula, tmp_path / "a.csv")
    assert fit.update(tmp_path / "a.csv").df_resid == bh.ols(formula, str(tmp_path / "*.csv")).df_resid == 16
    with pytest.raises(bh.BetahatError, match="spell"):
        fit.update(tmp_path / "b.csv")


def test_beside_slopes_alone_the_mean_is_not_explained_within():
    data = shops(14).with_columns(v=pl.col("v") + 100)
    fit, bare = (bh.ols(f"v ~ {right} | week[[z]]", data) for right in ("x", "1"))
    share = 1 - np.sum(fit.residuals**2) / np.sum(bare.residuals**2)
    assert fit.glance()["within_r2"][0] == pytest.approx(share, rel=1e-10)
