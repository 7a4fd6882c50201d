"""Predictions pile up during each epoch, and are dropped at its end."""

import time

for _ in range(3):
    predictions = []
    for _ in range(140):
        predictions.append(b"x" * 800_000)
        time.sleep(0.025)
