"""`fit` on wide rows: each worker's memory, its speed against data in RAM, and two workers.

python benchmarks/training.py [prepare] [torch] [keras] [scaling]
"""

import os
import statistics
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np

import leanfeed as lf

FOLDER = Path(os.environ.get("LEANFEED_BENCH_DIR", ".bench"))
ROWS, COLUMNS, BATCH = 130_000, 1500, 256
EPOCHS = 4  # the first warms up, and the median of the rest counts
ROUNDS = 3  # in turn, since a shared machine changes pace

os.environ.update(KERAS_BACKEND="tensorflow", TF_CPP_MIN_LOG_LEVEL="3")


def wide():
    path = FOLDER / "training-wide.lf"
    if path.exists():
        return lf.open(path)
    x = np.random.default_rng(0).standard_normal((ROWS, COLUMNS), "float32")
    return lf.pack({"x": x, "y": (x[:, :8].sum(axis=1) > 0).astype("int64")}, path)


def torch_network(width=256, second=64):
    from torch import nn

    first = [nn.Linear(COLUMNS, width), nn.ReLU()]
    return nn.Sequential(*first, nn.Linear(width, second), nn.ReLU(), nn.Linear(second, 2))


def torch_loss(model, batch):
    from torch.nn.functional import cross_entropy

    return cross_entropy(model(batch["x"]), batch["y"], reduction="none")


def keras_network():
    import keras

    layers = [keras.layers.Dense(256, "relu"), keras.layers.Dense(64, "relu")]
    model = keras.Sequential([keras.Input((COLUMNS,)), *layers, keras.layers.Dense(2, "softmax")])
    model.compile("adam", "sparse_categorical_crossentropy")
    return model


def torch_in_ram(rank, world_size, data):
    import torch

    np.empty(30_000_000, np.uint8)  # now glibc reuses freed pages, as it does in fit's workers
    tensors = {name: torch.from_numpy(values) for name, values in data.read().items()}
    model = torch_network()
    optimizer = torch.optim.Adam(model.parameters())

    def epoch():
        for rows in torch.randperm(ROWS).split(BATCH):
            optimizer.zero_grad()
            torch_loss(model, {name: t[rows] for name, t in tensors.items()}).mean().backward()
            optimizer.step()

    return [timed(epoch) for _ in range(EPOCHS)]


def keras_in_ram(rank, world_size, data):
    import keras

    arrays, marks = data.read(), [time.perf_counter()]
    mark = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: marks.append(time.perf_counter()))
    keras_network().fit(arrays["x"], arrays["y"], BATCH, EPOCHS, verbose=0, callbacks=[mark])
    return np.diff(marks).tolist()


def timed(function):
    began = time.perf_counter()
    function()
    return time.perf_counter() - began


def fit(build, data, **options):
    """Seconds an epoch, and the largest peak of any worker."""
    history = lf.fit(build, data, epochs=EPOCHS, progress=False, **options).history
    seconds = [record["train_seconds"] + record["wait_seconds"] for record in history]
    return statistics.median(seconds[1:]), max(history[-1]["peak_memory"])


def against_ram(name, build, in_ram, budget, **options):
    data = wide()
    options |= {"batch_size": BATCH, "worker_memory": budget}
    rounds = [
        (*fit(build, data, **options), statistics.median(lf.launch(in_ram, args=[data])[0][1:]))
        for _ in range(ROUNDS)
    ]
    seconds, peaks, plain = np.transpose(rounds)
    _, peak_of_two = fit(build, data, workers=2, **options)
    print(
        f"{name}: {np.median(seconds):.2f} s an epoch, {spread(seconds / plain)} the time in RAM. "
        f"Peak of {budget}: {max(peaks) / 1e6:.0f} MB alone, {peak_of_two / 1e6:.0f} MB in two."
    )


def spread(ratios):
    return f"{np.median(ratios):.2f}x ({min(ratios):.2f} to {max(ratios):.2f})"


def scaling():
    options = {"loss": torch_loss, "batch_size": 4096, "worker_threads": 1}
    build, data = partial(torch_network, 1024, 1024), wide()[: 6 * 4096]
    rounds = [[fit(build, data, workers=n, **options)[0] for n in (1, 2)] for _ in range(ROUNDS)]
    one, two = np.transpose(rounds)
    print(f"Two one-thread workers are {spread(one / two)} as fast as one.")


PARTS = {
    "prepare": wide,
    "torch": lambda: against_ram("PyTorch", torch_network, torch_in_ram, "512MB", loss=torch_loss),
    "keras": lambda: against_ram("Keras on TensorFlow", keras_network, keras_in_ram, "1.2GB"),
    "scaling": scaling,
}

if __name__ == "__main__":
    for part in sys.argv[1:] or PARTS:
        PARTS[part]()
