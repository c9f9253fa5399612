"""Robust errors in many groups at once, by the rules of one fit. A group that may hide some variance is doubted."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from betahat.estimate.many.by_group import GroupSystems
from betahat.estimate.many.estimates import Stack
from betahat.estimate.many.held_groups import GroupSample, GroupSolutions
from betahat.estimate.many.within import Grouped, GroupEffects
from betahat.inference.leverage import leverages
from betahat.inference.sandwich.clustered import cr1_factor, cr1_parameters
from betahat.inference.sandwich.estimators import Classical, Clustered, Estimator, Heteroskedastic
from betahat.inference.sandwich.heteroskedastic import may_be_alone, multipliers
from betahat.inference.sandwich.single_cluster import is_suspect
from betahat.lanes.elimination import ESTIMATES, NOBS, RANK, RESIDUAL_LENGTH
from betahat.linalg.arrays import Codes, Mask, Matrix, Vector
from betahat.linalg.group_sums import group_sums
from betahat.linalg.numbering import translated
from betahat.sources.base import Reader

# Each is far on the safe side of where one fit would have something to say.
_MARGIN = 10  # by which a residual must be larger than one that counts as none
_REGULAR = 1e-8  # a meat's least eigenvalue, as a share of its greatest
_IDENTIFIED = 1e-4  # the least eigenvalue of q'q on half of the clusters; on all it is 1

_SAMPLED = 200  # rows of a group that are tried first


class GroupErrors(NamedTuple):
    """Arrays have a column for each group, and some a row for each coefficient."""

    ratios: Matrix
    """Each error over the classical one."""
    df: Vector
    doubtful: Mask
    effective: Matrix
    """The effective number of clusters, which is infinite where the errors are not clustered."""


def with_hc_errors(stack: Stack, groups: GroupSystems, estimator: Heteroskedastic, reader: Reader) -> Stack:
    """Replace the classical errors of groups that were solved from their sums, by one more pass."""
    table, rule = stack.table, partial(_multipliers_or_nan, groups.dense.columns.frequency, estimator.power)
    found = groups.influences(rule, reader)
    errors, df = table[ESTIMATES + len(stack.columns) :], np.maximum(table[NOBS] - table[RANK], 0)
    found *= np.sqrt(estimator.factor(table[NOBS], df)) * (table[RESIDUAL_LENGTH] > 0)
    alone = np.flatnonzero((np.isnan(found) & ~np.isnan(errors)).any(axis=0))
    errors[:] = np.where(np.isnan(errors), np.nan, found)
    return replace(stack, doubtful=np.union1d(stack.doubtful, alone))


def _multipliers_or_nan(frequency: bool, power: float, e: Vector, squares: Vector, weights: Vector | None) -> Vector:
    """A row of leverage one spoils its group's sums, and so leaves the group to the single solver."""
    leverage = leverages(squares, weights, frequency)
    return np.where(leverage == 1, np.nan, multipliers(e, weights, frequency, leverage, power))


def suits_groups(estimator: Estimator) -> bool:
    """Say whether `group_errors` can give this covariance."""
    return estimator.kind in ("iid", "HC0", "HC1", "CR1") and len(estimator.clusters) < 2


def group_errors(estimator: Estimator, fits: GroupSolutions, frequency: bool) -> GroupErrors:
    """Return the errors of each group's regression."""
    if isinstance(estimator, Clustered):
        return _clustered(fits, fits.sample.labels(estimator.ways[0]).codes)
    ones = np.ones((fits.terms, len(fits.doubtful)))
    if isinstance(estimator, Classical):
        return GroupErrors(ones, fits.df_resid, fits.doubtful, ones * np.inf)
    assert isinstance(estimator, Heteroskedastic)
    groups, weights, (q, e) = fits.sample.groups, fits.sample.weights, fits.coordinates()
    scores = _along(groups, fits.directions(), q) * multipliers(e, weights, frequency)
    ratios = np.sqrt(estimator.factor(fits.table[NOBS], fits.df_resid) * groups.totals(scores * scores))
    alone = groups.any(may_be_alone(e / _MARGIN, weights, frequency))
    return GroupErrors(ratios, fits.df_resid, fits.doubtful | alone, ones * np.inf)


def _clustered(fits: GroupSolutions, labels: Codes) -> GroupErrors:
    sample, k, directions, (q, e) = fits.sample, fits.terms, fits.directions(), fits.coordinates()
    codes, clusters = sample.groups.crossed(labels)
    by_row = [*(q * e), *np.square(_along(sample.groups, directions, q)), np.einsum("jr,jr->r", q, q)]
    sums = group_sums(codes, len(clusters.codes), by_row, sample.weights).high.T
    scores, shares, leverage = sums[:k], sums[k:-1], sums[-1]

    effects = list(zip(sample.effects.codes, sample.effects.levels, strict=True)) if sample.effects else []
    crossing = [sample.groups.any(_strays(own, len(levels.codes), codes)) for own, levels in effects]
    parameters = cr1_parameters(fits.table[RANK], k + bool(effects), [each.sizes for _, each in effects], crossing)
    factor = cr1_factor(clusters.sizes, fits.table[NOBS], parameters)
    ratios = np.sqrt(factor * clusters.totals(np.square(_along(clusters, directions, scores))))

    meats = clusters.grams(scores)
    values = np.linalg.eigvalsh(meats)
    doubtful = fits.doubtful | (clusters.sizes <= k) | (values[:, 0] <= _REGULAR * np.maximum(values[:, -1], 1))
    nested = ~np.any([np.zeros_like(doubtful), *crossing], axis=0)
    suspect = clusters.any(is_suspect(leverage, clusters.spread(nested))) & ~doubtful
    for rows in _few_rows(sample, k), True:
        if suspect.any():
            halves = (sample.groups.spread(suspect) & rows & (codes % 2 == half) for half in range(2))
            suspect &= ~np.all([_identifies(sample, q, each) for each in halves], axis=0)
    doubtful |= suspect
    return GroupErrors(ratios, clusters.sizes.astype(float) - 1, doubtful, 1 / clusters.totals(shares * shares))


def _along(members: Grouped, directions: Matrix, vectors: Matrix) -> Matrix:
    """Return u'v for each coefficient's direction u in a member's group. The directions are triangular."""
    return np.array([np.einsum("jr,jr->r", members.spread(u[j:]), vectors[j:]) for j, u in enumerate(directions)])


def _strays(levels: Codes, count: int, clusters: Codes) -> Mask:
    """Say which rows are in another cluster than one row of their level. A nested effect has none."""
    owners = np.empty(count, dtype=np.int32)
    owners[levels] = clusters
    return np.asarray(translated(levels, owners) != clusters)


def _few_rows(sample: GroupSample, terms: int) -> Mask:
    """Keep to each effect's first levels in a group, so that the few rows left still have much to compare."""
    rows = np.ones(len(sample.groups.codes), dtype=np.bool_)
    if effects := sample.effects:
        share = np.minimum(1, (_SAMPLED + 20 * terms) / np.maximum(sample.groups.sizes, 1)) ** (1 / len(effects.codes))
        for codes, levels in zip(effects.codes, effects.levels, strict=True):
            ends = np.cumsum(levels.sizes) - np.floor((1 - share) * levels.sizes)
            rows &= (np.arange(len(levels.codes)) < levels.spread(ends)).take(codes)
    return rows


def _identifies(sample: GroupSample, q: Matrix, rows: Mask) -> Mask:
    """Say in which groups q has full rank beside the effects on some rows. No cluster outside those is then lone."""
    groups, weights, q = (
        sample.groups[rows],
        None if sample.weights is None else sample.weights[rows],
        q.compress(rows, 1),
    )
    if sample.effects:
        effects = GroupEffects(groups, [codes[rows] for codes in sample.effects.codes], weights)
        q = np.array([each.high for each in effects.within(list(q))])
    return np.asarray(
        np.linalg.eigvalsh(groups.grams(q if weights is None else q * np.sqrt(weights)))[:, 0] > _IDENTIFIED
    )
