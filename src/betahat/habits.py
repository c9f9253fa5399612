"""What other libraries call things, and how betahat spells them. A hint never proposes another model."""

import functools
import inspect
from collections.abc import Callable, Collection
from typing import Any, TypeVar, cast

from betahat.errors import OptionError, suggest

Function = TypeVar("Function", bound=Callable[..., Any])

MEMBERS = {
    **dict.fromkeys(("params", "coef_", "coefficients", "coefs", "beta_hat"), "fit.coef"),
    "intercept_": "fit.coef['Intercept']",
    **dict.fromkeys(("bse", "std_errors", "stderr"), "fit.se"),
    **dict.fromkeys(("tvalues", "tstat", "tstats"), "fit.t"),
    **dict.fromkeys(("pvalues", "pvalue"), "fit.p"),
    **dict.fromkeys(("summary", "summary2"), "print(fit), or fit.tidy() for a table"),
    **dict.fromkeys(("conf_int", "confint"), "fit.tidy(level=0.95), which has conf_low and conf_high"),
    **dict.fromkeys(("rsquared", "r_squared"), "fit.r2"),
    "score": "fit.r2, or betahat.sklearn.OLS to score new rows",
    "rsquared_adj": "fit.adj_r2",
    "rsquared_within": "fit.within_r2",
    "resid": "fit.residuals",
    **dict.fromkeys(("fittedvalues", "fitted_values"), "fit.fitted"),
    **dict.fromkeys(("ssr", "deviance"), "fit.rss"),
    **dict.fromkeys(("mse_resid", "scale"), "fit.sigma ** 2"),
    **dict.fromkeys(("llf", "logLik"), "fit.loglik"),
    "fvalue": "fit.f",
    "f_pvalue": "fit.f_p_value",
    "df_residual": "fit.df_resid",
    **dict.fromkeys(("cov_params", "cov"), "fit.vcov"),
    "get_robustcov_results": "fit.with_vcov('HC3'), or fit.with_vcov(cluster='g')",
    **{f"HC{k}_se": f"fit.with_vcov('HC{k}').se" for k in range(4)},
    **dict.fromkeys(("f_test", "t_test", "wald_test", "linearHypothesis"), "fit.test('a = b')"),
    "get_prediction": "fit.predict_interval(new)",
    **dict.fromkeys(("get_influence", "hatvalues", "cooks_distance"), "fit.augment()"),
    "get_margeff": "fit.slopes()",
    "compare_f_test": "bh.anova(smaller, fit)",
    **dict.fromkeys(("model", "exog", "model_matrix"), "fit.design_matrix()"),
    "fixef": "fit.fixed_effects()",
    "wildboottest": "fit.bootstrap('x = 0')",
    "emmeans": "fit.means('factor')",
    "iplot": "fit.plot('event')",
    **dict.fromkeys(("step", "stepAIC"), "fit.select('backward', 'aic')"),
    "regsubsets": "fit.select()",
    "cross_val_score": "fit.cross_validate()",
    "coefplot": "fit.plot('coefficients')",
    "fit": "the result as it is: bh.ols has fitted it, and takes options such as vcov= itself",
}
_KEYWORDS = {
    "cov_type se_type se robust vcov": {
        "vcov": "vcov=",
        **dict.fromkeys(("type", "level", "hypothesis"), "fit.with_vcov('HC3') first"),
    },
    "cov_kwds": {"lags": "cluster='g' for groups, and lags= for maxlags"},
    "groups clusters": {"cluster": "cluster=", "folds": "folds='g'"},
    "maxlags": {"lags": "lags="},
    "subset": {"where": "where='year > 2003'"},
    "sample_weight": {"weights": "weights="},
    "freq_weights": {"weight_kind": "weights= with weight_kind='frequency'"},
    "missing na_action": {"where": "no option: rows with missing values are dropped, and counted in the notes"},
    "fit_intercept": {"where": "intercept= in ols_arrays, or y ~ 0 + x in a formula"},
    "split by": {"where": "bh.ols_by(formula, data, by=)"},
    "panel_id": {"panel": "panel= and time="},
    "typ": {"type": "type=", "fits": "fit.anova(type=2)"},
    "alpha": {"level": "level=, which is 1 - alpha", "alphas": "alphas="},
    "conf_level": {"level": "level="},
    "newdata exog X": {"new": "new="},
    "interval": {"new": "fit.predict_interval(new, kind='prediction')"},
    "cv n_splits": {"folds": "folds="},
    "random_state": {"seed": "seed="},
    "direction": {"method": "method="},
    "B": {"reps": "reps="},
}
KEYWORDS = {name: hints for names, hints in _KEYWORDS.items() for name in names.split()}
"""A keyword's hint depends on the function: it is the first that is listed under a parameter which that has."""
COVARIANCES = {
    **dict.fromkeys(("hac", "neweywest", "newey-west"), "vcov='NW'"),
    "hac-panel": "vcov='NW' with time= and panel=",
    "hac-groupsum": "vcov='DK' with time=",
    **dict.fromkeys(("nonrobust", "classical", "const", "standard", "unadjusted"), "vcov='iid'"),
    **dict.fromkeys(("hetero", "stata"), "vcov='HC1'"),
    "white": "vcov='HC0'",
    **dict.fromkeys(("cluster", "clustered", "crv1"), "cluster='column'"),
    "crv3": "vcov='CR3' with cluster='column'",
    "conley": "vcov=bh.Conley(lat, lon, cutoff_km=)",
}


class UnknownOptionError(OptionError, TypeError):
    """A keyword that a function does not take."""


def unknown_option(name: str, known: Collection[str], rest: str | None = None) -> UnknownOptionError:
    """Return the error for a keyword that is not among the known ones. `rest` names any further arguments."""
    hints = (f"Use {hint}." for parameter, hint in KEYWORDS.get(name, {}).items() if parameter in (*known, rest))
    return UnknownOptionError(f"There is no option {name!r}. {next(hints, None) or suggest(name, known)}")


def with_hints(function: Function) -> Function:
    """Let a function answer an unknown keyword with `unknown_option`, unless it takes any."""
    found = inspect.getfullargspec(function)
    if found.varkw:
        return function
    known = [name for name in found.args + found.kwonlyargs if name != "self"]

    @functools.wraps(function)
    def call(*arguments: Any, **keywords: Any) -> Any:
        if unknown := keywords.keys() - known:
            raise unknown_option(min(unknown), known, found.varargs)
        return function(*arguments, **keywords)

    return cast(Function, call)


def unknown_member(owner: object, name: str) -> AttributeError:
    """Return the error for an attribute that a result does not have."""
    remedy = f" Use {MEMBERS[name]}." if name in MEMBERS else ""
    return AttributeError(f"{type(owner).__name__!r} object has no attribute {name!r}.{remedy}", name=name, obj=owner)
