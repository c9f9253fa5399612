"""The search for directions of θ that one cluster alone identifies.

Such a direction d belongs to a combination v of the regressors and fixed effects that is zero outside the cluster
(see `hidden`). An estimate's weights on the rows are z = Qu, and what the cluster hides is the projection of z on
its v. That is no longer than the cluster's own rows of z: a cluster hides at most its share u'Aᵍu.

- If every effect is nested, v is a combination of q alone, so Aᵍd = d: the cluster has all of some estimate.
- Otherwise z is v less its effects, which spread it over other clusters, and no share is too small to matter. Let m
  clusters form a ring, in which each shares one level with the next. One regressor is then identified by the whole
  ring and lost with any member: each has a share of 1 / m, and all is hidden. So every cluster is a suspect.
"""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from betahat.estimate.passes import Passes
from betahat.estimate.scoring import Chunk
from betahat.estimate.solution import Solution
from betahat.inference.sandwich.cluster_scores import ClusterScores
from betahat.inference.sandwich.confinement import confined_directions
from betahat.inference.sandwich.hidden import hidden_in_clusters
from betahat.inference.sandwich.leave_clusters_out import by_halving, first_sets, is_alone
from betahat.inference.sandwich.scores import Way, cluster_labels
from betahat.inference.sandwich.screening import Sample, Sampler, Screen
from betahat.linalg.arrays import Indices, Mask, Matrix, Vector
from betahat.messages import Note
from betahat.sources.base import Sums
from betahat.sources.labels import Labels

_LARGER = 12  # times the first sample
_NEGLIGIBLE = 1e-12


class Lone(NamedTuple):
    """The directions that single clusters identify, as rows, and the cluster of each."""

    directions: Matrix
    owners: Labels
    name: str

    @property
    def hidden(self) -> Matrix:
        """B = Σ d d'."""
        return self.directions.T @ self.directions

    def notes(self, solution: Solution, textbook: bool) -> tuple[Note, ...]:
        """Return a note on the errors that are missing, if any are."""
        return hidden_in_clusters(solution, self.directions, self.owners, self.name, textbook)


def lone_clusters(solution: Solution, passes: Passes, groups: ClusterScores) -> Lone | None:
    """Return what single clusters hide, which depends on the regressors alone, or None if it is nothing."""
    if not len(solution.kept):
        return None
    suspects = np.flatnonzero(is_suspect(groups.bounds, all(groups.nested)))
    screen = None
    if len(suspects) and groups.sample:
        sample, way = groups.sample
        suspects = _not_cleared(screen := sample.screen(solution, way), groups, suspects)
    if not (screen and is_alone(groups, suspects).all()) and len(suspects):
        screen = _larger_screen(solution, passes, groups) or screen
        suspects = _not_cleared(screen, groups, suspects) if screen else suspects
    if not len(suspects):
        return None
    found = confined_directions(solution, passes, groups)
    directions, owners = found or by_halving(solution, passes, groups, suspects, screen)
    real = np.square(directions).sum(axis=1) > _NEGLIGIBLE
    return (
        Lone(directions[real], Labels(owners[real].astype(np.int32), groups.levels), "^".join(groups.way))
        if real.any()
        else None
    )


def is_suspect(bounds: Vector, nested: Any) -> Mask:
    """Say which clusters may be lone, given bounds on their shares and whether all effects are nested in them."""
    return np.asarray((bounds > 0.999) | np.logical_not(nested))


def _not_cleared(screen: Screen, groups: ClusterScores, suspects: Indices) -> Indices:
    """Leave out each of the `first_sets` of a sample's suspects. If any is cleared, so are those not in the sample."""
    present = np.bincount(screen.clusters, minlength=len(groups.levels)) > 0
    sets = first_sets(groups, np.sort(suspects[present[suspects]]), int(present.sum())) or [suspects[:0]]
    doubted = [each for each in sets if not screen.identifies(each)]
    return suspects if len(doubted) == len(sets) else np.concatenate([suspects[:0], *doubted])


def _larger_screen(solution: Solution, passes: Passes, groups: ClusterScores) -> Screen | None:
    """It has all of any cluster with most of an estimate, which the first sample may have had no row to identify."""
    whole = groups.levels, is_alone(groups, np.arange(len(groups.levels)))
    scales = [_LARGER, 1] if groups.sample else [1]
    samplers = (Sampler.of(solution.system, len(solution.kept), each, whole) for each in scales)
    if not (sampler := next(filter(None, samplers), None)):
        return None
    found = passes.reduce(partial(_sampled, sampler, groups.way))
    return Sample(solution.system, found, [groups.levels]).screen(solution, 0)


def _sampled(sampler: Sampler, way: Way, chunk: Chunk) -> Sums:
    return sampler(chunk, [cluster_labels(chunk, way)])
