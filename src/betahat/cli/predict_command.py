"""`betahat predict`."""

from typing import Annotated

import betahat as bh
from betahat.cli.shared_options import Data, FileOptions, Model, columns, flag
from betahat.cli.stderr import say
from betahat.errors import OptionError


def predict(
    model: Model,
    data: Data,
    *,
    output: Annotated[
        str | None, flag("A .csv or .parquet file; by default CSV is printed.", "-o", "--output", value="FILE")
    ] = None,
    interval: Annotated[
        str | None, flag("prediction (a new observation) or confidence (the mean).", value="KIND")
    ] = None,
    level: Annotated[float | None, flag("The interval's level; 0.95 by default.", value="SHARE")] = None,
    keep: Annotated[list[str] | None, flag("A column to copy, such as an id; repeatable.", value="COLUMN")] = None,
    reading: FileOptions,
) -> None:
    """Predict each row of the data from a saved model, in order and in bounded memory.

    \b
    betahat predict model.json new.csv --keep id -o predictions.csv
    betahat predict model.json "big/*.parquet" --interval prediction -o out.parquet
    """
    from betahat.cli.guard import check_outputs
    from betahat.cli.predictions import Predictions
    from betahat.cli.writing import table_path, write_frames
    from betahat.sources.base import retrying

    output = table_path(output)
    if interval not in (None, "prediction", "confidence") or (level is not None and not interval):
        raise OptionError("For intervals, give --interval prediction (a new observation) or confidence (the mean).")
    fit, source = bh.load(model), reading.source(data)
    check_outputs({"--output": output}, source, [model])
    rows = Predictions(fit, source, interval, 0.95 if level is None else level, columns(keep, source))
    if output is None:  # what has been printed cannot be begun again
        write_frames(rows, None)
    else:
        retrying(lambda: write_frames(rows, output))
    say(*source.notes, *rows.notes, lead="note: ")
