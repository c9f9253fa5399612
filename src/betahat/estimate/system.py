"""The normal equations: cross-products of the layout's columns, with any fixed effects projected out."""

from collections.abc import Sequence

import numpy as np

from betahat.caching import cached_property
from betahat.design.layout import Layout
from betahat.design.rows import Design
from betahat.design.scaling import Scaling
from betahat.estimate.absorbed import Absorbed
from betahat.estimate.moments import Moments
from betahat.frozen import frozen
from betahat.linalg.arrays import Indices, Vector
from betahat.linalg.doubledouble import DoubleDouble
from betahat.sources.numbers import WHOLE_KINDS

EXACT_KINDS = (*WHOLE_KINDS, "duration", "date", "datetime")
_ROUNDING_ABSORBED = 1e-12
_NO_EFFECTS = Absorbed()


@frozen
class System:
    """Everything here is in the design's working units; `scaling` leads back."""

    design: Design
    layout: Layout
    moments: Moments
    raw: DoubleDouble
    """Z'WZ."""
    within: DoubleDouble
    """The same for Z less its fixed effects; `raw` if there are none."""
    absorbed: Absorbed = _NO_EFFECTS

    @property
    def total_weight(self) -> float:
        """The sum of the weights, which without any is the number of rows."""
        return float(self.raw.high[0, 0])

    @property
    def nobs(self) -> int:
        """The rows used; with frequency weights, their sum."""
        return round(self.total_weight) if self.design.specification.frequency else self.moments.sample.used

    @cached_property
    def scaling(self) -> Scaling:
        """Of the layout's columns. Only dense products that no block shares have an origin."""
        return self.design.scaling.take(self.layout.products)

    def means(self, columns: Indices | Sequence[int] | int) -> DoubleDouble:
        """Return the weighted means of some columns, in the data's units."""
        return self.scaling.values(self.raw[0, columns] / self.raw[0, 0], columns)

    @cached_property
    def lengths(self) -> Vector:
        """Each column's √(z'Wz), fixed effects included."""
        return np.sqrt(self.raw.high.diagonal())

    @cached_property
    def noise(self) -> Vector:
        """The length of each column's rounding error, with a margin."""
        kinds, sizes = self.layout.precision, self.lengths
        if self.scaling:
            # A float was rounded at its full size, and taking an origin away does not undo that.
            removed = np.where([kind in EXACT_KINDS for kind in kinds], 0.0, self.scaling.offset(range(len(kinds))))
            sizes = np.hypot(sizes, removed * np.sqrt(self.total_weight))
        if not self.absorbed:
            return sizes * self.layout.rounding
        return np.asarray(np.hypot(sizes * np.maximum(self.layout.rounding, _ROUNDING_ABSORBED), self.absorbed.noise))
