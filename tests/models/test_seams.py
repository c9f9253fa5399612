"""Where one feature meets another."""

import calendar
import pickle
import warnings

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

import betahat as bh

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

rng = np.random.default_rng(0)
X, y = rng.normal(size=(60, 3)), rng.normal(size=60)
groups = np.array(list("abcdef") * 10)
data = pl.DataFrame({"y": y, "x": X[:, 0], "z": X[:, 1], "v": X[:, 2], "g": groups, "t": rng.permutation(60)})


@pytest.mark.parametrize("order", "CF")
def test_masked_values_are_missing(order):
    masked = np.ma.masked_greater(X.copy(order), 1.5)
    fit, gaps = bh.ols_arrays(masked, np.ma.masked_less(y, -1)[:, None]), masked.mask.any(axis=1)
    used = ~gaps & (y >= -1)
    assert_allclose(fit.coef, bh.ols_arrays(X[used], y[used]).coef)
    assert (np.isnan(fit.predict(masked)) == gaps).all()


def test_a_regressor_of_any_name_keeps_apart_from_the_response():
    fit = bh.ols_arrays({"y_": X[:, 0], "y___": X[:, 1]}, y)
    assert_allclose(fit.coef, bh.ols_arrays(X[:, :2], y).coef)


@pytest.mark.parametrize("regressors", [X, data.select("x", "z").to_pandas()])
def test_with_vcov_takes_arrays_as_ols_arrays_does(regressors):
    fit = bh.ols_arrays(regressors, y, cluster=np.arange(60) // 2)
    for options in {"cluster": list(groups)}, {"cluster": [groups, y > 0]}, {"vcov": "NW", "time": data["t"]}:
        assert_allclose(fit.with_vcov(**options).se, bh.ols_arrays(regressors, y, **options).se)
    assert_allclose(fit.with_vcov(cluster=groups).with_vcov(cluster="cluster").se, fit.se)
    with pytest.raises(bh.BetahatError, match="differ in length"):
        fit.with_vcov(cluster=groups[1:])


@pytest.mark.parametrize("formula", ["y ~ x + g", "y ~ x * g", "y ~ g | x ~ z", "y ~ C(g)"])
def test_a_factor_fitted_at_one_level_cannot_predict_at_another(formula):
    own = data.filter(g="a")
    for fit in bh.ols(formula, own), pickle.loads(pickle.dumps(bh.ols(formula, own))):
        assert np.isfinite(fit.predict(own)).all()
        assert np.isnan(fit.predict(own.with_columns(g=pl.lit(None, pl.String)))).all()
        for method in fit.predict, fit.predict_interval:
            with pytest.raises(bh.BetahatError, match="level 'b'"):
                method(data)


@pytest.mark.filterwarnings("ignore::betahat.BetahatWarning")
def test_a_first_stage_knows_the_collinearities_of_its_regressors():
    stage = bh.ols("y ~ z + t | x ~ v", data.with_columns(t=2 * pl.col("z"))).first_stages["x"]
    assert stage.dropped == ["t"]
    assert np.isnan(stage.predict(data)).all()


@pytest.mark.parametrize("unit", [2.0**-600, 2.0**-530, 2.0**600])
@pytest.mark.parametrize("term", ["center(x)", "scale(x)", "poly(x, 2)"])
def test_transforms_take_any_units(term, unit, tmp_path):
    expected = bh.ols(f"y ~ {term}", data)
    for k, part in enumerate(data.with_columns(pl.col("x") * unit).sort("x").iter_slices(59)):
        part.write_parquet(tmp_path / f"{k}.parquet")
    fit = bh.ols(f"y ~ {term}", tmp_path / "*.parquet")
    assert_allclose(fit.coef, np.asarray(expected.coef) / ([1, unit] if "center" in term else 1), rtol=1e-13)


def test_squares_past_the_floats_are_infinite_without_a_warning():
    fit = bh.ols("y ~ x", data.with_columns(pl.col("y") * 1e170))
    assert np.isinf([fit.vcov[0, 0], fit.press, *fit.ridge([1]).rss, *fit.ridge([1]).gcv]).all()


@pytest.mark.parametrize("vcov", ["CR1", "CR2"])
def test_cluster_labels_that_look_alike_get_a_note(vcov):
    fit = bh.ols("y ~ x", data.with_columns(pl.col("g").replace("b", "A ")), vcov=vcov, cluster="g")
    assert any("'A ' and 'a'" in note and "different clusters" in note for note in fit.notes)


def test_no_coefficients_have_no_dfbetas():
    assert bh.ols("y ~ 1 | g", data).dfbetas().columns == []


def test_days_may_be_spelled_as_in_pandas():
    dated = data.with_columns(pl.col("t").cast(pl.Date))
    assert bh.rolling("y ~ x", dated, "9D", time="t").coef.equals(bh.rolling("y ~ x", dated, "9d", time="t").coef)


def test_names_that_the_font_lacks_give_one_message(tmp_path):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("default")
        bh.ols("体重 ~ 身長", data.select(体重="y", 身長="x")).report(tmp_path / "report.html")
    assert [category for category, _ in {(each.category, str(each.message)) for each in caught}] == [bh.BetahatWarning]


@pytest.mark.parametrize("columns", [data.to_pandas().to_dict(), {"y": y, "x": set(X[:, 0])}])
def test_a_column_without_positions_is_refused(columns):
    with pytest.raises(bh.BetahatError, match="as a list"):
        bh.ols("y ~ x", columns)


def test_rounding_is_not_diagnosed():
    assert bh.ols("I(3 * x) ~ z", data.with_columns(z=3.1 * pl.col("x"))).diagnose()["p_value"].is_nan().all()


def test_groups_count_any_number_of_repeats():
    fits = bh.ols_by("y ~ x", data.with_columns(w=1e19), "g", weights="w", weight_kind="frequency")
    assert_allclose(fits.glance().select("nobs", "df_resid"), 1e20)


def test_a_category_in_alphabetical_order_does_not_set_the_order_of_time():
    frame = data.to_pandas().assign(t=lambda rows: rows.t % 12)

    def errors(label):
        return bh.ols("y ~ x", frame.assign(t=frame.t.map(label).astype("category")), vcov="DK", time="t").se

    for label in str, "wave {:02}".format, "2024-{:02}".format:
        assert_allclose(errors(label), bh.ols("y ~ x", frame, vcov="DK", time="t").se)
    for label in "wave {}".format, dict(enumerate(calendar.month_abbr[1:])):
        with pytest.raises(bh.BetahatError, match="order in time is not known"):
            errors(label)
