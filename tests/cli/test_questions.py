import io

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import betahat as bh

FORMULA = "body_mass_g ~ species * sex + flipper_length_mm"


@pytest.mark.parametrize(
    ("arguments", "ask"),
    [
        ("means --factor species --by sex", lambda fit: fit.means("species", "sex")),
        (
            "means --factor sex --at flipper_length_mm=190 --level 0.9",
            lambda fit: fit.means("sex", at={"flipper_length_mm": 190}, level=0.9),
        ),
        ("compare --factor species --against Gentoo", lambda fit: fit.compare("species", against="Gentoo")),
        (
            "compare --factor species --at sex=male --adjust holm",
            lambda fit: fit.compare("species", at={"sex": "male"}, adjust="holm"),
        ),
        ("slopes --variable sex --by species", lambda fit: fit.slopes("sex", by="species")),
        ("anova --type 3", lambda fit: fit.anova(3)),
    ],
)
def test_a_formula_and_a_saved_model_give_the_librarys_table(betahat, arguments, ask):
    command, *flags = arguments.split()
    want = ask(bh.ols(FORMULA, "penguins.csv", vcov="HC1"))
    betahat("fit", FORMULA, "penguins.csv", "--vcov", "HC1", "--save", "model.json")
    for subject in ([FORMULA, "penguins.csv", "--vcov", "HC1"], ["model.json"]):
        assert_frame_equal(pl.read_csv(io.StringIO(betahat(command, *subject, *flags, "-o", "-").out)), want)
    assert len(betahat(command, "model.json", *flags).out.splitlines()) == 1 + len(want)


def test_hypotheses_are_printed_or_written(betahat):
    asked = "test", FORMULA, "penguins.csv", "--hypothesis", "sex", "--hypothesis", "*:sex*"
    fit = bh.ols(FORMULA, "penguins.csv")
    assert betahat(*asked).out == f"{fit.test('sex')}\n{fit.test('*:sex*')}\n"
    betahat(*asked, "-o", "tests.csv")
    assert pl.read_csv("tests.csv")["df"].to_list() == [1, 2]


@pytest.mark.parametrize(
    ("arguments", "wanted"),
    [
        ([FORMULA], "needs data"),
        (["model.json", "penguins.csv"], "not a formula"),
        (["model.json", "--vcov", "HC1"], "--vcov is for a formula"),
        ([FORMULA, "penguins.csv", "--at", "sex"], "as in --at x=1,2"),
        ([FORMULA, "penguins.csv", "--by", "flipper_length_mm"], "--at flipper_length_mm="),
        ([FORMULA, "penguins.csv", "--adjust", "dunnett"], "with --against."),
        ([FORMULA, "penguins.csv", "-o", "penguins.csv"], "would overwrite"),
    ],
)
def test_refusals(betahat, arguments, wanted):
    assert wanted in betahat("compare", *arguments, "--factor", "species", status=1).err


def test_levels_are_printed_unrounded(betahat):
    out = betahat("means", "body_mass_g ~ year", "penguins.csv", "--factor", "year", "--at", "year=2007.25,2007.75").out
    assert [line.split()[0] for line in out.splitlines()] == ["year", "2007.25", "2007.75"]
