"""All that was asked, as one value. Entry points and the command line only build it."""

from collections.abc import Callable
from functools import lru_cache
from itertools import groupby
from typing import Any

from betahat.design.rows import Design
from betahat.design.specification import Specification
from betahat.design.specifying import specify
from betahat.errors import FormulaError, OptionError
from betahat.estimate.many.spans import Window
from betahat.estimate.system import System
from betahat.formula import expand
from betahat.frozen import frozen
from betahat.inference.sandwich.estimators import CLASSICAL, Estimator, estimator_of, no_use
from betahat.messages import Message, keyword, option
from betahat.models.fit_options import Options, with_defaults
from betahat.sources.base import Source
from betahat.sources.dispatch import source_of


@frozen
class Problem:
    """Some models, the sample and the parts of it that they are fitted on, and their covariance."""

    formulas: tuple[str | Specification, ...]
    source: Source
    estimator: Estimator = CLASSICAL
    where: str | None = None
    weights: str | None = None
    frequency: bool = False
    time: str | None = None
    panel: str | None = None
    apart: tuple[str, ...] = ()
    """The columns that a `.` in a formula leaves out."""
    several: bool = False
    """Whether a formula may stand for several models."""
    common_sample: bool = False
    by: tuple[str, ...] = ()
    window: Window | None = None
    sums: Callable[[], System | Design] | None = None
    """Stands in for the first `gather` of the one model, whose sums may be known without the source's rows."""
    prepare: Callable[["Problem"], "Problem"] | None = None
    """Completes a problem whose formula depends on the data. It is called anew if a column's kind proves wrong."""
    is_inner: bool = False
    """Whether it is a piece of another problem, whose run has read the models and added the lags."""

    @staticmethod
    def of(formula: Any, data: Any, options: Options) -> "Problem":
        """Read the options, refusing those that do not go together."""
        if not isinstance(formula, str) and isinstance(data, str) and "~" in data:
            raise OptionError("The formula comes first, and then the data: ols('y ~ x', data).")
        given = with_defaults(options)
        weights, time, panel = given["weights"], given["time"], given["panel"]
        source, frequency = source_of(data), _is_frequency(weights, given["weight_kind"])
        estimator = estimator_of(given["vcov"], given["cluster"], given["lags"], time, panel, source, given["textbook"])
        formulas = tuple(formula) if isinstance(formula, (list, tuple)) and formula else (formula,)
        return Problem(formulas, source, estimator, given["where"], weights, frequency, time, panel)

    def models(self) -> list[Specification]:
        """Return each model, with one response, as read against the source's columns."""
        found: list[Specification] = []
        for formula in self.formulas:
            found += [formula] if isinstance(formula, Specification) else self._models(formula)
        if len(found) > 1 and not self.several:
            total = " + ".join(each.formula.responses[0].name for each in found[:2])
            raise FormulaError(
                "The formula has several responses, or is a list. To fit each, use ",
                Message("ols_many", shell="--many"),
                f"; to fit their sum, write I({total}).",
            )
        self.estimator.check_model(found[0].frequency)
        for name, column in (("time", self.time), ("panel", self.panel)):
            if column is not None and column not in self._keys and not any(each.has_lags for each in found):
                raise no_use(name, self.estimator.kind)
        return found

    @property
    def _keys(self) -> tuple[str, ...]:
        return (*self.estimator.labels, *(self.window.keys if self.window else ()))

    def _models(self, formula: str) -> list[Specification]:
        texts = expand(formula) if self.several and isinstance(formula, str) else [formula]
        if len(texts) == 1:
            return _by_response(self._specified(texts[0]))
        # As in fixest, the terms vary fastest, then the responses, and then the effects.
        by_effects = groupby(map(self._specified, texts), lambda each: each.formula.effects)
        alike = (map(_by_response, steps) for _, steps in by_effects)
        return [model for steps in alike for response in zip(*steps, strict=True) for model in response]

    def _specified(self, text: str) -> Specification:
        panel = self.panel or (self.window.by if self.window else self.by) or None
        apart = self.apart + self.by + (self.window.keys if self.window else ())
        keys = self.estimator.labels
        return specify(text, self.source, self.weights, self.frequency, keys, self.where, self.time, panel, apart)


@lru_cache(maxsize=32)  # like calls share the models, and all that they have worked out
def _by_response(whole: Specification) -> list[Specification]:
    return [whole] if len(whole.formula.responses) == 1 else whole.by_response()


def _is_frequency(weights: object, weight_kind: str) -> bool:
    if weights is not None and not (isinstance(weights, str) and weights):
        raise OptionError("weights must be the name of a column. Add the weights to the data, or use ols_arrays.")
    if weight_kind not in ("precision", "frequency"):
        raise OptionError(keyword("weight_kind"), f" must be 'precision' or 'frequency', not {weight_kind!r}.")
    if weight_kind == "frequency" and weights is None:
        raise OptionError(
            option("weight_kind", "frequency"), " needs ", keyword("weights"), ": name the column of counts."
        )
    return weight_kind == "frequency"


def key_names(by: object) -> tuple[str, ...]:
    """Read the option that names the groups' columns."""
    names = tuple(by) if isinstance(by, list | tuple) else (by,)
    if not names or not all(isinstance(name, str) for name in names) or len(set(names)) < len(names):
        raise OptionError("by must be the name of a column, or a list of different names. Add the groups to the data.")
    return names
