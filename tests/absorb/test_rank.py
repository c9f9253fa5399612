"""The rank of three or more factors, at sizes where no dense matrix could show it."""

import numpy as np
import pytest

import betahat as bh
from betahat.absorb import Absorber, modular
from betahat.absorb.basis import Variables
from betahat.absorb.dummies import CellBatch, Dummies


def numbered(labels):
    return [np.unique(each, return_inverse=True)[1] for each in labels]


def absorber_of(codes, weights=None):
    sizes = [each.max() + 1 for each in codes]
    return Absorber.of(CellBatch(Dummies.plain(codes), weights), sizes, [Variables()] * len(codes))


def small_part(rng):
    """Return three or four factors that are sums of a few coordinates, as age, period and cohort are."""
    points = rng.integers(rng.integers(2, 7), size=(3, rng.integers(8, 60)))
    labels = [points[0], points[1], points[0] - points[1], points[0] + 2 * points[1], points[2], points[2] + points[0]]
    return numbered([labels[k] for k in rng.permutation(6)[:4]])


@pytest.mark.parametrize(("work", "count"), [(modular.WORK, 500), (-(10**12), 30)])
@pytest.mark.parametrize("seed", range(6))
def test_the_ranks_of_many_connected_parts_add_up(seed, work, count, monkeypatch):
    monkeypatch.setattr(modular, "WORK", work)
    rng, factors = np.random.default_rng(seed), 3 + seed % 2
    parts = [small_part(rng)[:factors] for _ in range(count)]
    ranks = [np.linalg.matrix_rank(np.hstack([np.eye(c.max() + 1)[c] for c in codes])) for codes in parts]
    labels = np.hstack([np.array(codes) + 100 * k for k, codes in enumerate(parts)])
    weights = 10 ** rng.uniform(0, 2 * seed, labels.shape[1]) if seed else None

    absorber = absorber_of(numbered(rng.permutation(labels.T).T), weights)

    assert (absorber.rank, absorber.redundancy.exact) == (sum(ranks), True)


@pytest.mark.parametrize("seed", range(2))
def test_a_redundancy_among_three_large_tangled_factors_is_found(seed):
    """c = a - b makes the three linear trends redundant, beside the two constants."""
    a, b = np.random.default_rng(seed).integers(3000, size=(2, 60_000))
    a, b = a[abs(a - b) < 1500], b[abs(a - b) < 1500]
    absorber = absorber_of(numbered([a, b, a - b]))

    assert (sum(absorber.sizes) - absorber.rank, absorber.redundancy.exact) == (3, True)


def test_age_period_and_cohort_within_groups():
    rng = np.random.default_rng(0)
    g, age, year = np.indices((1500, 4, 3)).reshape(3, -1)
    data = dict(zip("xy", rng.normal(size=(2, len(g))), strict=True), g=g, age=age, year=year, cohort=year - age)

    fit = bh.ols("y ~ x | g^age + g^year + g^cohort", data)

    assert fit.df_resid == 1500 * (12 - (4 + 3 + 6 - 3)) - 1
    assert fit.within_r2 < 0.01


def tangled_blocks(count):
    """Age, period and cohort in blocks that a fourth factor links, with a redundancy in each that no pair shows."""
    g, age, year = np.indices((count, 4, 3)).reshape(3, -1)
    link = np.random.default_rng(0).integers(3, size=len(g))
    return numbered([g * 10 + age, g * 10 + year, g * 10 + year - age + 4, link])


@pytest.mark.parametrize(("count", "is_refused"), [(490, False), (510, True)])
def test_hundreds_of_redundancies_in_one_part_are_counted_or_refused(count, is_refused, monkeypatch):
    exact = absorber_of(tangled_blocks(count)).rank
    monkeypatch.setattr(modular, "WORK", -(10**12))
    if is_refused:
        with pytest.raises(bh.BetahatError, match="more than 500 ways"):
            absorber_of(tangled_blocks(count)).rank  # noqa: B018
    else:
        assert absorber_of(tangled_blocks(count)).rank == exact == count * 10 + 2


@pytest.mark.parametrize(("slopes", "counties"), [("t", 700), ("t, s", 700), ("age", 90)])
def test_fractional_slopes_that_repeat_a_finer_factors_are_counted(slopes, counties):
    """Each county's slopes are its units'; with age, only to within rounding."""
    rng = np.random.default_rng(0)
    unit, year = np.indices((3 * counties, 6)).reshape(2, -1)
    t, s, x, y = rng.normal(size=(4, len(unit)))
    age = t - rng.normal(size=3 * counties)[unit]
    data = {"unit": unit, "county": unit // 3, "year": year, "t": t, "s": s, "age": age, "x": x, "y": y}

    fit, same = (bh.ols(f"y ~ x | unit[t, s] + year{more}", data) for more in (f" + county[{slopes}]", ""))

    assert (fit.df_resid, fit.notes) == (same.df_resid, same.notes)
    assert fit.se["x"] == pytest.approx(same.se["x"], rel=1e-9)


@pytest.mark.parametrize("seed", range(30))
def test_the_rank_of_short_panels_with_slopes_that_repeat_to_within_rounding(seed):
    """With so few rows, some exact null vectors lean on the rounding of age."""
    rng = np.random.default_rng(seed)
    unit, year = np.indices((30, 4)).reshape(2, -1)[:, rng.random(120) < 0.85]
    t, (x, y, z) = year / 10, rng.normal(size=(3, len(unit)))
    age, firm = t - rng.normal(size=30)[unit], np.where(z > 1, rng.integers(10, size=len(unit)), unit % 10)
    data = {"unit": unit, "county": unit // 2, "firm": firm, "t": t, "age": age, "x": x, "y": y}
    units, counties, firms = np.eye(30)[unit], np.eye(15)[unit // 2], np.eye(10)[firm]
    dummies = np.hstack([units, units * t[:, None], counties * age[:, None], firms, firms * age[:, None]])

    fit = bh.ols("y ~ x | unit[t] + county[age] + firm[age]", data)

    assert fit.df_resid == len(unit) - np.linalg.matrix_rank(np.c_[dummies, x], tol=1e-9)
