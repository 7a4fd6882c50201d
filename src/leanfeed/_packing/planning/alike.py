"""The columns of a store that is to be like another, or is added to."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import cast

import numpy as np

from leanfeed._columns import field_type, type_of
from leanfeed._columns.numbers import Number
from leanfeed._columns.packing.plans import Role, Target
from leanfeed._columns.packing.remarks import listed
from leanfeed._columns.registry import named
from leanfeed._columns.tags import Tags
from leanfeed._columns.times import Time
from leanfeed._errors import InputError, printable, quote, suggest
from leanfeed._packing.blueprint import Planned
from leanfeed._packing.options import PackOptions
from leanfeed._packing.planning.findings import Findings
from leanfeed._packing.planning.media import Media
from leanfeed._packing.planning.names import ColumnNames
from leanfeed._schema import Column, Schema


@dataclass(frozen=True)
class Alike:
    options: PackOptions
    findings: Findings
    names: ColumnNames
    reports: list[str]
    like: Schema
    appending: bool

    def targets(self, left_out_before: Sequence[str]) -> list[Planned]:
        options = self.options
        like = self.like
        has_types = options.types or options.hash or options.max_categories or options.min_count
        if has_types and not self.appending:
            self.reports.append("With like=, the other store's types hold.")
        columns = [*like.columns]
        columns += [Column(n, "list", n) for n in like.fields if not like.columns_of(n)]
        for option, role in (("label", "y"), ("weight", "weight")):
            theirs = [column.name for column in columns if column.field == role]
            keys = [key for key in getattr(options, option) if key not in theirs]
            mine = self.names.find(
                option, [k for k in keys if isinstance(k, str) or self._has(theirs)]
            )
            if not {*mine} <= {*theirs}:
                has = f"has the {option} {quote(theirs[0])}" if theirs else f"has no {option}"
                raise InputError(f"{option} is {quote(mine[0])}, but the other store {has}.")
        absent = [column for column in columns if not self._has([column.name])]
        if not self.appending:  # data to predict on has no label
            sides = [n for n, f in like.fields.items() if field_type(f).is_tokens]
            spared = ["y", "weight"]
            if self.names.source.named and self.findings.names.keys() & sides:
                spared += sides
            columns = [c for c in columns if c not in absent or c.field not in spared]
        needed = [column.name for column in absent if column in columns]
        if needed and not self.findings.are_optional:
            raise InputError(
                f"{printable(self.names.source.name)} lacks {listed(needed)}, which the other "
                f"store has. {suggest(needed[0], self.names.all)}"
            )
        self._note_extra_columns({column.name for column in columns}.union(left_out_before))
        targets = [self._target(column) for column in columns]
        return Media(options, self.findings, self.names).alike(targets)

    def _note_extra_columns(self, known: set[str]) -> None:
        extra = [
            name for name in self.names.all if name not in known and self.options.is_chosen(name)
        ]
        if extra and self.appending:
            raise InputError(
                f"{printable(self.names.source.name)} has {listed(extra)}, which the store lacks.\n"
                "Leave that out with exclude=, or pack everything anew with overwrite=True."
            )
        if extra:
            self.reports.append(f"Left out {listed(extra)}, which the other store lacks.")

    def _target(self, column: Column) -> Planned:
        options = self.options
        kind = type_of(column, self.like)
        is_shared = column.index is not None
        role = cast(Role, column.field if is_shared or kind.is_class else kind.role or "field")
        if role == "y" and not is_shared and (options.positive or options.negative):
            tags = {"positive": list(options.positive), "negative": list(options.negative)}
            kind = Tags.of({**column.options, **tags})
        elif role == "y" and isinstance(kind, Number) and not self.appending:
            kind = replace(kind, is_open=kind.dtype == np.int64)
        elif isinstance(kind, Time):
            kind = self._in_own_order(column.name, kind)
        markers = dict.fromkeys([*kind.markers, *self.findings.missing.get(column.name, ())])
        kind = replace(kind, markers=tuple(markers), default_missing=options.default_missing)
        return Target(column.name, role, column.field, kind, told=True)

    def _in_own_order(self, name: str, time: Time) -> Time:
        """Day or month first as this source shows it, or else as the other store had it."""
        found = self.findings.of(name)
        if not named(found.kind).is_time:
            found = self.findings.as_time(name)
        if found.day_first is not None:
            return replace(time, day_first=found.day_first)
        return replace(time, ambiguous=found.ambiguous) if time.day_first is None else time

    def _has(self, names: Sequence[str]) -> bool:
        return all(name in self.findings.names for name in names)
