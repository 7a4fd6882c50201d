"""HDF5: each dataset of a file is a field, under its path."""

import math
from collections.abc import Collection, Iterator
from types import ModuleType
from typing import Any

from leanfeed._errors import InputError, printable, quote, require
from leanfeed._sources.binary import groundhog
from leanfeed._sources.binary.numpy_files import Npz
from leanfeed._sources.frames.arrays import Sliceable
from leanfeed._sources.opening.inputs import OpenedFile, damaged
from leanfeed._sources.source import Jobs
from leanfeed._system import Room


class Hdf5(Npz):
    summary = "HDF5"

    def read(self, file: OpenedFile, room: Room, wanted: Collection[str] | None) -> Jobs:
        h5py = require("h5py", "hdf5")
        name = printable(file.name)
        try:
            with file.seekable() as raw, h5py.File(file.local_path or raw, "r") as root:
                paths = list(_paths(h5py, root, name))
                if any("pandas_type" in root[path].attrs for path in paths):
                    raise InputError(
                        f"{name} is in pandas' own layout.\nPass pandas.read_hdf(...) to pack."
                    )
                paths = [p for p in paths if isinstance(root[p], h5py.Dataset)]
                arrays = {p: _dataset(h5py, root, p, name, room) for p in paths}
                if groundhog.is_groundhog(arrays):
                    self.summary = "GroundHog's HDF5"
                    self.named = True
                    self.types = {"text": "tokens"}
                    yield from groundhog.read_sentences(arrays, file.name, room)
                else:
                    yield from self.several(arrays, file, room)
        except OSError as error:
            if error.errno:
                raise
            raise damaged(file.name, "HDF5", error) from None


def _paths(
    h5py: ModuleType, group: Any, name: str, prefix: str = "", seen: set[object] | None = None
) -> Iterator[str]:
    """Everything in a file, once. `visit` would pass over what is linked from another file."""
    seen = {group} if seen is None else seen
    for key in sorted(group):
        if isinstance(group.get(key, getlink=True), h5py.SoftLink):
            continue  # what it leads to comes under its own name
        if (item := group.get(key)) is None:
            raise InputError(
                f"{name}: {quote(prefix + key)} is a link to something that isn't there.\n"
                "Put the file that it leads to beside this one."
            )
        if item not in seen:
            seen.add(item)
            yield prefix + key
            if isinstance(item, h5py.Group):
                yield from _paths(h5py, item, name, f"{prefix}{key}/", seen)


class _StringDataset:
    """A dataset of strings, which h5py would hand over as bytes."""

    def __init__(self, dataset: Any) -> None:
        self.shape, self.dtype = dataset.shape, dataset.dtype
        self._strings = dataset.asstr("utf-8", "backslashreplace")

    def __len__(self) -> int:
        return int(self.shape[0])

    def __getitem__(self, rows: slice) -> object:
        return self._strings[rows]


def _dataset(h5py: ModuleType, root: Any, path: str, name: str, room: Room) -> Sliceable:
    dataset = root[path]
    cache = across = 0
    if dataset.chunks:
        # A chunk is read whole, or else value by value. So a band of them should stay in the cache.
        chunk = math.prod(dataset.chunks) * dataset.dtype.itemsize
        sizes = zip(dataset.shape[1:], dataset.chunks[1:], strict=True)
        across = math.prod(-(-size // each) for size, each in sizes)
        if dataset.compression or dataset.chunks[1:] != dataset.shape[1:]:
            cache = chunk * across if 2 * chunk * across < room.spare else chunk
            what = f"{name}: a chunk of {quote(path)}"
            held = cache + 2 * chunk
            room.take(f"chunks of {path}", what, held, "Write it in smaller chunks")
    del dataset  # HDF5 keeps the cache that a dataset was first opened with
    access = h5py.h5p.create(h5py.h5p.DATASET_ACCESS)
    access.set_chunk_cache(100 * across + 1, cache, 1.0)
    dataset = h5py.Dataset(h5py.h5d.open(root.id, path.encode(), access))
    return _StringDataset(dataset) if h5py.check_string_dtype(dataset.dtype) else dataset
