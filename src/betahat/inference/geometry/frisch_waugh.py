"""Frisch-Waugh-Lovell: one coefficient as a simple regression, and what the controls did to it.

Row j of R⁻¹ is coefficient j's direction d in θ. What the other columns leave of column j is Qd / |d|², so
nothing is refitted.
"""

import math
from dataclasses import dataclass

import numpy as np

from betahat.caching import cached_property
from betahat.errors import OptionError, suggest
from betahat.estimate.combination import Combination
from betahat.estimate.solution import Solution
from betahat.linalg.doubledouble import DoubleDouble


def index_of_term(solution: Solution, name: str) -> int:
    """Return the index among the coefficients of a column, or of a term that has just one."""
    if isinstance(name, str) and name in solution.names:
        return solution.names.index(name)
    layout = solution.system.layout
    own = [k for k, column in enumerate(solution.kept) if (term := layout.terms[column]) and term.name == name]
    if len(own) == 1:
        return own[0]
    if own:
        choices = suggest("", [solution.names[k] for k in own])
        raise OptionError(f"The term {name!r} has {len(own)} coefficients, and one is needed here. {choices}")
    if name in [layout.names[column] for column in solution.dropped]:
        raise OptionError(f"{name!r} was dropped as collinear, so it has no coefficient. See fit.notes.")
    raise OptionError(f"There is no coefficient {name!r}. {suggest(str(name), solution.names)}")


@dataclass(frozen=True, eq=False)
class Partialled:
    """One kept column of an ordinary least-squares solution, set against all the others."""

    solution: Solution
    index: int

    @property
    def column(self) -> int:
        """Its place in the layout."""
        return int(self.solution.kept[self.index])

    @cached_property
    def _remainder(self) -> DoubleDouble:
        """The coordinates d / |d|² of the residualised column, in the data's units."""
        direction = self.solution.directions[self.index]
        exponent = int(np.frexp(np.abs(direction.high).max())[1])  # so that no square leaves the range
        unit = direction.scaled(-exponent)
        return (unit / (unit @ unit)).scaled(-exponent)

    def residuals(self) -> Combination:
        """Return the column and the response, each less what the other columns and the fixed effects explain."""
        solution = self.solution
        x = self._remainder @ solution.basis
        y = solution.residual.scaled(solution.response_exponent) + x * solution.coefficients[self.index]
        return Combination.of(solution.system, DoubleDouble.concatenate([x[None], y[None]]))

    @property
    def r_squared(self) -> float:
        """The share that the column explains of what the others leave of the response."""
        solution = self.solution
        gain = abs(float(solution.coefficients.high[self.index])) * math.hypot(*self._remainder.high)
        left = math.hypot(gain, solution.residual_length)
        rounding = math.ldexp(solution.system.noise[solution.roles.response], solution.response_exponent)
        return (gain / left) ** 2 if left > 1e-2 * rounding else math.nan

    @cached_property
    def centred(self) -> bool:
        """Whether the short regression has an intercept: if the model has a constant, and it is not this column."""
        system = self.solution.system
        return self.solution.spans_constant and self._about_mean.high[self.column] > system.noise[self.column] ** 2

    @cached_property
    def _about_mean(self) -> DoubleDouble:
        raw = self.solution.system.raw
        return raw[self.column] - raw[0] * (raw[0, self.column] / raw[0, 0])

    @cached_property
    def _slopes(self) -> DoubleDouble:
        """The slope of every column on this one, in working units."""
        system = self.solution.system
        products = self._about_mean if self.centred else system.raw[self.column]
        slopes = products / products[self.column]
        return slopes + system.scaling.offset(range(len(slopes))) if self.column == 0 else slopes

    def _in_data_units(self, slope: DoubleDouble) -> float:
        exponent = self.solution.response_exponent - self.solution.system.scaling.exponent(self.column)
        return float(np.ldexp(slope.high, exponent)) + 0.0

    @property
    def marginal(self) -> float:
        """The response's slope on this column alone."""
        return self._in_data_units(self._slopes[self.solution.roles.response])

    def contributions(self) -> list[tuple[str, float]]:
        """Split marginal less partial among the other terms: each one's coefficients times its slopes on the column.

        The slope of y = Xb + Da + e on the column is the sum of the slopes of its parts, and that of e is zero.
        """
        solution, layout = self.solution, self.solution.system.layout
        terms: dict[str, list[int]] = {}
        for column in solution.kept.tolist():
            if (term := layout.terms[column]) and column != self.column:
                mark = " (other columns)" if term == layout.terms[self.column] else ""
                terms.setdefault(term.name + mark, []).append(column)
        parts = [(name, -(self._slopes[own] @ solution.residual[own])) for name, own in terms.items()]
        if solution.system.absorbed.levels:
            parts.append(("fixed effects", self._slopes @ solution.residual))
        return [(name, self._in_data_units(part)) for name, part in parts]
