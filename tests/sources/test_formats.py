"""Every format gives the same rows, whatever the file is called."""

import bz2
import gzip
import io
import json
import lzma
import zipfile
from datetime import date, datetime, timedelta
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.feather
import pyarrow.parquet as pq
import pytest
from packed import Packed, pack, pack_text
from support import run_command

import leanfeed as lf

ROWS = 30_000
TABLE = {
    "n": [None if row % 7 == 0 else row / 4 for row in range(ROWS)],
    "k": [None if row % 11 == 0 else row % 100 for row in range(ROWS)],
    "word": [None if row % 13 == 0 else f"w{row % 50}" for row in range(ROWS)],
    "note": [f"this is row {row}, in é" for row in range(ROWS)],
    "when": [datetime(2024, 1, 1) + timedelta(minutes=row) for row in range(ROWS)],
    "label": ["yes" if row % 3 else "no" for row in range(ROWS)],
}


def saved(write, **options):
    file = io.BytesIO()
    write(pa.table(TABLE), file, **options)
    return file.getvalue()


def ipc_stream(table, file):
    with pa.ipc.new_stream(file, table.schema) as writer:
        writer.write_table(table, max_chunksize=7000)


def json_lines():
    rows = pa.table(TABLE).to_pylist()
    return "".join(json.dumps(row, default=str) + "\n" for row in rows).encode()


def zipped(*contents):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("__MACOSX/._junk", b"\0\5\26\7")
        for number, content in enumerate(contents):
            archive.writestr(f"data/{number}", content)
    return file.getvalue()


def csv():
    return saved(pa.csv.write_csv)


def halves():
    middle = csv().index(b"\n", 100_000) + 1
    return csv()[:middle], csv()[middle:]


FILES = {
    "gzip": lambda: gzip.compress(csv(), 1),
    "gzip members": lambda: b"".join(gzip.compress(half, 1) for half in halves()),
    "zstd frames": lambda: b"".join(pa.compress(half, "zstd", asbytes=True) for half in halves()),
    "bzip2": lambda: bz2.compress(csv(), 1),
    "xz": lambda: lzma.compress(csv(), preset=0),
    "zip": lambda: zipped(*halves()),
    "utf-16": lambda: csv().decode().encode("utf-16"),
    "json lines": json_lines,
    "json lines in gzip": lambda: gzip.compress(json_lines(), 1),
    "parquet": lambda: saved(pq.write_table, row_group_size=7000),
    "parquet in gzip": lambda: gzip.compress(saved(pq.write_table), 1),
    "feather": lambda: saved(pa.feather.write_feather),
    "arrow": lambda: saved(pa.feather.write_feather, compression="uncompressed"),
    "arrow stream": lambda: saved(ipc_stream),
}


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    packed = pack_text(tmp_path_factory.mktemp("reference"), csv(), label="label")
    assert packed.table == TABLE
    return packed.content


@pytest.mark.slow
@pytest.mark.parametrize("kind", FILES)
def test_files_are_known_by_their_content(tmp_path, reference, kind):
    packed = pack_text(tmp_path, FILES[kind](), "data", label="label", memory="30MB")
    assert packed.content == reference


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["gzip", "zip", "parquet", "json lines"])
def test_standard_input(tmp_path, reference, kind):
    (tmp_path / "data").write_bytes(FILES[kind]())
    with (tmp_path / "data").open("rb") as file:
        done = run_command("pack", "-", tmp_path / "store", "--label", "label", stdin=file)
    assert done.returncode == 0, done.stderr
    assert Packed(tmp_path / "store").content == reference


@pytest.mark.slow
@pytest.mark.parametrize("kind", [k for k in FILES if k not in ("utf-16", "json lines")])
def test_a_file_that_is_cut_off_is_refused(tmp_path, kind):
    content = FILES[kind]()
    with pytest.raises(lf.InputError, match=r"(?s)data.*cut off.*again"):
        pack_text(tmp_path, content[: len(content) * 3 // 4], "data")
    assert not (tmp_path / "store").exists()


def hugging_face(table):
    return pytest.importorskip("datasets").Dataset(table)


OBJECTS = {
    "table": lambda table: table,
    "reader": lambda table: table.to_reader(max_chunksize=999),
    "pandas": lambda table: pytest.importorskip("pandas") and table.to_pandas(),
    "objects": lambda table: pytest.importorskip("pandas").DataFrame(TABLE, dtype=object),
    "polars": lambda table: pytest.importorskip("polars").from_arrow(table),
    "lazy polars": lambda table: pytest.importorskip("polars").from_arrow(table).lazy(),
    "duckdb": lambda table: pytest.importorskip("duckdb").from_arrow(table),
    "hugging face": hugging_face,
    "lists": lambda table: TABLE,
    "rows": lambda table: iter(table.to_pylist()),
    "open file": lambda table: io.BytesIO(csv()),
}


@pytest.mark.slow
@pytest.mark.parametrize("kind", OBJECTS)
def test_tables_from_python(tmp_path, reference, kind):
    source = OBJECTS[kind](pa.table(TABLE))
    assert pack(source, tmp_path / "store", label="label").content == reference


@pytest.mark.parametrize(("nanoseconds", "reported"), [(1000, False), (1001, True)])
def test_nanoseconds_of_int96_times_are_not_cut_in_silence(tmp_path, nanoseconds, reported):
    columns = {
        "far": pa.array([datetime(9999, 12, 31), None]),
        "{fine}": pa.array([None, nanoseconds], pa.timestamp("ns")),
    }
    pq.write_table(pa.table(columns), tmp_path / "data", use_deprecated_int96_timestamps=True)
    packed = pack(tmp_path / "data", tmp_path / "store")
    assert packed["far"] == [datetime(9999, 12, 31), None]
    assert ('"{fine}" has INT96' in packed.reports, "far" in packed.reports) == (reported, False)


def test_arrow_types(tmp_path):
    columns = {
        "cents": pa.array([Decimal("-1.25"), None], pa.decimal128(30, 2)),
        "flag": [True, None],
        "day": [date(2024, 2, 29), None],
        "zoned": pa.array([datetime(2024, 1, 1, 12), None], pa.timestamp("ms", "UTC")),
        "wait": [timedelta(minutes=1), None],
        "coded": pa.array(["a", None]).dictionary_encode(),
        "blob": [b"\xff\0", None],
        "tokens": [[1, 2, 3], None],
        "pair": pa.array([[1.0, 2.0], [3.0, 4.0]], pa.list_(pa.float32(), 2)),
        "deep": [[["a"], []], None],
        "map": pa.array([[("k", 1)], []], pa.map_(pa.string(), pa.int8())),
        "place": [{"city": "Oslo", "at": {"north": 60}}, None],
    }
    pq.write_table(pa.table(columns), tmp_path / "data")
    assert pack(tmp_path / "data", tmp_path / "store").table == {
        "cents": [-1.25, None],
        "flag": [1, None],
        "day": [datetime(2024, 2, 29), None],
        "zoned": [datetime(2024, 1, 1, 12), None],
        "wait": [60, None],
        "coded": ["a", None],
        "blob": [b"\xff\0", None],
        "tokens": [[1, 2, 3], []],
        "pair": [[1, 2], [3, 4]],
        "deep": [[["a"], []], None],
        "map": [[["k", 1]], []],
        "place.city": ["Oslo", None],
        "place.at.north": [60, None],
    }


def test_partitions_whose_schemas_differ(tmp_path):
    parts = {
        "year=2023/city=S%C3%A3o": {"a": pa.array([1] * 6000, pa.int8()), "b": pa.nulls(6000)},
        "year=2024/city=__HIVE_DEFAULT_PARTITION__": {"new": ["n"], "b": ["x"], "a": [2.5]},
    }
    for folder, columns in parts.items():
        (tmp_path / "data" / folder).mkdir(parents=True)
        pq.write_table(pa.table(columns), tmp_path / "data" / folder / "0.parquet")
    packed = pack(tmp_path / "data", tmp_path / "store")
    assert {name: values[-2:] for name, values in packed.table.items()} == {
        "a": [1, 2.5],
        "b": [None, "x"],
        "year": [2023, 2024],
        "city": ["São", None],
        "new": [None, "n"],
    }
    assert '6,000 rows lack column "new"' in packed.reports


@pytest.mark.slow
@pytest.mark.parametrize("write", [pq.write_table, pa.feather.write_feather])
def test_more_columns_than_can_be_decoded_at_once(tmp_path, write):
    x = np.random.default_rng(0).random((200, 30_000), np.float32)
    write(pa.table(list(x), [f"n{n}" for n in range(200)]), tmp_path / "data")
    assert np.array_equal(
        pack(tmp_path / "data", tmp_path / "store", memory="40MB").field("x"), x.T
    )


@pytest.mark.slow
def test_json_lines_whose_keys_and_types_vary(tmp_path):
    rows = [{"a": 1, "user": {"id": 7}, "tags": [1, 2]}] * 40_000
    rows += [{"a": 1.5, "late": "x", "tags": [0.5]}, {"user": None, "names": ["p", "q"]}]
    packed = pack_text(tmp_path, "".join(json.dumps(row) + "\n" for row in rows), memory="30MB")
    assert {name: values[-3:] for name, values in packed.table.items() if any(values)} == {
        "a": [1, 1.5, None],
        "user.id": [7, None, None],
        "tags": [[1, 2], [0.5], []],
        "late": [None, "x", None],
        "names": [[], [], ["p", "q"]],
    }


@pytest.mark.slow
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("wrap", [bytes, gzip.compress])
def test_npy(tmp_path, order, wrap):
    matrix = np.arange(60_000, dtype=">f8").reshape(-1, 3).copy(order)
    np.save(file := io.BytesIO(), matrix)
    packed = pack_text(tmp_path, wrap(file.getvalue()), "data", label=-1)
    assert np.array_equal(packed.field("x"), matrix[:, :2])
    assert np.array_equal(packed.field("y"), matrix[:, 2])


def test_npy_records_and_pickles(tmp_path):
    np.save(tmp_path / "a.npy", np.array([(1.5, "ab")], [("n", "f4"), ("s", "U2")]))
    assert pack(tmp_path / "a.npy", tmp_path / "store").table == {"n": [1.5], "s": ["ab"]}
    np.save(tmp_path / "a.npy", np.array([{}]))
    with pytest.raises(lf.InputError, match="pickled"):
        pack(tmp_path / "a.npy", tmp_path / "store")


def save_hdf5(path, **arrays):
    with pytest.importorskip("h5py").File(path, "w") as file:
        for name, array in arrays.items():
            file.create_dataset(name, data=array, compression="gzip")


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed, save_hdf5])
def test_files_of_named_arrays(tmp_path, save):
    images = np.random.default_rng(0).integers(0, 255, (3000, 16, 16), np.uint8)
    save(tmp_path / "a.npz", x=images, y=np.arange(3000), name=np.array([b"ab"] * 3000), odd=[1])
    with pytest.raises(lf.InputError, match='"odd" has 1'):
        pack(tmp_path / "a.npz", tmp_path / "store")
    packed = pack(tmp_path / "a.npz", tmp_path / "store", exclude="odd")
    assert packed.field("x").dtype == np.uint8 and np.array_equal(packed.field("x"), images)
    assert packed["y"] == list(range(3000)) and packed["name"][0] == "ab"


def dense(packed):
    matrix = np.zeros((packed.rows, packed.fields["x"]["options"]["width"]), np.float32)
    for row, pairs in zip(matrix, packed.field("x"), strict=True):
        row[pairs["index"]] = pairs["value"]
    return matrix


@pytest.mark.slow
def test_wide_sparse_data_stays_sparse(tmp_path):
    sparse = pytest.importorskip("scipy.sparse")
    datasets = pytest.importorskip("sklearn.datasets")
    matrix = sparse.random(2000, 5000, 0.002, "csr", np.float32, random_state=0)
    matrix.data = np.ceil(matrix.data * 8)
    labels = np.arange(2000) % 2
    datasets.dump_svmlight_file(matrix, labels, str(tmp_path / "svm"), zero_based=False)
    sparse.save_npz(tmp_path / "a.npz", matrix)
    for source in (
        matrix.tocoo(),
        {"x": matrix, "y": labels},
        tmp_path / "a.npz",
        tmp_path / "svm",
    ):
        packed = pack(source, tmp_path / "store")
        assert np.array_equal(dense(packed), matrix.toarray())
    assert packed.field("y").tolist() == labels.tolist()


def test_narrow_libsvm_is_a_table(tmp_path):
    text = "# made by hand\n" + "+1 qid:3 1:0.5 # one\n" * 9000 + "-1 qid:4 0:7 2:2 \r\n0 qid:4\n"
    assert {name: values[-3:] for name, values in pack_text(tmp_path, text).table.items()} == {
        "c0": [1, -1, 0],
        "qid": [3, 4, 4],
        "c1": [0, 7, 0],
        "c2": [0.5, 0, 0],
        "c3": [0, 2, 0],
    }
