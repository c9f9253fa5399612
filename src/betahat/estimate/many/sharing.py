"""Models that can be solved from one set of sums: their terms are parts of one design, on one sample."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from itertools import groupby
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
from betahat.formula import Factor, Name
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
    def of(*models: Specification) -> "Bundle":
        """Return one model on its own, or several that differ only in their responses."""
        first = models[0]
        if len(models) == 1:
            return Bundle(models, first)
        responses = tuple(dict.fromkeys(model.formula.responses[0] for model in models))
        kinds = {name: kind for model in models for name, kind in model.kinds.items()}
        return Bundle(models, replace(first, formula=replace(first.formula, responses=responses), kinds=kinds))

    def solve(self, system: System) -> list[Solution]:
        """Return each model's regression. Those with the same terms share a factorisation."""
        if len(self.models) == 1:
            return [solve(system)]
        indices = {each.name: k for k, each in enumerate(self.union.formula.responses)}
        if self.union.formula.endogenous:
            return [solve(system, indices[model.formula.responses[0].name]) for model in self.models]
        layout, exogenous, found = system.layout, system.layout.roles["exogenous"], []
        for terms, alike in groupby(self.models, lambda model: model.formula.terms):
            own = {None, *terms}
            regressors = exogenous[[layout.terms[j] in own for j in exogenous]]
            responses = layout.roles["responses"][[indices[model.formula.responses[0].name] for model in alike]]
            found += least_squares_each(system, regressors, responses)
        return found


@lru_cache(maxsize=32)  # every group asks the same
def bundles(models: tuple[Specification, ...]) -> list[Bundle]:
    """Gather the models that could share their sums, if they have one sample."""
    found: list[Bundle] = []
    for more in _by_right_side(models):
        for k in range(len(found))[:-9:-1]:  # a model's kin are near it in the list
            if (both := _joined(found[k], more)) is not None:
                found[k] = both
                break
        else:
            found.append(more)
    return found


def _by_right_side(models: Sequence[Specification]) -> Iterator[Bundle]:
    alike: dict[object, list[Specification]] = {}
    for model in dict.fromkeys(models):
        is_column = isinstance(model.formula.responses[0].expression, Name)  # a column may be named `log(y)`
        alike.setdefault((model.formula.terms, beside_terms(model.formula), is_column), []).append(model)
    for same in alike.values():
        step = max(TOGETHER, len(same[0].formula.terms))
        yield from (Bundle.of(*same[start : start + step]) for start in range(0, len(same), step))


def _joined(bundle: Bundle, more: Bundle) -> Bundle | None:
    """Return two bundles as one, unless that would change the columns of any model, or their order."""
    mine, theirs, models = bundle.union.formula, more.union.formula, bundle.models + more.models
    if beside_terms(mine) != beside_terms(theirs) or mine.endogenous:
        return None
    terms, responses = list(mine.terms), tuple(dict.fromkeys(mine.responses + theirs.responses))
    for k, term in enumerate(theirs.terms):
        if term not in terms:
            terms.insert(terms.index(theirs.terms[k - 1]) + 1 if k else 0, term)
    longest = max(len(each.formula.terms) for each in models)
    if len(terms) > longest + TOGETHER or len(responses) > max(TOGETHER, longest):
        return None
    factors = [*responses, *{factor for term in terms for factor in term.factors}]
    if len({each.name for each in factors}) < len(factors):
        return None
    formula = replace(mine, terms=tuple(terms), responses=responses)
    union = replace(bundle.union, formula=formula, kinds={**bundle.union.kinds, **more.union.kinds})
    for each in {each.formula.terms: each for each in models}.values():
        own = tuple(piece for piece in union.pieces["exogenous"] if piece.term in each.formula.terms)
        if own != each.pieces["exogenous"]:
            return None
    return Bundle(models, union)


def on_one_sample(bundle: Bundle, reader: Reader) -> list[Bundle]:
    """Split a bundle by the rows that its models lack."""
    if len(bundle.models) == 1:
        return [bundle]
    try:
        patterns = list(zip(*reader.map(partial(_patterns, bundle)), strict=True))
    except Retyped:
        raise
    except DataError:  # fitting each will tell which are at fault
        return list(map(Bundle.of, bundle.models))
    alike: dict[tuple[object, ...], list[Specification]] = {}
    for model, pattern in zip(bundle.models, patterns, strict=True):
        learned = _from_transforms(model) if bundle.union.transforms else ()
        alike.setdefault((*pattern, *learned), []).append(model)
    return [bundle] if len(alike) == 1 else [each for models in alike.values() for each in bundles(tuple(models))]


def _from_transforms(model: Specification) -> Iterator[Factor]:
    """Yield what is computed from a transform: it is missing in rows that are not known until that has learned."""
    return (f for f in model.derived if f.expression not in model.transforms and any(stateful_calls(f.expression)))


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
