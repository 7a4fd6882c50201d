"""Small data and models that the training tests share. Workers import this too."""

import os

import numpy as np

import leanfeed as lf

ROWS = 203  # batches of 20 leave 3 rows, and 20 rows don't divide among 3 workers


def table(path, rows=ROWS, seed=0, weighted=True):
    random = np.random.default_rng(seed)
    x = random.normal(size=(rows, 4)).astype("float32")
    fields = {"x": x, "y": (x[:, 0] * x[:, 1] > 0).astype("int64") + (x[:, 2] > 1)}
    if weighted:
        fields["weight"] = random.uniform(0.2, 2, rows).astype("float32")
    return lf.pack(fields, path)


def torch_model():
    from torch import nn

    return nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 3))


def torch_loss(model, batch):
    from torch.nn.functional import cross_entropy

    scores = model(batch["x"])
    return {
        "loss": cross_entropy(scores, batch["y"], reduction="none"),
        "accuracy": scores.argmax(1) == batch["y"],
    }


def adam(parameters):
    import torch

    return torch.optim.Adam(parameters, lr=0.01)


TORCH = {"loss": torch_loss, "optimizer": adam, "batch_size": 20}


def keras_model(backend=None, driver=None):
    """Starts from the same weights on every backend. Workers take `backend`; `driver` is a pid."""
    if backend and os.getpid() != driver:
        os.environ["KERAS_BACKEND"] = backend
    import keras

    assert not backend or os.getpid() == driver or keras.backend.backend() == backend
    model = keras.Sequential(
        [
            keras.Input((4,)),
            keras.layers.Dense(8, "tanh", kernel_regularizer=keras.regularizers.L2(0.01)),
            keras.layers.Dense(3, "softmax"),
        ]
    )
    random = np.random.default_rng(1)
    model.set_weights([random.normal(0, 0.5, weight.shape) for weight in model.weights])
    model.compile(keras.optimizers.Adam(0.01), "sparse_categorical_crossentropy", metrics=["acc"])
    return model


def flat(model):
    if hasattr(model, "get_weights"):
        return np.concatenate([weight.ravel() for weight in model.get_weights()])
    return np.concatenate([tensor.numpy().ravel() for tensor in model.state_dict().values()])


def scores(result, *names):
    return np.array([[record[name] for name in names] for record in result.history])
