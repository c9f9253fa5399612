"""A frame, files, lazy queries and Dask give one fit, however the rows are split."""

import os
import signal
import threading
from itertools import pairwise
from multiprocessing.pool import ThreadPool

import dask
import dask.dataframe as dd
import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pytest
from dask import delayed
from distributed import Client, LocalCluster
from polars.testing import assert_frame_equal
from sources.passes import labels, levels, numbers

import betahat as bh
from betahat.sources.base import Request
from betahat.sources.dispatch import source_of

ROWS = 150
MODELS = {
    "late levels": ("y ~ x * g + flag + day", {}),
    "numbered levels": ("y ~ x + C(year)", {}),
    "transforms": ("y ~ poly(x, 2) + scale(z):g + bs(w, df=4)", {}),
    "weights": ("y ~ center(x) + g", {"weights": "w"}),
    "frequencies": ("y ~ scale(x) + z", {"weights": "n", "weight_kind": "frequency"}),
    "robust": ("y ~ x + g", {"vcov": "HC3"}),
    "clustered": ("y ~ x + z", {"cluster": ["firm", "year"], "weights": "w"}),
    "absorbed": ("y ~ x + z | firm", {"cluster": "firm"}),
    "absorbed twice": ("y ~ x | firm + g^flag", {}),
    "instrumented": ("y ~ w | x ~ z", {"vcov": "HC1"}),
    "serial": ("y ~ x", {"vcov": "DK", "time": "day", "lags": 2}),
}


def panel(seed):
    rng = np.random.default_rng(seed)
    z, firm = rng.normal(size=ROWS), np.append(rng.integers(0, 12, ROWS - 1), 99)  # the last is a singleton
    x = z + rng.normal(size=ROWS)
    columns = {
        "y": np.where(rng.random(ROWS) < 0.05, np.nan, 2 * x + firm / 9 + rng.normal(size=ROWS)),
        "x": x,
        "z": z,
        "w": rng.uniform(1, 3, ROWS) * (rng.random(ROWS) > 0.05),
        "n": rng.integers(1, 4, ROWS),
        "g": [*rng.choice(["m", "z", None], ROWS - 20, p=[0.5, 0.45, 0.05]), *rng.choice(["a", "m"], 20)],
        "firm": firm + 2**60,
        "year": np.sort(rng.integers(7, 13, ROWS))[::-1],
        "flag": rng.random(ROWS) < 0.5,
        "day": np.datetime64("1970-01-01") + rng.integers(0, 30, ROWS),
    }
    return pl.DataFrame(columns).fill_nan(None)


def cut(frame, seed):
    """Split the rows at random, always with an empty piece and one of a single row."""
    ends = sorted([0, 0, 1, *np.random.default_rng(seed).integers(0, ROWS, 3), ROWS])
    return [frame[start:stop] for start, stop in pairwise(ends)]


def as_files(pieces, folder, suffix):
    for k, piece in enumerate(pieces):
        piece = piece[:, ::-1] if k % 2 else piece
        getattr(piece, {"csv": "write_csv", "parquet": "write_parquet", "arrow": "write_ipc"}[suffix])(
            folder / f"{k}.{suffix}"
        )
    return str(folder / f"*.{suffix}")


def as_dask(pieces):
    frames = [piece.to_pandas(date_as_object=True) for piece in pieces]
    with dask.config.set({"dataframe.convert-string": False}):
        return dd.from_delayed([delayed(each) for each in frames], meta=frames[-1].head(0), verify_meta=False)


def assert_same(fit, expected):
    assert list(fit.coef) == list(expected.coef)
    assert fit.nobs == expected.nobs
    for name in ("coef", "se"):
        np.testing.assert_allclose(np.asarray(getattr(fit, name)), np.asarray(getattr(expected, name)), rtol=1e-12)
    np.testing.assert_allclose(fit.residuals, expected.residuals, rtol=0, atol=1e-11)


@pytest.mark.parametrize("door", ["csv", "parquet", "arrow", "lazy", "duckdb", "dask"])
@pytest.mark.parametrize(("seed", "model"), list(enumerate(MODELS)))
def test_every_door_gives_the_frames_fit(tmp_path, small_blocks, monkeypatch, door, seed, model):
    monkeypatch.setattr("betahat.sources.files.delimited.BLOCK_BYTES", 4000)
    formula, options = MODELS[model]
    pieces = cut(frame := panel(seed), seed)
    makers = {
        "lazy": frame.lazy,
        "duckdb": lambda: duckdb.from_arrow(frame.to_arrow()),
        "dask": lambda: as_dask(pieces),
    }
    data = makers[door]() if door in makers else as_files(pieces, tmp_path, door)
    assert_same(bh.ols(formula, data, **options), bh.ols(formula, frame, **options))


def test_effects_from_a_csv_file_are_labelled_as_the_frames_are(write):
    frame, formula = panel(0).with_columns(half=pl.col("n") / 2), "y ~ x | firm[z] + half^g"
    found, expected = (bh.ols(formula, data).fixed_effects() for data in (write(frame.write_csv()), frame))
    for name in expected:
        assert_frame_equal(found[name], expected[name], rel_tol=1e-10, abs_tol=1e-12)


def test_a_fit_starts_again_when_late_rows_make_a_column_text(write, small_blocks):
    frame = pl.DataFrame({"g": ["true", "false"] * 20 + ["maybe"] * 5, "y": np.arange(45.0) % 7})
    assert_same(bh.ols("y ~ g", write(frame.write_csv())), bh.ols("y ~ g", frame))


def test_a_changed_file_is_refused_by_later_passes(write):
    fit = bh.ols("y ~ x", write("y,x\n1,1\n2,3\n4,4\n"))
    write("y,x\n1,1\n2,3\n5,4\n")
    with pytest.raises(bh.BetahatError, match="changed"):
        np.asarray(fit.residuals)


def test_dask_categories_known_and_unknown():
    frame = dd.from_pandas(pd.DataFrame({"g": ["m", "z", "a", None], "k": [10, 9, 9, 2]}), npartitions=2)
    unknown = frame.astype("category")
    assert labels(unknown, "g") == ["m", "z", "a", None]
    assert levels(unknown, "g") == ["a", "m", "z"]
    assert levels(unknown, "k") == ["2", "9", "10"]
    declared = frame.astype({"g": pd.CategoricalDtype(["z", "m", "a"])})
    assert levels(declared, "g") == levels(declared.assign(g=declared.g.cat.as_unknown()), "g") == ["z", "m", "a"]


def test_dask_objects_are_typed_by_all_their_values():
    pieces = [pd.DataFrame({"x": pd.Series(values, dtype=object)}) for values in ([None], [1, 2], [2.5])]
    with dask.config.set({"dataframe.convert-string": False}):
        assert numbers(dd.from_delayed(list(map(delayed, pieces)), meta=pieces[0]), "x") == [None, 1, 2, 2.5]


@pytest.fixture(scope="module")
def cluster():
    with LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as cluster:
        yield cluster


def test_a_scheduler_reads_the_files(cluster, tmp_path):
    frame, (formula, options) = panel(0), MODELS["absorbed"]
    for suffix in ("csv", "parquet"):
        files = bh.File(as_files(cut(frame, 0), tmp_path, suffix), scheduler=cluster.scheduler_address)
        assert_same(bh.ols(formula, files, **options), bh.ols(formula, frame, **options))
    assert os.getpid() not in source_of(files).open(Request()).map(lambda batch: os.getpid())


def test_one_piece_is_read_by_the_client(cluster, write):
    file = bh.File(write("x\n1\n2\n"), scheduler=cluster.scheduler_address)
    assert list(source_of(file).open(Request()).map(lambda batch: os.getpid())) == [os.getpid()]


@pytest.mark.parametrize("seed", range(4))
def test_a_large_csv_file_is_shared_among_the_workers(cluster, write, monkeypatch, seed):
    monkeypatch.setattr("betahat.sources.files.delimited.BLOCK_BYTES", 60)
    rng, end = np.random.default_rng(seed), ["\n", "\r\n"][seed % 2]
    labels = rng.choice(["a", '"b\n1,2,c"', '"' + "long\n" * 40 + '"', "é"], 200)
    rows = [
        f"{x:.2f},{y:.2f},{g}" + end * (1 + (rng.random() < 0.03))
        for x, y, g in zip(*rng.random((2, 200)), labels, strict=True)
    ]
    text, options = "\ufeffA title" + 2 * end + "x,y,g" + end + "".join(rows), {"skip_footer": seed // 2}
    path = write(text + "Source: us" if seed // 2 else text.rstrip())
    there = bh.File(path, scheduler=cluster.scheduler_address, **options)
    found, expected = bh.ols("y ~ x + g", there), bh.ols("y ~ x + g", bh.File(path, **options))

    assert_same(found, expected)
    assert (found.nobs, found.notes) == (200, expected.notes)
    assert os.getpid() not in source_of(there).open(Request()).map(lambda batch: os.getpid())
    write(text + "1,?,a" + end + "".join(rows))
    with pytest.raises(bh.BetahatError, match=f"on line {text.count(chr(10)) + 1:,} "):
        bh.ols("y ~ x", there)


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_a_total_of_all_the_pieces_is_refused(cluster, tmp_path, monkeypatch, suffix):
    monkeypatch.setattr("betahat.sources.files.delimited.BLOCK_BYTES", 96)
    monkeypatch.setattr("betahat.sources.files.columnar._PIECE_ROWS", 100)
    frame, path = pl.DataFrame(np.random.default_rng(0).random((400, 2)).round(3), ["x", "y"]), tmp_path / f"a.{suffix}"
    whole = pl.concat([frame, frame.sum()])
    whole.write_csv(path) if suffix == "csv" else whole.to_pandas().to_parquet(path, row_group_size=50)
    with pytest.raises(bh.BetahatError, match="Row 401 .* sum of other rows.*" + "skip_footer=1" * (suffix == "csv")):
        bh.ols("y ~ x", bh.File(path, scheduler=cluster.scheduler_address))


def staggered_panel():
    rng = np.random.default_rng(0)
    unit, year = np.indices((24, 6)).reshape(2, -1)
    z, e, u = rng.normal(size=(3, len(unit)))
    columns = {"unit": unit, "year": year + 2000, "cohort": np.array([0, 2002, 2004])[unit % 3], "z": z, "x": z + e}
    columns |= {"y": z + e + u, "g": rng.choice(["a", "b", "c"], len(unit)), "lat": unit / 2, "lon": unit % 5}
    return pl.DataFrame(columns)[rng.permutation(len(unit))]


def results_of_every_feature(data):
    plain = bh.ols("y ~ x * g + z", data, where="year > 2000 & unit != 3")
    trends = bh.ols("y ~ i(g, x) | unit[year] + year", data, cluster="unit")
    instrumented = bh.ols("y ~ 1 | x ~ z", data, vcov=bh.Conley("lat", "lon", cutoff_km=120, kernel="bartlett"))
    drawn = trends.bootstrap("g[a]:x = 1", 99)
    tidied = [
        trends,
        instrumented,
        bh.ols("d(y) ~ l(x, 0:1) + f(z)", data, time="year", panel="unit"),
        bh.ols_by("y ~ x | year", data, by="g", cluster="unit"),
        bh.ols_many("y ~ x + sw0(z) | sw0(unit)", data),
        bh.event_study("y ~ x | unit + year", data, cohort="cohort", time="year"),
        plain.cross_validate(4),
        plain.select(criterion="cv", folds=4),
    ]
    tables = [
        *(each.tidy() for each in tidied),
        trends.cluster_influence(),
        plain.means("g"),
        plain.compare("g"),
        plain.slopes("x", by="year"),
        plain.design_matrix(),
        pl.DataFrame({"bootstrap": [drawn.p_value, *np.ravel(drawn.intervals)]}),
        pl.DataFrame({"anderson_rubin": np.ravel(instrumented.anderson_rubin().intervals)}),
        pl.DataFrame({"table": [bh.table([plain, trends], statistics=["mean_y", "clusters"]).render()]}),
    ]
    return [each if isinstance(each, pl.DataFrame) else pl.from_pandas(each) for each in tables]


@pytest.mark.parametrize("door", ["frame", "files"])
def test_every_feature_gives_the_frames_result_on_a_cluster(cluster, tmp_path, door):
    frame = staggered_panel()
    if door == "frame":
        data = dd.from_pandas(frame.to_pandas(), npartitions=2)
    else:
        data = bh.File(as_files([frame[:50], frame[50:]], tmp_path, "parquet"), scheduler=cluster.scheduler_address)
    expected = results_of_every_feature(frame)
    # Dask waits without limit for a result. The pool's thread is a daemon, so it can be left behind.
    with Client(cluster, timeout=60, set_as_default=door == "frame"), ThreadPool(1) as pool:
        found = pool.apply_async(results_of_every_feature, [data]).get(timeout=300)
    for table, same in zip(found, expected, strict=True):
        assert_frame_equal(table, same, check_dtypes=False, rel_tol=1e-10, abs_tol=1e-12)


def test_workers_send_back_their_notes_and_refusals(cluster, write):
    paths = [write("x,y\n1,2\n", "a.csv"), write("x,y\n\n2.5,?\n3,4\n", "b.csv")]
    source = source_of(bh.File(paths, scheduler=cluster.scheduler_address))
    assert numbers(source, "x") == [1, 2.5, 3]
    assert "b.csv: skipped 1 line" in source.notes[0]
    with pytest.raises(bh.BetahatError, match=r"'\?', on line 3"):
        numbers(source, "y")


@pytest.mark.parametrize("address", ["tcp://127.0.0.1:port", 8786])
def test_an_address_that_is_none_is_refused_and_leaves_no_client_open(write, address):
    def loops():
        return {each for each in threading.enumerate() if each.name == "IO loop"}

    before = loops()
    with pytest.raises(bh.BetahatError, match="scheduler") as kept:  # which keeps the client from being collected
        numbers(bh.File(write("x\n1\n"), scheduler=address), "x")
    assert kept.value.__cause__ and loops() <= before


def test_a_worker_killed_in_mid_fit_changes_nothing(cluster, tmp_path):
    marker, client_process = tmp_path / "killed", os.getpid()

    def die_once(partition, partition_info=None):
        if partition_info["number"] == 5 and os.getpid() != client_process and not marker.exists():
            marker.touch()
            os.kill(os.getpid(), getattr(signal, "SIGKILL", signal.SIGTERM))
        return partition

    frame, (formula, options) = panel(1).to_pandas(), MODELS["absorbed"]
    with Client(cluster):
        data = dd.from_pandas(frame, npartitions=8).map_partitions(die_once, meta=frame.head(0))
        assert_same(bh.ols(formula, data, **options), bh.ols(formula, frame, **options))
    assert marker.exists()
    cluster.wait_for_workers(2, timeout=120)  # Dask waits without limit to close a worker that is still starting
