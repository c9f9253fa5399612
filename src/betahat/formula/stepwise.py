"""Several models in one formula: fixest's `sw`, `sw0`, `csw` and `csw0`.

The models are cut from the formula's own text, so each reads as it was written.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

from betahat.errors import FormulaError, LimitError
from betahat.formula.function_table import STEPWISE
from betahat.formula.limits import MAX_STEPWISE, MAX_STEPWISE_CHARACTERS
from betahat.formula.syntax import Fault, Node, read, separated
from betahat.formula.whole import split


@dataclass(frozen=True, slots=True)
class _Summand:
    """A part of a sum, with its sign. It stands for itself, unless it is a stepwise `function` of its `steps`."""

    sign: str
    steps: Sequence[str]
    function: str = "sw"

    def __len__(self) -> int:
        return len(self.steps) + self.function.endswith("0")

    @property
    def unused(self) -> int:
        """The characters of its steps that even its longest model lacks."""
        return 0 if self.function.startswith("c") else len(",".join(self.steps)) - max(map(len, self.steps))

    def at(self, index: int) -> str:
        """Return what it adds to the sum in one of its models, which may be nothing."""
        count = index + (not self.function.endswith("0"))
        chosen = self.steps[0 if self.function.startswith("c") else max(count - 1, 0) : count]
        return "".join(f" {self.sign} {step}" for step in chosen)


def expand(text: str) -> list[str]:
    """Return the formula of each step. As in fixest, the regressors vary faster than the effects.

    The responses, and any `.`, stay as they are.
    """
    if not isinstance(text, str) or "sw" not in text:
        return [text]
    try:
        left, right, absorbed, stages = split(read(text))
        for node in (left, *stages):
            _refuse_steps(node)
        responses, middle, *instruments = (side.strip() for side in separated(text, "~"))
        parts = separated(middle, "|")
        if len(parts) != 1 + bool(absorbed) + bool(stages):
            raise Fault(right.position, "Take away the parentheses around the |.")
        regressors = _summands(right, parts[0])
        effects = _summands(absorbed, parts[1]) if absorbed else []
    except Fault as fault:
        raise FormulaError(fault.shown_in(text)) from None
    count = math.prod(map(len, regressors + effects))
    longest = len(text) - sum(each.unused for each in regressors + effects)
    if count > MAX_STEPWISE or count * longest > MAX_STEPWISE_CHARACTERS:
        raise LimitError(
            f"The steps make more than {MAX_STEPWISE:,} formulas, or more than {MAX_STEPWISE_CHARACTERS:,} "
            "characters in all. Use fewer steps."
        )
    stage = f" | {parts[-1].strip()} ~ {instruments[0]}" if stages else ""
    ends = [(f" | {each}" if each else "") + stage for each in _sums(effects)]
    return [f"{responses} ~ {terms or 1}{end}" for end, terms in itertools.product(ends, _sums(regressors))]


def _summands(node: Node, text: str) -> list[_Summand]:
    """Pair the parts of a sum with their text."""
    texts = [each.strip() for each in separated(text, "+", "-")]
    if len(texts) == 1:
        return [_summand("+", node, texts[0])]
    return [_summand(*each) for each in zip(("+", *node.operators), node.children, texts, strict=True)]


def _summand(sign: str, node: Node, text: str) -> _Summand:
    if not (sign == "+" and node.kind == "call" and node.token in STEPWISE):
        _refuse_steps(node)
        return _Summand(sign, [text])
    if not node.children or any(child.kind == "keyword" for child in node.children):
        raise Fault(node.position, f"{node.token}() takes the terms of each step, as in {node.token}(a, b + c).")
    for child in node.children:
        _refuse_steps(child)
    inside = text[text.index(node.token) :].partition("(")[2]
    return _Summand(sign, [step.strip() for step in separated(inside, ",")], node.token)


def _sums(summands: Sequence[_Summand]) -> list[str]:
    choices = ([each.at(index) for index in range(len(each))] for each in summands)
    return ["".join(chosen).removeprefix(" + ").strip() for chosen in itertools.product(*choices)]


def _refuse_steps(node: Node) -> None:
    if node.kind == "call" and node.token in STEPWISE:
        raise Fault(
            node.position,
            f"{node.token}() is added on its own to the terms or the effects, as in y ~ x + sw(a, x:b) | csw0(g).",
        )
    for child in node.children:
        _refuse_steps(child)
