"""duplicate: every spawned worker loads the same table for itself."""

import multiprocessing
import time

import numpy as np


def work():
    table = np.arange(10_000_000, dtype=np.float64)
    for start in range(60):
        table[start::1000].mean()
        time.sleep(0.1)


if __name__ == "__main__":
    workers = [multiprocessing.get_context("spawn").Process(target=work) for _ in range(2)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
