"""Projecting out fixed effects. Arrays only.

D is the matrix of all the dummies and W that of the weights. A *cell* is a row of D, or several equal rows merged
into one. A *set* of dummies has a column for each level of an effect: its intercepts, or one of its slopes.
"""

from betahat.absorb.absorber import Absorber
from betahat.absorb.dense_factor import LEVERAGE_LIMIT, Coordinates

__all__ = ["LEVERAGE_LIMIT", "Absorber", "Coordinates"]
