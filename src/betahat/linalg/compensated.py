"""Arithmetic on pairs (high, low) whose sum carries about 106 bits, for use inside kernels.

The error-free transformations are Knuth's and Dekker's. Operands are floats or vector registers.
"""

from typing import Any

from betahat.linalg.vectors import arithmetic, fma, square_root

Pair = tuple[Any, Any]


@arithmetic
def two_sum(a: Any, b: Any) -> Pair:
    """Return a + b as rounded, and what the rounding lost."""
    total = a + b
    b_kept = total - a
    return total, (a - (total - b_kept)) + (b - b_kept)


@arithmetic
def normalise(high: Any, low: Any) -> Pair:
    """As `two_sum`, in half the operations, given that |high| ≥ |low|."""
    total = high + low
    return total, low - (total - high)


@arithmetic
def product(a: Any, a_low: Any, b: Any, b_low: Any) -> Pair:
    """Return a·b, not normalised."""
    high = a * b
    return high, fma(a, b_low, fma(a_low, b, fma(a, b, -high)))


@arithmetic
def add(a: Any, a_low: Any, b: Any, b_low: Any) -> Pair:
    """a + b."""
    high, lost = two_sum(a, b)
    return normalise(high, lost + (a_low + b_low))


@arithmetic
def multiply(a: Any, a_low: Any, b: Any, b_low: Any) -> Pair:
    """a · b."""
    return normalise(*product(a, a_low, b, b_low))


@arithmetic
def multiply_add(a: Any, a_low: Any, b: Any, b_low: Any, c: Any, c_low: Any) -> Pair:
    """Return a·b + c."""
    return add(c, c_low, *product(a, a_low, b, b_low))


@arithmetic
def divide(a: Any, a_low: Any, b: Any, b_low: Any) -> Pair:
    """a / b."""
    high = a / b
    return normalise(high, fma(-high, b_low, fma(-high, b, a) + a_low) / b)


@arithmetic
def root(a: Any, a_low: Any) -> Pair:
    """Return √a, for a > 0."""
    high = square_root(a)
    return normalise(high, (fma(-high, high, a) + a_low) / (high + high))


@arithmetic
def biased_multiply_add(a: Any, b: Any, high: Any, low: Any) -> Pair:
    """Add a·b to a sum so large that the product cannot halve or double it.

    Then `high - new` is exact, and a second fused operation recovers what the first rounded away:
    four operations, where the general case takes ten.
    """
    new = fma(a, b, high)
    return new, low + fma(a, b, high - new)
