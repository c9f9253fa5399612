"""Keeping users' text as text in each medium."""

import html
import re

from betahat.terminal import visible

# A spreadsheet runs a cell that begins like a formula, unless it is a plain number. polars reads these patterns too.
FORMULA_START = r"^[\s\x00]*[=+\-@＝＋－＠]|^[\t\r]"
PLAIN_NUMBER = r"^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?$"

_LATEX = str.maketrans(
    {character: rf"\{character}" for character in "&%$#_{}"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "`": r"\textasciigrave{}",
        '"': "''",
    }
)


def html_text(text: str) -> str:
    return html.escape(visible(text))


def markdown_text(text: str) -> str:
    """Escape what Markdown would obey. An underscore inside a word is safe, and reads better as it is."""
    marks = r"[\\`*\[\]|~$^]|(?<![^\W_])_|_(?![^\W_])|:(?=//)"
    return html.escape(re.sub(marks, r"\\\g<0>", visible(text)), quote=False)


def latex_text(text: str) -> str:
    # After the \\ that ends a row, a leading [ or * would be read as its argument; -- would be a dash.
    return re.sub(r"^(?=\s*[\[*])|(?<=-)(?=-)", "{}", visible(text).translate(_LATEX))


def spreadsheet_text(text: str) -> str:
    """Put an apostrophe before text that a spreadsheet would run."""
    return f"'{text}" if re.search(FORMULA_START, text) and not re.fullmatch(PLAIN_NUMBER, text) else text
