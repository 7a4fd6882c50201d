"""Single rows beside Hugging Face's, a sort of ten times its budget, and a feed beside another's.

python benchmarks/views.py rows
python benchmarks/views.py sort
python benchmarks/views.py against SRC    # the `src` of another checkout, built
"""

import os
import subprocess
import sys
import time

import numpy as np
from workloads import FOLDER, arrays, store

import leanfeed as lf

ROUNDS = 9
EPOCH = """
import sys, time, leanfeed as lf
data = lf.open(sys.argv[1])
view = {view}
times = []
for seed in range(3):
    start = time.perf_counter()
    for batch in view.batches({size}, shuffle=True, seed=seed, memory="128MB"):
        pass
    times.append(time.perf_counter() - start)
print(min(times))
"""
FEEDS = [
    ("narrow", "data", 256),
    ("narrow", "data", 32),
    ("narrow", "data.split(0.8, 0.2)[0]", 256),
    ("narrow", "lf.concat([data[:2_000_000], data[2_000_000:]])", 256),
    ("wide", "data", 256),
    ("wide", "data.map(lambda batch: batch)", 256),
    ("pairs", "data", 128),
]
SORT = """
import sys, time, leanfeed as lf
def status(key):
    return int(open("/proc/self/status").read().split(key)[1].split()[0]) * 1024
data = lf.open(sys.argv[1])
before, start = status("VmRSS:"), time.perf_counter()
data.sort("a", "b", memory="32MB")
print(f"{time.perf_counter() - start:.1f} s, adding {(status('VmHWM:') - before) / 1e6:.0f} MB")
"""


def run(code, *arguments, env=None):
    return subprocess.check_output([sys.executable, "-c", code, *arguments], env=env, text=True)


def rows():
    import datasets

    narrow = {name: values[:1_000_000] for name, values in arrays("narrow").items()}
    datasets.Dataset.from_dict(narrow).save_to_disk(FOLDER / "narrow-hf")
    theirs = datasets.load_from_disk(FOLDER / "narrow-hf")
    data = lf.open(store("narrow"))[:1_000_000]
    sources = {
        "leanfeed": data,
        "leanfeed, a split": data.split(0.8, 0.2)[0],
        "Hugging Face, as NumPy": theirs.with_format("numpy"),
        "Hugging Face, as lists": theirs,
    }
    numbers = np.random.default_rng(0).integers(800_000, size=2000).tolist()
    times = {name: [] for name in sources}
    for _ in range(ROUNDS):
        for name, source in sources.items():
            start = time.perf_counter()
            for number in numbers:
                source[number]
            times[name].append((time.perf_counter() - start) / len(numbers))
    for name, each in times.items():
        print(f"{name:24}{np.median(each) * 1e3:.3f} ms a row")


def sort():
    keys = np.random.default_rng(0).integers(1000, size=(2, 20_000_000))
    lf.pack({"a": keys[0], "b": keys[1]}, FOLDER / "keys.lf", overwrite=True)
    print(f"{keys.nbytes / 1e6:.0f} MB of keys in 32 MB:", run(SORT, FOLDER / "keys.lf"), end="")


def against(other):
    there = os.environ | {"PYTHONPATH": other}
    for name, view, size in FEEDS:
        code = EPOCH.format(view=view, size=size)
        pairs = [[float(run(code, store(name), env=it)) for it in (there, None)] for _ in range(5)]
        theirs, ours = np.median(pairs, axis=0)
        print(f"{name:7}{size:4} {view:50}{theirs:.3f} s there, {ours:.3f} s, {theirs / ours:.2f}x")


if __name__ == "__main__":
    {"rows": rows, "sort": sort, "against": against}[sys.argv[1]](*sys.argv[2:])
