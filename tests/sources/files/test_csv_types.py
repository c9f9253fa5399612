"""The meaning given to a column of text."""

from datetime import UTC, date, datetime
from fractions import Fraction

import pytest
from sources.passes import labels, levels, numbers

from betahat.errors import DataError
from betahat.sources.base import Request, Retyped
from betahat.sources.dispatch import source_of
from betahat.sources.files.options import File

JANUARY_31 = (date(2024, 1, 31) - date(1970, 1, 1)).days
AFTERNOON = datetime(2024, 1, 31, 15, 4, tzinfo=UTC).timestamp()


@pytest.fixture
def column(write):
    def column(*values, separator=",", beside="1", **options):
        rows = "".join(f'"{value}"{separator}"{beside}"\n' for value in values)
        return File(write(f"x{separator}other\n{rows}"), **options)

    return column


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (["1e3", "+2", ".5", "−4", " 7 "], [1000, 2, 0.5, -4, 7]),
        (["1,234.5", "12", "1,234,567", "12,34,567"], [1234.5, 12, 1234567, 1234567]),
        (["1.234,5", "0,5", "2.000"], [1234.5, 0.5, 2000]),
        (["1\u00a0234,5", "2 000"], [1234.5, 2000]),
        (["1'234.5"], [1234.5]),
        (["0,125", "1,250"], [0.125, 1.25]),
        (["1.234", "2.345"], [1.234, 2.345]),
        (["TRUE", "false", "NA"], [1, 0, None]),
        (["1", "", "NA", "n/a", ".", ".b", "#N/A", "#DIV/0!", "NULL", "NaN"], [1] + [None] * 9),
        (["inf", "-Inf"], [float("inf"), -float("inf")]),
        ([2**53 + 1, "NA", -(2**62) - 1], [2**53 + 1, None, -(2**62) - 1]),
        ([2**64 + 1, 1], [2**64 + 1, 1]),
        ([f"{2**53 + 1}.0", "2.0"], [2**53 + 1, 2]),
    ],
)
def test_numbers(column, values, expected):
    assert numbers(column(*values), "x") == expected


@pytest.mark.parametrize(("value", "separator"), [("1,234", ","), ("1,234", "\t"), ("1,234", ";"), ("1.234", ";")])
def test_a_number_with_two_meanings_needs_the_option(column, value, separator):
    with pytest.raises(DataError, match=f"'x'.*ambiguous.*'{value}'.*decimal=','"):
        numbers(column(value, "5", separator=separator), "x")
    for mark in ".,":
        assert numbers(column(value, separator=separator, decimal=mark), "x") == [1.234 if mark in value else 1234]


def test_other_columns_settle_the_decimal_mark_where_it_is_the_usual_one(column):
    source = source_of(column("3.750", separator=";", beside="39,1"))
    assert numbers(source, "x") == [3750]
    assert "3.750 is read as 3750" in source.notes[0]
    assert numbers(column("3,750", beside="39.1"), "x") == [3750]
    assert numbers(column("3.750", separator=";", beside="39.1"), "x") == [3.75]
    with pytest.raises(DataError, match="ambiguous"):
        numbers(column("3.750", separator="\t", beside="39,1"), "x")


@pytest.mark.parametrize(
    "value",
    [
        *("2024-01-31", "2024/1/31", "31/01/2024", "1/31/2024", "31.01.2024", "31-01-2024", "1/31/24", "31 Jan 2024"),
        *("31 January 2024", "Jan 31, 2024", "January 31 2024", "31jan2024", "31-Jan-24"),
    ],
)
def test_dates(column, value):
    assert source_of(column(value)).kind("x") == "date"
    assert numbers(column(value, "NA"), "x") == [JANUARY_31, None]
    assert labels(column(value), "x") == [date(2024, 1, 31)]


@pytest.mark.parametrize(
    ("value", "later"),
    [
        ("2024-01-31T15:04:00", 0),
        ("2024-01-31 15:04", 0),
        ("2024-01-31T15:04:07.25Z", 7.25),
        ("2024-01-31 20:34:00+05:30", 0),
        ("2024-01-31 10:04:00-0500", 0),
        ("1/31/2024 3:04 PM", 0),
        ("31.01.2024 15:04:01", 1),
        ("2024-01-31 15:04:00.000000001", Fraction(1, 10**9)),
    ],
)
def test_datetimes(column, value, later):
    moment, midnight = numbers(column(value, "2024-01-31"), "x")
    assert moment - Fraction(AFTERNOON) == pytest.approx(later, abs=1e-18)
    assert midnight == JANUARY_31 * 86_400


@pytest.mark.parametrize(
    ("value", "seconds"),
    [
        *(("15:04", 54_240), ("3:04 PM", 54_240), ("12:04 am", 240), ("0:00:07.25", 7.25), ("127:30:00", 459_000)),
        *(("-0:01:30", -90), ("1:02.5", 62.5), ("2 days 03:00:00", 183_600), ("1 day, 0:00:01", 86_401)),
        *(("-1 days +23:00:00", -3600), ("PT2H30M", 9000), ("P1DT0H0M1.5S", 86_401.5), ("-P1DT1S", -86_401)),
    ],
)
def test_times_are_seconds(column, value, seconds):
    assert numbers(column(value, "NA"), "x") == [seconds, None]


@pytest.mark.parametrize("values", [["3:45", "4:10"], ["12:30", "45:10"]])
def test_times_in_unknown_units_are_refused_as_numbers_and_kept_as_labels(column, values):
    with pytest.raises(DataError, match="hours and minutes, or in minutes and seconds"):
        numbers(column(*values), "x")
    assert labels(column(*values), "x") == values


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        (["3 4", "3.0 4.00"], "3 4 3 4"),
        (["100000 007", "1e+05 7"], "100000 007 100000 7"),
        (["1 2", "2.5 3", "2.50 3.00"], "1 2 2.5 3 2.5 3"),
        (["1.1 1.10", "1.10"], "1.1 1.10 1.10"),
    ],
)
def test_numbers_as_labels_match_across_files(write, files, expected):
    paths = [write("\n".join(["t", *values.split()]), f"{k}.csv") for k, values in enumerate(files)]
    assert labels(paths, "t") == expected.split()


@pytest.mark.parametrize("birth", ["1/31/55", "31-Jan-69", "31jan40"])
def test_a_year_that_could_be_in_either_century_is_refused_however_late(column, birth):
    assert numbers(column("1/31/70", "1/31/24"), "x") == [30, JANUARY_31]
    with pytest.raises(DataError, match=f"'{birth}'.*either century.*four digits"):
        numbers(column(*["1/31/24"] * 20_000, birth), "x")


def test_dates_in_doubtful_order_need_the_option(column):
    for read in (numbers, labels):
        with pytest.raises(DataError, match=r"'01/02/2024'.*date_order='dmy'.*date_order='mdy'"):
            read(column("01/01/2024", "01/02/2024"), "x")
    assert numbers(column("01/02/2024", date_order="dmy"), "x") == [JANUARY_31 + 1]
    assert numbers(column("01/02/2024", date_order="mdy"), "x") == [JANUARY_31 - 29]


@pytest.mark.parametrize(
    ("values", "stray"),
    [
        (["1", "2", "?"], "'\\?', on line 4"),
        (["1,5", "2,5", "lost"], "'lost', on line 4"),
        (["1.5", "2.5", "3,5"], "'3,5', on line 4"),
        (["$1,200", "$900"], "'\\$1,200', on line 2"),
        (["12%", "9%"], "'12%'"),
        (["(3.5)", "(1)", "2"], "'\\(3.5\\)'"),
        ([f"{k} kg" for k in range(30)], "'0 kg'"),
        (["2024-01-30", "2024-01-31", "2024-02-31"], "'2024-02-31'.* not a date"),
    ],
)
def test_numbers_with_strays_are_refused_as_numbers_and_kept_as_labels(column, values, stray):
    with pytest.raises(DataError, match=f"'x'.*{stray}.*C\\(x\\)"):
        numbers(column(*values), "x")
    assert labels(column(*values), "x") == values


@pytest.mark.parametrize(
    "values", [["1st", "2nd"], ["36 months", "60 months"], ["18-24", "25-34", "65+"], ["1.2.10", "1.3.11"], ["None"]]
)
def test_labels_with_digits_are_text(column, values):
    assert source_of(column(*values)).kind("x") == "text"
    assert labels(column(*values), "x") == values


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (["007", "7", "NA", "900000000000000001"], ["007", "7", None, "900000000000000001"]),
        (["US", "NA", "", "DE"], ["US", "NA", None, "DE"]),
        (["EMEA", "NA", "APAC"], ["EMEA", "NA", "APAC"]),
        (["male", "NA", " male "], ["male", None, "male"]),
        (["a\0\0", "a"], ["a", "a"]),
        (["M", "NA", "F"], ["M", None, "F"]),
        (["e\u0301", "\u00e9"], ["\u00e9", "\u00e9"]),
        (["true", "FALSE"], [True, False]),
    ],
)
def test_labels(column, values, expected):
    assert labels(column(*values), "x") == expected


def test_levels_with_decimal_commas_are_in_numeric_order(column):
    assert levels(column("10,5", "2,5"), "x") == ["2.5", "10.5"]


def test_further_spellings_of_missing(column):
    assert numbers(column("1.5", "-999.0", "?", missing=[-999, "?"]), "x") == [1.5, None, None]


@pytest.mark.usefixtures("small_blocks")
class TestLateValues:
    @pytest.mark.parametrize(
        ("early", "late", "first", "last"),
        [
            ("1", "2.5", 1, 2.5),
            ("1", "2,5", 1, 2.5),
            ("1.5", "NA", 1.5, None),
            ("1.0", str(2**53 + 1), 1, 2**53 + 1),
            ("1.234", "1.234,5", 1234, 1234.5),
            ("", "2024-01-31", None, JANUARY_31),
            ("01/02/2024", "31/01/2024", JANUARY_31 + 1, JANUARY_31),
            ("2024-01-31", "31/01/2024", JANUARY_31, JANUARY_31),
            ("2024-01-31", "1/31/2024", JANUARY_31, JANUARY_31),
            ("2024-01-31", "2024-01-31 15:04", JANUARY_31 * 86_400, AFTERNOON),
        ],
    )
    def test_the_type_suits_the_whole_file(self, column, early, late, first, last):
        assert numbers(column(*[early] * 100, late), "x") == [first] * 100 + [last]

    @pytest.mark.parametrize(
        ("early", "late"),
        [("1", "1,234"), ("1 000", "1,234"), ("2024-01-31", "01/02/2024"), ("01/01/2024", "01/02/2024")],
    )
    def test_a_late_ambiguity_is_refused(self, column, early, late):
        with pytest.raises(DataError, match="ambiguous"):
            numbers(column(*[early] * 100, late), "x")

    def test_a_late_stray_is_shown_with_its_line(self, column):
        with pytest.raises(DataError, match=r"'oops', on line 102 of .*data.csv"):
            numbers(column(*["1.5"] * 100, "oops", "2"), "x")

    def test_late_text_changes_the_kind(self, column):
        source = source_of(column(*["1"] * 40, *["a"] * 60))
        with pytest.raises(Retyped):
            source.open(Request((("x", source.kind("x")),))).reduce(lambda batch: batch.rows)
        assert source.kind("x") == "text"

    def test_na_is_a_label_only_if_all_the_others_are_codes(self, column):
        assert labels(column(*["NA"] * 100, "US"), "x")[0] == "NA"
        assert labels(column("NA", *["US"] * 100, "Peru"), "x")[0] is None

    def test_labels_keep_one_type(self, column):
        assert labels(column(*["true"] * 100, "maybe"), "x") == ["true"] * 100 + ["maybe"]
        assert labels(column(*["2024-01-31"] * 100, "never"), "x") == ["2024-01-31"] * 100 + ["never"]
