"""CR1's one pass: every way of taking it gives the textbook's sums, and the count of effective clusters."""

from itertools import combinations

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from inference.textbook import matrix, panel
from numpy.testing import assert_allclose

import betahat as bh
from betahat.inference.sandwich import cell_sums, cluster_scores, families
from betahat.inference.sandwich.clustered import effective_clusters

pytestmark = pytest.mark.filterwarnings("ignore:Dropped")


def few_clusters(fit):
    return [name for note in fit.notes if getattr(note, "topic", "") == "few_clusters" for name in note.names]


@pytest.mark.parametrize("seed", range(24))
def test_scores_shares_and_bounds_are_those_of_dense_algebra(seed, monkeypatch):
    monkeypatch.setattr(families, "MANY", [0, 200][seed % 2])
    monkeypatch.setattr(families, "_LONG", 0)
    monkeypatch.setattr(cell_sums, "_LOOSE", 0)
    rng, n, k = np.random.default_rng(seed), 1500 + seed, [1, 3, 4, 7, 13, 18][seed // 4]
    names = [f"x{j}" for j in range(k)]
    x = rng.normal(size=(n, k)) + rng.choice([0, 10]) * rng.normal(size=(n, 1)) + rng.choice([0, 1e4])
    data = pd.DataFrame(x, columns=names).assign(y=rng.normal(size=n) + rng.choice([0, 1e4]), w=rng.uniform(1, 3, n))
    sizes = rng.choice([5, 12, 700], 3)
    data = data.assign(
        **{name: rng.integers(size, size=n) for name, size in zip("abc", sizes, strict=True)}, f=rng.integers(9, size=n)
    )
    data = data.sort_values("a", ignore_index=True) if seed % 3 else data
    ways = [["a"], ["a", "b"], ["a", "b", "c"], ["a"]][seed % 4]
    source = dd.from_pandas(data, npartitions=4) if seed % 5 == 0 else data
    fit = bh.ols(f"y ~ {' + '.join(names)} | f", source, weights="w")
    solution = fit._solution

    [found] = cluster_scores.cluster_scores([solution], fit._regression.passes("", ways), [[each] for each in ways])

    roots, columns = np.sqrt(data.w.to_numpy())[:, None], data[[*names, "y"]].to_numpy()
    columns, dummies = roots * (columns - columns[0]), roots * matrix("0 + C(f)", data)
    columns -= dummies @ np.linalg.lstsq(dummies, columns, rcond=None)[0]
    q, z = columns[:, :-1] @ solution.directions.high, np.linalg.pinv(columns[:, :-1]).T
    scores = pd.DataFrame(q * (columns[:, -1] - q @ (q.T @ columns[:, -1]))[:, None] / fit.sigma)
    for name, way in zip(ways, found.ways, strict=True):
        labels = way.levels.columns()[0].to_numpy()
        assert_allclose(way.scores.T, scores.groupby(data[name]).sum().loc[labels], atol=1e-11)
        shares = pd.DataFrame(z**2 / (z**2).sum(axis=0)).groupby(data[name]).sum().loc[labels].to_numpy()
        assert (way.bounds * (1 + 1e-9) >= [np.linalg.norm(q[data[name] == each], 2) ** 2 for each in labels]).all()
        if way.shares is None:
            assert (1 / (shares**2).sum(axis=0) >= effective_clusters(way)).all() and effective_clusters(way)[0] >= 20
        else:
            assert_allclose(way.shares, shares, atol=1e-12)
    subsets = [each for size in (2, 3) for each in combinations(ways, size)]
    cells = [scores.groupby([data[name] for name in each]).sum().to_numpy() for each in subsets]
    overlap = sum((-1) ** len(each) * sums.T @ sums for each, sums in zip(subsets, cells, strict=True))
    assert_allclose(found.overlap, overlap, atol=1e-11)


@pytest.mark.parametrize("cluster", ["state", "firm^g", ["state", "year"]])
@pytest.mark.parametrize(
    "formula",
    [
        "y + z1 + z2 ~ csw(x, z, g) | firm + year",
        "y + z1 ~ sw(x, I(2 * x), I(x + z)) + z",
        "y + w ~ sw0(z, year) | site | x ~ z1 + z2",
    ],
)
@pytest.mark.parametrize("held", [10**9, 2000])
def test_models_that_share_a_pass_have_their_own_errors_and_notes(formula, cluster, held, monkeypatch):
    monkeypatch.setattr(cluster_scores, "MAX_HELD", held)
    data = panel(3, 300)
    for fit in bh.ols_many(formula, data, cluster=cluster, weights="count"):
        alone = bh.ols(fit.formula, data, cluster=cluster, weights="count")
        assert_allclose(fit.vcov, alone.vcov, rtol=1e-10, atol=1e-15)
        assert fit.notes == alone.notes


def test_many_models_read_the_rows_once(data, monkeypatch):
    reads, read = [], cluster_scores._read
    monkeypatch.setattr(cluster_scores, "_read", lambda *args: reads.append(len(args[0])) or read(*args))
    bh.ols_many("y + z1 + z2 ~ x + csw0(z, g, w) | firm", data, cluster="state")
    assert reads == [12]


@pytest.mark.parametrize("vcov", ["CR1", "CR2", "CR3"])
def test_a_combination_is_a_column_of_its_labels(data, vcov):
    data = data.assign(both=data.state.astype(str) + data.g.astype(str), x=data.x.mask(data.index % 9 == 0))
    want = bh.ols("y ~ x | firm", data, vcov=vcov, cluster="both")
    assert_allclose(bh.ols("y ~ x | firm", data, vcov=vcov, cluster="state^g").vcov, want.vcov, rtol=1e-12)
    named = data.assign(**{"state^g": data.site})
    want = bh.ols("y ~ x", data, vcov=vcov, cluster="site")
    assert_allclose(bh.ols("y ~ x", named, vcov=vcov, cluster="state^g").vcov, want.vcov, rtol=1e-12)


def test_a_combination_is_one_of_several_ways(data):
    want = bh.ols("y ~ x | state^g", data.assign(both=data.groupby(["state", "g"]).ngroup()), cluster=["both", "year"])
    assert_allclose(bh.ols("y ~ x | state^g", data, cluster=["state^g", "year"]).vcov, want.vcov, rtol=1e-12)


@pytest.mark.parametrize(("states", "treated"), [(50, 2), (50, 3), (50, 5), (50, 25), (30, 15), (5000, 3)])
def test_the_note_names_the_coefficients_that_few_clusters_carry(states, treated):
    rng, (state, year) = np.random.default_rng(0), np.indices((states, 20)).reshape(2, -1)
    data = {"state": state, "year": year, "d": (state < treated) * (year >= 10) * 1.0}
    data |= {"x": rng.normal(size=len(year)), "y": rng.normal(size=len(year))}
    count = 1 / ((1 - treated / states) ** 2 / treated + (treated / states) ** 2 / (states - treated))

    fit = bh.ols("y ~ x + d | state + year", data, cluster="state")

    assert few_clusters(fit) == ["d"] * (count < 20)
    assert (f"{count:.1f} for d. CR1 errors then tend to be too small. Use vcov='CR2'" in " ".join(fit.notes)) == (
        count < 20
    )


@pytest.mark.parametrize("cluster", ["state", ["firm", "year"]])
@pytest.mark.parametrize("scale", [2.0**-240, 2.0**240])
def test_units_change_nothing(data, cluster, scale):
    plain, scaled = (bh.ols("y ~ x + z", data.assign(y=data.y * each), cluster=cluster) for each in (1, scale))
    assert_allclose(np.asarray(scaled.se) / scale, plain.se, rtol=1e-13)


def test_an_error_that_negative_eigenvalues_remove_is_missing():
    a, b = np.indices((4, 4)).reshape(2, -1)
    fit = bh.ols("y ~ 1", {"a": a, "b": b, "y": (-1.0) ** (a + b)}, cluster=["a", "b"])
    assert np.isnan(fit.se["Intercept"]) and "leaves no variance for Intercept" in str(fit.notes)


def test_two_ways_whose_combinations_outnumber_32_bits():
    rng, pair = np.random.default_rng(0), np.arange(140_000) // 2
    data = {"a": pair, "b": rng.permutation(70_000)[pair], "x": rng.normal(size=140_000), "y": rng.normal(size=140_000)}
    assert_allclose(bh.ols("y ~ x", data, cluster=["a", "b"]).vcov, bh.ols("y ~ x", data, cluster="a").vcov, rtol=1e-10)


@pytest.mark.parametrize("clusters", [5, 29, 30, 31])
def test_the_covariance_of_a_wide_model_keeps_a_row_for_each_of_few_clusters(clusters):
    rng = np.random.default_rng(clusters)
    X, y, g = rng.normal(size=(3_000, 30)), rng.normal(size=3_000), np.arange(3_000) % clusters
    data = {f"x{j}": X[:, j] for j in range(30)} | {"y": y, "g": g}
    fit = bh.ols("y ~ 0 + . - g", data, cluster="g")
    sums = (g == np.arange(clusters)[:, None]) @ (np.linalg.pinv(X) * fit.residuals).T
    factor = clusters / (clusters - 1) * 2_999 / 2_970
    assert list(fit.se.values()) == pytest.approx(np.sqrt(factor * np.square(sums).sum(axis=0)), rel=1e-11)
    assert len(fit._covariance.root) == min(clusters, 30) and np.isnan(fit.f) == (clusters <= 30)


@pytest.mark.parametrize("options", [{}, {"weights": "w", "where": "w > 1.2"}])
@pytest.mark.parametrize("cluster", ["firm", ["firm", "year"]])
def test_many_precise_columns_give_the_same_errors_by_either_way(monkeypatch, options, cluster):
    rng = np.random.default_rng(3)
    data = {name: rng.integers(size, size=6_000) for name, size in {"g": 40, "firm": 90, "year": 60}.items()}
    data |= {"x": rng.normal(size=6_000), "y": rng.normal(size=6_000), "w": rng.uniform(1, 2, 6_000)}
    formula = "y ~ x + I(x + w / 1e6) + C(g) | year"
    fit = bh.ols(formula, data, cluster=cluster, **options)
    assert fit._solution.amplification > 1e5
    monkeypatch.setattr("betahat.inference.sandwich.group_products._WEIGHED", 10**6)
    assert fit.se == pytest.approx(bh.ols(formula, data, cluster=cluster, **options).se, rel=1e-12)
