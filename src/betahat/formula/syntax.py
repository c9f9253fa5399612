"""Text to a syntax tree. What an operator means, in a list of terms or in arithmetic, is decided later."""

import re
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import TYPE_CHECKING, Any, Literal, cast

from rich.cells import cell_len

from betahat.errors import LimitError
from betahat.formula.limits import MAX_CHARACTERS, MAX_NESTING
from betahat.messages import Message, for_shell

if TYPE_CHECKING:
    from lark import Lark, Token

# A name takes in any non-ASCII character, as \w misses the combining marks of many scripts; `name` checks it.
_GRAMMAR = r"""
?start:   either   (TILDE either)*
?either:  both     (BAR both)*
?both:    compare  (AND compare)*
?compare: sum      (COMPARE sum)*
?sum:     product  (SIGN product)*
?product: interact (TIMES interact)*
?interact: signed  (COLON signed)*
?signed: SIGN signed -> sign
       | atom POWER signed -> power
       | atom
?atom: NAME -> name
     | QUOTED -> quoted
     | NUMBER -> number
     | TEXT -> text
     | DOT -> dot
     | "(" either ")"
     | NAME "(" _arguments? ")" -> call
     | BRACKET _arguments? "]" -> list
     | atom BRACKET _arguments "]" -> index
_arguments: argument ("," argument)*
?argument: either | NAME "=" either -> keyword

TILDE: "~"
BAR: "|"
AND: "&"
COLON: ":"
DOT: "."
BRACKET: "["
COMPARE: /[<>=!]=|[<>]/
SIGN: /[+-]/
POWER.2: /\*\*|\^/
TIMES: /\/\/|[*\/%]/
NUMBER.2: /([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?/
NAME: /\.?[^\x00-@\[-^`{-\x7f\s][^\x00-,\-\/:-@\[-^`{-\x7f\s]*/
QUOTED: /`[^`]+`/
TEXT: /"([^"\\]|\\.)*"|'([^'\\]|\\.)*'/
%ignore /\s+/
"""

# What the writer probably meant, by the text at the place where reading stopped.
_HINTS = (
    (r"\.\w", "Write Stata's L(1/3).x as l(x, 1:3), and join terms with +."),
    (r"\.\.", "fixest's macros (..x) are not supported. Write the terms out."),
    (r"#", "Write Stata's a#b as a:b, and a##b as a * b. There i.g is C(g), and c.x is x."),
    (r"[`'\"]", "A quote here is out of place, empty or never closed."),
    (r"[−–—×∼“”‘’]", "Retype this character as its plain keyboard form."),
    (r"\{", "Write arithmetic inside I(), as in I(x + 1)."),
    (r"=", "Put ~ between the response and the terms, and compare with == inside I()."),
    (r"~", "The response comes before ~. Instruments go last, with no parentheses: y ~ x | d ~ z."),
    (r"[)\],*/:^|]", "Something is missing before this, or it does not belong here."),
    (r"$", "The formula ends too early: a term or a closing parenthesis is missing."),
    (r"", "Join terms with +, and put a name that has spaces or symbols in backticks, as in `unit price`."),
)
_CONDITION_HINTS = (
    (r"=", "Compare with ==, <=, >= or !=."),
    (r"and\b|or\b|[&|]", "Join conditions with a single & (and) or | (or)."),
    (r"is\b", "To keep the rows in which x is not missing, write x == x."),
    (r"in\b|not\b", "List the alternatives, as in g == 'a' | g == 'b', or g != 'a' & g != 'b'."),
    (r"[!~]", "There is no negation. Reverse the comparison, or write (condition) == 0."),
    (r"[`'\"]", "A quote here is out of place, empty or never closed."),
    (r"", "Write comparisons joined by & and |, with text in quotes and odd names in backticks: `a b` > 0 & g == 'c'."),
)

Kind = Literal["name", "quoted", "number", "text", "dot", "call", "list", "index", "keyword", "sign", "power", "run"]


@dataclass(frozen=True, slots=True)
class Node:
    """A piece of syntax, and the position of its token. A `run` is operands between operators of one rank."""

    kind: Kind
    token: str
    position: int
    children: tuple["Node", ...] = ()
    operators: tuple[str, ...] = ()
    nesting: int = 0

    def is_run_of(self, *operators: str) -> bool:
        """Say whether this is a run that begins with one of these operators."""
        return self.kind == "run" and self.token in operators

    def split(self, operator: str) -> tuple["Node", ...]:
        """Return the operands between an operator that is alone in its rank; or just this node."""
        return self.children if self.is_run_of(operator) else (self,)


class Fault(Exception):
    """A mistake at a position in the text. `parse` turns it into a `FormulaError` that shows the position."""

    def __init__(self, position: int, message: str) -> None:
        self.position, self.message = position, message

    def shown_in(self, text: str) -> str:
        """Return the message, the text around the position, and a caret under it."""
        start, end = max(0, self.position - 50), self.position + 30
        before = ("..." if start else "") + _visible(text[start : self.position])
        after = _visible(text[self.position : end]) + ("..." if end < len(text) else "")
        message = Message(_visible(self.message), shell=_visible(for_shell(self.message)))
        return message + f"\n    {before}{after}\n    {' ' * cell_len(before)}^"


def _visible(text: str) -> str:
    return "".join(c if c.isprintable() else " " if c.isspace() else ascii(c)[1:-1] for c in text)


def _node(kind: Kind, token: "Token", children: list[Node], operators: tuple[str, ...] = ()) -> Node:
    nesting = max((child.nesting + 1 for child in children), default=0)
    if nesting > MAX_NESTING:
        raise LimitError(f"The formula nests more than {MAX_NESTING} deep. Compute the term as a column.")
    return Node(kind, str(token), token.start_pos or 0, tuple(children), operators, nesting)


class _Builder:
    """Makes each node as the parser finishes it, so that no tree is ever walked before it is bounded."""

    def name(self, parts: list[Any]) -> Node:
        name = _node("name", parts[0], [])
        for offset, character in enumerate(name.token):
            if character != "." and not f"_{character}".isidentifier():
                message = f"Cannot read {character!r}. Retype it, or put the column's name in backticks."
                raise Fault(name.position + offset, message)
        return name

    def power(self, parts: list[Any]) -> Node:
        return _node("power", parts[1], parts[::2])

    def index(self, parts: list[Any]) -> Node:
        return _node("index", parts[1], [parts[0], *parts[2:]])

    def run(self, parts: list[Any]) -> Node:
        if len(parts) == 1:
            return cast(Node, parts[0])
        return _node("run", parts[1], parts[::2], tuple(map(str, parts[1::2])))

    start = either = both = compare = sum = product = interact = run

    def __default__(self, rule: str, parts: list[Any], _: object) -> Any:
        if rule.startswith("_"):  # lark splices these into their parent
            from lark import Tree

            return Tree(rule, parts)
        return _node(cast(Kind, str(rule)), parts[0], parts[1:])


@cache
def _parser() -> "Lark":
    from lark import Lark

    return Lark(_GRAMMAR, parser="lalr", lexer="basic", transformer=_Builder())


def separated(text: str, *operators: str) -> list[str]:
    """Cut text that `read` accepts at these operators, outside any brackets. It ends at one that it did not open."""
    parts: list[str] = []
    start, depth, follows_operand = 0, 0, False
    for token in _parser().lex(text):
        position = token.start_pos or 0
        depth += (token in ("(", "[")) - (token in (")", "]"))
        if depth < 0:
            return [*parts, text[start:position]]
        if not depth and follows_operand and token in operators:
            parts.append(text[start:position])
            start = position + len(token)
        follows_operand = token in (")", "]") or token.type in ("NAME", "QUOTED", "NUMBER", "TEXT", "DOT")
    return [*parts, text[start:]]


@lru_cache(maxsize=16)
def right_side(text: str) -> str:
    """Return all that follows the responses, from the ~ on."""
    return text[text.index("~") if text.count("~") == 1 else len(separated(text, "~")[0]) :]


def names_in(text: str) -> tuple[str, ...]:
    """Return the words of a formula, among which is every column that stands in it as a term."""
    return tuple(name.strip("`") for name in re.findall(r"`[^`]+`|[^\s~|+*/:^()`-]+", text))


def read(text: str, condition: bool = False) -> Node:
    """Return the syntax tree of a formula, or of a condition on the rows."""
    from lark import UnexpectedInput, UnexpectedToken

    if len(text) > MAX_CHARACTERS:
        raise LimitError(f"The formula is longer than {MAX_CHARACTERS:,} characters. Use . for all columns.")
    try:
        return cast(Node, _parser().parse(text))
    except UnexpectedInput as error:
        at_end = isinstance(error, UnexpectedToken) and error.token.type == "$END"
        position = len(text) if at_end else error.pos_in_stream or 0
    if text[position : position + 1] == "." == text[position - 1 : position]:
        position -= 1
    hint = next(
        hint for pattern, hint in (_CONDITION_HINTS if condition else _HINTS) if re.match(pattern, text[position:])
    )
    raise Fault(position, f"Cannot read the {'condition' if condition else 'formula'}. {hint}")
