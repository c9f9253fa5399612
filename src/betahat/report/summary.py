"""All that is shown of a fit, as a plain value, and its wording in any medium."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from betahat.messages import counted
from betahat.report import rounding


class Coefficient(NamedTuple):
    """One row of a summary's table."""

    term: str
    estimate: float
    std_error: float
    statistic: float
    df: float
    p_value: float
    conf_low: float
    conf_high: float


@dataclass(frozen=True)
class Summary:
    """All that is shown of one fit, in whatever format."""

    formula: str
    response: str
    weights: str | None
    weight_kind: str | None
    fixed_effects: Mapping[str, int]
    """The number of levels of each."""
    endogenous: Sequence[str]
    instruments: Sequence[str]
    first_stage_f: Mapping[str, float]
    vcov: str
    vcov_description: str
    clusters: Sequence[str]
    level: float
    coefficients: Sequence[Coefficient]
    statistics: Mapping[str, float]
    """Those of `glance`, and `f_df1` and `f_df2`, the F test's degrees of freedom."""
    dropped: Sequence[str]
    notes: Sequence[str]

    @property
    def method(self) -> str:
        """The estimator's name."""
        if self.endogenous:
            return "Two-stage least squares"
        return "Weighted least squares" if self.weights else "Ordinary least squares"

    def reworded(self, reword: Callable[[str], str]) -> "Summary":
        """Return the same with each note put through a function."""
        return replace(self, notes=list(map(reword, self.notes)))

    def facts(self) -> Iterator[tuple[str, str]]:
        """Yield what defines the model, each with its label."""
        yield "Formula", " ".join(line.strip() for line in self.formula.strip().splitlines())
        if self.weights:
            yield "Weights", f"{self.weights} ({self.weight_kind})"
        if self.fixed_effects:
            sizes = self.fixed_effects.items()
            yield "Fixed effects", ", ".join(f"{name} ({counted(size, 'level')})" for name, size in sizes)
        if self.endogenous:
            yield "Instrumented", ", ".join(self.endogenous)
            yield "Instruments", ", ".join(self.instruments)
        if self.first_stage_f:
            strengths = self.first_stage_f.items()
            yield "First-stage F", ", ".join(f"{rounding.statistic(f)} ({name})" for name, f in strengths)
        yield "Std. errors", self.vcov_description

    def columns(self, bound_digits: int = 4, in_line: bool = True) -> list[list[str]]:
        """Return the terms and their spelled numbers, each column led by its heading. `in_line` aligns the points."""
        rows, tail = self.coefficients, 50 * (1 - self.level)
        columns = {
            "Estimate": [rounding.beside_error(row.estimate, row.std_error) for row in rows],
            "Std. error": [rounding.significant(row.std_error) for row in rows],
            "t": [rounding.statistic(row.statistic) for row in rows],
            "df": [rounding.decimals(row.df, 1) for row in rows],
            "p-value": [rounding.p_value(row.p_value) for row in rows],
            f"{tail:g}%": [rounding.beside_error(row.conf_low, row.std_error, bound_digits) for row in rows],
            f"{100 - tail:g}%": [rounding.beside_error(row.conf_high, row.std_error, bound_digits) for row in rows],
        }
        if self.vcov != "CR2":  # only there does each coefficient have its own
            del columns["df"]
        if in_line:
            columns |= {name: rounding.align_points(cells) for name, cells in columns.items() if name != "p-value"}
        return [["", *(row.term for row in rows)], *([name, *cells] for name, cells in columns.items())]

    def measures(self) -> list[list[tuple[str, str]]]:
        """Return the model's statistics in groups, each labelled and spelled. Undefined ones are left out."""
        groups = (("nobs", "df_resid", "sigma"), ("r2", "adj_r2", "within_r2"), ("loglik", "aic", "bic"))
        defined = ([key for key in group if not math.isnan(self.statistics[key])] for group in groups)
        return [[(LABELS[key], spell(key, self.statistics[key])) for key in keys] for keys in defined if keys]

    def f_test(self) -> str | None:
        """Return the line on the test of all slopes, if there is one."""
        if math.isnan(f := self.statistics.get("f", math.nan)):
            return None
        return f_line("that all slopes are zero", f, *(self.statistics[key] for key in ("f_df1", "f_df2", "f_p_value")))


def f_line(hypothesis: str, f: float, df: float, df_denominator: float, p_value: float) -> str:
    """Return the line that reports an F test."""
    degrees = ", ".join(rounding.count(each).replace(",", "") for each in (df, df_denominator))
    p = rounding.p_value(p_value)
    return f"Test {hypothesis}: F({degrees}) = {rounding.statistic(f)}, p {'< ' + p[1:] if p[0] == '<' else '= ' + p}"


LABELS = {
    "nobs": "Observations",
    "df_resid": "Residual df",
    "sigma": "Residual SD",
    "r2": "R-squared",
    "adj_r2": "Adj. R-squared",
    "within_r2": "Within R-squared",
    "f": "F",
    "f_p_value": "F p-value",
    "loglik": "Log-likelihood",
    "aic": "AIC",
    "bic": "BIC",
}


def spell(key: str, value: float, digits: int = 4) -> str:
    """Spell one of the model's statistics in the manner that suits it."""
    match key:
        case "nobs" | "df_resid" | "clusters":
            return rounding.count(value)
        case "r2" | "adj_r2" | "within_r2":
            return rounding.decimals(value, digits)
        case "loglik" | "aic" | "bic":
            return rounding.decimals(value, 1)
        case "f_p_value":
            return rounding.p_value(value)
        case "sigma":
            return rounding.significant(value, max(digits, 1))
    return rounding.statistic(value)
