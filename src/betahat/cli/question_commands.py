"""`betahat means`, `compare`, `slopes`, `test` and `anova`: questions put to a saved model, or to a new fit."""

import csv
from dataclasses import asdict, dataclass
from typing import Annotated, Any

import betahat as bh
from betahat.cli.shared_options import Group, Level, flag
from betahat.cli.subject import Subject
from betahat.errors import OptionError

Factors = Annotated[list[str], flag("The factor; repeat it for the cells of several.", "--factor", value="NAME")]


@dataclass(frozen=True)
class Conditions(Group):
    """Where a question is asked."""

    by: Annotated[list[str] | None, flag("Answer within each level of this; repeatable.", value="NAME")] = None
    at: Annotated[list[str] | None, flag("Hold a variable at values, as x=1,2; repeatable.", value="NAME=VALUES")] = (
        None
    )

    def keywords(self) -> dict[str, Any]:
        """Return `by` and `at`. Values are split as a line of CSV, so double quotes protect a comma."""
        at: dict[str, list[str]] = {}
        for each in self.at or ():
            name, _, values = each.partition("=")
            if not name or not values:
                raise OptionError(f"--at takes a name and its values, as in --at x=1,2, not {each!r}.")
            at.setdefault(name.strip(), []).extend(next(csv.reader([values], skipinitialspace=True)))
        return {"by": self.by, "at": at}


def means(*, factor: Factors, conditions: Conditions, level: Level = 0.95, subject: Subject) -> None:
    """Give the adjusted mean at each level of a factor.

    \b
    betahat means "yield ~ variety * dose + rain" trial.csv --factor variety --by dose
    betahat means model.json --factor variety --at rain=20,40 -o means.csv
    """
    subject.answer(lambda fit: fit.means(factor, level=level, **conditions.keywords()))


def compare(
    *,
    factor: Factors,
    conditions: Conditions,
    against: Annotated[list[str] | None, flag("The control level; by default all pairs.", value="LEVEL")] = None,
    adjust: Annotated[
        str, flag("tukey (with --against, dunnett), holm, bonferroni, fdr or none.", value="NAME")
    ] = "tukey",
    level: Level = 0.95,
    subject: Subject,
) -> None:
    """Compare a factor's adjusted means, with p-values and intervals that allow for their number.

    \b
    betahat compare "yield ~ variety + rain | block" trial.csv --factor variety
    betahat compare model.json --factor dose --against placebo
    """
    options = {"against": against, "adjust": adjust, "level": level, **conditions.keywords()}
    subject.answer(lambda fit: fit.compare(factor, **options))


def slopes(
    *,
    variable: Annotated[list[str] | None, flag("A variable; repeatable, and by default all.", value="NAME")] = None,
    conditions: Conditions,
    level: Level = 0.95,
    subject: Subject,
) -> None:
    """Give average marginal effects.

    \b
    betahat slopes "y ~ x * group" data.csv --variable x --by group
    """
    subject.answer(lambda fit: fit.slopes(variable, level, **conditions.keywords()))


def test(
    *,
    hypothesis: Annotated[
        list[str],
        flag("Restrictions, a term or a pattern; repeat it for separate tests.", "--hypothesis", value="TEXT"),
    ],
    subject: Subject,
) -> None:
    """Test linear hypotheses about the coefficients.

    \b
    betahat test "y ~ a + b + g" data.csv --hypothesis "a = b, a = 1" --hypothesis g
    betahat test model.json --hypothesis "lead*"
    """

    def tests(fit: "bh.Fit") -> Any:
        import polars as pl

        found = [fit.test(each) for each in hypothesis]
        return pl.DataFrame(list(map(asdict, found))) if subject.output else "\n".join(map(str, found))

    subject.answer(tests)


def anova(
    *, kind: Annotated[int, flag("1 (sequential), 2 (the default) or 3.", "--type", value="N")] = 2, subject: Subject
) -> None:
    """Test each term, in an analysis of variance.

    \b
    betahat anova "yield ~ variety * dose" trial.csv --type 3
    """
    subject.answer(lambda fit: fit.anova(kind))


COMMANDS = means, compare, slopes, test, anova
