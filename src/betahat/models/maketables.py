"""The attributes through which the maketables package reads a fit."""

from typing import Any

from betahat.caching import cached_property
from betahat.extras import require
from betahat.models.description import summarise
from betahat.models.methods.view import View
from betahat.report.summary import Coefficient, Summary

_COLUMNS = {
    "estimate": "b",
    "std_error": "se",
    "statistic": "t",
    "p_value": "p",
    "conf_low": "ci95l",
    "conf_high": "ci95u",
}
_STATISTICS = {
    "N": "nobs",
    "r2_within": "within_r2",
    "ll": "loglik",
    "fvalue": "f",
    "f_pvalue": "f_p_value",
    "rmse": "sigma",
}


class MaketablesAttributes(View):
    """A fit's coefficients and statistics, under the names that maketables looks for."""

    @cached_property
    def _summary(self) -> Summary:
        return summarise(self._regression)

    @property
    def __maketables_coef_table__(self) -> Any:
        rows = require("pandas", "pandas", "maketables").DataFrame(
            self._summary.coefficients, columns=Coefficient._fields
        )
        return rows.set_index("term").rename(columns=_COLUMNS)

    def __maketables_stat__(self, key: str) -> float | None:
        return self._summary.statistics.get(_STATISTICS.get(key, key))

    @property
    def __maketables_depvar__(self) -> str:
        return self._summary.response

    @property
    def __maketables_fixef_string__(self) -> str | None:
        return "+".join(self._summary.fixed_effects) or None

    @property
    def __maketables_vcov_info__(self) -> dict[str, Any]:
        return {"vcov_type": self._summary.vcov, "clustervar": list(self._summary.clusters) or None}
