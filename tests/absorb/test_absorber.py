"""The absorber against explicit dummies."""

import pickle

import numpy as np
import pytest

from betahat.absorb import LEVERAGE_LIMIT, Absorber, identification, modular, rank, solver
from betahat.absorb.basis import Variables
from betahat.absorb.dummies import CellBatch, Dummies
from betahat.absorb.singletons import kept_levels
from betahat.errors import ConvergenceError, LimitError
from betahat.linalg.doubledouble import DoubleDouble
from betahat.linalg.gram import cross_products
from betahat.linalg.group_sums import group_sums


def numbered(*labels):
    codes = [np.unique(each, return_inverse=True)[1].astype(np.int32) for each in labels]
    return codes, [int(each.max()) + 1 for each in codes]


def absorber_of(codes, sizes, weights=None):
    return Absorber.of(CellBatch(Dummies.plain(codes), weights), sizes, [Variables()] * len(sizes))


def dummies(codes, sizes):
    return np.hstack([np.eye(size)[each] for each, size in zip(codes, sizes, strict=True)])


def project(absorber, columns):
    z = np.column_stack([np.ones(len(columns)), columns])
    weights = absorber.batches[0].weights
    listed = list(np.ascontiguousarray(z.T))
    sums = [
        group_sums(c, s, listed, weights)
        for c, s in zip(absorber.batches[0].dummies.codes, absorber.sizes, strict=True)
    ]
    within, effects = absorber.project(cross_products([None, *listed[1:]], len(z), weights), sums)
    left = DoubleDouble.of(z)
    for each, codes in zip(effects, absorber.batches[0].dummies.codes, strict=True):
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


@pytest.mark.parametrize("seed", range(120))
def test_everything_agrees_with_explicit_dummies(seed):
    codes, sizes, weights, rng = panel(seed)
    absorber, d = absorber_of(codes, sizes, weights), dummies(codes, sizes)
    root = np.ones((len(d), 1)) if weights is None else np.sqrt(weights)[:, None]
    inverse = np.linalg.pinv(root * d, rcond=1e-10)
    z = rng.normal(size=(len(d), 1 + seed % 7)) + d @ rng.normal(size=(d.shape[1], 1 + seed % 7))
    expected = z - d @ (inverse @ (root * z))

    assert (absorber.rank, absorber.redundancy.exact) == (np.linalg.matrix_rank(d), True)

    within, left = project(absorber, z)
    np.testing.assert_allclose(left, expected, atol=1e-10)
    np.testing.assert_allclose(within, (root * expected).T @ (root * expected), atol=1e-10)

    sums = np.split(d.T @ (root**2 * z), np.cumsum(sizes[:-1]))
    effects = [each.high for each in absorber.solve(sums)]
    np.testing.assert_allclose(d @ np.vstack(effects), z - expected, atol=1e-10)

    def normalise(effects):
        return [each.high for each in identification.normalised(absorber, list(map(DoubleDouble.of, effects)))]

    one = normalise([each[:, 0] for each in effects])
    other = normalise(np.split(inverse @ (root * z)[:, 0], np.cumsum(sizes[:-1])))
    np.testing.assert_allclose(d @ np.concatenate(one), (z - expected)[:, 0], atol=1e-9)
    np.testing.assert_allclose(np.concatenate(one), np.concatenate(other), atol=1e-8)

    new = [np.concatenate([each, rng.integers(size, size=50)]) for each, size in zip(codes, sizes, strict=True)]
    rows = dummies(new, sizes)
    known = np.abs(rows - rows @ inverse @ (root * d)).max(axis=1) < 1e-8
    assert (
        identification.identified(identification.null_vectors(absorber), Dummies.plain(new)).tolist() == known.tolist()
    )

    new, u = [each[known] for each in new], rows[known] @ inverse
    np.testing.assert_allclose(absorber.leverage(Dummies.plain(new)), (u**2).sum(axis=1), rtol=1e-9)
    compact = absorber.coordinates(Dummies.plain(new)).compact()
    np.testing.assert_allclose(compact @ compact.T, u @ u.T, atol=1e-9 * (u**2).sum(axis=1).max())


@pytest.mark.parametrize("seed", range(60))
def test_singletons_go_as_they_would_one_round_at_a_time(seed):
    codes, sizes, _, rng = panel(seed)
    counts = rng.choice([1.0, 1.0, 1.0, 2.0], size=len(codes[0])) if seed % 2 else None
    rows = np.ones(len(codes[0])) if counts is None else counts.copy()
    while (alone := (rows > 0) & np.any([np.bincount(each, rows)[each] == 1 for each in codes], axis=0)).any():
        rows[alone] = 0

    cells = CellBatch(Dummies.plain(codes), counts, counts)
    kept = kept_levels([cells], [size + 2 for size in sizes], [Variables()] * len(sizes))

    for each, own in zip(kept, codes, strict=True):
        assert np.flatnonzero(each).tolist() == np.unique(own[rows > 0]).tolist()


def test_many_sparse_columns_agree_with_explicit_dummies():
    rng = np.random.default_rng(0)
    (codes, sizes), weights = numbered(np.arange(1200) // 4, rng.integers(5, size=1200)), rng.lognormal(size=1200)
    z, d = np.eye(60)[rng.integers(60, size=1200)] * rng.normal(size=(1200, 1)), dummies(codes, sizes)
    left = z - d[:, 1:] @ np.linalg.solve((d.T * weights @ d)[1:, 1:], (d.T * weights @ z)[1:])

    np.testing.assert_allclose(project(absorber_of(codes, sizes, weights), z)[0], left.T * weights @ left, atol=1e-11)


def test_a_pickle_keeps_the_cells_alone():
    codes, sizes, weights, _ = panel(7)
    absorber = absorber_of(codes, sizes, weights)
    before = pickle.dumps(absorber)
    leverage = absorber.leverage(Dummies.plain(codes))

    assert pickle.dumps(absorber) == before
    assert pickle.loads(before).leverage(Dummies.plain(codes)).tolist() == leverage.tolist()


def chain(rng):
    link = np.arange(40_000)
    return link // 2, (link + 1) // 2


def grid(rng):
    vertex = rng.permutation(90 * 90).reshape(90, 90)
    ends = np.hstack([[vertex[1:].ravel(), vertex[:-1].ravel()], [vertex[:, 1:].ravel(), vertex[:, :-1].ravel()]])
    return np.arange(ends.size) // 2, ends.T.ravel()


def string_of_tangles(rng):
    """Slow to iterate on, and dense to factorise."""
    worker = np.arange(60_000) // 15
    return worker, np.where(rng.random(60_000) < 0.001, 1, 0) * 100 + worker // 200 * 100 + rng.integers(
        100, size=60_000
    )


def ring(rng):
    row = np.arange(30_000)
    return row // 10, row % 1304, row % 10  # odd firms are seen only in odd years


def sticky(rng):
    row = np.arange(40_000)
    firm = row // 2000 * 50 + rng.integers(52, size=40_000)[np.cumsum((rng.random(40_000) < 0.05) | (row % 10 == 0))]
    return row // 10, firm, firm % 7 * 10 + row % 10


def nearly_nested(rng):
    """Pupils, teachers and schools, with too many levels for a dense factor."""
    pupil = np.arange(48_000) // 4
    teacher = pupil // 2 + rng.integers(12, size=48_000)
    return pupil, teacher, teacher // 8 + (rng.random(48_000) < 0.01)


def gravity(rng):
    origin, destination, year = np.indices((40, 40, 30)).reshape(3, -1)[:, rng.random(48_000) < 0.4]
    return origin * 40 + destination, origin * 30 + year, destination * 30 + year


def age_period_cohort(rng):
    person, year = np.indices((2000, 40)).reshape(2, -1)[:, rng.random(80_000) < 0.2]
    return person, year, year - person % 50


def tangle(rng):
    return rng.integers([[3000], [500], [40], [7]], size=(4, 20_000))


SHAPES = [chain, grid, string_of_tangles, ring, sticky, nearly_nested, gravity, age_period_cohort, tangle]
TOO_HARD = [(nearly_nested, 9), (nearly_nested, 12), (gravity, 12)]


@pytest.mark.parametrize(
    ("shape", "orders"),
    [(s, o) for s in SHAPES for o in (None, 1, 5, 9, 12) if (s, o) not in TOO_HARD],
)
def test_hard_panels_give_residuals_that_are_known_exactly(shape, orders):
    """Every cell comes twice, with residuals e and -e, which are thus orthogonal to every dummy."""
    rng = np.random.default_rng(0)
    codes, sizes = numbered(*shape(rng))
    n = len(codes[0])
    order = rng.permutation(2 * n)
    codes = [np.tile(each, 2)[order] for each in codes]
    weights = None if orders is None else np.tile(10 ** rng.uniform(0, orders, n), 2)[order]
    e = np.kron([[1], [-1]], rng.integers(-99, 100, size=(n, 1)))[order, 0] / 64
    parts = [rng.integers(-999, 1000, size=size)[each] for each, size in zip(codes, sizes, strict=True)]
    smooth = sum(each.astype(float) for each in codes)
    cases = [
        (e + sum(parts), e),
        (e + smooth, e),
        (1.75e12 + 1e6 * parts[np.argmax(sizes)] + parts[-1] + e, e),
        (1e8 * sum(parts) + e, e),
        (2.0**-300 * (e + sum(parts)), 2.0**-300 * e),
        (2.0**300 * (e + smooth), 2.0**300 * e),
        (sum(parts) + smooth, 0 * e),
        (0 * e, 0 * e),
    ]
    z, expected = (np.column_stack(each) for each in zip(*cases, strict=True))

    within, left = project(absorber_of(codes, sizes, weights), z)

    def length(columns):
        return np.sqrt((columns**2).T @ (np.ones(2 * n) if weights is None else weights))

    allowed = np.where(expected.any(axis=0), np.minimum(2e-11 * length(expected), 2e-13 * length(z)), 1e-13 * length(z))
    assert (length(left - expected) <= allowed).all(), length(left - expected) / allowed
    # `within` is the difference of two sets of cross-products, each good to 2e-29.
    error = np.abs(within.diagonal() - length(expected) ** 2)
    assert (
        error <= 1e-13 * length(expected) ** 2 + np.where(expected.any(axis=0), 4e-29, 1e-26) * length(z) ** 2
    ).all()


@pytest.mark.parametrize(
    ("shape", "redundant"), [(chain, 1), (grid, 1), (ring, 3), (age_period_cohort, 3), (tangle, 3)]
)
def test_the_rank_of_large_panels(shape, redundant):
    codes, sizes = numbered(*shape(np.random.default_rng(0)))
    absorber = absorber_of(codes, sizes)

    assert sum(sizes) - absorber.rank == redundant
    assert absorber.redundancy.exact


@pytest.mark.parametrize("seed", [seed for seed in range(60) if seed % 5 > 1])
def test_a_rank_that_is_too_costly_to_eliminate_is_probed(seed, monkeypatch):
    monkeypatch.setattr(rank, "free_levels", lambda cells, classes: None)
    codes, sizes, weights, _ = panel(seed)
    absorber, true = absorber_of(codes, sizes, weights), np.linalg.matrix_rank(dummies(codes, sizes))

    assert absorber.rank == true
    assert absorber.leverage(Dummies.plain(codes)) @ (
        np.ones(len(codes[0])) if weights is None else weights
    ) == pytest.approx(true)


@pytest.mark.parametrize(("countries", "years"), [(12, 5), (6, 20), (40, 30)])
@pytest.mark.parametrize("work", [-(10**12), modular.WORK])
def test_the_rank_of_a_gravity_model(countries, years, work, monkeypatch):
    monkeypatch.setattr(modular, "WORK", work)
    i, j, t = np.indices((countries, countries, years)).reshape(3, -1)
    kept = (i != j) & (np.random.default_rng(0).random(len(i)) < 0.9)
    codes, sizes = numbered(*(each[kept] for each in (i * years + t, j * years + t, i * countries + j)))

    assert sum(sizes) - absorber_of(codes, sizes).rank == 2 * countries + years - 1


@pytest.mark.parametrize("orders", [0, 4, 10])
def test_every_link_of_a_chain_has_leverage_one(orders):
    codes, sizes = numbered(*(each[:1200] for each in chain(None)))
    weights = 10 ** np.random.default_rng(0).uniform(0, orders, 1200)

    np.testing.assert_allclose(
        absorber_of(codes, sizes, weights).leverage(Dummies.plain(codes)) * weights, 1, rtol=1e-10
    )


@pytest.mark.parametrize("shape", [ring, age_period_cohort, gravity])
def test_sums_that_are_only_rounding_explain_nothing(shape):
    rng = np.random.default_rng(0)
    codes, sizes = numbered(*shape(rng))
    absorber = absorber_of(codes, sizes)
    left = project(absorber, rng.normal(size=len(codes[0])))[1]

    effects = absorber.solve([np.bincount(each, left[:, 0])[:, None] for each in codes], np.linalg.norm(left, axis=0))

    assert np.abs(sum(each.high[rows] for each, rows in zip(effects, codes, strict=True))).max() < 1e-10


def test_a_long_chain_of_singletons_unravels():
    link = np.arange(400_000, dtype=np.int32)

    cells = CellBatch(Dummies.plain([link // 2, (link + 1) // 2]))

    assert not np.concatenate(kept_levels([cells], [200_000, 200_001], [Variables()] * 2)).any()


def test_leverage_is_refused_past_its_limit():
    codes, sizes = numbered(*chain(None))

    with pytest.raises(LimitError, match=f"{LEVERAGE_LIMIT:,} levels"):
        absorber_of(codes, sizes).leverage(Dummies.plain(codes))


def test_no_convergence_is_an_error(monkeypatch):
    monkeypatch.setattr(solver, "MOST_STEPS", 1)
    codes, sizes = numbered(*nearly_nested(np.random.default_rng(0)))
    assert sum(sizes) - max(sizes) > LEVERAGE_LIMIT

    with pytest.raises(ConvergenceError, match="did not converge"):
        project(absorber_of(codes, sizes), np.sin(codes[0] * codes[1]))


def test_weights_beyond_the_range_of_rounding_are_answered_rightly_or_refused():
    refused = 0
    for seed in [*(seed for seed in range(100) if seed % 5), 114, 302, 373]:  # in those three, a solution runs away
        codes, sizes, _, rng = panel(seed)
        weights = np.tile(10 ** rng.uniform(0, 20, len(codes[0])), 2)
        e = np.kron([1, -1], rng.integers(1, 99, len(codes[0]))) / 64
        codes = [np.tile(each, 2) for each in codes]
        z = e + sum(rng.integers(-999, 999, size)[each] for each, size in zip(codes, sizes, strict=True))
        try:
            left = project(absorber_of(codes, sizes, weights), z)[1][:, 0]
        except ConvergenceError:
            refused += 1
            assert len(codes) > 2
        else:
            assert weights @ (left - e) ** 2 < 1e-22 * (weights @ e**2)

    assert 0 < refused < 40
