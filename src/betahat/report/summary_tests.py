"""The diagnostic tests, to print under the summary."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from betahat.report import rounding
from betahat.report.grid import paragraph, side_by_side
from betahat.report.readings import WORDINGS, of_all_tests


def tests_as_text(tests: Sequence[Mapping[str, Any]], nobs: int) -> str:
    """Lay out the rows of `diagnose(explain=True)`."""
    names = [WORDINGS[test["test"]].name for test in tests]
    columns = [
        ["Diagnostics", *names],
        ["Statistic", *rounding.align_points([rounding.significant(test["statistic"]) for test in tests])],
        ["df", *("" if math.isnan(test["df"]) else rounding.count(test["df"]) for test in tests)],
        ["p-value", *(rounding.p_value(test["p_value"]) for test in tests)],
    ]
    header, *rows = side_by_side(columns, "<>")
    readings = [f"{name}: {test['reading']}" for name, test in zip(names, tests, strict=True)]
    lines = (line for text in (*readings, of_all_tests(nobs)) for line in paragraph(text, "- "))
    return "\n".join([header, "-" * len(header), *rows, "", *lines])
