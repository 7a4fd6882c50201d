"""spike: one very long row makes its whole batch wide, and attention is quadratic in the width."""

import time

import numpy as np

import leanfeed as lf

rows = ({"tokens": np.ones(1500 if row == 800 else 10 + row % 20, np.int32)} for row in range(1600))
for batch in lf.pack(rows).batches(16, shuffle=False):
    count, width = batch["tokens"].shape
    np.ones((count, width, width), np.float32).sum()
    time.sleep(0.05)
