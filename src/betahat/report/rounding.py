"""Numbers as a reader wants them: a few significant digits, at any magnitude."""

import math
import re
from collections.abc import Sequence

from betahat.messages import LEAST_P

MISSING = "NA"
_MOST_DIGITS = 12


def exponent(value: float, digits: int = 15) -> int:
    """Return the power of ten of the leading digit, once rounded."""
    return int(f"{value:.{digits - 1}e}".partition("e")[2])


def significant(value: float, digits: int = 4) -> str:
    """Spell a number to so many significant digits, and in full down to its units."""
    if not math.isfinite(value):
        return MISSING if math.isnan(value) else str(value)
    if not value:
        return "0"
    power = exponent(value, digits)
    return f"{value:.{max(0, digits - 1 - power)}f}" if -4 <= power < 9 else f"{value:.{digits - 1}e}"


def beside_error(value: float, error: float, digits: int = 4) -> str:
    """As `significant`, going on to the second digit of a small standard error, unless that is mere rounding."""
    if value and error and math.isfinite(value) and math.isfinite(error):
        needed = exponent(value) - exponent(error) + 2
        digits = max(digits, needed) if needed <= _MOST_DIGITS else digits
    return significant(value, digits)


def decimals(value: float, places: int) -> str:
    """Spell a number to so many decimal places, unless it is too large to read that way."""
    return f"{value:z.{places}f}" if abs(value) < 1e9 else significant(value)


def statistic(value: float) -> str:
    """Return a test statistic to two decimals, or a large one to three digits."""
    return decimals(value, 2) if abs(value) < 1e5 else significant(value, 3)


def p_value(value: float) -> str:
    """Spell a p-value from a distribution, which is never 0 but by underflow."""
    if value < LEAST_P:
        return f"<{LEAST_P}"
    return f"{value:.1e}" if value < 1e-3 else decimals(value, 4)


def share_of_draws(value: float) -> str:
    """Spell a p-value that counts draws, and so can be exactly 0."""
    return p_value(value) if value else "0"


def count(value: float) -> str:
    """Spell a count, or degrees of freedom that need not be whole."""
    return f"{value:,.0f}" if float(value).is_integer() else decimals(value, 1)


def level(value: float) -> str:
    """Spell a number that names something, such as 2001.25, in full. Only a computed one is rounded."""
    return text if float(text := f"{value:.12g}") == value else f"{value:.5g}"


def split_at_point(number: str) -> tuple[str, str]:
    """Return a spelled number up to its units, and the rest."""
    whole = re.match(r"[(\[]?-?(?:[\d,]+|NA|inf)|", number)
    assert whole
    return whole[0], number[whole.end() :]


def align_points(numbers: Sequence[str]) -> list[str]:
    """Pad spelled numbers to one width, with their decimal points in line."""
    parts = [split_at_point(number) for number in numbers]
    before, after = (max((len(part[side]) for part in parts), default=0) for side in (0, 1))
    return [whole.rjust(before) + rest.ljust(after) for whole, rest in parts]
