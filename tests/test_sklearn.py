import gc
import pickle
import weakref

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import LinearRegression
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
def test_follows_scikit_learns_rules(estimator, check):
    check(estimator)


@pytest.mark.parametrize("targets", [(), (1,), (3,)])
@pytest.mark.parametrize("features", [3, 80])
@pytest.mark.parametrize("intercept", [True, False])
def test_agrees_with_linear_regression(targets, features, intercept):
    X, y, w = data(features=features, targets=targets)
    assert_same(*(model(fit_intercept=intercept).fit(X, y, w) for model in (OLS, LinearRegression)))


def test_a_full_set_of_dummies_gets_the_shortest_solution():
    X, y, _ = data()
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
