"""A list of words a row. Readers give them as JSON, and a text file may spell them in a cell."""

import ast
import json
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain

import numpy as np

from leanfeed._schema import Array
from leanfeed._schema.cells import Cells, offsets_of
from leanfeed._schema.objects import spell
from leanfeed._schema.raw import Lists, Values

WordList = list[str | None]

MARKS = "|;,"

_SAMPLE_BYTES = 1 << 16  # of a column, which become Python objects
_QUOTED = re.compile(r"""'(?:[^'\\\n]|\\.)*'|"(?:[^"\\\n]|\\.)*\"""")


@dataclass(frozen=True)
class WordLists:
    """Row `i` is `words[offsets[i]:offsets[i + 1]]`."""

    words: Cells
    offsets: Array

    @classmethod
    def of(cls, pieces: Iterable[Sequence[WordList]]) -> "WordLists":
        """Only one piece's words are Python objects at a time."""
        texts = []
        sizes = []
        counts = []
        for rows in pieces:
            cells = Cells.of(list(chain.from_iterable(rows)))
            texts.append(cells.text)
            sizes.append(cells.lengths)
            counts.append(np.fromiter(map(len, rows), np.int64, len(rows)))
        words = Cells.between(np.concatenate(texts), offsets_of(np.concatenate(sizes)))
        return cls(words, offsets_of(np.concatenate(counts)))

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @property
    def lengths(self) -> Array:
        return np.diff(self.offsets)

    def __getitem__(self, rows: Array) -> "WordLists":
        """The rows at a mask."""
        return WordLists(self.words[rows.repeat(self.lengths)], offsets_of(self.lengths[rows]))


def from_json(cells: Cells) -> list[object]:
    """Each cell's value, with an empty list for a missing one."""
    values: list[object] = json.loads(b"[%b]" % b",".join(it or b"[]" for it in cells.raw()))
    return values


def are_words(value: object) -> bool:
    return isinstance(value, list) and all(item is None or type(item) is str for item in value)


def sampled(pieces: Sequence[Values]) -> list[WordList] | None:
    """Some of a sample's rows, if they are lists of words. No reader can tell that of []."""
    rows: list[WordList] = []
    for piece in pieces:
        if isinstance(piece, Cells) and piece.holds == "json":
            count = piece.lengths.cumsum().searchsorted(_SAMPLE_BYTES // len(pieces)) + 1
            values = from_json(piece[:count])
            if not all(map(are_words, values)):
                return None
            rows += (as_words(value) or [] for value in values)
        elif piece is not None and (piece.values.size if isinstance(piece, Lists) else len(piece)):
            return None
    return rows or None


def find_separator(texts: Iterable[str]) -> str:
    """The marks that part words in these cells. Where none shows, any of the usual ones may."""
    bare = "".join(text for text in texts if not is_bracketed(text))
    return next((mark for mark in f"{MARKS} " if mark in bare), MARKS)


def as_words(value: object, separator: str = MARKS) -> WordList | None:
    """A list of single values, or text such as a|b, ["a", "b"] or ['a' 'b']. Otherwise None."""
    if isinstance(value, str):
        return _split(value.strip(), separator)
    items = value if isinstance(value, list) else [value]
    if any(isinstance(item, list | dict) for item in items):
        return None
    return [None if item is None or item != item else spell(item) for item in items]


def is_bracketed(text: str) -> bool:
    return text.startswith("[") and text.endswith("]")


def _split(text: str, separator: str) -> WordList | None:
    if is_bracketed(text):
        with suppress(ValueError, RecursionError):
            return as_words(json.loads(text))
        with suppress(ValueError, SyntaxError):
            if not _QUOTED.sub("", text).strip("[], \n"):  # as Python and NumPy print lists
                return [ast.literal_eval(it) for it in _QUOTED.findall(text)]
        text = text[1:-1]
        separator = "," if "," in text else " "
    parts = text.split() if separator == " " else re.split(f"[{re.escape(separator)}]", text)
    return [part.strip() for part in parts if part.strip()]
