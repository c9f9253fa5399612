"""Timestamps inside interactions and splines: the answer is exact, or the warning names the variable to centre."""

import numpy as np
import polars as pl
import pytest
from exact import fractions, least_squares
from numpy.testing import assert_allclose

import betahat as bh

pytestmark = pytest.mark.filterwarnings("ignore:Dropped")
EPOCH, N = 1_800_000_000 * 10**9, 40


def stamped(seed, span):
    rng = np.random.default_rng(seed)
    steps, (x, y) = rng.integers(0, span, N), rng.normal(size=(2, N))
    return pl.DataFrame({"t": EPOCH + steps, "steps": steps, "x": x, "y": y, "g": np.arange(N) % 2})


@pytest.mark.parametrize("digits", range(3, 11))
@pytest.mark.parametrize("terms", ["t * x", "t * C(g)", "C(g) / t", "t + I(t ** 2)", "0 + C(g) + t", "t:C(g) | g"])
def test_a_term_is_exact_or_dropped_with_its_remedy(terms, digits):
    data = stamped(digits, 10**digits)
    fit = bh.ols(f"y ~ {terms}", data)
    if fit.dropped:
        assert sum("use center(t) in its place" in note for note in fit.notes) == len(fit.dropped)
        centred, plain = (bh.ols("y ~ " + terms.replace("t", each), data) for each in ("center(t)", "steps"))
        assert not centred.dropped and centred.sigma == pytest.approx(plain.sigma, rel=1e-12)
        return
    one, t, x, g = np.ones(N), *(fractions(data[name]) for name in "txg")
    columns = {
        "t * x": [one, t, x, t * x],
        "t * C(g)": [one, t, g, t * g],
        "C(g) / t": [one, g, t * (1 - g), t * g],
        "0 + C(g) + t": [1 - g, g, t],
        "t:C(g) | g": [one, g, t * (1 - g), t * g],
    }[terms]
    coefficients, errors, *_ = least_squares(columns, data["y"])
    assert_allclose([fit.coef, fit.se], np.array([coefficients, errors])[:, -len(fit.coef) :], rtol=1e-11)


def test_a_true_identity_gets_no_such_advice():
    data = stamped(0, 100).with_columns(total=pl.col("x") * 1e12, age=pl.col("g") + 30)
    for formula in ("y ~ x + total", "y ~ x + age | g", "y ~ x * g + x:age"):
        fit = bh.ols(formula, data)
        assert fit.dropped and "center" not in str(fit.notes)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("options", ["df=6", "df=4, degree=1", "knots=[{0}], lower_bound={1}, upper_bound={2}", "3"])
def test_a_spline_does_not_depend_on_the_origin(seed, options, tmp_path):
    data = stamped(seed, 1000)
    far, near = (options.format(origin + 301, origin - 1, origin + 1001) for origin in (EPOCH, 0))
    fit, want = bh.ols(f"y ~ bs(t, {far})", data), bh.ols(f"y ~ bs(steps, {near})", data)
    assert_allclose(fit.coef, want.coef, rtol=1e-11)
    assert_allclose(fit.slopes()["estimate"], want.slopes()["estimate"], rtol=1e-10)
    fit.save(tmp_path / "model.json")
    new = pl.DataFrame({"steps": [-2, 500, None, 1002]}).with_columns(t=pl.col("steps") + EPOCH)
    assert_allclose(bh.load(tmp_path / "model.json").predict(new), want.predict(new), rtol=1e-11)
    if "knots" not in options:
        times = data.with_columns(pl.col("t").cast(pl.Datetime("ns")))
        assert_allclose(bh.ols(f"y ~ bs(t, {far})", times).coef, want.coef, rtol=1e-11)
