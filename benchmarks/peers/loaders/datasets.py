import functools

import datasets
from datasets.table import InMemoryTable
from lineup import BATCH_SIZE
from torch.utils.data import DataLoader

from loaders import converted_files
from loaders.arrow import to_batch, to_table

files = functools.partial(converted_files, "datasets")
datasets.disable_progress_bars()


def convert(workload, data, folder):
    # Without a fingerprint, the library would first hash the whole table.
    datasets.Dataset(InMemoryTable(to_table(data)), fingerprint=workload).save_to_disk(folder)


def batches(workload, seed, workers, iterable=False):
    dataset, size = datasets.load_from_disk(files(workload)), BATCH_SIZE[workload]
    if iterable:
        dataset = dataset.to_iterable_dataset(num_shards=64).with_format("arrow")
        return map(to_batch, dataset.shuffle(seed=seed, buffer_size=10_000).iter(size))
    dataset = dataset.shuffle(seed=seed, keep_in_memory=True).with_format("arrow")
    slices = (slice(start, start + size) for start in range(0, len(dataset), size))
    return DataLoader(dataset, None, sampler=slices, num_workers=workers, collate_fn=to_batch)
