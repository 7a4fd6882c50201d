"""One module for each library, and the array handling that they share.

A module has `files(workload)`, the folder that it reads; `batches(workload, seed, **setting)`, one
shuffled epoch as dicts of arrays, with pairs padded and masked; and, if it has a format of its own,
`convert(workload, data, folder)`.
"""

import numpy as np
from lineup import BATCH_SIZE, ROWS
from workloads import FOLDER, SIDES, _padded


def array_files(workload):
    return FOLDER / f"{workload}-arrays"


def converted_files(module, workload):
    return FOLDER / "peers" / "converted" / module / workload


def plain(data):
    """Views without the `memmap` subclass, whose indexing is slower."""
    return {name: np.asarray(values) for name, values in data.items()}


def count(data):
    return len(data["y"]) if "y" in data else len(data["source_offsets"]) - 1


def head(data, rows):
    """The first rows of a workload's arrays."""
    if "y" in data:
        return {name: values[:rows] for name, values in data.items()}
    offsets = {f"{side}_offsets": data[f"{side}_offsets"][: rows + 1] for side in SIDES}
    return offsets | {side: data[side][: offsets[f"{side}_offsets"][-1]] for side in SIDES}


def permuted(workload, seed, batches=1):
    """Row numbers in a random order, so many batches at a time."""
    order, size = np.random.default_rng(seed).permutation(ROWS[workload]), BATCH_SIZE[workload]
    return (order[start : start + size * batches] for start in range(0, len(order), size * batches))


def gather(data, chosen):
    """The batch of the chosen rows."""
    if "y" in data:
        return {"x": data["x"].take(chosen, axis=0), "y": data["y"].take(chosen)}
    return _padded(data, "source", chosen) | _padded(data, "target", chosen)


def row(data, number):
    if "y" in data:
        return {"x": data["x"][number], "y": int(data["y"][number])}
    return {
        side: data[side][slice(*data[f"{side}_offsets"][number : number + 2])] for side in SIDES
    }


def collate(rows):
    """The batch of a list of rows. NumPy does this faster than PyTorch's `default_collate`."""
    if "y" in rows[0]:
        return {name: np.array([row[name] for row in rows]) for name in ("x", "y")}
    batch = {}
    for side in SIDES:
        lengths = np.array([len(row[side]) for row in rows])
        mask = np.arange(lengths.max()) < lengths[:, None]
        batch[side], batch[f"{side}_mask"] = np.zeros(mask.shape, np.int32), mask
        batch[side][mask] = np.concatenate([row[side] for row in rows])
    return batch
