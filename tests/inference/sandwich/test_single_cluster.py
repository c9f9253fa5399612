"""An error is missing exactly where leaving out one cluster loses the coefficient, at any number of levels."""

import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from inference.textbook import matrix, panel
from scipy.linalg import null_space

import betahat as bh
from betahat.inference.sandwich import leave_clusters_out

pytestmark = pytest.mark.filterwarnings("ignore:Dropped")


def lost_with_one_cluster(data, names, effects, cluster):
    """By dense dummies: a coefficient is lost if it has a part in a combination that vanishes on the other rows."""
    design = np.hstack([data[names], *(matrix(f"0 + C({name})", data) for name in effects)])
    parts = [null_space(design[data[cluster] != each], 1e-10)[: len(names)] for each in data[cluster].unique()]
    return [name for name, row in zip(names, np.hstack(parts), strict=True) if np.abs(row).max(initial=0) > 1e-6]


@pytest.mark.parametrize("seed", range(24))
def test_the_missing_errors_are_those_that_dense_dummies_lose(seed, monkeypatch):
    monkeypatch.setattr(leave_clusters_out, "_SAMPLE", 50)
    rng, data = np.random.default_rng(seed), panel(seed, 300)
    effects = [["year"], ["firm", "year"], ["site", "year"], ["firm", "site", "year"]][seed % 4]
    cluster = rng.choice(["state", "firm", "site", "year"])
    if seed % 3 == 0:
        data[cluster] = data[cluster].mask(rng.random(300) < 0.8, -1)  # one cluster has most of every level
    for name in "abc":
        inside = data[cluster].isin(rng.choice(data[cluster].unique(), rng.choice([1, 1, 2]), replace=False))
        absorbed = sum(rng.normal(size=2100)[data[each]] for each in effects)
        data[name] = inside * rng.normal(size=300) + rng.choice([0, 1]) * absorbed + (rng.random() < 0.2) * data.x
    formula = f"y ~ x + z + a + b + c | {' + '.join(effects)}"
    source = dd.from_pandas(data.sort_values(cluster, ignore_index=True), npartitions=3) if seed % 5 == 0 else data
    options = {"vcov": "DK", "time": "year"} if cluster == "year" else {"cluster": str(cluster)}
    fit = bh.ols(formula, source, weights="w" if seed % 2 else None, **options)
    missing = [name for name, error in fit.se.items() if np.isnan(error)]
    assert missing == lost_with_one_cluster(data, list(fit.coef), effects, cluster)
    assert ("rest on one are missing" in str(fit.notes)) == bool(missing)


@pytest.fixture(scope="module")
def daily():
    rng, (firm, day) = np.random.default_rng(0), np.divmod(np.arange(60 * 1000), 1000)
    data = pd.DataFrame({"firm": firm, "day": day, "state": firm % 30})
    return data.assign(**{name: rng.normal(size=len(data)) for name in ("x", "z", "y")})


@pytest.mark.parametrize("formula", ["y ~ x + treated | firm + day", "y ~ treated | firm + day | x ~ z"])
@pytest.mark.parametrize("untreated", [[3], [3, 4]])
def test_one_untreated_state_among_a_thousand_absorbed_days(daily, formula, untreated):
    data = daily.assign(treated=~daily.state.isin(untreated) & (daily.day > 500), z=daily.z + daily.x)
    errors = bh.ols(formula, data, cluster="state").se
    assert np.isnan(errors["treated"]) == (len(untreated) == 1) and np.isfinite(errors["x"])


@pytest.mark.parametrize("weight", [500.0, 1e6])
def test_a_treated_cluster_that_outweighs_the_others_in_its_levels(daily, weight):
    data = daily.assign(treated=(daily.firm == 0) & (daily.day > 500), w=np.where(daily.firm == 0, weight, 1.0))
    errors = bh.ols("y ~ x + treated | firm + day", data, cluster="firm", weights="w").se
    assert np.isnan(errors["treated"]) and np.isfinite(errors["x"])


@pytest.mark.parametrize("cluster", ["state", ["site", "state"]])
def test_files_repeats_and_offsets_lose_the_same_errors(data, cluster, tmp_path, monkeypatch):
    moments = leave_clusters_out._remainders
    monkeypatch.setattr(leave_clusters_out, "_remainders", lambda *args: pickle.loads(pickle.dumps(moments(*args))))
    data["treated"] = (data.state != 3) * (data.year > 2006) + data.firm * 10**9
    for state, rows in data.groupby("state"):
        rows.assign(state=f"s{state}").to_csv(tmp_path / f"{state}.csv", index=False)
    options = {"cluster": cluster, "weights": "count", "weight_kind": "frequency"}
    errors = bh.ols("y ~ x + treated + g | firm + year", tmp_path, **options).se
    assert [name for name in errors if np.isnan(errors[name])] == ["treated"]


def test_a_trend_for_each_cluster_takes_few_refits(daily, monkeypatch):
    calls, lost = [], leave_clusters_out.Remainders.lost
    monkeypatch.setattr(leave_clusters_out.Remainders, "lost", lambda *args: calls.append(1) or lost(*args))
    errors = bh.ols("y ~ x + C(state):day | firm + day", daily, cluster="state").se
    assert [name for name in errors if np.isfinite(errors[name])] == ["x"] and len(calls) <= 6


def test_an_ordinary_fit_needs_no_search_or_only_a_sample(daily, monkeypatch):
    calls, lost = [], leave_clusters_out.Remainders.lost
    monkeypatch.setattr(leave_clusters_out.Remainders, "lost", lambda *args: calls.append(args[-1]) or lost(*args))
    assert np.isfinite(bh.ols("y ~ x + z | firm + day", daily, cluster="state").vcov).all() and not calls
    few = daily.assign(state=daily.state % 4)
    assert np.isfinite(bh.ols("y ~ x + z | firm + day", few, cluster="state").vcov).all() and calls == [True]


def test_a_treated_cluster_with_nearly_all_of_its_level_has_no_leverage_but_is_found():
    rng = np.random.default_rng(0)
    cluster = np.concatenate([np.zeros(60_000, int), np.arange(1, 301), np.repeat(np.arange(1, 301), 100)])
    level = np.where(np.arange(len(cluster)) < 60_300, 0, cluster)  # each other cluster has one row in level 0
    x, y = rng.normal(size=(2, len(cluster)))
    x[cluster == 0] *= 0.01  # or x would give it leverage
    data = {"y": y, "x": x, "treated": (cluster == 0) * 1.0, "level": level, "cluster": cluster}

    fit = bh.ols("y ~ x + treated | level", data, cluster="cluster")

    assert np.isnan(fit.se["treated"])
    assert fit.se["x"] == pytest.approx(bh.ols("y ~ x + treated + C(level)", data, cluster="cluster").se["x"], rel=1e-9)
