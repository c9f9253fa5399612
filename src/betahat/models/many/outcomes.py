"""A regression for each of many outcomes."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl

from betahat.design.sample import NoRowsLeft
from betahat.design.specification import Specification, specify
from betahat.errors import DataError, suggest
from betahat.estimate.gathering import gather
from betahat.estimate.many.outcomes import TOGETHER, Outcome, alike_in_gaps, for_outcomes, solve_each, tabulate
from betahat.estimate.passes import Passes, refine
from betahat.formula import Factor, spell
from betahat.inference.sandwich.covariance import covariance
from betahat.inference.sandwich.estimators import VcovOptions
from betahat.models.fit import Fit
from betahat.models.many.fits import Fits, common_facts
from betahat.models.notes import dropped_rows
from betahat.models.ols import is_frequency, ols
from betahat.sources.base import Reader, Source, retrying
from betahat.sources.dispatch import source_of
from betahat.sources.memory import InMemory
from betahat.sources.views import Held, Narrowed

_LEFT_SIDE = re.compile(r"""(?:`[^`]*`|'[^']*'|"[^"]*"|[^~])*+""")


@dataclass(frozen=True, eq=False, repr=False)
class OutcomeFits(Fits):
    """`Fits` with a row for each outcome. `fits[name]` is one outcome's full `Fit`."""

    _responses: Mapping[str, Factor]
    _options: Mapping[str, Any]

    _noun = "outcome"
    __iter__ = None  # or Python would try fits[0], fits[1], ...

    def __getitem__(self, name: str) -> Fit:
        """Fit one outcome again by `ols`."""
        if name not in self._responses:
            raise DataError(f"There is no outcome {name!r}. {suggest(str(name), self._responses)}")
        formula = _LEFT_SIDE.sub(lambda _: f"{spell(self._responses[name].expression)} ", self.formula, count=1)
        others = (column for response in self._responses.values() for column in response.columns)
        fit = ols(formula, Narrowed(self._source, {}, others), **self._options)
        return self._confirmed(list(self._responses).index(name), fit)


def ols_many(
    formula: str,
    data: Any,
    *,
    weights: str | None = None,
    weight_kind: str = "precision",
    vcov: str | None = None,
    cluster: str | Sequence[str] | None = None,
    lags: int | None = None,
    time: str | None = None,
    panel: str | None = None,
) -> OutcomeFits:
    """Regress each outcome of `y1 + y2 + ... ~ terms` on the terms, sharing the work where their gaps agree.

    Each is fitted on all the rows that it has, as by `ols`, whose formulas and options these are.
    """
    source = source_of(data)
    frequency, errors = is_frequency(weights, weight_kind), VcovOptions.of(vcov, cluster, lags, time, panel)
    options = {"weights": weights, "weight_kind": weight_kind, "vcov": vcov}
    options |= {"cluster": cluster, "lags": lags, "time": time, "panel": panel}  # type: ignore[dict-item]
    fits = retrying(lambda: _fit(specify(formula, source, weights, frequency, errors.columns), source, errors, options))
    fits._warn()
    return fits


def _fit(specification: Specification, source: Source, errors: VcovOptions, options: Mapping[str, Any]) -> OutcomeFits:
    formula, in_memory = specification.formula, isinstance(source, InMemory)
    errors.check_model(specification.frequency, bool(formula.endogenous))
    reader: Reader
    if len(formula.responses) > TOGETHER and not in_memory:  # or a file is read for each set
        reader = Held.read(source, specification.request, f"Up to {TOGETHER} outcomes at a time are streamed instead.")
    else:
        reader = source.open(specification.request)
    outcomes: dict[str, Outcome | None] = {response.name: None for response in formula.responses}
    notes: Counter[str] = Counter()
    refusal = None
    for responses in alike_in_gaps(specification, reader):
        some = for_outcomes(specification, responses)
        try:
            fitted = list(_fit_together(some, source.open(some.request) if in_memory else reader, errors))
        except NoRowsLeft as error:
            refusal = error
            continue
        for response, (outcome, said) in zip(responses, fitted, strict=True):
            outcomes[response.name] = outcome
            notes.update(said)
    if refusal and not any(outcomes.values()):
        raise refusal
    facts = {
        "Outcomes": f"{len(outcomes):,}",
        **common_facts(errors.kind, specification.weights, specification.frequency),
    }
    facts["Errors"] += f", clustered by {', '.join(errors.clusters)}" if errors.clusters else ""
    estimates, keys = tabulate(list(outcomes.values())), {"outcome": pl.Series(list(outcomes))}
    own = {response.name: response for response in formula.responses}, options
    said = (*source.notes, *_shared(notes, len(outcomes)))
    return OutcomeFits(formula.text, errors.kind, estimates, keys, source, facts, said, *own)


def _fit_together(specification: Specification, reader: Reader, errors: VcovOptions) -> Iterator[tuple[Outcome, Any]]:
    passes = Passes(gather(specification, reader), reader)
    sample = passes.system.moments.sample
    # The outcomes' own gaps are alike, and are counted without their names so that their notes agree.
    dropped = [re.sub(r" \(.*\)\.$", ".", note) for note in dropped_rows(sample)]
    for rough in solve_each(passes.system):
        solution = refine(rough, passes)
        found, root = covariance(errors, solution, passes), solution.root.high
        yield Outcome.of(solution, found.errors(root), found.degrees_of_freedom(root)), (*dropped, *found.notes)


def _shared(notes: Counter[str], total: int) -> Iterator[str]:
    """Yield the commonest of the outcomes' notes, each once."""
    for note, count in notes.most_common(6):
        yield f"{'Every outcome' if count == total else f'{count:,} of the outcomes'}: {note}"
    if len(notes) > 6:
        yield "Other outcomes have other notes: see nobs in glance(), and fits[name].notes."
