"""leanfeed beside other loaders. Writes docs/peers.md and its chart once every case has a result.

Each case's result is saved, so a run goes on where the last one stopped. Linux only.

    python benchmarks/peers/run.py
    python benchmarks/peers/run.py --again --loaders leanfeed straight --steps cold
"""

import argparse
import dataclasses
import json
import os
import subprocess
import sys
import time
from pathlib import Path

HERE = Path(__file__).absolute().parent
sys.path.append(str(HERE.parent))

import environments  # noqa: E402
import workloads  # noqa: E402
from lineup import LIBRARIES, LOADERS, ROWS, cases  # noqa: E402

STEPS = ("convert", "quality", "warm", "cold")
VARIABLES = {
    "PYTHONPATH": str(HERE.parent),
    "LEANFEED_BENCH_DIR": str(workloads.FOLDER),
    "HF_HUB_OFFLINE": "1",
    "TF_CPP_MIN_LOG_LEVEL": "2",
    "PYTHONWARNINGS": "ignore",
}


def parse_arguments():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--loaders", nargs="+", choices=LOADERS, default=list(LOADERS))
    parser.add_argument("--workloads", nargs="+", choices=ROWS, default=list(ROWS))
    parser.add_argument("--steps", nargs="+", choices=STEPS, default=STEPS)
    parser.add_argument("--again", action="store_true", help="forget the chosen cases' results")
    parser.add_argument("--seconds", type=float, default=1e9, help="start no case after this long")
    return parser.parse_args()


def select(steps, loaders, names):
    """Cases in the order that they run. Loaders of one library share its conversions."""
    chosen = (
        case for step in STEPS if step in steps for key in loaders for case in cases(step, key)
    )
    return list({case.name: case for case in chosen if case.workload in names}.values())


def with_needs(case):
    """A case after those that it needs: its files, and for a cold one the memory that it took."""
    needs = select(["convert"], [case.loader], [case.workload]) if case.module != "leanfeed" else []
    if case.step == "cold":
        needs.append(dataclasses.replace(case, step="warm"))
    return [*needs, case]


def measure(chosen, deadline):
    needed = {need.name: need for case in chosen for need in with_needs(case)}.values()
    missing = sorted((c for c in needed if not c.result()), key=lambda c: STEPS.index(c.step))
    for case in missing:  # made here, so that no measurement includes the making
        workloads.arrays(case.workload, "r")
        if case.module == "leanfeed":
            workloads.store(case.workload)
    for module, library in LIBRARIES.items():
        own = [dataclasses.astuple(case) for case in missing if case.module == module]
        if own and time.time() < deadline:
            python, job = environments.python(library.environment), json.dumps([deadline, own])
            subprocess.run([python, HERE / "worker.py", job], env=os.environ | VARIABLES)


def main():
    arguments = parse_arguments()
    deadline = time.time() + arguments.seconds
    chosen = select(arguments.steps, arguments.loaders, arguments.workloads)
    if arguments.again:
        for case in chosen:
            case.path.unlink(missing_ok=True)
    measure(chosen, deadline)

    import report

    print(report.comparison())
    left = [case for case in select(STEPS, LOADERS, ROWS) if not case.result()]
    if left:
        print(f"{len(left)} cases have no result yet, so the docs are as they were.")
    else:
        report.write(HERE.parents[1] / "docs")
    return any(case in left for case in chosen)


if __name__ == "__main__":
    sys.exit(main())
