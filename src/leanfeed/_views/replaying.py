"""Preparing new rows as a model's training rows were."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from leanfeed._columns import batch_form
from leanfeed._errors import InputError, warn
from leanfeed._schema import Column, Schema, Strings
from leanfeed._store import Store
from leanfeed._trees import solve
from leanfeed._views.joining import united
from leanfeed._views.steps import ROLES, Pick, Recode
from leanfeed._views.view import Preparation, Select, Stepped, View

_MAPS = ("map", "encoder")
_REMEDY = "Prepare the new rows yourself, and give predict the result's .model."


def preparations_of(view: View) -> tuple[Preparation, ...] | None:
    """All that was done to each row, in order; or None if that differs from row to row."""

    def answer(
        node: View, parents: list[tuple[Preparation, ...] | None]
    ) -> tuple[Preparation, ...] | None:
        first = parents[0] if parents else ()
        if first is None or not all(it is not None and _are_alike(first, it) for it in parents[1:]):
            return None
        return first + node.preparations()

    return solve(view, lambda node: node.parents, answer)


def prepared_like(data: View, train: View) -> View:
    """`data` through what `train` went through and it has not, with the same fields and codes."""
    wanted = preparations_of(train)
    own = [it for node in data.nodes for it in node.preparations() if it.role in _MAPS]
    if wanted is None and not own:
        raise InputError(
            "The training data joins datasets that were prepared in different ways, so it is "
            f"unclear how to prepare new rows.\n{_REMEDY}"
        )
    if wanted is None or not all(any(map(it.equals, wanted)) for it in own):
        roles = [{it.role for it in some} for some in (wanted or (), own)]
        if "encoder" in roles[0] - roles[1]:
            warn(
                "The data has a map of its own, so it doesn't go through the training data's "
                "encoder. If it should, map it with that too."
            )
        return _recoded(data, train.schema)
    try:
        return _arranged(_completed(data, wanted), train.schema, keep_others=bool(own))
    except KeyError:  # a later map needs the label, which the user has prepared these rows without
        if not own:
            raise
        return _recoded(data, train.schema)


def store_like(view: View) -> Store:
    """The view's first store, with the codes that the view has united."""
    stages = [view]
    while stages[-1].parents:
        stages.append(stages[-1].parents[0])
    schemas = {id(it.schema): it.schema for it in stages[:-1] if not it.untried}
    store = view.store
    columns = tuple(_extended(column, schemas.values()) for column in store.schema.columns)
    return Store(store.folder, replace(store.manifest, schema=Schema(store.schema.fields, columns)))


def _extended(column: Column, schemas: Iterable[Schema]) -> Column:
    """The column with the values of the first schema that has its own, and more."""
    from leanfeed._digest import digest

    own = column.values
    if own is None:
        return column
    for schema in schemas:
        more = later.values if (later := schema.column(column.name)) else None
        if more is None or len(more) <= len(own):
            continue
        if all(map(str.__eq__, own, more)):
            ragged = more.ragged
            key = digest(ragged.values, ragged.offsets)  # by which a pack knows these codes again
            return replace(column, values=Strings.of(ragged, key))
    return column


class Recoded(Stepped):
    step: Recode

    def __init__(self, parent: View, recode: Recode, model: Schema) -> None:
        super().__init__(len(parent), parent.traits, parent)
        self.step = recode
        self._model = model

    def described(self) -> Schema:
        before = self.parents[0].schema
        values = {(column.field, column.index): column.values for column in self._model.columns}
        recoded = self.step.recoders
        columns = (
            replace(it, values=values[it.field, it.index]) if it.field in recoded else it
            for it in before.columns
        )
        fields = {**before.fields, **{name: self._model.fields[name] for name in recoded}}
        return Schema(fields, tuple(columns))

    def over(self, *parents: View) -> View:
        return _recoded(parents[0], self._model)


def _are_alike(first: Sequence[Preparation], other: Sequence[Preparation]) -> bool:
    mine, theirs = ([it for it in some if not it.skipped] for some in (first, other))
    return len(mine) == len(theirs) and all(map(Preparation.equals, mine, theirs))


def _completed(data: View, wanted: Sequence[Preparation]) -> View:
    """Each of the data's own steps stands for one that is wanted. The others go in between."""

    def answer(node: View, below: list[tuple[View, int]]) -> tuple[View, int]:
        due = done = max((count for _, count in below), default=0)
        for own in node.preparations():
            same = (n for n, it in enumerate(wanted[done:], done) if _stands_for(own, it))
            if (number := next(same, None)) is not None:
                due = number
                done = number + 1
        parents = tuple(_through(view, wanted[count:due]) for view, count in below)
        return node if parents == node.parents else node.over(*parents), done

    view, done = solve(data, lambda node: node.parents, answer)
    return _through(view, wanted[done:])


def _stands_for(own: Preparation, wanted: Preparation) -> bool:
    """A column may have been assigned in another way, but a map must be the very same."""
    return own.equals(wanted) if own.role in _MAPS else own.role == wanted.role


def _through(view: View, preparations: Sequence[Preparation]) -> View:
    for it in preparations:
        if it.skipped:
            continue
        if it.view is None:
            raise InputError(
                f"The training data was saved after {it.role}, which a store can't keep, and "
                f"these rows haven't been through it.\n{_REMEDY}"
            )
        if it.role == "windows":
            _check_windows(view.schema, it.view.schema, str(it.recipe))
        elif it.role == "encoder":  # which finds its columns and their values by itself
            view = it.view.over(view)
        else:
            view = it.view.over(_arranged(view, it.view.parents[0].schema))
    return view


def _check_windows(schema: Schema, windows: Schema, call: str) -> None:
    """Making them here would part the predictions from the rows that they were asked for."""
    for name in schema.fields.keys() & windows.fields.keys() - {*ROLES}:
        if len(batch_form(schema.fields[name])[1]) != len(windows.fields[name].shape):
            raise InputError(
                "The model was trained on windows, but these are single rows.\n"
                f"Predict on data.{call}."
            )


def _arranged(view: View, model: Schema, keep_others: bool = False) -> View:
    """The view with the model's fields, as far as it has them, and with the model's codes."""
    picks = Pick.like(view.schema, model).picks
    if keep_others:
        picks += Pick.whole([name for name in view.schema.fields if name not in model.fields]).picks
    if picks and picks != Pick.whole(list(view.schema.fields)).picks:
        view = Select(view, Pick(picks))
    return _recoded(view, model)


def _recoded(view: View, model: Schema) -> View:
    schema = view.schema
    names = []
    for name in model.fields.keys() & schema.fields.keys():
        mine, theirs = (
            [(it.name, it.index) for it in some.columns_of(name) if it.values is not None]
            for some in (schema, model)
        )
        has_words = all(some.fields[name].words for some in (schema, model))
        is_alike = batch_form(schema.fields[name]) == batch_form(model.fields[name])
        if is_alike and (has_words or (theirs and mine == theirs)):
            names.append(name)
    both, recode = united(model, schema, names)
    return Recoded(view, recode, both) if recode else view
