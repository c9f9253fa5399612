"""Several models in one formula: many responses, and fixest's `sw`, `sw0`, `csw` and `csw0`.

The models are cut from the formula's own text, so each reads as it was written.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

from betahat.errors import FormulaError, LimitError
from betahat.formula.expressions import spell
from betahat.formula.functions import STEPWISE
from betahat.formula.limits import MAX_MODELS, MAX_MODELS_CHARACTERS
from betahat.formula.parts import parse, responses_of, split
from betahat.formula.syntax import Fault, Node, read, separated
from betahat.formula.terms import Formula


@dataclass(frozen=True, slots=True)
class _Summand:
    """A part of a sum, with its sign. It stands for itself, unless it is a stepwise `function` of its `steps`."""

    sign: str
    steps: Sequence[str]
    function: str = "sw"

    def __len__(self) -> int:
        return len(self.steps) + self.function.endswith("0")

    def at(self, index: int) -> str:
        """Return what it adds to the sum in one of its models, which may be nothing."""
        count = index + (not self.function.endswith("0"))
        chosen = self.steps[0 if self.function.startswith("c") else max(count - 1, 0) : count]
        return "".join(f" {self.sign} {step}" for step in chosen)


def expand(text: str, names: Sequence[str] = ()) -> list[str]:
    """Return the formula of each model. As in fixest, regressors vary fastest, then responses, then effects.

    A `.` stands for the same columns in all of them: those of `names` that no model uses in another part.
    """
    try:
        left, right, absorbed, stages = split(read(text))
        responses = [spell(response.expression) for response in responses_of(left)]
        for node in (left, *stages):
            _refuse_steps(node)
        _, *parts = (part for side in separated(text, "~")[:2] for part in separated(side, "|"))
        regressors = _summands(right, parts[0])
        effects = _summands(absorbed, parts[1]) if absorbed else []
    except Fault as fault:
        raise FormulaError(fault.shown_in(text)) from None
    count = len(responses) * math.prod(map(len, regressors + effects))
    if count > MAX_MODELS or count * sum(map(len, parts)) > MAX_MODELS_CHARACTERS:
        raise LimitError(
            f"The formula stands for more than {MAX_MODELS:,} models, or for more than {MAX_MODELS_CHARACTERS:,} "
            "characters of formulas. Use fewer responses or steps."
        )
    stage = f" | {parts[-1].strip()} ~ {separated(text, '~')[2].strip()}" if stages else ""
    sums = [each or "1" for each in _sums(regressors)]
    if _has_dot(right):
        every = " + ".join(step for each in effects for step in each.steps if step != "0") or "0"
        sums = [
            _written_out(parse(f"{' + '.join(responses)} ~ {each} | {every}{stage}", tuple(names))) for each in sums
        ]
    ends = [(f" | {each}" if each else "") + stage for each in _sums(effects)]
    return [f"{response} ~ {terms}{end}" for end in ends for response in responses for terms in sums]


def _summands(node: Node, text: str) -> list[_Summand]:
    """Pair the parts of a sum with their text."""
    texts = [each.strip() for each in separated(text, "+", "-")]
    if len(texts) == 1:
        signs, nodes = ("+",), (node,)
    else:
        signs, nodes = ("+", *node.operators), node.children  # type: ignore[assignment]
    return [_summand(*each) for each in zip(signs, nodes, texts, strict=True)]


def _summand(sign: str, node: Node, text: str) -> _Summand:
    if not (sign == "+" and node.kind == "call" and node.token in STEPWISE):
        _refuse_steps(node)
        return _Summand(sign, [text])
    if not node.children or any(child.kind == "keyword" for child in node.children):
        raise Fault(node.place, f"{node.token}() takes the terms of each step, as in {node.token}(a, b + c).")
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
            node.place,
            f"{node.token}() is added on its own to the terms or the effects, as in y ~ x + sw(a, x:b) | csw0(g).",
        )
    for child in node.children:
        _refuse_steps(child)


def _has_dot(node: Node) -> bool:
    return node.kind == "dot" or any(map(_has_dot, node.children))


def _written_out(formula: Formula) -> str:
    terms = [":".join(spell(factor.expression) for factor in term.factors) for term in formula.terms]
    offsets = [offset.name for offset in formula.offsets]
    return " + ".join(([] if formula.intercept else ["0"]) + terms + offsets) or "1"
