"""Saving, loading, pickling and updating."""

import contextlib
import datetime
import json
import pickle
import random
import warnings
from decimal import Decimal
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from polars.testing import assert_frame_equal

import betahat as bh
from betahat.models.saving.envelope import checksum

KEPT = Path(__file__).parent.with_name("saved")
MODELS = {
    "plain": ("y ~ .", {}),
    "transforms": ("y ~ poly(x, 2) + bs(z, df=4) + scale(w) + center(d) + offset(z)", {"vcov": "HC3"}),
    "factors": ("y ~ x * g + g:C(year) + t", {"weights": "w", "vcov": "CR2", "cluster": "firm"}),
    "absorbed": ("y ~ x + g | firm", {"weights": "w"}),
    "three-way": ("y ~ x + I(2 * x) | firm + g^year + region", {"cluster": ["firm", "year"]}),
    "instruments": ("y ~ x | year | d ~ z + w", {"cluster": "firm", "weights": "k", "weight_kind": "frequency"}),
    "refined": ("I(1e200 * y) ~ 0 + x + I(x + 1e-9 * z)", {}),
}
FORMAT_2 = MODELS | {
    "factors": ("y ~ x * g", {"weights": "w", "vcov": "CR2", "cluster": "region^year"}),
    "slopes": ("y ~ x | region[z] + year[[d]]", {"where": "w > 1.1"}),
    "lags": ("y ~ l(x) + d(z) + i(year, w, ref=1)", {"time": "period", "panel": "region", "vcov": "DK"}),
    "places": ("y ~ ns(d, df=3) + clip(w, 1.2, 1.8)", {"vcov": bh.Conley("x", "z", cutoff_km=30)}),
}

pytestmark = pytest.mark.filterwarnings("ignore::betahat.BetahatWarning")


def panel(seed=0, n=300):
    rng = np.random.default_rng(seed)
    x, z, noise = rng.normal(size=(3, n))
    labels = {name: rng.integers(0, size, n) for name, size in {"firm": 60, "year": 4, "region": 5, "k": 4}.items()}
    numbers = {"x": x, "z": z, "d": z + noise, "w": rng.uniform(1, 2, n), "t": 2**60 + rng.integers(0, 999, n)}
    return pl.DataFrame({"y": x + z + noise + rng.normal(size=n), "g": rng.choice(list("bcd"), n), **labels, **numbers})


def assert_same(got, want, data, **tolerance):
    assert_frame_equal(got.tidy(), want.tidy(), **tolerance)
    assert_frame_equal(got.glance(), want.glance(), **tolerance)
    # The advice on few clusters is kept as it was worded when the model was fitted.
    assert [n for n in got.notes if "too small" not in n] == [n for n in want.notes if "too small" not in n]
    if "|" in got.formula:  # with absorbed effects, intervals are classical
        got, want = got.with_vcov("iid"), want.with_vcov("iid")
        if got._solution.system.moments.cells:  # merged cells are summed in another order
            tolerance = {"rel_tol": tolerance.get("rel_tol", 1e-14), "abs_tol": 0}
    assert_frame_equal(got.predict_interval(data), want.predict_interval(data), **tolerance)


@pytest.mark.parametrize("name", MODELS)
def test_a_loaded_or_pickled_model_is_the_same(name, tmp_path):
    formula, options = MODELS[name]
    fit = bh.ols(formula, panel(), **options)
    fit.save(tmp_path / "model.json", sums=True)

    for again in (bh.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(fit))):
        assert repr(again) == repr(fit)
        assert_same(again, fit, panel(), check_exact=True)
        with pytest.raises(bh.BetahatError, match="needs the rows"):
            _ = again.residuals


@pytest.mark.parametrize("name", MODELS)
def test_by_default_a_file_has_what_a_summary_and_a_prediction_need_in_any_order_of_keys(name, tmp_path):
    (formula, options), path, new = MODELS[name], tmp_path / "model.json", panel(1)
    fit = bh.ols(formula, panel(), **options)
    fit.save(path)
    path.write_text(json.dumps(json.loads(path.read_text()), sort_keys=True, indent=1))
    loaded, new = bh.load(path), new.filter(pl.col("z").abs() < 2)
    loaded.save(path)

    for again in (loaded, bh.load(path), pickle.loads(pickle.dumps(loaded))):
        assert repr(again) == repr(fit)
        assert_allclose(again.predict(new), fit.predict(new), rtol=1e-14)
        for effect, table in fit.fixed_effects().items() if "|" in formula else ():
            assert_frame_equal(again.fixed_effects()[effect], table, rel_tol=1e-13)


def test_a_row_that_breaks_a_collinearity_with_the_effects_has_no_prediction_after_loading(tmp_path):
    data = panel().with_columns(size=pl.col("firm") ** 2)
    bh.ols("y ~ x + size | firm + year", data).save(tmp_path / "model.json")
    new = data.filter(pl.len().over("firm") > 1).head(2).with_columns(pl.col("size") + pl.Series([0, 1]))

    assert np.isnan(bh.load(tmp_path / "model.json").predict(new)).tolist() == [False, True]


def test_what_needs_the_sums_is_refused_by_naming_them(tmp_path):
    path = tmp_path / "model.json"
    bh.ols("y ~ x | year + region | d ~ z", panel()).save(path)
    loaded = bh.load(path)

    for use in (loaded.update, loaded.predict_interval, loaded.first_stages["d"].predict):
        with pytest.raises(bh.BetahatError, match="sums=True"):
            use(panel(1))
    with pytest.raises(bh.BetahatError, match="sums=True"):
        loaded.save(path, sums=True)


@pytest.mark.parametrize("seed", range(3))
def test_by_default_a_file_holds_no_label_of_a_dropped_row_and_does_not_grow_with_the_cells(seed, tmp_path):
    def saved(rows):
        data = panel(seed, rows).with_columns(id="id" + (pl.int_range(rows) % 300).cast(pl.String))
        data[0, "id"], data[1, "id"], data[1, "x"] = "secret-alone", "secret-missing", None
        data[0, "g"] = data[1, "g"] = "secret-level"
        data = data.with_columns(pl.col("g").cast(pl.Enum(["secret-level", "d", "c", "b"])))
        bh.ols("y ~ x + g | id + firm + id^k", data).save(tmp_path / "model.json")
        return (tmp_path / "model.json").read_text()

    small, large = saved(12_000), saved(60_000)

    assert "secret" not in small
    assert len(large) < 1.05 * len(small)


def test_another_program_can_score_rows_from_the_readable_parts(tmp_path):
    data = panel(n=900)
    fit = bh.ols("y ~ x | firm[z] + g^year", data)
    fit.save(tmp_path / "model.json")
    model = json.loads((tmp_path / "model.json").read_text())["model"]

    def score(row):
        total = sum(value * row[term] for term, value in model["coefficients"].items())
        for effect in model["effects"]:
            k = list(zip(*effect["labels"].values(), strict=True)).index(tuple(str(row[c]) for c in effect["labels"]))
            total += effect["intercepts"][k] + sum(slopes[k] * row[x] for x, slopes in effect["slopes"].items())
        return total

    assert_allclose(list(map(score, data.head(50).iter_rows(named=True))), fit.fitted[:50], atol=1e-12)


@pytest.mark.parametrize("name", ["absorbed", "three-way"])
def test_files_of_format_1_still_update(name):
    rows, (formula, options) = pl.read_csv(KEPT / "rows.csv"), MODELS[name]
    fitted = bh.ols(formula, rows, **options)
    more = rows.filter(pl.Series(fitted.residuals).is_not_nan()).with_columns(pl.col("y") + pl.col("z") ** 2)

    fit = bh.load(KEPT / "format-1" / f"{name}.json").with_vcov("iid").update(more)

    assert_allclose(fit.coef, bh.ols(formula, pl.concat([rows, more]), **options).coef, rtol=1e-10)


@pytest.mark.parametrize("name", MODELS)
def test_files_of_format_1_still_open(name):
    """These files were written by the release that introduced the format. They are never regenerated."""
    fit = bh.load(KEPT / "format-1" / f"{name}.json")
    rows = pl.read_csv(KEPT / "rows.csv")
    formula, options = MODELS[name]

    assert_same(fit, bh.ols(formula, rows, **options), rows, rel_tol=1e-9, abs_tol=0)


@pytest.mark.parametrize("name", FORMAT_2)
def test_files_of_format_2_still_open(name):
    """As those of format 1, these are never regenerated. Models with effects are kept with and without their sums."""
    rows = pl.read_csv(KEPT / "rows.csv").with_columns(period=pl.int_range(pl.len()).over("region"))
    formula, options = FORMAT_2[name]
    want = bh.ols(formula, rows, **options)

    assert_same(bh.load(KEPT / "format-2" / f"{name}.json"), want, rows, rel_tol=1e-9, abs_tol=0)
    if "|" in formula:
        brief = bh.load(KEPT / "format-2" / f"{name}-without-sums.json")
        assert_frame_equal(brief.tidy(), want.tidy(), rel_tol=1e-9, abs_tol=0)
        assert_allclose(brief.predict(rows), want.predict(rows), rtol=0, atol=1e-9)


@pytest.mark.parametrize(
    "labels",
    [
        [True, False],
        [0.1, float("inf")],
        [2**63 + 1, 2**63 + 2],
        [Decimal("1.10"), Decimal("2.25")],
        [datetime.date(2025, 1, 1), datetime.date(1900, 1, 1)],
        [datetime.datetime(2025, 1, k, tzinfo=datetime.UTC) for k in (1, 2)],
        [datetime.timedelta(1), datetime.timedelta(2)],
        ["naïve\n", "</script>"],
    ],
)
def test_labels_of_every_type_survive(labels):
    data = {"y": [1.0, 2, 4, 9], "g": labels * 2}
    fit = bh.ols("y ~ C(g)", data)

    again = pickle.loads(pickle.dumps(fit))

    assert dict(again.coef) == dict(fit.coef)
    assert again.predict(data).tolist() == [2.5, 5.5, 2.5, 5.5]


def test_the_file_does_not_grow_with_the_rows_or_name_unused_columns():
    small, large = (
        pickle.dumps(bh.ols("y ~ np.log(w) + g | firm", panel(n=n), cluster="year")) for n in (3000, 90_000)
    )

    assert len(large) < 1.05 * len(small)
    assert b"region" not in large


def test_fractions_in_later_rows_are_not_cut_to_whole_labels():
    fit = bh.ols("y ~ C(k + 1)", {"y": [1.0, 2], "k": [0, 1]}).update({"y": [4.0], "k": [1.5]})

    assert list(fit.coef.values()) == [1, 1, 3]


def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    path = tmp_path / "model.json"
    path.write_text("old")

    def full(descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("os.fsync", full)
    with pytest.raises(bh.BetahatError, match="No space"):
        bh.ols("y ~ x", panel()).save(path)
    assert [(each.name, each.read_text()) for each in tmp_path.iterdir()] == [("model.json", "old")]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda text: text[:-40], "not whole JSON"),
        (lambda text: text.replace('"rows": 300', '"rows": 301'), "checksum"),
        (lambda text: text.replace('"format": 2', '"format": 3'), "newer format 3"),
        (lambda text: "[1]", "not a saved"),
        (lambda text: "{" + '"a":{' * 100_000, "not whole JSON"),
    ],
)
def test_damage_is_named(tmp_path, damage, message):
    path = tmp_path / "model.json"
    bh.ols("y ~ x", panel()).save(path)
    path.write_text(damage(path.read_text()))

    with pytest.raises(bh.BetahatError, match=message):
        bh.load(path)


def places(value):
    if isinstance(value, dict | list):
        for key in list(value)[:16] if isinstance(value, dict) else range(min(3, len(value))):
            yield value, key
            yield from places(value[key])


@pytest.mark.parametrize("name", MODELS)
def test_only_refusals_come_of_a_resealed_file_with_any_part_changed(name, tmp_path):
    rng, path, refused = random.Random(0), tmp_path / "model.json", 0
    bh.ols(MODELS[name][0], panel(), **MODELS[name][1]).save(path)
    originals, rows = [(KEPT / "format-1" / f"{name}.json").read_text(), path.read_text()], panel(n=20)
    for original in originals * 30:
        document = json.loads(original)
        parts = list(places(document["model"]))
        (parent, key), (other, other_key) = rng.choices(parts, k=2)
        parent[key] = json.loads(json.dumps(rng.choice([None, -1, 0, 2**70, 1e308, "", [], {}, other[other_key]])))
        path.write_text(json.dumps(document | {"sha256": checksum(document["model"])}))
        try:
            with warnings.catch_warnings(action="ignore"):
                fit = bh.load(path)
                with contextlib.suppress(bh.BetahatError):
                    fit.predict(rows)
                    fit.predict_interval(rows)
        except bh.BetahatError:
            refused += 1
    assert refused > 25


def later_rows(seed):
    """New rows with a level that sorts first, new firms (some alone), and gaps."""
    more = panel(seed, 120)
    return more.with_columns(
        pl.col("g").replace("d", "a"), pl.col("firm") * 2 + 1000 * (pl.col("x") > 1), pl.col("x").shift(2)
    )


@pytest.mark.parametrize("name", MODELS)
def test_update_equals_a_fit_on_all_rows(name):
    formula, options = MODELS[name]
    parts = [panel(), later_rows(1), later_rows(2)]
    everything = pl.concat(parts)

    fit = bh.ols(formula, parts[0], **options).update(parts[1]).update(parts[2].clear()).update(parts[2])

    want = bh.ols(formula, everything, **options)
    assert_same(fit, want, everything, rel_tol=1e-9, abs_tol=0)
    assert_allclose(fit.residuals, want.residuals, rtol=0, atol=1e-9 * want.sigma)


@pytest.mark.parametrize(
    "formula",
    ["y ~ x * g + t", "y ~ x + g | firm", "y ~ x | firm + g^year", "y ~ g | d ~ z", "y ~ x | firm[z] + k[[d]]"],
)
@pytest.mark.parametrize("weights", [None, "w"])
def test_a_loaded_model_updates_without_its_rows(formula, weights):
    first, more = panel(n=900), later_rows(1)

    fit = pickle.loads(pickle.dumps(bh.ols(formula, first, weights=weights))).update(more)

    assert_same(fit, bh.ols(formula, pl.concat([first, more]), weights=weights), more, rel_tol=1e-10, abs_tol=0)


@pytest.mark.parametrize(
    ("formula", "options", "reason"),
    [("y ~ center(x)", {}, r"center\(x\)"), ("y ~ x", {"vcov": "HC1"}, "HC1"), ("y ~ x | firm", {}, "singletons")],
)
def test_update_refuses_when_it_needs_rows_that_are_gone(formula, options, reason):
    loaded = pickle.loads(pickle.dumps(bh.ols(formula, panel(n=100), **options)))

    with pytest.raises(bh.BetahatError, match=f"old rows.*{reason}"):
        loaded.update(panel(1))


@pytest.mark.parametrize("path", [None, 3, b"a.json", ["a.json"], "a\0.json"])
def test_what_is_not_a_path_is_refused(path):
    fit = bh.ols("body_mass_g ~ year", bh.example_path())
    for use in (bh.load, fit.save, fit.report, bh.table([fit]).save):
        with pytest.raises(bh.BetahatError, match="Give the name of a file"):
            use(path)


def test_absorbed_durations_are_saved_as_seconds(tmp_path):
    rng = np.random.default_rng(0)
    waits = [datetime.timedelta(hours=1), datetime.timedelta(milliseconds=1500)] * 10
    rows = pl.DataFrame({"y": rng.normal(size=20), "x": rng.normal(size=20), "wait": waits})
    fit = bh.ols("y ~ x | wait", rows)

    fit.save(path := tmp_path / "m.json")

    assert set(json.loads(path.read_text())["model"]["effects"][0]["labels"]["wait"]) == {"3600", "1.5"}
    assert_allclose(bh.load(path).predict(rows), fit.predict(rows), rtol=1e-12)
