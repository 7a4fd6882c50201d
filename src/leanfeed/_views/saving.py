"""A view's rows written as parts, with the view's own fields, columns and codes."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from leanfeed._columns import batch_form, field_type
from leanfeed._errors import InputError, quote
from leanfeed._feeding import ReadingList
from leanfeed._files import Folder
from leanfeed._progress import Activity
from leanfeed._schema import Array, Batch, Field, Schema
from leanfeed._store import Compression, Copied, Manifest, RowWriter, storable, views_folder
from leanfeed._system import MB, as_part_of
from leanfeed._views.view import Needed, Stored, View, rows_in, undecoded

_WRITING_BYTES = 4 * MB
_IMAGE_MODES: dict[int | None, str] = {1: "L", 3: "RGB", 4: "RGBA"}


def write(
    view: View,
    folder: Folder,
    memory: int | None = None,
    activity: Activity | None = None,
    workers: int = 0,
    compression: Compression = "bits",
) -> Manifest:
    fields = stored_fields(view)
    raw = undecoded(view)
    kinds = {}
    for name, field in fields.items():
        is_decoded = raw.schema.fields[name] == view.schema.fields[name]
        kinds[name] = field_type(field if is_decoded else raw.schema.fields[name])
    with RowWriter(folder, fields, compression) as writer:
        for batch in _batches(raw, memory, workers):
            if view.rows.by_row:
                _check_as_tried(batch, view)
            writer.write({name: it.stored_from(batch, name) for name, it in kinds.items()})
            if activity:
                activity.done += rows_in(batch)
        return Manifest(
            Schema(fields, view.schema.columns), tuple(writer.finish()), compression=compression
        )


def _check_as_tried(batch: Batch, view: View) -> None:
    """The store's fields are those of a trial, which later rows may belie."""
    for name, field in view.schema.fields.items():
        dtype, shape = batch_form(field)
        values = batch[name]
        has_changed = f"{name}_mask" in batch and None not in shape
        if has_changed or (dtype.kind in "biu" and values.dtype.kind not in "biu"):
            raise InputError(
                f"The function given to map_rows returned {quote(name)} as {dtype} of shape "
                f"{shape} for the first rows, but not for all.\n"
                "Give all rows one type, and return a sequence as a list."
            )


def _batches(view: View, memory: int | None, workers: int) -> Iterator[Batch]:
    """They get half of the budget, since each exists a second time on its way to the disk."""
    share = memory and max((memory - _WRITING_BYTES) // 2, 1)
    with as_part_of(memory, lambda part: 2 * part + _WRITING_BYTES, "Saving this view"):
        yield from view.scan(memory=share, workers=workers)


def stored_fields(view: View) -> dict[str, Field]:
    """The fields of a store that gives the same batches."""
    sample = next(iter(view.samples()), {}) if view.traits.mapped else {}
    fields = view.schema.fields
    return {name: _stored_as(name, it, sample.get(name), view) for name, it in fields.items()}


def _stored_as(name: str, field: Field, sample: Array | None, view: View) -> Field:
    kind = field_type(field)
    if kind.is_tokens and view.traits.mapped:  # which may have given ids beyond the vocabulary's
        return replace(field, dtype=np.dtype(np.int32))
    if kind.is_medium and view.traits.mapped:  # which may have made them larger
        return kind.after_a_map()
    if field.kind != "array" or (storable(field.dtype) and None not in field.shape[1:]):
        return field
    if field.dtype.kind in "OUST" and not field.shape:
        is_bytes = sample is not None and isinstance(sample[0], bytes)
        return Field.of_bytes("bytes" if is_bytes else "text")
    is_picture = field.dtype == np.uint8 and field.shape[:-1] == (None, None)
    if is_picture and field.shape[-1] in _IMAGE_MODES:
        return Field.of_bytes("image", mode=_IMAGE_MODES[field.shape[-1]])
    raise InputError(
        f"A store can't hold {quote(name)}, which is {field.dtype} of shape {field.shape}.\n"
        "Leave it out with drop, or save the view before it takes that form."
    )


class Copy(View):
    """The parent's rows, written out in their order, so that neighbours can be read together."""

    def __init__(self, parent: View) -> None:
        traits = replace(parent.traits, one_run=True, sorted=False, mapped=False)
        super().__init__(len(parent), traits, parent)
        folder = views_folder(parent.store)
        self._copy = Stored(Copied(folder.location, write(parent, folder)))

    def described(self) -> Schema:
        return self._copy.schema

    def needs(self, needed: Needed) -> Sequence[tuple[View, Needed]]:
        return [(self._copy, needed)]

    def lowered(self, read: list[ReadingList], needed: Needed) -> ReadingList:
        return read[0]

    def over(self, *parents: View) -> View:
        return Copy(parents[0])
