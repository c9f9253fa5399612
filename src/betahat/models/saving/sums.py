"""A saved model's moments."""

from typing import Any

import numpy as np

from betahat.design.sample import SampleCounts
from betahat.design.specification import Specification
from betahat.estimate.cells import Cells, Run
from betahat.estimate.moments import Moments, crossings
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
from betahat.sources.level_sums import LevelSums


def write_moments(moments: Moments, levels: LevelWriter) -> dict[str, Any]:
    sample, cells = moments.sample, None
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
        "rows": sample.rows,
        "missing": sample.missing,
        "zero_weight": sample.zero_weight,
        "singletons": sample.singletons,
        "gaps": dict(sample.gaps),
        "fingerprint": [str(sample.fingerprint.content), str(sample.fingerprint.order)],
        "log_weights": moments.log_weights,
        "dense": write_pair(moments.dense),
        "counts": tables(moments.counts),
        "tables": tables(moments.tables),
        "cells": cells,
    }


def read_moments(stored: Any, specification: Specification, levels: LevelReader) -> Moments:
    rows, missing, zero_weight, singletons = (
        read_plain(int, stored[name]) for name in ("rows", "missing", "zero_weight", "singletons")
    )
    gaps = {name: int(count) for name, count in stored["gaps"].items()}
    sample = SampleCounts(Fingerprint(rows, *map(int, stored["fingerprint"])), missing, zero_weight, singletons, gaps)
    dense = read_pair(stored["dense"], (len(specification.dense.products),) * 2)
    check(0 < sample.used < 2**63 and np.isfinite(dense.high).all() and dense.high[0, 0] > 0, "the sums are impossible")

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
        sample,
        dense,
        float(stored["log_weights"]),
        tables("counts", [1] * len(specification.categorical)),
        tables("tables", [len(each.left) * len(each.right) for each in crossings(specification)]),
        cells,
    )
