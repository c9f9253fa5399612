"""Compression, JSON lines, the folders of other programs, and files that change."""

import errno
import gc
import gzip
import io
import json
import os
import shutil
import sys
import tempfile
import zipfile

import numpy as np
import pandas as pd
import pyarrow as pa
import pyreadstat
import pytest
from sources.passes import labels, numbers

import betahat as bh
from betahat.errors import DataError
from betahat.sources.base import Request
from betahat.sources.dispatch import source_of

FRAME = pd.DataFrame(np.random.default_rng(0).normal(size=(40, 2)).round(6), columns=["x", "y"])
WRITERS = {
    "csv": lambda path: FRAME.to_csv(path, index=False),
    "jsonl": lambda path: FRAME.to_json(path, orient="records", lines=True),
    "dta": lambda path: FRAME.to_stata(path, version=118),
    "sav": lambda path: pyreadstat.write_sav(FRAME, str(path)),
    "parquet": FRAME.to_parquet,
    "xlsx": FRAME.to_excel,
}


def zipped(members):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


@pytest.mark.parametrize("named", [True, False])
@pytest.mark.parametrize("packing", ["gz", "zst", "zip"])
@pytest.mark.parametrize("format", WRITERS)
def test_any_format_in_any_compression(write, tmp_path, format, packing, named):
    WRITERS[format](plain := tmp_path / f"plain.{format}")
    pack = {
        "gz": gzip.compress,
        "zst": lambda content: pa.compress(content, "zstd", asbytes=True),
        "zip": lambda content: zipped({f"a.{format}": content, f"__MACOSX/._a.{format}": "-", "README": "-"}),
    }[packing]
    path = write(content := pack(plain.read_bytes()), f"a.{format}.{packing}" if named else "a")
    assert numbers(path, "x") == FRAME.x.tolist()
    with pytest.raises(DataError, match="Cannot read"):
        numbers(write(content[: len(content) // 2], path.name), "x")


def test_an_unpacked_copy_goes_with_its_source(tmp_path, monkeypatch):
    FRAME.to_stata(path := tmp_path / "a.dta.gz")
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    source = source_of(path)
    assert numbers(source, "x") == numbers(source, "x") == FRAME.x.tolist()
    del source
    gc.collect()
    assert list(tmp_path.iterdir()) == [path]


def test_a_zip_of_several_tables_is_refused(write):
    with pytest.raises(DataError, match=r"'a.csv', 'b.csv'.*Unpack"):
        source_of(write(zipped({"a.csv": "x\n1", "b.csv": "x\n2"}), "all.zip"))


@pytest.mark.parametrize("missing", [None, float("nan")])
def test_json_lines_with_anything_in_other_columns(write, monkeypatch, missing):
    monkeypatch.setattr("betahat.sources.files.json_lines.BLOCK_BYTES", 500)
    rng, others = np.random.default_rng(0), [1, "a\n", [1, {"b": 2}], {"c": []}, None, True, 10**30]
    values = [*rng.normal(size=50).tolist(), missing]
    rows = [{"x": x, "other": others[rng.integers(len(others))]} for x in values] + [{"late": "a"}]
    path = write("\n".join(map(json.dumps, rows)) + "\n\n", "a.jsonl")
    assert numbers(path, "x") == [*values[:-1], None, None]
    assert labels(path, "late") == [None] * 51 + ["a"]


@pytest.mark.parametrize("text", ['{"x": 1}\n{"x":', '[{"x": 1}]', '{"x": {"0": 1}}', '{\n"x": [1]\n}', '{"x": 1}\n3'])
def test_json_that_is_not_rows_is_refused(write, text):
    with pytest.raises(DataError, match=r"Line \d .* not one row"):
        numbers(write(text, "a.json"), "x")


@pytest.mark.parametrize(
    ("log", "call"),
    [("_delta_log/0.json", "scan_delta"), ("metadata/v1.metadata.json", "scan_iceberg"), (".hoodie/a", "hudi")],
)
@pytest.mark.parametrize("name", ["t", "t/data", "t/**/*.parquet", "."])
def test_a_table_with_a_log_is_not_read_as_its_files(write, tmp_path, log, call, name):
    write("{}", f"t/{log}")
    path = write(FRAME.to_parquet(), "t/data/old.parquet")
    with pytest.raises(DataError, match=call):
        source_of(tmp_path / name)
    assert len(numbers(path, "x")) == 40


def test_each_file_counts_once_and_scratch_folders_not_at_all(write, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for x, name in enumerate(["t/a/b/1.csv", "t/c.csv/part.csv", "t/_temporary/0/1.csv", "t/a/_staging/1.csv"]):
        write(f"x\n{x}\n", name)
    os.symlink("a", "t/latest")
    os.symlink("..", "t/a/up")
    for data in ("t", ["t", "t/a/b/*.csv"]):
        assert numbers(data, "x") == [0, 1]
    os.remove("t/a/up")
    for data in ("t/**/*.csv", "t/**/**/*.csv", "t/**"):
        assert numbers(data, "x") == [0, 1]
    assert numbers("t/*.csv", "x") == [1]
    assert numbers("t/*/_staging/*.csv", "x") == numbers("t/a/_staging", "x") == [3]


def test_a_compressed_copy_beside_its_original_is_refused(write, tmp_path):
    paths = [write("x\n1\n", "a.csv"), write(gzip.compress(b"x\n1\n"), "a.csv.gz")]
    with pytest.raises(DataError, match="count twice"):
        source_of(tmp_path)
    assert numbers(paths, "x") == [1, 1]


def test_na_in_a_folder_name_is_a_label_unless_the_others_are_numbers(write, tmp_path):
    for folder in ("g=Asia/k=1", "g=NA/k=NA", "g=__HIVE_DEFAULT_PARTITION__/k=3"):
        write("x\n1\n", f"{folder}/a.csv")
    assert labels(tmp_path, "g") == ["Asia", "NA", None]
    assert numbers(tmp_path, "k") == [1, None, 3]


@pytest.mark.parametrize("during", [False, True])
@pytest.mark.parametrize("format", WRITERS)
def test_a_file_replaced_within_a_call_is_refused(tmp_path, small_blocks, format, during):
    WRITERS[format](path := tmp_path / f"a.{format}")
    shutil.copy(path, new := tmp_path / "new")
    parts = iter(source_of(path).open(Request((("x", "float"),))).parts())
    first = [next(parts)] if during else []
    new.replace(path)
    with pytest.raises(DataError, match="changed while"):
        [load() for load in (*first, *parts)]


@pytest.mark.parametrize("format", ["csv", "parquet"])
def test_a_file_replaced_after_a_fit_is_refused(tmp_path, format):
    WRITERS[format](path := tmp_path / f"a.{format}")
    fit = bh.ols("y ~ x", path)
    getattr(FRAME.rename(columns={"x": "y", "y": "x"}), f"to_{format}")(path, index=False)
    with pytest.raises(DataError, match="changed"):
        fit.with_vcov("HC3")


def test_a_full_disk_under_standard_input_leaves_nothing_and_no_half_table(tmp_path, monkeypatch):
    def fill(stream, file):
        file.write(stream.readline())
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"x\n1\n2\n")))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with monkeypatch.context() as full:
        full.setattr(shutil, "copyfileobj", fill)
        with pytest.raises(DataError, match=r"standard input.*No space.*TMPDIR"):
            source_of("-")
    assert not list(tmp_path.iterdir())
    with pytest.raises(DataError, match="Pipe it in again"):
        source_of("-")
