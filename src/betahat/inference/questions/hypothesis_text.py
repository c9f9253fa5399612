"""Reading text about coefficients. Their names are found first, since they may hold any character."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache

from betahat.errors import FormulaError, LimitError, suggest
from betahat.formula import Expression
from betahat.formula.expressions import walk
from betahat.formula.factors import arithmetic
from betahat.formula.limits import MAX_DEPTH, MAX_NESTING
from betahat.formula.syntax import Fault, read
from betahat.inference.questions.derivatives import RATES

MAX_CHARACTERS = 100_000

_NUMBER = r"(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?"
_PLAIN = re.compile(rf"(?:[\s=,+*/^()\0-]|{_NUMBER}(?![\w.`])|(?:np\.)?(?:{'|'.join(RATES)})\s*\()*+", re.ASCII)
_NAME_LIKE = re.compile(r"(?:\([^()]*\)|\[[^\]]*\]|`[^`]*`|[^\s=,+*/^()-])+")
_ENCLOSED = re.compile(r"`[^`]*`|[(\[].*[)\]]", re.DOTALL)


@dataclass(frozen=True, slots=True)
class HypothesisText:
    """Text in which name k has become the symbol `_k`."""

    written: str
    symbolic: str
    names: Sequence[str]

    @staticmethod
    def of(text: object, names: Sequence[str]) -> "HypothesisText":
        if not isinstance(text, str) or not text.strip():
            raise FormulaError(f"Give text about the coefficients, such as 'a = b' or 'a / b', not {text!r}.")
        if len(text) > MAX_CHARACTERS:
            raise LimitError(f"The text is longer than {MAX_CHARACTERS:,} characters. Test a whole term by its name.")
        symbolic, masked, done = "", "", 0
        for start, end, _, k in sorted(_mentions(text, names), key=lambda each: (each[0], -each[1], each[2])):
            if start >= done:
                symbolic += f"{text[done:start]} _{k} "
                masked += text[done:start].replace("\0", "?") + "\0" * (end - start)
                done = end
        plain = _PLAIN.match(masked + text[done:].replace("\0", "?"))
        if plain and plain.end() < len(text):
            raise _unknown(text, plain.end(), names)
        return HypothesisText(text, symbolic + text[done:], names)

    def statements(self) -> list[list[str]]:
        """Return the sides of each equation. Commas come between equations."""
        return [re.split("==?", statement) for statement in self.symbolic.split(",")]

    def name_of(self, side: str) -> str | None:
        """Return the name that is the whole of one side, if one is."""
        return self.names[int(side.strip()[1:])] if re.fullmatch(r"\s*_\d+\s*", side) else None

    def expression(self, side: str) -> Expression:
        """Return one side's arithmetic, on symbols."""
        try:
            found = _parsed(side)
            if all(depth <= MAX_DEPTH for _, depth in walk(found)):
                return found
        except Fault:
            raise FormulaError(
                f"Cannot read {self.written[:200]!r}. Join coefficients and numbers with + - * / **, close every "
                "parenthesis, and put something on each side of = and of a comma."
            ) from None
        except LimitError:
            pass  # its message is about formulas
        raise LimitError(
            f"The text has more than {MAX_DEPTH} operations in a row, or nests more than {MAX_NESTING} deep. "
            "Group a long sum in parentheses."
        )


@lru_cache(maxsize=64)
def _parsed(side: str) -> Expression:
    """With names replaced by symbols, most hypotheses are made of the same few sides."""
    return arithmetic(read(side))


def _mentions(text: str, names: Sequence[str]) -> Iterator[tuple[int, int, bool, int]]:
    """Yield where each name stands, and whether its spacing differs. Backticks may enclose it or its parts."""
    for k, name in enumerate(names):
        tokens = re.findall(r"\w+|\*\*|[^\s`]", name)
        if not tokens or not all(token in text for token in tokens if token != "**"):
            continue
        body = r"[\s`]*+".join(r"(?:\*\*|\^)" if token == "**" else re.escape(token) for token in tokens)
        for found in re.finditer(rf"(?<![\w.`\[:])(?:`{re.escape(name)}`|`?{body}`?)(?![\w.`\[(:])", text):
            # Outside backticks `a-b` is a difference and 2020 a number, whatever columns there are.
            is_arithmetic = re.search(r"[=,+*/^-]", _ENCLOSED.sub("", found[0])) or re.fullmatch(_NUMBER, found[0])
            if found[0].count("`") % 2 == 0 and not is_arithmetic:
                yield found.start(), found.end(), found[0].replace("`", "") != name.replace("`", ""), k


def _unknown(text: str, place: int, names: Sequence[str]) -> FormulaError:
    word = found[0] if (found := _NAME_LIKE.match(text, place)) else text[place]
    if word[0] in "<>!":
        return FormulaError("Only equalities can be tested. For a one-sided test of one, halve its p-value.")
    return FormulaError(
        f"There is no coefficient or term {word[:100]!r}. {suggest(word[:100].strip('`'), names)} A name with "
        f"arithmetic signs in it goes in backticks, and the functions are {', '.join(RATES)}."
    )
