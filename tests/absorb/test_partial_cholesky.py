"""The factor with bounded fill, and the hard systems with slopes that it is for."""

import numpy as np
import pytest
from scipy import sparse

import betahat as bh
from betahat.absorb import partial_cholesky, solver
from betahat.errors import ConvergenceError


def scattered(seed, size=400):
    """Return a positive definite matrix whose graph is random, and the least that its pivots can be."""
    rng = np.random.default_rng(seed)
    rows = sparse.csr_array(rng.normal(size=(size, size)) * (rng.random((size, size)) < 4 / size))
    least = rng.uniform(0.01, 0.1, size)
    return sparse.csr_array(rows.T @ rows + sparse.diags_array(least)), least


def inverse_of(factor):
    panels = np.hsplit(np.eye(len(factor.order)), len(factor.order) // 4)
    return np.hstack([factor.solve(np.ascontiguousarray(each)) for each in panels])


@pytest.mark.parametrize("longest", [1, 12, 128])
@pytest.mark.parametrize("seed", range(3))
def test_the_factor_is_exact_when_the_core_is_small(seed, longest, monkeypatch):
    monkeypatch.setattr(partial_cholesky, "LONGEST", longest)
    matrix, least = scattered(seed)

    np.testing.assert_allclose(matrix @ inverse_of(partial_cholesky.factorise(matrix, least)), np.eye(400), atol=1e-11)


@pytest.mark.parametrize("seed", range(3))
def test_a_large_core_gives_a_sparse_positive_definite_factor(seed, monkeypatch):
    monkeypatch.setattr(partial_cholesky, "LONGEST", 12)
    monkeypatch.setattr(partial_cholesky, "DENSE_CORE", 0)
    matrix, least = scattered(seed)
    factor = partial_cholesky.factorise(matrix, least)
    inverse = inverse_of(factor)

    assert np.diff(factor.starts).max() < 32
    np.testing.assert_allclose(inverse, inverse.T, atol=1e-11)
    assert np.linalg.eigvalsh(inverse).min() > 0
    np.testing.assert_allclose(np.linalg.inv(inverse).diagonal(), matrix.diagonal(), rtol=1e-9)


def movers(seed, rows=50_000):
    """Return a panel in which a tenth move each year, and its residuals. Each cell comes twice, with e and -e."""
    rng, (worker, t) = np.random.default_rng(seed), np.divmod(np.arange(rows), 10)
    firm = rng.integers(rows // 25, size=rows)[np.cumsum((rng.random(rows) < 0.1) | (t == 0)) - 1]
    effects = rng.integers(-99, 99, (3, rows))
    fitted = effects[0, worker] + effects[1, worker] * t + effects[2, 10 * firm + t]
    columns = {"worker": worker, "firm": firm, "t": t, "square": t**2, "y": fitted, "x": rng.integers(-9, 9, rows)}
    data = {name: np.tile(values, 2) for name, values in columns.items()}
    e = np.kron([1, -1], rng.integers(-99, 100, rows)) / 64
    return data | {"y": data["y"] + 3 * data["x"] + e}, e


@pytest.mark.parametrize("core", [0, 5_000])
@pytest.mark.parametrize(("seed", "slopes"), [(0, "t"), (1, "t, square")])
def test_trends_beside_weakly_linked_firm_years_take_few_steps(seed, slopes, core, monkeypatch):
    monkeypatch.setattr(partial_cholesky, "DENSE_CORE", core)
    monkeypatch.setattr(solver, "MOST_WITH_SLOPES", 800)
    data, e = movers(seed)
    fit = bh.ols(f"y ~ x | worker[{slopes}] + firm^t", data)

    assert fit.coef["x"] == pytest.approx(3, rel=1e-13)
    assert np.linalg.norm(np.asarray(fit.residuals) - e) < 2e-11 * np.linalg.norm(e)


def test_the_steps_are_limited_in_all_and_the_error_names_a_remedy(monkeypatch):
    monkeypatch.setattr(partial_cholesky, "DENSE_CORE", 0)
    monkeypatch.setattr(solver, "MOST_WITH_SLOPES", 30)

    with pytest.raises(ConvergenceError, match="Absorb fewer factors or slopes"):
        bh.ols("y ~ x | worker[t] + firm^t", movers(2)[0])


def test_well_connected_levels_need_no_factorisation_when_some_are_held(monkeypatch):
    monkeypatch.setattr("betahat.absorb.aggregation.eliminate", None)
    rng, (worker, t) = np.random.default_rng(0), np.indices((8000, 10)).reshape(2, -1)
    x, y, z = rng.normal(size=(3, len(t)))
    data = {"y": y, "x": x, "z": z, "t": t, "worker": worker, "firm": rng.integers(400, size=len(t))}

    assert bh.ols("y ~ x | worker[t] + firm[z]", data).df_resid == len(t) - 2 * 8000 - (2 * 400 - 1) - 1
