"""A saved model's covariance."""

from dataclasses import fields
from typing import Any, get_type_hints

from betahat.inference.sandwich.covariance import Covariance
from betahat.inference.sandwich.estimators import (
    Classical,
    Clustered,
    DriscollKraay,
    Estimator,
    Heteroskedastic,
    NeweyWest,
)
from betahat.models.saving.values import read_plain, write_plain

_FAMILIES: dict[str, type[Estimator]] = {
    "iid": Classical,
    **dict.fromkeys(("HC0", "HC1", "HC2", "HC3"), Heteroskedastic),
    **dict.fromkeys(("CR1", "CR2", "CR3"), Clustered),
    "NW": NeweyWest,
    "DK": DriscollKraay,
}


def write_covariance(covariance: Covariance) -> Any:
    """Return a covariance as a JSON value."""
    return write_plain(covariance)


def read_covariance(stored: Any) -> Covariance:
    """Read what `write_covariance` wrote, in any format."""
    if "options" in stored:
        stored = _from_format_1(stored)
    given = {"estimator": _read_estimator(stored["estimator"]), "stages": tuple(map(read_covariance, stored["stages"]))}
    found: Covariance = _read_fields(Covariance, stored, given)
    return found


def _read_estimator(stored: Any) -> Estimator:
    found: Estimator = _read_fields(_FAMILIES[stored["kind"]], stored, {})
    return found


def _read_fields(kind: Any, stored: Any, given: dict[str, Any]) -> Any:
    hints, names = get_type_hints(kind), [each.name for each in fields(kind) if each.init and each.name in stored]
    return kind(**{name: read_plain(hints[name], stored[name]) for name in names if name not in given}, **given)


def _from_format_1(stored: Any) -> Any:
    options = stored["options"]
    return stored | {"estimator": options | {"ways": [[name] for name in options["clusters"]]}}
