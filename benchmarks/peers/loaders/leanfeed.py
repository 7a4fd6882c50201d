import mmap
import os
import random
from concurrent.futures import ThreadPoolExecutor

from lineup import BATCH_SIZE, ROWS
from workloads import store

from leanfeed import open as open_store

files = store
THREADS = 16


def convert(workload, data, folder):
    """Timed only: the feed reads the store that all benchmarks share, which is packed alike."""
    from leanfeed import pack
    from loaders.arrow import to_table

    pack(to_table(data) if workload == "pairs" else data, folder / "store.lf")


def batches(workload, seed, memory=None, shuffle=True, straight=False, scattered=None):
    if straight or scattered:
        paths = sorted(path for path in store(workload).rglob("*") if path.is_file())
        _straight_through(paths) if straight else _at_random(paths, scattered, seed)
        return [{"source" if workload == "pairs" else "y": range(ROWS[workload])}]  # as one batch
    data = open_store(store(workload))
    return data.batches(BATCH_SIZE[workload], shuffle=shuffle, seed=seed, memory=memory)


def _straight_through(paths):
    buffer = bytearray(4 << 20)
    for path in paths:
        with path.open("rb", buffering=0) as file:
            while file.readinto(buffer):
                pass


def _at_random(paths, size, seed):
    """What the disk allows any shuffle that reads this much at a time."""

    def read(some):
        buffer = mmap.mmap(-1, size)  # aligned, as reads past the cache need
        for descriptor, start in some:
            os.preadv(descriptor, [buffer], start)

    descriptors = [os.open(path, os.O_RDONLY | os.O_DIRECT) for path in paths]
    pieces = [(it, start) for it in descriptors for start in range(0, os.fstat(it).st_size, size)]
    random.Random(seed).shuffle(pieces)
    with ThreadPoolExecutor(THREADS) as threads:
        list(threads.map(read, (pieces[first::THREADS] for first in range(THREADS))))
    for descriptor in descriptors:
        os.close(descriptor)
