"""What a fit with instruments says of them."""

from typing import Any, Self

from betahat.caching import cached_property
from betahat.inference.diagnostics.finding import finding_columns
from betahat.inference.questions.anderson_rubin import AndersonRubin, anderson_rubin
from betahat.inference.questions.instrument_tests import instrument_findings
from betahat.models.display import whole
from betahat.models.methods.view import View
from betahat.models.output import ByTerm


class InstrumentMethods(View):
    """The first stages, the tests of the instruments, and inference that weak ones do not upset."""

    @cached_property
    def first_stage_f(self) -> ByTerm:
        """For each endogenous variable, the Wald F of the excluded instruments under the fit's covariance."""
        return self._regression.first_stage_f

    @property
    def first_stages(self) -> dict[str, Self]:
        """The regression of each endogenous variable on the instruments, under the same kind of covariance."""
        return {stage.response: self._viewing(stage) for stage in self._regression.first_stages()}

    def instrument_tests(self) -> Any:
        """Return the measures of strength, and Wu-Hausman and Sargan with, if the fit is robust, their robust forms."""
        findings = instrument_findings(self._solution, self._covariance, self._regression.passes)
        return whole(self._table(finding_columns(findings)))

    def anderson_rubin(self, level: float = 0.95) -> AndersonRubin:
        """Test that the one endogenous variable has no effect, and give its exact confidence set.

        Both use the fit's covariance, and hold however weak the instruments are.
        """
        return anderson_rubin(self._solution, self._covariance, self._regression.passes, level)
