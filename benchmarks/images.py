"""Augmented JPEGs, beside PyTorch's DataLoader with ImageFolder and torchvision.

    python benchmarks/images.py [--photos N] [--runs N]

It needs torchvision, and scikit-learn for two photos to cut the others from. Files go in
LEANFEED_BENCH_DIR. Each run is a fresh process that imports torch and torchvision, and then takes
two epochs in batches of 64. The second is timed. Memory is the most that the machine's anonymous
and shared memory grows by, since a batch between two processes belongs to neither.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

FOLDER = Path(os.environ.get("LEANFEED_BENCH_DIR", ".bench")) / "images"
CORES = len(os.sched_getaffinity(0))


def make(folder, photos):
    from PIL import Image
    from sklearn.datasets import load_sample_images

    sources = [Image.fromarray(it) for it in load_sample_images().images]
    random = np.random.default_rng(0)
    for number in range(photos):
        width, height = random.integers([460, 340], [541, 421]).tolist()
        left, top = random.integers([640 - width, 427 - height]).tolist()
        (folder / str(number % 10)).mkdir(parents=True, exist_ok=True)
        photo = sources[number % 2].crop((left, top, left + width, top + height))
        photo.save(folder / str(number % 10) / f"{number}.jpg", quality=90)


def loaders(folder):
    import torch
    from torchvision import datasets, io
    from torchvision.transforms import v2

    import leanfeed as lf

    augment = v2.Compose([v2.RandomResizedCrop(224, antialias=True), v2.RandomHorizontalFlip()])
    data = lf.open(f"{folder}.lf")
    cropped = {"image_size": 224, "crop": "random", "flip": True}

    def loader(transform, **options):
        rows = datasets.ImageFolder(folder, transform, **options)
        return torch.utils.data.DataLoader(
            rows, 64, shuffle=True, num_workers=CORES, persistent_workers=True
        )

    def augmented(row):
        return {"image": augment(torch.from_numpy(row["image"]).permute(2, 0, 1)), "y": row["y"]}

    return {
        "DataLoader, Pillow": lambda: loader(v2.Compose([augment, v2.PILToTensor()])),
        "DataLoader, decode_image": lambda: loader(augment, loader=io.decode_image),
        "leanfeed": lambda: data.batches(64, shuffle=True, **cropped).torch(),
        "leanfeed, 64 MB": lambda: data.batches(64, shuffle=True, memory="64MB", **cropped).torch(),
        "leanfeed, map_rows": lambda: (
            data.map_rows(augmented).batches(64, shuffle=True, workers=CORES).torch()
        ),
    }


def work(folder, name):
    make_loader = loaders(folder)[name]
    print(flush=True)
    input()
    batches = make_loader()
    for _ in range(2):
        began = time.perf_counter()
        rows = sum(len(batch["y"] if isinstance(batch, dict) else batch[1]) for batch in batches)
    print(json.dumps((time.perf_counter() - began) / rows), flush=True)


def memory():
    lines = (line.split() for line in Path("/proc/meminfo").read_text().splitlines())
    return 1024 * sum(int(it[1]) for it in lines if it[0] in ("AnonPages:", "Shmem:"))


def measure(folder, name):
    command = [sys.executable, __file__, "--work", name, "--folder", folder]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as child:
        child.stdout.readline()
        before = peak = memory()
        print(file=child.stdin, flush=True)
        while child.poll() is None:
            peak = max(peak, memory())
            time.sleep(0.02)
        return json.loads(child.stdout.read()), peak - before


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--photos", type=int, default=2560)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--work")
    parser.add_argument("--folder")
    given = parser.parse_args()
    if given.work:
        return work(given.folder, given.work)
    import leanfeed as lf

    folder = FOLDER / str(given.photos)
    if not folder.exists():
        make(folder, given.photos)
    lf.pack(folder, f"{folder}.lf")
    names = ["DataLoader, Pillow", "DataLoader, decode_image"]
    names += ["leanfeed", "leanfeed, 64 MB", "leanfeed, map_rows"]
    runs = [{name: measure(str(folder), name) for name in names} for _ in range(given.runs)]
    for name in names:
        seconds, added = (statistics.median(run[name][at] for run in runs) for at in (0, 1))
        print(f"{name:26} {1000 * seconds:5.2f} ms an image, {added / 1e6:4.0f} MB")
    return None


if __name__ == "__main__":
    main()
