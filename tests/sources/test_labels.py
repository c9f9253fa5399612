"""Levels are matched and ordered alike, whichever way is taken."""

import pickle

import numpy as np
import polars as pl
import pytest

from betahat.sources.labels import Values, combine, encode
from betahat.sources.spelling import as_numbers, may_be_number


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("combined", [False, True])
def test_levels_taken_from_the_same_ones_are_located_as_by_their_labels(seed, combined):
    rng = np.random.default_rng(seed)
    text, whole = (
        encode(pl.Series(each)) for each in (rng.integers(30, size=99).astype(str), rng.integers(3, size=99))
    )
    root = combine([text, whole] if combined else [text]).levels
    some = root.take(rng.permutation(len(root))[:20])
    family = [root, some, some.take(rng.permutation(20)[:7]), root.take(rng.permutation(len(root))[:9])]

    for one in family:
        for other in family:
            stranger = pickle.loads(pickle.dumps(other))
            assert one.locate(other).tolist() == one.locate(stranger).tolist()
            assert other.hashes.tolist() == stranger.hashes.tolist()


@pytest.mark.parametrize("count", [9, 900])
def test_text_is_ordered_by_code_point_or_else_as_numbers(count):
    rng = np.random.default_rng(count)
    words = list({"".join(rng.choice(list("aB é😀～1"), 5)) + "z" for _ in range(count)})
    numbers = [f"{zeros}{k}" for k in rng.permutation(count // 3) for zeros in ("0", "", "00")]

    for labels, key in ((words, None), (numbers, lambda label: (int(label), label))):
        assert [labels[k] for k in Values(pl.Series(labels)).order()] == sorted(labels, key=key)


def test_the_screen_passes_every_number():
    rng = np.random.default_rng(0)
    labels = ["".join(rng.choice(list("0123456789.eEdDxf+- "), 3)) for _ in range(5000)]
    labels += ["inf", "-Infinity", "+INF", "1E5"]

    numbers = [label for label, value in zip(labels, as_numbers(pl.Series(labels)), strict=True) if value is not None]

    assert len(numbers) > 500 and all(map(may_be_number, numbers))
    assert not may_be_number("id-7")
