"""From a fit to the plain value that summaries, tables and JSON are drawn from."""

import numpy as np

from betahat.estimate.two_stage import formula_of
from betahat.inference.student import tidy_columns
from betahat.models.regression import Regression
from betahat.report.summary import LABELS, Coefficient, Summary


def summarise(fit: Regression, level: float = 0.95) -> Summary:
    """Return all that a summary shows, as plain values."""
    system = fit.solution.system
    specification = system.layout.specification
    formula = specification.formula
    tidy = tidy_columns(np.array(list(fit.coef), dtype=object), np.asarray(fit.coef), fit.errors, fit.df, level)
    effects = zip(formula.effects, system.absorbed.levels, strict=True)
    statistics = fit.statistics()
    return Summary(
        formula=formula_of(fit.solution),
        response=fit.response,
        weights=specification.weights,
        weight_kind=specification.weights and ("frequency" if specification.frequency else "precision"),
        fixed_effects={effect.name: len(levels) for effect, levels in effects},
        endogenous=[term.name for term in formula.endogenous if fit.covariance.stages],
        instruments=[term.name for term in formula.instruments if fit.covariance.stages],
        first_stage_f=dict(fit.first_stage_f),
        vcov=fit.covariance.kind,
        vcov_description=fit.covariance.description,
        clusters=fit.covariance.estimator.clusters,
        level=level,
        coefficients=list(map(Coefficient, *(tidy[name].tolist() for name in Coefficient._fields))),
        statistics={key: statistics[key] for key in LABELS}
        | {"f_df1": fit.overall.df, "f_df2": fit.overall.df_denominator},
        dropped=fit.dropped,
        notes=fit.notes,
    )


def labels_used(fit: Regression) -> dict[str, str]:
    """Return the data's descriptions of the model's own columns."""
    clusters = (name for way in fit.covariance.estimator.clusters for name in (way, *way.split("^")))
    names = (*fit.specification.columns.values(), *clusters)
    return {name: fit.variable_labels[name] for name in names if name in fit.variable_labels}
