"""The rules for samples, types, factors and prediction, and the refusals that go with them."""

import datetime
import math
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

import betahat as bh

X = [1.0, 2.0, 4.0, 3.0, 7.0, 5.0]
Y = [2.0, 1.0, 5.0, 4.0, 9.0, 4.0]
SLOPE = np.polyfit(X, Y, 1)[0]


def fit(formula, weights=None, **columns):
    return bh.ols(formula, {"x": X, "y": Y} | columns, weights=weights)


@pytest.mark.parametrize(
    ("formula", "columns", "message"),
    [
        ("y ~ incme", {"income": X}, "no column 'incme'.*Did you mean 'income'"),
        ("y ~ x", {"x": [*X[:5], math.inf]}, "'x' has infinite"),
        ("y ~ log(x - 1)", {}, r"'log\(x - 1\)' has infinite"),
        ("y ~ x:z", {"x": [1e200, *X[1:]], "z": [1e200, *X[1:]]}, "'x:z' has infinite"),
        ("y ~ x + z", {"z": [None] * 6}, r"missing values \(z: 6\)"),
        ("y ~ center(x) + z", {"z": [None] * 6}, r"missing values \(z: 6\)"),
        ("y ~ x", {"x": [], "y": []}, "no rows"),
        ("y ~ x", {"x": X[:4]}, "differ in length"),
        ("y ~ x", {"x": ["1", "2", "?", "4", "5", "6"]}, r"'x'.*'\?' is not a number"),
        ("y ~ x", {"x": ["1,200", "2,100", "$3", "4", "5", "6"]}, "'x' holds text"),
        ("g ~ x", {"g": list("ababab")}, "'g' holds text"),
        ("y ~ log(g)", {"g": list("ababab")}, "'g' holds text"),
        ("y ~ x", {"x": [[1]] * 6}, "neither numbers nor labels"),
        ("y ~ C(g, ref='z')", {"g": list("ababab")}, "reference level 'z'"),
        ("y ~ poly(x, 2)", {"x": [1, 2] * 3}, "degree of at most 1"),
        ("y ~ scale(x)", {"x": [1] * 6}, "does not vary"),
        ("y ~ bs(x, df=4, upper_bound=3)", {}, "within the bounds"),
        ("y ~ I(x == 'a')", {}, "not a number"),
        ("y + x ~ z", {"z": X}, r"ols_many.*I\(y \+ x\)"),
        ("y ~ Intercept", {"Intercept": X}, "Rename the column"),
        ("y ~ x | g", {"g": range(6)}, "singletons"),
    ],
)
def test_refusals_name_their_cause(formula, columns, message):
    with pytest.raises(bh.BetahatError, match=message):
        fit(formula, **columns)


@pytest.mark.parametrize(
    ("weights", "kind", "message"),
    [
        ([-1, *X[1:]], "precision", "'w' include a negative"),
        ([0.5] * 6, "frequency", "whole"),
        ([0] * 6, "precision", "zero weight"),
    ],
)
def test_bad_weights_are_refused(weights, kind, message):
    with pytest.raises(bh.BetahatError, match=message):
        bh.ols("y ~ x", {"x": X, "y": Y, "w": weights}, weights="w", weight_kind=kind)


@pytest.mark.parametrize("formula", ["y ~ g", "y ~ C(a):C(b)"])
def test_too_many_columns_are_refused_with_the_remedy(formula):
    rows = pl.int_range(1_000_000, eager=True)
    data = pl.DataFrame({"y": rows, "g": "id" + rows.cast(pl.String), "a": rows % 1000, "b": rows // 20 % 997})

    with pytest.raises(bh.BetahatError, match=r"5,000 columns.*\|"):
        bh.ols(formula, data)


def test_rows_go_for_gaps_then_zero_weights_and_each_is_counted():
    result = fit(
        "y ~ log(x) + g",
        "w",
        x=[*X, None, -1.0, math.inf],
        y=[*Y, 1.0, 1.0, 1.0],
        g=[*"bcbcbc", "a", "a", "a"],
        w=[1] * 8 + [0],
        unused=[math.inf] * 9,
    )

    assert dict(result.coef) == pytest.approx(dict(fit("y ~ log(x) + g", g=list("bcbcbc")).coef), rel=1e-14)
    assert np.isnan(result.fitted).tolist() == [False] * 6 + [True] * 3
    assert result.notes == [
        "Dropped 2 of 9 rows for missing values (x: 1, log(x): 1).",
        "Dropped 1 row with zero weight.",
    ]


def test_transforms_learn_from_the_rows_that_are_left():
    result = fit("y ~ center(x)", x=[*X, 1000.0], y=[*Y, None])

    assert result.coef["Intercept"] == pytest.approx(np.mean(Y))


@pytest.mark.parametrize("table", [dict, pd.DataFrame, pl.DataFrame])
@pytest.mark.parametrize(
    ("convert", "unit"),
    [
        (lambda x: Decimal(int(x)) / 4, 0.25),
        (lambda x: datetime.date(2025, 1, int(x)), 1),
        (lambda x: datetime.datetime(2025, 1, 1, int(x)), 3600),
        (lambda x: datetime.datetime(2025, 1, 1, int(x), tzinfo=datetime.UTC), 3600),
        (lambda x: datetime.timedelta(minutes=x), 60),
    ],
)
def test_decimals_dates_and_times_are_numbers(table, convert, unit):
    assert bh.ols("y ~ x", table({"x": list(map(convert, X)), "y": Y})).coef["x"] == pytest.approx(SLOPE / unit)


def test_a_model_of_dates_predicts_datetimes_in_its_own_unit():
    result = fit("y ~ x", x=[datetime.date(2025, 1, int(x)) for x in X])

    assert result.predict(pd.DataFrame({"x": pd.to_datetime(["2025-01-01"])})).item() == pytest.approx(result.fitted[0])
    with pytest.raises(bh.BetahatError, match="date values"):
        result.predict({"x": [1.0]})


def test_comparisons_give_zeros_and_ones():
    days = [datetime.date(2025, 1, int(x)) for x in X]
    columns = {"b": [x > 3 for x in X], "g": ["hi" if x > 3 else "lo" for x in X], "d": days}

    for term in ("b", "I(x > 3)", "I(g == 'hi')", "I(d > '2025-01-03')", "I(g != 'lo' & x > 0)"):
        assert list(fit(f"y ~ {term}", **columns).coef.values()) == pytest.approx([7 / 3, 6 - 7 / 3])


@pytest.mark.parametrize(
    ("term", "labels", "names"),
    [
        ("C(g)", [100, 2, 10], ["10", "100"]),
        ("C(g)", ["100", "2", "10"], ["10", "100"]),
        ("C(g)", ["7", "007", "8"], ["7", "8"]),
        ("C(g)", [2**60 + 2, 2**60, 2**60 + 1], [2**60 + 1, 2**60 + 2]),
        ("C(g, ref=10)", [100, 2, 10], ["2", "100"]),
        ("g", pl.Series(["a", "z", "m"], dtype=pl.Enum(["unused", "z", "m", "a"])), ["m", "a"]),
        ("g", pd.Categorical(["a", "z", "m"], ["unused", "z", "m", "a"]), ["m", "a"]),
        ("g", pl.Series(["z", "a", "m"], dtype=pl.Categorical), ["m", "z"]),
    ],
)
def test_level_order(term, labels, names):
    assert list(fit(f"y ~ {term}", g=labels, y=Y[:3]).coef)[1:] == [f"{term}[T.{name}]" for name in names]


def test_labels_that_differ_by_case_or_padding_get_a_note():
    assert "'Male' and 'male '" in fit("y ~ g", g=["Male", "male ", "x"] * 2).notes[0]


def test_prediction_keeps_places_and_matches_labels_by_value():
    result = fit("y ~ x + C(g)", g=[1, 2] * 3)

    for labels in ([2, None, 1], [2.0, math.nan, 1.0], ["2", None, "1"]):
        assert_allclose(result.predict({"x": [2, 1, 1], "g": labels}), [result.fitted[1], math.nan, result.fitted[0]])
    with pytest.raises(bh.BetahatError, match=r"C\(g\).*'3'"):
        result.predict({"x": [1], "g": [3]})


@pytest.mark.parametrize(
    "new",
    [{"x": 2}, {"x": [2], "other": "a"}, [{"x": 2}], pd.Series({"y": 9, "x": 2}), pd.Series([2]), [[2]], np.array([2])],
)
def test_one_new_row_may_be_written_in_any_usual_way(new):
    result = fit("y ~ x")

    assert list(result.predict(new)) == [result.fitted[1]]


def test_periods_are_their_first_days():
    months = pd.Series(pd.period_range("2025-01", periods=6, freq="M"))

    assert fit("y ~ x", x=months).coef == fit("y ~ x", x=months.dt.start_time.dt.date).coef


def test_coefficients_are_read_only_and_align_by_name():
    first, second = fit("y ~ x + z", z=[1, 0] * 3).coef, fit("y ~ z + x", z=[1, 0] * 3).coef

    both = pd.DataFrame({"first": first, "second": second})

    assert_allclose(both["first"], both["second"])
    with pytest.raises(TypeError, match="read-only"):
        first["x"] = 0


def test_a_row_that_breaks_a_collinearity_has_no_prediction():
    with pytest.warns(bh.BetahatWarning):
        result = fit("y ~ x + z", z=[x / 10 for x in X])

    assert np.isnan(result.predict({"x": [300.0, 3.0], "z": [30.0, 0.31]})).tolist() == [False, True]


def test_degenerate_fits_give_missing_values():
    constant, saturated, perfect = fit("y ~ x", y=[0.7] * 6), fit("y ~ C(x)"), fit("y ~ x", y=[2 * x for x in X])

    assert math.isnan(constant.r2)
    assert dict(constant.coef) == {"Intercept": 0.7, "x": 0.0}
    assert np.isnan(np.asarray(saturated.se)).all()
    assert (perfect.r2, perfect.sigma) == (1.0, 0.0)


def test_later_passes_refuse_changed_or_reordered_data():
    data = pd.DataFrame({"x": X, "y": Y, "g": list("ababab")})
    result = bh.ols("y ~ x + g", data)

    data.iloc[:] = data.iloc[::-1].to_numpy()
    with pytest.raises(bh.BetahatError, match="order"):
        _ = result.residuals
    data.iloc[:] = data.iloc[::-1].to_numpy()
    assert len(result.residuals) == 6
    for column, value in (("g", "b"), ("g", "new"), ("y", 2.000001)):
        data.loc[0, ["g", "y"]] = "a", 2.0
        data.loc[0, column] = value
        with pytest.raises(bh.BetahatError, match="changed"):
            _ = result.fitted


@pytest.mark.parametrize("dtype", [float, int])
def test_masks_survive_in_lists(dtype):
    values = np.random.default_rng(0).integers(0, 100, (40, 3)).astype(dtype)
    table = np.ma.masked_greater(values, 90)
    X, y = table[:, :2], table[:, 2]
    for rows, columns in ((list(X), X), (list(X[:, 0]), X[:, 0])):
        fit, expected = bh.ols_arrays(rows, list(y)), bh.ols_arrays(columns, y)
        assert (fit.nobs, fit.coef) == (expected.nobs, expected.coef)
        assert fit.nobs < 40


def test_levels_that_differ_by_rounding_are_noted():
    data = {"a": [0.3, 0.5, 0.9] * 4, "b": [0.1, 0.3, 0.2] * 4, "y": np.arange(12.0) ** 2}
    assert any("only by rounding" in note for note in bh.ols("y ~ C(a - b)", data).notes)
    assert not bh.ols("y ~ C(a)", data).notes
