"""A saved model's absorbed effects: for other programs to read, and as an outline or in full for betahat."""

from typing import Any

import numpy as np
import polars as pl

from betahat.design.rows import Design
from betahat.estimate.absorbed import Absorbed
from betahat.estimate.absorption import absorber_of, variables_in
from betahat.estimate.moments import Moments
from betahat.estimate.outline import Outline, OutlinedEffects
from betahat.estimate.solution import Solution
from betahat.linalg.doubledouble import DoubleDouble, rounded
from betahat.models.effects import level_effects
from betahat.models.saving.values import check, read_array, read_pair, read_plain, write_array, write_pair
from betahat.sources.numbers import to_numbers
from betahat.sources.spelling import as_text


def readable_effects(solution: Solution) -> list[dict[str, Any]]:
    """Return each effect's labels as text, with its intercepts and slopes in the data's units."""
    return [
        {
            "labels": {
                name: _spelled(name, labels)
                for name, labels in zip(each.effect.columns, each.levels.columns(), strict=True)
            },
            "intercepts": None if each.intercepts is None else each.intercepts.tolist(),
            "slopes": {name: values.tolist() for name, values in each.slopes.items()},
        }
        for each in (level_effects(solution) if solution.system.absorbed.levels else ())
    ]


def _spelled(name: str, labels: pl.Series) -> list[str]:
    if labels.dtype == pl.Duration:
        labels = pl.Series(rounded(to_numbers(name, labels, "duration")))
    return as_text(labels).to_list()


def write_absorbed(solution: Solution, sums: bool) -> dict[str, Any]:
    """Return the effects of every column if the `sums` are kept, and otherwise the outline."""
    system = solution.system
    if sums:
        return {"within": write_pair(system.within), "effects": list(map(write_pair, system.absorbed.shares))}
    outline = Outline.of(solution)
    stored = {
        "weights": write_pair(outline.weights),
        "columns": outline.columns.tolist(),
        "effects": list(map(write_pair, outline.effects)),
        "rank": outline.rank,
        "rank_is_exact": True,
        "noise": write_array(outline.noise),
        **{
            name: list(map(write_array, getattr(outline, name))) for name in ("estimated", "components", "null_vectors")
        },
    }
    return {"within": write_pair(system.within), "outline": stored}


def read_absorbed(stored: Any, design: Design, moments: Moments, width: int) -> tuple[DoubleDouble, Absorbed]:
    """Return the cross-products of `width` columns less their effects, and the effects."""
    assert design.effects
    within, variables = read_pair(stored["within"], (width, width)), variables_in(design)
    sizes = [len(levels) for levels, own in zip(design.effects, variables, strict=True) for _ in range(own.width)]
    if "outline" in stored:
        return within, OutlinedEffects(
            _read_outline(stored["outline"], design, sizes, width), design.effects, variables
        )
    absorber = absorber_of(design, moments)
    check(absorber.batches or len(variables) == 1, "the cells are missing")
    for batch in absorber.batches:
        for codes, size in zip(batch.dummies.codes, absorber.sizes, strict=True):
            check(np.array_equal(np.unique(codes), np.arange(size)), "the cells do not match the levels")
    shares = [read_pair(each, (size, width)) for each, size in zip(stored["effects"], sizes, strict=True)]
    return within, Absorbed(absorber, design.effects, shares)


def rank_notes(stored: Any) -> tuple[str, ...]:
    """Return the note of an outline whose rank is only a bound, which the format allows."""
    if not stored or "outline" not in stored or read_plain(bool, stored["outline"]["rank_is_exact"]):
        return ()
    return ("Some fixed effects may be redundant but are counted, so df_resid may be too low. Fit the model again.",)


def _read_outline(stored: Any, design: Design, sizes: list[int], width: int) -> Outline:
    def tables(name: str, lengths: list[int], dtype: str, *more: int) -> list[Any]:
        return [read_array(each, (size, *more), dtype) for each, size in zip(stored[name], lengths, strict=True)]

    columns, levels = np.array(read_plain(tuple[int, ...], stored["columns"])), list(map(len, design.effects or ()))
    check(((columns >= 0) & (columns < width)).all(), "an unknown column")
    components = tables("components", levels, "<i4")
    check(all(0 <= each.min() <= each.max() < sum(levels) for each in components), "a component is out of range")
    return Outline(
        read_pair(stored["weights"], (len(columns), width)),
        columns,
        [read_pair(each, (size, len(columns))) for each, size in zip(stored["effects"], sizes, strict=True)],
        read_plain(int, stored["rank"]),
        tables(
            "estimated", [n for n, own in zip(levels, variables_in(design), strict=True) for _ in own.slopes], "|b1"
        ),
        read_array(stored["noise"], (width,)),
        components,
        tables("null_vectors", sizes, "<f8", stored["null_vectors"][0]["shape"][1]),
    )
