"""What a sample shows about each of its columns, worked out when it is asked for."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from leanfeed._columns.packing.finding import Finding
from leanfeed._columns.packing.inference import find_kind, find_spelling, strings_of
from leanfeed._columns.registry import named
from leanfeed._packing.blueprint import Planned
from leanfeed._packing.options import PackOptions
from leanfeed._packing.planning.names import ColumnNames
from leanfeed._schema.cells import Cells
from leanfeed._schema.markers import GAP_SIGNS, NUMBER_MARKERS
from leanfeed._schema.raw import RawBatch, Values
from leanfeed._schema.spelling import Spelling, read_floats

_VOTERS = 60  # columns of each sort that have a say in how numbers are spelled


class Findings:
    def __init__(
        self,
        sample: list[RawBatch],
        options: PackOptions,
        names: ColumnNames,
        known: Spelling | None,
    ) -> None:
        """`known` is the spelling of a store to be like, where it isn't the usual one."""
        self._sample = sample
        self._options = options
        self.missing: dict[str, list[str]] = {}  # the user's markers
        for name, markers in names.settings("missing", options.missing):
            self.missing.setdefault(name, []).extend(markers)
        self.are_optional = any(batch.optional for batch in sample)  # whether columns may be absent
        self._markers = NUMBER_MARKERS | GAP_SIGNS if options.default_missing else frozenset()
        self.names = dict.fromkeys(name for batch in sample for name in batch.names)
        self.classes = {name: it for batch in sample[::-1] for name, it in batch.classes.items()}
        self.types = {name: it for batch in sample for name, it in batch.types.items()}
        self._plain = self._plain_numbers()
        self._has_plain_numbers = names.source.has_plain_numbers
        self.spelling = self._spelling(names.source.separator == ",", known)
        if self.spelling.decimal != ".":
            self._plain = set()

    def pieces(self, name: str) -> list[Values]:
        return [batch.column(name) for batch in self._sample]

    def of(self, name: str) -> Finding:
        if name in self._plain and name not in self.missing:
            return Finding("number")
        markers = self._markers | {*self.missing.get(name, ())}
        return find_kind(self.pieces(name), self.spelling, markers, self._options.day_first)

    def as_time(self, name: str) -> Finding:
        """Of a column that is known to hold times."""
        day_first = self._options.day_first
        cells = [piece for piece in self.pieces(name) if isinstance(piece, Cells)]
        quoted = [replace(piece, holds="quoted") for piece in cells]
        found = find_kind(quoted, self.spelling, self._markers, day_first)
        return found if named(found.kind).is_time else Finding("time", day_first=day_first)

    def markers_in(self, targets: Sequence[Planned]) -> tuple[str, ...]:
        seen: set[str] = set()
        for target in targets[:_VOTERS]:
            if target.type.is_number or target.type.is_time or target.type.has_words:
                cells = [p for p in self.pieces(target.name)[:20] if isinstance(p, Cells)]
                short = [p[p.lengths <= 4] for p in cells if p.holds == "spelled"]
                seen |= strings_of(short).keys() & target.type.all_markers & self._markers
        return tuple(sorted(seen))

    def _plain_numbers(self) -> set[str]:
        """The columns of text with plain numbers alone, found for all of them at once."""
        seen: set[str] = set()
        odd: set[str] = set()
        for batch in self._sample:
            odd.update(batch.values)
            if isinstance(batch.grid, Cells) and batch.rows:
                names = np.array(list(batch.positions), object)
                columns = list(batch.positions.values())
                plain = Spelling(booleans={})
                values, bad = read_floats(batch.grid, columns, plain, self._markers, False)
                seen.update(names[~np.isnan(values).all(axis=0)])
                odd.update(() if bad is None else names[bad.any(axis=0)])
        return seen - odd

    def _spelling(self, commas_part: bool, known: Spelling | None) -> Spelling:
        options = self._options
        spelling = Spelling.of(".", "", options.booleans)
        if options.decimal or options.thousands is not None:
            decimal = options.decimal or ("," if options.thousands == "." else ".")
            return replace(spelling, decimal=decimal, thousands=options.thousands or "")
        if self._has_plain_numbers:
            return spelling
        spelled = {name for b in self._sample if isinstance(b.grid, Cells) for name in b.positions}
        wanted = [name for name in self.names if name in spelled and options.is_chosen(name)]
        odd = [name for name in wanted if name not in self._plain]
        if not odd and known is None:
            return spelling
        voters = odd[:_VOTERS] + [name for name in wanted if name in self._plain][:_VOTERS]
        columns = ((name, strings_of(self.pieces(name))) for name in voters)
        return find_spelling(columns, spelling, self._markers, commas_part, known)
