"""A view is its recipe: a tree of nodes, each of which answers from its parents' answers."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np

from leanfeed._columns import batch_form, check_known, field_type, undecoded_field
from leanfeed._feeding import (
    FeedOptions,
    Fetcher,
    Leaf,
    Merger,
    Padding,
    Passes,
    ReadingList,
    Step,
    fills_of,
)
from leanfeed._schema import Batch, Schema
from leanfeed._store import Store
from leanfeed._system import MB, cores
from leanfeed._trees import bottom_up, solve
from leanfeed._views.names import find_clearly, look_up
from leanfeed._views.positions import Choice, Chosen, Sliced, Traits, Whole
from leanfeed._views.steps import Pick

Needed = tuple[str, ...] | None
"""The fields that are asked of a view, or None for all."""

_SCAN_BYTES = 1 * MB
_FUNCTION_ROWS = 128
_CACHES = ("schema", "rows", "fetch")


def default_threads() -> int:
    return min(cores(), 4)


@dataclass(eq=False)
class Preparation:
    """One `map`, `assign` or `windows`. Those of one `role` can stand for each other."""

    role: str
    recipe: object
    view: "View | None"
    """The node that does it, unless only its result was saved."""
    skipped: bool = False
    """Whether new rows go without it, as they do without random noise."""

    @cached_property
    def digest(self) -> str:
        from leanfeed._digest import digest

        return digest(self.role, self.recipe) if self.view else str(self.recipe)

    def equals(self, other: "Preparation") -> bool:
        if self.role != other.role:
            return False
        return self.recipe is other.recipe or self.digest == other.digest


class View(ABC):
    """It never changes. A new kind answers the abstract methods, and then composes."""

    untried = False
    """Whether only a trial of the user's function can tell its schema."""

    def __init__(self, count: int, traits: Traits, *parents: "View") -> None:
        self.count = count
        self.traits = traits
        self.parents = parents

    @abstractmethod
    def described(self) -> Schema:
        """Its fields, columns and codes. The parents' `schema`s are at hand by then."""

    @abstractmethod
    def needs(self, needed: Needed) -> Sequence[tuple["View", Needed]]:
        """The views that it reads, and the fields that it takes of each."""

    @abstractmethod
    def lowered(self, read: list[ReadingList], needed: Needed) -> ReadingList:
        """What a feed reads and does to give just the needed fields."""

    @abstractmethod
    def over(self, *parents: "View") -> "View":
        """The same recipe on other parents, which have the same rows but other fields."""

    def source(self, name: str, found: list["View"]) -> "View | None":
        """Its rows of a column before any map, from those of its parents. None if it makes it."""
        return self.over(*found) if found else None

    def preparations(self) -> tuple[Preparation, ...]:
        """What it does to each row, that a model's new rows need too."""
        return ()

    def __len__(self) -> int:
        return self.count

    def __bool__(self) -> bool:
        return True

    def __getstate__(self) -> dict[str, object]:
        # A schema may hold long lists of categories, which workers can read for themselves.
        return {name: value for name, value in vars(self).items() if name not in _CACHES}

    @property
    def nodes(self) -> list["View"]:
        """All views that it is made of, each after its parents. It is the last."""
        return list(bottom_up(self, lambda view: view.parents))

    @cached_property
    def schema(self) -> Schema:
        for view in bottom_up(self, lambda it: [p for p in it.parents if "schema" not in vars(p)]):
            vars(view)["schema"] = view.described()
        return self.schema

    @property
    def known(self) -> "View":
        """The last view on the way here whose schema takes no trial."""
        view = self
        while view.untried:
            view = view.parents[0]
        return view

    @cached_property
    def rows(self) -> ReadingList:
        root: tuple[View, Needed] = (self, None)

        def lowered(asked: tuple[View, Needed], read: list[ReadingList]) -> ReadingList:
            return asked[0].lowered(read, asked[1])

        return solve(root, lambda asked: asked[0].needs(asked[1]), lowered)

    @cached_property
    def fetch(self) -> Fetcher:
        return Fetcher(self.rows)

    @property
    def store(self) -> Store:
        """The first store, beside which the view's own files go."""
        view = self
        while view.parents:
            view = view.parents[0]
        return view.rows.leaves[0].store

    def take(self, choice: Choice) -> "Take":
        return Take(self, choice)

    def slice(self, rows: range) -> "Take":
        return Take(self, Sliced(rows))

    def select(self, names: Sequence[str]) -> "View":
        """These fields and columns. Where a name is both, it means the field."""
        return Select(self, Pick.of(self.schema, names))

    def samples(self) -> list[Batch]:
        """A trial batch, if any row is stored; and, if it is padded, the same with more padding."""
        rows = self.rows
        if not len(rows):  # a function's results are of one form, whichever rows it gets
            leaf = rows.leaves[0]
            starts = Sliced(range(leaf.store.rows - leaf.span + 1))
            rows = ReadingList(Chosen(Whole(leaf.store), starts), (leaf,))
        if not len(rows):
            return []
        fields = (field for leaf in rows.leaves for field in leaf.fields.values())
        spares = (0, 1) if any(None in batch_form(field)[1] for field in fields) else (0,)
        return [Fetcher(rows, spare)(*range(min(len(rows), 2))) for spare in spares]

    def read(self) -> Batch:
        """All rows as one batch."""
        fields = self.known.schema.fields
        merger = Merger(len(self), fills_of(fields, Padding()))
        start = 0
        for batch in self.passes():
            stop = start + rows_in(batch)
            merger.add(batch, slice(start, stop))
            start = stop
        for name, field in () if len(self) else self.schema.fields.items():
            dtype, shape = batch_form(field)
            merger.batch[name] = np.empty((0, *(size or 0 for size in shape)), dtype)
            if None in shape:
                merger.batch[f"{name}_mask"] = np.empty((0,) * (1 + shape.count(None)), bool)
        return merger.batch

    def passes(
        self, rows: int | None = None, memory: int | None = None, workers: int = 0
    ) -> Passes:
        """All rows in order, `rows` at a time; or about a megabyte, or as many as fit `memory`."""
        threads = default_threads() if memory is None else 1
        count = rows or self._scan_rows()
        options = FeedOptions(count, False, threads=threads, workers=workers, once=True)
        while memory and not rows and count > 1 and Passes(self.rows, options).least() > memory:
            count //= 2
            options = replace(options, batch_size=count)
        return Passes(self.rows, replace(options, memory=memory))

    def _scan_rows(self) -> int:
        groups = self.rows.grouping[0]
        most = min(field_type(it).scan_rows for g in groups for it in g.fields.values())
        size = max(row_bytes(self.known.schema), self.rows.row_bytes * self.traits.span)
        if self.rows.by_row:  # so that even a few slow rows are shared among workers
            most = min(most, _FUNCTION_ROWS)
        return max(1, min(_SCAN_BYTES // size, most))

    def scan(
        self, rows: int | None = None, memory: int | None = None, workers: int = 0
    ) -> Iterator[Batch]:
        """The same batches, in which every field that varies in length has its mask."""
        if not (maskless := self._maskless()):
            return iter(self.passes(rows, memory, workers))
        # Nothing tells their padding from their values, but a row on its own has none.
        return (
            batch | {f"{name}_mask": np.ones(batch[name].shape[:n], bool) for name, n in maskless}
            for batch in self.passes(1, memory, workers)
        )

    def _maskless(self) -> list[tuple[str, int]]:
        """The fields that a function made from padded ones, each with the axes of its mask."""
        if not self.traits.mapped or not len(self):
            return []
        shapes = {name: batch_form(field)[1] for name, field in self.schema.fields.items()}
        padded = {name: shape for name, shape in shapes.items() if None in shape}
        sample = self.fetch(0) if padded else {}
        return [
            (name, 1 + len(shape) - shape[::-1].index(None))
            for name, shape in padded.items()
            if f"{name}_mask" not in sample
        ]


class Stored(View):
    """A store's rows."""

    def __init__(self, store: Store) -> None:
        check_known(store.schema, store.folder.location)
        past = store.manifest.notes.get("view", {})
        saved_twice, saw_labels = (bool(past.get(it)) for it in ("shares_rows", "saw_labels"))
        super().__init__(store.rows, Traits(saved_twice=saved_twice, saw_labels=saw_labels))
        self._store = store

    def described(self) -> Schema:
        return self._store.schema

    def needs(self, needed: Needed) -> Sequence[tuple[View, Needed]]:
        return ()

    def lowered(self, read: list[ReadingList], needed: Needed) -> ReadingList:
        leaf = Leaf(self._store, needed or tuple(self._store.schema.fields))
        return ReadingList(Whole(self._store), (leaf,))

    def over(self, *parents: View) -> View:
        return self

    def preparations(self) -> tuple[Preparation, ...]:
        saved = self._store.manifest.notes.get("view", {}).get("prepared", ())
        return tuple(Preparation(role, digest, None) for role, digest in saved)


class Take(View):
    """Some of the parent's rows."""

    def __init__(self, parent: View, choice: Choice) -> None:
        super().__init__(choice.count, choice.traits(parent.traits), parent)
        self.choice = choice
        self.untried = parent.untried

    def described(self) -> Schema:
        return self.parents[0].schema

    def needs(self, needed: Needed) -> Sequence[tuple[View, Needed]]:
        return [(self.parents[0], needed)]

    def lowered(self, read: list[ReadingList], needed: Needed) -> ReadingList:
        return ReadingList(Chosen(read[0].positions, self.choice), read[0].leaves)

    def over(self, *parents: View) -> View:
        return Take(parents[0], self.choice)


class Select(View):
    """Some of the parent's fields and columns."""

    def __init__(self, parent: View, pick: Pick) -> None:
        super().__init__(len(parent), parent.traits, parent)
        self._pick = pick

    def described(self) -> Schema:
        return self._pick.schema(self.parents[0].schema)

    def needs(self, needed: Needed) -> Sequence[tuple[View, Needed]]:
        return [(self.parents[0], self._pick.only(needed).fields)]

    def lowered(self, read: list[ReadingList], needed: Needed) -> ReadingList:
        pick = self._pick.only(needed)
        return read[0] if pick.is_whole else then(read[0], pick)

    def over(self, *parents: View) -> View:
        return Select(parents[0], self._pick.anew(parents[0].schema, self.schema))

    def source(self, name: str, found: list[View]) -> View | None:
        return found[0]


class Stepped(View):
    """All the parent's rows, after a step that may read any of their fields."""

    step: Step

    def needs(self, needed: Needed) -> Sequence[tuple[View, Needed]]:
        return [(self.parents[0], None)]

    def lowered(self, read: list[ReadingList], needed: Needed) -> ReadingList:
        return then(read[0], self.step, needed)

    def source(self, name: str, found: list[View]) -> View | None:
        return found[0]


def rebuilt(view: View, instead: Callable[[View], View | None]) -> View:
    """The view, with each node for which there is one `instead` replaced by that."""
    instead = cache(instead)

    def answer(node: View, parents: list[View]) -> View:
        return instead(node) or (node if tuple(parents) == node.parents else node.over(*parents))

    return solve(view, lambda node: () if instead(node) else node.parents, answer)


def source_of(view: View, name: str) -> View | None:
    """One column as the stores have it, in the view's codes; or else as the view makes it."""

    def answer(node: View, found: list[View | None]) -> View | None:
        if all(found) and (source := node.source(name, [it for it in found if it])):
            return source
        if look_up(node.schema, name):
            find_clearly(node.schema, name)
            return node.select([name])
        return None

    return solve(view, lambda node: node.parents, answer)


def undecoded(view: View) -> View:
    """The same rows, but with pictures and wide sparse rows as the bytes that are stored."""

    def raw(node: View) -> View | None:
        if node.parents:
            return None
        fields = {name: undecoded_field(field) for name, field in node.schema.fields.items()}
        lost = {name for name, field in node.schema.fields.items() if fields[name] is not field}
        columns = (it for it in node.schema.columns if it.index is None or it.field not in lost)
        manifest = replace(node.store.manifest, schema=Schema(fields, tuple(columns)))
        return Stored(Store(node.store.folder, manifest)) if lost else None

    return view if view.traits.mapped else rebuilt(view, raw)


def then(rows: ReadingList, step: Step, needed: Needed = None) -> ReadingList:
    """The same rows after one more step, and with only the needed fields of what that gives."""
    steps = (step, Pick.whole(needed)) if needed else (step,)
    leaves = tuple(replace(leaf, steps=leaf.steps + steps) for leaf in rows.leaves)
    return ReadingList(rows.positions, leaves)


def row_bytes(schema: Schema) -> int:
    forms = map(batch_form, schema.fields.values())
    return sum(dtype.itemsize * math.prod(size or 1 for size in shape) for dtype, shape in forms)


def rows_in(batch: Batch) -> int:
    return int(next(iter(batch.values())).shape[0])
