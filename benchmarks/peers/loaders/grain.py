import functools

import grain
import numpy as np
from lineup import BATCH_SIZE, ROWS
from workloads import arrays

from loaders import array_files, gather, plain

files = array_files


def batches(workload, seed, workers):
    numbers = grain.MapDataset.range(ROWS[workload]).shuffle(seed)
    fetch = functools.partial(gather, plain(arrays(workload, "r")))
    dataset = numbers.batch(BATCH_SIZE[workload], batch_fn=np.array).map(fetch)
    options = grain.ReadOptions(num_threads=workers, prefetch_buffer_size=workers)
    return dataset.to_iter_dataset(options)
