"""Images, and masks of class ids."""

from __future__ import annotations

import io
import re
import threading
from collections import Counter
from collections.abc import Iterator, Sequence, Set
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np

from leanfeed._columns.base import ColumnType, Recoder
from leanfeed._columns.forms import Batching, Form, Padded
from leanfeed._columns.media.pixels import Pixels, form_of, orientation_of, upright_size
from leanfeed._columns.packing.output import AnyOutput, Output
from leanfeed._columns.packing.remarks import Remark, RemarkKind
from leanfeed._columns.settings import Options
from leanfeed._columns.strings import Encoded
from leanfeed._errors import Error, InputError, printable, quote, require
from leanfeed._files import Folder
from leanfeed._schema import Array, DType, Field, Ragged, Shape
from leanfeed._schema.cells import Cells
from leanfeed._schema.raw import BadRow, Values
from leanfeed._store import Part
from leanfeed._system import MB, Room

if TYPE_CHECKING:
    from PIL.Image import Image as PillowImage

    from leanfeed._columns.packing.conversion import Conversion
    from leanfeed._columns.packing.plans import Target, Terms

_GREY, _COLOUR, _CLEAR, _DEEP, _FLOAT = range(5)
_SORTS = {
    "L": _GREY,
    "RGB": _COLOUR,
    "RGBA": _CLEAR,
    "I;16": _DEEP,
    "F": _FLOAT,
    "P": _GREY,
    "I": _DEEP,
}
_FORMATS = ("JPEG", "PNG", "GIF", "BMP", "TIFF", "WEBP", "PPM", "AVIF")
_MAGIC = re.compile(
    rb"\xff\xd8\xff|\x89PNG|GIF8[79]a|BM.{4}\0{4}|II\*\0|MM\0\*|RIFF.{4}WEBP|.{4}ftypavif",
    re.DOTALL,
)
_MASK_NAME = re.compile(
    r"(?i)(^|[_. ])(masks?|seg(mentation)?s?|segmap|annotations?|label(_?map)?s?)($|[_. ])"
)
_PILLOW_BYTES = 10 * MB
_PIXEL_BYTES = 8  # Pillow's four, and a decoder's own copy
_CHANGED = RemarkKind("{count} images of {column} {about} when they are decoded.")
_TURNED = RemarkKind(
    "{count} images of {column} lie on their side or mirrored, as their EXIF data says. "
    "Pass exif=True to turn them upright, or exif=False to leave them so.",
    adds_up=True,
)
_PALETTES = RemarkKind(
    "The images of {column} have palettes, and are decoded to their colours. If they are masks, "
    'pass types={{{column}: "mask"}} to keep their class ids.',
    needs_all=True,
)
_TAKEN_FOR_MASKS = RemarkKind(
    "Took the images of {column} for masks, whose class ids are kept. Say so with "
    'types={{{column}: "mask"}}, or pass "image" if they are pictures.'
)


@dataclass(frozen=True, kw_only=True)
class Image(Encoded):
    """`mode` and `size` (height, width) are what to decode to. Unless given, the images decide."""

    name = "image"
    is_padded = True

    mode: str | None = None
    size: tuple[int, ...] | None = None
    exif: bool | None = None

    @classmethod
    def claims(cls, sample: Sequence[Values]) -> bool:
        heads = [cell[:16].tobytes() for cell in _first_cells(sample)]
        found = sum(_MAGIC.match(head) is not None for head in heads)
        return found > 0 and 2 * found >= len(heads)

    def writer(self, targets: Sequence[Target[Self]], terms: Terms, room: Room) -> AnyOutput:
        return _Files(targets, terms, room)

    def widened(self, other: Field) -> Field:
        both = self.stored.options, other.options
        options = {key: it for key, it in both[0].items() if both[1].get(key) == it}
        options.setdefault("mode", self.mode_for({_SORTS[it["mode"]] for it in both}))
        if all("largest" in it for it in both):
            options["largest"] = list(map(max, *(it["largest"] for it in both)))
        return replace(self.stored, options=options)

    def unite(self, other: ColumnType, name: str) -> tuple[ColumnType, Recoder | None]:
        kind, _ = super().unite(other, name)
        if isinstance(other, Image):
            largest = self.widened(other.stored).options.get("largest")
            kind = replace(kind, field=_with_largest(kind.stored, largest))
        return kind, None

    @classmethod
    def mode_for(cls, sorts: Set[int]) -> str:
        """What holds images of all these sorts."""
        if sorts <= {_GREY, _DEEP, _FLOAT}:
            return "F" if _FLOAT in sorts else "I;16" if _DEEP in sorts else "L"
        return "RGBA" if sorts == {_CLEAR} else "RGB"

    @classmethod
    def batch_form(cls, field: Field) -> tuple[DType, Shape]:
        return form_of(field)

    def decoder(self, name: str, options: Batching) -> Form:
        return Pixels(name, self.stored, options)

    def encode_row(self, row: Array, mask: Array | None) -> bytes:
        if mask is not None:
            row = row[mask.any(axis=1)][:, mask.any(axis=0)]
        file = io.BytesIO()
        image = require("PIL.Image", "images").fromarray(
            row[..., 0] if row.shape[2:] == (1,) else row
        )
        if row.itemsize > 2:
            image.save(file, "TIFF")
        else:
            image.save(file, "PNG", compress_level=1)
        return file.getvalue()

    def after_a_map(self) -> Field:
        return _with_largest(self.stored, None)

    def fill(self, padding: Padded) -> float:
        return (padding.pad_id or 0) if padding.is_own else 0


@dataclass(frozen=True, kw_only=True)
class Mask(Image):
    """Class ids, as (height, width). One that wasn't asked for keeps an image's last axis."""

    name = "mask"

    flat: bool = True

    @classmethod
    def claims(cls, sample: Sequence[Values]) -> bool:
        return False

    @classmethod
    def mode_for(cls, sorts: Set[int]) -> str:
        return "P" if sorts <= {_GREY} else "I"

    @staticmethod
    def may_be(name: str, sample: Sequence[Values]) -> bool:
        """Whether a column is named as masks are, and holds PNGs of one channel."""
        heads = [cell[:26].tobytes() for cell in _first_cells(sample)]
        are_plain = all(it.startswith(b"\x89PNG") and it[25:] in (b"\0", b"\3") for it in heads)
        return are_plain and _MASK_NAME.search(name) is not None


def _first_cells(sample: Sequence[Values]) -> Iterator[Array]:
    for cells in (piece[piece.lengths > 0][:50] for piece in sample if isinstance(piece, Cells)):
        yield from (
            cells.text[start:end] for start, end in zip(cells.starts, cells.ends, strict=True)
        )


def _with_largest(field: Field, largest: list[int] | None) -> Field:
    options = {key: it for key, it in field.options.items() if key != "largest"}
    return replace(field, options=options | ({"largest": largest} if largest else {}))


class _Facts(NamedTuple):
    height: int
    width: int
    sort: int
    is_turned: int
    has_palette: int
    is_cut: int  # from 16 bits a colour, which Pillow doesn't keep


@dataclass(frozen=True)
class _Inspected:
    cells: Cells
    facts: Array  # a line of `_Facts` for each image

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
        self._totals = np.zeros(len(_Facts._fields), np.int64)
        self._largest = [0, 0, 0]  # height, width and pixels
        self._is_mask = isinstance(self.type, Mask)

    def meet(self, outputs: Sequence[AnyOutput]) -> None:
        self._is_alone = sum(isinstance(it, _Files) for it in outputs) == 1

    def convert(self, rows: Conversion) -> _Inspected:
        cells = self.type.files(rows, self.target)
        batch = rows.batch
        facts = np.zeros((batch.rows, len(_Facts._fields)), np.int64)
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
            if self._is_mask and facts[row, 2] not in (_GREY, _DEEP):
                problem = "a mask must hold class ids, and this one has colours or fractions"
                remedy = "Save it in grey or with a palette."
                rows.bad.setdefault(row, BadRow(place, problem, remedy, self.target.name))
        return _Inspected(cells, facts)

    def commit(self, values: _Inspected) -> Ragged:
        sizes = values.facts[:, :2]
        self._size = self._size or sizes[0].tolist()
        self._other_sizes += int((sizes != self._size).any(axis=1).sum())
        self.present += len(sizes)
        self._sorts.update(values.facts[:, 2].tolist())
        self._totals += values.facts.sum(axis=0)
        found = [*sizes.max(axis=0).tolist(), int(sizes.prod(axis=1).max())]
        self._largest = list(map(max, self._largest, found))
        return Ragged(*values.cells.joined())

    def finish(self, folder: Folder, parts: list[Part]) -> list[Part]:
        if self.terms.like:
            self._check_ids_fit()
            known = self.field.options.get("largest")
            if not self.terms.appending:
                self.field = _with_largest(self.field, self._largest)
            elif known:
                self.field = _with_largest(self.field, list(map(max, known, self._largest)))
            return parts
        options: Options = {"mode": self.type.mode or self.type.mode_for(self._sorts.keys())}
        if self.type.size:
            options |= {"size": list(self.type.size), "resized": True}
        elif self._size and not self._other_sizes:
            options["size"] = self._size
        if self.type.exif is not None:
            options["exif"] = self.type.exif
        if isinstance(self.type, Mask):
            options["flat"] = self.type.flat
        self.field = _with_largest(replace(self.field, options=options), self._largest)
        return parts

    def remarks(self) -> Iterator[Remark]:
        options = self.field.options
        totals = _Facts(*self._totals.tolist())
        is_told = self.type.mode and not self.terms.like
        changes = {}
        if "size" in options and not options.get("resized"):
            changes["have another size than the store's, and are resized"] = self._other_sizes
        if options["mode"] != "RGBA" and not is_told:
            changes["are partly transparent, which is lost"] = self._sorts[_CLEAR]
        if options["mode"] in ("L", "I;16", "F") and not is_told:
            changes["have colours, which are lost"] = self._sorts[_COLOUR]
        if options["mode"] == "I;16":
            changes["have 8 bits, and are scaled to 16"] = self._sorts[_GREY]
        deep = self._sorts[_DEEP] if options["mode"] in ("L", "RGB", "RGBA") else 0
        changes["have 16 bits a channel, and are scaled to 8"] = deep + totals.is_cut
        if options["mode"] != "F":
            changes["have 32 bits, and are cut to the range of the others"] = self._sorts[_FLOAT]
        for change, count in changes.items():
            yield Remark(_CHANGED, self.name, count, about=change)
        if self.type.exif is None:
            yield Remark(_TURNED, self.name, totals.is_turned)
        if self.terms.like:
            return
        if options.get("flat") is False:
            yield Remark(_TAKEN_FOR_MASKS, self.name)
        elif not (self._is_mask or self._is_alone) and totals.has_palette == self.present:
            yield Remark(_PALETTES, self.name, self.present)

    def _check_ids_fit(self) -> None:
        if self.field.options["mode"] == "P" and self._sorts[_DEEP]:
            raise InputError(
                f"Masks of {quote(self.name)} have 16 bits, but those of the other store have 8.\n"
                "Pack them all together."
            )

    def _inspect(self, content: Array, where: str) -> _Facts:
        with self._pillow.open(io.BytesIO(content.data), formats=self._formats) as image:
            height, width = upright_size(image) if self.type.exif else image.size[::-1]
            facts = _Facts(
                height,
                width,
                self._sort_of(image),
                is_turned=image.format != "TIFF" and orientation_of(image) > 1,
                has_palette=image.mode == "P",
                is_cut=image.mode[0] not in "IF"
                and any(";16" in str(arguments) for *_, arguments in image.tile),
            )
            size = _PIXEL_BYTES * width * height
            if not image.info.get("progressive"):
                image.draft(None, (1, 1))  # a JPEG is still read to its end, at an eighth the size
                size = _PIXEL_BYTES * image.width * image.height
            self.room.require(f"{where}: this image of {width:,} by {height:,}", size)
            with self._large if size > 2 * self.room.block else nullcontext():
                image.load()
                image.close()
        return facts

    def _sort_of(self, image: PillowImage) -> int:
        if image.mode.startswith("I;16") or (image.mode == "I" and self._is_mask):
            return _DEEP
        if image.mode in ("I", "F"):
            return _DEEP if image.format == "PPM" and image.mode == "I" else _FLOAT
        if image.mode in ("1", "L") or (image.mode == "P" and self._is_mask):
            return _GREY
        return _CLEAR if image.mode in ("RGBA", "LA", "PA") else _COLOUR
