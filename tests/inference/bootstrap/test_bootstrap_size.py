"""How often the bootstrap rejects a true value at 5%. Run as a script, it prints the tables of docs/bootstrap.md."""

from functools import partial

import numpy as np

import betahat as bh


def placebo(treated, states, rng):
    """A law in the last three of six years, where the errors are random walks."""
    state, year = np.indices((states, 6)).reshape(2, -1)
    y, law = rng.normal(size=(states, 6)).cumsum(axis=1).ravel(), (state < treated) * (year >= 3) * 1.0
    return bh.ols("y ~ d | state + year", {"y": y, "d": law, "state": state, "year": year}, cluster="state")


def few_clusters(clusters, rng):
    """Half of the variance of the regressor and of the error is the cluster's."""
    state = np.arange(clusters).repeat(30)
    y, d = rng.normal(size=(2, len(state))) + rng.normal(size=(2, clusters))[:, state]
    return bh.ols("y ~ d", {"y": y, "d": d, "state": state}, cluster="state")


def weak_instrument(rng):
    state = np.arange(20).repeat(20)
    y, z, noise = rng.normal(size=(3, 400)) + rng.normal(size=(3, 20))[:, state]
    return bh.ols("y ~ 1 | d ~ z", {"y": y, "d": 0.05 * z + y + 0.5 * noise, "z": z, "state": state}, cluster="state")


def uneven_rows(rng):
    d = rng.lognormal(size=50)
    return bh.ols("y ~ d", {"y": np.sqrt(d) * rng.normal(size=50), "d": d}, vcov="HC1")


def rates(design, runs, others=()):
    """Return the percentage rejected by the fit's own test, by other covariances, and by the bootstrap."""
    rng, p_values = np.random.default_rng(0), []
    for seed in range(runs):
        fit = design(rng)
        more = (fit.with_vcov(kind, cluster="state" if "CR" in kind else None) for kind in others)
        p_values.append([*(each.p["d"] for each in (fit, *more)), fit.bootstrap("d = 0", 399, seed=seed).p_value])
    return 100 * np.mean(np.array(p_values) < 0.05, axis=0)


def test_it_keeps_its_size_with_six_clusters_and_rejects_less_than_cr1():
    own, drawn = rates(partial(few_clusters, 6), 300)
    assert 2.5 < drawn < 7.5 and drawn < own  # two standard errors on either side of 5


def test_it_keeps_its_size_with_a_weak_instrument():
    own, drawn = rates(weak_instrument, 150)
    assert 1 < drawn < 10 < own


def test_with_two_treated_states_it_hardly_ever_rejects():
    own, drawn = rates(partial(placebo, 2, 50), 60)
    assert drawn == 0 and own > 15


if __name__ == "__main__":
    designs = {f"{treated} treated of 50": partial(placebo, treated, 50) for treated in (2, 3, 4, 5, 10)}
    designs |= {"6 clusters": partial(few_clusters, 6), "weak instrument": weak_instrument}
    for name, design in designs.items():
        print(name, "CR1, CR2, CR3, bootstrap:", rates(design, 1000, ("CR2", "CR3")).round(1), flush=True)
    print("50 uneven rows", "HC1, HC2, HC3, bootstrap:", rates(uneven_rows, 1000, ("HC2", "HC3")).round(1))
