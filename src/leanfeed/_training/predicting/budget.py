"""How predictions' budget is shared between the feed and the file, once their width is known."""

import math
from dataclasses import dataclass

from leanfeed._system import MB, too_small

PIECE_BYTES = 2 * MB
WRITING_BYTES = 12 * PIECE_BYTES  # a piece in parts, whole, as a table, and encoded

_PIECE_COPIES = 3  # of a piece that is one wide batch: as it came, as a table, and the next
_COLUMN_BYTES = 5000  # for each column's array, field and encoder
_CHUNK_BYTES = 1100  # that Parquet's writer holds to the end, for each column of each row group
_SMALL_INDEX = 2 * MB
_PARTS = 4  # of what is beyond the least, the feed gets one; pieces are short, so more buys nothing


@dataclass(frozen=True)
class FeedShare:
    """The feed gets one of the `parts` of what `besides` leaves of a budget."""

    besides: int
    parts: int = 1

    def of(self, budget: int) -> int:
        return (budget - self.besides) // self.parts

    def budget_for(self, feed: int) -> int:
        return self.besides + self.parts * feed


@dataclass(frozen=True)
class FileBudget:
    """`least` is what `total` must be for narrow outputs, and `total` is None for no limit."""

    total: int | None
    least: int
    rows: int
    batch_size: int
    workers: int
    is_parquet: bool

    def feed_share(self, least_for_the_feed: int) -> FeedShare:
        return FeedShare(self.least - _PARTS * least_for_the_feed, _PARTS)

    def group_rows(self, columns: int, row_bytes: int) -> int:
        """The rows to gather for a row group, or 0 if each piece can be one.

        Parquet's index grows with every group, so the two together are least where they are equal.
        """
        piece_rows = self._piece_rows(row_bytes)
        if self._index_bytes(columns, piece_rows) <= _SMALL_INDEX:
            return 0
        best = math.isqrt(self.rows * columns * _CHUNK_BYTES // max(row_bytes, 1))
        return min(best, self.rows) if best > piece_rows else 0

    def check(self, columns: int, row_bytes: int, at_least: int = 0) -> None:
        """Raise unless outputs of this width can be written. A refusal names `at_least`."""
        piece = min(self.batch_size, self.rows) * row_bytes
        group = self.group_rows(columns, row_bytes)
        size = (_PIECE_COPIES + self.workers - 1) * max(piece - PIECE_BYTES, 0)
        size += columns * _COLUMN_BYTES + group * row_bytes
        size += self._index_bytes(columns, group or self._piece_rows(row_bytes))
        beyond = max(size - 2 * _SMALL_INDEX, 0)  # that much is in WRITING_BYTES
        needed = self.least + math.ceil(beyond * _PARTS / (_PARTS - 1))
        if self.total is not None and self.total < needed:
            what = f"Predicting {columns:,} columns" if beyond else "Predicting"
            instead = "Use a smaller batch_size" if piece > beyond / 6 > 0 else ""
            raise too_small(what, max(needed, at_least), self.total, instead=instead)

    def _piece_rows(self, row_bytes: int) -> int:
        """At least."""
        batches = PIECE_BYTES // (self.batch_size * row_bytes + 200)
        return max(batches, 1) * self.batch_size

    def _index_bytes(self, columns: int, group_rows: int) -> int:
        return self.is_parquet * -(-self.rows // group_rows) * columns * _CHUNK_BYTES
