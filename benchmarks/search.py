"""Time and memory of leanfeed's searches, beside scikit-learn's and dask-ml's.

    python benchmarks/search.py                  # every case
    python benchmarks/search.py trees pipeline   # some cases
    python benchmarks/search.py trees --only leanfeed

Each contender runs in a fresh process. Its memory is what the search adds to the proportional set
size of its whole process tree, so that shared pages count once, read from outside every 0.1 s.
A fold that leanfeed holds counts in full, even while no process has it mapped. Dask's cluster is
started before the clock, but its memory counts. dask-ml is installed in the benchmark's own folder.
"""

import argparse
import contextlib
import json
import os
import select
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil

FOLDER = Path(os.environ.get("LEANFEED_BENCH_DIR", ".bench")).absolute() / "search"
PEERS = FOLDER / "peers"
DASK_ML = ["dask-ml==2025.1.0", "dask-glm", "multipledispatch", "sparse", "numba", "llvmlite"]
HYPERBAND_BUDGET = 100_000_000

# A contender is a tool, its number of jobs, and its budget. The first of a case is the yardstick.
CASES = {
    "trees": [
        ("leanfeed", 2, None),
        ("leanfeed", 8, "500MB"),
        ("leanfeed", 8, None),
        ("scikit-learn", 2, None),
        ("scikit-learn threads", 2, None),
        ("dask-ml", 2, None),
    ],
    "trees-8": [
        ("leanfeed", 8, None),
        ("scikit-learn", 8, None),
        ("scikit-learn threads", 8, None),
        ("dask-ml uncached", 8, None),
    ],
    "pipeline": [("leanfeed", 2, None), ("scikit-learn", 2, None), ("dask-ml", 2, None)],
    "tiny": [("leanfeed", 2, None), ("scikit-learn", 2, None)],
    "tiny-serial": [("leanfeed", 1, None), ("scikit-learn", 1, None)],
    "hyperband": [("leanfeed", 2, HYPERBAND_BUDGET)],
}


def rows(count, seed):
    """Rows of 500 numbers, with a label that the first 50 decide."""
    random = np.random.default_rng(seed)
    X = random.standard_normal((count, 500))
    X[:, :50] += random.standard_normal((count, 1))
    return X, (X[:, :50].mean(axis=1) + 0.5 * random.standard_normal(count) > 0).astype(np.int64)


def prepare(case, tools):
    FOLDER.mkdir(parents=True, exist_ok=True)
    if case == "hyperband" and not (FOLDER / "large.lf").exists():
        import leanfeed as lf

        blocks = (rows(10_000, seed) for seed in range(50))
        single = (
            {"x": x, "y": y} for X, Y in blocks for x, y in zip(X.astype("f4"), Y, strict=True)
        )
        lf.pack(single, FOLDER / "large.lf")
    elif not (FOLDER / "y.npy").exists():
        for name, array in zip("Xy", rows(69_000, 0), strict=True):
            np.save(FOLDER / f"{name}.npy", array)
    if any(tool.startswith("dask-ml") for tool in tools) and not PEERS.exists():
        install = ["-m", "pip", "install", "--quiet", "--no-deps", "--target", PEERS, *DASK_ML]
        subprocess.run([sys.executable, *install], check=True)


def workload(case):
    """The estimator, its grid, and the arguments of `fit`."""
    from sklearn.datasets import load_iris
    from sklearn.decomposition import PCA
    from sklearn.linear_model import LogisticRegression, SGDClassifier
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler
    from sklearn.tree import DecisionTreeClassifier

    if case == "hyperband":
        import leanfeed as lf

        grid = {"alpha": np.logspace(-6, 0, 100), "loss": ["hinge", "log_loss"]}
        return SGDClassifier(random_state=0), grid, [lf.open(FOLDER / "large.lf")]
    if case.startswith("tiny"):
        grid = {"max_depth": range(1, 21), "min_samples_leaf": range(1, 21)}
        return DecisionTreeClassifier(random_state=0), grid, load_iris(return_X_y=True)
    data = [np.load(FOLDER / f"{name}.npy") for name in "Xy"]
    if case == "pipeline":
        model = make_pipeline(StandardScaler(), PCA(50, random_state=0), LogisticRegression())
        return model, {"logisticregression__C": np.logspace(-4, 3, 8)}, data
    grid = {
        "max_depth": [1, 2, 3, 4],
        "min_samples_leaf": [1, 10, 100],
        "criterion": ["gini", "entropy"],
    }
    return DecisionTreeClassifier(max_features="sqrt", random_state=0), grid, data


def contend(case, tool, jobs, memory):
    """Run one search in this process, and tell the watching one when it starts and ends."""
    import joblib
    from sklearn.model_selection import GridSearchCV

    model, grid, data = workload(case)
    options = {"cv": 5 if case.startswith("tiny") else 3, "n_jobs": jobs}
    if tool == "leanfeed":
        import leanfeed.search

        if case == "hyperband":
            search = leanfeed.search.HyperbandSearchCV(model, grid, n_jobs=jobs, random_state=0)
        else:
            search = leanfeed.search.GridSearchCV(model, grid, **options)
        search.set_params(memory=memory, progress=False)
    elif tool.startswith("dask-ml"):
        import dask_ml.model_selection
        from distributed import Client

        cached = tool == "dask-ml"
        search = dask_ml.model_selection.GridSearchCV(model, grid, cache_cv=cached, **options)
    else:
        search = GridSearchCV(model, grid, **options)
    print(flush=True)
    input()
    with contextlib.ExitStack() as stack:
        if tool.startswith("dask-ml"):
            local = {"host": "127.0.0.1", "dashboard_address": None, "memory_limit": 0}
            stack.enter_context(Client(n_workers=jobs, threads_per_worker=1, **local))
        elif tool.endswith("threads"):
            stack.enter_context(joblib.parallel_config(backend="threading"))
        started = time.perf_counter()
        search.fit(*data)
        seconds = time.perf_counter() - started
        print(json.dumps({"seconds": seconds, "score": search.best_score_}), flush=True)


def tree_memory(root):
    """Proportional set size, with nameless shared files at their full size instead of as mapped."""
    total, mapped, files = 0, 0, {}
    for process in [root, *root.children(recursive=True)]:
        with contextlib.suppress(OSError, IndexError):
            text = Path(f"/proc/{process.pid}/smaps_rollup").read_text()
            total += int(text.split("Pss:")[1].split()[0]) * 1024
            mapped += int(text.split("Pss_Shmem:")[1].split()[0]) * 1024
    for link in Path(f"/proc/{root.pid}/fd").iterdir():
        with contextlib.suppress(OSError):
            if os.readlink(link).startswith("/memfd:"):
                files[link.stat().st_ino] = link.stat().st_blocks * 512
    return total + max(sum(files.values()) - mapped, 0)


def measure(case, tool, jobs, memory, watched):
    command = [sys.executable, __file__, "--contend", json.dumps([case, tool, jobs, memory])]
    env = os.environ | ({"PYTHONPATH": str(PEERS)} if tool.startswith("dask-ml") else {})
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env=env | {"PYTHONWARNINGS": "ignore"}, **pipes) as process:
        process.stdout.readline()
        root = psutil.Process(process.pid)
        peak = before = tree_memory(root)
        print(file=process.stdin, flush=True)
        while watched and not select.select([process.stdout], [], [], 0.1)[0]:
            peak = max(peak, tree_memory(root))
        return json.loads(process.stdout.readline()) | {"added": peak - before}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", nargs="*", help=f"any of: {', '.join(CASES)}")
    parser.add_argument("--only", default="", help="run only the tools whose name starts so")
    parser.add_argument("--rounds", type=int, default=1, help="runs in turn, for medians")
    parser.add_argument("--unwatched", action="store_true", help="read no memory, which takes CPU")
    parser.add_argument("--prepare", action="store_true", help="only make the data, and install")
    parser.add_argument("--contend", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.contend:
        contend(*json.loads(options.contend))
        return
    for case in options.cases or CASES:
        contenders = [entry for entry in CASES[case] if entry[0].startswith(options.only)]
        prepare(case, [tool for tool, _, _ in contenders])
        if options.prepare:
            continue
        print(f"\n{case:24}jobs      budget  seconds  x first  MB added  best score")
        watched = not options.unwatched
        rounds = [[measure(case, *c, watched) for c in contenders] for _ in range(options.rounds)]
        seconds = np.array([[result["seconds"] for result in results] for results in rounds])
        ratios = np.median(seconds / seconds[:, :1], axis=0)
        for number, (tool, jobs, memory) in enumerate(contenders):
            result = max((results[number] for results in rounds), key=lambda it: it["added"])
            added = f"{result['added'] / 1e6:.0f}" if watched else "-"
            print(
                f"{tool:24}{jobs:4}{memory or '-':>12}{np.median(seconds[:, number]):9.2f}"
                f"{ratios[number]:9.2f}{added:>10}{result['score']:12.6f}",
                flush=True,
            )


if __name__ == "__main__":
    main()
