import io
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_array_equal

import betahat as bh

FORMULA = "body_mass_g ~ flipper_length_mm + species"


@pytest.fixture
def fit(betahat):
    fit = bh.ols(FORMULA, "penguins.csv")
    fit.save("model.json")
    return fit


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def test_prints_a_line_for_every_row(betahat, fit):
    done = betahat("predict", "model.json", "penguins.csv")
    assert_array_equal(pl.read_csv(io.StringIO(done.out))["fit"], fit.predict("penguins.csv"))
    assert done.out.splitlines()[4] == "3,"
    assert "No prediction for 2 of 344 rows" in done.err


@pytest.mark.parametrize(("name", "read"), [("out.csv", pl.read_csv), ("out.parquet", pl.read_parquet)])
def test_many_batches_keep_their_order(betahat, fit, name, read):
    rng = np.random.default_rng(0)
    ids = rng.permutation(300_000)
    new = pl.DataFrame({"fit": ids, "flipper_length_mm": rng.normal(200, 9, len(ids)), "species": "Gentoo"})
    for k, part in enumerate(new.iter_slices(140_000)):
        part.write_parquet(f"new{k}.parquet")
    betahat(
        "predict", "model.json", "new*.parquet", "--interval", "confidence", "--level", 0.8, "--keep", "fit", "-o", name
    )
    got = read(name)
    assert got.columns == ["row", "fit", "fit_", "std_error", "low", "high"]
    assert_array_equal(got[:, :2], np.column_stack([np.arange(len(ids)), ids]))
    np.testing.assert_allclose(got[:, 2:], fit.predict_interval(new, "confidence", 0.8), rtol=1e-13)


def test_kept_columns_keep_their_spelling_and_gaps(betahat, fit):
    Path("new.csv").write_text("id,flipper_length_mm,species\n007,200,Adelie\n,201,Adelie\n=A1,202,Adelie\n")
    lines = betahat("predict", "model.json", "new.csv", "--keep", "id").out.splitlines()
    assert [line.split(",")[1] for line in lines] == ["id", "007", "", "'=A1"]


@pytest.mark.parametrize("name", ["out.csv", "out.parquet"])
def test_a_late_failure_leaves_the_old_output(betahat, fit, name):
    Path("late.csv").write_text("flipper_length_mm,species\n200,Emperor\n")
    Path(name).write_text("old")
    before = contents()
    assert "Emperor" in betahat("predict", "model.json", "penguins.csv", "late.csv", "-o", name, status=1).err
    assert contents() == before


@pytest.mark.parametrize(
    "command",
    [
        ["predict", "model.json", "penguins.csv", "-o", "./penguins.csv"],
        ["predict", "model.json", "penguins.csv", "-o", "soft.csv"],
        ["predict", "model.json", "soft.csv", "-o", "penguins.csv"],
        ["predict", "model.json", "penguins.csv", "-o", "hard.csv"],
        ["predict", "model.json", "peng*.csv", "-o", "penguins.csv"],
        ["predict", "model.json", ".", "-o", "penguins.csv"],
        ["predict", "model.json", "penguins.csv", "-o", "model.parquet"],
        ["fit", FORMULA, "penguins.csv", "--save", "soft.txt"],
        ["fit", FORMULA, "penguins.csv", "--report", "soft.txt"],
        ["fit", FORMULA, "penguins.csv", "--by", "sex", "-o", "hard.csv"],
        ["table", FORMULA, "penguins.csv", "-o", "penguins.csv"],
        ["table", "model.json", "-o", "model.json", "--format", "text"],
    ],
)
def test_no_output_overwrites_an_input(betahat, fit, command):
    os.link("penguins.csv", "hard.csv")
    for link, target in {"soft.csv": "penguins.csv", "soft.txt": "penguins.csv", "model.parquet": "model.json"}.items():
        if link in command:
            os.symlink(target, link)
    before = contents()
    assert "would overwrite" in betahat(*command, status=1).err
    assert contents() == before


def test_nor_does_a_redirection(fit):
    command, before = [sys.executable, "-m", "betahat", "predict", "model.json"], contents()
    with open("penguins.csv", "rb") as read, open("penguins.csv", "ab") as appended:
        first = subprocess.run([*command, "-", "-o", "penguins.csv"], stdin=read, stderr=subprocess.PIPE)
        second = subprocess.run([*command, "penguins.csv"], stdout=appended, stderr=subprocess.PIPE)
    assert b"would overwrite standard input" in first.stderr
    assert b"Standard output is sent into the input" in second.stderr
    assert contents() == before


def test_durations_are_written_to_csv_as_seconds(betahat, fit):
    waits = pl.Series([1500, None, 3_600_000]).cast(pl.Duration("ms"))
    pl.DataFrame({"flipper_length_mm": 190, "species": "Adelie", "wait": waits}).write_parquet("new.parquet")
    done = betahat("predict", "model.json", "new.parquet", "--keep", "wait")
    assert pl.read_csv(io.StringIO(done.out))["wait"].to_list() == [1.5, None, 3600]
