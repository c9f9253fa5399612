"""The covariance of the coefficients, held where it is well-conditioned: in the coordinates θ."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, islice

import numpy as np

from betahat.estimate.passes import Passes
from betahat.estimate.solution import Solution
from betahat.estimate.two_stage import first_stages, weakest_stage
from betahat.frozen import frozen
from betahat.inference.sandwich.clustered import cr1
from betahat.inference.sandwich.conley import conley
from betahat.inference.sandwich.cr2_cr3 import adjusted
from betahat.inference.sandwich.estimators import (
    CLASSICAL,
    Classical,
    Clustered,
    Conley,
    DriscollKraay,
    Estimator,
    Heteroskedastic,
    NeweyWest,
)
from betahat.inference.sandwich.hac import driscoll_kraay, newey_west
from betahat.inference.sandwich.heteroskedastic import heteroskedastic
from betahat.inference.sandwich.hidden import is_hidden, shares
from betahat.inference.sandwich.satterthwaite import Satterthwaite
from betahat.inference.sandwich.scores import Meat
from betahat.linalg.arrays import Mask, Matrix, Vector
from betahat.linalg.lengths import unit_rows


@frozen
class Covariance:
    """Var(θ) = scale² · root' root. Only CR2 with many coefficients holds anything by cluster."""

    estimator: Estimator
    description: str
    scale: float
    df: float
    root: Matrix | None = None
    """None for the identity, which is the classical case."""
    hidden: Matrix | None = None
    """B, such that the residuals cannot show the share u'Bu of the classical variance along a unit direction u."""
    notes: tuple[str, ...] = ()
    satterthwaite: Satterthwaite | None = None
    unrepaired: Matrix | None = None
    """For the kinds that can have negative eigenvalues, root' root before those were removed."""
    stages: tuple["Covariance", ...] = ()
    """With instruments, the same kind of covariance for each first stage."""
    weakest: "Covariance | None" = None
    """If it is robust and there are several, that for `weakest_stage`."""

    @property
    def kind(self) -> str:
        """The estimator's short name."""
        return self.estimator.kind

    def meat(self, size: int) -> Matrix:
        """Return Var(θ) / scale², for that many coordinates, as the estimator's formula gives it."""
        if self.unrepaired is not None:
            return self.unrepaired
        return np.eye(size) if self.root is None else self.root.T @ self.root

    def errors(self, directions: Matrix) -> Vector:
        """Return the standard error of d·θ for each row d."""
        units, lengths = unit_rows(directions)
        if self.root is not None:
            lengths = lengths * np.linalg.norm(units @ self.root.T, axis=1)
            lengths[self.is_missing(units)] = np.nan
        return self.scale * lengths

    def degrees_of_freedom(self, directions: Matrix) -> Vector | float:
        """Return those of the t test of d·θ: for each row d, or one number for all."""
        if self.satterthwaite is None or math.isnan(self.df):
            return self.df
        units, lengths = unit_rows(directions)
        degrees = np.where(lengths > 0, self.satterthwaite.single(units), self.df)
        return np.where(self.is_missing(units), np.nan, degrees)

    @np.errstate(over="ignore", invalid="ignore")  # a variance can be past the floats where its error is not
    def matrix(self, directions: Matrix) -> Matrix:
        """Return the covariance of d·θ between the rows d."""
        scaled = self.scale * directions
        if self.root is not None:
            scaled = scaled @ self.root.T
        found, missing = scaled @ scaled.T, self.is_missing(unit_rows(directions)[0]) | math.isnan(self.scale)
        found[missing] = found[:, missing] = np.nan
        return found

    def is_missing(self, units: Matrix) -> Mask:
        """Say for each direction of length one whether so much of its variance is hidden that it has no error."""
        if self.hidden is None or self.estimator.textbook:
            return np.zeros(len(units), dtype=np.bool_)
        return np.asarray(is_hidden(shares(self.hidden, units)))

    def is_missing_on_average(self, units: Matrix) -> bool:
        """As `is_missing`, for the total variance of several."""
        return self.hidden is not None and not self.estimator.textbook and is_hidden(shares(self.hidden, units).mean())

    def is_untestable(self, units: Matrix) -> bool:
        """Whether any combination of some orthonormal directions has no error, so that they have no joint test."""
        if self.hidden is None or self.estimator.textbook:
            return False
        return bool(is_hidden(np.linalg.eigvalsh(units @ self.hidden @ units.T)).any())


def classical(solution: Solution) -> Covariance:
    """Return the covariance σ² I."""
    stages = () if solution.instruments is None else tuple(map(classical, first_stages(solution)))
    return Covariance(CLASSICAL, "classical (iid)", solution.sigma, solution.df_resid or math.nan, stages=stages)


def covariance(estimator: Estimator, solution: Solution, passes: Passes | None) -> Covariance:
    """As `covariances`, for one solution."""
    return covariances(estimator, [solution], passes)[0]


def covariances(estimator: Estimator, solutions: Sequence[Solution], passes: Passes | None) -> list[Covariance]:
    """Return the covariance of each solution of one system. All but the classical need passes that read its labels."""
    if isinstance(estimator, Classical):
        return list(map(classical, solutions))
    assert passes is not None
    for solution in solutions:
        estimator.check_model(solution.system.design.specification.frequency)
    families = [[solution, *_stages(solution)] for solution in solutions]
    everything = list(chain.from_iterable(families))
    found = map(partial(_of_meat, estimator), everything, _meats(estimator, everything, passes))
    return [_with_stages(*islice(found, len(family))) for family in families]


def _stages(solution: Solution) -> list[Solution]:
    """Return any first stages and, if there are several, that of their weakest combination."""
    stages = [] if solution.instruments is None else first_stages(solution)
    return stages if len(stages) < 2 else [*stages, weakest_stage(stages)[0]]


def _with_stages(own: Covariance, *stages: Covariance) -> Covariance:
    if len(stages) < 2:
        return replace(own, stages=stages)
    return replace(own, stages=stages[:-1], weakest=replace(stages[-1], satterthwaite=None, notes=()))


def _of_meat(estimator: Estimator, solution: Solution, meat: Meat) -> Covariance:
    df = meat.df if solution.df_resid else math.nan
    parts = meat.root, meat.hidden, meat.notes, meat.satterthwaite, meat.unrepaired
    return Covariance(estimator, meat.description, solution.sigma, df, *parts)


def _meats(estimator: Estimator, solutions: Sequence[Solution], passes: Passes) -> list[Meat]:
    match estimator:
        case Heteroskedastic():
            return heteroskedastic(estimator, solutions, passes)
        case Clustered(kind="CR1"):
            return cr1(estimator, solutions, passes)
        case Clustered():
            return adjusted(estimator, solutions, passes)
        case NeweyWest():
            return [newey_west(estimator, each, passes) for each in solutions]
        case DriscollKraay():
            return [driscoll_kraay(estimator, each, passes) for each in solutions]
        case Conley():
            return [conley(estimator, each, passes) for each in solutions]
    raise TypeError(estimator)
