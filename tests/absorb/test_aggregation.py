"""Dense graphs are solved without being factorised."""

import numpy as np
import pytest

import betahat as bh
from betahat.absorb import aggregation


def regions(rng, worker, t):
    region = np.where(rng.random(len(t)) < 0.01, rng.integers(8, size=len(t)), worker % 8)
    return region * 50 + rng.integers(50, size=len(t))


def band(rng, worker, t):
    return (worker // 4 + rng.normal(0, 8, len(t)).astype(int)) % 2000


def firm_years(rng, worker, t):
    return rng.integers(1500, size=len(t))[np.cumsum((rng.random(len(t)) < 0.04) | (t == 0)) - 1] * 10 + t


@pytest.mark.parametrize(
    ("shape", "orders", "aggregated"),
    [(regions, 0, False), (regions, 8, False), (band, 0, True), (firm_years, 0, True)],
)
def test_only_aggregates_are_eliminated(shape, orders, aggregated, monkeypatch):
    """Every cell comes twice, with residuals e and -e, which are thus orthogonal to every dummy."""
    sizes, eliminate = [], aggregation.eliminate
    monkeypatch.setattr(aggregation, "eliminate", lambda *given: sizes.append(given[3]) or eliminate(*given))
    rng, (worker, t) = np.random.default_rng(0), np.indices((8000, 10)).reshape(2, -1)
    firm, e = shape(rng, worker, t), np.kron([1, -1], rng.integers(1, 99, len(t))) / 64
    y = rng.integers(-999, 999, 8000)[worker] + rng.integers(-999, 999, 15_000)[firm]
    weights = 10.0 ** (orders * rng.beta(8, 8, len(t)) * 1.25)
    data = {name: np.tile(x, 2) for name, x in {"worker": worker, "firm": firm, "w": weights}.items()}

    fit = bh.ols("y ~ 1 | worker + firm", data | {"y": np.tile(y, 2) + e}, weights="w" if orders else None)

    assert data["w"] @ (fit.residuals - e) ** 2 < 1e-22 * (data["w"] @ e**2)
    assert orders or bool(sizes) == aggregated
    assert max(sizes, default=0) < 0.7 * min(8000, len(np.unique(firm)))
