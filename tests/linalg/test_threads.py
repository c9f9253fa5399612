"""Work shared with the pool comes back in order, also from within the pool, and so do its errors."""

import threading

import numpy as np
import pytest

import betahat as bh
from betahat.linalg import threads as module
from betahat.linalg.threads import in_parallel, set_job_size, spans, together


@pytest.mark.parametrize("threads", ["1", "2", "16"])
def test_nested_work_finishes_in_order(monkeypatch, threads):
    monkeypatch.setenv("BETAHAT_THREADS", threads)

    def row(i):
        return together(lambda j: i * j, range(9))

    wanted = [[i * j for j in range(9)] for i in range(40)]
    assert together(row, range(40)) == list(in_parallel(row, range(40))) == wanted
    assert [k for span in spans(1000, 70) for k in range(1000)[span]] == list(range(1000))


def test_a_small_fit_wakes_no_thread_and_has_the_numbers_that_threads_give(monkeypatch):
    rng, rows = np.random.default_rng(0), np.arange(1000)
    data = {"x": rng.normal(size=1000), "y": rng.normal(size=1000), "a": rows // 20, "b": rows % 20}
    monkeypatch.setenv("BETAHAT_THREADS", "2")
    monkeypatch.setattr(module, "_PATIENCE", 0.0)
    shared = bh.ols("y ~ x | a + b", data, cluster="a").tidy()
    monkeypatch.setattr(module, "_PATIENCE", np.inf)
    monkeypatch.setattr(module, "_pool", None)
    assert bh.ols("y ~ x | a + b", data, cluster="a").tidy().equals(shared)


def test_a_small_job_that_goes_on_gets_threads_after_all(monkeypatch):
    monkeypatch.setenv("BETAHAT_THREADS", "2")
    monkeypatch.setattr(module, "_PATIENCE", np.inf)
    meeting = threading.Barrier(2, timeout=60)

    def step(k):
        if k == 2:
            module._job.alone_until = 0.0
        if k > 2:
            meeting.wait()
        return k, threading.get_ident()

    set_job_size(10)
    order, owners = zip(*together(step, range(5)), strict=True)
    assert order == (0, 1, 2, 3, 4) and set(owners[:3]) == {threading.get_ident()} and owners[3] != owners[4]


def test_an_error_on_any_thread_is_raised(monkeypatch):
    monkeypatch.setenv("BETAHAT_THREADS", "4")
    for bad in range(20):
        with pytest.raises(ZeroDivisionError):
            together(lambda k: 1 / k, range(-bad, 20 - bad))
