import json
from pathlib import Path

import pytest

import betahat as bh

FIT = "fit", "body_mass_g ~ flipper_length_mm", "penguins.csv"


def test_notes_name_flags_wherever_they_are_shown(betahat):
    clustered, advice = (*FIT, "--cluster", "island"), "Use --vcov CR2 or --bootstrap."
    shown = [
        betahat(*clustered, "--save", "model.json").out,
        json.loads(betahat(*clustered, "--json").out)["notes"][-1],
        betahat(*clustered, "--results", "tidy").err,
        betahat(*clustered, "--many").out,
        betahat("show", "model.json").out,
        betahat("table", "model.json").err,
    ]
    assert [text for text in shown if advice not in " ".join(text.split())] == []
    assert bh.load("model.json").notes[-1].endswith("Use vcov='CR2' or fit.bootstrap.")


def test_readings_and_the_report_name_flags(betahat):
    done = betahat("fit", "body_mass_g ~ bill_length_mm", "penguins.csv", "--diagnose", "--report", "page.html")
    for text in done.out, Path("page.html").read_text(encoding="utf-8"):
        assert "--vcov NW" in " ".join(text.split())
        assert "vcov=" not in text


def test_notes_on_windows_name_flags(betahat):
    text = " ".join(betahat(*FIT, "--window", "9", "--time", "year").out.split())
    assert "name the units with --by." in text
    assert "Set --min-rows to" in text


@pytest.mark.parametrize(
    ("flags", "wanted"),
    [
        ("--vcov HC1 --lags 2", "with --vcov HC1. Leave it out, or choose --vcov NW or DK."),
        ("--vcov CR2", "--vcov CR2 needs --cluster:"),
        ("--vcov NW --time year", "units with --panel, or"),
        ("--weight-kind frequency", "--weight-kind frequency needs --weights:"),
        ("--weights year --weight-kind often", "--weight-kind must be"),
        ("--window 90d", "--window 90d is a duration, so it needs --time:"),
        ("--window 9 --min-rows 10", "--min-rows must be"),
        ("--separator ;", "as in --separator ,."),
    ],
)
def test_refusals_name_flags(betahat, flags, wanted):
    assert wanted in betahat(*FIT, *flags.split(), status=1).err


@pytest.mark.parametrize(
    ("arguments", "wanted"),
    [
        (["year + body_mass_g ~ sex"], "To fit each, use --many;"),
        (["c(year, body_mass_g) ~ sex"], "x with --many"),
    ],
)
def test_refusals_name_flags_for_functions(betahat, arguments, wanted):
    assert wanted in betahat("fit", arguments[0], "penguins.csv", *arguments[1:], status=1).err


def test_an_interval_asks_for_the_classical_flag(betahat):
    betahat("fit", "body_mass_g ~ year | sex", "penguins.csv", "--vcov", "HC1", "--save", "model.json")
    refused = betahat("predict", "model.json", "penguins.csv", "--interval", "confidence", status=1)
    assert "Fit it with --vcov iid" in refused.err


def test_columns_named_like_options_keep_their_names(betahat):
    Path("odd.csv").write_text("y,min_rows,vcov\n1,1,2\n3,2,4\n4,3,6\n9,4,8\n")
    assert "Dropped vcov: it is a linear combination of min_rows." in betahat("fit", "y ~ .", "odd.csv").err
