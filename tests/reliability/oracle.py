"""Weighted least squares at 200 digits, by Gram-Schmidt on explicit dummies."""

from decimal import Decimal, localcontext
from types import SimpleNamespace

import numpy as np


def decimals(values):
    return np.array([Decimal(value) for value in np.asarray(values).tolist()], dtype=object)


def dummies(labels):
    labels = np.asarray(labels)
    return [(labels == level).astype(int) for level in np.unique(labels)]


def solve(columns, y, weights=None, effects=(), vcov="iid"):
    """Fit y on a mapping of columns after the effects. A column that earlier ones span is left out."""
    with localcontext(prec=200):
        root = np.sqrt(decimals(np.ones(len(y)) if weights is None else weights))
        absorbed = [(None, dummy) for labels in effects for dummy in dummies(labels)]
        basis, duals = [], {}  # a coefficient is the product of its dual with y
        for name, column in [*absorbed, *columns.items()]:
            rest = whole = decimals(column) * root
            for q in basis:
                rest = rest - q * (q @ rest)
            if (squares := rest @ rest) > Decimal("1e-200") * (whole @ whole):
                basis.append(rest / squares.sqrt())
                duals = {other: dual - rest * (dual @ whole / squares) for other, dual in duals.items()}
                duals |= {name: rest / squares} if name else {}
        y = decimals(y) * root
        residuals = y - sum(q * (q @ y) for q in basis)
        df = len(y) - len(basis)
        squares = residuals @ residuals / df
        if vcov == "HC1":
            squares = residuals**2 * len(y) / df
        elif vcov == "HC3":
            squares = (residuals / (1 - sum(q**2 for q in basis))) ** 2
        return SimpleNamespace(
            coef={name: float(dual @ y) for name, dual in duals.items()},
            se={name: float((dual**2 * squares).sum().sqrt()) for name, dual in duals.items()},
            residuals=(residuals / root).astype(float),
            df_resid=df,
        )
