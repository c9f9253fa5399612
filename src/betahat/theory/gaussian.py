"""Jointly normal variables, for which the best predictor of one from others is linear."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from betahat.design.specifying import specify
from betahat.errors import DataError
from betahat.formula import Name, spell
from betahat.linalg.arrays import Matrix, Vector
from betahat.linalg.doubledouble import DoubleDouble
from betahat.messages import counted
from betahat.models.covariance_table import CovarianceTable, by_name, is_labelled, labels_of
from betahat.models.fit import Fit
from betahat.models.from_covariance import fit_table
from betahat.models.output import ByTerm
from betahat.models.problem import Problem
from betahat.models.run import run_one
from betahat.report.listing import listing
from betahat.sources.dispatch import source_of
from betahat.sources.floats import floats
from betahat.sources.numbers import LABEL_KINDS
from betahat.theory.regressors import finite

Names = str | Sequence[str]


class Gaussian:
    """A multivariate normal distribution of named variables.

    The names are `names`, or the labels of `cov` or of `mean`, or else x0, x1, ... Where a method's `given` is
    left out, it is all the variables but the target.
    """

    def __init__(self, mean: Any, cov: Any, names: Sequence[str] | None = None) -> None:
        if names is None and not is_labelled(cov):
            names = labels_of(mean) or [f"x{k}" for k in range(floats(mean, "The mean").size)]
        table = CovarianceTable.read(cov, [np.nan] if mean is None else mean, names)
        self._table = table.checked(table.names)

    @staticmethod
    def _derived(names: Sequence[str], mean: Vector, cov: Matrix) -> "Gaussian":
        derived = object.__new__(Gaussian)
        derived._table = CovarianceTable(tuple(names), cov, mean)
        return derived

    @staticmethod
    def from_data(data: Any, columns: Sequence[str] | None = None) -> "Gaussian":
        """Return the sample means and covariances (divisor n - 1) of the complete rows, in one pass.

        `data` is anything that `ols` reads. The default `columns` are all the numeric ones.
        """
        system = run_one(Problem((), source_of(data), prepare=partial(_on_constant, columns))).solution.system
        names = list(system.design.specification.columns)
        if system.nobs < 2:
            raise DataError("Covariances need at least two complete rows, and there is one.")
        raw, variables = system.raw, range(1, len(system.raw))
        means = raw[0, 1:] / raw[0, 0]
        cov = ((raw[1:, 1:] - means[:, None] * raw[0, 1:]) / (system.nobs - 1.0)).high
        varies = cov.diagonal() * system.nobs > (1e-2 * system.noise[1:]) ** 2
        exponents = system.scaling.exponent(variables)
        cov = np.ldexp(cov * np.outer(varies, varies), exponents + exponents[:, None])
        return Gaussian(system.scaling.values(means, variables).high, cov, names)

    @property
    def names(self) -> tuple[str, ...]:
        """The variables, in order."""
        return self._table.names

    @property
    def mean(self) -> ByTerm:
        """The means, by variable."""
        return ByTerm(self.names, np.asarray(self._table.means))

    @property
    def cov(self) -> Matrix:
        """The covariance matrix, in the order of `names`."""
        return self._table.cov.copy()

    def marginal(self, names: Names) -> "Gaussian":
        """Return the distribution of some of the variables."""
        indices = self._table.indices(names := _listed(names))
        return Gaussian._derived(names, np.asarray(self.mean)[indices], self._table.cov[np.ix_(indices, indices)])

    def conditional(self, values: Mapping[str, float]) -> "Gaussian":
        """Return the distribution of the other variables y, given one value for each of some variables x.

        Its mean is μy + Syx Sxx⁻¹ (x - μx) and its covariance Syy - Syx Sxx⁻¹ Sxy.
        """
        if (given := labels_of(values)) is None:
            raise DataError("Give the known values by name, as in {'height': 180}.")
        self._table.indices(given)
        if not (others := [name for name in self.names if name not in given]):
            raise DataError("Every variable is given, which leaves none to describe. Leave one out.")
        known = finite(by_name(values, given, "values"), "A given value")
        joint, k = self.marginal(given + others), len(given)
        mean, factorised = np.asarray(joint.mean), joint._table.factorised(k)
        # Each combination is a variable less its regression on the given ones.
        weights = factorised.combinations[:, :k]
        surprises = weights @ (DoubleDouble.of(known) - mean[:k])
        allowed = 1e-6 * np.sqrt(joint.cov.diagonal()[:k]) + 1e-13 * np.abs(weights.high[:k]) @ np.abs(known)
        if len(broken := np.flatnonzero(~factorised.kept[:k] & (np.abs(surprises.high[:k]) > allowed))):
            raise DataError(
                f"These values cannot occur together: {given[broken[0]]!r} is constant or determined by the other "
                "given variables, and has another value. Leave it out."
            )
        random = ~factorised.explained[k:]
        cov = (factorised.combinations[k:] @ joint.cov[:, k:]).high * np.outer(random, random)
        return Gaussian._derived(others, (mean[k:] - surprises[k:]).high, cov / 2 + cov.T / 2)

    def coefficients(self, target: str, given: Names | None = None) -> ByTerm:
        """Return the best predictor's Intercept, μy - b'μx, and slopes b = Sxx⁻¹ Sxy."""
        return self._regression(target, given).coef

    def conditional_mean(self, target: str, new: Any, given: Names | None = None) -> Any:
        """Return the predictor of least mean squared error for each row of `new`, in the form of `fit.predict`.

        For a dict of single values, which are then the variables given, it is one number.
        """
        if isinstance(new, Mapping) and all(np.ndim(value) == 0 for value in new.values()):
            names = self._given(target, [name for name in new if name != target] if given is None else given)
            point = {name: new.get(name, np.nan) for name in names}
            return (self.conditional(point) if point else self).mean[target]
        return self._regression(target, given).predict(new)

    def conditional_variance(self, target: str, given: Names | None = None) -> float:
        """Return Syy - Syx Sxx⁻¹ Sxy: that predictor's mean squared error, whatever values are given."""
        given = self._given(target, given)
        factorised = self.marginal([*given, target])._table.factorised(len(given))
        return 0.0 if factorised.explained[-1] else float(factorised.factor.high[-1, -1])

    def sample(self, size: int, seed: int = 0) -> dict[str, Vector]:
        """Return independent draws as a dict of columns, which `ols` reads."""
        if not isinstance(size, int | np.integer) or size < 0:
            raise DataError(f"The size of a sample is a whole number, 0 or more, not {size!r}.")
        factorised = self._table.factorised(len(self.names))
        root = factorised.factor.high[factorised.kept]
        draws = root.T @ np.random.default_rng(seed).standard_normal((size, len(root))).T
        return dict(zip(self.names, draws + np.asarray(self.mean)[:, None], strict=True))

    def _given(self, target: str, given: Names | None) -> list[str]:
        names = [name for name in self.names if name != target] if given is None else _listed(given)
        self._table.indices([target, *names])
        if target in names:
            raise DataError(f"{target!r} is both the target and given. Leave it out of the given variables.")
        return names

    def _regression(self, target: str, given: Names | None) -> Fit:
        names = self._given(target, given)
        # No coefficient or prediction depends on the number of rows.
        return fit_table(f"{_sum([target])} ~ {_sum(names) or 1}", self._table, len(names) + 2)

    def __repr__(self) -> str:
        cov = self._table.cov
        columns = {"variable": self.names, "mean": np.asarray(self.mean), "sd": np.sqrt(cov.diagonal())}
        return listing(f"Gaussian of {counted(len(cov), 'variable')}", columns, "Its covariances are in .cov.")


def _on_constant(columns: Sequence[str] | None, problem: Problem) -> Problem:
    """Make the columns the responses of one model, whose sums then hold all their cross-products."""
    source = problem.source
    numeric = (name for name in source.names if source.kind(name) not in LABEL_KINDS)
    if not (names := _listed(list(numeric) if columns is None else columns)):
        raise DataError("A Gaussian needs at least one numeric column. Name some in columns=.")
    return replace(problem, formulas=(specify(f"{_sum(names)} ~ 1", source),))


def _listed(names: Names) -> list[str]:
    return [names] if isinstance(names, str) else list(dict.fromkeys(names))


def _sum(names: Sequence[str]) -> str:
    return " + ".join(spell(Name(name)) for name in names)
