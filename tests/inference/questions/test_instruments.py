"""Two-stage least squares: its covariances, first stages and tests."""

import numpy as np
import pytest
from inference.textbook import Dense, matrix
from numpy.testing import assert_allclose

import betahat as bh

INSTRUMENTS = "z1 + z2 + z3"


def instrumented(data, effects="", **options):
    return bh.ols(f"y ~ x{effects} | d1 + d2 ~ {INSTRUMENTS}", data, **options)


def results(fit):
    return fit.instrument_tests().set_index("test")


@pytest.mark.parametrize("effects", [(), ("site",)])
def test_covariances(data, effects):
    fit = instrumented(data, "".join(f" | {name}" for name in effects), weights="w")
    dense = Dense(data, "x + d1 + d2", effects, "w", f"x + {INSTRUMENTS}")
    assert_allclose(fit.with_vcov("HC1").vcov, dense.hc(1), rtol=1e-8)
    assert_allclose(fit.with_vcov(cluster="firm").vcov, dense.cr1(["firm"]), rtol=1e-8)
    factor = 14 / 13 * (dense.n - 1) / (dense.n - dense.rank)
    assert_allclose(fit.with_vcov("DK", time="year", lags=2).vcov, factor * dense.bartlett("year", 2), rtol=1e-8)
    assert_allclose(fit.with_vcov("HC2").vcov, dense.hc(2), rtol=1e-8)
    assert_allclose(fit.with_vcov("robust").vcov, dense.hc(3), rtol=1e-8)
    assert_allclose(fit.with_vcov("CR3", cluster="firm").vcov, dense.adjusted("firm", 1.0), rtol=1e-8)
    cr2 = fit.with_vcov("CR2", cluster="firm")
    assert_allclose(cr2.vcov, dense.adjusted("firm", 0.5), rtol=1e-8)
    assert_allclose(cr2.tidy()["df"], dense.satterthwaite("firm", np.eye(dense.k)), rtol=1e-8)


@pytest.mark.parametrize("effects", ["", " | firm + year"])
@pytest.mark.parametrize("options", [{}, {"vcov": "HC1"}, {"cluster": "firm"}])
def test_first_stages_and_wu_hausman_are_plain_regressions(data, effects, options):
    fit = instrumented(data, effects, weights="w", **options)
    for name, stage in fit.first_stages.items():
        want = bh.ols(f"{name} ~ x + {INSTRUMENTS}{effects}", data, weights="w", **options)
        assert_allclose(stage.tidy().iloc[:, 1:], want.tidy().iloc[:, 1:], rtol=1e-8)
        assert fit.first_stage_f[name] == pytest.approx(want.test("z1, z2, z3").statistic)
        assert str(stage) == str(want)
        data[f"v{name}"] = stage.residuals
    want = bh.ols(f"y ~ x + d1 + d2 + vd1 + vd2{effects}", data, weights="w", **options).test("vd1, vd2")
    got = results(fit).loc["wu_hausman_robust" if options else "wu_hausman"]
    assert tuple(got) == pytest.approx((want.statistic, 2, want.p_value))


def test_sargan_hansen_and_cragg_donald(data):
    fit = instrumented(data, vcov="HC0")
    got, x, z = results(fit).statistic, matrix("x + d1 + d2", data), matrix(f"x + {INSTRUMENTS}", data)
    e, y = fit.residuals.to_numpy(), data.y.to_numpy()
    assert got["sargan"] == pytest.approx(len(data) * bh.ols(f"e ~ x + {INSTRUMENTS}", data.assign(e=e)).r2)
    weighting = z @ np.linalg.inv(z.T * e**2 @ z) @ z.T
    efficient = y - x @ np.linalg.solve(x.T @ weighting @ x, x.T @ weighting @ y)
    assert got["hansen_j"] == pytest.approx(efficient @ weighting @ efficient)
    left, within = (x[:, 2:] - each @ np.linalg.pinv(each) @ x[:, 2:] for each in (z, z[:, :2]))
    least = np.linalg.eigvals(np.linalg.solve(left.T @ left, within.T @ within - left.T @ left)).real.min()
    assert got["cragg_donald"] == pytest.approx(least * (len(data) - 5) / 3)


def test_sargan_needs_a_spare_instrument_and_the_tests_need_instruments(data):
    assert results(bh.ols("y ~ x | d1 ~ z1", data)).loc["sargan"].isna().all()
    assert bh.ols("y ~ x", data).first_stages == bh.ols("y ~ x", data).first_stage_f == {}
    with pytest.raises(bh.BetahatError, match="no instruments"):
        bh.ols("y ~ x", data).instrument_tests()


def test_endogenous_variables_that_share_their_error_count_once(data):
    data["d2"] = data.z3 - data.d1  # as experience is age less schooling
    assert results(instrumented(data)).df["wu_hausman"] == 1


def weak(fit):
    return " ".join(note for note in fit.notes if getattr(note, "topic", "") == "weak_instruments")


def test_weak_instruments_get_a_note_with_the_worst_statistic_that_suits_the_covariance(data):
    assert not weak(instrumented(data))
    assert "weak: the first-stage F of d1" in weak(bh.ols("y ~ x | d1 ~ z3", data))
    fit = bh.ols("y ~ x | d1 ~ z3 + z", data, cluster="firm")
    assert f"effective F of d1 is {results(fit).statistic['effective_f']:.3g}," in weak(fit)
    assert "anderson_rubin" in weak(fit)
    data["d2"] = data.d1 + data.z / 2
    assert "Cragg-Donald" in weak(instrumented(data))
    assert "Kleibergen-Paap" in weak(instrumented(data, vcov="HC1"))


def test_the_note_outlives_a_missing_robust_f(data):
    too_few = bh.ols("y ~ x | d1 ~ z3 + z + C(site)", data, cluster="state")
    alone = bh.ols("y ~ x | d1 ~ own", data.assign(own=data.z * (data.state == 2)), cluster="state")
    assert np.isnan([too_few.first_stage_f["d1"], alone.first_stage_f["d1"]]).all()
    assert "effective F" in weak(too_few) and "classical first-stage F" in weak(alone)


@pytest.mark.parametrize("options", [{}, {"vcov": "HC3"}, {"vcov": "CR2", "cluster": "firm"}])
def test_the_effective_f(data, options):
    got = results(bh.ols(f"y ~ x | d1 ~ {INSTRUMENTS}", data, **options)).statistic
    stage, z, x = (
        bh.ols(f"d1 ~ x + {INSTRUMENTS}", data, **options),
        matrix(f"0 + {INSTRUMENTS}", data),
        matrix("x", data),
    )
    q, pi = z.T @ (z - x @ np.linalg.pinv(x) @ z), np.asarray(stage.coef)[2:]
    assert got["effective_f"] == pytest.approx(pi @ q @ pi / np.trace(np.asarray(stage.vcov)[2:, 2:] @ q))
    assert got["kleibergen_paap"] == got["first_stage[d1]"]


def test_kleibergen_paap_from_the_covariance_of_all_first_stages(data, tmp_path):
    x = matrix("x", data)
    z, d = (
        each - x @ np.linalg.pinv(x) @ each for each in (matrix(f"0 + {t}", data) for t in (INSTRUMENTS, "d1 + d2"))
    )
    z, d = np.linalg.qr(z)[0], np.linalg.qr(d)[0]
    theta = z.T @ d
    left, _, right = np.linalg.svd(theta)
    scores = np.einsum("ia,ib->iab", d - z @ theta, z).reshape(len(data), -1)
    picked = np.kron(right[1:], left[:, 1:].T)
    smallest = picked @ theta.T.ravel()
    want = smallest @ np.linalg.solve(picked @ scores.T @ scores @ picked.T, smallest) / 3
    assert results(instrumented(data, vcov="HC0")).statistic["kleibergen_paap"] == pytest.approx(want)
    classical = results(instrumented(data)).statistic
    assert classical["kleibergen_paap"] == pytest.approx(classical["cragg_donald"])
    fit = instrumented(data.assign(d2=data.d1 + data.z / 2), vcov="CR2", cluster="firm")
    fit.save(tmp_path / "model.json")
    assert weak(bh.load(tmp_path / "model.json")) == weak(fit) != ""
    assert np.isfinite(results(fit).statistic.drop("effective_f")).all()


def test_diagnose_and_the_report_include_the_tests(data, tmp_path):
    fit = instrumented(data, cluster="firm")
    found = fit.diagnose(explain=True).set_index("test")[6:]
    assert found.statistic.equals(results(fit).statistic[5:])
    assert "least squares would be biased" in found.reading["wu_hausman"]
    fit.report(tmp_path / "report.html")
    assert "Hansen J" in (tmp_path / "report.html").read_text(encoding="utf-8")
