"""The result of an event study."""

import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from betahat.caching import cached_property
from betahat.design.periods import Calendar
from betahat.design.sample import SampleCounts
from betahat.errors import OptionError
from betahat.inference.bootstrap.draws import Resampling
from betahat.inference.questions.wald import WaldTest
from betahat.inference.student import DRAWN, TIDY
from betahat.linalg.arrays import Matrix
from betahat.messages import TEXTBOOK, Message, Note, option, topic_of
from betahat.models.bootstrapping import Bootstrap, bootstrap_combination
from betahat.models.description import summarise
from betahat.models.display import whole
from betahat.models.event_study.averages import Averages, event_times_named, pre_trend_test, tested
from betahat.models.event_study.cell_fit import CellFit
from betahat.models.notes import dropped_rows
from betahat.models.regression import Regression
from betahat.report import summary_html, summary_markdown, summary_text
from betahat.report.event_summary import AVERAGE, EventSummary
from betahat.report.summary import Coefficient

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from betahat.report.table_column import Column

# The fit's notes on these are about its cells, or count the study's dropped rows as missing.
_DROPPED = ("cells", "excluded", "lagged", "missing", "zero_weight", "singletons")
_RESTATED = (*_DROPPED, "hidden_variance", "few_clusters", "overall_test")
_BOOTSTRAP = Message("bootstrap()", shell="--bootstrap 'att = 0'")


@dataclass(frozen=True)
class StudyDesign:
    """What was asked and what was chosen, for the summary."""

    formula: str
    references: tuple[int, ...]
    units: str
    controls: str
    sample: SampleCounts
    """Before any cohort or period was dropped."""
    notes: tuple[Note, ...]


@dataclass(frozen=True, eq=False, repr=False)
class EventStudy:
    """The effects of a treatment along event time. Print it for the summary."""

    fit: CellFit
    """The regression, with a coefficient such as `cell[2004 at -2]` for each cohort and event time."""
    _averages: Averages
    _design: StudyDesign

    def __repr__(self) -> str:
        return summary_text.as_text(self._summary())

    def _repr_html_(self) -> str:
        return summary_html.as_html(self._summary())

    def _repr_markdown_(self) -> str:
        return summary_markdown.as_markdown(self._summary())

    def tidy(self, level: float = 0.95) -> Any:
        """Return a row for each event time but the reference: the average of its cohorts' effects, with its test."""
        return self._tidy({"event_time": self._averages.event_times.copy()}, self._averages.path, level)

    @property
    def att(self) -> Any:
        """The average effect on the treated rows, as one tidy row with a 95% interval."""
        return self._tidy({"term": ["att"]}, self._averages.overall, 0.95)

    @cached_property
    def pre_trends(self) -> WaldTest:
        """The test that the effects before treatment are all zero. It leaves out those that have no error."""
        return pre_trend_test(self._regression, self._averages)

    @property
    def notes(self) -> list[str]:
        """What the summary says below its table: all that was dropped, and any caution."""
        fit, timing = self._regression, self.fit._cells.timing
        sample = replace(self._design.sample, singletons=fit.solution.system.moments.sample.singletons)
        notes: list[str] = [*dropped_rows(sample, bool(fit.specification.formula.slopes)), *self._design.notes]
        if timing.calendar != Calendar("number"):
            notes.append(Note(f"One period of event time is {timing.calendar} in {timing.time}.", topic="periods"))
        notes += [*self._averages.notes, *(note for note in fit.notes if topic_of(note) not in _RESTATED)]
        notes += [*self._hidden_variance(), *self._few_clusters()]
        if self.pre_trends.note:
            state = "is missing" if np.isnan(self.pre_trends.p_value) else "is qualified"
            notes.append(Note(f"The test of pre-trends {state}. ", self.pre_trends.note, topic="pre_trends"))
        return notes

    def with_vcov(self, *arguments: Any, **options: Any) -> "EventStudy":
        """Return the same study under another covariance, which is named as in `Fit.with_vcov`."""
        return replace(self, fit=self.fit.with_vcov(*arguments, **options))

    def bootstrap(
        self,
        hypothesis: str | float = "att = 0",
        reps: int = 9999,
        *,
        draws: str | None = None,
        seed: int = 0,
        level: float = 0.95,
        draw_by: str | None = None,
    ) -> Bootstrap:
        """Test by the wild bootstrap a value of the average effect, as 0.5 or "att = 0.5", and give its confidence set.

        The other arguments are those of `Fit.bootstrap`. Reads the data again.
        """
        value, resampling = supposed_effect(hypothesis), Resampling(reps, draws, seed, level, draw_by)
        found = bootstrap_combination(self._regression, self._averages.overall[0], value, "att", resampling)
        return replace(found, term=AVERAGE)

    def plot(
        self, *, level: float = 0.95, label: str | None = None, ax: Any = None, labels: Mapping[str, str] | None = None
    ) -> "Figure":
        """Return a matplotlib figure of the effects along event time, with the reference at zero.

        Args:
            level: The confidence level of the intervals.
            label: This study's name in the legend, where several share `ax`.
            ax: The matplotlib axes to draw on.
            labels: The text to show for the response, and for "event_time".
        """
        from betahat.report.plots.level_plots import Series, event_plot

        numbers = dict(zip(TIDY, tested(self._regression, self._averages.path, level), strict=True))
        references = self._design.references
        estimate, low, high = (np.append(numbers[name], [0.0] * len(references)) for name in DRAWN)
        times = [*self._averages.event_times.tolist(), *references]
        series = Series(label or "Sun and Abraham", times, estimate, low, high, references)
        x = "event_time" if isinstance(labels, Mapping) and "event_time" in labels else "Event time"
        return event_plot(series, x, self.fit.response, level, ax=ax, labels=labels)

    @property
    def _regression(self) -> Regression:
        return self.fit._regression

    @property
    def _names(self) -> list[str]:
        """The rows of the summary and of a table."""
        return [*(f"Event time {time}" for time in self._averages.event_times), AVERAGE]

    def _tidy(self, keys: dict[str, Any], weights: Matrix, level: float) -> Any:
        return whole(self.fit._table(keys | dict(zip(TIDY, tested(self._regression, weights, level), strict=True))))

    def _hidden_variance(self) -> Iterator[Note]:
        """Restate for the averages what the covariance says of the cells."""
        fit, averages = self._regression, self._averages
        if fit.covariance.hidden is None:
            return
        strict = replace(fit.covariance, estimator=replace(fit.covariance.estimator, textbook=False))
        hidden = np.isnan(strict.errors(np.vstack([averages.path, averages.overall]) @ fit.solution.directions.high))
        if not hidden.any() or not fit.solution.df_resid:
            return
        affected = [event_times_named(averages.event_times[hidden[:-1]])] if hidden[:-1].any() else []
        estimator = fit.covariance.estimator
        source, remedy = "row", "Leave out such cohorts."
        if estimator.kind == "DK" or self.fit._cells.timing.time in estimator.clusters:
            source, remedy = "period", "Every cell lies in one period, so cluster by the units alone."
        elif estimator.clusters:
            source, remedy = "cluster", "Leave out such cohorts, or cluster more finely if the errors allow it."
        elif estimator.kind == "Conley":
            source, remedy = "area", "Leave out such cohorts, or use a smaller cutoff if the errors allow it."
        yield Note(
            f"The standard error is {'too small' if estimator.textbook else 'missing'} for ",
            " and for ".join(affected + ["the average effect"] * bool(hidden[-1])),
            f": over a tenth of the variance comes from cells that rest on a single {source}, whose error the "
            f"residuals cannot show. {remedy}",
            *(() if estimator.textbook else (" To reproduce the textbook number, use ", TEXTBOOK, ".")),
            topic="hidden_variance",
        )

    def _few_clusters(self) -> Iterator[Note]:
        covariance, prefix = self._regression.covariance, f"{self.fit._cells.column}["
        warned = (note for note in covariance.notes if isinstance(note, Note) and note.topic == "few_clusters")
        if count := sum(name.startswith(prefix) for note in warned for name in note.names):
            ways, cells = len(covariance.estimator.clusters), self._averages.path.any(axis=0).sum()
            yield Note(
                f"Few {'clusters' if ways else 'areas'} carry {count:,} of the {cells:,} "
                f"cells. The {covariance.kind} error of an average of few such cells tends to be too small.",
                *(" Use ", option("vcov", "CR2"), ".") * (ways == 1),
                *(" ", _BOOTSTRAP, " tests the average effect.") * (ways > 0),
                topic="few_clusters",
            )

    def _summary(self, level: float = 0.95) -> EventSummary:
        averages, design, timing = self._averages, self._design, self.fit._cells.timing
        numbers = tested(self._regression, np.vstack([averages.path, averages.overall]), level)
        own: Any = {
            "formula": design.formula,
            "coefficients": list(map(Coefficient, self._names, *numbers.tolist())),
            "notes": self.notes,
            "cohort": timing.cohort,
            "time": timing.time,
            "units": design.units,
            "controls": design.controls,
            "references": design.references,
            "pre_trends": self.pre_trends,
        }
        return EventSummary(**vars(summarise(self._regression, level)) | own)

    def _table_column(self, level: float) -> "Column":
        from betahat.models.table_columns import column_of, with_estimates

        averages, references = self._averages, " and ".join(map(str, self._design.references))
        rows = self._tidy({"term": self._names}, np.vstack([averages.path, averages.overall]), level)
        column = with_estimates(column_of(self._regression, level), rows, level)
        return replace(column, notes=[*column.notes, f"Sun and Abraham's estimator, against event time {references}."])


def supposed_effect(hypothesis: object) -> float:
    """Read the value that a bootstrap tests."""
    try:
        value = float(re.sub(r"^\s*att\s*(=|$)", "", str(hypothesis)) or 0)
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise OptionError(f"An event study's bootstrap tests its average effect, as in 'att = 0', not {hypothesis!r}.")
    return value
