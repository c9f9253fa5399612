"""The lane solver is only a solver: on the same sums it keeps the columns, and gives the numbers, of `cholesky`."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from betahat.lanes.elimination import ESTIMATES, NOBS, RANK, RESIDUAL_LENGTH, Columns, Systems, solve
from betahat.lanes.sums import group_products
from betahat.linalg.cholesky import ROUNDING, cholesky
from betahat.linalg.doubledouble import DoubleDouble
from betahat.linalg.gram import cross_products


@pytest.mark.parametrize("seed", range(8))
def test_each_lane_is_its_own_factorisation(seed):
    rng = np.random.default_rng(seed)
    groups, k = int(rng.integers(1, 40)), int(rng.integers(3, 9))
    codes = rng.permutation(np.arange(30 * groups) % groups).astype(np.int32)
    values = rng.normal(size=(k, len(codes))) * 10.0 ** rng.integers(-9, 9, (k, 1))
    values[1] = np.where(codes % 3 == 0, values[0] / 3, values[1])  # collinear in some groups only
    weights = rng.uniform(0.1, 5, len(codes)) if seed % 2 else None

    sums = group_products(codes, groups, [None, *values], weights)
    systems = Systems(sums, DoubleDouble.zeros((0, k + 1)), np.full(groups, 30.0))
    table = np.empty((ESTIMATES + 2 * k, groups))
    solve(
        Columns(k, np.full(k + 1, ROUNDING), np.zeros(k + 1, dtype=np.bool_), False), systems, np.arange(groups), table
    )

    for group, found in enumerate(table.T):
        rows = codes == group
        products = cross_products([None, *(x[rows] for x in values)], 30, None if weights is None else weights[rows])
        alone = cholesky(products, candidates=k)
        kept, squares = alone.kept[:k], alone.factor.high[k, k]
        errors = np.sqrt(squares / (30 - kept.sum())) * np.linalg.norm(alone.combinations.high[:k, :k][kept], axis=0)
        assert (found[NOBS], found[RANK], kept[2]) == (30, kept.sum(), group % 3 > 0)
        assert_allclose(found[RESIDUAL_LENGTH], np.sqrt(squares), rtol=1e-14)
        assert_allclose(found[ESTIMATES:][:k], np.where(kept, -alone.combinations.high[k, :k], np.nan), rtol=1e-14)
        assert_allclose(found[ESTIMATES + k :], np.where(kept, errors, np.nan), rtol=1e-13)
