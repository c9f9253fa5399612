"""X written out, for those who want to see it. No fit needs it."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from betahat.design.layout import Layout
from betahat.design.rows import Design
from betahat.design.scaling import Scaling
from betahat.errors import LimitError
from betahat.estimate.scoring import Chunk
from betahat.linalg.arrays import Indices, Matrix
from betahat.linalg.doubledouble import rounded
from betahat.models.regression import Regression

MAX_ENTRIES = 250_000_000
"""Used rows times coefficients: 2 GB."""


def design_columns(fit: Regression) -> tuple[dict[str, Any], Any]:
    """Return each coefficient's column in the data's units, and the used rows' pandas index, if there is one."""
    solution, system, passes = fit.solution, fit.solution.system, fit.passes("design_matrix")
    if (entries := system.moments.sample.used * len(solution.kept)) > MAX_ENTRIES:
        raise LimitError(
            f"X would have {entries:,} entries, and the limit is {MAX_ENTRIES:,}. Fit fewer rows to look at it, or "
            "multiply by fit.pinv and fit.hat, which are not stored."
        )
    design = replace(system.design, scaling=Scaling())
    matrices, used = zip(*passes.collect(partial(_expanded, design, system.layout, solution.kept)), strict=True)
    index = None if fit.index is None else fit.index[np.concatenate(used)]
    return dict(zip(solution.names, np.concatenate(matrices, axis=1), strict=True)), index


def _expanded(design: Design, layout: Layout, kept: Indices, chunk: Chunk) -> tuple[Matrix, Any]:
    """Return a row of values for each kept column, and which of the batch's rows are used."""
    products = design.products(chunk.rows)
    found, rows = np.zeros((len(kept) + 1, chunk.size)), np.arange(chunk.size)
    positions = np.full(len(layout.names) + 1, len(kept))  # the last row takes what has no coefficient
    positions[kept] = np.arange(len(kept))
    for (block, grid), cells in zip(layout.blocks(), (0, *chunk.points.cells), strict=True):
        for slot, product in enumerate(block.products):
            found[positions[grid[cells, slot]], rows] = 1.0 if (x := products[product]) is None else rounded(x)
    return found[:-1], ~np.isnan(chunk.rows.spread(np.zeros(chunk.size)))
