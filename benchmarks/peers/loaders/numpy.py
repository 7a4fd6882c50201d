import functools
import mmap

import numpy.random  # noqa: F401  (NumPy would import it on the clock)
from workloads import arrays

from loaders import array_files, gather, permuted, plain

files = array_files
_in_ram = functools.cache(arrays)


def preload(workload, mapped=True, **_):
    if not mapped:
        _in_ram(workload)


def batches(workload, seed, mapped=True, advise=False):
    data = arrays(workload, "r") if mapped else _in_ram(workload)
    if advise:
        for values in data.values():
            values.base.madvise(mmap.MADV_RANDOM)
    data = plain(data)
    return (gather(data, chosen) for chosen in permuted(workload, seed))
