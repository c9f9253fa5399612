"""Least squares in rational arithmetic: the oracle that cannot share a rounding error with the code."""

import math
from fractions import Fraction

import numpy as np


def fractions(values):
    """Return float64, integer or double-double values exactly."""
    if hasattr(values, "high"):
        return fractions(values.high) + fractions(values.low)
    values = np.asarray(values)
    return np.array([Fraction(value) for value in values.ravel().tolist()], dtype=object).reshape(values.shape)


def inverse(matrix):
    size = len(matrix)
    work = np.concatenate([matrix, fractions(np.eye(size))], axis=1)
    for i in range(size):
        work[i] = work[i] / work[i, i]
        for j in range(size):
            if j != i:
                work[j] = work[j] - work[j, i] * work[i]
    return work[:, size:]


def square_root(value):
    """Return the root of a fraction as a float, even if the fraction itself is out of range."""
    half = (value.numerator.bit_length() - value.denominator.bit_length()) // 2
    return math.ldexp(math.sqrt(value / Fraction(4) ** half), half)


def least_squares(columns, y, weights=None):
    """Return the coefficients, classical errors, sigma and residuals, each rounded once."""
    X, y = np.column_stack([fractions(column) for column in columns]), fractions(y)
    w = fractions(np.ones(len(y)) if weights is None else weights)
    bread = inverse(X.T @ (X * w[:, None]))
    coefficients = bread @ (X.T @ (w * y))
    residuals = y - X @ coefficients
    variance = (w * residuals**2).sum() / (len(y) - X.shape[1])
    errors = [square_root(variance * each) for each in bread.diagonal()]
    return coefficients.astype(float), np.array(errors), square_root(variance), residuals.astype(float)
