import math
import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from rich.cells import cell_len

import betahat as bh
from betahat.report import rounding


def table_of(fit):
    lines = str(fit).splitlines()
    first, last = (k for k, line in enumerate(lines) if set(line) == {"-"})
    return lines[first + 1 : last]


def noisy(names, scales=None):
    rng = np.random.default_rng(0)
    columns = {name: rng.normal(size=50) for name in names}
    y = sum(columns.values()) + rng.normal(size=50)
    return {name: x * scale for (name, x), scale in zip(columns.items(), scales or [1] * 9, strict=False)} | {"y": y}


def test_shows_the_figures_of_r():
    fit = bh.ols("body_mass_g ~ flipper_length_mm + species", bh.example_path())
    assert " ".join(table_of(fit)[1].split()) == "flipper_length_mm 40.71 3.071 13.25 1.4e-32 34.66 46.75"
    text = " ".join(repr(fit).split())
    for part in (fit.formula, "classical", "Observations 342", "R-squared 0.7826", "Residual SD 375.5", *fit.notes):
        assert part in text
    assert max(map(len, str(fit).splitlines())) <= 80


@pytest.mark.parametrize("scales", [[1e-150, 1, 1e150], [1e-8, 1e3, 1e-3], [1e-5, 1e4, 1e9]])
def test_any_magnitude_keeps_its_digits_and_the_page(scales):
    fit = bh.ols("y ~ a + b + c", noisy("abc", scales))
    for line in table_of(fit):
        term, estimate, error, *_ = line.split()
        assert (float(estimate), float(error)) == pytest.approx((fit.coef[term], fit.se[term]), rel=1e-3, abs=0)
        assert len(line) <= 80


def test_decimal_points_line_up_beside_wide_characters():
    fit = bh.ols("y ~ .", noisy(["身長の測定値", "e\u0301", "x"], [0.01, 1, 10]))
    assert len({cell_len(line[: line.index(".")]) for line in table_of(fit)}) == 1


def test_names_stay_text():
    name = "<b>\x1b[31m\u202e&"
    fit = bh.ols("y ~ .", noisy([name]))
    assert r"<b>\x1b[31m\u202e&" in str(fit)
    assert r"&lt;b&gt;\x1b[31m\u202e&amp;" in fit._repr_html_()
    with pytest.warns(bh.BetahatWarning, match=r"\\x1b"):
        bh.ols("y ~ .", {"a": [1, 2, 4], name: [2, 4, 8], "y": [1, 3, 2]})


def test_the_notebook_shows_the_same_numbers():
    fit = bh.ols("y ~ a + b", noisy("ab") | {"w": np.arange(50)}, weights="w")
    shown = re.sub("<[^>]*>", " ", fit._repr_html_()).split()
    assert {word for line in table_of(fit) for word in line.split()} <= set(shown)
    assert "w (precision)" in " ".join(shown)
    assert fit.notes[0] in " ".join(shown)


@settings(derandomize=True, database=None)
@given(st.floats(-1e308, 1e308))
def test_four_digits_are_right_at_any_magnitude(value):
    assert math.isclose(float(rounding.significant(value)), value, rel_tol=5.01e-4)
    assert len(rounding.significant(value)) <= 11


@pytest.mark.parametrize(
    ("got", "wanted"),
    [
        (rounding.significant(9.99996), "10.00"),
        (rounding.significant(1234567.8), "1234568"),
        (rounding.significant(math.nan), "NA"),
        (rounding.beside_error(1000.00123, 0.0002), "1000.00123"),
        (rounding.beside_error(2.0, 1e-16), "2.000"),
        (rounding.decimals(-1e-17, 4), "0.0000"),
        (rounding.p_value(0.0), "<1e-300"),
        (rounding.p_value(3.14e-250), "3.1e-250"),
        (rounding.p_value(math.nan), "NA"),
    ],
)
def test_spellings(got, wanted):
    assert got == wanted


def test_names_the_effects_instruments_and_covariance():
    formula = "body_mass_g ~ sex | species + island^year | flipper_length_mm ~ bill_length_mm"
    fit = bh.ols(formula, bh.example_path(), cluster="year")
    text = " ".join(str(fit).split())
    assert "Fixed effects: species (3 levels), island^year (9 levels)" in text
    assert "Instrumented: flipper_length_mm Instruments: bill_length_mm" in text
    assert f"First-stage F: {fit.first_stage_f['flipper_length_mm']:.2f}" in text
    assert "by year (3 clusters)" in text
    assert f"F(2, 2) = {fit.f:.2f}" in text
