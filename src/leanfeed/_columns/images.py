"""Images: stored as they were encoded, and decoded for each batch."""

import io
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from leanfeed._columns.forms import Batching, Counts, Form, Padded, Unreadable
from leanfeed._columns.strings import Encoded
from leanfeed._errors import require
from leanfeed._order import Ints
from leanfeed._schema import Array, Batch, DType, Field, Ragged, Shape
from leanfeed._system import MB

if TYPE_CHECKING:
    from PIL.Image import Image as PillowImage

T = TypeVar("T")

_CHANNELS = {"L": 1, "RGB": 3, "RGBA": 4}


@dataclass(frozen=True, kw_only=True)
class Image(Encoded):
    """`mode` and `size` (height, width) are what to decode to. Unless given, the images decide."""

    name = "image"

    mode: str | None = None
    size: tuple[int, ...] | None = None

    @classmethod
    def batch_form(cls, field: Field) -> tuple[DType, Shape]:
        channels = _CHANNELS[field.options.get("mode", "RGB")]
        return field.dtype, (*(field.options.get("size") or (None, None)), channels)

    def decoder(self, name: str, options: Batching) -> Form:
        return _Pixels(name, self.stored, options)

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
        def decode(image: "PillowImage") -> Array:
            image = image if image.mode == self._mode else image.convert(self._mode)
            if self._size and tuple(self._size) != image.size[::-1]:
                image = image.resize(tuple(self._size[::-1]), self._pillow.Resampling.BILINEAR)
            return np.asarray(image)

        return self._attempt(rows, place, decode)

    def _attempt(self, rows: Ragged, place: int, action: Callable[["PillowImage"], T]) -> T:
        try:
            with self._pillow.open(io.BytesIO(rows[place : place + 1].flat.data)) as image:
                return action(image)
        except (OSError, ValueError, SyntaxError, self._pillow.DecompressionBombError) as error:
            raise Unreadable(place, f"it is not a readable image ({error})") from error
