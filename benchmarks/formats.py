"""Packs a file of each format that is ten times its budget, and says what memory that added.

    python benchmarks/formats.py [FILE...] [--times 10]

Each file is written by the format's own library into LEANFEED_BENCH_DIR, packed in a fresh process,
compared with what was written, and deleted. A row has a label, ten numbers, a word and a text.
"""

import argparse
import base64
import json
import os
import shutil
import sqlite3
import subprocess
import sys
import tarfile
import time
import warnings
from contextlib import closing
from pathlib import Path

import numpy as np
from packing import status

FOLDER = Path(os.environ.get("LEANFEED_BENCH_DIR", ".bench")) / "formats"
NUMBERS = [f"n{n}" for n in range(10)]
NAMES = ["label", *NUMBERS, "word", "text"]
TEXT_BYTES = 600  # random, so no format can store a row in less
CHUNK = 20_000


def frames(count):
    import pandas

    random = np.random.default_rng(0)
    for start in range(0, count, CHUNK):
        size = min(CHUNK, count - start)
        yield pandas.DataFrame(
            {
                "label": np.arange(start, start + size),
                **{name: random.random(size) for name in NUMBERS},
                "word": random.choice(["red", "green", "blue"], size),
                "text": [base64.b64encode(random.bytes(TEXT_BYTES)).decode() for _ in range(size)],
            }
        )


def whole(count):
    import pandas

    return pandas.concat(frames(count), ignore_index=True)


def rows(count):
    for frame in frames(count):
        yield from frame.to_dict("records")


def tables(count):
    import pyarrow as pa

    return (pa.Table.from_pandas(frame, preserve_index=False) for frame in frames(count))


def write_sqlite(path, count):
    with closing(sqlite3.connect(path)) as database:
        for frame in frames(count):
            frame.to_sql("rows", database, if_exists="append", index=False)


def write_avro(path, count):
    import fastavro

    types = ["long", *["double"] * len(NUMBERS), "string", "string"]
    fields = [{"name": name, "type": kind} for name, kind in zip(NAMES, types, strict=True)]
    with path.open("wb") as file:
        fastavro.writer(file, {"type": "record", "name": "row", "fields": fields}, rows(count))


def write_orc(path, count):
    from pyarrow import orc

    with orc.ORCWriter(path, compression="zstd") as writer:
        for table in tables(count):
            writer.write(table)


def write_delta(path, count):
    import deltalake

    for table in tables(count):
        deltalake.write_deltalake(path, table, mode="append", partition_by=["word"])


def write_tfrecord(path, count):
    import tensorflow as tf

    with tf.io.TFRecordWriter(str(path)) as writer:
        for row in rows(count):
            example = tf.train.Example()
            features = example.features.feature
            features["label"].int64_list.value.append(row["label"])
            for name in NUMBERS:
                features[name].float_list.value.append(row[name])
            for name in ("word", "text"):
                features[name].bytes_list.value.append(row[name].encode())
            writer.write(example.SerializeToString())


def write_safetensors(path, count):
    from safetensors.numpy import save_file

    x = np.random.default_rng(0).random((count, TEXT_BYTES // 4), np.float32)
    save_file({"x": x, "label": np.arange(count)}, path)


def write_xlsx(path, count):
    import xlsxwriter

    # This mode writes each string in its cell. Excel's shared strings are all held in memory.
    with xlsxwriter.Workbook(path, {"constant_memory": True, "use_zip64": True}) as book:
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, NAMES)
        for number, row in enumerate(rows(count), start=1):
            sheet.write_row(number, 0, row.values())


def write_readstat(path, count):
    import pyreadstat

    if path.suffix == ".dta":
        whole(count).to_stata(path, write_index=False, version=118)
    elif path.suffix == ".sav":
        pyreadstat.write_sav(whole(count), path, row_compress=True)
    elif path.suffix == ".xpt":
        pyreadstat.write_xport(whole(count), path)
    else:
        pyreadstat.write_sas7bdat(whole(count), path)


def write_json(path, count):
    whole(count).to_json(path, orient="records")


def write_arff(path, count):
    types = [*["numeric"] * (1 + len(NUMBERS)), "{red,green,blue}", "string"]
    with path.open("w") as file:
        file.write("@relation rows\n")
        file.writelines(f"@attribute {n} {kind}\n" for n, kind in zip(NAMES, types, strict=True))
        file.write("@data\n")
        for frame in frames(count):
            frame.to_csv(file, header=False, index=False)


def write_tar(path, count):
    part = path.with_name("part.csv")
    with tarfile.open(path, "w:gz", compresslevel=1) as archive:
        for number, frame in enumerate(frames(count)):
            frame.to_csv(part, index=False)
            archive.add(part, f"part-{number}.csv")


FILES = {  # how each is written, and its budget in MB
    "rows.sqlite": (write_sqlite, 32),
    "rows.avro": (write_avro, 40),
    "rows.orc": (write_orc, 96),
    "rows.delta": (write_delta, 160),
    "rows.tfrecord": (write_tfrecord, 32),
    "rows.safetensors": (write_safetensors, 32),
    "rows.xlsx": (write_xlsx, 128),
    "rows.dta": (write_readstat, 48),
    "rows.sav": (write_readstat, 48),
    "rows.sas7bdat": (write_readstat, 48),
    "rows.xpt": (write_readstat, 48),
    "rows.json": (write_json, 32),
    "rows.arff": (write_arff, 32),
    "rows.tar.gz": (write_tar, 32),
}


def pack_here(path, budget, count):
    import leanfeed as lf

    warnings.simplefilter("ignore")
    before = status("VmRSS:")
    start = time.perf_counter()
    data = lf.pack(path, FOLDER / "store", label="label", memory=f"{budget}MB")
    figures = [time.perf_counter() - start, status("VmHWM:") - before]
    assert np.array_equal(np.sort(data.select("y").read()["y"]), np.arange(count))
    print(json.dumps(figures))


def measure(name, times):
    write, budget = FILES[name]
    count = int(times * budget * 1e6 / TEXT_BYTES)
    path = FOLDER / name
    shutil.rmtree(FOLDER, ignore_errors=True)
    FOLDER.mkdir(parents=True)
    try:
        write(path, count)
        size = sum(it.stat().st_size for it in [path, *path.rglob("*")])
        command = [sys.executable, __file__, name, "--rows", str(count)]
        run = subprocess.run(command, capture_output=True, text=True, check=False)
    finally:
        shutil.rmtree(FOLDER)
    line = f"{name:17} {size / 1e6:6,.0f} MB {count:10,} rows  budget {budget:3} MB  "
    if run.returncode:
        print(line + " ".join(run.stderr.splitlines()[-2:]), flush=True)
        return False
    seconds, added = json.loads(run.stdout)
    print(f"{line}adds {added / 1e6:3.0f} MB  {seconds:6.1f} s", flush=True)
    return added <= budget * 1e6


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="FILE", help=", ".join(FILES))
    parser.add_argument("--times", type=float, default=10, help="a file's size over its budget")
    parser.add_argument("--rows", type=int, help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.rows:
        (name,) = given.names
        pack_here(FOLDER / name, FILES[name][1], given.rows)
    else:
        results = [measure(name, given.times) for name in given.names or FILES]
        sys.exit(not all(results))


if __name__ == "__main__":
    main()
