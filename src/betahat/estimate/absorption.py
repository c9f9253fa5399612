"""Handing the moments' fixed effects to the solver: the slopes' origins and singletons first, then the projection."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from betahat.absorb import Absorber
from betahat.absorb.basis import LevelBasis, Precision, Variables
from betahat.absorb.singletons import kept_levels
from betahat.design.layout import Layout, rounding_of
from betahat.design.rows import Design
from betahat.design.scaling import Scaling
from betahat.errors import DataError
from betahat.estimate.absorbed import Absorbed
from betahat.estimate.assembly import effect_grams, effect_sums
from betahat.estimate.cells import sums_count_rows, variables_of
from betahat.estimate.moments import Moments
from betahat.estimate.system import EXACT_KINDS, System
from betahat.linalg.arrays import Mask, Vector
from betahat.linalg.doubledouble import DoubleDouble
from betahat.linalg.numbering import counted
from betahat.linalg.threads import together
from betahat.sources.labels import Levels

_FAR = 1e5  # a mean over a standard deviation from which it pays to move a slope's origin
SMALLEST, LARGEST = 2.0**-500, 2.0**500  # sums of squares whose low parts and products are in range


def with_slopes_centred(design: Design, moments: Moments) -> Design | None:
    """Move to its mean the origin of each slope's variable that is far from it, as timestamps are, if there is any.

    Only a level's own intercept can take up the difference. Variables whose squares are out of range are refused.
    """
    specification, origins = design.specification, {}
    if not specification.formula.slopes:
        return None
    effects = list(zip(specification.formula.effects, variables_of(specification), strict=True))
    fixed = {k for effect, own in effects if not effect.intercept for k in own}
    fixed |= {0, *(k for block in specification.blocks for k in block.products)}
    grams = effect_grams(moments, _levels(moments))
    for (effect, own), gram, (_, table) in zip(effects, grams, moments.by_effect, strict=True):
        total = (np.ones(len(gram)) @ gram.reshape(len(gram), -1)).reshape(len(own), len(own))
        for j, product in enumerate(own):
            # Squares that underflow leave no trace in the gram, but the variable's other sums show that it is not zero.
            if product and not SMALLEST < total.high[j, j] < LARGEST and np.hsplit(table.sums.high, len(own))[j].any():
                raise DataError(f"A variable in {effect.name} is too large or too small to square. Change its units.")
            if product not in fixed and total.high[0, j]:
                mean = total[0, j] / total[0, 0]
                if (total[j, j] - mean * total[0, j]).high * _FAR**2 < total.high[j, j]:
                    origins[product] = float(np.rint(mean.high) if abs(mean.high) > _FAR else mean.high)
    return replace(design, scaling=design.scaling | Scaling(origins)) if origins else None


def rows_by_level(moments: Moments, levels: Sequence[Levels]) -> list[Vector]:
    """Return the number of rows in each of these levels of each effect."""
    specification = moments.specification

    def count(f: int) -> Vector:
        if sums_count_rows(specification, f):
            return moments.by_effect[f][1].among(levels[f]).high[:, 0].copy()
        assert moments.cells
        total = np.zeros(len(levels[f]) + 1)
        for run in moments.cells.runs if moments.cells.coding is not None else [moments.cells.joined()]:
            labels, size = run.labels[f], len(run.labels[f].levels)
            own = counted(labels.codes, size) if run.counts is None else np.bincount(labels.codes, run.counts, size)
            total[slice(-1) if labels.levels is levels[f] else levels[f].locate(labels.levels)] += own
        return total[:-1]

    return together(count, range(len(levels)))


def without_singletons(design: Design, moments: Moments) -> tuple[Design, bool]:
    """Return the design held to the levels that are left once singletons have gone, and whether there were any."""
    levels, variables = _levels(moments), variables_in(design)
    rows = rows_by_level(moments, levels)
    kept = present = [each > 0 for each in rows]
    if any((seen & (each <= own.width)).any() for seen, each, own in zip(present, rows, variables, strict=True)):
        if len(levels) == 1:
            kept = [rows[0] > LevelBasis.of(effect_grams(moments, levels)[0], variables[0]).kept.sum(axis=0)]
        else:
            assert moments.cells
            kept = kept_levels(moments.cells.among(design.specification, levels), list(map(len, levels)), variables)
    retained = list(map(_selected, levels, kept))
    lost = [_selected(each, was & ~is_now) for each, was, is_now in zip(levels, present, kept, strict=True)]
    so_far = [a.union(b)[0] for a, b in zip(design.singletons, lost, strict=True)] if design.singletons else lost
    return replace(design, effects=retained, singletons=so_far), any(map(len, lost))


def absorber_of(design: Design, moments: Moments) -> Absorber:
    """Return the solver for the design's effects."""
    assert design.effects
    cells = moments.cells if len(design.effects) > 1 else None
    batches = cells.among(design.specification, design.effects) if cells else ()
    return Absorber.of_grams(effect_grams(moments, design.effects), variables_in(design), batches)


def system_of(design: Design, layout: Layout, moments: Moments, products: DoubleDouble) -> System:
    """Return the normal equations, with the design's fixed effects, if any, projected out."""
    if design.specification.means_unknown:
        constant = Absorber([LevelBasis.of(products[None, :1, :1], Variables())])
        within = constant.project(products, [products[:1]])[0]
        return System(design, layout, moments, products, within, Absorbed(constant))
    if design.effects is None:
        return System(design, layout, moments, products, products)
    sums, absorber = effect_sums(layout, moments, design.effects), absorber_of(design, moments)
    within, effects = absorber.project(products, sums, with_rank=True)
    absorber.check_links()
    return System(design, layout, moments, products, within, Absorbed(absorber, design.effects, effects))


def _levels(moments: Moments) -> list[Levels]:
    return [table.levels for _, table in moments.by_effect]


def _selected(levels: Levels, mask: Mask) -> Levels:
    return levels if mask.all() else levels.take(np.flatnonzero(mask))


def variables_in(design: Design) -> list[Variables]:
    """Return what each effect has in a level."""
    specification, products = design.specification, list(design.specification.products)

    def precision(product: int) -> Precision:
        kind = specification.kind_of(products[product])
        origin = 0.0 if kind in EXACT_KINDS else float(design.scaling.offset(product))
        return Precision(rounding_of(kind), origin)

    effects = zip(specification.formula.effects, specification.slopes, strict=True)
    return [Variables(effect.intercept, tuple(map(precision, slopes))) for effect, slopes in effects]
