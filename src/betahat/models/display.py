"""Tables of results that display whole, where polars and pandas would leave out rows, columns or the ends of texts."""

from typing import Any

import polars as pl


class WholeFrame(pl.DataFrame):
    """A polars frame that differs only in how it is displayed."""

    def __str__(self) -> str:
        with _uncut():
            return super().__str__()

    def _repr_html_(self, **options: Any) -> str:
        with _uncut():
            return super()._repr_html_(**options)


def _uncut() -> pl.Config:
    return pl.Config(tbl_rows=500, tbl_cols=-1, fmt_str_lengths=10_000)


def whole(frame: Any) -> Any:
    """Return a frame that we made, set to display whole."""
    if isinstance(frame, pl.DataFrame):
        frame.__class__ = WholeFrame
        return frame
    from betahat.models.display_pandas import WholePandasFrame  # pandas is optional

    return WholePandasFrame(frame)
