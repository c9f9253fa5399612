"""From a fit to the plain value that summaries, tables and JSON are drawn from."""

from typing import TYPE_CHECKING

import numpy as np

from betahat.inference.student import tidy_columns
from betahat.report.summary import LABELS, Coefficient, Summary

if TYPE_CHECKING:
    from betahat.models.fit import Fit


def summarise(fit: "Fit", level: float = 0.95) -> Summary:
    system = fit._solution.system
    specification = system.layout.specification
    formula = specification.formula
    tidy = tidy_columns(np.array(list(fit.coef), dtype=object), np.asarray(fit.coef), fit._errors, fit._df, level)
    effects = zip(formula.fixed_effects, system.design.effects or (), strict=True)
    return Summary(
        formula=fit.formula,
        response=fit.response,
        weights=specification.weights,
        weight_kind=specification.weights and ("frequency" if specification.frequency else "precision"),
        fixed_effects={"^".join(names): len(levels) for names, levels in effects},
        endogenous=[term.name for term in formula.endogenous if fit._covariance.stages],
        instruments=[term.name for term in formula.instruments if fit._covariance.stages],
        first_stage_f=dict(fit.first_stage_f),
        vcov=fit.vcov_kind,
        vcov_description=fit._covariance.description,
        clusters=fit._covariance.options.clusters,
        level=level,
        coefficients=list(map(Coefficient, *(tidy[name].tolist() for name in Coefficient._fields))),
        statistics={key: getattr(fit, key) for key in LABELS}
        | {"f_df1": fit._overall.df, "f_df2": fit._overall.df_denominator},
        dropped=fit.dropped,
        notes=fit.notes,
    )
