import functools

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from lineup import BATCH_SIZE
from petastorm import make_batch_reader
from petastorm.pytorch import BatchedDataLoader
from workloads import SIDES

from loaders import converted_files, count, gather

files = functools.partial(converted_files, "petastorm")
GROUP_ROWS = {"wide": 2_048, "narrow": 50_000, "pairs": 20_000}


def convert(workload, data, folder):
    folder.mkdir()
    rows, size = count(data), GROUP_ROWS[workload]
    groups = (_group(data, np.arange(at, min(at + size, rows))) for at in range(0, rows, size))
    first = next(groups)
    options = {"compression": "none", "use_dictionary": False}
    with pq.ParquetWriter(folder / "rows.parquet", first.schema, **options) as writer:
        writer.write_table(first)
        for group in groups:
            writer.write_table(group)


def _group(data, chosen):
    """The reader needs lists of one length, so pairs are padded to the longest sentence."""
    batch = gather(data, chosen)
    if "y" in batch:
        return pa.table({"x": _lists(batch["x"]), "y": batch["y"]})
    widths = {side: ((0, 0), (0, 50 - batch[side].shape[1])) for side in SIDES}
    return pa.table({side: _lists(np.pad(batch[side], widths[side])) for side in SIDES})


def _lists(matrix):
    offsets = np.arange(len(matrix) + 1, dtype=np.int32) * matrix.shape[1]
    return pa.ListArray.from_arrays(offsets, matrix.reshape(-1))


def batches(workload, seed, workers):
    url = files(workload).as_uri()
    reader = make_batch_reader(url, workers_count=workers, seed=seed, results_queue_size=workers)
    with BatchedDataLoader(reader, BATCH_SIZE[workload], shuffling_queue_capacity=10_000) as loader:
        for batch in loader:
            if workload == "pairs":
                batch |= {f"{side}_mask": batch[side] != 0 for side in SIDES}
            yield batch
