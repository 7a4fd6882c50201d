"""Writing an array in format 2. It is written as it comes, and then again if that is smaller."""

import math
from collections.abc import Callable, Iterable, Iterator
from typing import Literal

import numpy as np
from xxhash import xxh3_128_hexdigest

from leanfeed._files import Folder, write_frames
from leanfeed._kernels import bits
from leanfeed._kernels.blocks import block_shift, sealed
from leanfeed._kernels.lengths import RECORD_ROWS
from leanfeed._schema import Array, DType
from leanfeed._store.arrays import PARTS, ContentName, Scratch
from leanfeed._store.blocked import LENGTHS, CodedFile, in_chunks, pieces_of, text_of

Compression = Literal["bits", "zstd", "none"]

_WORTHWHILE = 0.875  # of an item's bytes, at most
_MOST_COLUMNS = 1 << 14  # a plan of more would swell the manifest
_SEALED_BYTES = 1 << 18  # at a time
_FRAMES = [1 << shift for shift in range(12, 18)]


class _BlockFile:
    """A scratch file of items in blocks."""

    def __init__(self, folder: Folder, unit: int, is_final: bool) -> None:
        self.scratch = Scratch(folder, is_final)
        self.unit = unit
        self._block_bytes = unit << block_shift(unit)
        self._pending = b""
        self._blocks = 0

    def write(self, data: Array) -> None:
        if self._pending:
            room = self._block_bytes - len(self._pending)
            self._pending += data[:room].tobytes()
            data = data[room:]
            if len(self._pending) < self._block_bytes:
                return
            self.flush()
        whole = len(data) - len(data) % self._block_bytes
        step = self._block_bytes * max(_SEALED_BYTES // self._block_bytes, 1)
        for start in range(0, whole, step):
            self._seal(data[start : min(start + step, whole)])
        self._pending = data[whole:].tobytes()

    def flush(self) -> None:
        self._seal(np.frombuffer(self._pending, np.uint8))
        self._pending = b""

    def _seal(self, data: Array) -> None:
        self.scratch.write(sealed(data, self._block_bytes, self._blocks).data)
        self._blocks += len(data) // self._block_bytes


class CodedWriter:
    """Like `ArrayWriter`, of a field's `rows`, or of a ragged one's `values` or `offsets`."""

    def __init__(
        self,
        folder: Folder,
        dtype: DType,
        item_shape: tuple[int, ...],
        holds: Literal["rows", "values", "offsets"],
        in_frames: bool,
    ) -> None:
        self._folder = folder
        self._dtype = dtype
        self._holds = holds
        self._in_frames = in_frames
        self._naming = ContentName(dtype, item_shape)
        columns = math.prod(item_shape)
        can_pack = holds == "rows" and dtype.kind in "fiuMm" and dtype.itemsize in (4, 8)
        self._survey = (
            bits.Survey(dtype, columns) if can_pack and columns <= _MOST_COLUMNS else None
        )
        is_final = not (self._survey or in_frames or holds == "offsets")
        self._blocks = _BlockFile(folder, columns * dtype.itemsize, is_final)
        self._scratches = [self._blocks.scratch]

    @property
    def items(self) -> int:
        return self._naming.items

    def write(self, items: Array) -> None:
        data = self._naming.add(items)
        self._blocks.write(data)
        if self._survey and self._survey.add(data) > _WORTHWHILE:
            self._survey = None
            self._blocks.scratch.is_final = not self._in_frames

    def finish(self, longest: int, frames: int) -> tuple[str, CodedFile]:
        """Put the file among the folder's parts, and give its array's identity and its coding.

        `longest` is the greatest step of offsets. Compressed, it has about so many `frames`.
        """
        self._blocks.flush()
        coding = ""
        if self._holds == "offsets":
            length_type = np.min_scalar_type(longest)
            coding = LENGTHS
            unit = 8 + RECORD_ROWS * length_type.itemsize
            self._recode(unit, lambda chunks: _records(chunks, length_type))
        elif self._survey:
            plan = self._survey.plan()
            if (unit := bits.unit_of(plan)) <= _WORTHWHILE * self._blocks.unit:
                coding = text_of(plan)
                self._recode(
                    unit, lambda all: (bits.pack(plan, self._dtype, it.ravel()) for it in all)
                )
        scratch = self._blocks.scratch
        frame = size = 0
        content = ""
        if self._in_frames and scratch.size:
            frame = min(_FRAMES, key=lambda it: abs(math.log(it * frames / scratch.size)))
            held, scratch = scratch, Scratch(self._folder, is_final=True)
            self._scratches.append(scratch)
            content, size = write_frames(held.rewound(), held.size, frame, scratch.file)
        identity = self._naming.name()
        name = f"{xxh3_128_hexdigest(f'{identity} {coding} {content}'.encode())}.bin"
        scratch.put(f"{PARTS}/{name}")
        self.discard()
        return identity, CodedFile(name, self._blocks.unit, coding, frame, size)

    def discard(self) -> None:
        for scratch in self._scratches:
            scratch.discard()

    def _recode(self, unit: int, code: Callable[[Iterator[Array]], Iterable[Array]]) -> None:
        plain = self._blocks
        self._blocks = _BlockFile(self._folder, unit, is_final=not self._in_frames)
        self._scratches.append(self._blocks.scratch)
        for items in code(in_chunks(pieces_of(plain.scratch.rewound()), plain.unit)):
            self._blocks.write(items)
        self._blocks.flush()
        plain.scratch.discard()


def _records(chunks: Iterator[Array], length_type: DType) -> Iterator[Array]:
    """From offsets, of which the first is 0. The last record is filled up with empty rows."""
    rows = RECORD_ROWS

    def records(offsets: Array) -> Array:
        lengths = np.diff(offsets).astype(length_type).reshape(-1, rows)
        firsts = offsets[:-1:rows, None].copy()
        return np.hstack([firsts.view(np.uint8), lengths.view(np.uint8)]).ravel()

    pending = np.empty(0, np.int64)
    for chunk in chunks:
        pending = np.concatenate([pending, chunk.view(np.int64).ravel()])
        whole = (len(pending) - 1) // rows * rows
        yield records(pending[: whole + 1])
        pending = pending[whole:]
    if len(pending) > 1:
        yield records(np.pad(pending, (0, rows + 1 - len(pending)), "edge"))
