"""How much a watcher slows a training loop.

Each loop runs in turn watched and unwatched, in one process and in short rounds, so that the
machine's drift cancels. `lf.watch` uses the same probe and the same watcher as the command.
"""

import argparse
import contextlib
import os
import statistics
import time

import psutil

import leanfeed as lf

os.environ.setdefault("KERAS_BACKEND", "torch")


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
    began = time.perf_counter()
    run(steps)
    return time.perf_counter() - began


def one_round(run, steps, watched_first):
    """The ratio of the two times, and the watcher's share of a core and resident bytes."""
    seconds = {}
    for watched in (watched_first, not watched_first):
        with lf.watch(quiet=True) if watched else contextlib.nullcontext():
            watcher = psutil.Process().children()[0] if watched else psutil.Process()
            time.sleep(0.1)
            before = sum(watcher.cpu_times()[:2])
            seconds[watched] = timed(run, steps)
            if watched:
                share = (sum(watcher.cpu_times()[:2]) - before) / seconds[True]
                resident = watcher.memory_info().rss
    return seconds[True] / seconds[False], share, resident


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=20)
    parser.add_argument("--seconds", type=float, default=0.6, help="of each half of a round")
    options = parser.parse_args()
    print("| loop | step | slowed by (median) | quartiles | watcher's core | watcher's memory |")
    print("| --- | --- | --- | --- | --- | --- |")
    for name, make in LOOPS.items():
        run = make()
        run(100)
        step = timed(run, 200) / 200
        steps = round(options.seconds / step)
        rounds = [one_round(run, steps, bool(index % 2)) for index in range(options.rounds)]
        ratios, shares, residents = zip(*rounds, strict=True)
        low, median, high = (ratio - 1 for ratio in statistics.quantiles(ratios))
        print(
            f"| {name} | {step * 1000:.1f} ms | {median:+.1%} | {low:+.1%} to {high:+.1%} "
            f"| {statistics.mean(shares):.1%} | {max(residents) / 1e6:.0f} MB |",
            flush=True,
        )


if __name__ == "__main__":
    main()
