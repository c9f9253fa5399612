"""Models that can be solved from one set of sums: their terms are parts of one design, on one sample."""

import hashlib
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np

from betahat.design.evaluation import stateful_calls
from betahat.design.rows import Design
from betahat.design.specification import Specification
from betahat.estimate.solution import Solution, least_squares_each
from betahat.estimate.system import System
from betahat.estimate.two_stage import solve
from betahat.formula import Term
from betahat.linalg.arrays import Indices
from betahat.sources.base import Batch, Reader

TOGETHER = 32
"""The outcomes, and the terms beyond the longest model's, that share sums. The sums grow with their square."""


class Bundle(NamedTuple):
    """Some models, and the specification that has all their terms and responses."""

    models: tuple[Specification, ...]
    union: Specification

    def solve(self, system: System) -> list[Solution]:
        """Return each model's regression. Those with the same terms share a factorisation."""
        layout, responses = system.layout, self.union.formula.responses
        places = [responses.index(model.formula.responses[0]) for model in self.models]
        if len(places) == 1 or self.union.formula.endogenous:
            return [solve(system, place) for place in places]
        alike: dict[tuple[Term, ...], list[int]] = {}
        for k, model in enumerate(self.models):
            alike.setdefault(model.formula.terms, []).append(k)
        found: dict[int, Solution] = {}
        for terms, members in alike.items():
            own = {None, *terms}
            regressors: Indices = layout.roles["exogenous"][[layout.terms[j] in own for j in layout.roles["exogenous"]]]
            solutions = least_squares_each(system, regressors, layout.roles["responses"][[places[k] for k in members]])
            found.update(zip(members, solutions, strict=True))
        return [found[k] for k in range(len(places))]


@lru_cache(maxsize=32)  # every group asks the same
def bundles(models: tuple[Specification, ...]) -> list[Bundle]:
    """Gather the models that could share their sums, if they have one sample."""
    found: list[Bundle] = []
    for model in models:
        for k in range(len(found))[:-9:-1]:  # a model's kin are near it in the list
            if (union := _joined(found[k], model)) is not None:
                found[k] = Bundle((*found[k].models, model), union)
                break
        else:
            found.append(Bundle((model,), model))
    return found


def _joined(bundle: Bundle, model: Specification) -> Specification | None:
    """Return the union with one more model, unless that would change the columns of any, or their order."""
    mine, theirs = bundle.union.formula, model.formula
    shared = ("intercept", "offsets", "effects", "endogenous", "instruments")
    if any(getattr(mine, part) != getattr(theirs, part) for part in shared):
        return None
    terms, responses = list(mine.terms), tuple(dict.fromkeys(mine.responses + theirs.responses))
    for k, term in enumerate(theirs.terms if theirs.terms != mine.terms else ()):
        if term not in terms:
            terms.insert(terms.index(theirs.terms[k - 1]) + 1 if k else 0, term)
    longest = max(len(each.formula.terms) for each in (*bundle.models, model))
    if len(terms) > longest + TOGETHER or len(responses) > max(TOGETHER, longest):
        return None
    formula = replace(mine, terms=tuple(terms), responses=responses)
    if not {*responses}.isdisjoint(factor for term in terms for factor in term.factors):
        return None
    union = replace(bundle.union, formula=formula, kinds={**bundle.union.kinds, **model.kinds})
    if theirs.terms == mine.terms:
        return union
    for each in (*bundle.models, model):
        own = tuple(piece for piece in union.pieces["exogenous"] if piece.term in each.formula.terms)
        if formula.endogenous or own != each.pieces["exogenous"]:
            return None
    return union


def on_one_sample(bundle: Bundle, reader: Reader) -> Iterator[Bundle]:
    """Split a bundle by the rows that its models lack."""
    alike: dict[tuple[object, ...], list[Specification]] = {}
    for model, pattern in zip(bundle.models, zip(*reader.map(partial(_patterns, bundle)), strict=True), strict=True):
        # What is computed from a transform is missing in rows that are not known until it has learned.
        learned = (each for each in model.derived if each.expression not in model.transforms)
        alike.setdefault((*pattern, *(f for f in learned if any(stateful_calls(f.expression)))), []).append(model)
    for models in alike.values():
        yield from [bundle] if len(alike) == 1 else bundles(tuple(models))


def _patterns(bundle: Bundle, batch: Batch) -> list[bytes]:
    def pattern(model: Specification) -> bytes:
        rows = Design(model).rows(batch, [call for call in model.transforms if not any(stateful_calls(call.argument))])
        return hashlib.sha256(np.asarray(rows.index).tobytes()).digest() if rows.size < batch.rows else b""

    return list(map(pattern, bundle.models)) if pattern(bundle.union) else [b""] * len(bundle.models)
