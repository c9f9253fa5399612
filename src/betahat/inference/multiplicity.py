"""p-values adjusted for the number of tests, whatever the dependence among them is taken to be."""

import numpy as np

from betahat.errors import OptionError
from betahat.linalg.arrays import Vector
from betahat.messages import keyword

METHODS = ("holm", "bonferroni", "fdr")


def adjusted_p_values(p_values: Vector, method: str) -> Vector:
    """Adjust each family of tests, which lies along the last axis. A missing p-value stays so and is not counted.

    With m tests and p₍ᵢ₎ the ith smallest, Bonferroni's is m p, Holm's the running maximum of (m - i + 1) p₍ᵢ₎, and
    Benjamini and Hochberg's ("fdr") the running minimum of m p₍ᵢ₎ / i from the largest down.
    """
    if method not in METHODS:
        raise OptionError(keyword("adjust"), f" must be 'holm', 'bonferroni' or 'fdr', not {method!r}.")
    order = np.argsort(p_values, axis=-1)  # the missing come last
    ranked, rank = np.take_along_axis(p_values, order, -1), np.arange(1, p_values.shape[-1] + 1)
    count = np.count_nonzero(~np.isnan(ranked), axis=-1, keepdims=True)
    if method == "holm":
        ranked = np.maximum.accumulate((count - rank + 1) * ranked, axis=-1)
    elif method == "fdr":
        ranked = np.fmin.accumulate((count / rank * ranked)[..., ::-1], axis=-1)[..., ::-1]
    else:
        ranked = count * ranked
    adjusted = np.empty(p_values.shape)
    np.put_along_axis(adjusted, order, np.minimum(ranked, 1.0), -1)
    return adjusted
