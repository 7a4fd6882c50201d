"""Rules and their places, turned into a few native calls a batch."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from leanfeed._columns import batch_form
from leanfeed._data.encoder.labels import Relabel
from leanfeed._data.encoder.places import Block, Seating, Spot
from leanfeed._data.encoder.rules import EMBEDDED, UNKNOWABLE, Learned, Rule, as_packed
from leanfeed._errors import InputError, quote
from leanfeed._kernels.encoding import Bins, Put, Scale
from leanfeed._schema import Array, Batch, Column, Field, Schema

_DTYPES = {"x": np.dtype(np.float32), "categories": np.dtype(np.int32)}

Step = Callable[[Batch, Batch], None]
"""Reads a batch, and fills in some columns of the outputs."""
_StepMaker = Callable[[Block, Sequence["_Wire"]], Step]


class _Wire(NamedTuple):
    """A rule, where it reads, and the first column that it writes."""

    rule: Rule
    place: Spot
    target: int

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

    def __init__(self, learned: Learned, layout: Seating) -> None:
        self._learned = learned
        self._layout = layout
        self._widths = dict.fromkeys(_DTYPES, 0)
        groups: dict[tuple[_StepMaker, Block, str], list[_Wire]] = defaultdict(list)
        placed = list(zip(learned.rules, layout.places, strict=True))
        flags = [(_flag_of(rule), place) for rule, place in placed if rule.flag]
        self._folded: list[_Wire] = []
        for rule, place in placed + flags:
            output = _output_of(rule)
            wire = _Wire(rule, place, self._widths[output])
            groups[_maker_of(rule, place), place.block, output].append(wire)
            if rule.scores_by_fold:
                self._folded.append(wire)
            self._widths[output] += len(rule.names) or 1
        self._steps = [make(block, wires) for (make, block, _), wires in groups.items()]
        self._outputs = [(name, n, _DTYPES[name]) for name, n in self._widths.items() if n]
        self._replaced = {*layout.used, *(name for name, _, _ in self._outputs)}
        self._first = layout.places[0].block
        self._relabel = Relabel.of(learned, layout.classes)
        # Setting zeros first is needed only where one of several columns is marked.
        marks = any(len(rule.names) > 1 for rule in learned.rules)
        self._new = np.zeros if marks else np.empty

    def __reduce__(self) -> tuple[type["Encode"], tuple[Learned, Seating]]:
        return Encode, (self._learned, self._layout)

    def __call__(self, batch: Batch, folds: Array | None = None) -> Batch:
        """`folds` has each row's, from 1, or 0 for one that the encoder wasn't fitted on."""
        shape = self._first.rows_of(batch)
        rows = math.prod(shape)
        out = {name: self._new((rows, width), dtype) for name, width, dtype in self._outputs}
        for step in self._steps:
            step(batch, out)
        if folds is not None:
            self._leave_folds_out(batch, folds, out["x"])
        if len(shape) != 1:
            out = {name: values.reshape(*shape, values.shape[1]) for name, values in out.items()}
        for name in batch:
            if name not in self._replaced:
                out[name] = batch[name]
        return self._relabel(out) if self._relabel and "y" in out else out

    def _leave_folds_out(self, batch: Batch, folds: Array, x: Array) -> None:
        for wire, scores in zip(self._folded, self._scores_by_fold, strict=True):
            place = wire.place
            if place.table is None:
                codes = _named_codes(batch, wire.rule, place.block, place.column)
            else:
                codes = place.table.take(place.block.read(batch)[:, place.column], mode="clip")
            x[:, wire.target] = scores[folds, codes]

    @cached_property
    def _scores_by_fold(self) -> list[Array]:
        rules = (wire.rule for wire in self._folded)
        return [np.array([it.scores, *(it.scores_by_fold or ())], np.float32) for it in rules]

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


def _output_of(rule: Rule) -> str:
    return "categories" if rule.method in EMBEDDED else "x"


def _maker_of(rule: Rule, place: Spot) -> _StepMaker:
    if place.table is not None:
        return _recoding
    if rule.takes_words:
        return _naming
    return _scaling if rule.is_scaled else _binning


def _flag_of(rule: Rule) -> Rule:
    """A flag is a score for the codes of a single bin."""
    return replace(rule, edges=(), scores=(1.0, 0.0))


def _scaling(block: Block, wires: Sequence[_Wire]) -> Step:
    rules = [wire.rule for wire in wires]
    scale = Scale(
        [wire.place.column for wire in wires],
        [wire.target for wire in wires],
        [rule.shift for rule in rules],
        [rule.factor for rule in rules],
        [np.inf if rule.limit is None else rule.limit for rule in rules],
        [(rule.mean - rule.shift) * rule.factor for rule in rules],
    )
    logs = np.array([wire.target for wire in wires if wire.rule.method == "log"], np.intp)

    def step(batch: Batch, out: Batch) -> None:
        scale(block.floats(batch), out["x"])
        if len(logs):
            values = out["x"].take(logs, axis=1)
            out["x"][:, logs] = np.copysign(np.log1p(np.abs(values)), values)

    return step


def _binning(block: Block, wires: Sequence[_Wire]) -> Step:
    bins = Bins([wire.place.column for wire in wires], [wire.rule.edges or () for wire in wires])
    return _putting(lambda batch: bins(block.floats(batch)), range(len(wires)), wires)


def _recoding(block: Block, wires: Sequence[_Wire]) -> Step:
    def codes_of(batch: Batch) -> Array:
        return np.ascontiguousarray(block.read(batch), np.int32)

    return _putting(codes_of, [wire.place.column for wire in wires], wires)


def _naming(block: Block, wires: Sequence[_Wire]) -> Step:
    def codes_of(batch: Batch) -> Array:
        return np.column_stack(
            [_named_codes(batch, it.rule, block, it.place.column) for it in wires]
        )

    return _putting(codes_of, range(len(wires)), wires)


def _named_codes(batch: Batch, rule: Rule, block: Block, index: int) -> Array:
    words, which = block.words(batch, index)
    return np.asarray(rule.codes_of(as_packed(words, None, rule.origin))[which])


def _putting(
    codes_of: Callable[[Batch], Array], sources: Sequence[int], wires: Sequence[_Wire]
) -> Step:
    put = Put(sources, [wire.entries() for wire in wires])
    output = _output_of(wires[0].rule)

    def step(batch: Batch, out: Batch) -> None:
        if (failed := put(codes_of(batch), out[output])) >= 0:
            raise InputError(
                f"Column {quote(wires[failed].rule.name)} has a code whose value the encoder "
                "doesn't know, so it can't be hashed.\nUse data.map(encoder), which knows them."
            )

    return step
