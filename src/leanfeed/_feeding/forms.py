"""The form that each kind of ragged field takes in a batch, and what making it costs."""

import io
from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from leanfeed._errors import InputError, require
from leanfeed._feeding.options import FeedOptions, Padding
from leanfeed._kernels.padding import Padder
from leanfeed._order import Ints
from leanfeed._schema import Array, Batch, Field, Ragged
from leanfeed._system import MB

COMPANIONS = ("", "_mask", "_segments", "_positions")
"""The endings of the names that one padded field takes in a batch."""

_TOKEN = np.dtype(np.int64)  # what every framework's embeddings and losses take
_CHANNELS = {"L": 1, "RGB": 3, "RGBA": 4}


class Unreadable(Exception):
    """A row of a batch can't be decoded. Its arguments are its place and the reason."""


class Form(ABC):
    import_bytes = 0
    threaded = False

    def __init__(self, name: str, field: Field, options: FeedOptions) -> None:
        self.name = name
        self.field = field
        self.options = options

    @abstractmethod
    def make(self, rows: Ragged, packed: Ints | None) -> Batch:
        """The batch's entries for these rows. They share no memory with `rows`."""

    @abstractmethod
    def cost(self, rows: Any, items: Any, longest: Any) -> Any:
        """The bytes that `make` takes for so many rows and items: numbers, or arrays of them."""

    def exact_cost(self, rows: Ragged) -> tuple[int, int] | None:
        """Where lengths don't tell the cost: the rest of it, and the place of the dearest row."""
        return None


class Sequences(Form):
    """Padded to one width, beside a mask."""

    def __init__(self, name: str, field: Field, options: FeedOptions) -> None:
        super().__init__(name, field, options)
        self.padding = options.padding
        self.dtype = batch_form(field)[0]
        start, end = self._mark("start"), self._mark("end")
        fill = np.full(field.item_shape, fill_of(field, self.padding), self.dtype)
        self._padder = Padder(fill, start, end, self.padding.max_length or 2**62)
        self._names = [name + suffix for suffix in COMPANIONS]
        one_width = not isinstance(self.padding.pad_to, int) and len(self.padding.pad_to) == 1
        self._spare = 0 if one_width else self.padding.spare
        self.marks = (start is not None) + (end is not None)

    def cells(self, lengths: Any) -> Any:
        """The cells that sequences take, with their marks and after any cut."""
        cells = lengths + self.marks if self.marks else lengths
        return np.minimum(cells, self.padding.max_length) if self.padding.max_length else cells

    def rounded(self, cells: Any) -> Any:
        """The width of a batch whose longest sequence takes `cells`."""
        pad_to = self.padding.pad_to
        if isinstance(pad_to, int):
            return -(-cells // pad_to) * pad_to
        return np.asarray(pad_to)[np.searchsorted(pad_to, cells).clip(max=len(pad_to) - 1)]

    def make(self, rows: Ragged, packed: Ints | None) -> Batch:
        width = self.padding.pack_length
        if width is None:
            width = self._padder.widest(rows.offsets)
            width = (width if self.padding.pad_to == 1 else int(self.rounded(width))) + self._spare
        arrays = self._padder.pad(rows.values, rows.offsets, width, packed)
        return dict(zip(self._names, arrays, strict=False))

    def cost(self, rows: Any, items: Any, longest: Any) -> Any:
        item = self.field.item_bytes // self.field.dtype.itemsize * self.dtype.itemsize
        cells = rows * self.rounded(self.cells(longest))
        if length := self.padding.pack_length:
            packed_rows = self.options.batch_size or (self.options.tokens or 0) // length
            return np.minimum(rows, packed_rows) * length * (item + 9)
        cells = np.minimum(cells, self.options.tokens) if self.options.tokens else cells
        return cells * (item + 1)

    def _mark(self, which: str) -> int | None:
        asked = self.padding.add_start if which == "start" else self.padding.add_end
        if asked is False or self.dtype.kind not in "iu" or self.field.item_shape:
            return None
        mark = self.field.options.get(which) if asked is True else asked
        if mark is None:
            raise InputError(
                f"add_{which}=True needs a vocabulary with that mark, and {self.name!r} has none.\n"
                f"Pass the id to use, as in add_{which}=1."
            )
        return int(_representable(f"add_{which}", mark, self.dtype))


class Objects(Form):
    """An array of `str` or `bytes`."""

    def make(self, rows: Ragged, packed: Ints | None) -> Batch:
        out = np.empty(len(rows), object)
        try:
            out[:] = rows.to_strings() if self.field.kind == "text" else rows.to_bytes()
        except UnicodeDecodeError as error:
            place = rows.to_bytes().index(error.object)
            raise Unreadable(place, "it is not UTF-8, so the store is damaged") from None
        return {self.name: out}

    def cost(self, rows: Any, items: Any, longest: Any) -> Any:
        # One emoji makes a string take four bytes a character.
        return rows * 150 + items * (4 if self.field.kind == "text" else 1)


class Sparse(Form):
    """A dense matrix, or SciPy's CSR array on request."""

    def __init__(self, name: str, field: Field, options: FeedOptions) -> None:
        super().__init__(name, field, options)
        self._scipy = require("scipy.sparse", "sparse") if options.sparse else None
        self.import_bytes = 24 * MB * options.sparse

    def make(self, rows: Ragged, packed: Ints | None) -> Batch:
        indices = rows.flat["index"].copy()
        values = rows.flat["value"].copy()
        shape = (len(rows), self.field.options["width"])
        offsets = rows.offsets - rows.offsets[0]
        if len(outside := np.flatnonzero(indices.view(np.uint32) >= shape[1])):
            place = int(np.searchsorted(offsets, outside[0], side="right")) - 1
            raise Unreadable(place, "an index is out of range, so the store is damaged")
        if self._scipy:
            return {self.name: self._scipy.csr_array((values, indices, offsets), shape=shape)}
        out = np.zeros(shape, values.dtype)
        out[np.repeat(np.arange(len(rows)), rows.lengths), indices] = values
        return {self.name: out}

    def cost(self, rows: Any, items: Any, longest: Any) -> Any:
        dense = rows * self.field.options["width"] * self.field.dtype["value"].itemsize
        return items * (self.field.item_bytes + 16) + (0 if self._scipy else dense)


class Images(Form):
    """Decoded, as uint8 (rows, height, width, channels). Without a `size`, padded with a mask."""

    import_bytes = 12 * MB
    threaded = True

    def __init__(self, name: str, field: Field, options: FeedOptions) -> None:
        super().__init__(name, field, options)
        self._pillow = require("PIL.Image", "images")
        self._mode = field.options.get("mode", "RGB")
        self._size = field.options.get("size")

    def make(self, rows: Ragged, packed: Ints | None) -> Batch:
        size = self._size or self._sizes(rows).max(axis=0, initial=0) + self.options.padding.spare
        shape = (len(rows), *size)
        out = np.zeros((*shape, _CHANNELS[self._mode]), np.uint8)
        mask = None if self._size else np.zeros(shape, bool)
        for place in range(len(rows)):
            pixels = self._decode(rows, place)
            height, width = pixels.shape[:2]
            out[place, :height, :width] = pixels.reshape(height, width, -1)
            if mask is not None:
                mask[place, :height, :width] = True
        return {self.name: out} | ({} if mask is None else {f"{self.name}_mask": mask})

    def cost(self, rows: Any, items: Any, longest: Any) -> Any:
        height, width = self._size or (0, 0)
        return rows * height * width * _CHANNELS[self._mode]

    def exact_cost(self, rows: Ragged) -> tuple[int, int]:
        sizes = self._sizes(rows)
        pixels = sizes.prod(axis=1)
        height, width = sizes.max(axis=0)
        batch = 0 if self._size else len(rows) * height * width * (_CHANNELS[self._mode] + 1)
        # Pillow holds four bytes a pixel, and one picture exists in up to four copies.
        return int(batch + 16 * pixels.max() + rows.lengths.max()), int(pixels.argmax())

    def _sizes(self, rows: Ragged) -> Ints:
        sizes = [self._attempt(rows, place, lambda it: it.size[::-1]) for place in range(len(rows))]
        return np.array(sizes, np.int64).reshape(-1, 2)

    def _decode(self, rows: Ragged, place: int) -> Array:
        def decode(image: Any) -> Array:
            image = image if image.mode == self._mode else image.convert(self._mode)
            if self._size and tuple(self._size) != image.size[::-1]:
                image = image.resize(tuple(self._size[::-1]), self._pillow.Resampling.BILINEAR)
            return np.asarray(image)

        return np.asarray(self._attempt(rows, place, decode))

    def _attempt(self, rows: Ragged, place: int, action: Any) -> Any:
        try:
            with self._pillow.open(io.BytesIO(rows[place : place + 1].flat.data)) as image:
                return action(image)
        except (OSError, ValueError, SyntaxError, self._pillow.DecompressionBombError) as error:
            raise Unreadable(place, f"it is not a readable image ({error})") from error


_FORMS: dict[str, type[Form]] = {
    "array": Sequences,
    "tokens": Sequences,
    "text": Objects,
    "bytes": Objects,
    "sparse": Sparse,
    "image": Images,
}


def forms_for(fields: Any, options: FeedOptions) -> dict[str, Form]:
    """The form of each ragged field."""
    return {n: _FORMS[f.kind](n, f, options) for n, f in fields.items() if f.ragged}


def batch_form(field: Field) -> tuple[np.dtype[Any], tuple[int | None, ...]]:
    """A field's type in a batch, and the shape of one row there."""
    match field.kind:
        case "tokens":
            return _TOKEN, field.shape
        case "text" | "bytes":
            return np.dtype(object), ()
        case "sparse":
            return field.dtype["value"], (field.options["width"],)
        case "image":
            channels = _CHANNELS[field.options.get("mode", "RGB")]
            return field.dtype, (*(field.options.get("size") or (None, None)), channels)
    return field.dtype, field.shape


def fill_of(field: Field, padding: Padding) -> Any:
    """What a field is padded with."""
    if padding.pad_id is None or field.kind not in ("array", "tokens") or not field.ragged:
        return field.options.get("pad") or 0
    return _representable("pad_id", padding.pad_id, batch_form(field)[0])


def _representable(option: str, value: float, dtype: np.dtype[Any]) -> float:
    if dtype.kind in "iu" and not (np.iinfo(dtype).min <= value <= np.iinfo(dtype).max):
        raise InputError(f"{option}={value} doesn't fit in a field of {dtype}. Choose another.")
    return value
