"""The one pass in which an encoder learns."""

import math
import warnings
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress, count

import numpy as np

from leanfeed._columns.categories import OTHER as RARE_WORD
from leanfeed._columns.codes import cells_of
from leanfeed._data.encoder.choosing import Chooser, Settings, Unfitted
from leanfeed._data.encoder.folds import FOLD, FOLDS, LABEL, WithFolds, fitted_rows
from leanfeed._data.encoder.places import Block
from leanfeed._data.encoder.rules import HASHED, OTHER, SCALED, TARGET, Label, Learned, Rule
from leanfeed._data.labels import class_names, is_multi_hot, label_shape
from leanfeed._errors import DataWarning, InputError, quote, warn
from leanfeed._schema import Array, Batch, Schema, Strings
from leanfeed._statistics import Classes, Moments, Sketch, by_spelling, commonest
from leanfeed._views.mapping import Bound
from leanfeed._views.view import View

_FEW_ROWS = 10
_MOST_ONEHOT = 1000
_MOST_CLASSES = 10_000  # of a label of numbers
_MOST_WORDS = 1_000_000  # of a column that has no codes in the store
_LEAST_DEVIATION = 1e-5  # this and the next are Shifu's
_SMOOTHING = 1e-10

Sides = dict[float | None, Array | slice]
"""Which rows of a batch have each label. Under `None` are all rows."""


def fit(settings: Settings, view: View) -> Learned:
    if not len(view):
        raise InputError("There are no rows to fit the encoder on.")
    chooser = Chooser(settings, view.schema)
    fitters = _fitters(chooser.choices, settings)
    labels = _LabelFitter(settings, chooser.choices, view.schema)
    read = [choice.place.block.field for choice in chooser.choices]
    if labels.may_be_classes:
        read.append("y")
    rows = fitted_rows(view) if labels.mean_for else ()
    view = view.select(list(dict.fromkeys(read)))
    for batch in (Bound(view, WithFolds(rows)) if rows else view).scan():
        sides = labels.add(batch)
        for fitter in fitters:
            fitter.add(batch, sides)
    label = labels.finish()
    fitted = {rule.name: rule for it in fitters for rule in it.rules(labels.classes.values)}
    rules = [fitted.get(choice.rule.name, choice.rule) for choice in chooser.choices]
    _warn_of_thin_evidence(fitters)
    is_onehot = settings.label == "onehot"
    return Learned(rules, chooser.dropped, label, is_onehot, settings.balance, rows)


def refit(learned: Learned, settings: Settings, view: View) -> Learned:
    """Learn anew what came from the label. All else stays, and with it the columns of `x`."""
    with warnings.catch_warnings(action="ignore", category=DataWarning):  # the first fit gave them
        anew = fit(settings, view)
    pairs = zip(learned.rules, anew.rules, strict=True)
    rules = [old if old.scores is None else new for old, new in pairs]
    return replace(learned, rules=rules, fitted_rows=anew.fitted_rows)


def _warn_of_thin_evidence(fitters: Sequence["_RuleFitter"]) -> None:
    thin = [it for it in fitters if isinstance(it, _WordFitter) and it.thin_values]
    if thin:
        worst = max(thin, key=lambda it: it.thin_values)
        others = f", as do values of {len(thin) - 1:,} more columns" if len(thin) > 1 else ""
        warn(
            f"The scores of {worst.thin_values:,} values of {quote(worst.choices[0].rule.name)} "
            f"rest on fewer than {_FEW_ROWS} rows each{others}. They give those rows' labels away. "
            'Pass min_count=30, or use "target", which is smoothed and out of fold.'
        )


class _LabelFitter:
    """Counts the classes, and refuses a label that the settings can't work with."""

    def __init__(self, settings: Settings, choices: Sequence[Unfitted], schema: Schema) -> None:
        self._binary_for = next((choice for choice in choices if choice.uses_classes), None)
        self._needed = settings.label == "onehot" or settings.balance
        self.classes = Classes(_MOST_CLASSES, class_names(schema))
        shape = label_shape(schema)
        self.may_be_classes = shape == () or (shape is not None and self.classes.names is not None)
        self._is_multi_hot = is_multi_hot(schema)
        if self._is_multi_hot or (self._binary_for and shape != self._binary_for.type.shape):
            self.may_be_classes = False
        self.mean_for = next((it for it in choices if it.rule.method == TARGET), None)
        names = self.classes.names
        has_mean = shape == () and (names is None or len(names) <= 2)
        if self.mean_for and (not has_mean or self.mean_for.type.shape):
            raise InputError(
                f'"target" for {quote(self.mean_for.rule.name)} needs a label of numbers or of two '
                "classes, one a row.\nPack with label=, and positive= to merge classes."
            )
        self._check()

    def add(self, batch: Batch) -> Sides:
        sides: Sides = {None: slice(None)}
        if self.may_be_classes:
            labels = batch["y"].ravel()
            self.classes.add(labels)
            self.may_be_classes = not self.classes.too_many
            self._check()
            if self._binary_for:
                sides.update({label: labels == label for label in self.classes.counts})
        return sides

    def finish(self) -> Label | None:
        counts = self.classes.by_class()
        if self._is_multi_hot and counts:  # only the order of its columns is learned
            return Label(list(counts), [0] * len(counts))
        self.may_be_classes = any(counts.values())
        self._check(least=2)
        return Label(list(counts), list(counts.values())) if self.may_be_classes else None

    def _check(self, least: int = 0) -> None:
        is_binary = self.may_be_classes and least <= len(self.classes.counts) <= 2
        if self._binary_for and not is_binary:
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


@dataclass
class _RuleFitter(ABC):
    """Learns for some columns of one block."""

    block: Block
    choices: Sequence[Unfitted]
    settings: Settings

    @abstractmethod
    def add(self, batch: Batch, sides: Sides) -> None: ...

    @abstractmethod
    def rules(self, labels: Sequence[float]) -> Iterator[Rule]:
        """The fitted rules. Of two `labels`, the second is the positive one."""

    def floats(self, batch: Batch) -> Array:
        values = self.block.floats(batch)
        return values if len(self.choices) == values.shape[1] else values.take(self._indices, 1)

    @cached_property
    def _indices(self) -> Array:
        return np.array([choice.place.column for choice in self.choices])


@dataclass
class _ScaleFitter(_RuleFitter):
    def __post_init__(self) -> None:
        self._moments = Moments(len(self.choices))

    def add(self, batch: Batch, sides: Sides) -> None:
        self._moments.add(self.floats(batch))

    def rules(self, labels: Sequence[float]) -> Iterator[Rule]:
        flags = self.settings.missing_flags
        flattened = []
        for number, (rule, *_) in enumerate(self.choices):
            found = self._moments.of(number)
            spread = (found.max or 0.0) - (found.min or 0.0)
            if spread and None in (found.mean, found.std):
                raise InputError(f"Column {quote(rule.name)} has numbers too large to be scaled.")
            flag = flags and found.missing > 0 if isinstance(flags, bool) else rule.name in flags
            rule = replace(rule, mean=found.mean or 0.0, flag=flag)
            if rule.method == "zscore":
                factor = _inverse(found.std or 0.0)
                rule = replace(rule, shift=rule.mean, factor=factor, limit=self.settings.clip)
                if spread and not factor:
                    flattened.append(rule.name)
            elif rule.method == "minmax":
                rule = replace(rule, shift=found.min or 0.0, factor=1 / spread if spread else 0.0)
            yield rule
        if flattened:
            others = f" and {len(flattened) - 1:,} more" if len(flattened) > 1 else ""
            warn(
                f"The z-scores of column {quote(flattened[0])}{others} are all 0, since the "
                f'deviation is at most {_LEAST_DEVIATION}. "minmax" would keep such small changes.'
            )


@dataclass
class _BinFitter(_RuleFitter):
    """Bins that hold equally many rows; for evidence, equally many positive ones."""

    def __post_init__(self) -> None:
        self._sketches: dict[float | None, Sketch] = {}
        self._by_label = self.choices[0].uses_classes

    def add(self, batch: Batch, sides: Sides) -> None:
        values = self.floats(batch)
        for side in sides.keys() - {None} if self._by_label else [None]:
            if side not in self._sketches:
                self._sketches[side] = Sketch(values.shape[1], values.dtype)
            self._sketches[side].add(values[sides[side]])

    def rules(self, labels: Sequence[float]) -> Iterator[Rule]:
        cut_by = self._sketches[labels[1] if self._by_label else None]
        for number, choice in enumerate(self.choices):
            edges = cut_by.edges(number, choice.number)
            rule = replace(choice.rule, edges=edges)
            if self._by_label:
                counts = np.array([self._sketches[it].counts(number, edges) for it in labels])
                rule = replace(rule, scores=_scores(rule.method, counts, self.settings.clip))
            yield rule


@dataclass
class _WordFitter(_RuleFitter):
    """How often each value of one column comes: by its code where it has one, else by its word."""

    def __post_init__(self) -> None:
        (self._choice,) = self.choices
        self._stored = self._choice.type.values
        self._met = {"": 0}
        self.thin_values = 0
        self._counts: dict[float | None, Array] = defaultdict(lambda: np.zeros(0, np.int64))

    def add(self, batch: Batch, sides: Sides) -> None:
        self._count(*self._codes(batch), sides)

    def _count(self, codes: Array, size: int, sides: Sides) -> None:
        for side, rows in sides.items():
            if side is None or self._choice.uses_classes:
                np.add.at(self._grown(side, size), codes[rows], 1)

    def _grown(self, side: float | None, size: int) -> Array:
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

    def rules(self, labels: Sequence[float]) -> Iterator[Rule]:
        rule = self._choice.rule
        words = self._stored or Strings.of(list(self._met)[1:])
        size = 1 + len(words)
        kept = self._kept(words, self._grown(None, size)[1:])
        rule = replace(rule, values=[word for word, _ in kept])
        recoded = np.append(0, np.full(size - 1, OTHER))
        recoded[[code for _, code in kept]] = np.arange(2, rule.size)
        yield self._scored(rule, recoded, labels)

    def _scored(self, rule: Rule, recoded: Array, labels: Sequence[float]) -> Rule:
        """`recoded` has the rule's code for each that was counted."""
        if not self._choice.uses_classes:
            return rule
        size = len(recoded)
        counts = np.array([np.bincount(recoded, self._grown(it, size), rule.size) for it in labels])
        self.thin_values = int((counts.sum(axis=0)[2:] < _FEW_ROWS).sum())
        return replace(rule, scores=_scores(rule.method, counts, self.settings.clip))

    def _kept(self, words: Strings, counts: Array) -> list[tuple[str, int]]:
        """The values that get a code of their own, in order, each with the code it came as."""
        choice = self._choice
        most = self.settings.max_categories
        frequent = counts >= self.settings.min_count
        name = quote(choice.rule.name)
        found = int(frequent.sum())
        if choice.rule.method == "onehot" and found > _MOST_ONEHOT and not (most or choice.asked):
            raise InputError(
                f"Column {name} has {found:,} values, and one-hot would give x as many columns.\n"
                f'Pass max_categories=100 or min_count=10, or columns={{{name}: "codes"}} for an '
                f'embedding. To have them all, pass columns={{{name}: "onehot"}}.'
            )
        if choice.type.is_cut:
            frequent &= np.fromiter((word != RARE_WORD for word in words), bool, len(words))
        if most is not None:
            cells = cells_of(words.ragged)
            places = commonest(cells, np.where(frequent, counts, 0), most, ties=by_spelling)
            frequent[:] = False
            frequent[places] = True
        return sorted(compress(zip(words, count(1)), frequent))


@dataclass
class _TargetFitter(_WordFitter):
    """The label's mean for each value, drawn toward that of all rows as if by `number` of them."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self._totals = np.zeros((2, FOLDS, 0))  # rows, and the sum of their labels

    def add(self, batch: Batch, sides: Sides) -> None:
        codes, size = self._codes(batch)
        self._count(codes, size, sides)
        if (held := self._totals.shape[2]) < size:
            self._totals = np.pad(self._totals, [(0, 0), (0, 0), (0, max(size - held, held))])
        known = np.isfinite(batch[LABEL])
        places = batch[FOLD][known] - 1, codes[known]
        np.add.at(self._totals[0], places, 1)
        np.add.at(self._totals[1], places, batch[LABEL][known])

    def _scored(self, rule: Rule, recoded: Array, labels: Sequence[float]) -> Rule:
        totals = np.zeros((2, FOLDS, rule.size))
        np.add.at(totals.T, recoded, self._totals.T[: len(recoded)])
        whole = totals.sum(axis=1)
        if not whole[0].any():
            raise InputError(f'"target" for {quote(rule.name)} needs labels, and all are missing.')
        by_fold = [self._means(*(whole - totals[:, fold])) for fold in range(FOLDS)]
        return replace(rule, scores=self._means(*whole), scores_by_fold=by_fold)

    def _means(self, rows: Array, sums: Array) -> list[float]:
        prior = sums.sum() / max(rows.sum(), 1)
        weight = self._choice.number
        return list(((sums + weight * prior) / (rows + weight)).tolist())


def _fitters(choices: Sequence[Unfitted], settings: Settings) -> list[_RuleFitter]:
    """One for each column of words, and one for each block and family of methods for numbers."""
    words: list[_RuleFitter] = []
    numbers: dict[tuple[type[_RuleFitter], Block, bool], list[Unfitted]] = defaultdict(list)
    for choice in choices:
        if not choice.takes_words:
            fitter = _ScaleFitter if choice.rule.method in SCALED else _BinFitter
            numbers[fitter, choice.place.block, choice.uses_classes].append(choice)
        elif choice.rule.method == TARGET:
            words.append(_TargetFitter(choice.place.block, [choice], settings))
        elif choice.rule.method not in HASHED:
            words.append(_WordFitter(choice.place.block, [choice], settings))
    return [fitter(block, some, settings) for (fitter, block, _), some in numbers.items()] + words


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
