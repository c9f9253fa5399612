"""The absorber against explicit dummies."""

import pickle

import numpy as np
import pytest

from betahat.absorb import Absorber, kept_cells
from betahat.linalg.doubledouble import DoubleDouble
from betahat.linalg.groups import group_sums


def numbered(*labels):
    codes = [np.unique(each, return_inverse=True)[1].astype(np.int32) for each in labels]
    return codes, [int(each.max()) + 1 for each in codes]


def dummies(codes, sizes):
    return np.hstack([np.eye(size)[each] for each, size in zip(codes, sizes, strict=True)])


def project(absorber, columns):
    z = np.column_stack([np.ones(len(columns)), columns])
    weights = absorber.weights
    weighted = DoubleDouble.of(z) if weights is None else DoubleDouble.of(z) * weights[:, None]
    listed = list(np.ascontiguousarray(z.T))
    sums = [group_sums(c, s, listed, weights) for c, s in zip(absorber.codes, absorber.sizes, strict=True)]
    within, effects = absorber.project(weighted.T @ z, sums)
    left = DoubleDouble.of(z)
    for each, codes in zip(effects, absorber.codes, strict=True):
        left = left - each[codes]
    return within.high[1:, 1:], left.high[:, 1:]


def panel(seed):
    """Return 1 to 5 factors of mixed kinds, and weights."""
    rng = np.random.default_rng(seed)
    n = int(rng.integers(5, 400))
    row, island = np.arange(n), rng.integers(rng.integers(1, 5), size=n) * 1000
    labels = []
    for _ in range(1 + seed % 5):
        size = int(rng.integers(1, 2 + n // rng.choice([2, 5, 30])))
        kinds = [
            rng.integers(size, size=n),
            rng.integers(size, size=n) + island,
            rng.geometric(1 / (1 + size / 3), size=n),
            (row + rng.integers(4)) // rng.integers(2, 6),
            row % size,
        ]
        if labels:
            kinds += [labels[-1] // 3, labels[0] - labels[-1], np.where(rng.random(n) < 0.03, 0, labels[0] // 2)]
        labels.append(kinds[rng.integers(len(kinds))])
    return *numbered(*labels), rng.lognormal(size=n) if seed % 2 else None, rng


@pytest.mark.parametrize("seed", range(200))
def test_everything_agrees_with_explicit_dummies(seed):
    codes, sizes, weights, rng = panel(seed)
    absorber, d = Absorber(codes, sizes, weights), dummies(codes, sizes)
    root = np.ones((len(d), 1)) if weights is None else np.sqrt(weights)[:, None]
    inverse = np.linalg.pinv(root * d, rcond=1e-10)
    z = rng.normal(size=(len(d), 1 + seed % 7)) + d @ rng.normal(size=(d.shape[1], 1 + seed % 7))
    expected = z - d @ (inverse @ (root * z))

    assert (absorber.rank, absorber.rank_is_exact) == (np.linalg.matrix_rank(d), True)

    within, left = project(absorber, z)
    np.testing.assert_allclose(left, expected, atol=1e-10)
    np.testing.assert_allclose(within, (root * expected).T @ (root * expected), atol=1e-10)

    sums = np.split(d.T @ (root**2 * z), np.cumsum(sizes[:-1]))
    effects = absorber.solve(sums)
    np.testing.assert_allclose(d @ np.vstack(effects), z - expected, atol=1e-10)

    one = absorber.normalise([each[:, 0] for each in effects])
    other = absorber.normalise(np.split(inverse @ (root * z)[:, 0], np.cumsum(sizes[:-1])))
    np.testing.assert_allclose(d @ np.concatenate(one), (z - expected)[:, 0], atol=1e-9)
    np.testing.assert_allclose(np.concatenate(one), np.concatenate(other), atol=1e-8)

    new = [np.concatenate([each, rng.integers(size, size=50)]) for each, size in zip(codes, sizes, strict=True)]
    rows = dummies(new, sizes)
    known = np.abs(rows - rows @ inverse @ (root * d)).max(axis=1) < 1e-8
    assert absorber.identified(new).tolist() == known.tolist()

    new, u = [each[known] for each in new], rows[known] @ inverse
    np.testing.assert_allclose(absorber.leverage(new), (u**2).sum(axis=1), rtol=1e-9)
    compact = absorber.coordinates(new).compact()
    np.testing.assert_allclose(compact @ compact.T, u @ u.T, atol=1e-9 * (u**2).sum(axis=1).max())


@pytest.mark.parametrize("seed", range(60))
def test_singletons_go_as_they_would_one_round_at_a_time(seed):
    codes, sizes, _, rng = panel(seed)
    counts = rng.choice([1.0, 1.0, 1.0, 2.0], size=len(codes[0])) if seed % 2 else None
    rows = np.ones(len(codes[0])) if counts is None else counts.copy()
    while (alone := (rows > 0) & np.any([np.bincount(each, rows)[each] == 1 for each in codes], axis=0)).any():
        rows[alone] = 0

    kept = kept_cells(codes, [size + 2 for size in sizes], counts)

    assert kept is None if rows.all() else kept.tolist() == (rows > 0).tolist()


def test_a_pickle_keeps_the_cells_alone():
    codes, sizes, weights, _ = panel(7)
    absorber = Absorber(codes, sizes, weights)
    before = pickle.dumps(absorber)
    leverage = absorber.leverage(codes)

    assert pickle.dumps(absorber) == before
    assert pickle.loads(before).leverage(codes).tolist() == leverage.tolist()
