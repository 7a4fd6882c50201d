"""A feed's options, checked once."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Literal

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
    too_long: Literal["cut", "drop"] = "cut"
    pack_length: int | None = None
    time_major: bool = False
    spare: int = 0
    """Extra cells on every axis that may vary, which shows a framework that it may."""

    def __post_init__(self) -> None:
        if self.too_long not in ("cut", "drop"):
            raise InputError(f'too_long must be "cut" or "drop", not {self.too_long!r}.')
        if self.max_length is not None:
            self.max_length = whole_number("max_length", self.max_length, max(self.marks, 1))
        if self.pack_length is not None:
            self.pack_length = whole_number("pack_length", self.pack_length, 1)
            if self.pad_to != 1:
                raise InputError("Packed rows are all pack_length wide, so leave pad_to out.")
        if isinstance(self.pad_to, Sequence) and len(self.pad_to):
            self.pad_to = sorted(whole_number("pad_to", width, 1) for width in self.pad_to)
        else:
            self.pad_to = whole_number("pad_to", self.pad_to, 1)

    @property
    def marks(self) -> int:
        return len([mark for mark in (self.add_start, self.add_end) if mark is not False])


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
    verify: bool = False
    padding: Padding = field(default_factory=Padding)
    once: bool = False
    """Whether there will be only one pass, so that keeping rows would be no use."""

    def __post_init__(self) -> None:
        if self.shuffle not in (True, False, "full"):
            raise InputError(f'shuffle must be True, "full" or False, not {self.shuffle!r}.')
        self.shuffle = "full" if self.shuffle == "full" else bool(self.shuffle)
        self.seed = whole_number("seed", self.seed)
        self.threads = whole_number("threads", self.threads, 1)
        self._check_sizes()
        self._check_ranks()

    @property
    def share(self) -> Rank:
        return Rank(self.rank or 0, self.world_size or 1)

    @property
    def grouping(self) -> Grouping | None:
        """How rows are grouped by their lengths, if they are."""
        if not (self.bucket or self.tokens or self.padding.pack_length):
            return None
        # Unshuffled rows keep their order unless buckets are asked for, so predictions line up.
        reorder = bool(self.shuffle) or self.bucket
        return Grouping(self.batch_size, self.tokens, self.padding.pack_length, reorder)

    def deciding(self) -> dict[str, object]:
        """The options that decide the rows of each step, as plain values."""
        names = ("batch_size", "shuffle", "seed", "drop_last", "tokens", "bucket")
        chosen = {name: getattr(self, name) for name in names}
        if self.grouping:
            padding = asdict(self.padding) | {"marks": self.padding.marks}
            chosen |= {n: padding[n] for n in ("pack_length", "max_length", "pad_to", "marks")}
        return chosen

    def _check_sizes(self) -> None:
        if (self.batch_size is None) == (self.tokens is None):
            raise InputError("Give batch_size (rows in a batch) or tokens (cells), but not both.")
        if self.tokens is None:
            self.batch_size = min(whole_number("batch_size", self.batch_size, 1), _MOST_STEP_ROWS)
        else:
            self.tokens = whole_number("tokens", self.tokens, self.padding.pack_length or 1)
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
