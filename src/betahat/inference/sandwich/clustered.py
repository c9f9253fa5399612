"""CR1: errors that are correlated in any way within the clusters of one or more ways of clustering."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from betahat.design.text import lookalikes
from betahat.errors import DataError
from betahat.estimate.passes import Passes
from betahat.estimate.solution import Solution
from betahat.inference.sandwich.cluster_scores import FEW_EFFECTIVE, ClusterScores, cluster_scores
from betahat.inference.sandwich.estimators import Clustered
from betahat.inference.sandwich.hidden import is_hidden, shares
from betahat.inference.sandwich.scores import Meat, Way, gram, root_of_scores
from betahat.inference.sandwich.single_cluster import Lone, lone_clusters
from betahat.linalg.arrays import Matrix, Vector
from betahat.messages import Message, Note, counted, listed, option
from betahat.sources.labels import Levels

_ROUNDING = 1e-14  # of an eigenvalue, as a share of the largest


def cr1(estimator: Clustered, solutions: Sequence[Solution], passes: Passes) -> list[Meat]:
    """Return the meat of each solution of one system."""
    meats: list[Meat] = []
    searched: dict[bytes, list[Lone]] = {}
    for solution, (ways, overlap) in zip(solutions, cluster_scores(solutions, passes, estimator.ways), strict=True):
        if not meats:
            counts = {name: len(way.levels) for name, way in zip(estimator.clusters, ways, strict=True)}
            description, fewest = describe_clusters("CR1", counts), min(counts.values())
            alike = [note for name, way in zip(counts, ways, strict=True) for note in alike_clusters(name, way.levels)]
        if (basis := solution.basis.high.tobytes()) not in searched:
            searched[basis] = [lone for way in ways if (lone := lone_clusters(solution, passes, way))]
        hidden = [lone.hidden for lone in searched[basis]]
        notes: list[str] = [note for lone in searched[basis] for note in lone.notes(solution, estimator.textbook)]
        factor = float(cr1_factor(fewest, solution.nobs, _parameters(solution, ways)))
        if len(ways) == 1:
            meat, root = None, root_of_scores(ways[0].scores, factor)
        else:
            meat = factor * (np.sum([gram(way.scores).high for way in ways], axis=0) - overlap)
            root, lost, repairs = repaired(solution, meat, "multi-way")
            hidden, notes = hidden if lost is None else [*hidden, lost], [*notes, *repairs]
        total = np.sum(hidden, axis=0) if hidden else None
        notes += *alike, *_few_clusters(solution, ways, None if estimator.textbook else total)
        meats.append(Meat(description, fewest - 1, root, total, tuple(notes), unrepaired=meat))
    return meats


def sums_by(
    way: Way, solution: Solution, passes: Passes, textbook: bool
) -> tuple[ClusterScores, Matrix | None, tuple[Note, ...]]:
    """Return the scores by one grouping of the rows, what single groups hide, and a note on that."""
    groups = next(cluster_scores([solution], passes, [way], with_shares=True)).ways[0]
    lone = lone_clusters(solution, passes, groups) if len(groups.levels) > 1 else None
    return (groups, lone.hidden, lone.notes(solution, textbook)) if lone else (groups, None, ())


def describe_clusters(kind: str, counts: dict[str, int]) -> str:
    """Return the covariance's description, refusing a column with a single cluster."""
    for name, count in counts.items():
        if count < 2:
            raise DataError(
                f"Cannot cluster by {name!r}: all the rows used share one value, so there is only one cluster. "
                "Choose a column with several groups, or use ",
                option("vcov", "HC1"),
                ".",
            )
    return f"clustered ({kind}) by " + " and ".join(f"{name} ({count:,} clusters)" for name, count in counts.items())


def alike_clusters(name: str, levels: Levels) -> tuple[str, ...]:
    """Return a note if some labels differ only by case or padding."""
    return tuple(lookalikes(name, levels, "counted as different clusters"))


def positive_root(meat: Matrix) -> tuple[Matrix, Matrix]:
    """Return the square root of a meat without its negative eigenvalues, and their eigenvectors as columns."""
    values, vectors = np.linalg.eigh(meat)
    rounding = _ROUNDING * np.abs(values).max(initial=0.0)
    return (vectors[:, values > rounding] * np.sqrt(values[values > rounding])).T, vectors[:, values < -100 * rounding]


def repaired(solution: Solution, meat: Matrix, kind: str) -> tuple[Matrix, Matrix | None, tuple[Note, ...]]:
    """Return the `positive_root` of a meat, what that hides, and a note if it had negative eigenvalues.

    Their directions count as hidden only if they take all of some coefficient's variance.
    """
    root, negative = positive_root(meat)
    if not (count := negative.shape[1]):
        return root, None, ()
    said = (
        f"The {kind} covariance had {counted(count, 'negative eigenvalue')}, set to zero in coordinates "
        "that do not depend on the regressors' units."
    )
    lost = shares(negative @ negative.T, solution.unit_directions) > 1 - 1e-9
    if names := [solution.names[j] for j in np.flatnonzero(lost)]:
        said += (
            f" That leaves no variance for {listed(names)}, so no standard error is given. Choose another covariance."
        )
    return root, negative @ negative.T if names else None, (Note(said, topic="negative_eigenvalues", names=names),)


def cr1_factor(clusters: Any, nobs: Any, parameters: Any) -> Any:
    """Return the small-sample factor, for one fit or arrays of many. Without degrees of freedom any will do."""
    return clusters / (clusters - 1) * (nobs - 1) / np.maximum(nobs - parameters, 1)


def cr1_parameters(rank: Any, always: Any, levels: Sequence[Any], counted: Sequence[Any]) -> Any:
    """Count the parameters: those that `always` count, and the intercepts of the effects not nested in clusters."""
    return np.minimum(rank, always + sum((size - 1) * each for size, each in zip(levels, counted, strict=True)))


def _parameters(solution: Solution, ways: Sequence[ClusterScores]) -> int:
    absorbed = solution.system.absorbed
    counted = [has and not any(way.nested[f] for way in ways) for f, has in enumerate(absorbed.intercepts)]
    always = len(solution.kept) + absorbed.spans_constant + sum(absorbed.slope_counts)
    return int(cr1_parameters(solution.rank, always, absorbed.sizes, counted))


def effective_clusters(groups: ClusterScores) -> Vector:
    """Return 1 / Σ share² for each coefficient: so many equal clusters would estimate its variance as well."""
    if groups.shares is None:  # enough, by the bounds
        return np.full(len(groups.scores), groups.fewest_effective)
    return np.asarray(1 / np.einsum("gj,gj->j", groups.shares, groups.shares))


def _few_clusters(solution: Solution, ways: Sequence[ClusterScores], hidden: Matrix | None) -> tuple[Note, ...]:
    """Return a note on the coefficients that have an error, but one that few clusters carry."""
    counts = np.min([effective_clusters(way) for way in ways], axis=0)
    if hidden is not None:
        counts[is_hidden(shares(hidden, solution.unit_directions))] = np.inf
    total = min(len(way.levels) for way in ways)
    return few_clusters_note(solution.names, counts, total, len(ways) == 1) if solution.df_resid else ()


def few_clusters_note(names: Sequence[str], counts: Vector, total: int, one_way: bool) -> tuple[Note, ...]:
    """Return a note on the coefficients whose effective number of clusters is small, if there are any."""
    if not (few := np.flatnonzero(counts.round(1) < FEW_EFFECTIVE).tolist()):
        return ()
    each = [f"{counts[j]:.1f} for {names[j]}" for j in sorted(few, key=counts.round(1).__getitem__)]
    bootstrap = Message("fit.bootstrap", shell="--bootstrap")
    return (
        Note(
            f"Few clusters carry some estimates: of the {total:,}, in effect {listed(each)}. ",
            "CR1 errors then tend to be too small. Use ",
            Message(option("vcov", "CR2"), " or ", bootstrap) if one_way else bootstrap,
            ".",
            topic="few_clusters",
            names=[names[j] for j in few],
        ),
    )
