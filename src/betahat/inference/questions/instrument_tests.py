"""Whether instruments are strong, needed, and consistent with one another."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from betahat.errors import OptionError
from betahat.estimate.passes import Passes
from betahat.estimate.solution import Solution, widened
from betahat.estimate.two_stage import first_stages, weakest_stage
from betahat.inference.diagnostics.finding import Finding, chi_squared, missing
from betahat.inference.questions.wald import WaldTest, trailing, wald
from betahat.inference.sandwich.covariance import Covariance, classical, covariance
from betahat.inference.sandwich.estimators import CLASSICAL, Clustered, Estimator, Heteroskedastic
from betahat.inference.subspaces import instrument_directions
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


def require_instruments(solution: Solution) -> None:
    """Refuse a fit in which nothing is instrumented."""
    if solution.instruments is None or not np.isin(solution.kept, solution.system.layout.roles["endogenous"]).any():
        raise OptionError("This model has no instruments. Write them last in the formula: y ~ x | d ~ z.")


def effective_f(stage: Solution, own: Covariance) -> float:
    """Return Montiel Olea and Pflueger's π'Qπ / tr(ΣQ). In a first stage's coordinates Q is the identity."""
    tested = instrument_directions(stage)
    if own.is_missing_on_average(tested):
        return math.nan
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        explained = np.square(tested @ stage.coordinates / own.scale).sum()
        return float(explained / np.square(tested if own.root is None else tested @ own.root.T).sum())


def cragg_donald(solution: Solution) -> float:
    """Return the least classical first-stage F of any combination of the endogenous columns."""
    weakest = weakest_stage(first_stages(solution))[0]
    return effective_f(weakest, classical(weakest))


def kleibergen_paap(solution: Solution, fitted: Covariance) -> WaldTest:
    """Return the Wald test that the first stages lack full rank, with its chi-squared spread over all instruments.

    It tests the weakest combination's first stage along the directions that the others leave free. Under the
    classical covariance it is Cragg and Donald's F, and with one endogenous column it is the first-stage F.
    """
    if len(fitted.stages) == 1:
        return next(iter(first_stage_tests(solution, fitted).values()))
    weakest, directions = weakest_stage(first_stages(solution))
    count = len(instrument_directions(weakest))
    if fitted.weakest is None and fitted.root is not None:
        return WaldTest("", math.nan, count, fitted.df, math.nan, "This saved model does not hold it. Fit it again.")
    test = wald(fitted.weakest or classical(weakest), directions, directions @ weakest.coordinates)
    return replace(test, statistic=test.statistic * test.df / count, df=count)


def strengths(solution: Solution, fitted: Covariance) -> dict[str, float]:
    """Return, by name, the statistics of the instruments' strength that suit the covariance.

    Where a robust one is missing, the classical one stands in.
    """
    found, is_robust = {}, fitted.root is not None
    for stage, own in zip(first_stages(solution), fitted.stages, strict=True):
        name, value = solution.system.layout.names[stage.roles.response], effective_f(stage, own)
        if math.isnan(value):
            found[f"classical first-stage F of {name}"] = effective_f(stage, classical(stage))
        else:
            found[f"{'effective' if is_robust else 'first-stage'} F of {name}"] = value
    if len(fitted.stages) < 2:
        return found
    if is_robust and not math.isnan(value := kleibergen_paap(solution, fitted).statistic):
        return found | {"Kleibergen-Paap F": value}
    return found | {"Cragg-Donald F": cragg_donald(solution)}


def instrument_findings(
    solution: Solution, fitted: Covariance, passes: Callable[[str, Sequence[str]], Passes]
) -> dict[str, Finding]:
    """Return the tests of the instruments. Only those under a robust covariance read the rows."""
    require_instruments(solution)
    assert solution.instruments is not None
    found = {f"first_stage[{name}]": _finding(test) for name, test in first_stage_tests(solution, fitted).items()}
    found |= _strength_findings(solution, fitted)
    if not solution.residual_length or solution.is_perfect:
        return found | dict.fromkeys(("wu_hausman", "sargan"), missing("The fit is perfect."))
    controlled, widest = _with_controls(solution, len(fitted.stages)), _on_instruments(solution, solution.instruments)

    def test(extended: Solution, estimator: Estimator, reading: Passes | None = None) -> WaldTest:
        return trailing(extended, covariance(estimator, extended, reading), len(solution.kept))

    surplus, estimator = len(solution.instruments) > len(solution.kept), fitted.estimator
    exact = missing("There are no more instruments than endogenous variables.")
    found["wu_hausman"] = _finding(test(controlled, CLASSICAL))
    found["sargan"] = _sargan(solution, widest) if surplus else exact
    if fitted.kind != "iid":
        reading = passes("A robust test of the instruments", estimator.labels)
        found["wu_hausman_robust"] = _finding(test(controlled, estimator, reading))
        found["hansen_j"] = _as_chi_squared(test(widest, _without_leverage(estimator), reading)) if surplus else exact
    return found


def _strength_findings(solution: Solution, fitted: Covariance) -> dict[str, Finding]:
    (stage, *others), rank = first_stages(solution), kleibergen_paap(solution, fitted)

    def finding(statistic: float) -> Finding:
        cause = rank.note if math.isnan(statistic) else f"It has no p-value; compare it with tables, or with {WEAK:g}."
        return Finding(statistic, rank.df, math.nan, cause)

    several = missing("It is defined for one endogenous variable.")
    found = {"cragg_donald": finding(cragg_donald(solution))} if others else {}
    found["effective_f"] = several if others else finding(effective_f(stage, fitted.stages[0]))
    return found | {"kleibergen_paap": finding(rank.statistic)}


def _without_leverage(estimator: Estimator) -> Estimator:
    """Hansen's J weighs the fit's residuals, which no projection on the instruments has shrunk."""
    if isinstance(estimator, Heteroskedastic | Clustered) and estimator.kind[2] in "23":
        return replace(estimator, kind=f"{estimator.kind[:2]}1")
    return estimator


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
        inverse=DoubleDouble.of(np.eye(int(found.kept.sum()))),  # its coefficients are its coordinates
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
        solution,
        kept=instruments,
        basis=combinations[kept],
        inverse=DoubleDouble.of(np.eye(len(kept))),
        projections=found.factor[kept, -1],
        instruments=None,
    )


def _columns(solution: Solution, columns: Indices) -> DoubleDouble:
    return widened(DoubleDouble.of(np.eye(len(columns))), columns, len(solution.system.raw))


def _orthogonalised(solution: Solution, parts: list[DoubleDouble]) -> tuple[Cholesky, DoubleDouble]:
    """Run Gram-Schmidt on combinations of the columns. The last is only residualised."""
    system, rows = solution.system, DoubleDouble.concatenate(parts)
    noise: Vector = np.linalg.norm(rows.high * system.noise, axis=1)
    found = cholesky(rows @ system.within @ rows.T, noise, len(rows) - 1)
    return found, found.combinations @ rows
