import hashlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from leanfeed._order import Dealer, derive, order_for, spread

ROWS = 200_000
PATTERNS = {
    "sorted by label": np.arange(ROWS) >= ROWS * 0.7,
    "sorted by user": (np.random.default_rng(0).random(ROWS) < 0.5)[np.arange(ROWS) // 200],
    "periodic": np.arange(ROWS) % 16 < 8,
}


@pytest.mark.slow
@given(
    st.integers(0, 12_000),
    st.sampled_from([1, 3, 32, 256, 1000, 5000]),
    st.sampled_from([1, 120, 6000, 150_000, 10**7]),
    st.sampled_from([True, "full"]),
    st.integers(0, 2**64 - 1),
    st.integers(1, 5),
)
def test_an_order_is_one_permutation_however_it_is_asked_for(
    rows, width, size, shuffle, key, every
):
    order = order_for(shuffle, rows, width, key, size, 1)
    whole = order.between(0, rows)
    assert (np.sort(whole) == np.arange(rows)).all()
    assert (order.between(rows // 3, rows // 2) == whole[rows // 3 : rows // 2]).all()
    steps = rows // order.width
    some, lanes = range(steps // 3, steps, every), range(order.width // 2, order.width)
    table = whole[: steps * order.width].reshape(steps, order.width)
    assert (order.lanes(some, lanes) == table[some.start :: every, lanes.start :]).all()


@pytest.mark.parametrize("row_bytes", [120, 6000, 150_000])
def test_blocks_cover_what_their_lanes_read_and_little_more(row_bytes):
    order, lanes = order_for(True, 300_000, 256, 1, row_bytes, 1), range(64, 128)
    announced, steps = np.zeros(300_000, bool), range(300_000 // 1024 * 4)
    for starts, stops in order.blocks(steps, lanes):
        for start, stop in zip(starts, stops, strict=True):
            announced[start:stop] = True
    assert announced[order.lanes(steps, lanes)].all()
    assert announced.sum() < 1.01 * 300_000 / 4


@pytest.mark.slow
@pytest.mark.parametrize("row_bytes", [8, 6000, 150_000])
@pytest.mark.parametrize("width", [32, 256, 1024])
def test_batches_vary_no_more_than_after_a_full_shuffle(width, row_bytes):
    orders = (order_for(True, ROWS, width, derive(seed), row_bytes, 1) for seed in range(20))
    table = np.concatenate([order.lanes(range(ROWS // width), range(width)) for order in orders])
    for name, label in PATTERNS.items():
        for ranks in (1, 8):
            means = label[table].reshape(-1, width // ranks).mean(axis=1)
            ratio = ((means - label.mean()) ** 2).mean() / (label.var() * ranks / width)
            assert ratio < 1.2, (name, ranks)


def test_left_over_rows_are_others_each_epoch_from_all_over():
    lasts = [order_for(True, 5000, 32, derive(e), 100, 1).between(4096, 5000) for e in range(2)]
    assert len(np.intersect1d(*lasts)) < 300
    assert 2200 < lasts[0][:200].mean() < 2800


@pytest.mark.parametrize(
    ("shuffle", "row_bytes", "digest"),
    [
        (True, 120, "2b0aa32ecf485f62"),
        (True, 6008, "a6b1a94125ea32ca"),
        ("full", 120, "d0e9a918f40c176b"),
    ],
)
def test_the_order_is_pinned(shuffle, row_bytes, digest):
    """Saved states rely on it. A new order needs a new version, beside this one."""
    order = order_for(shuffle, 1_000_003, 256, derive("order", 7, 2), row_bytes, 1)
    assert hashlib.sha256(order.between(0, order.rows).tobytes()).hexdigest()[:16] == digest


@given(st.lists(st.integers(0, 1000), min_size=1, max_size=4).filter(any), st.integers(0, 3000))
def test_dealing_is_exact_and_its_two_directions_agree(shares, rows):
    dealer = Dealer([float(share) for share in shares], 5)
    sides, numbers = dealer.deal(np.arange(rows))
    for side, count in enumerate(dealer.counts(rows)):
        assert abs(count - rows * shares[side] / sum(shares)) <= 2 * len(shares)
        assert (numbers[sides == side] == np.arange(count)).all()
        assert (dealer.rows(side, np.arange(count)) == np.flatnonzero(sides == side)).all()


@given(st.integers(1, 300), st.integers(1, 300))
def test_a_spread_gives_every_row_in_a_few_epochs(count, more):
    rows = count + more
    draws = [spread(np.arange(count), count, rows, 1, epoch) for epoch in range(rows // count + 1)]
    assert all((np.diff(drawn) > 0).all() for drawn in draws)
    assert set(np.concatenate(draws)) == set(range(rows))
