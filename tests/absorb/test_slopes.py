"""Absorbed slopes against explicit dummies."""

import numpy as np
import pytest

from betahat.absorb import Absorber, identification, rank
from betahat.absorb.basis import Precision, Variables
from betahat.absorb.dummies import CellBatch, Dummies, DummySums
from betahat.absorb.singletons import kept_levels
from betahat.linalg.gram import cross_products


def design(seed):
    """Return 1 to 4 effects, with slopes on variables that vary, are constant in levels, or repeat others."""
    rng = np.random.default_rng(seed)
    n = int(rng.integers(30, 300))
    row, codes, variables = np.arange(n), [], []
    for _ in range(1 + seed % 4):
        size = int(rng.integers(2, 2 + n // rng.choice([4, 10, 30])))
        kinds = [rng.integers(size, size=n), row * size // n, row % size, rng.integers(size, size=n) + row % 2 * size]
        codes.append(np.unique(kinds[rng.integers(4)], return_inverse=True)[1].astype(np.int32))
    for own in codes:
        other = codes[rng.integers(len(codes))]
        kinds = [other * 1.0, row % 3 * 1.0, (other - own) * 1.0, rng.integers(2, size=n) * (own % 2) * 1.0]
        if seed % 3:
            kinds += [rng.normal(size=n), other / 7, other * 0.1 - rng.normal(size=n)[own], rng.normal(size=n)[own]]
        slopes = [kinds[k] for k in rng.integers(len(kinds), size=rng.choice([0, 1, 1, 2]))]
        variables.append([None] * (not slopes or rng.random() < 0.75) + slopes)
    return CellBatch(Dummies(codes, variables), rng.lognormal(size=n) if seed % 5 < 2 else None), rng


def shape_of(dummies):
    widths = [(own[0] is None, sum(x is not None for x in own)) for own in dummies.variables]
    return [int(each.max()) + 1 for each in dummies.codes], [Variables(a, (Precision(),) * b) for a, b in widths]


def written_out(dummies, sizes):
    sets = [size for size, own in zip(sizes, dummies.variables, strict=True) for _ in own]
    parts = zip(sets, dummies.sets, strict=True)
    return np.hstack([np.eye(size)[codes] * (1 if x is None else x[:, None]) for size, (codes, x) in parts])


def left_of(absorber, z):
    (cells,), columns = absorber.batches, [None, *np.ascontiguousarray(z.T)]
    sums = DummySums([each.size for each in absorber.bases for _ in each.kept], len(columns))
    products = cross_products(columns, len(z), cells.weights)
    within, effects = absorber.project(products, sums.add(cells.dummies, columns, cells.weights).total())
    return within.high, (np.column_stack([np.ones(len(z)), z]) - cells.dummies.dot(effects)).high


@pytest.mark.parametrize("seed", range(150))
def test_everything_agrees_with_explicit_dummies(seed, monkeypatch):
    cells, rng = design(seed)
    if seed % 7 == 0:
        monkeypatch.setattr(rank, "free_levels", lambda cells, classes: None)
    sizes, variables = shape_of(cells.dummies)
    absorber, d = Absorber.of(cells, sizes, variables), written_out(cells.dummies, sizes)
    root = np.ones((len(d), 1)) if cells.weights is None else np.sqrt(cells.weights)[:, None]
    inverse = np.linalg.pinv(root * d, rcond=1e-11)
    z = np.column_stack([np.ones(len(d)), rng.normal(size=(len(d), 5)) + d @ rng.normal(size=(d.shape[1], 5))])
    expected = z - d @ (inverse @ (root * z))

    assert (absorber.rank, absorber.redundancy.exact) == (np.linalg.matrix_rank(d), True)

    within, left = left_of(absorber, z[:, 1:])
    np.testing.assert_allclose(left, expected, atol=1e-8)
    np.testing.assert_allclose(within, (root * expected).T @ (root * expected), atol=1e-8)

    # The fitted rows, and others whose first effect is that of another row.
    other = cells.dummies[rng.permutation(len(d))]
    moved = Dummies([other.codes[0], *cells.dummies.codes[1:]], cells.dummies.variables)
    new = Dummies.concatenate([cells.dummies, moved[:50]])
    rows = written_out(new, sizes)
    known = np.abs(rows - rows @ inverse @ (root * d)).max(axis=1) < 1e-7
    assert identification.identified(identification.null_vectors(absorber), new).tolist() == known.tolist()

    u = rows[known] @ inverse
    np.testing.assert_allclose(absorber.leverage(new[known]), (u**2).sum(axis=1), rtol=1e-7, atol=1e-12)
    compact = absorber.coordinates(new[known]).compact()
    np.testing.assert_allclose(compact @ compact.T, u @ u.T, atol=1e-8 * (u**2).sum(axis=1).max() + 1e-12)


@pytest.mark.parametrize("seed", range(40))
def test_levels_that_their_slopes_fit_exactly_go_as_they_would_one_round_at_a_time(seed):
    cells, rng = design(seed)
    cells = cells.take(np.flatnonzero(rng.random(cells.size) < 0.4))
    sizes, variables = shape_of(cells.dummies)
    alive, before = np.ones(cells.size, dtype=bool), None
    while alive.sum() != before:
        before = alive.sum()
        for codes, own in zip(cells.dummies.codes, cells.dummies.variables, strict=True):
            values = np.column_stack([np.ones(cells.size) if x is None else x for x in own])
            for level in np.unique(codes[alive]):
                rows = alive & (codes == level)
                alive[rows] = np.linalg.matrix_rank(values[rows], tol=1e-10) < rows.sum()

    kept = kept_levels([cells], sizes, variables)

    for each, codes in zip(kept, cells.dummies.codes, strict=True):
        assert np.flatnonzero(each).tolist() == np.unique(codes[alive]).tolist()


@pytest.mark.parametrize(("sloped", "unit"), [((0,), 0.125), ((1,), 0.125), ((0, 1), 1.0)])
def test_a_panel_with_few_movers_gives_residuals_that_are_known_exactly(sloped, unit):
    """Every cell comes twice, with residuals e and -e. There are too many firms for a dense factor."""
    rng, row = np.random.default_rng(0), np.arange(320_000)
    moves = (rng.random(len(row)) < 0.04) | (row % 8 == 0)
    firm = np.unique(row // 2000 * 50 + rng.integers(52, size=len(row))[np.cumsum(moves) - 1], return_inverse=True)[1]
    codes, time = [np.tile(each, 2).astype(np.int32) for each in (row // 8, firm)], np.tile(2000 + row % 8, 2) * unit
    dummies = Dummies(codes, [[None, time][: 1 + (f in sloped)] for f in range(2)])
    e = np.kron([1, -1], rng.integers(-99, 100, size=len(row))) / 64
    z = e + sum(rng.integers(-99, 99, len(row))[c] * (1 if x is None else x) for c, x in dummies.sets)
    absorber = Absorber.of(CellBatch(dummies), *shape_of(dummies))

    assert np.linalg.norm(left_of(absorber, z[:, None])[1][:, 1] - e) < 2e-11 * np.linalg.norm(e)
    assert absorber.redundancy.exact


@pytest.mark.parametrize("seed", range(1000, 1048))
def test_unequal_weights_and_far_origins_leave_the_rank_and_the_residuals(seed):
    """Every cell comes twice, with residuals e and -e."""
    (cells, rng), orders = design(seed), 4 * (1 + seed // 4 % 3)
    codes, given = cells.dummies.codes, cells.dummies.variables
    near = Dummies(codes, [[x if x is None else np.round(x * 64) / 64 for x in own] for own in given])
    far = Dummies(codes, [[x if x is None or own[0] is not None else x + 2e4 for x in own] for own in near.variables])
    sizes, variables = shape_of(near)
    dummies, weights = Dummies.concatenate([far, far]), np.tile(10 ** rng.uniform(0, orders, cells.size), 2)
    e = np.kron([1, -1], rng.integers(1, 99, cells.size)) / 64
    z = e + np.tile(written_out(near, sizes) @ rng.integers(-9, 9, written_out(near, sizes).shape[1]), 2)
    absorber = Absorber.of(CellBatch(dummies, weights), sizes, variables)

    assert absorber.rank == np.linalg.matrix_rank(written_out(near, sizes))
    assert weights @ (left_of(absorber, z[:, None])[1][:, 1] - e) ** 2 < 1e-20 * (weights @ e**2)


@pytest.mark.parametrize("seed", range(12))
def test_groups_with_equal_cells_are_merged_whatever_their_order_and_batches(seed):
    rng, (unit, t) = np.random.default_rng(seed), np.indices((150, 6)).reshape(2, -1)
    kept = rng.permutation(np.flatnonzero(t >= rng.integers(3, size=150)[unit]))
    unit, t = unit[kept].astype(np.int32), t[kept].astype(np.int32)
    dummies = Dummies([unit, t, (unit % 4 * 2 + t % 2)], [[None, t / 3][: 1 + seed % 2], [None], [None]])
    cells = CellBatch(dummies, rng.lognormal(size=6)[t] if seed % 3 else None)
    whole = Absorber.of(cells, *shape_of(dummies))
    parts = Absorber(whole.bases, [cells.take(each) for each in np.array_split(np.arange(len(t)), 3)])
    root = np.ones((len(t), 1)) if cells.weights is None else np.sqrt(cells.weights)[:, None]
    d, z = written_out(dummies, whole.sizes), rng.normal(size=(len(t), 2))
    hat = d @ np.linalg.pinv(root * d, rcond=1e-11) * root.T

    assert len(parts._reduced[0].starts) - 1 <= 12
    assert parts.rank == round(np.trace(hat))
    np.testing.assert_allclose(left_of(whole, z)[1][:, 1:], z - hat @ z, atol=1e-11)
    np.testing.assert_allclose(parts.leverage(dummies) * root[:, 0] ** 2, hat.diagonal(), rtol=1e-10)
