"""A regression from a table of covariances, which holds all that the rows' cross-products do."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from betahat.design.layout import lay_out
from betahat.design.rows import Design
from betahat.design.sample import SampleCounts
from betahat.design.scaling import Scaling
from betahat.design.specification import Specification
from betahat.design.specifying import specify
from betahat.errors import FormulaError, OptionError
from betahat.estimate.absorption import system_of
from betahat.estimate.moments import Moments
from betahat.estimate.system import System
from betahat.linalg.doubledouble import DoubleDouble
from betahat.linalg.scan import Fingerprint
from betahat.messages import Note
from betahat.models.collinearity import warn_of_dropped
from betahat.models.covariance_table import CovarianceTable
from betahat.models.fit import Fit
from betahat.models.problem import Problem
from betahat.models.run import run_one
from betahat.sources.frames import NamedColumns
from betahat.sources.views import Absent

_NO_ROWS = Note("Fitted from a covariance table.", topic="covariance_table")
_NO_MEANS = Note(
    "No means were given, so the model's intercept is counted but not known, and it cannot predict.", topic="no_means"
)


def from_covariance(formula: str, cov: Any, means: Any = None, n: int | None = None) -> Fit:
    """Return the classical fit on any n rows that have these sample covariances and means.

    Args:
        formula: Its response, terms and any instruments are variables of the table.
        cov: A labelled frame, or a dict of columns, of covariances with divisor n - 1. One triangle is enough.
        means: The variables' means, by name or in the table's order. Without them the slopes and their
            errors are the same, but there is no `Intercept` and no prediction.
        n: The number of rows.
    """
    if not isinstance(n, int | float | np.number) or not 2 <= n < 2**53 or n != int(n):
        raise OptionError(f"n is the number of rows behind the table, a whole number from 2 up, not {n!r}.")
    table = CovarianceTable.read(cov, means)
    fit = fit_table(formula, table, int(n), pandas=hasattr(cov, "iloc"))
    if fit._regression.solution.rank > n:
        raise OptionError(f"These covariances cannot come from {n} rows: the model has more parameters. Check n.")
    warn_of_dropped(fit._regression.solution)
    return fit


def fit_table(formula: str, table: CovarianceTable, n: int, pandas: bool = False) -> Fit:
    """Fit a formula on a table that has been read, without warning of dropped columns."""
    specification = specify(formula, NamedColumns({name: np.empty(0) for name in table.names}))
    if table.means is None:
        if not specification.intercept:
            raise OptionError("A model without an intercept needs the means as well. Pass means=.")
        specification = replace(specification, means_unknown=True)
    sums = partial(_system, specification, table.checked(_variables(specification)), n)
    notes = (_NO_ROWS, *([_NO_MEANS] if table.means is None else []))
    return Fit(run_one(Problem((specification,), Absent(pandas, notes=notes), sums=sums)))


def _variables(specification: Specification) -> list[str]:
    """Return the table's variable for each column after the constant."""
    formula = specification.formula
    if formula.effects or formula.offsets or len(formula.responses) > 1:
        raise FormulaError("A covariance table gives a model with one response, and no fixed effects or offsets.")
    terms = [piece.term for pieces in specification.pieces.values() for piece in pieces]
    for term in terms:
        if term.name not in specification.plain:
            raise FormulaError(
                f"The covariances of {term.name} do not follow from those of its variables. Add it to the table "
                "as a variable of its own, and name that in backticks."
            )
    return [specification.plain[term.name] for term in terms]


def _system(specification: Specification, table: CovarianceTable, n: int) -> System:
    size = len(table.names)
    # Rebuilding the table from its factor makes exact any collinearity that its rounding has blurred.
    factorised = table.factorised(size)
    exponents = np.frexp(np.sqrt(table.cov.diagonal()))[1].astype(np.int64)
    exponents[np.abs(exponents) <= 32] = 0
    root = factorised.factor[factorised.kept].scaled(-exponents)
    products = DoubleDouble.zeros((size + 1, size + 1))
    products[0, 0], products[1:, 1:] = float(n), root.T @ root * float(n - 1)
    means = np.zeros(size) if table.means is None else table.means
    if not specification.has_constant:  # nothing takes up a shift of origin
        row = DoubleDouble.of(np.append(1.0, np.ldexp(means, -exponents)))
        products[0, 0], means = 0.0, np.zeros(size)
        products = products + row[:, None] * row * float(n)
    layout = lay_out(specification, {})
    own = layout.products[1:].tolist()
    design = Design(
        specification,
        scaling=Scaling(
            {product: mean for product, mean in zip(own, means.tolist(), strict=True) if mean},
            {product: exponent for product, exponent in zip(own, exponents.tolist(), strict=True) if exponent},
        ),
    )
    return system_of(design, layout, Moments(specification, SampleCounts(Fingerprint(n)), products), products)
