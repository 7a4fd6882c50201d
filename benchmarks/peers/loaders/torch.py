import functools

import torch
from lineup import BATCH_SIZE, ROWS
from torch.utils.data import DataLoader, Dataset, default_convert
from workloads import arrays

from loaders import array_files, collate, gather, permuted, plain, row

files = array_files


class _Fetching(Dataset):
    def __init__(self, fetch, rows):
        self._fetch, self._rows = fetch, rows

    def __len__(self):
        return self._rows

    def __getitem__(self, index):
        return self._fetch(index)


def collate_tensors(rows):
    return default_convert(collate(rows))


def shuffled_rows(dataset, workload, seed, workers):
    """The stock `DataLoader` over a dataset of single rows."""
    return DataLoader(
        dataset,
        BATCH_SIZE[workload],
        shuffle=True,
        generator=torch.Generator().manual_seed(seed),
        num_workers=workers,
        collate_fn=collate_tensors,
    )


def batches(workload, seed, workers, by_row=False):
    fetch = functools.partial(row if by_row else gather, plain(arrays(workload, "r")))
    dataset = _Fetching(fetch, ROWS[workload])
    if by_row:
        return shuffled_rows(dataset, workload, seed, workers)
    sampler = permuted(workload, seed)
    return DataLoader(dataset, batch_size=None, sampler=sampler, num_workers=workers)
