"""Parquet and Arrow as pandas, Dask, Polars and Spark write them."""

from datetime import date

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest
from packed import pack, pack_text
from support import memory_added

import leanfeed as lf

FRAME = pd.DataFrame({"v": [0.5, 0.25, 4.0, 2.0], "y": [0, 0, 1, 1]}, index=[7, 3, 9, 1])
LEVELS = pd.MultiIndex.from_product([[0, 1], [7, 8]], names=["shop", None])


def with_dask(frame, path):
    pytest.importorskip("dask.dataframe").from_pandas(frame, 2, sort=False).to_parquet(path)


@pytest.mark.parametrize("write", [pd.DataFrame.to_parquet, pa.feather.write_feather, with_dask])
def test_an_index_is_a_column_only_if_it_has_a_name(tmp_path, write):
    write(FRAME, tmp_path / "nameless")
    assert pack(tmp_path / "nameless", tmp_path / "store").table == FRAME.to_dict("list")
    write(FRAME.rename_axis("id"), tmp_path / "named")
    assert pack(tmp_path / "named", tmp_path / "store")["id"] == [7, 3, 9, 1]


@pytest.mark.slow
def test_nameless_levels_among_many_columns(tmp_path):
    frame = pd.DataFrame(np.ones((4, 100), np.float32), LEVELS).add_prefix("n")
    frame.index = LEVELS.set_levels(LEVELS.levels[1].astype(np.int32), level=1)
    frame.to_parquet(tmp_path / "rows")
    for source in (tmp_path / "rows", pa.table(frame)):
        assert {*pack(source, tmp_path / "store").columns} == {*frame, "shop"}


def test_a_nameless_index_can_be_asked_for(tmp_path):
    FRAME.to_parquet(tmp_path / "rows")
    packed = pack(tmp_path / "rows", tmp_path / "store", types={"__index_level_0__": "int64"})
    assert packed["__index_level_0__"] == [7, 3, 9, 1]


POLARS_WRITERS = {
    "file": lambda frame, path: frame.write_ipc(path),
    "zstd": lambda frame, path: frame.write_ipc(path, compression="zstd"),
    "lz4": lambda frame, path: frame.write_ipc(path, compression="lz4"),
    "sink": lambda frame, path: frame.lazy().sink_ipc(path),
    "stream": lambda frame, path: frame.write_ipc_stream(path),
    "parquet": lambda frame, path: frame.write_parquet(path),
    "frame": None,
}


@pytest.mark.parametrize("writer", POLARS_WRITERS)
def test_what_polars_writes(tmp_path, writer):
    pl = pytest.importorskip("polars")
    columns = {
        "n": [1.5, None],
        "text": ["longer than the twelve bytes of a view", None],
        "kind": ["b", None],
        "size": ["large", "small"],
        "grid": [[[1, 2], [3, 4]], [[5, 6], [7, 8]]],
        "boxes": [[[1.0, 2.0]], []],
    }
    types = {"kind": pl.Categorical, "size": pl.Enum(["small", "large"])}
    types["grid"] = pl.Array(pl.Int32, (2, 2))
    frame = pl.DataFrame(columns | {"day": [date(2024, 2, 29), None]}, schema_overrides=types)
    source = frame = pl.concat([frame] * 3, rechunk=False)
    if POLARS_WRITERS[writer]:
        POLARS_WRITERS[writer](frame, source := tmp_path / "rows")
    table = pack(source, tmp_path / "store").table
    assert table.pop("day")[0].date() == date(2024, 2, 29)
    assert table == {name: values * 3 for name, values in columns.items()}


def arrow_bytes(new, **columns):
    table = pa.table(columns)
    sink = pa.BufferOutputStream()
    with new(sink, table.schema) as writer:
        writer.write_table(table, max_chunksize=2)
    return sink.getvalue().to_pybytes()


def test_streams_that_follow_one_another(tmp_path):
    words = pa.array(["a", "b", "a"]).dictionary_encode()
    streams = [arrow_bytes(pa.ipc.new_stream, n=[n, n, n], w=words) for n in range(3)]
    packed = pack_text(tmp_path, b"".join(streams), "rows")
    assert packed.table == {"n": [0, 0, 0, 1, 1, 1, 2, 2, 2], "w": ["a", "b", "a"] * 3}
    with pytest.raises(lf.InputError, match="damaged"):
        pack_text(tmp_path, streams[0] + streams[1][:-20], "rows")


def parquet_bytes(**columns):
    sink = pa.BufferOutputStream()
    pq.write_table(pa.table(columns), sink)
    return sink.getvalue().to_pybytes()


@pytest.mark.parametrize(
    "write", [lambda n: arrow_bytes(pa.ipc.new_file, n=n), lambda n: parquet_bytes(n=n)]
)
def test_files_that_were_joined_are_refused(tmp_path, write):
    with pytest.raises(lf.InputError, match="joined into one"):
        pack_text(tmp_path, write([1, 2]) + write([3, 4]), "rows")


@pytest.mark.cluster
def test_vectors_that_spark_wrote(spark, tmp_path):
    from pyspark.ml.linalg import Vectors

    rows = [
        (Vectors.sparse(3, [1], [7.0]), Vectors.sparse(10_000, [9_999], [2.0]), 0),
        (Vectors.dense([1.0, 2.0, 3.0]), Vectors.sparse(10_000, [], []), 1),
        (None, None, 0),
    ]
    frame = spark.createDataFrame(rows, ["features", "words", "y"])
    frame.selectExpr("*", "struct(features) as inner").write.parquet(str(tmp_path / "rows"))
    packed = pack(tmp_path / "rows", tmp_path / "store", label="y")
    assert packed.reports == '1 missing vectors were packed as zeros, in column "words".'
    assert packed.fields["words"]["kind"] == "sparse"
    batch = lf.open(tmp_path / "store").read()
    assert batch["features"].dtype == np.float32
    for name in ("features", "inner.features"):
        np.testing.assert_array_equal(batch[name], [[0, 7, 0], [1, 2, 3], [np.nan] * 3])
    assert np.argwhere(batch["words"]).tolist() == [[0, 9_999]]


def vectors(*rows):
    members = {"type": pa.int8(), "size": pa.int32()}
    members |= {"indices": pa.list_(pa.int32()), "values": pa.list_(pa.float64())}
    return pa.table({"v": pa.array(rows, pa.struct(members.items()))})


@pytest.mark.parametrize(
    ("odd", "problem"),
    [
        ((1, None, None, [1.0, 2.0]), "expected a vector of 3 values, found one of 2"),
        ((0, 3, [3], [1.0]), "a sparse vector's indices"),
        ((0, 3, [0, 1], [1.0]), "a sparse vector's indices"),
    ],
)
def test_a_faulty_vector_is_a_bad_row(tmp_path, odd, problem):
    table = vectors((0, 3, [0], [5.0]), odd, (0, 3, [2], [6.0]))
    with pytest.raises(lf.InputError, match=f'row 2, column "v": {problem}'):
        pack(table, tmp_path / "store")
    assert pack(table, tmp_path / "store", bad_rows="skip")["v"] == [[5, 0, 0], [0, 0, 6]]


@pytest.mark.slow
def test_vectors_that_grow_a_thousandfold_keep_the_budget(tmp_path):
    pq.write_table(vectors(*[(0, 4000, [n % 4000], [1.0]) for n in range(20_000)]), tmp_path / "v")
    code = 'assert len(lf.pack(sys.argv[1], sys.argv[2], memory="100MB")) == 20_000'
    assert memory_added(code, tmp_path / "v", tmp_path / "store") <= 100e6
