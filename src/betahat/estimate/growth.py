"""Adding rows to normal equations without reading the old ones."""

from dataclasses import replace
from functools import partial

from betahat.estimate.absorption import rows_by_level, system_of, without_singletons
from betahat.estimate.assembly import assemble
from betahat.estimate.gathering import layout_of, rescaled
from betahat.estimate.moments import moments_of
from betahat.estimate.outline import WITHOUT_SUMS
from betahat.estimate.system import System
from betahat.formula import spell
from betahat.sources.base import Reader


class NeedsOldRows(Exception):
    """The sums alone cannot give the fit on all rows. The message is a clause that says why."""


def grow(system: System, reader: Reader) -> System:
    """Return the system of the old rows and then the reader's, as if gathered from them all."""
    design, old = system.design, system.moments
    if not system.absorbed.has_sums:
        raise NeedsOldRows(WITHOUT_SUMS)
    if design.specification.means_unknown:
        raise NeedsOldRows("the covariance table came without its means")
    if transforms := design.specification.transforms:
        raise NeedsOldRows(
            f"{spell(transforms[0])} must see all the rows together, to learn from them or check its bounds"
        )
    new = reader.reduce(partial(moments_of, replace(design, effects=None)))
    if earlier := design.singletons:
        if any(each.any() for each in rows_by_level(new, earlier)):
            raise NeedsOldRows("some rows that were dropped as singletons now have company in their level")
        # Every old row that was kept has others beside it, so only new ones can be singletons.
        design, singletons = without_singletons(design, old + new)
        if singletons:
            new = reader.reduce(partial(moments_of, design))
    moments = old + new
    layout = layout_of(moments)
    products = assemble(layout, moments)
    if rescaled(design, layout, products, reader):
        raise NeedsOldRows("the new values are so large or small that the old ones must be summed on another scale")
    return system_of(design, layout, moments, products)
