"""One model's results from the lane solver, and the two ways to them in groups: from sums, or from rows."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain
from typing import NamedTuple

import numpy as np

from betahat.design.sample import SampleCounts
from betahat.design.text import lookalikes
from betahat.errors import ConvergenceError, LimitError
from betahat.estimate.many.by_group import GroupSystems
from betahat.estimate.many.common_sample import COMMON
from betahat.estimate.many.dense_design import DenseDesign
from betahat.estimate.many.estimates import Stack, blank
from betahat.estimate.many.held_groups import GroupSample, GroupSolutions
from betahat.estimate.many.partition import Partition
from betahat.inference.sandwich.cluster_scores import FEW_EFFECTIVE
from betahat.inference.sandwich.clustered import alike_clusters, few_clusters_note
from betahat.inference.sandwich.estimators import Clustered, Estimator, Heteroskedastic
from betahat.inference.sandwich.in_groups import group_errors, with_hc_errors
from betahat.lanes.elimination import ESTIMATES, NOBS
from betahat.linalg.arrays import Indices, Mask, Matrix, Vector
from betahat.linalg.threads import in_parallel
from betahat.models.notes import dropped_rows, level_notes
from betahat.sources.base import Batch, Reader

# Both are rows times coefficients.
_STRETCH = 1 << 19  # that one thread takes at a time
_LARGEST = 40_000  # of a group. The single solver costs some 4 ms more for each, but far less for each value


class Remarks(NamedTuple):
    """What the notes of groups with effects or clusters are made from."""

    singletons: Vector
    effective_clusters: Matrix
    on_labels: Sequence[str]


@dataclass(frozen=True, eq=False)
class Lanes:
    """One model's results in every part. The `sample` is that of all the parts together."""

    stack: Stack
    sample: SampleCounts
    groups: GroupSystems | None = None
    remarks: Remarks | None = None

    @property
    def has_results(self) -> bool:
        """Whether the lanes did not leave every regression to the single solver."""
        return not len(self.stack.doubtful) or bool(np.delete(self.stack.table[NOBS], self.stack.doubtful).any())

    def notes(self) -> list[str]:
        """Return the notes on all the parts together."""
        on_labels = self.remarks.on_labels if self.remarks else ()
        common = self.stack.layout.specification.where == COMMON
        return [*dropped_rows(self.sample, common=common), *level_notes(self.stack.layout), *on_labels]

    def notes_by_part(self) -> Iterator[tuple[int, list[str]]]:
        """Yield the parts that have notes of their own, with those."""
        if self.remarks is None or self.stack.df is None:
            return
        (singletons, effective, _), terms = self.remarks, self.stack.terms
        remarkable = np.flatnonzero((singletons > 0) | (effective < FEW_EFFECTIVE).any(axis=0))
        for k in np.setdiff1d(remarkable, self.stack.doubtful).tolist():
            few = few_clusters_note(terms, effective[:, k], int(self.stack.df[0, k]) + 1, one_way=True)
            yield k, [*dropped_rows(SampleCounts(singletons=int(singletons[k]))), *few]


def from_sums(groups: GroupSystems, estimator: Estimator, reader: Reader) -> Lanes:
    """Solve plain least squares, with classical or HC errors."""
    stack = groups.solve()
    if isinstance(estimator, Heteroskedastic):
        stack = with_hc_errors(stack, groups, estimator, reader)
    return Lanes(stack, groups.sample, groups)


def from_rows(dense: DenseDesign, sample: SampleCounts, estimator: Estimator, partition: Partition) -> Lanes:
    """Solve a model with effects or clusters, a stretch of whole groups at a time."""
    k, count, frequency = len(dense.regressors), len(partition), dense.columns.frequency
    table, doubtful, effective = blank(k, count), np.ones(count, dtype=np.bool_), np.zeros((k, count))
    log_weights, within_r2, df, singletons = np.zeros((4, count))

    def solve(stretch: tuple[Indices, Indices, Callable[[], Batch]]) -> dict[object, Sequence[str]]:
        which, sizes, take = stretch
        if not (whole := _have_labels(batch := take(), sizes, estimator.labels)).all():
            which, batch, sizes = which[whole], batch[np.flatnonzero(whole.repeat(sizes))], sizes[whole]
        if not len(which):
            return {}
        used = GroupSample.of(dense, batch, sizes)
        if not len(used.groups.codes):
            return {}
        # What goes wrong leaves a group doubtful.
        with suppress(ConvergenceError, LimitError), np.errstate(all="ignore"):
            fits = GroupSolutions.of(dense, used)
            ratios, df[which], doubtful[which], effective[:, which] = group_errors(estimator, fits, frequency)
            table[:, which], singletons[which] = fits.table, used.singletons
            table[ESTIMATES + k :, which] *= ratios
            within_r2[which] = fits.within_r2 if used.effects else np.nan
            if used.weights is not None and not frequency:
                log_weights[which] = used.groups.totals(np.log(used.weights))
        return _alike_labels(dense, estimator, used)

    found = in_parallel(solve, partition.stretches(_STRETCH // k, _LARGEST // k))
    alike = {column: notes for each in found for column, notes in each.items() if notes}
    stack = Stack(dense.layout, dense.regressors, table, log_weights, np.zeros(k), (), np.flatnonzero(doubtful))
    stack = replace(stack, df=np.broadcast_to(df, (k, count)), within_r2=within_r2)
    return Lanes(stack, sample, None, Remarks(singletons, effective, list(chain(*alike.values()))))


def _have_labels(batch: Batch, sizes: Indices, names: Sequence[str]) -> Mask:
    """Say which groups have a cluster in every row. The lanes' sample does not ask, so the others stay doubtful."""
    whole = np.ones(len(sizes), dtype=np.bool_)
    for name in names:
        whole[np.searchsorted(np.cumsum(sizes), np.flatnonzero(batch.labels[name].codes < 0), side="right")] = False
    return whole


def _alike_labels(dense: DenseDesign, estimator: Estimator, used: GroupSample) -> dict[object, Sequence[str]]:
    """Return for each effect and way of clustering any note on labels that look alike."""
    found: dict[object, Sequence[str]] = {}
    for effect in dense.design.specification.formula.effects:
        found[effect] = tuple(lookalikes(effect.grouping, used.labels(effect.columns).used().levels))
    for way in estimator.ways if isinstance(estimator, Clustered) else ():
        found[way] = alike_clusters("^".join(way), used.labels(way).used().levels)
    return found
