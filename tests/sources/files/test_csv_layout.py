"""CSV files as people save them: the clean file's rows, or a message that names the cause."""

import bz2
import csv
import gzip
import io
import lzma
import random
import re

import pytest
from sources.passes import labels, numbers

from betahat.errors import DataError, OptionError
from betahat.sources.base import Request
from betahat.sources.dispatch import source_of
from betahat.sources.files.options import File

CLEAN = "g,x,y\na,1.5,10\nb,2.25,20\nc,-3,30\n"
SEMICOLONS = CLEAN.replace(",", ";").replace(".", ",")
SAVED = {
    "clean": CLEAN,
    "windows": CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "mixed ends": CLEAN.replace("10\n", "10\r").replace("20\n", "20\r\n"),
    "no last end": CLEAN.rstrip(),
    "byte-order mark": "\ufeff" + CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "semicolons": SEMICOLONS,
    "titled semicolons": "Prices, by shop\n\n" + SEMICOLONS,
    "excel's hint": "sep=;\n" + SEMICOLONS,
    "title": "RowScan of 2024\n\n" + CLEAN,
    "padded title": "RowScan,,\n,,\n" + CLEAN,
    "details": "Exported,2024-01-01\nBy,the shop's till\n\n" + CLEAN,
    "group names": "who,what,\n" + CLEAN,
    "empty lines": CLEAN.replace("\nb", "\n\n  \nb") + "\n\n",
    "padding": CLEAN.replace(",", " , "),
    "padded quotes": 'g, x, y\n"a" , "1.5", 10\n "b", 2.25, 20\nc, -3, "30" \n',
    "all quoted": "".join('"' + line.replace(",", '","') + '"\n' for line in CLEAN.splitlines()),
    "capitals": "G,X,Y" + CLEAN[5:],
    "empty column": CLEAN.replace("\n", ",\n"),
    "row names": '"","g","x","y"\n"1","a",1.5,10\n"2","b",2.25,20\n"3","c",-3,30\n',
    "inch marks": 'g,x,size,y\na,1.5,5" disk,10\nb,2.25,big,20\nc,-3,3" disk,30\n',
    "prose": 'g,x,note,y\na,1.5,"one; two,\n""three""",10\nb,2.25,a;b,20\nc,-3,it\'s;,30\n',
    "long field": f'g,x,shape,y\na,1.5,"{"1 2," * 50_000}",10\nb,2.25,,20\nc,-3,,30\n',
    "unused twins": "g,x,y,z,z\na,1.5,10,?,\nb,2.25,20,1,\nc,-3,30,2,\n",
    "savetxt": "# " + CLEAN,
    "savetxt with spaces": "# " + CLEAN.replace(",", " "),
    "spaces": CLEAN.replace(",", "   "),
    "blanks": CLEAN.replace(",", " \t", 3).replace(",", "\t\t", 2).replace(",", "  ").replace("\n", " \n\t"),
    "write.table": '"g" "x" "z" "y"\n"1" "a" 1.5 "5\\" b" 10\n"2" "b" 2.25 "" 20\n"3" "c" -3 NA 30\n',
    "write.table with tabs": '"g"\t"x"\t"y"\n"r"\t"a"\t1.5\t10\n"s"\t"b"\t2.25\t20\n"t"\t"c"\t-3\t30\n',
    "rows end in a separator": CLEAN.replace("0\n", "0,\n"),
    "rows end in several": CLEAN.replace("0\n", "0,,\n").replace("30,,", "30"),
    "the header ends in one": CLEAN.replace("y\n", "y,\n"),
    "gzip": gzip.compress(CLEAN.encode()),
    "bzip2": bz2.compress(CLEAN.encode(), 1),
    "xz": lzma.compress(CLEAN.encode()),
}


def assert_clean(data):
    assert labels(data, "g") == ["a", "b", "c"]
    assert numbers(data, "x") == [1.5, 2.25, -3]
    assert numbers(data, "y") == [10, 20, 30]


@pytest.mark.parametrize("form", SAVED)
def test_saved_forms_give_the_clean_rows(write, form):
    assert_clean(write(SAVED[form]))


@pytest.mark.parametrize(
    ("content", "cause", "options"),
    [
        (CLEAN.encode("utf-16"), "--encoding", {"encoding": "utf-16"}),
        (CLEAN.encode("utf-16-le"), "--encoding", {"encoding": "utf-16-le"}),
        (CLEAN.replace("a,", "a\xa0,").encode("cp1252"), "--encoding cp1252", {"encoding": "cp1252"}),
        ("one,two,three\n" + CLEAN, "--skip-rows 1", {"skip_rows": 1}),
        (CLEAN + "Total,0.75,60\n,,\n", "total.*--skip-footer 1", {"skip_footer": 1}),
        (CLEAN + "\nSource: a survey\n\n", "Line 6.*--skip-footer 1", {"skip_footer": 1}),
        (CLEAN.replace(",", ":"), "--separator :", {"separator": ":"}),
    ],
)
def test_a_refusal_names_the_option_that_settles_it(write, content, cause, options):
    path = write(content)
    with pytest.raises(DataError) as refusal:
        assert_clean(path)
    assert re.search(cause, refusal.value.message.shell)
    assert_clean(File(path, **options))


def test_a_label_called_total_is_data_where_other_rows_have_it(write):
    assert numbers(write("g,x\nTotal,1\nMen,2\nTotal,3\n"), "x") == [1, 2, 3]
    assert numbers(File(write("g,x\nShell,1\nTotal,3\n"), skip_footer=0), "x") == [1, 3]


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ("1,2\n", "Line 52 .* 2 field"),
        ("1,2,3,4\n", "Line 52 .* 4 field"),
        ("1,2,3,\n1,2\n", "Line 52 .* 4 field"),
        ('1,"2,3",4,5\n1,"2,3"\n', "Line 52 .* 4 field"),
        ('1,2,"open\n1,2,3\n', "line 52 .* not properly closed"),
        ('1,2,"\n1,2,3\n1,2,"x"\n', "line 52 .* not properly closed"),
    ],
)
def test_misshapen_rows_are_refused_though_their_columns_are_unused(write, small_blocks, rows, cause):
    path = write("x,y,z\n" + "1,2,3\n" * 50 + rows + "1,2,3\n" * 50)
    for names in ("x", "xyz"):
        with pytest.raises(DataError, match=cause):
            source_of(path).open(Request(tuple((name, "float") for name in names))).reduce(lambda batch: batch.rows)


def test_bad_bytes_and_cut_archives_far_into_a_file_name_it(write):
    text = b"x,g\n" + b"".join(b"%d,a\n" % k for k in range(100_000))
    with pytest.raises(DataError, match=r"late.csv is not UTF-8"):
        numbers(write(text + b"1\xa0000,a\n", "late.csv"), "x")
    with pytest.raises(DataError, match=r"cut.csv.gz: it is truncated"):
        numbers(write(gzip.compress(text, 1)[:-500], "cut.csv.gz"), "x")


@pytest.mark.parametrize("seed", range(40))
def test_any_text_in_any_blocks_gives_the_rows_that_were_written(write, small_blocks, seed):
    rng = random.Random(seed)
    separator, end = rng.choice(",;\t"), rng.choice(["\n", "\r\n", "\r"])
    alphabet = rng.choice(["ab", 'ab"', 'aé,;\t"\n\n'])
    rows = [(f"<{''.join(rng.choices(alphabet, k=rng.randrange(30)))}>", k, rng.random()) for k in range(60)]
    text = io.StringIO()
    for row in [("g", "k", "x"), *rows]:
        if alphabet == 'ab"' and rng.random() < 0.2:
            text.write(separator.join(map(str, row)) + end * rng.choice([1, 2]))
        else:
            quoting = rng.choice([csv.QUOTE_ALL, csv.QUOTE_NONNUMERIC] + [csv.QUOTE_MINIMAL] * (end != "\r"))
            csv.writer(text, delimiter=separator, lineterminator=end, quoting=quoting).writerow(row)
    path = write(text.getvalue())
    assert list(zip(labels(path, "g"), numbers(path, "k"), numbers(path, "x"), strict=True)) == rows


def test_what_was_skipped_is_told_once(write):
    source = source_of(write("Title\n\nG,X,Y\n1,2,3\n\n4,5,6\n,,\n"))
    assert numbers(source, "x") == numbers(source, "x") == [2, 5, None]
    above, empty, case = source.notes
    assert "2 line(s) above the header" in above
    assert "1 line(s) with nothing" in empty
    assert "'x' is 'X'" in case


@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_an_empty_line_in_a_table_of_one_column_is_a_gap(write, small_blocks, end):
    assert numbers(write("x" + end + f"{end}1{end}{end}" * 100), "x") == [None, 1, None] * 100
    assert numbers(write("x" + end * 200), "x") == [None] * 199


def test_text_that_starts_as_an_archive_does(write):
    assert labels(write("term,x\nx^2,1\n"), "term") == ["x^2"]


def test_a_header_alone_is_one_batch_of_no_rows(write):
    assert numbers(write("x,y\n"), "x") == labels(write("x,y"), "y") == []


@pytest.mark.parametrize(
    ("content", "cause"), [("", "is empty"), ("\n \n", "is empty"), ("x,x\n1,2\n", "2 columns"), ("xs\n1\n", "'xs'")]
)
def test_files_without_the_column(write, content, cause):
    with pytest.raises(DataError, match=cause):
        numbers(write(content), "x")


def test_an_exact_name_wins_over_another_case(write):
    assert numbers(write("X,x\n1,2\n"), "x") == [2]


@pytest.mark.parametrize(
    "options", [{"separator": ";;"}, {"decimal": ";"}, {"encoding": "zip"}, {"date_order": "x"}, {"skip_rows": -1}]
)
def test_bad_options_are_named(options):
    with pytest.raises(OptionError, match=next(iter(options))):
        File("data.csv", **options)
