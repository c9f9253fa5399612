"""The passes that lead from a reader to the normal equations.

One pass nearly always does. It is taken again only if it shows that the design must change: an absorbed slope's
variable is far from zero, there are singletons to drop, a column's squares leave float64's range, or its offset hides
its variation.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import cast

import numpy as np

from betahat.design.layout import Layout, lay_out
from betahat.design.learning import learn
from betahat.design.rows import Design
from betahat.design.sample import infinite
from betahat.design.specification import Specification
from betahat.errors import DataError
from betahat.estimate.absorption import LARGEST, SMALLEST, system_of, with_slopes_centred, without_singletons
from betahat.estimate.assembly import assemble
from betahat.estimate.moments import Moments, check_text, moments_of
from betahat.estimate.system import EXACT_KINDS, System
from betahat.linalg.arrays import Vector
from betahat.linalg.cholesky import ROUNDING
from betahat.linalg.doubledouble import DoubleDouble, rounded
from betahat.sources.base import Batch, Reader
from betahat.sources.labels import Values


def gather(specification: Specification, reader: Reader) -> System:
    design = learn(Design(specification), reader)
    moments = _take(design, reader)
    if specification.formula.effects:
        if centred := with_slopes_centred(design, moments):
            design, moments = centred, _take(centred, reader)
        design, singletons = without_singletons(design, moments)
        if singletons:
            design = learn(design, reader)
            moments = _take(design, reader)
    layout = layout_of(moments)
    products = assemble(layout, moments)
    for amend in (rescaled, _shifted):
        if amended := amend(design, layout, products, reader):
            design = amended
            moments = _take(design, reader)
            products = assemble(layout, moments)
    return system_of(design, layout, moments, products)


def layout_of(moments: Moments) -> Layout:
    specification = moments.specification
    if not moments.counts:
        return lay_out(specification, {})
    check_text(specification, moments.counts)
    levels = cast(Sequence[Values], [each.levels for each in moments.counts])
    return lay_out(specification, dict(zip(specification.categorical, levels, strict=True)))


def _take(design: Design, reader: Reader) -> Moments:
    moments = reader.reduce(partial(moments_of, design))
    moments.sample.require_rows(design.specification.weights)
    return moments


@dataclass(frozen=True, slots=True, eq=False)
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
    return (
        replace(design, scaling=replace(design.scaling, exponents=exponents))
        if exponents.keys() & suspects.tolist()
        else None
    )


def _shifted(design: Design, layout: Layout, products: DoubleDouble, reader: Reader) -> Design | None:
    """Move to its mean the origin of each column that varies by less than about 1e-7 of its size."""
    specification, sums, squares = design.specification, products.high[0].tolist(), products.high.diagonal().tolist()
    offset_dominated = [j for j, total in enumerate(sums) if total * total > squares[j] * sums[0] * (1 - 1e-14)]
    if len(offset_dominated) < 2 or not specification.has_constant:
        return None
    origins = {}
    in_blocks = {k for own in (*(block.products for block in specification.blocks), *specification.slopes) for k in own}
    for j in offset_dominated:
        if (product := int(layout.products[j])) and product not in in_blocks:
            mean = products[0, j] / products[0, 0]
            spread = (products[j, j] - mean * products[0, j]).high
            exact = layout.precision[j] in EXACT_KINDS and abs(mean.high) > 2**20
            # A regressor that varies by less than its rounding is dropped wherever its origin is.
            if exact or j in layout.roles["responses"] or spread > ROUNDING**2 * squares[j]:
                origins[product] = float(np.ldexp(mean.high, design.scaling.exponent(product)))
    return (
        replace(design, scaling=replace(design.scaling, origins={**design.scaling.origins, **origins}))
        if origins
        else None
    )
