"""Sums by several groupings, the numbering of codes, and products in pieces, against exact or plain arithmetic."""

from fractions import Fraction

import numpy as np
import pytest

from betahat.linalg.doubledouble import DoubleDouble
from betahat.linalg.group_sums import GroupSums, add_entries, add_to_each
from betahat.linalg.logarithms import sum_of_logs
from betahat.linalg.numbering import counted, number, number_codes, number_pairs
from betahat.linalg.products import matmul

exactly = np.vectorize(Fraction, "O")


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("rows", [0, 575, 1300])
def test_sums_by_several_groupings_keep_thirty_digits(rows, weighted):
    rng = np.random.default_rng(rows)
    x, w = rng.normal(1e6, 1, (6, rows)), rng.uniform(1, 2, rows)
    columns = [None, *x[:5], DoubleDouble(x[5], x[5] * 1e-17)]
    terms = np.vstack([np.ones(rows, object), exactly(x[:5]), exactly(x[5]) + exactly(x[5] * 1e-17)]).T
    terms = terms * exactly(w)[:, None] if weighted else terms
    codes = [np.sort(rng.integers(7, size=rows, dtype=np.int32)), rng.integers(7, size=rows, dtype=np.int32)]
    sums = [GroupSums(7, len(columns)) for _ in codes]

    add_to_each(sums, codes, columns, w if weighted else None)

    for own, found in zip(codes, (each.total() for each in sums), strict=True):
        wanted = np.array([terms[own == group].sum(axis=0) for group in range(7)])
        assert (abs(exactly(found.high) + exactly(found.low) - wanted) <= 1e-30 * wanted).all()


def test_entries_add_up_and_skip_what_has_no_place():
    rng = np.random.default_rng(0)
    rows, cells = rng.integers(-1, 5, 300, dtype=np.int32), rng.integers(3, size=300, dtype=np.int32)
    columns, values = np.array([1, -1, 0]), rng.integers(100, size=300).astype(float)
    total, wanted = DoubleDouble.zeros((5, 2)), np.zeros((6, 3))
    add_entries(total, rows, cells, columns, values)
    np.add.at(wanted, (rows, columns[cells]), values)
    assert (total.high == wanted[:5, :2]).all()


@pytest.mark.parametrize(("rows", "size"), [(0, 0), (50, 3), (2_000, 60), (2_000, 50_000), (300_000, 500)])
def test_codes_and_their_pairs_are_numbered_as_their_keys_are(rows, size):
    first, second = np.random.default_rng(size).integers(max(1, size), size=(2, rows), dtype=np.int32)
    keys = first.astype(np.int64) * size + second
    for (codes, distinct), wanted in (
        (number_pairs(first, size, second, size), keys),
        (number_codes(first, size), first),
    ):
        assert (distinct[codes] == wanted).all() and len(distinct) == len(number(wanted.astype(np.int64))[1])
    assert (counted(first, size) == np.bincount(first, minlength=size)).all()


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((50_001, 4), (4, 3)),
        ((3, 4), (4, 50_001)),
        ((3, 50_001), (50_001, 4)),
        ((9,), (9, 2)),
        ((2, 9), (9,)),
        ((9,), (9,)),
        ((1, 9), (9, 2)),
        ((0, 3), (3, 2)),
    ],
)
def test_a_product_in_pieces_is_the_product(left, right):
    rng = np.random.default_rng(0)
    a, b = (rng.integers(-9, 9, shape).astype(float) for shape in (left, right))
    assert np.array_equal(matmul(a, b), a @ b) and np.array_equal(matmul(b.T, a.T), (a @ b).T)


@pytest.mark.parametrize("outlier", [-3, 700, 2**62, -(2**63)])
def test_a_key_that_the_sample_misses_is_numbered(outlier):
    keys = np.random.default_rng(0).integers(50, size=300_000)
    keys[200_001] = outlier
    codes, distinct = number(keys)
    assert (distinct[codes] == keys).all() and len(distinct) == 51


@pytest.mark.parametrize("spread", [0.1, 8, 100])
@pytest.mark.parametrize("rows", [0, 7, 1001])
def test_the_sum_of_logs(rows, spread):
    logs = spread * np.random.default_rng(rows).normal(size=rows)
    assert sum_of_logs(np.exp(logs)) == pytest.approx(logs.sum(), rel=1e-12)
