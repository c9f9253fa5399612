"""What each diagnostic says, in plain words that claim no more than it shows."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from betahat.inference.diagnostics.finding import Finding
from betahat.linalg.arrays import Vector
from betahat.messages import Message, option
from betahat.report import rounding
from betahat.report.summary import Coefficient

LEVEL = 0.05
_LARGE = 10_000  # rows from which a test notices departures too small to matter


class Interpretation(NamedTuple):
    """How one test is read."""

    name: str
    claim: str
    """What a small p-value is evidence of."""
    consequence: str
    allowed_for_by: tuple[str, ...] = ()
    """The covariances whose errors hold in spite of it."""


_HAC = ("NW", "DK")
_ROBUST = ("HC0", "HC1", "HC2", "HC3", "CR1", "CR2", "CR3", *_HAC, "Conley")
_UNEQUAL = Message(
    "Unequal variance does not bias the estimates, but classical standard errors may be off; ",
    option("vcov", "HC3"),
    " allows for it.",
)
_SERIAL = Message(
    "If the rows are in time order, ",
    option("vcov", "NW"),
    " allows for it, and if they are sorted by group, clustering does. A missing trend, curve or group effect gives "
    "the same result.",
)
_ENDOGENOUS = "least squares would be biased, if the instruments are valid"
_DISAGREE = "the instruments disagree about the coefficients"
_EITHER = "One of them may be invalid, or the effect may differ between the rows that each of them moves."
_CLASSICAL = "This form of the test assumes independent errors of equal variance."
WORDINGS = {
    "breusch_pagan": Interpretation(
        "Breusch-Pagan", "the errors' variance rises or falls with the regressors", _UNEQUAL, _ROBUST
    ),
    "white": Interpretation(
        "White",
        "the errors' variance depends on the regressors, their squares or their products",
        _UNEQUAL + " A missing curve gives the same result.",
        _ROBUST,
    ),
    "breusch_godfrey": Interpretation(
        "Breusch-Godfrey", "the errors of consecutive rows are correlated", _SERIAL, _HAC
    ),
    "durbin_watson": Interpretation(
        "Durbin-Watson", "the errors of consecutive rows are positively correlated", _SERIAL, _HAC
    ),
    "reset": Interpretation(
        "RESET",
        "powers of the fitted values explain something that the model misses",
        "A curve, an interaction or another scale for the response may be needed. The test assumes independent "
        "errors of equal variance, so it can also react when they are not.",
    ),
    "jarque_bera": Interpretation(
        "Jarque-Bera",
        "the errors are skewed, or have heavier or lighter tails than normal ones",
        "That matters for prediction intervals and in small samples, and little for the coefficients' tests in large "
        "ones. A few outliers, or unequal variance, give the same result.",
    ),
    "wu_hausman": Interpretation("Wu-Hausman", _ENDOGENOUS, _CLASSICAL),
    "sargan": Interpretation("Sargan", _DISAGREE, f"{_EITHER} {_CLASSICAL}"),
    "wu_hausman_robust": Interpretation("Wu-Hausman, robust", _ENDOGENOUS, "This form uses the fit's covariance."),
    "hansen_j": Interpretation("Hansen J", _DISAGREE, _EITHER),
}

PLOTS = {
    "residuals": "If the model's form is right, the trend stays near zero. A bend suggests a missing curve or "
    "interaction, and a funnel unequal variance.",
    "qq": "Normal errors lie along the line. An S shape shows tails that are heavier or lighter, and a bow shows skew.",
    "scale": "A level trend suggests equal variance. A slope suggests that the spread changes with the fitted value.",
    "leverage": "Rows to the right have unusual regressors. Those that also lie far from zero move the fit most.",
    "line": "A shaded band is for the mean at each point, and any dashed lines for one new row. Those assume "
    "normal errors of equal variance, and both assume that the model's form is right.",
    "means": "Lines that are far from parallel suggest an interaction. Each interval is for one mean: two may overlap "
    "although their means clearly differ.",
}
ONE_REPEAT = "These figures are for one repeat of a row. All of its repeats together can move the fit much further."
NO_ROWS = (
    "This model does not hold its rows, as when it was loaded from a file, so there are no plots or tests of its "
    "residuals. Fit it on the data again to see them."
)


def of_test(test: str, finding: Finding, vcov: str) -> str:
    """Read one test, in both wordings."""
    wording = WORDINGS[test]
    if finding.why_missing:
        return Message("Not tested. ", finding.why_missing)
    if not finding.p_value < LEVEL:
        return f"No clear evidence that {wording.claim}."
    strength = "Strong evidence" if finding.p_value < 0.001 else "Evidence"
    allowed = f"The fit's {vcov} standard errors are meant to allow for this."
    consequence = allowed if vcov in wording.allowed_for_by else wording.consequence
    return Message(f"{strength} that {wording.claim}. ", consequence)


def of_all_tests(nobs: int) -> str:
    """Say what the tests together can and cannot show."""
    size = (
        f"With {nobs:,} rows a test can detect a departure too small to matter, so judge its size from the plots."
        if nobs >= _LARGE
        else "A test that finds nothing does not show that the assumption holds, least of all in a small sample."
    )
    return (
        f"Each test is read at the {LEVEL:.0%} level, so one of them will sometimes react by chance. {size} "
        "None can tell whether a coefficient is a causal effect."
    )


def of_coefficients(rows: Sequence[Coefficient], level: float) -> str:
    """Read the plot of the coefficients."""
    clear = sum(row.conf_low > 0 or row.conf_high < 0 for row in rows)
    return (
        f"Intervals at {level:.0%} that leave out zero: {clear:,} of {len(rows):,}. One that includes zero does not "
        "show that there is no effect. Each coefficient is in its own units, so their sizes may not be comparable."
    )


def of_anova(vcov: str) -> str:
    """Read the analysis of variance."""
    robust = f" Each F is a Wald test under the {vcov} covariance." * (vcov != "iid")
    return (
        "Each term is tested after all those that do not contain it (type 2). Where an interaction matters, its "
        f"factors have no single effect, and the means say more than their tests.{robust}"
    )


def of_residuals(weighted: bool, instrumented: bool) -> str:
    """Introduce the residual plots."""
    return (
        "The most extreme rows are ringed, and named by their index or else by their place in the data, counting "
        "from 0. Where points crowd, they are drawn as shading."
        + " Each residual is multiplied by the square root of its weight." * weighted
        + (
            " With instruments, residuals may rightly slope with the fitted values, leverage is that of the second "
            "stage, and there is no Cook's distance."
        )
        * instrumented
    )


def of_inflation(terms: Sequence[str], widening: Vector, condition_number: float) -> str:
    """`widening` is each term's VIF to the power 1 / (2 df)."""
    worst = int(np.argmax(widening))
    factor = rounding.statistic(widening[worst])
    reading = (
        f"Overlap costs little precision: it widens no term's classical standard errors by more than about {factor} "
        "times."
        if widening[worst] ** 2 < 5
        else f"The other terms explain much of {terms[worst]}: its classical standard error is about {factor} times "
        "what it would be if they explained none. That biases nothing, and the reported errors already include it."
    )
    condition = rounding.significant(condition_number, 3)
    return f"{reading} With each column scaled to length 1, the condition number is {condition}."


def of_influence(distances: Vector, leverage: Vector) -> str:
    """Read Cook's distances."""
    pinned = int(np.count_nonzero(leverage == 1))
    pinning = (
        f" {_rows(pinned)} leverage 1: the fit passes through such a row whatever its response, so it has no distance."
    ) * bool(pinned)
    largest = rounding.significant(np.nanmax(distances), 2)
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
