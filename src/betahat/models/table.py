"""Several fits side by side."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from betahat.errors import OptionError, suggest
from betahat.files import path_of, replacing
from betahat.models.description import summarise
from betahat.models.fit import Fit
from betahat.models.many.fits import Fits
from betahat.report.comparison import BELOW, Choices, Comparison, compare
from betahat.report.summary import LABELS
from betahat.report.table_formats import FORMATS

_SUFFIXES = {".txt": "text", ".md": "markdown", ".tex": "latex", ".html": "html", ".htm": "html", ".csv": "csv"}


@dataclass(frozen=True, repr=False)
class Table:
    """Models side by side. Print it, show it in a notebook, `render` it or `save` it."""

    _comparison: Comparison

    def render(self, format: str = "text") -> str:
        """Return the table as "text", "markdown", "latex", "html" or "csv"."""
        return FORMATS[_one_of("format", format, FORMATS)](self._comparison)

    def save(self, path: str | os.PathLike[str], format: str | None = None) -> None:
        """Write the table in UTF-8, by default in the format that the file's extension names."""
        text = self.render(format_for(path, format))
        with replacing(path) as draft:
            draft.write_text(text, encoding="utf-8")

    def __repr__(self) -> str:
        return self.render().rstrip("\n")

    def _repr_html_(self) -> str:
        return self.render("html")


def format_for(path: str | os.PathLike[str] | None, format: str | None) -> str:
    if format or path is None:
        return _one_of("format", format or "text", FORMATS)
    if (suffix := path_of(path).suffix.lower()) not in _SUFFIXES:
        raise OptionError(
            f"Cannot tell the format of {str(path)!r}. End it in {', '.join(_SUFFIXES)}, or name a format."
        )
    return _SUFFIXES[suffix]


def table(
    fits: Fit | Iterable[Fit] | Mapping[str, Fit] | Fits,
    *,
    titles: Sequence[str] | None = None,
    statistics: Sequence[str] | None = None,
    labels: Mapping[str, str] | None = None,
    keep: Sequence[str] = (),
    drop: Sequence[str] = (),
    digits: int | None = None,
    stars: bool | Sequence[float] = False,
    below: str | None = "std_error",
    details: bool = True,
    caption: str | None = None,
    notes: Sequence[str] = (),
) -> Table:
    """Put fits side by side, a column for each.

    Args:
        fits: The fits, a mapping from titles to fits, or the result of `ols_many`.
        titles: A heading for each fit; (1), (2), ... by default.
        statistics: Names from `glance`; by default nobs, r2 and, with fixed effects, within_r2.
        labels: What to show in place of a term, a column or a statistic.
        keep: The terms to show, in order. A factor's name stands for all its levels, and * for any text.
        drop: The terms to leave out, named in the same way.
        digits: Decimal places. By default each term has enough for three digits of its standard error.
        stars: Whether to mark p < 0.05, 0.01 and 0.001; or other thresholds.
        below: What goes under each estimate: "std_error", "statistic", "p_value" or None.
        details: Whether to show the rows on fixed effects, instruments, weights and the covariance.
        caption: A title for the whole.
        notes: Lines to put under the table.
    """
    if isinstance(fits, Fits):
        titles, fits = titles or fits._titles(), [fit for fit in fits if fit]
    if isinstance(fits, Mapping):
        titles, fits = titles or list(fits), fits.values()
    models = list(fits) if isinstance(fits, Iterable) else [fits]
    if not models or not all(isinstance(model, Fit) for model in models):
        raise OptionError("A table needs one fit or more, as from ols or load. Pass them in a list.")
    if titles is not None and len(titles := _texts(titles)) != len(models):
        raise OptionError(f"There are {len(titles)} titles for {len(models)} models. Give one title for each.")
    if digits is not None and not (isinstance(digits, int) and 0 <= digits <= 17):
        raise OptionError(f"digits is {digits!r}. Give a number of decimal places from 0 to 17.")
    choices = Choices(
        None if statistics is None else [_one_of("statistic", key, LABELS) for key in _texts(statistics)],
        {str(name): str(label) for name, label in (labels or {}).items()},
        _texts(keep or ()),
        _texts(drop or ()),
        digits,
        _thresholds(stars),
        below and _one_of("choice for below", below, BELOW),
        details,
    )
    return Table(
        compare([summarise(model._regression) for model in models], titles, caption, _texts(notes or ()), choices)
    )


def _texts(given: Iterable[object]) -> list[str]:
    return [given] if isinstance(given, str) else [str(each) for each in given]


def _one_of(what: str, name: str, known: Iterable[str]) -> str:
    if name not in known:
        raise OptionError(f"{name!r} is not a {what}. {suggest(str(name), known)}")
    return name


def _thresholds(stars: bool | Sequence[float]) -> list[float]:
    if isinstance(stars, bool):
        return [0.05, 0.01, 0.001] if stars else []
    if not isinstance(stars, Iterable) or not all(isinstance(level, float) and 0 < level < 1 for level in stars):
        raise OptionError(f"stars is {stars!r}. Give True, or p-values such as (0.1, 0.05, 0.01).")
    return sorted(set(stars), reverse=True)
