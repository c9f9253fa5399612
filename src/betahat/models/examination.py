"""From a fit to the plain values that its diagnostic tables, plots and report are drawn from."""

from typing import TYPE_CHECKING, Any

import numpy as np

from betahat.inference.diagnosis import diagnose
from betahat.report import readings

if TYPE_CHECKING:
    from betahat.models.fit import Fit


def test_columns(fit: "Fit", explain: bool) -> dict[str, Any]:
    found = diagnose(fit._solution, fit._passes("diagnose"))
    numbers = np.array([each[:3] for each in found.values()]).T
    columns = {"test": list(found), **dict(zip(("statistic", "df", "p_value"), numbers, strict=True))}
    if explain:
        columns["reading"] = [readings.of_test(test, finding, fit.vcov_kind) for test, finding in found.items()]
    return columns
