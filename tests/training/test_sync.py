"""Any number of workers, on any cluster, end with the model of one ordinary loop."""

import functools
import itertools
import os
import subprocess
import sys

import numpy as np
import pytest
from training import zoo

import leanfeed as lf

torch = pytest.importorskip("torch")

FRAMEWORKS = ["pytorch", "torch", "jax", "tensorflow"]
CLUSTERS = [None, "spark", "dask_client"]
# Each framework meets each cluster and each count once. LEANFEED_TEST_ALL=1 runs every triple.
CASES = [
    (framework, cluster, workers)
    for (f, framework), (c, cluster), workers in itertools.product(
        enumerate(FRAMEWORKS), enumerate(CLUSTERS), [1, 2, 3]
    )
    if (f + c + workers) % 3 == 0 or os.environ.get("LEANFEED_TEST_ALL")
]


def fixed_torch_model():
    torch.manual_seed(5)
    return zoo.torch_model()


@pytest.fixture(scope="module")
def plain_torch(train, valid):
    model = fixed_torch_model()
    optimizer = zoo.adam(model.parameters())

    def mean_loss(batch):
        return (zoo.torch_loss(model, batch)["loss"] * batch["weight"]).sum() / batch[
            "weight"
        ].sum()

    feed = train.batches(20, shuffle=True).torch()
    for batch in itertools.chain(feed, feed):
        optimizer.zero_grad()
        mean_loss(batch).backward()
        optimizer.step()
    whole = {name: torch.from_numpy(values) for name, values in valid.read().items()}
    return zoo.flat(model), [mean_loss(whole).item()]


@pytest.fixture(scope="module")
def plain_keras(train, valid):
    pytest.importorskip("keras")
    model = zoo.keras_model()
    model.fit(train.batches(20, shuffle=True).keras(), epochs=2, verbose=0)
    return zoo.flat(model), model.evaluate(valid.batches(101, shuffle=False).keras(), verbose=0)


@pytest.mark.parametrize(("framework", "cluster", "workers"), CASES)
def test_the_same_model_anywhere(framework, cluster, workers, train, valid, request):
    if framework == "pytorch":
        build, options = fixed_torch_model, zoo.TORCH
        weights, scores = request.getfixturevalue("plain_torch")
    else:
        pytest.importorskip(framework)
        build = functools.partial(zoo.keras_model, framework, os.getpid())
        options = {"batch_size": 20}
        weights, scores = request.getfixturevalue("plain_keras")
    cluster = cluster and request.getfixturevalue(cluster)
    result = lf.fit(
        build, train, valid=valid, epochs=2, workers=workers, cluster=cluster, **options
    )
    last = result.history[-1]
    np.testing.assert_allclose(zoo.flat(result.model), weights, atol=1e-5, rtol=0)
    found = [last[name] for name in ("val_loss", "val_acc") if name in last]
    np.testing.assert_allclose(found, scores, atol=1e-5, rtol=0)
    assert [record["rows"] for record in result.history] == [zoo.ROWS] * 2
    assert len(last["peak_memory"]) == workers and min(last["peak_memory"]) > 1e8


def test_a_script_under_torchrun_joins_its_group(train, valid, plain_torch, tmp_path):
    (tmp_path / "script.py").write_text(
        f"""if True:
        import os, sys, numpy as np, torch, leanfeed as lf
        from training import zoo
        data = zoo.table({str(tmp_path / "train.lf")!r} + os.environ["RANK"])
        build = lambda: (torch.manual_seed(5), zoo.torch_model())[1]
        result = lf.fit(build, data, epochs=2, checkpoint="saved", **zoo.TORCH)
        assert lf.launch(lambda rank, world_size: (rank, world_size)) == [(0, 2), (1, 2)]
        np.save(os.environ["RANK"], zoo.flat(result.model))
        """
    )
    # torchrun's own store listens on every interface, so the ranks get its variables by hand,
    # and a store on loopback that stands in for its agent's.
    import socket

    listener = socket.create_server(("127.0.0.1", 0))
    port = listener.getsockname()[1]
    store = torch.distributed.TCPStore(
        "127.0.0.1",
        port,
        is_master=True,
        wait_for_workers=False,
        master_listen_fd=listener.detach(),
    )
    environment = os.environ | {
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": str(store.port),
        "WORLD_SIZE": "2",
        "TORCHELASTIC_USE_AGENT_STORE": "True",
        "TORCHELASTIC_RESTART_COUNT": "0",
        "PYTHONPATH": os.pathsep.join(sys.path),
    }
    ranks = [
        subprocess.Popen([sys.executable, "script.py"], cwd=tmp_path, env=environment | {"RANK": r})
        for r in "01"
    ]
    assert [rank.wait(120) for rank in ranks] == [0, 0]
    for rank in "01":
        np.testing.assert_allclose(np.load(tmp_path / f"{rank}.npy"), plain_torch[0], atol=1e-5)
