"""`betahat cross-validate` and `select`: judging a model on rows that it has not seen, and choosing its terms."""

from dataclasses import dataclass
from typing import Annotated, Any

from betahat.cli.shared_options import Data, Estimation, FileOptions, Group, argument, flag
from betahat.cli.stderr import say
from betahat.cli.subject import Output, Subject


@dataclass(frozen=True)
class Folding(Group):
    """How the rows are divided."""

    folds: Annotated[str, flag("The number of random folds (10), or the column of folds.", value="N|COLUMN")] = "10"
    seed: Annotated[int, flag("The same seed gives the same random folds; 0 by default.", value="N")] = 0

    def keywords(self) -> dict[str, Any]:
        """Return `folds` and `seed`."""
        return {"folds": int(self.folds) if self.folds.isdecimal() else self.folds, "seed": self.seed}


def cross_validate(
    formula: Annotated[str, argument("FORMULA", "The model, in quotes.")],
    data: Data,
    *,
    folding: Folding,
    output: Output = None,
    estimation: Estimation,
    reading: FileOptions,
) -> None:
    """Predict each fold of the rows from the others, and give the mean squared error.

    \b
    betahat cross-validate "y ~ x + group" data.csv --folds 5
    betahat cross-validate "y ~ x" data.csv --folds site -o errors.csv
    """
    subject = Subject(model=formula, data=data, output=output, estimation=estimation, reading=reading)
    fit = subject.fit()
    _respond(subject, fit, fit.cross_validate(**folding.keywords()))


def select(
    *,
    method: Annotated[str, flag("best (the default), forward or backward.", value="NAME")] = "best",
    criterion: Annotated[str, flag("bic (the default), aic or cv.", value="NAME")] = "bic",
    keep: Annotated[list[str] | None, flag("A term that every model has; repeatable.", value="TERM")] = None,
    folding: Folding,
    save: Annotated[str | None, flag("Save the selected model, for show, predict and table.", value="FILE")] = None,
    subject: Subject,
) -> None:
    """Choose among a model's terms, and list the best model of each size.

    \b
    betahat select "y ~ ." data.csv --keep treated --save chosen.json
    betahat select model.json --method backward --criterion aic
    """
    from betahat.cli.guard import refuse_data_name

    refuse_data_name("--save", save, ".json")
    fit = subject.fit(save)
    found = fit.select(method, criterion, keep, **folding.keywords())
    if save:
        found.fit.save(save)
    _respond(subject, fit, found)


def _respond(subject: Subject, fit: Any, found: Any) -> None:
    subject.respond(fit, found.tidy() if subject.output else str(found))
    if subject.output:
        say(*found.notes, lead="note: ")
