"""What a command is asked about, which is a saved model or a new fit, and how its answer is given."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import betahat as bh
from betahat.cli.shared_options import Estimation, FileOptions, argument, flag
from betahat.cli.stderr import say
from betahat.errors import OptionError
from betahat.messages import topic_of

Subject = Annotated[str, argument("MODEL", "A model saved by fit --save; or a formula in quotes, followed by data.")]
Rows = Annotated[list[str] | None, argument("[DATA]...", "For a formula: files, folders or quoted globs.")]
Output = Annotated[str | None, flag("Write to a .csv or .parquet file; - prints CSV.", "-o", "--output", value="FILE")]


def subject(
    model: str,
    data: Sequence[str] | None,
    output: str | None,
    estimation: Estimation,
    reading: FileOptions,
    save: str | None = None,
) -> "bh.Fit":
    """Fit a formula or load a model, once it is known that the outputs can be written."""
    from betahat.cli.guard import check_outputs
    from betahat.cli.writing import is_parquet

    outputs = {"--output": None if output == "-" else output, "--save": save}
    is_parquet(outputs["--output"])
    if data:
        if "~" not in model:
            raise OptionError(
                f"{model!r} is not a formula. Give a formula in quotes and its data, or a saved model alone."
            )
        source = reading.source(data)
        check_outputs(outputs, source)
        return bh.ols(model, source, **estimation.keywords(source))
    if "~" in model[1:] and not Path(model).exists():
        raise OptionError("A formula needs data. Name the files after it.")
    if given := [*estimation.given(), *reading.given()]:
        raise OptionError(
            f"--{given[0].replace('_', '-')} is for a formula and its data. A saved model stays as it was fitted."
        )
    check_outputs(outputs, None, [model])
    return bh.load(model)


def respond(answer: Any, output: str | None, fit: "bh.Fit", is_new: bool) -> None:
    """Write a table, or print it or a text; and then the fit's notes."""
    from betahat.cli.writing import write_frames
    from betahat.report.listing import results_text

    if output:
        write_frames([answer], None if output == "-" else output)
    else:
        print(answer if isinstance(answer, str) else results_text(answer.to_dict(as_series=False)), flush=True)
    warned = ("collinear",) * is_new  # a new fit has warned of that
    say(*(note for note in fit.notes if topic_of(note) not in warned), lead="note: ")
