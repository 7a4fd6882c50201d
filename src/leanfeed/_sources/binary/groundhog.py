"""GroundHog's files: sentences as ids in HDF5, and vocabularies as Python 2 pickles."""

import io
import pickle
from collections.abc import Iterator

import numpy as np

from leanfeed._errors import InputError, printable, quote
from leanfeed._schema import Array
from leanfeed._schema.cells import offsets_of
from leanfeed._schema.raw import Lists, RawBatch
from leanfeed._sources.frames.arrays import Sliceable
from leanfeed._system import Room

MARKS = {"pad": 0, "unknown": 1, "start": 0, "end": 0}

_WRAP = 1 << 32  # where the stored positions overflow


def is_groundhog(arrays: dict[str, Sliceable]) -> bool:
    """Whether these are the datasets of one of GroundHog's HDF5 files."""
    if arrays.keys() != {"indices", "phrases"} or len(arrays["phrases"].shape) != 1:
        return False
    members = arrays["indices"].dtype.names or ()
    return {"pos", "length"} <= {*members} and arrays["phrases"].dtype.kind in "iu"


def read_sentences(arrays: dict[str, Sliceable], origin: str, room: Room) -> Iterator[RawBatch]:
    """Each sentence's ids, as the column "text"."""
    indices = arrays["indices"]
    phrases = arrays["phrases"]
    position = 0
    for first in range(0, len(indices), room.rows):
        index = indices[first : first + room.rows]
        lengths = index["length"].astype(np.int64)
        starts = _starts(index["pos"].astype(np.int64), lengths, position)
        if (outside := (starts < 0) | (lengths < 0) | (starts + lengths > len(phrases))).any():
            raise InputError(
                f"{printable(origin)}, row {first + int(outside.argmax()) + 1:,}: the sentence "
                f"lies outside the file's {len(phrases):,} tokens.\nCopy or write the file again."
            )
        position = int(starts[-1] + lengths[-1])
        offsets = offsets_of(lengths)
        row = 0
        while row < len(lengths):
            stop = max(int(offsets.searchsorted(offsets[row] + room.block // 8)) - 1, row + 1)
            what = f"{printable(origin)}, row {first + row + 1:,}: this sentence"
            room.require(what, 24 * int(lengths[row]) - 3 * room.block)
            ids = _gathered(phrases, starts[row:stop], lengths[row:stop])
            lists = Lists(ids, offsets[row : stop + 1] - offsets[row])
            yield RawBatch(stop - row, origin, first + row, {"text": lists})
            row = stop


def _starts(stored: Array, lengths: Array, position: int) -> Array:
    """Where sentences start. If each follows the last, that holds past the overflow too."""
    following: Array = position + offsets_of(lengths)[:-1]
    return np.where(following % _WRAP == stored, following, stored)


def _gathered(phrases: Sliceable, starts: Array, lengths: Array) -> Array:
    """The sentences end to end, with one read for each run of them that lies together."""
    ends = starts + lengths
    breaks = np.flatnonzero(starts[1:] != ends[:-1])
    runs = zip(starts[np.append(0, breaks + 1)], ends[np.append(breaks, -1)], strict=True)
    return np.concatenate([phrases[start:end] for start, end in runs])


def read_vocabulary(content: bytes, origin: str) -> list[str]:
    """The words by id, from a pickled dict of words to ids or of ids to words."""
    try:
        pairs = list(_PlainData(io.BytesIO(content), encoding="bytes").load().items())
        pairs = [pair if isinstance(pair[0], int) else pair[::-1] for pair in pairs]
        size = max(number for number, _ in pairs) + 1
        if size > 2 * len(pairs) + 1000 or min(number for number, _ in pairs) < 0:
            raise ValueError("its ids don't count up from 0")
        words = ["</s>", "UNK", *[""] * (size - 2)]
        for number, word in pairs:
            if number > 1:
                raw = word if isinstance(word, bytes) else word.encode("utf-8", "backslashreplace")
                words[number] = raw.decode("utf-8", "backslashreplace")
    except Exception as error:  # a damaged pickle raises nearly anything
        raise InputError(
            f"{printable(origin)} is not a pickled dict of words and ids: {printable(error)}.\n"
            "Pass one of GroundHog's vocabulary files, or a list of words."
        ) from None
    return words


class _PlainData(pickle._Unpickler):
    """Builds containers, strings and numbers, and imports nothing.

    Unlike the C unpickler, this one takes no memory on the mere word of an index in the file.
    """

    def find_class(self, module: str, name: str) -> object:
        if (module, name) == ("collections", "OrderedDict"):
            return lambda pairs=(): dict(pairs)
        if (module, name) == ("_codecs", "encode"):  # how Python 3 writes bytes for Python 2
            return lambda text, _: str.encode(text, "latin-1")
        raise ValueError(f"it asks to run {quote(f'{module}.{name}')}, and nothing is ever run")
