"""The value labels of Stata, SPSS and SAS. Rows are matched by their codes, and the labels only show them."""

from collections import Counter
from collections.abc import Mapping
from typing import TypeAlias

import polars as pl

from betahat.errors import DataError
from betahat.messages import Message
from betahat.sources.spelling import as_text

ValueLabels: TypeAlias = Mapping[str, str]
"""The label of each code, which is spelled by `as_text`."""


def displayed(codes: pl.Series, value_labels: ValueLabels) -> pl.Series:
    """Return distinct codes as they are shown: by their value labels, with the code added where two are alike."""
    spelled = as_text(codes)
    names = [value_labels.get(code, code) for code in spelled]
    uses = Counter(names)
    return pl.Series(
        [name if uses[name] == 1 else f"{name} ({code})" for code, name in zip(spelled, names, strict=True)],
        dtype=pl.String,
    )


def decoded(text: pl.Series, codes: pl.Series, value_labels: ValueLabels) -> pl.Series:
    """Return text as codes if it is made of value labels, as `ref="South"` is. Refuse numerals that could be either."""
    by_label = {label: code for code, label in reversed(list(value_labels.items()))}
    by_label |= dict(zip(displayed(codes, value_labels), as_text(codes), strict=True))
    known = {*value_labels, *as_text(codes)}
    lead = sum((each in by_label) - (each in known) for each in text)
    twofold = next((each for each in text if each in known and by_label.get(each, each) != each), None)
    if not lead and twofold and codes.dtype.is_numeric():
        raise DataError(
            f"The text {twofold!r} could be the code {twofold}, or the value label of the code {by_label[twofold]}. "
            "Give the codes as numbers, in a frame or a typed file; or to fit without the labels, use ",
            Message("File(..., value_labels=False)", shell="--no-value-labels"),
            ".",
        )
    if lead <= 0:
        return text
    found = pl.Series([by_label.get(each, each) for each in text], dtype=pl.String)
    typed = found.cast(codes.dtype, strict=False)
    return found if typed.has_nulls() else typed


def merged_labels(first: ValueLabels, second: ValueLabels) -> ValueLabels:
    """Return the value labels of two parts of a column, the first taking precedence. Refuse codes that were swapped."""
    if first == second or not first or not second:
        return first or second
    by_label = {label: code for code, label in first.items()}
    for code, label in second.items():
        if first.get(code, label) != label and second.get(other := by_label.get(label, code)) != label:
            raise DataError(
                f"The value label {label!r} has the code {other} in some of the data and {code} in the rest, where "
                f"the first have {first[code]!r}. Rows are matched by code, so recode them alike, or if the codes are "
                "right, use ",
                Message("File(..., value_labels=False)", shell="--no-value-labels"),
                ".",
            )
    return {**second, **first}
