"""`to_pandas()` and the Arrow stream give the source back."""

import io

import numpy as np
import pyarrow as pa
import pytest
from support import run_python

import leanfeed as lf

pd = pytest.importorskip("pandas")
pytestmark = pytest.mark.filterwarnings("ignore::leanfeed.DataWarning")

TABLE = pa.table(
    {
        "x": ["a text", None, "naïve"],
        "label": ["yes", "no", None],
        "price": pa.array([1.5, None, -2], pa.float32()),
        "id": [2**63 - 1, None, -5],
        "city": ["Oslo", None, "Łódź"],
        "new": [True, None, False],
        "when": pa.array([0, None, 1_700_000_000_000_001], pa.timestamp("us")),
        "blob": [b"\xff\x00", None, b"a"],
        "steps": [[1, 2, 3], [], [4]],
        "point": pa.array([[1.0, 2], [3, 4], [5, 6]], pa.list_(pa.float64(), 2)),
    }
)


@pytest.fixture(scope="module")
def data():
    return lf.pack(TABLE, label="label", types={"x": "text", "id": "int64", "city": "category"})


def test_the_arrow_stream_is_the_source(data):
    assert pa.table(data).equals(TABLE)
    assert pa.table(data[:0]).equals(TABLE[:0])
    assert pa.table(data[1:].select("city", "id")).equals(TABLE[1:].select(["id", "city"]))


def test_pandas_gets_exact_ids_and_gaps(data):
    frame = data.to_pandas()
    assert list(frame) == TABLE.column_names
    assert frame["id"].tolist() == [2**63 - 1, pd.NA, -5]
    assert frame["new"].tolist() == [True, pd.NA, False]
    assert frame["city"].fillna("").tolist() == ["Oslo", "", "Łódź"]
    assert list(data[:0].to_pandas()) == TABLE.column_names


def test_polars_and_duckdb_query_a_store(data):
    polars, duckdb = pytest.importorskip("polars"), pytest.importorskip("duckdb")
    assert polars.DataFrame(data).to_dicts() == TABLE.to_pylist()
    assert duckdb.from_arrow(data).filter("price < 0").select("city").fetchall() == [("Łódź",)]


def test_views_give_their_own_rows_and_columns(data):
    other = lf.pack(
        TABLE.take([2, 0]), label="label", types={"x": "text", "id": "int64", "city": "category"}
    )
    assert pa.table(lf.concat([data, other]))["city"].to_pylist()[2:] == ["Łódź", "Łódź", "Oslo"]
    encoder = lf.Encoder().fit(data)
    np.testing.assert_array_equal(
        data.map(encoder).to_pandas()[encoder.names], encoder(data.read())["x"]
    )
    windows = pa.table(data.select("categories").windows(2))
    assert windows["city"].to_pylist() == [["Oslo", None], [None, "Łódź"]]


def test_fields_without_columns():
    x = np.arange(12.0).reshape(3, 4)
    assert lf.pack({"x": x}).to_pandas().equals(pd.DataFrame(x, columns=["c0", "c1", "c2", "c3"]))
    cubes = x.reshape(3, 2, 2)
    assert pa.table(lf.pack({"x": cubes}))["x"].to_pylist() == cubes.tolist()


def test_wide_sparse_rows_stay_sparse():
    sparse = pytest.importorskip("scipy.sparse")
    matrix = sparse.csr_array(([0.5, 2.0], ([0, 0], [3, 999_999])), shape=(2, 1_000_000))
    entries = [{"index": 3, "value": 0.5}, {"index": 999_999, "value": 2.0}]
    assert pa.table(lf.pack({"x": matrix}))["x"].to_pylist() == [entries, []]


def test_nested_values_tokens_and_pictures():
    rows = [{"tags": [["a"], ["b", "c"]]}, {"tags": None}]
    assert lf.pack(rows).to_pandas()["tags"].tolist() == [[["a"], ["b", "c"]], None]
    lines = [{"line": "a cat sat"}, {"line": "a dog"}]
    assert pa.table(lf.pack(lines, types={"line": "text"}, tokenize="words")).to_pylist() == lines
    pytest.importorskip("PIL.Image").new("RGB", (3, 2)).save(file := io.BytesIO(), "png")
    pictures = [{"picture": file.getvalue()}]
    assert pa.table(lf.pack(pictures, types={"picture": "image"})).to_pylist() == pictures


@pytest.mark.slow
def test_a_stream_that_is_left_unfinished_lets_the_process_end(tmp_path):
    lf.pack({"x": np.zeros((500_000, 4), np.float32)}, tmp_path / "store")
    code = """
        import sys, duckdb, leanfeed as lf, pyarrow as pa
        data = lf.open(sys.argv[1])
        reader = pa.RecordBatchReader.from_stream(data)
        print(len(reader.read_next_batch()) < len(data), duckdb.sql("from data limit 1").fetchall())
    """
    pytest.importorskip("duckdb")
    assert run_python(code, tmp_path / "store", timeout=60).startswith("True [(0.0")


@pytest.mark.slow
def test_a_real_table_agrees_with_pandas(real_data):
    path = real_data / "tabular" / "titanic.csv"
    found = lf.pack(path, label=1).to_pandas()
    pd.testing.assert_frame_equal(found, pd.read_csv(path), check_dtype=False, rtol=1e-6)
