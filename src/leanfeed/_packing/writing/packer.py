"""From batches to written parts, with their schema and statistics. Nothing is published here."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from leanfeed._columns.packing.conversion import Conversion
from leanfeed._columns.packing.figures import changed_remark
from leanfeed._columns.packing.finding import Finding
from leanfeed._columns.packing.output import Statistics
from leanfeed._columns.packing.plans import Surprise
from leanfeed._columns.packing.remarks import Remark, listed
from leanfeed._errors import InputError, printable, quote
from leanfeed._files import Folder
from leanfeed._packing.blueprint import Blueprint, Planned
from leanfeed._schema import Schema
from leanfeed._schema.raw import BadRow, RawBatch
from leanfeed._store import Part, RowWriter
from leanfeed._system import Room

Rejected = Callable[[str, BadRow], None]  # hears of each skipped row, and of its file

_UNLABELED = 'Kept {:,} rows without a label. To leave them out, pass unlabeled="drop".'
_SKIPPING = ' To skip such rows, pass bad_rows="skip".'


@dataclass(frozen=True)
class Packed:
    schema: Schema
    parts: tuple[Part, ...]
    statistics: Statistics
    reports: tuple[str, ...]


@dataclass
class Converted:
    """A batch's good rows by field, and what there is to say about the others."""

    origin: str
    rows: int
    fields: dict[str, Any]
    bad_rows: list[BadRow]
    notes: Counter[str]
    changed: dict[str, float]
    signs: Counter[tuple[str, str]]


class Packer:
    """Converts batches on any threads, and commits them in order. Use it in a `with` block.

    `wants` says whether a column that the plan doesn't know should be a `Surprise`.
    """

    def __init__(
        self,
        plan: Blueprint,
        folder: Folder,
        room: Room,
        wants: Callable[[str], bool] = lambda name: False,
        rejected: Rejected = lambda origin, row: None,
    ) -> None:
        self.plan = plan
        self._folder = folder
        self._wants = wants
        self._rejected = rejected
        by_field: dict[str, list[Planned]] = {}
        order = {"x": 0, "categories": 1, "y": 2, "weight": 3, "field": 4}
        for target in sorted(plan.targets, key=lambda target: order[target.role]):
            by_field.setdefault(target.field, []).append(target)
        if plan.like:
            by_field = {name: by_field[name] for name in plan.like.fields if name in by_field}
        self._outputs = [some[0].type.writer(some, plan, room) for some in by_field.values()]
        for output in self._outputs:
            output.meet(self._outputs)
        self.first_fields = {output.name: output.field for output in self._outputs}
        self._writer = RowWriter(folder, self.first_fields, plan.compression)
        self.wanted = frozenset(target.name for target in plan.targets)
        self._checked: tuple[list[str], Counter[str]] = ([], Counter())
        self._notes: Counter[str] = Counter()
        self._changed: dict[str, float] = {}
        self._signs: Counter[tuple[str, str]] = Counter()
        self.rows = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._writer.__exit__(*error)
        for output in self._outputs:
            output.close()

    def convert(self, batch: RawBatch) -> Converted:
        rows = Conversion(batch, self.plan, notes=batch.notes + self._check_names(batch))
        values = {output.name: output.convert(rows) for output in self._outputs if batch.rows}
        bad_rows = sorted([*batch.bad_rows, *rows.bad.values()])
        if bad_rows and not self.plan.skip_bad_rows:
            bad = bad_rows[0]
            column = "" if bad.column is None else f", column {quote(bad.column)}"
            remedy = f"{bad.remedy}{_SKIPPING}".strip()
            raise InputError(f"{batch.where(bad.place)}{column}: {bad.problem}.\n{remedy}")
        if batch.spelled_row:
            bad_rows = [b._replace(text=b.text or batch.spelled_row(b.place)) for b in bad_rows]
        kept = np.ones(batch.rows, np.bool_)
        kept[list(rows.bad)] = False
        for dropped, report in rows.dropped:
            rows.notes[report] += int((dropped & kept).sum())
            kept &= ~dropped
        if (count := int(kept.sum())) < batch.rows:
            values = {name: column[kept] for name, column in values.items()}
        return Converted(
            batch.origin, count, values, bad_rows, rows.notes, rows.changed, rows.signs
        )

    def commit(self, converted: Converted) -> None:
        if converted.rows:
            self._writer.write({o.name: o.commit(converted.fields[o.name]) for o in self._outputs})
        for bad in converted.bad_rows:
            self._rejected(converted.origin, bad)
        for report, count in converted.notes.items():
            if count and (report in self._notes or len(self._notes) < 100):
                self._notes[report] += count
        self._changed = converted.changed | self._changed
        self._signs.update(converted.signs)
        self.rows += converted.rows

    def review(self) -> None:
        """Raise a `Surprise` if all rows together show what the first ones didn't."""
        for output in self._outputs:
            output.review()

    def finish(self) -> Packed:
        parts = self._writer.finish()
        for output in self._outputs:
            parts = output.finish(self._folder, parts)
        columns = {column.name: column for output in self._outputs for column in output.columns()}
        names = [target.name for target in self.plan.targets]
        schema = Schema(
            {output.name: output.field for output in self._outputs},
            tuple(columns[name] for name in names if name in columns),
        )
        statistics = {k: v for output in self._outputs for k, v in output.statistics().items()}
        remarks = (str(remark) for remark in self.remarks() if remark.count != 0)
        reports = (*self.general_reports(statistics), *remarks)
        return Packed(schema, tuple(parts), statistics, reports)

    def tally(self) -> Converted:
        """What was noted of all rows so far, for another packer to `commit`."""
        return Converted("", 0, {}, [], self._notes, self._changed, self._signs)

    def general_reports(self, statistics: Statistics) -> Iterator[str]:
        names = [target.name for target in self.plan.targets]
        yield from self.plan.reports
        for report, count in sorted(self._notes.items()):
            yield report.replace("{}", f"{count:,}", 1)
        if changed := {name: self._changed[name] for name in names if name in self._changed}:
            yield str(changed_remark(changed, self.plan.dtype))
        if self._signs:
            yield _signs_report(self._signs, names)
        for label in self.plan.of_role("y")[:1]:
            missing = statistics.get(label.name, {}).get("missing")
            if missing and not (label.type.is_class and label.type.shape):  # which counts items
                yield _UNLABELED.format(missing)

    def remarks(self) -> list[Remark]:
        return [remark for output in self._outputs for remark in output.remarks()]

    def _check_names(self, batch: RawBatch) -> Counter[str]:
        """Notice columns that the plan has and the batch lacks, or the other way round."""
        names = batch.names
        checked, notes = self._checked
        if names != checked:
            notes = Counter()
            for name in sorted({*names} - self.wanted - self.plan.ignored):
                if self._wants(name):
                    raise Surprise(
                        f"{printable(batch.origin)} has the column {quote(name)}, which the first "
                        f"rows lack.\nName it in types=, or in exclude=.",
                        name,
                        Finding("number", is_blank=True),
                    )
                if self.plan.like:
                    note = f"Left out column {quote(name)} of {{}} rows: the other store lacks it."
                    notes[note] = 1
            if not batch.optional and (absent := sorted(self.wanted - {*names})):
                notes[f"{{}} rows lack {listed(absent)}, and have missing values there."] = 1
            self._checked = names, notes
        return Counter(dict.fromkeys(notes, batch.rows))


def _signs_report(found: Counter[tuple[str, str]], names: list[str]) -> str:
    columns = {name for name, _ in found}
    signs = ", ".join(map(quote, sorted({sign for _, sign in found})))
    where = listed([name for name in names if name in columns])
    return (
        f"Took {signs} for missing values, in {found.total():,} cells of {where}. "
        "If that is right, say so with missing=. If not, mend the cells, or name a type in types=."
    )
