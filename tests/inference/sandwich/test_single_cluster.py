"""What single clusters hide equals the projection that dense dummies give, by either search."""

import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from inference.textbook import matrix, panel
from scipy.linalg import orth

import betahat as bh
from betahat.absorb.dense_factor import Root
from betahat.inference.sandwich import screening, single_cluster
from betahat.inference.sandwich.clustered_rows import ClusteredRows

pytestmark = pytest.mark.filterwarnings("ignore:Dropped")


def hidden_shares(data, names, effects, cluster, weights=None):
    """Project each estimate's weights on the eigenvectors of the clusters' own hat matrices whose eigenvalue is 1."""
    roots = np.sqrt(data[weights].to_numpy(float))[:, None] if weights else 1.0
    dummies = orth(roots * np.hstack([matrix(f"0 + {name}", data) for name in effects]))
    x = roots * data[names].to_numpy(float)
    x -= dummies @ (dummies.T @ x)
    whole, z, hidden = np.hstack([dummies, orth(x)]), np.linalg.pinv(x).T, 0.0
    for rows in data.groupby(cluster).indices.values():
        vectors, values, _ = np.linalg.svd(whole[rows], full_matrices=False)
        hidden += np.square(vectors[:, values > 1 - 1e-10].T @ z[rows]).sum(axis=0)
    return hidden / np.square(z).sum(axis=0)


def found_shares(fit):
    hidden, root = fit._covariance.hidden, fit._solution.directions.high
    return np.zeros(len(root)) if hidden is None else np.diag(root @ hidden @ root.T) / np.square(root).sum(axis=1)


def missing(fit):
    return [name for name, error in fit.se.items() if np.isnan(error)]


@pytest.fixture(params=["eigenproblem", "halving"])
def search(request, monkeypatch):
    other = "by_halving" if request.param == "eigenproblem" else "confined_directions"
    monkeypatch.setattr(single_cluster, other, lambda *args: None)


@pytest.fixture
def searches(monkeypatch):
    """A record of each time that no sample cleared all the clusters."""
    calls, search = [], single_cluster.confined_directions
    monkeypatch.setattr(single_cluster, "confined_directions", lambda *args: calls.append(1) or search(*args))
    return calls


@pytest.fixture
def refits(monkeypatch):
    """A record of each time that the search absorbs the effects afresh."""
    calls, products = [], ClusteredRows.products
    monkeypatch.setattr(ClusteredRows, "products", lambda *args: calls.append(len(args[0].weights)) or products(*args))
    return calls


@pytest.mark.parametrize("seed", range(20))
def test_the_hidden_shares_are_those_of_dense_dummies(seed, search):
    rng, data = np.random.default_rng(seed), panel(seed, 300)
    effects = [["year"], ["firm", "year"], ["site", "year"], ["firm", "site", "year"]][seed % 4]
    cluster = str(rng.choice(["state", "firm", "site", "year"]))
    if seed % 3 == 0:
        data[cluster] = data[cluster].mask(rng.random(300) < 0.8, -1)  # one cluster has most of every level
    for name in "abc":
        inside = data[cluster].isin(rng.choice(data[cluster].unique(), rng.choice([1, 1, 2]), replace=False))
        absorbed = sum(rng.normal(size=2100)[data[each]] for each in effects)
        data[name] = inside * rng.normal(size=300) + rng.choice([0, 1]) * absorbed + (rng.random() < 0.2) * data.x
    formula, weights = f"y ~ x + z + a + b + c | {' + '.join(effects)}", "w" if seed % 2 else None
    source = dd.from_pandas(data.sort_values(cluster, ignore_index=True), npartitions=3) if seed % 5 == 0 else data
    options = {"vcov": "DK", "time": "year"} if cluster == "year" else {"cluster": cluster}

    fit = bh.ols(formula, source, weights=weights, **options)

    expected = hidden_shares(data, list(fit.coef), [f"C({name})" for name in effects], cluster, weights)
    assert found_shares(fit) == pytest.approx(expected, abs=2e-3)
    assert missing(fit) == [name for name, share in zip(fit.coef, expected, strict=True) if share > 0.1]
    assert ("alone identif" in str(fit.notes)) == bool(missing(fit))


@pytest.mark.parametrize("seed", range(4))
def test_absorbed_slopes_are_part_of_what_a_cluster_may_identify(seed, search):
    rng, data = np.random.default_rng(seed), panel(seed, 330)
    name, other = [("firm", "year"), ("site", "firm")][seed % 2]
    data["a"] = (data.state == data.state[0]) * rng.normal(size=330) + rng.normal(size=2100)[data[name]] * data.z
    fit = bh.ols(f"y ~ x + a | {name}[z] + {other}", data, cluster="state")
    used = data[np.isfinite(fit.residuals)].reset_index()
    expected = hidden_shares(used, ["x", "a"], [f"C({name})", f"C({name}):z", f"C({other})"], "state")
    assert found_shares(fit) == pytest.approx(expected, abs=2e-3) and missing(fit) == ["a"]


@pytest.mark.parametrize("repeats", [3, 100])
def test_a_ring_hides_everything_though_no_cluster_has_leverage(repeats, search):
    cluster, side, _ = np.indices((40, 2, repeats)).reshape(3, -1)
    data = pd.DataFrame({"g": cluster, "level": (cluster + side) % 40, "x": side * (cluster == 0) * 1.0})
    data["y"] = np.random.default_rng(0).normal(size=len(data))

    fit = bh.ols("y ~ x | g + level", data, cluster="g")

    assert found_shares(fit) == pytest.approx([1.0], abs=5e-3) and missing(fit) == ["x"]


@pytest.fixture(scope="module")
def daily():
    rng, (firm, day) = np.random.default_rng(0), np.divmod(np.arange(60 * 1000), 1000)
    data = pd.DataFrame({"firm": firm, "day": day, "state": firm % 30})
    return data.assign(**{name: rng.normal(size=len(data)) for name in ("x", "z", "y")})


@pytest.mark.parametrize("formula", ["y ~ x + treated | firm + day", "y ~ treated | firm + day | x ~ z"])
@pytest.mark.parametrize("untreated", [[3], [3, 4]])
def test_one_untreated_state_among_a_thousand_absorbed_days(daily, formula, untreated):
    data = daily.assign(treated=~daily.state.isin(untreated) & (daily.day > 500), z=daily.z + daily.x)
    fit = bh.ols(formula, data, cluster="state")
    assert missing(fit) == (["treated"] if len(untreated) == 1 else [])
    assert ("state = 3 alone" in str(fit.notes)) == (len(untreated) == 1)


@pytest.mark.parametrize("weight", [1.0, 500.0, 600.0, 1e6])
def test_a_treated_cluster_hides_less_the_more_it_outweighs_the_others(daily, weight):
    data = daily.assign(treated=(daily.firm == 0) & (daily.day > 500), w=np.where(daily.firm == 0, weight, 1.0))
    fit = bh.ols("y ~ x + treated | firm + day", data, cluster="firm", weights="w")
    assert missing(fit) == (["treated"] if 59 / (59 + weight) > 0.1 else [])


@pytest.mark.parametrize("cluster", ["state", ["site", "state"]])
def test_files_repeats_and_offsets_lose_the_same_errors(data, cluster, tmp_path):
    data["treated"] = (data.state != 3) * (data.year > 2006) + data.firm * 10**9
    for state, rows in data.groupby("state"):
        rows.assign(state=f"s{state}").to_parquet(tmp_path / f"{state}.parquet", index=False)
    options = {"cluster": cluster, "weights": "count", "weight_kind": "frequency"}
    fit = bh.ols("y ~ x + treated + g | firm + year", tmp_path, **options)
    assert missing(fit) == missing(pickle.loads(pickle.dumps(fit))) == ["treated"]


def test_a_trend_for_each_cluster_takes_few_refits(daily, refits):
    fit = bh.ols("y ~ x + C(state):day | firm + day", daily.query("firm < 30"), cluster="state")
    assert list(fit.coef)[1:] == missing(fit) and len(refits) <= 7


@pytest.mark.parametrize("members", [2, 3, 4, 5])
@pytest.mark.parametrize("periods", [2, 12], ids=["few levels", "many levels"])
def test_a_control_cluster_for_each_of_many_blocks_takes_few_refits(members, periods, refits):
    block, member, t, _ = np.indices((60, members, periods, 2)).reshape(4, -1)
    data = {"block": block, "g": members * block + member, "t": t, "treated": (member > 0) * (t > 0) * 1.0}
    data["y"] = np.random.default_rng(0).normal(size=len(block))
    fit = bh.ols("y ~ C(block):treated | g + block^t", data, cluster="g")
    assert found_shares(fit) == pytest.approx([1 - (members > 2) / members] * 60, abs=1e-6)
    assert len(refits) <= (6 if periods > 2 else 0)


@pytest.mark.parametrize("lone", [False, True])
def test_a_giant_cluster_is_cleared_by_the_heaviest_levels_or_found(lone, refits):
    rng, n = np.random.default_rng(0), 60_000
    data = {"buyer": rng.zipf(1.3, n) % 9000, "seller": rng.zipf(1.3, n) % 3000, "place": rng.integers(700, size=n)}
    data |= {"x": rng.normal(size=n) * ((data["buyer"] == 1) | (not lone)) + data["place"], "y": rng.normal(size=n)}
    fit = bh.ols("y ~ x | buyer + seller + place", data, cluster="buyer")
    assert missing(fit) == ["x"] * lone and (lone or sum(refits) < n / 10)


def test_an_ordinary_fit_needs_no_search_or_only_a_sample(daily, refits, monkeypatch):
    monkeypatch.setattr(single_cluster, "confined_directions", None)
    data = daily.assign(firm=np.arange(len(daily)) // 10, day=daily.day % 10)
    assert np.isfinite(bh.ols("y ~ x + z | firm + day", data, cluster="state").vcov).all() and not refits
    few = data.assign(state=data.state % 4)
    assert np.isfinite(bh.ols("y ~ x + z | firm + day", few, cluster="state").vcov).all() and not refits


@pytest.mark.parametrize("seed", range(6))
def test_a_sample_clears_only_those_that_hide_nothing(seed, searches):
    rng, (unit, t) = np.random.default_rng(seed), np.indices((3000, 8)).reshape(2, -1)
    data = {"unit": unit, "t": t, "g": rng.integers(5, size=3000)[unit], "w": rng.lognormal(size=len(t))}
    u, x, data["y"] = rng.normal(size=(3, len(t)))
    u += 1e9 * (seed > 2)
    effects, absorbed = [
        ("", 0),
        ("| unit + t", np.sin(t) + unit),
        ("| unit[u] + t[u]", (unit % 7 + t**2) * (u - u[0])),
    ][seed % 3]
    for carriers in 1, 4:
        columns = {"u": u, "x": x * (data["g"] < carriers) + absorbed, "h": rng.normal(size=len(t))}
        fit = bh.ols(f"y ~ h + x {effects}", data | columns, cluster="g", weights="w")
        assert missing(fit) == ["x"] * (carriers == 1) and len(searches) == 1


@pytest.mark.parametrize("seed", range(6))
def test_a_ring_is_found_in_many_rows_beside_a_prominent_cluster_and_ordinary_ones(seed, search):
    """The ring hides a part of what identifies a + b, so the scores are not faint."""
    rng = np.random.default_rng(seed)
    members, repeats = rng.integers(15, 40), rng.integers(40, 60)
    g, side, _ = np.indices((members, 2, repeats)).reshape(3, -1)
    ring = pd.DataFrame({"g": g, "level": (g + side) % members, "a": side * (g == 0) * float(members), "b": 0.0})
    g, level = members + np.minimum(rng.integers(60, size=1500), 45), members + rng.integers(8, size=1500)
    rest = pd.DataFrame({"g": g, "level": level, "a": 0.0, "b": rng.normal(size=1500) * rng.uniform(0.25, 0.4)})
    data = pd.concat([ring, rest], ignore_index=True).sample(frac=1, random_state=seed)
    data["y"] = rng.normal(size=len(data)) * np.where(data.a > 0, 3, 1)

    fit = bh.ols("y ~ I(a + b) + a | g + level", data, cluster="g")

    expected = hidden_shares(data.assign(c=data.a + data.b), ["c", "a"], ["C(g)", "C(level)"], "g")
    assert 0.1 < expected[1] < 0.9 and found_shares(fit) == pytest.approx(expected, abs=5e-3)
    assert missing(fit) == ["a"]
    groups = bh.ols_by("y ~ I(a + b) + a | g + level", data.assign(one=1), by="one", cluster="g")
    assert groups.tidy()["std_error"].isna().tolist() == [False, True]


@pytest.mark.parametrize("treated", [1, 2, 3, 6])
@pytest.mark.parametrize("moving", [1.0, 0.1])
def test_a_few_treated_states_beside_workers_and_firms_take_few_refits(treated, moving, refits, monkeypatch):
    rng, (worker, year) = np.random.default_rng(treated), np.indices((5000, 8)).reshape(2, -1)
    firm = np.where(rng.random(len(year)) < moving, rng.integers(600, size=len(year)), worker % 600)
    data = {"worker": worker, "year": year, "firm": firm, "state": firm % 30, "y": rng.normal(size=len(year))}
    data |= {f"d{s}": (firm % 30 == s) * (year > s) * 1.0 for s in range(treated)} | {"x": rng.normal(size=len(year))}
    formula = f"y ~ x + {' + '.join(f'd{s}' for s in range(treated))} | worker + firm + year"
    fit = bh.ols(formula, data, cluster="state")
    assert missing(fit) == list(fit.coef)[1:] and len(refits) <= (2 if moving == 1 else 2 + treated)
    monkeypatch.setattr(screening, "_MOST_COEFFICIENTS", 0)
    assert found_shares(fit) == pytest.approx(found_shares(bh.ols(formula, data, cluster="state")), abs=2e-3)


@pytest.mark.parametrize("seed", range(3))
def test_three_wide_effects_and_three_ways_need_only_the_sample(seed, searches):
    rng = np.random.default_rng(seed)
    a, b, t = np.indices((50, 50, 20)).reshape(3, -1)[:, rng.permutation(50_000)[:35_000]]
    data = dict(zip(["x", "z", "y"], rng.normal(size=(3, len(a))), strict=True), a=a, b=b, t=t)
    assert not missing(bh.ols("y ~ x + z | a^t + b^t + a^b", data, cluster=["a", "b", "t"])) and not searches


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("effects", ["a + b[[rare]]", "a[[zero]]", "a + b[[zero, rare]]"])
def test_a_sample_is_drawn_beside_slopes_whose_variable_is_zero_in_most_levels(effects):
    rng = np.random.default_rng(0)
    a, b, g = rng.integers([2500, 1000, 50], size=(20_000, 3)).T
    data = {"a": a, "b": b, "g": g, "y": rng.normal(size=len(a)), "x": rng.normal(size=len(a)), "zero": 0.0 * a}
    data |= {"rare": (b == 3) * rng.normal(size=len(a)), "own": (g == 0) * rng.normal(size=len(a))}
    assert missing(bh.ols(f"y ~ x | {effects}", data, cluster="g")) == []
    assert "x" not in missing(bh.ols(f"y ~ x + own | {effects}", data, cluster="g"))


def test_the_sample_of_many_files_keeps_only_its_own_rows_labels(tmp_path, monkeypatch, searches):
    rng, samples, screen = np.random.default_rng(0), [], screening.Sample.screen
    monkeypatch.setattr(screening.Sample, "screen", lambda *args: samples.append(args[0]) or screen(*args))
    for k in range(8):
        t, g = rng.integers([10, 5000], size=(5000, 2)).T
        data = pd.DataFrame({"y": rng.normal(size=5000), "x": rng.normal(size=5000), "t": t, "g": g.astype(str)})
        data.to_parquet(tmp_path / f"{k}.parquet")
    assert not missing(bh.ols("y ~ x | t", str(tmp_path / "*.parquet"), cluster="g")) and not searches
    labels = samples[0].found[-1]
    assert len(labels.levels) <= len(labels.codes) < 1000 and labels.levels._origin is None


def test_one_small_lone_cluster_leaves_an_average_its_textbook_error():
    rng, (state, year) = np.random.default_rng(0), np.indices((40, 6)).reshape(2, -1)
    own, others = (state == 0) * (year > 2) * 1.0, (state > 0) * (state < 20) * (year > 2) * 1.0
    data = {"y": rng.normal(size=240), "own": own, "others": others, "state": state, "year": year}
    fit = bh.ols("y ~ own + others | state + year", data, cluster="state")
    assert missing(fit) == ["own"]
    assert np.isfinite(fit.test("0.05 * own + 0.95 * others = 0").statistic)
    assert np.isnan(fit.test("0.5 * own + 0.5 * others = 0").statistic)


def network(seed):
    """Units in firms that few or many rows link, with regressors that few clusters carry."""
    rng = np.random.default_rng(seed)
    n, units, firms, clusters = (rng.integers(*each) for each in [(1500, 4000), (30, 250), (5, 80), (4, 60)])
    u, moving = rng.integers(units, size=n), rng.choice([0.01, 0.1, 1.0])
    f = np.where(rng.random(n) < moving, u + rng.integers(1, rng.choice([2, 3, firms]), size=n), u) % firms
    data = pd.DataFrame({"u": u, "f": f, "t": rng.integers(rng.integers(2, 9), size=n)})
    data = data.assign(**{name: rng.normal(size=n) for name in "yxz"})
    data["z"] += rng.choice([0, 1e6])
    data["w"] = rng.lognormal(0, rng.choice([0.3, 2.0]), n)
    data["g"] = [f % clusters, u % clusters, f, rng.integers(clusters, size=n), u][rng.integers(5)]
    effects, sloped = [["u", "f"], ["u", "f", "t"], ["u", "t"], ["f"], ["t"]][rng.integers(5)], rng.random() < 0.2
    for name in "abc":
        inside, last = data.g.isin(rng.choice(data.g.unique(), rng.choice([1, 1, 2, 3, 20]))), data[effects[-1]]
        own = (
            rng.normal(size=n)
            if rng.random() < 0.5
            else last == last[inside].iloc[0]
            if rng.random() < 0.6
            else data.t > 0
        )
        absorbed = rng.choice([0, 1]) * sum(rng.normal(size=300)[data[each]] for each in effects)
        data[name] = 1.0 * inside * own + absorbed + (rng.random() < 0.15) * data.x
    return data, effects, sloped, "w" if rng.random() < 0.4 else None


@pytest.mark.parametrize("seed", range(366, 378))
def test_networks_too_large_to_be_their_own_sample(seed, search):
    """In that of seed 372 the solver's first method stalls just short of its goal."""
    data, effects, sloped, weights = network(seed)
    fit = bh.ols(f"y ~ x + a + b + c | {' + '.join(effects)}{'[z]' * sloped}", data, cluster="g", weights=weights)
    used = data[np.isfinite(fit.residuals)].reset_index().assign(z=lambda rows: rows.z - rows.z.mean())
    names, dummies = [name for name, b in fit.coef.items() if np.isfinite(b)], [f"C({name})" for name in effects]
    expected = hidden_shares(used, names, dummies + [f"{dummies[-1]}:z"] * sloped, "g", weights)
    assert found_shares(fit) == pytest.approx(expected, abs=6e-3)


@pytest.mark.parametrize("seed", range(2))
def test_barely_identified_effects_need_few_refits_and_no_dense_factor(seed, refits, monkeypatch):
    rng, rows = np.random.default_rng(seed), 3600
    sizes = {"u": 900, "f": 700, "t": 600, "g": 120}
    data = pd.DataFrame({name: rng.integers(size, size=rows) for name, size in sizes.items()})
    data = data.assign(y=rng.normal(size=rows), x=rng.normal(size=rows), a=rng.normal(size=rows) * (data.g == 1))
    monkeypatch.setattr(Root, "of", None)
    fit = bh.ols("y ~ x + a | u + f + t", data, cluster="g")
    assert missing(fit) == ["a"]
    assert len(refits) <= 8
