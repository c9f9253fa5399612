"""Seeded draws of each kind of input that breaks other tools, against exact rational arithmetic."""

import numpy as np
import polars as pl
import pytest
from exact import fractions, least_squares
from numpy.testing import assert_allclose

import betahat as bh
from betahat.sources import memory

SEEDS = pytest.mark.parametrize("seed", range(4))


def assert_exact(fit, columns, y, weights=None, rtol=1e-13):
    coefficients, errors, sigma, residuals = least_squares(columns, y, weights)
    assert not fit.dropped
    assert_allclose(np.asarray(fit.coef), coefficients, rtol=rtol)
    assert_allclose(np.asarray(fit.se), errors, rtol=rtol)
    assert fit.sigma == pytest.approx(sigma, rel=rtol)
    assert_allclose(fit.residuals, residuals, rtol=0, atol=rtol * np.abs(residuals).max())


@SEEDS
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("offset", [0, 1e4, 1e7, 1e9, 1e12])
def test_any_offset(seed, weighted, offset):
    rng = np.random.default_rng(seed)
    x, z, noise = rng.normal(size=(3, 40))
    data = {"x": x + offset, "z": z, "y": offset / 3 + x - z + noise, "w": 1e-14 * np.exp(3 * rng.normal(size=40))}

    fit = bh.ols("y ~ x + z", data, weights="w" if weighted else None)

    assert_exact(fit, [np.ones(40), data["x"], z], data["y"], data["w"] if weighted else None)
    assert_allclose(fit.predict(data), data["y"] - fit.residuals, rtol=1e-13, atol=1e-14)


@SEEDS
@pytest.mark.parametrize(("x_unit", "y_unit"), [(1e-162, 1), (1e153, 1), (1e200, 1e180), (1e-250, 1e-200), (1, 1e170)])
@pytest.mark.parametrize("offset", [0, 1e9])
def test_any_units(seed, x_unit, y_unit, offset):
    x, z, noise = np.random.default_rng(seed).normal(size=(3, 30))
    data = {"x": (x + offset) * x_unit, "z": z, "y": (x + z + noise) * y_unit}

    fit = bh.ols("y ~ x + z", data)

    assert_exact(fit, [np.ones(30), data["x"], z], data["y"])
    assert fit.r2 == pytest.approx(bh.ols("y ~ x + z", {"x": x, "z": z, "y": x + z + noise}).r2, rel=1e-5)


@SEEDS
@pytest.mark.parametrize(("centre", "spread", "degree"), [(-6, 3, 10), (2000, 20, 4), (0, 1e5, 7)])
def test_raw_polynomials(seed, centre, spread, degree):
    rng = np.random.default_rng(seed)
    x, y = centre + spread * rng.uniform(-1, 1, 60), rng.normal(size=60)

    fit = bh.ols("y ~ " + " + ".join(f"I(x ** {k})" for k in range(1, degree + 1)), {"x": x, "y": y})

    assert_exact(fit, [fractions(x) ** k for k in range(degree + 1)], y)


@SEEDS
@pytest.mark.parametrize("gap", [1e-6, 1e-9, 1e-11])
def test_nearly_collinear_columns(seed, gap):
    x, d, noise = np.random.default_rng(seed).normal(size=(3, 50))
    data = {"x": x, "z": x + gap * d, "y": d + noise}

    fit = bh.ols("y ~ x + z", data)

    assert_exact(fit, [np.ones(50), x, data["z"]], data["y"])
    assert gap > 1e-7 or "z is nearly a linear combination of x" in fit.notes[0]


@SEEDS
def test_nearly_perfect_fits_take_their_variance_from_the_residuals(seed):
    x, noise = np.random.default_rng(seed).normal(size=(2, 50))
    y = 3 + 2 * x + 1e-14 * noise

    assert_exact(bh.ols("y ~ x", {"x": x, "y": y}), [np.ones(50), x], y)


@SEEDS
@pytest.mark.parametrize("dtype", [pl.Int64, pl.UInt64, pl.Datetime("ns")])
def test_nanoseconds_over_a_microsecond(seed, dtype):
    rng = np.random.default_rng(seed)
    ticks = rng.integers(0, 1000, 40)
    stamps, y = 1_767_225_600_000_000_001 + ticks, ticks / 100 + rng.normal(size=40)

    fit = bh.ols("y ~ t", {"t": pl.Series(stamps).cast(dtype), "y": y})

    assert_exact(fit, [np.ones(40), fractions(stamps) / (10**9 if dtype == pl.Datetime else 1)], y)


@pytest.mark.parametrize("start", [10**15, 10**18])
def test_long_whole_numbers_in_a_csv_file_are_exact(start, tmp_path):
    rng = np.random.default_rng(0)
    data = pl.DataFrame({"t": start + rng.integers(0, 50, 40), "y": rng.normal(size=40)})
    data.write_csv(tmp_path / "data.csv")

    assert_exact(bh.ols("y ~ t", tmp_path / "data.csv"), [np.ones(40), data["t"]], data["y"])


@SEEDS
@pytest.mark.parametrize("dtype", [np.int8, np.int32, np.uint32, np.int64, np.uint64, np.float32])
def test_narrow_types_are_widened_before_arithmetic(seed, dtype):
    rng = np.random.default_rng(seed)
    top = 1e6 if dtype == np.float32 else np.iinfo(dtype).max
    (a, b), y = (rng.uniform(0.3, 0.99, (2, 30)) * top).astype(dtype), rng.normal(size=30)

    fit = bh.ols("y ~ I(a - b) + I(a ** 2) + a:b", {"a": a, "b": b, "y": y})

    a, b = fractions(a), fractions(b)
    assert_exact(fit, [np.ones(30), a - b, a**2, a * b], y)


@SEEDS
def test_factors_and_their_slopes(seed):
    rng = np.random.default_rng(seed)
    g, h = rng.integers(0, 3, 90), rng.integers(0, 2, 90)
    x, y, w = 1e6 + rng.normal(size=90), rng.normal(size=90), rng.random(90)

    fit = bh.ols("y ~ C(g) * x + C(h) + C(g):C(h)", {"g": g, "h": h, "x": x, "y": y, "w": w}, weights="w")

    g1, g2 = 1 * (g == 1), 1 * (g == 2)
    assert_exact(fit, [np.ones(90), g1, g2, x, h, g1 * x, g2 * x, g1 * h, g2 * h], y, w)


@SEEDS
@pytest.mark.parametrize("unit", [1e-20, 1, 1e20])
def test_collinearity_is_decided_by_rounding_and_never_by_units(seed, unit):
    rng = np.random.default_rng(seed)
    a, b, y = rng.normal(size=(3, 200))
    start = 1.7e9 + 1e3 * a
    data = {"y": y, "a": a * unit, "b": b, "total": (a + b) / unit, "k": np.full(200, 0.1 * unit)}
    data |= {"start": start, "end": start + b, "span": b * unit, "single": (a + b).astype(np.float32)}

    for formula, dropped, cause in [
        ("y ~ a + b + total", "total", "combination of a, b"),
        ("y ~ k + a", "k", "constant"),
        ("y ~ start + end + span", "span", "combination of start, end"),
        ("y ~ a + b + single", "single", "combination of a, b"),
    ]:
        with pytest.warns(bh.BetahatWarning, match=f"Dropped {dropped}: .*{cause}"):
            fit = bh.ols(formula, data)
        assert fit.dropped == [dropped]
        assert fit.coef == pytest.approx(dict(bh.ols(f"{formula} - {dropped}", data).coef), rel=1e-13)


def test_variation_within_rounding_suggests_center_which_then_keeps_it():
    rng = np.random.default_rng(0)
    data = {"t": 1e15 + rng.integers(0, 9, 50), "y": rng.normal(size=50)}

    with pytest.warns(bh.BetahatWarning, match=r"center\(t\)"):
        bh.ols("y ~ t", data)
    with pytest.warns(bh.BetahatWarning, match=r"fixed effects explain it.*center\(t\)"):
        bh.ols("y ~ t | g", data | {"g": np.arange(50) % 5})
    slope = least_squares([np.ones(50), data["t"]], data["y"])[0][1]
    assert bh.ols("y ~ center(t)", data).coef["center(t)"] == pytest.approx(slope, rel=1e-14)


@pytest.mark.parametrize("threads", [1, 2, 5])
@pytest.mark.parametrize("batch", [1, 50_000, 1 << 20])
def test_results_do_not_depend_on_order_batches_or_threads(monkeypatch, threads, batch):
    rng, n = np.random.default_rng(0), 40_000
    x, z, y = rng.normal(size=(3, n))
    late = np.where(np.arange(n) < n - 50, rng.choice(["b", "c"], n), "a")
    data = pl.DataFrame({"x": 1e5 + x, "z": np.where(z > 2, np.nan, z), "y": y, "g": late, "w": rng.random(n)})
    formula = "y ~ x * g + poly(z, 2) + bs(w, df=4)"
    whole = bh.ols(formula, data, weights="w")
    monkeypatch.setenv("BETAHAT_THREADS", str(threads))
    monkeypatch.setattr(memory, "BATCH_VALUES", batch)

    for rows in (data, data.sample(fraction=1, shuffle=True, seed=threads)):
        fit = bh.ols(formula, rows, weights="w")
        assert fit.coef == pytest.approx(dict(whole.coef), rel=1e-14, abs=0)
        assert fit.se == pytest.approx(dict(whole.se), rel=1e-14, abs=0)
