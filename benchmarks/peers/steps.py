"""The four kinds of measurement. Each runs in a process of its own, with its library imported."""

import gc
import shutil
import statistics
import time

import cache
import quality
from lineup import LOADERS, ROWS, rows_of
from loaders import converted_files, head, plain
from processes import cpu_seconds, disk_bytes
from workloads import arrays

CUT_SECONDS = 1.5  # after the first batch
MOST_EPOCHS = 5


def convert(case, module):
    folder = converted_files(case.module, case.workload)
    shutil.rmtree(folder, ignore_errors=True)
    folder.parent.mkdir(parents=True, exist_ok=True)
    rows = rows_of(case.module, case.workload)
    data = head(plain(arrays(case.workload)), rows)
    wall, cpu = time.perf_counter(), cpu_seconds()
    module.convert(case.workload, data, folder)
    wall, cpu = time.perf_counter() - wall, cpu_seconds() - cpu
    scale = ROWS[case.workload] / rows
    result = {"seconds": wall * scale, "cpu": cpu * scale, "bytes": cache.size(folder) * scale}
    if module.files(case.workload) != folder:
        shutil.rmtree(folder)
    return result


def shuffle_quality(case, module):
    batches = module.batches(case.workload, 0, **LOADERS[case.loader].settings[case.setting])
    return quality.measure(case.workload, batches, rows_of(case.module, case.workload))


def speed(case, module):
    """The median of a few epochs, or one that was cut. The first batch is the first epoch's."""
    loader, folder = LOADERS[case.loader], module.files(case.workload)
    setting = loader.settings[case.setting]
    if hasattr(module, "preload"):
        module.preload(case.workload, **setting)
    epochs = []
    while _wants_another(epochs, loader):
        gc.collect()  # the last epoch's maps would keep their pages in the cache
        if case.step == "cold":
            cache.evict(folder)
        epochs.append(_epoch(case, module, setting, seed=len(epochs)))
    medians = {key: statistics.median(e[key] for e in epochs) for key in ("seconds", "cpu", "read")}
    return epochs[0] | medians | {"epochs": [epoch["seconds"] for epoch in epochs]}


def _wants_another(epochs, loader):
    spent = sum(epoch["seconds"] for epoch in epochs)
    least = 1 if loader.may_cut or spent > 4 * CUT_SECONDS else 3
    return len(epochs) < least or (len(epochs) < MOST_EPOCHS and spent < CUT_SECONDS)


def _epoch(case, module, setting, seed):
    """Time an epoch from opening the data, and extrapolate what follows its first batch."""
    field, clock = "source" if case.workload == "pairs" else "y", time.perf_counter
    read, cpu_began, began = disk_bytes(), cpu_seconds(), clock()
    batches = iter(module.batches(case.workload, seed, **setting))
    rows = first_rows = len(next(batches)[field])
    first, cpu_first = clock(), cpu_seconds()
    deadline = first + CUT_SECONDS if LOADERS[case.loader].may_cut else float("inf")
    for batch in batches:
        rows += len(batch[field])
        if clock() > deadline:
            break
    else:
        if rows != rows_of(case.module, case.workload):
            raise ValueError(f"{case.name}: the epoch had {rows:,} rows")
    ended, cpu_ended = clock(), cpu_seconds()
    cut = rows < ROWS[case.workload]
    scale = (ROWS[case.workload] - first_rows) / (rows - first_rows) if cut else 1
    return {
        "seconds": first - began + (ended - first) * scale,
        "cpu": cpu_first - cpu_began + (cpu_ended - cpu_first) * scale,
        "first": first - began,
        "cut": cut,
        "read": (disk_bytes() - read) / cache.size(module.files(case.workload)),
    }


STEPS = {"convert": convert, "quality": shuffle_quality, "warm": speed, "cold": speed}
