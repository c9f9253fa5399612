import mpmath
import numpy as np
import pytest
from formulaic import model_matrix
from numpy.testing import assert_allclose

import betahat as bh


def generalised(correlations, own):
    det = np.linalg.det
    return det(correlations[np.ix_(own, own)]) * det(correlations[np.ix_(~own, ~own)]) / det(correlations)


@pytest.mark.parametrize("weights", [None, "w"])
def test_it_is_the_ratio_of_determinants(sample, weights):
    frame = sample()
    design = model_matrix("x + z + g + x:h", frame)
    covariances = np.cov(design.iloc[:, 1:].T, aweights=frame[weights] if weights else None)
    spans = list(design.model_spec.term_indices.values())[1:]
    found = bh.ols("y ~ x + z + g + x:h", frame, weights=weights).vif()

    assert found.term.tolist() == ["x", "z", "g", "x:h"] and found.df.tolist() == [1, 1, 3, 2]
    assert_allclose(found.vif, [generalised(covariances, np.isin(range(1, 8), own)) for own in spans], rtol=1e-11)


def test_the_coding_of_a_factor_does_not_matter(sample):
    frame = sample()
    expected = bh.ols("y ~ x + z + g", frame).vif()

    for formula in ("y ~ x + z + C(g, ref='c')", "y ~ 0 + x + z + g"):
        assert_allclose(bh.ols(formula, frame).vif()[["vif", "df"]], expected[["vif", "df"]], rtol=1e-12)


@pytest.mark.parametrize(
    ("formula", "auxiliary", "share"),
    [("y ~ x + z | g + h", "x ~ z | g + h", "within_r2"), ("y ~ 0 + x + z", "x ~ 0 + z", "r2")],
)
def test_it_follows_the_models_own_r_squared(sample, formula, auxiliary, share):
    frame = sample()

    assert_allclose(bh.ols(formula, frame).vif().vif, 1 / (1 - getattr(bh.ols(auxiliary, frame), share)), rtol=1e-11)


def test_instruments_count_by_the_first_stage(sample):
    frame = sample()
    fit, second = bh.ols("y ~ x | z ~ v", frame), bh.ols("y ~ x + z", frame.assign(z=bh.ols("z ~ x + v", frame).fitted))

    assert_allclose(fit.vif().vif, second.vif().vif, rtol=1e-11)
    assert fit.condition_number == pytest.approx(second.condition_number, rel=1e-11)


def test_dropped_terms_and_the_intercept_have_no_row(sample):
    with pytest.warns(UserWarning, match="twice"):
        fit = bh.ols("y ~ x + twice", sample().eval("twice = 2 * x"))

    assert fit.vif().to_dict("list") == {"term": ["x"], "vif": [pytest.approx(1)], "df": [1]}
    assert fit.vif().shape[1] == bh.ols("y ~ 1", sample()).vif().shape[1] and bh.ols("y ~ 1", sample()).vif().empty


@pytest.mark.parametrize("offset", [0, 2.0**20, 2.0**44])
def test_the_condition_number_is_exact_and_free_of_units(offset):
    rng = np.random.default_rng(0)
    x = rng.integers(1000, size=(30, 2)) + offset
    with mpmath.workdps(60):
        columns = [mpmath.matrix(column.tolist()) for column in (np.ones(30), *x.T)]
        values = mpmath.svd_r(mpmath.matrix([list(each / mpmath.norm(each)) for each in columns]).T, compute_uv=False)

    for units in ([1, 1], [2.0**-500, 2.0**30]):
        fit = bh.ols_arrays(x * units, rng.normal(size=30))
        assert fit.condition_number == pytest.approx(float(max(values) / min(values)), rel=1e-12)
        assert_allclose(fit.vif()["vif"], 1 / (1 - np.corrcoef((x - offset).T)[0, 1] ** 2), rtol=1e-12)
