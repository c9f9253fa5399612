"""Which cohorts are compared with which, and in which periods: the rules of the design."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from betahat.design.specification import MAX_COLUMNS
from betahat.errors import DataError, LimitError
from betahat.linalg.arrays import Mask
from betahat.messages import Note, counted, keyword, listed, option
from betahat.models.event_study.panel_units import Units
from betahat.models.event_study.timing import NEVER, Attendance, Timing


@dataclass(frozen=True, eq=False)
class Comparisons:
    """What is done with each pair of an `Attendance`. Those that are neither a cell nor a baseline are dropped."""

    is_cell: Mask
    """It has a coefficient."""
    is_baseline: Mask
    """It is a control's, or at a reference time."""
    controls: str
    """Who the controls are."""
    notes: tuple[Note, ...]


def check_variation(seen: Attendance, timing: Timing) -> None:
    """Refuse a sample in which no effects, whatever they are, would leave anything to compare."""
    if (seen.starts == NEVER).all():
        raise DataError(
            f"No unit is treated: in the rows used, {timing.cohort!r} is always missing, 0 or after the last "
            f"{timing.time}. It must hold the {timing.time} in which each unit was first treated."
        )
    if not np.ptp(seen.periods):
        raise DataError(f"The rows used are all of one {timing.time}, so there is no before and after to compare.")


def choose_comparisons(seen: Attendance, timing: Timing, units: Units, references: Sequence[int]) -> Comparisons:
    """Keep the periods in which a control is seen, and in those the treated cohorts that are seen at a reference."""
    starts, event_times, notes = seen.starts, seen.periods - seen.starts, []

    def of_cohorts(pairs: Mask) -> Mask:
        return np.isin(starts, starts[pairs])

    def members(pairs: Mask, noun: str) -> str:
        return counted(int(np.isin(units.starts, starts[pairs]).sum()), noun)

    def size(pairs: Mask) -> str:
        return f"{members(pairs, 'unit')} ({counted(int(seen.rows[pairs].sum()), 'row')})"

    def named(pairs: Mask) -> str:
        return f"{timing.cohort} = {listed([timing.cohort_name(each) for each in np.unique(starts[pairs])])}"

    always = ~of_cohorts(event_times < 0)
    if not (~always & (event_times >= 0)).any():
        raise DataError(
            f"No cohort is seen both before and after its treatment, so there is nothing to compare. "
            f"{timing.cohort!r} must hold the {timing.time} in which each unit was first treated."
        )
    if always.any():
        said = f"Dropped {size(always)} treated from the first period in which their cohort is seen: {named(always)}."
        notes.append(Note(said, topic="always_treated"))

    untreated = ~of_cohorts(event_times >= 0)
    is_control, controls = untreated, members(untreated, "untreated unit")
    if NEVER not in starts:
        last = starts == starts[~always].max()
        is_control, controls = untreated | (last & (event_times < 0)), f"{named(last)}, before its treatment"
        notes.append(Note(f"No unit is never treated, so the control is the last cohort: {controls}.", topic="control"))
        untreated = untreated | last
        if (always | untreated).all():
            raise DataError(
                f"All units are first treated in one period ({named(last)}), so there is nothing to compare them "
                "with: the treatment cannot be told from the effects of time. Add units that are treated later, or "
                "never, for which the cohort is left missing."
            )

    kept = ~always & np.isin(seen.periods, seen.periods[is_control]) & (is_control | ~untreated)
    if rows := int(seen.rows[~always & ~kept].sum()):
        notes.append(Note(f"Dropped {counted(rows, 'row')} of periods with no untreated control.", topic="no_control"))

    at_reference = kept & ~untreated & np.isin(event_times, references)
    unanchored = kept & ~untreated & ~of_cohorts(at_reference)
    is_cell = kept & ~untreated & ~unanchored & ~at_reference
    where = f"event time {' or '.join(map(str, references))}"
    if not (is_cell & (event_times >= 0)).any():
        raise DataError(
            f"No treated cohort is seen beside a control both after its treatment and at {where}, so there is nothing "
            f"to compare. One period is {timing.calendar} in {timing.time!r}. Check that, or choose another ",
            keyword("ref"),
            ".",
        )
    if unanchored.any():
        said = f"Dropped {size(unanchored)} whose cohort is not seen beside a control at {where}: {named(unanchored)}."
        notes.append(Note(said, " Another ", keyword("ref"), " may keep them.", topic="no_reference"))
    if (count := len(np.unique(np.c_[starts, event_times][is_cell], axis=0))) > MAX_COLUMNS:
        raise LimitError(
            f"The cohorts and event times make {count:,} cells, each with a coefficient, and the limit is "
            f"{MAX_COLUMNS:,}. Use longer periods, or fewer cohorts or periods with ",
            option("where"),
            ".",
        )
    return Comparisons(is_cell, is_control | at_reference, controls, tuple(notes))
