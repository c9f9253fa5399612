"""`betahat event-study`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import betahat as bh
from betahat.cli.bootstrap_options import Bootstrapping, described
from betahat.cli.shared_options import Data, Estimation, FileOptions, Json, Level, argument, flag
from betahat.cli.stderr import say
from betahat.errors import OptionError
from betahat.extras import require
from betahat.messages import for_shell

_PICTURES = (".png", ".pdf", ".svg")


def event_study(
    formula: Annotated[str, argument("FORMULA", "y ~ controls | unit + period, in quotes; 1 for no controls.")],
    data: Data,
    *,
    cohort: Annotated[str, flag("The column of each unit's first treated --time; empty if never.", value="COLUMN")],
    ref: Annotated[list[int] | None, flag("The reference event time, -1 by default; repeatable.", value="N")] = None,
    estimation: Estimation,
    resampling: Bootstrapping,
    level: Level = 0.95,
    json: Json = False,
    plot: Annotated[str | None, flag("Draw the effects in a .png, .pdf or .svg file.", value="FILE")] = None,
    output: Annotated[
        str | None, flag("Write the effects to a .csv or .parquet file; - prints CSV.", "-o", "--output", value="FILE")
    ] = None,
    reading: FileOptions,
) -> None:
    """Estimate a staggered treatment's effects over time.

    This is Sun and Abraham's estimator. --time names the column of periods.

    \b
    betahat event-study "y ~ 1 | state + year" panel.csv --cohort adopted --time year
    betahat event-study "y ~ x | id + t" d.csv --cohort g --time t --plot effects.png
    betahat event-study "y ~ 1 | id + t" d.csv --cohort g --time t --bootstrap "att = 0"
    """
    if "~" not in formula:  # unquoted, its ~ becomes the home folder, which would be searched for data
        raise OptionError(f'{formula!r} is not a formula. Put it first, in quotes, as in "y ~ 1 | unit + year".')
    from betahat.cli.guard import check_outputs
    from betahat.cli.writing import table_path, write_frames
    from betahat.files import replacing
    from betahat.inference.student import check_level
    from betahat.models.event_study.result import supposed_effect

    path = table_path(output)
    check_level(level)
    resampling.check(level, None, printed=False)
    supposed_effect(resampling.bootstrap or 0)
    if output == "-" and (json or resampling.given()):
        raise OptionError("-o - prints CSV in place of the summary. To have both, name a file with -o.")
    if plot is not None:
        if Path(plot).suffix.lower() not in _PICTURES:
            raise OptionError(
                f"Cannot draw in {plot!r}. End the name in {', '.join(_PICTURES[:-1])} or {_PICTURES[-1]}."
            )
        require("matplotlib", "plot", "--plot").use("Agg")
    source = reading.source(data)
    check_outputs({"--output": path, "--plot": plot}, source)

    study = bh.event_study(formula, source, cohort=cohort, ref=ref or -1, **estimation.keywords(source))
    text = _printout(study, level, json, resampling)
    if plot is not None:
        figure = study.plot(level=level)
        with replacing(plot) as draft:
            figure.savefig(draft, dpi=200)
    if output:
        write_frames([study.tidy(level)], path)
    if output != "-":
        print(text, flush=True)
    else:
        say(*study.notes, lead="note: ")


def _printout(study: "bh.EventStudy", level: float, json: bool, resampling: Bootstrapping) -> str:
    from betahat.report.summary_json import as_json
    from betahat.report.summary_text import as_text

    summary, options = study._summary(level).reworded(for_shell), resampling.given()
    *path, att = (row._asdict() for row in summary.coefficients)
    rows = [{"event_time": time} | row for time, row in zip(study.tidy()["event_time"], path, strict=True)]
    texts = [as_text(summary)]
    fields: dict[str, Any] = {"coefficients": rows, "att": att, "pre_trends": asdict(study.pre_trends)}
    if options:
        text, fields["bootstrap"] = described(study.bootstrap(options.pop("bootstrap"), level=level, **options))
        texts.append(text)
    return as_json(summary, **fields) if json else "\n\n".join(texts)
