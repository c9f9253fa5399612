"""The normal equations: cross-products of the layout's columns, with any fixed effects projected out."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from betahat.design.layout import Layout
from betahat.design.rows import Design
from betahat.estimate.moments import Moments
from betahat.lazy import cached_property
from betahat.linalg.arrays import Indices, Vector
from betahat.linalg.cholesky import ROUNDING
from betahat.linalg.doubledouble import DoubleDouble

if TYPE_CHECKING:
    from betahat.absorb import Absorber

EXACT_KINDS = ("integer", "date", "datetime")
_ROUNDING_ABSORBED = 1e-12
ROUNDING_FLOAT32 = 2e-7


@dataclass(frozen=True, eq=False)
class System:
    """Everything here is in the design's working units; `origins` and `exponents` lead back."""

    design: Design
    layout: Layout
    moments: Moments
    raw: DoubleDouble
    """Z'WZ."""
    within: DoubleDouble
    """The same for Z less its fixed effects; `raw` if there are none."""
    absorber: "Absorber | None" = None
    effects: Sequence[DoubleDouble] = ()
    """For each fixed effect, its share of each column: levels by columns."""

    @property
    def total_weight(self) -> float:
        return float(self.raw.high[0, 0])

    @property
    def nobs(self) -> int:
        return round(self.total_weight) if self.design.specification.frequency else self.moments.census.used

    @cached_property
    def origins(self) -> Vector:
        """What was taken from each column. Only dense products that no block shares have one."""
        return np.array([self.design.origins.get(product, 0.0) for product in self.layout.products])

    @cached_property
    def exponents(self) -> Indices:
        return np.array([self.design.exponents.get(product, 0) for product in self.layout.products])

    @cached_property
    def lengths(self) -> Vector:
        return np.sqrt(self.raw.high.diagonal())

    @cached_property
    def noise(self) -> Vector:
        """The length of each column's rounding error, with a margin."""
        kinds, sizes = self.layout.precision, self.lengths
        if self.design.origins:
            # A float was rounded at its full size, and taking an origin away does not undo that.
            removed = np.where([kind in EXACT_KINDS for kind in kinds], 0.0, np.ldexp(self.origins, -self.exponents))
            sizes = np.hypot(sizes, removed * np.sqrt(self.total_weight))
        share = _ROUNDING_ABSORBED if self.absorber else ROUNDING
        if "float32" in kinds:
            return sizes * np.where([kind == "float32" for kind in kinds], ROUNDING_FLOAT32, share)
        return sizes * share
