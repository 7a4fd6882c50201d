"""Trees on real digits without code; then trees and a network on a table larger than their budgets.

python examples/demo.py [ROWS]
"""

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
ROWS = 10 * BUDGET // (4 * COLUMNS)  # ten budgets even as float32

# Each runs in a process of its own, whose high-water mark then tells what the step took.
MEASURED = """
import sys, time, leanfeed as lf
from leanfeed._system import peak_resident, resident
source, store, budget = sys.argv[1], sys.argv[2], int(sys.argv[3])
{before}
before, start = resident(), time.perf_counter()
{step}
seconds, added = time.perf_counter() - start, peak_resident() - before
memory = f"{{added / 1e6:.0f}} of {{budget / 1e6:.0f}} MB"
print(f"{name} in {{seconds:.0f}} s, adding {{memory}}: {{outcome}}")
sys.exit(added > budget)
"""
PACK = """
outcome = f"{len(lf.pack(source, store, label='label', memory=budget)):,} rows"
"""
TREES = """
settings = {"objective": "binary", "max_bin": 31, "verbose": -1}
matrix = lf.open(store).lightgbm(memory=budget, params=settings)
booster = lightgbm.train(settings, matrix, 10, keep_training_booster=True)
outcome = f"training loss {booster.eval_train()[0][2]:.2f}"
"""
MODEL = f"""
import torch
model = torch.nn.Sequential(torch.nn.Linear({COLUMNS}, 32), torch.nn.ReLU(), torch.nn.Linear(32, 2))
optimizer = torch.optim.Adam(model.parameters())
def learn(x, y):
    optimizer.zero_grad()
    loss = torch.nn.functional.cross_entropy(model(x), y)
    loss.backward()
    optimizer.step()
    return loss.item()
learn(torch.zeros(512, {COLUMNS}), torch.zeros(512, dtype=int))  # torch now loads all it needs
"""
NETWORK = """
for batch in lf.open(store).batches(512, shuffle=True, memory=budget).torch():
    outcome = f"training loss {learn(batch['x'], batch['y']):.2f}"
"""
# What is done, what is loaded before, and the budget. Boosting keeps a byte or two for each cell.
STEPS = {
    "Packed": (PACK, "", BUDGET),
    "Ten trees": (TREES, "import lightgbm", 8 * BUDGET),
    "A network's shuffled epoch": (NETWORK, MODEL, BUDGET),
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


def write_large_file(path: Path, rows: int) -> None:
    random, header = np.random.default_rng(0), [f"f{number}" for number in range(COLUMNS)]
    lines = [
        ",".join(f"{value:.4f}" for value in row) + f",{int(row[0] > row[1])}\n"
        for row in random.standard_normal((2000, COLUMNS))
    ]
    with path.open("w") as file:
        file.write(",".join([*header, "label\n"]))
        for _ in range(rows // len(lines)):
            file.write("".join(lines[row] for row in random.permutation(len(lines))))


def train_on_a_large_file(folder: Path, rows: int) -> None:
    source = folder / "large.csv"
    write_large_file(source, rows)
    print(f"\nA generated table of {source.stat().st_size / 1e6:,.0f} MB:", flush=True)
    for name, (step, before, budget) in STEPS.items():
        code = MEASURED.format(name=name, step=step, before=before)
        arguments = [source, folder / "large.lf", str(budget)]
        subprocess.run([sys.executable, "-c", code, *arguments], check=True)


if __name__ == "__main__":
    began = time.perf_counter()
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["LEANFEED_CACHE"] = scratch
        train_on_digits(Path(scratch))
        train_on_a_large_file(Path(scratch), int(sys.argv[1]) if sys.argv[1:] else ROWS)
    print(f"\nDone in {time.perf_counter() - began:.0f} s.")
