"""Makes a blueprint from a sample and the options, or from a store to be like."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace

from leanfeed._columns.numbers import Number
from leanfeed._columns.packing.finding import Finding
from leanfeed._columns.packing.inference import find_kind
from leanfeed._columns.times import Time
from leanfeed._errors import InputError, printable, quote
from leanfeed._packing.blueprint import Blueprint, Planned
from leanfeed._packing.options import PackOptions
from leanfeed._packing.planning.alike import Alike
from leanfeed._packing.planning.findings import Findings
from leanfeed._packing.planning.fresh import Fresh
from leanfeed._packing.planning.names import ColumnNames
from leanfeed._schema import Schema
from leanfeed._schema.markers import GAP_SIGNS
from leanfeed._schema.raw import RawBatch
from leanfeed._schema.spelling import Spelling
from leanfeed._sources import Source
from leanfeed._store import Compression
from leanfeed._system import Room


@dataclass
class Planner:
    """Plans one pack. `revised` holds what later rows have shown, against the sample."""

    source: Source
    options: PackOptions
    like: Schema | None
    appending: bool
    left_out_before: Sequence[str] = ()  # by the store to be like
    compression: Compression = "bits"
    revised: dict[str, Finding] = field(default_factory=dict)
    names: list[str] = field(default_factory=list)

    def plan(self, sample: list[RawBatch], room: Room) -> Blueprint:
        options = self.options
        self.names = self._names_in(sample)
        names = ColumnNames(self.names, self.source)
        findings = Findings(sample, options, names, self._known_spelling())
        reports: list[str] = []
        if self.like is None:
            targets = Fresh(options, findings, names, reports, self.revised).targets()
        else:
            alike = Alike(options, findings, names, reports, self.like, self.appending)
            targets = alike.targets(self.left_out_before)
        targets = [self._with_date_order(it, findings.spelling, room) for it in targets]
        if not self.appending:
            targets = [self._with_spelling(target, findings.spelling) for target in targets]
        in_x = (target.type.dtype.name for target in targets if target.role == "x")
        return Blueprint(
            targets=tuple(targets),
            dtype=next(in_x, options.dtype or "float32"),
            ignored=frozenset(self.names) - {target.name for target in targets},
            reports=tuple(reports),
            markers_seen=findings.markers_in(targets),
            spelling=findings.spelling,
            drop_unlabeled=options.unlabeled == "drop",
            drop_empty=options.empty_lines == "drop",
            skip_bad_rows=options.bad_rows == "skip",
            like=self.like,
            appending=self.appending,
            compression=self.compression,
            can_restart=self.source.repeatable and self.like is None,
        )

    def wants(self, name: str) -> bool:
        """Whether a column that only later rows have should be packed."""
        return self.like is None and self.options.is_chosen(name)

    def _names_in(self, sample: list[RawBatch]) -> list[str]:
        """The sample's columns, then those that later rows have or may have."""
        names = list(dict.fromkeys(name for batch in sample for name in batch.names))
        if not names:
            raise self._nothing_read(sample)
        late = set(self.revised)
        if any(batch.optional for batch in sample) or not self.source.repeatable:
            late |= {key for key in self.options.types if isinstance(key, str) and _is_plain(key)}
        return names + sorted(late - {*names})

    def _known_spelling(self) -> Spelling | None:
        for column in self.like.columns if self.like else ():
            if column.options.keys() & {"decimal", "thousands"}:
                known = Number.of(column.options)
                return Spelling.of(known.decimal, known.thousands, self.options.booleans)
        return None

    def _with_spelling(self, target: Planned, spelling: Spelling) -> Planned:
        """A column of numbers keeps how they were written, so that others can be read alike."""
        if not target.type.is_number:
            return target
        spelled = replace(
            target.type,
            decimal=spelling.decimal,
            thousands=spelling.thousands,
            booleans=tuple(self.options.booleans),
        )
        return replace(target, type=spelled)

    def _with_date_order(self, target: Planned, spelling: Spelling, room: Room) -> Planned:
        """Settle day or month first, by reading on until a date can be only one of them."""
        time = target.type
        if not isinstance(time, Time) or not time.ambiguous:
            return target
        if self.source.repeatable:
            with closing(self.source.read(room, {target.name})) as jobs:
                for job in jobs:
                    values = (job() if callable(job) else job).column(target.name)
                    order = find_kind([values], spelling, time.all_markers | GAP_SIGNS).day_first
                    if order is not None:
                        return replace(target, type=replace(time, day_first=order))
        raise InputError(
            f"{printable(self.source.name)}, column {quote(target.name)}: dates such as "
            f"{quote(time.ambiguous)} may have the day or the month first.\n"
            "Say which with day_first=True or day_first=False."
        )

    def _nothing_read(self, sample: list[RawBatch]) -> InputError:
        for batch in sample:
            for bad in batch.bad_rows:
                return InputError(f"{batch.where(bad.place)}: {bad.problem}.\n{bad.remedy}")
        return InputError(f"{printable(self.source.name)} is empty: it has no rows or columns.")


def _is_plain(key: str) -> bool:
    return not any(mark in key for mark in "*?[") and not key.lstrip("-").isdigit()
