import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.formula.api as smf
from formulaic import model_matrix
from numpy.testing import assert_allclose

import betahat as bh

DELETION = ["rstandard", "rstudent", "cooks_d", "dffits"]


def by_refitting(frame, dummies, weights):
    """Return every measure from its definition, by leaving each row out in turn."""
    y, design = model_matrix(dummies, frame)
    root = np.sqrt(frame[weights].to_numpy()) if weights else np.ones(len(frame))
    x, y = design.to_numpy() * root[:, None], y.to_numpy()[:, 0] * root
    (n, k), full, bread = x.shape, np.linalg.lstsq(x, y)[0], np.linalg.inv(x.T @ x)
    sigma, rows = np.linalg.norm(y - x @ full) / np.sqrt(n - k), []
    for i in range(n):
        rest = np.arange(n) != i
        without, (squares,), *_ = np.linalg.lstsq(x[rest], y[rest])
        spread, h, moved = np.sqrt(squares / (n - k - 1)), x[i] @ bread @ x[i], full - without
        error = y[i] - x[i] @ without
        rows.append(
            {
                "leverage": h,
                "rstandard": error * np.sqrt(1 - h) / sigma,
                "rstudent": error * np.sqrt(1 - h) / spread,
                "cooks_d": np.sum((x @ moved) ** 2) / (k * sigma**2),
                "dffits": x[i] @ moved / (spread * np.sqrt(h)),
                "error": error,
                **dict(zip(design.columns, moved / (spread * np.sqrt(bread.diagonal())), strict=True)),
            }
        )
    return pd.DataFrame(rows)


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize(
    ("formula", "dummies"),
    [
        ("y ~ x * g + z", "y ~ x * g + z"),
        ("y ~ 0 + x + z", "y ~ 0 + x + z"),
        ("y ~ x + z | g", "y ~ x + z + g"),
        ("y ~ x + z | g + h", "y ~ x + z + g + h"),
    ],
)
def test_the_closed_forms_equal_refits(sample, formula, dummies, weights):
    frame = sample()
    fit, expected = bh.ols(formula, frame, weights=weights), by_refitting(frame, dummies, weights)

    for found in (fit.augment().drop(columns=["fitted", "residual"]), fit.dfbetas()):
        assert_allclose(found, expected[found.columns], rtol=1e-8, atol=1e-12)
    assert list(fit.dfbetas()) == list(fit.coef)
    assert fit.press == pytest.approx(np.sum(expected.error**2), rel=1e-11)


def test_it_agrees_with_statsmodels(sample):
    frame = sample()
    fit, peer = bh.ols("y ~ x + z", frame, vcov="HC1"), smf.ols("y ~ x + z", frame).fit().get_influence()
    names = ["hat_diag", "standard_resid", "student_resid", "cooks_d", "dffits"]

    assert_allclose(fit.augment()[["leverage", *DELETION]], peer.summary_frame()[names], rtol=1e-9)
    assert_allclose(fit.dfbetas(), peer.dfbetas, rtol=1e-7)


@pytest.mark.parametrize("formula", ["y ~ x + g", "y ~ x | g + h"])
def test_frequency_weights_give_the_measures_of_one_repeat(sample, formula):
    frame = sample()
    fit = bh.ols(formula, frame, weights="count", weight_kind="frequency")
    repeated = bh.ols(formula, frame.loc[frame.index.repeat(frame["count"])])

    assert_allclose(fit.augment(), repeated.augment().groupby(level=0).first(), rtol=1e-10)
    assert_allclose(fit.dfbetas(), repeated.dfbetas().groupby(level=0).first(), rtol=1e-9)
    assert fit.press == pytest.approx(repeated.press, rel=1e-12)


def test_rows_keep_their_places_and_index(sample, small_batches):
    frame = sample().set_axis([f"r{k}" for k in range(60)])
    frame.loc[["r0", "r7"], "x"], frame.loc["r9", "w"] = np.nan, 0
    expected = bh.ols("y ~ x + offset(z)", frame.drop(["r0", "r7", "r9"]), weights="w").augment()
    small_batches()
    found = bh.ols("y ~ x + offset(z)", frame, weights="w").augment()

    pd.testing.assert_frame_equal(found, expected.reindex(frame.index), rtol=1e-12)
    assert_allclose((found.fitted + found.residual).dropna(), frame.y[expected.index])


def test_leverage_one_is_missing_and_leaves_the_others_alone(sample):
    frame = sample()
    frame.loc[0, "g"] = "alone"
    fit = bh.ols("y ~ x + g", frame)
    found = fit.augment()

    assert found.leverage[0] == 1
    assert found.loc[0, DELETION].isna().all() and fit.dfbetas().loc[0].isna().all() and np.isnan(fit.press)
    assert_allclose(found.rstudent[1:], bh.ols("y ~ x + g", frame[1:]).augment().rstudent, rtol=1e-11)


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize("size", [1e4, 1e6, 99_999_999, 1e10])
@pytest.mark.parametrize("rest", ["", "+ g", "| g", "| g + h"])
def test_a_gross_outlier_keeps_its_digits(sample, size, weights, rest):
    frame = sample()
    frame.loc[5, "y"] = size
    expected = by_refitting(frame, f"y ~ x + z {rest.replace('|', '+')}", weights).rstudent[5]
    found = bh.ols(f"y ~ x + z {rest}", frame, weights=weights).augment().rstudent[5]

    assert found == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize("seed", range(3))
def test_a_gross_outlier_among_effects_that_take_many_iterations(seed):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({"a": np.arange(3000) // 6, "b": np.arange(3000) % 120, "x": rng.normal(size=3000)})
    frame = frame.assign(b=rng.permutation(frame.b), y=np.where(frame.index == 5, 1e9, rng.normal(size=3000)))
    dummy = bh.ols("y ~ x + own | a + b", frame.assign(own=frame.index == 5, y=frame.y.mask(frame.index == 5, 0)))
    expected = (dummy.coef["own"] + 1e9) / dummy.se["own"]

    assert bh.ols("y ~ x | a + b", frame).augment().rstudent[5] == pytest.approx(expected, rel=1e-10)
    exact = frame.assign(y=np.where(frame.index == 5, 1e3, frame.a - frame.b))
    assert np.isnan(bh.ols("y ~ x | a + b", exact).augment().rstudent[5])


def test_offsets_and_units_do_not_matter(sample):
    frame = sample()
    frame[["x", "y"]] = np.round(frame[["x", "y"]] * 1024)
    moved = frame.assign(x=frame.x + 2.0**44, y=(frame.y + 2.0**44) * 2.0**-600, z=frame.z * 2.0**400)
    plain, fit = bh.ols("y ~ x + z", frame), bh.ols("y ~ x + z", moved)

    assert_allclose(fit.augment()[DELETION], plain.augment()[DELETION], rtol=1e-11)
    assert_allclose(fit.dfbetas()[["x", "z"]], plain.dfbetas()[["x", "z"]], rtol=1e-10)
    assert bh.ols("y ~ x + z", frame.assign(y=frame.y + 2.0**30 * frame.x)).press == pytest.approx(
        plain.press, rel=1e-12
    )


@pytest.mark.parametrize(("y", "defined"), [([1, 2, 3], []), ([1, 2, 4], ["rstandard", "cooks_d"])])
def test_what_a_tiny_or_perfect_fit_lacks_is_missing(y, defined):
    found = bh.ols("y ~ x", {"x": [1, 2, 3], "y": y}).augment()

    assert isinstance(found, pl.DataFrame)
    assert [name for name in DELETION if found[name].is_not_nan().any()] == defined


def test_instruments_leave_only_the_second_stages_leverage(sample):
    frame = sample()
    fit = bh.ols("y ~ x | z ~ v", frame)
    found = fit.augment()
    second = bh.ols("y ~ x + z", frame.assign(z=bh.ols("z ~ x + v", frame).fitted)).augment()

    assert_allclose(found.leverage, second.leverage, rtol=1e-10)
    assert_allclose(found.residual, fit.residuals)
    assert found[DELETION].isna().all(axis=None) and np.isnan(fit.press)
    with pytest.raises(bh.BetahatError, match="first stage"):
        fit.dfbetas()


def test_dask_gives_the_frames_results(sample):
    import dask.dataframe as dd

    frame = sample()
    plain, fit = (bh.ols("y ~ x + z | g", each, weights="w") for each in (frame, dd.from_pandas(frame, npartitions=4)))

    assert_allclose(fit.augment().to_numpy(), plain.augment(), rtol=1e-10)
    assert_allclose(fit.diagnose()["p_value"], plain.diagnose().p_value, rtol=1e-9)


def test_without_its_rows_a_fit_says_so(sample):
    fit = pickle.loads(pickle.dumps(bh.ols("y ~ x + z", sample())))

    assert fit.vif().vif[0] > 1
    with pytest.raises(bh.BetahatError, match="needs the rows"):
        fit.augment()
