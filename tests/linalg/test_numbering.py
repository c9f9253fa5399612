"""Numbering pairs of codes, and translating several columns at once."""

import numpy as np
import pytest

from betahat.linalg import numbering


@pytest.mark.parametrize("sizes", [(3, 5), (40, 900), (5_000, 700), (70_000, 70_000)])
def test_pairs_are_numbered_by_a_table_by_bits_or_by_hashing(sizes):
    rng = np.random.default_rng(sizes[0])
    first, second = (rng.integers(size, size=300_000 if size > 1000 else 2000, dtype=np.int32) for size in sizes)
    first, second = first[: len(second)], second[: len(first)]
    codes, keys = numbering.number_pairs(first, sizes[0], second, sizes[1])
    assert np.array_equal(keys[codes], first.astype(np.int64) * sizes[1] + second) and len(set(keys)) == len(keys)


def test_rows_that_any_translation_loses_are_dropped():
    rng = np.random.default_rng(0)
    codes = [rng.integers(size, size=5000, dtype=np.int32) for size in (900, 30)]
    tables = [np.where(rng.random(size) < 0.01, -1, rng.permutation(size)).astype(np.int32) for size in (900, 30)]
    found, kept, lost = numbering.translated_together(codes, tables)
    expected = np.array([table[each] for table, each in zip(tables, codes, strict=True)])
    stays = expected.min(axis=0) >= 0
    assert np.array_equal(found, expected[:, stays]) and len(lost)
    assert np.array_equal(kept, np.flatnonzero(stays)) and np.array_equal(lost, np.flatnonzero(~stays))
