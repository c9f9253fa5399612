"""What a fit with instruments says of them."""

from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

from betahat.estimate.two_stage import first_stages
from betahat.inference.diagnostics.finding import finding_columns
from betahat.inference.questions.instruments import instrument_findings
from betahat.models.methods.view import View
from betahat.models.output import ByTerm

if TYPE_CHECKING:
    pass


class InstrumentMethods(View):
    @cached_property
    def first_stage_f(self) -> ByTerm:
        """For each endogenous variable, the Wald F of the excluded instruments under the fit's covariance."""
        return self._regression.first_stage_f

    @property
    def first_stages(self) -> dict[str, Self]:
        """The regression of each endogenous variable on the instruments, under the same kind of covariance."""
        stages = zip(first_stages(self._solution), self._covariance.stages, strict=True)
        fits = (type(self)(replace(self._regression, solution=solution, covariance=own)) for solution, own in stages)
        return {fit._regression.response: fit for fit in fits}

    def instrument_tests(self) -> Any:
        """Return the first-stage F tests, Wu-Hausman and Sargan, and under a robust covariance their robust forms."""
        return self._table(
            finding_columns(instrument_findings(self._solution, self._covariance, self._regression.passes))
        )
