"""Which GPU each worker gets, and which processes are ranks. No GPU is needed to see the choice."""

import os
import socket
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from support import start_python

import leanfeed as lf
from leanfeed._system import gpus, ranks
from leanfeed._training.distributed import devices
from leanfeed._workers import run
from leanfeed._workers.engines import spark
from leanfeed._workers.gathering import assign_places
from leanfeed._workers.keeper import Slot

STEP = {"JOB_ID": 7, "STEP_ID": 0, "PROCID": 1, "LOCALID": 1, "NTASKS": 4, "STEP_NUM_TASKS": 4}


def slurm(**variables):
    return {f"SLURM_{name}": str(value) for name, value in variables.items()}


@pytest.fixture
def environment(monkeypatch):
    kept = {k: v for k, v in os.environ.items() if "VISIBLE" not in k and "SLURM" not in k}
    monkeypatch.setattr(os, "environ", kept)
    return kept


@pytest.mark.parametrize(
    ("shown", "given"),
    [
        (["01", "01"], "01"),
        (["01", "10"], "01"),  # dask-cuda
        (["2301", "3012"], "23"),
        (["01", "0"], "10"),
        (["3", "1"], "31"),  # Spark
        (["01"] * 4, "0101"),
    ],
)
def test_each_worker_gets_a_gpu_of_its_own(shown, given):
    slots = [Slot(n, "host", "127.0.0.1", 1, 4, list(it)) for n, it in enumerate(shown)]
    places = assign_places([SimpleNamespace(slot=slot) for slot in slots], per_machine=False)
    assert "".join(place.gpu for _, place in places) == given


@pytest.mark.parametrize(
    ("variables", "found"),
    [
        ({"CUDA_VISIBLE_DEVICES": "2, GPU-ab,-1,3"}, ["2", "GPU-ab"]),
        ({"CUDA_VISIBLE_DEVICES": "NoDevFiles"}, []),
        ({"ROCR_VISIBLE_DEVICES": "4,6"}, ["0", "1"]),
        ({}, ["0", "1"]),
    ],
)
def test_only_gpus_that_exist_are_given(environment, monkeypatch, variables, found):
    listed = "GPU 0: A (UUID: GPU-a)\nGPU 1: A (UUID: GPU-b)\n"
    monkeypatch.setattr(subprocess, "check_output", lambda *args, **options: listed)
    environment.update(variables)
    assert gpus.visible_gpus() == found


def test_sparks_addresses_count_among_the_executors_gpus(environment):
    environment["CUDA_VISIBLE_DEVICES"] = "4,6"
    assert (spark._named(["1"]), spark._named(["6"])) == (["6"], ["6"])


@pytest.mark.slow
def test_workers_take_gpu_memory_as_they_need_it(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5,3")
    monkeypatch.setenv("TF_FORCE_GPU_ALLOW_GROWTH", "false")
    names = ("CUDA_VISIBLE_DEVICES", "XLA_PYTHON_CLIENT_PREALLOCATE", "TF_FORCE_GPU_ALLOW_GROWTH")
    seen = run(lambda worker: [os.environ[name] for name in names], workers=2)
    assert seen == [["5", "false", "false"], ["3", "false", "false"]]


@pytest.mark.parametrize(("chosen_before", "chosen"), [(0, [3]), (2, [])])
def test_a_rank_takes_its_gpu_in_every_framework(monkeypatch, chosen_before, chosen):
    calls = {"torch": [], "jax": [], "tensorflow": []}
    cuda = SimpleNamespace(
        is_available=lambda: True,
        is_initialized=lambda: True,
        device_count=lambda: 4,
        current_device=lambda: chosen_before,
        set_device=calls["torch"].append,
    )
    jax = SimpleNamespace(read=lambda _: "all", update=lambda _, it: calls["jax"].append(it))
    tensorflow = SimpleNamespace(
        get_visible_devices=lambda _: "abcd",
        set_visible_devices=lambda it, _: calls["tensorflow"].append(it),
    )
    monkeypatch.setitem(sys.modules, "torch", SimpleNamespace(cuda=cuda))
    monkeypatch.setitem(sys.modules, "jax", SimpleNamespace(config=jax))
    monkeypatch.setitem(sys.modules, "tensorflow", SimpleNamespace(config=tensorflow))
    devices.take_own_gpu(3)
    assert calls == {"torch": chosen, "jax": ["3"], "tensorflow": ["d"]}


@pytest.mark.parametrize(
    ("variables", "count"),
    [
        (slurm(**STEP), 4),
        (slurm(PROCID=2, NTASKS=4), 4),
        (slurm(JOB_ID=7, PROCID=0, NTASKS=4), 1),  # the batch script itself
        (slurm(**STEP, PTY_PORT=1), 1),
        (slurm(**STEP) | {"WORLD_SIZE": "8"}, 8),  # a torchrun in each task
        ({"OMPI_COMM_WORLD_SIZE": "3"}, 3),
    ],
)
def test_a_feed_without_a_rank_warns_among_ranks(environment, recwarn, variables, count):
    data = lf.pack({"x": [[1.0], [2.0]]})
    environment.update(variables)
    assert ranks.ranks_in_job() == count
    list(data.batches(1, shuffle=True))
    assert any(f"{count} ranks" in str(it.message) for it in recwarn) == (count > 1)


@pytest.mark.parametrize(
    ("nodes", "first"), [("gpu[03-05,9],cpu1", "gpu03"), ("a,b", "a"), ("r[1-2]n[7,8]", "r1n7")]
)
def test_tasks_meet_on_the_first_node(environment, nodes, first):
    environment.update(slurm(**STEP, STEP_NODELIST=nodes, STEP_TASKS_PER_NODE="1(x2),2"))
    task = ranks.slurm_task()
    assert (task.first_node, task.most_on_a_node) == (first, 2)


def under_srun(code, *arguments):
    """Run code as two tasks."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        shared = os.environ | {"MASTER_PORT": str(free.getsockname()[1])}
    steps = [STEP | {"PROCID": n, "LOCALID": n, "NTASKS": 2, "STEP_NUM_TASKS": 2} for n in (0, 1)]
    tasks = [start_python(code, *arguments, env=shared | slurm(**it)) for it in steps]
    try:
        printed = [task.communicate(timeout=200)[0] for task in tasks]
        assert [task.returncode for task in tasks] == [0, 0]
        return printed
    finally:
        for task in tasks:
            task.kill()


@pytest.mark.framework
def test_sruns_tasks_are_one_group(tmp_path):
    pytest.importorskip("torch")
    xgboost = pytest.importorskip("xgboost")
    x = np.random.default_rng(0).normal(size=(4000, 3)).astype("float32")
    data = lf.pack({"x": x, "y": (x[:, 0] * x[:, 1] > 0).astype(int)}, tmp_path / "a.lf")
    code = """
        import os, sys, pytest, torch, xgboost, leanfeed as lf
        places = lf.launch(lambda rank, world_size: (rank, world_size, os.environ["LOCAL_RANK"]))
        assert places == [(0, 2, "0"), (1, 2, "1")], places

        data = lf.open(sys.argv[1])
        build = lambda: xgboost.XGBClassifier(n_estimators=5)
        result = lf.fit(build, data[:3000], valid=data[3000:], patience=2)
        print("found", result.best_epoch, len(result.history), lf.predict(result, data).sum())

        own = data[int(os.environ["RANK"]) :: 2]
        with pytest.warns(lf.DataWarning, match="each trains its own"):
            alone = lf.fit(build, own).model
        assert (alone.predict(own.read()["x"]) == own.read()["y"]).mean() > 0.6
        with pytest.warns(lf.DataWarning, match="Give every rank the same dataset"):
            loss = lambda model, batch: model(batch["x"]).sum(1)
            lf.fit(lambda: torch.nn.Linear(3, 1), own, loss=loss, epochs=1, batch_size=1000)
    """
    found = [text.partition("found")[2].split()[:3] for text in under_srun(code, tmp_path / "a.lf")]

    def build():
        return xgboost.XGBClassifier(n_estimators=5)

    two = lf.fit(build, data[:3000], valid=data[3000:], patience=2, workers=2)
    expected = [two.best_epoch, len(two.history), lf.predict(two, data).sum()]
    assert found == [list(map(str, expected))] * 2


@pytest.mark.framework
def test_trees_say_so_where_tasks_cannot_meet(environment, monkeypatch):
    lightgbm = pytest.importorskip("lightgbm")
    data = lf.pack({"x": np.arange(100.0)[:, None], "y": np.arange(100) // 50})
    environment.update(slurm(**STEP))
    monkeypatch.setattr("leanfeed._training.boosting.api.find_spec", lambda name: None)
    with pytest.warns(lf.DataWarning, match="4 ranks, and each will train its own"):
        assert len(lf.fit(lambda: lightgbm.LGBMClassifier(n_estimators=2), data).history) == 2
