"""The covariance of the coefficients, held where it is well-conditioned: in the coordinates θ."""

import math
from dataclasses import dataclass, replace

import numpy as np

from betahat.estimate.passes import Passes
from betahat.estimate.solution import Solution
from betahat.estimate.two_stage import first_stages
from betahat.inference.sandwich.clustered import clustered
from betahat.inference.sandwich.cr2_cr3 import adjusted
from betahat.inference.sandwich.estimators import CLASSICAL, VcovOptions
from betahat.inference.sandwich.hac import driscoll_kraay, newey_west
from betahat.inference.sandwich.heteroskedastic import heteroskedastic
from betahat.inference.sandwich.satterthwaite import Satterthwaite
from betahat.inference.sandwich.scores import Meat
from betahat.linalg.arrays import Mask, Matrix, Vector
from betahat.linalg.lengths import unit_rows

_NEGLIGIBLE = 1e-12  # a share of a variance


@dataclass(frozen=True, eq=False)
class Covariance:
    """Var(θ) = scale² · root' root. Its size does not depend on the number of rows or clusters."""

    kind: str
    description: str
    scale: float
    df: float
    root: Matrix | None = None
    """None for the identity, which is the classical case."""
    blind: Matrix | None = None
    """Σ d d' over the directions whose variance the residuals cannot show."""
    notes: tuple[str, ...] = ()
    satterthwaite: Satterthwaite | None = None
    options: VcovOptions = CLASSICAL
    stages: tuple["Covariance", ...] = ()
    """With instruments, the same kind of covariance for each first stage."""

    def errors(self, directions: Matrix) -> Vector:
        """Return the standard error of d·θ for each row d."""
        units, lengths = unit_rows(directions)
        if self.root is not None:
            lengths = lengths * np.linalg.norm(units @ self.root.T, axis=1)
            lengths[self.is_unidentified(units)] = np.nan
        return self.scale * lengths

    def degrees_of_freedom(self, directions: Matrix) -> Vector | float:
        if self.satterthwaite is None or math.isnan(self.df):
            return self.df
        units, lengths = unit_rows(directions)
        degrees = np.where(lengths > 0, self.satterthwaite.single(units), self.df)
        return np.where(self.is_unidentified(units), np.nan, degrees)

    @np.errstate(over="ignore", invalid="ignore")  # a variance can be past the floats where its error is not
    def matrix(self, directions: Matrix) -> Matrix:
        scaled = self.scale * directions
        if self.root is not None:
            scaled = scaled @ self.root.T
        found, missing = scaled @ scaled.T, self.is_unidentified(unit_rows(directions)[0]) | math.isnan(self.scale)
        found[missing] = found[:, missing] = np.nan
        return found

    def is_unidentified(self, units: Matrix) -> Mask:
        """Say for each direction of length one whether it rests on what the residuals cannot show."""
        if self.blind is None:
            return np.zeros(len(units), dtype=np.bool_)
        return ((units @ self.blind) * units).sum(axis=1) > _NEGLIGIBLE  # type: ignore[no-any-return]


def classical(solution: Solution) -> Covariance:
    stages = () if solution.instruments is None else tuple(map(classical, first_stages(solution)))
    return Covariance("iid", "classical (iid)", solution.sigma, solution.df_resid or math.nan, stages=stages)


def covariance(options: VcovOptions, solution: Solution, passes: Passes | None) -> Covariance:
    """Return the covariance asked for. All but the classical one need passes that read `options.columns`."""
    if options.kind == "iid":
        return classical(solution)
    assert passes is not None
    options.check_model(solution.system.design.specification.frequency, solution.instruments is not None)
    meat = _meat(options, solution, passes)
    df = meat.df if solution.df_resid else math.nan
    found = Covariance(
        options.kind,
        meat.description,
        solution.sigma,
        df,
        meat.root,
        meat.blind,
        meat.notes,
        meat.satterthwaite,
        options,
    )
    if solution.instruments is None:
        return found
    return replace(found, stages=tuple(covariance(options, stage, passes) for stage in first_stages(solution)))


def _meat(options: VcovOptions, solution: Solution, passes: Passes) -> Meat:
    match options.kind:
        case "CR1":
            return clustered(options.clusters, solution, passes)
        case "CR2" | "CR3":
            return adjusted(options.kind, options.clusters[0], solution, passes)
        case "NW":
            return newey_west(options, solution, passes)
        case "DK":
            return driscoll_kraay(options, solution, passes)
    return heteroskedastic(options.kind, solution, passes)
