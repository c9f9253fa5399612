import io

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import betahat as bh

FORMULA = "body_mass_g ~ species * sex + flipper_length_mm + island"


@pytest.mark.parametrize(("flags", "options"), [("--folds 5 --seed 2", (5, 2)), ("--folds island", ("island",))])
def test_cross_validation_is_the_librarys(betahat, flags, options):
    asked = "cross-validate", "body_mass_g ~ species + sex", "penguins.csv", *flags.split()
    want = bh.ols(*asked[1:3]).cross_validate(*options)
    written = betahat(*asked, "-o", "-")
    assert_frame_equal(pl.read_csv(io.StringIO(written.out)), want.tidy())
    assert ("cannot be predicted" in written.err) == bool(want.unpredicted)
    assert betahat(*asked).out == f"{want}\n"


def test_selection_from_data_or_a_saved_model(betahat):
    want = bh.ols(FORMULA, "penguins.csv").select("backward", "aic", "island")
    betahat("fit", FORMULA, "penguins.csv", "--save", "model.json")
    flags = "--method", "backward", "--criterion", "aic", "--keep", "island"
    for subject in ([FORMULA, "penguins.csv"], ["model.json"]):
        assert_frame_equal(pl.read_csv(io.StringIO(betahat("select", *subject, *flags, "-o", "-").out)), want.tidy())
        assert betahat("select", *subject, *flags, "--save", "chosen.json").out == f"{want}\n"
        assert bh.load("chosen.json").coef == pytest.approx(want.fit.coef)


def test_a_selected_model_predicts_without_the_dropped_columns(betahat):
    betahat("select", FORMULA, "penguins.csv", "--save", "chosen.json")
    pl.read_csv("penguins.csv").drop("island").write_csv("new.csv")
    assert len(betahat("predict", "chosen.json", "new.csv").out.splitlines()) == 345
    assert "ignore the selection" in betahat("show", "chosen.json").out
