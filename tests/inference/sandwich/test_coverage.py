"""Seeded simulations: 95% intervals cover about 95% of the time where classical ones do not."""

import numpy as np
import pytest

import betahat as bh

RUNS = 500  # so that a rate near 0.95 has a standard error of 0.01


def unequal(rng):
    x = rng.normal(size=100)
    return {"x": x, "y": rng.normal(size=100) * np.abs(x)}


def clusters(rng, count=60):
    c = np.repeat(np.arange(count), 3 + np.arange(count) % 9 * 2)
    x, y = rng.normal(size=(2, count))[:, c] + 0.5 * rng.normal(size=(2, len(c)))
    return {"x": x, "y": y, "c": c}


def persistent(rng, periods=600):
    x, y = (np.convolve(each, np.ones(3), "valid") for each in rng.normal(size=(2, periods + 2)))
    return {"x": x, "y": y, "t": np.arange(periods)}


def common_shocks(rng):
    return {
        name: np.repeat(values, 4) + (name != "t") * rng.normal(size=1200)
        for name, values in persistent(rng, 300).items()
    }


@pytest.mark.parametrize(
    ("draw", "options"),
    [
        (unequal, {"vcov": "HC3"}),
        (clusters, {"cluster": "c"}),
        (lambda rng: clusters(rng, 8), {"vcov": "CR2", "cluster": "c"}),
        (persistent, {"vcov": "NW", "lags": 10}),
        (common_shocks, {"vcov": "DK", "time": "t", "lags": 8}),
    ],
    ids=["HC3", "CR1", "CR2", "NW", "DK"],
)
def test_confidence_intervals(draw, options):
    rng = np.random.default_rng(0)
    fits = [bh.ols("y ~ x", draw(rng), **options) for _ in range(RUNS)]
    assert 0.91 < np.mean([fit.p["x"] > 0.05 for fit in fits]) < 0.98
    assert np.mean([fit.with_vcov("iid").p["x"] > 0.05 for fit in fits]) < 0.86


def test_prediction_intervals_with_fixed_effects():
    rng, covered = np.random.default_rng(0), []
    for _ in range(60):
        group, x = np.tile(np.arange(40), 3), rng.normal(size=120)
        data = {"g": group, "x": x, "y": x + 5 * rng.normal(size=40)[group] + rng.normal(size=120)}
        old, new = ({name: values[rows] for name, values in data.items()} for rows in (slice(80), slice(80, None)))
        band = bh.ols("y ~ x | g", old).predict_interval(new)
        covered.append((band["low"].to_numpy() < new["y"]) & (new["y"] < band["high"].to_numpy()))
    assert np.mean(covered) == pytest.approx(0.95, abs=0.02)
