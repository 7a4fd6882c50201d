"""Encoded images. Each is decoded once, so that a broken one is named before training starts."""

import io
import re
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from leanfeed._errors import Error, printable, quote, require
from leanfeed._files import Folder
from leanfeed._packing.blueprint import Blueprint, Target
from leanfeed._packing.writing.output import Output, Statistics
from leanfeed._packing.writing.values import Conversion
from leanfeed._schema import Array, Column, Field, Ragged
from leanfeed._schema.cells import Cells
from leanfeed._schema.raw import BadRow, Values
from leanfeed._store import Part
from leanfeed._system import MB, Room

_GREY, _COLOUR, _CLEAR, _DEEP = range(4)
_FORMATS = ("JPEG", "PNG", "GIF", "BMP", "TIFF", "WEBP", "PPM", "AVIF")
_MAGIC = re.compile(
    rb"\xff\xd8\xff|\x89PNG|GIF8[79]a|BM.{4}\0{4}|II\*\0|MM\0\*|RIFF.{4}WEBP|.{4}ftypavif",
    re.DOTALL,
)
_PILLOW_BYTES = 10 * MB
_PIXEL_BYTES = 8  # Pillow's four, and a decoder's own copy


def are_images(pieces: list[Values]) -> bool:
    """Whether a sample's binary cells are mostly images."""
    cells = [piece[piece.lengths > 0][:50] for piece in pieces if isinstance(piece, Cells)]
    heads = [it.text[start : start + 16].tobytes() for it in cells for start in it.starts]
    found = sum(_MAGIC.match(head) is not None for head in heads)
    return found > 0 and 2 * found >= len(heads)


@dataclass(frozen=True)
class _Inspected:
    cells: Cells
    facts: Array  # each image's height, width and sort of pixels

    def __getitem__(self, rows: Array) -> "_Inspected":
        return _Inspected(self.cells[rows], self.facts[rows])


class Images(Output):
    """`settings` may hold the `size` and the `mode` to decode to; else the images decide."""

    def __init__(self, targets: list[Target], plan: Blueprint, room: Room) -> None:
        super().__init__(targets, plan, room)
        room.take("Pillow", "Reading images", _PILLOW_BYTES)
        self._pillow = require("PIL.Image", "images")
        self._pillow.init()
        self._formats = [name for name in _FORMATS if name in self._pillow.OPEN]
        self._large = threading.Lock()
        self.field = plan.like.fields[self.name] if plan.like else Field.of_bytes("image")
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
        self._sorts.update(values.facts[:, 2].tolist())
        return Ragged(*values.cells.joined())

    def finish(self, folder: Folder, parts: list[Part]) -> list[Part]:
        if not self.plan.like:
            sorts = self._sorts.keys()
            settings = self.target.settings
            mode = "L" if sorts <= {_GREY, _DEEP} else "RGBA" if sorts == {_CLEAR} else "RGB"
            size = settings.get("size") or (None if self._other_sizes else self._size)
            options: dict[str, Any] = {"mode": settings.get("mode") or mode}
            options |= {"size": list(size)} if size else {}
            options |= {"resized": True} if settings.get("size") else {}
            self.field = replace(self.field, options=options)
        return parts

    def columns(self) -> list[Column]:
        return [self.describe(self.target, "bytes")]

    def statistics(self) -> Statistics:
        return {self.target.name: {"count": self._sorts.total(), "missing": 0}}

    def reports(self) -> Iterator[str]:
        options = self.field.options
        sorts = self._sorts
        is_told = bool(self.target.settings.get("mode"))
        is_resized = "size" in options and not options.get("resized")
        changes = {
            "have another size than the store's, and are resized": self._other_sizes * is_resized,
            "are partly transparent, which is lost": (
                sorts[_CLEAR] * (options["mode"] != "RGBA" and not is_told)
            ),
            "have colours, which are lost": sorts[_COLOUR]
            * (options["mode"] == "L" and not is_told),
            "have more than 8 bits a channel, and are cut to 8": sorts[_DEEP],
        }
        for change, count in changes.items():
            if count:
                yield f"{count:,} images of {quote(self.name)} {change} when they are decoded."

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


def _sort_of(image: Any) -> int:
    if image.mode[0] in "IF":
        return _DEEP
    if image.mode in ("1", "L"):
        return _GREY
    return _CLEAR if image.mode in ("RGBA", "LA", "PA") else _COLOUR
