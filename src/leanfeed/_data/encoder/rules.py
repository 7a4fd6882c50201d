"""What an encoder has learned. It speaks of values alone, and all of it goes into JSON."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice, pairwise

import numpy as np

from leanfeed._errors import InputError, quote
from leanfeed._kernels.codebook import hash_cells
from leanfeed._schema import Array, Ragged

SCALED = ("zscore", "minmax", "log", "keep")
BINNED = ("bins", "bin_codes")
LISTED = ("onehot", "codes")
HASHED = ("hash", "hash_onehot")
EVIDENCE = ("woe", "woe_zscore")
EMBEDDED = ("codes", "hash", "bin_codes")

MISSING = 0
OTHER = 1
UNKNOWABLE = -1
_CHUNK = 4096


@dataclass(frozen=True)
class Origin:
    """A source column, with what it takes to read a raw value as `pack` read it."""

    column: str
    dtype: str  # of the stored values, or "text" for words
    markers: Sequence[str] = ()
    buckets: int | None = None  # that `pack` hashed it into
    day_first: bool | None = None


@dataclass(frozen=True)
class Rule:
    """How one column, or one part of a time, becomes outputs.

    A number is scaled: `(value - shift) * factor` within `limit`, with `mean` for missing. All
    else first becomes a code, by `edges`, `values` or `buckets`. The code is handed on, marks one
    of several outputs, or picks one of `scores`.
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
        codes = np.empty(len(words), np.int32)
        left = iter(words)
        for start in range(0, len(words), _CHUNK):
            some = list(islice(left, _CHUNK))
            codes[start : start + _CHUNK] = (
                hashed(some, self.buckets)
                if self.buckets
                else [self.code_by_value.get(word, OTHER) for word in some]
            )
        return codes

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
        each = sum(self.counts) / (len(self.counts) - self.counts.count(0))
        return [each / count if count else 1.0 for count in self.counts]


@dataclass(frozen=True)
class Learned:
    """`dropped` names the columns that were asked to be left out."""

    rules: Sequence[Rule]
    dropped: Sequence[str]
    label: Label | None
    onehot_label: bool
    balance: bool

    @property
    def names(self) -> list[str]:
        flags = [f"{rule.name}=<missing>" for rule in self.rules if rule.flag]
        return [name for rule in self.rules for name in rule.names] + flags

    @property
    def sizes(self) -> dict[str, int]:
        return {rule.name: rule.size for rule in self.rules if rule.method in EMBEDDED}


def hashed(words: Sequence[str], buckets: int) -> Array:
    """1 + each word's bucket, as `pack` chooses it, or 0 for an empty word."""
    cells = Ragged.from_bytes([word.encode("utf-8", "backslashreplace") for word in words])
    bounds = cells.offsets.astype(np.int32)
    hashes = hash_cells(cells.values, bounds[:-1], bounds[1:])
    return np.where(cells.lengths > 0, hashes % np.uint64(buckets) + 1, MISSING)


def as_packed(words: Sequence[str], had: int | None, origin: Origin) -> Sequence[str]:
    """Words of a column that was hashed into `had` buckets, as the fitted store would hold them."""
    if had == origin.buckets:
        return words
    if had is not None or origin.buckets is None:
        then = f"into {origin.buckets:,}" if origin.buckets else "not at all"
        raise InputError(
            f"Column {quote(origin.column)} was hashed into {had:,} buckets here, but {then} "
            "where the encoder was fitted.\nPack it with like= the data that it was fitted on."
        )
    digits = len(str(origin.buckets - 1))
    codes = hashed(list(words), origin.buckets).tolist()
    return [f"#{code - 1:0{digits}}" if code else "" for code in codes]


def _shortest(edges: Sequence[float]) -> list[str]:
    """Edges with as few digits as tell them apart, but at least six."""
    spellings = ([f"{edge:.{digits}g}" for edge in edges] for digits in range(6, 18))
    return next(it for it in spellings if len(set(it)) == len(set(edges)))
