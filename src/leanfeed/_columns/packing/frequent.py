"""The most frequent of any number of values, counted exactly and within the budget."""

from collections.abc import Iterator

import numpy as np

from leanfeed._errors import BudgetError, quote
from leanfeed._files import new_file, scratch_path
from leanfeed._kernels.codebook import Codebook, hash_cells
from leanfeed._schema import Array
from leanfeed._schema.cells import Cells, offsets_of
from leanfeed._statistics import commonest
from leanfeed._system import Room

_ROWS = 1 << 14
_BYTES = 1 << 19
_MOST_SHARES = 1 << 12


class Spool:
    """Cells on disk, to be read back in order."""

    def __init__(self) -> None:
        self._paths = scratch_path(), scratch_path()
        self._lengths, self._text = map(new_file, self._paths)
        self._rows = 0

    def write(self, cells: Cells) -> None:
        self._lengths.write(cells.lengths.data)
        self._text.write(cells.joined()[0].data)
        self._rows += len(cells)

    def rewind(self) -> None:
        self._lengths.seek(0)
        self._text.seek(0)

    def read(self, rows: int) -> Iterator[Cells]:
        """The next `rows` cells, in small pieces."""
        for start in range(0, rows, _ROWS):
            lengths = np.frombuffer(self._lengths.read(4 * min(_ROWS, rows - start)), np.int32)
            step = max(1, _BYTES // max(int(lengths.max()), 1))
            for at in range(0, len(lengths), step):
                offsets = offsets_of(lengths[at : at + step])
                yield Cells.between(np.frombuffer(self._text.read(offsets[-1]), np.uint8), offsets)

    def close(self) -> None:
        self._lengths.close()
        self._text.close()
        for path in self._paths:
            path.unlink(missing_ok=True)

    def frequent(self, most: int | None, least: int, room: Room, name: str) -> tuple[Cells, Array]:
        """The `most` commonest values that come `least` times or more, in order, with counts.

        Values are dealt into shares by their hashes, and each pass counts one. A share that
        doesn't fit in memory is dealt again.
        """
        what = f"Counting the values of {quote(name)}"
        kept = Cells.of([])
        counts = np.empty(0, np.int64)
        waiting = [(0, 1)]
        counted = 0.0
        while waiting:
            share, shares = waiting.pop()
            try:
                book = self._count(share, shares, room, what)
            except BudgetError:
                if shares >= _MOST_SHARES:
                    raise
                waiting += [(share + n * shares, 4 * shares) for n in range(4)]
                continue
            found = kept_of(Cells.between(book.text, book.offsets), book.counts, most, least)
            del book
            size = 3 * (kept.text.nbytes + found[0].text.nbytes) + 64 * (len(kept) + len(found[0]))
            counted += 1 / shares
            if size > max(room.spare, 0):  # allow for the shares to come, and for using the values
                times = min(1 / counted, max(2 * (most or np.inf) / max(len(kept), 1), 1))
                raise room.refusal(what, round(2 * size * times), "Keep fewer of them")
            text = np.concatenate([kept.text, found[0].text])
            both = Cells.between(text, offsets_of(np.append(kept.lengths, found[0].lengths)))
            kept, counts = kept_of(both, np.append(counts, found[1]), most, least)
            room.taken[what] = kept.text.nbytes + 16 * len(kept)
        room.taken.pop(what)
        return kept, counts

    def _count(self, share: int, shares: int, room: Room, what: str) -> Codebook:
        # Choosing from a book takes about as much again as the book.
        # Its check mustn't refer to it: in such a cycle, it would outlive its pass.
        held = 0
        book = Codebook(lambda size: room.require(what, 2 * held + size))
        self.rewind()
        for cells in self.read(self._rows):
            hashes = hash_cells(cells.text, cells.starts, cells.ends)
            cells[(hashes >> 40) % shares == share].codes(book)
            held = book.nbytes
        return book


def kept_of(cells: Cells, counts: Array, most: int | None, least: int) -> tuple[Cells, Array]:
    """A copy of the commonest cells, with their counts."""
    order = commonest(cells, counts, most, least)
    return Cells.between(*cells[order].joined()), counts[order]
