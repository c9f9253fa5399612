"""`betahat fit` and `betahat show`."""

from dataclasses import asdict, dataclass, replace
from typing import Annotated, Any

import betahat as bh
from betahat.cli.bootstrap_options import Bootstrapping
from betahat.cli.many import Many
from betahat.cli.shared_options import Data, Estimation, FileOptions, Group, Json, Level, Model, argument, flag
from betahat.cli.stderr import say
from betahat.errors import OptionError, suggest
from betahat.extras import require
from betahat.messages import for_shell, keyword
from betahat.terminal import visible_lines


@dataclass(frozen=True)
class Extras(Group):
    """What only a single fit can give."""

    json: Json = False
    diagnose: Annotated[bool, flag("Add tests of the assumptions, each explained.", "--diagnose")] = False
    anderson_rubin: Annotated[
        bool, flag("Add the confidence set that holds with weak instruments.", "--anderson-rubin")
    ] = False
    report: Annotated[str | None, flag("Write an HTML page with plots and diagnostics.", value="FILE")] = None
    save: Annotated[str | None, flag("Save the model, for show, predict and table.", value="FILE")] = None
    sums: Annotated[bool, flag("With --save, keep the absorbed effects' sums, for intervals.", "--sums")] = False


def fit(
    formula: Annotated[str, argument("FORMULA", "y ~ terms | fixed effects | endogenous ~ instruments, in quotes.")],
    data: Data,
    *,
    estimation: Estimation,
    level: Level = 0.95,
    extras: Extras,
    resampled: Bootstrapping,
    many: Many,
    output: Annotated[
        str | None, flag("Write results to a .csv or .parquet file.", "-o", "--output", value="FILE")
    ] = None,
    results: Annotated[
        str | None,
        flag(
            "The table to write, or else print as CSV: tidy (the default), glance, bootstrap, augment (one fit), "
            "coef, se, t or p (many fits), forecast (windows).",
            value="NAME",
        ),
    ] = None,
    reading: FileOptions,
) -> None:
    """Fit a regression and print its summary.

    \b
    betahat fit "log(wage) ~ educ + I(exper ** 2) + region" wages.csv
    betahat fit "y ~ x | firm + year" "panel/*.parquet" --cluster firm
    betahat fit "ret ~ market" days.csv --by stock --window 250 -o betas.csv
    betahat fit "y1 + y2 ~ x + csw0(a, b)" data.csv --many --where "year > 2003"
    """
    if "~" not in formula:  # unquoted, its ~ becomes the home folder, which would be searched for data
        raise OptionError(f'{formula!r} is not a formula. Put it first, in quotes: betahat fit "y ~ x" data.csv')
    from betahat.cli.guard import check_outputs
    from betahat.cli.writing import table_path, write_frames
    from betahat.inference.student import check_level

    output, results = table_path(output), results or (output and "tidy")
    check_level(level)
    printed = bool(results and not output)
    _check(extras, many, results, printed)
    resampled.check(level, results, printed)
    source = reading.source(data)
    check_outputs({"--output": output, "--report": extras.report, "--save": extras.save}, source)

    options = estimation.keywords(source)
    fitted: Any = many.fit(formula, source, options) if many.given() else bh.ols(formula, source, **options)
    drawn = resampled.table(fitted, level) if resampled.given() and (many.given() or results == "bootstrap") else None
    if many.given():
        text = fitted._as_text(for_shell)
        text += "" if drawn is None else f"\n\n{resampled.of_many(drawn, len(fitted._tidy_keys))}"
    else:
        text = "" if printed else _described(fitted, level, extras, resampled)
    frames: list[Any] = (
        [drawn if results == "bootstrap" else _results(fitted, results, level, many.adjust)] if results else []
    )
    if extras.report:
        from betahat.models.report_contents import report

        report(fitted._regression, extras.report, for_shell)
    if extras.save:
        fitted.save(extras.save, extras.sums)
    if results:
        write_frames(frames, output)
    if not printed:
        print(text, flush=True)
    else:
        say(*fitted.notes, lead="note: ")


def show(model: Model, json: Json = False, level: Level = 0.95) -> None:
    """Print the summary of a saved model."""
    from betahat.cli.guard import check_outputs

    check_outputs({}, None, [model])
    print(_described(bh.load(model), level, Extras(json=json), Bootstrapping()), flush=True)


def _check(extras: Extras, many: Many, results: str | None, printed: bool) -> None:
    """Refuse before the fit, which may be long, whatever would fail after it."""
    from betahat.cli.guard import refuse_data_name

    if many.given() and (single := list(extras.given())):
        raise OptionError(
            keyword(single[0]).shell + " is for a single fit, not --by, --window or --many. Write results with -o."
        )
    if printed and (extras.json or extras.diagnose or extras.anderson_rubin):
        raise OptionError("--results prints CSV in place of the summary. To have both, name a file with -o.")
    if results and results not in many.tables:
        raise OptionError(f"--results cannot be {results!r} here. {suggest(results, many.tables)}")
    refuse_data_name("--report", extras.report, ".html")
    refuse_data_name("--save", extras.save, ".json")
    if extras.sums and not extras.save:
        raise OptionError("--sums needs --save.")
    if extras.report:
        require("matplotlib", "plot", "--report")


def _described(fitted: "bh.Fit", level: float, extras: Extras, resampled: Bootstrapping) -> str:
    from betahat.models.description import summarise
    from betahat.report.summary_json import as_json
    from betahat.report.summary_text import as_text

    summary = summarise(fitted._regression, level).reworded(for_shell)
    texts, fields = [as_text(summary)], dict[str, Any]()
    if extras.diagnose:
        import polars as pl

        from betahat.models.diagnostics import test_columns
        from betahat.report.summary_tests import tests_as_text

        fields["diagnostics"] = pl.DataFrame(test_columns(fitted._regression, True, for_shell)).to_dicts()
        texts.append(tests_as_text(fields["diagnostics"], fitted.nobs))
    if extras.anderson_rubin:
        found = fitted.anderson_rubin(level)
        fields["anderson_rubin"] = asdict(found := replace(found, note=for_shell(found.note)))
        texts.append(visible_lines(repr(found)))
    if resampled.given():
        said, fields["bootstrap"] = resampled.of_one(fitted, level)
        texts.append(said)
    return as_json(summary, **fields) if extras.json else "\n\n".join(texts)


def _results(fitted: Any, name: str, level: float, adjust: str | None) -> Any:
    import polars as pl

    from betahat.models.output import apart_from

    frame = fitted.tidy(level, *filter(None, [adjust])) if name == "tidy" else getattr(fitted, name)
    frame = frame() if callable(frame) else frame
    if name == "augment":
        return frame.with_row_index("row")
    if name == "tidy" or not hasattr(fitted, "forecast"):
        return frame
    # In a file, a window needs to say where it ends.
    keys, repeated = fitted._tidy_keys, fitted._keys
    return pl.DataFrame(keys | apart_from({each.name: each for each in frame if each.name not in repeated}, keys))
