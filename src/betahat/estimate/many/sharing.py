"""Models that can be solved from one set of sums: their terms are parts of one design, on one sample."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from itertools import chain
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from betahat.design.evaluation import stateful_calls
from betahat.design.rows import Design
from betahat.design.sample import SampleCounts
from betahat.design.specification import Specification
from betahat.errors import DataError
from betahat.estimate.narrowing import narrowed
from betahat.estimate.passes import Passes
from betahat.estimate.scoring import Chunk
from betahat.estimate.solution import Solution, least_squares_each
from betahat.estimate.system import System
from betahat.estimate.two_stage import solve
from betahat.formula import Term
from betahat.linalg.arrays import Indices
from betahat.sources.base import Batch, Reader, Retyped, Sums

TOGETHER = 32
"""The outcomes, and the terms beyond the longest model's, that share sums. The sums grow with their square."""

beside_terms = attrgetter("intercept", "offsets", "effects", "endogenous", "instruments")
"""Gives what a formula has on its right side apart from its terms."""


class Bundle(NamedTuple):
    """Some models, and the specification that has all their terms and responses."""

    models: tuple[Specification, ...]
    union: Specification

    @staticmethod
    def of(model: Specification) -> "Bundle":
        """Return a model on its own."""
        return Bundle((model,), model)

    def solve(self, system: System) -> list[Solution]:
        """Return each model's regression. Those with the same terms share a factorisation."""
        if len(self.models) == 1:
            return [solve(system)]
        layout, responses = system.layout, [each.name for each in self.union.formula.responses]
        indices = [responses.index(model.formula.responses[0].name) for model in self.models]
        if self.union.formula.endogenous:
            return [solve(system, index) for index in indices]
        alike: dict[tuple[Term, ...], list[int]] = {}
        for k, model in enumerate(self.models):
            alike.setdefault(model.formula.terms, []).append(k)
        found: dict[int, Solution] = {}
        for terms, members in alike.items():
            own = {None, *terms}
            regressors: Indices = layout.roles["exogenous"][[layout.terms[j] in own for j in layout.roles["exogenous"]]]
            solutions = least_squares_each(system, regressors, layout.roles["responses"][[indices[k] for k in members]])
            found.update(zip(members, solutions, strict=True))
        return [found[k] for k in range(len(indices))]


@lru_cache(maxsize=32)  # every group asks the same
def bundles(models: tuple[Specification, ...]) -> list[Bundle]:
    """Gather the models that could share their sums, if they have one sample."""
    alike: dict[object, list[Specification]] = {}
    for model in dict.fromkeys(models):
        alike.setdefault((model.formula.terms, model.formula.effects), []).append(model)
    found: list[Bundle] = []
    for model in chain.from_iterable(alike.values()):
        for k in range(len(found))[:-9:-1]:  # a model's kin are near it in the list
            if (union := _joined(found[k], model)) is not None:
                found[k] = Bundle((*found[k].models, model), union)
                break
        else:
            found.append(Bundle.of(model))
    return found


def _joined(bundle: Bundle, model: Specification) -> Specification | None:
    """Return the union with one more model, unless that would change the columns of any, or their order."""
    mine, theirs = bundle.union.formula, model.formula
    if beside_terms(mine) != beside_terms(theirs):
        return None
    terms, responses = list(mine.terms), {each.name: each for each in mine.responses + theirs.responses}
    for k, term in enumerate(theirs.terms if theirs.terms != mine.terms else ()):
        if term not in terms:
            terms.insert(terms.index(theirs.terms[k - 1]) + 1 if k else 0, term)
    longest = max(len(each.formula.terms) for each in (*bundle.models, model))
    if len(terms) > longest + TOGETHER or len(responses) > max(TOGETHER, longest):
        return None
    formula = replace(mine, terms=tuple(terms), responses=tuple(responses.values()))
    if any(factor.name in responses for term in terms for factor in term.factors):
        return None
    union = replace(bundle.union, formula=formula, kinds={**bundle.union.kinds, **model.kinds})
    if theirs.terms == mine.terms:
        return union
    for each in {each.formula.terms: each for each in (*bundle.models, model)}.values():
        own = tuple(piece for piece in union.pieces["exogenous"] if piece.term in each.formula.terms)
        if formula.endogenous or own != each.pieces["exogenous"]:
            return None
    return union


def on_one_sample(bundle: Bundle, reader: Reader) -> Iterator[Bundle]:
    """Split a bundle by the rows that its models lack."""
    if len(bundle.models) == 1:
        yield bundle
        return
    try:
        patterns = list(zip(*reader.map(partial(_patterns, bundle)), strict=True))
    except Retyped:
        raise
    except DataError:  # fitting each will tell which are at fault
        yield from map(Bundle.of, bundle.models)
        return
    alike: dict[tuple[object, ...], list[Specification]] = {}
    for model, pattern in zip(bundle.models, patterns, strict=True):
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


def own_samples(models: Sequence[Specification], passes: Passes) -> Sequence[SampleCounts]:
    """Count and fingerprint the shared rows by each model's own columns, refusing if they have changed."""
    return passes.reduce(partial(_samples, [replace(passes.system.design, specification=each) for each in models]))


def _samples(designs: Sequence[Design], chunk: Chunk) -> Sums:
    return Sums(design.rows(chunk.rows.batch).sample for design in designs)


def on_its_own(shared: System, model: Specification, sample: SampleCounts) -> Solution:
    """Return a model's solution with no trace of those that shared its sums. Its coordinates θ stay as they were."""
    return solve(narrowed(replace(shared, moments=replace(shared.moments, sample=sample)), model))
