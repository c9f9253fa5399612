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
from betahat.sources.level_sums import LevelSums, Summed

_COUNTS = ("missing", "zero_weight", "singletons", "excluded", "lagged")


def write_moments(moments: Moments, levels: LevelWriter, sums: bool) -> dict[str, Any]:
    """Unless `sums`, leave out the cells and all sums by absorbed level."""
    sample, specification, cells = moments.sample, moments.specification, None
    if moments.cells and sums:
        run = moments.cells.joined().merged()
        assert run.weights is not None and run.counts is not None
        cells = {
            "labels": list(map(levels.labels, run.labels)),
            "weights": write_pair(DoubleDouble.of(run.weights)),
            "counts": write_array(run.counts),
            "slopes": [write_pair(DoubleDouble.of(each)) for each in run.slopes],
        }

    def table(each: Summed) -> dict[str, Any]:
        return {"levels": levels.levels(each.levels), "sums": write_pair(each.sums)}

    kept = (sums or each.groupings[-1] < len(specification.blocks) for each in crossings(specification))
    return {
        "rows": sample.rows,
        **{name: getattr(sample, name) for name in _COUNTS},
        "gaps": list(map(list, sample.missing_in.items())),
        "fingerprint": [str(sample.fingerprint.content), str(sample.fingerprint.order)],
        "log_weights": moments.log_weights,
        "dense": write_pair(moments.dense),
        "counts": list(map(table, moments.counts)),
        "tables": [table(each) if is_kept else None for each, is_kept in zip(moments.tables, kept, strict=True)],
        "cells": cells,
    }


def read_moments(stored: Any, specification: Specification, levels: LevelReader) -> Moments:
    """Read what `write_moments` wrote, in any format. A table that was left out has no levels."""
    sample = SampleCounts(
        Fingerprint(read_plain(int, stored["rows"]), *map(int, stored["fingerprint"])),
        missing_in={read_plain(str, name): int(count) for name, count in dict(stored["gaps"]).items()},
        **{name: read_plain(int, stored.get(name, 0)) for name in _COUNTS},
    )
    dense = read_pair(stored["dense"], (len(specification.dense.products),) * 2)
    check(0 < sample.used < 2**63 and np.isfinite(dense.high).all() and dense.high[0, 0] > 0, "the sums are impossible")

    def table(each: Any, width: int) -> LevelSums:
        if each is None:
            return LevelSums(levels.levels[0].take(np.zeros(0, dtype=np.int64)), DoubleDouble.zeros((0, width)))
        known = levels.levels[each["levels"]]
        return LevelSums(known, read_pair(each["sums"], (len(known), width)))

    cells = None
    if (run := stored["cells"]) is not None:
        labels = levels.columns(run["labels"])
        shape = labels[0].codes.shape
        slopes = tuple(read_pair(each, shape) for each in run.get("slopes", ()))
        cells = Cells((Run(labels, read_pair(run["weights"], shape), read_array(run["counts"], shape), slopes),))
    widths = [len(each.left) * len(each.right) for each in crossings(specification)]
    return Moments(
        specification,
        sample,
        dense,
        float(stored["log_weights"]),
        tuple(table(each, 1) for each, _ in zip(stored["counts"], specification.categorical, strict=True)),
        tuple(table(each, width) for each, width in zip(stored["tables"], widths, strict=True)),
        cells,
    )
