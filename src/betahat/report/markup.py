"""Keeping users' text as text in each medium."""

import html
import re
import unicodedata
from collections.abc import Callable, Sequence
from functools import wraps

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
        '"': r"\texttt{\char34}",
    }
)
_SYMBOLS = (
    "−- ≤\\leq ≥\\geq ≠\\neq ≈\\approx ∞\\infty ∑\\sum √\\surd ∂\\partial ∈\\in ∪\\cup ∩\\cap ∅\\emptyset ∆\\Delta "
    "⋅\\cdot ∗\\ast ∼\\sim ′{}' ✓\\surd ↔\\leftrightarrow ⇒\\Rightarrow ς\\varsigma ϵ\\epsilon ϕ\\phi "
    "ΑA ΒB ΕE ΖZ ΗH ΙI ΚK ΜM ΝN ΟO ΡP ΤT ΧX οo"
)
_GREEK = "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΥΦΨΩ"


def _greek(letter: str) -> str:
    name = unicodedata.name(letter).split()[-1].replace("LAMDA", "LAMBDA")
    return "\\" + (name.title() if letter.isupper() else name.lower())


# pdflatex stops at these characters, but has them all as mathematics.
MATHEMATICS = (
    {each[0]: each[1:] for each in _SYMBOLS.split()}
    | {letter: _greek(letter) for letter in _GREEK}
    | {mark: f"{{}}_{plain}" for mark, plain in zip("₀₁₂₃₄₅₆₇₈₉₊₋ₜᵢⱼ", "0123456789+-tij", strict=True)}
    | {mark: f"{{}}^{plain}" for mark, plain in zip("⁰¹²³⁴⁵⁶⁷⁸⁹⁺⁻ⁿ", "0123456789+-n", strict=True)}
)
_LATEX |= {ord(character): f"${command}$" for character, command in MATHEMATICS.items()}

# An underscore inside a word is safe, and reads better as it is. The last three are links' starts and an :emoji:.
_MARKDOWN = re.compile(
    r"""[\\`*\[\]|~$^@{}"']|(?<![^\W_])_|_(?![^\W_])|(?<=-)-|(?<=\.)\.|(?<=www)\.|:(?=//)|:(?=[\w+-]+:)"""
)


class Raw(str):
    """Text that a table writes as it is, so that it can hold LaTeX, HTML or Markdown. All other text is escaped."""


class _PartlyRaw(str):
    pieces: Sequence[str]


def join_texts(texts: Sequence[str], separator: str = "") -> str:
    """As `str.join`, remembering which parts are `Raw`."""
    if not any(isinstance(text, Raw | _PartlyRaw) for text in texts):
        return separator.join(texts)
    whole = _PartlyRaw(separator.join(texts))
    whole.pieces = [piece for text in texts for piece in (separator, text)][1:]
    return whole


def _unless_raw(escape: Callable[[str], str]) -> Callable[[str], str]:
    @wraps(escape)
    def escaped(text: str) -> str:
        if isinstance(text, _PartlyRaw):
            return "".join(map(escaped, text.pieces))
        return str(text) if isinstance(text, Raw) else escape(text)

    return escaped


@_unless_raw
def html_text(text: str) -> str:
    """Escape text for a page."""
    return html.escape(visible(text))


@_unless_raw
def markdown_text(text: str) -> str:
    """Escape what GitHub, pandoc or Quarto would obey: also citations, attributes, and smart quotes and dashes."""
    return html.escape(_MARKDOWN.sub(r"\\\g<0>", visible(text)), quote=False)


def markdown_paragraph(text: str) -> str:
    """At the start of a line, further marks begin a heading, a caption or a list, such as `(1)`, `a.` and `Table:`."""
    if isinstance(text, Raw):
        return str(text)
    return re.sub(r"^(?:(?=[#+\-:%(=])|\w+(?=[.):]))", r"\g<0>\\", markdown_text(text).strip())


@_unless_raw
def latex_text(text: str) -> str:
    """Escape text for LaTeX, parting the pairs that it would join, such as -- and two commas."""
    escaped = unicodedata.normalize("NFC", visible(text)).translate(_LATEX)
    escaped = re.sub(r"(?<![\w}])'|'(?![\w$])", r"\\textquotesingle{}", escaped)
    # After the \\ that ends a row, a leading [ or * would be read as its argument.
    return re.sub(r"^(?=\s*[\[*])|(?<=-)(?=-)|(?<=,)(?=,)", "{}", escaped)


def spreadsheet_text(text: str) -> str:
    """Put an apostrophe before text that a spreadsheet would run."""
    return f"'{text}" if re.search(FORMULA_START, text) and not re.fullmatch(PLAIN_NUMBER, text) else text
