"""The stages from a problem to its results, in order. Every kind of fit comes through here."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from operator import or_

from betahat.design.lags import with_lags
from betahat.design.sample import NoRowsLeft, SampleCounts
from betahat.design.specification import Specification
from betahat.errors import BetahatError, ConvergenceError, DataError
from betahat.estimate.gathering import gather
from betahat.estimate.many.common_sample import on_common_sample
from betahat.estimate.many.parts import Parts
from betahat.estimate.many.sharing import TOGETHER, Bundle, bundles, on_its_own, on_one_sample, own_samples
from betahat.estimate.passes import Passes, refine
from betahat.estimate.system import System
from betahat.inference.sandwich.covariance import covariances
from betahat.models.many.lanes import Lanes
from betahat.models.many.splitting import split
from betahat.models.problem import Problem
from betahat.models.regression import Regression
from betahat.sources.base import Reader, Request, Retyped, Source, retrying
from betahat.sources.held import Held
from betahat.sources.memory import InMemory
from betahat.sources.views import Absent

Fitted = dict[Specification, Regression | BetahatError]


@dataclass(frozen=True, eq=False)
class Results:
    """A regression for each part and model. That of part k and model m is number k · len(models) + m."""

    problem: Problem
    models: Sequence[Specification]
    parts: Parts
    lanes: dict[int, Lanes]
    """What the lane solver found, for the models that suit it."""
    singles: dict[int, Regression | BetahatError]
    """What the single solver found, or why it could not, for the other regressions."""
    notes: tuple[str, ...]
    """What was dropped in splitting the rows."""
    samples: dict[int, SampleCounts] = field(default_factory=dict)
    """Those of the regressions that shared their sums, as `refit` comes to need them."""


def run(problem: Problem) -> Results:
    """Fit a problem. It starts again if a column proves, far into a file, to be of another kind than it seemed."""
    return retrying(lambda: _stages(problem))


def run_one(problem: Problem) -> Regression:
    """Fit a problem that has one model and no parts."""
    regression = run(problem).singles[0]
    assert isinstance(regression, Regression)
    return regression


def refit(results: Results, number: int) -> Regression | BetahatError:
    """Return one regression as `ols` would give it, or why there is none. One from a lane is fitted again."""
    k, m = divmod(number, len(results.models))
    model, found = results.models[m], results.singles.get(number)
    if isinstance(found, BetahatError) or (found and found.specification is model):
        return found
    if (part := results.parts.part(k)) is None:
        return DataError("This window gives no result: it is not yet full, or has too few rows.")
    if found is None or found.solution.refinement is not None:
        return _fit(results.problem, (model,), part)[model]
    system = found.solution.system
    if number not in results.samples:  # one pass serves all the models that shared these sums
        kin = {j: each for j, each in enumerate(results.models, number - m) if _has(results.singles.get(j), system)}
        passes = Passes(system, part.open(system.design.specification.request))
        results.samples.update(zip(kin, own_samples(list(kin.values()), passes), strict=True))
    return replace(found, solution=on_its_own(system, model, results.samples[number]))


def _has(found: Regression | BetahatError | None, system: System) -> bool:
    return isinstance(found, Regression) and found.solution.system is system


def _stages(problem: Problem) -> Results:
    source, models = with_lags(problem.source, problem.models())
    if problem.common_sample:
        models, source = on_common_sample(models, source, problem.by)
    parts, lanes, left, notes = split(problem, models, source)
    singles: dict[int, Regression | BetahatError] = {}
    for k, chosen in left.items():
        if (part := parts.part(k)) is not None:
            found = _fit(problem, tuple(models[m] for m in chosen), part)
            singles |= {k * len(models) + m: found[models[m]] for m in chosen if _counts(problem, found[models[m]])}
    parts.release()
    failures = [each for each in singles.values() if isinstance(each, BetahatError)]
    if failures and len(failures) == len(singles) and not any(each.has_results for each in lanes.values()):
        raise failures[0]
    return Results(problem, models, parts, lanes, singles, notes)


def _counts(problem: Problem, found: Regression | BetahatError) -> bool:
    """A window with too few usable rows gives no result, and that is no failure."""
    if problem.window is None:
        return True
    if isinstance(found, BetahatError):
        return not isinstance(found, NoRowsLeft)
    return found.solution.system.moments.sample.used >= (problem.window.min_rows or 1)


def _fit(problem: Problem, models: tuple[Specification, ...], source: Source) -> Fitted:
    """Fit models on one part, together where they can share their sums."""
    if problem.sums and isinstance(source, Absent):
        return _fit_bundle(problem, bundles(models)[0], source, None)
    read = source.open if len(models) == 1 or isinstance(source, InMemory) else _one_reader(models, source)
    found: Fitted = {}
    for bundle in bundles(models):
        reader = read(bundle.union.request | Request(labels=problem.estimator.labels))
        for each in on_one_sample(bundle, reader):
            found |= _fit_bundle(problem, each, source, reader)
    return found


def _one_reader(models: Sequence[Specification], source: Source) -> Callable[[Request], Reader]:
    """Keep a file or a query from being read again for each of many bundles."""
    request, remedy = reduce(or_, (model.request for model in models)), f"Fit up to {TOGETHER} models at a time."
    reader = Held.read(source, request, remedy) if len(models) > TOGETHER else source.open(request)
    return lambda _: reader


def _fit_bundle(problem: Problem, bundle: Bundle, source: Source, reader: Reader | None) -> Fitted:
    """If models fail together, fit each alone, so that one's failure spoils no other."""
    try:
        return dict(zip(bundle.models, _regressions(problem, bundle, source, reader), strict=True))
    except Retyped:
        raise
    except (DataError, ConvergenceError) as cause:
        if len(bundle.models) == 1:
            return {bundle.models[0]: cause}
    return {model: _fit_bundle(problem, Bundle.of(model), source, reader)[model] for model in bundle.models}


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
    rows, notes, labels = source if reader else None, source.notes, source.variable_labels
    return [Regression(own, covariance, rows, source.is_pandas, notes, labels) for own, covariance in found]
