"""`betahat table`."""

import csv
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any

import typer

import betahat as bh
from betahat.cli.shared_options import Estimation, FileOptions, Group, Level, argument, columns, comma_separated, flag
from betahat.cli.stderr import say
from betahat.errors import OptionError

Texts = list[str] | None


@dataclass(frozen=True)
class Words(Group):
    """The user's own text in a table."""

    title: Annotated[Texts, flag("A column's heading; give one for each.", "--title", value="TEXT")] = None
    group: Annotated[Texts, flag("A heading over the next N columns; repeatable.", value="TEXT=N")] = None
    panel_title: Annotated[Texts, flag("Deal the models into panels; give one for each.", value="TEXT")] = None
    row: Annotated[Texts, flag("A row of your own; repeatable.", value="TEXT=A,B,...")] = None
    label: Annotated[Texts, flag("What to show for a term or column; repeatable.", value="NAME=TEXT")] = None
    caption: Annotated[str | None, flag("A title for the whole table.", value="TEXT")] = None
    note: Annotated[Texts, flag("A line to put under the table; repeatable.", value="TEXT")] = None
    raw: Annotated[bool, flag("Write all these texts unescaped, as LaTeX, HTML or Markdown.", "--raw")] = False

    def text(self, given: str) -> str:
        """Return one of the texts, raw if that was asked for."""
        from betahat.report.markup import Raw

        return Raw(given) if self.raw else given

    def keywords(self) -> dict[str, Any]:
        """Return them as `table` takes them."""
        rows = (_pair(each, "--row") for each in self.row or ())
        return {
            "titles": self.title and list(map(self.text, self.title)),
            "groups": self.group and [self.text(text) for each in self.group for text in _spanned(each)],
            "rows": {self.text(name): list(map(self.text, _cells(cells))) for name, cells in rows},
            "labels": {name: self.text(text) for name, text in (_pair(each, "--label") for each in self.label or ())},
            "caption": self.caption and self.text(self.caption),
            "notes": list(map(self.text, self.note or ())),
        }


@dataclass(frozen=True)
class Questions(Group):
    """What to show of each model in place of its coefficients."""

    estimate: Annotated[Texts, flag("Show a function of the coefficients; repeatable.", value="TEXT")] = None
    slopes: Annotated[Texts, flag("Show a variable's marginal effect; repeatable.", value="COLUMN")] = None
    compare: Annotated[Texts, flag("Show the differences of a factor's means; repeatable.", value="COLUMN")] = None

    def column(self, fit: "bh.Fit", level: float) -> Any:
        """Return a model's column."""
        from betahat.models.table_columns import column_of, with_estimates

        column = column_of(fit._regression, level)
        entries: list[Any] = []
        for question, subjects in self.given().items():
            for subject in subjects:
                column = with_estimates(column, getattr(fit, question)(subject, level=level), level)
                found = column.estimates
                entries += [_of_factor(each, subject) for each in found] if question == "compare" else found
        if len({each.key for each in entries}) < len(entries):
            raise OptionError("Two of --estimate, --slopes and --compare would make the same row. Leave one out.")
        return replace(column, estimates=entries) if entries else column


def _of_factor(entry: Any, factor: str) -> Any:
    """Say in a comparison's name whose levels it compares."""
    from betahat.report.table_column import NamePart

    name = f"{factor}: {entry.name}"
    return entry._replace(name=name, parts=[NamePart(name, factor, factor, entry.name)])


def table(
    items: Annotated[list[str], argument("ITEM", "Formulas with the data to fit them on, and saved models (.json).")],
    *,
    output: Annotated[
        str | None, flag("A .txt, .md, .tex, .html, .csv, .docx or .xlsx file.", "-o", "--output", value="FILE")
    ] = None,
    format: Annotated[
        str | None, flag("text, markdown, latex, html, csv, docx or xlsx.", "--format", value="NAME")
    ] = None,
    statistics: Annotated[Texts, flag("Such as nobs,r2,mean_y,clusters,first_stage_f.", value="NAMES")] = None,
    keep: Annotated[Texts, flag("A term to show; * is any text; repeatable.", value="TERM")] = None,
    drop: Annotated[Texts, flag("A term to leave out; repeatable.", value="TERM")] = None,
    digits: Annotated[int | None, flag("Decimal places; by default to suit each term.", value="N")] = None,
    stars: Annotated[bool, flag("Mark p < 0.05, 0.01 and 0.001.", "--stars")] = False,
    star_levels: Annotated[Texts, flag("Mark other thresholds, such as 0.1,0.05,0.01.", value="P,...")] = None,
    below: Annotated[
        str, flag("std_error (the default), statistic, p_value, interval or none.", value="NAME")
    ] = "std_error",
    level: Level = 0.95,
    details: Annotated[bool, flag("Whether to show rows for fixed effects, weights and covariance.")] = True,
    variable_labels: Annotated[bool, flag("Whether to use a Stata, SPSS or SAS file's labels.")] = True,
    latex_label: Annotated[str | None, flag("The name for LaTeX's \\ref, such as tab:wages.", value="NAME")] = None,
    words: Words,
    questions: Questions,
    by: Annotated[Texts, flag("Fit each group separately; repeatable.", value="COLUMN")] = None,
    common_sample: Annotated[bool, flag("Hold the formulas to the rows that all can use.", "--common-sample")] = False,
    estimation: Estimation,
    reading: FileOptions,
) -> None:
    """Put models side by side, as text, Markdown, LaTeX, HTML, CSV, Word or Excel.

    \b
    betahat table "y ~ x" "y ~ x + z | firm" data.csv --stars -o table.tex
    betahat table "y1 + y2 ~ x + csw0(a, b)" data.dta --by sex -o table.docx
    betahat table short.json long.json --format markdown
    """
    from betahat.cli.guard import check_outputs
    from betahat.models.table import format_for
    from betahat.models.table_contents import Panel

    output = None if output == "-" else output
    formulas, saved, data = _sort_out(items)
    if not formulas and (estimation.given() or by or common_sample):
        raise OptionError("A saved model keeps its rows, weights and covariance. To change them, fit it again.")
    keywords, levels, format = words.keywords(), _levels(star_levels), format_for(output, format)
    source = reading.source(data) if formulas else None
    check_outputs({"--output": output}, source, saved)

    def results() -> Iterator[Any]:
        options = estimation.keywords(source) if source else {}
        keys = columns(by, source) if source else []
        # Formulas that share their rows or groups are fitted in one call, where the first of them stands.
        together = bool(keys or common_sample)
        for item in (item for item in items if item not in data):
            if item in saved:
                yield bh.load(item)
            elif not together or item is formulas[0]:
                yield bh.ols_many(formulas if together else item, source, keys or None, common_sample, **options)

    notes: list[str] = []

    def column(fit: "bh.Fit") -> Any:
        notes.extend(f"note on ({len(whole.columns) + 1}): " + each for each in fit.notes)
        return questions.column(fit, level)

    whole = Panel(column)
    for each in results():
        whole.add(each)
    headings = list(map(words.text, words.panel_title or [""]))
    result = bh.table(
        whole.dealt(headings),
        statistics=statistics and [name for name in comma_separated(statistics) if name],
        keep=keep or (),
        drop=drop or (),
        digits=digits,
        stars=levels or stars,
        below=None if below == "none" else below,
        level=level,
        details=details,
        variable_labels=variable_labels,
        label=latex_label,
        **keywords,
    )
    say(*notes)
    if output is None:
        print(result.render(format), end="", flush=True)
    else:
        result.save(output, format)


def _sort_out(items: Sequence[str]) -> tuple[list[str], list[str], list[str]]:
    """Return the formulas, the saved models and the data."""
    formulas = [item for item in items if "~" in item and not item.startswith("~") and not os.path.exists(item)]
    saved = [item for item in items if item not in formulas and (not formulas or item.lower().endswith(".json"))]
    data = [item for item in items if item not in formulas and item not in saved]
    if formulas and not data:
        raise OptionError("There are formulas but no data. Name the data file after them.")
    return formulas, saved, data


def _pair(text: str, option: str) -> tuple[str, str]:
    """Split at the first = outside brackets, since a term such as I(x >= 1) may hold one."""
    depth = 0
    for position, character in enumerate(text):
        depth += (character in "([") - (character in ")]")
        if character == "=" and depth <= 0:
            return text[:position].strip(), text[position + 1 :].strip()
    raise typer.BadParameter(f"{text!r} is not of the form NAME=TEXT", param_hint=option)


def _levels(given: Texts) -> list[float]:
    try:
        return [float(level) for level in comma_separated(given)]
    except ValueError:
        raise typer.BadParameter("give p-values, such as 0.1,0.05,0.01", param_hint="--star-levels") from None


def _cells(text: str) -> list[str]:
    """Split at commas, as in CSV, so that a cell in double quotes may hold one."""
    return [cell.strip() for record in csv.reader(text.splitlines(), skipinitialspace=True) for cell in record]


def _spanned(text: str) -> list[str]:
    heading, _, count = text.rpartition("=")
    if not (count.strip().isdecimal() and len(count) < 5 and "=" in text):
        raise typer.BadParameter(f"{text!r} is not of the form TEXT=N, such as OLS=2", param_hint="--group")
    return [heading.strip()] * int(count)
