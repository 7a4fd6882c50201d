"""Views over several views, whose stores may have given a value different codes."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from leanfeed._columns import Recoder, batch_form, field_type, type_of
from leanfeed._errors import InputError, quote
from leanfeed._feeding import Leaf, ReadingList
from leanfeed._order import Dealer, derive
from leanfeed._schema import DType, Schema, Shape
from leanfeed._views.positions import Cycled, Interleaved, Joined, Traits
from leanfeed._views.steps import Pick, Recode
from leanfeed._views.view import Needed, Select, View, then

_REMEDY = "Pack the later ones with like= the first, or select the fields that they share."


class Concat(View):
    """The parents' rows, one after another, in the first one's codes."""

    def __init__(self, views: Sequence[View]) -> None:
        schema = views[0].schema
        made_alike: dict[int, tuple[Pick | None, Recode | None]] = {id(schema): (None, None)}
        parents = []
        self._recodes = []
        for number, view in enumerate(views):
            if id(view.schema) not in made_alike:
                pick = _arranging(schema, view.schema, number)
                other = pick.schema(view.schema) if pick else view.schema
                schema, recode = united(schema, other, schema.fields)
                made_alike[id(view.schema)] = pick, recode
            pick, recode = made_alike[id(view.schema)]
            parents.append(Select(view, pick) if pick else view)
            self._recodes.append(recode)
        for number, view in enumerate(parents):
            if _forms(view.schema) != _forms(schema):  # later views have widened a field
                self._recodes[number] = united(schema, view.schema, schema.fields)[1]
        self._united = None if schema is views[0].schema else schema
        super().__init__(sum(map(len, views)), _traits_of(views), *parents)

    def described(self) -> Schema:
        return self._united or self.parents[0].schema

    def needs(self, needed: Needed) -> Sequence[tuple[View, Needed]]:
        return [(parent, needed) for parent in self.parents]

    def lowered(self, read: list[ReadingList], needed: Needed) -> ReadingList:
        leaves: list[Leaf] = []
        for rows, recode in zip(read, self._recodes, strict=True):
            is_needed = recode and (needed is None or recode.recoders.keys() & needed)
            leaves += (then(rows, recode) if recode and is_needed else rows).leaves
        return ReadingList(Joined([rows.positions for rows in read]), tuple(leaves))

    def over(self, *parents: View) -> View:
        return Concat(parents)


def mixed(views: Sequence[View], weights: Sequence[float], rows: int, seed: int) -> View:
    key = derive("mix", seed)
    dealer = Dealer(weights, key)
    drawn = [
        view.take(Cycled(len(view), count, derive(key, number)))
        for number, (view, count) in enumerate(zip(views, dealer.counts(rows), strict=True))
    ]
    return Concat(drawn).take(Interleaved(rows, dealer))


def united(first: Schema, other: Schema, names: Iterable[str]) -> tuple[Schema, Recode | None]:
    """The first schema with the other's new values in some fields, and what recodes the other."""
    fields = dict(first.fields)
    for name in (names := set(names)):
        if fields[name] != other.fields[name]:
            kind, _ = field_type(fields[name]).unite(field_type(other.fields[name]), name)
            fields[name] = kind.stored
    theirs = {(column.field, column.index): column for column in other.columns}
    columns = []
    recoders: dict[str, list[tuple[int | None, Recoder]]] = {}
    for column in first.columns:
        twin = theirs.pop((column.field, column.index), None)
        if column.field in names and twin and twin != column:
            kind, recoder = type_of(column, first).unite(type_of(twin, other), column.name)
            column = kind.onto(column)
            fields[column.field] = kind.field_for(fields[column.field])
            if recoder is not None:
                recoders.setdefault(column.field, []).append((column.index, recoder))
        elif column.field in names and twin is None and column.values is not None:
            raise _lost_codes(column.name)
        columns.append(column)
    for column in theirs.values():
        if column.field in names and column.values is not None:
            raise _lost_codes(column.name)
    schema = Schema(fields, tuple(columns))
    return first if schema == first else schema, Recode(recoders) if recoders else None


def _forms(schema: Schema) -> dict[str, tuple[DType, Shape]]:
    return {name: batch_form(field) for name, field in schema.fields.items()}


def _lost_codes(name: str) -> InputError:
    return InputError(
        f"{quote(name)} holds codes in one dataset, but numbers in another.\n{_REMEDY}"
    )


def _arranging(first: Schema, other: Schema, number: int) -> Pick | None:
    """What puts the other's columns in the first one's order, if they aren't."""
    for name in first.fields.keys() ^ other.fields.keys():
        where = f"dataset {number}" if name in first.fields else "the first dataset"
        raise InputError(f"The field {quote(name)} is missing in {where}.\n{_REMEDY}")
    is_in_order = True
    for name in first.fields:
        mine, theirs = (
            [column.name for column in it.columns_of(name) if column.index is not None]
            for it in (first, other)
        )
        if mine and theirs and mine != theirs:
            if sorted(mine) != sorted(theirs):
                raise InputError(
                    f"The field {quote(name)} has other columns in dataset {number} than in the "
                    "first.\nPack the later ones with like= the first, or drop those that differ."
                )
            is_in_order = False
    return None if is_in_order else Pick.like(other, first)


def _traits_of(views: Sequence[View]) -> Traits:
    each = [view.traits for view in views]
    windows = max(each, key=lambda it: (it.span, -it.stride))
    return replace(
        windows,
        one_run=False,
        repeats=any(it.repeats for it in each),
        saved_twice=any(it.saved_twice for it in each),
        saw_labels=any(it.saw_labels for it in each),
        mixed=any(it.mixed for it in each),
        epochs=max(it.epochs for it in each),
        sorted=any(it.sorted for it in each),
        mapped=any(it.mapped for it in each),
        random_maps=max(it.random_maps for it in each),
        random_rows=any(it.random_rows for it in each),
        series=next((it.series for it in each if it.series), None),
    )
