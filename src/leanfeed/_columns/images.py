"""Images: stored as they were encoded, and decoded for each batch."""

from __future__ import annotations

import io
import re
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self, TypeVar

import numpy as np

from leanfeed._columns.forms import Batching, Counts, Form, Padded, Unreadable
from leanfeed._columns.packing.output import AnyOutput, Output
from leanfeed._columns.packing.remarks import Remark, RemarkKind
from leanfeed._columns.settings import Options
from leanfeed._columns.strings import Encoded
from leanfeed._errors import Error, printable, require
from leanfeed._files import Folder
from leanfeed._order import Ints
from leanfeed._schema import Array, Batch, DType, Field, Ragged, Shape
from leanfeed._schema.cells import Cells
from leanfeed._schema.raw import BadRow, Values
from leanfeed._store import Part
from leanfeed._system import MB, Room

if TYPE_CHECKING:
    from PIL.Image import Image as PillowImage

    from leanfeed._columns.packing.conversion import Conversion
    from leanfeed._columns.packing.plans import Target, Terms

T = TypeVar("T")

_CHANNELS = {"L": 1, "RGB": 3, "RGBA": 4}
_GREY, _COLOUR, _CLEAR, _DEEP = range(4)
_FORMATS = ("JPEG", "PNG", "GIF", "BMP", "TIFF", "WEBP", "PPM", "AVIF")
_MAGIC = re.compile(
    rb"\xff\xd8\xff|\x89PNG|GIF8[79]a|BM.{4}\0{4}|II\*\0|MM\0\*|RIFF.{4}WEBP|.{4}ftypavif",
    re.DOTALL,
)
_PILLOW_BYTES = 10 * MB
_PIXEL_BYTES = 8  # Pillow's four, and a decoder's own copy
_CHANGED = RemarkKind("{count} images of {column} {about} when they are decoded.")


@dataclass(frozen=True, kw_only=True)
class Image(Encoded):
    """`mode` and `size` (height, width) are what to decode to. Unless given, the images decide."""

    name = "image"
    is_padded = True

    mode: str | None = None
    size: tuple[int, ...] | None = None

    @classmethod
    def claims(cls, sample: Sequence[Values]) -> bool:
        cells = [piece[piece.lengths > 0][:50] for piece in sample if isinstance(piece, Cells)]
        heads = [it.text[start : start + 16].tobytes() for it in cells for start in it.starts]
        found = sum(_MAGIC.match(head) is not None for head in heads)
        return found > 0 and 2 * found >= len(heads)

    def writer(self, targets: Sequence[Target[Self]], terms: Terms, room: Room) -> AnyOutput:
        return _Files(targets, terms, room)

    def widened(self, other: Field) -> Field:
        options = self.stored.options
        agreed = {key: it for key, it in options.items() if other.options.get(key) == it}
        return replace(self.stored, options={"mode": "RGB", **agreed})

    @classmethod
    def batch_form(cls, field: Field) -> tuple[DType, Shape]:
        channels = _CHANNELS[field.options.get("mode", "RGB")]
        return field.dtype, (*(field.options.get("size") or (None, None)), channels)

    def decoder(self, name: str, options: Batching) -> Form:
        return _Pixels(name, self.stored, options)

    def encode_row(self, row: Array, mask: Array | None) -> bytes:
        if mask is not None:
            row = row[mask.any(axis=1)][:, mask.any(axis=0)]
        file = io.BytesIO()
        pixels = row[..., 0] if row.shape[-1] == 1 else row
        require("PIL.Image", "images").fromarray(pixels).save(file, "PNG", compress_level=1)
        return file.getvalue()

    def fill(self, padding: Padded) -> float:
        return 0


class _Pixels(Form):
    """Decoded, as uint8 (rows, height, width, channels). Without a `size`, padded with a mask."""

    import_bytes = 12 * MB
    threaded = True

    def __init__(self, name: str, field: Field, options: Batching) -> None:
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

    def cost(self, rows: Counts, items: Counts, longest: Counts) -> Counts:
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
        def decode(image: PillowImage) -> Array:
            image = image if image.mode == self._mode else image.convert(self._mode)
            if self._size and tuple(self._size) != image.size[::-1]:
                image = image.resize(tuple(self._size[::-1]), self._pillow.Resampling.BILINEAR)
            return np.asarray(image)

        return self._attempt(rows, place, decode)

    def _attempt(self, rows: Ragged, place: int, action: Callable[[PillowImage], T]) -> T:
        try:
            with self._pillow.open(io.BytesIO(rows[place : place + 1].flat.data)) as image:
                return action(image)
        except (OSError, ValueError, SyntaxError, self._pillow.DecompressionBombError) as error:
            raise Unreadable(place, f"it is not a readable image ({error})") from error


@dataclass(frozen=True)
class _Inspected:
    cells: Cells
    facts: Array  # each image's height, width and sort of pixels

    def __getitem__(self, rows: Array) -> _Inspected:
        return _Inspected(self.cells[rows], self.facts[rows])


class _Files(Output[Image, _Inspected]):
    """Each image is decoded once, so that a broken one is named before training starts."""

    def start(self) -> None:
        self.room.take("Pillow", "Reading images", _PILLOW_BYTES)
        self._pillow = require("PIL.Image", "images")
        self._pillow.init()
        self._formats = [name for name in _FORMATS if name in self._pillow.OPEN]
        self._large = threading.Lock()
        self.field = self.type.field or Field.of_bytes(self.type.name)
        self._sorts: Counter[int] = Counter()
        self._size = self.field.options.get("size")
        self._other_sizes = 0

    def convert(self, rows: Conversion) -> _Inspected:
        cells = rows.column(self.target)
        batch = rows.batch
        cells = Cells.of([None] * batch.rows) if cells is None else cells
        if not isinstance(cells, Cells):
            raise rows.mismatch(self.target, cells)
        facts = np.zeros((batch.rows, 3), np.int64)
        for row, (start, end) in enumerate(zip(cells.starts, cells.ends, strict=True)):
            place = batch.place(row)
            try:
                facts[row] = self._inspect(cells.text[start:end], batch.where(place))
            except Error:
                raise
            except Exception as error:  # each of Pillow's decoders has errors of its own
                is_unknown = isinstance(error, self._pillow.UnidentifiedImageError)
                reason = "its format is unknown" if is_unknown else printable(error)
                problem = f"not a readable image ({reason if end > start else 'it is empty'})"
                rows.bad.setdefault(row, BadRow(place, problem, "Mend it.", self.target.name))
        return _Inspected(cells, facts)

    def commit(self, values: _Inspected) -> Ragged:
        sizes = values.facts[:, :2]
        self._size = self._size or sizes[0].tolist()
        self._other_sizes += int((sizes != self._size).any(axis=1).sum())
        self.present += len(sizes)
        self._sorts.update(values.facts[:, 2].tolist())
        return Ragged(*values.cells.joined())

    def finish(self, folder: Folder, parts: list[Part]) -> list[Part]:
        if self.terms.like:
            return parts
        sorts = self._sorts.keys()
        mode = "L" if sorts <= {_GREY, _DEEP} else "RGBA" if sorts == {_CLEAR} else "RGB"
        options: Options = {"mode": self.type.mode or mode}
        if self.type.size:
            options |= {"size": list(self.type.size), "resized": True}
        elif self._size and not self._other_sizes:
            options["size"] = self._size
        self.field = replace(self.field, options=options)
        return parts

    def remarks(self) -> Iterator[Remark]:
        options = self.field.options
        is_told = self.type.mode and not self.terms.like
        changes = {}
        if "size" in options and not options.get("resized"):
            changes["have another size than the store's, and are resized"] = self._other_sizes
        if options["mode"] != "RGBA" and not is_told:
            changes["are partly transparent, which is lost"] = self._sorts[_CLEAR]
        if options["mode"] == "L" and not is_told:
            changes["have colours, which are lost"] = self._sorts[_COLOUR]
        changes["have more than 8 bits a channel, and are cut to 8"] = self._sorts[_DEEP]
        for change, count in changes.items():
            yield Remark(_CHANGED, self.name, count, about=change)

    def _inspect(self, content: Array, where: str) -> tuple[int, int, int]:
        with self._pillow.open(io.BytesIO(content.data), formats=self._formats) as image:
            width, height = image.size
            sort = _sort_of(image)
            size = _PIXEL_BYTES * width * height
            if not image.info.get("progressive"):
                image.draft(None, (1, 1))  # a JPEG is still read to its end, at an eighth the size
                size = _PIXEL_BYTES * image.width * image.height
            self.room.require(f"{where}: this image of {width:,} by {height:,}", size)
            with self._large if size > 2 * self.room.block else nullcontext():
                image.load()
                image.close()
        return height, width, sort


def _sort_of(image: PillowImage) -> int:
    if image.mode[0] in "IF":
        return _DEEP
    if image.mode in ("1", "L"):
        return _GREY
    return _CLEAR if image.mode in ("RGBA", "LA", "PA") else _COLOUR
