"""`leanfeed plan`: what a source will take, from a few seconds of sampling.

The budgets come from the arithmetic of `pack` and of a feed, applied to a store that doesn't exist.
"""

import math
from contextlib import closing
from dataclasses import dataclass, replace

from leanfeed._columns import field_type
from leanfeed._data import Dataset
from leanfeed._errors import InputError, printable, whole_number
from leanfeed._feeding.budget import DEFAULT_BUDGET
from leanfeed._files import folder_at
from leanfeed._packing.budget import Budget
from leanfeed._packing.estimate.counting import RowCount, count_rows
from leanfeed._packing.estimate.trial import Trial, try_packing
from leanfeed._packing.options import Request
from leanfeed._packing.publishing import notes_of, store_of
from leanfeed._sources import Source, open_source
from leanfeed._store import Part, Store, is_store, open_store
from leanfeed._store.writer import PART_BYTES
from leanfeed._system import MB, Size, parse_size, resident
from leanfeed._views.view import Stored

_WORKER_BYTES = 40 * MB  # Python, NumPy and leanfeed, before any framework
_MOST_PARTS = 1000


@dataclass(frozen=True)
class Budgets:
    """`least` will do; more than `comfortable` buys little."""

    least: int
    comfortable: int


@dataclass(frozen=True)
class JobFit:
    """Whether the job fits `memory`. `spare` is what each worker has left for its model."""

    memory: int
    workers: int
    needed: int
    fits: bool
    spare: int


@dataclass(frozen=True)
class Estimate:
    """Sizes are bytes. What concerns packing is None for a source that is a store already."""

    source: str
    rows: int
    rows_are_exact: bool
    columns: int
    store_bytes: int
    batch_size: int
    feed: Budgets
    format: str = "store"
    file_bytes: int | None = None
    list_bytes: int | None = None
    pandas_bytes: int | None = None
    pack_seconds: float | None = None
    pack: Budgets | None = None
    job: JobFit | None = None


def estimate(
    request: Request, batch_size: int = 256, workers: int | None = None, memory: Size | None = None
) -> Estimate:
    """Sample the files of a pack that is meant to be run, or look at a store."""
    whole_number("batch_size", batch_size, 1)
    ranks = 1 if workers is None else whole_number("workers", workers, 1)
    total = None if memory is None else parse_size(memory)
    if isinstance(request.source, str) and is_store(folder_at(request.source)):
        found = _of_store(request.source, open_store(request.source), batch_size, ranks)
    else:
        like = None if request.like is None else store_of(request.like)
        reading = replace(request.options.reading, remembered=notes_of(like, "reading"))
        with closing(open_source(request.source, reading)) as files:
            found = _of_files(files, request, like, batch_size, ranks)
    return found if total is None else replace(found, job=_verdict(found, total, ranks))


def _of_store(name: str, store: Store, batch_size: int, ranks: int) -> Estimate:
    data = Dataset(Stored(store))
    feed = data.batches(batch_size, shuffle=True, rank=0, world_size=ranks).plan()
    # A store that fits the default budget is read once and kept, given some room beside it.
    comfortable = max(min(2 * feed.peak, DEFAULT_BUDGET), 2 * feed.least)
    budgets = Budgets(_round_up(feed.least), _round_up(comfortable))
    columns = len(store.schema.columns) or len(store.schema.fields)
    return Estimate(name, store.rows, True, columns, store.file_bytes, batch_size, budgets)


def _of_files(
    source: Source, request: Request, like: Store | None, batch_size: int, ranks: int
) -> Estimate:
    if source.listing is None:
        raise InputError(f"{printable(source.name)} has no size to go by.\nGive plan a file.")
    source.prepare()
    budget = Budget.of(None, source, None, used=resident(), bar=True)
    trial = try_packing(source, request, like, budget)
    seen = trial.footprint
    count = RowCount(trial.store.rows, True)
    if not trial.is_whole:
        by_bytes = RowCount(round(seen.rows * source.listing.size / max(source.done, 1)), False)
        count = count_rows(source, seen, request.options.format) or by_bytes
        count = count._replace(rows=max(count.rows, seen.rows))
    store, longer_text = _scaled(trial, count)
    in_lists, in_frame = seen.per_row(trial.blueprint)
    width = trial.blueprint.width + len(trial.blueprint.ignored)
    least = budget.least(width) + 2 * trial.set_aside  # batches get half of any more budget
    comfortable = budget.comfortable(width) + 2 * trial.set_aside
    return replace(
        _of_store(source.name, store, batch_size, ranks),
        rows_are_exact=count.is_exact,
        format=source.summary,
        file_bytes=source.listing.size,
        list_bytes=round(count.rows * (in_lists + longer_text)),
        pandas_bytes=round(count.rows * (in_frame + longer_text)),
        pack_seconds=round(trial.seconds * store.nbytes / max(trial.store.nbytes, 1), 2),
        pack=Budgets(_round_up(least), _round_up(comfortable)),
    )


def _scaled(trial: Trial, count: RowCount) -> tuple[Store, float]:
    """The store as it would be, and how much more text its mean row has than the trial's."""
    small = trial.store
    fields = trial.store.schema.fields
    if trial.is_whole or not small.rows:
        return small, 0.0
    texts = {name for name, field in fields.items() if field_type(field).is_text}
    text = sum(map(small.items, texts)) / small.rows
    longer = max(count.wider, -text) if text else 0.0
    parts = min(math.ceil(small.nbytes * count.rows / small.rows / PART_BYTES), _MOST_PARTS)

    def part(rows: int) -> Part:
        pieces = {}
        for name, piece in small.manifest.parts[0].pieces.items():
            stretch = 1 + longer / text if text and name in texts else 1
            items = round(small.items(name) * stretch * rows / small.rows)
            growth = rows / small.manifest.parts[0].rows
            files = tuple(replace(file, size=round(file.size * growth)) for file in piece.files)
            pieces[name] = replace(piece, items=items, longest=small.longest(name), files=files)
        return Part(rows, pieces)

    shares = (part((count.rows + index) // parts) for index in range(parts))
    return Store(small.folder, replace(small.manifest, parts=tuple(shares))), longer


def _verdict(found: Estimate, memory: int, workers: int) -> JobFit:
    """Packing comes first and alone. Then every worker is a process with a feed."""
    training = workers * (_WORKER_BYTES + found.feed.least)
    needed = max(training, found.pack.least if found.pack else 0)
    return JobFit(memory, workers, needed, needed <= memory, max(memory - training, 0) // workers)


def _round_up(size: int) -> int:
    return math.ceil(size / MB) * MB
