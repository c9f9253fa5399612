"""The stages from a problem to its results, in order. Every kind of fit comes through here."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import field, replace
from typing import NamedTuple

from betahat.design.lags import with_lags
from betahat.design.learning import learn
from betahat.design.rows import Design
from betahat.design.sample import NoRowsLeft, SampleCounts
from betahat.design.specification import Specification
from betahat.errors import BetahatError, ConvergenceError, DataError
from betahat.estimate.gathering import gather
from betahat.estimate.many.common_sample import common_model, on_rows_of
from betahat.estimate.many.parts import Parts
from betahat.estimate.many.sharing import TOGETHER, Bundle, bundles, on_its_own, on_one_sample, own_samples
from betahat.estimate.passes import Passes, refine
from betahat.estimate.system import System
from betahat.frozen import frozen
from betahat.inference.sandwich.covariance import covariances
from betahat.linalg.threads import set_job_size
from betahat.models.many.budget import Budget
from betahat.models.many.lanes import Lanes
from betahat.models.many.splitting import Split, split
from betahat.models.problem import Problem
from betahat.models.regression import Regression
from betahat.sources.base import Reader, Request, Retyped, Source
from betahat.sources.held import Held
from betahat.sources.memory import InMemory
from betahat.sources.views import Absent


@frozen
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


class _Task(NamedTuple):
    """Some models to be fitted on one part, from one set of sums."""

    part: int
    bundle: Bundle
    source: Source
    reader: Reader | None
    amended: Design | None = None
    """The design that an earlier attempt showed to be needed."""


def run(problem: Problem) -> Results:
    """Fit a problem, one task at a time.

    This is the only loop that starts again. A task may leave others to be done in its place, and all is begun anew if
    a column proves, far into a file, to be of another kind than it seemed. That happens at most once for each column.
    """
    work: _Work | None = None
    while True:
        try:
            work = work or _Work(problem)
            if (task := work.again.pop() if work.again else next(work.tasks, None)) is None:
                return work.results()
            work.again += work.attempt(task)
        except Retyped:
            if problem.is_inner:  # the outer run must read the models again
                raise
            work = None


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
        try:
            return run_one(Problem((model,), part, results.problem.estimator, is_inner=True))
        except (DataError, ConvergenceError) as cause:
            return cause
    system = found.solution.system
    if number not in results.samples:  # one pass serves all the models that shared these sums
        kin = {j: each for j, each in enumerate(results.models, number - m) if _has(results.singles.get(j), system)}
        passes = Passes(system, part.open(system.design.specification.request))
        results.samples.update(zip(kin, own_samples(list(kin.values()), passes), strict=True))
    return replace(found, solution=on_its_own(system, model, results.samples[number]))


def _has(found: Regression | BetahatError | None, system: System) -> bool:
    return isinstance(found, Regression) and found.solution.system is system


class _Work:
    """One start on a problem: its models and parts, the tasks that are left, and what the others have found."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem = problem.prepare(problem) if problem.prepare else problem
        source, models = problem.source, problem.models()
        if not problem.is_inner:
            source, models = with_lags(source, models)
        if problem.common_sample:
            source, models = on_rows_of(_sample_of(common_model(models, source, problem.by), source), source, models)
        self.models, self.split = models, split(problem, models, source)
        self.tasks = _tasks(problem, models, self.split)
        self.budget = Budget(sum(map(len, self.split.left.values())))
        self.again: list[_Task] = []
        self.found: dict[tuple[int, Specification], Regression | BetahatError] = {}

    def attempt(self, task: _Task) -> list[_Task]:
        """Sum, solve, refine, and find the covariance. Return any tasks to be done in this one's place, last first."""
        problem, (part, bundle, source, reader, amended) = self.problem, task
        try:
            if problem.sums and not amended:
                summed = problem.sums()
            else:
                assert reader
                summed = gather(amended or Design(bundle.union), reader)
            if isinstance(summed, Design):
                return [task._replace(amended=summed)]
            passes = Passes(summed, reader) if reader else None
            solutions = [refine(each, passes) if passes else each for each in bundle.solve(summed)]
            errors = covariances(problem.estimator, solutions, passes)
        except Retyped:
            raise
        except (DataError, ConvergenceError) as cause:
            if len(bundle.models) > 1:  # each alone, so that one's failure spoils no other
                return [_Task(part, Bundle.of(model), source, reader) for model in reversed(bundle.models)]
            self.budget.add(None)
            self.found[part, bundle.models[0]] = cause
            return []
        finally:
            set_job_size(None)  # `gather` set it, once it had counted the rows
        about = source if reader else None, source.is_pandas, source.notes, source.variable_labels
        for model, solution, covariance in zip(bundle.models, solutions, errors, strict=True):
            self.budget.add(solution)
            self.found[part, model] = Regression(solution, covariance, *about)
        return []

    def results(self) -> Results:
        """Number what was found. If every regression failed, raise the first cause."""
        models, (parts, lanes, left, notes) = self.models, self.split
        singles, any_fitted = {}, False
        for k, chosen in left.items():
            for m in chosen:
                if (found := self.found.get((k, models[m]))) and _counts(self.problem, found):
                    singles[k * len(models) + m] = found
                    any_fitted |= isinstance(found, Regression)
        parts.release()
        if singles and not any_fitted and not any(each.has_results for each in lanes.values()):
            raise next(each for each in singles.values() if isinstance(each, BetahatError))
        return Results(self.problem, models, parts, lanes, singles, notes)


def _sample_of(model: Specification, source: Source) -> Design:
    """Return a design that takes the model's sample. Only singletons call for a fit."""
    if not model.formula.effects:
        return learn(Design(model), source.open(model.request))
    return run_one(Problem((model,), source, is_inner=True)).solution.system.design


def _tasks(problem: Problem, models: Sequence[Specification], split: Split) -> Iterator[_Task]:
    """Yield what the lanes have left, part by part, with models together where they can share their sums."""
    labels = Request((), problem.estimator.labels)
    for k, chosen in split.left.items():
        own, source = tuple(map(models.__getitem__, chosen)), split.parts.part(k)
        if problem.sums and isinstance(source, Absent):
            yield _Task(k, Bundle.of(*own), source, None)
        elif source is not None:
            read = source.open if len(own) == 1 or isinstance(source, InMemory) else _one_reader(own, source)
            for bundle in bundles(own):
                reader = read(bundle.union.request | labels)
                for each in on_one_sample(bundle, reader):
                    yield _Task(k, each, source, reader)


def _counts(problem: Problem, found: Regression | BetahatError) -> bool:
    """A window with too few usable rows gives no result, and that is no failure."""
    if problem.window is None:
        return True
    if isinstance(found, BetahatError):
        return not isinstance(found, NoRowsLeft)
    return found.solution.system.moments.sample.used >= (problem.window.min_rows or 1)


def _one_reader(models: Sequence[Specification], source: Source) -> Callable[[Request], Reader]:
    """Keep a file or a query from being read again for each of many bundles."""
    request, remedy = Request.union([each.request for each in models]), f"Fit up to {TOGETHER} models at a time."
    reader = Held.read(source, request, remedy) if len(models) > TOGETHER else source.open(request)
    return lambda _: reader
