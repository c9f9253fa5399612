"""What lies in a file beside the model's columns and rows."""

import gzip
import sys
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pytest

import betahat as bh


@pytest.fixture(params=range(2))
def frame(request):
    rng = np.random.default_rng(request.param)
    numbers = {"x": rng.uniform(1, 9, 40).round(2), "y": rng.uniform(10, 90, 40).round(1)}
    return pd.DataFrame({"name": [f"n{k}" for k in range(40)], **numbers, "g": rng.choice(["a", "b"], 40)})


def assert_reads(frame, path, formula="y ~ x", **options):
    assert bh.ols(formula, bh.File(path, **options)).coef == bh.ols(formula, frame).coef


@pytest.mark.parametrize("stray", [b"M\xfcller", b"\x81\xff\x90", b"\xc3"])
@pytest.mark.parametrize("where", [b"n17", b"name"])
@pytest.mark.parametrize("layout", ["plain", "quoted", "spaces", "lines"])
def test_undecodable_bytes_matter_only_in_a_used_column(frame, tmp_path, stray, where, layout):
    text = {
        "plain": frame.to_csv(index=False),
        "quoted": frame.to_csv(index=False, quoting=2),
        "spaces": frame.to_csv(index=False, sep=" "),
        "lines": frame.to_json(orient="records", lines=True),
    }[layout]
    path = tmp_path / ("a.jsonl" if layout == "lines" else "a.csv")
    path.write_bytes(text.encode().replace(where, stray))
    assert_reads(frame, path, "y ~ x + g")
    for formula in ("y ~ .", "y ~ name"):
        with pytest.raises(bh.BetahatError, match=r"not UTF-8.*encoding="):
            bh.ols(formula, path)


def test_a_valid_file_may_hold_the_replacement_character(frame, tmp_path):
    (frame := frame.replace({"g": {"a": "\ufffd"}})).to_csv(tmp_path / "a.csv", index=False)
    assert_reads(frame, tmp_path / "a.csv", "y ~ g")


@pytest.mark.parametrize("layout", ["plain", "titled", "padded", "workbook"])
def test_a_second_table_headed_by_any_years_is_refused(frame, tmp_path, layout):
    second = frame[:5].set_axis(["item", 2020, 2005, "note"], axis=1)
    between = {"titled": "\nTable 2\n", "padded": ",,,\nTable 2,,,\n"}.get(layout, "\n")
    if layout == "workbook":
        with pd.ExcelWriter(path := tmp_path / "a.xlsx") as book:
            frame.to_excel(book, index=False)
            second.to_excel(book, index=False, startrow=len(frame) + 3)
    else:
        (path := tmp_path / "a.csv").write_text(frame.to_csv(index=False) + between + second.to_csv(index=False))
    footer = 6 + ("Table" in between)
    with pytest.raises(bh.BetahatError, match=rf"skip_footer={footer}\)"):
        bh.ols("y ~ x", path)
    assert_reads(frame, path, skip_footer=footer)


@pytest.mark.parametrize("step", [1, 10])
def test_years_among_the_data_are_no_heading(frame, tmp_path, step):
    frame = frame.assign(x=1950 + frame.x.astype(int), y=1960 + frame.y.astype(int))
    header, *lines = frame.to_csv(index=False).splitlines(keepends=True)
    (path := tmp_path / "a.csv").write_text(header + "".join("\n" * (k % step == 0) + x for k, x in enumerate(lines)))
    assert_reads(frame, path)


@pytest.mark.parametrize("labels", [["Mean", "SD"], ["N", "Average", "Std. dev.", "Min", "Max"], None])
def test_statistics_under_the_data_are_refused(frame, tmp_path, labels):
    rows = frame.describe() if labels is None else frame.describe()[: len(labels)].set_axis(labels)
    (path := tmp_path / "a.csv").write_text(frame.to_csv(index=False) + rows.assign(g="").to_csv(header=False))
    with pytest.raises(bh.BetahatError, match=rf"skip_footer={len(rows)}\)"):
        bh.ols("y ~ x", path)
    assert_reads(frame, path, skip_footer=len(rows))


@pytest.mark.parametrize("labels", [["Mittelwert"], ["Moyenne", "Écart-type"], [""]])
def test_a_row_of_means_is_known_by_its_values(frame, tmp_path, labels):
    frame.loc[3, "x"] = np.nan
    rows = frame.describe()[1 : 1 + len(labels)].set_axis(labels).round(3)
    (path := tmp_path / "a.csv").write_text(frame.to_csv(index=False) + rows.assign(g="").to_csv(header=False), "utf-8")
    with pytest.raises(bh.BetahatError, match=rf"mean of other rows.*skip_footer={len(rows)}\)"):
        bh.ols("y ~ x", path)
    assert_reads(frame, path, skip_footer=len(rows))


def test_a_mean_is_found_above_many_other_statistics(frame, tmp_path):
    rows = frame.describe(np.arange(1, 20) / 20)[1:].round(4).rename(lambda label: f"{label} (all)")
    (path := tmp_path / "a.csv").write_text(frame.to_csv(index=False) + rows.assign(g="").to_csv(header=False))
    with pytest.raises(bh.BetahatError, match=rf"mean of other rows.*skip_footer={len(rows)}\)"):
        bh.ols("y ~ x", path)


@pytest.mark.parametrize("suffix", ["parquet", "feather", "jsonl", "dta"])
@pytest.mark.parametrize("place", [0, 17, 40])
def test_totals_are_refused_in_every_format(frame, tmp_path, monkeypatch, suffix, place):
    monkeypatch.setattr("betahat.sources.files.batches.batch_rows", lambda _: 16)
    total = pd.DataFrame({"name": ["all"], "x": frame.x.sum().round(2), "y": frame.y.sum().round(1), "g": "a"})
    whole, path = pd.concat([frame[:place], total, frame[place:]], ignore_index=True), tmp_path / f"a.{suffix}"
    writers = {"parquet": whole.to_parquet, "feather": whole.to_feather, "dta": whole.to_stata}
    writers.get(suffix, partial(whole.to_json, orient="records", lines=True))(path)
    with pytest.raises(bh.BetahatError, match=f"Row {place + 1} of .* sum of other rows.*keep_totals"):
        bh.ols("y ~ x", path)
    fit = bh.ols("y ~ x", bh.File(path, keep_totals=True), where="name != 'all'")
    assert dict(fit.coef) == pytest.approx(dict(bh.ols("y ~ x", frame).coef), rel=1e-13)
    with pytest.raises(bh.BetahatError, match="no lines to skip"):
        bh.ols("y ~ x", bh.File(path, skip_footer=1))


@pytest.mark.skipif(sys.platform != "linux", reason="other systems allow only text in names")
@pytest.mark.parametrize("suffix", ["parquet", "feather", "csv"])
def test_a_files_name_need_not_be_text(frame, tmp_path, suffix):
    getattr(frame, f"to_{suffix}")(tmp_path / "a")
    assert_reads(frame, (tmp_path / "a").rename(tmp_path / f"caf\udce9.{suffix}"))


def test_advice_on_one_files_footer_says_that_it_would_cut_the_others(frame, tmp_path):
    frame.to_csv(tmp_path / "1.csv", index=False)
    (tmp_path / "2.csv").write_text(frame.to_csv(index=False) + f"All,{frame.x.sum():.2f},{frame.y.sum():.1f},\n")
    with pytest.raises(bh.BetahatError, match=r"skip_footer=1\) if every file"):
        bh.ols("y ~ x", tmp_path)
    with pytest.raises(bh.BetahatError, match=r"skip_footer=1\);"):
        bh.ols("y ~ x", tmp_path / "2.csv")


def test_a_surveys_questions_are_no_levels(frame, tmp_path):
    frame = frame.assign(agrees=np.where(frame.y > 50, "yes", "no"))[["g", "agrees"]]
    under = pd.DataFrame({"g": ["Your group?", '{"ImportId":"QID1"}'], "agrees": ["Do you?", '{"ImportId":"QID2"}']})
    pd.concat([under, frame]).to_csv(path := tmp_path / "a.csv", index=False)
    with pytest.raises(bh.BetahatError, match="header_rows=3"):
        bh.ols("I(agrees == 'yes') ~ g", path)
    assert_reads(frame, path, "I(agrees == 'yes') ~ g", header_rows=3)


@pytest.mark.parametrize(
    ("layout", "is_read"),
    [
        ("%a, %d %b %Y %H:%M:%S GMT", True),
        ("%A, %B %d, %Y %I:%M:%S %p", True),
        ("%a %b %d %H:%M:%S %Y", False),
        ("%d-%b-%y %I.%M.%S %p", False),
        ("%H:%M:%S+02", False),
    ],
)
def test_times_are_never_dummies_by_accident(frame, tmp_path, layout, is_read):
    frame["t"] = pd.Timestamp("2020-01-01") + pd.to_timedelta((frame.x * frame.y * 1e4).round(), "s")
    frame.assign(t=frame.t.dt.strftime(layout)).to_csv(path := tmp_path / "a.csv", index=False)
    if is_read:
        assert_reads(frame, path, "y ~ t")
    else:
        with pytest.raises(bh.BetahatError, match=r"C\(t\)"):
            bh.ols("y ~ t", path)
        assert len(bh.ols("y ~ C(t)", path).coef) == frame.t.nunique()


@pytest.mark.parametrize("units", [",kg,m,\n", "----\n"])
def test_one_piece_of_advice_covers_units_and_a_footer(frame, tmp_path, units):
    header, body = frame.to_csv(index=False).split("\n", 1)
    (path := tmp_path / "a.csv").write_text(f"{header}\n{units}{body}Source: a survey\n(40 rows)\n")
    with pytest.raises(bh.BetahatError, match=r"header_rows=2, skip_footer=2\)"):
        bh.ols("y ~ x", path)
    assert_reads(frame, path, header_rows=2, skip_footer=2)


def test_an_excel_tables_total_row_is_refused_whatever_it_holds(frame, tmp_path):
    table, path = pl.from_pandas(frame), tmp_path / "a.xlsx"
    table.write_excel(path, position="B3")
    assert_reads(frame, path)
    table.write_excel(path, position="B3", column_totals=True)
    with pytest.raises(bh.BetahatError, match=r"skip_footer=1\)"):
        bh.ols("y ~ x", path)
    assert_reads(frame, path, skip_footer=1)
    assert bh.ols("y ~ x", bh.File(path, keep_totals=True)).nobs == len(frame) + 1


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("rows", [5_000, 300_000])
def test_the_first_subtotal_is_found_far_down_a_file(tmp_path, monkeypatch, seed, rows):
    monkeypatch.setattr("betahat.sources.files.delimited.BLOCK_BYTES", 1 << 18)
    rng, path = np.random.default_rng(seed), tmp_path / "regions.csv"
    sizes = rng.integers(rows // 16, rows, size=3)
    draws = [partial(rng.lognormal, 0, seed / 2 + 0.2), partial(rng.normal, 0, 10)]
    regions = [pl.DataFrame(draws[seed % 3 == 2]((size, 2)).round(2), ["y", "x"]) for size in sizes]
    pl.concat([each for region in regions for each in (region, region.sum())]).write_csv(path, float_precision=2)
    with pytest.raises(bh.BetahatError, match=f"Row {sizes[0] + 1:,} .* is the sum"):
        bh.ols("y ~ x", path)
    pl.concat(regions).write_csv(path)
    assert bh.ols("y ~ x", path).nobs == sizes.sum()


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("sizes", [(9, 12, 7), (1, 2, 9, 12), (900, 700, 800), (2, 40_000, 30_000)])
@pytest.mark.parametrize("step", [1, -1], ids=["below", "above"])
def test_subtotals_are_found_on_either_side_of_groups_of_any_size(tmp_path, monkeypatch, seed, sizes, step):
    monkeypatch.setattr("betahat.sources.files.delimited.BLOCK_BYTES", 1 << 18)
    rng, path = np.random.default_rng(seed), tmp_path / "pivot.csv"
    regions = [pl.DataFrame(rng.lognormal(3, 0.5, (size, 2)).round(2), ["y", "x"], orient="row") for size in sizes]
    pl.concat([each for region in regions for each in (region, region.sum())[::step]]).write_csv(
        path, float_precision=2
    )
    with pytest.raises(bh.BetahatError, match=r"is the sum .* Remove all such rows"):
        bh.ols("y ~ x", path)
    pl.concat(regions).sort("y", descending=step < 0).write_csv(path)
    assert bh.ols("y ~ x", path).nobs == sum(sizes)


@pytest.mark.parametrize("name", ["a.csv", "a.csv.gz", "a.jsonl"])
@pytest.mark.parametrize("above", [0, 300_000])
def test_a_line_without_an_end_is_refused_by_its_length(tmp_path, monkeypatch, name, above):
    monkeypatch.setattr("betahat.sources.files.text_files.LONGEST_LINE", 1_000)
    start = b'{"y": 1, "x": 2}\n' * (above + 1) if "json" in name else b"y,x\n" + b"1,2\n" * above
    with (gzip.open if name.endswith("gz") else open)(tmp_path / name, "wb") as file:
        file.write(start + b"7" * 9_000_000)
    with pytest.raises(bh.BetahatError, match=f"{name}.*limit of 1,000 characters"):
        bh.ols("y ~ x", tmp_path / name)
