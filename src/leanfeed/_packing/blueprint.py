"""Where each column goes, and as what. A blueprint is plain data, so workers can be sent one."""

from dataclasses import dataclass

from leanfeed._columns import ColumnType
from leanfeed._columns.packing.plans import Role, Target, Terms

Planned = Target[ColumnType]


@dataclass(frozen=True, kw_only=True)
class Blueprint(Terms):
    targets: tuple[Planned, ...]
    dtype: str  # of the matrix `x`
    ignored: frozenset[str]  # columns that are known, and left out
    reports: tuple[str, ...]
    markers_seen: tuple[str, ...]  # the usual markers for missing that the sample has

    def of_role(self, role: Role) -> list[Planned]:
        return [target for target in self.targets if target.role == role]
