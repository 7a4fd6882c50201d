"""Each column's role and type, where there is no other store to be like."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from leanfeed._columns import ColumnType
from leanfeed._columns.arrays import FixedArray, RaggedArray
from leanfeed._columns.categories import Category
from leanfeed._columns.classes import Class
from leanfeed._columns.lists import Categories
from leanfeed._columns.numbers import Number
from leanfeed._columns.packing.finding import Finding
from leanfeed._columns.packing.inference import no_numbers
from leanfeed._columns.packing.plans import Role, Target
from leanfeed._columns.registry import named, type_found
from leanfeed._columns.strings import Bytes, Json, Text
from leanfeed._columns.tags import Tags
from leanfeed._columns.times import Time
from leanfeed._columns.tokens import Tokens
from leanfeed._errors import InputError, quote
from leanfeed._packing.blueprint import Planned
from leanfeed._packing.options import DTYPES, Key, PackOptions
from leanfeed._packing.planning.findings import Findings
from leanfeed._packing.planning.media import Media
from leanfeed._packing.planning.names import ColumnNames
from leanfeed._schema import Strings

_RESERVED = ("x", "categories", "y", "weight", "row")


@dataclass(frozen=True)
class Fresh:
    options: PackOptions
    findings: Findings
    names: ColumnNames
    reports: list[str]
    revised: Mapping[str, Finding]

    def targets(self) -> list[Planned]:
        options = self.options
        labels = self.names.find(
            "label", options.label or [*filter(None, [self.names.source.label])]
        )
        weights = self.names.find("weight", options.weight)
        if {*labels} & {*weights} or len(weights) > 1:
            raise InputError("weight must be one column, and not the label.")
        if (options.positive or options.negative or options.unlabeled == "drop") and not labels:
            if not (self.names.source.named and "y" in self.names.all):
                raise InputError("positive, negative and unlabeled need a label=.")
            labels = ["y"]
        named = (
            self.names.all
            if options.columns is None
            else self.names.find("columns", options.columns)
        )
        chosen = {*named} - {*self.names.find("exclude", options.exclude)} | {*labels, *weights}
        if not chosen:
            raise InputError("columns= and exclude= leave no column to pack.")
        types = {**self.names.source.types, **self.findings.types}
        types |= self.names.by_name("types", options.types)
        limits = self._category_limits(types)
        roles: dict[str, Role] = dict.fromkeys(labels, "y")
        roles |= dict.fromkeys(weights, "weight")
        targets = []
        for name in (name for name in self.names.all if name in chosen):
            target = self._target(name, roles.get(name), types.get(name), len(labels) > 1)
            settled = replace(
                self._in_role(target, limits.get(name, {}), len(labels) > 1),
                markers=tuple(self.findings.missing.get(name, ())),
                default_missing=options.default_missing,
            )
            targets.append(replace(target, type=settled))
        with_media = Media(options, self.findings, self.names).fresh(targets)
        for target in with_media:
            remark = self._found(target.name).remark
            if remark and not (target.told or target.type.is_tokens):
                self.reports.append(str(no_numbers(target.name, remark, target.type.name)))
        return self._with_distinct_fields(with_media)

    def _found(self, name: str) -> Finding:
        return self.revised.get(name) or self.findings.of(name)

    @property
    def _is_table(self) -> bool:
        """Whether columns share fields, as they don't in a source of named arrays."""
        return not self.names.source.named or bool(self.options.label or self.options.weight)

    def _target(self, name: str, role: Role | None, told: str | None, several: bool) -> Planned:
        options = self.options
        is_table = self._is_table
        found = self._found(name)
        kind = type_found(found)
        if role == "weight" or (role == "y" and several):
            told = Number.name
        elif role == "y" and (options.positive or options.negative):
            told = Category.name
        elif told is None and name == "x" and (kind.is_sparse or isinstance(kind, FixedArray)):
            told = options.dtype or ("float32" if is_table and kind.is_sparse else None)
        if told:
            kind = self._as_told(name, kind, told)
        if role is None and name == "y" and not is_table and (kind.is_coded or type(kind) is Text):
            role = "y"
        if kind.is_class and role != "y":
            raise InputError(
                f"{quote(told or '')} is a type for labels.\nPass label={quote(name)}, "
                f'or types={{{quote(name)}: "categories"}}.'
            )
        if role == "y" and type(kind) is Json and found.kind == Json.name and told is None:
            kind = Categories()
        if role == "y" and type(kind) in (Text, Bytes, Json, Time) and told != Time.name:
            kind = Category(keeps=kind.keeps)
        if isinstance(kind, Number) and told not in DTYPES and (is_table or role):
            kind = replace(kind, dtype=Number.dtype, is_open=True)
        if role is None:
            role, kind = self._placed(kind, told)
        loose = found.is_blank or name in self.revised or name in self.names.source.loose
        field = name if role == "field" else role
        if kind.is_time and name in self.revised:  # for its unit or zone, which excuses no word
            loose = self.findings.of(name).is_blank
        target = Target(name, role, field, kind, bool(told), loose, found.is_blank)
        return replace(target, is_wide=found.is_wide, is_reported=bool(found.remark))

    def _placed(self, kind: ColumnType, told: str | None) -> tuple[Role, ColumnType]:
        """The role of a column that was given none, and its type there."""
        is_shared = self._is_table or told in (Number.name, Category.name)
        if isinstance(kind, Category) and not kind.shape:
            return ("categories", kind) if is_shared else ("field", Text())
        if not isinstance(kind, Number):
            return "field", kind
        is_exact = told in DTYPES and told != (self.options.dtype or "float32")
        if is_shared and not is_exact:
            return "x", kind
        if kind.is_open:
            return "field", replace(kind, dtype=np.dtype(np.float64))
        return "field", replace(
            kind, is_open=not (told or kind.has_gaps) and kind.dtype == np.int64
        )

    def _as_told(self, name: str, found: ColumnType, told: str) -> ColumnType:
        if told in DTYPES:
            return replace(found if found.is_shaped else Number(), dtype=np.dtype(told))
        kind = named(told)
        if told in ("nested", "bfloat16") or (kind is RaggedArray and None in found.shape[1:]):
            return _as_arrays(name, found, told)
        if kind is RaggedArray:
            dtype = found.dtype if found.is_shaped else np.dtype(np.float64)
            return RaggedArray(dtype=dtype, shape=(None, *found.shape[1:]))
        if found.is_shaped and kind not in (Json, Tokens) and not kind.shape:
            raise InputError(f"Column {quote(name)} holds arrays, so it can't be of type {told}.")
        if kind is Time:
            return found if found.is_time else type_found(self.findings.as_time(name))
        plain = Finding(told, shape=kind.shape, keeps=found.keeps)
        return type_found(plain).seeing(self.findings.pieces(name))

    def _in_role(self, target: Planned, limits: dict[str, int], several: bool) -> ColumnType:
        """A column's type, with what its role decides of it."""
        options = self.options
        kind = target.type
        if target.role == "x":
            return replace(kind, dtype=np.dtype(options.dtype or "float32"))
        if target.role == "weight" or (target.role == "y" and several):
            return replace(kind, dtype=np.dtype(np.float32))
        if target.role == "y" and (options.positive or options.negative):
            return Tags(
                keeps=kind.keeps, positive=tuple(options.positive), negative=tuple(options.negative)
            )
        if target.role == "y" and isinstance(kind, Category):
            kind = kind.as_label(self.findings.pieces(target.name))
        if isinstance(kind, Class) and (classes := self.findings.classes.get(target.name)):
            return replace(kind, values=Strings.of(classes), seeds=(), keeps=())
        if isinstance(kind, Category) and limits:
            return kind.limited(limits)
        return kind

    def _category_limits(self, types: dict[str, str]) -> dict[str, dict[str, int]]:
        """Naming a column for hashing or cutting makes it a category; "*" takes those that are."""
        options = self.options
        limits: dict[str, dict[str, int]] = {}
        for option in ("hash", "max_categories", "min_count"):
            by_key: Mapping[Key, int] = getattr(options, option)
            for name, number in self.names.by_name(option, by_key).items():
                limits.setdefault(name, {})["buckets" if option == "hash" else option] = number
            for name in self.names.find(option, [key for key in by_key if key != "*"]):
                is_listed = self.findings.of(name).kind == Categories.name
                types.setdefault(name, Categories.name if is_listed else Category.name)
        return limits

    def _with_distinct_fields(self, targets: list[Planned]) -> list[Planned]:
        """Rename the field of a column that is called as a shared field is, or as a mask."""
        taken = {target.field for target in targets if target.role != "field"} | {"row"}
        taken |= {f"{target.field}_mask" for target in targets if target.type.is_padded}
        names = {target.name for target in targets}
        renamed = []
        for target in targets:
            is_own = target.type.is_shaped or not self._is_table
            field = target.field
            if target.role == "field" and (field in taken or (field in _RESERVED and not is_own)):
                while field in taken or field in names:
                    field += "_"
                self.reports.append(f"Column {quote(target.name)} became the field {quote(field)}.")
                taken.add(field)
            renamed.append(replace(target, field=field))
        return renamed


def _as_arrays(name: str, found: ColumnType, told: str) -> ColumnType:
    """A type that takes its shape from what was found."""
    if not found.is_shaped or found.is_sparse:
        raise InputError(f"Column {quote(name)} holds no dense arrays, so it can't be {told}.")
    if told != "bfloat16":
        depth = max(len(found.shape), 2)
        return type_found(Finding("nested", found.dtype, (None,) * depth))
    if None in found.shape[1:]:
        raise InputError(f"The arrays of {quote(name)} may differ only in their first axis.")
    return type_found(Finding(told, np.dtype(np.float32), found.shape))
