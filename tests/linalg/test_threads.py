"""Work shared with the pool comes back in order, also from within the pool, and so do its errors."""

import pytest

from betahat.linalg.threads import in_parallel, spans, together


@pytest.mark.parametrize("threads", ["1", "2", "16"])
def test_nested_work_finishes_in_order(monkeypatch, threads):
    monkeypatch.setenv("BETAHAT_THREADS", threads)

    def row(i):
        return together(lambda j: i * j, range(9))

    wanted = [[i * j for j in range(9)] for i in range(40)]
    assert together(row, range(40)) == list(in_parallel(row, range(40))) == wanted
    assert [k for span in spans(1000, 70) for k in range(1000)[span]] == list(range(1000))


def test_an_error_on_any_thread_is_raised(monkeypatch):
    monkeypatch.setenv("BETAHAT_THREADS", "4")
    for bad in range(20):
        with pytest.raises(ZeroDivisionError):
            together(lambda k: 1 / k, range(-bad, 20 - bad))
