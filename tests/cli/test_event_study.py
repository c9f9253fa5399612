import io
import json
from pathlib import Path

import polars as pl
import pytest
from models.event_study.staggered import MODEL, drawn, study
from polars.testing import assert_frame_equal
from pytest import approx

COMMAND = ["event-study", MODEL, "panel.csv", "--cohort", "g", "--time", "year"]


@pytest.fixture(autouse=True)
def _panel(betahat):
    drawn().to_csv("panel.csv", index=False)


def test_it_prints_writes_and_draws_the_librarys_study(betahat):
    wanted = study("panel.csv", cluster="unit", ref=[-1, -2], weights="w")
    options = ["--cluster", "unit", "--ref", "-1", "--ref", "-2", "--weights", "w"]
    out = betahat(*COMMAND, *options, "-o", "path.parquet", "--plot", "path.png").out
    assert out.startswith(repr(wanted).partition("\nNotes")[0])
    assert "vcov=" not in out
    assert_frame_equal(pl.read_parquet("path.parquet"), pl.DataFrame(wanted.tidy()))
    assert Path("path.png").read_bytes().startswith(b"\x89PNG")
    done = betahat(*COMMAND, *options, "-o", "-", "--level", "0.9")
    assert_frame_equal(pl.read_csv(io.StringIO(done.out)), pl.DataFrame(wanted.tidy(0.9)))
    assert "note: Few clusters" in done.err


def test_json_and_the_bootstrap(betahat):
    wanted, options = (
        study("panel.csv", cluster="unit"),
        ["--cluster", "unit", "--bootstrap", "att = 5", "--reps", "99"],
    )
    found = json.loads(betahat(*COMMAND, *options, "--json").out)
    assert [row["event_time"] for row in found["coefficients"]] == wanted.tidy()["event_time"].to_list()
    assert found["att"]["estimate"] == approx(wanted.att["estimate"][0])
    assert found["pre_trends"]["p_value"] == approx(wanted.pre_trends.p_value)
    assert found["bootstrap"]["p_value"] == wanted.bootstrap(5, 99).p_value
    assert "Wild bootstrap test of att = 5" in betahat(*COMMAND, *options).out


@pytest.mark.parametrize(
    ("arguments", "wanted"),
    [
        (COMMAND[:-2], "needs --time"),
        ([*COMMAND, "--ref", "0"], "--ref must be"),
        ([*COMMAND, "--plot", "panel.csv"], "End the name in .png"),
        ([*COMMAND, "-o", "panel.csv"], "would overwrite"),
        ([*COMMAND, "-o", "-", "--json"], "To have both"),
        ([*COMMAND, "--bootstrap", "x = 0"], "as in 'att = 0'"),
        (["event-study", "y", *COMMAND[2:]], "is not a formula"),
    ],
)
def test_refusals(betahat, arguments, wanted):
    assert wanted in betahat(*arguments, status=1).err
