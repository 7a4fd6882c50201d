"""The generated workloads that the feeding benchmarks share, and the same jobs on arrays in RAM."""

import os
from pathlib import Path

import numpy as np

FOLDER = Path(os.environ.get("LEANFEED_BENCH_DIR", ".bench")).absolute()
TABLES = {"wide": (130_000, 1_500), "narrow": (5_000_000, 28)}
PAIRS = 1_000_000
SIDES = ("source", "target")


def arrays(name, mmap_mode=None):
    """A workload's arrays, made on first use. Pairs are `<side>` ids and `<side>_offsets`."""
    folder = FOLDER / f"{name}-arrays"
    if not folder.exists():
        unfinished = folder.with_suffix(".unfinished")
        unfinished.mkdir(parents=True, exist_ok=True)
        for field, values in (_pairs() if name == "pairs" else _table(*TABLES[name])).items():
            np.save(unfinished / field, values)
        unfinished.rename(folder)
    return {path.stem: np.load(path, mmap_mode) for path in sorted(folder.glob("*.npy"))}


def store(name):
    """The path of a workload's store, packed on first use."""
    import leanfeed as lf

    path = FOLDER / f"{name}.lf"
    if not path.exists():
        data = arrays(name)
        if name == "pairs":
            data = {side: np.split(data[side], data[f"{side}_offsets"][1:-1]) for side in SIDES}
        lf.pack(data, path)
    return path


def from_memory(data, batch_size, seed=0):
    """A fully shuffled epoch from arrays: indexed if they are a table, and padded if pairs."""
    rows = len(data["y"]) if "y" in data else len(data["source_offsets"]) - 1
    order = np.random.default_rng(seed).permutation(rows)
    for start in range(0, rows, batch_size):
        chosen = order[start : start + batch_size]
        if "y" in data:
            yield {"x": data["x"][chosen], "y": data["y"][chosen]}
        else:
            yield _padded(data, "source", chosen) | _padded(data, "target", chosen)


def _padded(data, side, chosen):
    starts = data[f"{side}_offsets"][chosen]
    lengths = data[f"{side}_offsets"][chosen + 1] - starts
    columns = np.arange(lengths.max())
    mask = columns < lengths[:, None]
    ids = data[side].take(starts[:, None] + columns, mode="clip")
    ids *= mask
    return {side: ids, f"{side}_mask": mask}


def _table(rows, columns):
    random = np.random.default_rng(0)
    return {
        "x": random.standard_normal((rows, columns), np.float32),
        "y": random.integers(0, 2, rows),
    }


def _pairs():
    random, made = np.random.default_rng(0), {}
    base = random.gamma(6, 25.3 / 6, PAIRS)
    for side in SIDES:
        lengths = np.rint(base + random.normal(0, 3, PAIRS)).clip(1, 50).astype(np.int64)
        made[f"{side}_offsets"] = np.concatenate([[0], np.cumsum(lengths)])
        made[side] = (30_000 ** random.random(lengths.sum())).astype(np.int32)
    return made
