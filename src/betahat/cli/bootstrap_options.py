"""The options of `betahat fit` that add a wild bootstrap."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any

from betahat.cli.shared_options import Group, flag
from betahat.errors import OptionError
from betahat.messages import for_shell, keyword

if TYPE_CHECKING:
    from betahat import Fit, Fits
    from betahat.inference.bootstrap.draws import Resampling
    from betahat.models.bootstrapping import Bootstrap

_FIELDS = ("hypothesis", "term", "estimate", "statistic", "p_value", "level", "intervals", "reps", "draws")


def described(found: "Bootstrap") -> tuple[str, dict[str, Any]]:
    """Return a result as text, and as fields for JSON."""
    fields = {name: getattr(found, name) for name in _FIELDS} | {"notes": list(map(for_shell, found.notes))}
    return found._as_text(for_shell), fields


@dataclass(frozen=True)
class Bootstrapping(Group):
    """A hypothesis, and how to draw for it."""

    bootstrap: Annotated[
        str | None, flag("Add a wild bootstrap test and its set, as of 'x = 0'.", value="HYPOTHESIS")
    ] = None
    reps: Annotated[int | None, flag("The bootstrap's draws; 9999 by default.", value="N")] = None
    draws: Annotated[str | None, flag("rademacher, or by default under 12 clusters, webb.", value="KIND")] = None
    seed: Annotated[int | None, flag("Settles the bootstrap's draws; 0 by default.", value="N")] = None
    draw_by: Annotated[str | None, flag("Which of several --cluster to draw by.", value="COLUMN")] = None

    def check(self, level: float, results: str | None, printed: bool) -> None:
        """Refuse before the fit what would fail after it."""
        if self.bootstrap is None and (self.given() or results == "bootstrap"):
            named = keyword(next(iter(self.given()))).shell if self.given() else "--results bootstrap"
            raise OptionError(f"{named} needs a hypothesis, as in --bootstrap 'x = 0'.")
        if self.given() and printed and results != "bootstrap":
            raise OptionError("--results prints CSV in place of the bootstrap. To have both, name a file with -o.")
        if self.given():
            self._resampling(level)

    def of_one(self, fitted: "Fit", level: float) -> tuple[str, dict[str, Any]]:
        """Return the text to print under a summary, and the same as fields for JSON."""
        from betahat.models.bootstrapping import bootstrap

        return described(bootstrap(fitted._regression, str(self.bootstrap), self._resampling(level)))

    def table(self, fitted: "Fit | Fits", level: float) -> Any:
        """Return a row for each regression, as `Fits.bootstrap` does."""
        from betahat import Fit
        from betahat.models.bootstrap_table import bootstrap_columns
        from betahat.models.output import apart_from, table

        keys, count = ({}, 1) if isinstance(fitted, Fit) else (dict(fitted._tidy_keys), len(fitted))
        fits = [fitted] if isinstance(fitted, Fit) else fitted
        regressions = (None if each is None else each._regression for each in fits)
        own = bootstrap_columns(regressions, count, str(self.bootstrap), self._resampling(level), for_shell)
        return table(keys | apart_from(own, keys), pandas=False)

    def of_many(self, frame: Any, keys: int) -> str:
        """Return that table as text, with its first `keys` columns unrounded and each different note once."""
        from betahat.report.listing import listing

        *results, notes = frame
        columns = {each.name: each.to_list() for each in results}
        columns |= {each.name: list(map(str, each)) for each in results[:keys] if each.dtype.is_float()}
        different = notes.drop_nulls().unique(maintain_order=True)
        return listing(f"Wild bootstrap of {self.bootstrap}", columns, *different[:5])

    def _resampling(self, level: float) -> "Resampling":
        from betahat.inference.bootstrap.draws import Resampling

        return Resampling(level=level, **{name: each for name, each in self.given().items() if name != "bootstrap"})
