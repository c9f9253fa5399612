"""A time means the same whatever holds it and however it is displayed."""

import datetime as dt
import uuid
import zipfile
from decimal import Decimal

import dask.dataframe as dd
import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pyreadstat
import pytest
import xlsxwriter
from sources.passes import labels, levels, numbers

import betahat as bh
from betahat.errors import DataError
from betahat.sources.dispatch import source_of

DAYS = np.random.default_rng(0).integers(-20_000, 30_000, size=12)
SECONDS = np.round(np.random.default_rng(1).uniform(-2e9, 2e9, size=12), 3)
SPANS = np.round(np.random.default_rng(2).uniform(0, 9e5, size=12), 3)
FROM_1960, FROM_1582 = 3653, 141_428  # days up to 1970

FAMILIES = [
    ("dta", "date", DAYS + FROM_1960, "%td %tdnn/dd/CCYY %-tdMon_YY %d %dD_m_Y %tdCCYY"),
    ("dta", "datetime", np.round((SECONDS + FROM_1960 * 86400) * 1000), "%tc %tcHH:MM %tcHH:MM:SS %-tcDDmonCCYY"),
    ("dta", "period", DAYS, "%tm %tq %ty %tw %th"),
    ("dta", "integer", DAYS, "%tg %9.0g %12.2fc"),
    ("sav", "date", (DAYS + FROM_1582) * 86400, "DATE11 ADATE10 EDATE8 SDATE10 JDATE7 QYR8 MOYR8 WKYR10"),
    ("sav", "datetime", SECONDS + FROM_1582 * 86400, "DATETIME20 DATETIME23.2 YMDHMS20"),
    ("sav", "duration", SPANS, "TIME5 TIME11.2 DTIME12 MTIME8"),
    ("sav", "integer", DAYS, "WKDAY3 MONTH3 F8.2"),
    (
        "xpt",
        "date",
        DAYS + FROM_1960,
        "DATE9. DATE11. YYMMDDN8. MMDDYYS10. MONYY7. YEAR4. YYQ6. E8601DA10. WORDDATE18.",
    ),
    ("xpt", "datetime", SECONDS + FROM_1960 * 86400, "DATETIME18. DATETIME22.3 DTDATE9. E8601DN10. B8601DT19."),
    ("xpt", "duration", SPANS, "TIME8. TIME12.3 HHMM5. MMSS8. HOUR4. TOD8. E8601TM8."),
    ("xpt", "integer", DAYS, "BEST12. DOLLAR10.2 COMMA8."),
]


def saved(folder, suffix, stored, display):
    write = {"dta": pyreadstat.write_dta, "sav": pyreadstat.write_sav, "xpt": pyreadstat.write_xport}[suffix]
    write(pd.DataFrame({"t": np.array(stored, float)}), path := folder / f"a.{suffix}", variable_format={"t": display})
    return path


def floats(data, name="t"):
    return [None if value is None else float(value) for value in numbers(data, name)]


@pytest.mark.parametrize(("suffix", "kind", "stored", "displays"), FAMILIES, ids=[f"{a}-{b}" for a, b, *_ in FAMILIES])
def test_every_format_of_a_family_gives_the_same_values(tmp_path, suffix, kind, stored, displays):
    wanted = {"datetime": SECONDS, "duration": SPANS}.get(kind, DAYS)
    for display in displays.split():
        path = saved(tmp_path, suffix, [*stored, np.nan, stored[0]], display)
        assert source_of(path).kind("t") == kind, display
        assert floats(path) == [*wanted, None, wanted[0]], display


def test_a_date_keeps_a_time_of_day_that_its_format_hides(tmp_path):
    assert floats(saved(tmp_path, "dta", DAYS + FROM_1960 + 0.25, "%td")) == list(DAYS + 0.25)
    assert floats(saved(tmp_path, "sav", (DAYS + FROM_1582 + 0.5) * 86400, "DATE11")) == list(DAYS + 0.5)


def test_leap_seconds_are_taken_out_of_statas_utc_clock(tmp_path):
    leaps = {"1971-05-01": 0, "1972-07-01": 1, "2016-12-31T23:59:59": 26, "2017-01-01": 27}
    seconds = np.array(list(leaps), "M8[s]").view(np.int64)
    assert floats(saved(tmp_path, "dta", (seconds + FROM_1960 * 86400 + [*leaps.values()]) * 1000, "%tC")) == [*seconds]


def test_a_missing_code_is_blanked_before_it_is_taken_for_a_date(tmp_path):
    path = saved(tmp_path, "dta", [FROM_1960, 9e15], "%td")
    assert floats(bh.File(path, missing=9e15)) == [0, None]
    with pytest.raises(DataError, match="too large"):
        floats(path)


@pytest.mark.parametrize("from_1904", [False, True])
@pytest.mark.parametrize(
    ("display", "longest"), [("[h]:mm", 5000), ("[mm]:ss", 3), ("h:mm", 1), ("h:mm AM/PM", 1), ("mm:ss.0", 200)]
)
def test_a_workbooks_durations_are_seconds(tmp_path, display, longest, from_1904):
    seconds = np.round(np.random.default_rng(longest).uniform(-0.1 * (longest > 1), 1, 20) * longest * 86400, 3)
    seconds[0], old = 0, [dt.date(1901, 2, 3), dt.date(1906, 1, 1)] * 10
    with xlsxwriter.Workbook(path := tmp_path / "a.xlsx", {"date_1904": from_1904}) as book:
        sheet = book.add_worksheet()
        sheet.write_row(2, 1, ["t", "born"])
        sheet.write_column(3, 1, ["NA", *seconds / 86400], book.add_format({"num_format": display}))
        sheet.write_column(3, 2, [old[1], *old[from_1904 :: 1 + from_1904]], book.add_format({"num_format": "d/m/yy"}))
    assert floats(path) == [None, *seconds]
    assert source_of(path).kind("born") == "date"
    assert floats(path, "born")[:2] == [(day - dt.date(1970, 1, 1)).days for day in (old[1], old[from_1904])]


def test_an_opendocument_duration_may_pass_a_day(tmp_path):
    cells = ['office:value-type="string"><text:p>t</text:p']
    cells += [
        f'office:value-type="time" office:time-value="{each}"><text:p/' for each in ("PT01H30M00S", "PT36H00M01S")
    ]
    row = "<table:table-row><table:table-cell/>{}</table:table-row>"
    rows = row.format("") + "".join(row.format(f"<table:table-cell {each}></table:table-cell>") for each in cells)
    with zipfile.ZipFile(path := tmp_path / "a.ods", "w") as book:
        book.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        book.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        book.writestr(
            "content.xml", f'<office:spreadsheet><table:table table:name="a">{rows}</table:table></office:spreadsheet>'
        )
    assert floats(path) == [5400, 129_601]


def holders(table, folder):
    """Yield an Arrow table, and the same in files and in a pandas frame."""
    yield table
    yield table.to_pandas(types_mapper=pd.ArrowDtype)
    with pa.ipc.new_file(folder / "a.arrow", table.schema) as writer:
        writer.write_table(table)
    yield folder / "a.arrow"


@pytest.mark.parametrize(
    ("array", "kind", "wanted"),
    [
        (pa.array(DAYS * 86_400_000, pa.date64()), "date", DAYS),
        (pa.array(DAYS * 86_400_000, pa.date64()).dictionary_encode(), "date", DAYS),
        (pa.array(DAYS, pa.timestamp("s", "+05:30")), "datetime", DAYS),
        (pa.array(DAYS, pa.duration("s")), "duration", DAYS),
        (pa.array(abs(DAYS).astype(np.int32), pa.time32("s")), "duration", abs(DAYS)),
        (pa.array([(0, k, 10**9) for k in DAYS], pa.month_day_nano_interval()), "duration", DAYS * 86400 + 1),
        (pa.array([Decimal(f"{x:.3f}") for x in SPANS], pa.decimal256(20, 3)), "float", SPANS),
        (pa.array([Decimal(int(k)) for k in DAYS], pa.decimal256(76, 38)), "float", DAYS),
        (
            pa.array([Decimal(f"{k}e-30") for k in DAYS], pa.decimal256(76, 38)),
            "float",
            [float(f"{k}e-30") for k in DAYS],
        ),
    ],
    ids=lambda each: str(getattr(each, "type", "")),
)
def test_arrow_types_that_polars_lacks(tmp_path, array, kind, wanted):
    table = pa.table({"t": pa.concat_arrays([array, pa.nulls(1, array.type)])})
    for data in holders(table, tmp_path):
        assert source_of(data).kind("t") == kind
        assert floats(data) == [*wanted, None]


def test_what_has_no_one_value_is_refused():
    with pytest.raises(DataError, match="months"):
        floats(duckdb.sql("select interval 1 month as t"))
    with pytest.raises(DataError, match="months"):
        floats({"t": np.array([1], "m8[M]")})
    with pytest.raises(DataError, match="38 digits"):
        labels(pa.table({"t": pa.array([10**50, 10**50 + 1], pa.decimal256(60, 0))}), "t")


@pytest.mark.parametrize("streamed", [False, True])
def test_int96_keeps_far_years_and_nanoseconds(tmp_path, streamed, request):
    if streamed:
        request.getfixturevalue("small_blocks")
    ticks = np.random.default_rng(0).integers(-(2**53), 2**57, size=50)
    for unit in ("us", "ns"):
        table = pa.table({"t": pa.array(ticks, pa.timestamp(unit))})
        pq.write_table(table, path := tmp_path / "a.parquet", use_deprecated_int96_timestamps=True, store_schema=False)
        assert numbers(path, "t") == numbers(table, "t")


@pytest.mark.parametrize("end", ["infinity", "-infinity"])
@pytest.mark.parametrize("dtype", ["date", "timestamp", "timestamp_s", "timestamp_ms", "timestamp_ns", "timestamptz"])
def test_an_infinite_time_is_refused_as_a_number_and_named_as_a_level(dtype, end):
    times = f"if(k < 3, '{end}'::{dtype}, (date '2020-01-01' + k::int % 2)::{dtype})"
    rows = duckdb.sql(f"select k::double y, if(k < 3, null, k)::double late, {times} t from range(12) r(k)")
    with pytest.raises(DataError, match="infinite"):
        bh.ols("y ~ t", rows)
    assert bh.ols("late ~ t", rows).nobs == 9
    assert f"C(t)[{end}]" in bh.ols("y ~ C(t) - 1", rows).coef


@pytest.mark.parametrize("freq", ["Y", "Q-NOV", "M", "W", "D", "h"])
def test_periods_are_read_from_files_as_from_a_frame(tmp_path, freq):
    periods = pd.period_range("2020-01-01", periods=5, freq=freq).insert(2, pd.NaT)
    frame = pd.DataFrame(
        {
            "t": periods,
            "band": pd.cut([1, 5, 9, np.nan, 2, 12], 3),
        }
    )
    frame[["t"]].to_parquet(tmp_path / "a.parquet")
    frame.to_feather(tmp_path / "a.feather")
    for data in tmp_path / "a.parquet", tmp_path / "a.feather", pa.table(frame), {"t": list(periods)}:
        assert (source_of(data).kind("t"), labels(data, "t")) == (source_of(frame).kind("t"), labels(frame, "t"))
    for data in tmp_path / "a.feather", pa.table(frame):
        assert (labels(data, "band"), levels(data, "band")) == (labels(frame, "band"), levels(frame, "band"))
    coded = pa.DictionaryArray.from_arrays([2, 0, None], pa.array(periods.dropna()))
    assert labels(pa.table({"t": coded}), "t") == [str(periods[3]), str(periods[0]), None]
    assert pd.read_parquet(tmp_path / "a.parquet").t.equals(frame.t)


def test_a_source_tells_a_columns_zone():
    frame = pd.DataFrame(
        {"t": pd.date_range("2020", periods=2, tz="Asia/Tokyo"), "plain": pd.date_range("2020", periods=2)}
    )
    for data in frame, frame.set_index("t"), pa.table(frame), pl.from_pandas(frame).lazy(), dd.from_pandas(frame):
        assert [source_of(data).time_zone(name) for name in frame] == ["Asia/Tokyo", None]
    effects = bh.ols("y ~ 1 | t", frame.loc[[0, 0, 1, 1]].assign(y=[1, 2, 3, 5])).fixed_effects()
    assert list(effects["t"]["t"]) == list(frame.t)


@pytest.mark.parametrize("name", ["hugeint", "uhugeint"])
def test_an_older_duckdbs_longest_integers_are_no_uuids(name):
    def table(*values):
        metadata = {"ARROW:extension:name": f"duckdb.{name}"}
        stored = pa.array([each and each.to_bytes(16, "little") for each in values], pa.binary(16))
        return pa.table([stored], pa.schema([pa.field("x", pa.binary(16), metadata=metadata)]))

    assert numbers(table(3, None, 2**70), "x") == [3, None, 2**70]
    with pytest.raises(bh.BetahatError, match="38 digits"):
        numbers(table(10**38), "x")


def test_uuids_are_labels(tmp_path):
    ids = [str(uuid.UUID(bytes=np.random.default_rng(k % 3).bytes(16))) for k in range(6)] + [None]
    rows = duckdb.sql("select unnest(?)::uuid as id", params=[ids])
    rows.write_parquet(str(tmp_path / "a.parquet"))
    assert labels(tmp_path / "a.parquet", "id") == labels(rows, "id") == ids


def test_python_and_numpy_scalars_are_times():
    zone = dt.timezone(dt.timedelta(hours=2))
    assert floats({"t": [dt.date(1970, 1, 2), None, dt.datetime(1970, 1, 1, 3, tzinfo=zone)]}) == [86400, None, 3600]
    assert floats({"t": [*DAYS.view("M8[D]"), None]}) == [*DAYS, None]
    assert floats({"t": [np.timedelta64(2, "h"), np.timedelta64(5, "s")]}) == [7200, 5]
    assert floats({"t": [pd.Timedelta(0), pd.Timedelta(1500)]}) == [0, 1.5e-6]


def test_unused_columns_of_any_type_never_matter(tmp_path):
    x = np.random.default_rng(0).normal(size=4)
    odd = {
        "nested": pa.array([[{"a": 1}]] * 4),
        "map": pa.array([[("a", 1)]] * 4, pa.map_(pa.string(), pa.int8())),
        "wide": pa.array([10**60] * 4, pa.decimal256(70, 0)),
        "bytes": pa.array([b"\xff"] * 4),
        "nothing": pa.nulls(4),
        "zone": pa.array([0] * 4, pa.timestamp("us", "Nowhere/Known")),
    }
    table = pa.table(odd | {"x": x})
    pq.write_table(table, tmp_path / "a.parquet")
    table = table.append_column("months", pa.array([(1, 0, 0)] * 4, pa.month_day_nano_interval()))
    objects = {"x": x, "complex": x * 1j, "objects": [object()] * 4}
    frames = (
        pd.DataFrame(objects),
        objects,
        pl.DataFrame({"x": x, "objects": pl.Series([object()] * 4, dtype=pl.Object)}),
    )
    for data in tmp_path / "a.parquet", *holders(table, tmp_path), *frames:
        assert bh.ols("x ~ 1", data).coef["Intercept"] == pytest.approx(x.mean())
