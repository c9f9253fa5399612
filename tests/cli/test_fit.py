import json
from dataclasses import fields
from pathlib import Path

import pytest

import betahat as bh
from betahat.cli.shared_options import FileOptions
from betahat.messages import for_shell
from betahat.models.description import summarise
from betahat.report.summary_text import as_text

FORMULA = "body_mass_g ~ flipper_length_mm + species"


def strict(text):
    return json.loads(text, parse_constant=lambda name: pytest.fail(f"{name} is not JSON"))


def test_prints_the_summary(betahat):
    assert betahat("fit", FORMULA, "penguins.csv").out == f"{bh.ols(FORMULA, 'penguins.csv')}\n"


def test_json_keeps_every_digit(betahat):
    options = "--weights", "year", "--weight-kind", "frequency", "--level", "0.9"
    got = strict(betahat("fit", FORMULA, "penguins.csv", "--json", *options).out)
    fit = bh.ols(FORMULA, "penguins.csv", weights="year", weight_kind="frequency")
    assert got["coefficients"] == fit.tidy(0.9).to_dicts()
    assert (got["statistics"]["nobs"], got["statistics"]["r2"], got["notes"]) == (fit.nobs, fit.r2, fit.notes)


def test_json_has_null_for_what_is_undefined(betahat):
    Path("two.csv").write_text("y,x\n1,0\n3,1\n")
    got = strict(betahat("fit", "y ~ x", "two.csv", "--json").out)
    assert [(row["estimate"], row["std_error"]) for row in got["coefficients"]] == [(1, None), (2, None)]


def test_reading_options_and_several_files(betahat):
    Path("a.csv").write_text("y|x\n1,5|0\n3,5|1\n-999|2\n")
    Path("b.csv").write_text("y|x\n5,5|2\n")
    options = "--separator", "|", "--decimal", ",", "--missing", "-999"
    got = strict(betahat("fit", "y ~ x", "a.csv", "b.csv", "--json", *options).out)
    assert [row["estimate"] for row in got["coefficients"]] == pytest.approx([1.5, 2])


@pytest.mark.parametrize(
    ("arguments", "status", "says"),
    [
        (["fit", "body_mass ~ year", "penguins.csv"], 1, "Did you mean 'body_mass_g'?"),
        (["fit", "body_mass_g ~ + ~", "penguins.csv"], 1, "^"),
        (["fit", FORMULA, "absent.csv"], 1, "no file 'absent.csv'"),
        (["fit", FORMULA, "penguins.csv", "--level", "95"], 1, "between 0 and 1"),
        (["fit", "y", ".", "x", "penguins.csv"], 1, "in quotes"),
        (["fit", FORMULA, "penguins.csv", "--save", "-"], 1, "Name a file"),
        (["fit", FORMULA], 2, "DATA"),
        (["fit", FORMULA, "penguins.csv", "--wieghts", "w"], 2, "--weights"),
        (["fti"], 2, "fit"),
    ],
)
def test_bad_input_gets_one_paragraph(betahat, arguments, status, says):
    _, out, err = betahat(*arguments, status=status)
    assert not out
    assert err.startswith("betahat: ")
    assert says in err
    assert "\n\n" not in err


def test_escape_sequences_never_reach_the_terminal(betahat):
    name = "x\x1b[2J\x9b\x07"
    Path("d.csv").write_text(f"y,a,{name}\n1,1,2\n2,3,6\n4,4,8\n3,5,10\n", encoding="utf-8")
    fitted = betahat("fit", "y ~ .", "d.csv")
    assert "warning: Dropped" in fitted.err
    for done in (fitted, betahat("fit", "y ~ q", "d.csv", status=1), betahat("fit", f"--{name}", status=2)):
        assert r"\x1b[2J" in done.out + done.err
        assert not set(done.out + done.err) & set("\x1b\x9b\x07")


@pytest.mark.parametrize(
    ("flags", "options"),
    [
        ("--vcov robust", {"vcov": "HC3"}),
        ("--cluster island,year", {"cluster": ["island", "year"]}),
        ("--cluster island --cluster year", {"cluster": ["island", "year"]}),
        ("--vcov cr2 --cluster island", {"vcov": "CR2", "cluster": "island"}),
        ("--vcov NW --lags 0", {"vcov": "NW", "lags": 0}),
        ("--vcov DK --time year --panel island --lags 1", {"vcov": "DK", "time": "year", "panel": "island", "lags": 1}),
    ],
)
def test_covariance_flags(betahat, flags, options):
    done = betahat("fit", FORMULA, "penguins.csv", *flags.split())
    summary = summarise(bh.ols(FORMULA, "penguins.csv", **options)._regression)
    assert done.out == f"{as_text(summary.reworded(for_shell))}\n"


def test_diagnose_and_report(betahat):
    tests = bh.ols(FORMULA, "penguins.csv").diagnose(explain=True)
    tests = tests.with_columns(tests["reading"].str.replace(r"vcov='(\w+)'", "--vcov $1"))
    got = strict(betahat("fit", FORMULA, "penguins.csv", "--diagnose", "--json").out)
    assert got["diagnostics"] == tests.fill_nan(None).to_dicts()
    text = " ".join(betahat("fit", FORMULA, "penguins.csv", "--diagnose", "--report", "r.html").out.split())
    assert all(reading in text for reading in tests["reading"])
    assert FORMULA in Path("r.html").read_text(encoding="utf-8")


def test_a_saved_model_shows_and_tabulates_as_the_fit_did(betahat):
    model = "body_mass_g ~ sex | species | flipper_length_mm ~ bill_length_mm", "penguins.csv", "--cluster", "island"
    assert betahat("fit", *model, "--save", "m.json").out == betahat("show", "m.json").out
    assert betahat("fit", *model, "--json").out == betahat("show", "m.json", "--json").out
    assert betahat("table", model[0], *model).out == betahat("table", "m.json", *model).out
    assert betahat("table", *model).out == betahat("table", "m.json").out
    assert "not a saved model" in betahat("show", "penguins.csv", status=1).err


def test_every_reading_option_is_a_flag():
    assert [each.name for each in fields(bh.File)] == ["paths", *(each.name for each in fields(FileOptions))]


def test_a_scheduler_gives_the_same_output(betahat, monkeypatch):
    from distributed import LocalCluster

    options = {"n_workers": 1, "processes": False, "protocol": "tcp", "host": "127.0.0.1", "dashboard_address": None}
    monkeypatch.setattr("betahat.sources.files.delimited.BLOCK_BYTES", 300)
    with LocalCluster(**options) as cluster:
        for command in (["fit", FORMULA, "--save", "m.json"], ["predict", "m.json", "--keep", "island"]):
            there = betahat(*command, "penguins.csv", "--scheduler", cluster.scheduler_address)
            assert there.out == betahat(*command, "penguins.csv").out
        assert cluster.scheduler.n_tasks > 0
