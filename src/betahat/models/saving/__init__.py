"""A fit as one versioned JSON document, without code or rows."""

import os
from typing import Any

from betahat import __version__
from betahat.inference.sandwich.covariance import Covariance
from betahat.models.fit import Fit
from betahat.models.saving import envelope
from betahat.models.saving.document import read_solution, write_solution
from betahat.models.saving.values import check, read_plain, write_plain


def to_text(fit: Fit) -> str:
    return envelope.seal(
        {
            "betahat": __version__,
            "coefficients": {term: write_plain(value) for term, value in fit.coef.items()},
            **write_solution(fit._solution),
            "covariance": write_plain(fit._covariance),
            "pandas": fit._pandas,
            "source_notes": list(fit._source_notes),
        }
    )


def from_text(text: str | bytes, name: str = "The pickled fit") -> Fit:
    return envelope.unseal(text, name, _read)


def _read(stored: Any) -> Fit:
    fit = Fit(
        read_solution(stored),
        read_plain(Covariance, stored["covariance"]),
        None,
        read_plain(bool, stored["pandas"]),
        read_plain(tuple[str, ...], stored["source_notes"]),
    )
    # The coefficients are stored for people to read, and show that the rest was understood as it was meant.
    for (term, value), (saved_term, saved) in zip(fit.coef.items(), stored["coefficients"].items(), strict=True):
        check(term == saved_term and abs(value - float(saved)) <= 1e-9 * abs(value), "a coefficient differs")
    repr(fit)  # touches every part of the covariance, so that a fault shows now
    return fit


def save(fit: Fit, path: str | os.PathLike[str]) -> None:
    envelope.write(path, to_text(fit))


def load(path: str | os.PathLike[str]) -> Fit:
    """Open a model that `Fit.save` wrote. It does all that needs no rows: print, test, predict, update."""
    return from_text(envelope.read(path), repr(str(path)))
