import warnings

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from formulaic import model_matrix
from numpy.testing import assert_allclose
from scipy import linalg, stats
from statsmodels.stats import diagnostic, stattools

import betahat as bh
from betahat.absorb import dense_factor
from betahat.estimate import by_level
from betahat.inference.diagnostics import diagnosis, serial

SERIAL = ["breusch_godfrey", "durbin_watson"]


def findings(formula, frame, explain=False, **options):
    return bh.ols(formula, frame, **options).diagnose(explain).set_index("test")


def explained(target, columns, base=None):
    """Return the share of what `base` leaves of the target that further columns explain, and their rank."""
    base = np.ones((len(target), 1)) if base is None else base
    spaces = [linalg.orth(each, rcond=1e-11) for each in (base, np.column_stack([base, columns]))]
    before, after = (np.sum((target - q @ (q.T @ target)) ** 2) for q in spaces)
    return 1 - after / before, spaces[1].shape[1] - spaces[0].shape[1]


def squares_and_products(x):
    return np.column_stack([x, *(x[:, [j]] * x[:, j:] for j in range(x.shape[1]))])


def test_it_agrees_with_statsmodels(sample):
    frame = sample(200)
    x = sm.add_constant(frame[["x", "z"]].to_numpy())
    peer = sm.OLS(frame.y.to_numpy(), x).fit()
    reset = diagnostic.linear_reset(peer, power=3, use_f=True)
    found = findings("y ~ x + z", frame)

    assert list(found) == ["statistic", "df", "p_value"]
    assert_allclose(found.df, [2, 5, 1, np.nan, 2, 2])
    assert found.statistic["durbin_watson"] == pytest.approx(stattools.durbin_watson(peer.resid), rel=1e-12)
    expected = {
        "breusch_pagan": diagnostic.het_breuschpagan(peer.resid, x)[:2],
        "white": diagnostic.het_white(peer.resid, x)[:2],
        "breusch_godfrey": tuple(diagnostic.acorr_breusch_godfrey(peer, nlags=1, result_object=False))[:2],
        "reset": (reset.fvalue, reset.pvalue),
        "jarque_bera": stattools.jarque_bera(peer.resid)[:2],
    }
    assert_allclose(found.loc[list(expected), ["statistic", "p_value"]], list(expected.values()), rtol=1e-8)


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize("terms", ["x + I(x ** 2) + g", "x * g + h", "0 + x + z", "0 + g + x"])
def test_each_is_its_auxiliary_regression(sample, terms, weights):
    frame = sample(150)
    fit, x = bh.ols(f"y ~ {terms}", frame, weights=weights), model_matrix(terms, frame).to_numpy()
    found = fit.diagnose().set_index("test")
    root = np.sqrt(frame[[weights]].to_numpy()) if weights else np.ones((150, 1))
    u, fitted = root[:, 0] * fit.residuals.to_numpy(), fit.fitted.to_numpy()[:, None]

    for test, (share, df) in {
        "breusch_pagan": explained(u**2, x),
        "white": explained(u**2, squares_and_products(x)),
        "breusch_godfrey": explained(u, np.append(0, u[:-1]), root * x),
    }.items():
        assert_allclose(found.loc[test, ["statistic", "df"]], [150 * share, df], rtol=1e-8)
    share, df = explained(u, root * fitted ** [2, 3], root * x)
    assert found.statistic["reset"] == pytest.approx(share / df / (1 - share) * (fit.df_resid - df), rel=1e-7)
    assert found.statistic["jarque_bera"] == pytest.approx(stats.jarque_bera(u).statistic, rel=1e-9)


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize("effects", ["g", "g + h"])
def test_fixed_effects_are_absorbed_in_the_auxiliary_regressions(sample, effects, weights):
    frame = sample(150)
    fit = bh.ols(f"y ~ x + z | {effects}", frame, weights=weights)
    found, dummies = fit.diagnose().set_index("test"), findings(f"y ~ x + z + {effects}", frame, weights=weights)
    h = bh.ols(f"y ~ {effects}", frame, weights=weights).augment().leverage
    u = (fit.residuals * np.sqrt((frame[weights] if weights else 1) / (1 - h))).to_numpy()
    x, base = frame[["x", "z"]].to_numpy(), model_matrix(effects, frame).to_numpy()

    assert_allclose(found.loc[[*SERIAL, "reset"]], dummies.loc[[*SERIAL, "reset"]], rtol=1e-9)
    for test, columns in {"breusch_pagan": x, "white": squares_and_products(x)}.items():
        share, df = explained(u**2, columns, base)
        assert_allclose(found.loc[test, ["statistic", "df"]], [(150 - base.shape[1]) * share, df], rtol=1e-8)
    assert found.statistic["jarque_bera"] == pytest.approx(stats.jarque_bera(u).statistic, rel=1e-9)


def test_a_short_uneven_panel_with_good_errors_is_seldom_rejected():
    rng = np.random.default_rng(0)
    sizes = rng.integers(2, 7, 400)
    unit, rows = np.repeat(np.arange(400), sizes), sizes.sum()
    x = rng.normal(size=rows) + sizes[unit]
    frame = pd.DataFrame({"x": x, "unit": unit, "w": np.exp(x - sizes[unit])})
    p = pd.DataFrame(
        findings("y ~ x | unit", frame.assign(y=x + rng.normal(size=rows) / frame.w**0.5), weights="w").p_value
        for _ in range(200)
    )

    assert p[SERIAL].isna().all(axis=None)
    assert (p.drop(columns=SERIAL) < 0.05).mean().between(0.015, 0.1).all()


@pytest.mark.parametrize("formula", ["y ~ x + g", "y ~ x + z | g + h"])
def test_frequency_weights_are_repeated_rows_without_an_order(sample, formula):
    frame = sample()
    found = findings(formula, frame, weights="count", weight_kind="frequency")
    repeated = findings(formula, frame.loc[frame.index.repeat(frame["count"])])

    assert found.loc[SERIAL].isna().all(axis=None)
    assert_allclose(found.drop(SERIAL), repeated.drop(SERIAL), rtol=1e-9)


def test_with_instruments_the_variance_is_explained_by_them(sample):
    frame = sample()
    fit = bh.ols("y ~ x | z ~ v + w", frame)
    found = fit.diagnose().set_index("test")
    share, df = explained(fit.residuals.to_numpy() ** 2, frame[["x", "v", "w"]])

    assert_allclose(found.loc["breusch_pagan", ["statistic", "df"]], [60 * share, df], rtol=1e-9)
    assert found.p_value[[*SERIAL, "reset"]].isna().all()


@pytest.mark.parametrize("rows", [60, 6000])
@pytest.mark.parametrize("formula", ["y ~ x + g", "y ~ x | g + h"])
def test_batches_do_not_matter(sample, small_batches, formula, rows):
    frame = sample(rows)
    frame.loc[[1, 30], "x"] = np.nan
    expected = findings(formula, frame.dropna(), weights="w")
    small_batches()

    assert_allclose(findings(formula, frame, weights="w"), expected, rtol=1e-9)


@pytest.mark.parametrize("formula", ["y ~ x + z", "y ~ x + z | g"])
def test_offsets_and_units_do_not_matter(sample, formula):
    frame = sample()
    frame[["x", "y"]] = np.round(frame[["x", "y"]] * 1024)
    moved = frame.assign(x=frame.x + 2.0**44, y=(frame.y + 2.0**44) * 2.0**-600, z=frame.z * 2.0**400)

    assert_allclose(findings(formula, moved), findings(formula, frame), rtol=1e-9)


@pytest.mark.parametrize(
    ("left", "right", "ratio"), [(1, 1, 2), (1, 2, 1e-4), (3, 40, 0.5), (500, 400, 0.1), (2, 1, 1e6)]
)
def test_the_quadratic_forms_distribution_is_exact_far_into_the_tail(left, right, ratio):
    weights = np.repeat([1 / left, -ratio / right], [left, right])

    assert serial.chance_negative(weights) == pytest.approx(stats.f.cdf(ratio, left, right), rel=1e-10, abs=0)


def test_durbin_watsons_p_is_the_chance_of_a_lower_statistic(sample):
    frame = sample(12)
    found = findings("y ~ 0 + x + z", frame).loc["durbin_watson"]
    draws = np.random.default_rng(1).normal(size=(400_000, 10)) @ linalg.null_space(frame[["x", "z"]].T).T
    statistics = np.sum(np.diff(draws) ** 2, axis=1) / np.sum(draws**2, axis=1)

    assert found.p_value == pytest.approx(np.mean(statistics <= found.statistic), abs=0.003)


@pytest.mark.parametrize("correlation", [0, 0.06])
def test_the_approximation_takes_over_from_the_exact_p(sample, monkeypatch, correlation):
    frame = sample(serial.EXACT_ROWS)
    frame = frame.assign(y=frame.y + correlation * np.roll(frame.y, 1), z=frame.z.cumsum())
    exact = findings("y ~ x + z + g", frame).p_value["durbin_watson"]
    monkeypatch.setattr(serial, "EXACT_ROWS", 10)

    assert findings("y ~ x + z + g", frame).p_value["durbin_watson"] == pytest.approx(exact, rel=1e-3)


def test_reordered_rows_lose_only_the_tests_of_order(sample):
    frame = sample()
    fit = bh.ols("y ~ x", frame)
    before = fit.diagnose().set_index("test")
    frame.loc[:, :] = frame.sort_values("x").reset_index(drop=True)
    after = fit.diagnose().set_index("test")

    assert after.loc[SERIAL].isna().all(axis=None)
    assert_allclose(after.drop(SERIAL), before.drop(SERIAL), rtol=1e-10)


@pytest.mark.parametrize(
    ("formula", "rows", "test", "cause"),
    [
        ("y ~ 1", 60, "breusch_pagan", "no regressor"),
        ("y ~ 1", 60, "reset", "add nothing"),
        ("y ~ g", 60, "reset", "add nothing"),
        ("y ~ 1 | g", 60, "reset", "add nothing"),
        ("y ~ x + z", 6, "white", "too few rows"),
        ("y ~ x + z", 4, "durbin_watson", "one residual"),
        ("y ~ x + z", 3, "jarque_bera", "perfect"),
        ("I(2 * x) ~ x", 60, "white", "perfect"),
        ("y ~ g * h * (x + z)", 300, "white", "limited to 25"),
        ("y ~ x | pair", 60, "breusch_pagan", "one size"),
        ("y ~ x | pair", 60, "breusch_godfrey", "Absorbing"),
    ],
)
def test_a_missing_test_names_its_cause(sample, formula, rows, test, cause):
    found = findings(formula, sample(rows).assign(pair=np.arange(rows) // 2), explain=True).loc[test]

    assert np.isnan(found.p_value) and cause in found.reading


def test_past_the_limit_on_leverage_the_other_tests_remain(sample, monkeypatch):
    monkeypatch.setattr(dense_factor, "LEVERAGE_LIMIT", 1)
    frame = sample(900).assign(g=np.arange(900) % 211)

    assert findings("y ~ x | g + h", frame).p_value.dropna().index.tolist() == ["reset"]


@pytest.mark.parametrize("options", [{}, {"weights": "w"}, {"weights": "count", "weight_kind": "frequency"}])
@pytest.mark.parametrize(
    "terms",
    [
        "x + z + many + g",
        "0 + many + x",
        "many * x",
        "many",
        "I(x + 1e5) + I(z * 1e-200) + many + I(2 * x)",
        "x + many | g + h",
        "z + many | x ~ v",
        "bs(x, df=30) | g",
    ],
)
def test_sums_by_level_find_what_dummies_written_out_do(sample, small_batches, monkeypatch, terms, options):
    frame = sample(3000).assign(many=np.random.default_rng(1).integers(0, 170, 3000)).astype({"many": "category"})
    frame.loc[5, "y"] = np.nan
    with warnings.catch_warnings(action="ignore"):
        fit = bh.ols(f"y ~ {terms}", frame, **options)
    whole = fit.diagnose(explain=True)
    small_batches()
    in_batches = fit.diagnose(explain=True)
    for module in (diagnosis, by_level):
        monkeypatch.setattr(module, "is_trusted", lambda solution: False)
    for found in (whole, in_batches):
        pd.testing.assert_frame_equal(found, fit.diagnose(explain=True), rtol=1e-9, atol=0)


def test_spatial_errors_are_said_to_allow_for_unequal_variance(sample):
    frame = sample(900).assign(y=lambda d: d.y * d.x**2, lat=np.linspace(0, 60, 900), lon=0.0)
    found = findings("y ~ x", frame, explain=True, vcov=bh.Conley("lat", "lon", cutoff_km=20))

    assert "Conley standard errors are meant to allow for this" in found.reading["breusch_pagan"]
