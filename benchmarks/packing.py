"""How fast `pack` is beside other ways to get the same arrays, and what memory it adds.

    python benchmarks/packing.py make [WORKLOAD...]      # write the files, once
    python benchmarks/packing.py speed WORKLOAD [TOOL...]
    python benchmarks/packing.py memory [WORKLOAD...]
    python benchmarks/packing.py against [WORKLOAD...] --other SRC    # another checkout, built

Files go in LEANFEED_BENCH_DIR. Every measurement runs in a fresh process, with a warm page cache;
imports aren't timed. `--scale 0.1` makes and uses files a tenth of the size.
"""

import argparse
import bz2
import io
import json
import lzma
import os
import shutil
import subprocess
import sys
import time
import warnings
import zipfile
from pathlib import Path

import numpy as np

FOLDER = Path(os.environ.get("LEANFEED_BENCH_DIR", ".bench")) / "packing"
OUTPUT = FOLDER / "output"
WIDE_ROWS, WIDE_COLUMNS = 130_000, 1500
MIXED_ROWS, NUMBERS, CATEGORIES = 8_000_000, 13, 12
NARROW_ROWS, NARROW_COLUMNS = 11_500_000, 28


def wide_text(scale):
    """Blocks of a label and 1,500 numbers with four decimals, separated by pipes."""
    random = np.random.default_rng(0)
    spelled = np.array([f"{n / 10_000:.4f}|".encode() for n in range(-59_999, 60_000)], "S8")
    for start in range(0, int(WIDE_ROWS * scale), 1000):
        rows = min(1000, int(WIDE_ROWS * scale) - start)
        numbers = (random.standard_normal((rows, WIDE_COLUMNS)).clip(-5.9, 5.9) * 10_000).astype(
            int
        )
        cells = spelled[numbers + 59_999]
        for label, row in zip(random.integers(0, 2, rows), cells, strict=True):
            yield b"%d|%b\n" % (label, row.tobytes().replace(b"\0", b"")[:-1])


def mixed_tables(scale):
    """Like a click log: a label, numbers with gaps, and categories of 4 to 100,000 values."""
    import pyarrow as pa

    random = np.random.default_rng(0)
    sizes = np.geomspace(4, 100_000, CATEGORIES).astype(int)
    words = [pa.array([f"k{n:07x}" for n in random.integers(0, 2**28, size)]) for size in sizes]
    for _ in range(int(MIXED_ROWS * scale) // 100_000):
        columns = {"label": random.integers(0, 2, 100_000)}
        for n in range(NUMBERS):
            values = random.exponential(30, 100_000).round(n % 4)
            columns[f"n{n}"] = pa.array(values, mask=random.random(100_000) < 0.05)
        for n, values in enumerate(words):
            columns[f"c{n}"] = values.take((len(values) * random.random(100_000) ** 4).astype(int))
        yield pa.table(columns)


def narrow_arrays(scale):
    random = np.random.default_rng(0)
    for _ in range(int(NARROW_ROWS * scale) // 100_000):
        block = random.random((100_000, NARROW_COLUMNS + 1), np.float32)
        block[:, 0] = block[:, 0] > 0.5
        yield block


def make(name, path, scale):
    import pyarrow as pa
    import pyarrow.csv
    import pyarrow.parquet

    def write(opener, tables, **options):
        first = next(tables)
        with opener(path, first.schema) as writer:
            writer.write_table(first, **options)
            for table in tables:
                writer.write_table(table, **options)

    def narrow_tables():
        names = ["label", *(f"n{n}" for n in range(NARROW_COLUMNS))]
        return (pa.table(list(block.T.copy()), names) for block in narrow_arrays(scale))

    if name == "wide.gz":
        from isal import igzip

        with igzip.open(path, "wb", compresslevel=2) as file:
            file.writelines(wide_text(scale))
    elif name == "mixed.csv":
        options = pa.csv.WriteOptions(quoting_style="none")
        write(lambda *a: pa.csv.CSVWriter(*a, write_options=options), mixed_tables(scale))
    elif name == "mixed.parquet":
        write(pa.parquet.ParquetWriter, mixed_tables(scale))
    elif name == "mixed.jsonl":
        import polars

        with open(path, "wb") as file:
            for table in mixed_tables(scale / 2):
                polars.from_arrow(table).write_ndjson(file)
    elif name == "mixed.csv.zst":
        with pa.CompressedOutputStream(str(path), "zstd") as file:
            for number, table in enumerate(mixed_tables(scale)):
                pa.csv.write_csv(table, file, pa.csv.WriteOptions(include_header=number == 0))
    elif name.endswith((".bz2", ".xz", ".zip")):  # one table again and again, as these are slow
        text, copies = io.BytesIO(), int(MIXED_ROWS * scale) // 100_000
        pa.csv.write_csv(next(mixed_tables(scale)), text, pa.csv.WriteOptions(include_header=False))
        if name.endswith(".zip"):
            archive = zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1)
            with archive, archive.open("mixed.csv", "w", force_zip64=True) as file:
                file.writelines([text.getvalue()] * copies)
        else:
            path.write_bytes(
                (bz2 if name.endswith("2") else lzma).compress(text.getvalue()) * copies
            )
    elif name == "narrow.parquet":  # one giant row group
        table = pa.concat_tables(narrow_tables())
        pa.parquet.write_table(table, path, row_group_size=len(table), use_dictionary=False)
    elif name == "wide.parquet":
        x = np.random.default_rng(0).random((WIDE_COLUMNS + 1, int(WIDE_ROWS * scale)), np.float32)
        pa.parquet.write_table(pa.table(list(x), ["label", *map(str, range(WIDE_COLUMNS))]), path)
    elif name == "narrow.arrow":  # one giant record batch
        write(pa.ipc.new_file, iter([pa.concat_tables(narrow_tables()).combine_chunks()]))
    elif name == "narrow.npy":
        np.save(path, np.concatenate(list(narrow_arrays(scale))))
    elif name == "narrow.npz":
        np.savez(path, x=np.concatenate(list(narrow_arrays(scale))))
    elif name == "narrow.h5":
        import h5py

        with h5py.File(path, "w") as file:
            file.create_dataset("x", data=np.concatenate(list(narrow_arrays(scale))), chunks=True)
    elif name == "sparse.svm":
        random = np.random.default_rng(0)
        indices = random.integers(1, 20_000, (20_000, 50)).cumsum(axis=1)
        lines = (" ".join(f"{i}:{random.random():.4f}" for i in row) for row in indices)
        block = "".join(f"{n % 2} {line}\n" for n, line in enumerate(lines)).encode()
        with open(path, "wb") as file:
            file.writelines([block] * int(95 * scale))
    elif name == "tiny-files":
        path.mkdir()
        for n in range(int(70_000 * scale)):
            (path / f"{n}.csv").write_text(f"label,n,word\n{n % 2},{n},w{n % 9}\n")


WORKLOADS = {
    "wide.gz": 0,
    "mixed.csv": "label",
    "mixed.parquet": "label",
    "narrow.parquet": "label",
    "wide.parquet": "label",
    "mixed.csv.zst": "label",
    "mixed.csv.bz2": 0,
    "mixed.csv.xz": 0,
    "mixed.csv.zip": 0,
    "mixed.jsonl": "label",
    "sparse.svm": 0,
    "narrow.arrow": "label",
    "narrow.npy": 0,
    "narrow.npz": 0,
    "narrow.h5": 0,
    "tiny-files": "label",
}


def leanfeed_pack(path, memory):
    import leanfeed as lf

    label = WORKLOADS[path.name]
    return lambda: len(lf.pack(path, OUTPUT / "store", label=label, memory=memory))


def pandas_read(path, memory):
    import pandas

    return lambda: len(pandas.read_csv(path, sep="|", header=None, dtype=np.float32).to_numpy())


def polars_read(path, memory):
    import polars

    schema = {f"c{n}": polars.Float32 for n in range(WIDE_COLUMNS + 1)}
    return lambda: len(polars.read_csv(path, separator="|", has_header=False, schema=schema))


def pyarrow_read(path, memory):
    import pyarrow as pa
    import pyarrow.csv

    types = {f"c{n}": pa.float32() for n in range(WIDE_COLUMNS + 1)}
    reading = pa.csv.ReadOptions(column_names=list(types), block_size=1 << 24)
    options = reading, pa.csv.ParseOptions(delimiter="|"), pa.csv.ConvertOptions(column_types=types)
    return lambda: len(pa.csv.read_csv(path, *options))


def duckdb_read(path, memory):
    import duckdb

    types = {f"c{n}": "FLOAT" for n in range(WIDE_COLUMNS + 1)}
    query = "from read_csv(?, delim='|', header=false, auto_detect=false, columns=?)"
    return lambda: len(duckdb.execute(query, [str(path), types]).fetchnumpy()["c0"])


def plain_script(path, memory):
    """Streams with pyarrow, and writes and syncs the same arrays: `x`, `categories` and `y`."""
    import pandas  # noqa: F401  (to_numpy would import it while the clock runs)
    import pyarrow as pa
    import pyarrow.compute
    import pyarrow.csv
    import pyarrow.parquet

    def codes_of(column, known):
        coded = column.dictionary_encode()
        codes = [known.setdefault(word, len(known) + 1) for word in coded.dictionary.to_pylist()]
        return np.array(codes, np.int32)[coded.indices.to_numpy()]

    def run():
        if path.suffix == ".parquet":
            batches = pa.parquet.ParquetFile(path).iter_batches(65_536)
        else:
            batches = pa.csv.open_csv(path, pa.csv.ReadOptions(block_size=1 << 24))
        files = [(OUTPUT / name).open("wb") for name in ("x", "categories", "y")]
        known, rows = {}, 0
        for batch in batches:
            words = [f.name for f in batch.schema if f.type == pa.string()]
            numbers = batch.drop_columns(["label", *words]).columns
            x = np.array([c.to_numpy(zero_copy_only=False) for c in numbers], np.float32)
            codes = np.array([codes_of(batch[n], known.setdefault(n, {})) for n in words])
            for file, array in zip(files, (x.T, codes.T, batch["label"].to_numpy()), strict=True):
                file.write(np.ascontiguousarray(array).data)
            rows += batch.num_rows
        for file in files:
            file.flush()
            os.fsync(file.fileno())
        return rows

    return run


TOOLS = {
    "leanfeed": leanfeed_pack,
    "pandas": pandas_read,
    "polars": polars_read,
    "pyarrow": pyarrow_read,
    "duckdb": duckdb_read,
    "script": plain_script,
}


def status(key):
    return int(Path("/proc/self/status").read_text().split(key)[1].split()[0]) * 1024


def measure_here(tool, path, memory):
    warnings.simplefilter("ignore")
    work = TOOLS[tool](Path(path), memory)
    before, start, cpu = status("VmRSS:"), time.perf_counter(), time.process_time()
    rows = work()
    seconds, cpu = time.perf_counter() - start, time.process_time() - cpu
    print(json.dumps([rows, seconds, cpu, status("VmHWM:") - before]))


def measure(tool, path, memory, env=None):
    files = list(path.iterdir()) if path.is_dir() else [path]
    size = sum(map(os.path.getsize, files))
    for each in files:
        with open(each, "rb") as file:
            while file.read(1 << 24):
                pass
    shutil.rmtree(OUTPUT, ignore_errors=True)
    OUTPUT.mkdir()
    command = [sys.executable, __file__, "child", tool, path, "--memory", memory]
    rows, seconds, cpu, added = json.loads(subprocess.check_output(command, env=env))
    shutil.rmtree(OUTPUT)
    print(
        f"{path.name:15} {size / 1e6:6.0f} MB  {tool:9} {rows:11,} rows "
        f"{seconds:6.2f} s  {cpu:6.2f} CPU s  adds {added / 1e6:5.0f} MB",
        flush=True,
    )
    return seconds


def against(other, path, memory):
    """Packs with the leanfeed in `other` and with this one in turns."""
    env = os.environ | {"PYTHONPATH": other}
    pairs = [[measure("leanfeed", path, memory, it) for it in (env, None)] for _ in range(5)]
    theirs, ours = np.median(pairs, axis=0)
    print(f"{path.name}: {theirs:.2f} s there, {ours:.2f} s here, {theirs / ours:.2f}x as fast")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=["make", "speed", "memory", "against", "child"])
    parser.add_argument("names", nargs="*")
    parser.add_argument("--memory", default="128MB")
    parser.add_argument("--other")
    parser.add_argument("--scale", type=float, default=1.0)
    given = parser.parse_args()
    folder = FOLDER / f"{given.scale:g}"
    if given.task == "child":
        measure_here(*given.names, given.memory)
    elif given.task == "speed":
        name, *tools = given.names
        usual = ["pandas", "polars", "pyarrow", "duckdb"] if name == "wide.gz" else ["script"]
        others = [measure(tool, folder / name, given.memory) for tool in tools or usual]
        ours = [measure("leanfeed", folder / name, given.memory) for _ in range(3)]
        print(f"leanfeed's median is {min(others) / sorted(ours)[1]:.2f}x the fastest other")
    else:
        folder.mkdir(parents=True, exist_ok=True)
        for name in given.names or WORKLOADS:
            if not (folder / name).exists():
                make(name, folder / name, given.scale)
            if given.task == "memory":
                measure("leanfeed", folder / name, given.memory)
            elif given.task == "against":
                against(given.other, folder / name, given.memory)


if __name__ == "__main__":
    main()
