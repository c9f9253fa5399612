"""Conley's covariance: errors that are correlated between places within some distance, at any dates."""

import numpy as np
import polars as pl

from betahat.errors import DataError, LimitError
from betahat.estimate.passes import Passes
from betahat.estimate.solution import Solution
from betahat.inference.sandwich.cluster_scores import FEW_EFFECTIVE
from betahat.inference.sandwich.clustered import repaired, sums_by
from betahat.inference.sandwich.estimators import Conley
from betahat.inference.sandwich.hidden import hidden_note, is_hidden, shares
from betahat.inference.sandwich.scores import Meat, ratio
from betahat.inference.sandwich.sphere import NearbyPairs
from betahat.linalg.arrays import Matrix, Vector
from betahat.messages import Note, listed, option
from betahat.sources.spelling import as_numbers

EARTH_RADIUS_KM = 6371.0088
MAX_PAIR_WORK = 10**12
"""The pairs of locations that are about within the cutoff, times 2k + 4 for k coefficients."""

_ONE_AREA = 0.5 + 1e-9  # a concentration over that of two equal areas, at which a 5% test already rejects a third


def conley(estimator: Conley, solution: Solution, passes: Passes) -> Meat:
    """Return the meat. Rows at one location all have one weight with any other row, so their scores are summed."""
    groups, alone, notes = sums_by(estimator.numbers, solution, passes, estimator.textbook)
    assert groups.shares is not None
    scores, (north, east) = groups.scores, groups.levels.columns()
    latitudes, longitudes = _degrees(estimator.lat, north, -90, 90), _degrees(estimator.lon, east, -180, 360)
    pairs = NearbyPairs.within(estimator.cutoff_km / EARTH_RADIUS_KM, latitudes, longitudes)
    if (work := pairs.candidates * (2 * len(scores) + 4)) > MAX_PAIR_WORK:
        raise LimitError(
            f"Conley errors for {len(north):,} locations and a cutoff of {estimator.cutoff_km:,g} km would take "
            f"{work:.1e} steps, which is past the limit of {MAX_PAIR_WORK:.0e}. Round the coordinates, so that "
            "nearby rows share a location, or use a smaller cutoff."
        )
    both, k = pairs.products(np.vstack([scores, groups.shares.T]), estimator.kernel == "bartlett"), len(scores)
    meat = both[:k, :k] * ratio(solution.nobs, solution.df_resid)
    if len(north) < 2 or (scores.any() and np.linalg.eigvalsh(meat)[-1] < 1e-12 * np.square(scores).sum()):
        raise DataError(
            f"A cutoff of {estimator.cutoff_km:,g} km takes in so many of the pairs of rows that, as with a single "
            "cluster, no variance is left. Use a smaller cutoff, or ",
            option("vcov", "HC1"),
            ".",
        )
    root, lost, repairs = repaired(solution, meat, "Conley")
    local, cautions = _few_areas(estimator, solution, both.diagonal()[k:], alone)
    hidden = [each for each in (alone, lost, local) if each is not None]
    description = (
        f"spatial (Conley, {estimator.kernel}, {estimator.cutoff_km:,g} km) by {estimator.lat} and {estimator.lon} "
        f"({len(north):,} locations)"
    )
    total = np.sum(hidden, axis=0) if hidden else None
    return Meat(description, solution.df_resid, root, total, notes + repairs + cautions, unrepaired=meat)


def _few_areas(
    estimator: Conley, solution: Solution, concentrations: Vector, alone: Matrix | None
) -> tuple[Matrix | None, tuple[Note, ...]]:
    """Return what is hidden where one area carries a coefficient, and notes on those that few areas carry.

    Let an estimate weigh the rows by a, with |a| = 1, and let K hold the pairs' weights. Its concentration is
    c = Σ Kᵢⱼ aᵢ² aⱼ², so 1 / c separate areas would carry it equally. The residuals are orthogonal to a, which
    alone takes the share c from the variance that the estimator expects under classical errors.
    """
    units = solution.unit_directions
    if alone is not None:
        concentrations = np.where(is_hidden(shares(alone, units)), 0.0, concentrations)
    hidden, notes, one = None, tuple[Note, ...](), concentrations > _ONE_AREA
    if one.any():
        hidden = units[one].T * concentrations[one] @ units[one]
        cause = "One area within the cutoff carries most of some estimate, and its residuals cannot show its error."
        notes = hidden_note(solution, hidden, cause, "Use a smaller cutoff if the errors allow it.", estimator.textbook)
    if len(few := np.flatnonzero((concentrations * FEW_EFFECTIVE > 1) & ~one)):
        each = listed([f"{solution.names[j]} ({1 / concentrations[j]:.1f})" for j in few])
        said = f"Few areas of the cutoff's size effectively carry {each}. Conley errors then tend to be too small."
        notes += (Note(said, topic="few_clusters", names=[solution.names[j] for j in few]),)
    return hidden, notes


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
