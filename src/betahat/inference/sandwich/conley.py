"""Conley's covariance: errors that are correlated between places within some distance, at any dates."""

import numpy as np
import polars as pl

from betahat.errors import DataError, LimitError
from betahat.estimate.passes import Passes
from betahat.estimate.solution import Solution
from betahat.inference.sandwich.clustered import _repaired, cluster_sums
from betahat.inference.sandwich.estimators import Conley
from betahat.inference.sandwich.scores import Meat, ratio
from betahat.inference.sandwich.sphere import NearbyPairs
from betahat.linalg.arrays import Vector
from betahat.messages import option
from betahat.sources.spelling import as_numbers

EARTH_RADIUS_KM = 6371.0088
MAX_PAIR_WORK = 10**12
"""The pairs of locations that are about within the cutoff, times four more than the coefficients."""


def conley(estimator: Conley, solution: Solution, passes: Passes) -> Meat:
    """Return the meat. Rows at one location all have one weight with any other row, so their scores are summed."""
    groups, _ = cluster_sums(solution, passes, estimator.labels)
    scores, (north, east) = groups.scores, groups.levels.columns()
    latitudes, longitudes = _degrees(estimator.lat, north, -90, 90), _degrees(estimator.lon, east, -180, 360)
    pairs = NearbyPairs.within(estimator.cutoff_km / EARTH_RADIUS_KM, latitudes, longitudes)
    if (work := pairs.candidates * (len(scores) + 4)) > MAX_PAIR_WORK:
        raise LimitError(
            f"Conley errors for {len(north):,} locations and a cutoff of {estimator.cutoff_km:,g} km would take "
            f"{work:.1e} steps, which is past the limit of {MAX_PAIR_WORK:.0e}. Round the coordinates, so that "
            "nearby rows share a location, or use a smaller cutoff."
        )
    meat = pairs.products(scores, estimator.kernel == "bartlett")
    if len(north) < 2 or (scores.any() and np.linalg.eigvalsh(meat)[-1] < 1e-12 * np.square(scores).sum()):
        raise DataError(
            f"A cutoff of {estimator.cutoff_km:,g} km takes in so many of the pairs of rows that, as with a single "
            "cluster, no variance is left. Use a smaller cutoff, or ",
            option("vcov", "HC1"),
            ".",
        )
    meat *= ratio(solution.nobs, solution.df_resid)
    root, notes = _repaired(meat)
    description = (
        f"spatial (Conley, {estimator.kernel}, {estimator.cutoff_km:,g} km) by {estimator.lat} and {estimator.lon} "
        f"({len(north):,} locations)"
    )
    return Meat(description, solution.df_resid, root, None, notes)


def _degrees(name: str, labels: pl.Series, least: int, most: int) -> Vector:
    numbers = as_numbers(labels) if labels.dtype == pl.String else labels
    if not numbers.dtype.is_numeric() or numbers.has_nulls():
        example = labels.filter(numbers.is_null())[0] if numbers.has_nulls() else labels[0]
        raise DataError(f"The coordinate {name!r} holds {example!r}, which is not a number. Give decimal degrees.")
    degrees = numbers.cast(pl.Float64).to_numpy()
    if len(outside := degrees[(degrees < least) | (degrees > most)]):
        raise DataError(
            f"The {'latitude' if most == 90 else 'longitude'} {name!r} holds {outside[0]:g}, which is not between "
            f"{least} and {most}. Give decimal degrees, with the latitude first and the longitude second."
        )
    return degrees
