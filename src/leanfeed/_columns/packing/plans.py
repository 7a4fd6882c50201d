"""What a writer is told: its columns, and the terms of the whole pack. All is plain data."""

import dataclasses
from dataclasses import dataclass
from typing import Generic, Literal, TypeVar

from leanfeed._columns.packing.finding import Finding
from leanfeed._columns.settings import TypeSettings
from leanfeed._schema import Schema
from leanfeed._schema.spelling import Spelling
from leanfeed._store import Compression

Role = Literal["x", "categories", "y", "weight", "field"]
T_co = TypeVar("T_co", bound=TypeSettings, covariant=True)


@dataclass(frozen=True)
class Target(Generic[T_co]):
    """One column of the source. `field` is its role's name, unless it has a field of its own."""

    name: str
    role: Role
    field: str
    type: T_co
    told: bool = False  # whether its type was given, and so can't be revised
    loose: bool = False  # whether the sample said too little for a word in it to be a fault
    is_blank: bool = False  # whether the sample had no value, so that its type is a mere default
    is_wide: bool = False  # whether its times are known to need a wider unit than nanoseconds
    is_reported: bool = False  # whether the user has been told why it holds no numbers


AnyTarget = Target[TypeSettings]


@dataclass(frozen=True, kw_only=True)
class Terms:
    spelling: Spelling = dataclasses.field(default_factory=Spelling)
    drop_unlabeled: bool = False
    drop_empty: bool = False  # whether a blank text drops its row
    skip_bad_rows: bool = False
    like: Schema | None = None  # whose codes are kept
    appending: bool = False  # whether the fields must be exactly those of `like`
    compression: Compression = "bits"
    can_restart: bool = False  # whether a `Surprise` leads to another pass, with other types


@dataclass(eq=False)
class Surprise(Exception):
    """A value that the plan didn't foresee. `finding` is what its column should have been."""

    message: str
    column: str
    finding: Finding
