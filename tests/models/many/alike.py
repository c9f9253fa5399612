"""Data for many regressions, and the check that one of them is what `ols` gives on its rows."""

import warnings

import numpy as np
import polars as pl

import betahat as bh

STATISTICS = ("nobs", "df_resid", "sigma", "r2", "adj_r2", "loglik", "aic", "bic")


def panel(rows=240, groups=6, seed=0, missing=0.0):
    rng = np.random.default_rng(seed)
    x, z = rng.normal(3, 1, rows), rng.normal(size=rows)
    frame = pl.DataFrame(
        {
            "y": 1 + 2 * x - z + rng.normal(size=rows) * (1 + z**2),
            "x": x,
            "z": z,
            "g": rng.integers(groups, size=rows),
            "f": rng.choice(["a", "b", "c"], rows),
            "w": rng.uniform(0.2, 3, rows),
            "n": rng.integers(0, 4, rows),
            "k": np.arange(rows),
        }
    )
    return frame.with_columns(pl.when(pl.Series(rng.random(rows) >= missing)).then(name) for name in ("y", "x"))


def quietly(function, *arguments, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", bh.BetahatWarning)
        return function(*arguments, **options)


def rows_of(fits):
    """Return each regression's coefficients, errors and statistics as plain dictionaries."""
    tables = fits.coef.select(fits.terms), fits.se.select(fits.terms), fits.glance().select(STATISTICS)
    return list(zip(*(table.fill_null(np.nan).to_dicts() for table in tables), strict=True))


def assert_is_ols(row, formula, data, rtol=1e-11, statistics=STATISTICS, errors=True, **options):
    fit, (coef, se, glance) = quietly(bh.ols, formula, data, **options), row
    assert [term for term, value in coef.items() if not np.isnan(value)] == list(fit.coef)
    for term, value in fit.coef.items():  # a coefficient near zero is judged by its error
        assert abs(coef[term] - value) <= rtol * max(abs(value), np.nan_to_num(fit.se[term]))
    if errors:
        np.testing.assert_allclose([se[term] for term in fit.coef], np.asarray(fit.se), rtol=rtol)
    for name in statistics:
        np.testing.assert_allclose(
            glance[name], getattr(fit, name), rtol=rtol, atol=1e-13 * (name != "sigma"), err_msg=name
        )


def assert_empty(row):
    coef, se, glance = row
    assert np.isnan([*coef.values(), *se.values(), glance["sigma"], glance["r2"]]).all()
    assert glance["nobs"] == 0


_STAMP = 1_767_225_600
HARD = {
    "seconds": ("y ~ t + z", {"t": pl.col("k") + float(_STAMP)}),
    "nanoseconds": ("y ~ t + z", {"t": pl.col("k") * 7 + _STAMP * 10**9}),
    "datetimes": ("y ~ t + z", {"t": (pl.col("k") * 1000 + _STAMP * 10**9).cast(pl.Datetime("ns"))}),
    "offset response": ("y ~ x", {"y": pl.col("y") + 1e13}),
    "offset regressor": ("y ~ x + z", {"x": pl.col("x") + 1e11}),
    "drowned regressor": ("y ~ x + z", {"x": pl.col("x") + 1e15}),
    "tiny units": ("y ~ x + z", {"x": pl.col("x") * 1e-170}),
    "huge units": ("y ~ x + z", {"x": pl.col("x") * 1e160, "y": pl.col("y") * 1e200}),
    "tiny response": ("y ~ x + z", {"y": pl.col("y") * 1e-200}),
    "changing units": ("y ~ x + z", {"x": pl.col("x") * pl.when(pl.col("g") < 3).then(1e-180).otherwise(1e170)}),
    "collinear": ("y ~ x + z + v", {"v": 0.1 * pl.col("x") + pl.col("z") / 3}),
    "float32 collinear": ("y ~ x + v", {"v": (pl.col("x") / 3).cast(pl.Float32)}),
    "nearly collinear": ("y ~ x + v", {"v": pl.col("x") + 1e-8 * pl.col("z")}),
    "constant": ("y ~ v + x", {"v": pl.lit(0.1)}),
    "zero": ("y ~ v + x", {"v": pl.lit(0.0)}),
    "exact": ("y ~ k + z", {"y": 3 * pl.col("k") + 7}),
    "constant response": ("y ~ x", {"y": pl.lit(0.1)}),
    "spanned constant": ("y ~ 0 + x + v", {"v": 1 - pl.col("x")}),
    "polynomial": ("y ~ poly(x, 5, raw=True)", {}),
}
