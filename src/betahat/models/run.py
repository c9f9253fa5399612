"""The stages from a problem to its results, in order. Every kind of fit comes through here."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from operator import or_

from betahat.design.lags import with_lags
from betahat.design.sample import NoRowsLeft
from betahat.design.specification import Specification
from betahat.errors import BetahatError, ConvergenceError, DataError
from betahat.estimate.gathering import gather
from betahat.estimate.many.common_sample import on_common_sample
from betahat.estimate.many.parts import Parts, Whole
from betahat.estimate.many.sharing import TOGETHER, Bundle, bundles, on_one_sample
from betahat.estimate.passes import Passes, refine
from betahat.inference.sandwich.covariance import covariances
from betahat.models.many.lane_solving import Lanes, split
from betahat.models.problem import Problem
from betahat.models.regression import Regression
from betahat.sources.base import Reader, Request, Retyped, Source, retrying
from betahat.sources.memory import InMemory
from betahat.sources.views import Absent, Held


@dataclass(frozen=True, eq=False)
class Results:
    """A regression for each part and model. That of part k and model m is number k · len(models) + m."""

    problem: Problem
    models: Sequence[Specification]
    parts: Parts
    lanes: dict[int, Lanes] = field(default_factory=dict)
    """What the lane solver found, for the models that suit it."""
    singles: dict[int, Regression | BetahatError] = field(default_factory=dict)
    """What the single solver found, or why it could not, for the other regressions."""
    notes: tuple[str, ...] = ()
    """What was dropped in splitting the rows."""


def run(problem: Problem) -> Results:
    """Fit a problem. It starts again if a column proves, far into a file, to be of another kind than it seemed."""
    return retrying(lambda: _stages(problem))


def run_one(problem: Problem) -> Regression:
    """Fit a problem that has one model and no parts."""
    regression = run(problem).singles[0]
    assert isinstance(regression, Regression)
    return regression


def _stages(problem: Problem) -> Results:
    source, models = with_lags(problem.source, problem.models())
    if problem.common_sample:
        models, source = on_common_sample(models, source)
    if problem.by or problem.window:
        parts, lanes, left, notes = split(problem, models, source)
    else:
        parts, lanes, left, notes = Whole(source), {}, {0: list(range(len(models)))}, ()
    results = Results(problem, models, parts, lanes, {}, notes)
    for k, chosen in left.items():
        if (part := parts.part(k)) is not None:
            found = dict(_fit(problem, tuple(models[m] for m in chosen), part))
            results.singles.update(
                (k * len(models) + m, found[models[m]]) for m in chosen if _counts(problem, found[models[m]])
            )
    parts.release()
    failures = [each for each in results.singles.values() if isinstance(each, BetahatError)]
    if failures and len(failures) == len(results.singles) and not any(each.has_results for each in lanes.values()):
        raise failures[0]
    return results


def _counts(problem: Problem, found: Regression | BetahatError) -> bool:
    """A window with too few usable rows gives no result, and that is no failure."""
    if problem.window is None:
        return True
    if isinstance(found, BetahatError):
        return not isinstance(found, NoRowsLeft)
    return found.solution.system.moments.sample.used >= (problem.window.min_rows or 1)


Fitted = Iterator[tuple[Specification, Regression | BetahatError]]


def _fit(problem: Problem, models: tuple[Specification, ...], source: Source) -> Fitted:
    """Fit models on one part, together where they can share their sums."""
    read = source.open if len(models) == 1 or isinstance(source, InMemory) else _one_reader(models, source)
    for bundle in bundles(tuple(dict.fromkeys(models))):
        reader = (
            None
            if isinstance(source, Absent)
            else read(bundle.union.request | Request(labels=problem.estimator.labels))
        )
        yield from _fit_bundle(problem, bundle, source, reader, len(bundle.models) == 1)


def _one_reader(models: Sequence[Specification], source: Source) -> Callable[[Request], Reader]:
    """Keep a file or a query from being read again for each of many bundles."""
    request, remedy = reduce(or_, (model.request for model in models)), f"Fit up to {TOGETHER} models at a time."
    reader = Held.read(source, request, remedy) if len(models) > TOGETHER else source.open(request)
    return lambda _: reader


def _fit_bundle(problem: Problem, bundle: Bundle, source: Source, reader: Reader | None, one_sample: bool) -> Fitted:
    try:
        if reader and not one_sample:
            found = [
                each for b in on_one_sample(bundle, reader) for each in _fit_bundle(problem, b, source, reader, True)
            ]
        else:
            found = list(zip(bundle.models, _regressions(problem, bundle, source, reader), strict=True))
    except Retyped:
        raise
    except (DataError, ConvergenceError) as cause:  # one model's failure spoils no other
        if len(bundle.models) == 1:
            yield bundle.union, cause
        for model in bundle.models if len(bundle.models) > 1 else ():
            yield from _fit_bundle(problem, Bundle((model,), model), source, reader, True)
    else:
        yield from found


def _regressions(problem: Problem, bundle: Bundle, source: Source, reader: Reader | None) -> list[Regression]:
    """Sum, solve, refine, and find the covariance."""
    if problem.sums:
        system = problem.sums()
    else:
        assert reader
        system = gather(bundle.union, reader)
    passes = Passes(system, reader) if reader else None
    solutions = [refine(each, passes) if passes else each for each in bundle.solve(system)]
    found = zip(solutions, covariances(problem.estimator, solutions, passes), strict=True)
    about = source.is_pandas, source.notes, source.variable_labels
    return [Regression(*each, source if reader else None, *about) for each in found]


def refit(results: Results, number: int) -> Regression:
    """Return one regression on its own, fitting it again if it was solved in a lane or beside other models."""
    k, m = divmod(number, len(results.models))
    found = results.singles.get(number)
    if found is None or (isinstance(found, Regression) and found.specification is not results.models[m]):
        if (part := results.parts.part(k)) is None:
            raise DataError("This window gives no result: it is not yet full, or has too few rows.")
        ((_, found),) = _fit(replace(results.problem, source=part), (results.models[m],), part)
    if isinstance(found, BetahatError):
        raise found
    return found
