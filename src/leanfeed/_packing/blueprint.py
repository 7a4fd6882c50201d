"""Where each column goes, and as what. A blueprint is plain data, so workers can be sent one."""

from dataclasses import dataclass

from leanfeed._columns import ColumnType
from leanfeed._columns.packing.plans import Role, Target, Terms

Planned = Target[ColumnType]

# Columns of numbers that take as much as one with a book of codes, or with files of its own.
_OF_WORDS = 5
WIDEST = 9


@dataclass(frozen=True, kw_only=True)
class Blueprint(Terms):
    targets: tuple[Planned, ...]
    dtype: str  # of the matrix `x`
    ignored: frozenset[str]  # columns that are known, and left out
    reports: tuple[str, ...]
    markers_seen: tuple[str, ...]  # the usual markers for missing that the sample has

    @property
    def width(self) -> int:
        """What its columns take, as a count of columns of numbers."""
        return sum(
            1 if it.role == "x" else _OF_WORDS if it.type.name == "category" else WIDEST
            for it in self.targets
        )

    def of_role(self, role: Role) -> list[Planned]:
        return [target for target in self.targets if target.role == role]
