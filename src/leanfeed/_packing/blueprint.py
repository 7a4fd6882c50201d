"""Where each column goes, and as what. A plan is plain data, so workers can be sent one."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from leanfeed._schema import Schema
from leanfeed._schema.inference import Finding
from leanfeed._schema.spelling import NUMBER_MARKERS, WORD_MARKERS, Spelling

Role = Literal["x", "categories", "y", "weight", "field"]


@dataclass(frozen=True)
class Target:
    """One column of the source. `field` is its role's name, unless it has a field of its own."""

    name: str
    role: Role
    field: str
    finding: Finding
    told: bool = False  # whether its type was given, and so can't be revised
    loose: bool = False  # whether the sample said too little for a word in it to be a fault
    missing: tuple[str, ...] = ()  # the user's markers
    default_missing: bool = True
    seeds: tuple[str, ...] = ()  # classes in the sample
    # Of a category: "buckets", "max_categories", "min_count". Of a ragged field: whatever the
    # output that claims it needs.
    settings: Mapping[str, Any] = dataclasses.field(default_factory=dict)

    @property
    def markers(self) -> frozenset[str]:
        is_words = self.finding.kind in ("category", "text")
        usual = WORD_MARKERS if is_words else NUMBER_MARKERS
        return frozenset(self.missing) | (
            usual - self.finding.keeps if self.default_missing else set()
        )


@dataclass(frozen=True)
class Blueprint:
    targets: tuple[Target, ...]
    spelling: Spelling = dataclasses.field(default_factory=Spelling)
    dtype: str = "float32"
    ignored: frozenset[str] = frozenset()  # columns that are known, and left out
    positive: tuple[str, ...] = ()
    negative: tuple[str, ...] = ()
    drop_unlabeled: bool = False
    skip_bad_rows: bool = False
    like: Schema | None = None  # whose codes are kept
    appending: bool = False  # whether the fields must be exactly those of `like`
    reports: tuple[str, ...] = ()
    markers_seen: tuple[str, ...] = ()  # the usual markers for missing that the sample has
    drop_empty: bool = False  # whether a blank text drops its row

    def of_role(self, role: Role) -> list[Target]:
        return [target for target in self.targets if target.role == role]


class Surprise(Exception):
    """A value that the plan didn't foresee. `finding` is what its column should have been."""

    def __init__(self, message: str, column: str, finding: Finding) -> None:
        super().__init__(message, column, finding)
        self.message = message
        self.column = column
        self.finding = finding
