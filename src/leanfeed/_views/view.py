"""What a `Dataset` is made of, for the modules that make one view out of another."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from leanfeed._feeding import FeedOptions, Leaf, Passes, Positions, ReadingList, Step, batch_form
from leanfeed._order import Ints
from leanfeed._schema import Batch, Schema
from leanfeed._store import IndexWriter, Store
from leanfeed._system import MB, cores
from leanfeed._views.positions import Indexed, Whole
from leanfeed._views.steps import Bindable, BoundMap, Map, Pick, schema_of

_SCAN_BYTES = 1 * MB
_SAMPLE_ROWS = 2


def default_threads() -> int:
    return min(cores(), 4)


@dataclass(frozen=True)
class View:
    """Rows, and `known`: their schema. After a user's map it is the view before that instead.

    Only a trial batch tells what a user's map returns, so that waits until somebody asks.
    """

    rows: ReadingList
    known: "Schema | View"
    overlapping: bool = False
    """Whether these are windows that share rows."""

    @classmethod
    def of(cls, store: Store) -> "View":
        return cls(
            ReadingList(Whole(store), (Leaf(store, tuple(store.schema.fields)),)), store.schema
        )

    def __len__(self) -> int:
        return len(self.rows)

    def __getstate__(self) -> dict[str, object]:
        # The schema may hold long lists of categories, which workers can read for themselves.
        store = self.rows.leaves[0].store
        return {"rows": self.rows, "known": self.known, "overlapping": self.overlapping} | (
            {"known": store} if self.known is store.schema else {}
        )

    def __setstate__(self, state: dict[str, object]) -> None:
        known = state["known"]
        vars(self).update(state, known=known.schema if isinstance(known, Store) else known)

    @cached_property
    def schema(self) -> Schema:
        if isinstance(self.known, Schema):
            return self.known
        sample = next(self.scan(_SAMPLE_ROWS, threads=1), None)
        return schema_of(sample, self.known.schema) if sample else self.known.schema

    @property
    def plain(self) -> bool:
        """Whether batches are the stores' own fields."""
        return not any(leaf.steps for leaf in self.rows.leaves)

    def at(self, positions: Positions) -> "View":
        return replace(self, rows=ReadingList(positions, self.rows.leaves))

    def then(self, step: Step, known: "Schema | View") -> "View":
        leaves = tuple(replace(leaf, steps=(*leaf.steps, step)) for leaf in self.rows.leaves)
        return replace(self, rows=ReadingList(self.rows.positions, leaves), known=known)

    def map(self, function: Callable[..., Batch], random: bool) -> "View":
        if isinstance(function, Bindable):
            bound, schema = function._bind(self.schema)
            return self.then(BoundMap(function, bound, _row_bytes(schema)), schema)
        step = Map(function, function, random)
        step.number = max(sum(getattr(s, "random", 0) for s in it.steps) for it in self.rows.leaves)
        return self.then(step, self)

    def select(self, names: Sequence[str]) -> "View":
        pick = Pick.of(self.schema, names)
        needed = tuple(dict.fromkeys(field for _, field, _ in pick.picks))
        leaves = tuple(it if it.steps else replace(it, names=needed) for it in self.rows.leaves)
        narrowed = replace(self, rows=ReadingList(self.rows.positions, leaves))
        if self.plain and all(name == field for name, field, _ in pick.picks):
            return replace(narrowed, known=pick.schema(self.schema))
        return narrowed.then(pick, pick.schema(self.schema))

    def scan(self, rows: int | None = None, *, threads: int | None = None) -> Iterator[Batch]:
        """All rows in order, `rows` or about a megabyte at a time."""
        if rows is None:
            stored = (f for leaf in self.rows.leaves for f in leaf.fields.values())
            kinds = {field.kind for field in stored if field.ragged}
            size = max(
                _row_bytes(self.known_schema), self.rows.row_bytes * self.rows.leaves[0].span
            )
            most = 16 if "image" in kinds else 1024 if kinds else 32_768
            rows = max(1, min(_SCAN_BYTES // size, most))
        options = FeedOptions(rows, False, threads=threads or default_threads(), once=True)
        return iter(Passes(self.rows, options))

    @property
    def known_schema(self) -> Schema:
        """The last schema that is known without a trial batch."""
        return self.known if isinstance(self.known, Schema) else self.known.known_schema

    def index_writer(self) -> IndexWriter:
        return IndexWriter(self.rows.leaves[0].store.folder, len(self))

    def only(self, chosen: Iterable[Ints]) -> "View":
        """The rows at some ascending positions, which go into an index on disk."""
        with self.index_writer() as writer:
            for positions in chosen:
                writer.write(positions)
            return self.at(Indexed(self.rows.positions, writer.finish()))


def _row_bytes(schema: Schema) -> int:
    forms = map(batch_form, schema.fields.values())
    return sum(dtype.itemsize * math.prod(size or 1 for size in shape) for dtype, shape in forms)
