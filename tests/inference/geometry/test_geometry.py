"""X⁺, P and Q: their identities, and agreement with dense algebra for every kind of model."""

import tracemalloc

import dask.dataframe as dd
import mpmath
import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy.sparse.linalg import LinearOperator, eigsh

import betahat as bh


def close(actual, expected, atol=1e-9):
    assert_allclose(actual, expected, rtol=0, atol=atol)


def test_the_operators_and_their_transposes_are_the_dense_matrices(model):
    full = np.hstack([model.X, model.D])
    pinv, fit = model.pinv(full), model.fit
    P = full @ pinv
    for operator, dense in ((fit.pinv, pinv[: len(fit.coef)]), (fit.hat, P), (fit.residual_maker, np.eye(len(P)) - P)):
        assert isinstance(operator, LinearOperator)
        left, right = np.cos(np.arange(len(dense))), np.sin(np.arange(len(P)))
        close(operator.toarray(), dense)
        close(np.asarray(operator.T), dense.T)
        close(operator @ right, dense @ right)
        close(left @ operator, left @ dense)
        close(operator.rmatvec(left), left @ dense)
    close(fit.pinv.row("x"), pinv[list(fit.coef).index("x")])


def test_they_turn_the_response_into_the_fit(model):
    fit = model.fit
    close(fit.pinv @ model.y, np.asarray(fit.coef))
    close(fit.hat @ model.y, fit.fitted[model.used])
    close(fit.residual_maker @ model.y, fit.residuals[model.used])


def test_the_identities_of_projection(model):
    fit, W = model.fit, model.w[:, None]
    P, Q = fit.hat.toarray(), fit.residual_maker.toarray()
    close(fit.pinv @ model.X, np.eye(len(fit.coef)))
    for projection in (P, Q):
        close(W * projection, (W * projection).T)  # symmetric, in the weights' inner product
        close(projection @ projection, projection)
    close((fit.hat @ fit.residual_maker) @ np.eye(len(P)), 0)
    close((W * np.hstack([model.X, model.D])).T @ fit.residuals[model.used], 0)


def test_the_trace_is_the_rank_and_leverage_lies_in_the_unit_interval(model):
    fit, rank = model.fit, np.linalg.matrix_rank(np.hstack([model.X, model.D]))
    leverage = fit.hat.diagonal()
    assert (fit.hat.trace(), fit.residual_maker.trace()) == (rank, len(model.y) - rank)
    assert leverage.sum() == pytest.approx(rank)
    assert ((leverage >= 0) & (leverage <= 1)).all()
    close(leverage, fit.hat.toarray().diagonal())
    close(fit.residual_maker.diagonal(), 1 - leverage)


@pytest.fixture
def sample():
    rng = np.random.default_rng(0)
    return rng.normal(1, 2, size=(40, 3)), rng.normal(5, 1, size=40)


def test_a_change_of_basis_leaves_the_hat_matrix_alone(sample):
    X, y = sample
    hats = [bh.ols_arrays(each, y, intercept=False).hat.toarray() for each in (X, X @ (np.eye(3) + X[:3]))]
    close(*hats, atol=1e-13)


def test_with_an_intercept_the_fit_passes_through_the_means(sample):
    X, y = sample
    fit = bh.ols_arrays(X, y)
    assert fit.predict(X.mean(axis=0)[None])[0] == pytest.approx(y.mean(), rel=1e-14)
    assert np.corrcoef(fit.fitted, fit.residuals)[0, 1] == pytest.approx(0, abs=1e-13)


def test_the_closed_forms(sample):
    X, y = sample
    x, data = X[:, 0], {"x": X[:, 0], "y": y}
    slope = np.cov(x, y)[0, 1] / x.var(ddof=1)
    close(np.asarray(bh.ols("y ~ 1", data).coef), [y.mean()], 1e-14)
    close(bh.ols("y ~ 1", data).pinv.toarray(), 1 / 40, 1e-17)
    close(np.asarray(bh.ols("y ~ 0 + x", data).coef), [x @ y / (x @ x)], 1e-14)
    close(np.asarray(bh.ols("y ~ x", data).coef), [y.mean() - slope * x.mean(), slope], 1e-14)
    orthogonal = np.linalg.qr(X)[0] * [1, 10, 100]
    alone = [column @ y / (column @ column) for column in orthogonal.T]
    close(np.asarray(bh.ols_arrays(orthogonal, y, intercept=False).coef), alone, 1e-13)


def test_an_ill_conditioned_design_agrees_with_exact_arithmetic():
    x = np.linspace(-9, -3, 30)
    X, v = x[:, None] ** np.arange(11), np.cos(7 * x)
    fit = bh.ols_arrays(X[:, 1:], np.sin(x))
    with mpmath.workdps(80):
        exact = mpmath.matrix(X.tolist())
        coefficients = mpmath.lu_solve(exact.T * exact, exact.T * mpmath.matrix(v.tolist()))
        projected = exact * coefficients
    assert_allclose(fit.pinv @ v, [float(each) for each in coefficients], rtol=1e-12)
    close(fit.hat @ v, [float(each) for each in projected], 1e-13)


@pytest.mark.parametrize(("shift", "scale"), [(1e12, 1), (0, 1e-170), (0, 1e170)])
def test_origins_and_units_do_not_matter(shift, scale):
    x, y = np.arange(30.0) % 7, np.cos(np.arange(30))
    plain, moved = (bh.ols("y ~ x", {"x": each, "y": y}) for each in (x, x * scale + shift))
    close(moved.hat.toarray(), plain.hat.toarray(), 1e-14)
    close(moved.pinv.row("x") * scale, plain.pinv.row("x"), 1e-14)
    assert_allclose(moved.pinv @ y, np.asarray(moved.coef), rtol=1e-13)
    assert_allclose(moved.hat @ (y * scale), plain.hat @ y * scale, rtol=1e-11)


@pytest.mark.parametrize("kind", ["files", "dask"])
def test_rows_in_several_parts_keep_their_places(kind, data, tmp_path):
    for k in range(3):
        data.iloc[k * 60 : k * 60 + 60].to_csv(tmp_path / f"{k}.csv", index=False)
    source = str(tmp_path / "*.csv") if kind == "files" else dd.from_pandas(data, npartitions=3, sort=False)
    parts, whole = (bh.ols("y ~ x + g | firm + worker", each, weights="w") for each in (source, data))
    close(parts.hat.toarray(), whole.hat.toarray())
    close(parts.pinv.toarray(), whole.pinv.toarray())
    close(np.asarray(parts.partial("x").x_resid), whole.partial("x").x_resid)


@pytest.mark.parametrize("change", [lambda rows: rows.head(100), lambda rows: rows.iloc[[*range(160), 0, 1]]])
def test_changed_data_are_refused(change, data, tmp_path):
    data.to_csv(path := tmp_path / "rows.csv")
    hat = bh.ols("y ~ x", path).hat
    change(data).to_csv(path)
    with pytest.raises(bh.BetahatError, match="changed"):
        hat @ np.ones(hat.shape[1])


def test_many_rows_need_no_matrix_of_columns():
    rng, n = np.random.default_rng(0), 400_000
    frame = pl.DataFrame({"x": rng.normal(size=n), "g": rng.integers(0, 200, n), "y": rng.normal(size=n)})
    fit, y = bh.ols("y ~ x + C(g)", frame), frame["y"].to_numpy()
    fit.hat @ y
    tracemalloc.start()
    fitted = fit.hat @ y
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    close(fitted, fit.fitted, 1e-14)
    assert peak < 8 * n * 20  # the dummies would be 200 values a row
    with pytest.raises(bh.BetahatError, match="400,000 by 400,000"):
        fit.hat.toarray()


@pytest.mark.parametrize("formula", ["y ~ x | firm + worker", "y ~ 1 | firm + worker"])
def test_the_dense_hat_matrix_is_the_same_past_the_limit_on_leverage(data, formula, monkeypatch):
    factorised = bh.ols(formula, data, weights="w").residual_maker.toarray()
    monkeypatch.setattr("betahat.absorb.dense_factor.LEVERAGE_LIMIT", 1)
    close(bh.ols(formula, data, weights="w").residual_maker.toarray(), factorised)


def test_scipy_finds_the_eigenvalues(sample):
    close(eigsh(bh.ols_arrays(*sample).hat, k=2, v0=np.arange(40.0), return_eigenvectors=False), 1)


def test_two_stages_have_a_pseudoinverse_but_no_projection(data):
    rows = data.dropna()
    fit = bh.ols("y ~ z | firm | x ~ instrument", rows, weights="w")
    close(fit.pinv @ rows.y, np.asarray(fit.coef))
    close(fit.pinv @ rows[list(fit.coef)], np.eye(2))
    for name in ("hat", "residual_maker"):
        with pytest.raises(bh.BetahatError, match="two-stage"):
            getattr(fit, name)


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda fit: fit.hat @ np.ones(160), "only the rows used"),
        (lambda fit: fit.pinv @ np.ones((5, 2)), "Give it 158 rows"),
        (lambda fit: np.ones(3) @ fit.pinv, "Give it 2 rows"),
        (lambda fit: fit.hat @ np.full(158, np.nan), "missing or infinite"),
        (lambda fit: fit.hat @ (["a"] * 158), "numbers only"),
        (lambda fit: fit.hat @ (np.ones(158) * 1j), "numbers only"),
        (lambda fit: fit.pinv.trace(), "no diagonal"),
    ],
)
def test_refusals(use, message, data):
    with pytest.raises(bh.BetahatError, match=message):
        use(bh.ols("y ~ x", data))
