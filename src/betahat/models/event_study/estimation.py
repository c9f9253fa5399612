"""From the arguments of `event_study` to the one regression that it runs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any, Unpack

from betahat.design.lags import with_lags
from betahat.design.learning import learn
from betahat.design.rows import Design
from betahat.design.sample import NoRowsLeft
from betahat.design.specification import Specification
from betahat.design.specifying import specify
from betahat.errors import DataError, FormulaError, OptionError, warn
from betahat.formula.syntax import right_side
from betahat.messages import Note, joined, keyword
from betahat.models.collinearity import warn_of_dropped
from betahat.models.event_study.averages import Averages
from betahat.models.event_study.cell_fit import CellFit
from betahat.models.event_study.cohort_cells import CellView, EventCells
from betahat.models.event_study.comparisons import check_variation, choose_comparisons
from betahat.models.event_study.panel_units import find_units
from betahat.models.event_study.result import EventStudy, StudyDesign
from betahat.models.event_study.timing import read_timing
from betahat.models.fit_options import Options, listing_options
from betahat.models.problem import Problem
from betahat.models.run import run_one
from betahat.sources.base import Request


@listing_options
def event_study(
    formula: str, data: Any, *, cohort: str, ref: int | Sequence[int] = -1, **options: Unpack[Options]
) -> EventStudy:
    """Estimate a treatment's effect at each time since it began, by Sun and Abraham's method.

    Each cohort has a coefficient at each event time but `ref`, and these are averaged by their rows' total weight.

    Args:
        formula: The response, any controls, and the effects of units and periods: `y ~ x | unit + year`.
        data: As for `ols`.
        cohort: The column of the time at which each unit is first treated. For a unit that never is, it is missing,
            after the last period, or 0 if the time never is.
        ref: The event time before treatment, or a list of them, at which the effect is taken to be zero.
        options: Those of `ols`. `time`, the column of numbers or dates that gives each row's period, is required.
            `panel` names the units, which are otherwise found among the effects.
    """
    problem, references = Problem.of(formula, data, options), _references(ref)
    for name, column in {"cohort": cohort, "time": problem.time}.items():
        if not isinstance(column, str):
            raise OptionError("An event study needs ", keyword(name), ", as the name of a column.")
    if cohort == problem.time:
        raise OptionError(keyword("cohort"), " and ", keyword("time"), f" both name {cohort!r}. They are two columns.")
    apart = tuple(name for name in (cohort, problem.time, problem.panel) if name)
    survey = _Survey(formula, cohort, references)
    try:
        regression = run_one(replace(problem, apart=apart, prepare=survey.with_cells))
    except NoRowsLeft:
        if survey.found is None:
            raise
        raise DataError(
            "Every row that could be compared is a singleton, alone in a level of a fixed effect, so there is nothing "
            "to compare. If the units are seen once each, absorb the groups that are treated in their place."
        ) from None
    assert survey.found
    cells, about = survey.found
    averages = Averages.of(regression.solution, cells)
    warn_of_dropped(regression.solution)
    if lost := [note for note in (*about.notes, *averages.notes) if note.topic in ("no_reference", "unidentified")]:
        warn(joined(lost))
    return EventStudy(CellFit(regression, cells), averages, about)


def _references(ref: Any) -> tuple[int, ...]:
    given = list(ref) if isinstance(ref, list | tuple | range) else [ref]
    if not given or not all(isinstance(each, Integral) and -(2**31) < int(each) < 0 for each in given):
        raise OptionError(
            keyword("ref"), f" must be event times before the treatment, such as -1 or -2, and is {ref!r}."
        )
    return tuple(sorted(set(map(int, given))))


@dataclass(eq=False)
class _Survey:
    """The light passes that come before the fit, and what they found."""

    formula: str
    cohort: str
    references: tuple[int, ...]
    found: tuple[EventCells, StudyDesign] | None = None

    def with_cells(self, problem: Problem) -> Problem:
        """Return the problem with each row's cell as a column, and as the formula's first term."""
        assert problem.time is not None
        source, (model,) = with_lags(problem.source, [_without_cells(problem, self.formula, problem.time)])
        reader = source.open(model.request | Request(labels=tuple(source.kinds(problem.apart))))
        design = learn(Design(model), reader)
        timing, seen, sample = read_timing(design, reader, self.cohort, problem.time)
        check_variation(seen, timing)
        units = find_units(design, reader, timing, problem.panel)
        chosen = choose_comparisons(seen, timing, units, self.references)

        column = "cell"
        while column in (*problem.source.names, *model.columns, *problem.apart):
            column += "_"
        cells = EventCells.of(column, timing, seen, chosen)
        self.found = (
            cells,
            StudyDesign(self.formula, self.references, units.name, chosen.controls, sample, chosen.notes),
        )
        unlabelled = Note(f"{column} is missing in the rows that the event study dropped.", topic="cells")
        view = CellView(problem.source, cells, [unlabelled] * (not (chosen.is_cell | chosen.is_baseline).all()))
        right = right_side(self.formula)
        terms = f"{self.formula.removesuffix(right)}~ {cells.term} + {right[1:].lstrip()}"
        problem = replace(problem, formulas=(terms,), source=view)
        return problem if model.has_lags else replace(problem, time=None, panel=None)


def _without_cells(problem: Problem, formula: str, time: str) -> Specification:
    """Return the model as it was written, on the rows that have a time."""
    keys = tuple(dict.fromkeys((*problem.estimator.labels, time)))
    options: Any = {"where": problem.where, "time": time, "panel": problem.panel, "apart": problem.apart}
    model = specify(formula, problem.source, problem.weights, problem.frequency, keys, **options)
    if len(model.formula.responses) > 1:
        raise FormulaError("An event study has one response. Run one for each.")
    problem.estimator.check_model(problem.frequency)
    return model
