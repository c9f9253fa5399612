"""The benchmarks' panels are what they claim to be, and a wrong answer cannot pass for a right one."""

import numpy as np
import pytest

from benchmarks import data
from benchmarks.race import TOLERANCE, gap
from benchmarks.tools import Answer


def test_sticky_workers_rarely_move():
    firms = data.sticky_firms(230_000).reshape(-1, data.YEARS)
    assert np.mean(firms[:, 1:] != firms[:, :-1]) == pytest.approx(0.04, abs=0.005)
    assert firms.max() == pytest.approx(230_000 / 46, abs=10)


def test_the_ring_panel():
    frame = data.panel(4_600, 2, data.ring_firms)
    assert [frame[name].n_unique() for name in ("worker", "firm", "year")] == [460, 20, 10]
    assert frame["firm"].to_list() == [row % 20 for row in range(4_600)]


@pytest.mark.parametrize(
    ("coef", "se"),
    [([1, 2.001], [0.1, 0.1]), ([1, 2], [0.1, 0.1001]), ([1, np.nan], [0.1, 0.1]), ([1], [0.1])],
)
def test_a_differing_answer_does_not_agree(coef, se):
    ours = Answer(np.array([1.0, 2.0]), np.array([0.1, 0.1]))
    assert gap(ours, ours) == 0
    assert not gap(ours, Answer(np.array(coef), np.array(se))) <= TOLERANCE


def test_slack_forgives_only_a_small_common_factor():
    ours = Answer(np.array([1.0, 2.0]), np.array([0.1, 0.3]))
    assert gap(ours, Answer(ours.coef, ours.se * 1.005), slack=0.01) <= TOLERANCE
    assert gap(ours, Answer(ours.coef, ours.se * 1.02), slack=0.01) > TOLERANCE
    assert gap(ours, Answer(ours.coef, ours.se * [1, 1.005]), slack=0.01) > TOLERANCE
