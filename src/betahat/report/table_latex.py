"""A comparison as a booktabs table that fits the page."""

import re

from rich.cells import cell_len

from betahat.report.comparison import LONG_LABEL, SHORT_HEADING, Cell, Comparison, Heading, Row, with_starts
from betahat.report.markup import MATHEMATICS, Raw, latex_text

# Widths in ems.
_CHARACTER = 0.5
_STAR = 0.42
_GAP = 1.2  # LaTeX's own, between columns
_NARROW_PAGE = 30


def as_latex(table: Comparison) -> str:
    """Return a `tabular`, inside a floating `table` if there is a caption or a label. Many columns make several."""
    parts = []
    for k, page in enumerate(table.pages()):
        lines = _tabular(page)
        if table.caption or table.label:
            caption = rf"\caption{{{latex_text(table.caption or '')}}}"
            head = [r"\tablename~\thetable{} (continued)\par"] if k else [caption]
            head += [rf"\label{{{table.label}}}"] if table.label and not k else []
            lines = [r"\begin{table}[htbp]", r"\centering", *head, r"\smallskip", *lines, r"\end{table}"]
        parts.append("\n".join(lines) + "\n")
    return ("\n" if table.caption or table.label else "\n\\bigskip\n").join(parts)


def _tabular(table: Comparison) -> list[str]:
    # Stars take no width, so that the numbers stay centred over their errors. Each gap has room for them instead.
    size, stars = len(table.titles), _STAR * table.most_stars
    extra, widths = max(0.0, stars + 0.7 - _GAP), table.widths()
    width = _CHARACTER * sum(widths) + (_GAP + extra) * len(widths)
    columns = "l" + "c" * size
    if extra:
        columns = rf"@{{\extracolsep{{{extra:.2g}em}}\hspace{{\tabcolsep}}}}{columns}@{{\hspace{{{stars:.2g}em}}}}"
    lines = [rf"\begin{{tabular}}{{{columns}}}", r"\toprule"]
    for headings in table.header:
        lines.append(" & ".join(["", *map(_heading, headings)]) + r" \\")
        rules = (rf"\cmidrule(lr){{{k + 1}-{k + each.size}}}" for k, each in with_starts(headings) if each.is_ruled)
        lines += filter(None, ["".join(rules)])
    for block in table.blocks:
        lines += [r"\midrule", *(_row(row, size) + r" \\" for row in block)]
    lines.append(r"\bottomrule")
    # A little narrower than the table, since a wider note would stretch its last column.
    paragraph = rf"\multicolumn{{{size + 1}}}{{l}}{{\parbox[t]{{{max(16, 0.8 * width):.0f}em}}"
    lines += [rf"{paragraph}{{\footnotesize\raggedright {latex_text(note)}\strut}}}} \\" for note in table.notes]
    lines.append(r"\end{tabular}")
    if width <= _NARROW_PAGE:
        return lines
    return [
        r"% With \usepackage{graphicx}, this table shrinks to fit the page.",
        r"{\providecommand{\resizebox}[3]{#3}\noindent",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        *lines[:-1],
        lines[-1] + "}}",
    ]


def _wrapped(text: str, size: int = 1) -> str:
    if isinstance(text, Raw) or cell_len(text) <= SHORT_HEADING * size or " " not in text:
        return latex_text(text)
    characters = max(SHORT_HEADING * size * (0.8 if size > 1 else 1), *map(cell_len, text.split(" ")))
    return rf"\parbox[t]{{{_CHARACTER * characters:.3g}em}}{{\centering {latex_text(text)}\strut}}"


def _heading(heading: Heading) -> str:
    text = _wrapped(heading.text, heading.size)
    return text if heading.size == 1 else rf"\multicolumn{{{heading.size}}}{{c}}{{{text}}}"


def _row(row: Row, size: int) -> str:
    label = latex_text(row.shown_label)
    if not row.cells:
        return rf"\multicolumn{{{size + 1}}}{{l}}{{\textit{{{label}}}}}"
    if cell_len(row.shown_label) > LONG_LABEL and not isinstance(row.label, Raw):
        # It rises from the estimate's line, so that the error stays right under the estimate.
        label = rf"\parbox[b]{{{0.45 * LONG_LABEL:g}em}}{{\raggedright\strut {label}}}"
    return " & ".join([r"\quad " * (row.kind == "under") + label, *(_cell(row, cell) for cell in row.cells)])


def _cell(row: Row, cell: Cell) -> str:
    if isinstance(cell, str):
        return _wrapped(cell)
    number = re.sub(r"e\+?(-?)0*(\d+)", r"{\\times}10^{\1\2}", row.text(cell, stars=False))
    number = re.sub(r",(?=\d)", "{,}", number).replace("NA", r"\mathrm{NA}").replace("inf", r"\infty")
    return f"${number.translate(str.maketrans(MATHEMATICS))}$" + (cell.stars and rf"\rlap{{$^{{{cell.stars}}}$}}")
