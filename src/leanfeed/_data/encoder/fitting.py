"""The one pass in which an encoder learns."""

import heapq
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from leanfeed._data.columns import cell_shape
from leanfeed._data.encoder.choosing import Choice, Chooser, Settings
from leanfeed._data.encoder.places import Block
from leanfeed._data.encoder.rules import EVIDENCE, HASHED, OTHER, SCALED, Label, Learned, Rule
from leanfeed._errors import InputError, quote, warn
from leanfeed._feeding import batch_form
from leanfeed._schema import Array, Batch, Schema
from leanfeed._statistics import Moments, Sketch
from leanfeed._views.view import View

_MOST_ONEHOT = 1000
_MOST_CLASSES = 10_000  # of a label of numbers
_MOST_WORDS = 1_000_000  # of a column that has no codes in the store
_LEAST_DEVIATION = 1e-5  # this and the next are Shifu's
_SMOOTHING = 1e-10

Sides = dict[Any, Any]
"""Which rows of a batch have each label. Under `None` are all rows."""


def fit(settings: Settings, view: View) -> Learned:
    if not len(view):
        raise InputError("There are no rows to fit the encoder on.")
    chooser = Chooser(settings, view.schema)
    learners = _learners(chooser.choices, settings)
    labels = _Labels(settings, chooser.choices, view.schema)
    read = [choice.column.field for choice in chooser.choices] + ["y"] * labels.may_be_classes
    for batch in view.select(list(dict.fromkeys(read))).scan():
        sides = labels.add(batch)
        for learner in learners:
            learner.add(batch, sides)
    label = labels.finish()
    fitted = {rule.name: rule for it in learners for rule in it.rules(sorted(labels.counts))}
    rules = [fitted.get(choice.rule.name, choice.rule) for choice in chooser.choices]
    return Learned(rules, chooser.dropped, label, settings.label == "onehot", settings.balance)


def _uses_label(choice: Choice) -> bool:
    return choice.rule.method in EVIDENCE or (choice.takes_words and choice.rule.method == "zscore")


class _Labels:
    """Counts the classes, for as long as the label may be one of classes."""

    def __init__(self, settings: Settings, choices: Sequence[Choice], schema: Schema) -> None:
        self._binary_for = next(filter(_uses_label, choices), None)
        self._needed = settings.label == "onehot" or settings.balance
        self._names = next((it.values for it in schema.columns_of("y") if it.kind == "class"), None)
        self.counts: Counter[int] = Counter()
        self.may_be_classes = False
        if "y" in schema.fields:
            dtype, shape = batch_form(schema.fields["y"])
            self.may_be_classes = dtype.kind in "biuf" and (not shape or self._names is not None)
            if self._binary_for and shape != cell_shape(self._binary_for.column, schema):
                self.may_be_classes = False
        self._check()

    def add(self, batch: Batch) -> Sides:
        sides: Sides = {None: slice(None)}
        if not self.may_be_classes:
            return sides
        labels = batch["y"].ravel()
        known = labels[labels == labels if self._names is None else labels >= 0]
        distinct, counts = np.unique(known, return_counts=True)
        if distinct.dtype.kind == "f" and not (np.isfinite(known) & (known == known.round())).all():
            self.may_be_classes = False
        else:
            self.counts.update(dict(zip(map(int, distinct), counts.tolist(), strict=True)))
            self.may_be_classes = self._names is not None or len(self.counts) <= _MOST_CLASSES
        self._check()
        return sides | {label: labels == label for label in self.counts if self._binary_for}

    def finish(self) -> Label | None:
        self.may_be_classes &= bool(self.counts)
        self._check(least=2)
        if not self.may_be_classes:
            return None
        codes = sorted(self.counts) if self._names is None else range(len(self._names))
        return Label(list(self._names or codes), [self.counts[code] for code in codes])

    def _check(self, least: int = 0) -> None:
        if self._binary_for and not (self.may_be_classes and least <= len(self.counts) <= 2):
            rule = self._binary_for.rule
            raise InputError(
                f"{quote(rule.method)} for {quote(rule.name)} needs a label with two classes, "
                "both among the rows.\nPack with label=, and positive= to merge classes."
            )
        if self._needed and not self.may_be_classes:
            raise InputError(
                'label="onehot" and balance=True need a label of classes: words, or up to '
                f"{_MOST_CLASSES:,} whole numbers, one a row."
            )


class _Learner:
    """Learns for some columns of one block."""

    def __init__(self, block: Block, choices: Sequence[Choice], settings: Settings) -> None:
        self.block = block
        self.choices = choices
        self.settings = settings
        self.indices = np.array([choice.place.column for choice in choices])

    def floats(self, batch: Batch) -> Array:
        values = self.block.floats(batch)
        return values if len(self.indices) == values.shape[1] else values.take(self.indices, 1)

    def add(self, batch: Batch, sides: Sides) -> None:
        raise NotImplementedError

    def rules(self, labels: Sequence[int]) -> Iterator[Rule]:
        """The fitted rules. Of two `labels`, the second is the positive one."""
        raise NotImplementedError


class _Scales(_Learner):
    def __init__(self, block: Block, choices: Sequence[Choice], settings: Settings) -> None:
        super().__init__(block, choices, settings)
        self._moments = Moments(len(choices))

    def add(self, batch: Batch, sides: Sides) -> None:
        self._moments.add(self.floats(batch))

    def rules(self, labels: Sequence[int]) -> Iterator[Rule]:
        flags = self.settings.missing_flags
        flattened = []
        for number, (rule, *_) in enumerate(self.choices):
            found = self._moments.of(number).to_json()
            low, high, mean, std = (found.get(key, 0.0) for key in ("min", "max", "mean", "std"))
            if ("min" in found and "std" not in found) or not math.isfinite(high - low):
                raise InputError(f"Column {quote(rule.name)} has numbers too large to be scaled.")
            flag = flags and found["missing"] > 0 if isinstance(flags, bool) else rule.name in flags
            rule = replace(rule, mean=mean, flag=flag)
            if rule.method == "zscore":
                rule = replace(rule, shift=mean, factor=_inverse(std), limit=self.settings.clip)
                flattened += [rule.name] * (low < high and not rule.factor)
            elif rule.method == "minmax":
                rule = replace(rule, shift=low, factor=1 / (high - low) if low < high else 0.0)
            yield rule
        if flattened:
            others = f" and {len(flattened) - 1:,} more" * (len(flattened) > 1)
            warn(
                f"The z-scores of column {quote(flattened[0])}{others} are all 0, since the "
                f'deviation is at most {_LEAST_DEVIATION}. "minmax" would keep such small changes.'
            )


class _Quantiles(_Learner):
    def __init__(self, block: Block, choices: Sequence[Choice], settings: Settings) -> None:
        super().__init__(block, choices, settings)
        self._sketches: dict[Any, Sketch] = {}

    def add(self, batch: Batch, sides: Sides) -> None:
        values = self.floats(batch)
        for side, rows in sides.items():
            if self.wants(side):
                if side not in self._sketches:
                    self._sketches[side] = Sketch(values.shape[1], values.dtype)
                self._sketches[side].add(values[rows])

    def wants(self, side: int | None) -> bool:
        return side is None

    def rules(self, labels: Sequence[int]) -> Iterator[Rule]:
        for number, choice in enumerate(self.choices):
            yield replace(choice.rule, edges=self._sketches[None].edges(number, choice.number))


class _Evidence(_Quantiles):
    """Bins that hold equally many positive rows, and each one's weight of evidence."""

    def wants(self, side: int | None) -> bool:
        return side is not None

    def rules(self, labels: Sequence[int]) -> Iterator[Rule]:
        sketches = [self._sketches[label] for label in labels]
        for number, choice in enumerate(self.choices):
            edges = sketches[1].edges(number, choice.number)
            counts = np.zeros((2, len(edges) + 2))
            for side, sketch in zip(counts, sketches, strict=True):
                values, weights = sketch.sample(number)
                np.add.at(side, 1 + np.searchsorted(edges, values, "right"), weights)
                side[0] = sketch.missing[number]
            scores = _scores(choice.rule.method, counts, self.settings.clip)
            yield replace(choice.rule, edges=edges, scores=scores)


class _Counts(_Learner):
    """How often each value of one column comes: by its code where it has one, else by its word."""

    def __init__(self, block: Block, choices: Sequence[Choice], settings: Settings) -> None:
        super().__init__(block, choices, settings)
        (self._choice,) = choices
        self._stored = self._choice.column.values
        self._met = {"": 0}
        self._counts: dict[Any, Array] = defaultdict(lambda: np.zeros(0, np.int64))

    def add(self, batch: Batch, sides: Sides) -> None:
        codes, size = self._codes(batch)
        for side, rows in sides.items():
            if side is None or _uses_label(self._choice):
                np.add.at(self._grown(side, size), codes[rows], 1)

    def _grown(self, side: int | None, size: int) -> Array:
        if (held := len(self._counts[side])) < size:
            self._counts[side] = np.pad(self._counts[side], (0, max(size - held, held)))
        return self._counts[side][:size]

    def _codes(self, batch: Batch) -> tuple[Array, int]:
        index = self._choice.place.column
        name = self._choice.rule.name
        met = self._met
        if self._stored is not None:
            codes = self.block.read(batch)[:, index]
            if not 0 <= codes.min() <= codes.max() <= len(self._stored):
                raise InputError(f"Column {quote(name)} has codes that stand for no value.")
            return codes, 1 + len(self._stored)
        words, which = self.block.words(batch, index)
        codes = np.array([met.setdefault(word, len(met)) for word in words])
        if len(met) > _MOST_WORDS:
            raise InputError(
                f"Column {quote(name)} has more than {_MOST_WORDS:,} values.\n"
                f'Use "hash" for it, or pack it with types={{{quote(name)}: "category"}}.'
            )
        return codes[which], len(met)

    def rules(self, labels: Sequence[int]) -> Iterator[Rule]:
        rule = self._choice.rule
        words = self._stored or list(self._met)[1:]
        size = 1 + len(words)
        kept = self._kept(words, self._grown(None, size))
        rule = replace(rule, values=[word for word, _ in kept])
        if _uses_label(self._choice):
            recoded = np.append(0, np.full(size - 1, OTHER))
            recoded[[code for _, code in kept]] = np.arange(2, rule.size)
            counts = [np.bincount(recoded, self._grown(it, size), rule.size) for it in labels]
            rule = replace(rule, scores=_scores(rule.method, np.array(counts), self.settings.clip))
        yield rule

    def _kept(self, words: Sequence[str], counts: Array) -> list[tuple[str, int]]:
        """The values that get a code of their own, in order, each with the code it came as."""
        choice = self._choice
        most = self.settings.max_categories
        frequent = counts[1:] >= self.settings.min_count
        name = quote(choice.rule.name)
        found = int(frequent.sum())
        if choice.rule.method == "onehot" and found > _MOST_ONEHOT and not (most or choice.asked):
            raise InputError(
                f"Column {name} has {found:,} values, and one-hot would give x as many columns.\n"
                f'Pass max_categories=100 or min_count=10, or columns={{{name}: "codes"}} for an '
                f'embedding. To have them all, pass columns={{{name}: "onehot"}}.'
            )
        merged = choice.column.options.get("other")
        pairs = (
            (word, code)
            for code, (word, wanted) in enumerate(zip(words, frequent, strict=True), 1)
            if wanted and word != merged
        )
        if most is None:
            return sorted(pairs)
        return sorted(heapq.nsmallest(most, pairs, key=lambda it: (-counts[it[1]], it[0])))


def _learners(choices: Sequence[Choice], settings: Settings) -> list[_Learner]:
    groups: dict[tuple[Callable[..., _Learner], Block, str], list[Choice]] = defaultdict(list)
    for choice in choices:
        method = choice.rule.method
        block = choice.place.block
        if method in HASHED:
            continue
        if choice.takes_words:
            groups[_Counts, block, choice.rule.name].append(choice)
        else:
            kind = _Scales if method in SCALED else _Evidence if method in EVIDENCE else _Quantiles
            groups[kind, block, ""].append(choice)
    return [kind(block, some, settings) for (kind, block, _), some in groups.items()]


def _scores(method: str, counts: Array, clip: float | None) -> list[float]:
    """A number for each code, from how many negative and positive rows have it."""
    rows = counts.sum(axis=0)
    if method == "zscore":  # of the share of positive rows
        scores = np.where(rows > 0, counts[1] / np.maximum(rows, 1), counts[1].sum() / rows.sum())
    else:
        negative, positive = counts / counts.sum(axis=1, keepdims=True)
        scores = np.log((negative + _SMOOTHING) / (positive + _SMOOTHING))
    if method != "woe":
        scores -= np.average(scores, weights=rows)
        scores *= _inverse(math.sqrt(np.average(scores**2, weights=rows)))
        scores = scores.clip(-clip, clip) if clip else scores
    return [float(score) for score in scores]


def _inverse(deviation: float) -> float:
    return 1 / deviation if deviation > _LEAST_DEVIATION else 0.0
