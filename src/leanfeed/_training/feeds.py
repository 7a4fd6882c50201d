"""A worker's feeds: its share of each batch, read within what its budget leaves."""

import time
from collections.abc import Generator, Mapping
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

import numpy as np

from leanfeed._data import Dataset, Feed
from leanfeed._feeding import COMPANIONS
from leanfeed._schema import Batch
from leanfeed._system import MB, as_part_of, resident, too_small

_FEED_PARTS = 4  # of what a worker has left, the feed gets one
_MOST_FOR_A_FEED = 512 * MB  # unless its batches need more

Batching = Mapping[str, Any]
"""Arguments of `Dataset.batches`."""


def training_feed(
    data: Dataset,
    options: Batching,
    rank: int,
    world_size: int,
    budget: int | None = None,
    spoken_for: int = 0,
) -> Feed:
    """One rank's feed. `budget` is for the whole process, which will grow by `spoken_for`."""
    settings = {"shuffle": True, **options, "row_numbers": True}
    settings |= {"rank": rank, "world_size": world_size}
    if budget and not settings.get("memory"):
        settings["memory"] = feed_budget(data, settings, budget, spoken_for)
    with _in_a_worker(budget, options):
        feed = data.batches(**settings)
    feed._passes.warns_of_repeat = False  # a second fit in one process repeats the order on purpose
    return feed


def validation_feed(
    data: Dataset, options: Batching, rank: int, world_size: int, budget: int | None, taken: int
) -> Feed:
    """Ranks that took turns within each batch would each fetch most of a remote store."""
    options = validation_options(options)
    feed = training_feed(data, options, rank, world_size, budget, taken)
    passes = feed._passes
    if world_size == 1:
        return feed
    if not passes.options.grouping:
        feed._passes = passes.with_options(in_runs=True)
    elif any(store.is_fetched for store in passes.rows.stores):  # a shuffle gives ranks their lanes
        return training_feed(data, {**options, "shuffle": True}, rank, world_size, budget, taken)
    return feed


def validation_options(options: Batching) -> Batching:
    return {**unaugmented(options), "shuffle": False, "drop_last": False}


def unaugmented(options: Batching) -> Batching:
    """Without the random crops and flips that are for training."""
    return {**options, "crop": "center" if options.get("crop") else None, "flip": False}


def feed_budget(data: Dataset, options: Batching, budget: int, spoken_for: int) -> int:
    """The `memory` for a feed that leaves most of this process's `budget` to the model."""
    passes = data.batches(**options)._passes
    least = passes.plan().least
    taken = resident() + spoken_for
    if taken + least > budget:
        what = "A worker with its framework, its model and its batches"
        enough = passes.enough()
        for_the_feed = _FEED_PARTS * enough if enough > least else 2 * least
        raise too_small(what, round(1.1 * taken) + for_the_feed, budget, option="worker_memory")
    share = (budget - taken) // _FEED_PARTS
    if share > _MOST_FOR_A_FEED:
        share = min(share, max(_MOST_FOR_A_FEED, passes.enough()))
    return max(share, least)


def worker_memory_for(feed: int, budget: int) -> int:
    """What a worker's `budget` must become for `feed_budget` to give this much."""
    return budget + _FEED_PARTS * feed


def _in_a_worker(budget: int | None, options: Batching) -> AbstractContextManager[None]:
    """Has a feed's refusal name `worker_memory`, if its budget came from there."""
    if budget is None or options.get("memory"):
        return nullcontext()
    return as_part_of(budget, partial(worker_memory_for, budget=budget), option="worker_memory")


class RealRows:
    """One pass over a feed, which gives each batch without its filler and counts its rows.

    Filler would bend batch norm, metrics, and losses that ignore weights. A batch of nothing else
    comes as `None`.
    """

    def __init__(self, feed: Feed, options: Batching, worker_memory: int | None) -> None:
        self._feed = feed
        self._worker_memory = worker_memory
        self._options = options
        self.wait_seconds = 0.0

    def __iter__(self) -> Generator[tuple[Batch | None, int], None, None]:
        asked = time.perf_counter()
        with _in_a_worker(self._worker_memory, self._options):
            for batch in self._feed:
                self.wait_seconds += time.perf_counter() - asked
                yield self._without_filler(batch)
                asked = time.perf_counter()

    def sample(self) -> Batch:
        """A batch to learn shapes from."""
        with _in_a_worker(self._worker_memory, self._options):
            batch = self._feed._passes.sample()
        return self._without_filler(batch)[0] or batch

    def _without_filler(self, batch: Batch) -> tuple[Batch | None, int]:
        numbers = batch["row"] if self._options.get("row_numbers") else batch.pop("row")
        rows = int(np.count_nonzero(numbers >= 0))
        # Filler comes last. A row of packed sequences has a number for each of them.
        real = rows if numbers.ndim == 1 else int(np.count_nonzero(numbers[:, 0] >= 0))
        if real == len(numbers):
            return batch, rows
        by_time = self._time_major_fields(batch)
        kept = {
            name: values[:, :real].copy() if name in by_time else values[:real]
            for name, values in batch.items()
        }
        return kept if real else None, rows

    def _time_major_fields(self, batch: Batch) -> set[str]:
        padding = self._feed._passes.options.padding
        masks = (name for name, it in batch.items() if name.endswith("_mask") and it.ndim == 2)
        names = (mask.removesuffix("_mask") for mask in masks)
        return {it + suffix for it in names if padding.of(it).time_major for suffix in COMPANIONS}
