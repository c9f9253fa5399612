"""When a robust error is missing: too much of the estimate's variance lies where the residuals cannot show it.

The residuals are orthogonal to any combination of the model's columns that is zero outside one row or cluster.
Let v be such a combination of length one, and d its coordinates in q. An estimate u·θ, with |u| = 1, takes
(u·d) v'ε from the errors along v, which is (u·d)² of its classical variance and is in no residual. The
combinations of different clusters are orthogonal, so the hidden share is u'Bu with B = Σ d d'.

With a share of a tenth an error is 5% too small, and a test at the 5% level rejects 6.3% of the time.
"""

from typing import Any

import numpy as np

from betahat.estimate.solution import Solution
from betahat.linalg.arrays import Matrix, Vector
from betahat.messages import TEXTBOOK, Note, listed
from betahat.sources.labels import Labels

MOST_HIDDEN = 0.1
"""The share of an estimate's classical variance that may be hidden before its error is missing."""


def is_hidden(share: Any) -> Any:
    """Say for each hidden share whether the error is missing. Exactly a tenth is not, however it was rounded."""
    return share > MOST_HIDDEN * (1 + 1e-9)


def shares(hidden: Matrix, units: Matrix) -> Vector:
    """Return u'Bu for each row u."""
    return np.asarray(((units @ hidden) * units).sum(axis=1))


def hidden_note(solution: Solution, hidden: Matrix, cause: str, remedy: str, textbook: bool) -> tuple[Note, ...]:
    """Return a note on the coefficients of which too much is hidden, if any. `cause` and `remedy` are sentences."""
    affected = is_hidden(shares(hidden, solution.unit_directions))
    if not (names := [solution.names[j] for j in np.flatnonzero(affected)]):
        return ()
    subject = f"error of {listed(names)} is" if len(names) == 1 else f"errors of {listed(names)} are"
    state = "too small" if textbook else "missing"
    said = f"{cause} The standard {subject} {state}, as over a tenth of the variance is hidden there. "
    other = (
        () if textbook else (" To reproduce the textbook number, which leaves that variance out, use ", TEXTBOOK, ".")
    )
    return (Note(said, remedy, *other, topic="hidden_variance", names=names),)


def hidden_in_clusters(
    solution: Solution, directions: Matrix, owners: Labels, name: str, textbook: bool
) -> tuple[Note, ...]:
    """As `hidden_note`, given the directions d as rows and the cluster of each in the column `name`."""
    parts = np.square(directions @ solution.unit_directions.T)
    blame = np.bincount(owners.codes, parts[:, is_hidden(parts.sum(axis=0))].sum(axis=1))
    guilty = np.argsort(-blame.round(9), kind="stable")[: np.count_nonzero(blame > 1e-9)]
    labels = ["^".join(map(str, row)) for row in zip(*owners.levels.take(guilty).shown(), strict=True)]
    subject = f"cluster {name} = {listed(labels)} alone identifies"
    subject = subject if len(labels) == 1 else f"clusters {name} = {listed(labels)} each alone identify"
    return hidden_note(
        solution,
        directions.T @ directions,
        f"The {subject} part of the model, and a cluster's residuals cannot show the error in that part.",
        "Pool such terms over several clusters, or cluster more finely if the errors allow it.",
        textbook,
    )
