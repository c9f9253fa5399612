import io

import matplotlib.pyplot as plt
import numpy as np
import polars as pl
import pytest
from models.many.alike import panel

import betahat as bh

plt.switch_backend("agg")


@pytest.fixture(autouse=True)
def closing():
    yield
    plt.close("all")


def test_a_few_groups_print_in_full_and_many_by_their_spread():
    few, many = bh.ols_by("y ~ x", panel(), "f"), bh.ols_by("y ~ x", panel(900, 30), "g")
    assert f"{few.coef['x'][1]:.3f}" in str(few) and f"({few.se['x'][1]:.4f})" in str(few)
    assert f"{many.coef['x'].median():.3f}" in str(many) and "30, by g" in str(many)


def test_paths_are_the_coefficients_in_time_order():
    data = panel(groups=2).with_columns(t=(-pl.col("k")).cast(pl.Date))
    fits = bh.rolling("y ~ x + z", data, 30, by="g", time="t")
    (axes,) = fits.plot("x", level=0.9).axes
    own = fits.tidy(0.9).filter(term="x", g=1).sort("t")
    np.testing.assert_array_equal(axes.lines[1].get_ydata(), own["estimate"])
    band = axes.collections[1].get_paths()[0].vertices[:, 1]
    assert (band.min(), band.max()) == pytest.approx((own["conf_low"].min(), own["conf_high"].max()))


def test_a_long_path_is_thinned_but_keeps_its_extremes():
    fits = bh.rolling("y ~ x", panel(20_000), 30)
    drawn = fits.plot("x").axes[0].lines[0].get_ydata()
    assert len(drawn) <= 3000 and (np.nanmin(drawn), np.nanmax(drawn)) == (fits.coef["x"].min(), fits.coef["x"].max())


def test_names_stay_text():
    data = panel().select("y", pl.col("x").alias("$\\bad{$"), f=pl.col("f").replace({"a": "$\\no$", "b": "\x1b[2J"}))
    for fits in (bh.ols_by("y ~ .", data, "f"), bh.rolling("y ~ .", data, 20, by="f")):
        fits.plot().savefig(io.BytesIO())  # mathematics that does not parse would raise here
        assert "\x1b" not in str(fits)


def test_an_unknown_term_is_refused():
    with pytest.raises(bh.BetahatError, match="Did you mean 'x'"):
        bh.ols_by("y ~ x", panel(), "f").plot("X")
