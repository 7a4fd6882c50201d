"""What is compared: the workloads, the loaders with their settings, and where results are kept."""

import json
from dataclasses import dataclass, field

from workloads import FOLDER, PAIRS, TABLES

ROWS = {name: rows for name, (rows, _) in TABLES.items()} | {"pairs": PAIRS}
BATCH_SIZE = {"wide": 256, "narrow": 256, "pairs": 128}
RESULTS = FOLDER / "peers" / "results"


@dataclass(frozen=True)
class Loader:
    """One row of the tables. Each of `settings` is timed, and the fastest is reported."""

    title: str
    module: str
    how: str
    settings: tuple = ({},)
    workloads: tuple = tuple(ROWS)
    caches: tuple = ("warm", "cold")
    may_cut: bool = True
    makes_batches: bool = True
    dedicated: bool = True  # has a format or a sampler of its own, and isn't leanfeed


@dataclass(frozen=True)
class Library:
    """A module of `loaders`: its environment, its package, and the rows that it converts."""

    environment: str | None
    package: str
    converts: bool = True
    subsets: dict = field(default_factory=dict)


def workers(*counts, **shared):
    return tuple({"workers": count} | shared for count in counts)


LIBRARIES = {
    "leanfeed": Library(None, "leanfeed"),
    "numpy": Library(None, "numpy", converts=False),
    "torch": Library("torch", "torch", converts=False),
    "datasets": Library("torch", "datasets"),
    "grain": Library("torch", "grain", converts=False),
    "lance": Library("torch", "pylance"),
    "litdata": Library("torch", "litdata", subsets={"narrow": 500_000, "pairs": 250_000}),
    "mosaic": Library(
        "numpy1", "mosaicml-streaming", subsets={"narrow": 500_000, "pairs": 250_000}
    ),
    "petastorm": Library("numpy1", "petastorm"),
    "tensorflow": Library("tensorflow", "tensorflow-cpu"),
}

_OURS = {"module": "leanfeed", "may_cut": False, "dedicated": False}
LOADERS = {
    "leanfeed": Loader(
        "leanfeed", how='`shuffle=True, memory="128MB"`', settings=({"memory": "128MB"},), **_OURS
    ),
    "leanfeed-512": Loader(
        "leanfeed, 512 MB",
        how='`shuffle=True, memory="512MB"`',
        settings=({"memory": "512MB"},),
        **_OURS,
    ),
    "leanfeed-full": Loader(
        "leanfeed, full shuffle",
        how='`shuffle="full", memory="128MB"`',
        settings=({"memory": "128MB", "shuffle": "full"},),
        workloads=("wide",),
        **_OURS,
    ),
    "straight": Loader(
        "Reading straight through",
        how="the store's files in order, into one 4 MB buffer; makes no batches",
        settings=({"straight": True},),
        makes_batches=False,
        **_OURS,
    ),
    **{
        f"scattered-{size}": Loader(
            f"Reading at random, {size} KiB",
            how="the store's files in pieces of that size, past the page cache, on 16 threads",
            settings=({"scattered": size * 1024},),
            makes_batches=False,
            **_OURS,
        )
        for size in (48, 192)
    },
    "ram": Loader(
        "NumPy in RAM",
        "numpy",
        "`take` on a permutation; the arrays are loaded before the clock starts",
        settings=({"mapped": False},),
        caches=("warm",),
        may_cut=False,
        dedicated=False,
    ),
    "memmap": Loader(
        "NumPy memory map",
        "numpy",
        "`take` on a permutation, with and without `MADV_RANDOM`",
        settings=({}, {"advise": True}),
        dedicated=False,
    ),
    "torch": Loader(
        "PyTorch, by batch",
        "torch",
        "`DataLoader` over a memory map, fetching whole batches, with a NumPy sampler",
        workers(0, 8),
    ),
    "torch-rows": Loader(
        "PyTorch, by row",
        "torch",
        "`DataLoader(shuffle=True)` over a memory map",
        workers(0, 2, by_row=True),
    ),
    "tensorflow": Loader(
        "tf.data",
        "tensorflow",
        "16 TFRecord files interleaved, a buffer of 10,000 rows, parsed by the batch, `AUTOTUNE`",
    ),
    "datasets": Loader(
        "Hugging Face, map", "datasets", "`shuffle()`, batches in Arrow format", workers(0, 2)
    ),
    "datasets-iterable": Loader(
        "Hugging Face, iterable",
        "datasets",
        "64 shards, a buffer of 10,000 rows, batches in Arrow format",
        workers(0, iterable=True),
    ),
    "litdata": Loader(
        "LitData",
        "litdata",
        "`StreamingDataset(shuffle=True)`, 64 MB chunks, which it shuffles in blocks of 256 rows",
        workers(0),
    ),
    "mosaic": Loader("Mosaic, local", "mosaic", "`LocalDataset` in a `DataLoader`", workers(2)),
    "mosaic-streaming": Loader(
        "Mosaic, streaming",
        "mosaic",
        "`StreamingDataset` with its default shuffle",
        workers(2, streamed=True),
    ),
    "grain": Loader(
        "Grain",
        "grain",
        "`MapDataset` of row numbers, fetching whole batches from a memory map on threads",
        workers(0, 16),
    ),
    "lance": Loader("Lance", "lance", "`take` of 32 batches at a time, on threads", workers(2)),
    "petastorm": Loader(
        "Petastorm",
        "petastorm",
        "`make_batch_reader` on threads, a buffer of 10,000 rows; pairs are stored padded to 50",
        workers(2),
    ),
}


def rows_of(module, workload):
    """How many of the workload's rows this library's files hold."""
    return LIBRARIES[module].subsets.get(workload, ROWS[workload])


@dataclass(frozen=True)
class Case:
    """One measurement. `step` is convert, quality, warm or cold."""

    step: str
    loader: str
    workload: str
    setting: int = 0

    @property
    def module(self):
        return LOADERS[self.loader].module

    @property
    def name(self):
        owner = self.module if self.step == "convert" else self.loader
        return f"{self.step}.{owner}.{self.workload}.{self.setting}"

    @property
    def path(self):
        return RESULTS / f"{self.name}.json"

    def result(self):
        return json.loads(self.path.read_text()) if self.path.exists() else None

    def save(self, result):
        RESULTS.mkdir(parents=True, exist_ok=True)
        unfinished = self.path.with_suffix(".unfinished")
        unfinished.write_text(json.dumps(result))
        unfinished.rename(self.path)


def cases(step, key):
    """A loader's cases in one step."""
    loader = LOADERS[key]
    if step == "convert":
        count = LIBRARIES[loader.module].converts
    elif step == "quality":
        count = loader.makes_batches
    else:
        count = len(loader.settings) * (step in loader.caches)
    return [Case(step, key, name, number) for name in loader.workloads for number in range(count)]
