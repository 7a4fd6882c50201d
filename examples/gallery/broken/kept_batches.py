"""leak, in Python objects: every batch goes into a list."""

import time

import numpy as np

import leanfeed as lf


def train():
    seen = []
    for step in range(250):
        batch = {"x": np.full((256, 512), step, np.float32)}
        seen.append(batch)
        time.sleep(0.03)
        lf.watch.step(epoch=step // 50)


train()
