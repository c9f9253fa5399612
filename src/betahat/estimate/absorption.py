"""Handing the moments' fixed effects to the solver: singletons first, then the projection."""

import numpy as np

from betahat.design.layout import Layout
from betahat.design.rows import Design
from betahat.estimate.assembly import effect_sums
from betahat.estimate.cells import codes_among
from betahat.estimate.moments import Moments
from betahat.estimate.system import System
from betahat.linalg.doubledouble import DoubleDouble
from betahat.sources.labels import Levels


def retained_levels(moments: Moments) -> tuple[list[Levels], bool]:
    """Return each fixed effect's levels once singletons have gone, and whether there were any."""
    first, count = len(moments.specification.blocks), len(moments.specification.formula.fixed_effects)
    tables = moments.tables[first : first + count]
    levels = [table.levels for table in tables]
    present = [table.sums.high[:, 0] > 0 for table in tables]
    if moments.cells is None:
        kept = [tables[0].sums.high[:, 0] > 1]
    else:
        from betahat.absorb import kept_cells

        run = moments.cells.joined()
        codes = codes_among(run, levels)
        cells = kept_cells(codes, [len(each) for each in levels], run.counts)
        kept = present
        if cells is not None:
            kept = [np.bincount(c[cells], minlength=len(each)) > 0 for c, each in zip(codes, levels, strict=True)]
    retained = [
        each if mask.all() else each.take(np.flatnonzero(mask)) for each, mask in zip(levels, kept, strict=True)
    ]
    return retained, not all(map(np.array_equal, kept, present))


def absorb(design: Design, layout: Layout, moments: Moments, products: DoubleDouble) -> System:
    from betahat.absorb import Absorber

    levels = design.effects or ()
    sums, sizes = effect_sums(layout, moments, levels), [len(each) for each in levels]
    if moments.cells is None or len(levels) == 1:
        absorber = Absorber([np.arange(sizes[0], dtype=np.int32)], sizes, sums[0][:, 0].each(np.ascontiguousarray))
    else:
        run = moments.cells.joined()
        absorber = Absorber(codes_among(run, levels), sizes, run.weights)
    within, effects = absorber.project(products, sums)
    return System(design, layout, moments, products, within, absorber, effects)
