"""The pass that leads from a reader to the normal equations, or else shows that the design must change."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import cast

import numpy as np

from betahat.design.layout import Layout, lay_out
from betahat.design.learning import deciding_states, learn
from betahat.design.rows import Design
from betahat.design.sample import infinite
from betahat.design.scaling import Scaling
from betahat.errors import DataError
from betahat.estimate.absorption import LARGEST, SMALLEST, system_of, with_slopes_centred, without_singletons
from betahat.estimate.assembly import assemble
from betahat.estimate.moments import Moments, check_text, moments_of
from betahat.estimate.subtraction import less_singletons
from betahat.estimate.system import EXACT_KINDS, System
from betahat.frozen import frozen
from betahat.linalg.arrays import Vector
from betahat.linalg.cholesky import ROUNDING
from betahat.linalg.doubledouble import DoubleDouble, rounded
from betahat.linalg.threads import set_job_size
from betahat.sources.base import Batch, Reader
from betahat.sources.labels import Values
from betahat.tolerances import FAR, OFFSET_DOMINATED


def gather(design: Design, reader: Reader) -> System | Design:
    """Return the normal equations. Rarely, return an amended design in their place, to be gathered in its turn.

    The amendments are tried in this order, and a design's own fields show which are behind it: centring absorbed
    slopes, dropping singletons, scaling, and moving origins. Only the second can recur.
    """
    specification = design.specification
    if len(design.states) < len(specification.transforms):
        design = learn(design, reader)
    moments = reader.reduce(partial(moments_of, design))
    moments.sample.require_rows(specification.weights)
    set_job_size(moments.sample.rows)
    is_first = design.effects is None
    # Transforms that have learned again may be undefined in other rows, which leaves other singletons.
    if specification.formula.effects and (is_first or specification.deciding):
        if is_first and not design.scaling.origins and (centred := with_slopes_centred(design, moments)):
            return centred
        design, singletons = without_singletons(design, moments)
        if singletons:
            if not (left := less_singletons(design, moments, reader)):
                # Transforms learn from the rows that are left, unless they chose those: each round would lose more.
                return replace(design, states=deciding_states(design, moments.sample.missing_in))
            moments = left
    layout = layout_of(moments)
    products = assemble(layout, moments)
    if not set(design.scaling.origins).difference(*specification.slopes):
        if not design.scaling.exponents and (scaled := rescaled(design, layout, products, reader)):
            return scaled
        if shifted := _shifted(design, layout, products):
            return shifted
    return system_of(design, layout, moments, products)


def layout_of(moments: Moments) -> Layout:
    """Return the columns for the levels that were seen, refusing text that is mostly numbers."""
    specification = moments.specification
    if not moments.counts:
        return lay_out(specification, {})
    check_text(specification, moments.counts)
    levels = cast(Sequence[Values], [each.levels for each in moments.counts])
    return lay_out(specification, dict(zip(specification.categorical, levels, strict=True)))


@frozen
class _Largest:
    sizes: Vector

    @staticmethod
    def of(design: Design, batch: Batch) -> "_Largest":
        products = design.products(design.rows(batch))
        return _Largest(np.array([1.0 if x is None else np.abs(rounded(x)).max(initial=0.0) for x in products]))

    def __add__(self, other: "_Largest") -> "_Largest":
        return _Largest(np.maximum(self.sizes, other.sizes))


def rescaled(design: Design, layout: Layout, products: DoubleDouble, reader: Reader) -> Design | None:
    """Give every product a power-of-two scale, if the squares of one overflowed or underflowed."""
    squares = products.high.diagonal()
    if min(listed := squares.tolist()) > SMALLEST and sum(listed) < LARGEST:
        return None
    if not 2.0**-400 < squares[0] < 2.0**400:
        raise DataError(
            f"The weights in {design.specification.weights!r} are too far from 1 to be summed accurately. "
            "Divide them by their mean: their common scale changes no coefficient or standard error."
        )
    suspects = layout.products[~((squares > SMALLEST) & (squares < LARGEST))]
    if not suspects.any():
        return None  # only empty cells
    sizes = reader.reduce(partial(_Largest.of, design)).sizes
    if len(overflowed := np.flatnonzero(~np.isfinite(sizes[layout.products]))):
        raise infinite(layout.names[overflowed[0]])
    exponents = {k: int(exponent) for k, exponent in enumerate(np.frexp(sizes)[1]) if abs(exponent) > 32}
    is_needed = exponents.keys() & suspects.tolist()
    return replace(design, scaling=design.scaling | Scaling(exponents=exponents)) if is_needed else None


def _shifted(design: Design, layout: Layout, products: DoubleDouble) -> Design | None:
    """Move to its mean the origin of each column that varies by less than about 1e-7 of its size."""
    specification, sums, squares = design.specification, products.high[0].tolist(), products.high.diagonal().tolist()
    nearly_all = sums[0] * (1 - OFFSET_DOMINATED)
    offset_dominated = [j for j, total in enumerate(sums) if total * total > squares[j] * nearly_all]
    if len(offset_dominated) < 2 or not specification.has_constant:
        return None
    origins = {}
    in_blocks = {k for own in (*(block.products for block in specification.blocks), *specification.slopes) for k in own}
    for j in offset_dominated:
        if (product := int(layout.products[j])) and product not in in_blocks:
            mean = products[0, j] / products[0, 0]
            spread = (products[j, j] - mean * products[0, j]).high
            origin = float(np.ldexp(mean.high, design.scaling.exponent(product)))
            exact = layout.precision[j] in EXACT_KINDS and abs(origin) > FAR
            # A regressor that varies by less than its rounding is dropped wherever its origin is.
            if exact or j in layout.roles["responses"] or spread > ROUNDING**2 * squares[j]:
                origins[product] = origin
    return replace(design, scaling=design.scaling | Scaling(origins)) if origins else None
