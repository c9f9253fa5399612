"""The pandas frame of `display.whole`, apart because pandas is optional."""

from typing import Any

import pandas as pd


class WholePandasFrame(pd.DataFrame):
    """A pandas frame that differs only in how it is displayed. Whatever is derived from it is a plain frame."""

    def __repr__(self) -> str:
        with _uncut():
            return super().__repr__()

    def _repr_html_(self) -> Any:
        with _uncut():
            return super()._repr_html_()  # type: ignore[misc]


def _uncut() -> Any:
    return pd.option_context("display.max_rows", 500, "display.max_columns", None, "display.max_colwidth", None)
