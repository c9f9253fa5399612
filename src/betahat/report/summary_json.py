"""The summary for programs: strict JSON, with every digit, and null for what is undefined or infinite."""

import json
import math
from collections.abc import Mapping
from typing import Any

from betahat.report.summary import Summary


def as_json(summary: Summary, **further: Any) -> str:
    """Return a summary and any further entries as JSON, with null for what is not finite."""
    coefficients = [row._asdict() for row in summary.coefficients]
    return json.dumps(_finite(vars(summary) | {"coefficients": coefficients} | further), indent=2, allow_nan=False)


def _finite(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _finite(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(each) for each in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
