"""Two-stage least squares, from the same cross-products: least squares on the instruments' coordinates."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from betahat.errors import DataError
from betahat.estimate.solution import Roles, Solution, factorise, least_squares, widened
from betahat.estimate.system import System
from betahat.linalg.arrays import Matrix
from betahat.linalg.cholesky import cholesky
from betahat.linalg.doubledouble import DoubleDouble


def solve(system: System, response: int = 0) -> Solution:
    """Return the regression that the formula asks for, of its first response or another."""
    roles = system.layout.roles
    target = int(roles["responses"][response])
    if not len(roles["endogenous"]):
        return least_squares(system, Roles(roles["exogenous"], target))
    return _instrumented(least_squares(system, Roles(np.append(roles["exogenous"], roles["endogenous"]), target)))


def solve_for(system: System, column: int) -> Solution:
    """Return the regression of one column: of a response, or the first stage of an endogenous one."""
    responses = system.layout.roles["responses"].tolist()
    if column in responses:
        return solve(system, responses.index(column))
    return next(stage for stage in first_stages(solve(system)) if stage.roles.response == column)


def _instrumented(ordinary: Solution) -> Solution:
    system, size = ordinary.system, len(ordinary.system.raw)
    exogenous = np.intersect1d(ordinary.kept, system.layout.roles["exogenous"])
    candidates = np.append(exogenous, system.layout.roles["instruments"])
    wanted = np.append(ordinary.kept, ordinary.roles.response)
    columns = np.append(candidates, wanted[len(exogenous) :])
    first = factorise(system, columns, len(candidates))
    # Each regressor's and the response's coordinates in the space that the instruments span.
    indices = np.append(np.arange(len(exogenous)), np.arange(len(candidates), len(columns)))
    projected = first.factor[np.ix_(first.kept, indices)]
    k = len(ordinary.kept)
    second = cholesky(projected.T @ projected, system.noise[wanted], k)
    instruments = columns[first.kept]
    if not second.kept[:k].all():
        names = system.layout.names
        raise DataError(
            f"The model is under-identified: the instruments leave {names[wanted[np.argmin(second.kept)]]!r} with no "
            f"variation of its own. There are {k - len(exogenous)} endogenous columns and "
            f"{len(instruments) - len(exogenous)} instruments that the regressors and fixed effects do not explain. "
            "Add instruments, or instrument fewer variables."
        )
    inverse = second.combinations[:k, :k]
    residual = widened(second.combinations[k:], wanted, size)[0]
    return replace(
        ordinary,
        basis=inverse @ projected[:, :k].T @ widened(first.combinations[first.kept], columns, size),
        inverse=inverse,
        projections=second.factor[:k, k],
        residual=residual,
        residual_squares=float((residual @ system.within @ residual).high),
        instruments=instruments,
    )


def first_stages(solution: Solution) -> list[Solution]:
    """Return the regression of each kept endogenous column on the exogenous ones and the instruments."""
    roles = solution.system.layout.roles
    regressors = np.append(roles["exogenous"], roles["instruments"])
    endogenous = np.intersect1d(solution.kept, roles["endogenous"])
    return [least_squares(solution.system, Roles(regressors, int(column))) for column in endogenous]


def combined(solutions: Sequence[Solution], weights: Sequence[float]) -> Solution:
    """Return the regression of a weighted sum of responses, in working units, given each on the same regressors."""
    first, row = solutions[0], np.asarray(weights, dtype=np.float64)
    residual = row @ DoubleDouble.concatenate([each.residual[None] for each in solutions])
    return replace(
        first,
        projections=row @ DoubleDouble.concatenate([each.projections[None] for each in solutions]),
        residual=residual,
        residual_squares=max(0.0, float((residual @ first.system.within @ residual).high)),
        refinement=None,
    )


def weakest_stage(stages: Sequence[Solution]) -> tuple[Solution, Matrix]:
    """Return the first stage of the combination of endogenous columns that the instruments explain least.

    With it come the directions of its θ that the other canonical combinations do not use up. If the first stages
    lack full rank, it is zero along those.
    """
    system = stages[0].system
    excluded = np.isin(stages[0].kept, system.layout.roles["instruments"])
    explained = DoubleDouble.concatenate([each.projections[None, np.flatnonzero(excluded)] for each in stages])
    residuals = DoubleDouble.concatenate([each.residual[None] for each in stages])
    whitening = cholesky(explained @ explained.T + residuals @ system.within @ residuals.T).combinations
    among_stages, _, among_instruments = np.linalg.svd((whitening @ explained).high)
    directions = among_instruments[len(stages) - 1 :] @ np.eye(len(excluded))[excluded]
    return combined(stages, (among_stages[:, -1] @ whitening).high.tolist()), directions


def formula_of(solution: Solution) -> str:
    """Return the formula as it was written, or for a first stage, one that says what was regressed on what."""
    layout, response = solution.system.layout, solution.roles.response
    formula = layout.specification.formula
    if response in layout.roles["responses"]:
        return formula.text
    terms = ["0"] * (not formula.intercept) + [term.name for term in formula.terms + formula.instruments]
    effects = " + ".join(effect.name for effect in formula.effects)
    return f"{layout.names[response]} ~ {' + '.join(terms)}" + f" | {effects}" * bool(effects)
