"""The options of `betahat fit` that make it many regressions."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any

import betahat as bh
from betahat.cli.shared_options import Group, columns, flag
from betahat.errors import OptionError


@dataclass(frozen=True)
class Many(Group):
    by: Annotated[list[str] | None, flag("Fit each group separately; repeatable.", value="COLUMN")] = None
    window: Annotated[
        str | None, flag("Fit in rolling windows: rows (250), time (90d) or expanding.", value="SIZE")
    ] = None
    min_rows: Annotated[int | None, flag("The rows that a window needs; by default it must be full.", value="N")] = None
    many: Annotated[bool, flag("Fit each outcome of y1 + y2 ~ x separately.", "--many")] = False

    @property
    def tables(self) -> tuple[str, ...]:
        if not self.given():
            return "tidy", "glance", "augment"
        return ("tidy", "glance", "coef", "se") + ("forecast",) * (self.window is not None)

    def fit(self, formula: str, source: Any, options: Mapping[str, Any]) -> Any:
        by = columns(self.by, source) or None
        if self.window is not None:
            _refuse_others("--window", {**options, **self.given()}, "by", "window", "min_rows", "time")
            window = int(self.window) if self.window.isdecimal() else self.window
            return bh.rolling(formula, source, window, by=by, min_rows=self.min_rows, **options)
        if self.min_rows is not None:
            raise OptionError("--min-rows needs --window.")
        if by:
            _refuse_others("--by", {**options, **self.given()}, "by", "vcov")
            return bh.ols_by(formula, source, by, **options)
        return bh.ols_many(formula, source, **options)


def _refuse_others(mode: str, given: Mapping[str, Any], *allowed: str) -> None:
    if others := [name for name in given if name not in (*allowed, "weights", "weight_kind")]:
        raise OptionError(f"--{others[0]} does not go with {mode}. Leave one of them out.")
