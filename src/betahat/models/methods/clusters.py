"""What each cluster does to a fit."""

from dataclasses import replace
from typing import Any

from betahat.errors import OptionError
from betahat.estimate.many.partition import key_column
from betahat.inference.cluster_influence import cluster_influence
from betahat.inference.sandwich.estimators import Clustered, estimator_of
from betahat.messages import keyword
from betahat.models.matrices import with_options
from betahat.models.methods.view import View
from betahat.models.output import apart_from


class ClusterMethods(View):
    """Methods on the clusters of a fit."""

    def cluster_influence(self, cluster: Any = None) -> Any:
        """Return a row for each cluster: its label, `rows`, `leverage`, and each coefficient of the fit without it.

        A coefficient is missing where the other clusters do not identify it. `cluster` is a column or a combination
        such as "state^year", or after `ols_arrays` an array; by default, that of the errors. Reads the data again.
        """
        source, given = with_options(self._regression.source, {"cluster": cluster})
        fit = replace(self._regression, source=source)
        estimator = (
            fit.covariance.estimator if cluster is None else estimator_of(cluster=given["cluster"], source=source)
        )
        if not isinstance(estimator, Clustered) or len(estimator.ways) > 1:
            raise OptionError(
                "cluster_influence needs one way of clustering. Name its column in ", keyword("cluster"), "."
            )
        [way] = estimator.ways
        found = cluster_influence(fit.solution, fit.passes("cluster_influence", way), way)
        order = found.levels.order()
        terms = dict(zip(fit.solution.names, found.coefficients[order].T, strict=True))
        assert source
        keys = zip(way, found.levels.by_column(), strict=True)
        labels = apart_from({name: key_column(each[order], source.kind(name)) for name, each in keys}, terms)
        own = apart_from({"rows": found.rows[order], "leverage": found.leverage[order]}, labels | terms)
        return self._table(labels | own | terms)
