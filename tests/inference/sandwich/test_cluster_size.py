"""Seeded placebos: how often a 5% test rejects, beside what betahat says of it. Run this file to print the rates."""

import numpy as np
import pytest

import betahat as bh

STATE, YEAR = np.indices((50, 6)).reshape(2, -1)
AFTER = (YEAR >= 3) * 1.0


def rejections(columns, runs, **options):
    """Return the rate for `d`, with errors that are random walks within each state, and one of the fits."""
    rng, rejected = np.random.default_rng(0), []
    for _ in range(runs // 250):
        outcomes = {f"y{j}": rng.normal(size=(50, 6)).cumsum(axis=1).ravel() for j in range(250)}
        formula = f"{' + '.join(outcomes)} ~ {' + '.join(columns)} | state + year"
        data = {"state": STATE, "year": YEAR} | columns | outcomes
        tests = bh.ols_many(formula, data, cluster="state", **options).tidy().filter(term="d")
        rejected += list(tests["p_value"] < 0.05)
    return np.mean(rejected), bh.ols(f"y0 ~ {' + '.join(columns)} | state + year", data, cluster="state", **options)


def average_with_a_lone_state(weight):
    """Make d the average of two effects, of which that with this weight rests on state 0 alone."""
    own, others = (STATE == 0) * AFTER, (STATE % 2 == 1) * AFTER
    return {"d": own + others, "gap": (1 - weight) * own - weight * others}


def hidden_share(weight):
    return weight**2 / (weight**2 + (1 - weight) ** 2 / 25 + 1 / 24)


@pytest.mark.parametrize(
    ("treated", "low", "high"), [(2, 0.27, 0.37), (3, 0.15, 0.24), (5, 0.09, 0.15), (15, 0.035, 0.08)]
)
def test_the_note_comes_where_cr1_rejects_too_often(treated, low, high):
    rate, fit = rejections({"d": (treated > STATE) * AFTER}, 1000)
    assert low < rate < high
    assert ("Few clusters carry" in str(fit.notes)) == (treated < 15)


@pytest.mark.parametrize(("weight", "low", "high"), [(0.003, 0.035, 0.075), (0.09, 0.045, 0.09), (0.25, 0.13, 0.21)])
def test_an_error_is_missing_where_the_textbook_one_rejects_too_often(weight, low, high):
    columns = average_with_a_lone_state(weight)
    rate, textbook = rejections(columns, 1000, textbook=True)
    assert low < rate < high
    error = textbook.with_vcov(cluster="state").se["d"]
    assert np.isnan(error) if hidden_share(weight) > 0.1 else error == pytest.approx(textbook.se["d"], rel=1e-12)


if __name__ == "__main__":
    for weight in 0.003, 0.0645, 0.0905, 0.133, 0.17, 0.252, 0.55:
        rate = rejections(average_with_a_lone_state(weight), 10_000, textbook=True)[0]
        print(f"hidden {hidden_share(weight):.3f}: {rate:.1%}")
    for treated in 2, 3, 5, 10, 12, 25:
        rates = (
            rejections({"d": (treated > STATE) * AFTER}, runs, vcov=kind)[0]
            for kind, runs in [("CR1", 10_000), ("CR2", 4_000)]
        )
        print(f"{treated} treated:", *(f"{rate:.1%}" for rate in rates))
