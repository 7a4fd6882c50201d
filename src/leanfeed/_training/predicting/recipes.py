"""Reading a dataset's recipe: to repeat its maps on new rows, or to see its rows before them."""

from collections.abc import Sequence

from leanfeed._data import Dataset
from leanfeed._feeding import Leaf, ReadingList
from leanfeed._views.steps import Map, Pick
from leanfeed._views.view import View


def is_mapped(data: Dataset) -> bool:
    return any(isinstance(step, Map) for leaf in data._view.rows.leaves for step in leaf.steps)


def prepared_like(data: Dataset, train: Dataset) -> Dataset:
    """`data` through the selections and maps of `train`, but for the random ones."""
    selecting = data._view.plain
    if selecting:
        data = _select_present(data, train._view.rows.leaves[0].names)
    for step in train._view.rows.shared_steps:
        if isinstance(step, Map) and not step.random:
            data = data.map(step.given)
            selecting = True
        elif isinstance(step, Pick) and selecting:
            data = _select_present(data, [name for name, _, _ in step.picks])
    return data


def columns_of(data: Dataset, names: Sequence[str]) -> Dataset:
    """Some columns as the source had them, even if `data` has mapped them or left them out."""
    rows = data._view.rows
    stores = [leaf.store for leaf in rows.leaves]
    reversible = all(
        leaf.span == 1 and all(isinstance(step, Map | Pick) for step in leaf.steps)
        for leaf in rows.leaves
    )
    leaves = tuple(Leaf(store, tuple(store.schema.fields)) for store in stores)
    source = Dataset(View(ReadingList(rows.positions, leaves), stores[0].schema))
    use_source = reversible and len(_present(source, names)) >= len(_present(data, names))
    return (source if use_source else data).select(*names)


def _select_present(data: Dataset, names: Sequence[str]) -> Dataset:
    present = _present(data, names)  # new rows may lack the label
    return data.select(*present) if present else data


def _present(data: Dataset, names: Sequence[str]) -> list[str]:
    schema = data._view.schema
    return [name for name in names if name in schema.fields or schema.column(name)]
