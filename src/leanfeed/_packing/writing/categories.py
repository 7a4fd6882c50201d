"""Codes for categories and for a label's classes."""

import unicodedata
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from leanfeed._errors import quote
from leanfeed._files import Folder
from leanfeed._kernels.codebook import Codebook, hash_cells
from leanfeed._packing.blueprint import Blueprint, Target
from leanfeed._packing.writing.frequent import Spool
from leanfeed._packing.writing.numbers import drop_unlabeled
from leanfeed._packing.writing.output import Output, Statistics
from leanfeed._packing.writing.values import Conversion, as_cells
from leanfeed._schema import Array, Column, Field, Ragged, Strings
from leanfeed._schema.cells import Cells
from leanfeed._schema.spelling import Spelling
from leanfeed._store import Part, rewrite
from leanfeed._system import Room

OTHER = "<other>"

_MOST_COMPARED = 2000  # values, when looking for two spellings of one


class _Columns(list[Cells]):
    def __getitem__(self, rows: Any) -> Any:
        return _Columns(cells[rows] for cells in self)


class _Coder:
    """One column's codes, given in the order in which its values first come."""

    def __init__(self, target: Target, plan: Blueprint, room: Room) -> None:
        self.target = target
        self._room = room
        self.count = self.missing = 0
        self.book = codebook_for(target.name, room)
        self.options: dict[str, Any] = {}
        known = plan.like.column(target.name) if plan.like else None
        if known is not None and known.values is not None and "buckets" not in known.options:
            self._room.require(f"The categories of {quote(target.name)}", 24 * len(known.values))
            ragged = known.values.ragged
            Cells.between(ragged.values, ragged.offsets).codes(self.book)
        self.known = len(self.book)

    def encode(self, cells: Cells) -> Array:
        codes = self.codes(cells)
        self.count += (present := int(np.count_nonzero(cells.ends != cells.starts)))
        self.missing += len(cells) - present
        return codes

    def codes(self, cells: Cells) -> Array:
        return cells.codes(self.book)

    def values(self) -> Strings:
        return Strings.of(Ragged(self.book.text, self.book.offsets))

    def reports(self) -> Iterator[str]:
        if len(self.book) > _MOST_COMPARED:
            return
        seen: dict[str, str] = {}
        for value in self.values():
            plain = unicodedata.normalize("NFKC", value).casefold().strip().rstrip(".")
            if len(plain) > 1 and (twin := seen.setdefault(plain, value)) != value:
                yield (
                    f"Column {quote(self.target.name)} has both {quote(twin)} and {quote(value)}, "
                    "which differ only in case, accents, spaces or a period. They were kept apart."
                )
                return


def codebook_for(name: str, room: Room) -> Codebook:
    """A column's book of codes, which grows only as far as there is room."""

    def reserve(size: int) -> None:
        shown = quote(name)
        room.take(
            f"codes of {name}",
            f"Column {shown}, with {len(book):,} different values so far,",
            book.nbytes + size,
            f"Pass hash={{{shown}: 1_000_000}}, max_categories={{{shown}: 100_000}} "
            f'or types={{{shown}: "text"}}',
        )

    book = Codebook(reserve)
    return book


class _Hashed(_Coder):
    """A value's code is 1 + its hash modulo the buckets, which are named by their numbers."""

    def __init__(self, target: Target, plan: Blueprint, room: Room) -> None:
        super().__init__(target, plan, room)
        self._buckets: int = target.settings["buckets"]
        self.options = {"buckets": self._buckets}
        what = f"Naming {self._buckets:,} buckets of {quote(target.name)}"
        room.take(f"buckets of {target.name}", what, 28 * self._buckets, "Use fewer")

    def codes(self, cells: Cells) -> Array:
        hashes = hash_cells(cells.text, cells.starts, cells.ends)
        return np.where(cells.lengths > 0, hashes % np.uint64(self._buckets) + 1, 0)

    def values(self) -> Strings:
        width = len(str(self._buckets - 1)) + 1
        names = np.full((self._buckets, width), ord("#"), np.uint8)
        digits = np.arange(ord("0"), ord("9") + 1, dtype=np.uint8)
        for place in range(1, width):
            names[:, -place] = np.resize(digits.repeat(10 ** (place - 1))[: len(names)], len(names))
        return Strings.of(Ragged(names.reshape(-1), np.arange(0, names.size + 1, width)))

    def reports(self) -> Iterator[str]:
        return iter(())


class _Cut(_Coder):
    """The most frequent values keep codes of their own, and the rest share the first.

    Which they are is known only at the end, so until then the values wait on disk.
    """

    def __init__(self, target: Target, plan: Blueprint, room: Room) -> None:
        super().__init__(target, plan, room)
        self.options = {"other": OTHER}
        self.spool = None if self.known else Spool()
        self._others = 0

    def codes(self, cells: Cells) -> Array:
        if self.spool is not None:
            self.spool.write(cells)
            return np.zeros(len(cells), np.int32)
        return self.look_up(cells)

    def look_up(self, cells: Cells) -> Array:
        codes = np.abs(cells.codes(self.book, add=False))
        self._others += int((codes == 1).sum())
        return codes

    def choose(self) -> None:
        assert self.spool is not None
        most, least = (self.target.settings.get(key) for key in ("max_categories", "min_count"))
        frequent, _ = self.spool.frequent(most, least or 1, self._room, self.target.name)
        Cells.of([OTHER]).codes(self.book)
        frequent.codes(self.book)
        self.spool.rewind()

    def reports(self) -> Iterator[str]:
        if self._others:
            yield (
                f"Column {quote(self.target.name)} keeps {len(self.book) - 1:,} values; the rarer "
                f"ones, in {self._others:,} rows, became {quote(OTHER)}."
            )


class Categories(Output):
    """The matrix of codes, with 0 for missing."""

    def __init__(self, targets: list[Target], plan: Blueprint, room: Room) -> None:
        super().__init__(targets, plan, room)
        self.field = Field(np.dtype(np.int32), (len(targets),))
        self._coders = [_coder_for(target)(target, plan, room) for target in targets]

    def convert(self, rows: Conversion) -> _Columns:
        return _Columns(as_cells(rows, target) for target in self.targets)

    def commit(self, values: _Columns) -> Array:
        columns = [coder.encode(cells) for coder, cells in zip(self._coders, values, strict=True)]
        return np.ascontiguousarray(np.array(columns, np.int32).T)

    def finish(self, folder: Folder, parts: list[Part]) -> list[Part]:
        waiting = {n: c for n, c in enumerate(self._coders) if isinstance(c, _Cut) and c.spool}
        for coder in waiting.values():
            coder.choose()

        def filled(codes: Array) -> Array:
            for slot, coder in waiting.items():
                assert coder.spool is not None
                pieces = coder.spool.read(len(codes))
                codes[:, slot] = np.concatenate([coder.look_up(cells) for cells in pieces])
            return codes

        return (
            rewrite(folder, parts, self.name, self.field, self.field, filled) if waiting else parts
        )

    def columns(self) -> Iterator[Column]:
        for slot, coder in enumerate(self._coders):
            yield self.describe(coder.target, "category", slot, coder.values(), **coder.options)

    def statistics(self) -> Statistics:
        return {c.target.name: {"count": c.count, "missing": c.missing} for c in self._coders}

    def reports(self) -> Iterator[str]:
        return (report for coder in self._coders for report in coder.reports())

    def close(self) -> None:
        for coder in self._coders:
            if isinstance(coder, _Cut) and coder.spool:
                coder.spool.close()


def _coder_for(target: Target) -> type[_Coder]:
    if "buckets" in target.settings:
        return _Hashed
    return _Cut if target.settings.keys() & {"max_categories", "min_count", "other"} else _Coder


class Classes(Output):
    """A label of words, as indices into its sorted classes, with -1 for missing."""

    def __init__(self, targets: list[Target], plan: Blueprint, room: Room) -> None:
        super().__init__(targets, plan, room)
        self.field = Field(np.dtype(np.int64))
        self._coder = _Coder(self.target, plan, room)
        # Mostly the sample has every class, and then nothing has to be rewritten.
        seeds = in_order([seed for seed in self.target.seeds if seed not in self.target.markers])
        Cells.of(seeds).codes(self._coder.book)
        self._seeds = len(self._coder.book)
        self._classes: list[str] = []

    def convert(self, rows: Conversion) -> Cells:
        cells = as_cells(rows, self.target)
        drop_unlabeled(rows, self.target, cells.lengths == 0)
        return cells

    def commit(self, values: Cells) -> Array:
        return self._coder.encode(values) - np.int64(1)

    def finish(self, folder: Folder, parts: list[Part]) -> list[Part]:
        coder = self._coder
        self.room.require(
            f"Sorting the classes of {quote(self.target.name)}", 8 * coder.book.nbytes
        )
        found = list(coder.values())
        counts = coder.book.counts.tolist()
        new = [c for n, c in enumerate(found) if n >= coder.known and counts[n] > (n < self._seeds)]
        self._classes = found[: coder.known] + in_order(new)
        if self._classes == found:
            return parts
        places = {name: place for place, name in enumerate(self._classes)}
        recoded = np.array([*(places.get(name, -1) for name in found), -1])
        return rewrite(folder, parts, self.name, self.field, self.field, partial(np.take, recoded))

    def columns(self) -> list[Column]:
        return [self.describe(self.target, "class", None, Strings.of(self._classes))]

    def statistics(self) -> Statistics:
        return {self.target.name: {"count": self._coder.count, "missing": self._coder.missing}}

    def reports(self) -> Iterator[str]:
        yield from self._coder.reports()
        name = quote(self.target.name)
        known = self._coder.known
        if known and (new := self._classes[known:]):
            yield f"The label {name} has {len(new):,} new classes, such as {quote(new[0])}."
        elif 2 * len(self._classes) > self._coder.count >= 100:
            yield (
                f"The label {name} has {len(self._classes):,} classes in {self._coder.count:,} "
                "rows. If it is text to be predicted, pack it without label=."
            )


class Tags(Output):
    """A label of 1 for the positive tags and 0 for the negative ones, as Shifu makes it."""

    def __init__(self, targets: list[Target], plan: Blueprint, room: Room) -> None:
        super().__init__(targets, plan, room)
        self.field = Field(np.dtype(np.int64))
        tags = dict.fromkeys(plan.positive, 1) | dict.fromkeys(plan.negative, 0)
        self._tags = {_tag(tag, Spelling()): value for tag, value in tags.items()}
        self._rest = -1 if plan.positive and plan.negative else int(not plan.positive)
        self._counts = np.zeros(2, np.int64)

    def convert(self, rows: Conversion) -> Array:
        strings, codes = as_cells(rows, self.target).distinct()
        tags = (self._tags.get(_tag(text, self.plan.spelling), self._rest) for text in strings[1:])
        labels = np.array([-1, *tags])[codes]
        rows.dropped.append((labels < 0, "Dropped {} rows whose label is missing or has no tag."))
        return labels

    def commit(self, values: Array) -> Array:
        self._counts += np.bincount(values, minlength=2)
        return values

    def columns(self) -> list[Column]:
        return [self.describe(self.target, "integer")]

    def statistics(self) -> Statistics:
        count = int(self._counts.sum())
        ones = int(self._counts[1])
        mean = ones / max(count, 1)
        figures = {"min": float(ones == count), "max": float(ones > 0), "mean": mean}
        figures["std"] = (mean * (1 - mean)) ** 0.5
        return {self.target.name: {"count": count, "missing": 0, **(figures if count else {})}}

    def reports(self) -> Iterator[str]:
        for kind, count in zip(("negative", "positive"), self._counts, strict=True):
            if not count:
                yield f"No row's label is {kind}. Check the spelling of the tags."


def _tag(text: str, spelling: Spelling) -> str | float:
    number = spelling.number(text)
    return text if number is None else number


def in_order(classes: list[str]) -> list[str]:
    """Classes sorted as numbers if all are numbers, and otherwise as text."""
    numbers = {name: Spelling(booleans={}).number(name) for name in classes[:1]}
    if None not in numbers.values():
        spelling = Spelling(booleans={})
        numbers = {name: spelling.number(name) for name in classes}
    if None in numbers.values():
        return sorted(classes)
    return sorted(classes, key=lambda name: (numbers[name], name))
