"""i() and cut(), and which level a collinearity takes."""

import itertools

import numpy as np
import pandas as pd
import polars as pl
import pytest
from pytest import approx

import betahat as bh
from betahat.design.specifying import specify
from betahat.models.problem import Problem
from betahat.models.run import run_one
from betahat.models.saving.designs import read_specification, write_specification
from betahat.sources.dispatch import source_of

pytestmark = pytest.mark.filterwarnings("ignore::betahat.BetahatWarning")


def waves():
    """The data of the R code below."""
    unit, t = (each.ravel() for each in np.meshgrid(np.arange(1, 13), np.arange(1, 11), indexing="ij"))
    x = np.sin(unit * t)
    data = {"id": unit, "t": t, "x": x, "y": np.sin(unit**2 + 3 * t) + x, "rel": t - 3.0 - unit % 4, "treat": unit % 2}
    return pl.DataFrame(data).filter(unit * t % 11 != 3)


# d <- expand.grid(t = 1:10, id = 1:12); d <- d[(d$id * d$t) %% 11 != 3, ]; d$x <- sin(d$id * d$t)
# d$y <- sin(d$id^2 + 3 * d$t) + d$x; d$rel <- d$t - 3 - d$id %% 4; d$treat <- d$id %% 2
# coef(fixest::feols(FORMULA, d))  # fixest 0.14.2, with pmin(pmax()) for clip
FIXEST = {
    "y ~ i(t, treat, ref=c(4, 5)) | id + t": {
        "t[1]:treat": -0.25924454412498,
        "t[2]:treat": 0.57795700953557,
        "t[3]:treat": 1.43310713655573,
        "t[6]:treat": 0.10520367056701,
        "t[7]:treat": 0.01863417296678,
        "t[8]:treat": -0.34757508840054,
        "t[9]:treat": -0.18574177887653,
        "t[10]:treat": -0.46369540807177,
    },
    "y ~ i(clip(rel, -2, 2), ref=-1) + x | id": {
        "clip(rel, -2, 2)[-2]": 0.23180275180225,
        "clip(rel, -2, 2)[0]": 0.25975791101647,
        "clip(rel, -2, 2)[1]": -0.01046574628921,
        "clip(rel, -2, 2)[2]": 0.15741713257283,
        "x": 0.9870697676307,
    },
    "y ~ i(treat, x)": {"Intercept": 0.03790498307813, "treat[0]:x": 1.01258121518682, "treat[1]:x": 0.92839605820407},
}


@pytest.mark.parametrize("formula", FIXEST)
def test_as_fixest(formula, tmp_path):
    fit = bh.ols(formula, waves())
    fit.save(tmp_path / "model.json")
    loaded = bh.load(tmp_path / "model.json")
    assert dict(fit.coef) == approx(FIXEST[formula], rel=1e-11) and not fit.dropped
    assert dict(loaded.coef) == approx(dict(fit.coef)) and loaded.predict(waves()) == approx(fit.fitted)


@pytest.mark.parametrize(
    ("terms", "names"),
    [
        ("i(treat)", ["Intercept", "treat[1]"]),
        ("0 + i(treat)", ["treat[0]", "treat[1]"]),
        ("0 + i(treat, 1)", ["treat[0]"]),
        ("i(treat) + i(treat, x)", ["Intercept", "treat[1]", "treat[0]:x", "treat[1]:x"]),
        ("x + i(treat, x, ref=1)", ["Intercept", "x", "treat[0]:x"]),
        ("0 + i(t > 5, x * x, ref=False)", ["t > 5[True]:I(x * x)"]),
    ],
)
def test_only_the_references_are_left_out(terms, names):
    fit = bh.ols(f"y ~ {terms}", waves())
    assert list(fit.coef) == names and not fit.dropped


def study(seed):
    rng = np.random.default_rng(seed)
    unit, year = np.divmod(np.arange(120), 6)
    data = pd.DataFrame({name: rng.normal(size=120) for name in "xyz"})
    data = data.assign(id=unit, year=year + 2000, treat=unit % 2, half=unit < 10, arm=np.where(unit % 2, "yes", "no"))
    return data.assign(d=data.z + rng.normal(size=120)), 2000 + int(rng.integers(5))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("others", "end"),
    [
        (["x"], "| id + year"),
        (["x"], "| id + year | d ~ z"),
        (["C(id)", "C(year)"], ""),
        (["arm:C(half)", "C(year)"], ""),
    ],
)
def test_a_collinearity_takes_the_chosen_reference(others, end, seed):
    data, ref = study(seed)
    wanted = bh.ols(f"y ~ i(year, treat, ref={ref}) + {' + '.join(others)} {end}", data, cluster="id")
    for terms in itertools.permutations([f"C(year, ref={ref}):treat", *others]):
        fit = bh.ols(f"y ~ {' + '.join(terms)} {end}", data, cluster="id")
        assert list(fit.dropped) == [f"C(year, ref={ref})[{ref}]:treat"]
        for year in set(data.year) - {ref}:
            name, other = f"C(year, ref={ref})[{year}]:treat", f"year[{year}]:treat"
            assert (fit.coef[name], fit.se[name]) == approx((wanted.coef[other], wanted.se[other]))
        assert fit.predict(data).to_numpy() == approx(wanted.fitted.to_numpy())


def test_every_response_and_group_loses_the_chosen_reference():
    data, _ = study(0)
    terms = "C(id) + C(year, ref=2001):treat"
    for fit, response in zip(bh.ols_many(f"y + z ~ {terms}", data), "yz", strict=True):
        assert dict(fit.coef) == approx(dict(bh.ols(f"{response} ~ {terms}", data).coef))
    terms = "arm + C(year, ref=2001):treat"
    table = bh.ols_by(f"y ~ {terms}", data, "half").tidy().query("half").dropna(subset="estimate")
    assert dict(zip(table.term, table.estimate, strict=True)) == approx(
        dict(bh.ols(f"y ~ {terms}", data[data.half]).coef)
    )


def test_a_model_of_format_1_loses_the_level_that_it_did():
    specification = specify("y ~ C(year, ref=2001):treat | id + year", source := source_of(study(0)[0]))
    stored = {name: value for name, value in write_specification(specification).items() if name != "format_1"}
    for each, year in ((specification, 2001), (read_specification(stored), 2005)):
        solution = run_one(Problem((each,), source)).solution
        assert [solution.system.layout.names[j] for j in solution.dropped] == [f"C(year, ref=2001)[{year}]:treat"]


def test_a_redundant_number_goes_before_any_level():
    fit = bh.ols("y ~ 0 + arm + C(year, ref=2001):x + x:I(year - 1)", study(0)[0])
    assert list(fit.dropped) == ["x:I(year - 1)"]


def test_dummies_times_a_factor_keep_its_later_levels():
    data, _ = study(1)
    fit, wanted = (bh.ols(f"y ~ i(year, {arm}, ref=2002) | id + year", data) for arm in ("arm", "treat"))
    assert dict(fit.coef) == approx({name.replace("treat", "arm[yes]"): value for name, value in wanted.coef.items()})


@pytest.mark.parametrize("right", [True, False])
def test_cut_is_pandas_cut(right):
    rng = np.random.default_rng(right)
    data = pd.DataFrame({"x": rng.integers(-5, 30, 200), "y": rng.normal(size=200)})
    fit = bh.ols(f"y ~ cut(x, [-2, 3, 10, inf], right={right})", data)
    wanted = bh.ols("y ~ g", data.assign(g=pd.cut(data.x, [-2, 3, 10, np.inf], right=right)))
    assert np.asarray(fit.coef) == approx(np.asarray(wanted.coef)) and fit.nobs == wanted.nobs < 200
    assert list(fit.coef)[-1].endswith("[T.(10, inf]]" if right else "[T.[10, inf)]")
    assert list(bh.ols("y ~ i(cut(x, [0, 9, 99]), ref='(9, 99]')", data).coef)[1] == "cut(x, [0, 9, 99])[(0, 9]]"


@pytest.mark.parametrize("options", [{"cluster": "year"}, {"vcov": "DK", "time": "year"}, {"where": "year > 2000"}])
def test_the_dot_is_the_same_under_any_covariance(options, tmp_path):
    data = study(2)[0][["y", "x", "year"]]
    assert list(bh.ols("y ~ .", data, **options).coef) == ["Intercept", "x", "year"]
    bh.ols("y ~ . - year", data, **options).save(tmp_path / "model.json")
    assert list(bh.load(tmp_path / "model.json").coef) == ["Intercept", "x"]
