"""Faults, restarts, resumes, and the checkpoint's file."""

import errno
import json
import os
import shutil
import signal
import time
from pathlib import Path

import numpy as np
import pytest
from support import run_python
from training import zoo

import leanfeed as lf
from leanfeed._training.fitting.checkpoint import Checkpoint

torch = pytest.importorskip("torch")

FIXTURES = Path(__file__).parents[1] / "fixtures"


def failing_loss(fail, after, marker=None):
    """The usual loss, but the last worker calls `fail` after so many steps; once, with `marker`."""
    steps = []

    def loss(model, batch):
        steps.extend([None] * model.training)
        last = torch.distributed.get_rank() == torch.distributed.get_world_size() - 1
        if last and len(steps) > after and not (marker and marker.exists()):
            if marker:
                marker.touch()
            fail()
        return zoo.torch_loss(model, batch)

    return loss


def kill():
    os.kill(os.getpid(), signal.SIGKILL)


@pytest.fixture
def uninterrupted(here, train, valid):
    result = lf.fit(zoo.torch_model, train, valid=valid, epochs=3, **zoo.TORCH)
    torch.distributed.destroy_process_group()
    return result


def assert_same(result, expected):
    np.testing.assert_allclose(zoo.flat(result.model), zoo.flat(expected.model), atol=1e-5, rtol=0)
    names = ("epoch", "rows", "loss", "val_loss")
    np.testing.assert_allclose(zoo.scores(result, *names), zoo.scores(expected, *names), atol=1e-5)


def test_killed_on_three_workers_and_resumed_on_two(uninterrupted, train, valid, tmp_path):
    options = zoo.TORCH | {
        "valid": valid,
        "epochs": 3,
        "checkpoint": tmp_path,
        "checkpoint_every": 3,
    }
    dying = options | {"loss": failing_loss(kill, 18), "restarts": 0}
    with pytest.raises(lf.WorkerError, match="SIGKILL") as caught:
        lf.fit(zoo.torch_model, train, workers=3, **dying)
    assert caught.value.rank == 2 and caught.value.peak_memory > 1e8
    position = Checkpoint(tmp_path).load()["position"]
    assert (position["epoch"], position["step"]) == (1, 6)
    assert_same(lf.fit(zoo.torch_model, train, workers=2, **options), uninterrupted)


def test_a_stalled_run_restarts_by_itself(uninterrupted, train, valid, tmp_path, dask_client):
    loss = failing_loss(lambda: time.sleep(200), 15, tmp_path / "marker")
    options = zoo.TORCH | {"loss": loss, "checkpoint": tmp_path / "saved", "timeout": 3}
    with pytest.warns(lf.DataWarning, match="Worker 1 .* stalled in training"):
        result = lf.fit(
            zoo.torch_model, train, valid=valid, epochs=3, workers=2, cluster=dask_client, **options
        )
    assert_same(result, uninterrupted)


def test_restarts_are_bounded(train, tmp_path):
    def build():
        with (tmp_path / "attempts").open("a") as file:
            file.write("x")
        raise KeyError("never builds")

    with (
        pytest.raises(lf.WorkerError, match="never builds") as caught,
        pytest.warns(lf.DataWarning),
    ):
        lf.fit(build, train, epochs=1, batch_size=20, checkpoint=tmp_path / "saved", restarts=2)
    assert (tmp_path / "attempts").read_text() == "xxx"
    assert 'raise KeyError("never builds")' in caught.value.traceback


def with_dropout():
    return torch.nn.Sequential(torch.nn.Dropout(0.3), zoo.torch_model())


def keras_with_dropout():
    import keras

    layers = [keras.layers.Dropout(0.3), keras.layers.BatchNormalization(), keras.layers.Dense(3)]
    model = keras.Sequential(layers)
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.Adam(0.01), loss, metrics=["acc"])
    return model


@pytest.mark.parametrize("framework", ["torch", "keras"])
def test_a_resume_has_the_same_random_numbers_rate_and_best_model(
    framework, here, train, valid, tmp_path
):
    pytest.importorskip(framework)
    build, options = (with_dropout, zoo.TORCH) if framework == "torch" else (keras_with_dropout, {})
    options = options | {"valid": valid, "epochs": 3, "batch_size": 20, "monitor": "val_loss"}

    def rising(epoch):
        return 1 + 20 * epoch**2

    def failing(epoch):
        return rising(epoch) if epoch < 1.7 else 1 / 0

    expected = lf.fit(build, train, schedule=rising, **options)
    options |= {"checkpoint": tmp_path, "checkpoint_every": 3}
    with pytest.raises(ZeroDivisionError):
        lf.fit(build, train, schedule=failing, **options)
    for _ in range(2):  # the second finds nothing left to do
        result = lf.fit(build, train, schedule=rising, **options)
        assert_same(result, expected)
        assert result.best_epoch == expected.best_epoch


def test_a_checkpoint_of_something_else_is_refused(here, train, valid, tmp_path):
    options = zoo.TORCH | {"epochs": 1, "checkpoint": tmp_path}
    lf.fit(zoo.torch_model, train, **options)
    before = (tmp_path / "checkpoint.npz").read_bytes()

    def relu():
        model = zoo.torch_model()
        model[1] = torch.nn.ReLU()
        return model

    for build, data, change, message in [
        (relu, train, {}, "another model"),
        (zoo.torch_model, train, {"optimizer": torch.optim.SGD}, "another model or optimizer"),
        (zoo.torch_model, valid, {}, "other data"),
        (zoo.torch_model, train, {"batch_size": 10}, "other data or options"),
        (zoo.torch_model, train, {"seed": 1}, "other data or options"),
        (zoo.torch_model, train, {"method": "adag"}, "another method"),
    ]:
        with pytest.raises(lf.InputError, match=message):
            lf.fit(build, data, **options | change)
    assert (tmp_path / "checkpoint.npz").read_bytes() == before


@pytest.mark.filterwarnings("ignore:The checkpoint in .* was made with other")
@pytest.mark.parametrize("version", [1, 2])
def test_a_checkpoint_of_each_version_still_resumes(here, tmp_path, version):
    """The fixture is this same run, stopped in its second epoch by a schedule that raised."""
    shutil.copytree(FIXTURES / f"checkpoint-{version}", tmp_path, dirs_exist_ok=True)
    data = lf.open(tmp_path / "data.lf")
    result = lf.fit(zoo.torch_model, data, epochs=2, checkpoint=tmp_path, **zoo.TORCH)
    np.testing.assert_allclose(zoo.flat(result.model), np.load(tmp_path / "final.npy"), atol=1e-5)


def state(number):
    return {"number": number, "pair": (1, None), 7: [np.full(20_000, number), np.zeros((0, 2))]}


def number_in(folder):
    found = Checkpoint(folder).load()
    np.testing.assert_equal(found, state(found["number"]))
    assert [path.name for path in folder.parent.rglob("*")] == [folder.name, "checkpoint.npz"]
    return found["number"]


def test_a_write_killed_at_any_point_leaves_a_whole_state(tmp_path):
    script = """
        import os, random, signal, sys, numpy as np
        from leanfeed._training.fitting.checkpoint import Checkpoint

        def state(number):
            arrays = [np.full(20_000, number), np.zeros((0, 2))]
            return {"number": number, "pair": (1, None), 7: arrays}

        def save(folder, number, calls):
            def count(*event):
                nonlocal calls
                calls -= 1
                if calls == 0:
                    os.kill(os.getpid(), signal.SIGKILL)
            sys.setprofile(count)
            Checkpoint(folder).save(state(number))
            sys.setprofile(None)
            return -calls

        for number in range(3):
            length = save(sys.argv[1] + "/trial", number, 0)
        for case, calls in enumerate(random.Random(0).sample(range(1, length), 200)):
            folder = f"{sys.argv[1]}/{case}/saved"
            Checkpoint(folder).save(state(1))
            if not (child := os.fork()):
                save(folder, 2, calls)
                os._exit(0)
            os.waitpid(child, 0)
    """
    run_python(script, tmp_path)
    assert list(tmp_path.glob("*/saved/.leanfeed-scratch*"))
    assert {number_in(tmp_path / str(case) / "saved") for case in range(200)} == {1, 2}


@pytest.mark.parametrize("room", [0, 100, 80_000, 160_500])
def test_a_full_disk_leaves_the_old_state(tmp_path, room):
    import resource

    folder = tmp_path / "saved"
    Checkpoint(folder).save(state(1))
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
    try:
        with pytest.raises(lf.StoreError, match="earlier one is intact") as caught:
            Checkpoint(folder).save(state(2))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert caught.value.__cause__.errno == errno.EFBIG
    assert number_in(folder) == 1


def test_damage_is_detected_or_harmless(tmp_path):
    file = tmp_path / "saved" / "checkpoint.npz"
    Checkpoint(file.parent).save(state(1))
    whole = file.read_bytes()
    refused = 0
    for place in [*range(200), 80_000, *range(len(whole) - 900, len(whole), 3)]:
        for damaged in (
            whole[:place],
            whole[:place] + bytes([whole[place] ^ 4]) + whole[place + 1 :],
        ):
            file.write_bytes(damaged)
            try:
                assert number_in(file.parent) == 1
            except lf.StoreError:
                refused += 1
    assert refused > 700


def test_a_newer_version_is_refused_by_name(tmp_path):
    document = json.dumps({"format": "leanfeed checkpoint", "version": 3}).encode()
    np.savez(tmp_path / "checkpoint.npz", document=np.frombuffer(document, np.uint8))
    with pytest.raises(lf.StoreError, match="format version 3"):
        Checkpoint(tmp_path).load()
