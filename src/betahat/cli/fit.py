"""`betahat fit`."""

from typing import Annotated

import betahat as bh
from betahat.cli.options import Data, Estimation, Level, Reading, argument, flag


def fit(
    formula: Annotated[str, argument("FORMULA", "y ~ terms | fixed effects | endogenous ~ instruments, in quotes.")],
    data: Data,
    *,
    estimation: Estimation,
    json: Annotated[bool, flag("Print JSON in place of the summary.", "--json")] = False,
    level: Level = 0.95,
    reading: Reading,
) -> None:
    """Fit a regression and print its summary.

    \b
    betahat fit "log(wage) ~ educ + I(exper ** 2) + region" wages.csv
    betahat fit "y ~ x | firm + year" "panel/*.parquet" --cluster firm
    """
    from betahat.models.summarise import summarise
    from betahat.report.summary_json import as_json
    from betahat.report.summary_text import as_text

    summary = summarise(bh.ols(formula, reading.source(data), **estimation.given()), level)
    print(as_json(summary) if json else as_text(summary), flush=True)
