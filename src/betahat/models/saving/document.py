"""A solution as a JSON value: the moments it came from and the design that gives them meaning.

Solving again is exact and gives the same bits on any machine, so the factorisation is not stored.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from betahat.design.rows import Design
from betahat.design.sample import Census
from betahat.design.specification import Specification
from betahat.design.transforms import State, inner_knots, suffixes
from betahat.estimate.absorption import absorber_of, system_of
from betahat.estimate.assembly import assemble
from betahat.estimate.cells import Cells, Run, codes_among
from betahat.estimate.gathering import layout_of
from betahat.estimate.moments import Moments, crossings
from betahat.estimate.solution import Solution
from betahat.estimate.system import System
from betahat.estimate.two_stage import solve_for
from betahat.formula import Call, parse
from betahat.linalg.doubledouble import DoubleDouble
from betahat.linalg.scan import Fingerprint
from betahat.models.saving.values import (
    LevelReader,
    LevelWriter,
    check,
    read_array,
    read_pair,
    read_plain,
    write_array,
    write_pair,
)
from betahat.sources.numbers import Kind
from betahat.sources.tables import LevelSums


def write_solution(solution: Solution) -> dict[str, Any]:
    system, levels = solution.system, LevelWriter()
    absorbed = {"within": write_pair(system.within), "effects": list(map(write_pair, system.effects))}
    return {
        "specification": _write_specification(system.design.specification),
        "design": _write_design(system.design, levels),
        "moments": _write_moments(system.moments, levels),
        "levels": levels.stored,
        "absorbed": absorbed if system.effects else None,
        "response": solution.roles.response,
        "refinement": None if solution.refinement is None else write_pair(solution.refinement),
    }


def read_solution(stored: Any) -> Solution:
    levels = LevelReader(stored["levels"])
    specification = _read_specification(stored["specification"])
    design = _read_design(stored["design"], specification, levels)
    moments = _read_moments(stored["moments"], specification, levels)
    layout = layout_of(moments)
    products = assemble(layout, moments)
    system = system_of(replace(design, effects=None), layout, moments, products)
    if design.effects:
        if moments.cells and len(design.effects) > 1:
            for codes, known in zip(codes_among(moments.cells.joined(), design.effects), design.effects, strict=True):
                check(np.array_equal(np.unique(codes), np.arange(len(known))), "the cells do not match the levels")
        pairs = zip(stored["absorbed"]["effects"], design.effects, strict=True)
        effects = [read_pair(each, (len(known), len(products))) for each, known in pairs]
        within = read_pair(stored["absorbed"]["within"], products.shape)
        system = System(design, layout, moments, products, within, absorber_of(moments, design.effects), effects)
    solution = solve_for(system, read_plain(int, stored["response"]))
    if stored["refinement"] is None:
        return solution
    return solution.refined(read_pair(stored["refinement"], (len(solution.kept) + 1,) * 2))


def _write_specification(specification: Specification) -> dict[str, Any]:
    return {
        "formula": specification.formula.text,
        "dot": [name for name in specification.dot if name in specification.kinds],
        "kinds": dict(specification.kinds),
        "weights": specification.weights,
        "frequency": specification.frequency,
        "keys": list(specification.keys),
        "means_unknown": specification.means_unknown,
    }


def _read_specification(stored: Any) -> Specification:
    dot, keys = (read_plain(tuple[str, ...], stored[name]) for name in ("dot", "keys"))
    specification = Specification(
        parse(read_plain(str, stored["formula"]), dot),
        {name: read_plain(Kind, kind) for name, kind in stored["kinds"].items()},
        read_plain(str | None, stored["weights"]),
        read_plain(bool, stored["frequency"]),
        keys,
        dot,
        means_unknown=read_plain(bool, stored.get("means_unknown", False)),
    )
    check(specification.kinds.keys() >= {*specification.request.labels}, "a column has no kind")
    return specification


def _write_design(design: Design, levels: LevelWriter) -> dict[str, Any]:
    return {
        "transforms": [list(map(write_pair, design.states[call])) for call in design.specification.transforms],
        "effects": list(map(levels.levels, design.effects or ())),
        "singletons": list(map(levels.levels, design.singletons)),
        "origins": list(map(list, design.origins.items())),
        "exponents": list(map(list, design.exponents.items())),
    }


def _read_design(stored: Any, specification: Specification, levels: LevelReader) -> Design:
    transforms = zip(specification.transforms, stored["transforms"], strict=True)
    effects, singletons = ([levels.levels[k] for k in stored[name]] for name in ("effects", "singletons"))
    check(len(effects) == len(singletons) == len(specification.formula.fixed_effects), "fixed effects are missing")
    design = Design(
        specification,
        {call: _read_state(call, state) for call, state in transforms},
        effects or None,
        singletons,
        {int(product): float(origin) for product, origin in stored["origins"]},
        {int(product): int(exponent) for product, exponent in stored["exponents"]},
    )
    check({*design.origins, *design.exponents} <= {*range(1, len(specification.products))}, "an unknown column")
    check(all(abs(exponent) < 1100 for exponent in design.exponents.values()), "a scale is out of range")
    return design


def _read_state(call: Call, stored: Any) -> State:
    width = len(suffixes(call))
    shapes: dict[str, list[tuple[int, ...]]] = {
        "center": [()],
        "scale": [(), ()],
        "poly": [(), (), (width, width + 1)],
        "bs": [(inner_knots(call) + 2,)],
    }
    return tuple(read_pair(each, shape) for each, shape in zip(stored, shapes[call.function], strict=True))


def _write_moments(moments: Moments, levels: LevelWriter) -> dict[str, Any]:
    census, cells = moments.census, None
    if moments.cells:
        run = moments.cells.joined().merged()
        cells = {
            "labels": list(map(levels.labels, run.labels)),
            "weights": write_pair(DoubleDouble.of(np.ones(run.size) if run.weights is None else run.weights)),
            "counts": write_array(np.ones(run.size) if run.counts is None else run.counts),
        }

    def tables(each: tuple[LevelSums, ...]) -> list[dict[str, Any]]:
        return [{"levels": levels.levels(table.levels), "sums": write_pair(table.sums)} for table in each]

    return {
        "rows": census.rows,
        "missing": census.missing,
        "zero_weight": census.zero_weight,
        "singletons": census.singletons,
        "gaps": dict(census.gaps),
        "fingerprint": [str(census.fingerprint.content), str(census.fingerprint.order)],
        "log_weights": moments.log_weights,
        "dense": write_pair(moments.dense),
        "counts": tables(moments.counts),
        "tables": tables(moments.tables),
        "cells": cells,
    }


def _read_moments(stored: Any, specification: Specification, levels: LevelReader) -> Moments:
    rows, missing, zero_weight, singletons = (
        read_plain(int, stored[name]) for name in ("rows", "missing", "zero_weight", "singletons")
    )
    gaps = {name: int(count) for name, count in stored["gaps"].items()}
    census = Census(Fingerprint(rows, *map(int, stored["fingerprint"])), missing, zero_weight, singletons, gaps)
    dense = read_pair(stored["dense"], (len(specification.dense.products),) * 2)
    check(0 < census.used < 2**63 and np.isfinite(dense.high).all() and dense.high[0, 0] > 0, "the sums are impossible")

    def tables(name: str, widths: list[int]) -> tuple[LevelSums, ...]:
        found = ((levels.levels[each["levels"]], each["sums"]) for each in stored[name])
        pairs = zip(found, widths, strict=True)
        return tuple(LevelSums(known, read_pair(sums, (len(known), width))) for (known, sums), width in pairs)

    cells = None
    if stored["cells"] is not None:
        labels = levels.columns(stored["cells"]["labels"])
        shape = labels[0].codes.shape
        weights, counts = read_pair(stored["cells"]["weights"], shape), read_array(stored["cells"]["counts"], shape)
        cells = Cells((Run(labels, weights, counts),))
    check(cells or len(specification.formula.fixed_effects) < 2, "the cells are missing")
    return Moments(
        specification,
        census,
        dense,
        float(stored["log_weights"]),
        tables("counts", [1] * len(specification.categorical)),
        tables("tables", [len(each.left) * len(each.right) for each in crossings(specification)]),
        cells,
    )
