"""A real table through `split`, `where` and `Encoder`, against the same steps on arrays in RAM.

    python benchmarks/encoding.py [--copies 30] [--prepare]

The table is the census income data in LEANFEED_TEST_DATA, repeated. The wide case is generated.
"""

import argparse
import os
import time
import warnings
from pathlib import Path

import numpy as np

import leanfeed as lf

FOLDER = Path(os.environ.get("LEANFEED_BENCH_DIR", ".bench"))


def income(copies):
    source = Path(os.environ["LEANFEED_TEST_DATA"], "shifu/income-estimation/DataSet1")
    path = FOLDER / f"income-{copies}.txt"
    if not path.exists():
        header = (source / ".pig_header").read_text().strip()
        path.write_text(f"{header}\n" + (source / "part-00000").read_text() * copies)
    return lf.pack(path, path.with_suffix(".lf"), label="Target")


def wide():
    path = FOLDER / "encoding-wide.lf"
    if not path.exists():
        x = np.random.default_rng(0).random((30_000, 1500), np.float32) * 80
        lf.pack({"x": x, "y": np.arange(len(x)) % 2}, path)
    return lf.open(path)


def is_grown(batch):
    return batch["x"][:, 0] >= 25


def with_leanfeed(data, _):
    train = data.split(0.8, 0.2)[0].where(is_grown, columns=["x"])
    encoded = train.map(lf.Encoder().fit(train))

    def epoch(size, number):
        return encoded.batches(size, shuffle=True, epoch=number, memory="128MB")

    return epoch


def in_memory(arrays):
    """The chosen rows, copied, and a function that encodes some of them."""
    chosen = (np.random.default_rng(0).random(len(arrays["y"])) < 0.8) & is_grown(arrays)
    x, y = arrays["x"][chosen], arrays["y"][chosen]
    codes = arrays["categories"][chosen] if "categories" in arrays else np.empty((len(x), 0), int)
    mean, factor = x.mean(axis=0), 1 / x.std(axis=0)
    starts = x.shape[1] + np.append(0, np.cumsum(codes.max(axis=0) + 2))

    def encode(rows):
        numbers = (x[rows] - mean) * factor
        numbers[np.isnan(numbers)] = 0
        numbers.clip(-6, 6, out=numbers)
        if not codes.shape[1]:
            return numbers
        out = np.zeros((len(numbers), starts[-1]), np.float32)
        out[:, : x.shape[1]] = numbers
        out[np.arange(len(out))[:, None], codes[rows] + starts[:-1]] = 1
        return out

    return encode, y


def shuffled(x_of, y):
    def epoch(size, number):
        order = np.random.default_rng(number).permutation(len(y))
        for start in range(0, len(y), size):
            rows = order[start : start + size]
            yield {"x": x_of(rows), "y": y[rows]}

    return epoch


def each_batch(_, arrays):
    return shuffled(*in_memory(arrays))


def all_at_once(_, arrays):
    encode, y = in_memory(arrays)
    return shuffled(encode(slice(None)).__getitem__, y)


WAYS = {
    "leanfeed": with_leanfeed,
    "NumPy, encoding each batch": each_batch,
    "NumPy, encoded beforehand": all_at_once,
}


def timed(action, *arguments):
    start = time.perf_counter()
    result = action(*arguments)
    return time.perf_counter() - start, result


def consume(batches):
    return sum(len(batch["y"]) for batch in batches)


def compare(name, data, sizes):
    arrays, ours = data.read(), []
    print(f"\n{name}, {len(data):,} rows: seconds, and how many times as fast leanfeed is")
    print(f"{'':28}{'preparing':>18}" + "".join(f"{f'epoch of {n}':>18}" for n in sizes))
    for way, prepare in WAYS.items():
        runs = [timed(prepare, data, arrays)[0] for _ in range(2)]
        epoch = prepare(data, arrays)
        seconds = [min(runs)]
        seconds += [min(timed(consume, epoch(size, n))[0] for n in range(3)) for size in sizes]
        ours = ours or seconds
        cells = (f"{it:10.3f} {it / own:6.2f}x" for it, own in zip(seconds, ours, strict=True))
        print(f"{way:28}{''.join(cells)}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--copies", type=int, default=30)
    parser.add_argument("--prepare", action="store_true", help="only make the data")
    options = parser.parse_args()
    warnings.simplefilter("ignore", lf.DataWarning)
    FOLDER.mkdir(parents=True, exist_ok=True)
    table, numbers = income(options.copies), wide()
    if not options.prepare:
        compare("Income", table, (32, 256, 8192))
        compare("1,500 numbers", numbers, (32, 256, 1024))


if __name__ == "__main__":
    main()
