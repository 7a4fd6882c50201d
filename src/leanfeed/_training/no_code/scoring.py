"""Score new rows with a saved model."""

import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from leanfeed._data import Dataset
from leanfeed._files import scratch_folder
from leanfeed._packing import pack
from leanfeed._schema import Column, Field, Schema
from leanfeed._store import Store, drafting
from leanfeed._training.no_code.saved import load
from leanfeed._training.no_code.training import opened_store
from leanfeed._training.predicting.api import predict


def score_table(
    model: str,
    sources: list[str],
    output: str,
    *,
    ids: Sequence[str],
    packing: Mapping[str, Any],
    **predicting: Any,
) -> int:
    """Write a prediction for every row, in order, and return how many there are."""
    saved = load(model)
    with tempfile.TemporaryDirectory(dir=scratch_folder()) as folder:
        if (data := opened_store(sources)) is None:
            options = {**packing, "memory": predicting["memory"]}
            data = _packed(sources, folder, saved.columns, ids, options)
        rows: int = predict(
            saved.model,
            data,
            output,
            ids=ids,
            encoder=saved.encoder,
            forward=saved.design.columns,
            **predicting,
        )
    return rows


def _packed(
    sources: list[str], folder: str, columns: Store, ids: Sequence[str], options: Mapping[str, Any]
) -> Dataset:
    """New rows, read as the training data was. Ids that are no inputs are kept as they stand."""
    schema = columns.schema
    extra = [name for name in dict.fromkeys(ids) if schema.column(name) is None]
    added = [Column(name, "text", f"id {number}") for number, name in enumerate(extra)]
    fields = {**schema.fields, **{column.field: Field.of_bytes("text") for column in added}}
    with drafting(f"{folder}/like") as draft:
        draft.publish(replace(columns.manifest, schema=Schema(fields, (*schema.columns, *added))))
    source = sources[0] if len(sources) == 1 else sources
    return pack(source, f"{folder}/rows", like=f"{folder}/like", **options)
