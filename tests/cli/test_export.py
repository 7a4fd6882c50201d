import csv
import gzip

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet
from support import memory_added, run_command

import leanfeed as lf

ROWS = [
    {"price": 0.1, "note": 'say "hi",\nthen go', "id": 2**62 + 1, "steps": [1, 2], "blob": b"\xff"},
    {"price": None, "note": None, "id": None, "steps": [], "blob": None},
]


@pytest.fixture
def store(tmp_path):
    lf.pack(ROWS, tmp_path / "store", types={"id": "int64", "note": "text"})
    return tmp_path / "store"


@pytest.mark.slow
def test_parquet_has_the_stores_rows_and_types(store, tmp_path):
    assert "Wrote 2 rows" in run_command("export", store, tmp_path / "out.parquet").stdout
    assert parquet.read_table(tmp_path / "out.parquet").equals(pa.table(lf.open(store)))


@pytest.mark.slow
def test_csv_keeps_every_cell_and_every_row(store, tmp_path):
    run_command("export", store, tmp_path / "out.csv.gz")
    with gzip.open(tmp_path / "out.csv.gz", "rt", newline="") as file:
        assert list(csv.reader(file)) == [
            list(ROWS[0]),
            ["0.1", ROWS[0]["note"], str(2**62 + 1), "[1, 2]", "/w=="],
            ["", "", "", "[]", ""],
        ]
    run_command("export", store, tmp_path / "out", "--format", "csv", "--columns", "price")
    with open(tmp_path / "out") as file:
        assert list(csv.reader(file)) == [["price"], ["0.1"], [""]]


@pytest.mark.slow
def test_a_file_is_replaced_only_when_asked_and_only_whole(store, tmp_path):
    (out := tmp_path / "out.csv").write_text("old")
    assert "--overwrite" in run_command("export", store, out).stderr
    assert "--format" in run_command("export", store, tmp_path / "out.xls").stderr
    (text,) = (part for part in store.glob("parts/*") if b"then go" in part.read_bytes())
    text.write_bytes(text.read_bytes().replace(b"then", b"\xff\xff\xff\xff"))
    done = run_command("export", store, out, "--overwrite")
    assert done.returncode == 1 and "Traceback" not in done.stderr
    assert out.read_text() == "old" and sorted(tmp_path.glob("*out*")) == [out]


@pytest.mark.slow
def test_memory_does_not_grow_with_the_store(tmp_path):
    x = np.ones((1_600_000, 50), np.float32)
    lf.pack({"x": x}, tmp_path / "store")
    code = "export(lf.open(sys.argv[1])._view, sys.argv[2], 'parquet', False)"
    setup = "import pandas, pyarrow.parquet; from leanfeed._data.exporting import export"
    pytest.importorskip("pandas")
    assert memory_added(code, tmp_path / "store", tmp_path / "out", setup=setup) < x.nbytes / 2
    assert parquet.read_metadata(tmp_path / "out").num_rows == len(x)


@pytest.mark.parametrize(
    ("name", "cell", "expected"),
    [
        ("v", "=1+1", '1 of the cells as formulas, such as "=1+1" in column "v"'),
        ("v", "@SUM(A1)", '"@SUM(A1)"'),
        ("v", "-2+3", '"-2+3"'),
        ("=2+2", "plain", '"=2+2" in the header'),
        ("v", "-5", None),
        ("v", "-", None),
    ],
)
@pytest.mark.slow
def test_csv_stays_exact_and_warns_of_formulas(tmp_path, name, cell, expected):
    lf.pack({name: [cell, "a = b"], "n": [-1.5, 2]}, tmp_path / "store")
    said = run_command("export", tmp_path / "store", tmp_path / "out.csv").stderr
    with open(tmp_path / "out.csv", newline="") as file:
        assert list(csv.reader(file)) == [[name, "n"], [cell, "-1.5"], ["a = b", "2"]]
    assert expected in " ".join(said.split()) if expected else "formula" not in said
