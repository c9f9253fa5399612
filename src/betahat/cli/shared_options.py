"""The options that several commands share. Each group is one parameter of a command."""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, is_dataclass
from typing import TYPE_CHECKING, Annotated, Any

import typer

from betahat.errors import OptionError

if TYPE_CHECKING:
    from betahat.sources.files.source import Files


def flag(text: str, *names: str, value: str | None = None) -> Any:
    """Declare an option with its help, and the word that stands for its `value`."""
    return typer.Option(*names, help=text, metavar=value, show_default=False)


def argument(name: str, text: str) -> Any:
    """Declare a positional argument with its help."""
    return typer.Argument(metavar=name, help=text, show_default=False)


def comma_separated(values: Sequence[str] | None) -> list[str]:
    """Return the items of an option that may be repeated, or given as a list with commas."""
    return [item.strip() for value in values or () for item in value.split(",")]


def columns(values: Sequence[str] | None, source: "Files") -> list[str]:
    """As `comma_separated`, but a column's own name may hold a comma."""
    return [name for value in values or () for name in ([value] if value in source.names else comma_separated([value]))]


Data = Annotated[list[str], argument("DATA", "Files, folders or quoted globs; - is standard input.")]
Model = Annotated[str, argument("MODEL", "A model saved by fit --save.")]
Json = Annotated[bool, flag("Print JSON in place of the summary.", "--json")]
Level = Annotated[float, flag("The confidence level; 0.95 by default.", value="SHARE")]


@dataclass(frozen=True)
class Group:
    """Options that several commands share, one to a field."""

    def given(self) -> dict[str, Any]:
        """Return the options that were given, as the keywords of the same names."""
        return {each.name: value for each in fields(self) if (value := getattr(self, each.name)) != each.default}


@dataclass(frozen=True)
class Estimation(Group):
    """The options for the sample, the weights and the covariance."""

    where: Annotated[str | None, flag("A condition that rows must meet, such as 'year > 2003'.", value="TEXT")] = None
    weights: Annotated[str | None, flag("The column of weights.", value="COLUMN")] = None
    weight_kind: Annotated[str | None, flag("precision (the default) or frequency.", value="KIND")] = None
    vcov: Annotated[str | None, flag("iid (the default), robust, HC0-HC3, CR1-CR3, NW or DK.", value="KIND")] = None
    cluster: Annotated[
        list[str] | None, flag("Cluster the errors by a column, or by a^b; repeatable.", value="COLUMN")
    ] = None
    lags: Annotated[int | None, flag("For NW and DK; by default chosen from the periods.", value="N")] = None
    time: Annotated[str | None, flag("What orders the rows, for lags, NW, DK and windows.", value="COLUMN")] = None
    panel: Annotated[str | None, flag("What names the units of a panel, for lags and NW.", value="COLUMN")] = None
    conley: Annotated[str | None, flag("The coordinates' columns, for spatial errors.", value="LAT,LON")] = None
    cutoff_km: Annotated[float | None, flag("How far errors are correlated, for --conley.", value="KM")] = None
    kernel: Annotated[str | None, flag("uniform (the default) or bartlett, for --conley.", value="NAME")] = None
    textbook: Annotated[bool, flag("Give robust errors even where they rest on one row or cluster.", "--textbook")] = (
        False
    )

    def keywords(self, source: "Files") -> dict[str, Any]:
        """Return them as `ols` takes them."""
        given: dict[str, Any] = self.given() | ({"cluster": columns(self.cluster, source)} if self.cluster else {})
        if spatial := {name: given.pop(name) for name in ("conley", "cutoff_km", "kernel") if name in given}:
            from betahat.inference.sandwich.estimators import Conley

            coordinates = comma_separated([spatial.pop("conley", "")])
            if len(coordinates) != 2 or "cutoff_km" not in spatial or self.vcov:
                raise OptionError("For spatial errors give --conley LAT,LON and --cutoff-km, and no --vcov.")
            given["vcov"] = Conley(*coordinates, **spatial)
        return given


@dataclass(frozen=True)
class FileOptions(Group):
    """The options for reading files."""

    sheet: Annotated[str | None, flag("A workbook's sheet; the first by default.", value="NAME")] = None
    separator: Annotated[str | None, flag("Between a CSV file's fields, such as ';' or tab.", value="CHAR")] = None
    decimal: Annotated[str | None, flag("The decimal mark: '.' or ','.", value="CHAR")] = None
    encoding: Annotated[str | None, flag("Such as cp1252; UTF-8 by default.", value="NAME")] = None
    date_order: Annotated[str | None, flag("dmy, mdy or ymd, for dates like 01/02/03.", value="ORDER")] = None
    missing: Annotated[list[str] | None, flag("Another spelling of a gap; repeatable.", value="TEXT")] = None
    skip_rows: Annotated[int | None, flag("Lines above the header.", value="N")] = None
    skip_footer: Annotated[int | None, flag("Lines below the data.", value="N")] = None
    header_rows: Annotated[int, flag("Rows that the header takes up; the names are in the first.", value="N")] = 1
    row_names: Annotated[bool | None, flag("Whether rows start with a name that has no heading.")] = None
    keep_totals: Annotated[bool, flag("Read rows that look like totals of others.", "--keep-totals")] = False
    value_labels: Annotated[bool, flag("Whether value labels make factors; they do by default.")] = True
    scheduler: Annotated[str | None, flag("A Dask scheduler, whose workers read the files.", value="ADDRESS")] = None

    def source(self, paths: Sequence[str]) -> "Files":
        """Open files with them."""
        from betahat.sources.files.options import File
        from betahat.sources.files.source import Files

        return Files(File(paths, **self.given()))


def _flattened(function: Any) -> Iterator[inspect.Parameter]:
    for each in inspect.signature(function).parameters.values():
        yield from _flattened(each.annotation) if is_dataclass(each.annotation) else [each]


def _called(function: Any, given: Mapping[str, Any]) -> Any:
    kinds = {name: each.annotation for name, each in inspect.signature(function).parameters.items()}
    return function(
        **{name: _called(kind, given) if is_dataclass(kind) else given[name] for name, kind in kinds.items()}
    )


def with_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Show typer each field of a command's dataclass parameters, and of theirs, as an option of its own."""
    flat = list(_flattened(command))

    def call(**given: Any) -> None:
        _called(command, given)

    call.__name__, call.__doc__ = command.__name__, command.__doc__
    call.__annotations__ = {each.name: each.annotation for each in flat}
    call.__signature__ = inspect.Signature([each.replace(kind=each.KEYWORD_ONLY) for each in flat])  # type: ignore[attr-defined]
    return call
