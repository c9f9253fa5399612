"""Reading text about coefficients. Their names are found first, since they may hold any character."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise

from betahat.errors import FormulaError, LimitError, suggest
from betahat.formula import Expression
from betahat.formula.expressions import walk
from betahat.formula.factors import arithmetic
from betahat.formula.limits import MAX_DEPTH, MAX_NESTING
from betahat.formula.syntax import Fault, read
from betahat.inference.questions.derivatives import RATES
from betahat.inference.questions.patterns import matching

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
    patterns: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """Those of the names that are patterns, with the coefficients that they match."""

    @staticmethod
    def of(text: object, names: Sequence[str], coefficients: Sequence[str] = ()) -> "HypothesisText":
        """Read text. A statement with a * that is not arithmetic is a pattern for the `coefficients`."""
        if not isinstance(text, str) or not text.strip():
            raise FormulaError(f"Give text about the coefficients, such as 'a = b' or 'a / b', not {text!r}.")
        if len(text) > MAX_CHARACTERS:
            raise LimitError(f"The text is longer than {MAX_CHARACTERS:,} characters. Test a whole term by its name.")
        statements, patterns = _statements(text) if "*" in text and coefficients else [text], {}
        for k, statement in enumerate(statements):
            pattern = re.sub(r"==?\s*0$", "", statement.strip()).strip()
            if "*" not in pattern or not coefficients or HypothesisText._is_arithmetic(statement, names):
                continue
            if found := matching(pattern, coefficients):
                patterns[pattern], statements[k] = found, f"`{pattern}`"
            elif re.search(r"^\*|\*$|\*]", pattern):
                raise FormulaError(f"No coefficient matches {pattern[:100]!r}. {suggest(pattern[:100], coefficients)}")
        whole = HypothesisText._symbolic(",".join(statements), [*names, *patterns])
        return replace(whole, written=text, patterns=patterns)

    @staticmethod
    def _is_arithmetic(statement: str, names: Sequence[str]) -> bool:
        try:
            alone = HypothesisText._symbolic(statement, names)
            return all(alone.expression(side) for sides in alone.statements() for side in sides)
        except FormulaError:
            return False

    @staticmethod
    def _symbolic(text: str, names: Sequence[str]) -> "HypothesisText":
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
            found = arithmetic(read(side))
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


def _statements(text: str) -> list[str]:
    """Split text at the commas outside brackets and backticks."""
    depth, ends = 0, [-1]
    for mark in re.finditer(r"`[^`]*`|[][(),]", text):
        depth += (mark[0] in "([") - (mark[0] in ")]")
        if mark[0] == "," and depth <= 0:
            ends.append(mark.start())
    return [text[start + 1 : end] for start, end in pairwise([*ends, len(text)])]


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


def _unknown(text: str, position: int, names: Sequence[str]) -> FormulaError:
    word = found[0] if (found := _NAME_LIKE.match(text, position)) else text[position]
    if word[0] in "<>!":
        return FormulaError("Only equalities can be tested. For a one-sided test of one, halve its p-value.")
    return FormulaError(
        f"There is no coefficient or term {word[:100]!r}. {suggest(word[:100].strip('`'), names)} A name with "
        f"arithmetic signs in it goes in backticks, and the functions are {', '.join(RATES)}."
    )
