"""Parquet, Arrow, workbooks, and the files of statistical packages."""

import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import date, datetime

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyreadstat
import pytest
import xlsxwriter
from sources.passes import labels, levels, numbers

from betahat.errors import DataError
from betahat.sources.base import Request
from betahat.sources.dispatch import source_of
from betahat.sources.files.options import File

FRAME = pl.DataFrame({"x": np.arange(100) / 4, "unused": [[1]] * 100, "g": ["a", "b", None, "c"] * 25})
WRITERS = {
    "groups.parquet": lambda frame, path: frame.write_parquet(path, row_group_size=7),
    "giant.parquet": pl.DataFrame.write_parquet,
    "file.arrow": pl.DataFrame.write_ipc,
    "stream.arrows": pl.DataFrame.write_ipc_stream,
    "no extension": pl.DataFrame.write_parquet,
}


@pytest.mark.parametrize("name", WRITERS)
class TestColumnar:
    @pytest.mark.parametrize("frame", [FRAME, FRAME.clear()])
    def test_rows_come_in_order_in_bounded_batches(self, tmp_path, small_blocks, name, frame):
        WRITERS[name](frame, path := tmp_path / name)
        assert numbers(path, "x") == frame["x"].to_list()
        assert labels(path, "g") == frame["g"].to_list()
        sizes = list(source_of(path).open(Request()).map(lambda batch: batch.rows))
        assert max(sizes) <= 32
        assert sum(sizes) == frame.height

    def test_a_truncated_file_is_named(self, tmp_path, name):
        WRITERS[name](FRAME, path := tmp_path / name)
        path.write_bytes(path.read_bytes()[:-200])
        with pytest.raises(DataError, match=f"{name}: it is truncated"):
            labels(path, "g")

    def test_an_enum_keeps_its_order(self, tmp_path, name):
        WRITERS[name](pl.DataFrame({"g": ["hi", "lo"]}, schema={"g": pl.Enum(["lo", "hi"])}), tmp_path / name)
        assert levels(tmp_path / name, "g") == ["lo", "hi"]


def test_damage_inside_a_parquet_file_is_named(tmp_path):
    FRAME.write_parquet(path := tmp_path / "data.parquet")
    path.write_bytes(b"PAR1" + bytes(100) + path.read_bytes()[104:])
    with pytest.raises(DataError, match=r"data.parquet: it is truncated, damaged"):
        numbers(path, "x")


def test_damaged_text_in_a_parquet_file_is_named(tmp_path):
    pl.DataFrame({"g": ["north"]}).write_parquet(path := tmp_path / "data.parquet", compression="uncompressed")
    path.write_bytes(path.read_bytes().replace(b"north", b"no\xffth"))
    with pytest.raises(DataError, match="damaged"):
        labels(path, "g")


@pytest.mark.parametrize("method", ["to_parquet", "to_feather"])
def test_a_pandas_categorical_keeps_its_order(tmp_path, method):
    frame = pd.DataFrame({"g": pd.Categorical(["hi", "mid", "lo"], ["lo", "mid", "hi"])}, index=[5, 3, 9])
    getattr(frame, method)(tmp_path / "data")
    assert levels(tmp_path / "data", "g") == ["lo", "mid", "hi"]
    assert source_of(tmp_path / "data").names == ["g"]


def test_missing_codes_apply_to_typed_columns(tmp_path):
    FRAME.write_parquet(path := tmp_path / "data.parquet")
    assert numbers(File(path, missing=0.25), "x")[:3] == [0, None, 0.5]
    assert labels(File(path, missing="a"), "g")[:2] == [None, "b"]


@pytest.mark.parametrize("lazy", [pl.DataFrame.lazy, lambda frame: duckdb.from_arrow(frame.to_arrow())])
@pytest.mark.parametrize("frame", [FRAME, FRAME.clear()])
def test_queries_stream_again_for_each_pass(small_blocks, lazy, frame):
    source = source_of(lazy(frame.rename({"x": 'the "x".*'})))
    assert numbers(source, 'the "x".*') == frame["x"].to_list()
    assert labels(source, "g") == frame["g"].to_list()
    assert max(source.open(Request(labels=("g",))).map(lambda batch: batch.rows)) <= 32


def test_a_duckdb_enum_keeps_its_order():
    assert levels(duckdb.sql("select unnest(['hi', 'lo'])::enum('lo', 'hi') as g"), "g") == ["lo", "hi"]


@pytest.mark.parametrize(
    "query", [pl.LazyFrame({"x": ["a"]}).cast(pl.Float64), duckdb.sql("select unnest(['a'])::double as x")]
)
def test_a_failing_query_is_a_refusal(query):
    with pytest.raises(DataError, match="query"):
        numbers(query, "x")


def test_a_duckdb_connection_serves_threads_and_outlives_a_failed_pass(small_blocks):
    connection = duckdb.connect()
    relation = connection.sql("select range as x from range(3000)")
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(numbers, [relation] * 3, "xxx")) == [list(range(3000))] * 3
    endless = connection.sql("select range as x from range(1000000000)")
    with pytest.raises(ZeroDivisionError) as kept:
        source_of(endless).open(Request()).reduce(lambda batch: 1 / 0)
    assert kept.traceback
    assert connection.sql("select 1").fetchall() == [(1,)]


@pytest.fixture
def workbook(tmp_path):
    def workbook(**sheets):
        with xlsxwriter.Workbook(path := tmp_path / "book.xlsx", {"default_date_format": "dd/mm/yy"}) as book:
            for name, rows in sheets.items():
                sheet = book.add_worksheet(name)
                for place, row in enumerate(rows):
                    sheet.write_row(place, 0, row)
        return path

    return workbook


def test_a_sheet_as_people_keep_it(workbook):
    small = 1.23456789012345e-12
    rows = [
        [],
        [None, "RowScan"],
        [None, "X ", "mixed", "id", "day", "at", "paid", "country", 2020],
        [None, small, small, "007", date(1970, 1, 3), datetime(1970, 1, 1, 0, 1, 5, 500_000), True, "NA", 4],
        [],
        [None, ".", "2.5", 7, date(1970, 2, 1), datetime(1970, 1, 2), False, "US ", 6],
    ]
    source = source_of(workbook(data=rows))
    assert numbers(source, "x") == [small, None]
    assert numbers(source, "mixed") == [small, 2.5]
    assert labels(source, "id") == ["007", "7"]
    assert numbers(source, "day") == [2, 31]
    assert numbers(source, "at") == [65.5, 86_400]
    assert numbers(source, "paid") == [1, 0]
    assert labels(source, "country") == ["NA", "US"]
    assert labels(source, "2020") == [4, 6]
    assert "2 line(s) above" in source.notes[0]
    assert "1 line(s) with nothing" in source.notes[1]


def test_the_decimal_mark_applies_only_to_text_cells(workbook):
    path = workbook(data=[["x"], [1.234], ["1.234,5"]])
    assert numbers(File(path, decimal=","), "x") == [1.234, 1234.5]
    with pytest.raises(DataError, match="not a number"):
        numbers(path, "x")


def test_sheets_are_chosen_by_name(workbook):
    path = workbook(notes=[["Read me"]], data=[["x"], [1]])
    assert numbers(File(path, sheet="data"), "x") == [1]
    with pytest.raises(DataError, match="sheet='data'"):
        numbers(path, "x")
    with pytest.raises(DataError, match=r"no sheet 'dta'.*'data'"):
        numbers(File(path, sheet="dta"), "x")


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ([["g", "x"], ["a", 1], ["b", 2], ["Total", 3]], "skip_footer=1"),
        ([["x"], [1], [], [2], ["?"]], "'\\?', on row 5"),
        ([], "is empty"),
    ],
)
def test_refusals_of_sheets(workbook, rows, cause):
    with pytest.raises(DataError, match=cause):
        numbers(workbook(data=rows), "x")


@pytest.mark.parametrize("name", ["a.xlsx", "a.dta", "a.sav", "a.sas7bdat", "a.xpt", "a.parquet", "a.arrow", "a.zip"])
def test_a_file_that_is_not_what_its_name_says(write, name):
    with pytest.raises(DataError, match=f"Cannot read .*{name}"):
        numbers(write("x,y\n1,2\n" * 200, name), "x")


@pytest.mark.parametrize(
    ("name", "gap", "missing"),
    [("a.dta", "a", {"missing_user_values": {"x": ["a"]}}), ("a.sav", -9.0, {"missing_ranges": {"x": [-9.0]}})],
)
def test_value_labels_are_levels_and_missing_codes_are_gaps(tmp_path, name, gap, missing):
    frame = pd.DataFrame({"x": [1.5, gap, 2.5], "g": [3, 1, 2], "age": [20, 99, 30], "s": ["a", "", "b"]})
    frame["day"] = date(1970, 1, 5)
    named = {"g": {1: "low", 2: "high", 3: "high", 4: "unused"}, "age": {99: "99 or more"}}
    writer = pyreadstat.write_dta if name == "a.dta" else pyreadstat.write_sav
    writer(frame, path := tmp_path / name, variable_value_labels=named, **missing)
    source = source_of(path)
    assert numbers(source, "x") == [1.5, None, 2.5]
    assert levels(source, "g") == ["low", "high (2)", "high (3)"]
    assert numbers(source, "age") == [20, 99, 30]
    assert labels(source, "s") == ["a", None, "b"]
    assert numbers(source, "day") == [4] * 3
    assert "99 or more" in source.notes[1]
    assert numbers(File(path, value_labels=False), "g") == [3, 1, 2]


def test_stata_floats_are_known_to_be_short(tmp_path):
    pd.DataFrame({"x": np.float32([0.1, 0.2])}).to_stata(tmp_path / "a.dta")
    assert source_of(tmp_path / "a.dta").kind("x") == "float32"


@pytest.mark.parametrize(("name", "writer"), [("a.xpt", pyreadstat.write_xport), ("a.por", pyreadstat.write_por)])
def test_the_transport_files_of_sas_and_spss(tmp_path, name, writer):
    writer(pd.DataFrame({"X": [1.5, None, 3], "G": ["a", "b", ""]}), tmp_path / name)
    assert numbers(tmp_path / name, "x") == [1.5, None, 3]
    assert labels(tmp_path / name, "g") == ["a", "b", None]


def test_a_missing_extra_is_named(write, monkeypatch):
    monkeypatch.setitem(sys.modules, "fastexcel", None)
    with pytest.raises(ImportError, match=r"pip install .*\[excel\]"):
        source_of(write("x", "a.xlsx"))
