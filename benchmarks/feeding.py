"""A feed beside arrays in RAM, and the memory, reads, shuffle quality and start-up that it takes.

python benchmarks/feeding.py [speed] [memory] [ranks] [shuffle] [start] [scaling]
"""

import statistics
import subprocess
import sys
import time
from functools import partial

import numpy as np
import psutil
from workloads import FOLDER, arrays, from_memory, store

import leanfeed as lf

ROUNDS = 15
EPOCHS = """
import sys, leanfeed as lf
def status(key):
    return int(open("/proc/self/status").read().split(key)[1].split()[0]) * 1024
before = status("VmRSS:")
feed = lf.open(sys.argv[1]).batches(int(sys.argv[2]), shuffle=True, memory=sys.argv[3])
for epoch in range(3):
    for batch in feed:
        pass
print(status("VmHWM:") - before, feed.plan().peak)
"""


def seconds(batches):
    """Wall and CPU seconds of one pass, with the feed or permutation made inside it."""
    wall, cpu = time.perf_counter(), time.process_time()
    for _ in batches():
        pass
    return time.perf_counter() - wall, time.process_time() - cpu


def x_alone(x, order, batch_size):
    """The least that a loop over arrays could do: no label, and a permutation made beforehand."""
    return (x[order[start : start + batch_size]] for start in range(0, len(x), batch_size))


def compare(name, data, batch_size, **options):
    """Median times of alternating rounds."""
    path, times = store(name), {}
    rows = len(lf.open(path))
    for seed in range(ROUNDS):
        passes = {
            "feed": lambda seed=seed: lf.open(path).batches(batch_size, seed=seed, **options),
            "RAM": partial(from_memory, data, batch_size, seed),
        }
        if "x" in data:
            order = np.random.default_rng(seed).permutation(rows)
            passes["x alone"] = partial(x_alone, data["x"], order, batch_size)
        for label, batches in passes.items():
            times.setdefault(label, []).append(seconds(batches))
    wall, cpu = np.median(times.pop("feed"), axis=0)
    ratios = (f"{np.median(it, axis=0)[0] / wall:.2f}x {label}" for label, it in times.items())
    speed = f"{rows / wall / 1e6:.2f} M rows/s, {cpu:.2f} CPU seconds"
    print(f"{name:7}{batch_size:6} {options}: {speed},", ", ".join(ratios), flush=True)


def speed():
    for name in ("narrow", "wide"):
        data = arrays(name)
        for batch_size in (256, 32, 8192):
            compare(name, data, batch_size, shuffle=True, memory="128MB")
    compare("wide", data, 256, shuffle="full", memory="128MB")
    compare("wide", data, 256, shuffle=True, memory="128MB", verify=False)
    for memory in ("64MB", "128MB"):
        compare("pairs", arrays("pairs"), 128, shuffle=True, memory=memory)


def added(path, batch_size, memory):
    command = [sys.executable, "-c", EPOCHS, str(path), str(batch_size), memory]
    return [int(size) / 1e6 for size in subprocess.check_output(command).split()]


def memory():
    for name, batch_size in (("narrow", 256), ("wide", 256), ("pairs", 128)):
        for budget in ("32MB", "128MB", "1GB"):
            peak, plan = added(store(name), batch_size, budget)
            print(f"{name:7}{budget:>6}: 3 epochs add {peak:.1f} MB; planned {plan:.1f} MB")


def ranks():
    for name in ("narrow", "wide"):
        data, size = lf.open(store(name)), sum(a.nbytes for a in arrays(name, "r").values())
        for world_size in (2, 3, 4, 8):
            most = 0
            for rank in range(world_size):
                before = psutil.Process().io_counters().read_chars
                for _ in data.batches(
                    256, shuffle=True, memory="128MB", rank=rank, world_size=world_size
                ):
                    pass
                most = max(most, psutil.Process().io_counters().read_chars - before)
            print(f"{name:7}{world_size} ranks: at most {most * world_size / size:.2f}x a share")


def shuffle():
    """The variance of a batch's label mean, where a full shuffle's is 1."""
    for name in ("narrow", "wide"):
        data = lf.open(store(name)).select("y")
        rows = np.arange(len(data))
        labels = {
            "sorted by label": rows >= len(rows) // 2,
            "sorted by user": np.random.default_rng(0).random(len(rows))[rows // 200] < 0.5,
            "periodic": rows % 16 < 8,
        }
        for batch_size in (32, 256, 8192):
            epochs = max(3, min(40, 4000 * batch_size // len(rows)))
            feed = data.batches(batch_size, shuffle=True, row_numbers=True, drop_last=True)
            steps = np.stack([batch["row"] for _ in range(epochs) for batch in feed])
            for pattern, label in labels.items():
                whole, per_rank = (_variance(label, steps, parts) for parts in (1, 8))
                print(f"{name:7}{batch_size:6} {pattern:16} {whole:.2f}, per rank {per_rank:.2f}")


def _variance(label, steps, parts):
    means = label[steps].reshape(len(steps), parts, -1).mean(axis=2)
    size = steps.shape[1] // parts
    return ((means - label.mean()) ** 2).mean() / (label.var() / size * (1 - size / len(label)))


def billion():
    path = FOLDER / "billion.lf"
    if not path.exists():
        lf.pack({"x": np.random.default_rng(0).integers(0, 256, 10**9, np.uint8)}, path)
    return path


def tenfold():
    path = FOLDER / "narrow-tenfold.lf"
    if not path.exists():
        for copy in range(10):  # other values each time, so that no two parts are one file
            more = {name: values + copy for name, values in arrays("narrow", "r").items()}
            lf.pack(more, path, append=True)
    return path


def start():
    path = billion()
    for name, where in (("narrow", store("narrow")), ("wide", store("wide")), ("billion", path)):
        for order in (True, "full"):
            times = []
            for resumed in (False, True):
                began = time.perf_counter()
                feed = lf.open(where).batches(256, shuffle=order, memory="128MB")
                feed.load_state_dict(feed.state_dict() | {"step": resumed * len(feed) // 2})
                batches = iter(feed)
                next(batches)
                times.append(time.perf_counter() - began)
                batches.close()
            print(
                f"{name:8}shuffle={order}: first batch {times[0]:.3f} s, resumed {times[1]:.3f} s"
            )
    for label, arguments in [
        ("import numpy", ["-c", "import numpy"]),
        ("import leanfeed", ["-c", "import leanfeed"]),
        ("leanfeed --help", ["-m", "leanfeed", "--help"]),
    ]:
        runs = [
            seconds(lambda a=arguments: [subprocess.check_output([sys.executable, *a])])[0]
            for _ in range(9)
        ]
        print(f"{label}: {statistics.median(runs):.3f} s")


def scaling():
    paths = store("narrow"), tenfold()
    feeds = [lf.open(path).batches(256, shuffle=True, memory="128MB") for path in paths]
    walls = np.median([[seconds(feed.__iter__)[0] for feed in feeds] for _ in range(ROUNDS)], 0)
    for path, wall in zip(paths, walls, strict=True):
        peak, _ = added(path, 256, "128MB")
        print(f"{len(lf.open(path)):,} rows: {wall:.2f} s an epoch, adding {peak:.1f} MB")


if __name__ == "__main__":
    cases = {case.__name__: case for case in (speed, memory, ranks, shuffle, start, scaling)}
    for chosen in sys.argv[1:] or cases:
        cases[chosen]()
