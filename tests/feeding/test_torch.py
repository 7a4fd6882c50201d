import copy
import pickle
import sys

import numpy as np
import pytest
from stores import numbered, steps
from tree_memory import added_by_stages

import leanfeed as lf

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.filterwarnings("ignore:This feed repeats", "ignore:This DataLoader will")


def rows(batches):
    return [batch["y"].tolist() for batch in batches]


def loader(feed, workers, **options):
    return torch.utils.data.DataLoader(
        feed.torch(), batch_size=None, num_workers=workers, **options
    )


@pytest.mark.parametrize(
    "options",
    [
        {"workers": 0},
        {"workers": 3},
        {"workers": 2, "persistent_workers": True},
        {"workers": 1, "persistent_workers": True, "multiprocessing_context": "spawn"},
    ],
    ids=str,
)
def test_a_loader_gives_the_feeds_own_epochs_and_resumes(options):
    data = numbered(2500).map(lambda batch: batch)
    plain, feed = (data.batches(100, shuffle=True) for _ in range(2))
    first, second = steps(plain), steps(plain)
    batches = loader(feed, **options)
    assert (len(batches), rows(batches), rows(batches)) == (25, first, second)
    assert feed.state_dict() == plain.state_dict()
    batches.dataset.load_state_dict(plain.state_dict() | {"epoch": 0, "step": 7})
    assert (rows(batches), rows(batches)) == (first[7:], second)
    feed.set_epoch(0)
    assert rows(batches) == first


def test_ranks_times_workers_see_no_row_twice():
    feeds = [numbered(101).batches(16, shuffle=True, rank=r, world_size=2) for r in range(2)]
    seen = [y for feed in feeds for b in loader(feed, 3) for y in b["y"][b["weight"] > 0].tolist()]
    assert sorted(seen) == list(range(101))


def test_state_in_the_middle_of_a_pass_is_exact_or_refused():
    feed = numbered(2500).batches(10, shuffle=True)
    batches = iter(loader(feed, 0))
    next(batches), next(batches)
    assert feed.torch().state_dict()["step"] == 2
    batches = iter(loader(feed, 2))
    next(batches)
    with pytest.raises(lf.InputError, match="StatefulDataLoader"):
        feed.state_dict()


@pytest.mark.parametrize("workers", [0, 2])
def test_a_stateful_loader_resumes_at_the_next_batch(workers):
    stateful = pytest.importorskip("torchdata.stateful_dataloader").StatefulDataLoader

    def make():
        feed = numbered(2500).batches(100, shuffle=True)
        return stateful(feed.torch(), batch_size=None, num_workers=workers)

    whole, stopped, resumed = make(), make(), make()
    first, second = rows(whole), rows(whole)
    for step, _ in enumerate(stopped):
        if step == 4:
            resumed.load_state_dict(stopped.state_dict())
            break
    assert (rows(resumed), rows(resumed)) == (first[5:], second)


def test_numbers_become_tensors_and_text_stays_text(tmp_path):
    source = {"x": np.ones((2, 3), np.float32), "t": ["a", "b"], "at": np.array([1, 2], "M8[us]")}
    (batch,) = lf.pack(source, tmp_path / "store").batches(2, shuffle=False).torch()
    assert (batch["x"].dtype, batch["t"], batch["at"].tolist()) == (
        torch.float32,
        ["a", "b"],
        [1, 2],
    )


def test_workers_share_one_budget(tmp_path):
    feed = lf.pack({"x": np.zeros((600, 9000))}, tmp_path / "s").batches(
        64, shuffle=True, memory="20MB"
    )
    assert len(list(loader(feed, 1))) == 10
    with pytest.raises(lf.BudgetError, match="among 4 workers"):
        list(loader(feed, 4))


@pytest.mark.skipif(sys.platform != "linux", reason="memory is read from /proc")
def test_millions_of_strings_take_one_budget_with_any_number_of_workers(tmp_path):
    rows = 2_000_000
    lf.pack({"text": [f"{row:0100}" for row in range(rows)]}, tmp_path / "store")
    code = """
        import sys, torch, leanfeed as lf
        data = lf.open(sys.argv[1])
        for workers in (0, 2, 8):
            for some in (data[:20_000], data):  # the first shows what the processes themselves take
                feed = some.batches(1024, shuffle=True, memory="100MB").torch()
                stage()
                loader = torch.utils.data.DataLoader(
                    feed, batch_size=None, num_workers=workers, persistent_workers=workers > 0
                )
                assert sum(len(batch["text"]) for batch in loader) == len(some)
                stage()  # the workers are still there, so no reading can miss them
                del loader
    """
    added = np.reshape(added_by_stages(code, tmp_path / "store")[::2], (3, 2))
    assert (added[:, 1] - added[:, 0] < 100e6).all(), added


@pytest.mark.skipif(sys.platform != "linux", reason="it names Linux's shared memory")
def test_too_little_shared_memory_is_an_error_with_both_sizes(tmp_path):
    def allow_a_megabyte(worker):
        import resource

        resource.setrlimit(resource.RLIMIT_FSIZE, (10**6, 10**6))

    feed = lf.pack({"x": np.zeros((2000, 1000), "f4")}, tmp_path / "s").batches(500, shuffle=True)
    with pytest.raises(lf.BudgetError, match=r"need 10 MB of shared .* /dev/shm has .* is free"):
        list(loader(feed, 2, worker_init_fn=allow_a_megabyte, timeout=60))


@pytest.mark.parametrize("copied", [copy.deepcopy, lambda it: pickle.loads(pickle.dumps(it))])
def test_a_copy_reshuffles_under_workers_and_leaves_the_original_alone(copied):
    feed = numbered(101).batches(16, shuffle=True)
    batches = torch.utils.data.DataLoader(copied(feed.torch()), batch_size=None, num_workers=1)
    assert [rows(batches), rows(batches)] == [steps(feed), steps(feed)]


def test_batches_that_are_copied_ahead_count_when_they_are_handed_out():
    feed = numbered(101).batches(16, shuffle=True)
    on_device = feed.torch(device="meta")
    assert next(iter(on_device))["y"].is_meta and feed.epoch == 0
    counted = [on_device.state_dict()["step"] for _ in on_device]
    assert counted == [1, 2, 3, 4, 5, 6, 0] and feed.epoch == 1
    with pytest.raises(lf.InputError, match="can't be used here"):
        feed.torch(device="cuda:99")


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")
def test_a_gpu_gets_the_same_batches_while_it_is_busy():
    feed, plain = (numbered(2500).batches(100, shuffle=True) for _ in range(2))
    busy = torch.ones(4096, 4096, device="cuda")
    found = [batch["y"] + (busy @ busy)[0, 0].long() - 4096 for batch in feed.torch(device="cuda")]
    assert [it.tolist() for it in found] == steps(plain)
