"""Rows that are no observations: totals, notes, second tables and rows under the header."""

import ast
import re

import numpy as np
import openpyxl
import pytest
from sources.passes import labels, numbers

import betahat as bh
from betahat.errors import DataError
from betahat.sources.base import Request
from betahat.sources.dispatch import source_of


def read(data):
    request = Request((("x", "float"), ("y", "float")))
    return source_of(data).open(request).reduce(lambda batch: np.transpose([*batch.numbers.values()]).tolist())


def advised(path):
    """Return the file with the first options that its refusal names."""
    with pytest.raises(DataError) as refusal:
        read(path)
    call = ast.parse(re.search(r"File\(\.\.\., .*?\)", str(refusal.value))[0]).body[0].value
    return bh.File(path, **{each.arg: ast.literal_eval(each.value) for each in call.keywords})


def lines(values, name="shop"):
    return "".join(f"{name},{x},{y}\n" for x, y in values)


def drawn(seed):
    rng = np.random.default_rng(seed)
    return rng.lognormal(4, 1, (rng.integers(12, 90), 2))


HEADER = "name,x,y\n"
FORMS = {
    "unlabelled total": "{header}{rows},{sums}\n",
    "total in another language": "{header}{rows}\nGesamt,{sums}\n",
    "total of one column": "{header}{rows}All,3.5,{sum_y}\n",
    "total above a padded note": "{header}{rows}Total,{sums}\nSource: own survey,,\n",
    "total above notes": "{header}{rows},{sums}\n\nSource: own survey\nPrinted on 3 May\n",
    "total and mean": "{header}{rows}All,{sums}\nTypical,55.5,44.4\n",
    "labelled mean": "{header}{rows}Average,55.5,44.4\n",
    "total first": "{header}World,{sums}\n{rows}",
    "questions": '{header}Who?,"How old,\nin years?",How glad?\nid-1,id-2,id-3\n{rows}',
    "units": "{header},kg,m\n{rows}",
    "a short row of units": "{header}in kg\n{rows}",
    "second table": "{header}{rows}\nYearly\n{header}{rows}{rows}\nEnd\n",
    "padded second table": "{header}{rows}\nYearly,,\nyear,sales,cost\n{rows}",
    "second table of years": "{header}{rows}\nBy year,,\nname,2020,2021\n{rows}",
    "wider second table": "{header}{rows}\na,b,c,d\n1,2,3,4\n",
    "row names": "x,y\n{rows_named}",
}


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("form", FORMS)
def test_the_first_advice_gives_the_table(write, request, form, seed):
    if seed % 2:
        request.getfixturevalue("small_blocks")
    exact = drawn(seed)
    values, sums = exact.round(2).tolist(), exact.sum(0).round(2)  # so the total is not quite the rows' sum
    named = "".join(f"{k},{x},{y}\n" for k, (x, y) in enumerate(values))
    parts = {"header": HEADER, "rows": lines(values), "rows_named": named, "sum_y": sums[1]}
    assert read(advised(write(FORMS[form].format(sums=f"{sums[0]},{sums[1]}", **parts)))) == values


def test_a_total_is_found_above_a_given_footer_and_can_be_kept(write):
    values = drawn(0).round(2)
    path = write(HEADER + lines(values) + lines([values.sum(0).round(2)]) + "Source: own survey\n")
    with pytest.raises(DataError, match=r"sum of other rows.*skip_footer=2"):
        read(bh.File(path, skip_footer=1))
    assert len(read(bh.File(path, skip_footer=1, keep_totals=True))) == len(values) + 1


@pytest.mark.parametrize("seed", range(3))
def test_totals_among_the_rows_are_refused(write, small_blocks, seed):
    first, second = drawn(seed).round(2), drawn(seed + 9).round(2)
    total = lines([(first.sum(0) + second.sum(0)).round(2)])
    with pytest.raises(DataError, match=f"Row {len(first) + 1} .* sum of other rows"):
        read(write(HEADER + lines(first) + total + lines(second)))


def test_a_spreadsheets_second_table_of_years_is_refused(write):
    with pytest.raises(DataError, match=r"another header.*skip_footer=2"):
        read(write(HEADER + lines(drawn(0)) + ",,\nname,2020,2021\nshop,1,2\n"))


def test_subtotals_are_refused(write):
    groups = [drawn(seed).round(2) for seed in range(3)]
    with pytest.raises(DataError, match=f"Row {len(groups[0]) + 1} .* sum of other rows"):
        read(write(HEADER + "".join(lines(each) + lines([each.sum(0).round(2)]) for each in groups)))


def test_ordinary_rows_are_not_taken_for_totals(write):
    rng = np.random.default_rng(0)
    draws = [
        lambda shape: rng.poisson(0.5, shape),
        lambda shape: rng.choice([-1, 1], shape),
        lambda shape: rng.normal(size=shape).round(2),
        lambda shape: rng.lognormal(2, 2, shape).round(),
        lambda shape: rng.poisson(1, shape) * 10**9 + rng.integers(0, 2, shape),
        lambda shape: rng.integers(-2, 3, shape) * np.log(2),
        lambda shape: rng.poisson(1, shape) * 2500,
        lambda shape: -np.sort(-rng.zipf(1.8, shape), axis=0),
        lambda shape: 2 ** np.indices(shape)[0],
        lambda shape: 0.5 ** np.indices(shape)[0],
    ]
    for draw in draws * 20:
        values = draw((rng.integers(3, 40), 2))
        assert read(write(HEADER + lines(values))) == values.tolist()


def test_a_damaged_row_among_the_data_is_not_called_a_footer(write):
    rows = lines(drawn(0))
    for damage in ("shop,1\n", "shop\n", "shop,?,?\n"):
        with pytest.raises(DataError) as refusal:
            read(write(HEADER + rows + damage + rows))
        assert "skip_footer" not in str(refusal.value)


def test_the_advice_names_every_stray(write, small_blocks):
    path = write(HEADER + "a,1,1\n" * 30 + "a,?,1\n" + "a,1,1\n" * 30 + "a,lost,1\na,1,1\n")
    assert numbers(advised(path), "x").count(None) == 2


def test_a_value_after_the_usual_last_separator_is_refused(write):
    with pytest.raises(DataError, match=r"Line 202 .* 3 field"):
        numbers(write("x,y\n" + "1,2,\n" * 200 + "1,2,5\n1,2,\n"), "x")


@pytest.mark.parametrize("separator", ",; ")
def test_text_inside_quotes_is_kept_when_padding_is_removed(write, separator):
    rng = np.random.default_rng(0)
    texts = [f"<{''.join(rng.choice([*f'  {separator}', chr(34), chr(9), chr(10), chr(13)], 8))}>" for _ in range(200)]
    rows = "".join(f'"{text.replace(chr(34), 2 * chr(34))}" {separator}1\n' for text in texts)
    assert labels(bh.File(write(f"g{separator}x\n{rows}"), separator=separator), "g") == texts


@pytest.mark.parametrize("form", ["unlabelled total", "total above notes", "total first", "units", "second table"])
def test_the_first_advice_gives_a_workbooks_table(tmp_path, form):
    values = drawn(0).round(2)
    text = FORMS[form].format(header=HEADER, rows=lines(values), sums=",".join(map(str, values.sum(0))))
    book = openpyxl.Workbook()
    for line in text.splitlines():
        book.active.append([float(cell) if cell[:1].isdigit() else cell or None for cell in line.split(",")])
    book.save(path := tmp_path / "book.xlsx")
    assert read(advised(path)) == values.tolist()
