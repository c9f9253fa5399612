"""A fit as one versioned JSON document, without code or rows."""

import os
from typing import Any

from betahat import __version__
from betahat.models.description import summarise
from betahat.models.regression import Regression
from betahat.models.saving import envelope
from betahat.models.saving.covariances import read_covariance, write_covariance
from betahat.models.saving.document import read_solution, write_solution
from betahat.models.saving.values import check, read_plain, write_plain


def to_text(fit: Regression) -> str:
    return envelope.seal(
        {
            "betahat": __version__,
            "coefficients": {term: write_plain(value) for term, value in fit.coef.items()},
            **write_solution(fit.solution),
            "covariance": write_covariance(fit.covariance),
            "pandas": fit.pandas,
            "source_notes": write_plain(fit.source_notes),
        }
    )


def from_text(text: str | bytes, name: str = "The pickled fit") -> Regression:
    return envelope.unseal(text, name, _read)


def _read(stored: Any) -> Regression:
    fit = Regression(
        read_solution(stored),
        read_covariance(stored["covariance"]),
        None,
        read_plain(bool, stored["pandas"]),
        read_plain(tuple[str, ...], stored["source_notes"]),
    )
    # The coefficients are stored for people to read, and show that the rest was understood as it was meant.
    for (term, value), (saved_term, saved) in zip(fit.coef.items(), stored["coefficients"].items(), strict=True):
        check(term == saved_term and abs(value - float(saved)) <= 1e-9 * abs(value), "a coefficient differs")
    summarise(fit)  # touches every part of the covariance, so that a fault shows now
    return fit


def save(fit: Regression, path: str | os.PathLike[str]) -> None:
    envelope.write(path, to_text(fit))


def read(path: str | os.PathLike[str]) -> Regression:
    return from_text(envelope.read(path), repr(str(path)))
