"""The options of `betahat fit` that make it many regressions."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any

import betahat as bh
from betahat.cli.shared_options import Group, columns, flag
from betahat.errors import OptionError


@dataclass(frozen=True)
class Many(Group):
    """The options that ask for several regressions."""

    by: Annotated[list[str] | None, flag("Fit each group separately; repeatable.", value="COLUMN")] = None
    window: Annotated[
        str | None, flag("Fit in rolling windows: rows (250), time (90d) or expanding.", value="SIZE")
    ] = None
    min_rows: Annotated[int | None, flag("The rows that a window needs; by default it must be full.", value="N")] = None
    many: Annotated[bool, flag("Fit each outcome of y1 + y2 ~ x, and each step of sw() or csw().", "--many")] = False
    also: Annotated[list[str] | None, flag("Another formula to fit beside the first; repeatable.", value="FORMULA")] = (
        None
    )
    common_sample: Annotated[bool, flag("Hold all the models to the rows that all can use.", "--common-sample")] = False
    adjust: Annotated[str | None, flag("Add adjusted p-values to tidy: holm, bonferroni or fdr.", value="NAME")] = None

    @property
    def tables(self) -> tuple[str, ...]:
        """Return the tables of results that can be asked for."""
        if not self.given():
            return "tidy", "glance", "bootstrap", "augment"
        return ("tidy", "glance", "bootstrap", "coef", "se", "t", "p") + ("forecast",) * (self.window is not None)

    def fit(self, formula: str, source: Any, options: Mapping[str, Any]) -> Any:
        """Fit by the entry point that these options call for."""
        by = columns(self.by, source) or None
        formulas: Any = [formula, *self.also] if self.also else formula
        if self.window is not None:
            if self.common_sample:
                raise OptionError("--common-sample does not go with --window. Use --where.")
            window = int(self.window) if self.window.isdecimal() else self.window
            return bh.rolling(formulas, source, window, by=by, min_rows=self.min_rows, **options)
        if self.min_rows is not None:
            raise OptionError("--min-rows needs --window.")
        if by and not (self.many or self.also or self.common_sample):
            return bh.ols_by(formula, source, by, **options)
        return bh.ols_many(formulas, source, by, self.common_sample, **options)
