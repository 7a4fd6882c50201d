"""Workloads as Arrow tables and back, for the libraries that store Arrow."""

import numpy as np
import pyarrow as pa
from workloads import SIDES

from loaders import gather


def to_table(data):
    if "y" in data:
        x = pa.FixedSizeListArray.from_arrays(data["x"].reshape(-1), data["x"].shape[1])
        return pa.table({"x": x, "y": data["y"]})
    offsets = {side: data[f"{side}_offsets"].astype(np.int32) for side in SIDES}
    return pa.table({side: pa.ListArray.from_arrays(offsets[side], data[side]) for side in SIDES})


def to_batch(table):
    columns = {name: table[name].combine_chunks() for name in table.column_names}
    if "y" in columns:
        x = columns["x"].flatten().to_numpy().reshape(len(table), -1)
        return {"x": x, "y": columns["y"].to_numpy()}
    data = {side: columns[side].values.to_numpy() for side in SIDES}
    data |= {f"{side}_offsets": columns[side].offsets.to_numpy() for side in SIDES}
    return gather(data, np.arange(len(table)))
