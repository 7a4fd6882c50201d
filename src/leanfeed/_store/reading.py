"""Reading rows from anywhere in a store into the caller's buffers."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from leanfeed._files import File
from leanfeed._kernels.blocks import KEPT_BLOCKS, MOST_DIRECT_UNIT, Damaged, gather
from leanfeed._kernels.lengths import RECORD_ROWS, locate
from leanfeed._kernels.pool import anonymous_memory
from leanfeed._kernels.scatter import KEPT_PAGE_BYTES, bypass_cache, scatter
from leanfeed._schema import Array, Ragged
from leanfeed._store.arrays import BLOCK_BYTES, CHECKSUM_BYTES, HEADER_BYTES, StoredArray
from leanfeed._store.blocked import LENGTHS, BlockedArray
from leanfeed._store.slots import Slots
from leanfeed._store.store import Store

Ints = NDArray[np.int64]

OPEN_FILES = 8192
"""The most that a reader keeps. Those beyond the process's limit hold no descriptor."""
_IDLE_FILES = 32
_GAP_BYTES = 4096  # reading this much in vain costs about as much as one more system call
_MOST_RECORDS = 2048  # of lengths, that are read at once
_VALUES = 0
_OFFSETS = 1


class Destination(NamedTuple):
    """Memory to read into: slot `s` is item `s % 2**shift` of the block at `addresses[s >> shift]`.

    `owner` keeps that memory alive. With a `form`, items stay packed as they lie.
    """

    addresses: NDArray[np.uintp]
    shift: int
    owner: object
    form: Slots | None = None

    @classmethod
    def of(cls, array: Array) -> "Destination":
        return cls(np.array([array.ctypes.data], np.uintp), 62, array)


@dataclass(frozen=True)
class Chain:
    """Files that continue one another, and the number of the first item in each."""

    arrays: Sequence[StoredArray]
    starts: Ints
    keep: bool = False
    direct: bool = False
    check: bool = False

    @classmethod
    def of(cls, arrays: Sequence[StoredArray], first: int = 0, **how: bool) -> "Chain":
        return cls(arrays, np.cumsum([first, *(array.shape[0] for array in arrays)]), **how)

    def crossing(self, firsts: Ints, longest: int) -> Iterator[tuple[int, slice]]:
        """Each file that runs from the ascending `firsts` may touch, and which runs those are."""
        lows = np.searchsorted(firsts, self.starts[:-1] - longest, side="right")
        highs = np.searchsorted(firsts, self.starts[1:])
        for index in np.flatnonzero(highs > lows).tolist():
            yield index, slice(lows[index], highs[index])


class _Opened(NamedTuple):
    file: File
    direct: File | None
    """The same file, opened to read past the page cache."""


def _opened(array: StoredArray, direct: bool) -> _Opened:
    can_be_direct = direct and not array.is_fetched and array.unit <= MOST_DIRECT_UNIT
    return _Opened(array.open(), _past_the_cache(array) if can_be_direct else None)


_opened_for_all = lru_cache(_IDLE_FILES)(_opened)


class Reader:
    """Reads on any thread, with a bounded number of open files.

    Fields named in `keep` are read once and stay in memory. With `check`, each block is held
    against its checksum first, as it is by default in format 2. Those in `direct` are read past the
    page cache where that can be done. Rows more than `gap_rows` apart never share a read. `idle`
    readers, of which a process may hold thousands, share a few open files.
    """

    def __init__(
        self,
        *,
        keep: Collection[str] = (),
        check: bool | None = None,
        direct: Collection[str] = (),
        idle: bool = False,
    ) -> None:
        self.gap_rows = _GAP_BYTES

        def chain(store: Store, name: str, which: int) -> Chain:
            # Offsets are narrow, so a read of them alone would be far below a disk's best size.
            past_cache = name in direct and name not in keep and which == _VALUES
            checks = store.manifest.compression is not None if check is None else check
            return Chain.of(
                *store.chain(name, which), keep=name in keep, direct=past_cache, check=checks
            )

        # These caches take no lock, which a fork could leave held.
        self._chain = cache(chain)
        self._open = _opened_for_all if idle else lru_cache(OPEN_FILES)(_opened)
        self._checked: dict[str, NDArray[np.bool_]] = {}
        self._kept: dict[str, tuple[Array, Array]] = {}

    def values(
        self,
        store: Store,
        name: str,
        firsts: Ints,
        counts: Ints | int,
        slots: Ints,
        into: Destination,
    ) -> None:
        """Read `counts` items of a field from each of the ascending `firsts` on, to their slots."""
        per_row = -(-store.items(name) // max(store.rows, 1))
        self.read(self._chain(store, name, _VALUES), firsts, counts, slots, into, per_row)

    def bounds(self, store: Store, name: str, rows: Ints) -> tuple[Ints, Ints]:
        """The first item and the length of each of a ragged field's ascending `rows`."""
        offsets = self._chain(store, name, _OFFSETS)
        values = self._chain(store, name, _VALUES)
        firsts = np.empty_like(rows)
        lengths = np.empty_like(rows)
        for part, some in Chain(offsets.arrays, store.starts).crossing(rows, 1):
            array = offsets.arrays[part]
            within = rows[some] - store.starts[part]
            find = self._from_lengths if isinstance(array, BlockedArray) else self._from_offsets
            find(array, offsets, within, firsts[some], lengths[some])  # type: ignore[arg-type]
            piece = store.manifest.parts[part].pieces[name]
            starts, sizes = firsts[some].view(np.uint64), lengths[some].view(np.uint64)
            if (
                max(starts[-1], (starts + sizes).max()) > piece.items
                or sizes.max() > piece.longest
                or (starts[1:] < starts[:-1]).any()
            ):
                raise array.damaged("has damaged offsets")
            firsts[some] += values.starts[part]
        return firsts, lengths

    def _from_offsets(
        self, array: StoredArray, chain: Chain, rows: Ints, firsts: Ints, lengths: Ints
    ) -> None:
        pairs = np.empty((len(rows), 2), np.int64)
        slots = np.arange(0, pairs.size, 2)
        self._scatter(array, chain, 0, rows, 2, slots, Destination.of(pairs), 1)
        firsts[:] = pairs[:, 0]
        np.subtract(pairs[:, 1], pairs[:, 0], out=lengths)

    def _from_lengths(
        self, array: BlockedArray, chain: Chain, rows: Ints, firsts: Ints, lengths: Ints
    ) -> None:
        numbers = rows // RECORD_ROWS
        starts = np.flatnonzero(np.diff(numbers, prepend=-1, append=-1))  # of each record's rows
        for at in range(0, len(starts) - 1, _MOST_RECORDS):
            bounds = starts[at : at + _MOST_RECORDS + 1]
            records = np.empty((len(bounds) - 1, array.unit), np.uint8)
            slots = np.arange(len(records))
            self._scatter(
                array, chain, 0, numbers[bounds[:-1]], 1, slots, Destination.of(records), 1
            )
            some = slice(bounds[0], bounds[-1])
            locate(records.view(array.length_type), rows[some], firsts[some], lengths[some])

    def rows(self, store: Store, name: str, firsts: list[int], span: int) -> Array | Ragged:
        """`span` rows of a field from each of a few `firsts`, with no planning."""
        values = self._chain(store, name, _VALUES)
        read = []
        lengths = []
        is_ragged = store.schema.fields[name].ragged
        for part, first, count in _pieces(
            store.starts if is_ragged else values.starts, firsts, span
        ):
            if is_ragged:
                array = self._chain(store, name, _OFFSETS).arrays[part]
                offsets = self.items(array, first, count + 1, values.check).tolist()
                bounds = [0, *offsets, values.arrays[part].shape[0]]
                if bounds != sorted(bounds):
                    raise array.damaged("has damaged offsets")
                lengths += [stop - start for start, stop in pairwise(offsets)]
                first = offsets[0]
                count = offsets[-1] - first
            read.append(self.items(values.arrays[part], first, count, values.check))
        joined = np.concatenate(read)  # which also makes them writable
        return Ragged.from_lengths(joined, lengths) if is_ragged else joined

    def items(self, array: StoredArray, first: int, count: int, check: bool) -> Array:
        """One run of a file's items, perhaps read-only."""
        file = self._open(array, False).file
        if isinstance(array, BlockedArray) and array.coding == LENGTHS:
            record, skip = divmod(first, RECORD_ROWS)
            records = array.read(file, record, -(-(skip + count - 1) // RECORD_ROWS), check)
            offsets = np.concatenate([records[0, :8].view(np.int64), array.decoded(records)])
            return offsets[skip : skip + count]
        if isinstance(array, BlockedArray):
            return array.decoded(array.read(file, first, count, check))
        size = count * array.item_bytes
        start = first * array.item_bytes
        if check:
            self._check_blocks(
                array, file, range(start // BLOCK_BYTES, -(-(start + size) // BLOCK_BYTES))
            )
        data = file.read(HEADER_BYTES + start, size) if size else b""
        if len(data) < size:
            raise array.cut_short()
        return np.frombuffer(data, array.dtype).reshape(count, *array.shape[1:])

    def expect_rows(self, store: Store, name: str, starts: Ints, stops: Ints) -> None:
        """Tell a remote store that these ascending runs of a field's rows will be read soon.

        Of a ragged field that is their lengths, and `expect_values` tells it the rest.
        """
        if not store.schema.fields[name].ragged:
            chain = self._chain(store, name, _VALUES)
            self._expect(chain, chain.starts, starts, stops)
        else:
            self._expect(self._chain(store, name, _OFFSETS), store.starts, starts, stops, True)

    def expect_values(self, store: Store, name: str, starts: Ints, stops: Ints) -> None:
        if store.schema.fields[name].ragged:
            firsts, _ = self.bounds(store, name, starts)
            lasts, lengths = self.bounds(store, name, stops - 1)
            chain = self._chain(store, name, _VALUES)
            self._expect(chain, chain.starts, firsts, lasts + lengths)

    def read(
        self,
        chain: Chain,
        firsts: Ints,
        counts: Ints | int,
        slots: Ints,
        into: Destination,
        per_row: int = 1,
    ) -> None:
        # Only runs of several rows can cross from one part to the next.
        rows = counts if isinstance(counts, int) else 1
        for index, some in chain.crossing(firsts, rows):
            low, high = chain.starts[index : index + 2].tolist()
            starts = firsts[some]
            places = slots[some]
            sizes = counts if isinstance(counts, int) else counts[some]
            if rows > 1:
                sizes = np.minimum(starts + rows, high) - np.maximum(starts, low)
                places = places + np.maximum(low - starts, 0)
                starts = np.maximum(starts, low)
            array = chain.arrays[index]
            self._scatter(array, chain, low, starts, sizes, places, into, per_row)

    def _scatter(
        self,
        array: StoredArray,
        chain: Chain,
        first_item: int,
        firsts: Ints,
        counts: Ints | int,
        slots: Ints,
        into: Destination,
        per_row: int,
    ) -> None:
        opened = self._open(array, chain.direct)
        unit = array.unit
        is_blocked = isinstance(array, BlockedArray)
        starts = stops = firsts[:0]  # a local file needn't be told, and working them out takes time
        if array.is_fetched or (chain.check and not is_blocked):
            starts, stops = array.ranges(firsts - first_item, firsts - first_item + counts)
        if chain.check and not is_blocked:
            self._check_blocks(array, opened.file, _blocks_between(array, starts, stops))
        gap = 0 if array.is_fetched else min(_GAP_BYTES, self.gap_rows * per_row * unit)
        kept, have = self._keeping(array) if chain.keep else (None, None)
        direct = opened.direct
        tagging: tuple[int, ...] = ()
        if into.form and into.form.is_packed:
            tagging = into.form.stride, into.form.tags[array.coding], into.form.tag_bytes
            if not is_blocked:
                firsts, slots = _one_by_one(firsts, counts, slots)
                counts = 1
        runs = firsts, counts, slots, into.addresses, into.shift, gap, kept, have, bool(direct)
        try:
            with (direct or opened.file).holding(starts, stops) as descriptor:
                if isinstance(array, BlockedArray):
                    gather(descriptor, array.items, unit, first_item, *runs, chain.check, *tagging)
                else:
                    scatter(descriptor, HEADER_BYTES - first_item * unit, unit, *runs, *tagging)
        except EOFError:
            raise array.cut_short() from None
        except Damaged as error:
            assert isinstance(array, BlockedArray)
            raise array.failed(error) from None

    def _check_blocks(self, array: StoredArray, file: File, blocks: Iterable[int]) -> None:
        if array.name not in self._checked:
            self._checked[array.name] = np.zeros(array.blocks, bool)
        checked = self._checked[array.name]
        for block in blocks:
            if not checked[block]:
                start = block * BLOCK_BYTES
                data = file.read(HEADER_BYTES + start, min(BLOCK_BYTES, array.nbytes - start))
                at = HEADER_BYTES + array.nbytes + block * CHECKSUM_BYTES
                array.check_block(block, data, file.read(at, CHECKSUM_BYTES))
                checked[block] = True

    def _keeping(self, array: StoredArray) -> tuple[Array, Array]:
        if array.name not in self._kept:
            size = array.held_bytes
            pages = np.zeros(size // KEPT_PAGE_BYTES + 1, np.uint8)
            if isinstance(array, BlockedArray):
                pages = np.zeros(array.items // (array.block_items * KEPT_BLOCKS) + 1, np.uint8)
            memory = np.frombuffer(anonymous_memory(size), np.uint8)
            self._kept.setdefault(array.name, (memory, pages))
        return self._kept[array.name]

    def _expect(
        self, chain: Chain, bounds: Ints, starts: Ints, stops: Ints, are_offsets: bool = False
    ) -> None:
        """`bounds` has the number of the first row, or value, in each file."""
        longest = int((stops - starts).max(initial=0))
        for index, some in Chain(chain.arrays, bounds).crossing(starts, longest):
            array = chain.arrays[index]
            low, high = bounds[index : index + 2]
            firsts, ends = (np.clip(at[some], low, high) - low for at in (starts, stops))
            firsts, ends = firsts[ends > firsts], ends[ends > firsts]
            if array.coding == LENGTHS:
                firsts, ends = firsts // RECORD_ROWS, -(-ends // RECORD_ROWS)
            elif are_offsets:
                ends += 1
            if array.is_fetched and len(firsts):
                self._open(array, chain.direct).file.expect(*array.ranges(firsts, ends))


def _past_the_cache(array: StoredArray) -> File | None:
    file = array.open()
    nothing = np.empty(0, np.int64)
    with file.holding(nothing, nothing) as descriptor:
        return file if bypass_cache(descriptor) else None


def _blocks_between(array: StoredArray, starts: Ints, stops: Ints) -> list[int]:
    """The blocks that some ranges of a file's bytes touch."""
    firsts = (starts - HEADER_BYTES) // BLOCK_BYTES
    ends = -((HEADER_BYTES - stops) // BLOCK_BYTES)
    size = array.blocks + 1
    touched = np.cumsum(np.bincount(firsts, minlength=size) - np.bincount(ends, minlength=size))
    blocks: list[int] = np.flatnonzero(touched[:-1]).tolist()
    return blocks


def _one_by_one(firsts: Ints, counts: Ints | int, slots: Ints) -> tuple[Ints, Ints]:
    """Each item of some runs, and its slot."""
    counts = np.broadcast_to(counts, firsts.shape)
    within = np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)
    return np.repeat(firsts, counts) + within, np.repeat(slots, counts) + within


def _pieces(starts: Ints, firsts: list[int], span: int) -> Iterator[tuple[int, int, int]]:
    """Each part that runs of rows lie in, with their first row and their count there."""
    for first in firsts:
        stop = first + span
        part = int(starts.searchsorted(first, side="right")) - 1
        while first < stop:
            low, high = starts[part : part + 2].tolist()
            yield part, first - low, min(stop, high) - first
            first = high
            part += 1
