"""Several results side by side."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from betahat.errors import OptionError, suggest
from betahat.files import path_of, replacing
from betahat.inference.student import check_level
from betahat.messages import Message, keyword
from betahat.models.table_contents import as_text, panels_of, shared_headings, spanning
from betahat.report import table_formats
from betahat.report.comparison import BELOW, Comparison, Row
from betahat.report.markup import join_texts
from betahat.report.table_excel import write_excel
from betahat.report.table_latex import as_latex
from betahat.report.table_layout import Wording, lay_out_table
from betahat.report.table_rows import STATISTICS, Choices, own_row
from betahat.report.table_word import write_word

_TEXTS = {
    "text": table_formats.as_text,
    "markdown": table_formats.as_markdown,
    "latex": as_latex,
    "html": table_formats.as_html,
    "csv": table_formats.as_csv,
}
OFFICE = {"docx": write_word, "xlsx": write_excel}
_SUFFIXES = {".txt": "text", ".md": "markdown", ".tex": "latex", ".html": "html", ".htm": "html", ".csv": "csv"}
_SUFFIXES |= {f".{name}": name for name in OFFICE}


@dataclass(frozen=True, repr=False)
class Table:
    """Models side by side. Print it, show it in a notebook, `render` it or `save` it."""

    _comparison: Comparison

    def render(self, format: str = "text") -> str:
        """Return the table as "text", "markdown", "latex", "html" or "csv"."""
        return _TEXTS[format_for(None, format)](self._comparison)

    def save(self, path: str | os.PathLike[str], format: str | None = None) -> None:
        """Write the table, by default in the format that the extension names: also "docx" and "xlsx". Text is UTF-8."""
        format = format_for(path, format)
        with replacing(path) as draft:
            if format in OFFICE:
                OFFICE[format](self._comparison, draft)
            else:
                draft.write_text(self.render(format), encoding="utf-8", errors="backslashreplace")

    def __repr__(self) -> str:
        return self.render().rstrip("\n")

    def _repr_html_(self) -> str:
        return self.render("html")

    def _repr_markdown_(self) -> str:
        """Quarto takes this for Word and PDF."""
        return self.render("markdown")


def format_for(path: str | os.PathLike[str] | None, format: str | None) -> str:
    """Return the format that was named, or else that of the file; without either, text."""
    if path is None and format in OFFICE:
        remedy = Message(f"Use save('table.{format}').", shell=f"Use -o table.{format}.")
        raise OptionError(f"A table in {format} is a file, not text. ", remedy)
    if format or path is None:
        return _one_of("format", format or "text", [*_TEXTS, *OFFICE])
    if (suffix := path_of(path).suffix.lower()) not in _SUFFIXES:
        raise OptionError(
            f"Cannot tell the format of {str(path)!r}. End it in {', '.join(_SUFFIXES)}, or name a format."
        )
    return _SUFFIXES[suffix]


def table(
    fits: Any,
    *,
    titles: Sequence[str] | None = None,
    groups: Mapping[str, int | Sequence[int]] | Sequence[str | None] | None = None,
    statistics: Sequence[str] | None = None,
    rows: Mapping[str, Iterable[object]] | None = None,
    labels: Mapping[str, str] | None = None,
    variable_labels: bool = True,
    keep: Sequence[str] = (),
    drop: Sequence[str] = (),
    digits: int | None = None,
    stars: bool | Sequence[float] = False,
    below: str | None = "std_error",
    level: float = 0.95,
    details: bool = True,
    caption: str | None = None,
    label: str | None = None,
    notes: Sequence[str] = (),
) -> Table:
    """Put results side by side, a column for each. Any text may be `Raw`, and is otherwise escaped.

    Args:
        fits: A list, or a mapping from titles, of fits and tidy frames of estimates; or any `Fits`. A mapping from
            headings to such lists makes panels, one above another.
        titles: A heading for each column; (1), (2), ... by default.
        groups: Headings that span columns: each with its number of columns or their positions, or one for each column.
        statistics: Names from `glance`, or mean_y, clusters or first_stage_f. By default nobs, r2 and within_r2.
        rows: Rows of your own, each a label with a value for every column.
        labels: What to show in place of a term, a column or a statistic. Terms with one label share a row.
        variable_labels: Whether to use the labels that a Stata, SPSS or SAS file gives its variables.
        keep: The terms to show, in order. A factor's name stands for all its levels, and * for any text.
        drop: The terms to leave out, named in the same way.
        digits: Decimal places. By default each term has enough for three digits of its standard error.
        stars: Whether to mark p < 0.05, 0.01 and 0.001; or other thresholds.
        below: What goes under each estimate: "std_error", "statistic", "p_value", "interval" or None.
        level: The confidence of the intervals.
        details: Whether to show the rows on fixed effects, instruments, weights and the covariance.
        caption: A title for the whole.
        label: The name by which LaTeX refers to the table, and its id in HTML.
        notes: Lines to put under the table.
    """
    check_level(level)
    if digits is not None and not (isinstance(digits, int) and 0 <= digits <= 17):
        raise OptionError(keyword("digits"), f" is {digits!r}. Give a number of decimal places from 0 to 17.")
    if label is not None and not (isinstance(label, str) and re.fullmatch(r"[\w:./+-]+", label, re.ASCII)):
        raise OptionError(f"The table's label is {label!r}. Use letters, digits and _ : . / + -, as in 'tab:wages'.")
    for name, given in {"labels": labels, "rows": rows}.items():
        if not isinstance(given, Mapping | None):
            raise OptionError(f"{name} is a {type(given).__name__}. Give a dict.")
    choices = Choices(
        None if statistics is None else [_one_of("statistic", key, STATISTICS) for key in _texts(statistics)],
        {str(name): as_text(text) for name, text in (labels or {}).items()},
        _texts(keep or ()),
        _texts(drop or ()),
        digits,
        _thresholds(stars),
        below and _one_of("choice for below", below, BELOW),
        level,
        bool(details),
        variable_labels,
    )
    panels = panels_of(fits, level)
    own_titles, own_groups = shared_headings(panels)
    size = len(own_titles)
    if titles is not None and len(titles := _texts(titles)) != size:
        raise OptionError(f"There are {len(titles)} titles for {size} models. Give one title for each.")
    absent = [join_texts([*filter(None, [name]), note], ": ") for name, each in panels.items() for note in each.notes]
    wording = Wording(
        own_groups if groups is None else spanning(groups, size),
        titles or own_titles,
        [_own_row(as_text(name), values, size, digits) for name, values in (rows or {}).items()],
        as_text(caption),
        label,
        [*absent, *_texts(notes or ())],
    )
    return Table(lay_out_table({name: panel.columns for name, panel in panels.items()}, wording, choices))


def _own_row(label: str, values: Iterable[object], size: int, digits: int | None) -> Row:
    listed = list(values) if isinstance(values, Iterable) and not isinstance(values, str) else [values]
    if len(listed) != size:
        raise OptionError(f"The row {label!r} has {len(listed)} values for {size} columns. Give one for each.")
    return own_row(label, [each.item() if isinstance(each, np.generic) else each for each in listed], digits)


def _texts(given: Iterable[object]) -> list[str]:
    return [given] if isinstance(given, str) else list(map(as_text, given))


def _one_of(what: str, name: str, known: Iterable[str]) -> str:
    if name not in known:
        raise OptionError(f"{name!r} is not a {what}. {suggest(str(name), known)}")
    return name


def _thresholds(stars: bool | Sequence[float]) -> list[float]:
    if isinstance(stars, bool):
        return [0.05, 0.01, 0.001] if stars else []
    if not isinstance(stars, Iterable) or not all(isinstance(level, float) and 0 < level < 1 for level in stars):
        raise OptionError(f"stars is {stars!r}. Give True, or p-values such as (0.1, 0.05, 0.01).")
    return sorted(set(stars), reverse=True)
