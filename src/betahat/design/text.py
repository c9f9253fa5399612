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
    """Yield a note if some labels differ only by letter case or padding, meaning the end of "7.0" or "no." too."""
    for labels in levels.columns():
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
