"""Runs one library's cases in its environment: imports it once, then forks for each case.

`run.py` starts it with one argument, the JSON of a deadline and the cases.
"""

import atexit
import contextlib
import dataclasses
import gc
import importlib
import importlib.metadata
import json
import os
import select
import signal
import sys
import time
import traceback

import cache
import processes
from lineup import LIBRARIES, RESULTS, Case
from steps import STEPS

SAMPLE_SECONDS = 0.02
WORKER_SAMPLES = 10  # a worker's memory is dearer to read, so it is read in every tenth sample
LIMIT_SECONDS = {"convert": 1800, "quality": 300, "warm": 30, "cold": 30}


def run(case, module):
    """The case's result with its peak memory, or `None` if it failed."""
    with contextlib.ExitStack() as stack:
        group = None
        if case.step == "warm":
            cache.fill(module.files(case.workload))
        if case.step == "cold":
            if not (warm := dataclasses.replace(case, step="warm").result()):
                return None
            group = cache.Confinement(warm["private"])
            stack.callback(group.remove)
        imports, _ = processes.memory(os.getpid())
        reading, writing = os.pipe()
        pid = os.fork()
        if pid == 0:
            _measure(case, module, group, writing)
        os.close(writing)
        stack.callback(_end, pid)
        pipe = stack.enter_context(open(reading))
        peaks = _watch(pid, pipe, imports, group, LIMIT_SECONDS[case.step])
        line = peaks and pipe.readline().strip()
        return json.loads(line) | peaks | {"imports": imports} if line else None


def _measure(case, module, group, pipe):
    """The forked process. Its output goes to a log, since several libraries are talkative."""
    try:
        os.setpgid(0, 0)
        log = os.open(case.path.with_suffix(".log"), os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o644)
        os.dup2(log, 1)
        os.dup2(log, 2)
        if group:
            group.enter()
        result = STEPS[case.step](case, module)
        if case.module == "mosaic":  # it frees its shared memory on exit
            atexit._run_exitfuncs()
        os.write(pipe, json.dumps(result).encode() + b"\n")
    except BaseException:
        traceback.print_exc()
        os.write(pipe, b"\n")
    finally:
        os._exit(0)


def _watch(pid, pipe, imports, group, seconds):
    """Peak memory until the process reports. `None` if it takes too long."""
    private = mapped = 0
    for sample in range(int(seconds / SAMPLE_SECONDS)):
        if select.select([pipe], [], [], SAMPLE_SECONDS)[0]:
            return {"private": private, "mapped": mapped}
        if sample % WORKER_SAMPLES == 0:
            workers = processes.workers_memory(pid)
        own = processes.memory(pid)
        private = max(private, own[0] - imports + workers[0])
        mapped = max(mapped, own[1] + workers[1])
        if group:
            group.make_room(private)
    return None


def _end(pid):
    """End the forked process, and any workers that it left."""
    with contextlib.suppress(ProcessLookupError):
        os.killpg(pid, signal.SIGKILL)
    os.waitpid(pid, 0)


def main(deadline, cases):
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # so that the control group is removed
    cases = [Case(*fields) for fields in cases]
    module = importlib.import_module(f"loaders.{cases[0].module}")
    version = importlib.metadata.version(LIBRARIES[cases[0].module].package)
    RESULTS.mkdir(parents=True, exist_ok=True)
    gc.freeze()  # or a collection after the fork would copy the imports' pages
    for case in cases:
        if time.time() > deadline:
            break
        try:
            result = run(case, module)
        except cache.Unavailable as error:
            sys.exit(f"The cold cases were left out: {error}")
        if result is None:
            print(f"{case.name} failed; see the logs in {RESULTS}", flush=True)
            continue
        case.save(result | {"version": version})
        shown = {key: value for key, value in result.items() if isinstance(value, float)}
        print(
            f"{case.name:36}", *(f"{key} {value:.3g}" for key, value in shown.items()), flush=True
        )


if __name__ == "__main__":
    main(*json.loads(sys.argv[1]))
