import numpy as np
import pytest
from numpy.testing import assert_allclose
from statsmodels.stats.multitest import multipletests

import betahat as bh
from betahat.inference.multiplicity import adjusted_p_values


@pytest.mark.parametrize(("method", "peer"), [("holm", "holm"), ("bonferroni", "bonferroni"), ("fdr", "fdr_bh")])
def test_each_family_is_adjusted_without_its_missing_tests(method, peer):
    rng = np.random.default_rng(0)
    p = np.where(rng.random((5, 12)) < 0.25, np.nan, (rng.random((5, 12)) ** 4).round(3))
    for given, got in zip(p, adjusted_p_values(p, method), strict=True):
        present = ~np.isnan(given)
        assert_allclose(got[present], multipletests(given[present], method=peer)[1], rtol=1e-14)
        assert np.isnan(got[~present]).all()


def test_an_unknown_adjustment_is_refused():
    with pytest.raises(bh.BetahatError, match="'holm', 'bonferroni' or 'fdr'"):
        adjusted_p_values(np.array([0.1]), "sidak")
