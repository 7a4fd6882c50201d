"""A label of 1 for the positive tags and 0 for the negative ones, as Shifu makes it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from leanfeed._columns.base import ColumnType
from leanfeed._columns.packing.conversion import Conversion, as_cells
from leanfeed._columns.packing.output import AnyOutput, Output, Statistics
from leanfeed._columns.packing.plans import Target, Terms
from leanfeed._columns.packing.remarks import Remark, RemarkKind
from leanfeed._schema import Array, DType, Field
from leanfeed._schema.spelling import Spelling
from leanfeed._statistics import Figures
from leanfeed._system import Room

_LABEL = np.dtype(np.int64)
_ONE_SIDED = RemarkKind(
    "No row's label is {about}. Check the spelling of the tags.", needs_all=True
)


@dataclass(frozen=True, kw_only=True)
class Tags(ColumnType):
    """Once it is stored, it is a column of integers like any other."""

    name = "tags"
    kind = "integer"
    has_words = True

    dtype: DType = _LABEL
    positive: tuple[str, ...] = ()
    negative: tuple[str, ...] = ()

    def writer(self, targets: Sequence[Target[Tags]], terms: Terms, room: Room) -> AnyOutput:
        return _Tagged(targets, terms, room)


class _Tagged(Output[Tags, Array]):
    def start(self) -> None:
        self.field = Field(_LABEL)
        positive = self.type.positive
        negative = self.type.negative
        tags = dict.fromkeys(positive, 1) | dict.fromkeys(negative, 0)
        self._tags = {_tag(tag, Spelling()): value for tag, value in tags.items()}
        self._rest = -1 if positive and negative else int(not positive)
        self._counts = np.zeros(2, np.int64)

    def convert(self, rows: Conversion) -> Array:
        strings, codes = as_cells(rows, self.target).distinct()
        tags = (self._tags.get(_tag(text, self.terms.spelling), self._rest) for text in strings[1:])
        labels = np.array([-1, *tags])[codes]
        rows.dropped.append((labels < 0, "Dropped {} rows whose label is missing or has no tag."))
        return labels

    def commit(self, values: Array) -> Array:
        self._counts += np.bincount(values, minlength=2)
        return values

    def statistics(self) -> Statistics:
        zeros, ones = self._counts.tolist()
        negative = Figures(zeros, 0, 0.0, 0.0, 0.0, 0.0) if zeros else Figures(0, 0)
        positive = Figures(ones, 0, 1.0, 1.0, 1.0, 0.0) if ones else Figures(0, 0)
        return {self.target.name: negative.merge(positive).to_json()}

    def remarks(self) -> Iterator[Remark]:
        for side, count in zip(("negative", "positive"), self._counts, strict=True):
            if not count:
                yield Remark(_ONE_SIDED, self.target.name, about=side)


def _tag(text: str, spelling: Spelling) -> str | float:
    number = spelling.number(text)
    return text if number is None else number
