"""The budget holds, and the store doesn't depend on it."""

import json
import os
import sys

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
from packed import pack
from support import memory_added, run_python

PACK = "lf.pack(sys.argv[1], sys.argv[1] + '.lf', label=0, memory=int(sys.argv[2]))"


def table(rows):
    random = np.random.default_rng(0)
    columns = {"y": random.choice(["b", "a"], rows), "k": [f"k{n}" for n in random.zipf(2, rows)]}
    return pa.table(columns | {f"n{n}": random.normal(1e3, 1, rows) for n in range(10)})


@pytest.mark.slow
def test_the_store_depends_on_neither_memory_nor_threads_nor_files(tmp_path):
    whole = table(40_000)
    pa.csv.write_csv(whole, tmp_path / "whole.csv")
    for n, (start, stop) in enumerate([(0, 3), (3, 2000), (2000, 40_000)]):
        pa.csv.write_csv(whole[start:stop], tmp_path / f"part-{n}.csv")
    ways = [("whole.csv", "1GB", 4), ("whole.csv", "20MB", 1), ("part-*", "40MB", 3)]
    first, *others = [
        pack(tmp_path / name, tmp_path / "store", label="y", memory=memory, threads=threads).content
        for name, memory, threads in ways
    ]
    assert others == [first, first]
    n0 = whole["n0"].to_numpy().astype(np.float32).astype(np.float64)
    assert first["notes"]["n0"]["std"] == pytest.approx(n0.std(), rel=1e-9)


def write_text(path):
    with pa.CompressedOutputStream(path, "gzip") as file:
        pa.csv.write_csv(table(5000), file, pa.csv.WriteOptions(include_header=False))
    path.write_bytes(path.read_bytes() * 120)


def write_json(path):
    path.write_text("".join(json.dumps(row) + "\n" for row in table(5000).to_pylist()) * 60)


def write_giant_row_group(path):
    rows = pa.concat_tables([table(100_000)] * 12)
    pq.write_table(rows, path, row_group_size=len(rows), compression="none")


def write_wide_row_group(path):
    x = np.random.default_rng(0).random((800, 40_000), np.float32)
    pq.write_table(pa.table(list(x), list(map(str, range(800)))), path, compression="none")


def write_narrow_chunks(path):
    with pytest.importorskip("h5py").File(path, "w") as file:
        file.create_dataset("x", data=np.ones((600_000, 30), "f4"), chunks=(50_000, 1))


def write_repeated_long_rows(path):
    texts = pa.DictionaryArray.from_arrays([0] * 3000 + [1] * 1000, ["x" * 200, "y " * 100_000])
    pq.write_table(pa.table({"y": [0] * 4000, "text": texts}), path, store_schema=False)


def write_one_record_batch(path):
    rows = pa.concat_tables([table(100_000)] * 12).combine_chunks()
    with pa.ipc.new_file(path, rows.schema) as writer:
        writer.write_table(rows)


def write_npy(path):
    with path.open("wb") as file:
        np.save(file, np.ones((400_000, 30)))


def write_tiny_files(path):
    path.mkdir()
    for n in range(70_000):  # more than a process may map
        if n < 10:
            (path / f"{n}.csv").write_text(f"y\n{n}\n")
        else:
            os.link(f"{path}/{n % 10}.csv", f"{path}/{n}.csv")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("write", "budget"),
    [
        (write_text, 30e6),
        (write_npy, 24e6),
        (write_json, 70e6),
        (write_giant_row_group, 100e6),
        (write_wide_row_group, 100e6),
        (write_narrow_chunks, 64e6),
        (write_repeated_long_rows, 100e6),
        (write_one_record_batch, 90e6),
        (write_tiny_files, 40e6),
    ],
)
def test_the_budget_holds(tmp_path, write, budget):
    write(tmp_path / "data")
    limit = "import resource; resource.setrlimit(resource.RLIMIT_NOFILE, (40, 40))"
    assert memory_added(PACK, tmp_path / "data", int(budget), setup=limit) <= budget


@pytest.mark.slow
def test_the_budget_holds_when_the_disk_is_slow(tmp_path):
    pq.write_table(pa.concat_tables([table(100_000)] * 12), tmp_path / "data", 100_000)
    slow = """
        import time
        from leanfeed._store import RowWriter
        write = RowWriter.write
        RowWriter.write = lambda *arguments: time.sleep(0.02) or write(*arguments)
    """
    assert memory_added(PACK, tmp_path / "data", 128_000_000, setup=slow) <= 128e6


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="the high-water mark is read from /proc")
def test_the_commands_own_process_counts(tmp_path):
    write_text(tmp_path / "data")
    code = """
        import atexit
        from leanfeed._cli import main
        from leanfeed._system import peak_resident
        atexit.register(lambda: print(peak_resident()))
        main()
    """
    arguments = ["pack", tmp_path / "data", tmp_path / "store", "--memory", "80MB", "--progress"]
    assert int(run_python(code, *arguments).split()[-1]) <= 80e6


@pytest.mark.slow
def test_heavy_libraries_are_imported_only_where_needed(tmp_path):
    pa.csv.write_csv(table(10), tmp_path / "a.csv")
    pq.write_table(table(10), tmp_path / "a.parquet")
    code = """
        import sys, leanfeed as lf
        lf.pack({"x": [[1.0]], "text": ["a"]}), lf.pack(sys.argv[1] + "/a.csv")
        assert "pyarrow" not in sys.modules
        lf.pack(sys.argv[1] + "/a.parquet")
        assert not {"pandas", "pyarrow.compute"} & {*sys.modules}
    """
    run_python(code, tmp_path)
