"""The search for directions of θ that one cluster alone identifies.

Such a direction d belongs to a combination v of the regressors and fixed effects that is zero outside the cluster
(see `hidden`). An estimate's weights on the rows are z = Qu, and what the cluster hides is the projection of z on
its v. That is no longer than the cluster's own rows of z: a cluster hides at most its share u'Aᵍu.

- If every effect is nested, v is a combination of q alone, so Aᵍd = d: the cluster has all of some estimate.
- Otherwise z is v less its effects, which spread it over other clusters. Any cluster with over a tenth of some
  estimate is a suspect.
- Smaller shares can add up, and over more than k clusters. Let m clusters form a ring, in which each shares one
  level with the next. One regressor is then identified by the whole ring and lost with any member: each has a
  share of 1 / m, and all is hidden. So all clusters are suspects where none is prominent and yet the scores vary
  too little along some direction, and where the rows are so few that the search costs nothing.
"""

from typing import Any, NamedTuple

import numpy as np

from betahat.estimate.passes import Passes
from betahat.estimate.solution import Solution
from betahat.inference.sandwich.cluster_scores import ClusterScores
from betahat.inference.sandwich.confinement import confined_directions
from betahat.inference.sandwich.hidden import MOST_HIDDEN, hidden_in_clusters
from betahat.inference.sandwich.leave_clusters_out import by_halving
from betahat.inference.sandwich.screening import is_cleared_by_sample
from betahat.linalg.arrays import Indices, Matrix
from betahat.linalg.products import matmul
from betahat.messages import Note
from betahat.sources.labels import Labels

_FEW_ROWS = 2_000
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
    suspects = _suspects(solution, groups)
    if not len(suspects) or is_cleared_by_sample(solution, passes, groups, suspects):
        return None
    directions, owners = confined_directions(solution, passes, groups) or by_halving(solution, passes, groups, suspects)
    real = np.square(directions).sum(axis=1) > _NEGLIGIBLE
    return (
        Lone(directions[real], Labels(owners[real].astype(np.int32), groups.levels), "^".join(groups.way))
        if real.any()
        else None
    )


def _suspects(solution: Solution, groups: ClusterScores) -> Indices:
    """Return those that carry one coefficient side by side, so that taking every other one sets them apart."""
    if not len(solution.kept):
        return np.arange(0)
    rows, meat = solution.system.moments.sample.used, matmul(groups.scores, groups.scores.T)
    least = least_suspect(all(groups.nested), rows, meat, len(groups.levels))
    if rows > _FEW_ROWS and groups.bounds.max() > MOST_HIDDEN:  # a prominent cluster makes scores faint too
        least = max(least, MOST_HIDDEN)
    suspects = np.flatnonzero(groups.bounds > least)
    if groups.shares is None or not len(suspects):
        return suspects
    return suspects[np.lexsort([-groups.bounds[suspects], groups.shares[suspects].argmax(axis=1)])]


def least_suspect(nested: Any, rows: Any, meat: Matrix, clusters: Any) -> Any:
    """Return the bound above which a cluster is a suspect, for one fit or a stack of them. `nested`: all effects are.

    Scores are faint if some direction shows under half of the least variance that chance gives any, (1 - √(k / G))².
    """
    k = meat.shape[-1]
    faint = (clusters > 2 * k) & np.logical_not(nested)
    if np.any(faint):
        faint = faint & (np.linalg.eigvalsh(meat)[..., 0] < (1 - np.sqrt(k / clusters)) ** 2 / 2)
    return np.where(nested, 0.999, np.where((rows <= _FEW_ROWS) | faint, 0.0, MOST_HIDDEN))
