"""The lengths of a dataset's sequences, read without their values."""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from leanfeed._columns.forms import Sequences
from leanfeed._errors import InputError, quote
from leanfeed._feeding.fetching import Fetcher
from leanfeed._feeding.making import Maker
from leanfeed._feeding.options import FeedOptions
from leanfeed._feeding.rows import ReadingList
from leanfeed._order import TO_THE_END, Ints, runs
from leanfeed._schema import Array
from leanfeed._store import Destination, Reader, Store

_SCAN_ROWS = 32_768
_MOST_COUNTED_ROWS = 1 << 18  # of more, a sample will do for a report
_SAMPLE_RUNS = 64
_SAMPLE_RUN_ROWS = 512
_MOST_CALLS = 256  # of a function of rows, for a report


class Overflow(NamedTuple):
    """What `max_length` does to the rows that were looked at."""

    rows: int
    cut_rows: int
    dropped_rows: int
    cells: int
    lost_cells: int


class Widths:
    """How many cells each row takes in each of its sequence fields.

    After a function of rows only that function can tell, so it is called. Buckets need no exact
    lengths, and make do with the stored ones.
    """

    def __init__(self, rows: ReadingList, options: FeedOptions) -> None:
        self._rows = rows
        self._options = options
        self._reader = Reader()
        groups, numbers = rows.grouping
        makers = [Maker(group, options) for group in groups]
        padding = options.padding
        is_rough = not (options.tokens or padding.pack_length or padding.is_limited)
        calls = [it.by_row and not (is_rough and it.stored_sequences) for it in makers]
        sequences = [
            it.sequences if is_called else it.stored_sequences
            for it, is_called in zip(makers, calls, strict=True)
        ]
        if not all(sequences) or any(group.span > 1 for group in groups):
            raise InputError(
                "bucket, tokens, pack_length, max_length and mixing by tokens need a field "
                "of sequences, and no windows.\n"
                "Text becomes sequences when it is packed with tokenize=."
            )
        self._forms = [sequences[number] for number in numbers]
        self._is_called = [calls[number] for number in numbers]
        self.calls_function = any(calls)

    def __call__(self, positions: Ints, epoch: int) -> Ints:
        """The width that each row needs of a batch, in an array of (rows, fields)."""
        padding = self._options.padding
        cells = self._zeros(positions)
        for form, column, places, own in self._uncut(positions, epoch):
            if not padding.splits:
                own = form.cut(own) if padding.pack_length else form.rounded(form.cut(own))
            cells[places, column] = own
        if padding.splits:
            self._check_aligned(cells, positions, epoch)
        elif self.limit and cells.max(initial=0) > self.limit:
            option = "pack_length" if padding.pack_length else "tokens"
            row = self._rows.name_of(positions[cells.max(axis=1).argmax()], epoch)
            remedy = 'too_long="split" to keep all, or ' if padding.pack_length else ""
            raise InputError(
                f"{row} takes {cells.max():,} cells, but {option}={self.limit}.\nRaise {option}, "
                f'or pass {remedy}max_length={self.limit} with too_long="cut" or "drop".'
            )
        return cells

    @property
    def limit(self) -> int | None:
        """The most cells that a step has room for in one row."""
        return self._options.padding.pack_length or self._options.tokens

    @cached_property
    def mean_and_most(self) -> tuple[int, int]:
        """About the cells that a row takes, and a bound on them, without a pass over the rows."""
        if self.calls_function:
            some = np.linspace(0, len(self._rows), min(len(self._rows), 8), False, dtype=np.int64)
            return int(self(some, 0).max(axis=1).sum() / max(len(some), 1)) or 1, TO_THE_END
        cells = 0.0
        rows = most = 0
        for leaf, forms in zip(self._rows.leaves, self._forms, strict=True):
            store = leaf.store
            sizes = [(it, *it.mean_and_longest(*_stored_sizes(store, it.name))) for it in forms]
            means = [mean + it.marks for it, mean, _ in sizes]
            if not self._options.padding.splits:
                means = [it.cut(mean + it.marks) for it, mean, _ in sizes]
            cells += store.rows * max(means)
            rows += store.rows
            most = max(most, *(it.rounded(it.cut(top + it.marks)) for it, _, top in sizes))
        return max(round(cells / max(rows, 1)), 1), max(int(most), 1)

    def exceeding_widths(self) -> Iterator[tuple[Sequences, int]]:
        """The fields in which rows are longer than the widest of `pad_to`, and how many."""
        forms = {
            form.name: form
            for form, cells in self._longest()
            if not isinstance(form.padding.pad_to, int)
            and form.cut(cells) > form.padding.pad_to[-1]
        }
        counts = dict.fromkeys(forms, 0)
        for positions in self._scan() if forms else ():
            for form, _, _, cells in self._uncut(positions, 0):
                if form.name in forms:
                    counts[form.name] += int((form.cut(cells) > form.rounded(cells)).sum())
        return ((forms[name], count) for name, count in counts.items() if count)

    def may_overflow(self) -> bool:
        """Whether some stored row takes more than its `max_length`."""
        return any(form.cut(cells) < cells for form, cells in self._longest())

    def kept(self) -> Iterator[Ints]:
        """The positions of the rows that aren't dropped as too long, in order."""
        for positions in self._scan():
            yield positions[~self._fates(positions)[0]]

    def overflow(self) -> Overflow:
        rows = len(self._rows)
        looked_at = self._scan()
        if rows > (_MOST_CALLS if self.calls_function else _MOST_COUNTED_ROWS):
            run = _MOST_CALLS // _SAMPLE_RUNS if self.calls_function else _SAMPLE_RUN_ROWS
            starts = np.arange(_SAMPLE_RUNS) * (rows // _SAMPLE_RUNS)
            looked_at = iter([runs(starts, np.full(_SAMPLE_RUNS, run))])
        totals = np.zeros(len(Overflow._fields), np.int64)
        for positions in looked_at:
            dropped, cells, lost = self._fates(positions)
            cut = np.count_nonzero(lost[~dropped])
            lost[dropped] = cells[dropped]
            totals += np.array([len(positions), cut, dropped.sum(), cells.sum(), lost.sum()])
        return Overflow(*totals.tolist())

    def mean_cells(self) -> float:
        """Over all rows, and in all fields together."""
        cells = sum(int(self._fates(positions)[1].sum()) for positions in self._scan())
        return cells / max(len(self._rows), 1)

    def _fates(self, positions: Ints) -> tuple[Array, Ints, Ints]:
        """Whether each row is dropped, its cells, and those of them beyond `max_length`."""
        dropped = np.zeros(len(positions), np.bool_)
        cells = np.zeros(len(positions), np.int64)
        lost = np.zeros(len(positions), np.int64)
        for form, _, places, own in self._uncut(positions, 0):
            cells[places] += own
            lost[places] += own - form.cut(own)
            if form.padding.too_long == "drop":
                dropped[places] |= own > form.cut(own)
        return dropped, cells, lost

    def _longest(self) -> Iterator[tuple[Sequences, int]]:
        each = zip(self._rows.leaves, self._forms, self._is_called, strict=True)
        for leaf, forms, is_called in each:
            for form in forms:
                if is_called:
                    yield form, TO_THE_END
                else:
                    _, longest = form.mean_and_longest(*_stored_sizes(leaf.store, form.name))
                    yield form, longest + form.marks

    def _scan(self) -> Iterator[Ints]:
        for start in range(0, len(self._rows), _SCAN_ROWS):
            yield np.arange(start, min(start + _SCAN_ROWS, len(self._rows)))

    def _zeros(self, positions: Ints) -> Ints:
        return np.zeros((len(positions), max(map(len, self._forms))), np.int64)

    def _uncut(self, positions: Ints, epoch: int) -> Iterator[tuple[Sequences, int, Ints, Ints]]:
        """Each form and its number, with the places of its rows and their cells."""
        for leaf, rows, places in self._rows.locate(positions, epoch):
            forms = self._forms[leaf]
            if self._is_called[leaf]:
                made = (self._fetcher.unpadded(at, epoch) for at in positions[places].tolist())
                found = [[len(row[form.name][0]) for form in forms] for row in made]
                lengths = list(np.array(found, np.int64).reshape(-1, len(forms)).T)
            else:
                lengths = [self._lengths(self._rows.leaves[leaf].store, it, rows) for it in forms]
            for column, form in enumerate(forms):
                yield form, column, places, lengths[column] + form.marks

    def _lengths(self, store: Store, form: Sequences, rows: Ints) -> Ints:
        firsts, lengths = self._reader.bounds(store, form.name, rows)
        if not form.head_bytes:
            return lengths
        heads = np.empty((len(rows), form.head_bytes), np.uint8)
        slots = np.arange(0, heads.size, form.head_bytes)
        counts = np.full(len(rows), form.head_bytes)
        self._reader.values(store, form.name, firsts, counts, slots, Destination.of(heads))
        return form.lengths_in(heads)

    @cached_property
    def _fetcher(self) -> Fetcher:
        return Fetcher(self._rows, options=self._options)

    def _check_aligned(self, cells: Ints, positions: Ints, epoch: int) -> None:
        if len(uneven := np.flatnonzero((cells != cells[:, :1]).any(axis=1))):
            names = ", ".join(quote(form.name) for form in self._forms[0])
            raise InputError(
                f'{self._rows.name_of(positions[uneven[0]], epoch)}: too_long="split" cuts all '
                f"sequences of a row at the same places, but {names} differ in length.\n"
                "Select one of them, or cut or drop long rows."
            )


def _stored_sizes(store: Store, name: str) -> tuple[float, int]:
    return store.items(name) / max(store.rows, 1), store.longest(name)
