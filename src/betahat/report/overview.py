"""Many regressions at a glance: a few of them in full, or each coefficient's spread across all."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from rich.cells import cell_len

from betahat.linalg.arrays import Mask, Matrix, Vector
from betahat.report.grid import PAGE_WIDTH, paragraph, side_by_side
from betahat.report.markup import html_text
from betahat.report.rounding import MISSING, align_points, count, decimals, significant
from betahat.report.summary_html import html_page, numbers_as_html
from betahat.report.summary_markdown import markdown_page
from betahat.report.summary_text import text_page

MOST_LISTED = 12
_QUANTILES = {"Lowest": 0.0, "25%": 0.25, "Median": 0.5, "75%": 0.75, "Highest": 1.0}
_LEGEND = "Standard errors are in parentheses."


@dataclass(frozen=True)
class Overview:
    """The matrices have a row for each term and a column for each regression."""

    noun: str
    facts: Mapping[str, str]
    names: Sequence[str] | None
    """Each regression's, if they are few enough to list."""
    is_numbered: bool
    """Whether the names are too long for headings, and go in a key."""
    terms: Sequence[str]
    coefficients: Matrix
    errors: Matrix
    in_model: Mask
    """Whether the term is in the regression's model. If not, its cell is blank."""
    nobs: Vector
    r2: Vector
    notes: Sequence[str]

    def as_text(self) -> str:
        """Return it for a terminal, where the regressions are listed only if they fit its width."""
        header, *rows = side_by_side(self._columns(), "<>") if self.names else [""]
        rule = "-" * max(map(cell_len, [header, *rows]))
        if self.names and len(rule) <= PAGE_WIDTH:
            key = (line for number, name in self._key() for line in paragraph(name, f"{number} "))
            body = [header, rule, *rows[:-2], rule, *rows[-2:], _LEGEND, *key]
        else:
            header, *rows = side_by_side(self._spread(), "<>")
            body = [self._across, header, "-" * cell_len(header), *rows, "-" * cell_len(header)]
        return text_page(self._title, self.facts, [body], self.notes)

    def as_html(self) -> str:
        """Return it for a notebook."""
        body = [numbers_as_html(self._columns()), f"<p>{'<br>'.join(map(html_text, self._lines()))}</p>"]
        return html_page(self._title, self.facts.items(), body, self.notes)

    def as_markdown(self) -> str:
        """Return it for Quarto's Word and PDF documents."""
        return markdown_page(self._title, self.facts.items(), self._columns(), self._lines(), self.notes)

    @property
    def _title(self) -> str:
        return f"Least squares for each {self.noun}"

    @property
    def _across(self) -> str:
        return f"Estimates across the {self.noun}s"

    def _key(self) -> list[tuple[str, str]]:
        return [(f"({k + 1})", name) for k, name in enumerate(self.names or ()) if self.is_numbered]

    def _lines(self) -> list[str]:
        return [_LEGEND, *map(" ".join, self._key())] if self.names else [f"{self._across}."]

    def _columns(self) -> list[list[str]]:
        """Return a column for each regression, with errors beneath the estimates; or for many, their spread."""
        if not self.names:
            return self._spread()
        columns = [["", *(cell for term in self.terms for cell in (term, "")), "Rows", "R-squared"]]
        for k, name in enumerate([number for number, _ in self._key()] or self.names):
            cells: list[str] = []
            for b, se, shown in zip(self.coefficients[:, k], self.errors[:, k], self.in_model[:, k], strict=True):
                cells += significant(b) if shown else "", "" if np.isnan(b) else f"({significant(se)})"
            columns.append([name, *align_points([*cells, count(self.nobs[k]), decimals(self.r2[k], 4)])])
        return columns

    def _spread(self) -> list[list[str]]:
        """Return for each term how many of the regressions have it, and the quartiles of their estimates."""
        present = [row[~np.isnan(row)] for row in self.coefficients]
        quantiles = [np.quantile(row, list(_QUANTILES.values())) if len(row) else None for row in present]
        columns = [["", *self.terms], [f"{self.noun.capitalize()}s", *(count(len(row)) for row in present)]]
        for k, heading in enumerate(_QUANTILES):
            spelled = [MISSING if row is None else significant(row[k]) for row in quantiles]
            columns.append([heading, *align_points(spelled)])
        return columns
