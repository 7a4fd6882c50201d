"""Padding, marks and cuts, and the modes that group rows by their lengths."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import leanfeed as lf

pytestmark = pytest.mark.filterwarnings("ignore:This feed repeats")
ROWS = [[5, 6, 7], [], [8], [1, 2, 3, 4, 5, 6]]
MODES = [
    {"batch_size": 32, "bucket": True},
    {"tokens": 512},
    {"tokens": 512, "pad_to": 8, "add_end": 1},
    {"batch_size": 4, "pack_length": 128},
    {"tokens": 1024, "pack_length": 128, "add_start": 1},
]


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    source = {"s": [np.array(row, np.int32) for row in ROWS], "y": np.arange(4)}
    return lf.pack(source, tmp_path_factory.mktemp("small") / "store")


@pytest.fixture(scope="module")
def pairs(tmp_path_factory):
    """More than one pool of pairs. Every id is 2 more than its row's number."""
    random = np.random.default_rng(0)
    base = random.gamma(6, 4.2, 40_000)
    source = {
        side: [np.full(n, row + 2, np.int32) for row, n in enumerate(lengths)]
        for side in ("a", "b")
        for lengths in [np.rint(base + random.normal(0, 3, len(base))).clip(1, 50).astype(int)]
    }
    return lf.pack(source | {"y": np.arange(len(base))}, tmp_path_factory.mktemp("pairs") / "store")


@pytest.mark.slow
@given(
    st.sampled_from([None, -1, 9]),
    st.sampled_from([False, 0, 20]),
    st.sampled_from([False, 21]),
    st.sampled_from([1, 4, [2, 16, 9]]),
    st.sampled_from([None, 3, 4]),
    st.booleans(),
)
@pytest.mark.filterwarnings("ignore:.*longer than max_length")
def test_padding_equals_a_plain_reference(small, pad_id, start, end, pad_to, most, time_major):
    before, after = ([] if mark is False else [mark] for mark in (start, end))
    rows = [before + row[: (most or 99) - len(before + after)] + after for row in ROWS]
    longest = max(map(len, rows))
    widths = pad_to if isinstance(pad_to, list) else range(0, 99, pad_to)
    width = min(width for width in widths if width >= longest)
    (batch,) = small.batches(
        4, shuffle=False, pad_id=pad_id, add_start=start, add_end=end, pad_to=pad_to,
        max_length=most, time_major=time_major,
    )  # fmt: skip
    ids, mask = (batch[name].T if time_major else batch[name] for name in ("s", "s_mask"))
    assert ids.tolist() == [row + [pad_id or 0] * (width - len(row)) for row in rows]
    assert mask.tolist() == [[cell < len(row) for cell in range(width)] for row in rows]
    assert batch["s"].flags.c_contiguous


def test_long_rows_are_counted_whether_cut_or_dropped(small):
    with pytest.warns(lf.DataWarning, match="2 of 4 rows .* are cut"):
        small.batches(4, shuffle=False, max_length=2)
    with pytest.warns(lf.DataWarning, match="1 of 4 rows .* are dropped"):
        feed = small.batches(1, shuffle=False, max_length=3, too_long="drop")
    assert (len(feed), [batch["y"][0] for batch in feed]) == (3, [0, 1, 2])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tokens": 5}, "row 3 takes 6 cells"),
        ({"batch_size": 2, "pack_length": 5}, "row 3 takes 6 cells"),
        ({"batch_size": 2, "pad_to": [2, 4]}, "1 rows are longer than 4"),
        ({"batch_size": 2, "add_end": True}, "needs a vocabulary"),
        ({"batch_size": 2, "pad_id": 2**40}, "doesn't fit"),
    ],
)
def test_what_cannot_be_laid_out_is_refused_at_the_start(small, options, message):
    with pytest.raises(lf.InputError, match=message):
        small.batches(shuffle=True, **options)


def rows_of(batch):
    rows = batch["row"][batch["row"] >= 0].tolist()
    ids = batch["a"][: np.count_nonzero(batch["weight"])] if "weight" in batch else batch["a"]
    assert set(ids[ids > 1] - 2) == set(rows)
    return rows


@pytest.mark.slow
@pytest.mark.parametrize("mode", MODES, ids=str)
def test_every_mode_keeps_the_promises(pairs, mode):
    def feed_of(**options):
        return pairs.batches(shuffle=True, row_numbers=True, **mode, **options)

    feed = feed_of()
    for _ in range(2):
        promised, batches = len(feed), list(feed)
        steps = list(map(rows_of, batches))
        assert len(steps) == promised
        assert sorted(row for step in steps for row in step) == list(range(len(pairs)))
    masks = [batch[name] for batch in batches for name in ("a_mask", "b_mask")]
    assert max(mask.size for mask in masks) <= mode.get("tokens", np.inf)
    if "pad_to" not in mode:
        assert sum(mask.sum() for mask in masks) > 0.9 * sum(mask.size for mask in masks)
    sizes = [mask.sum() / len(step) for mask, step in zip(masks[::2], steps, strict=True)]
    assert abs(np.corrcoef(sizes[:-1], sizes[1:])[0, 1]) < 0.15  # not from short to long

    state, ranks = feed.state_dict() | {"epoch": 1, "step": len(steps) // 3}, []
    for rank in range(3):
        resumed = feed_of(rank=rank, world_size=3, memory="16MB")
        resumed.load_state_dict(state)
        ranks.append(list(map(rows_of, resumed)))
    assert [a + b + c for a, b, c in zip(*ranks, strict=True)] == steps[len(steps) // 3 :]


def test_packed_rows_have_segments_and_positions_and_little_padding(pairs):
    batches = list(pairs.batches(8, shuffle=True, pack_length=1024, row_numbers=True))
    masks = [batch[name] for batch in batches for name in ("a_mask", "b_mask")]
    assert sum(mask.sum() for mask in masks) > 0.98 * sum(mask.size for mask in masks)
    batch = batches[0]
    for side in "ab":
        for line, segments in enumerate(batch[f"{side}_segments"]):
            assert ((segments > 0) == batch[f"{side}_mask"][line]).all()
            for segment in range(1, segments.max() + 1):
                cells = segments == segment
                assert batch[f"{side}_positions"][line, cells].tolist() == list(range(cells.sum()))
                assert set(batch[side][line, cells]) == {batch["y"][line, segment - 1] + 2}


@pytest.mark.parametrize("mode", MODES[1:], ids=str)
def test_unshuffled_rows_keep_their_order(pairs, mode):
    feed = pairs[:3000].batches(shuffle=False, row_numbers=True, **mode)
    assert [row for batch in feed for row in rows_of(batch)] == list(range(3000))
