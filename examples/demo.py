"""Trains on a real gzip CSV, then packs and feeds a file ten times its memory budget."""

import os
import subprocess
import sys
import tempfile
import time
from importlib.util import find_spec
from pathlib import Path

import numpy as np

BUDGET = 64_000_000
COLUMNS = 200

# Each runs in a process of its own, whose high-water mark then tells what the step took.
MEASURED = """
import sys, time, leanfeed as lf
from leanfeed._system import peak_resident, resident
source, store, budget = sys.argv[1], sys.argv[2], int(sys.argv[3])
before, start = resident(), time.perf_counter()
{step}
seconds, added = time.perf_counter() - start, peak_resident() - before
print(f"{name}: {{rows / seconds:,.0f}} rows a second, peak memory +{{added / 1e6:.0f}} MB")
sys.exit(added > budget)
"""
STEPS = {
    "pack": "rows = len(lf.pack(source, store, label='label', memory=budget))",
    "three shuffled epochs": (
        "feed = lf.open(store).batches(256, shuffle=True, memory=budget)\n"
        "rows = sum(len(batch['y']) for epoch in range(3) for batch in feed)"
    ),
}


def leanfeed(*arguments: object) -> None:
    print(
        "\n$ leanfeed", *(getattr(argument, "name", argument) for argument in arguments), flush=True
    )
    subprocess.run([sys.executable, "-m", "leanfeed", *map(str, arguments)], check=True)


def train_on_digits(folder: Path) -> None:
    digits = Path(find_spec("sklearn").origin).parent / "datasets/data/digits.csv.gz"
    model, predictions = folder / "model", folder / "predictions.csv"
    leanfeed("train", digits, "--label", 64, "--model", "trees", "--output", model)
    leanfeed("predict", model, digits, predictions)
    for line in predictions.read_text().splitlines()[:4]:
        print(line[:100])


def write_large_file(path: Path) -> None:
    random, header = np.random.default_rng(0), [f"f{number}" for number in range(COLUMNS)]
    lines = [
        ",".join([f"{value:.4f}" for value in random.standard_normal(COLUMNS)] + [f"{row % 2}\n"])
        for row in range(2000)
    ]
    with path.open("w") as file:
        file.write(",".join([*header, "label\n"]))
        for _ in range(10 * BUDGET // (4 * COLUMNS * len(lines))):  # ten budgets even as float32
            file.write("".join(lines[row] for row in random.permutation(len(lines))))


def feed_a_large_file(folder: Path) -> None:
    source = folder / "large.csv"
    write_large_file(source)
    size = source.stat().st_size
    print(f"\nA file of {size / 1e6:,.0f} MB, with memory={BUDGET / 1e6:.0f}MB:", flush=True)
    for name, step in STEPS.items():
        code = MEASURED.format(name=name, step=step)
        subprocess.run(
            [sys.executable, "-c", code, source, folder / "large.lf", str(BUDGET)], check=True
        )


if __name__ == "__main__":
    began = time.perf_counter()
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["LEANFEED_CACHE"] = scratch
        train_on_digits(Path(scratch))
        feed_a_large_file(Path(scratch))
    print(f"\nDone in {time.perf_counter() - began:.0f} s.")
