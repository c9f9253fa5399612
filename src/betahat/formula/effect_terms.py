"""Reading the absorbed effects: `firm + state^year + id[x]`."""

from itertools import islice

from betahat.errors import LimitError
from betahat.formula.algebra import summands
from betahat.formula.expressions import Call, Name
from betahat.formula.factors import is_factor, read_factor, read_factors
from betahat.formula.hints import INSTRUMENTS
from betahat.formula.limits import MAX_SLOPES
from betahat.formula.syntax import Fault, Node
from betahat.formula.terms import Effect, Factor


def read_effects(part: Node) -> tuple[Effect, ...]:
    """Return the effects as written, with those of the same columns made one: `id + id[[x]]` is `id[x]`."""
    if (part.kind, part.token) == ("number", "0"):
        return ()
    effects: dict[frozenset[str], Effect] = {}
    count = 0
    for added, node in summands(part):
        if not added:
            raise Fault(node.position, f"A fixed effect cannot be removed with -. Leave it out. {INSTRUMENTS}")
        effect = _effect(node)
        check_slopes(count := count + len(effect.slopes))
        first = effects.get(key := frozenset(effect.columns), effect)
        slopes = tuple(dict.fromkeys(first.slopes + effect.slopes))
        effects[key] = Effect(tuple(dict.fromkeys(first.parts)), slopes, first.intercept or effect.intercept)
    return tuple(effects.values())


def check_slopes(count: int) -> None:
    """Refuse too many absorbed slopes."""
    if count > MAX_SLOPES:
        raise LimitError(
            f"The effects have more than {MAX_SLOPES} slopes in all, which is the limit. "
            "Use fewer, or write some as terms before the |: g:x for g[x]."
        )


def _effect(node: Node) -> Effect:
    if node.kind == "power":  # brackets bind more tightly, so those of a^b[x] come with b
        last = _effect(node.children[1])
        return Effect(_columns(node.children[0]) + last.parts, last.slopes, last.intercept)
    if node.kind != "index":
        return Effect(_columns(node))
    grouping, *slopes = node.children
    doubled = len(slopes) == 1 and slopes[0].kind == "list" and bool(slopes[0].children)
    listed = slopes[0].children if doubled else slopes
    found = (slope for each in listed for slope in _slopes(each))
    return Effect(_columns(grouping), tuple(islice(found, MAX_SLOPES + 1)), not doubled)


def _columns(node: Node) -> tuple[Name, ...]:
    if node.kind == "power":
        return tuple(name for child in node.children for name in _columns(child))
    match read_factor(node).expression if is_factor(node) else None:
        case (Name() as leaf) | Call("C" | "i", Name() as leaf, ()):
            return (leaf,)
    raise Fault(
        node.position,
        "A fixed effect is a column, or columns combined as a^b, with any slopes last: a^b[x]. Join several with +. "
        + INSTRUMENTS,
    )


def _slopes(node: Node) -> list[Factor]:
    if not is_factor(node):
        raise Fault(node.position, "List the slopes' variables with commas, and arithmetic in I(): id[x, I(x * z)].")
    return read_factors(node)
