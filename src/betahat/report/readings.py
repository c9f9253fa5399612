"""What each diagnostic says, in plain words that claim no more than it shows."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from betahat.inference.finding import Finding
from betahat.linalg.arrays import Vector
from betahat.report import numbers

LEVEL = 0.05
_LARGE = 10_000  # rows from which a test notices departures too small to matter


class Wording(NamedTuple):
    name: str
    claim: str
    """What a small p-value is evidence of."""
    consequence: str
    allowed_for_by: tuple[str, ...] = ()
    """The covariances whose errors hold in spite of it."""


_HAC = ("NW", "DK")
_ROBUST = ("HC0", "HC1", "HC2", "HC3", "CR1", "CR2", "CR3", *_HAC)
_UNEQUAL = "Unequal variance does not bias the estimates, but classical standard errors may be off; vcov='HC3' allows"
_SERIAL = (
    "If the rows are in time order, vcov='NW' allows for it, and if they are sorted by group, clustering does. "
    "A missing trend, curve or group effect gives the same result."
)
WORDINGS = {
    "breusch_pagan": Wording(
        "Breusch-Pagan", "the errors' variance rises or falls with the regressors", f"{_UNEQUAL} for it.", _ROBUST
    ),
    "white": Wording(
        "White",
        "the errors' variance depends on the regressors, their squares or their products",
        f"{_UNEQUAL} for it. A missing curve gives the same result.",
        _ROBUST,
    ),
    "breusch_godfrey": Wording("Breusch-Godfrey", "the errors of consecutive rows are correlated", _SERIAL, _HAC),
    "durbin_watson": Wording(
        "Durbin-Watson", "the errors of consecutive rows are positively correlated", _SERIAL, _HAC
    ),
    "reset": Wording(
        "RESET",
        "powers of the fitted values explain something that the model misses",
        "A curve, an interaction or another scale for the response may be needed. The test assumes independent "
        "errors of equal variance, so it can also react when they are not.",
    ),
    "jarque_bera": Wording(
        "Jarque-Bera",
        "the errors are skewed, or have heavier or lighter tails than normal ones",
        "That matters for prediction intervals and in small samples, and little for the coefficients' tests in large "
        "ones. A few outliers, or unequal variance, give the same result.",
    ),
}


def of_test(test: str, finding: Finding, vcov: str) -> str:
    wording = WORDINGS[test]
    if finding.why_missing:
        return f"Not tested. {finding.why_missing}"
    if not finding.p_value < LEVEL:
        return f"No clear evidence that {wording.claim}."
    strength = "Strong evidence" if finding.p_value < 0.001 else "Evidence"
    allowed = f"The fit's {vcov} standard errors are meant to allow for this."
    return f"{strength} that {wording.claim}. {allowed if vcov in wording.allowed_for_by else wording.consequence}"


def of_all_tests(nobs: int) -> str:
    size = (
        f"With {nobs:,} rows a test can detect a departure too small to matter, so judge its size from the plots."
        if nobs >= _LARGE
        else "A test that finds nothing does not show that the assumption holds, least of all in a small sample."
    )
    return (
        f"Each test is read at the {LEVEL:.0%} level, so one of them will sometimes react by chance. {size} "
        "None can tell whether a coefficient is a causal effect."
    )


def of_inflation(terms: Sequence[str], vif: Vector, df: Vector) -> str:
    if len(terms) < 2:
        return "There are no two terms to overlap."
    widening = vif ** (0.5 / df)
    worst = int(np.argmax(widening))
    if widening[worst] < 5**0.5:
        return (
            "Overlap among the terms costs little precision: it widens no classical standard error by more than "
            f"{numbers.statistic(widening[worst])} times."
        )
    return (
        f"The other terms explain much of {terms[worst]}: its classical standard error is about "
        f"{numbers.statistic(widening[worst])} times what it would be if they explained none. That biases nothing, "
        "and the reported errors already include it. It is usual for powers and interactions."
    )


def of_influence(measures: Mapping[str, Vector]) -> str:
    distances, pinned = measures["cooks_d"], int(np.count_nonzero(measures["leverage"] == 1))
    pinning = (
        f" {_rows(pinned)} leverage 1: the fit passes through such a row whatever its response, so it has no distance."
    ) * bool(pinned)
    if np.isnan(distances).all():
        return f"Cook's distance is not defined for this fit.{pinning}"
    largest = numbers.significant(np.nanmax(distances), 2)
    if not (count := int(np.count_nonzero(distances > 0.5))):
        return (
            f"No single row moves the fit as a whole by much: the largest Cook's distance is {largest}. One "
            f"coefficient may still rest on a few rows, and several rows together can hide one another.{pinning}"
        )
    return (
        f"{_rows(count)} a Cook's distance above 0.5, and the largest is {largest}: leaving out such a row moves the "
        f"fit noticeably. That is a reason to check the row, not to drop it.{pinning}"
    )


def _rows(count: int) -> str:
    return "One row has" if count == 1 else f"{count:,} rows have"
