"""Every draw against a dense refit with the dummies written out, and the set against the p-values."""

from itertools import combinations

import numpy as np
import polars as pl
import pytest

import betahat as bh
from betahat.errors import DataError
from betahat.inference.bootstrap import score_map

WEBB = np.outer([-1, 1], np.sqrt([0.5, 1, 1.5])).ravel()


def sample(seed, clusters=7, rows=140):
    rng = np.random.default_rng(seed)
    g = np.append(np.arange(clusters), rng.integers(clusters, size=rows - clusters))
    x, a, z1, z2, z3, shock, s = rng.normal(size=(7, rows)) + 0.5 * rng.normal(size=(7, clusters))[:, g]
    d = 0.8 * z1 + 0.5 * z2 + shock + rng.normal(size=rows)
    factors = {"t": np.arange(rows) % 9, "f": rng.integers(4, size=rows), "unit": 2 * g + np.arange(rows) % 2}
    numbers = {"x": x, "a": a, "z1": z1, "z2": z2, "z3": z3, "d": d, "s": s, "d2": z3 + z1 + rng.normal(size=rows)}
    y = 0.3 * x + 0.5 * d + shock * np.exp(0.3 * x) + rng.normal(size=rows)
    weights = {"w": rng.uniform(0.2, 3, rows), "count": rng.integers(1, 4, rows)}
    return pl.DataFrame({"y": y, "g": g} | factors | numbers | weights)


def written_out(data, names):
    """Each name is a column, `1`, `[f]` for dummies or `[f]s` for their slopes on s."""
    parts = []
    for name in names.split():
        factor, _, variable = name.removeprefix("[").rpartition("]")
        values = data[variable].to_numpy()[:, None] if variable not in ("", "1") else np.ones((len(data), 1))
        parts.append(values * data[factor].to_dummies().to_numpy() if factor else values)
    return np.hstack(parts)


def refitted(data, y, tested, others, draws, by="g", ways=("g",), weights=None):
    """Return the Wald statistics, without any factor, of y and then of each draw. The tested coefficients are 0."""
    root = np.sqrt(data[weights].to_numpy()) if weights else np.ones(len(data))
    z, rest, y = root[:, None] * written_out(data, tested), root[:, None] * written_out(data, others), root * y
    u, design = y - rest @ np.linalg.lstsq(rest, y, rcond=None)[0], np.hstack([z, rest])
    drawn = np.column_stack([y, (y - u)[:, None] + u[:, None] * draws[data[by].to_numpy()]])
    inverse = np.linalg.pinv(design, 1e-11)
    residuals, influence, variances = drawn - design @ (inverse @ drawn), inverse[: z.shape[1]], 0
    for subset in (each for size in range(len(ways)) for each in combinations(ways, size + 1)):
        cells = np.unique(data.select(subset).to_numpy(), axis=0, return_inverse=True)[1].ravel()
        scores = (np.eye(cells.max() + 1)[:, cells] * influence[:, None]) @ residuals
        variances = variances - (-1) ** len(subset) * np.einsum("ahj,bhj->jab", scores, scores)
    estimates = (influence @ drawn).T[:, :, None]
    walds = (estimates * np.linalg.solve(variances, estimates)).sum(axis=(1, 2))
    return np.where(np.linalg.eigvalsh(variances)[:, 0] > 0, walds, np.inf)


def patterns(clusters, values=(-1.0, 1.0)):
    return np.array(values)[
        np.arange(len(values) ** clusters) // len(values) ** np.arange(clusters)[:, None] % len(values)
    ]


def assert_agrees(found, walds, power=2):
    assert (found.replicates / found.statistic) ** power == pytest.approx(walds[1:] / walds[0], rel=1e-8, abs=1e-12)
    assert found.p_value == np.mean(walds[1:] > walds[0] * (1 + 1e-9))


EFFECTS = {
    "": "1",
    "| g": "[g]",
    "| t": "[t]",
    "| unit + t": "[unit] [t]",
    "| g + t + f": "[g] [t] [f]",
    "| f[s]": "[f] [f]s",
    "| g[s] + t": "[g] [g]s [t]",
    "| t[s] + f": "[t] [t]s [f]",
    "+ C(f) | g": "[f] [g]",
}


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize(("seed", "effects"), list(enumerate(EFFECTS)))
def test_every_pattern_of_signs_is_its_refit(seed, effects, weights):
    data = sample(seed)
    fit = bh.ols(f"y ~ x + a {effects}", data, cluster="g", weights=weights)
    y, x, a = data.select("y", "x", "a").to_numpy().T

    one, both = (fit.bootstrap(each, draws="rademacher") for each in ("x = 0.2", "x = 0.2, a = -0.1"))

    assert_agrees(one, refitted(data, y - 0.2 * x, "x", f"a {EFFECTS[effects]}", patterns(7), weights=weights))
    assert_agrees(both, refitted(data, y - 0.2 * x + 0.1 * a, "x a", EFFECTS[effects], patterns(7), weights=weights), 1)
    assert one.statistic == pytest.approx((fit.coef["x"] - 0.2) / fit.se["x"], rel=1e-11)
    assert both.statistic == pytest.approx(fit.test("x = 0.2, a = -0.1").statistic, rel=1e-11)
    assert (one.reps, both.intervals) == (128, None)


def test_a_combination_under_all_of_webbs_patterns():
    data = sample(20, clusters=4).with_columns(rest=pl.col("a") + 2 * pl.col("x"))
    fit = bh.ols("y ~ x + a | t", data, cluster="g")

    found = fit.bootstrap("x = 2 * a + 0.1")

    assert_agrees(found, refitted(data, (data["y"] - 0.1 * data["x"]).to_numpy(), "x", "rest [t]", patterns(4, WEBB)))
    assert (found.draws, found.term) == ("webb", "x - 2 * a")
    assert found.estimate == pytest.approx(fit.coef["x"] - 2 * fit.coef["a"])


@pytest.mark.parametrize("form", ["solved for each draw", "_folded", "_compressed"])
@pytest.mark.parametrize(("effects", "by"), [("| t", "g"), ("| unit + t", "g"), ("| f[s] + g", "t")])
def test_several_ways_of_clustering_in_each_form(monkeypatch, form, effects, by):
    monkeypatch.setattr(score_map.ScoreMap, "plan", lambda self, _: (1, getattr(self, form, lambda: self)))
    data, others = (
        sample(21, rows=250),
        {"| t": "[t]", "| unit + t": "[unit] [t]", "| f[s] + g": "[f] [f]s [g]"}[effects],
    )
    fit, y, signs = (
        bh.ols(f"y ~ x + a {effects}", data, cluster=["t", "g"]),
        data["y"].to_numpy(),
        patterns(data[by].n_unique()),
    )

    one, both = (fit.bootstrap(each, draws="rademacher", draw_by=None if by == "g" else by) for each in ("x", "x, a"))

    assert_agrees(one, refitted(data, y, "x", f"a {others}", signs, by, ("g", "t")))
    assert_agrees(both, refitted(data, y, "x a", others, signs, by, ("g", "t")), 1)


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize(("effects", "others"), [("", "1"), ("| f", "[f]")])
def test_without_clusters_each_row_has_a_draw(effects, others, weights):
    data = sample(22)[:12].with_columns(f=np.arange(12) % 3).with_row_index()
    fit = bh.ols(f"y ~ x {effects}", data, weights=weights, vcov="HC3")

    found = fit.bootstrap("x = 0")

    walds = refitted(data, data["y"].to_numpy(), "x", others, patterns(12), "index", ("index",), weights)
    assert np.sort(found.replicates**2) / found.statistic**2 == pytest.approx(np.sort(walds[1:]) / walds[0], rel=1e-7)
    assert found.statistic == pytest.approx(fit.with_vcov("HC1").t["x"], rel=1e-11)


@pytest.mark.parametrize("cluster", [None, "g"])
def test_frequency_weights_are_repeated_rows(cluster):
    data = sample(23, clusters=15)
    repeated = data[np.repeat(np.arange(len(data)), data["count"])]

    found = bh.ols("y ~ x + a | t + f", data, cluster=cluster, weights="count", weight_kind="frequency").bootstrap(
        "x", 499
    )

    expected = bh.ols("y ~ x + a | t + f", repeated, cluster=cluster).bootstrap("x", 499)
    assert found.replicates == pytest.approx(expected.replicates, rel=1e-9)
    assert np.array(found.intervals) == pytest.approx(np.array(expected.intervals), rel=1e-9)


@pytest.mark.parametrize("instruments", ["z1", "z1 z2", "z1 z2 z3"])
def test_with_instruments_the_anderson_rubin_test_is_drawn(instruments):
    data = sample(24)
    fit = bh.ols(f"y ~ x | t | d ~ {instruments.replace(' ', ' + ')}", data, cluster="g", weights="w")

    found = fit.bootstrap("d = 0.4", draws="rademacher")

    y = (data["y"] - 0.4 * data["d"]).to_numpy()
    assert_agrees(found, refitted(data, y, instruments, "x [t]", patterns(7), weights="w"), 1)
    assert fit.bootstrap("d = 0", 99).statistic == pytest.approx(fit.anderson_rubin().statistic, rel=1e-10)


def test_several_endogenous_variables_are_tested_together():
    data = sample(25).with_columns(pl.col("d2") * 1e200)
    fit = bh.ols("y ~ x | d + d2 ~ z1 + z2 + z3", data, cluster="g")

    found = fit.bootstrap("d = 0.4, d2 = 1e-201", draws="rademacher")

    y = (data["y"] - 0.4 * data["d"] - 1e-201 * data["d2"]).to_numpy()
    assert_agrees(found, refitted(data, y, "z1 z2 z3", "x 1", patterns(7)), 1)
    assert found.intervals is None


@pytest.mark.parametrize(
    ("formula", "term", "cluster", "clusters"),
    [
        ("y ~ x + a | t", "x", "g", 3),
        ("y ~ x + a | t", "x", "g", 5),
        ("y ~ x | g", "x", "g", 30),
        ("y ~ x + a", "x", ["g", "t"], 12),
        ("y ~ x + a | f", "a", None, 9),
        ("y ~ x | d ~ z1", "d", "g", 14),
        ("y ~ x | d ~ z3", "d", "g", 14),
        ("y ~ x | t | d ~ z1 + z2", "d", "g", 14),
        ("y ~ x | d ~ z3 + s + a", "d", "g", 14),
        ("y ~ x | d ~ z3 + z1", "d", ["g", "t"], 14),
    ],
)
def test_the_set_holds_just_the_values_that_are_not_rejected(formula, term, cluster, clusters):
    fit = bh.ols(formula, sample(30 + clusters, clusters), cluster=cluster)
    estimate, error = fit.coef[term], fit.with_vcov("HC1").se[term]

    intervals = fit.bootstrap(f"{term} = {estimate}", 200, level=0.9).intervals

    ends = [end for piece in intervals for end in piece if np.isfinite(end)]
    beside = [end + side * 1e-7 * error for end in ends for side in (-1, 1)]
    for value in [*beside, *(estimate + error * np.sinh(np.linspace(-9, 9, 13)))]:
        inside = any(low <= value <= high for low, high in intervals)
        assert inside != is_rejected(fit, f"{term} = {value}")


def is_rejected(fit, hypothesis):
    try:
        return fit.bootstrap(hypothesis, 200).p_value < 0.1
    except DataError:  # several ways of clustering leave this value no variance
        return False


def test_draws_that_tie_never_count():
    """Only three clusters vary within, so signs elsewhere change nothing, and a quarter of the patterns tie."""
    data = sample(40).with_columns(x=pl.col("x") * (pl.col("g") < 3))
    fit = bh.ols("y ~ x | g", data, cluster="g")

    at_the_estimate = fit.bootstrap(f"x = {fit.coef['x']}", draws="rademacher", level=0.9)

    assert at_the_estimate.p_value == 0.75
    assert np.isfinite(at_the_estimate.intervals).all()
    assert fit.bootstrap("x = 1e9", draws="rademacher").p_value == 0
