"""The summary as Markdown. Quarto takes this for Word and PDF, where it would keep only the tables of the HTML."""

from collections.abc import Iterable, Sequence

from betahat.report.grid import pipe_table
from betahat.report.markup import markdown_paragraph, markdown_text
from betahat.report.summary import Summary


def as_markdown(summary: Summary) -> str:
    """Return a fit's summary."""
    measures = ("; ".join(f"{label}: {value}" for label, value in group) for group in summary.measures())
    lines = [*measures, *filter(None, [summary.f_test()])]
    return markdown_page(summary.method, summary.facts(), summary.columns(), lines, summary.notes)


def markdown_page(
    title: str,
    facts: Iterable[tuple[str, str]],
    columns: Sequence[Sequence[str]],
    lines: Iterable[str],
    notes: Iterable[str],
) -> str:
    """Put a title and facts above a table, whose columns each start with a heading, and lines and notes below it."""
    blocks = (
        f"**{markdown_text(title)}**",
        "\\\n".join(markdown_paragraph(f"{label}: {text}") for label, text in facts),
        pipe_table([[markdown_text(cell.strip()) for cell in row] for row in zip(*columns, strict=True)], ">"),
        "\\\n".join(map(markdown_paragraph, lines)),
        "\n".join(f"- {markdown_paragraph(note)}" for note in notes),
    )
    return "\n\n".join(filter(None, blocks)) + "\n"
