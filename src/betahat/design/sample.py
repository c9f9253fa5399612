"""Which rows a model uses, and the count of those that it does not."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import field

import numpy as np

from betahat.errors import DataError
from betahat.formula.hints import INSTRUMENTS
from betahat.frozen import frozen
from betahat.linalg.arrays import Mask, Vector
from betahat.linalg.columns import Column
from betahat.linalg.doubledouble import rounded
from betahat.linalg.scan import Fingerprint
from betahat.messages import Message, abridged, joined, keyword, option
from betahat.sources.labels import Labels


class NoRowsLeft(DataError):
    """There are rows, but every one was dropped."""


@frozen
class SampleCounts:
    """Rows read and rows dropped. A row counts once in `missing`, and in `missing_in` for each value it lacks."""

    fingerprint: Fingerprint = field(default_factory=Fingerprint)
    missing: int = 0
    zero_weight: int = 0
    singletons: int = 0
    missing_in: Mapping[str, int] = field(default_factory=dict)
    excluded: int = 0
    """Rows in which `where` is false or missing. They are in no other count."""
    lagged: int = 0
    """Of the others, those whose unit has no row in a period that some lag or lead needs."""

    @property
    def rows(self) -> int:
        """The rows read."""
        return self.fingerprint.rows

    @property
    def used(self) -> int:
        """The rows fitted."""
        return self.rows - self.excluded - self.lagged - self.missing - self.zero_weight - self.singletons

    def __add__(self, later: "SampleCounts") -> "SampleCounts":
        return SampleCounts(
            self.fingerprint + later.fingerprint,
            self.missing + later.missing,
            self.zero_weight + later.zero_weight,
            self.singletons + later.singletons,
            Counter(self.missing_in) + Counter(later.missing_in) if later.missing_in else self.missing_in,
            self.excluded + later.excluded,
            self.lagged + later.lagged,
        )

    def describe_missing(self) -> str:
        """List the columns and terms with most missing values, and their counts."""
        worst = Counter(self.missing_in).most_common()
        return abridged([f"{name}: {count:,}" for name, count in worst], 8)

    def require_rows(self, weights: str | None) -> None:
        """Refuse an empty sample, with its causes."""
        if self.used:
            return
        if not self.rows:
            raise DataError("The data have no rows. Check the file, or the filter that made the table.")
        causes = [
            Message(f"{self.excluded:,} do not meet ", keyword("where")) if self.excluded else "",
            f"{self.lagged:,} lack a period that a lag or lead needs" if self.lagged else "",
            f"{self.missing:,} have missing values ({self.describe_missing()})" if self.missing else "",
            f"{self.zero_weight:,} have zero weight in {weights!r}" if self.zero_weight else "",
            f"{self.singletons:,} are singletons, alone in a level of a fixed effect" if self.singletons else "",
        ]
        raise NoRowsLeft(
            f"None of the {self.rows:,} rows is left to fit: ",
            joined(list(filter(None, causes)), "; "),
            ". Check the condition."
            if self.excluded == self.rows
            else ". Take the column at fault out of the model, or correct it.",
            f" {INSTRUMENTS}" if self.singletons else "",
        )


Named = list[tuple[str, Column | Labels]]


def blame(suspects: Mask, terms: Named) -> dict[str, int]:
    """Count, for each term that has any, its missing values in these rows."""
    rows = np.flatnonzero(suspects)
    absent = ((name, x.codes[rows] < 0 if isinstance(x, Labels) else np.isnan(rounded(x)[rows])) for name, x in terms)
    return {name: count for name, missing in absent if (count := int(np.count_nonzero(missing)))}


def refuse_infinities(suspects: Mask, named: Named) -> None:
    """Raise for the first column or term that is infinite in one of these rows."""
    if len(rows := np.flatnonzero(suspects)):
        for name, values in named:
            if not isinstance(values, Labels) and np.isinf(rounded(values)[rows]).any():
                raise infinite(name)


def infinite(name: str) -> DataError:
    """Return the error for a column or term that is infinite in a used row."""
    return DataError(
        f"{name!r} has infinite values (the log of zero and division by zero give these, as does overflow). "
        "Remove those rows or mark them as missing, or change the term."
    )


def check_weights(name: str, weights: Vector, frequency: bool) -> None:
    """Refuse weights that cannot be precisions, or counts."""
    if (lowest := weights.min(initial=0.0)) < 0:
        raise DataError(f"The weights in {name!r} include a negative value ({lowest:g}). Weights must be 0 or more.")
    if frequency and len(fractions := weights[weights != np.floor(weights)]):
        raise DataError(
            f"Frequency weights count repeated rows, but {name!r} holds {float(fractions[0])!r}. "
            "Use whole numbers, or ",
            option("weight_kind", "precision"),
            ".",
        )
