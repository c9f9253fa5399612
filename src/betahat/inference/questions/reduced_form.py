"""The regressions on the instruments from which that of y - b d follows for every b."""

import math
from dataclasses import dataclass

from betahat.errors import DataError, OptionError
from betahat.estimate.solution import Solution, least_squares
from betahat.estimate.two_stage import combined, first_stages
from betahat.inference.questions.instrument_tests import require_instruments
from betahat.inference.subspaces import instrument_directions


@dataclass(frozen=True, eq=False)
class ReducedForm:
    """The regressions on the instruments of u and v, where y - b d is a multiple of u - t v."""

    u: Solution
    v: Solution
    origin: float
    unit: float
    """b = origin + unit · t."""

    @staticmethod
    def of(solution: Solution) -> "ReducedForm":
        """Return those of a fit with one endogenous column."""
        require_instruments(solution)
        stage, *others = first_stages(solution)
        if others:
            raise OptionError(
                f"The Anderson-Rubin set is for one endogenous variable, and this model has {1 + len(others)}. "
                "To test values of them all, subtract their part from the response and test the instruments."
            )
        system, response = solution.system, solution.roles.response
        own = least_squares(system, stage.roles._replace(response=response))
        slope = _product(own, stage) / _product(stage, stage)
        rest = combined([own, stage], [1.0, -slope])
        first, second = (math.sqrt(max(0.0, _product(each, each))) for each in (rest, stage))
        if not solution.residual_length or solution.is_perfect or not first:
            raise DataError("The fit is perfect, so there is no error to test against. Check the model and the data.")
        exponent = solution.response_exponent - stage.response_exponent
        u, v = combined([rest], [1 / first]), combined([stage], [1 / second])
        return ReducedForm(u, v, math.ldexp(slope, exponent), math.ldexp(first / second, exponent))

    def at(self, t: float) -> Solution:
        """Return the regression of u - t v."""
        return combined([self.u, self.v], [1.0, -t])


def _product(first: Solution, second: Solution) -> float:
    """Return an inner product in working units: of the coordinates along the instruments, and of their errors."""
    tested, errors = instrument_directions(first), first.residual @ first.system.within @ second.residual
    explained = (tested @ first.projections.high) @ (tested @ second.projections.high)
    return float(explained + errors.high / max(1, first.df_resid))
