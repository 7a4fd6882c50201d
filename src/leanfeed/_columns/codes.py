"""What categories and classes share: whole numbers that stand for words."""

import unicodedata
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from typing import TYPE_CHECKING, Self

import numpy as np

from leanfeed._columns.base import ABSENT, ColumnType, Recoder, Typed, unlike
from leanfeed._columns.packing.conversion import Conversion, as_cells, marked_rows
from leanfeed._columns.packing.finding import Finding
from leanfeed._columns.packing.inference import are_short_codes, no_numbers, why_no_number
from leanfeed._columns.packing.plans import AnyTarget, Surprise, Target
from leanfeed._columns.packing.remarks import Remark, RemarkKind
from leanfeed._errors import quote
from leanfeed._kernels.codebook import Codebook
from leanfeed._schema import Array, Ragged, Strings
from leanfeed._schema.cells import Cells
from leanfeed._schema.spelling import Spelling
from leanfeed._system import Room

if TYPE_CHECKING:
    from leanfeed._columns.arrow import ArrowArray

_MOST_COMPARED = 2000  # values, when looking for two spellings of one
_MOST_JUDGED = 200
_LOST_NA = RemarkKind(
    'Column {column} has codes of two letters, and "NA" was taken for a missing value. If it is a '
    "code, pass default_missing=False."
)
_TWINS = RemarkKind(
    "Column {column} has both {about}, which differ only in case, accents, spaces or a period. "
    "They were kept apart."
)


class Coded(ColumnType):
    """`values[0]` has the code `first`, and the code below that stands for missing."""

    has_words = True
    is_coded = True

    @property
    def gap(self) -> int:
        return self.first - 1

    @property
    def cells(self) -> Cells:
        return Cells.of([]) if self.values is None else cells_of(self.values.ragged)

    @cached_property
    def as_typed(self) -> Self:
        """A usual marker among the values came from a typed source, and is a word here."""
        markers = sorted(self.all_markers)
        words = compress(markers, self.places(Cells.of(markers)) > 0)
        return replace(self, keeps=tuple(sorted({*self.keeps, *words})))

    def places(self, cells: Cells) -> Array:
        """Each cell's place among the values, from 1; 0 if it is empty, and -1 if absent."""
        book = Codebook()
        asked = cells.codes(book)
        # The values may be millions, so they are looked for among the cells, which are few.
        found = self.cells.codes(book, add=False)
        (rows,) = np.nonzero(found > 0)
        places = np.full(len(book) + 1, -1)
        places[0] = 0
        places[found[rows]] = rows + 1
        return places[asked]

    def encode(self, cells: Cells) -> Array:
        places = self.places(cells)
        return np.where(places < 0, ABSENT, places + self.gap)

    def read(self, rows: Conversion, target: AnyTarget) -> Array:
        return self.encode(as_cells(rows, target)).astype(self.dtype)

    def lacks(self, values: Typed) -> Array:
        return self.places(Cells.of(self.spell(values))) < 0

    def decode(self, stored: Array) -> Array:
        distinct, places = np.unique(stored, return_inverse=True)
        is_present = distinct >= self.first
        words = np.full(len(distinct), None, object)
        words[is_present] = self.cells[distinct[is_present].astype(np.intp) - self.first].strings()
        return words[places].reshape(stored.shape)

    def unite(self, other: ColumnType, name: str) -> tuple[ColumnType, Recoder | None]:
        super().unite(other, name)
        assert isinstance(other, Coded)
        if self.first != other.first:
            raise unlike(name, "holds classes in one dataset, but categories in another")
        if self.buckets != other.buckets:
            raise unlike(name, f"is {self._way} in one dataset, but {other._way} in another")
        if self.buckets:
            return replace(self, keeps=tuple(sorted({*self.keeps, *other.keeps}))), None
        if self.values == other.values:
            return other if other.is_cut else self, None
        book = Codebook()
        self.cells.codes(book)
        table = other.cells.codes(book) + self.gap
        for cut in (self, other):
            if cut.is_cut and len(cut.cells) < len(book):
                reason = "keeps unlike values in two datasets, so <other> would mean two things"
                raise unlike(name, reason)
        united = replace(other if other.is_cut else self, values=values_of(book))
        return united, united.recoder(table)

    def recoder(self, table: Array) -> Recoder | None:
        """What gives another dataset's values these codes. `table` has one for each of them."""
        if (table == np.arange(len(table)) + self.first).all():
            return None
        return _Lookup(np.append(table, -1) if self.is_class else np.append(0, table))

    def codes_in(self, values: Array, mask: Array | None) -> Array:
        """The codes that a batch's rows have, end to end."""
        return values.ravel() if mask is None else values[mask].ravel()

    @property
    def _way(self) -> str:
        return f"hashed into {self.buckets:,} buckets" if self.buckets else "not hashed"

    def cells_to_arrow(self, values: Array) -> "ArrowArray":
        import pyarrow as pa

        places = values - self.first
        return self._arrow_values.take(pa.array(places, mask=places < 0)).cast(pa.string())

    @cached_property
    def _arrow_values(self) -> "ArrowArray":
        import pyarrow as pa

        assert self.values is not None
        ragged = self.values.ragged
        buffers = map(pa.py_buffer, (ragged.offsets, ragged.values))
        words = pa.LargeStringArray.from_buffers(len(ragged), *buffers)
        words.validate(full=True)
        return words


@dataclass(frozen=True, eq=False)
class _Lookup:
    table: Array  # a code of -1 takes the last entry

    def __call__(self, codes: Array) -> Array:
        return self.table[codes].astype(codes.dtype, copy=False)


def cells_of(values: Ragged) -> Cells:
    return Cells.between(values.values, values.offsets)


class Coder:
    """One column's codes while it is packed, given in the order in which its values first come."""

    def __init__(self, target: Target[Coded], room: Room) -> None:
        self.target = target
        self.name = target.name
        self.type = target.type
        self.room = room
        self.book = codebook_for(target.name, room)
        self.words_like_markers: set[str] = set()
        self.figures: dict[str, float] = {"count": 0, "missing": 0}
        if self.type.values and not self.type.buckets:
            room.require(f"The categories of {quote(self.name)}", 24 * len(self.type.values))
            self.type.cells.codes(self.book)
        self.known = len(self.book)
        self._lost_na = False

    def read(self, rows: Conversion) -> Cells:
        cells = as_cells(rows, self.target)
        if self.name in rows.lost_na and "NA" not in self.type.markers:
            self._lost_na = True
        return cells

    def encode(self, cells: Cells) -> Array:
        present = int(np.count_nonzero(cells.ends != cells.starts))
        self.figures["count"] += present
        self.figures["missing"] += len(cells) - present
        return self.codes(cells)

    def codes(self, cells: Cells) -> Array:
        return cells.codes(self.book)

    def note_markers(self, cells: Cells) -> None:
        """In a typed source "NA" is a word, which values that are hashed or cut won't show."""
        if cells.holds != "spelled" and (markers := self.type.all_markers):
            self.words_like_markers.update(cells[marked_rows(cells, markers)].distinct()[0][1:])

    def values(self) -> Strings:
        return values_of(self.book)

    def review(self) -> None:
        """Whether "NA" is a word depends on all the values, and so not on the rows' order."""
        kept_na = "NA" in self.type.keeps and Cells.of(["NA"]).codes(self.book, add=False)[0] > 0
        if (self._lost_na and self._has_short_codes) or (kept_na and not self._has_short_codes):
            finding = Finding("category", keeps=() if kept_na else ("NA",))
            message = f'Column {quote(self.name)}: "NA" may be a word, or mark a missing value.'
            raise Surprise(message, self.name, finding)

    @property
    def _has_short_codes(self) -> bool:
        return len(self.book) <= _MOST_COMPARED and are_short_codes(list(values_of(self.book)))

    def remarks(self) -> Iterator[Remark]:
        if self._lost_na and self._has_short_codes:
            yield Remark(_LOST_NA, self.name)
        if not (self.target.told or self.target.is_reported) and (why := self._why_no_number()):
            yield no_numbers(self.name, why, self.type.name)
        yield from self._twins()

    def _why_no_number(self) -> str:
        """The first rows may have shown no number, or the source may have called it a category."""
        some = slice(None, None, len(self.book) // _MOST_JUDGED + 1)
        words = cells_of(values_of(self.book).ragged)[some].strings()
        counts = Counter(dict(zip(words, self.book.counts[some].tolist(), strict=True)))
        return why_no_number(counts, Spelling())

    def _twins(self) -> Iterator[Remark]:
        if len(self.book) > _MOST_COMPARED:
            return
        seen: dict[str, str] = {}
        for value in self.values():
            plain = unicodedata.normalize("NFKC", value).casefold().strip().rstrip(".")
            if len(plain) > 1 and (twin := seen.setdefault(plain, value)) != value:
                yield Remark(_TWINS, self.name, about=f"{quote(twin)} and {quote(value)}")
                return


def codebook_for(name: str, room: Room) -> Codebook:
    """A column's book of codes, which grows only as far as there is room."""

    def reserve(size: int) -> None:
        shown = quote(name)
        room.grow(
            f"codes of {name}",
            f"Column {shown}, with {len(book):,} different values so far and more to come,",
            book.nbytes + size,
            f"Pass hash={{{shown}: 1_000_000}}, max_categories={{{shown}: 100_000}} "
            f'or types={{{shown}: "text"}}',
        )

    book = Codebook(reserve)
    return book


def values_of(book: Codebook) -> Strings:
    return Strings.of(Ragged(book.text, book.offsets))
