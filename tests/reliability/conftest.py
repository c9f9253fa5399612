import itertools

import polars as pl
import pytest


@pytest.fixture(params=["csv", "polars", "pandas"])
def door(request, tmp_path):
    """A function from columns to the data that a user would pass."""
    numbers = itertools.count()

    def through(columns):
        frame = pl.DataFrame(columns)
        if request.param == "csv":
            frame.write_csv(path := tmp_path / f"{next(numbers)}.csv")
            return path
        if request.param == "polars":
            return frame
        table = frame.to_pandas(date_as_object=True)
        return table.set_axis([row % 7 for row in range(len(table))])  # labels that repeat

    through.name = request.param
    return through
