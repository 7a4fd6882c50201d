"""How much a watcher slows a training loop.

A machine's speed drifts by more than the effect, so one loop runs in short slices, with the watcher
and its probe running in some and suspended in the others. What falls due while suspended is done
in the next watched one, which overstates the cost up to twofold. `lf.watch` uses the same probe and
watcher as the command.
"""

import argparse
import contextlib
import math
import os
import statistics
import time

import psutil

import leanfeed as lf
from leanfeed._watching.probe import marks, reporter

os.environ.setdefault("KERAS_BACKEND", "torch")
SLICE = 0.12  # seconds


def torch_loop(threads):
    import torch

    torch.set_num_threads(threads)
    layers = [torch.nn.Linear(256, 512), torch.nn.ReLU(), torch.nn.Linear(512, 1)]
    model = torch.nn.Sequential(*layers)
    optimizer = torch.optim.SGD(model.parameters(), 1e-3)
    x, y = torch.randn(256, 256), torch.randn(256, 1)

    def run(steps):
        for _ in range(steps):
            optimizer.zero_grad()
            torch.nn.functional.mse_loss(model(x), y).backward()
            optimizer.step()
            lf.watch.step()

    return run


def keras_loop():
    """A tiny model, so that the time goes to Python, which the probe shares the GIL with."""
    import keras
    import numpy as np
    import torch

    torch.set_num_threads(1)
    model = keras.Sequential([keras.Input((16,)), keras.layers.Dense(1)])
    model.compile("sgd", "mse")

    def run(steps):
        x = np.ones((32 * steps, 16), np.float32)
        model.fit(x, x[:, 0], batch_size=32, verbose=0)

    return run


LOOPS = {
    "PyTorch, one thread": lambda: torch_loop(1),
    "PyTorch, every core": lambda: torch_loop(os.cpu_count()),
    "Keras, tiny model": keras_loop,
}


def timed(run, steps):
    """Seconds in all, and those of them in which the loop's thread was kept from running."""
    began, computed = time.perf_counter(), time.thread_time()
    run(steps)
    seconds = time.perf_counter() - began
    return seconds, seconds - (time.thread_time() - computed)


@contextlib.contextmanager
def suspended(watcher):
    with reporter._running[0]._turn:
        watcher.suspend()
        marks.detach()
        try:
            yield
        finally:
            marks.attach()
            watcher.resume()


def measure(run, seconds):
    """One row of the table."""
    run(100)
    step = timed(run, 100)[0] / 100
    steps, watched, unwatched = round(SLICE / step), [], []
    with lf.watch(quiet=True):
        (watcher,) = psutil.Process().children()
        spent, end = sum(watcher.cpu_times()[:2]), time.monotonic() + seconds
        while time.monotonic() < end:
            watched.append(timed(run, steps))
            with suspended(watcher):
                unwatched += [timed(run, steps), timed(run, steps)]
            watched.append(timed(run, steps))
        spent, resident = sum(watcher.cpu_times()[:2]) - spent, watcher.memory_info().rss
    pairs = list(zip(watched, unwatched, strict=True))
    slowed = [math.log(on[0] / off[0]) for on, off in pairs]
    held_up = [on[1] / on[0] - off[1] / off[0] for on, off in pairs]
    share = spent / sum(total for total, _ in watched)
    return (
        f"{step * 1e3:.1f} ms",
        mean(slowed),
        mean(held_up),
        f"{share:.1%}",
        f"{resident / 1e6:.0f} MB",
    )


def mean(shares):
    error = statistics.stdev(shares) / math.sqrt(len(shares))
    return f"{statistics.mean(shares):+.1%} ± {error:.1%}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=110, help="for each loop")
    seconds = parser.parse_args().seconds
    print("| loop | step | slowed by | kept from running | watcher's core | watcher's memory |")
    print("| --- | --- | --- | --- | --- | --- |")
    for name, make in LOOPS.items():
        print("|", " | ".join([name, *measure(make(), seconds)]), "|", flush=True)


if __name__ == "__main__":
    main()
