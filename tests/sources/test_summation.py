"""Work grows in step with the number of batches."""

from dataclasses import dataclass

import numpy as np
import polars as pl
import pytest

from betahat.sources.labels import Combinations, combine, encode
from betahat.sources.summation import add_up


@dataclass
class Joined:
    """A result that grows, and counts the values that its additions copied."""

    values: np.ndarray
    copied: int = 0

    def __add__(self, later):
        values = np.concatenate([self.values, later.values])
        return Joined(values, self.copied + later.copied + len(values))


def test_growing_results_are_added_in_order_and_copied_few_times():
    sizes = np.random.default_rng(0).integers(0, 200, size=1000)
    total = add_up(map(Joined, np.split(np.arange(sizes.sum()), np.cumsum(sizes))))
    assert np.array_equal(total.values, np.arange(sizes.sum()))
    assert total.copied < 2 * np.log2(len(sizes)) * sizes.sum()


def test_results_of_one_size_do_not_pile_up():
    alive = []

    @dataclass
    class Wide:
        sums: np.ndarray

        def __add__(self, later):
            alive.pop()
            return Wide(self.sums + later.sums)

    def results():
        for k in range(100):
            assert len(alive) <= 1
            alive.append(k)
            yield Wide(np.full((9, 9), k))

    assert (add_up(results()).sums == sum(range(100))).all()


@pytest.mark.parametrize("text", [False, True])
def test_a_few_labels_are_found_among_many_without_uniting_them_all(text, monkeypatch):
    rng = np.random.default_rng(0)
    pairs = rng.permutation([(a, b) for a in range(40) for b in range(40)])

    def coded(rows):
        return combine([encode(pl.Series(each).cast(pl.String if text else pl.Int64)) for each in rows.T])

    known, rows, united, union = coded(pairs[:1000]), rng.integers(1600, size=50), [], Combinations.union
    monkeypatch.setattr(Combinations, "union", lambda self, other: united.append(len(self)) or union(self, other))
    assert np.array_equal(coded(pairs[rows]).among(known.levels), np.append(known.codes, [-1] * 600)[rows])
    assert max(united) <= 50
