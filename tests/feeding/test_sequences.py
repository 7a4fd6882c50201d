"""Padding, marks and cuts, and the modes that group rows by their lengths."""

import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import leanfeed as lf

pytestmark = pytest.mark.filterwarnings("ignore:This feed repeats")
FIXTURES = Path(__file__).parents[1] / "fixtures"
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


def test_options_go_by_field_and_padding_on_either_side():
    rows = [{"ids": [5] * n, "labels": [6] * n} for n in (1, 3)]
    options = {
        "pad_id": {"ids": 2, "labels": -100},
        "pad_side": {"ids": "left"},
        "add_end": {"labels": 9},
    }
    first, second = (lf.pack([row], types={"ids": "ragged", "labels": "ragged"}) for row in rows)
    for data in (lf.pack(rows), lf.concat([first.map(dict), second])):
        (batch,) = data.batches(2, shuffle=False, **options)
        assert batch["ids"].tolist() == [[2, 2, 5], [5, 5, 5]]
        assert batch["ids_mask"][0].tolist() == [False, False, True]
        assert batch["labels"].tolist() == [[6, 9, -100, -100], [6, 6, 6, 9]]
    with pytest.warns(lf.DataWarning, match="1 of 2 rows .* dropped. That loses 75.0%"):
        (batch,) = data.batches(2, shuffle=False, max_length={"ids": 2}, too_long={"ids": "drop"})
    with pytest.raises(lf.InputError, match=r'"label" is no padded field\. Did you mean "labels"'):
        data.batches(2, shuffle=False, pad_id={"label": 0})


@pytest.mark.slow
@given(
    st.lists(st.integers(0, 40), min_size=2, max_size=30),
    st.integers(2, 9),
    st.sampled_from(["pack_length", "max_length"]),
    st.sampled_from([False, 1]),
    st.sampled_from([False, 2]),
    st.sampled_from([False, True, "full"]),
    st.integers(1, 3),
)
def test_split_rows_give_every_token_once(lengths, length, option, start, end, shuffle, ranks):
    bounds = np.cumsum([10, *lengths])
    rows = [np.arange(*bounds[n : n + 2]) for n in range(len(lengths))]
    data = (
        lf.pack({"s": rows}, types={"s": "ragged"}) if sum(lengths) else lf.pack({"s": [[10], []]})
    )
    rows = [row["s"].tolist() for row in data]
    marked = [[start] * bool(start) + row + [end] * bool(end) for row in rows]
    if option == "pack_length":
        marked = [[cell for row in marked for cell in row]]
    expected = [
        row[at : at + length] for row in marked for at in range(0, max(len(row), 1), length)
    ]
    options = {option: length, "too_long": "split", "add_start": start, "add_end": end}
    found = []
    numbers = set()
    for rank in range(ranks):
        feed = data.batches(
            4, shuffle=shuffle, rank=rank, world_size=ranks, row_numbers=True, **options
        )
        assert len(feed) == -(-len(expected) // 4)
        for batch in feed:
            real = batch["weight"] > 0
            found += [
                row[mask].tolist()
                for row, mask in zip(batch["s"][real], batch["s_mask"][real], strict=True)
            ]
            numbers |= {*batch["row"].ravel().tolist()}
    assert sorted(found) == sorted(expected) and numbers - {-1} == {*range(len(rows))}
    assert shuffle or ranks > 1 or found == expected


def test_a_long_document_is_read_a_piece_at_a_time():
    data = lf.pack({"s": [np.ones(8_000_000, np.int32), np.ones(3, np.int32)]})
    feed = data.batches(16, shuffle=True, pack_length=4096, too_long="split", memory="20MB")
    assert sum(int(batch["s_mask"].sum()) for batch in feed) == 8_000_003


def test_a_mixture_can_be_weighted_by_tokens():
    short, long = (
        lf.pack({"s": [[kind] * (size + n % 3) for n in range(300)]})
        for kind, size in [(1, 2), (2, 29)]
    )
    ids = lf.mix([short, long], [3, 1], by="tokens").read()["s"]
    assert (ids == 1).sum() / (ids > 0).sum() == pytest.approx(0.75, abs=0.02)


@pytest.mark.parametrize(
    "mode", [*MODES, {"batch_size": 4, "pack_length": 32, "too_long": "split"}], ids=str
)
def test_all_epochs_have_as_many_steps_but_other_batches(pairs, mode):
    feed = pairs[:4000].select("a").batches(shuffle=True, row_numbers=True, **mode)
    first, second = ({tuple(sorted(batch["row"].ravel())) for batch in feed} for _ in range(2))
    assert len(first) == len(second) == len(feed) and len(first & second) < 0.1 * len(first)


@pytest.mark.slow
@pytest.mark.parametrize(
    "mode", [{"batch_size": 1024, "pack_length": 256}, {"tokens": 1 << 21}], ids=str
)
def test_a_step_can_be_of_any_size(mode):
    lengths = np.tile([3, 4], 350_000)
    data = lf.pack(
        pa.table(
            {"s": pa.ListArray.from_arrays(np.cumsum([0, *lengths]), np.ones(lengths.sum(), "u1"))}
        )
    )
    cells = mode.get("tokens", 1024 * 256)
    assert (
        len(data.batches(shuffle=True, rank=0, world_size=1024, **mode))
        <= 2 + lengths.sum() / cells
    )


def test_a_table_of_lengths_is_kept_for_other_ranks_and_runs(pairs, monkeypatch):
    def steps(**options):
        feed = pairs[:3000].batches(tokens=512, shuffle=True, row_numbers=True, **options)
        return [batch["row"].tolist() for batch in feed]

    expected = steps()
    monkeypatch.setattr("leanfeed._feeding.scheduling._MOST_HELD_ROWS", 0)
    assert steps() == expected and steps(seed=1) != expected
    monkeypatch.delattr("leanfeed._order.buckets.cut_by_cells")
    assert steps() == expected


@pytest.mark.parametrize("order", [1, 2])
def test_states_of_each_order_resume_as_when_they_were_saved(order):
    data = lf.pack({"s": [np.full(1 + n * n % 13, n, "int32") for n in range(60)]})
    for saved in json.loads((FIXTURES / f"grouped-states-{order}.json").read_text()):
        feed = data.batches(shuffle=True, seed=3, row_numbers=True, **saved["options"])
        assert feed.state_dict()["order"] == 2
        feed.load_state_dict(saved["state"])
        found = [batch["row"][batch["row"] >= 0].tolist() for _ in range(2) for batch in feed]
        assert found == saved["batches"] and feed.state_dict()["order"] == order


@pytest.mark.parametrize("mode", MODES, ids=str)
def test_an_epoch_finishes_in_its_order_after_longer_rows_are_appended(mode, tmp_path):
    def pack(lengths, **how):
        return lf.pack({"s": [np.ones(n, np.int32) for n in lengths]}, tmp_path / "s", **how)

    feed = pack(np.arange(900) % 17).batches(shuffle=True, row_numbers=True, **mode)
    batches = iter(feed)
    next(batches)
    later = pack([100, 90] * 200, append=True).batches(shuffle=True, row_numbers=True, **mode)
    with pytest.warns(lf.DataWarning, match="appended"):
        later.load_state_dict(feed.state_dict())
    assert [it["row"].tolist() for it in later] == [it["row"].tolist() for it in batches]
    assert sum(np.count_nonzero(batch["row"] >= 0) for batch in later) == 1300
