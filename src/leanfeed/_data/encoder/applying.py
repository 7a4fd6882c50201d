"""Rules and their places, turned into a few native calls a batch."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from leanfeed._data.encoder.labels import Relabel
from leanfeed._data.encoder.places import Block, Layout, Place
from leanfeed._data.encoder.rules import EMBEDDED, UNKNOWABLE, Learned, Rule, as_packed
from leanfeed._errors import InputError, quote
from leanfeed._feeding import batch_form
from leanfeed._kernels.encoding import Bins, Put, Scale
from leanfeed._schema import Array, Batch, Column, Field, Schema

_DTYPES = {"x": np.dtype(np.float32), "categories": np.dtype(np.int32)}

Step = Callable[[Batch, Batch], None]
"""Reads a batch, and fills in some columns of the outputs."""


class _Task(NamedTuple):
    """A rule, where it reads, and the first column that it writes."""

    rule: Rule
    place: Place
    target: int

    @property
    def output(self) -> str:
        return "categories" if self.rule.method in EMBEDDED else "x"

    def entries(self) -> Array:
        """For each code that comes, the column to write and the bits to write there."""
        rule = self.rule
        table = self.place.table
        codes = np.arange(rule.size, dtype=np.int32) if table is None else table
        entries = np.full((len(codes), 2), self.target, np.int32)
        if rule.method in EMBEDDED:
            entries[:, 1] = codes
        elif rule.scores is not None:
            entries[:, 1] = np.array(rule.scores, np.float32).view(np.int32)[codes]
        else:
            entries[:, 0] += codes
            entries[:, 1] = np.float32(1).view(np.int32)
        entries[codes == UNKNOWABLE, 0] = -1
        return entries


class Encode:
    """The function from batch to batch. Threads share it, so a call changes nothing in it."""

    def __init__(self, learned: Learned, layout: Layout) -> None:
        self._learned = learned
        self._layout = layout
        self._widths = dict.fromkeys(_DTYPES, 0)
        self._kinds: dict[tuple[Any, Block, str], list[_Task]] = defaultdict(list)
        placed = list(zip(learned.rules, layout.places, strict=True))
        flags = [(_flag_of(rule), place) for rule, place in placed if rule.flag]
        for rule, place in placed + flags:
            self._assign(rule, place)
        self._steps = [make(block, tasks) for (make, block, _), tasks in self._kinds.items()]
        self._outputs = [(name, n, _DTYPES[name]) for name, n in self._widths.items() if n]
        self._replaced = {*layout.used, *(name for name, _, _ in self._outputs)}
        self._first = layout.places[0].block
        self._relabel = Relabel.of(learned, layout.classes)
        # Setting zeros first is needed only where one of several columns is marked.
        marks = any(len(rule.names) > 1 for rule in learned.rules)
        self._new = np.zeros if marks else np.empty

    def __reduce__(self) -> tuple[Any, ...]:
        return Encode, (self._learned, self._layout)

    def _assign(self, rule: Rule, place: Place) -> None:
        make = _scaling if rule.is_scaled else _binning if rule.edges is not None else _naming
        output = _Task(rule, place, 0).output
        kind = _recoding if place.table is not None else make, place.block, output
        self._kinds[kind].append(_Task(rule, place, self._widths[output]))
        self._widths[output] += len(rule.names) or 1

    def __call__(self, batch: Batch) -> Batch:
        shape = self._first.rows_of(batch)
        rows = math.prod(shape)
        out = {name: self._new((rows, width), dtype) for name, width, dtype in self._outputs}
        for step in self._steps:
            step(batch, out)
        if len(shape) != 1:
            out = {name: values.reshape(*shape, values.shape[1]) for name, values in out.items()}
        for name in batch:
            if name not in self._replaced:
                out[name] = batch[name]
        return self._relabel(out) if self._relabel and "y" in out else out

    def schema(self, before: Schema) -> Schema:
        """The schema of what it returns."""
        shape = batch_form(before.fields[self._first.field])[1]
        shape = shape if self._first.width is None else shape[:-1]
        fields = {name: Field(dtype, (*shape, width)) for name, width, dtype in self._outputs}
        fields |= {name: it for name, it in before.fields.items() if name not in self._replaced}
        columns = [Column(name, "number", "x", n) for n, name in enumerate(self._learned.names)]
        embedded = enumerate(self._learned.sizes)
        columns += [Column(name, "integer", "categories", n) for n, name in embedded]
        columns += [column for column in before.columns if column.field not in self._replaced]
        schema = Schema(fields, tuple(columns))
        return self._relabel.schema(schema) if self._relabel and "y" in fields else schema


def _flag_of(rule: Rule) -> Rule:
    """A flag is a score for the codes of a single bin."""
    return replace(rule, edges=(), scores=(1.0, 0.0))


def _scaling(block: Block, tasks: Sequence[_Task]) -> Step:
    rules = [task.rule for task in tasks]
    scale = Scale(
        [task.place.column for task in tasks],
        [task.target for task in tasks],
        [rule.shift for rule in rules],
        [rule.factor for rule in rules],
        [np.inf if rule.limit is None else rule.limit for rule in rules],
        [(rule.mean - rule.shift) * rule.factor for rule in rules],
    )
    logs = np.array([task.target for task in tasks if task.rule.method == "log"], np.intp)

    def step(batch: Batch, out: Batch) -> None:
        scale(block.floats(batch), out["x"])
        if len(logs):
            values = out["x"].take(logs, axis=1)
            out["x"][:, logs] = np.copysign(np.log1p(np.abs(values)), values)

    return step


def _binning(block: Block, tasks: Sequence[_Task]) -> Step:
    bins = Bins([task.place.column for task in tasks], [task.rule.edges or () for task in tasks])
    return _putting(lambda batch: bins(block.floats(batch)), range(len(tasks)), tasks)


def _recoding(block: Block, tasks: Sequence[_Task]) -> Step:
    def codes_of(batch: Batch) -> Array:
        return np.ascontiguousarray(block.read(batch), np.int32)

    return _putting(codes_of, [task.place.column for task in tasks], tasks)


def _naming(block: Block, tasks: Sequence[_Task]) -> Step:
    def column(batch: Batch, rule: Rule, index: int) -> Array:
        words, which = block.words(batch, index)
        return np.asarray(rule.codes_of(as_packed(words, None, rule.origin))[which])

    def codes_of(batch: Batch) -> Array:
        return np.column_stack([column(batch, it.rule, it.place.column) for it in tasks])

    return _putting(codes_of, range(len(tasks)), tasks)


def _putting(
    codes_of: Callable[[Batch], Array], sources: Sequence[int], tasks: Sequence[_Task]
) -> Step:
    put = Put(sources, [task.entries() for task in tasks])
    output = tasks[0].output

    def step(batch: Batch, out: Batch) -> None:
        if (failed := put(codes_of(batch), out[output])) >= 0:
            raise InputError(
                f"Column {quote(tasks[failed].rule.name)} has a code whose value the encoder "
                "doesn't know, so it can't be hashed.\nUse data.map(encoder), which knows them."
            )

    return step
