"""Handing the moments' fixed effects to the solver: singletons first, then the projection."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from betahat.design.layout import Layout
from betahat.design.rows import Design
from betahat.estimate.absorbed import Absorbed
from betahat.estimate.assembly import effect_sums
from betahat.estimate.cells import codes_among
from betahat.estimate.moments import Moments
from betahat.estimate.system import System
from betahat.linalg.arrays import Mask
from betahat.linalg.doubledouble import DoubleDouble
from betahat.sources.labels import Levels

if TYPE_CHECKING:
    from betahat.absorb import Absorber


def without_singletons(design: Design, moments: Moments) -> tuple[Design, bool]:
    """Return the design held to the levels that are left once singletons have gone, and whether there were any."""
    first, count = len(moments.specification.blocks), len(moments.specification.formula.fixed_effects)
    tables = moments.tables[first : first + count]
    levels = [table.levels for table in tables]
    kept = present = [table.sums.high[:, 0] > 0 for table in tables]
    if moments.cells is None:
        kept = [tables[0].sums.high[:, 0] > 1]
    else:
        from betahat.absorb import kept_cells

        run = moments.cells.joined()
        codes = codes_among(run, levels)
        if (cells := kept_cells(codes, [len(each) for each in levels], run.counts)) is not None:
            kept = [np.bincount(c[cells], minlength=len(each)) > 0 for c, each in zip(codes, levels, strict=True)]
    retained = list(map(_selected, levels, kept))
    lost = [_selected(each, was & ~is_now) for each, was, is_now in zip(levels, present, kept, strict=True)]
    return replace(design, effects=retained, singletons=lost), any(map(len, lost))


def _selected(levels: Levels, mask: Mask) -> Levels:
    return levels if mask.all() else levels.take(np.flatnonzero(mask))


def absorber_of(moments: Moments, levels: Sequence[Levels]) -> "Absorber":
    from betahat.absorb import Absorber

    sizes = [len(each) for each in levels]
    if moments.cells is None or len(levels) == 1:
        weights = moments.tables[len(moments.specification.blocks)].among(levels[0])[:, 0]
        return Absorber([np.arange(sizes[0], dtype=np.int32)], sizes, weights.each(np.ascontiguousarray))
    run = moments.cells.joined()
    return Absorber(codes_among(run, levels), sizes, run.weights)


def system_of(design: Design, layout: Layout, moments: Moments, products: DoubleDouble) -> System:
    """Return the normal equations, with the design's fixed effects, if any, projected out."""
    if design.specification.means_unknown:
        from betahat.absorb import Absorber

        constant = Absorber([np.zeros(1, dtype=np.int32)], [1], products.high[0, :1])
        return System(
            design, layout, moments, products, constant.project(products, [products[:1]])[0], Absorbed(constant)
        )
    if design.effects is None:
        return System(design, layout, moments, products, products)
    sums, absorber = effect_sums(layout, moments, design.effects), absorber_of(moments, design.effects)
    within, effects = absorber.project(products, sums)
    return System(design, layout, moments, products, within, Absorbed(absorber, design.effects, effects))
