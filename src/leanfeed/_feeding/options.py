"""A feed's options, checked once."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self

from leanfeed._columns.forms import Imaging
from leanfeed._errors import InputError, whole_number
from leanfeed._order import Grouping, Rank, Shuffle

_MOST_STEP_ROWS = 1 << 31


@dataclass
class Padding:
    """How sequences are laid out in a batch."""

    pad_id: float | None = None
    add_start: bool | int = False
    add_end: bool | int = False
    pad_to: int | Sequence[int] = 1
    max_length: int | None = None
    too_long: Literal["cut", "drop", "split"] = "cut"
    pack_length: int | None = None
    time_major: bool = False
    pad_side: Literal["right", "left"] = "right"
    spare: int = 0
    """Extra cells on every axis that may vary, which shows a framework that it may."""
    by_field: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    """The options in which some fields differ."""
    is_own: bool = False
    """Whether `pad_id` was given for this very field. Pixels and samples take no other."""

    @classmethod
    def given(cls, pack_length: int | None, **options: Any) -> Self:
        """From options of which any may be a dict by field."""
        by_field: dict[str, dict[str, Any]] = {}
        for option, value in options.items():
            for name, own in value.items() if isinstance(value, Mapping) else ():
                by_field.setdefault(name, {})[option] = own
        shared = {option: it for option, it in options.items() if not isinstance(it, Mapping)}
        return cls(pack_length=pack_length, by_field=by_field, **shared)

    def __post_init__(self) -> None:
        if self.too_long not in ("cut", "drop", "split"):
            raise InputError(f'too_long must be "cut", "drop" or "split", not {self.too_long!r}.')
        if self.pad_side not in ("right", "left"):
            raise InputError(f'pad_side must be "right" or "left", not {self.pad_side!r}.')
        if self.max_length is not None:
            self.max_length = whole_number("max_length", self.max_length, max(self.marks, 1))
        if self.pack_length is not None:
            self.pack_length = whole_number("pack_length", self.pack_length, 1)
            if self.pad_to != 1 or self.pad_side != "right":
                raise InputError(
                    "Packed rows are all pack_length wide, so leave pad_to and pad_side out."
                )
        if isinstance(self.pad_to, Sequence) and len(self.pad_to):
            self.pad_to = sorted(whole_number("pad_to", width, 1) for width in self.pad_to)
        else:
            self.pad_to = whole_number("pad_to", self.pad_to, 1)
        self._check_splitting()

    def of(self, name: str) -> "Padding":
        """One field's."""
        if (own := self.by_field.get(name)) is None:
            return self
        return replace(self, by_field={}, is_own="pad_id" in own, **own)

    @property
    def each(self) -> list["Padding"]:
        """That of most fields, and those of the others."""
        return [self, *map(self.of, self.by_field)]

    @property
    def marks(self) -> int:
        return len([mark for mark in (self.add_start, self.add_end) if mark is not False])

    @property
    def splits(self) -> bool:
        return self.too_long == "split"

    @property
    def is_limited(self) -> bool:
        """Whether a sequence can be too long for it."""
        return any(it.max_length or not isinstance(it.pad_to, int) for it in self.each)

    def deciding(self) -> dict[str, object]:
        names = ("pack_length", "max_length", "pad_to", "marks")
        chosen = {name: getattr(self, name) for name in names}
        if self.splits:
            chosen["too_long"] = self.too_long
        own = {name: self.of(name).deciding() for name in sorted(self.by_field)}
        if differing := {name: it for name, it in own.items() if it != chosen}:
            chosen["by_field"] = differing
        return chosen

    def _check_splitting(self) -> None:
        if any(it.splits != self.splits for it in self.each) or (
            self.splits and any("max_length" in own for own in self.by_field.values())
        ):
            raise InputError('too_long="split" cuts all fields alike, so give no dict by field.')
        if self.splits and self.pack_length and self.max_length == self.pack_length:
            self.max_length = None
        if self.splits and (self.pack_length is None) == (self.max_length is None):
            raise InputError(
                'too_long="split" needs the length of a piece: pack_length to fill every row, or '
                "max_length to keep sequences apart, but not both."
            )


def imaging_of(size: int | Sequence[int] | None, crop: str | None, flip: bool) -> Imaging:
    if crop not in (None, "center", "random"):
        raise InputError(f'crop must be "center" or "random", not {crop!r}.')
    sides = None
    if size is not None:
        given = size if isinstance(size, Sequence) else [size]
        if len(given) not in (1, 2):
            raise InputError("image_size must be one number, or two: height and width.")
        sides = whole_number("image_size", given[0], 1), whole_number("image_size", given[-1], 1)
    return Imaging(sides, crop, bool(flip))  # type: ignore[arg-type]


@dataclass
class FeedOptions:
    batch_size: int | None
    shuffle: Shuffle
    seed: int = 0
    memory: int | None = None
    threads: int = 1
    rank: int | None = None
    world_size: int | None = None
    drop_last: bool = False
    row_numbers: bool = False
    tokens: int | None = None
    bucket: bool = False
    sparse: bool = False
    verify: bool | None = None
    padding: Padding = field(default_factory=Padding)
    imaging: Imaging = field(default_factory=Imaging)
    workers: int = 0
    by_row: bool = False
    """Whether the forms give their rows one by one, to a function."""
    rotates: bool = False
    """Whether the rows, or their lengths, differ from epoch to epoch."""
    once: bool = False
    """Whether there will be only one pass, so that keeping rows would be no use."""
    in_runs: bool = False
    """Whether each rank takes one run of the rows, as will do for scoring them."""
    sharers: int = 1
    """How many feeds like this one share the default budget."""

    def __post_init__(self) -> None:
        if self.shuffle not in (True, False, "full"):
            raise InputError(f'shuffle must be True, "full" or False, not {self.shuffle!r}.')
        self.shuffle = "full" if self.shuffle == "full" else bool(self.shuffle)
        self.seed = whole_number("seed", self.seed)
        self.threads = whole_number("threads", self.threads, 1)
        self.workers = whole_number("workers", self.workers)
        self._check_sizes()
        self._check_ranks()

    @property
    def share(self) -> Rank:
        return Rank(self.rank or 0, self.world_size or 1)

    @property
    def grouping(self) -> Grouping | None:
        """How rows are grouped by their lengths, if they are."""
        padding = self.padding
        if not (self.bucket or self.counts_lengths):
            return None
        # Unshuffled rows keep their order unless buckets are asked for, so predictions line up.
        reorder = bool(self.shuffle) or self.bucket
        split = (padding.pack_length or padding.max_length) if padding.splits else None
        return Grouping(self.batch_size, self.tokens, padding.pack_length, reorder, split)

    @property
    def counts_lengths(self) -> bool:
        """Whether the number of steps depends on the rows' lengths."""
        return bool(self.tokens or self.padding.pack_length or self.padding.splits)

    def deciding(self) -> dict[str, object]:
        """The options that decide the rows of each step, as plain values."""
        names = ("batch_size", "shuffle", "seed", "drop_last", "tokens", "bucket")
        chosen = {name: getattr(self, name) for name in names}
        return chosen | self.padding.deciding() if self.grouping else chosen

    def _check_sizes(self) -> None:
        if (self.batch_size is None) == (self.tokens is None):
            raise InputError("Give batch_size (rows in a batch) or tokens (cells), but not both.")
        if self.tokens is None:
            self.batch_size = min(whole_number("batch_size", self.batch_size, 1), _MOST_STEP_ROWS)
        else:
            self.tokens = whole_number("tokens", self.tokens, self.padding.pack_length or 1)
        if self.padding.splits and not self.padding.pack_length and (self.tokens or self.bucket):
            raise InputError('With tokens or bucket, too_long="split" needs pack_length.')
        if self.drop_last and (self.tokens or self.padding.pack_length):
            raise InputError(
                "With tokens or pack_length no batch is the short one, so leave drop_last out."
            )

    def _check_ranks(self) -> None:
        if self.world_size is None:
            if self.rank is not None:
                raise InputError("rank needs world_size, the number of ranks, beside it.")
            return
        self.world_size = whole_number("world_size", self.world_size, 1)
        if self.rank is None and self.world_size > 1:
            raise InputError(f"world_size={self.world_size} needs rank, this process's number.")
        self.rank = whole_number("rank", self.rank or 0)
        if self.rank >= self.world_size:
            raise InputError(
                f"rank={self.rank} is out of range: {self.world_size} ranks are numbered "
                f"0 to {self.world_size - 1}."
            )
