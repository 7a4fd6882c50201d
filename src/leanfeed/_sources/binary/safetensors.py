"""safetensors: each tensor is a field. Its own library maps the file, which no budget survives."""

import json
import math
from collections.abc import Collection
from typing import BinaryIO, TypedDict

import numpy as np

from leanfeed._errors import InputError, printable, quote
from leanfeed._schema import Array
from leanfeed._sources.binary.numpy_files import Npz
from leanfeed._sources.frames.arrays import bfloat16_types
from leanfeed._sources.opening.inputs import OpenedFile, damaged, fill
from leanfeed._sources.source import Jobs
from leanfeed._system import Room

_HEADER_COPIES = 12  # once it is parsed
_DTYPES = {
    **{f"{kind}{8 * size}": f"<{kind.lower()}{size}" for kind in "IU" for size in (1, 2, 4, 8)},
    "F16": "<f2",
    "F32": "<f4",
    "F64": "<f8",
    "C64": "<c8",
    "BOOL": "?",
    "BF16": "<u2",
}


class _Entry(TypedDict):
    dtype: str
    shape: list[int]
    data_offsets: list[int]


class Safetensors(Npz):
    summary = "safetensors"

    def read(self, file: OpenedFile, room: Room, wanted: Collection[str] | None) -> Jobs:
        length = int.from_bytes(file.head[:8], "little")
        room.take("header", f"{printable(file.name)}: its header", _HEADER_COPIES * length)
        with file.seekable() as raw:
            size = raw.seek(0, 2)
            raw.seek(8)
            try:
                header = json.loads(raw.read(length))
                header.pop("__metadata__", None)
                tensors = {name: _Tensor(raw, it, 8 + length, size) for name, it in header.items()}
            except (ValueError, KeyError, TypeError, RecursionError) as error:
                raise damaged(file.name, "safetensors", error) from None
            for name, tensor in tensors.items():
                if tensor.kind not in _DTYPES and self.reading.is_chosen(name):
                    raise InputError(
                        f"{printable(file.name)}: {quote(name)} is {printable(tensor.kind)}, which "
                        "NumPy lacks.\nSave it as float16, or leave it out with exclude=."
                    )
            halved = [name for name, tensor in tensors.items() if tensor.kind == "BF16"]
            for batch in self.several(tensors, file, room):
                batch.types = bfloat16_types(halved, batch)
                yield batch


class _Tensor:
    def __init__(self, raw: BinaryIO, entry: _Entry, data_start: int, file_size: int) -> None:
        self._raw = raw
        self.kind = entry["dtype"]
        self.shape = tuple(entry["shape"])
        self._stored = np.dtype(_DTYPES.get(self.kind, "u1"))
        self.dtype = np.dtype(np.float32) if self.kind == "BF16" else self._stored
        self._start, end = (data_start + offset for offset in entry["data_offsets"])
        size = math.prod(self.shape) * self._stored.itemsize
        is_inside = data_start <= self._start <= end <= file_size
        if not is_inside or (self.kind in _DTYPES and end - self._start != size):
            raise ValueError("a tensor doesn't lie where the header says")

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: slice) -> Array:
        array = np.empty((rows.stop - rows.start, *self.shape[1:]), self._stored)
        self._raw.seek(self._start + rows.start * array[:1].nbytes)
        fill(self._raw, array.reshape(-1).view(np.uint8))
        if self.kind == "BF16":  # the upper half of a float32
            return (array.astype(np.uint32) << 16).view(np.float32)
        return array
