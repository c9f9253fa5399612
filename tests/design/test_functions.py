"""Natural splines and the plain functions: their values, derivatives and saved state."""

import numpy as np
import pytest
from pytest import approx

import betahat as bh

TIED = {"x": [0, 0, 0, 0, 0, 1, 2, 3, 5, 8, 13, 21], "y": np.sin(np.arange(1, 13))}

# x <- c(0, 0, 0, 0, 0, 1, 2, 3, 5, 8, 13, 21); y <- sin(1:12); m <- lm(y ~ splines::ns(x, OPTIONS))
# coef(m); predict(m, data.frame(x = c(-4, 30)))  # with Boundary.knots for the bounds
R = {
    "df=1": ([0.1924692437927, -1.2033339414268], [0.3762432572905, -1.1858358574406]),
    "df=2": ([0.1628981148977, -0.6930670303701, -0.9631853630654], [0.2470432480333, -1.4173744154794]),
    "df=4": (
        [0.0348798590449, 1.6900142692875, -1.6173898681467, -1.8613392487989, -0.1448602675214],
        [6.1956798165833, 0.5682788456399],
    ),
    "knots=[2, 6]": (
        [-0.04257104555434, -1.9466939743054, 0.06254363669075, -1.07356899029089],
        [-1.84600702185705, 0.23570347351933],
    ),
    "df=3, lower_bound=1, upper_bound=13": (
        [0.338516807833, -1.5779742604642, -0.4884733021969, -1.5726735887462],
        [-1.5858066214477, -0.3872689904179],
    ),
}


@pytest.mark.parametrize("options", R)
def test_natural_splines_are_those_of_r(options, tmp_path):
    bh.ols(f"y ~ ns(x, {options})", TIED).save(tmp_path / "model.json")
    fit, (coefficients, beyond) = bh.load(tmp_path / "model.json"), R[options]
    assert np.asarray(fit.coef) == approx(coefficients, rel=1e-10)
    assert fit.predict({"x": [-4, 30]}) == approx(beyond, rel=1e-10)


def test_a_natural_spline_does_not_depend_on_offset_or_units():
    wanted = np.asarray(bh.ols("y ~ ns(x, 4)", TIED).coef)
    for x in (np.array(TIED["x"]) + 2**60, np.array(TIED["x"]) * 1e-200):
        assert np.asarray(bh.ols("y ~ ns(x, 4)", TIED | {"x": x}).coef) == approx(wanted, rel=1e-12)


@pytest.fixture
def data():
    rng = np.random.default_rng(0)
    return {"x": (x := rng.normal(size=80)), "y": np.sin(x) + rng.normal(size=80)}


FUNCTIONS = {
    "asinh(x)": np.arcsinh,
    "np.arcsinh(x)": np.arcsinh,
    "sin(2 * x)": lambda x: np.sin(2 * x),
    "cos(x)": np.cos,
    "clip(x, -0.5, 1)": lambda x: x.clip(-0.5, 1),
    "clip(x * 3, high=1)": lambda x: np.minimum(3 * x, 1),
    "clip(x, 0, inf)": lambda x: np.maximum(x, 0),
}


@pytest.mark.parametrize("term", FUNCTIONS)
def test_values(term, data):
    wanted = bh.ols("y ~ x", data | {"x": FUNCTIONS[term](data["x"])})
    assert bh.ols(f"y ~ {term}", data).coef[term] == approx(wanted.coef["x"], rel=1e-12)


@pytest.mark.parametrize("term", [*FUNCTIONS, "ns(x, 4)", "ns(x, 3, lower_bound=-1, upper_bound=1)"])
def test_slopes_are_the_limit_of_differences(term, data):
    fit = bh.ols(f"y ~ {term}", data)
    rise = fit.predict({"x": data["x"] + 1e-6}) - fit.predict({"x": data["x"] - 1e-6})
    assert fit.slopes("x")["estimate"][0] == approx(rise.mean() / 2e-6, rel=1e-6)
