"""Makes a plan from a sample and the options, or from a store that the new one is to be like."""

from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from typing import Any

import numpy as np

from leanfeed._errors import InputError, printable, quote, suggest
from leanfeed._packing.blueprint import Blueprint, Role, Target
from leanfeed._packing.options import DTYPES, Key, PackOptions, find_columns
from leanfeed._packing.planning.findings import Findings
from leanfeed._packing.planning.media import Media
from leanfeed._packing.writing.statistics import listed
from leanfeed._schema import Column, Field, Schema
from leanfeed._schema.cells import Cells
from leanfeed._schema.inference import Finding, find_kind, strings_of
from leanfeed._schema.raw import RawBatch
from leanfeed._sources import Source
from leanfeed._system import Room

_RESERVED = ("x", "categories", "y", "weight", "row")


class Planner:
    """Plans one pack. `revised` holds what later rows have shown, against the sample."""

    def __init__(self, source: Source, options: PackOptions, like: Schema | None, appending: bool):
        self.source = source
        self.options = options
        self.like = like
        self.appending = appending
        self.revised: dict[str, Finding] = {}
        self.left_out_before: Sequence[str] = ()  # by the store to be like

    def plan(self, sample: list[RawBatch], room: Room) -> Blueprint:
        options = self.options
        self._sample = sample
        self._room = room
        self._reports = list[str]()
        self.names = list(dict.fromkeys(name for batch in sample for name in batch.names))
        self._optional = any(batch.optional for batch in sample) or not self.source.repeatable
        if not self.names:
            raise self._nothing_read()
        named_late = [k for k in options.types if isinstance(k, str) and k not in self.names]
        late = self.revised.keys() | {k for k in named_late if self._optional and _is_plain(k)}
        self.names += sorted(late - {*self.names})
        self._missing = self._by_name("missing", options.missing, merge=True)
        self.findings = Findings(sample, options, self._missing, self.source.summary)
        targets = self._fresh() if self.like is None else self._alike(self.like)
        x = self.like.fields.get("x") if self.like else None
        return Blueprint(
            tuple(map(self._with_date_order, targets)),
            self.findings.spelling,
            x.dtype.name if x and x.dtype.kind == "f" else options.dtype or "float32",
            frozenset(self.names) - {target.name for target in targets},
            tuple(options.positive),
            tuple(options.negative),
            options.unlabeled == "drop",
            options.bad_rows == "skip",
            self.like,
            self.appending,
            tuple(self._reports),
            self.findings.markers_in(targets),
            options.empty_lines == "drop",
        )

    def forget_sample(self) -> None:
        del self._sample, self.findings

    def wants(self, name: str) -> bool:
        """Whether a column that only later rows have should be packed."""
        return self.like is None and self.options.is_chosen(name)

    def _fresh(self) -> list[Target]:
        options = self.options
        labels = self._find("label", options.label or [*filter(None, [self.source.label])])
        weights = self._find("weight", options.weight)
        if {*labels} & {*weights} or len(weights) > 1:
            raise InputError("weight must be one column, and not the label.")
        if (options.positive or options.negative or options.unlabeled == "drop") and not labels:
            if not (self.source.named and "y" in self.names):
                raise InputError("positive, negative and unlabeled need a label=.")
            labels = ["y"]
        named = self.names if options.columns is None else self._find("columns", options.columns)
        chosen = {*named} - {*self._find("exclude", options.exclude)} | {*labels, *weights}
        if not chosen:
            raise InputError("columns= and exclude= leave no column to pack.")
        types = {**self.source.types, **self._by_name("types", options.types)}
        settings = self._category_settings(types)
        is_table = not self.source.named or bool(options.label or options.weight)
        targets = []
        for name in (name for name in self.names if name in chosen):
            given: Role | None = "y" if name in labels else "weight" if name in weights else None
            target = self._target(name, given, types.get(name), is_table, len(labels) > 1)
            targets.append(replace(target, settings=settings.get(name, {})))
        targets = Media(options, self.findings, self._by_name).fresh(targets)
        return _with_distinct_fields(targets, is_table, self._reports)

    def _target(
        self, name: str, role: Role | None, told: str | None, is_table: bool, several: bool
    ) -> Target:
        found = self.revised.get(name) or self.findings.of(name)
        loose = found.is_blank or name in self.revised or name in self.source.loose
        if role == "weight" or (role == "y" and several):
            told = "number"
        elif role == "y" and (self.options.positive or self.options.negative):
            told = "category"
        elif told is None and name == "x" and found.kind in ("array", "sparse"):
            told = self.options.dtype or (
                "float32" if is_table and found.kind == "sparse" else None
            )
        finding = self._as_told(name, found, told, is_table or role is not None) if told else found
        if role is None and name == "y" and not is_table and finding.kind in ("category", "text"):
            role = "y"
        if role == "y" and finding.kind in ("text", "bytes", "json", "time") and told != "time":
            finding = replace(finding, kind="category", dtype=None)
        if finding.remark and not told:
            self._reports.append(
                f"Column {quote(name)} {finding.remark}, so it was packed as {finding.kind}. "
                f'If it holds numbers, mend them and pass types={{{quote(name)}: "number"}}.'
            )
        is_exact = told in DTYPES and told != (self.options.dtype or "float32")
        if finding.kind in ("number", "boolean") and told not in DTYPES and (is_table or role):
            finding = replace(finding, dtype=None)
        if role is None:
            in_x = finding.kind in ("number", "boolean") and not is_exact
            shared = told in ("number", "category") or is_table
            role = "x" if in_x else "categories" if finding.kind == "category" else "field"
            if not shared and role != "field":
                role = "field"
                finding = _as_own_field(finding)
        seeds = strings_of(self.findings.pieces(name)) if role == "y" else ()
        return Target(
            name,
            role,
            name if role == "field" else role,
            finding,
            told=bool(told),
            loose=loose,
            missing=tuple(self._missing.get(name, ())),
            default_missing=self.options.default_missing,
            seeds=tuple(seeds) if finding.kind == "category" else (),
        )

    def _as_told(self, name: str, found: Finding, told: str, is_table: bool) -> Finding:
        has_shape = found.kind in ("array", "list", "sparse")
        if told in DTYPES:
            kept = found if has_shape else Finding("number")
            return replace(kept, dtype=np.dtype(told))
        if told == "ragged":
            shape = found.shape[1:] if found.kind == "array" else found.shape
            return Finding("list", found.dtype or np.dtype(np.float64), shape)
        if has_shape and told not in ("json", "tokens"):
            raise InputError(f"Column {quote(name)} holds arrays, so it can't be of type {told}.")
        if told == "time" and found.kind != "time":
            cells = [p for p in self.findings.pieces(name) if isinstance(p, Cells)]
            spelled = [replace(piece, holds="quoted") for piece in cells]
            found = find_kind(spelled, self.findings.spelling, (), self.options.day_first)
            usual = Finding("time", np.dtype("datetime64[us]"), day_first=self.options.day_first)
            return found if found.kind == "time" else usual
        return found if told == "time" else Finding(told, keeps=found.keeps)  # type: ignore[arg-type]

    def _category_settings(self, types: dict[str, str]) -> dict[str, dict[str, int]]:
        """Naming a column for hashing or cutting makes it a category; "*" takes those that are."""
        options = self.options
        settings: dict[str, dict[str, int]] = {}
        for option in ("hash", "max_categories", "min_count"):
            by_key: Mapping[Key, int] = getattr(options, option)
            for name, number in self._by_name(option, by_key).items():
                settings.setdefault(name, {})["buckets" if option == "hash" else option] = number
            for name in self._find(option, [key for key in by_key if key != "*"]):
                types.setdefault(name, "category")
        return settings

    def _alike(self, like: Schema) -> list[Target]:
        options = self.options
        if options.types or options.hash or options.max_categories or options.min_count:
            self._reports += [] if self.appending else ["With like=, the other store's types hold."]
        columns = [*like.columns]
        columns += [Column(n, "list", n) for n in like.fields if not like.columns_of(n)]
        for option, role in (("label", "y"), ("weight", "weight")):
            theirs = [column.name for column in columns if column.field == role]
            keys = [key for key in getattr(options, option) if key not in theirs]
            mine = self._find(option, [k for k in keys if isinstance(k, str) or self._has(theirs)])
            if not {*mine} <= {*theirs}:
                has = f"has the {option} {quote(theirs[0])}" if theirs else f"has no {option}"
                raise InputError(f"{option} is {quote(mine[0])}, but the other store {has}.")
        absent = [column for column in columns if not self._has([column.name])]
        if not self.appending:  # data to predict on has no label
            sides = [n for n, f in like.fields.items() if f.kind == "tokens" and self.source.named]
            spared = ("y", "weight", *(sides if self._has_any(sides) else ()))
            columns = [c for c in columns if c not in absent or c.field not in spared]
        needed = [
            c.name for c in absent if c in columns and not any(b.optional for b in self._sample)
        ]
        if needed:
            raise InputError(
                f"{printable(self.source.name)} lacks {listed(needed)}, which the other store has. "
                f"{suggest(needed[0], self.names)}"
            )
        self._note_extra_columns({column.name for column in columns})
        targets = [self._target_like(column, like.fields[column.field]) for column in columns]
        return Media(options, self.findings, self._by_name).alike(targets, like)

    def _note_extra_columns(self, known: set[str]) -> None:
        known |= {*self.left_out_before}
        extra = [name for name in self.names if name not in known and self.options.is_chosen(name)]
        if extra and self.appending:
            raise InputError(
                f"{printable(self.source.name)} has {listed(extra)}, which the store lacks.\n"
                "Leave that out with exclude=, or pack everything anew with overwrite=True."
            )
        if extra:
            self._reports.append(f"Left out {listed(extra)}, which the other store lacks.")

    def _target_like(self, column: Column, field: Field) -> Target:
        role: Any = column.options.get("role", "field")
        role = column.field if column.index is not None or column.kind == "class" else role
        finding = _finding_like(column, field)
        if finding.kind == "time":
            found = self._as_told(column.name, self.findings.of(column.name), "time", True)
            order = column.options.get("day_first") if found.day_first is None else found.day_first
            finding = replace(finding, day_first=order, ambiguous=found.ambiguous * (order is None))
        missing = [*column.options.get("markers", ()), *self._missing.get(column.name, ())]
        return Target(
            column.name,
            role,
            column.field,
            finding,
            told=True,
            missing=tuple(dict.fromkeys(missing)),
            default_missing=self.options.default_missing,
            settings=column.options,
        )

    def _with_date_order(self, target: Target) -> Target:
        """Settle day or month first, by reading on until a date can be only one of them."""
        finding = target.finding
        if not finding.ambiguous:
            return target
        if self.source.repeatable:
            with closing(self.source.read(self._room, {target.name})) as jobs:
                for job in jobs:
                    values = (job() if callable(job) else job).column(target.name)
                    order = find_kind([values], self.findings.spelling, target.markers).day_first
                    if order is not None:
                        return replace(target, finding=replace(finding, day_first=order))
        raise InputError(
            f"{printable(self.source.name)}, column {quote(target.name)}: dates such as "
            f"{quote(finding.ambiguous)} may have the day or the month first.\n"
            "Say which with day_first=True or day_first=False."
        )

    def _has(self, names: Sequence[str]) -> bool:
        return all(name in self.findings.names for name in names)

    def _has_any(self, names: Sequence[str]) -> bool:
        return any(name in self.findings.names for name in names)

    def _find(self, option: str, keys: Sequence[Key]) -> list[str]:
        shown = printable(self.source.name)
        names = [*self.names, *self.source.passed_over] if option == "exclude" else self.names
        found = [name for key in keys for name in find_columns(option, key, names, shown)]
        return list(dict.fromkeys(found))

    def _by_name(self, option: str, by_key: Mapping[Key, Any], merge: bool = False) -> Any:
        """A setting for each column. One that names a column outright beats a pattern."""
        settings: dict[str, Any] = {}
        for key in sorted(by_key, key=lambda key: isinstance(key, int) or key in self.names):
            for name in self._find(option, [key]):
                settings[name] = [*settings.get(name, ()), *by_key[key]] if merge else by_key[key]
        return settings

    def _nothing_read(self) -> InputError:
        for batch in self._sample:
            for bad in batch.bad_rows:
                return InputError(f"{batch.where(bad.place)}: {bad.problem}.\n{bad.remedy}")
        return InputError(f"{printable(self.source.name)} is empty: it has no rows or columns.")


def _is_plain(key: str) -> bool:
    return not any(mark in key for mark in "*?[") and not key.lstrip("-").isdigit()


def _as_own_field(finding: Finding) -> Finding:
    if finding.kind == "category":
        return Finding("text")
    return replace(finding, dtype=finding.dtype or np.dtype(np.float64))


def _finding_like(column: Column, field: Field) -> Finding:
    options = column.options
    keeps = frozenset(column.options.get("keeps", ()))
    if column.kind in ("category", "class"):
        return Finding("category", keeps=keeps)
    if field.kind == "sparse":
        return Finding("sparse", field.dtype["value"], (field.options["width"],))
    if field.kind != "array":
        return Finding(
            "json" if options.get("json") else "bytes" if column.kind == "bytes" else "text"
        )
    if column.index is None and field.shape:
        return Finding("list" if field.ragged else "array", field.dtype, field.item_shape)
    kind: Any = (
        "time" if column.kind == "time" else "boolean" if options.get("boolean") else "number"
    )
    return Finding(kind, field.dtype if column.index is None else None)


def _with_distinct_fields(
    targets: list[Target], is_table: bool, reports: list[str]
) -> list[Target]:
    """Rename the field of a column that is called as a shared field is, or as a mask."""
    taken = {target.field for target in targets if target.role != "field"} | {"row"}
    taken |= {f"{t.field}_mask" for t in targets if t.finding.kind in ("list", "tokens", "image")}
    names = {target.name for target in targets}
    renamed = []
    for target in targets:
        is_own = target.finding.kind in ("array", "list", "sparse") or not is_table
        field = target.field
        if target.role == "field" and (field in taken or (field in _RESERVED and not is_own)):
            while field in taken or field in names:
                field += "_"
            reports.append(f"Column {quote(target.name)} became the field {quote(field)}.")
            taken.add(field)
        renamed.append(replace(target, field=field))
    return renamed
