"""A saved model's specification, and what its design learned of the data."""

from typing import Any

import numpy as np
import polars as pl

from betahat.design.periods import Calendar, Unit
from betahat.design.rows import Design
from betahat.design.scaling import Scaling
from betahat.design.specification import Specification
from betahat.design.transforms import State, inner_knots, suffixes
from betahat.design.units import with_zone, zone_offsets, zones
from betahat.formula import Call, parse
from betahat.formula.function_table import SPLINES
from betahat.formula.syntax import names_in
from betahat.models.saving.values import LevelReader, LevelWriter, check, read_pair, read_plain, write_pair
from betahat.sources.numbers import Kind


def write_specification(specification: Specification) -> dict[str, Any]:
    """Return a specification as a JSON value."""
    calendar = specification.calendar
    return {
        "formula": specification.formula.text,
        "dot": [name for name in specification.dot if name in specification.kinds],
        "kinds": dict(specification.kinds),
        "zones": zones(specification.kinds),
        "weights": specification.weights,
        "frequency": specification.frequency,
        "keys": list(specification.keys),
        "means_unknown": specification.means_unknown,
        "where": specification.where,
        "time": specification.time,
        "panel": list(specification.panel),
        "numbers": [],  # part of the format, though no model has any
        "calendar": calendar and {"unit": calendar.unit, "step": calendar.step},
        "format_1": specification.format_1,
        "wider": specification.wider and specification.wider.text,
    }


def read_specification(stored: Any) -> Specification:
    """Return a stored specification, of any format."""
    dot, keys = (read_plain(tuple[str, ...], stored[name]) for name in ("dot", "keys"))
    text, wider = read_plain(str, stored["formula"]), read_plain(str | None, stored.get("wider"))
    specification = Specification(
        parse(text, dot, names_in(text)),  # the columns that `. - g` removed are not kept
        {
            name: with_zone(read_plain(Kind, kind), _read_zone(stored.get("zones", {}).get(name)))
            for name, kind in stored["kinds"].items()
        },
        read_plain(str | None, stored["weights"]),
        read_plain(bool, stored["frequency"]),
        keys,
        dot,
        means_unknown=read_plain(bool, stored.get("means_unknown", False)),
        where=read_plain(str | None, stored.get("where")),
        time=read_plain(str | None, stored.get("time")),
        panel=read_plain(tuple[str, ...], stored.get("panel", [])),
        calendar=_read_calendar(stored["calendar"]) if stored.get("calendar") else None,
        format_1=read_plain(bool, stored.get("format_1", True)),
        wider=parse(wider, dot, names_in(wider)) if wider else None,
    )
    check(not specification.lags or bool(specification.time and specification.calendar), "the lags have no time")
    check(specification.kinds.keys() >= {*specification.request.labels}, "a column has no kind")
    return specification


def _read_zone(stored: Any) -> str | None:
    zone: str | None = read_plain(str | None, stored)
    if zone is not None:
        try:
            zone_offsets(np.zeros(1), zone)
        except pl.exceptions.PolarsError:
            check(False, "a time zone is unknown")
    return zone


def _read_calendar(stored: Any) -> Calendar:
    step = stored["step"]
    check(type(step) in (int, float) and 0 < step < 2**63, "the periods have no length")
    return Calendar(read_plain(Unit, stored["unit"]), step)


def write_design(design: Design, levels: LevelWriter) -> dict[str, Any]:
    """Return what a design learned as a JSON value."""
    return {
        "transforms": [list(map(write_pair, design.states[call])) for call in design.specification.transforms],
        "effects": list(map(levels.levels, design.effects or ())),
        "singletons": list(map(levels.levels, design.singletons)),
        "origins": list(map(list, design.scaling.origins.items())),
        "exponents": list(map(list, design.scaling.exponents.items())),
    }


def read_design(stored: Any, specification: Specification, levels: LevelReader) -> Design:
    """Return a stored design."""
    transforms = zip(specification.transforms, stored["transforms"], strict=True)
    effects, singletons = ([levels.levels[k] for k in stored[name]] for name in ("effects", "singletons"))
    check(len(effects) == len(singletons) == len(specification.formula.effects), "fixed effects are missing")
    states = {call: _read_state(call, state) for call, state in transforms}
    origins = {int(product): float(origin) for product, origin in stored["origins"]}
    exponents = {int(product): int(exponent) for product, exponent in stored["exponents"]}
    check({*origins, *exponents} <= {*range(1, len(specification.products))}, "an unknown column")
    check(all(abs(exponent) < 1100 for exponent in exponents.values()), "a scale is out of range")
    return Design(specification, states, effects or None, singletons, Scaling(origins, exponents))


def _read_state(call: Call, stored: Any) -> State:
    width = len(suffixes(call))
    shapes: dict[str, list[tuple[int, ...]]] = {
        "center": [()],
        "scale": [(), ()],
        "poly": [(), (), (width, width + 1)],
        **{name: [(inner_knots(call) + 2,)] for name in SPLINES},
    }
    return tuple(read_pair(each, shape) for each, shape in zip(stored, shapes[call.function], strict=True))
