"""The gallery's scripts that need a framework, and PyTorch's loader."""

import signal
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

for library in ("torch", "keras", "jax", "tensorflow"):
    if find_spec(library) is None:
        pytest.skip(f"{library} is not installed", allow_module_level=True)

pytestmark = [
    pytest.mark.framework,
    pytest.mark.skipif(sys.platform != "linux", reason="kinds of memory come from /proc"),
]
GALLERY = Path(__file__).parents[2] / "examples" / "gallery"

BLOCKED_WORKER = """
    import threading, torch, leanfeed as lf

    class Rows(torch.utils.data.Dataset):
        def __len__(self):
            return 8

        def __getitem__(self, row):
            if row == 5:
                threading.Event().wait()
            return row

    for row in torch.utils.data.DataLoader(Rows(), num_workers=1, multiprocessing_context="fork"):
        lf.watch.step("validation")
"""
SLOW_LOADER = """
    import time, torch, leanfeed as lf

    for row in torch.utils.data.DataLoader(range(80), collate_fn=lambda rows: time.sleep(0.1)):
        time.sleep(0.01)
        lf.watch.step()
"""
GENERATORS = """
    import sys, keras, numpy as np

    x, y = np.ones((4, 2), "float32"), np.ones(4, "float32")
    model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(1)])
    model.compile("sgd", "mse")

    def batches(count):
        for _ in range(count):
            yield x, y

    model.evaluate(batches(5), verbose=0)
    model.evaluate(batches(10**12), verbose=0)
"""
JOBS = {
    "repeating_validation": [
        GALLERY / "broken/repeating_validation.py",
        60,
        {"KERAS_BACKEND": "tensorflow"},
    ],
    "a_pass_far_longer_than_earlier_ones": [GENERATORS, 60, {"KERAS_BACKEND": "jax"}],
    "a_blocked_loader_worker": [BLOCKED_WORKER, 5],
    "a_slow_loader": [SLOW_LOADER],
    "losses_with_graphs": [GALLERY / "broken/losses_with_graphs.py"],
    "slow_validation": [GALLERY / "healthy/slow_validation.py", 5, {"KERAS_BACKEND": "torch"}],
    "long_compile": [GALLERY / "healthy/long_compile.py", 2],
}


@pytest.mark.slow
def test_a_pass_far_longer_than_earlier_ones(run):
    evidence = run.wait_for("endless")["evidence"]
    assert evidence["repeats"] is None
    assert evidence["step"] > 3 * evidence["earlier_steps"] >= 15


@pytest.mark.slow
def test_repeating_validation(run):
    found = run.wait_for("endless")
    assert found["evidence"]["phase"] == "validation"
    assert "repeats for ever" in found["summary"]
    assert "validation_steps" in found["next_step"]
    run.process.terminate()
    run.only("endless", -signal.SIGTERM)


def test_a_blocked_loader_worker(run):
    evidence = run.wait_for("stall")["evidence"]
    assert (evidence["phase"], evidence["state"], evidence["step"]) == ("validation", "idle", 5)
    calls = {(s["pid"], call["function"]) for s in evidence["stacks"] for call in s["frames"]}
    assert (evidence["pid"], "__next__") in calls
    assert any(pid != evidence["pid"] and function == "__getitem__" for pid, function in calls)


def test_a_slow_loader(run):
    evidence = run.only("input-bound")["evidence"]
    assert evidence["cause"] == "loader"
    assert evidence["share"] > 0.6


def test_losses_with_graphs(run):
    found = run.only("leak")
    assert found["evidence"]["where"] == "tensors"
    assert "`losses`" in found["summary"]
    assert "loss.item()" in found["next_step"]
    assert "loss = model" in found["evidence"]["lines"][0]["source"]


@pytest.mark.slow
def test_slow_validation(run):
    assert run.finish() == []


def test_long_compile(run):
    assert run.finish() == []
