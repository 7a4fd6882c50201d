"""A batch's faults, set down by row, and any reader's column as strings."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import TypeVar

import numpy as np

from leanfeed._columns.packing.finding import Finding
from leanfeed._columns.packing.inference import find_kind, option_that_reads
from leanfeed._columns.packing.plans import AnyTarget, Surprise, Terms
from leanfeed._columns.packing.word_lists import (
    MARKS,
    WordList,
    WordLists,
    are_words,
    as_words,
    from_json,
    is_bracketed,
)
from leanfeed._errors import InputError, quote
from leanfeed._kernels.codebook import Codebook
from leanfeed._kernels.words import split
from leanfeed._schema import Array
from leanfeed._schema.cells import Cells, offsets_of
from leanfeed._schema.markers import GAP_SIGNS
from leanfeed._schema.nested import rows_of
from leanfeed._schema.objects import as_json, spell
from leanfeed._schema.raw import BadRow, Lists, RawBatch, Values
from leanfeed._schema.spelling import (
    has_leading_zero,
)
from leanfeed._system import Room

Sized = TypeVar("Sized", Cells, Lists)

PIECE = 1 << 15  # bytes of text that are split into words at once
_OBJECT_BYTES = 40  # that a list of words takes in Python, for each byte of its text
_NA = frozenset(["NA"])


@dataclass
class Conversion:
    """A batch on its way to becoming fields."""

    batch: RawBatch
    terms: Terms
    bad: dict[int, BadRow] = field(default_factory=dict)  # by row
    dropped: list[tuple[Array, str]] = field(default_factory=list)  # masks, with their reports
    notes: Counter[str] = field(default_factory=Counter)
    changed: dict[str, float] = field(default_factory=dict)  # a value that its type can't hold
    signs: Counter[tuple[str, str]] = field(default_factory=Counter)  # gaps, by column and sign
    lost_na: set[str] = field(default_factory=set)  # the columns of words in which it was a gap

    def fault(self, where: Array, target: AnyTarget, expected: str, remedy: str = "") -> None:
        """Set down the rows at a mask as bad. `remedy` may speak of the value as {}."""
        values = self.batch.column(target.name)
        for row in np.flatnonzero(where)[: None if self.terms.skip_bad_rows else 1].tolist():
            found = quote(_shown(values, row))
            problem = f"expected {expected}, found {found}"
            bad = BadRow(self.batch.place(row), problem, remedy.replace("{}", found), target.name)
            self.bad.setdefault(row, bad)

    def drop_unlabeled(self, target: AnyTarget, gaps: Array) -> bool:
        """Drop the rows at `gaps` if they lack the label and that was asked for; say whether."""
        drops = target.role == "y" and self.terms.drop_unlabeled
        if drops and gaps.any():
            self.dropped.append((gaps, "Dropped {} rows without a label."))
        return drops

    def drop_empty(self, lines: Cells | Lists) -> None:
        """Drop the rows in which a text is blank, or has no ids, if that was asked for."""
        if not self.terms.drop_empty:
            return
        lengths: Array = lines.lengths
        if isinstance(lines, Cells):
            lengths = np.concatenate([split(c.text, c.starts, c.ends)[2] for c in pieces_of(lines)])
        self.dropped.append((lengths == 0, "Dropped {} rows that have an empty line."))

    def surprise(self, row: int, target: AnyTarget, finding: Finding, what: str) -> Surprise:
        kind = finding.kind
        if kind in ("array", "number") and finding.dtype:
            kind = str(finding.dtype)
        return Surprise(
            f"{self.batch.where(self.batch.place(row))}, column {quote(target.name)}: {what}, "
            f'unlike the first rows.\nPass types={{{quote(target.name)}: "{kind}"}}.',
            target.name,
            finding,
        )

    def without_gap_signs(self, where: Array, target: AnyTarget) -> Array:
        """A mask of unreadable cells, less those such as ":", which are counted as gaps."""
        cells = self.batch.column(target.name)
        if not target.type.default_missing or not isinstance(cells, Cells):
            return where
        strings, codes = cells[where].distinct()
        is_sign = np.array([text.strip() in GAP_SIGNS for text in strings])
        for code in np.flatnonzero(is_sign):
            self.signs[target.name, strings[code].strip()] += int(np.count_nonzero(codes == code))
        left = where.copy()
        left[where] = ~is_sign[codes]
        return left

    def unreadable(self, where: Array, target: AnyTarget, expected: str) -> None:
        """Cells that aren't what their column is: faults, unless the sample was misleading."""
        if not (where := self.without_gap_signs(where, target)).any():
            return
        values = self.batch.column(target.name)
        if not target.told and isinstance(values, Cells):
            rows = np.flatnonzero(where)
            ids = [has_leading_zero(text) for text in values[rows].strings()]
            if target.loose or any(ids):
                row = int(rows[0 if target.loose else ids.index(True)])
                found = find_kind([values[row : row + 1]], self.terms.spelling, ())
                is_first = target.is_blank and found.kind != "number"
                finding = replace(found, remark="") if is_first else Finding("category")
                raise self.surprise(row, target, finding, f"found {quote(_shown(values, row))}")
        name = quote(target.name)
        remedy = "If that marks a missing value, pass missing=[{}]. "
        remedy += f'If the column holds words, pass types={{{name}: "category"}}.'
        if isinstance(values, Cells):
            remedy = option_that_reads(_shown(values, int(where.argmax()))) + remedy
        self.fault(where, target, expected, remedy)

    def column(self, target: AnyTarget, has_shape: bool = False) -> Values:
        """A column's values, once it is sure that they are single values, or else arrays."""
        values = self.batch.column(target.name)
        if values is None or not len(values):
            return None
        if isinstance(values, Cells):
            is_shaped = values.holds == "arrays"
        else:
            is_shaped = isinstance(values, Lists) or values.ndim > 1
        if is_shaped != has_shape and target.type.name != "json":
            raise self.mismatch(target, values)
        return values

    def mismatch(self, target: AnyTarget, values: Values) -> Exception:
        """The error for a column of a wholly other kind than before."""
        found = find_kind([values], self.terms.spelling, ())
        if not target.told:
            finding = found if target.is_blank else Finding("json")
            return self.surprise(0, target, finding, f"it holds {found.kind} values")
        return InputError(
            f"{self.batch.where(self.batch.place(0))}, column {quote(target.name)}: expected "
            f"{target.type.name} values from here on, found {found.kind} values.\n"
            "Mend the column, or leave it out with exclude=."
        )


def as_cells(rows: Conversion, target: AnyTarget) -> Cells:
    """A column as strings, empty where it is missing."""
    values = rows.column(target)
    kind = target.type.name
    if values is None:
        return Cells.of([None])[np.zeros(rows.batch.rows, np.intp)]
    if kind == "json":
        return _as_json(target, values)
    if not isinstance(values, Cells):
        assert isinstance(values, np.ndarray)
        values = _spelled(values)
    elif values.holds in ("json", "bytes") and kind != "bytes" and not target.told:
        raise rows.mismatch(target, values)
    elif values.holds == "bytes" and kind != "bytes":
        invalid = [cell.decode("utf-8", "ignore").encode() != cell for cell in values.raw()]
        rows.fault(np.array(invalid), target, "UTF-8 text")
    values = values.compact()
    usual = values.holds == "spelled" and target.type.has_words
    markers = target.type.all_markers if usual else frozenset(target.type.markers)
    if not markers:
        return values
    marked = marked_rows(values, markers)
    if not len(marked):
        return values
    if len(marked_rows(values[marked], _NA)):
        rows.lost_na.add(target.name)
    return values.emptied(marked)


def as_word_lists(rows: Conversion, target: AnyTarget, separator: str, room: Room) -> WordLists:
    """A column as lists of strings, which are empty where they are missing."""
    values = rows.batch.column(target.name)
    if isinstance(values, Cells) and values.holds == "bytes":
        raise rows.mismatch(target, values)
    is_text = isinstance(values, Cells) and values.holds not in ("json", "arrays")
    cells = as_cells(rows, target) if values is None or is_text else _as_json(target, values)
    row = int(cells.lengths.argmax())
    size = _OBJECT_BYTES * (int(cells.lengths[row]) - PIECE)
    room.require(f"{rows.batch.where(rows.batch.place(row))}: this long list", size)
    are_lists: list[bool] = []

    def parsed(piece: Cells) -> list[WordList]:
        items = [it or [] for it in piece.strings()] if is_text else from_json(piece)
        lists = [as_words(item, separator) for item in items]
        are_lists.extend((it is not None for it in lists) if target.told else map(are_words, items))
        if is_text and separator == " ":
            note = (
                f"{{}} rows of {quote(target.name)} have one of {MARKS} but were split at spaces, "
            )
            rows.notes[note + "as the first rows were."] += sum(map(_has_marks, piece.strings()))
        return [it or [] for it in lists]

    lists = WordLists.of(map(parsed, pieces_of(cells)))
    is_other = ~np.array(are_lists)
    if is_other.any() and not target.told and target.role != "y":
        raise rows.surprise(
            int(is_other.argmax()), target, Finding("json"), "it is no list of words"
        )
    rows.fault(is_other, target, "a list of words")
    if not target.type.markers:
        return lists
    marked = marked_rows(lists.words, frozenset(target.type.markers))
    return replace(lists, words=lists.words.emptied(marked))


def _has_marks(text: str) -> bool:
    return not is_bracketed(text) and any(mark in text for mark in MARKS)


def marked_rows(cells: Cells, markers: frozenset[str]) -> Array:
    """The numbers of the cells that are one of these markers."""
    book, shortest, longest = _book_of(markers)
    lengths = cells.lengths
    short = np.flatnonzero((lengths >= shortest) & (lengths <= longest))
    return short[cells[short].codes(book, add=False) > 0] if len(short) else short


def pieces_of(values: Sized) -> Iterator[Sized]:
    """Runs of rows that are about a `PIECE` long."""
    offsets = offsets_of(values.lengths + 1)
    start = 0
    while start < len(values):
        stop = max(int(offsets.searchsorted(offsets[start] + PIECE)) - 1, start + 1)
        yield values[start:stop]
        start = stop


def _spelled(values: Array) -> Cells:
    gaps = np.ma.getmaskarray(values) if hasattr(values, "mask") else values != values
    distinct, codes = np.unique(np.asarray(values), return_inverse=True)
    items = distinct if distinct.dtype.kind in "Mf" else distinct.tolist()
    return Cells.of([spell(item) for item in items])[codes].emptied(gaps)


def _as_json(target: AnyTarget, values: Array | Cells | Lists) -> Cells:
    if isinstance(values, Cells) and values.holds in ("json", "spelled"):
        return values
    if isinstance(values, Cells) and values.holds == "arrays":
        items = [row.tolist()[0] for row in rows_of(values)]
    elif isinstance(values, Lists):
        items = [piece.tolist() for piece in np.split(values.values, values.offsets[1:-1])]
    else:
        items = (
            [s or None for s in values.strings()] if isinstance(values, Cells) else values.tolist()
        )
    return Cells.of([as_json(target.name, item) for item in items], "json")


@lru_cache(maxsize=64)
def _book_of(markers: frozenset[str]) -> tuple[Codebook, int, int]:
    book = Codebook()
    cells = Cells.of(sorted(markers))
    cells.codes(book)
    return book, int(cells.lengths.min()), int(cells.lengths.max())


def _shown(values: Values, row: int) -> str:
    if isinstance(values, Cells):
        return values[row : row + 1].strings()[0]
    if isinstance(values, Lists):
        return str(values[row : row + 1].values.tolist()[:20])
    return "" if values is None or np.ma.is_masked(values[row]) else str(values[row])
