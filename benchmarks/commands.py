"""Each command as a whole process, on a small and a large CSV file, beside the script that a user would write."""

import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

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


def _python(folder: str, *arguments: str) -> None:
    subprocess.run([sys.executable, *arguments], cwd=folder, check=True, capture_output=True)


def race(settings: Settings) -> Iterator[Row]:
    for rows in settings.rows or ROWS:
        with TemporaryDirectory(prefix="betahat-bench-") as folder:
            frame = data.two_way(max(1_000, round(rows * settings.scale)), 4)
            frame.write_csv(Path(folder, "data.csv"))
            _python(folder, "-m", "betahat", "fit", _F, "data.csv", "--save", "model.json")
            _python(folder, "-c", _STATSMODELS + "smf.ols(F, d).fit().save('model.pickle')")
            for name, (arguments, script) in COMMANDS.items():
                peer = "fereg" if "fereg" in script else "statsmodels"
                ours, _ = best_time(partial(_python, folder, "-m", "betahat", *arguments), settings.repeats)
                theirs, _ = best_time(partial(_python, folder, "-c", script), settings.repeats)
                cells = [name, f"{frame.height:,}", duration(ours), f"{peer} {duration(theirs)}"]
                yield Row([*cells, f"{theirs / ours:.1f}x"])
