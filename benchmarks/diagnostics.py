"""The diagnostics of a finished fit, on a million rows, beside their counterparts in statsmodels."""

import io
import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

import betahat as bh
from benchmarks import data
from benchmarks.table import Row, duration
from benchmarks.timing import Settings, best_time, isolated

HEADER = {"Method": 18, "betahat": 9, "statsmodels": 11, "Ratio": 8, "statsmodels computes": 44}
ROWS, WIDTH = 1_000_000, 10


def _drawn(figure: Any) -> None:
    import matplotlib.pyplot as plt

    figure.savefig(io.BytesIO(), format="png")
    plt.close(figure)


def _report(fit: Any) -> None:
    with TemporaryDirectory() as folder:
        fit.report(Path(folder, "report.html"))


def _their_tests(fit: Any) -> Any:
    from statsmodels.stats import diagnostic, stattools

    return [
        diagnostic.het_breuschpagan(fit.resid, fit.model.exog)[0],
        diagnostic.het_white(fit.resid, fit.model.exog)[0],
        diagnostic.acorr_breusch_godfrey(fit, nlags=1)[0],
        stattools.durbin_watson(fit.resid),
        diagnostic.linear_reset(fit, power=3, use_f=True).fvalue,
        stattools.jarque_bera(fit.resid)[0],
    ]


def _their_vifs(fit: Any) -> Any:
    from statsmodels.stats.outliers_influence import variance_inflation_factor

    return [variance_inflation_factor(fit.model.exog, column) for column in range(1, WIDTH + 1)]


def _their_plot(fit: Any) -> None:
    from statsmodels.graphics.gofplots import qqplot

    _drawn(qqplot(fit.resid, line="q"))


def _their_line(fit: Any) -> None:
    from statsmodels.graphics.regressionplots import plot_ccpr

    _drawn(plot_ccpr(fit, 1))


Method = Callable[[Any], Any]
# Where both sides return numbers, they must agree.
METHODS: dict[str, tuple[Method, Method | None, str]] = {
    "augment": (
        lambda fit: fit.augment()["cooks_d"],
        lambda fit: fit.get_influence().cooks_distance[0],
        "leverage, rstandard and Cook's distance only",
    ),
    "dfbetas": (lambda fit: fit.dfbetas().width, None, "a refit for each row: not run"),
    "press": (
        lambda fit: fit.press,
        lambda fit: fit.get_influence().ess_press,
        "the same, from matrices that its fit stores",
    ),
    "vif": (lambda fit: fit.vif()["vif"], _their_vifs, "the same"),
    "condition_number": (lambda fit: fit.condition_number, None, "an unscaled one, during its fit"),
    "diagnose": (lambda fit: fit.diagnose()["statistic"], _their_tests, "the same, less Durbin-Watson's p"),
    "plot": (lambda fit: _drawn(fit.plot()), _their_plot, "the Q-Q plot only"),
    "plot: line": (lambda fit: _drawn(fit.plot("line", x="x0")), _their_line, "plot_ccpr, without bands"),
    "plot: coefficients": (lambda fit: _drawn(fit.plot("coefficients")), None, ""),
    "report": (_report, None, ""),
}


def _measure(name: str, ours: bool, settings: Settings) -> tuple[float, Any]:
    import matplotlib

    matplotlib.use("Agg")
    warnings.simplefilter("ignore")
    frame = data.numeric(max(200, int(ROWS * settings.scale)), WIDTH)
    if ours:
        fit = bh.ols("y ~ .", frame)
        return best_time(lambda: METHODS[name][0](replace(fit)), settings.repeats)  # a copy has nothing cached
    import statsmodels.api as sm

    fit = sm.OLS(frame["y"].to_numpy(), sm.add_constant(frame.drop("y").to_numpy())).fit()
    return best_time(lambda: METHODS[name][1](fit), settings.repeats)


def race(settings: Settings, methods: dict[str, Any] = METHODS, measure: Any = _measure) -> Iterator[Row]:
    for name, (_, counterpart, remark) in methods.items():
        ours, answer = isolated(measure, name, True, settings)
        if counterpart is None:
            yield Row([name, duration(ours), "", "", remark])
            continue
        theirs, other = isolated(measure, name, False, settings)
        agrees = answer is None or np.allclose(answer, other, rtol=1e-5, atol=1e-12)
        ratio = f"{theirs / ours:.1f}x" if agrees else "DIFFERS"
        yield Row([name, duration(ours), duration(theirs), ratio, remark], failed=not agrees)
