"""What a command is asked about, which is a saved model or a new fit, and how its answer is given."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import betahat as bh
from betahat.cli.shared_options import Estimation, FileOptions, argument, flag
from betahat.cli.stderr import say
from betahat.errors import OptionError
from betahat.messages import keyword, topic_of

Output = Annotated[str | None, flag("Write to a .csv or .parquet file; - prints CSV.", "-o", "--output", value="FILE")]


@dataclass(frozen=True, kw_only=True)
class Subject:
    """The parameters of every command that asks something of one model."""

    model: Annotated[str, argument("MODEL", "A model saved by fit --save; or a formula in quotes, followed by data.")]
    data: Annotated[list[str] | None, argument("[DATA]...", "For a formula: files, folders or quoted globs.")] = None
    output: Output = None
    estimation: Estimation
    reading: FileOptions

    def fit(self, save: str | None = None) -> "bh.Fit":
        """Fit a formula or load a model, once it is known that the outputs can be written."""
        from betahat.cli.guard import check_outputs
        from betahat.cli.writing import table_path

        model, data, estimation, reading = self.model, self.data, self.estimation, self.reading
        outputs = {"--output": table_path(self.output), "--save": save}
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
            named = keyword(given[0]).shell
            raise OptionError(f"{named} is for a formula and its data. A saved model stays as it was fitted.")
        check_outputs(outputs, None, [model])
        return bh.load(model)

    def respond(self, fit: "bh.Fit", answer: Any) -> None:
        """Write a table, or print it or a text; and then the fit's notes."""
        from betahat.cli.writing import table_path, write_frames
        from betahat.report.listing import results_text

        if self.output:
            write_frames([answer], table_path(self.output))
        else:
            print(answer if isinstance(answer, str) else results_text(answer.to_dict(as_series=False)), flush=True)
        warned = ("collinear",) * bool(self.data)  # a new fit has warned of that
        say(*(note for note in fit.notes if topic_of(note) not in warned), lead="note: ")

    def answer(self, question: Callable[["bh.Fit"], Any]) -> None:
        """Print or write a question's table, or print its text."""
        fit = self.fit()
        self.respond(fit, question(fit))
