"""Labelled variables keep their codes, and labels match by value whatever holds them."""

import datetime as dt
import pickle
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyreadstat
import pytest

import betahat as bh
from betahat.errors import DataError
from betahat.sources.dispatch import source_of

REGIONS = {1: "North", 2: "South", 5: "East", 9: "Nobody"}


@pytest.fixture
def data():
    rng = np.random.default_rng(0)
    return pd.DataFrame({"region": rng.choice([1, 2, 5], 80), "x": rng.normal(size=80), "y": rng.normal(size=80)})


@pytest.fixture(params=["dta", "sav"])
def labelled(request, tmp_path):
    def labelled(frame, name="a", labels=REGIONS, **options):
        path = tmp_path / f"{name}.{request.param}"
        getattr(pyreadstat, f"write_{request.param}")(frame, path, variable_value_labels={"region": labels}, **options)
        return path

    return labelled


def assert_same(fit, wanted):
    assert np.asarray(fit.coef) == pytest.approx(np.asarray(wanted.coef), rel=1e-11)


@pytest.mark.parametrize(
    ("formula", "by_code"),
    [
        ("y ~ x + region", "y ~ x + C(region)"),
        ("y ~ I(region != 2)", None),
        ("y ~ I(region > 1 & x > 0)", None),
        ("y ~ I(region == 'South')", "y ~ I(region == 2)"),
        ("y ~ C(region, ref=5)", None),
        ("y ~ C(region, ref='East')", "y ~ C(region, ref=5)"),
        ("y ~ I(region)", None),
        ("region ~ x", None),
        ("y ~ x | region", None),
    ],
)
def test_the_codes_are_what_a_model_uses(data, labelled, formula, by_code):
    assert_same(bh.ols(formula, labelled(data)), bh.ols(by_code or formula, data))


def test_the_labels_show_the_levels_and_serve_for_new_rows(data, labelled, tmp_path):
    fit = bh.ols("y ~ region", path := labelled(data))
    fit.save(tmp_path / "model.json")
    assert "Nobody" not in (tmp_path / "model.json").read_text()
    means = data.groupby("region").y.mean()[[5, 1]].to_numpy()
    for each in fit, bh.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(fit)):
        assert list(each.coef) == ["Intercept", "region[T.South]", "region[T.East]"]
        for new in [5, 1], [5.0, 1.0], ["5", "1"], ["East", "North"], pd.Categorical(["East", "North"]):
            assert each.predict({"region": new}) == pytest.approx(means)
    assert list(bh.ols("y ~ x | region", path).fixed_effects()["region"]["region"]) == ["North", "South", "East"]
    assert list(bh.ols("y ~ C(region)", bh.File(path, value_labels=False)).coef)[1] == "C(region)[T.2]"
    assert bh.ols("y ~ region", bh.File(path, missing="East")).nobs == (data.region != 5).sum()


@pytest.mark.parametrize("later", [REGIONS, {1: "N", 2: "S", 5: "E", 7: "W"}, {1: "North"}, None])
def test_files_and_updates_match_by_code(data, labelled, tmp_path, later):
    data.loc[75:, "region"] = 7
    first, second = labelled(data[:40]), tmp_path / "b.csv"
    data[40:].to_csv(second, index=False)
    second = labelled(data[40:], "b", later) if later else second
    for fit in bh.ols("y ~ x + region", [first, second]), bh.ols("y ~ x + region", first).update(second):
        assert_same(fit, bh.ols("y ~ x + C(region)", data))
        assert list(fit.coef)[2:4] == ["region[T.South]", "region[T.East]"]


def test_a_model_fitted_on_the_labels_takes_the_codes(data, labelled):
    words = data.assign(region=pd.Categorical(data.region.map(REGIONS), ["North", "South", "East"]))
    fit, wanted = bh.ols("y ~ x + region", words[:40]), bh.ols("y ~ x + region", words)
    assert fit.predict(labelled(data)) == pytest.approx(fit.predict(words).to_numpy())
    assert fit.update(labelled(data[40:])).coef == pytest.approx(wanted.coef)


def test_files_that_swap_the_codes_of_two_labels_are_refused(data, labelled):
    files = [labelled(data[:40]), labelled(data[40:], "b", REGIONS | {1: "South", 2: "North"})]
    with pytest.raises(DataError, match="value_labels=False"):
        bh.ols("y ~ x | region", files)
    assert_same(bh.ols("y ~ x | region", bh.File(files, value_labels=False)), bh.ols("y ~ x | region", data))


def test_text_codes_have_labels_too(data, tmp_path):
    data["region"] = data.region.map({1: "n", 2: "s", 5: "e"})
    labels = {"region": {"n": "North", "s": "South", "e": "East"}}
    pyreadstat.write_sav(data, path := tmp_path / "a.sav", variable_value_labels=labels)
    assert list(bh.ols("y ~ region", path).coef)[1:] == ["region[T.North]", "region[T.South]"]
    for value in "s", "South":
        assert_same(bh.ols(f"y ~ I(region == '{value}')", path), bh.ols("y ~ I(region == 's')", data))


def test_variable_labels_come_with_the_source(data, labelled):
    assert source_of(labelled(data, column_labels={"x": "Years at school"})).variable_labels == {"x": "Years at school"}
    assert source_of(data).variable_labels == {}


_DAYS = pd.date_range("2020-01-01", periods=3, freq="MS")
_HOURS = pd.to_timedelta([1, 2, 3], "h")
SPELLINGS = {
    "numbers": [
        [1, 2, 30],
        [1.0, 2.0, 30.0],
        np.float32([1, 2, 30]),
        pl.Series([Decimal("1.00"), Decimal("2.00"), Decimal("30.00")]),
        pd.Categorical([1, 2, 30]),
        pd.Categorical([1.0, 2.0, 30.0]),
        ["1", "2", "30"],
    ],
    "booleans": [[False, True, True], [0, 1, 1], [0.0, 1.0, 1.0], pd.Categorical([False, True, True])],
    "dates": [
        _DAYS,
        _DAYS.as_unit("ns").tz_localize("UTC"),
        list(_DAYS.date),
        _DAYS.to_period("M"),
        pd.Categorical(_DAYS),
        pd.Categorical(_DAYS.date),
        ["2020-01-01", "2020-02-01", "2020-03-01"],
    ],
    "durations": [_HOURS, _HOURS.as_unit("ms"), [dt.time(1), dt.time(2), dt.time(3)], [3600, 7200, 10800]],
}


@pytest.mark.parametrize("kind", SPELLINGS)
def test_a_level_is_one_level_whatever_holds_it(kind):
    rng = np.random.default_rng(0)
    rows, y = np.tile([0, 1, 2], 3), rng.normal(size=(2, 9))
    held = [[each[k] for k in rows] if isinstance(each, list) else each[rows] for each in SPELLINGS[kind]]
    wanted = bh.ols("y ~ C(g)", {"g": held[0], "y": y[0]}).update({"g": held[0], "y": y[1]})
    for first in held:
        fit = bh.ols("y ~ C(g)", {"g": first, "y": y[0]})
        for second in held:
            assert_same(fit.update({"g": second, "y": y[1]}), wanted)


def test_times_beside_labels_that_are_none_are_refused():
    fit = bh.ols("y ~ 1 | g", {"g": _DAYS.repeat(2), "y": np.arange(6.0)})
    for later in [2020, 2020], ["Jan", "Jan"]:
        with pytest.raises(DataError, match="cannot be matched with dates"):
            fit.update({"g": later, "y": [1.0, 2.0]})


def test_a_lone_surrogate_is_a_label_like_any_other(tmp_path):
    text, y = ["a\udc80", "a\udc81", "b"] * 2, np.arange(6.0)
    for held in text, np.array(text), pd.Series(text, dtype=object), pd.Series([*text[:5], 7], dtype=object):
        fit = bh.ols("y ~ g - 1", {"g": held, "y": y})
        assert (fit.coef["g[a\\udc80]"], fit.coef["g[a\\udc81]"]) == (1.5, 2.5)
        fit.save(tmp_path / "model.json")
        assert bh.load(tmp_path / "model.json").predict({"g": text[:1]}) == pytest.approx([1.5])


@pytest.mark.parametrize("first", [-5, 2**62, 2**64, 2**127])
def test_whole_labels_of_any_length_survive_saving(tmp_path, first):
    ids = [first, first + 1] * 2
    bh.ols("y ~ 1 | g", {"g": ids, "y": [1.0, 2, 3, 6]}).save(tmp_path / "model.json")
    assert bh.load(tmp_path / "model.json").predict({"g": ids}) == pytest.approx([2, 4, 2, 4])


@pytest.mark.parametrize("formula", ["y ~ .", "y ~ `x\udce9`"], ids=["dot", "named"])
def test_a_lone_surrogate_in_the_name_of_a_used_column_is_refused(formula):
    data = {"y": [1.0, 2, 4, 3], "z": [0.0, 1, 0, 1], "x\udce9": [1.0, 5, 2, 7]}

    with pytest.raises(bh.BetahatError, match="not decoded"):
        bh.ols(formula, data)
    assert bh.ols("y ~ z", data).nobs == 4
