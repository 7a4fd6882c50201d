"""Sounds. A row is its count of frames and its rate, each as `<u4`, and then its file."""

from __future__ import annotations

import io
import struct
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

import numpy as np

from leanfeed._columns.base import ColumnType, Recoder, unlike
from leanfeed._columns.forms import (
    Arrangement,
    Batching,
    Counts,
    Form,
    Objects,
    Padded,
    Sequences,
    Unreadable,
)
from leanfeed._columns.packing.output import AnyOutput, Output
from leanfeed._columns.packing.remarks import Remark, RemarkKind
from leanfeed._columns.strings import Encoded
from leanfeed._errors import InputError, printable, quote, require
from leanfeed._files import Folder
from leanfeed._order import Ints
from leanfeed._schema import Array, Batch, DType, Field, Ragged, Shape
from leanfeed._schema.cells import Cells
from leanfeed._schema.raw import BadRow
from leanfeed._store import Part
from leanfeed._system import MB, Room

if TYPE_CHECKING:
    from leanfeed._columns.packing.conversion import Conversion
    from leanfeed._columns.packing.plans import Target, Terms

_HEAD = struct.Struct("<II")
_SAMPLE = np.dtype(np.float32)
_LIBRARY_BYTES = 8 * MB
_CHECKED_FRAMES = 1 << 14  # at a time
_CHANGED = RemarkKind("{count} sounds of {column} {about} when they are decoded.")


@dataclass(frozen=True, kw_only=True)
class Audio(Encoded):
    """`rate` and `channels` are what to decode to. Unless it is given, the commonest rate."""

    name = "audio"
    is_padded = True

    rate: int | None = None

    def writer(self, targets: Sequence[Target[Self]], terms: Terms, room: Room) -> AnyOutput:
        return _Sounds(targets, terms, room)

    def widened(self, other: Field) -> Field:
        mine, theirs = self.stored.options, other.options
        rate = max(mine["rate"], theirs["rate"])
        channels = mine["channels"] if mine["channels"] == theirs["channels"] else 1
        largest = max(-(-it["largest"] * rate // it["rate"]) for it in (mine, theirs))
        wider = {"rate": rate, "channels": channels, "largest": largest}
        return replace(self.stored, options={**mine, **wider})

    def unite(self, other: ColumnType, name: str) -> tuple[ColumnType, Recoder | None]:
        super().unite(other, name)
        if not isinstance(other, Audio):
            return other, None
        if other.rate != self.rate:
            raise unlike(
                name, f"has {self.rate:,} Hz in one dataset, but {other.rate:,} in another"
            )
        return replace(self, field=self.widened(other.stored)), None

    @classmethod
    def batch_form(cls, field: Field) -> tuple[DType, Shape]:
        channels = field.options.get("channels", 1)
        return _SAMPLE, (None,) if channels == 1 else (None, channels)

    def form(self, name: str, options: Batching) -> Form:
        return (
            _SoundFiles(name, self.stored, options)
            if self.undecoded
            else self.decoder(name, options)
        )

    def decoder(self, name: str, options: Batching) -> Form:
        return _Samples(name, self.stored, options, self.fill(options.padding))

    def encode_row(self, row: Array, mask: Array | None) -> bytes:
        file = io.BytesIO()
        samples = row if mask is None else row[mask]
        require("soundfile", "audio").write(file, samples, self.rate, "FLOAT", format="WAV")
        return file.getvalue()

    def to_stored(self, values: Array, mask: Array | None) -> Ragged:
        files = super().to_stored(values, mask).to_bytes()
        facts = (require("soundfile", "audio").info(io.BytesIO(file)) for file in files)
        heads = (_HEAD.pack(it.frames, it.samplerate) for it in facts)
        return Ragged.from_bytes([head + file for head, file in zip(heads, files, strict=True)])

    def after_a_map(self) -> Field:
        return Field(self.dtype, self.shape)

    def fill(self, padding: Padded) -> float:
        return (padding.pad_id or 0) if padding.is_own else 0

    def contents(self, names: str) -> str:
        return f"sounds at {self.rate:,} Hz"


class _SoundFiles(Objects):
    def make(self, rows: Ragged, arrangement: Arrangement) -> Batch:
        files = super().make(rows, arrangement)[self.name]
        files[:] = [cell[_HEAD.size :] for cell in files]
        return {self.name: files}


class _Samples(Sequences):
    """float32 from -1 to 1, as (rows, samples), or with a last axis for several channels."""

    import_bytes = _LIBRARY_BYTES
    threaded = True
    head_bytes = _HEAD.size

    def __init__(self, name: str, field: Field, options: Batching, fill: float) -> None:
        self._rate = field.options["rate"]
        self._channels = field.options["channels"]
        self._soundfile = require("soundfile", "audio")
        super().__init__(name, field, options, _SAMPLE, fill)
        if self.padding.splits:
            raise InputError(
                f'too_long="split" can\'t cut the sounds of {quote(name)} while they are encoded.\n'
                "Split them after map_rows(dict), which decodes them."
            )

    @property
    def item_shape(self) -> tuple[int, ...]:
        return () if self._channels == 1 else (self._channels,)

    def mean_and_longest(self, mean: float, longest: int) -> tuple[float, int]:
        largest = self.field.options["largest"]
        return largest * mean / max(longest, 1), largest

    def lengths_in(self, heads: Array) -> Ints:
        frames, rates = heads.view("<u4").astype(np.int64).T
        lengths: Ints = -(-frames * self._rate // np.maximum(rates, 1))
        return lengths

    def make(self, rows: Ragged, arrangement: Arrangement) -> Batch:
        sounds = [self.row(rows, arrangement, place) for place in range(len(rows))]
        samples = Ragged.from_lengths(np.concatenate(sounds), map(len, sounds))
        del sounds
        return super().make(samples, arrangement)

    def row(self, rows: Ragged, arrangement: Arrangement, place: int) -> Array:
        cell = rows[place : place + 1].flat
        try:
            samples, rate = self._soundfile.read(
                io.BytesIO(cell[_HEAD.size :].data), dtype="float32"
            )
        except self._soundfile.SoundFileError as error:
            raise Unreadable(self.name, place, f"it is not a readable sound ({error})") from error
        if samples.shape[1:] != self.item_shape:
            samples = samples if samples.ndim == 1 else samples.mean(axis=1)
            if self.item_shape:
                samples = np.repeat(samples[:, None], self._channels, axis=1)
        if rate != self._rate:
            samples = require("soxr", "audio").resample(samples, rate, self._rate)
        (length,) = self.lengths_in(cell[None, : _HEAD.size].copy())
        out = np.zeros((length, *self.item_shape), _SAMPLE)  # resampling may round the other way
        out[: len(samples)] = samples[:length]
        return out

    def cost(self, rows: Counts, items: Counts, longest: Counts) -> Counts:
        largest = self.field.options["largest"]
        one = largest * self._channels * _SAMPLE.itemsize
        if self.options.by_row:
            return rows * 0 + 8 * one
        batch = super().cost(rows, items, largest)
        return (
            2 * batch + 8 * one if self.padding.max_length is None else batch + (2 * rows + 8) * one
        )


@dataclass(frozen=True)
class _Heard:
    cells: Cells
    facts: Array  # each sound's frames, rate and channels

    def __getitem__(self, rows: Array) -> _Heard:
        return _Heard(self.cells[rows], self.facts[rows])


class _Sounds(Output[Audio, _Heard]):
    """Each sound is decoded once, so that a broken one is named before training starts."""

    def start(self) -> None:
        self.room.take("soundfile", "Reading sounds", _LIBRARY_BYTES)
        self._soundfile = require("soundfile", "audio")
        self.field = self.type.field or Field.of_bytes(Audio.name)
        self._rates: Counter[int] = Counter()
        self._channels: Counter[int] = Counter()
        self._most_frames: dict[int, int] = {}  # by rate

    def convert(self, rows: Conversion) -> _Heard:
        cells = self.type.files(rows, self.target)
        facts = np.zeros((len(cells), 3), np.int64)
        for row, content in enumerate(cells.raw()):
            try:
                facts[row] = self._inspect(content)
            except self._soundfile.SoundFileError as error:
                reason = (
                    printable(getattr(error, "error_string", error)) if content else "it is empty"
                )
                problem = f"not a readable sound ({reason.rstrip('.')})"
                remedy = "Mend it, or convert it to WAV, FLAC, Ogg or MP3."
                rows.bad.setdefault(
                    row, BadRow(rows.batch.place(row), problem, remedy, self.target.name)
                )
        return _Heard(cells, facts)

    def commit(self, values: _Heard) -> Ragged:
        self.present += len(values.facts)
        stored = []
        for (frames, rate, channels), file in zip(
            values.facts.tolist(), values.cells.raw(), strict=True
        ):
            self._rates[rate] += 1
            self._channels[channels] += 1
            self._most_frames[rate] = max(self._most_frames.get(rate, 0), frames)
            stored.append(_HEAD.pack(frames, rate) + file)
        return Ragged.from_bytes(stored)

    def finish(self, folder: Folder, parts: list[Part]) -> list[Part]:
        known = self.field.options
        rate = self.type.rate or max(
            sorted(self._rates), key=self._rates.__getitem__, default=16_000
        )
        channels = known.get("channels") or (min(self._channels) if len(self._channels) == 1 else 1)
        lengths = [-(-frames * rate // own) for own, frames in self._most_frames.items()]
        largest = max([*lengths, known.get("largest", 0) if self.terms.appending else 0])
        self.field = Field.of_bytes(Audio.name, rate=rate, channels=channels, largest=largest)
        return parts

    def remarks(self) -> Iterator[Remark]:
        rate, channels = (self.field.options[it] for it in ("rate", "channels"))
        if self.terms.like or not self.type.rate:
            about = f"have another rate than {rate:,} Hz, and are resampled"
            yield Remark(_CHANGED, self.name, self.present - self._rates[rate], about=about)
        about = "have another number of channels, and are mixed down"
        yield Remark(_CHANGED, self.name, self.present - self._channels[channels], about=about)

    def _inspect(self, content: bytes) -> tuple[int, int, int]:
        with self._soundfile.SoundFile(io.BytesIO(content)) as sound:
            frames = 0
            while count := len(sound.read(_CHECKED_FRAMES, dtype="int16")):
                frames += count
            return frames, sound.samplerate, sound.channels
