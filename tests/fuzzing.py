"""Seeded fuzzing of the text fast path and the store's readers: `python fuzzing.py SECONDS`.

Each attempt must work or raise one of leanfeed's own errors. `make fuzz` runs this with the kernels
built under AddressSanitizer, which also stops at any access out of bounds.
"""

import itertools
import json
import random
import shutil
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np

import leanfeed as lf
from leanfeed._kernels import bits, numbers, records
from leanfeed._store.manifest import sealed

PIECES = [*'0123456789.,,-+e|;"\\ \t\n\n\r:/TZ\x00é', "1e999", "9" * 40, "0." + "0" * 30, '""']
VALUES = [None, -1, 0, 1, 7, 2**31, 2**39, 2**63, 1.5, True, "", "|O", "<i2", "text", "image"]
VALUES += ["sparse", "tokens", "../../outside.npy", "/etc/passwd", [], [None], [2**39], [3, 0], {}]


COMPRESSIONS = ["bits", "zstd", "none"]


def mixed_store(folder, compression):
    rows = (
        {"n": row / 7, "kind": f"k{row % 3}", "ids": [row] * (row % 5), "note": "é" * row, "y": row}
        for row in range(60)
    )
    options = {"label": "y", "types": {"note": "text"}, "compression": compression}
    lf.pack(rows, folder / compression, overwrite=True, **options)
    return folder / compression


def noise(chance, count):
    return "".join(chance.choices(PIECES, k=count))


def kernels(chance, folder):
    """In buffers of their own that end where the text does, so that one byte more is seen."""
    text = np.frombuffer(noise(chance, chance.randrange(1, 80)).encode(), np.uint8).copy()
    width, rows = chance.randint(1, 4), chance.randint(1, 9)
    starts, ends = np.zeros((2, rows, width), np.int32)
    marks = chance.choice([b",", b" ", b"|;"]), chance.choice([34, -1]), chance.choice([92, -1]), 10
    places, slack = np.zeros((rows, 3), np.int64), (chance.randrange(width), chance.randrange(2))
    filled, *_ = records.split_records(text, 0, True, *marks, b"", *slack, starts, ends, places)
    starts, ends = starts[:filled], ends[:filled]
    assert ((starts >= 0) & (starts <= ends) & (ends <= len(text))).all()
    values, unknown = np.empty((filled, width)), np.zeros((filled, width), np.uint8)
    numbers.parse_floats(text, starts, ends, np.arange(width), 46, values, unknown)
    for at in zip(*np.nonzero((ends > starts) & (unknown == 0)), strict=True):
        assert values[at] == float(bytes(text[starts[at] : ends[at]]))
    for times in (False, True):
        column = starts[:, 0].copy(), ends[:, 0].copy()
        numbers.parse_integers(text, *column, times, np.empty(filled, int), np.zeros(filled, "u1"))
    return bool(filled)


def text_files(chance, folder):
    lines = [
        ",".join(f"{chance.gauss(0, 99):.{chance.randrange(9)}f}" for _ in "abc") for _ in range(30)
    ]
    text = "a,b,c\n" + "\n".join(lines)
    for _ in range(chance.randrange(3)):
        at = chance.randrange(len(text) + 1)
        text = text[:at] + noise(chance, chance.randrange(6)) + text[at + chance.randrange(9) :]
    (folder / "a.csv").write_text(text)
    return len(lf.pack(folder / "a.csv", folder / "text", overwrite=True).read()) > 0


def plans(chance, folder):
    """Any plan that passes for sound, on any bytes: both ways agree, within their buffers."""
    dtype = np.dtype(chance.choice(["<f4", "<f8", "<i4", "<i8"]))
    columns, rows = chance.choice([1, 1, 2, 7, 8, 9, 30]), chance.choice([0, 1, 3, 40, 700])

    def plan():
        made = np.frombuffer(chance.randbytes(columns * bits.COLUMN.itemsize), bits.COLUMN).copy()
        start = 0
        for column in made:
            size = chance.randint(1, 8 * dtype.itemsize)
            if start % 8 + size > 8 * dtype.itemsize and chance.random() < 0.99:
                start += -start % 8
            column["start"], column["bits"], column["odds"] = start, size, chance.randrange(3)
            column["factor"] = chance.choice([0, 1, 10, 255, -1, 2**62])
            start += size
        return made if chance.random() < 0.9 else None

    some = [plan() for _ in range(chance.choice([1, 1, 3]))]
    results = []
    try:
        unpack = bits.Unpacker(some, dtype, (columns,))
        packed = np.frombuffer(chance.randbytes(rows * unpack.stride), np.uint8).copy()
        if unpack.tag_bytes:
            packed[unpack.stride - 1 :: unpack.stride] %= chance.choice([3, 3, 3, 4])
        for portable in (True, False):
            bits.use_portable(portable)
            results.append(unpack(packed).tobytes())
    except ValueError:
        return False
    finally:
        bits.use_portable(False)
    assert results[0] == results[1]
    return True


def damaged_copy(chance, folder):
    if not (store := folder / chance.choice(COMPRESSIONS)).exists():
        mixed_store(folder, store.name)
    shutil.rmtree(folder / "copy", ignore_errors=True)
    return shutil.copytree(store, folder / "copy")


def feed_all(path, verify=None):
    data = lf.open(path)
    repr(data), data.fields, data.classes
    list(data.batches(7, shuffle=True, memory="64MB", verify=verify))
    return True


def manifests(chance, folder):
    """Changed, and sealed again: the checksum alone would turn all of these away."""
    manifest = damaged_copy(chance, folder) / "manifest.json"
    content = json.loads(manifest.read_text())
    del content["checksum"]
    parent, key = content, chance.choice(["rows", *["fields", "columns", "parts"] * 4])
    while isinstance(inner := parent[key], dict | list) and inner and chance.random() < 0.9:
        parent, key = (
            inner,
            chance.choice(list(inner) if isinstance(inner, dict) else range(len(inner))),
        )
    parent[key] = chance.choice(VALUES)
    manifest.write_bytes(sealed(json.dumps(content).encode()[:-1]))
    return feed_all(manifest.parent)


def parts(chance, folder):
    """Unchecked, so that the damage gets as far as it can."""
    path = chance.choice(sorted(damaged_copy(chance, folder).glob("parts/*")))
    content = bytearray(path.read_bytes())
    for _ in range(chance.randint(1, 4)):
        content[chance.randrange(len(content))] = chance.choice([0, 1, 127, 128, 255])
    path.write_bytes(content)
    return feed_all(folder / "copy", verify=False)


TARGETS = [kernels, text_files, plans, manifests, parts]


def attempt(target, seed, folder):
    """Whether the input was accepted."""
    try:
        with warnings.catch_warnings(action="ignore", category=lf.DataWarning):
            return target(random.Random(seed), folder)
    except lf.Error:
        return False
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and "leanfeed[" in str(error):
            return False  # a field became an image, and Pillow isn't there
        error.add_note(f"in {target.__name__}, with seed {seed}")
        raise


if __name__ == "__main__":
    print("kernels:", Path(numbers.__file__).parent)
    for target in TARGETS:
        deadline = time.monotonic() + float(sys.argv[1])
        with tempfile.TemporaryDirectory() as folder:
            seeds = itertools.takewhile(
                lambda _, end=deadline: time.monotonic() < end, itertools.count()
            )
            accepted = [attempt(target, seed, Path(folder)) for seed in seeds]
        print(f"{target.__name__}: {len(accepted):,} attempts, {sum(accepted):,} accepted")
