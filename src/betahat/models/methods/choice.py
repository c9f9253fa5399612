"""Judging a model on rows that it has not seen, and choosing its terms."""

from collections.abc import Sequence
from typing import Self

from betahat.models.cross_validation import CrossValidation
from betahat.models.methods.view import View
from betahat.models.selection import Selection


class ChoiceMethods(View):
    """Methods for the choice of a model."""

    def cross_validate(self, folds: int | str = 10, seed: int = 0) -> CrossValidation:
        """Predict each fold of the rows from the others, and return the mean squared error. Reads the data again.

        Args:
            folds: The number of random folds, or a column whose labels are the folds.
            seed: The same seed gives the same random folds of the same rows.
        """
        return CrossValidation.of(self._regression, folds, seed)

    def select(
        self,
        method: str = "best",
        criterion: str = "bic",
        keep: str | Sequence[str] | None = None,
        *,
        folds: int | str = 10,
        seed: int = 0,
    ) -> Selection[Self]:
        """Choose among this model's terms, on its sample. An interaction is never kept without its parts.

        Args:
            method: "best" for the exact best of all subsets, "forward" or "backward".
            criterion: "bic", "aic", or "cv" for the error in cross-validation. Only "cv" reads the data.
            keep: A term, or a list of them, that every model has.
            folds: For "cv", as in `cross_validate`.
            seed: Likewise.
        """
        return Selection.of(self._regression, self._viewing, method, criterion, keep, folds, seed)
