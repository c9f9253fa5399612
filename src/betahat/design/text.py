"""Checks on text that stands as a regressor: is it really labels, and are they typed consistently?"""

from collections.abc import Iterator

import numpy as np
import polars as pl

from betahat.design.specification import Specification
from betahat.formula import Name
from betahat.linalg.arrays import Vector
from betahat.messages import Note
from betahat.sources.labels import Levels
from betahat.sources.numbers import not_numeric
from betahat.sources.spelling import as_numbers, may_be_number


def bare_text(specification: Specification) -> list[str]:
    """Return the factors that are labels only because their column is text."""
    expressions = ((name, specification.all_factors[name].expression) for name in specification.categorical)
    return [name for name, each in expressions if isinstance(each, Name) and specification.kinds[each.name] == "text"]


def refuse_numbers_as_text(name: str, levels: Levels, counts: Vector) -> None:
    """Refuse a text column most of whose values are numbers: fitted as a factor, it would mislead."""
    labels = levels.columns()[0]
    if labels.dtype == pl.String and any(map(may_be_number, labels.to_list())):
        numeric = as_numbers(labels.str.replace_all(r"[,%$€£ ]", "")).is_not_null().to_numpy()
        if 2 * np.sum(counts[numeric]) > np.sum(counts):
            raise not_numeric(name, labels)


def lookalikes(name: str, levels: Levels, taken: str = "fitted as different levels") -> Iterator[Note]:
    """Yield a note if some labels differ only by rounding, letter case or padding, as at the end of "7.0"."""
    for labels in levels.columns():
        if labels.dtype.is_float() and (pair := _apart_by_rounding(labels)):
            yield Note(
                f"{name} has values that differ only by rounding, such as {pair[0]!r} and {pair[1]!r}. "
                f"They are {taken}.",
                topic="lookalikes",
            )
        if labels.dtype == pl.String:
            labels = labels.unique().sort()
            folded = labels.str.normalize("NFKC").str.strip_chars().str.to_lowercase().str.replace(r"\.0*$", "")
            if len(twins := folded.filter(folded.is_duplicated())):
                first, second = labels.filter(folded == twins[0]).head(2)
                yield Note(
                    f"{name} has labels that differ only by case or padding, such as {first!r} and {second!r}. "
                    f"They are {taken}.",
                    topic="lookalikes",
                )


def _apart_by_rounding(labels: pl.Series) -> list[float]:
    """Return two values that agree to six digits, and are far closer than the others are, if there are any."""
    values = np.unique(labels.filter(labels.is_finite()).cast(pl.Float64).to_numpy())
    steps = np.diff(values)
    if not (values % 1).any() or not len(steps):
        return []
    close = np.flatnonzero((steps < 1e-6 * np.abs(values[1:])) & (steps < 1e-5 * steps.mean()))
    return values[close[0] :][:2].tolist() if 50 * len(close) > len(steps) else []
