import collections
import functools
from concurrent.futures import ThreadPoolExecutor

import lance
from lineup import BATCH_SIZE

from loaders import converted_files, permuted
from loaders.arrow import to_batch, to_table

files = functools.partial(converted_files, "lance")


def convert(workload, data, folder):
    lance.write_dataset(to_table(data), folder)


def batches(workload, seed, workers):
    dataset, size = lance.dataset(files(workload)), BATCH_SIZE[workload]
    for table in _ahead(dataset.take, permuted(workload, seed, batches=32), workers):
        for start in range(0, len(table), size):
            yield to_batch(table.slice(start, size))


def _ahead(function, arguments, threads):
    """Like `Executor.map`, but only a few calls ahead."""
    with ThreadPoolExecutor(threads) as pool:
        pending = collections.deque()
        for argument in arguments:
            pending.append(pool.submit(function, argument))
            if len(pending) == threads:
                yield pending.popleft().result()
        yield from (future.result() for future in pending)
