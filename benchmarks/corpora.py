"""How fast a corpus is packed by words, and the memory that packing and feeding it add.

    python benchmarks/corpora.py make   [--pairs N]     # write the two files, once
    python benchmarks/corpora.py speed  [--pairs N]
    python benchmarks/corpora.py memory [--pairs N]
    python benchmarks/corpora.py padding [--pairs N | --files SOURCE TARGET]

Files go in LEANFEED_BENCH_DIR. Times and memory are measured in fresh processes.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import time
import warnings
from collections import Counter
from pathlib import Path

import numpy as np

FOLDER = Path(os.environ.get("LEANFEED_BENCH_DIR", ".bench")) / "corpora"
SIDES = ("source", "target")
VOCABULARY, WORDS = 30_000, 200_000
ROWS_AT_ONCE = 50_000


def make(folder, pairs):
    """Sentences of 1 to 50 words, 25 on average, drawn by Zipf's law from 200,000 a side."""
    folder.mkdir(parents=True, exist_ok=True)
    random = np.random.default_rng(0)
    lengths = random.normal(25, 9, pairs)
    for side in SIDES:
        words = spelled_words(random)
        with open(folder / side, "wb") as file:
            for start in range(0, pairs, ROWS_AT_ONCE):
                some = lengths[start : start + ROWS_AT_ONCE]
                some = (some * random.normal(1, 0.12, len(some))).round().clip(1, 50).astype(int)
                cells = words.take((WORDS ** random.random(some.sum())).astype(int) - 1, axis=0)
                cells[some.cumsum() - 1, -1] = ord("\n")
                file.write(cells.tobytes().translate(None, b"\0"))


def spelled_words(random):
    """A row of letters for each word, with zeros up to a last space. Rare words are longer."""
    letters = random.integers(ord("a"), ord("z") + 1, (WORDS, 16), np.uint8)
    sizes = (2 + np.log10(np.arange(1, WORDS + 1)) + random.normal(0, 1.2, WORDS)).clip(1, 15)
    letters[np.arange(16) >= sizes[:, None].round()] = 0
    letters[:, -1] = ord(" ")
    return letters


def plain_python(folder):
    """Counts, then looks up. It writes nothing and keeps no ids, which is in its favour."""
    for side in SIDES:
        counts = Counter()
        with open(folder / side, encoding="utf-8") as lines:
            for line in lines:
                counts.update(line.split())
        ids = {word: n + 4 for n, (word, _) in enumerate(counts.most_common(VOCABULARY - 4))}
        with open(folder / side, encoding="utf-8") as lines:
            for line in lines:
                [ids.get(word, 1) for word in line.split()]


def pack(folder):
    import leanfeed as lf

    sides = {side: folder / side for side in SIDES}
    options = {"tokenize": "words", "vocabulary": VOCABULARY, "memory": "128MB"}
    return lf.pack(sides, folder / "store", overwrite=True, **options)


def three_epochs(folder):
    import leanfeed as lf

    data = lf.open(folder / "store")
    feed = data.batches(128, shuffle=True, memory="64MB")
    for _ in range(3):
        assert sum(len(batch["source"]) for batch in feed) == len(data)


WORK = {work.__name__: work for work in (plain_python, pack, three_epochs)}


def measure_here(name, folder):
    from leanfeed._system import peak_resident, resident

    before, start = resident(), time.perf_counter()
    WORK[name](folder)
    print(json.dumps([time.perf_counter() - start, peak_resident() - before]))


def measure(name, pairs):
    command = [sys.executable, __file__, name, "--pairs", str(pairs)]
    seconds, added = json.loads(subprocess.check_output(command))
    print(f"{pairs:,} pairs, {name:12} {seconds:6.2f} s, adds {added / 1e6:4.0f} MB", flush=True)
    return seconds


def padding(data):
    """The share of cells that are padding, in each way of making batches."""
    ways = [
        (data, {"batch_size": 128}),
        (data, {"batch_size": 128, "bucket": True}),
        (data, {"tokens": 4096}),
        (data, {"batch_size": 8, "pack_length": 1024}),
        (data.select("source"), {"batch_size": 8, "pack_length": 1024}),
    ]
    for view, options in ways:
        real = cells = 0
        for batch in view.batches(shuffle=True, **options):
            for mask in (batch[f"{side}_mask"] for side in view.fields):
                real, cells = real + np.count_nonzero(mask), cells + mask.size
        print(f"{' and '.join(view.fields):18} {options!s:42} {1 - real / cells:6.1%}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=["make", "speed", "memory", "padding", *WORK])
    parser.add_argument("--pairs", type=int, default=1_000_000)
    parser.add_argument("--files", nargs=2, help="a real corpus, for padding")
    given = parser.parse_args()
    folder = FOLDER / str(given.pairs)
    warnings.simplefilter("ignore")
    if given.task == "make":
        make(folder, given.pairs)
    elif given.task == "speed":
        plain = measure("plain_python", given.pairs)
        ours = statistics.median(measure("pack", given.pairs) for _ in range(3))
        print(f"pack's median is {plain / ours:.2f}x the speed of plain Python")
    elif given.task == "memory":
        measure("pack", given.pairs)
        measure("three_epochs", given.pairs)
    elif given.files:
        import leanfeed as lf

        padding(lf.pack(dict(zip(SIDES, given.files, strict=True)), tokenize="words"))
    elif given.task == "padding":
        padding(pack(folder))
    else:
        measure_here(given.task, folder)


if __name__ == "__main__":
    main()
