"""Analysis of variance, within one fit and between two."""

import numpy as np
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from statsmodels.stats.anova import anova_lm

import betahat as bh

pytestmark = pytest.mark.filterwarnings("ignore::betahat.BetahatWarning")


def numbers(table):
    return table[["df", "sum_sq", "statistic", "p_value"]].to_numpy(float)


@pytest.mark.parametrize("terms", ["g * h + x", "g * h * x", "g + g:h + x", "g * x + h:z"])
@pytest.mark.parametrize(("kind", "vcov"), [(2, None), (3, None), (2, "HC3"), (3, "HC3")])
def test_types_2_and_3_agree_with_statsmodels_whatever_the_reference(data, terms, kind, vcov):
    summed = terms.replace("g", "C(g, Sum)").replace("h", "C(h, Sum)")
    want = anova_lm(smf.ols(f"y ~ {summed}", data).fit(), typ=kind, robust=vcov and vcov.lower())
    want = want.rename(lambda name: name.replace("C(", "").replace(", Sum)", ""))
    for labels in ({}, {"a": "last", "u": "z"}):
        got = bh.ols(f"y ~ {terms}", data.replace(labels), vcov=vcov).anova(type=kind).set_index("term")[:-1]
        assert_allclose(got[["df", "statistic", "p_value"]], want.loc[got.index, ["df", "F", "PR(>F)"]], rtol=1e-8)


def test_type_3_follows_a_chosen_reference(data):
    plain, chosen = (bh.ols(f"y ~ {g} * h * x", data, weights="w").anova(3) for g in ("g", "C(g, ref='c')"))
    assert_allclose(numbers(chosen), numbers(plain))


@pytest.mark.parametrize("effects", ["", " | firm"])
def test_sums_of_squares_are_differences_between_refits_even_with_empty_cells(data, effects):
    data = data[(data.g != "a") | (data.h != "v")].assign(twin=lambda data: 2 * data.x)

    def gain(before, term):
        small, large = (bh.ols(f"y ~ {each}{effects}", data, weights="w") for each in (before, f"{before} + {term}"))
        return small.df_resid - large.df_resid, small.sigma**2 * small.df_resid - large.sigma**2 * large.df_resid

    fit = bh.ols(f"y ~ x + twin + g * h{effects}", data, weights="w")
    first = [gain("1", "x"), (0, 0), gain("x", "g"), gain("x + g", "h"), gain("x + g + h", "g:h")]
    assert_allclose(numbers(fit.anova(1))[:-1, :2], first)
    assert_allclose(numbers(fit.anova(2))[:-1, :2], [(0, 0), (0, 0), gain("x + h", "g"), *first[3:]])
    assert_allclose(numbers(fit.anova())[-1, :2], (fit.df_resid, fit.sigma**2 * fit.df_resid))
    with pytest.raises(bh.BetahatError, match=r"'twin'.*type=2"):
        fit.anova(3)


@pytest.mark.parametrize(
    ("small", "large", "hypothesis"),
    [
        ("x", "z + x + g", "z, g"),
        ("1", "x", "x"),
        ("x | firm", "x + g | firm", "g"),
        ("scale(x) | firm + year", "x + g | year + firm", "g"),
        ("x", "poly(x, 3)", "poly(x, 3)[2], poly(x, 3)[3]"),
        ("I(x + z)", "x + z", "x = z"),
        ("z + offset(x)", "x + z", "x = 1"),
        ("0 + x", "x", "Intercept"),
    ],
)
@pytest.mark.parametrize("options", [{}, {"cluster": "state"}])
def test_a_comparison_is_the_wald_test_of_the_restriction(data, small, large, hypothesis, options):
    data["y"] = data.y.mask(data.index == 3)
    small, large = (bh.ols(f"y ~ {terms}", data, weights="w", **options) for terms in (small, large))
    gain, want = small.sigma**2 * small.df_resid - large.sigma**2 * large.df_resid, large.test(hypothesis)
    assert_allclose(numbers(bh.anova(small, large)), [[want.df, gain, want.statistic, want.p_value]], rtol=1e-9)


@pytest.mark.parametrize(
    ("small", "large"), [("x", "x | firm"), ("x | state", "x + z | firm + year"), ("x | g", "x + g * h")]
)
def test_fixed_effects_are_tested_like_their_dummies(data, small, large):
    def dummies(terms):
        return smf.ols(
            "y ~ "
            + terms.replace("|", "+")
            .replace("firm", "C(firm)")
            .replace("state", "C(state)")
            .replace("year", "C(year)"),
            data,
        ).fit()

    fits = [bh.ols(f"y ~ {terms}", data) for terms in (small, large)]
    assert_allclose(numbers(bh.anova(*fits))[0, [2, 3, 0]], dummies(large).compare_f_test(dummies(small)), rtol=1e-8)
    with pytest.raises(bh.BetahatError, match="different fixed effects"):
        bh.anova(fits[0], fits[1].with_vcov("HC1"))


def test_comparisons_that_mean_nothing_are_refused(data):
    large = bh.ols("y ~ x + z + g", data[1:])
    for small, message in [
        (bh.ols("y ~ x", data), "different samples"),
        (bh.ols("y ~ x", data[:-1]), "different responses"),
        (bh.ols("y ~ x", data.assign(x=data.x.mask(data.index == 9))), "different samples"),
        (bh.ols("u ~ x", data[1:]), "different responses"),
        (bh.ols("y ~ x", data[1:], weights="w"), "different weights"),
        (bh.ols("y ~ z1", data[1:]), "not nested"),
        (bh.ols("y ~ x", data[1:].assign(x=lambda data: np.log(data.x))), "not nested"),
        (bh.ols("y ~ x | h", data[1:]), "not nested"),
        (bh.ols("y ~ x + offset(z1)", data[1:]), "not nested"),
        (bh.ols("y ~ x * z + g", data[1:]), "smaller fit first"),
        (bh.ols("y ~ 1 | x ~ z", data[1:]), "Two-stage"),
        ("y ~ x", "compares fits"),
    ]:
        with pytest.raises(bh.BetahatError, match=message):
            bh.anova(small, large)
