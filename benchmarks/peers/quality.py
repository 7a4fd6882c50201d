"""How well a loader shuffles. Rows are recognised by their values, which also checks them."""

import itertools

import numpy as np
from lineup import BATCH_SIZE, ROWS
from loaders import gather, plain
from workloads import FOLDER, SIDES, arrays

BATCHES = 256
RUN = 200  # rows in a run of like rows, such as one user's
STEPS = 32
_WEIGHTS = np.random.RandomState(0).randint(1, 2**62, (2, 50)).astype(np.uint64)


def measure(workload, batches, rows):
    """Variances of a label's mean over the first batches, where a full shuffle's are 1."""
    numbers = _row_numbers(workload, itertools.islice(batches, BATCHES), rows)
    size = BATCH_SIZE[workload]
    return {
        "sorted": _variance(numbers.reshape(-1, size), rows // 2, rows),
        "runs": _variance(numbers.reshape(-1, size), RUN, rows),
        "steps": _variance(numbers.reshape(-1, size * STEPS), RUN, rows),
    }


def _variance(samples, run, rows):
    """The expected ratio when each run of rows shares one random label."""
    groups, size = rows // run, samples.shape[1]
    counts = (np.bincount(sample // run, minlength=groups) for sample in samples)
    squares = np.mean([((count - size / groups) ** 2).sum() for count in counts])
    return float(squares / (size * (1 - 1 / groups) * (rows - size) / (rows - 1)))


def _row_numbers(workload, batches, rows):
    seen = np.concatenate([_fingerprints(batch) for batch in batches])
    known = _known(workload)[:rows]
    order = known.argsort()
    known = known[order]
    places = known.searchsorted(seen)
    distinct, times = np.unique(seen, return_counts=True)
    if (times > known.searchsorted(distinct, "right") - known.searchsorted(distinct)).any():
        raise ValueError(f"{workload}: the loader repeated a row, or gave one that isn't there")
    return order[places]


def _known(workload):
    path = FOLDER / "peers" / f"{workload}-fingerprints.npy"
    if not path.exists():
        data = plain(arrays(workload, "r"))
        parts = np.array_split(np.arange(ROWS[workload]), 200)
        np.save(path, np.concatenate([_fingerprints(gather(data, part)) for part in parts]))
    return np.load(path)


def _fingerprints(batch):
    if "y" in batch:
        x = np.asarray(batch["x"]).view(np.uint32)
        parts = [np.column_stack([x[:, :4], x[:, -4:]]), np.asarray(batch["y"])[:, None]]
    else:
        parts = [np.asarray(batch[side]) * np.asarray(batch[f"{side}_mask"]) for side in SIDES]
    first, second = (
        part.astype(np.uint64) @ weights[: part.shape[1]]
        for part, weights in zip(parts, _WEIGHTS, strict=True)
    )
    return first + second
