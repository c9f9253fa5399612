"""Every covariance against its dense formula, and against identities."""

import dataclasses
import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.formula.api as smf
from inference.textbook import Dense, panel
from numpy.testing import assert_allclose

import betahat as bh
from betahat.inference.sandwich import cell_sums, cr2_cr3, scores

EFFECTS = [(), ("firm",), ("firm", "year"), ("site", "state"), ("year", "site", "state")]
KINDS = [
    *({"vcov": f"HC{k}"} for k in range(4)),
    *({"vcov": f"CR{k}", "cluster": "state"} for k in (1, 2, 3)),
    {"cluster": ["firm", "year", "site"]},
    {"vcov": "DK", "time": "year", "lags": 2},
    {"vcov": "NW", "time": "year", "panel": "firm"},
]
every_kind = pytest.mark.parametrize("options", KINDS, ids=lambda options: options.get("vcov", "multiway"))
every_model = pytest.mark.parametrize(("effects", "weights"), [(e, w) for e in EFFECTS for w in (None, "w")], ids=str)


def both(data, effects, weights, terms="x + z + g"):
    formula = f"y ~ {terms}" + (" | " + " + ".join(effects) if effects else "")
    return bh.ols(formula, data, weights=weights), Dense(data, terms, effects, weights)


def same(got, want):
    assert_allclose(got, want, rtol=0, atol=1e-9 * np.abs(np.asarray(want)).max())


@every_model
def test_heteroskedastic(data, effects, weights):
    fit, dense = both(data, effects, weights)
    for number in range(4):
        same(fit.with_vcov(f"hc{number}").vcov, dense.hc(number))


@every_model
@pytest.mark.parametrize("cluster", ["state", "firm", "pair"])
def test_cr2_and_cr3(data, effects, weights, cluster):
    data["pair"] = np.arange(len(data)) // 2
    fit, dense = both(data, effects, weights)
    cr2 = fit.with_vcov("CR2", cluster=cluster)
    same(cr2.vcov, dense.adjusted(cluster, 0.5))
    same(cr2.tidy()["df"], dense.satterthwaite(cluster, np.eye(dense.k)))
    contrast = np.array([[2.0 * (name == "x") - (name == "g[T.b]") for name in fit.coef]])
    same(cr2.estimate("2 * x - g[T.b]")["df"], dense.satterthwaite(cluster, contrast))
    same(fit.with_vcov("CR3", cluster=cluster).vcov, dense.adjusted(cluster, 1.0))


def test_cr2_with_many_small_clusters_and_one_that_nearly_identifies_a_coefficient():
    rng = np.random.default_rng(1)
    data = pd.DataFrame(rng.normal(size=(600, 3)), columns=["x", "z", "y"]).assign(c=rng.integers(0, 250, 600))
    same(bh.ols("y ~ x", data, vcov="CR2", cluster="c").vcov, Dense(data, "x").adjusted("c", 0.5))
    data.loc[data.c != data.c[0], "z"] *= 1e-5
    got = bh.ols("y ~ x + z", data, vcov="CR2", cluster="c").tidy()["df"]
    assert_allclose(got, Dense(data, "x + z").satterthwaite("c", np.eye(3)), rtol=1e-6)


@pytest.mark.parametrize("formula", ["y ~ x + g", "y ~ x + g | firm"])
def test_cr3_is_the_jackknife(data, formula):
    fit = bh.ols(formula, data, vcov="CR3", cluster="state", weights="w")
    refits = [bh.ols(formula, data[data.state != state], weights="w").coef for state in range(9)]
    moves = np.array([np.asarray(each) for each in refits]) - np.asarray(fit.coef)
    same(fit.vcov, moves.T @ moves)


def test_cr2_takes_clusters_of_100_000_rows():
    """For a mean of equal clusters it is the t test on the clusters' means."""
    data = {"y": np.random.default_rng(0).normal(size=400_000), "c": np.arange(400_000) % 4}
    row = bh.ols("y ~ 1", data, vcov="CR2", cluster="c").tidy().row(0, named=True)
    assert row["std_error"] == pytest.approx(data["y"].reshape(-1, 4).mean(axis=0).std(ddof=1) / 2, rel=1e-10)
    assert row["df"] == pytest.approx(3)


@pytest.mark.parametrize(
    ("effects", "cluster", "absorbed"),
    [((), "firm", 0), (("firm",), "state", 1), (("firm", "year"), "firm", 14), (("state",), "firm", 9)],
)
def test_cr1_does_not_count_nested_effects(data, effects, cluster, absorbed):
    fit, dense = both(data, effects, "w")
    same(fit.with_vcov(cluster=cluster).vcov, dense.cr1([cluster], dense.k + absorbed))


@pytest.mark.parametrize("names", [["firm", "year"], ["firm", "year", "site"], ["state", "h", "site", "year"]])
def test_multiway_clusters_count_each_pair_once_and_lose_negative_eigenvalues(data, names):
    fit, dense = both(data, (), "w")
    root = np.linalg.cholesky(dense.pinv @ dense.pinv.T)
    values, vectors = np.linalg.eigh(np.linalg.solve(root, np.linalg.solve(root, dense.cr1(names)).T))
    clustered = fit.with_vcov(cluster=names)
    same(clustered.vcov, root @ vectors * np.maximum(values, 0) @ vectors.T @ root.T)
    assert ("negative eigenvalue" in str(clustered.notes)) == (values.min() < 0)
    assert clustered.tidy()["df"][0] == data[names].nunique().min() - 1


@every_model
@pytest.mark.parametrize("lags", [0, 3, 40])
def test_panels_with_gaps_in_time(data, effects, weights, lags):
    data["year"] += 5 * (data.year > 2006)
    fit, dense = both(data, effects, weights)
    factor = 14 / 13 * (dense.n - 1) / (dense.n - dense.rank)
    newey_west = fit.with_vcov("NW", time="year", panel="firm", lags=lags)
    same(newey_west.vcov, factor * dense.bartlett("year", lags, "firm"))
    same(fit.with_vcov("DK", time="year", lags=lags).vcov, factor * dense.bartlett("year", lags))
    assert "not evenly spaced" in str(newey_west.notes)


def test_a_series_agrees_with_statsmodels_in_any_order_and_any_spelling_of_time(data):
    want = smf.wls("y ~ x + z", data, weights=data.w).fit(
        cov_type="HAC", cov_kwds={"maxlags": 4, "use_correction": True}
    )
    fit = bh.ols("y ~ x + z", data, weights="w", vcov="NW")
    same(fit.vcov, want.cov_params())
    assert "4 lags, chosen automatically" in str(fit)
    days = pd.date_range("2020-01-01", periods=len(data))
    names = [f"day {k}" for k in range(len(data))]
    spellings = days, days.strftime("%Y-%m-%d"), np.arange(len(data)).astype(str), pd.Categorical(names, names)
    for time in spellings:
        shuffled = data.assign(t=time).sample(frac=1, random_state=0)
        same(bh.ols("y ~ x + z", shuffled, weights="w", vcov="NW", time="t").vcov, fit.vcov)
    for time in (names, days.strftime("%d/%m/%Y")):
        with pytest.raises(bh.BetahatError, match="order in time is not known"):
            bh.ols("y ~ x", data.assign(t=time), vcov="NW", time="t")


@pytest.mark.parametrize("options", KINDS[:-1], ids=str)
@pytest.mark.parametrize("formula", ["y ~ x + g", "y ~ x + g | firm + site"])
def test_frequency_weights_are_repeated_rows(data, formula, options):
    weighted = bh.ols(formula, data, weights="count", weight_kind="frequency", **options)
    repeated = bh.ols(formula, data.loc[data.index.repeat(data["count"])], **options)
    same(weighted.vcov, repeated.vcov)
    same(weighted.tidy()["df"], repeated.tidy()["df"])


@every_kind
def test_files_and_partitions_give_the_frames_answer(data, options, tmp_path, monkeypatch):
    monkeypatch.setattr(cell_sums, "_LOOSE", 0)
    data = data.assign(state=data.state.map("s{}".format), x=data.x.mask(data.index % 17 == 3))
    for k in range(5):
        data[k * 48 : k * 48 + 48].to_csv(tmp_path / f"{k}.csv", index=False)
    formula = "y ~ x + g | firm + site"
    want = bh.ols(formula, data, weights="w", **options)
    for source in (str(tmp_path / "*.csv"), dd.from_pandas(data.sort_values("site").reset_index(), npartitions=7)):
        same(bh.ols(formula, source, weights="w", **options).vcov, want.vcov)


def test_nesting_is_judged_across_batches(data):
    data["era"] = data.firm + 100 * (data.year > 2006)
    parts = dd.from_pandas(data.sort_values("year").set_index("year"), npartitions=1).repartition([2000, 2007, 2013])
    same(bh.ols("y ~ x | firm", parts, cluster="era").vcov, Dense(data, "x", ["firm"]).cr1(["era"]))


@every_kind
def test_units_and_origins_do_not_matter(data, options):
    data["x"] = (data.x * 64).round()
    want = bh.ols("y ~ x + z", data, weights="w", **options)
    moved = data.assign(y=data.y * 2.0**600, x=data.x + 2.0**40, z=data.z * 2.0**-300, w=data.w * 2.0**200)
    got = bh.ols("y ~ x + z", moved, weights="w", **options)
    assert_allclose(np.asarray(got.t)[1:], np.asarray(want.t)[1:], rtol=1e-11)
    assert got.f == pytest.approx(want.f, rel=1e-11)


def test_a_quiet_group_keeps_its_digits_beside_a_loud_one(data):
    data["y"] = data.u * np.where(data.h == "u", 1e7, 1.0)
    quiet = data.y[data.h == "v"]
    error = bh.ols("y ~ h", data, vcov="HC2").estimate("Intercept + h[T.v]")["std_error"][0]
    assert error == pytest.approx(quiet.std() / len(quiet) ** 0.5, rel=1e-7)


@every_kind
@pytest.mark.parametrize("effects", ["", " | firm", " | firm + site"])
def test_only_errors_that_rest_on_one_row_are_missing(data, options, effects):
    data["alone"] = (data.index == 5) * 1.0
    fit = bh.ols(f"y ~ x + alone{effects}", data, weights="w", **options)
    assert np.isnan(fit.se["alone"]) and np.isnan(fit.f) and np.isnan(fit.test("alone = x").p_value)
    assert np.isfinite(fit.se["x"]) and np.isfinite(fit.test("x").p_value)
    assert "missing" in str(fit.notes)
    if options.get("vcov") in ("HC0", "HC2", "HC3", "CR3"):
        without = bh.ols(f"y ~ x{effects}", data.drop(index=5), weights="w", **options)
        assert fit.se["x"] == pytest.approx(without.se["x"])


@pytest.mark.parametrize("vcov", ["CR1", "CR2"])
def test_a_single_untreated_cluster_is_like_a_single_treated_one(data, vcov):
    data["treated"] = (data.state != 3) * (data.year > 2006)
    for effects in ("firm + year", "state + year"):
        errors = bh.ols(f"y ~ x + treated | {effects}", data, vcov=vcov, cluster="state", weights="w").se
        assert np.isnan(errors["treated"]) and np.isfinite(errors["x"])


@pytest.mark.parametrize("vcov", ["CR1", "CR2", "CR3"])
def test_only_errors_that_rest_on_one_cluster_are_missing(data, vcov):
    data["treated"] = (data.state == 3) * (data.year > 2006) + 1
    for formula in ("y ~ x + treated", "y ~ x + treated | firm", "y ~ x + treated | firm + year"):
        errors = bh.ols(formula, data, vcov=vcov, cluster="state").se
        assert np.isnan(errors["treated"]) and np.isfinite(errors["x"])
    errors = bh.ols("y ~ x + C(state)", data, vcov=vcov, cluster="state").se
    assert [name for name in errors if np.isfinite(errors[name])] == ["x"]
    data["treated"] = data.state.isin([3, 4]) * (data.year > 2006)
    assert np.isfinite(bh.ols("y ~ treated | firm + year", data, vcov=vcov, cluster="state").se["treated"])


def test_a_group_with_no_residuals_is_not_taken_for_one_that_hides_them(data):
    data["y"] = data.y * (data.g != "a")
    for options in KINDS[:7]:
        assert np.isfinite(np.asarray(bh.ols("y ~ g", data, **options).se)).all()


def test_more_restrictions_than_the_clusters_can_test(data):
    fit = bh.ols("y ~ x + z + z1", data, cluster="g")
    assert np.isnan(fit.f) and np.isfinite(fit.test("x, z").statistic)
    assert "rank 2" in fit.test("x, z, z1").note
    assert "F test of all slopes is missing" in str(fit.notes) and "CR2" in str(fit.notes)


@every_kind
def test_degenerate_fits(data, options):
    assert not len(bh.ols("y ~ 1 | firm", data, **options).vcov)
    assert np.isnan(bh.ols("y ~ 1", data, **options).f)
    perfect = bh.ols("y ~ firm", data.assign(y=2 * data.firm + 1), **options)
    assert np.abs(np.asarray(perfect.se)).max() < 1e-20 and str(perfect)
    exact = bh.ols("y ~ x + z", data[:3], **options)
    assert np.isnan(exact.vcov).all() and np.isnan(exact.f) and str(exact)


def test_with_vcov_never_changes_the_sample(data):
    data["state"] = data.state.mask(data.index < 4)
    assert bh.ols("y ~ x", data, cluster="state").with_vcov("iid").nobs == len(data) - 4
    for options in ({"cluster": "state"}, {"vcov": "CR2", "cluster": "state"}, {"vcov": "NW", "time": "state"}):
        with pytest.raises(bh.BetahatError, match="'state' has missing values"):
            bh.ols("y ~ x", data).with_vcov(**options)
    data["x"] = data.x.mask(data.index < 4)
    same(bh.ols("y ~ x", data).with_vcov(cluster="state").vcov, bh.ols("y ~ x", data, cluster="state").vcov)


@every_kind
def test_the_covariance_does_not_grow_with_the_data(options):
    sizes = []
    for n in (150, 330):
        found = bh.ols("y ~ x + z", pl.from_pandas(panel(n=n)), **options)._covariance
        sizes.append(len(pickle.dumps(dataclasses.replace(found, notes=()))))
    assert sizes[1] < sizes[0] + 60


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"vcov": "HC4"}, "must be one of"),
        ({"vcov": 3}, "must be one of"),
        ({"vcov": "CR1"}, "needs cluster"),
        ({"vcov": "robust", "cluster": "firm"}, "cluster has no use"),
        ({"vcov": "iid", "cluster": "firm"}, "cluster has no use"),
        ({"lags": 2}, "lags has no use"),
        ({"cluster": "firm", "time": "year"}, "time has no use"),
        ({"cluster": []}, "name of a column"),
        ({"cluster": np.arange(3)}, "name of a column"),
        ({"cluster": ["firm", "firm"]}, "twice"),
        ({"cluster": list("abcdefghi")}, "at most 8"),
        ({"cluster": "frim"}, "Did you mean 'firm'"),
        ({"cluster": ["firm", "one"]}, "'one'.*only one cluster"),
        ({"vcov": "CR2", "cluster": "one"}, "only one cluster"),
        ({"vcov": "CR2", "cluster": ["firm", "year"]}, "one cluster column"),
        ({"vcov": "DK"}, "needs time"),
        ({"vcov": "DK", "time": "one"}, "no time"),
        ({"vcov": "NW", "panel": "firm"}, "needs time"),
        ({"vcov": "NW", "lags": -1}, "whole number"),
        ({"vcov": "NW", "lags": 1.5}, "whole number"),
        ({"vcov": "NW", "time": "year"}, "several have year = 2000.*panel="),
        ({"vcov": "NW", "time": "year", "panel": "state"}, "several have year = .* and state = "),
        ({"vcov": "NW", "weights": "count", "weight_kind": "frequency"}, "repeated rows"),
    ],
)
def test_refusals(data, options, message):
    with pytest.raises(bh.BetahatError, match=message):
        bh.ols("y ~ x", data.assign(one=1), **options)


@pytest.mark.parametrize(
    ("module", "limit"),
    [(scores, "MAX_HELD"), (cr2_cr3, "MAX_WIDTH"), (cr2_cr3, "MAX_SPREAD"), (cr2_cr3, "MAX_WORK")],
    ids=str,
)
def test_limits(data, monkeypatch, module, limit):
    monkeypatch.setattr(module, limit, 20)
    with pytest.raises(bh.BetahatError, match=r"limit.*CR1"):
        bh.ols("y ~ x | firm", data, vcov="CR2", cluster="year")


@every_kind
def test_a_saved_model_tests_and_predicts_as_before(data, options, tmp_path):
    fit = bh.ols("y ~ x + g + alone", data.assign(alone=data.index == 5), **options)
    fit.save(tmp_path / "model.json")
    loaded, new = bh.load(tmp_path / "model.json"), {"x": [1.0, 2.0], "g": ["a", "b"], "alone": [False, True]}
    assert loaded.test("g") == fit.test("g") and loaded.notes == fit.notes
    np.testing.assert_array_equal(loaded.predict_interval(new), fit.predict_interval(new))
