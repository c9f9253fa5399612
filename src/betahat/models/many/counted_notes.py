"""The notes of many regressions, each kind said once with a count."""

from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from betahat.errors import BetahatError
from betahat.estimate.many.estimates import Estimates
from betahat.messages import Message, Note, counted, topic_of
from betahat.models.notes import notes_on_measures
from betahat.models.run import Results

_MOST_CAUSES = 4


def missing_terms(estimates: Estimates, noun: str, recentring: Callable[[Sequence[str]], str]) -> Iterator[Note]:
    """Yield notes on the coefficients that regressions with rows to spare do not have."""
    for level, count in estimates.unreferenced.items():
        yield Note(
            f"The reference level {level} does not occur in {counted(count, noun)}, so the coefficients that are "
            "measured from it are missing there. To choose another, write C(name, ref=...).",
            topic="reference",
        )
    if dropped := {term: n for term, n in zip(estimates.terms, estimates.dropped.tolist(), strict=True) if n}:
        counts = [f"{term} in {counted(n, noun)}" for term, n in dropped.items()]
        listed = ", ".join(counts[:8]) + (f", and {len(counts) - 8:,} more terms" if len(counts) > 8 else "")
        text = f"Dropped as constant, collinear or absent, and so missing: {listed}."
        if names := sorted(estimates.far_from_zero)[:8]:
            text += f" If {' or '.join(names)} varies only in its last digits, {recentring(names)}."
        yield Note(text, topic="collinear", names=list(dropped))


def failures(results: Results, noun: str, name: Callable[[int], str]) -> Iterator[Note]:
    """Yield the commonest causes for which regressions could not be fitted."""
    causes: dict[Message, list[int]] = {}
    for number, found in results.singles.items():
        if isinstance(found, BetahatError):
            causes.setdefault(found.message, []).append(number)
    ranked = sorted(causes.items(), key=lambda each: -len(each[1]))
    for cause, numbers in ranked[:_MOST_CAUSES]:
        which = f"{'such as ' * (len(numbers) > 1)}{name(numbers[0])}"
        yield Note(f"No results for {counted(len(numbers), noun)} ({which}). ", cause, topic="not_fitted")
    if rest := sum(len(numbers) for _, numbers in ranked[_MOST_CAUSES:]):
        yield Note(f"No results for {counted(rest, 'more ' + noun)}. Take one to see its cause.", topic="not_fitted")


def gathered(results: Results, estimates: Estimates, noun: str, name: Callable[[int], str]) -> Iterator[str]:
    """Yield what `ols` would say of the regressions, once for each topic. Collinearity is left to `missing_terms`."""
    step, whole = len(results.models), dict.fromkeys([*results.parts.source.notes, *results.notes])
    own = {number: found.notes for number, found in results.singles.items() if not isinstance(found, BetahatError)}
    covered = [{"collinear"} for _ in results.models]
    for m, lanes in results.lanes.items():
        whole |= dict.fromkeys(together := lanes.notes())
        covered[m] |= {topic_of(note) for note in together}
        own |= {k * step + m: notes for k, notes in lanes.notes_by_part()}
    yield from whole
    said: dict[str, dict[int, list[str]]] = {}
    for number, notes in sorted(own.items()):
        for note in notes:
            if note not in whole and (topic := topic_of(note) or note) not in covered[number % step]:
                said.setdefault(topic, {}).setdefault(number, []).append(note)
    measures = estimates.measures
    fitted = measures.nobs > 0
    for topic, (note, applies) in notes_on_measures(measures, measures.residual_length == 0).items():
        for number in np.flatnonzero(applies & fitted).tolist():
            said.setdefault(topic, {}).setdefault(number, [note])
    for topic, by_number in said.items():
        yield from _once(by_number, topic, int(np.count_nonzero(fitted)), noun, name)


def _once(
    notes: Mapping[int, list[str]], topic: str, total: int, noun: str, name: Callable[[int], str]
) -> Iterator[Note]:
    number, first = next(iter(notes.items()))
    lead = f"Every {noun}" if len(notes) == total else f"{len(notes):,} of the {noun}s"
    if any(each != first for each in notes.values()):
        lead += f" (the figures are those of {name(number)})"
    elif len(notes) < total:
        lead += f" ({'such as ' * (len(notes) > 1)}{name(number)})"
    return (Note(f"{lead}: ", note, topic=topic, names=getattr(note, "names", ())) for note in first)
