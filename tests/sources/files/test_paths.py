"""Lists, globs, folders and standard input."""

import io
import os
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest
from sources.passes import labels, numbers

from betahat.errors import BetahatError, DataError
from betahat.sources import progress
from betahat.sources.dispatch import source_of


def test_globs_and_folders_are_in_natural_order(write, tmp_path):
    for k in (10, 2, 1):
        write(f"x\n{k}\n", f"parts [1]/part.{k}.csv")
    for name in ("_SUCCESS", ".hidden.csv", "README.txt"):
        write("-", f"parts [1]/{name}")
    assert numbers(source := source_of(tmp_path / "parts [1]"), "x") == [1, 2, 10]
    assert "README.txt" in source.notes[0]
    assert numbers(str(tmp_path / "*" / "*.csv"), "x") == [1, 2, 10]


def test_files_may_differ_in_order_width_and_format(write, tmp_path):
    pl.DataFrame({"x": [1], "g": [7]}, schema={"x": pl.Int8, "g": pl.Int16}).write_parquet(tmp_path / "a.parquet")
    pl.DataFrame({"g": [7], "x": [2.5]}).write_ipc(tmp_path / "b.arrow")
    pl.DataFrame({"g": [None], "x": [None]}).write_parquet(tmp_path / "c.parquet")
    paths = [tmp_path / "a.parquet", tmp_path / "b.arrow", tmp_path / "c.parquet", write("g;z;x\n7;0;3,5\n")]
    assert numbers(paths, "x") == [1, 2.5, None, 3.5]


def test_a_file_that_disagrees_is_named(write, tmp_path):
    with pytest.raises(DataError, match=r"no column 'x' in .*b.csv"):
        numbers([write("x\n1\n", "a.csv"), write("y\n1\n", "b.csv")], "x")
    pl.DataFrame({"x": ["a"]}).write_parquet(tmp_path / "b.parquet")
    with pytest.raises(DataError, match=r"a.csv but text values in .*b.parquet"):
        numbers([tmp_path / "a.csv", tmp_path / "b.parquet"], "x")


def test_key_value_folders_are_columns(tmp_path):
    frame = pl.DataFrame({"year": [2020, 2020, 2021], "g": ["a/b", "c", None], "x": [1.0, 2.0, 3.0]})
    frame.to_pandas().to_parquet(root := tmp_path / "outer=1", partition_cols=["year", "g"])
    for data in (root, f"{root}/**/*.parquet"):
        assert source_of(data).names == ["x", "year", "g"]
        assert numbers(data, "year") == [2020, 2020, 2021]
        assert labels(data, "g") == ["a/b", "c", None]


def test_later_passes_see_the_files_as_they_then_are(write, tmp_path, monkeypatch):
    write("x,y\n1,2\n", "a.csv")
    monkeypatch.chdir(tmp_path)
    source = source_of("*.csv")
    monkeypatch.chdir(tmp_path.parent)
    assert numbers(source, "x") == [1]
    write("y;x\n1;2,5\n", "a.csv")
    write("x\n3\n", "b.csv")
    assert numbers(source, "x") == [2.5, 3]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ("absent.csv", "no file 'absent.csv'"),
        ("*.tsv", "No file matches"),
        ("https://example.invalid/a.csv", "URL"),
        (Path("s3://bucket.invalid/a.csv"), "URL"),
        (".", "several formats"),
        ("", "empty"),
        ([], "list of paths"),
    ],
)
def test_paths_that_give_no_data(write, tmp_path, monkeypatch, data, cause):
    write("x", "a.csv"), write("x", "a.parquet")
    monkeypatch.chdir(tmp_path)
    with pytest.raises(BetahatError, match=cause):
        source_of(data)


def test_standard_input_serves_many_passes_and_leaves_nothing(tmp_path):
    script = "from sources.passes import numbers; print(numbers('-', 'x'), numbers('-', 'y'))"
    scratch = os.environ | {"TMPDIR": str(tmp_path), "PYTHONPATH": os.pathsep.join(sys.path)}
    done = subprocess.run([sys.executable, "-c", script], input=b"x,y\n1,2\n", capture_output=True, env=scratch)
    assert (done.stdout.strip(), done.stderr) == (b"[1.0] [2.0]", b"")
    assert not list(tmp_path.glob("betahat-*"))


@pytest.mark.parametrize(("terminal", "quiet", "shown"), [(True, 0, True), (False, 0, False), (True, 600, False)])
def test_only_long_passes_on_a_terminal_show_progress(write, small_blocks, monkeypatch, terminal, quiet, shown):
    screen = io.StringIO()
    screen.isatty = lambda: terminal
    monkeypatch.setattr(sys, "stderr", screen)
    monkeypatch.setattr(progress, "QUIET_SECONDS", quiet)
    monkeypatch.setenv("TERM", "xterm")
    assert numbers(write("x\n" + "1\n" * 200), "x") == [1] * 200
    assert ("200 rows" in screen.getvalue()) == bool(screen.getvalue()) == shown
