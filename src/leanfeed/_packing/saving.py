"""`pack` of a view: its rows are written as they are, with their fields, roles and codes."""

import os
from collections.abc import Mapping
from dataclasses import replace
from types import GeneratorType

from leanfeed._columns.forms import Imaging
from leanfeed._data import Dataset, Feed
from leanfeed._errors import InputError
from leanfeed._feeding import Padding, Passes
from leanfeed._files import Folder, folder_at
from leanfeed._packing.options import Request
from leanfeed._progress import Activity, progress_bar
from leanfeed._store import Compression, Manifest, Store, is_store, joined, open_store
from leanfeed._system import cores, parse_size, trim
from leanfeed._views.filtering import warn_of_freezing
from leanfeed._views.joining import Concat
from leanfeed._views.leaks import may_share_rows
from leanfeed._views.names import all_columns
from leanfeed._views.replaying import preparations_of
from leanfeed._views.saving import stored_fields, write
from leanfeed._views.view import Stored, View


def dataset_in(source: object) -> Dataset | None:
    """The rows behind a dataset or a plain feed. Batches must never be taken for rows."""
    if isinstance(source, Dataset):
        return source
    if isinstance(source, str | os.PathLike) and os.fspath(source).rstrip("/").endswith(".lf"):
        return Dataset(Stored(open_store(source))) if is_store(folder_at(source)) else None
    if isinstance(source, Feed) and _is_plain(source._passes):
        return Dataset(source._nodes[-1])
    is_pass = isinstance(source, GeneratorType) and source.gi_code is Passes.__iter__.__code__
    is_adapter = type(source).__module__.startswith("leanfeed._adapters.")
    if isinstance(source, Feed) or is_pass or is_adapter:
        raise InputError(
            "pack takes rows, but this gives batches, which may be shuffled, cut or shared out.\n"
            "Pass the dataset that it was made from."
        )
    return None


def _is_plain(passes: Passes) -> bool:
    options = passes.options
    is_reordered = options.shuffle or options.bucket
    is_partial = options.drop_last or (options.world_size or 1) > 1
    is_as_stored = options.padding == Padding() and options.imaging == Imaging()
    return not (is_reordered or is_partial or options.row_numbers) and is_as_stored


def roles_of(view: View, request: Request) -> dict[str, object]:
    """The options that keep the label and weight of a view that is packed as a table."""
    roles: dict[str, object] = {}
    options = request.options
    taken = {*options.label, *options.weight, *options.exclude}
    for option, field in (("label", "y"), ("weight", "weight")):
        names = tuple(it.name for it in all_columns(view.schema, axes=1) if it.field == field)
        if names and taken.isdisjoint(names) and not getattr(options, option):
            roles[option] = names
    return roles


def continuing(old: Store, view: View) -> View | None:
    """The view in a store's codes, if its rows can follow the store's as they are."""
    try:
        both = Concat([Stored(old), view])
    except InputError:
        return None
    rows = both.slice(range(old.rows, len(both)))
    return rows if stored_fields(rows) == old.schema.fields else None


def saved(view: View, folder: Folder, request: Request, recipe: str) -> Manifest:
    """A new store's parts, written to the folder. `recipe` is the view's digest."""
    compression = request.compression_for(folder, None)
    assert compression
    past = _view_notes(view) | {"recipe": recipe}
    if isinstance(view, Stored):
        return _transcoded(view.store, folder, request, compression, past)
    written = _written(view, folder, request, compression)
    return replace(written, notes={"reading": _reading_notes(view), "view": past})


def _transcoded(
    store: Store, folder: Folder, request: Request, compression: Compression, past: object
) -> Manifest:
    """A whole store keeps its parts' rows and its notes, so states and later packs know it."""
    activity = Activity("pack", f"Copying {os.path.basename(store.folder.location)}", store.rows)
    parts = []
    with progress_bar(activity, request.progress):
        for part in store.manifest.parts:
            parts.append(joined(store.folder, [part], store.schema.fields, folder, compression))
            activity.done += part.rows
    return Manifest(store.schema, tuple(parts), {**store.manifest.notes, "view": past}, compression)


def appended(rows: View, old: Store, folder: Folder, request: Request) -> Manifest:
    """The old store's parts, and then those of the rows that are `continuing` it."""
    compression = request.compression_for(folder, old)
    written = _written(rows, folder, request, compression or "none")
    notes = dict(old.manifest.notes)
    notes.pop("statistics", None)  # they would lack the new rows
    notes["source"] = {**notes.get("source", {}), "only_files": False}
    notes["view"] = _view_notes(rows.parents[0])
    return Manifest(written.schema, (*old.manifest.parts, *written.parts), notes, compression)


def _written(view: View, folder: Folder, request: Request, compression: Compression) -> Manifest:
    warn_of_freezing(view, "pack")
    memory = None if request.memory is None else parse_size(request.memory)
    workers = request.workers or 0
    if request.workers is None and memory is None and view.rows.by_row and cores() > 1:
        workers = cores()
    name = os.path.basename(view.store.folder.location)
    activity = Activity("pack", f"Saving a view of {name}", len(view))
    try:
        with progress_bar(activity, request.progress):
            return write(view, folder, memory, activity, workers, compression)
    finally:
        trim()


def _view_notes(view: View) -> dict[str, object]:
    """What `predict` and `split` must know of the rows' past."""
    preparations = preparations_of(view)
    prepared = [["unlike preparations", ""]]
    if preparations is not None:
        prepared = [[it.role, it.digest] for it in preparations if not it.skipped]
    return {
        "prepared": prepared,
        "shares_rows": may_share_rows(view),
        "saw_labels": view.traits.saw_labels,
    }


def _reading_notes(view: View) -> Mapping[str, object]:
    """The first store's, so that more of its source can be packed like the view."""
    reading = view.store.manifest.notes.get("reading", {})
    schema = view.schema
    gone = [it.name for it in view.store.schema.columns if not schema.column(it.name)]
    return {
        **reading,
        "labels": [column.name for column in schema.columns_of("y")],
        "left_out": sorted({*reading.get("left_out", ()), *gone}),
    }
