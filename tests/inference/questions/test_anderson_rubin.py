"""The Anderson-Rubin test and set against refits of y - b d."""

import numpy as np
import pytest
from inference.textbook import panel

import betahat as bh

COVARIANCES = [
    {},
    {"vcov": "HC1"},
    {"vcov": "HC3"},
    *({"vcov": f"CR{k}", "cluster": "firm"} for k in (1, 2, 3)),
    {"cluster": ["firm", "site"]},
    {"vcov": "DK", "time": "year", "lags": 1},
    {"vcov": "NW", "time": "year", "panel": "firm"},
    {"vcov": bh.Conley("z", "z3", cutoff_km=40)},
]


def refit(data, instruments, effects, b, **options):
    formula = f"rest ~ x + {' + '.join(instruments)}{effects}"
    return bh.ols(formula, data.assign(rest=data.y - b * data.d1), **options).test(instruments)


@pytest.mark.parametrize(("seed", "options"), list(enumerate(COVARIANCES)), ids=str)
@pytest.mark.parametrize(
    ("instruments", "effects"),
    [(["z1"], ""), (["z1", "z2", "z3"], " | site"), (["z3"], " | firm + year"), (["z3", "w"], "")],
)
def test_the_set_holds_just_the_values_that_a_refit_accepts(seed, options, instruments, effects):
    data, options = panel(seed), options | {"weights": "count"}
    found = bh.ols(f"y ~ x{effects} | d1 ~ {' + '.join(instruments)}", data, **options).anderson_rubin(0.9)
    want = refit(data, instruments, effects, 0.0, **options)
    assert (found.statistic, found.df_denominator, found.p_value) == pytest.approx(
        (want.statistic, want.df_denominator, want.p_value), rel=1e-7
    )
    for end in filter(np.isfinite, np.ravel(found.intervals)):
        assert refit(data, instruments, effects, end, **options).p_value == pytest.approx(0.1, rel=1e-7)
    for b in [-1e5, *(1 + np.random.default_rng(seed).standard_cauchy(5))]:
        is_accepted = not refit(data, instruments, effects, b, **options).p_value < 0.1
        assert any(low <= b <= high for low, high in found.intervals) == is_accepted


def test_sets_of_every_shape(data):
    def found(instruments, **columns):
        return bh.ols(f"y ~ x | d1 ~ {instruments}", data.assign(**columns), vcov="HC1").anderson_rubin()

    assert np.isfinite(found("z1").intervals).sum() == 2 and not found("z1").note
    rays = found("z3", y=data.y + 3 * data.z3)
    assert np.isinf(rays.intervals).tolist() == [[True, False], [False, True]] and "unbounded" in str(rays)
    assert found("z3").intervals == [(-np.inf, np.inf)]
    empty = found("z1 + z2", y=data.y + 5 * data.z2)
    assert empty.intervals == [] and "set: empty" in str(empty)


@pytest.mark.parametrize("vcov", ["iid", "HC1"])
def test_a_perfect_first_stage_gives_the_interval_of_least_squares(data, vcov):
    row = bh.ols("y ~ x + d1", data, vcov=vcov).tidy().iloc[2]
    (found,) = bh.ols("y ~ x | d1 ~ same", data.assign(same=2 * data.d1), vcov=vcov).anderson_rubin().intervals
    assert found == pytest.approx((row.conf_low, row.conf_high), rel=1e-9)


@pytest.mark.parametrize("vcov", ["iid", "HC1"])
def test_units_origins_and_a_huge_effect_do_not_matter(data, vcov):
    data["d1"], data["y"] = (data.d1 * 64).round(), (data.y * 64).round()

    def ends(**columns):
        return np.ravel(bh.ols("y ~ x | d1 ~ z1 + z2", data.assign(**columns), vcov=vcov).anderson_rubin().intervals)

    assert ends(y=data.y * 2.0**500, d1=(data.d1 + 2.0**40) * 2.0**-300) / 2.0**800 == pytest.approx(ends(), rel=1e-10)
    assert ends(y=data.y + 2.0**25 * data.d1) - 2.0**25 == pytest.approx(ends(), rel=1e-7)


def test_a_saved_model_has_the_classical_set(data, tmp_path):
    fit = bh.ols("y ~ x | d1 ~ z1 + z2", data)
    fit.save(tmp_path / "model.json")
    assert bh.load(tmp_path / "model.json").anderson_rubin() == fit.anderson_rubin()


@pytest.mark.parametrize(
    ("formula", "options", "level", "message"),
    [
        ("y ~ x", {}, 0.95, "no instruments"),
        ("y ~ x | d1 + d2 ~ z1 + z2", {}, 0.95, "one endogenous variable"),
        ("y ~ x | d1 ~ z1", {}, 95, "between 0 and 1"),
        ("I(2 * d1) ~ x | d1 ~ z1", {}, 0.95, "perfect"),
        ("y ~ x | d1 ~ z1 + z2 + z3", {"cluster": "g"}, 0.95, "rank 2.*fewer instruments"),
    ],
)
def test_refusals(data, formula, options, level, message):
    with pytest.raises(bh.BetahatError, match=message):
        bh.ols(formula, data, **options).anderson_rubin(level)


@pytest.mark.parametrize("seed", range(4))
def test_a_fit_that_is_perfect_but_for_rounding_has_no_tests_of_its_errors(seed):
    data = panel(seed)
    fit = bh.ols("y ~ x | d1 ~ z1 + z2", data.assign(y=1.7 * data.d1 + data.x / 3))
    with pytest.raises(bh.BetahatError, match="perfect"):
        fit.anderson_rubin()
    assert fit.instrument_tests().set_index("test").statistic[["wu_hausman", "sargan"]].isna().all()


def test_the_bootstrap_refuses_a_fit_whose_endogenous_variable_was_dropped():
    data = panel(0)
    with pytest.warns(bh.BetahatWarning, match="d1"):
        fit = bh.ols("y ~ x | d1 ~ z1", data.assign(d1=2 * data.x))
    with pytest.raises(bh.BetahatError, match="no instruments"):
        fit.bootstrap("x")
