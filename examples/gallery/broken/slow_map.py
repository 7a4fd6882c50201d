"""input-bound: `map` takes far longer than the step."""

import time

import numpy as np

import leanfeed as lf


def augment(batch):
    time.sleep(0.05)
    return batch


data = lf.pack({"x": np.zeros((3200, 8), np.float32)}).map(augment)
for _ in data.batches(32, shuffle=True, threads=1):
    time.sleep(0.005)
