"""What one rank downloads in a shuffled epoch from an empty cache, beside its share of the store.

fsspec's `local://` driver stands in for an object store, so bytes and requests are real and speed
is not measured.
"""

import os
import tempfile

import numpy as np
from fsspec.implementations.local import LocalFileSystem

import leanfeed as lf

ROWS, WIDTH = 260_000, 1500


def main():
    sizes, download = [], LocalFileSystem.cat_file

    def counted(*arguments, **options):
        sizes.append(len(data := download(*arguments, **options)))
        return data

    LocalFileSystem.cat_file = counted
    os.makedirs(bench := os.environ.get("LEANFEED_BENCH_DIR", ".bench"), exist_ok=True)
    with tempfile.TemporaryDirectory(dir=os.path.abspath(bench)) as folder:
        y = np.arange(ROWS)
        x = np.broadcast_to(y[:, None].astype(np.float32), (ROWS, WIDTH))
        lf.pack({"x": x, "y": y}, f"{folder}/store")
        for ranks in (3, 8):
            os.environ["LEANFEED_CACHE"] = f"{folder}/cache {ranks}"
            data = lf.open(f"local://{folder}/store")
            sizes.clear()
            for batch in data.batches(256, shuffle=True, rank=1, world_size=ranks):
                assert (batch["x"][:, -1] == batch["y"]).all()
            found = np.array(sizes)
            large = found[found >= 900_000]
            print(
                f"{ranks} ranks: {found.sum() / (x.nbytes + y.nbytes) * ranks:.2f}x its share in "
                f"{len(found)} requests; the {len(large)} of 0.9 MB or more brought "
                f"{large.sum() / found.sum():.0%} of the bytes"
            )


if __name__ == "__main__":
    main()
