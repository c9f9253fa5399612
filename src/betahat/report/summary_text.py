"""The summary for a terminal."""

from collections.abc import Mapping, Sequence

from rich.cells import cell_len

from betahat.report.grid import PAGE_WIDTH, paragraph, side_by_side
from betahat.report.summary import Summary

# To fit the page the interval first loses a digit, and then the decimal points go out of line.
_LAYOUTS = ((4, True), (3, True), (4, False), (3, False))


def as_text(summary: Summary) -> str:
    """Return a fit's summary."""
    return text_page(summary.method, dict(summary.facts()), [_coefficients(summary), _measures(summary)], summary.notes)


def text_page(title: str, facts: Mapping[str, str], body: Sequence[list[str]], notes: Sequence[str]) -> str:
    """Put a title and facts above some blocks of lines, and notes below them."""
    indent = max(map(len, facts)) + 3
    heading = [title, *(line for label, text in facts.items() for line in paragraph(text, f"{label}:".ljust(indent)))]
    below = [line for note in notes for line in paragraph(note, "- ")]
    return "\n\n".join("\n".join(block) for block in (heading, *body, below and ["Notes", *below]) if block)


def _coefficients(summary: Summary) -> list[str]:
    if not summary.coefficients:
        return ["The model has no coefficients."]
    layouts = [side_by_side(summary.columns(*layout), "<>") for layout in _LAYOUTS]
    narrowest = min(cell_len(lines[0]) for lines in layouts)
    room = PAGE_WIDTH if narrowest <= PAGE_WIDTH else narrowest + 12  # long names have overrun the page already
    header, *rows = next(lines for lines in layouts if cell_len(lines[0]) <= room)
    rule = "-" * cell_len(header)
    return [header, rule, *rows, rule]


def _measures(summary: Summary) -> list[str]:
    groups = [side_by_side(list(zip(*group, strict=True)), "<>") for group in summary.measures()]
    return [*side_by_side(groups, "<", gap=4), *filter(None, [summary.f_test()])]
