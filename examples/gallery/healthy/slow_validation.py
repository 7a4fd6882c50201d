"""Validation takes many times as long as training, but it advances and ends."""

import time

import keras
import numpy as np

x, y = np.random.rand(64, 4).astype("float32"), np.random.rand(64).astype("float32")


def slow_batches():
    for _ in range(30):
        time.sleep(0.3)
        yield x, y


model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(1)])
model.compile("sgd", "mse")
model.fit(x, y, validation_data=slow_batches(), verbose=0)
