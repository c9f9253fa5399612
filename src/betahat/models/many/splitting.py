"""Splitting the rows into groups or windows, and giving the lane solver the models that suit it."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from betahat.design.rows import Design
from betahat.design.specification import Specification
from betahat.design.text import lookalikes
from betahat.errors import DataError, LimitError
from betahat.estimate.many.by_group import GroupSystems, sum_groups
from betahat.estimate.many.by_window import WindowSystems
from betahat.estimate.many.common_sample import COMMON
from betahat.estimate.many.dense_design import MAX_TERMS, DenseDesign, suits_lanes
from betahat.estimate.many.partition import Partition, count_groups
from betahat.estimate.many.parts import Parts, Whole
from betahat.estimate.many.spans import Window
from betahat.estimate.many.windows import MAX_SINGLE_ROWS, MAX_SINGLES, Windows
from betahat.inference.sandwich.estimators import Classical, Estimator, Heteroskedastic
from betahat.inference.sandwich.in_groups import suits_groups
from betahat.messages import Note
from betahat.models.many.lanes import Lanes, from_rows, from_sums
from betahat.models.notes import dropped_rows
from betahat.models.problem import Problem
from betahat.sources.base import Reader, Request, Retyped, Source


class Split(NamedTuple):
    """The parts of a problem, and what the lanes made of them."""

    parts: Parts
    lanes: dict[int, Lanes]
    """By model."""
    left: dict[int, list[int]]
    """Each part's models that are left for the single solver."""
    notes: tuple[str, ...] = ()


def split(problem: Problem, models: Sequence[Specification], source: Source) -> Split:
    """Split the rows, and solve all that the lanes can."""
    if not problem.by and not problem.window:
        return Split(Whole(source), {}, {0: list(range(len(models)))})
    request = Request.union([model.request for model in models])
    if problem.window:
        return _in_windows(problem.window, problem.estimator, models, source, request)
    return _in_groups(problem.by, problem.estimator, models, source, request)


def _keyed(model: Specification, keys: tuple[str, ...], source: Source) -> Specification:
    """Return a model for all the parts at once, whose rows need the keys."""
    return replace(model, keys=keys, kinds={**model.kinds, **source.kinds(keys)})


def _only_keys(model: Specification) -> Design:
    return Design(replace(model, formula=replace(model.formula, effects=()), weights=None, only=frozenset()))


def _left(parts: Sequence[int], models: int, lanes: dict[int, Lanes], doubtful: bool = True) -> dict[int, list[int]]:
    left: dict[int, list[int]] = {}
    for m in range(models):
        for k in lanes[m].stack.doubtful.tolist() * doubtful if m in lanes else parts:
            left.setdefault(k, []).append(m)
    return dict(sorted(left.items()))


def _in_groups(
    by: tuple[str, ...], estimator: Estimator, models: Sequence[Specification], source: Source, request: Request
) -> Split:
    partition, lanes, notes = None, {}, list[str]()
    for m, model in enumerate(_keyed(each, by, source) for each in models):
        streams = not model.formula.effects and isinstance(estimator, Classical | Heteroskedastic)
        if not suits_lanes(model) or not (streams or suits_groups(estimator)):
            continue
        reader = source.open(model.request)
        if not (found := _first_pass(model, reader, streams)):
            continue
        dense, sample, sizes, *sums = found
        partition = partition or Partition(source, by, sizes, request)
        if streams:
            systems = GroupSystems(dense, partition.levels, sample, sums[0].among(partition.levels))
            lanes[m] = from_sums(systems, estimator, reader)
        else:
            lanes[m] = from_rows(dense, sample, estimator, partition)
    if partition is None:
        design = _only_keys(_keyed(models[0], by, source))
        sample, sizes = source.open(design.specification.request).reduce(partial(count_groups, design))
        sample.require_rows(None)
        partition = Partition(source, by, sizes, request)
        notes += dropped_rows(sample, common=models[0].where == COMMON)
    for name, labels in zip(by, partition.levels.by_column(), strict=True):
        notes += lookalikes(name, labels.levels, "fitted as different groups")
    return Split(partition, lanes, _left(range(len(partition)), len(models), lanes), tuple(notes))


def _first_pass(model: Specification, reader: Reader, with_sums: bool) -> tuple[Any, ...] | None:
    """Return the dense design, the sample, the groups' sizes and any sums, or None if the lanes cannot take it."""
    try:
        if (dense := DenseDesign.of(model, reader)) is None or not (with_sums or len(dense.regressors)):
            return None
        sample, *rest = reader.reduce(partial(sum_groups, dense) if with_sums else partial(count_groups, dense.design))
        sample.require_rows(model.weights)
    except Retyped:
        raise
    except DataError:  # the single solver will tell which groups are at fault
        return None
    return dense, sample, *rest


def _in_windows(
    window: Window, estimator: Estimator, models: Sequence[Specification], source: Source, request: Request
) -> Split:
    design = _only_keys(_keyed(models[0], window.keys, source))
    windows, lanes = Windows(source, window, design, request, sum(len(each.dense.products) for each in models)), {}
    for m, model in enumerate(models):
        if estimator.kind == "iid" and (systems := window_systems(model, windows)):
            lanes[m] = Lanes(systems.solve(), systems.rows.sample)
    notes = [*(() if lanes else dropped_rows(design.rows(windows.batch).sample)), *windows.notes()]
    wanted = windows.wanted() if len(lanes) < len(models) else np.zeros(0, dtype=np.int64)
    limit = f"the limit is {MAX_SINGLES:,} such windows with {MAX_SINGLE_ROWS:,} rows in all"
    if not windows.can_afford(wanted, len(models) - len(lanes)):
        raise LimitError(
            "With effects, instruments, robust errors, transforms that learn from the rows or over "
            f"{MAX_TERMS} coefficients, each of the {len(wanted):,} windows is fitted alone, and {limit}. "
            "Fit some units or periods at a time."
        )
    left = _left(wanted.tolist(), len(models), lanes)
    if not windows.can_afford(list(left)):
        cause = "nearly perfect, nearly singular or in extreme units, so they must be fitted alone"
        notes.append(Note(f"No results for {len(left):,} windows: they are {cause}, and {limit}.", topic="not_fitted"))
        left = _left(wanted.tolist(), len(models), lanes, doubtful=False)
    return Split(windows, lanes, left, tuple(notes))


def window_systems(model: Specification, windows: Windows) -> WindowSystems | None:
    """Return a model's windows for the lanes, if it suits them."""
    model = _keyed(model, windows.window.keys, windows.source)
    dense = DenseDesign.of(model, windows.held) if suits_lanes(model) and not model.formula.effects else None
    if dense:
        windows.check_size(len(dense.order))
    return WindowSystems.of(dense, windows) if dense else None
