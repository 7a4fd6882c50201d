"""duplicate: forked workers read a list of strings, and each ends up with a copy."""

import multiprocessing
import time

paths = [f"images/{number:0100}.jpg" for number in range(600_000)]


def load():
    for _ in range(8):
        sum(len(path) for path in paths)
        time.sleep(0.4)


workers = [multiprocessing.get_context("fork").Process(target=load) for _ in range(3)]
for worker in workers:
    worker.start()
for worker in workers:
    worker.join()
