import numpy as np
from lineup import BATCH_SIZE, ROWS
from workloads import SIDES, store

from leanfeed import open as open_store

files = store


def convert(workload, data, folder):
    """Timed only: the feed reads the store that all benchmarks share, which is packed alike."""
    from leanfeed import pack

    if workload == "pairs":
        data = {side: np.split(data[side], data[f"{side}_offsets"][1:-1]) for side in SIDES}
    pack(data, folder / "store.lf")


def batches(workload, seed, memory=None, shuffle=True, straight=False):
    if straight:
        return _straight_through(workload)
    data = open_store(store(workload))
    return data.batches(BATCH_SIZE[workload], shuffle=shuffle, seed=seed, memory=memory)


def _straight_through(workload):
    """Read every byte of the store, then stand in for one batch of all its rows."""
    buffer = bytearray(4 << 20)
    for path in sorted(filter(lambda path: path.is_file(), store(workload).rglob("*"))):
        with path.open("rb", buffering=0) as file:
            while file.readinto(buffer):
                pass
    yield {"source" if workload == "pairs" else "y": range(ROWS[workload])}
