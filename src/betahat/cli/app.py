"""The commands, gathered."""

from typing import Annotated

import typer

from betahat.cli.choice_commands import cross_validate, select
from betahat.cli.event_command import event_study
from betahat.cli.fit_command import fit, show
from betahat.cli.predict_command import predict
from betahat.cli.question_commands import COMMANDS
from betahat.cli.shared_options import with_groups
from betahat.cli.table_command import table
from betahat.version import __version__

app = typer.Typer(
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"betahat {__version__}")
        raise typer.Exit


@app.callback()
def betahat(
    version: Annotated[bool, typer.Option("--version", help="Show the version.", callback=_print_version)] = False,
) -> None:
    """Linear regression on CSV, Parquet, Arrow, Excel, Stata, SPSS and SAS files of any size.

    Start with: betahat fit "y ~ x + group" data.csv
    """


for command in (fit, table, show, predict, *COMMANDS, cross_validate, select, event_study):
    app.command()(with_groups(command))
