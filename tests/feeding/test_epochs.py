"""An epoch is an epoch, and the same run anywhere."""

import json
import pickle
import warnings

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from stores import flat, numbered, steps, views

import leanfeed as lf

pytestmark = pytest.mark.filterwarnings("ignore:This feed repeats")
options = st.fixed_dictionaries(
    {
        "batch_size": st.sampled_from([7, 32, 100, 256, 1500]),
        "shuffle": st.sampled_from([True, True, "full", False]),
        "seed": st.integers(0, 2**70),
        "epoch": st.integers(0, 3),
    }
)


def over_ranks(data, world_size, state=None, **chosen):
    """The global batches of one pass, after checking that all ranks get equal shapes."""
    ranks = []
    for rank in range(world_size):
        feed = data.batches(rank=rank, world_size=world_size, row_numbers=True, **chosen)
        if state:
            feed.load_state_dict(state)
        ranks.append(list(feed))
    for step in zip(*ranks, strict=True):
        assert len({len(batch["y"]) for batch in step}) == 1
        for batch in step:
            assert (batch["row"] == np.where(batch["weight"] > 0, batch["y"], -1)).all()
    return [sum(step, []) for step in zip(*map(steps, ranks), strict=True)]  # noqa: RUF017


@pytest.mark.slow
@given(views(), options, st.booleans())
def test_each_row_comes_once_in_as_many_steps_as_promised(view, chosen, drop_last):
    data, rows = view
    feed = data.batches(drop_last=drop_last, **chosen)
    promised, got, size = len(feed), steps(feed), chosen["batch_size"]
    seen = [row for step in got for row in step]
    assert promised == len(got)
    assert all(len(step) == size for step in got[:-1])
    if drop_last:
        assert len(seen) == len(set(seen) & set(rows)) == len(rows) // size * size
    else:
        assert sorted(seen) == sorted(rows)
    if not chosen["shuffle"]:
        assert seen == rows[: len(seen)]


@pytest.mark.slow
@given(views(), options, st.integers(1, 8), st.integers(1, 3), st.sampled_from([1, 1.1, 3]))
def test_steps_do_not_depend_on_ranks_threads_or_memory(view, chosen, world_size, threads, slack):
    data, _ = view
    least = data.batches(threads=threads, **chosen).plan().least
    memory = least * slack + 200_000 * ("s" in data.fields)
    together = over_ranks(data, world_size, threads=threads, memory=memory, **chosen)
    assert together == steps(data.batches(**chosen))


@pytest.mark.slow
@given(views(), options, st.floats(0, 1), st.integers(1, 4))
def test_a_run_resumes_at_the_next_batch_on_any_ranks(view, chosen, share, world_size):
    data, _ = view
    whole = data.batches(**chosen)
    first, second = steps(whole), steps(whole)
    feed, taken = data.batches(rank=1, world_size=2, **chosen), round(share * len(first))
    batches = iter(feed)
    for _ in range(taken):
        next(batches)
    state = json.loads(json.dumps(feed.state_dict()))
    expected = second if 0 < taken == len(first) else first[taken:]
    assert over_ranks(pickle.loads(pickle.dumps(data)), world_size, state, **chosen) == expected


@pytest.mark.slow
@pytest.mark.parametrize("batch_size", [1, 3, 256, 4096])
def test_many_blocks_and_windows_keep_the_promises_at_any_budget(batch_size):
    data = numbered(600_001 if batch_size > 3 else 5_003, 28)
    feed = data.batches(batch_size, shuffle=True)
    order = flat(feed)
    assert sorted(order) == list(range(len(data)))
    tight = data.batches(batch_size, shuffle=True, memory=feed.plan().least + 8e6)
    assert flat(tight) == order


def test_order_does_not_depend_on_parts_or_selected_fields():
    data = numbered(2500)
    order = flat(data.batches(32, shuffle=True))
    assert flat(lf.concat([data[:700], data[700:]]).batches(32, shuffle=True)) == order
    assert [y for b in data.select("y").batches(32, shuffle=True) for y in b["y"]] == order


def test_each_pass_has_a_new_order_but_a_look_changes_nothing():
    data = numbered(101)
    feed = data.batches(10, shuffle=True)
    before, look = feed.state_dict(), next(iter(feed))["y"].tolist()
    assert (feed.epoch, feed.state_dict()) == (0, before)
    first, second = steps(feed), steps(feed)
    assert first[0] == look
    assert first != second
    assert feed.epoch == 2
    feed.set_epoch(1)
    assert steps(feed) == second
    assert steps(data.batches(10, shuffle=True, seed=1)) != first


def test_a_broken_off_pass_is_saved_where_it_stopped_and_the_next_is_a_new_epoch():
    feed = numbered(101).batches(10, shuffle=True)
    for step, _ in enumerate(feed):
        assert feed.epoch == 0
        if step == 3:
            break
    state = feed.state_dict()
    assert (state["epoch"], state["step"], feed.epoch) == (0, 4, 1)
    feed.load_state_dict(state)
    feed.set_epoch(0)
    assert [len(steps(feed)), len(steps(feed))] == [7, 11]


@pytest.mark.parametrize(
    ("view", "changed", "message"),
    [
        (lambda data: data, {"seed": 1}, "seed=0"),
        (lambda data: data, {"batch_size": 9}, "batch_size=10"),
        (lambda data: data[1:51], {}, "other data"),
        (lambda data: numbered(101), {}, "other data"),
    ],
)
def test_state_of_other_data_or_options_is_refused(view, changed, message):
    state = numbered(101)[:50].batches(10, shuffle=True).state_dict()
    data = numbered(101)[:50] if changed else numbered(101)
    feed = view(data).batches(**{"batch_size": 10, "shuffle": True} | changed)
    with pytest.raises(lf.InputError, match=message):
        feed.load_state_dict(state)


def test_a_newer_or_foreign_state_is_refused():
    feed = numbered(101).batches(10, shuffle=True)
    with pytest.raises(lf.InputError, match="Upgrade"):
        feed.load_state_dict(feed.state_dict() | {"order": 3})
    with pytest.raises(lf.InputError, match="order"):
        feed.load_state_dict(feed.state_dict() | {"order": 0})
    with pytest.raises(lf.InputError, match="not a feed's state"):
        feed.load_state_dict({"epoch": 1})


def test_datasets_splits_and_states_stay_with_their_rows_after_an_append(tmp_path):
    def pack(rows, **how):
        return lf.pack({"x": rows[:, None] * 1.0, "y": rows}, tmp_path / "store", **how)

    def views_of(data):
        return data, data.split(0.8, 0.2)[0], data.where(lambda batch: batch["y"] % 2 == 0)

    old = views_of(pack(np.arange(3001)))
    feeds = [view.batches(64, shuffle=True) for view in old]
    passes = [iter(feed) for feed in feeds]
    for batches in passes * 3:
        next(batches)
    states, pickled = [feed.state_dict() for feed in feeds], pickle.dumps(old)
    new = views_of(pack(np.arange(3001, 4000), append=True))
    for before, after, state, rest in zip(pickle.loads(pickled), new, states, passes, strict=True):
        rows = before.read()["y"]
        assert (after.read()["y"][: len(rows)] == rows).all()
        assert after.read()["y"][len(rows)] > 3000
        feed = after.batches(64, shuffle=True)
        with pytest.warns(lf.DataWarning, match="appended"):
            feed.load_state_dict(state)
        assert steps(feed) == steps(rest)
        assert len(flat(feed)) == len(after)


def test_making_the_same_shuffled_feed_in_the_epoch_loop_warns():
    data = numbered(17)
    with warnings.catch_warnings(action="error"):
        for epoch in range(40, 43):
            list(data.batches(4, shuffle=True, epoch=epoch))
            list(data.batches(4, shuffle=False))
    with pytest.warns(lf.DataWarning, match="repeats the order"):
        list(data.batches(4, shuffle=True, epoch=42))


def test_leaving_ranks_out_in_a_job_of_several_warns(monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.warns(lf.DataWarning, match="2 ranks"):
        assert "weight" not in next(iter(numbered(17).batches(4, shuffle=False)))
    assert "weight" in next(iter(numbered(17).batches(4, shuffle=False, world_size=1)))


@pytest.mark.parametrize("world_size", [1, 2, 3, 8])
def test_a_weighted_metric_is_the_same_on_any_ranks(tmp_path, world_size):
    weights = np.arange(101, dtype=np.float32) % 5
    data = lf.pack({"y": np.arange(101), "weight": weights}, tmp_path / "store")
    feeds = [
        data.batches(16, shuffle=False, rank=r, world_size=world_size) for r in range(world_size)
    ]
    total = sum(batch["y"] @ batch["weight"] for feed in feeds for batch in feed)
    assert total == np.arange(101) @ weights


@pytest.mark.parametrize(
    "wrong",
    [
        {"batch_size": 0},
        {"batch_size": 2.5},
        {"batch_size": None},
        {"shuffle": "yes"},
        {"rank": 0},
        {"world_size": 2},
        {"rank": 2, "world_size": 2},
        {"memory": "lots"},
        {"bucket": True},
        {"threads": 0},
    ],
)
def test_wrong_options_are_refused_by_name(wrong):
    with pytest.raises(lf.InputError, match=next(iter(wrong))):
        list(numbered(17).batches(**{"batch_size": 4, "shuffle": True} | wrong))
