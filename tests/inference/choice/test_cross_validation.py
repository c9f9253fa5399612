import dask.dataframe as dd
import numpy as np
import polars as pl
import pytest

import betahat as bh
from betahat.errors import LimitError
from betahat.inference.choice import folds

MODELS = [
    ("y ~ x0 + x1", {}),
    ("y ~ 0 + x0 + offset(x1)", {"where": "x2 > -1"}),
    ("y ~ g * x0 + h", {"weights": "w"}),
    ("y ~ x0 + g", {"weights": "count", "weight_kind": "frequency"}),
    ("y ~ x0 + g | unit", {}),
    ("y ~ x0 | unit + year", {"weights": "w"}),
    ("y ~ x0 | g[x1] + year", {}),
    ("y ~ 1 | unit", {}),
    ("y ~ x0 | d ~ z", {}),
    ("y ~ x0 | unit | d ~ z", {"weights": "w"}),
]


def refits(formula, data, options, predict=lambda fit, new: fit.predict(new)):
    """Return each fold's weighted squared error and weight."""
    found = []
    for k in range(4):
        held = data.filter(pl.col("fold") == k, pl.col("x2") > (-1 if "where" in options else -99))
        errors = held["y"].to_numpy() - predict(bh.ols(formula, data.filter(pl.col("fold") != k), **options), held)
        weights = held[options["weights"]].to_numpy() if "weights" in options else np.ones(len(held))
        found.append((weights @ errors**2, weights.sum()))
    return np.array(found).T


def dummies_by_fold(X, y, fold):
    """Return each row's held-out error, NaN outside the row space of the other folds."""
    errors = np.full(len(y), np.nan)
    for k in np.unique(fold):
        own, inverse = fold == k, np.linalg.pinv(X[fold != k], 1e-10)
        known = np.abs(X[own] @ inverse @ X[~own] - X[own]).max(axis=1) < 1e-8
        errors[own] = np.where(known, y[own] - X[own] @ inverse @ y[~own], np.nan)
    return errors


@pytest.mark.parametrize(("formula", "options"), MODELS)
def test_errors_are_those_of_refits(draw, formula, options):
    data = draw(len(formula))
    found = bh.ols(formula, data, **options).cross_validate("fold")
    squares, weights = refits(formula, data, options)
    assert found.tidy()["mse"].to_numpy() == pytest.approx(squares / weights, rel=1e-10)
    assert found.mse == pytest.approx(squares.sum() / weights.sum(), rel=1e-10)
    spread = np.average((squares / weights - found.mse) ** 2, weights=weights)
    assert found.se == pytest.approx(np.sqrt(spread / 3))
    assert (found.unpredicted, found.notes) == (0, [])


def test_a_fold_for_each_row_is_the_leverage_formula(draw):
    fit = bh.ols("y ~ x0 + g", draw(0, 40))
    rows = fit.augment()
    assert fit.cross_validate(40).mse == pytest.approx(((rows["residual"] / (1 - rows["leverage"])) ** 2).mean())


@pytest.mark.filterwarnings("ignore::betahat.BetahatWarning")
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("formula", ["y ~ x0 + C(unit) + C(year)", "y ~ x0 | unit + year", "y ~ x0 + C(year) | unit"])
def test_rows_that_a_fold_cannot_predict_are_counted(draw, seed, formula):
    rng = np.random.default_rng(seed)
    unit = np.repeat(np.arange(30), 3)
    data = draw(seed, 90).with_columns(
        unit=unit, year=unit // 3 + rng.integers(2, size=90), fold=rng.integers(3, size=90)
    )
    fit = bh.ols(formula, data.filter(pl.len().over("year") > 2).filter(pl.len().over("unit") > 1))
    used = data.filter(pl.len().over("year") > 2).filter(pl.len().over("unit") > 1).filter(~np.isnan(fit.residuals))
    X = used.select("x0", "unit", "year").to_dummies(["unit", "year"]).to_numpy()
    errors = dummies_by_fold(X, used["y"].to_numpy(), used["fold"].to_numpy())
    found = fit.cross_validate("fold")
    assert found.unpredicted == found.tidy()["unpredicted"].sum() == np.isnan(errors).sum() > 0
    assert found.mse == pytest.approx(np.nanmean(errors**2), rel=1e-8)
    assert f"{found.unpredicted} of {fit.nobs} rows cannot be predicted" in str(found)


@pytest.mark.parametrize("size", [1e6, 1e12, 1e18])
def test_a_huge_fold_leaves_no_rounding_in_the_others(draw, size):
    data = draw(1).with_columns(
        x1=pl.when(pl.col("fold") == 0).then(pl.col("x1") * size).otherwise("x1"),
        x2=pl.when(pl.col("fold") == 1).then(pl.col("x2") * size).otherwise(0.0),
    )
    found = bh.ols("y ~ x0 + x1 + x2", data).cross_validate("fold").tidy()
    assert found["unpredicted"].to_list() == [0, found["rows"][1], 0, 0]
    held = data.filter(fold=0)
    errors = held["y"] - bh.ols("y ~ x0 + x1 + x2", data.filter(pl.col("fold") != 0)).predict(held)
    assert found["mse"][0] == pytest.approx((errors**2).mean(), rel=1e-10)


def test_random_folds_of_clustered_rows_say_what_they_measure(draw):
    fit = bh.ols("y ~ x0", draw(0), cluster="unit")
    assert [note.topic for note in fit.cross_validate().notes] == ["related_rows"]
    assert not fit.cross_validate("unit").notes


def test_a_nearly_perfect_fit_keeps_its_digits(draw):
    data = draw(2).with_columns(y=pl.col("x0") * 1e3 + pl.col("x5") * 1e-8)
    squares, weights = refits("y ~ x0", data, {})
    assert bh.ols("y ~ x0", data).cross_validate("fold").mse == pytest.approx(squares.sum() / weights.sum(), rel=1e-4)


@pytest.mark.parametrize("formula", ["y ~ x0 + g", "y ~ x0 | unit + year"])
def test_random_folds_do_not_depend_on_the_batches(draw, tmp_path, monkeypatch, formula):
    monkeypatch.setattr(folds, "_DEALT", 64)
    part = draw(3, 50).with_columns(x0=pl.when(pl.col("x1") < 1.5).then("x0"))
    parts = [part, draw(4, 70), part, part.head(3).with_columns(x0=pl.lit(None, pl.Float64)), draw(5, 33)]
    for k, each in enumerate(parts):
        each.write_parquet(tmp_path / f"{k}.parquet")
    expected = bh.ols(formula, pl.concat(parts)).cross_validate(5, seed=7).tidy()
    assert np.ptp(expected["rows"].to_numpy()) <= 1
    # Converted here, since polars 1.35 can deadlock when two threads convert one frame.
    partitioned = dd.from_map(lambda each: each, [each.to_pandas() for each in parts])
    for data in (str(tmp_path / "*.parquet"), partitioned):
        found = bh.ols(formula, data).cross_validate(5, seed=7).tidy()
        assert np.asarray(found["mse"]) == pytest.approx(expected["mse"].to_numpy(), rel=1e-11)
    assert bh.ols(formula, pl.concat(parts)).cross_validate(5, seed=8).tidy()["mse"][0] != expected["mse"][0]


def test_folds_are_matched_by_label_across_files(draw, tmp_path):
    data = draw(6).sort("h", descending=True)
    for k in range(3):
        data.slice(50 * k, 50).write_csv(tmp_path / f"{k}.csv")
    found, expected = (bh.ols("y ~ x0 + g", each).cross_validate("h") for each in (str(tmp_path / "*.csv"), data))
    assert found.tidy()["fold"].to_list() == list("pqrs")
    assert found.tidy()["mse"].to_numpy() == pytest.approx(expected.tidy()["mse"].to_numpy())


@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize(("formula", "options"), [MODELS[2], MODELS[5]])
def test_ridge_errors_are_those_of_refits(draw, formula, options, standardize):
    data, alphas = draw(7), [0.0, 3.0, 200.0]
    found = bh.ols(formula, data, **options).ridge(alphas, standardize).cross_validate("fold")
    for alpha, mse in zip(alphas, found.mse, strict=True):
        squares, weights = refits(
            formula, data, options, lambda fit, new, a=alpha: fit.ridge(a, standardize).predict(new)
        )
        assert mse == pytest.approx(squares.sum() / weights.sum(), rel=1e-10)
    assert found.best_alpha == alphas[np.argmin(found.mse)]
    assert found.tidy().shape == (12, 5)
    assert len(found.plot().axes) == 1


@pytest.mark.parametrize("standardize", [False, True])
def test_ridge_predicts_where_a_fold_has_too_few_rows_for_least_squares(draw, standardize):
    data = draw(8, 9).with_columns(x5=(pl.int_range(9) == 0) * 1.0)
    X, y, errors = data[:, :6].to_numpy(), data["y"].to_numpy(), []
    for own in data["fold"].to_numpy() == np.arange(4)[:, None]:
        means, scales = X[~own].mean(axis=0), X[~own].var(axis=0) if standardize else np.ones(6)
        Z = X[~own] - means
        slopes = np.linalg.pinv(Z.T @ Z + 2 * np.diag(scales)) @ Z.T @ y[~own]
        errors += list(y[own] - y[~own].mean() - (X[own] - means) @ slopes)
    found = bh.ols("y ~ x0 + x1 + x2 + x3 + x4 + x5", data).ridge(2.0, standardize).cross_validate("fold")
    assert (found.mse[0], found.unpredicted) == (pytest.approx(np.mean(np.square(errors))), 0)


def test_a_ridge_path_predicts_with_its_coefficients(draw):
    data = draw(9)
    path = bh.ols("y ~ x0 + x1", data).ridge()
    X = np.column_stack([np.ones(len(data)), data["x0"], data["x1"]])
    assert path.predict(data, 5.0) == pytest.approx(X @ np.asarray(path.at(5.0)))
    assert path.predict(data) == pytest.approx(X @ np.asarray(path.at(path.best_alpha)))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"folds": 1}, "from 2 to"),
        ({"folds": 151}, "from 2 to"),
        ({"folds": [0, 1]}, "column's name"),
        ({"seed": -1}, "seed must"),
        ({"folds": "folds"}, "Did you mean 'fold'"),
        ({"folds": "one"}, "all the rows in one"),
        ({"folds": "some"}, "in no fold"),
        ({"folds": "unit"}, "no row can be predicted"),
    ],
)
def test_refusals(draw, options, cause):
    data = draw(0).with_columns(one=1, some=pl.when(pl.col("x0") > 0).then("fold"))
    with pytest.raises(bh.BetahatError, match=cause):
        bh.ols("y ~ x0 | unit", data).cross_validate(**options)


@pytest.mark.parametrize("folds", [10_001, "y"])
def test_too_many_folds_are_refused(draw, folds):
    with pytest.raises(LimitError, match="at most 10,000 folds"):
        bh.ols("y ~ x0", draw(0, 10_001)).cross_validate(folds)


@pytest.mark.parametrize("power", [-290, -200, -150, 150, 153, 200, 290])
def test_an_error_is_right_in_any_units_or_refused_with_a_remedy(draw, power):
    data = draw(abs(power), 5_000)
    plain = bh.ols("y ~ x0 + g", data)
    data = data.with_columns(pl.col("y") * 10.0**power)
    for ask in (lambda fit: fit.cross_validate(), lambda fit: fit.ridge([0.1, 30, 1e4]).cross_validate()):
        if abs(power) < 154:
            found, unit = ask(bh.ols("y ~ x0 + g", data)), 10.0 ** (2 * power)
        else:
            with pytest.raises(bh.BetahatError, match="outside float64's range") as refusal:
                ask(bh.ols("y ~ x0 + g", data))
            found, unit = ask(bh.ols(f"{str(refusal.value).split(': ')[-1][:-1]} ~ x0 + g", data)), 1.0
        assert found.mse / unit == pytest.approx(ask(plain).mse) and found.se / unit == pytest.approx(ask(plain).se)
        assert "inf" not in str(found)
