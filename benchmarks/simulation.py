"""Stores of 1 to 10 TB in a simulated bucket, in both formats. Linux only.

    python benchmarks/simulation.py [traffic] [start] [making] [scan] [local]

A store is only a manifest. A file system in this process makes up the bytes that are asked for, and
a request takes 20 ms and then 100 MB/s. Format 2's frames are stored without compression, so only
its bits make it smaller here. Each case is one rank, in a process and a cache of its own.
"""

import multiprocessing
import os
import sys
import tempfile
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from itertools import islice
from pathlib import Path

import fsspec
import numpy as np

import leanfeed as lf
from leanfeed._files import folder_at
from leanfeed._kernels.blocks import CHECKSUM_BYTES, sealed
from leanfeed._kernels.lengths import RECORD_ROWS
from leanfeed._store import Part, manifest, open_store
from leanfeed._store.arrays import HEADER_BYTES, ContentName
from leanfeed._store.blocked import LENGTHS
from leanfeed._store.writer import frames_for, part_bytes
from leanfeed._training.feeds import validation_feed

LATENCY, SPEED = 0.020, 100e6
MB, GB, TB = 10**6, 10**9, 10**12
TOKENS = 600  # in a document, on average
FRAME_HEAD = b"\x28\xb5\x2f\xfd\x00\x38"  # of zstd, before one block that is stored as it is
FRAME_EXTRA = len(FRAME_HEAD) + 3


def sample(shape):
    random = np.random.default_rng(0)
    if shape == "wide":
        return {"x": random.random((99, 1500), np.float32), "y": np.arange(99, dtype=np.int32) % 2}
    if shape == "clicks":
        counts = random.integers(0, 1 << 12, (999, 39), np.int32)
        return {
            "x": counts[:, :13].astype(np.float32),
            "ids": counts[:, 13:],
            "y": counts[:, 0] % 2,
        }
    return {"text": [np.ones(size, np.uint16) for size in (1, 2 * TOKENS)]}


def offsets(rows):
    return rows * TOKENS + rows % 4099 * 7919 % (TOKENS - 1)


def enlarged(shape, size, version, in_frames):
    """The manifest of a small store's likeness, in parts as `pack` cuts them."""
    with tempfile.TemporaryDirectory() as folder:
        lf.pack(sample(shape), f"{folder}/small", compression="bits" if version == 2 else "none")
        small = open_store(f"{folder}/small")
    row_bytes = small.nbytes // small.rows
    parts, left = [], size // row_bytes
    while left:
        rows = min(left, part_bytes(len(parts)) // row_bytes)
        pieces = {}
        for name, piece in small.manifest.parts[0].pieces.items():
            values, ends = (f"{len(parts):016x}{2 * len(pieces) + it:016x}" for it in (0, 1))
            files = zip(piece.files, (values, ends), strict=False)
            piece = replace(piece, values=f"{values}.npy")
            piece = replace(piece, files=tuple(replace(it, name=f"{n}.bin") for it, n in files))
            if piece.offsets:
                piece = replace(piece, offsets=f"{ends}.npy", items=offsets(rows))
            if in_frames and piece.files:
                arrays = piece.arrays(small.folder, small.schema.fields[name], rows)
                frames = frames_for(rows * row_bytes)
                piece = replace(piece, files=tuple(framed(it, frames) for it in arrays))
            pieces[name] = piece
        parts.append(Part(rows, pieces))
        left -= rows
    compression = "bits" if version == 2 else None
    return manifest.Manifest(small.schema, tuple(parts), compression=compression)


def framed(array, frames):
    frame = 1 << int(np.clip(round(np.log2(array.held_bytes / frames)), 12, 17))
    count = -(-array.held_bytes // frame)
    size = 8 * (count + 1) + array.held_bytes + FRAME_EXTRA * count
    return replace(array.coded, frame=frame, size=size)


def plain_bytes(array, start, stop):
    """Zeros, but for offsets. No header or checksum is asked for."""
    if array.dtype != np.int64:
        return bytes(stop - start)
    first, skip = divmod(start - HEADER_BYTES, 8)
    return offsets(np.arange(first, first + (stop - start) // 8 + 2)).tobytes()[skip:][
        : stop - start
    ]


def blocked_bytes(array, start, stop):
    step = array.block_items * array.unit + CHECKSUM_BYTES
    block, skip = divmod(start, step)
    last = min(-(-stop // step) * array.block_items, array.items)
    items = np.zeros((last - block * array.block_items, array.unit), np.uint8)
    if array.coding == LENGTHS:
        rows = np.arange(block * array.block_items * RECORD_ROWS, last * RECORD_ROWS + 1)
        ends = offsets(np.minimum(rows, array.shape[0] - 1))
        items[:, :8] = ends[:-1:RECORD_ROWS, None].copy().view(np.uint8)
        items[:, 8:] = (
            np.diff(ends).astype(array.length_type).view(np.uint8).reshape(len(items), -1)
        )
    return sealed(items.ravel(), step - CHECKSUM_BYTES, block)[skip:][: stop - start].tobytes()


def framed_bytes(array, start, stop):
    frame = array.coded.frame
    step = frame + FRAME_EXTRA
    index = 8 * (-(-array.held_bytes // frame) + 1)
    if start < index:
        starts = index + np.arange(start // 8, stop // 8) * step
        return np.minimum(starts, array.file_bytes).tobytes()
    first, last = (start - index) // step, -(-(stop - index) // step)
    held = blocked_bytes(array, first * frame, min(last * frame, array.held_bytes))
    pieces = (held[at : at + frame] for at in range(0, len(held), frame))
    return b"".join(FRAME_HEAD + (len(it) << 3 | 1).to_bytes(3, "little") + it for it in pieces)


class Bucket(fsspec.AbstractFileSystem):
    protocol = "simulated"
    requests = []  # noqa: RUF012  the start, the stop and the bytes of each
    delays = False

    @classmethod
    def holding(cls, shape, size, version):
        whole = enlarged(shape, size, version, in_frames=True)
        cls.text = manifest.dump(whole, None)
        cls.arrays = {it.name: it for it in whole.arrays(None)}
        cls.bytes_a_row = sum(it.file_bytes for it in cls.arrays.values())
        fsspec.register_implementation(cls.protocol, cls)
        data = lf.open("simulated://store")
        cls.bytes_a_row /= len(data)
        cls.requests.clear()
        return data

    def info(self, path, **_):
        if not path.endswith(manifest.NAME):
            raise FileNotFoundError(path)
        return {"name": path, "type": "file", "size": len(self.text), "etag": "1"}

    def cat_file(self, path, start=None, end=None, **_):
        if path.endswith(manifest.NAME):
            return self.text[start:end]
        if "/views/" in path:
            raise FileNotFoundError(path)
        began = time.perf_counter()
        array = self.arrays[path.rpartition("/")[2]]
        data = (framed_bytes if path.endswith(".bin") else plain_bytes)(array, start, end)
        done = began + LATENCY + len(data) / SPEED
        self.requests.append((began, done, len(data)))
        if self.delays:
            time.sleep(max(done - time.perf_counter(), 0))
        return data

    @classmethod
    def waited(cls):
        """For how long some request was under way."""
        seconds = until = 0
        for start, stop, _ in sorted(cls.requests):
            seconds += max(stop - max(start, until), 0)
            until = max(until, stop)
        return seconds


def traffic(version, shape, ranks, options):
    """Bytes fetched over bytes used, in an epoch over a part of 1 TB that gives a rank 70 MB."""
    data = Bucket.holding(shape, TB, version)
    share = 70 * MB // (TB // len(data))
    data = data[-ranks * (share - share % 1024) :]
    options = {"batch_size": 32 * ranks} | options
    if options.pop("validation", False):
        feed = validation_feed(data, options, 3, ranks, None, 0)
    else:
        feed = data.batches(**{"shuffle": True} | options, rank=3, world_size=ranks)
    len(feed)  # the one pass over the lengths, which `making` reports
    Bucket.requests.clear()
    for _ in feed:
        pass
    fetched = sum(size for _, _, size in Bucket.requests)
    return f"{fetched * ranks / (len(data) * Bucket.bytes_a_row):.2f}x"


def start(version, shape, rows):
    """The first batch of one of 8 ranks at 10 TB: seconds of waiting, and in all."""
    data = Bucket.holding(shape, 10 * TB, version)
    Bucket.delays = True
    began = time.perf_counter()
    next(iter(data.batches(8 * rows, shuffle=True, rank=3, world_size=8)))
    return f"{Bucket.waited():.1f} of {time.perf_counter() - began:.1f} s"


def making(version, options):
    """Making a feed of 1 TB of documents; and its first len(), in proportion to 2 million rows'."""
    data = Bucket.holding("documents", TB, version)
    seconds = []
    for rows, use in ((data, id), (data[:2_000_000], len)):
        began = time.perf_counter()
        use(rows.batches(**options, shuffle=True, rank=3, world_size=64))
        seconds.append((time.perf_counter() - began) * len(data) / len(rows))
    return "{:.2f} s, {:.0f} s".format(*seconds)


def scan(version, shape):
    """MB of rows a second, in order: while waiting, and in all."""
    data = Bucket.holding(shape, TB, version)
    row_bytes = TB // len(data)
    Bucket.delays = True
    began = time.perf_counter()
    for _ in data[: 400 * MB // row_bytes].batches(MB // row_bytes, shuffle=False):
        pass
    return f"{400 / Bucket.waited():.0f}, {400 / (time.perf_counter() - began):.0f}"


def local(version):
    """CPU for each GB of sparse local files, unchecked: 10 TB over 16 parts."""
    costs = []
    for size in (4 * GB, 10 * TB):
        with tempfile.TemporaryDirectory() as folder:
            whole = enlarged("wide", size, version, in_frames=False)
            Path(folder, manifest.NAME).write_bytes(manifest.dump(whole, None))
            Path(folder, "parts").mkdir()
            for array in whole.arrays(folder_at(folder)):
                naming = ContentName(array.dtype, array.shape[1:])
                naming.items = array.shape[0]
                with open(f"{folder}/{array.path}", "wb") as file:
                    file.write(naming.header() if version == 1 else b"")
                    file.truncate(array.file_bytes)
            batches = iter(lf.open(folder).batches(256, shuffle=True, verify=False))
            for steps in (200, 650):  # the first open the files
                began = time.process_time()
                for _ in islice(batches, steps):
                    pass
            costs.append(time.process_time() - began)
            batches.close()
    return f"{costs[1] / costs[0]:.1f}x"


CASES = {
    traffic: [
        ("wide", 8, {}),
        ("clicks", 1024, {}),
        ("documents", 8, {"bucket": True}),
        ("documents", 1024, {"bucket": True}),
        ("documents", 8, {"batch_size": None, "tokens": 8 << 15}),
        ("documents", 64, {"batch_size": None, "tokens": 64 << 15}),
        ("documents", 64, {"batch_size": 256, "pack_length": 4096}),
        ("documents", 64, {"batch_size": 256, "pack_length": 4096, "too_long": "split"}),
        ("clicks", 8, {"validation": True}),
        ("clicks", 1024, {"validation": True}),
        ("wide", 8, {"shuffle": False}),
        ("clicks", 8, {"shuffle": False, "batch_size": 2048}),
    ],
    start: [("wide", 32), ("clicks", 256)],
    making: [({"batch_size": 2048, "bucket": True},), ({"tokens": 1 << 19},)],
    scan: [("wide",), ("clicks",)],
    local: [()],
}


def apart(case, *arguments):
    with tempfile.TemporaryDirectory() as cache:
        os.environ["LEANFEED_CACHE"] = cache
        with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as process:
            return process.submit(case, *arguments).result()


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for case, settings in CASES.items():
        if case.__name__ in (sys.argv[1:] or [case.__name__]):
            print(f"\n{case.__doc__}\n{'format 1':>18}{'format 2':>18}")
            for setting in settings:
                figures = (f"{apart(case, version, *setting):>18}" for version in (1, 2))
                print(*figures, " ", *setting, flush=True)
