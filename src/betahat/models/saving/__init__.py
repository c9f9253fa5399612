"""A fit as one versioned JSON document, without code or rows."""

import os
from typing import Any

from betahat.errors import DataError
from betahat.estimate.outline import WITHOUT_SUMS
from betahat.models.description import labels_used, summarise
from betahat.models.regression import Regression
from betahat.models.saving import envelope
from betahat.models.saving.covariances import read_covariance, write_covariance
from betahat.models.saving.document import read_solution, write_solution
from betahat.models.saving.saved_effects import rank_notes, readable_effects
from betahat.models.saving.values import check, read_plain, write_plain
from betahat.version import __version__


def to_text(fit: Regression) -> str:
    """Return all that a fit holds but its rows, for a pickle."""
    return envelope.seal(_document(fit, fit.solution.system.absorbed.has_sums, write_covariance(fit.covariance, True)))


def _document(fit: Regression, sums: bool, covariance: Any) -> dict[str, Any]:
    return {
        "betahat": __version__,
        "coefficients": {term: write_plain(value) for term, value in fit.coef.items()},
        **write_solution(fit.solution, sums),
        "covariance": covariance,
        "pandas": fit.pandas,
        "source_notes": write_plain(fit.source_notes),
        "variable_labels": labels_used(fit),
    }


def from_text(text: str | bytes, name: str = "The pickled fit") -> Regression:
    """Return the fit in a document."""
    return envelope.unseal(text, name, _read)


def _read(stored: Any) -> Regression:
    fit = Regression(
        read_solution(stored),
        read_covariance(stored["covariance"]),
        None,
        read_plain(bool, stored["pandas"]),
        read_plain(tuple[str, ...], stored["source_notes"]) + rank_notes(stored["absorbed"]),
        variable_labels={name: read_plain(str, text) for name, text in stored.get("variable_labels", {}).items()},
    )
    # The coefficients are stored for people to read, and show that the rest was understood as it was meant.
    saved = stored["coefficients"]
    check(saved.keys() == set(fit.coef), "the coefficients differ")
    check(all(abs(b - float(saved[term])) <= 1e-9 * abs(b) for term, b in fit.coef.items()), "a coefficient differs")
    summarise(fit)  # touches every part of the covariance, so that a fault shows now
    return fit


def save(fit: Regression, path: str | os.PathLike[str], sums: bool = False) -> None:
    """Write a fit to a file. Of its absorbed effects, that holds the cells and sums by level only with `sums`."""
    if sums and not fit.solution.system.absorbed.has_sums:
        raise DataError("There are no sums to save: ", WITHOUT_SUMS, ". Fit it again.")
    document = _document(fit, sums, write_covariance(fit.covariance))
    envelope.write(path, envelope.seal(document | {"effects": readable_effects(fit.solution)}))


def read(path: str | os.PathLike[str]) -> Regression:
    """Return the fit in a file."""
    return from_text(envelope.read(path), repr(str(path)))
