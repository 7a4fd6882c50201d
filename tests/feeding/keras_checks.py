"""Run by test_keras.py once for each backend, which a process can't change."""

import sys
import warnings
from pathlib import Path

import keras
import numpy as np
import pytest

import leanfeed as lf

ROWS = 50
folder, numbers = Path(sys.argv[1]), np.arange(ROWS)
source = {
    "x": numbers[:, None].astype(np.float32),
    "s": [np.ones(1 + row * 7 % 12, np.int32) for row in range(ROWS)],
    "y": numbers.astype(np.float32),
    "weight": (numbers % 2).astype(np.float32),
}
data = lf.pack(source, folder / "store")
warnings.filterwarnings("error", message=".*ran out of data")


class Recorder(keras.layers.Layer):
    """Notes inside the model how often each row was trained on, and as which one in turn."""

    def build(self, shape):
        self.counts, self.turns = (self.add_weight((ROWS,), "zeros", trainable=False) for _ in "ab")

    def call(self, x, training=False):
        if training:
            rows = keras.ops.sum(keras.ops.one_hot(keras.ops.cast(x[:, 0], "int32"), ROWS), axis=0)
            self.turns.assign(self.turns * (1 - rows) + rows * keras.ops.sum(self.counts))
            self.counts.assign(self.counts + rows)
        return x


def recording_model():
    inputs = {"x": keras.Input((1,), name="x"), "s": keras.Input((None,), dtype="int32", name="s")}
    recorder = Recorder()
    words = keras.layers.Embedding(2, 1, embeddings_initializer="zeros")(inputs["s"])
    model = keras.Model(inputs, recorder(inputs["x"]) + keras.ops.sum(words, axis=1))
    model.compile(keras.optimizers.SGD(0.0), "mae")
    return model, recorder


def fit_sees_the_feeds_own_epochs(adapt, **options):
    model, recorder = recording_model()
    seen = []
    note = keras.callbacks.LambdaCallback(
        on_epoch_end=lambda *_: seen.append([v.numpy().copy() for v in recorder.weights])
    )
    train = adapt(data.batches(shuffle=True, **options))
    valid = adapt(data.batches(16, shuffle=False))
    for epochs in (4, 1):
        history = model.fit(
            train, validation_data=valid, epochs=epochs, callbacks=[note], verbose=0
        )
    assert history.history["val_loss"] == [0]
    assert [set(counts) for counts, _ in seen] == [{1}, {2}, {3}, {4}, {5}]
    return model, [np.argsort(turns, kind="stable").tolist() for _, turns in seen]


def as_keras(feed):
    return feed.keras(inputs=["x", "s"])


model, orders = fit_sees_the_feeds_own_epochs(as_keras, batch_size=8)
plain = data.batches(8, shuffle=True, row_numbers=True)
assert orders == [[row for b in plain for row in sorted(b["row"])] for _ in range(5)]
predicted = model.predict(as_keras(data.batches(7, shuffle=False)), verbose=0)
assert predicted.ravel().tolist() == numbers.tolist()
off_by_one = data.map(lambda batch: batch | {"y": batch["y"] + 1})
assert model.evaluate(as_keras(off_by_one.batches(10, shuffle=False)), verbose=0) == 0.5

varying = {"batch_size": 2, "pack_length": 12}
changing = lf.mix([data.select("s")], [1], rows=20)
feed, counted = changing.batches(shuffle=True, **varying), []
lengths = [len(changing.batches(shuffle=True, epoch=e, **varying)) for e in range(8)]
assert len(set(lengths)) > 1
packed = keras.Sequential([keras.layers.Embedding(2, 1), keras.layers.Flatten()])
packed.compile("sgd", "mse")
count = keras.callbacks.LambdaCallback(
    on_epoch_end=lambda *_: counted.append(int(packed.optimizer.iterations.numpy()))
)
packed.fit(feed.keras("s", "s_positions"), epochs=8, callbacks=[count], verbose=0)
assert counted == np.cumsum(lengths).tolist(), (counted, lengths)

with pytest.raises(lf.InputError, match=r"inputs=\['x', 's'\]"):
    data.batches(8, shuffle=True).keras()
with pytest.raises(lf.InputError, match='Did you mean "weight"'):
    data.batches(8, shuffle=True).keras("x", weight="weigth")
assert len(data.select("x").batches(8, shuffle=False).keras()[0]) == 1

if keras.backend.backend() == "tensorflow":
    dataset = data.batches(8, shuffle=True).tensorflow("x", weight=None)
    assert int(dataset.cardinality()) == 7
    first, second = ([int(v) for _, y in dataset for v in y] for _ in range(2))
    assert first != second and sorted(first) == sorted(second) == numbers.tolist()
    fit_sees_the_feeds_own_epochs(lambda feed: feed.tensorflow(["x", "s"]), batch_size=8)
else:
    ids = lf.pack({"id": np.array([[2**40]])}, folder / "ids").batches(1, shuffle=False).keras()
    with pytest.warns(lf.DataWarning, match="beyond 32 bits"):
        keras.Sequential([keras.layers.Identity()]).predict(ids, verbose=0)
