"""Many regressions at a glance, for a terminal: a few of them in full, or each coefficient's spread across all."""

from collections.abc import Mapping, Sequence

import numpy as np
from rich.cells import cell_len

from betahat.linalg.arrays import Matrix, Vector
from betahat.report.grid import PAGE_WIDTH, paragraph, side_by_side
from betahat.report.rounding import MISSING, align_points, count, decimals, significant

MOST_LISTED = 12
_QUANTILES = {"Lowest": 0.0, "25%": 0.25, "Median": 0.5, "75%": 0.75, "Highest": 1.0}


def page(title: str, facts: Mapping[str, str], body: Sequence[str], notes: Sequence[str]) -> str:
    indent = max(map(len, facts)) + 3
    heading = [title, *(line for label, text in facts.items() for line in paragraph(text, f"{label}:".ljust(indent)))]
    listed = [line for note in notes for line in paragraph(note, "- ")]
    return "\n\n".join("\n".join(block) for block in (heading, body, listed and ["Notes", *listed]) if block)


def in_full(
    labels: Sequence[str], terms: Sequence[str], coefficients: Matrix, errors: Matrix, nobs: Vector, r2: Vector
) -> list[str]:
    """Return a column for each regression, with errors beneath the estimates; or nothing if that is too wide."""
    columns = [["", *(cell for term in terms for cell in (term, "")), "Rows", "R-squared"]]
    for k, label in enumerate(labels):
        pairs = zip(coefficients[:, k], errors[:, k], strict=True)
        cells = [cell for b, se in pairs for cell in (significant(b), "" if np.isnan(b) else f"({significant(se)})")]
        columns.append([label, *align_points([*cells, count(nobs[k]), decimals(r2[k], 4)])])
    header, *rows = side_by_side(columns, "<>")
    rule = "-" * max(map(cell_len, [header, *rows]))
    if len(rule) > PAGE_WIDTH:
        return []
    return [header, rule, *rows[:-2], rule, *rows[-2:], "Standard errors are in parentheses."]


def spread(terms: Sequence[str], coefficients: Matrix, noun: str) -> list[str]:
    """Return a row for each term: how many of the regressions have it, and the quartiles of their estimates."""
    present = [row[~np.isnan(row)] for row in coefficients]
    quantiles = [np.quantile(row, list(_QUANTILES.values())) if len(row) else None for row in present]
    columns = [["", *terms], [noun.capitalize(), *(count(len(row)) for row in present)]]
    for k, heading in enumerate(_QUANTILES):
        columns.append([heading, *align_points([MISSING if row is None else significant(row[k]) for row in quantiles])])
    header, *rows = side_by_side(columns, "<>")
    return [f"Estimates across the {noun}", header, "-" * cell_len(header), *rows, "-" * cell_len(header)]
