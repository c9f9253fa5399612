"""What the summary of an event study says in place of a regression's."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from betahat.inference.questions.wald import WaldTest
from betahat.report.summary import Summary, f_line

AVERAGE = "Average effect"


@dataclass(frozen=True)
class EventSummary(Summary):
    """Its `coefficients` are the averages at each event time, and last that of all treated rows."""

    cohort: str
    time: str
    units: str
    controls: str
    references: Sequence[int]
    pre_trends: WaldTest

    @property
    def method(self) -> str:
        return "Event study (Sun and Abraham)"

    def facts(self) -> Iterator[tuple[str, str]]:
        formula, *others = super().facts()
        yield formula
        yield "Event time", f"{self.time} since {self.cohort}, against {' and '.join(map(str, self.references))}"
        yield "Units", self.units
        yield "Compared with", self.controls
        yield from others

    def f_test(self) -> str | None:
        test = self.pre_trends
        if math.isnan(test.statistic):
            return None
        return f_line("of no effect before treatment", test.statistic, test.df, test.df_denominator, test.p_value)
