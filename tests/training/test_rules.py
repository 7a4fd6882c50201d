"""Each asynchronous rule against a hand calculation."""

import numpy as np
import pytest

from leanfeed._training.distributed.rules import RULES


@pytest.mark.parametrize(
    ("name", "options", "centre_after", "worker_after"),
    [
        ("downpour", {}, [14, 18], [14, 18]),  # C + (W - P)
        ("adag", {"window": 4}, [11, 19.5], [11, 19.5]),  # C + (W - P) / 4
        ("dynsgd", {}, [12, 19], [12, 19]),  # C + (W - P) / (1 missed + 1)
        ("aeasgd", {"elasticity": 0.25}, [8.75, 15], [6.25, 5]),  # E = (W - C) / 4
        ("eamsgd", {}, [7.5, 10], [7.5, 10]),  # E = (W - C) / 2
    ],
)
def test_a_commit(name, options, centre_after, worker_after):
    centre, pulled, local = np.array([10.0, 20]), np.array([1.0, 2]), np.array([5.0, 0])
    rule = RULES[name](**options)
    answer = rule.commit(centre, rule.offer(local, pulled), missed=1)
    assert (centre.tolist(), answer.tolist()) == (centre_after, worker_after)
    assert not np.shares_memory(answer, centre)


def test_the_windows_are_those_of_dist_keras():
    windows = {name: rule().window for name, rule in RULES.items()}
    assert windows == {"downpour": 5, "adag": 12, "dynsgd": 5, "aeasgd": 32, "eamsgd": 32}
