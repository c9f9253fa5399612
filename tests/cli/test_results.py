"""Tables of results from `betahat fit`: for one fit, groups, windows and outcomes."""

import csv
import io
import json
from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import betahat as bh

FIT = "fit", "body_mass_g ~ flipper_length_mm", "penguins.csv"


def assert_equal(got, wanted):
    assert_frame_equal(got, wanted.fill_nan(None), check_exact=True, check_dtypes=False)


def test_one_fit(betahat):
    assert "R-squared" in betahat(*FIT, "-o", "out.csv", "--level", 0.9).out
    assert_equal(pl.read_csv("out.csv"), bh.ols(*FIT[1:]).tidy(0.9))
    done = betahat(*FIT, "--results", "augment")
    assert_equal(pl.read_csv(io.StringIO(done.out)).drop("row"), bh.ols(*FIT[1:]).augment())
    assert "Dropped 2 of 344" in done.err


@pytest.mark.parametrize(("name", "read"), [("out.csv", pl.read_csv), ("out.parquet", pl.read_parquet)])
def test_groups(betahat, name, read):
    fits = bh.ols_by(*FIT[1:], by=["species", "year"], vcov="HC1")
    assert betahat(*FIT, "--by", "species,year", "--vcov", "HC1", "-o", name).out == f"{fits}\n"
    assert_equal(read(name), fits.tidy())


@pytest.mark.parametrize("results", ["coef", "se", "glance", "forecast"])
def test_windows_say_where_they_end(betahat, results):
    betahat(*FIT, "--window", 30, "--by", "species", "--min-rows", 10, "--results", results, "-o", "out.parquet")
    wanted = getattr(bh.rolling(*FIT[1:], window=30, by="species", min_rows=10), results)
    wanted, got = wanted() if callable(wanted) else wanted, pl.read_parquet("out.parquet")
    assert got.columns[:2] == ["row", "species"]
    assert_equal(got.select(wanted.columns), wanted)


def test_outcomes(betahat):
    formula = "body_mass_g + bill_depth_mm ~ sex"
    done = betahat("fit", formula, "penguins.csv", "--many", "--results", "coef")
    assert_equal(pl.read_csv(io.StringIO(done.out)), bh.ols_many(formula, "penguins.csv").coef)


def test_no_label_or_header_is_a_live_formula(betahat):
    labels = ["=1+1", "+A1", "-A1", "@SUM(1)", " =1", "\t=1", "-3", "a=b"]
    rows = {"=g": labels * 2, "-x": [0.0] * 8 + [1.0] * 8, "y": [1.0] * 8 + [-1.0] * 8}
    pl.DataFrame(rows).write_parquet("d.parquet")
    done = betahat("fit", "y ~ `-x`", "d.parquet", "--by", "=g", "--results", "coef")
    header, *records = csv.reader(io.StringIO(done.out))
    assert header == ["'=g", "Intercept", "'-x"]
    assert {record[0] for record in records} == {*(f"'{label}" for label in labels[:6]), "-3", "a=b"}
    assert {float(record[2]) for record in records} == {-2}


@pytest.mark.parametrize(
    ("flags", "says"),
    [
        ("--by species --save m.json", "--save is for a single fit"),
        ("--min-rows 5", "needs --window"),
        ("--results forecast", "'tidy'"),
        ("--results tidy --json", "name a file"),
        ("--by species -o out.xlsx", ".csv or .parquet"),
        ("--save a.json --report a.json", "would overwrite the output of --report"),
        ("--save other.csv", "named like a data file"),
        ("--save absent/m.json", "does not exist"),
    ],
)
def test_refusals_write_nothing(betahat, flags, says):
    assert says in betahat(*FIT, *flags.split(), status=1).err
    assert [path.name for path in Path().iterdir()] == ["penguins.csv"]


def test_the_anderson_rubin_set(betahat):
    formula = "body_mass_g ~ sex | flipper_length_mm ~ bill_length_mm"
    expected = bh.ols(formula, "penguins.csv").anderson_rubin(0.9)
    arguments = "fit", formula, "penguins.csv", "--anderson-rubin", "--level", "0.9"
    assert betahat(*arguments).out.endswith(f"\n\n{expected}\n")
    assert json.loads(betahat(*arguments, "--json").out)["anderson_rubin"]["intervals"] == [
        *map(list, expected.intervals)
    ]


def test_steps_in_groups_on_a_subset(betahat):
    formula, where = "body_mass_g ~ csw(flipper_length_mm, sex) | island", "year > 2007"
    flags = (
        "--many",
        "--by",
        "species",
        "--where",
        where,
        "--common-sample",
        "--adjust",
        "holm",
        "--cluster",
        "island^year",
    )
    betahat("fit", formula, "penguins.csv", *flags, "-o", "out.parquet")
    fits = bh.ols_many(formula, "penguins.csv", "species", True, where=where, cluster="island^year")
    assert_frame_equal(pl.read_parquet("out.parquet"), fits.tidy(adjust="holm"))


def test_spatial_errors(betahat):
    flags = (
        "--conley",
        "bill_length_mm,bill_depth_mm",
        "--cutoff-km",
        "200",
        "--kernel",
        "bartlett",
        "-o",
        "out.parquet",
    )
    betahat("fit", "body_mass_g ~ sex", "penguins.csv", *flags)
    vcov = bh.Conley("bill_length_mm", "bill_depth_mm", cutoff_km=200, kernel="bartlett")
    assert_frame_equal(pl.read_parquet("out.parquet"), bh.ols("body_mass_g ~ sex", "penguins.csv", vcov=vcov).tidy())
