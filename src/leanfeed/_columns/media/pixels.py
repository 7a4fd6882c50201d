"""Decoding a batch's images: turned upright, cropped, resized and mirrored."""

from __future__ import annotations

import io
import math
from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, NamedTuple, TypeVar

import numpy as np

from leanfeed._columns.forms import Arrangement, Batching, Counts, Form, Unreadable
from leanfeed._errors import InputError, require
from leanfeed._kernels.keyed import mix
from leanfeed._kernels.resizing import resize
from leanfeed._order import Ints
from leanfeed._schema import Array, Batch, DType, Field, Ragged, Shape
from leanfeed._system import MB

if TYPE_CHECKING:
    from PIL.Image import Image as PillowImage

T = TypeVar("T")

MODES = {
    "L": (np.uint8, 1),
    "RGB": (np.uint8, 3),
    "RGBA": (np.uint8, 4),
    "I;16": (np.uint16, 1),
    "F": (np.float32, 1),
    "P": (np.uint8, 1),
    "I": (np.int32, 1),
}
"""What a field may be decoded to, with its type and channels. The last two are a mask's ids."""

_ORIENTATION = 0x0112
_EXIF_BYTES = 1 << 17  # within which a JPEG has such data, if it does
_ON_ITS_SIDE = (5, 6, 7, 8)
_LEAST_AREA = 0.08
_MOST_STRETCH = math.log(4 / 3)
_CROP_TRIES = 10
_PIXEL_BYTES = 16  # Pillow holds four bytes a pixel, and one picture exists in up to four copies


class Box(NamedTuple):
    """A part of an image, in shares of its width and height, so that its mask has the same."""

    left: float = 0.0
    top: float = 0.0
    right: float = 1.0
    bottom: float = 1.0

    def within(self, width: float, height: float) -> tuple[float, float, float, float]:
        return self.left * width, self.top * height, self.right * width, self.bottom * height


def form_of(field: Field) -> tuple[DType, Shape]:
    dtype, channels = MODES[field.options.get("mode", "RGB")]
    size = field.options.get("size") or (None, None)
    return np.dtype(dtype), (*size,) if field.options.get("flat") else (*size, channels)


def orientation_of(image: PillowImage) -> int:
    """EXIF's number for how a photo must be turned, where 1 is not at all."""
    found = (
        image.getexif().get(_ORIENTATION) if "exif" in image.info or image.format == "TIFF" else 1
    )
    return found if isinstance(found, int) and 1 <= found <= 8 else 1


def upright_size(image: PillowImage) -> tuple[int, int]:
    """The height and the width. Pillow turns a TIFF by itself."""
    is_turned = image.format != "TIFF" and orientation_of(image) in _ON_ITS_SIDE
    return image.size if is_turned else image.size[::-1]


class Pixels(Form):
    """(rows, height, width, channels). Without a size, padded to the largest, with a mask."""

    import_bytes = 12 * MB
    threaded = True
    has_rows = True
    is_picture = True

    def __init__(self, name: str, field: Field, options: Batching) -> None:
        super().__init__(name, field, options)
        self._pillow = require("PIL.Image", "images")
        self._mode = field.options.get("mode", "RGB")
        self._has_ids = self._mode in ("P", "I")
        self._is_upright = bool(field.options.get("exif"))
        self._dtype, shape = form_of(field)
        self._channels = tuple(size or 0 for size in shape[2:])
        self._imaging = imaging = options.imaging
        self._size = imaging.size or tuple(field.options.get("size") or ())
        self._largest = field.options.get("largest")
        if self._largest and not options.by_row:
            self.helper_bytes = _PIXEL_BYTES * self._largest[2]
        self._fill = options.padding.pad_id if options.padding.is_own else 0
        # A size that was set when packing keeps the pixels that Pillow's own resizing gives.
        is_plain = self._mode == "RGB" and (imaging.size or not field.options.get("size"))
        self._jpeg = import_module("simplejpeg") if is_plain and find_spec("simplejpeg") else None
        if imaging.crop and not self._size:
            raise InputError(f'crop="{imaging.crop}" needs image_size, the size of the result.')
        if not (self._size or options.by_row):
            self.remedy = "Pass image_size, since each image is padded to the largest"

    def make(self, rows: Ragged, arrangement: Arrangement) -> Batch:
        if not self._size:
            return self._padded(rows, arrangement)
        out = np.empty((len(rows), *self._size, *self._channels), self._dtype)

        def decode(place: int) -> None:
            out[place] = self._decoded(rows, arrangement, place)

        arrangement.each_row(decode, len(rows))
        return {self.name: out}

    def _padded(self, rows: Ragged, arrangement: Arrangement) -> Batch:
        size = self._sizes(rows).max(axis=0, initial=0) + self.options.padding.spare
        out = np.zeros((len(rows), *size, *self._channels), self._dtype)
        if self._fill:
            out.fill(self._fill)
        mask = np.zeros(out.shape[:3], bool)

        def decode(place: int) -> None:
            pixels = self._decoded(rows, arrangement, place)
            height, width = pixels.shape[:2]
            out[place, :height, :width] = pixels
            mask[place, :height, :width] = True

        arrangement.each_row(decode, len(rows))
        return {self.name: out, f"{self.name}_mask": mask}

    def row(self, rows: Ragged, arrangement: Arrangement, place: int) -> Array:
        return np.require(self._decoded(rows, arrangement, place), requirements=["C", "W"])

    def cost(self, rows: Counts, items: Counts, longest: Counts) -> Counts:
        height, width, pixels = self._largest or (0, 0, 0)
        return self._batch_bytes(rows, height, width) + _PIXEL_BYTES * pixels

    def largest_among(self, rows: Ragged) -> int | None:
        pixels = self._sizes(rows).prod(axis=1)
        return int(pixels.argmax()) if self._largest and pixels.max() == self._largest[2] else None

    def exact_cost(self, rows: Ragged) -> tuple[int, int] | None:
        if self._largest:
            return None
        sizes = self._sizes(rows)
        pixels = sizes.prod(axis=1)
        padded = 0 if self._size else self._batch_bytes(len(rows), *sizes.max(axis=0))
        return int(padded + _PIXEL_BYTES * pixels.max() + rows.lengths.max()), int(pixels.argmax())

    def _batch_bytes(self, rows: Counts, height: int, width: int) -> Counts:
        if self.options.by_row:
            return rows * 0
        pixel = self._dtype.itemsize * math.prod(self._channels)
        return rows * (
            math.prod(self._size) * pixel if self._size else height * width * (pixel + 1)
        )

    def _sizes(self, rows: Ragged) -> Ints:
        size_of = upright_size if self._is_upright else lambda image: image.size[::-1]
        sizes = [self._attempt(rows, place, size_of) for place in range(len(rows))]
        return np.array(sizes, np.int64).reshape(-1, 2)

    def _decoded(self, rows: Ragged, arrangement: Arrangement, place: int) -> Array:
        key = 0 if arrangement.draws is None else int(arrangement.draws[place])
        if (pixels := self._plain_jpeg(rows[place : place + 1].flat.data, key)) is None:
            pixels = self._attempt(rows, place, lambda image: self._pixels(image, key))
        return pixels.reshape(*pixels.shape[:2], *self._channels)

    def _plain_jpeg(self, file: memoryview, key: int) -> Array | None:
        """The commonest case, by a library that gives Pillow's pixels in two thirds of the time."""
        if self._jpeg is None or (self._is_upright and b"Exif" in bytes(file[:_EXIF_BYTES])):
            return None
        try:
            height, width, colours, _ = self._jpeg.decode_jpeg_header(file)
            box = self._box(width / height, key)
            least = self._least_size(box)
            if colours != "YCbCr" or (least and width >= 2 * least[0] and height >= 2 * least[1]):
                return None
            return self._resized(self._jpeg.decode_jpeg(file), box.within(width, height), key)
        except (ValueError, KeyError):  # Pillow may still read it, or will say what is wrong
            return None

    def _pixels(self, image: PillowImage, key: int) -> Array:
        if self._is_upright and orientation_of(image) > 1:
            image = require("PIL.ImageOps", "images").exif_transpose(image)
        box = self._box(image.width / image.height, key)
        # A JPEG of twice the size that is needed, or more, decodes sooner to a smaller one.
        least = self._least_size(box)
        drafted = image.draft(None, least) if least else None
        part = box.within(*drafted[1][2:]) if drafted else box.within(*image.size)
        image = self._converted(image)
        if self._mode in ("L", "RGB") and (self._imaging.size or self._imaging.crop):
            return self._resized(np.atleast_3d(np.asarray(image)), part, key)
        if self._size and (self._size != image.size[::-1] or box != Box()):
            filters = self._pillow.Resampling
            how = filters.NEAREST if self._has_ids else filters.BILINEAR
            image = image.resize(self._size[::-1], how, part)
        pixels = np.asarray(image)[:, :: -1 if self._is_mirrored(key) else 1]
        return np.rint(pixels).astype(np.uint16) if self._mode == "I;16" else pixels

    def _resized(self, pixels: Array, part: tuple[float, float, float, float], key: int) -> Array:
        height, width = self._size or pixels.shape[:2]
        if part == (0, 0, width, height) and pixels.shape[:2] == (height, width):
            return pixels[:, :: -1 if self._is_mirrored(key) else 1]
        out = np.empty((height, width, pixels.shape[2]), np.uint8)
        resize(pixels, part, out, self._is_mirrored(key))
        return out

    def _is_mirrored(self, key: int) -> bool:
        return self._imaging.flip and _share(key, 0) < 0.5

    def _least_size(self, box: Box) -> tuple[int, int] | None:
        """The width and height of the smallest image whose box would do for a feed's own size."""
        if self._imaging.size is None or self._has_ids:
            return None
        height, width = self._imaging.size
        return math.ceil(width / (box.right - box.left)), math.ceil(height / (box.bottom - box.top))

    def _converted(self, image: PillowImage) -> PillowImage:
        """To the field's mode, at the same place in its range. Deep ones are resized as floats."""
        if self._has_ids:
            ids: PillowImage = self._pillow.fromarray(np.asarray(image).astype(self._dtype))
            return ids
        is_deep = image.mode[0] in "IF"
        if self._mode in ("I;16", "F"):
            values = np.asarray(image if is_deep else image.convert("L"), np.float32)
            scale = 257 if self._mode == "I;16" and not is_deep else 1
            floats: PillowImage = self._pillow.fromarray(values * scale)
            return floats
        if is_deep:
            values = np.asarray(image) / 257 if image.mode[0] == "I" else np.asarray(image)
            image = self._pillow.fromarray(np.rint(values).clip(0, 255).astype(np.uint8))
        return image if image.mode == self._mode else image.convert(self._mode)

    def _box(self, aspect: float, key: int) -> Box:
        if self._imaging.crop is None:
            return Box()
        wanted = (
            self._size[1] / self._size[0] / aspect
        )  # the box's width over its height, in shares
        for number in range(_CROP_TRIES if self._imaging.crop == "random" else 0):
            area = _LEAST_AREA + (1 - _LEAST_AREA) * _share(key, 3 + 2 * number)
            ratio = wanted * math.exp(_MOST_STRETCH * (2 * _share(key, 4 + 2 * number) - 1))
            width, height = math.sqrt(area * ratio), math.sqrt(area / ratio)
            if width <= 1 and height <= 1:
                left, top = _share(key, 1) * (1 - width), _share(key, 2) * (1 - height)
                return Box(left, top, min(left + width, 1), min(top + height, 1))
        width, height = min(wanted, 1), min(1 / wanted, 1)
        return Box((1 - width) / 2, (1 - height) / 2, (1 + width) / 2, (1 + height) / 2)

    def _attempt(self, rows: Ragged, place: int, action: Callable[[PillowImage], T]) -> T:
        try:
            with self._pillow.open(io.BytesIO(rows[place : place + 1].flat.data)) as image:
                return action(image)
        except (OSError, ValueError, SyntaxError, self._pillow.DecompressionBombError) as error:
            raise Unreadable(self.name, place, f"it is not a readable image ({error})") from error


def _share(key: int, number: int) -> float:
    """A keyed draw from 0 up to 1."""
    return (mix(key, number) >> 11) / 2**53
