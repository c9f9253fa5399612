"""Every hint names something that exists and works."""

import inspect
import re

import matplotlib.pyplot as plt
import numpy as np
import polars as pl
import pytest

import betahat as bh
from betahat.habits import COVARIANCES, KEYWORDS, MEMBERS

CODE = re.compile(r"(?:print\(fit\)|\b(?:fit|bh)\.\w+(?:\([^()]*\)|\[[^]]*\]|\.\w+| \*\* 2)*)")


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    numbers = dict(zip(["y", "a", "b", "x", "z", "Mkt-RF", "RF", "lat", "lon"], rng.normal(size=(9, 120)), strict=True))
    g, year = np.divmod(np.arange(120), 8)
    return pl.DataFrame(numbers | {"g": g, "column": g, "year": 2000 + year, "factor": rng.choice(["p", "q"], 120)})


@pytest.fixture(scope="module")
def names(data):
    formula = "y ~ a + b + x + factor + i(year, ref=2003)"
    fit, smaller = bh.ols(formula, data, cluster="g"), bh.ols("y ~ a", data)
    yield {"bh": bh, "fit": fit, "smaller": smaller, "new": data, "data": data, "formula": formula}
    plt.close("all")


@pytest.mark.parametrize("habit", MEMBERS)
def test_a_members_hint_runs(names, data, habit):
    with pytest.raises(AttributeError, match=re.escape(MEMBERS[habit])):
        getattr(names["fit"], habit)
    if habit in ("fixef", "rsquared_within"):
        names = names | {"fit": bh.ols("y ~ a | g", data)}
    codes = CODE.findall(MEMBERS[habit])
    assert codes
    for code in codes:
        eval(code, names)


def functions(fit):
    methods = [getattr(fit, name) for name, _ in inspect.getmembers(bh.Fit, inspect.isfunction) if name[0] != "_"]
    return [*methods, bh.anova]


@pytest.mark.filterwarnings("ignore::betahat.BetahatWarning")
@pytest.mark.parametrize("habit", KEYWORDS)
def test_a_keywords_hint_names_only_what_that_function_takes(names, data, habit):
    shown = set()
    for function in [*functions(names["fit"]), bh.ols]:
        if habit in (taken := inspect.signature(function).parameters):
            continue
        with pytest.raises(TypeError, match=f"no option '{habit}'") as caught:
            function(*(["y ~ a", data] if function is bh.ols else []), **{habit: 1})
        hint = str(caught.value).partition("Use ")[2].removesuffix(".")
        shown.add(hint)
        for code in CODE.findall(hint):
            eval(code.replace("by=)", "by='factor')"), names)
        if "ols_arrays" in hint:
            taken = inspect.signature(bh.ols_arrays).parameters
        assert set(re.findall(r"(\w+)=", CODE.sub("", hint))) <= set(taken)
    assert shown >= set(KEYWORDS[habit].values()) - {f"{habit}="}


@pytest.mark.parametrize("habit", COVARIANCES)
def test_a_covariances_hint_fits(data, habit):
    with pytest.raises(bh.BetahatError) as caught:
        bh.ols("y ~ a", data, vcov=habit.upper())
    assert "Conley(" in str(caught.value) if habit == "conley" else COVARIANCES[habit] in str(caught.value)
    options = re.sub(" with | and ", ", ", COVARIANCES[habit])
    for blank, filled in {"time=": "'year'", "panel=": "'g'", "cutoff_km=": "50"}.items():
        options = options.replace(blank, blank + filled)
    fit = eval(f"bh.ols('y ~ a', data, {options})", {"bh": bh, "data": data, "lat": "lat", "lon": "lon"})
    assert fit.se["a"] > 0


def test_a_misspelled_keyword_gets_the_nearest(names):
    with pytest.raises(bh.BetahatError, match="Did you mean 'level'"):
        names["fit"].tidy(levle=0.9)


def test_swapped_arrays_and_other_programs_formulas(data):
    with pytest.raises(bh.BetahatError, match=r"ols_arrays\(X, y\)"):
        bh.ols_arrays(data["y"].to_numpy(), data.select("a", "b").to_numpy())
    with pytest.raises(bh.BetahatError, match=r"write y ~ x \| a ~ z"):
        bh.ols("y ~ x + a | x + z", data)
    with pytest.raises(bh.BetahatError, match="write `Mkt-RF`"):
        bh.ols("y ~ Mkt-RF", data)
