"""The ridge path, against penalised least squares on the dense matrices."""

import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import Ridge

import betahat as bh

ALPHAS = [30.0, 0.0, 0.5, 1e4]


@pytest.mark.parametrize("standardize", [False, True])
def test_the_path_is_penalised_least_squares(model, standardize):
    fit, w, k = model.fit, model.w, len(model.fit.coef)
    full, first = np.hstack([model.X, model.D]), int("Intercept" in fit.coef)
    free = np.hstack([model.X[:, :first], model.D])
    spreads = np.sqrt(w @ (model.X - free @ (model.pinv(free) @ model.X)) ** 2 / w.sum())
    penalty = np.eye(k, full.shape[1])[first:] * (spreads[first:, None] if standardize else 1)
    path = fit.ridge(ALPHAS, standardize=standardize)
    for row, alpha in enumerate(ALPHAS):
        stacked = np.vstack([full * np.sqrt(w)[:, None], np.sqrt(alpha) * penalty])
        estimator = np.linalg.pinv(stacked, rcond=1e-11)[:, : len(w)] * np.sqrt(w)
        df, rss = np.trace(full @ estimator), w @ (model.y - full @ estimator @ model.y) ** 2
        assert_allclose(path.coef.iloc[row], (estimator @ model.y)[:k], rtol=1e-8)
        assert_allclose(path.glance().iloc[row], [alpha, df, rss, fit.nobs * rss / (fit.nobs - df) ** 2], rtol=1e-9)
    assert path.best_alpha == ALPHAS[np.argmin(path.gcv)]


def test_the_penalty_is_scikit_learn_s(data):
    rows = data.dropna()
    peer = Ridge(alpha=7).fit(rows[["x", "z"]], rows.y, sample_weight=rows.w)
    path = bh.ols("y ~ x + z", rows, weights="w").ridge(7)
    assert_allclose(path.tidy().estimate, [peer.intercept_, *peer.coef_], rtol=1e-12)
    assert_allclose(np.asarray(path.at(7)), path.tidy().estimate, rtol=0)


def test_the_default_path_runs_from_least_squares_to_the_mean_without_the_rows(data, tmp_path):
    data.to_csv(file := tmp_path / "rows.csv")
    fit = bh.ols("y ~ x + z + g", file)
    file.unlink()
    path = fit.ridge()
    assert (np.diff(path.df) < 0).all()
    assert_allclose(path.df[[0, -1]], [5, 1], atol=0.02)
    assert path.at(0) == fit.coef
    assert path.at(1e30)["Intercept"] == pytest.approx(data.dropna().y.mean())


def test_columns_of_very_different_sizes_keep_their_digits():
    x = np.linspace(-9, -3, 30)
    X, y = x[:, None] ** np.arange(11), np.cos(7 * x)
    with mpmath.workdps(80):
        exact = mpmath.matrix(X.tolist())
        expected = mpmath.lu_solve(exact.T * exact + mpmath.diag([0] + [1e-6] * 10), exact.T * mpmath.matrix(list(y)))
    assert_allclose(bh.ols_arrays(X[:, 1:], y).ridge(1e-6).coef.row(0), [float(b) for b in expected], rtol=1e-12)


@pytest.mark.parametrize(("shift", "scale"), [(1e12, 1), (0, 1e-170), (0, 1e170)])
def test_origins_and_units_do_not_matter_once_standardised(shift, scale):
    x, y = np.arange(30.0) % 7, np.cos(np.arange(30))
    paths = [bh.ols("y ~ x", {"x": each, "y": y}).ridge(ALPHAS, standardize=True) for each in (x, x * scale + shift)]
    assert_allclose(paths[1].coef["x"] * scale, paths[0].coef["x"], rtol=1e-13)
    assert_allclose(paths[1].gcv, paths[0].gcv, rtol=1e-13)


def test_it_prints_and_draws(data, drawing):
    path = bh.ols("y ~ x + z", data).ridge(ALPHAS, standardize=True)
    assert "columns standardised" in repr(path)
    slopes, scores = path.plot().axes
    assert [text.get_text() for text in slopes.get_legend().get_texts()] == ["x", "z"]
    assert_allclose(scores.lines[0].get_ydata(), path.gcv[np.argsort(ALPHAS)])


@pytest.mark.parametrize(
    ("formula", "alphas", "message"),
    [
        *(("y ~ x", bad, "finite number, 0 or more") for bad in (-1, [1, np.nan], [], [[1, 2]])),
        ("y ~ x", "many", "numbers only"),
        ("y ~ 1", 1, "no slopes"),
        ("y ~ z | x ~ instrument", 1, "two-stage"),
        ("y ~ I(x * 1e-200)", 1, "standardize=True"),
    ],
)
def test_refusals(formula, alphas, message, data):
    with pytest.raises(bh.BetahatError, match=message):
        bh.ols(formula, data).ridge(alphas)
