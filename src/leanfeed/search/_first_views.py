"""Datasets in the shape that the first release pickled them in, by which it found saved scores.

It knew a mapped dataset by the bytes of its pickle, which can't be made again.
"""

from abc import ABCMeta

from leanfeed._data import Dataset
from leanfeed._feeding import Leaf, Positions
from leanfeed._views.positions import Chosen, Indexed, Side, Sliced, Whole
from leanfeed._views.steps import Pick
from leanfeed._views.view import Take, View


def as_first(data: Dataset) -> object | None:
    """None unless it is a store, or slices, splits, filters and selections of one."""
    view = data._view
    rows = view.rows
    positions = _positions(rows.positions)
    leaf = rows.leaves[0]
    if positions is None or not all(isinstance(step, Pick) for step in leaf.steps):
        return None
    first_rows = _made("_feeding.rows.Rows", positions=positions, leaves=(_leaf(leaf),))
    known = leaf.store if _is_unselected(view) else view.schema
    first_view = _made("_data.view.View", rows=first_rows, known=known, overlapping=False)
    return _made("Dataset", _view=first_view)


def _is_unselected(view: View) -> bool:
    return all(isinstance(node, Take) for node in view.nodes[1:])


def _leaf(leaf: Leaf) -> object:
    steps = tuple(
        _made("_data.steps.Pick", picks=tuple((it.name, it.field, it.index) for it in step.picks))
        for step in leaf.steps
        if isinstance(step, Pick)
    )
    return _made("_feeding.rows.Leaf", store=leaf.store, names=leaf.names, span=1, steps=steps)


def _positions(positions: Positions) -> object | None:
    chain = []
    while isinstance(positions, Chosen):
        chain.append(positions._choice)
        positions = positions.parents[0]
    if not isinstance(positions, Whole):
        return None
    first = _made("_data.positions.Whole", _store=positions._store, count=positions.count)
    row_bytes = 0
    for choice in reversed(chain):
        least = choice.working_bytes if isinstance(choice, Side | Indexed) else 0
        row_bytes = max(least, row_bytes + 8)
        shared = {"parent": first, "count": choice.count, "row_bytes": row_bytes}
        if isinstance(choice, Sliced):
            own: dict[str, object] = {"start": choice._start, "step": choice._step}
            first = _made("_data.positions.Sliced", **shared, **own)
        elif isinstance(choice, Side):
            own = {"_dealer": choice._dealer, "_side": choice._side, "_recipe": choice._recipe}
            first = _made("_data.positions.Side", **own, **shared)
        elif isinstance(choice, Indexed):
            file, limit = choice._index.file, choice._index.limit
            index = _made("_store.index.Index", (file.location, file.name, choice.count, limit))
            first = _made("_data.positions.Indexed", **shared, _index=index)
        else:
            return None
    return first


def _made(path: str, arguments: tuple[object, ...] = (), /, **attributes: object) -> object:
    """What pickles as an instance of a class that was at this path."""
    module, _, name = f"leanfeed.{path}".rpartition(".")
    metaclass = ABCMeta if ".positions." in path else type
    kind = metaclass(name, (), {"__module__": module})
    if arguments:
        kind.__reduce__ = lambda self: (kind, arguments)  # type: ignore[method-assign,assignment,misc]
    made = kind()
    vars(made).update(attributes)
    return made
