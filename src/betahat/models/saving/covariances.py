"""A saved model's covariance."""

from dataclasses import fields, replace
from typing import Any, get_type_hints

import numpy as np

from betahat.inference.sandwich.covariance import Covariance
from betahat.inference.sandwich.estimators import (
    Classical,
    Clustered,
    Conley,
    DriscollKraay,
    Estimator,
    Heteroskedastic,
    NeweyWest,
)
from betahat.inference.sandwich.satterthwaite import EachCluster, SummedClusters, Tabulated
from betahat.models.saving.values import read_array, read_plain, write_plain

_FAMILIES: dict[str, type[Estimator]] = {
    "iid": Classical,
    **dict.fromkeys(("HC0", "HC1", "HC2", "HC3"), Heteroskedastic),
    **dict.fromkeys(("CR1", "CR2", "CR3"), Clustered),
    "NW": NeweyWest,
    "DK": DriscollKraay,
    "Conley": Conley,
}
_DEGREES = {"moments": SummedClusters, "spread": EachCluster, "df": Tabulated}  # by a field that only each one has


def write_covariance(covariance: Covariance, everything: bool = False) -> Any:
    """Return a covariance as a JSON value. Only `everything`, which is for pickles, holds anything by cluster."""
    degrees = covariance.satterthwaite
    if isinstance(degrees, EachCluster) and not everything:
        degrees = degrees.tabulated()
    stored = write_plain(replace(covariance, satterthwaite=None, unrepaired=None, stages=()))
    if degrees is not None:
        stored["satterthwaite"] = {name: write_plain(getattr(degrees, name)) for name in _arguments(degrees)}
    return stored | {"stages": [write_covariance(each, everything) for each in covariance.stages]}


def read_covariance(stored: Any) -> Covariance:
    """Read what `write_covariance` wrote, in any format."""
    if "options" in stored:
        stored = _from_format_1(stored)
    estimator, degrees = stored["estimator"], stored["satterthwaite"]
    if degrees is not None:
        degrees = _read(next(kind for key, kind in _DEGREES.items() if degrees.get(key) is not None), degrees)
    found: Covariance = _read(
        Covariance,
        stored,
        estimator=_read(_FAMILIES[estimator["kind"]], estimator),
        satterthwaite=degrees,
        stages=tuple(map(read_covariance, stored["stages"])),
        weakest=stored["weakest"] and read_covariance(stored["weakest"]),
    )
    return found


def _arguments(kind: Any) -> list[str]:
    return [each.name for each in fields(kind) if each.init]


def _read(kind: Any, stored: Any, **given: Any) -> Any:
    hints, names = get_type_hints(kind), [name for name in _arguments(kind) if name in stored and name not in given]
    return kind(**{name: read_plain(hints[name], stored[name]) for name in names}, **given)


def _from_format_1(stored: Any) -> Any:
    options, hidden, degrees = stored["options"], stored["blind"], stored["satterthwaite"]
    if degrees is not None and degrees["moments"] is not None:
        identity = np.eye(stored["root"]["shape"][1])
        degrees = degrees | {"mean": write_plain(identity if hidden is None else identity - read_array(hidden))}
    estimator = options | {"ways": [[name] for name in options["clusters"]]}
    notes = [note for note in stored["notes"] if "the fewest Satterthwaite" not in note]  # a rule that is gone
    return stored | {
        "estimator": estimator,
        "hidden": hidden,
        "satterthwaite": degrees,
        "notes": notes,
        "weakest": None,
    }
