"""Which categorical factors lose their reference level, so that the design has no structural collinearity.

A categorical factor's dummies span a constant plus its contrasts. So a term spans one block of contrasts for
each subset of its categorical factors, and needs columns only for the blocks that no earlier term spans.
"""

from dataclasses import dataclass
from functools import lru_cache
from itertools import combinations

from betahat.errors import LimitError
from betahat.formula.limits import MAX_CONTRASTS
from betahat.formula.terms import Factor, Term

Names = frozenset[str]


@dataclass(frozen=True, slots=True)
class Piece:
    """A run of design columns: every product of one column from each factor, the first varying fastest.

    `reduced` names the categorical factors without their reference level (`g[T.b]`; the others are `g[a]`).
    `factors` is never empty: a constant that a term spans is merged into one of its factors' dummies.
    """

    term: Term
    factors: tuple[Factor, ...]
    reduced: frozenset[str]


@lru_cache(maxsize=256)
def pieces(terms: tuple[Term, ...], categorical: frozenset[str], intercept: bool) -> tuple[Piece, ...]:
    """Lay out the terms' columns as formulaic does. The intercept's own column is not among them.

    `categorical` names the factors whose full set of columns sums to a constant.
    """
    spanned: set[Names] = {frozenset()} if intercept else set()
    result = []
    for term in terms:
        # The columns of i() are as written, so they count as numbers here. Only a bare i(g) is coded like C(g).
        chosen = frozenset(each.name for each in term.factors if each.function == "i" and each.has_reference)
        crossed = {each.name for each in term.factors if each.function == "i" and len(term.factors) > 1}
        coded = frozenset(each.name for each in term.factors if each.name in categorical) - chosen - crossed
        blocks = [block for block in _blocks(term, coded) if block not in spanned]
        spanned.update(blocks)
        if len(spanned) > MAX_CONTRASTS:
            raise _too_many(term)
        for names, reduced in _merge(blocks, coded):
            result.append(Piece(term, tuple(f for f in term.factors if f.name in names), reduced | chosen))
    return tuple(result)


def _blocks(term: Term, categorical: Names) -> list[Names]:
    """Return the term's numeric factors with each subset of its categorical ones, smallest first."""
    levelled = [factor.name for factor in term.factors if factor.name in categorical]
    if 2 ** len(levelled) > MAX_CONTRASTS:
        raise _too_many(term)
    numeric = frozenset(factor.name for factor in term.factors) - categorical
    sizes = range(len(levelled) + 1)
    return [numeric.union(subset) for size in sizes for subset in combinations(levelled, size)]


def _merge(blocks: list[Names], categorical: Names) -> list[tuple[Names, Names]]:
    """Apply A + A:(g reduced) = A:(g full) wherever it fits, with the earliest A first."""
    ranks: dict[tuple[Names, Names], int] = {}
    for rank, names in enumerate(blocks):
        reduced = names & categorical
        while partners := [key for g in reduced if (key := (names - {g}, reduced - {g})) in ranks]:
            partner = min(partners, key=ranks.__getitem__)
            del ranks[partner]
            reduced = partner[1]
        ranks[names, reduced] = rank
    return list(ranks)


def _too_many(term: Term) -> LimitError:
    return LimitError(
        f"The interactions up to {term.name!r} need more than {MAX_CONTRASTS:,} columns. "
        "Cross fewer categorical factors, or absorb their combinations, as in y ~ x | a^b."
    )
