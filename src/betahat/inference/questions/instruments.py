"""Whether instruments are strong, needed, and consistent with one another."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from betahat.errors import OptionError
from betahat.estimate.passes import Passes
from betahat.estimate.solution import Solution, widened
from betahat.estimate.two_stage import first_stages
from betahat.inference.diagnostics.finding import Finding, chi_squared, missing
from betahat.inference.questions.wald import WaldTest, trailing
from betahat.inference.sandwich.covariance import Covariance, covariance
from betahat.inference.sandwich.estimators import CLASSICAL, Estimator
from betahat.linalg.arrays import Indices, Vector
from betahat.linalg.cholesky import Cholesky, cholesky
from betahat.linalg.doubledouble import DoubleDouble

WEAK = 10.0
"""Staiger and Stock's rule of thumb for the first-stage F."""


def first_stage_tests(solution: Solution, fitted: Covariance) -> dict[str, WaldTest]:
    """Return for each endogenous column the test of the excluded instruments in its first stage."""
    if solution.instruments is None:
        return {}
    names, exogenous = solution.system.layout.names, len(solution.kept) - len(fitted.stages)
    stages = zip(first_stages(solution), fitted.stages, strict=True)
    return {names[stage.roles.response]: trailing(stage, own, exogenous, "the instruments") for stage, own in stages}


def cragg_donald(solution: Solution) -> float:
    """Return the least classical first-stage F of any combination of the endogenous columns."""
    stages = first_stages(solution)
    explained = DoubleDouble.concatenate(
        [each.projections[None, len(solution.kept) - len(stages) :] for each in stages]
    )
    residuals = DoubleDouble.concatenate([each.residual[None] for each in stages])
    total = cholesky(explained @ explained.T + residuals @ solution.system.within @ residuals.T)
    share = float(np.linalg.svd((total.combinations @ explained).high, compute_uv=False).min()) ** 2
    return share / (1 - share) * stages[0].df_resid / explained.shape[1] if share < 1 else math.inf


def instrument_findings(
    solution: Solution, fitted: Covariance, passes: Callable[[str, Sequence[str]], Passes]
) -> dict[str, Finding]:
    """Return the tests of the instruments. Only those under a robust covariance read the rows."""
    if solution.instruments is None or not fitted.stages:
        raise OptionError("This model has no instruments. Write them last in the formula: y ~ x | d ~ z.")
    found = {f"first_stage[{name}]": _finding(test) for name, test in first_stage_tests(solution, fitted).items()}
    surplus = len(solution.instruments) - len(solution.kept)
    if len(fitted.stages) > 1:
        cause = "It has no p-value; compare it with Stock and Yogo's tables, or with 10."
        found["cragg_donald"] = Finding(cragg_donald(solution), surplus + len(fitted.stages), math.nan, cause)
    if not solution.residual_length:
        return found | dict.fromkeys(("wu_hausman", "sargan"), missing("The fit is perfect."))
    controlled, widest = _with_controls(solution, len(fitted.stages)), _on_instruments(solution, solution.instruments)

    def test(extended: Solution, estimator: Estimator, reading: Passes | None = None) -> WaldTest:
        return trailing(extended, covariance(estimator, extended, reading), len(solution.kept))

    exact = missing("There are no more instruments than endogenous variables.")
    found["wu_hausman"] = _finding(test(controlled, CLASSICAL))
    found["sargan"] = _sargan(solution, widest) if surplus else exact
    if fitted.kind != "iid":
        reading = passes("A robust test of the instruments", fitted.estimator.labels)
        found["wu_hausman_robust"] = _finding(test(controlled, fitted.estimator, reading))
        found["hansen_j"] = _as_chi_squared(test(widest, fitted.estimator, reading)) if surplus else exact
    return found


def _finding(test: WaldTest) -> Finding:
    return Finding(test.statistic, test.df, test.p_value, test.note)


def _as_chi_squared(test: WaldTest) -> Finding:
    return missing(test.note) if test.note else chi_squared(test.statistic * test.df, test.df)


def _sargan(solution: Solution, widest: Solution) -> Finding:
    """Return n R² of the residuals on the instruments, where n does not count what the fixed effects took."""
    surplus = widest.projections.high[len(solution.kept) :]
    rows = solution.nobs - (solution.rank - len(solution.kept))
    return chi_squared(float(rows * (surplus @ surplus) / solution.residual_squares), len(surplus))


def _with_controls(solution: Solution, endogenous: int) -> Solution:
    """Return least squares on the regressors and then the first stages' fitted values."""
    assert solution.instruments is not None
    size = len(solution.kept)
    parts = [_columns(solution, solution.kept), solution.basis[size - endogenous :], solution.residual[None]]
    found, combinations = _orthogonalised(solution, parts)
    stand_ins = solution.instruments[size - endogenous :][: np.count_nonzero(found.kept) - size]
    return replace(
        solution,
        kept=np.append(solution.kept, stand_ins),
        basis=combinations[found.kept],
        projections=found.factor[found.kept, -1],
        residual=combinations[-1],
        residual_squares=float(found.factor.high[-1, -1]),
        instruments=None,
    )


def _on_instruments(solution: Solution, instruments: Indices) -> Solution:
    """Return the same residuals, with their coordinates along q and then along the rest of the instruments."""
    found, combinations = _orthogonalised(
        solution, [solution.basis, _columns(solution, instruments), solution.residual[None]]
    )
    kept = np.flatnonzero(found.kept)[: len(instruments)]
    return replace(
        solution, kept=instruments, basis=combinations[kept], projections=found.factor[kept, -1], instruments=None
    )


def _columns(solution: Solution, columns: Indices) -> DoubleDouble:
    return widened(DoubleDouble.of(np.eye(len(columns))), columns, len(solution.system.raw))


def _orthogonalised(solution: Solution, parts: list[DoubleDouble]) -> tuple[Cholesky, DoubleDouble]:
    """Run Gram-Schmidt on combinations of the columns. The last is only residualised."""
    system, rows = solution.system, DoubleDouble.concatenate(parts)
    noise: Vector = np.linalg.norm(rows.high * system.noise, axis=1)
    found = cholesky(rows @ system.within @ rows.T, noise, len(rows) - 1)
    return found, found.combinations @ rows
