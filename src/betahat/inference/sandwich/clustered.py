"""CR1: errors that are correlated in any way within the clusters of one or more columns."""

from collections.abc import Sequence
from functools import partial
from itertools import combinations

import numpy as np

from betahat.design.text import lookalikes
from betahat.errors import DataError
from betahat.estimate.passes import Passes
from betahat.estimate.scoring import Chunk
from betahat.estimate.solution import Solution
from betahat.inference.sandwich.cluster_scores import ClusterScores, ScoreRuns
from betahat.inference.sandwich.nesting import Nesting, nestings
from betahat.inference.sandwich.scores import Meat, Scores, complete_labels, gram, ratio, square_root
from betahat.inference.sandwich.single_cluster import confined, unseen_clusters
from betahat.linalg.arrays import Matrix
from betahat.linalg.doubledouble import DoubleDouble
from betahat.sources.base import Sums
from betahat.sources.labels import Levels, combine

FEW_CLUSTERS = 50
_ROUNDING = 1e-14  # of an eigenvalue, as a share of the largest

Nestings = Sequence[Sequence[Nesting]]


def cluster_sums(solution: Solution, passes: Passes, names: Sequence[str]) -> tuple[ClusterScores, Nestings]:
    """Return the scores' sums by the columns together, and for each column the nesting of each fixed effect."""
    effects = solution.system.layout.specification.formula.fixed_effects
    scores = Scores.of(solution, summed_in_levels=all(set(names) <= set(parts) for parts in effects))
    tally, nested = passes.reduce(partial(_cluster_sums, scores, effects, names))
    return tally.total(), nested


def _cluster_sums(scores: Scores, effects: Sequence[Sequence[str]], names: Sequence[str], chunk: Chunk) -> Sums:
    clusters = {name: complete_labels(chunk, name) for name in names}
    return Sums((ScoreRuns.of(scores, chunk, combine(list(clusters.values()))), nestings(effects, chunk, clusters)))


def describe_clusters(kind: str, counts: dict[str, int]) -> str:
    """Return the covariance's description, refusing a column with a single cluster."""
    for name, count in counts.items():
        if count < 2:
            raise DataError(
                f"Cannot cluster by {name!r}: all the rows used share one value, so there is only one cluster. "
                "Choose a column with several groups, or use vcov='HC1'."
            )
    return f"clustered ({kind}) by " + " and ".join(f"{name} ({count:,} clusters)" for name, count in counts.items())


def alike_clusters(name: str, levels: Levels) -> tuple[str, ...]:
    return tuple(lookalikes(name, levels, "counted as different clusters"))


def clustered(names: Sequence[str], solution: Solution, passes: Passes) -> Meat:
    cells, nested = cluster_sums(solution, passes, names)
    ways = {name: cells.coarsened([k]) for k, name in enumerate(names)}
    counts = {name: len(groups.levels) for name, groups in ways.items()}
    description, fewest = describe_clusters("CR1", counts), min(counts.values())
    n, parameters = solution.nobs, _parameters(solution, nested)
    factor = fewest / (fewest - 1) * ratio(n - 1, n - parameters)
    blind, notes = unseen_clusters(
        [
            (name, confined(solution, passes, name, groups, each))
            for (name, groups), each in zip(ways.items(), nested, strict=True)
        ]
    )
    if len(names) == 1:
        root = square_root(gram(cells.scores), factor)
    else:
        root, repairs = _repaired(factor * _inclusion_exclusion(cells, len(names)))
        notes += repairs
    notes += tuple(note for name, groups in ways.items() for note in alike_clusters(name, groups.levels))
    if fewest < FEW_CLUSTERS:
        remedy = " Consider vcov='CR2'." if len(names) == 1 and solution.instruments is None else ""
        notes += (f"With only {fewest} clusters, CR1 errors tend to be too small.{remedy}",)
    return Meat(description, fewest - 1, root, blind, notes)


def _parameters(solution: Solution, nested: Nestings) -> int:
    """Count the parameters, without the fixed effects that are nested in clusters."""
    if not (absorbed := solution.system.absorbed):
        return solution.rank
    free = sum(size - 1 for f, size in enumerate(absorbed.sizes) if not any(column[f].holds for column in nested))
    return min(solution.rank, len(solution.kept) + 1 + free)


def _inclusion_exclusion(cells: ClusterScores, ways: int) -> Matrix:
    """Return Σ s s' over the pairs of rows that share a cluster in any column, counting each pair once."""
    total = DoubleDouble.of(0.0)
    for size in range(1, ways + 1):
        for columns in combinations(range(ways), size):
            total = total + gram(cells.coarsened(columns).scores) * (-1.0) ** (size + 1)
    return total.high


def _repaired(meat: Matrix) -> tuple[Matrix, tuple[str, ...]]:
    """Return the square root of a matrix without its negative eigenvalues, and a note if it had any."""
    values, vectors = np.linalg.eigh(meat)
    rounding = _ROUNDING * np.abs(values).max(initial=0.0)
    root = (vectors[:, values > rounding] * np.sqrt(values[values > rounding])).T
    if not (count := int(np.count_nonzero(values < -100 * rounding))):
        return root, ()
    return root, (
        f"The multi-way covariance had {count} negative eigenvalue{'s' * (count > 1)}, set to zero in coordinates "
        "that do not depend on the regressors' units.",
    )
