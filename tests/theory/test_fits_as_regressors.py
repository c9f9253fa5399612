import matplotlib.pyplot as plt
import numpy as np
import pytest

import betahat as bh
from betahat import theory

RNG = np.random.default_rng(0)
DATA = {name: RNG.normal(size=40) for name in "yxz"} | {"g": list("abcd") * 10, "n": [1, 2] * 20}
DATA["x"][3] = np.nan


def test_a_fit_stands_for_its_named_regressors():
    fit = bh.ols("y ~ x + g", DATA)
    risk = theory.risk("ols", fit, fit.coef, fit.sigma)
    comparison, simulation = theory.gauss_markov(fit.pinv, fit), theory.simulate("ols", fit, fit.coef, replications=9)
    assert risk.terms == comparison.terms == simulation.terms == tuple(fit.coef)
    assert risk.covariance == pytest.approx(fit.vcov)
    assert comparison.is_ols


@pytest.mark.parametrize(
    ("formula", "options", "cause"),
    [
        ("y ~ x | g", {}, "Absorbed"),
        ("y ~ 1 | x ~ z", {}, "instruments"),
        ("y ~ x", {"weights": "n", "weight_kind": "frequency"}, "Repeat the rows"),
    ],
)
def test_a_fit_without_a_plain_fixed_x_is_refused(formula, options, cause):
    with pytest.raises(bh.BetahatError, match=cause):
        theory.gauss_markov("ols", bh.ols(formula, DATA, **options))


def test_plots_take_axes_and_labels():
    fit = bh.ols("y ~ x", DATA)
    figure, axes = plt.subplots(2, 2)
    assert theory.simulate("ols", fit, fit.coef, replications=99).plot(ax=axes[0], labels={"x": "Dose"}) is figure
    assert theory.mle("y ~ x", DATA).plot(ax=axes[1], labels={"x": "Dose"}) is figure
    assert "Dose" in axes[0, 0].get_xlabel()
    assert "Dose" in axes[1, 1].get_legend_handles_labels()[1]
    plt.close(figure)
