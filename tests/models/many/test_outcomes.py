import numpy as np
import polars as pl
import pytest
from models.many.alike import assert_empty, assert_is_ols, panel, quietly, rows_of
from polars.testing import assert_frame_equal

import betahat as bh
from betahat.estimate import moments


def outcomes(count=5):
    """The odd outcomes have no missing values, and each even one has its own."""
    rng, data = np.random.default_rng(1), panel(groups=12)
    values = data["y"].to_numpy() + rng.normal(size=(count, len(data)))
    values[::2][rng.random(values[::2].shape) < 0.1] = np.nan
    return data.with_columns(v=pl.col("z") + pl.col("w"), **{f"y{k}": each for k, each in enumerate(values)})


@pytest.mark.parametrize(
    ("right", "options"),
    [
        ("x + f", {}),
        ("0 + x", {"weights": "w"}),
        ("poly(x, 2) + offset(z)", {"vcov": "HC3"}),
        ("x + I(2 * x) + z", {"cluster": "g", "vcov": "CR2"}),
        ("x | g", {"cluster": "g", "weights": "n", "weight_kind": "frequency"}),
        ("x | z ~ v", {"vcov": "NW", "time": "k"}),
    ],
)
def test_each_outcome_is_its_own_regression(right, options):
    names, data = ["y0", "y1", "y2", "y3", "log(y4)", "scale(y)", "I(y1 + 1e+13)"], outcomes()
    fits = quietly(bh.ols_many, f"{' + '.join(names)} ~ {right}", data, **options)
    for name, row in zip(fits.coef["outcome"], rows_of(fits), strict=True):
        assert_is_ols(row, f"{name} ~ {right}", data, **options)
        own = fits.tidy().filter(outcome=name).drop("outcome").drop_nulls("estimate")
        assert_frame_equal(own, quietly(fits.__getitem__, name).tidy(), rel_tol=1e-9)


def test_a_table_has_a_column_for_each_outcome():
    data = outcomes()
    apart = [bh.ols(f"{name} ~ x + f", data, vcov="HC1") for name in ("y0", "y1")]
    assert repr(bh.table(bh.ols_many("y0 + y1 ~ x + f", data, vcov="HC1"))) == repr(bh.table(apart))


def test_perfect_empty_and_extreme_outcomes_spoil_no_other():
    data = outcomes().with_columns(y0=pl.lit(None, pl.Float64), y2=pl.col("x") / 3, y3=pl.col("y3") * 1e-200)
    rows = rows_of(bh.ols_many("y0 + y1 + y2 + y3 ~ x", data))
    assert_empty(rows[0])
    for k in (1, 2, 3):
        assert_is_ols(rows[k], f"y{k} ~ x", data, rtol=1e-9)
    with pytest.raises(bh.BetahatError, match="y0"):
        bh.ols_many("y0 ~ x", data)


def test_an_outcome_without_the_reference_level_has_no_contrasts_in_the_table():
    data = outcomes().with_columns(y0=pl.when(pl.col("f") != "a").then("y0"))
    with pytest.warns(bh.BetahatWarning, match="f = a does not occur in 1 outcome"):
        fits = bh.ols_many("y0 + y1 ~ x + f", data)
    assert fits.coef.row(0) == ("y0", None, fits["y0"].coef["x"], None, None)
    assert list(fits["y0"].coef) == ["Intercept", "x", "f[T.c]"]


def test_the_work_grows_with_the_outcomes_and_not_their_square(monkeypatch, tmp_path):
    sizes, original = [], moments.cross_products
    monkeypatch.setattr(
        moments, "cross_products", lambda z, *rest, **named: sizes.append(len(z)) or original(z, *rest, **named)
    )
    data = outcomes(200)
    data.write_csv(tmp_path / "wide.csv")
    fits = bh.ols_many(" + ".join(f"y{k}" for k in range(1, 200, 2)) + " ~ x", tmp_path / "wide.csv")
    assert sizes == [34, 34, 34, 6]
    assert_is_ols(rows_of(fits)[-1], "y199 ~ x", data)


def test_a_dot_leaves_out_every_outcome_and_odd_names_survive():
    data = outcomes().select("x", "z", pl.col("y0").alias("a ~ b"), "y1").to_pandas()
    fits = bh.ols_many("`a ~ b` + y1 ~ .", data)
    assert fits.coef["outcome"].tolist() == ["a ~ b", "y1"]
    assert list(fits["a ~ b"].coef) == list(fits["y1"].coef) == ["Intercept", "x", "z"]
    assert fits["y1"].residuals.index.equals(data.index)
    with pytest.raises(bh.BetahatError, match="Did you mean 'y1'"):
        fits["Y1"]


@pytest.mark.parametrize("options", [{}, {"cluster": "g"}])
def test_a_step_may_have_no_coefficient(options):
    fits = bh.ols_many("y1 + y3 ~ csw0(x, z) | g + f", outcomes(), **options)
    assert fits.tidy().height == 6 and "Rows" in str(fits)
    assert [len(fit.coef) for fit in fits] == [0, 1, 2, 0, 1, 2]
    assert bh.ols_by("y1 ~ 1 | f", outcomes(), "g").glance()["nobs"].sum() > 200


@pytest.mark.parametrize("other", ["exp(y) ~ x", "exp(y) ~ x + z", "w ~ x + exp(y)"])
def test_a_column_named_like_another_models_term_is_not_taken_for_it(other):
    data, formulas = panel().with_columns(pl.col("n").alias("exp(y)")), ["`exp(y)` ~ x", other]
    for row, formula in zip(rows_of(bh.ols_many(formulas, data)), formulas, strict=True):
        assert_is_ols(row, formula, data)
    with pytest.raises(bh.BetahatError, match="both a column and another term's name"):
        bh.ols_many(formulas, data, common_sample=True)
