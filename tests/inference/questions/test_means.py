import warnings
from datetime import date
from itertools import combinations, product

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, special, stats

import betahat as bh
from betahat.inference.simultaneous import dunnett_tail, tukey_tail

pytestmark = pytest.mark.filterwarnings("error")
NUMBERS = ["estimate", "std_error", "df", "p_value", "conf_low", "conf_high"]


@pytest.fixture(scope="module")
def penguins():
    return pd.read_csv(bh.example_path()).dropna()


def trial(seed=0, rows=240):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({name: rng.choice(list(levels), rows) for name, levels in {"a": "pqrs", "b": "uvw"}.items()})
    frame["block"], frame["site"] = rng.integers(7, size=rows), rng.integers(12, size=rows)
    frame["on"], frame["x"], frame["w"] = rng.random(rows) < 0.3, rng.gamma(4, size=rows), rng.uniform(0.3, 3, rows)
    frame["z"], frame["n"] = frame.x + rng.normal(size=rows), rng.integers(1, 4, rows)
    frame["y"] = 0.3 * frame.x + 0.5 * (frame.a == "q") + 0.2 * frame.block + rng.normal(size=rows)
    return frame


def quietly(question, *arguments, **options):
    with warnings.catch_warnings(action="ignore", category=bh.BetahatWarning):
        return question(*arguments, **options)


# R, emmeans 2.0.4, with d the complete rows of penguins:
#   m <- lm(log(body_mass_g) ~ species * sex + log(bill_length_mm) + island, d)
#   emmeans(m, "species", by = "sex", nesting = NULL)
#   summary(pairs(emmeans(m, "species", nesting = NULL)), infer = TRUE)
#   summary(pairs(emmeans(m, "species", by = "sex", vcov. = vcovHC(m, "HC3"), nesting = NULL), adjust = "holm"), TRUE)
def test_a_factorial_agrees_with_emmeans(penguins):
    fit = bh.ols("log(body_mass_g) ~ species * sex + log(bill_length_mm) + island", penguins)
    means, pairs = fit.means("species", by="sex"), fit.compare("species")
    holm = fit.with_vcov("HC3").compare("species", by="sex", adjust="holm")

    assert list(means)[:3] == ["species", "sex", "estimate"] and list(means.sex) == ["female"] * 3 + ["male"] * 3
    assert_allclose(means.estimate, [8.177922, 8.145194, 8.438679, 8.331728, 8.221760, 8.568887], atol=1e-6)
    assert_allclose(
        means.std_error, [0.01581543, 0.01616818, 0.01350836, 0.01109206, 0.01978148, 0.01582117], atol=1e-8
    )
    assert list(pairs.contrast) == ["Adelie - Chinstrap", "Adelie - Gentoo", "Chinstrap - Gentoo"]
    assert_allclose(pairs.conf_low, [0.0169302, -0.2970487, -0.3653760], atol=1e-7)
    assert_allclose(pairs.p_value[0], 0.0062, atol=5e-5)
    assert_allclose(pairs[["ratio", "ratio_low", "ratio_high"]], np.exp(pairs[["estimate", "conf_low", "conf_high"]]))
    assert_allclose(holm.conf_low, [-0.0260341, -0.3161607, -0.3500282, 0.0457684, -0.2894972, -0.4054050], atol=1e-7)
    assert_allclose(holm.p_value[0], 0.1811, atol=5e-5)


#   m <- lm(bill_depth_mm ~ factor(year) * flipper_length_mm + species, d)
#   e <- emmeans(m, "year", at = list(flipper_length_mm = 190))
#   summary(pairs(e), TRUE); summary(contrast(e, "trt.vs.ctrl", ref = 1, adjust = "mvt"), TRUE)
#   emtrends(m, "year", var = "flipper_length_mm")
@pytest.mark.parametrize("is_loaded", [False, True])
def test_an_analysis_of_covariance_agrees_with_emmeans(tmp_path, is_loaded):
    data = pl.read_csv(bh.example_path(), null_values="NA").drop_nulls()
    fit, at = bh.ols("bill_depth_mm ~ C(year) * flipper_length_mm + species", data), {"flipper_length_mm": 190}
    if is_loaded:
        fit.save(tmp_path / "model.json")
        fit = bh.load(tmp_path / "model.json")
    pairs, control = fit.compare("year", at=at), fit.compare("year", at=at, against=2007)
    trends = fit.slopes("flipper_length_mm", by="year")

    assert_allclose(pairs["conf_high"], [1.2020865, 1.3665781, 0.5546218], atol=1e-7)
    assert_allclose(pairs["p_value"][2], 0.5737, atol=5e-5)
    assert list(control["contrast"]) == ["2008 - 2007", "2009 - 2007"]
    assert_allclose(control["conf_low"], [-1.181700, -1.346274], atol=2e-4)  # both are found by quasi-random points
    assert list(trends["year"]) == [2007, 2008, 2009]
    assert_allclose(trends["estimate"], [0.07229739, 0.10129556, 0.11310210], atol=1e-8)
    assert_allclose(trends["std_error"], [0.009513780, 0.009614397, 0.009421229], atol=1e-9)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(
    "formula",
    [
        "y ~ a * b * on + x",
        "y ~ 0 + a:b + on + poly(x, 2):a",
        "y ~ a + b + on:log(x) + offset(x) + I(a == 'q'):x",
        "y ~ a * b + on | x ~ z",
    ],
)
def test_a_mean_is_the_average_prediction_over_the_whole_grid(seed, formula):
    data = trial(seed, rows=1200)
    fit = bh.ols(formula, data, weights="w", vcov="HC1")
    grid = pd.DataFrame(product("pqrs", "uvw", [False, True]), columns=["a", "b", "on"])
    grid["x"] = np.average(data.x, weights=data.w)

    assert_allclose(fit.means("a").estimate, fit.predict(grid).groupby(grid.a).mean(), rtol=1e-11)
    cells = fit.means(["a", "b", "on"], at={"x": 2.5})
    bands = fit.predict_interval(grid.assign(x=2.5), "confidence")
    assert_allclose(cells[["estimate", "std_error", "conf_low"]], bands[["fit", "std_error", "low"]], rtol=1e-10)


@pytest.mark.parametrize("effects", [["block"], ["block", "site"], ["block", "site", "b"]])
@pytest.mark.parametrize("shift", [0, 1e9])
def test_absorbed_effects_give_the_means_of_their_dummies(effects, shift):
    data = trial().eval(f"x = x + {shift}").eval(f"y = y + {shift}")
    absorbed = bh.ols(f"y ~ a + x | {' + '.join(effects)}", data, weights="w")
    dummies = bh.ols("y ~ a + x" + "".join(f" + C({name})" for name in effects), data, weights="w")
    for ask in (
        lambda fit: fit.means("a"),
        lambda fit: fit.means("a", by="block", at={"block": [5, 2]}),
        lambda fit: fit.compare("a"),
        lambda fit: fit.compare("block", against=3),
    ):
        assert_allclose(ask(absorbed)[NUMBERS], ask(dummies)[NUMBERS], rtol=1e-7)


@pytest.mark.parametrize("options", [{"vcov": "HC2"}, {"vcov": "CR2", "cluster": "site"}])
def test_under_a_robust_covariance_absorbed_effects_leave_only_differences_an_error(options):
    absorbed, dummies = (bh.ols(f"y ~ a * on + x {rest}", trial(), **options) for rest in ("| block", "+ C(block)"))
    with pytest.warns(bh.BetahatWarning, match="does not cover the absorbed"):
        means = absorbed.means("a")

    assert_allclose(means.estimate, dummies.means("a").estimate)
    assert means.std_error.isna().all()
    assert_allclose(absorbed.compare("a", by="on")[NUMBERS], dummies.compare("a", by="on")[NUMBERS], rtol=1e-7)


def test_effects_in_disconnected_parts_are_compared_only_within_them():
    data = trial().assign(site=lambda each: each.site + 20 * (each.block > 3))
    with pytest.warns(bh.BetahatWarning, match="disconnected"):
        got = bh.ols("y ~ x | block + site", data).compare("block", adjust="none")
    want = quietly(lambda: bh.ols("y ~ x + C(block) + C(site)", data).compare("block", adjust="none"))

    assert list(got.estimate.notna()) == [(i > 3) == (j > 3) for i, j in combinations(range(7), 2)]
    assert_allclose(got[NUMBERS], want[NUMBERS], rtol=1e-7)


@pytest.mark.parametrize(("other", "level"), [("b", "u"), ("b", "w"), ("on", True), ("on", False)])
@pytest.mark.parametrize("empty", ["p", "r"])
def test_an_empty_cell_is_named_and_spoils_only_what_needs_it(other, level, empty):
    data = trial()
    fit = quietly(bh.ols, f"y ~ a * {other} + x", data[(data.a != empty) | (data[other] != level)], weights="w")
    with pytest.warns(bh.BetahatWarning, match=f"no row has a = {empty} and {other} = {level}\\.$"):
        means = fit.means("a")
    pairs = quietly(fit.compare, "a")
    others = fit.compare("a", at={"a": [each for each in "pqrs" if each != empty]})

    assert list(means.a[means.estimate.isna()]) == [empty]
    assert_allclose(pairs.dropna()[NUMBERS], others[NUMBERS])


def test_frequency_weights_are_repeated_rows():
    data = trial()
    weighted = bh.ols("y ~ a * log(x) + b", data, weights="n", weight_kind="frequency")
    repeated = bh.ols("y ~ a * log(x) + b", data.loc[data.index.repeat(data.n)])
    assert_allclose(weighted.compare("a")[NUMBERS], repeated.compare("a")[NUMBERS], rtol=1e-9)


def test_steps_dummies_and_dates_are_variables():
    data = trial().assign(
        d=lambda each: 1 * each.on, day=lambda each: pd.Timestamp("2020") + pd.to_timedelta(each.site, "D")
    )
    data["high"], data["band"] = data.x > 4, data.z // 4
    fit, plain = (bh.ols(f"y ~ d * {terms} + day", data) for terms in ("I(x > 4) + C(z // 4)", "high + C(band)"))

    for name, same in (("d", "d"), ("x", "high"), ("I(x > 4)", "high"), ("z", "band")):
        assert_allclose(fit.means(name)[NUMBERS], plain.means(same)[NUMBERS])
    change = fit.compare("day", at={"day": ["2020-01-03", "2020-01-02"]})
    assert_allclose(change.estimate, 86_400 * fit.coef["day"])
    assert_allclose(
        fit.means("d", at={"day": date(2020, 1, 3)}).estimate, fit.means("d", at={"day": "2020-01-03"}).estimate
    )


def test_a_loaded_model_needs_only_the_means_that_matter(tmp_path):
    fit = bh.ols("y ~ a + log(x) + z", trial())
    fit.save(tmp_path / "model.json")
    loaded = bh.load(tmp_path / "model.json")

    assert_allclose(np.array(loaded.compare("a")[NUMBERS]), fit.compare("a")[NUMBERS])
    assert_allclose(np.array(loaded.means("a", at={"x": 2})[NUMBERS]), fit.means("a", at={"x": 2})[NUMBERS])
    with pytest.raises(bh.BetahatError, match=r"mean of x.*at="):
        loaded.means("a")


def test_many_factors_need_no_whole_grid():
    rng = np.random.default_rng(0)
    data = {f"f{k}": rng.random(200) < 0.3 for k in range(70)}
    fit = bh.ols("y ~ .", {**data, "y": rng.normal(size=200)})
    slopes = np.asarray(fit.coef)
    assert_allclose(fit.means("f0")["estimate"], slopes[0] + slopes[2:].sum() / 2 + np.array([0, slopes[1]]))


@pytest.mark.parametrize("formula", ["y ~ a * poly(x, 2) + b:z", "y ~ a * x + z:x | block", "y ~ a + z | x:a ~ w:a"])
def test_slopes_by_group_and_at_values_are_mean_changes_in_the_prediction(formula):
    data = trial()
    fit = bh.ols(formula, data, weights="w")
    got = fit.slopes("x", by=["on", "a"], at={"z": [1, 3]})
    for row in got.itertuples():
        rows = data[(data.on == row.on) & (data.a == row.a)].assign(z=row.z)
        change = fit.predict(rows.assign(x=rows.x + 0.5)) - fit.predict(rows.assign(x=rows.x - 0.5))
        assert row.estimate == pytest.approx(np.average(change, weights=rows.w), rel=1e-9)
    assert list(zip(got.on, got.a, got.z, strict=True)) == list(product([False, True], "pqrs", [1, 3]))


def test_a_factors_slopes_on_a_loaded_model_are_those_from_the_rows(tmp_path):
    fit = bh.ols("y ~ a * b + a:poly(x, 2) + z", trial(), vcov="HC1")
    fit.save(tmp_path / "model.json")
    loaded, options = bh.load(tmp_path / "model.json"), {"by": "b", "at": {"x": [1, 2]}}

    assert_allclose(np.array(loaded.slopes(["a", "z"], **options)[NUMBERS]), fit.slopes(["a", "z"], **options)[NUMBERS])
    with pytest.raises(bh.BetahatError, match="needs the rows"):
        loaded.slopes("a", by="b")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"factor": "aa"}, "Did you mean 'a'"),
        ({"factor": "x"}, "no levels.*at="),
        ({"factor": "log(x)"}, "follows from x"),
        ({"factor": []}, "Name the factor"),
        ({"by": "a"}, "twice"),
        ({"at": {"y": 1}}, "no variable 'y'"),
        ({"at": {"b": "t"}}, "no level 't'"),
        ({"at": {"x": []}}, "different values"),
        ({"at": {"x": [1, None]}}, "different values"),
        ({"at": {"x": -1}}, "not defined"),
        ({"at": {"x": "high"}}, "high"),
        ({"at": [1]}, "must map"),
        ({"at": {"a": "p"}}, "only one level"),
        ({"against": "t"}, "no level 't'"),
        ({"adjust": "dunnett"}, "against="),
        ({"adjust": "sidak"}, "must be one of"),
        ({"level": 95}, "between 0 and 1"),
        ({"factor": "x", "at": {"x": range(1, 10_000)}}, "past the limit"),
    ],
)
def test_refusals(options, cause):
    with pytest.raises(bh.BetahatError, match=cause):
        bh.ols("y ~ a * log(x) + b", trial()).compare(**{"factor": "a"} | options)


@pytest.mark.parametrize("df", [1, 2.5, 30, 1e4, 1e9])
def test_tukeys_tail_has_its_digits_at_any_size(df):
    for t in (0.1, 2, 9, 30):
        assert tukey_tail(2)(t, df) == pytest.approx(2 * special.stdtr(df, -t), rel=1e-10, abs=0)
    for means, t in ((3, 1), (8, 3), (200, 4)):
        want = stats.studentized_range.sf(t * 2**0.5, means, df if df < 1e5 else np.inf)
        assert tukey_tail(means)(t, df) == pytest.approx(want, abs=1e-7)


@pytest.mark.parametrize(("count", "df"), [(2, 5), (4, 40), (15, 12)])
def test_dunnetts_tail_agrees_with_quadrature(count, df):
    """With correlations λᵢλⱼ, the statistics are independent given one normal and the variance estimate."""
    shares = np.random.default_rng(count).uniform(0.3, 0.9, count)
    tail, z = dunnett_tail(np.outer(shares, shares) + np.diag(1 - shares**2)), np.linspace(-12, 12, 481)[:, None]

    def beyond(s, t):
        outside = sum(special.ndtr((sign * shares * z - t * s) / np.sqrt(1 - shares**2)) for sign in (1, -1))
        some = -np.expm1(np.log1p(-np.minimum(outside, 1 - 1e-16)).sum(axis=1))
        return 0.05 * (stats.norm.pdf(z[:, 0]) @ some) * stats.chi.pdf(s * df**0.5, df) * df**0.5

    for t in (1, 2.5, 8):
        assert tail(t, df) == pytest.approx(integrate.quad(beyond, 0, 4, (t,), epsabs=0, epsrel=1e-6)[0], rel=3e-3)


def test_a_column_that_is_only_compared_has_its_levels_read():
    compared, factor = (bh.ols(f"y ~ a + {each}", trial()) for each in ("I(b == 'u') + I(b == 'v')", "C(b)"))
    assert_allclose(compared.means("a")[NUMBERS], factor.means("a", at={"C(b)": list("uvw")})[NUMBERS])


@pytest.mark.parametrize(
    ("effects", "terms"),
    [
        ("block[x]", "C(block) * x"),
        ("block[[x]] + site", "C(block):x + C(site)"),
        ("block[[log(x)]]", "C(block):log(x)"),
    ],
)
def test_absorbed_slopes_are_averaged_like_their_columns(effects, terms):
    absorbed, written = (bh.ols(f"y ~ a + z {rest}", trial(), weights="w") for rest in (f"| {effects}", f"+ {terms}"))
    for ask in (
        lambda fit: fit.means("a"),
        lambda fit: fit.compare("x", at={"x": [1, 5]}),
        lambda fit: fit.compare("block", by="x", at={"x": [1, 5]}),
    ):
        assert_allclose(ask(absorbed)[NUMBERS], ask(written)[NUMBERS], rtol=1e-7)


@pytest.mark.parametrize("sums", [False, True])
def test_a_loaded_model_has_the_errors_of_absorbed_effects_only_with_their_sums(tmp_path, sums):
    data = trial().query("a != 'q' or b != 'u'")
    fit = quietly(bh.ols, "y ~ a * b + x | block + site", data)
    fit.save(tmp_path / "model.json", sums=sums)
    loaded, want = bh.load(tmp_path / "model.json"), quietly(fit.means, "a")
    with pytest.warns(bh.BetahatWarning) as warned:
        got = loaded.means("a")

    assert_allclose(np.array(got["estimate"]), want.estimate)
    assert_allclose(np.array(got["std_error"]), want.std_error if sums else np.nan)
    assert any("sums=True" in str(each.message) for each in warned) != sums
    assert_allclose(np.array(quietly(loaded.compare, "a")[NUMBERS]), quietly(fit.compare, "a")[NUMBERS])
