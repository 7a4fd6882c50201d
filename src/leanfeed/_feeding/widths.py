"""The lengths of a dataset's sequences, read without their values."""

from collections.abc import Iterator

import numpy as np

from leanfeed._columns.forms import Sequences
from leanfeed._errors import InputError
from leanfeed._feeding.forms import forms_for
from leanfeed._feeding.options import FeedOptions
from leanfeed._feeding.rows import ReadingList
from leanfeed._order import Ints
from leanfeed._store import Reader

_SCAN_ROWS = 32_768


class Widths:
    """How many cells each row takes in each of its sequence fields."""

    def __init__(self, rows: ReadingList, options: FeedOptions) -> None:
        self._rows = rows
        self._options = options
        self._reader = Reader()
        groups, numbers = rows.grouping
        sequences = [
            [form for form in forms_for(g.fields, options).values() if isinstance(form, Sequences)]
            for g in groups
        ]
        if not all(sequences) or any(group.span > 1 for group in groups):
            raise InputError(
                "bucket, tokens, pack_length and max_length need a field of sequences, and no "
                "windows.\nText becomes sequences when it is packed with tokenize=."
            )
        self._forms = [sequences[number] for number in numbers]

    def __call__(self, positions: Ints, epoch: int) -> Ints:
        """The width that each row needs of a batch, in an array of (rows, fields)."""
        padding = self._options.padding
        cells = self._uncut(positions, epoch)
        if padding.max_length:
            cells = np.minimum(cells, padding.max_length)
        if not padding.pack_length:
            cells = self._forms[0][0].rounded(cells)
        option = "pack_length" if padding.pack_length else "tokens"
        limit = padding.pack_length or self._options.tokens
        if limit and cells.max(initial=0) > limit:
            row = self._rows.name_of(positions[cells.max(axis=1).argmax()], epoch)
            raise InputError(
                f"{row} takes {cells.max():,} cells, but {option}={limit}.\n"
                f'Raise {option}, or pass max_length={limit} with too_long="cut" or "drop".'
            )
        return np.ascontiguousarray(cells)

    def may_exceed(self, cells: int) -> bool:
        """Whether some stored row takes more than `cells`."""
        return any(
            leaf.store.longest(form.name) + form.marks > cells
            for leaf, forms in zip(self._rows.leaves, self._forms, strict=True)
            for form in forms
        )

    def within(self, cells: int) -> Iterator[Ints]:
        """The positions of the rows that take at most `cells` in every field, in order."""
        for start in range(0, len(self._rows), _SCAN_ROWS):
            positions = np.arange(start, min(start + _SCAN_ROWS, len(self._rows)))
            yield positions[self._uncut(positions, 0).max(axis=1) <= cells]

    def _uncut(self, positions: Ints, epoch: int) -> Ints:
        cells = np.zeros((len(positions), max(map(len, self._forms))), np.int64)
        for leaf, rows, places in self._rows.locate(positions, epoch):
            for column, form in enumerate(self._forms[leaf]):
                _, lengths = self._reader.bounds(self._rows.leaves[leaf].store, form.name, rows)
                cells[places, column] = lengths + form.marks
        return cells
