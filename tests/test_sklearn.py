import gc
import pickle
import weakref

import numpy as np
import pandas as pd
import pytest
import scipy
from numpy.testing import assert_allclose
from sklearn.linear_model import LinearRegression
from sklearn.preprocessing import OneHotEncoder
from sklearn.utils.estimator_checks import parametrize_with_checks

import betahat as bh
from betahat.sklearn import OLS

pytestmark = pytest.mark.filterwarnings("ignore::betahat.BetahatWarning")


def data(rows=60, features=3, targets=()):
    rng = np.random.default_rng(0)
    X = rng.normal(3, size=(rows, features))
    return X, X @ rng.normal(size=(features, *targets)) + rng.normal(size=(rows, *targets)), rng.uniform(1, 3, rows)


def assert_same(ours, theirs):
    assert ours.coef_.shape == theirs.coef_.shape
    assert_allclose(ours.coef_, theirs.coef_, rtol=1e-9, atol=1e-11)
    assert_allclose(ours.intercept_, theirs.intercept_, rtol=1e-9, atol=1e-11)


@parametrize_with_checks([OLS()])
def test_follows_scikit_learns_rules(estimator, check, monkeypatch):
    if not scipy.__version__.startswith("1.13."):  # which lacks it; without it one check is skipped
        monkeypatch.setenv("SCIPY_ARRAY_API", "1")
    check(estimator)


@pytest.mark.parametrize("targets", [(), (1,), (3,)])
@pytest.mark.parametrize("features", [3, 80])
@pytest.mark.parametrize("intercept", [True, False])
def test_agrees_with_linear_regression(targets, features, intercept):
    X, y, w = data(features=features, targets=targets)
    assert_same(*(model(fit_intercept=intercept).fit(X, y, w) for model in (OLS, LinearRegression)))


@pytest.mark.parametrize(
    "change",
    [
        lambda X, y, w: (X, y, None),
        lambda X, y, w: (np.asfortranarray(X), np.asfortranarray(y), np.where(w < 1.5, 0, w)),
        lambda X, y, w: (X.astype(np.float32), y.astype(np.float32), w),
        lambda X, y, w: (X + 1e9, y + np.geomspace(1, 1e12, y.shape[1]), None),
        lambda X, y, w: (X * 1e-60, y * np.geomspace(1e-200, 1e200, y.shape[1]), w),
        lambda X, y, w: (X, X @ y[:3], None),
        lambda X, y, w: (X, (y * 1e3).astype(int) + 2**60, None),
        lambda X, y, w: ((X[:, :1] + 9) ** np.arange(1, 5), y, None),
        lambda X, y, w: ((X[:, :1] + 9) ** np.arange(1, 10), y, None),
    ],
)
@pytest.mark.parametrize("targets", [2, 300])
def test_targets_together_are_as_accurate_as_apart(change, targets):
    X, y, w = change(*data(targets=(targets,)))
    model = OLS().fit(X, y, w)
    for k in (0, 1, targets // 2, -1):
        alone = bh.ols_arrays(X, y[:, k], weights=w)
        zero = 1e-27 * np.abs(y[:, k]).max()  # for the intercept of a perfect fit
        assert_allclose([model.intercept_[k], *model.coef_[k]], np.asarray(alone.coef), rtol=1e-14, atol=zero)
        assert np.array_equal(model.fit_[k].vcov, alone.vcov)


def test_the_targets_fits_outlive_the_callers_arrays():
    X, y, w = data(targets=(3,))
    model, wanted = OLS(vcov="HC1").fit(X, y, w), dict(bh.ols_arrays(X, y[:, 2], weights=w, vcov="HC1").se)
    X[:], y[:], w[:] = 0, 0, 0
    fits = pickle.loads(pickle.dumps(model)).fit_
    assert dict(fits[2].se) == dict(model.fit_[1:][1].se) == wanted
    with pytest.raises(bh.BetahatError, match="does not hold"):
        fits[2].residuals  # noqa: B018


@pytest.mark.parametrize("targets", [(), (2,)])
def test_predictions_from_float32_are_made_in_float64_and_refuse_gaps(targets):
    X, y, _ = data(rows=50_000, targets=targets)
    X = X.astype(np.float32)
    for model in (OLS().fit(X, y), OLS().fit(X * [1, 1, 0], y)):
        assert_allclose(model.predict(X), X.astype(float) @ model.coef_.T + model.intercept_, rtol=0, atol=1e-13)
        for bad in (np.nan, np.inf):
            with pytest.raises(ValueError, match=r"NaN|infinity"):
                model.predict(np.vstack([X, [1, 1, bad]]))


@pytest.mark.parametrize("which", range(3))
def test_masked_values_are_refused(which):
    arrays = list(data())
    model = OLS().fit(*map(np.ma.array, arrays))
    arrays[which] = np.ma.masked_equal(arrays[which], arrays[which].flat[5])
    for use in (model.fit, model.partial_fit):
        with pytest.raises(bh.BetahatError, match="masked"):
            use(*arrays)
    with pytest.raises(bh.BetahatError, match="masked"):
        model.predict(np.ma.masked_greater(data()[0], 4))


@pytest.mark.parametrize("targets", [(), (3,)])
def test_a_full_set_of_dummies_gets_the_shortest_solution(targets):
    X, y, _ = data(targets=targets)
    X = np.column_stack([X, np.eye(3)[np.arange(60) % 3], np.zeros(60), np.full(60, 7.0), 2 * X[:, 0]])
    assert_same(OLS().fit(X, y), LinearRegression().fit(X, y))


@pytest.mark.parametrize("targets", [(), (2,)])
def test_batches_give_the_fit_on_all_rows(targets):
    X, y, w = data(targets=targets)
    w[30:] = 1
    model = OLS().partial_fit(X[:1], y[:1], w[:1]).partial_fit(X[1:30], y[1:30], w[1:30])
    model = pickle.loads(pickle.dumps(model)).partial_fit(X[30:], y[30:])
    whole = OLS().fit(X, y, w)
    assert_same(model, whole)
    assert_allclose(*((each.fit_[-1] if targets else each.fit_).vcov for each in (model, whole)), rtol=1e-11)


def test_partial_fit_keeps_no_rows():
    model, seen = OLS(), []
    for _ in range(3):
        X, y, _ = data()
        seen.append(weakref.ref(X))
        model.partial_fit(X, y)
    del X
    gc.collect()
    assert [each() for each in seen] == [None] * 3
    assert model.fit_.nobs == 180


def test_a_refused_batch_changes_nothing():
    X, y, w = data()
    model = OLS().partial_fit(X, y)
    with pytest.raises(bh.BetahatError, match="sample_weight=1"):
        model.partial_fit(X, y, w)
    with pytest.raises(bh.BetahatError, match="2 targets"):
        model.partial_fit(X, np.column_stack([y, y]))
    assert model.fit_.nobs == 60


def test_the_fit_has_the_features_names_and_the_covariance():
    X, y, _ = data()
    frame = pd.DataFrame(X, columns=["y", "a b", "`c`"])
    fit = OLS(vcov="HC3").fit(frame, y).fit_
    assert len(fit.coef) == 4
    assert dict(fit.se) == pytest.approx(dict(bh.ols_arrays(frame, y, vcov="HC3").se), rel=1e-12)


def test_a_design_matrix_with_its_own_intercept():
    X, y, _ = data()
    frame = pd.DataFrame({"Intercept": 1.0, "a": X[:, 0]})
    assert_same(*(model(fit_intercept=False).fit(frame, y) for model in (OLS, LinearRegression)))


def test_no_intercept_is_one_zero_for_any_targets():
    X, y = np.random.default_rng(0).normal(size=(2, 20, 2))
    ours, theirs = (model(fit_intercept=False).fit(X, y).intercept_ for model in (OLS, LinearRegression))
    assert (np.shape(ours), ours) == (np.shape(theirs), theirs)


@pytest.mark.parametrize("targets", [(), (2,)])
def test_a_sparse_matrix_is_fitted_as_the_dense_one(targets):
    rng = np.random.default_rng(0)
    labels, y, w = rng.integers(6, size=(200, 3)), rng.normal(size=(200, *targets)), rng.uniform(1, 2, 200)
    X = OneHotEncoder().fit_transform(labels)
    ours, dense = OLS(vcov="HC1").fit(X, y, w), OLS(vcov="HC1").fit(X.toarray(), y, w)
    assert_same(ours, dense)
    assert_allclose(ours.predict(X.tocsc()), dense.predict(X.toarray()))
    assert_allclose(*(np.asarray((each.fit_[1] if targets else each.fit_).se) for each in (ours, dense)))
    assert_same(OLS().partial_fit(X[:90], y[:90], w[:90]).partial_fit(X[90:], y[90:], w[90:]), dense)


def test_a_sparse_matrix_is_never_dense_all_at_once(monkeypatch):
    monkeypatch.setattr("betahat.sources.memory.BATCH_VALUES", 1 << 14)
    X = OneHotEncoder(drop="first").fit_transform(np.arange(100_000)[:, None] % 20)
    heights, toarray = [], type(X).toarray
    monkeypatch.setattr(
        type(X), "toarray", lambda self, **given: heights.append(self.shape[0]) or toarray(self, **given)
    )
    OLS().fit(X, np.sin(np.arange(100_000))).predict(X)
    assert 0 < max(heights) < 10_000
