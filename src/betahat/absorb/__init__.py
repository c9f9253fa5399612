"""Projecting out fixed effects. Arrays only.

D is the matrix of all the dummies and W that of the weights. A *cell* is a row, or several rows with
the same levels merged into one, and has a code for each factor.
"""

from betahat.absorb.absorber import Absorber
from betahat.absorb.dense_factor import LEVERAGE_LIMIT, Coordinates
from betahat.absorb.singletons import kept_cells

__all__ = ["LEVERAGE_LIMIT", "Absorber", "Coordinates", "kept_cells"]
