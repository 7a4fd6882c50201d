"""What an encoder has learned. It speaks of values alone, and all of it goes into JSON."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import StrEnum, auto
from functools import cached_property
from itertools import pairwise

import numpy as np

from leanfeed._columns import ColumnType
from leanfeed._columns.categories import Hashed
from leanfeed._columns.codes import cells_of
from leanfeed._data.encoder.folds import FittedRows
from leanfeed._errors import InputError, quote
from leanfeed._schema import Array, Strings
from leanfeed._schema.cells import Cells

SCALED = ("zscore", "minmax", "log", "keep")
BINNED = ("bins", "bin_codes")
LISTED = ("onehot", "codes")
HASHED = ("hash", "hash_onehot")
EVIDENCE = ("woe", "woe_zscore")
TARGET = "target"
EMBEDDED = ("codes", "hash", "bin_codes")

MISSING = 0
OTHER = 1
UNKNOWABLE = -1


class Holds(StrEnum):
    """What the encoder takes a column's values for."""

    NUMBERS = auto()
    WORDS = auto()
    TIMES = auto()


def holds(type_: ColumnType) -> Holds | None:
    """`None` for a column that can only be passed on, or dropped."""
    if None in type_.shape or type_.is_class:
        return None
    if type_.is_coded or type_.is_text:
        return Holds.WORDS
    if type_.is_number:
        return Holds.NUMBERS
    return Holds.TIMES if type_.is_time else None


@dataclass(frozen=True)
class Origin:
    """A source column. Its `type` reads a raw value as `pack` read it, and needs no store."""

    column: str
    type: ColumnType

    @classmethod
    def of(cls, name: str, stored: ColumnType) -> "Origin":
        return cls(name, replace(stored.as_typed, shape=(), field=None, values=None))


@dataclass(frozen=True)
class Rule:
    """How one column, or one part of a time, becomes outputs.

    A number is scaled: `(value - shift) * factor` within `limit`, with `mean` for missing. All
    else first becomes a code, by `edges`, `values` or `buckets`. The code is handed on, marks one
    of several outputs, or picks one of `scores`; for a row that it was fitted on, one of its
    fold's `scores_by_fold`.
    """

    name: str
    method: str
    origin: Origin
    part: str | None = None
    shift: float = 0.0
    factor: float = 1.0
    limit: float | None = None
    mean: float = 0.0
    flag: bool = False
    edges: Sequence[float] | None = None
    values: Sequence[str] | None = None
    buckets: int | None = None
    scores: Sequence[float] | None = None
    scores_by_fold: Sequence[Sequence[float]] | None = None

    @property
    def takes_words(self) -> bool:
        return self.values is not None or self.buckets is not None

    @property
    def is_scaled(self) -> bool:
        return self.edges is None and not self.takes_words

    @property
    def size(self) -> int:
        """How many codes it has."""
        if self.buckets is not None:
            return 1 + self.buckets
        return 2 + len(self.edges or self.values or ())

    @property
    def names(self) -> list[str]:
        """Its columns in `x`, without its flag."""
        if self.method in EMBEDDED:
            return []
        if self.is_scaled or self.scores is not None:
            return [self.name]
        if self.edges is not None:
            spans = pairwise(_shortest([-np.inf, *self.edges, np.inf]))
            labels = [f"[{low}, {high})" for low, high in spans]
        elif self.buckets is not None:
            labels = [f"#{bucket}" for bucket in range(self.buckets)]
        else:
            labels = ["<other>", *(self.values or ())]
        return [f"{self.name}={label}" for label in ("<missing>", *labels)]

    def codes_of(self, words: Sequence[str]) -> Array:
        """The code of each word, where an empty one is missing."""
        if self.buckets:
            return _buckets_of(words, self.buckets)
        codes = (self.code_by_value.get(word, OTHER) for word in words)
        return np.fromiter(codes, np.int32, len(words))

    @cached_property
    def code_by_value(self) -> dict[str, int]:
        return {value: code for code, value in enumerate(self.values or (), 2)} | {"": MISSING}

    def __getstate__(self) -> dict[str, object]:
        return {name: getattr(self, name) for name in self.__dataclass_fields__}


@dataclass(frozen=True)
class Label:
    """A label's classes, as words or whole numbers, and how many of the fitted rows each had."""

    classes: Sequence[str | int]
    counts: Sequence[int]

    @property
    def is_coded(self) -> bool:
        """Whether `y` holds indices into the classes, rather than the classes themselves."""
        return isinstance(self.classes[0], str)

    @property
    def weights(self) -> list[float]:
        """What gives each class that came the same total weight, and the mean row the weight 1."""
        each = sum(self.counts) / max(len(self.counts) - self.counts.count(0), 1)
        return [each / count if count else 1.0 for count in self.counts]


@dataclass(frozen=True)
class Learned:
    """`dropped` names the columns that were asked to be left out."""

    rules: Sequence[Rule]
    dropped: Sequence[str]
    label: Label | None
    onehot_label: bool
    balance: bool
    fitted_rows: Sequence[FittedRows] = ()

    @property
    def names(self) -> list[str]:
        flags = [f"{rule.name}=<missing>" for rule in self.rules if rule.flag]
        return [name for rule in self.rules for name in rule.names] + flags

    @property
    def sizes(self) -> dict[str, int]:
        return {rule.name: rule.size for rule in self.rules if rule.method in EMBEDDED}


def as_packed(words: Sequence[str], had: int | None, origin: Origin) -> Sequence[str]:
    """Words of a column that was hashed into `had` buckets, as the fitted store would hold them."""
    buckets = origin.type.buckets
    if had == buckets:
        return words
    if had is not None or buckets is None:
        then = f"into {buckets:,}" if buckets else "not at all"
        raise InputError(
            f"Column {quote(origin.column)} was hashed into {had:,} buckets here, but {then} "
            "where the encoder was fitted.\nPack it with like= the data that it was fitted on."
        )
    digits = len(str(buckets - 1))
    codes = _buckets_of(words, buckets).tolist()
    return [f"#{code - 1:0{digits}}" if code else "" for code in codes]


def _buckets_of(words: Sequence[str], buckets: int) -> Array:
    cells = cells_of(words.ragged) if isinstance(words, Strings) else Cells.of(words)
    return Hashed(buckets=buckets).encode(cells).astype(np.int32)


def _shortest(edges: Sequence[float]) -> list[str]:
    """Edges with as few digits as tell them apart, but at least six."""
    spellings = ([f"{edge:.{digits}g}" for edge in edges] for digits in range(6, 18))
    return next(it for it in spellings if len(set(it)) == len(set(edges)))
