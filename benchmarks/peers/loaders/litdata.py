import functools
import os

import litdata
from lineup import BATCH_SIZE
from workloads import arrays

from loaders import collate, converted_files, count, plain, row

files = functools.partial(converted_files, "litdata")


def convert(workload, data, folder):
    os.environ["DATA_OPTIMIZER_CACHE_FOLDER"] = str(folder.with_name("scratch-chunks"))
    os.environ["DATA_OPTIMIZER_DATA_CACHE_FOLDER"] = str(folder.with_name("scratch-data"))
    rows = functools.partial(_rows, workload)
    litdata.optimize(
        rows, [count(data)], str(folder), chunk_bytes="64MB", num_workers=1, start_method="fork"
    )


def _rows(workload, rows):
    data = plain(arrays(workload, "r"))
    for number in range(rows):
        yield row(data, number)


def batches(workload, seed, workers):
    dataset = litdata.StreamingDataset(str(files(workload)), shuffle=True, seed=seed)
    return litdata.StreamingDataLoader(
        dataset, batch_size=BATCH_SIZE[workload], num_workers=workers, collate_fn=collate
    )
