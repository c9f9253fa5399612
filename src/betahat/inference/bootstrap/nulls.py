"""A line of hypotheses t, whose restricted residuals are u₀ + t u₁, and the place on it of the one that was asked.

Without instruments, u is the fit's residual plus the part of the response that the hypothesis leaves unexplained, which
lies along one tested direction. With them, u is the residual of y - b d on the exogenous columns, and the tested
directions are the instruments': the Anderson-Rubin test.
"""

import math

import numpy as np

from betahat.errors import DataError, OptionError
from betahat.estimate.solution import Solution, least_squares
from betahat.estimate.two_stage import combined, first_stages
from betahat.frozen import frozen
from betahat.inference.questions.hypotheses import departures
from betahat.inference.questions.instrument_tests import require_instruments
from betahat.inference.questions.reduced_form import ReducedForm
from betahat.inference.questions.wald import orthonormal
from betahat.inference.subspaces import instrument_directions
from betahat.linalg.arrays import Matrix, Vector
from betahat.linalg.doubledouble import DoubleDouble
from betahat.linalg.lengths import unit_rows


@frozen
class Nulls:
    """All that the bootstrap needs to know of a hypothesis."""

    solution: Solution
    """The regression in which it is tested."""
    units: Matrix
    """The tested directions of its θ, which are orthonormal."""
    restrictions: Matrix
    """Each restriction as it was written, as a unit direction among those."""
    residuals: DoubleDouble
    """The weights of u₀, and of u₁ unless that is the first tested direction of q."""
    at: float
    scale: float
    """The length of a unit of u, in the working units of the solution's response."""
    line: tuple[float, float] | None
    """The value tested is line[0] + line[1] · t, if it is a single number."""

    @staticmethod
    def of(solution: Solution, rows: DoubleDouble) -> "Nulls":
        """Take independent rows [R c] that say R b + c = 0."""
        if not solution.sigma > 0 or solution.is_perfect:
            raise DataError("The fit is perfect, so there are no residuals to draw from. Check the model and the data.")
        directions, distances = departures(solution, rows)
        if not (np.abs(distances.high) / 1e100 < solution.sigma * unit_rows(directions.high)[1]).all():
            raise DataError("The hypothesis is over 1e100 standard errors from the estimate. Check its numbers.")
        return (_of_least_squares if solution.instruments is None else _of_instruments)(solution, rows)

    @property
    def tested(self) -> range:
        """Where the tested directions are among the `columns`."""
        return range(len(self.residuals), len(self.residuals) + len(self.units))

    def columns(self) -> tuple[DoubleDouble, Vector]:
        """Return the weights and lengths of u and of q, turned so that it starts with the tested directions."""
        others = np.linalg.qr(self.units.T, mode="complete")[0].T[len(self.units) :]
        basis = np.vstack([self.units, others]) @ self.solution.basis
        squares = (self.residuals @ self.solution.system.within @ self.residuals.T).high.diagonal()
        return DoubleDouble.concatenate([self.residuals, basis]), np.append(np.sqrt(squares), np.ones(len(basis)))


def _of_least_squares(solution: Solution, rows: DoubleDouble) -> Nulls:
    directions, values = departures(solution, rows)
    units, distances = orthonormal(directions, values)
    written, lengths = unit_rows(directions.high)
    distances, line = distances / solution.sigma, None
    if len(units) == 1:
        line = float((rows[:, :-1] @ solution.coefficients).high[0]), -float(lengths[0]) * solution.sigma
    else:
        turn = np.linalg.qr(distances[:, None], mode="complete")[0].T
        units, distances = turn @ units, turn @ distances
    scale = math.ldexp(solution.sigma, -solution.response_exponent)
    return Nulls(solution, units, written @ units.T, solution.residual[None] / scale, distances[0], scale, line)


def _of_instruments(solution: Solution, rows: DoubleDouble) -> Nulls:
    require_instruments(solution)
    stages = first_stages(solution)
    count = len(stages)
    if len(rows) != count or rows.high[:, : -count - 1].any():
        example = ", ".join(f"{name} = 0" for name in solution.names[-count:])
        raise OptionError(
            "With instruments the bootstrap draws the Anderson-Rubin test, whose hypothesis gives a value to each "
            f"endogenous variable and to nothing else, as in {example!r}. For others, use the fit's own test."
        )
    values = np.linalg.solve(rows.high[:, -count - 1 : -1], -rows.high[:, -1])
    if count == 1:
        form = ReducedForm.of(solution)
        at, weight = (values[0] - form.origin) / form.unit, rows.high[0, -2]
        tested, pair, line = form.at(at), (form.u, form.v), (weight * form.origin, weight * form.unit)
    else:
        own = least_squares(solution.system, stages[0].roles._replace(response=solution.roles.response))
        exponents = [each.response_exponent - solution.response_exponent for each in stages]
        tested = combined([own, *stages], [1.0, *-np.ldexp(values, exponents)])
        tested = combined([tested], [1 / math.sqrt(tested.residual_squares / tested.df_resid)])
        at, pair, line = 0.0, (tested, tested), None
    units = instrument_directions(tested)
    first, second = (each.residual[None] + (units.T @ units @ each.projections)[None] @ each.basis for each in pair)
    return Nulls(tested, units, np.eye(len(units)), DoubleDouble.concatenate([first, -second]), at, 1.0, line)
