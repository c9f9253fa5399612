"""`betahat table`."""

import os
from collections.abc import Sequence
from typing import Annotated

import typer

import betahat as bh
from betahat.cli.process import say
from betahat.cli.shared_options import Estimation, FileOptions, argument, flag, listed
from betahat.errors import OptionError

Texts = list[str] | None


def table(
    items: Annotated[list[str], argument("ITEM", "Formulas with the data to fit them on, and saved models (.json).")],
    *,
    output: Annotated[
        str | None, flag("A .txt, .md, .tex, .html or .csv file.", "-o", "--output", value="FILE")
    ] = None,
    format: Annotated[str | None, flag("text, markdown, latex, html or csv.", "--format", value="NAME")] = None,
    title: Annotated[Texts, flag("A column's heading; give one for each model.", "--title", value="TEXT")] = None,
    statistics: Annotated[Texts, flag("Such as nobs,r2,adj_r2,sigma,f,aic.", value="NAMES")] = None,
    label: Annotated[Texts, flag("What to show for a term or column; repeatable.", value="NAME=TEXT")] = None,
    keep: Annotated[Texts, flag("A term to show; * is any text; repeatable.", value="TERM")] = None,
    drop: Annotated[Texts, flag("A term to leave out; repeatable.", value="TERM")] = None,
    digits: Annotated[int | None, flag("Decimal places; by default to suit each term.", value="N")] = None,
    stars: Annotated[bool, flag("Mark p < 0.05, 0.01 and 0.001.", "--stars")] = False,
    star_levels: Annotated[Texts, flag("Mark other thresholds, such as 0.1,0.05,0.01.", value="P,...")] = None,
    below: Annotated[str, flag("std_error (the default), statistic, p_value or none.", value="NAME")] = "std_error",
    details: Annotated[bool, flag("Whether to show rows for fixed effects, weights and covariance.")] = True,
    caption: Annotated[str | None, flag("A title for the whole table.", value="TEXT")] = None,
    note: Annotated[Texts, flag("A line to put under the table; repeatable.", value="TEXT")] = None,
    estimation: Estimation,
    reading: FileOptions,
) -> None:
    """Put models side by side, as text, Markdown, LaTeX, HTML or CSV.

    \b
    betahat table "y ~ x" "y ~ x + z | firm" data.csv --stars -o table.tex
    betahat table short.json long.json --format markdown
    """
    from betahat.cli.guard import check_outputs
    from betahat.models.table import format_for

    output = None if output == "-" else output
    formulas, saved, data = _sort_out(items)
    if not formulas and estimation.given():
        raise OptionError("A saved model keeps its weights and covariance. To change them, fit it again.")
    labels, levels, format = dict(map(_label, label or ())), _levels(star_levels), format_for(output, format)
    source = reading.source(data) if formulas else None
    check_outputs({"--output": output}, source, saved)
    options = estimation.keywords(source) if source else {}
    fits = [
        bh.ols(item, source, **options) if item in formulas else bh.load(item) for item in items if item not in data
    ]
    result = bh.table(
        fits,
        titles=title,
        statistics=statistics and [name for name in listed(statistics) if name],
        labels=labels,
        keep=keep or (),
        drop=drop or (),
        digits=digits,
        stars=levels or stars,
        below=None if below == "none" else below,
        details=details,
        caption=caption,
        notes=note or (),
    )
    for k, fit in enumerate(fits):
        for each in fit.notes:
            say(f"note on ({k + 1}): " + each)
    if output is None:
        print(result.render(format), end="", flush=True)
    else:
        result.save(output, format)


def _sort_out(items: Sequence[str]) -> tuple[list[str], list[str], list[str]]:
    """Return the formulas, the saved models and the data."""
    formulas = [item for item in items if "~" in item and not item.startswith("~") and not os.path.exists(item)]
    saved = [item for item in items if item not in formulas and (not formulas or item.lower().endswith(".json"))]
    data = [item for item in items if item not in formulas and item not in saved]
    if formulas and not data:
        raise OptionError("There are formulas but no data. Name the data file after them.")
    return formulas, saved, data


def _label(text: str) -> tuple[str, str]:
    """Split at the first = outside brackets, since a term such as I(x >= 1) may hold one."""
    depth = 0
    for place, character in enumerate(text):
        depth += (character in "([") - (character in ")]")
        if character == "=" and depth <= 0:
            return text[:place].strip(), text[place + 1 :].strip()
    raise typer.BadParameter(f"{text!r} is not of the form NAME=TEXT", param_hint="--label")


def _levels(given: Texts) -> list[float]:
    try:
        return [float(level) for level in listed(given)]
    except ValueError:
        raise typer.BadParameter("give p-values, such as 0.1,0.05,0.01", param_hint="--star-levels") from None
