"""Counts words exactly, however many there are, and looks them up once they have ids."""

from collections.abc import Mapping

import numpy as np

from leanfeed._columns.packing.frequent import Spool, kept_of
from leanfeed._errors import quote
from leanfeed._kernels.codebook import Codebook
from leanfeed._schema import Array, Ragged, Strings
from leanfeed._schema.cells import Cells
from leanfeed._schema.vocabulary import COUNTED_MARKS, MARKS
from leanfeed._system import Room

LATE = -1
"""The code of a word that came after the table was full."""

_WORD_BYTES = 40  # in a Codebook, besides its text
_STEP = 1 << 14  # words; between steps, the table is held against the budget


class Lexicon:
    """Words with their final ids."""

    def __init__(self, words: Strings, marks: Mapping[str, int | None], room: Room, name: str):
        self.words = words
        self.marks = dict(marks)
        ragged = words.ragged
        what = f"The vocabulary of {quote(name)}, with {len(words):,} words,"
        size = 3 * ragged.values.nbytes + 2 * _WORD_BYTES * len(words)
        room.take(f"vocabulary of {name}", what, size, "Keep fewer with vocabulary=")
        ordinary = np.setdiff1d(np.arange(len(words)), [n for n in marks.values() if n is not None])
        self._book = Codebook()
        codes = Cells.between(ragged.values, ragged.offsets)[ordinary].codes(self._book)
        self._ids = np.empty(len(self._book) + 2, np.int32)
        self._ids[codes] = ordinary
        self._ids[[0, -1]] = marks["unknown"] or 0

    def look_up(self, words: Cells) -> Array:
        return self._ids[words.codes(self._book, add=False)]


class Tally:
    """Gives words codes as they come, and chooses the commonest at the end.

    Its table grows while the budget allows. After that it counts the words that it has, and the
    others wait on disk. Either way the choice is the same.
    """

    def __init__(self, name: str, size: int | None, room: Room) -> None:
        self._name = name
        self._room = room
        self._holder = f"words of {name}"
        self._most = None if size is None else size - len(MARKS)
        self._book = Codebook()
        self._late: Spool | None = None
        self._chosen: tuple[Lexicon, Array] | None = None

    def add(self, words: Cells) -> Array:
        """Count words, and return their codes."""
        steps = [self._add(words[at : at + _STEP]) for at in range(0, len(words), _STEP)]
        return steps[0] if len(steps) == 1 else np.concatenate([np.empty(0, np.int32), *steps])

    def choose(self) -> tuple[Lexicon, Array]:
        """The vocabulary, and the id of each code."""
        if self._chosen is None:
            seen = Cells.between(self._book.text, self._book.offsets)
            kept, counts = kept_of(seen, self._book.counts, self._most, 1)
            if self._late is not None:
                least = int(counts[-1]) if len(kept) == self._most else 1
                late, more = self._late.frequent(self._most, least, self._room, self._name)
                what = f"Sorting the words of {quote(self._name)}"
                size = 3 * (kept.text.nbytes + late.text.nbytes) + 64 * (len(kept) + len(late))
                self._room.require(what, size, "Keep fewer with vocabulary=")
                both = _joined(kept, late)
                kept, _ = kept_of(
                    Cells.between(both.values, both.offsets), np.append(counts, more), self._most, 1
                )
            words = Strings.of(_joined(Cells.of([*MARKS.values()]), kept))
            self._room.taken[self._holder] = self._book.nbytes
            lexicon = Lexicon(words, COUNTED_MARKS, self._room, self._name)
            self._chosen = lexicon, np.append(np.int32(0), lexicon.look_up(seen))
            self._book = Codebook()
            self._room.taken[self._holder] = self._chosen[1].nbytes
        return self._chosen

    def close(self) -> None:
        if self._late is not None:
            self._late.close()

    def _add(self, words: Cells) -> Array:
        if self._late is None:
            # The table may double, and choosing from it takes as much again.
            worst = self._book.nbytes + _WORD_BYTES * len(words) + int(words.lengths.sum())
            if 3 * worst < self._room.spare:
                codes = words.codes(self._book)
                self._room.taken[self._holder] = 2 * self._book.nbytes
                return codes
            self._late = Spool()
        codes = words.codes(self._book, add=False)
        words[codes != LATE].codes(self._book)
        self._late.write(words[codes == LATE])
        return codes


def _joined(first: Cells, second: Cells) -> Ragged:
    text = np.concatenate([first.text, second.text])
    return Ragged.from_lengths(text, np.append(first.lengths, second.lengths))
