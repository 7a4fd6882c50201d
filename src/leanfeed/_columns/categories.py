"""Categories: a code for each value, for the commonest values only, or for each hash."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from leanfeed._columns.base import ABSENT, Typed
from leanfeed._columns.classes import Class
from leanfeed._columns.codes import Coded, Coder
from leanfeed._columns.packing.conversion import Conversion
from leanfeed._columns.packing.frequent import Spool
from leanfeed._columns.packing.inference import strings_of
from leanfeed._columns.packing.output import AnyOutput, Output, Statistics, V
from leanfeed._columns.packing.plans import Target, Terms
from leanfeed._columns.packing.remarks import Remark, RemarkKind
from leanfeed._columns.settings import Options
from leanfeed._errors import quote
from leanfeed._files import Folder
from leanfeed._kernels.codebook import hash_cells
from leanfeed._schema import Array, Column, DType, Field, Ragged, Strings
from leanfeed._schema.cells import Cells
from leanfeed._schema.raw import Values
from leanfeed._store import Part, rewrite
from leanfeed._system import Room

OTHER = "<other>"

_CODE = np.dtype(np.int32)
_RARE = RemarkKind(
    'Column {column} keeps {about} values; the rarer ones, in {count} rows, became "<other>".',
    adds_up=True,
)


@dataclass(frozen=True, kw_only=True)
class Category(Coded):
    name = "category"
    kind = "category"
    first = 1

    dtype: DType = _CODE

    def writer(self, targets: Sequence[Target[Category]], terms: Terms, room: Room) -> AnyOutput:
        return _CodeMatrix(targets, terms, room)

    def coder(self, target: Target[Coded], room: Room) -> Coder:
        return Coder(target, room)

    def limited(self, limits: Mapping[str, int]) -> Category:
        """The type with `buckets`, or with `max_categories` and `min_count`."""
        return (Hashed if "buckets" in limits else Cut).of({**limits, "keeps": self.keeps})

    @property
    def uncut(self) -> Category:
        return Category.of(self.options())

    def as_label(self, sample: Sequence[Values]) -> Class:
        return Class(keeps=self.keeps, seeds=tuple(strings_of(sample)))


@dataclass(frozen=True, kw_only=True)
class Cut(Category):
    """The most frequent values keep codes of their own, and the rest share that of `OTHER`."""

    name = "cut"
    is_cut = True

    max_categories: int | None = None
    min_count: int = 1

    def options(self) -> Options:
        return {**super().options(), "other": OTHER}

    def coder(self, target: Target[Coded], room: Room) -> Coder:
        return _Commonest(target, room, self)

    def encode(self, cells: Cells) -> Array:
        codes = super().encode(cells)
        return np.where(codes == ABSENT, super().encode(Cells.of([OTHER])), codes)


@dataclass(frozen=True, kw_only=True)
class Hashed(Category):
    """A value's code is 1 + its hash modulo the buckets, which are named by their numbers."""

    name = "hashed"

    buckets: int = 1

    def options(self) -> Options:
        return {**super().options(), "buckets": self.buckets}

    def coder(self, target: Target[Coded], room: Room) -> Coder:
        return _Buckets(target, room, self.buckets)

    def places(self, cells: Cells) -> Array:
        return np.full(len(cells), -1)  # the buckets' names are no values

    def lacks(self, values: Typed) -> Array:
        return np.zeros(len(values), np.bool_)

    def encode(self, cells: Cells) -> Array:
        hashes = hash_cells(cells.text, cells.starts, cells.ends)
        return np.where(cells.lengths > 0, hashes % np.uint64(self.buckets) + 1, 0)


class _Buckets(Coder):
    def __init__(self, target: Target[Coded], room: Room, buckets: int) -> None:
        super().__init__(target, room)
        self._buckets = buckets
        what = f"Naming {buckets:,} buckets of {quote(target.name)}"
        room.take(f"buckets of {target.name}", what, 28 * buckets, "Use fewer")

    def codes(self, cells: Cells) -> Array:
        self.note_markers(cells)
        return self.type.encode(cells)

    def values(self) -> Strings:
        width = len(str(self._buckets - 1)) + 1
        names = np.full((self._buckets, width), ord("#"), np.uint8)
        digits = np.arange(ord("0"), ord("9") + 1, dtype=np.uint8)
        for place in range(1, width):
            names[:, -place] = np.resize(digits.repeat(10 ** (place - 1))[: len(names)], len(names))
        return Strings.of(Ragged(names.reshape(-1), np.arange(0, names.size + 1, width)))

    def remarks(self) -> Iterator[Remark]:
        return iter(())


class _Commonest(Coder):
    """Which values are kept is known only at the end, so until then they wait on disk."""

    def __init__(self, target: Target[Coded], room: Room, cut: Cut) -> None:
        super().__init__(target, room)
        self._cut = cut
        self._others = 0
        self.spool = None if self.known else Spool()

    def codes(self, cells: Cells) -> Array:
        self.note_markers(cells)
        if self.spool is not None:
            self.spool.write(cells)
            return np.zeros(len(cells), np.int32)
        return self._look_up(cells)

    def choose(self) -> None:
        assert self.spool is not None
        cut = self._cut
        frequent, _ = self.spool.frequent(cut.max_categories, cut.min_count, self.room, self.name)
        Cells.of([OTHER]).codes(self.book)
        frequent.codes(self.book)
        self.spool.rewind()

    def next_codes(self, rows: int) -> Array:
        assert self.spool is not None
        return np.concatenate([self._look_up(cells) for cells in self.spool.read(rows)])

    def remarks(self) -> Iterator[Remark]:
        yield cut_remark(self.name, len(self.book) - 1, self._others)

    def _look_up(self, cells: Cells) -> Array:
        (other,) = Cells.of([OTHER]).codes(self.book, add=False)
        codes = cells.codes(self.book, add=False)
        codes[codes < 0] = other
        self._others += int((codes == other).sum())
        return codes


def cut_remark(name: str, kept: int, others: int) -> Remark:
    return Remark(_RARE, name, others, about=f"{kept:,}")


class CodeColumns(Output[Category, V]):
    """Each item of the field has a code for each of the columns."""

    def start(self) -> None:
        self.coders = [target.type.coder(target, self.room) for target in self.targets]
        self._waiting = {
            slot: coder
            for slot, coder in enumerate(self.coders)
            if isinstance(coder, _Commonest) and coder.spool
        }

    def review(self) -> None:
        for coder in self.coders:
            coder.review()

    def finish(self, folder: Folder, parts: list[Part]) -> list[Part]:
        if not self._waiting:
            return parts
        for coder in self._waiting.values():
            coder.choose()

        def filled(codes: Array) -> Array:
            for slot, coder in self._waiting.items():
                codes.reshape(len(codes), -1)[:, slot] = coder.next_codes(len(codes))
            return codes

        return rewrite(folder, parts, self.name, self.field, self.field, filled)

    def columns(self) -> Iterator[Column]:
        for slot, coder in enumerate(self.coders):
            keeps = tuple(sorted(coder.words_like_markers.union(coder.type.keeps)))
            settled = replace(coder.type, values=coder.values(), keeps=keeps)
            yield self.column(settled, None if self.field.ragged else slot)

    def statistics(self) -> Statistics:
        return {coder.name: coder.figures for coder in self.coders}

    def remarks(self) -> Iterator[Remark]:
        for coder in self.coders:
            yield from coder.remarks()

    def close(self) -> None:
        for coder in self._waiting.values():
            assert coder.spool is not None
            coder.spool.close()


@dataclass(frozen=True)
class _WordColumns:
    columns: list[Cells]

    def __getitem__(self, rows: Array) -> _WordColumns:
        return _WordColumns([cells[rows] for cells in self.columns])


class _CodeMatrix(CodeColumns[_WordColumns]):
    def start(self) -> None:
        super().start()
        self.field = Field(_CODE, (len(self.targets),))

    def convert(self, rows: Conversion) -> _WordColumns:
        return _WordColumns([coder.read(rows) for coder in self.coders])

    def commit(self, values: _WordColumns) -> Array:
        pairs = zip(self.coders, values.columns, strict=True)
        columns = [coder.encode(cells) for coder, cells in pairs]
        return np.ascontiguousarray(np.array(columns, _CODE).T)
