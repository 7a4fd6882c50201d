"""A label of words, as indices into its sorted classes, with -1 for missing."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from leanfeed._columns.codes import Coded, Coder
from leanfeed._columns.packing.conversion import Conversion
from leanfeed._columns.packing.output import AnyOutput, Output, Statistics, V
from leanfeed._columns.packing.plans import Target, Terms
from leanfeed._columns.packing.remarks import Remark, RemarkKind
from leanfeed._errors import quote
from leanfeed._files import Folder
from leanfeed._schema import Array, Column, DType, Field, Strings
from leanfeed._schema.cells import Cells
from leanfeed._schema.spelling import Spelling
from leanfeed._store import Part, rewrite
from leanfeed._system import Room

_INDEX = np.dtype(np.int64)
_NEW = RemarkKind("The label {column} has {count} new classes, such as {about}.")
_MANY = RemarkKind(
    "The label {column} has {count} classes in {total} rows. If it is text to be predicted, pack "
    "it without label=."
)


@dataclass(frozen=True, kw_only=True)
class Class(Coded):
    name = "class"
    kind = "class"
    is_class = True

    dtype: DType = _INDEX
    seeds: tuple[str, ...] = ()  # the classes in a sample

    def writer(self, targets: Sequence[Target[Class]], terms: Terms, room: Room) -> AnyOutput:
        return _Labels(targets, terms, room)


class SortedClasses(Output[Class, V]):
    """Gives codes as classes come, and puts the new ones in order at the end."""

    def start(self) -> None:
        self.coder = Coder(self.target, self.room)
        # Mostly the sample has every class, and then nothing has to be rewritten.
        markers = self.type.all_markers
        seeds = in_order([seed for seed in self.type.seeds if seed not in markers])
        Cells.of(seeds).codes(self.coder.book)
        self._seeds = len(self.coder.book)
        self._classes: list[str] = []

    def review(self) -> None:
        self.coder.review()

    def finish(self, folder: Folder, parts: list[Part]) -> list[Part]:
        coder = self.coder
        self.room.require(
            f"Sorting the classes of {quote(self.target.name)}", 8 * coder.book.nbytes
        )
        found = list(coder.values())
        counts = coder.book.counts.tolist()
        for seed in range(self._seeds):
            counts[seed] -= 1  # it was counted once before any row came
        new = [found[n] for n in range(coder.known, len(found)) if counts[n] > 0]
        self._classes = found[: coder.known] + in_order(new)
        self.field = self._settled.field_for(self.field)
        if self._classes == found:
            return parts
        places = {name: place for place, name in enumerate(self._classes)}
        recoded = np.array([*(places.get(name, -1) for name in found), -1], self.field.dtype)
        return rewrite(folder, parts, self.name, self.field, self.field, partial(np.take, recoded))

    def columns(self) -> list[Column]:
        return [self.column(self._settled)]

    @property
    def _settled(self) -> Class:
        return replace(self.type, values=Strings.of(self._classes))

    def statistics(self) -> Statistics:
        return {self.target.name: self.coder.figures}

    def remarks(self) -> Iterator[Remark]:
        yield from self.coder.remarks()
        known = self.coder.known
        rows = int(self.coder.figures["count"])
        if known and (new := self._classes[known:]):
            yield Remark(_NEW, self.target.name, len(new), about=quote(new[0]))
        elif 2 * len(self._classes) > rows >= 100:
            yield Remark(_MANY, self.target.name, len(self._classes), rows)


class _Labels(SortedClasses[Cells]):
    def start(self) -> None:
        super().start()
        self.field = Field(_INDEX)

    def convert(self, rows: Conversion) -> Cells:
        cells = self.coder.read(rows)
        rows.drop_unlabeled(self.target, cells.lengths == 0)
        return cells

    def commit(self, values: Cells) -> Array:
        return self.coder.encode(values) - np.int64(1)


def in_order(classes: list[str]) -> list[str]:
    """Classes sorted as numbers if all are numbers, and otherwise as text."""
    spelling = Spelling(booleans={})
    if any(spelling.number(name) is None for name in classes):
        return sorted(classes)
    return sorted(classes, key=lambda name: (spelling.number(name), name))
