"""Each command as a whole process, on a small and a large CSV file, beside the script that a user would write."""

import shlex
import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl

from benchmarks import data
from benchmarks.table import Row, duration
from benchmarks.timing import Settings, best_time

HEADER = {"Command": 24, "Rows": 9, "betahat": 9, "Script": 20, "Ratio": 6}
ROWS = (1_000, 1_000_000)

_F = "y ~ x0 + x1 + x2 + x3"
_READ = f"import pandas as pd; F = {_F!r}; d = pd.read_csv('data.csv'); "
_STATSMODELS = _READ + "import statsmodels.formula.api as smf; "
_LOAD = "import statsmodels.api as sm; fit = sm.load('model.pickle'); "

# Each command's arguments, and the script.
COMMANDS = {
    "fit": (["fit", _F, "data.csv"], _STATSMODELS + "print(smf.ols(F, d).fit().summary())"),
    "fit, absorbed, --cluster": (
        ["fit", f"{_F} | g + t", "data.csv", "--cluster", "g"],
        _READ + "import fereg; fereg.feols(F + '| g + t', d, {'CRV1': 'g'}).summary()",
    ),
    "fit --by": (
        ["fit", _F, "data.csv", "--by", "t", "-o", "out.csv"],
        _STATSMODELS + "d.groupby('t').apply(lambda g: smf.ols(F, g).fit().summary2().tables[1]).to_csv('out.csv')",
    ),
    "fit --window": (
        ["fit", _F, "data.csv", "--window", "100", "--results", "coef", "-o", "out.csv"],
        _READ + "from statsmodels.regression.rolling import RollingOLS; "
        "RollingOLS(d.y, d.filter(like='x').assign(one=1), 100).fit(params_only=True).params.to_csv('out.csv')",
    ),
    "table": (
        ["table", "y ~ x0", _F, "data.csv"],
        _STATSMODELS + "from statsmodels.iolib.summary2 import summary_col; "
        "print(summary_col([smf.ols(each, d).fit() for each in ('y ~ x0', F)]))",
    ),
    "show": (["show", "model.json"], _LOAD + "print(fit.summary())"),
    "predict": (
        ["predict", "model.json", "data.csv", "-o", "out.csv"],
        _READ + _LOAD + "fit.predict(d).to_csv('out.csv')",
    ),
}

_TWO_WAY = "'y ~ treated + x0 | state + year'"
_CROSSED = "'y ~ C(cohort) * x0 + x1'"
_WIDE = "'y ~ x0 + x1 + x2 + x3 + d + z + w + treated'"

# On a policy panel, beside the same call in Python: the command without its file, and the call.
CALLS = {
    "fit, lags": (
        "fit 'y ~ l(x0, 0:2) | unit + year' --time year --panel unit",
        "ols(F, d, time='year', panel='unit')",
    ),
    "fit --conley": (
        "fit 'y ~ x0 + x1' --conley lat,lon --cutoff-km 100",
        "ols(F, d, vcov=bh.Conley('lat', 'lon', cutoff_km=100))",
    ),
    "fit --bootstrap": (
        f"fit {_TWO_WAY} --cluster state --bootstrap treated=0",
        "ols(F, d, cluster='state').bootstrap('treated=0')",
    ),
    "fit --anderson-rubin": (
        "fit 'y ~ x0 | year | d ~ z' --cluster state --anderson-rubin",
        "ols(F, d, cluster='state').anderson_rubin()",
    ),
    "fit --many": ("fit 'y + d ~ csw(x0, x1, x2, x3) | unit + year' --many", "ols_many(F, d)"),
    "fit --by, absorbed": ("fit 'y ~ x0 | unit + year' --by industry", "ols_by(F, d, by='industry')"),
    "event-study": (
        "event-study 'y ~ x0 | unit + year' --cohort cohort --time year --cluster state",
        "event_study(F, d, cohort='cohort', time='year', cluster='state')",
    ),
    "means": (f"means {_CROSSED} --factor cohort", "ols(F, d).means('cohort')"),
    "compare": (f"compare {_CROSSED} --factor cohort", "ols(F, d).compare('cohort')"),
    "slopes": (f"slopes {_CROSSED} --variable x0 --by state", "ols(F, d).slopes('x0', by='state')"),
    "test": (f"test {_CROSSED} --hypothesis x0=x1", "ols(F, d).test('x0=x1')"),
    "anova": (f"anova {_CROSSED}", "ols(F, d).anova()"),
    "cross-validate": (f"cross-validate {_WIDE}", "ols(F, d).cross_validate()"),
    "select": (f"select {_WIDE}", "ols(F, d).select()"),
}


def _call(command: str, call: str) -> tuple[list[str], str]:
    name, formula, *options = shlex.split(command)
    script = f"import betahat as bh; F, d = {formula!r}, 'panel.csv'; print(bh.{call})"
    return [name, formula, "panel.csv", *options], script


def _panel(rows: int) -> pl.DataFrame:
    """Each unit has a place."""
    places = data.places(rows // 20, 1).select("lat", "lon", unit=pl.int_range(pl.len()))
    return data.policy(rows, 4).join(places, on="unit", maintain_order="left")


def _python(folder: str, *arguments: str) -> None:
    subprocess.run([sys.executable, *arguments], cwd=folder, check=True, capture_output=True)


def race(settings: Settings) -> Iterator[Row]:
    for rows in settings.rows or ROWS:
        with TemporaryDirectory(prefix="betahat-bench-") as folder:
            frame = data.two_way(max(1_000, round(rows * settings.scale)), 4)
            frame.write_csv(Path(folder, "data.csv"))
            _panel(frame.height).write_csv(Path(folder, "panel.csv"))
            _python(folder, "-m", "betahat", "fit", _F, "data.csv", "--save", "model.json")
            _python(folder, "-c", _STATSMODELS + "smf.ols(F, d).fit().save('model.pickle')")
            for name, (arguments, script) in (COMMANDS | {name: _call(*each) for name, each in CALLS.items()}).items():
                peer = "Python" if name in CALLS else "fereg" if "fereg" in script else "statsmodels"
                ours, _ = best_time(partial(_python, folder, "-m", "betahat", *arguments), settings.repeats)
                theirs, _ = best_time(partial(_python, folder, "-c", script), settings.repeats)
                cells = [name, f"{frame.height:,}", duration(ours), f"{peer} {duration(theirs)}"]
                yield Row([*cells, f"{theirs / ours:.1f}x"])
