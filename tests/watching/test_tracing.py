"""What a trace costs, which line it blames, and what is said when."""

import sys
import time
import tracemalloc

import numpy as np
import pytest

from leanfeed._system.processes import Reading
from leanfeed._watching.job import Process
from leanfeed._watching.options import Options
from leanfeed._watching.probe import frames, keepers
from leanfeed._watching.probe.tracing import Trace
from leanfeed._watching.report import verdict
from leanfeed._watching.watcher import Watcher

MB = 1_000_000


def test_tracing_ends_when_its_allowance_is_spent():
    trace = Trace(60, 0.02, 0, {})
    try:
        assert tracemalloc.is_tracing() and trace.is_slowing
        until = time.process_time() + 0.03
        while time.process_time() < until:
            pass
        assert trace.advance({}, False) is None
        assert not tracemalloc.is_tracing() and not trace.is_slowing
    finally:
        trace.close()


def test_among_long_native_calls_only_arrays_are_traced():
    trace = Trace(60, 0.5, 0.1, {})
    try:
        objects, array = [str(n) for n in range(1000, 2000)], np.ones(1000)
        assert tracemalloc.get_object_traceback(objects[-1]) is None
        assert tracemalloc.get_traced_memory()[0] >= array.nbytes
        assert trace.advance({}, True)["needs"] > 0.5
    finally:
        trace.close()


@pytest.mark.parametrize(
    ("holder", "line"),
    [("kept", 3), ("run.history['loss']", 5), ("run.cache", 6), ("total", 7), ("unseen", None)],
)
def test_the_line_that_adds_to_a_container_is_found(tmp_path, holder, line):
    code = """kept = []
    unkept.append(1)  # kept.append(1)
    kept.append(batch)
    self.history["rate"].append(rate)
    self.history["loss"].append(loss)
    self.cache[key] = value
    total = total + loss
    """
    (tmp_path / "job.py").write_text(code)
    frame = eval(compile("sys._getframe()", tmp_path / "job.py", "eval"), {"sys": sys})
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(frames, "is_users", lambda file: file.startswith(str(tmp_path)))
        found = keepers.lines_adding_to(holder, {0: [frame]}, [])
    assert [it["line"] for it in found] == ([line] if line else [])


def leaking(seconds, has_probe=True):
    """A watcher of a job that gains 10 MB a second, and what it has printed."""
    printed = []
    watcher = Watcher("job.py", Options(), printed.append)
    watcher.channel.close()
    job = watcher.job
    job.limit = 64_000 * MB
    job.add(Process(1, "job.py", 0))
    for tick in range(1, 5 * seconds):
        job.now = tick / 5
        job.root.record(job.now, Reading(round((100 + 10 * job.now) * MB)))
        if has_probe:
            report = {"steps": tick, "ticks": tick, "place": tick, "gc_seconds": 0}
            job.root.hear(job.now, report | {"feed": None, "doing": None, "filling": False})
        job.add_up()
        watcher.examine()
    return watcher, printed


def test_a_cause_that_comes_late_is_printed_and_blames_the_holding_line():
    watcher, printed = leaking(20)
    (announced,) = printed
    assert "not been traced" in announced and "leanfeed watch --" not in announced

    def line(number, source):
        return {"file": "job.py", "line": number, "function": "", "source": source}

    holder = {"name": "kept", "item": "Tensor", "bytes": 0, "tensor_bytes": 20 * MB}
    watcher.job.root.answers["trace"] = {
        "seconds": 2,
        "readings": [[17 + n / 5, 4000, 0, 0] for n in range(10)],
        "traced_readings": 10,
        "needs": None,
        "holders": [holder | {"has_graph": False, "lines": [line(7, "kept.append(ones)")]}],
        "lines": [line(4, "double(batch)") | {"bytes": 4000, "blocks": 9}],
        "types": [],
    }
    watcher.examine()
    assert "job.py:7: `kept.append(ones)`" in printed[1] and "double" not in printed[1]
    assert watcher.findings.all()[0]["evidence"]["lines"][0]["line"] == 7


def test_without_a_probe_the_advice_fits_how_the_job_was_started():
    watcher, printed = leaking(35, has_probe=False)
    assert "PYTHONPATH" in printed[0] and "leanfeed watch --" not in printed[0]
    watcher.job.offers_probes = False
    watcher.examine()
    assert "leanfeed watch -- COMMAND" in watcher.findings.all()[0]["next_step"]


def test_memory_that_was_never_read_is_not_zero():
    watcher, _ = leaking(0)
    assert "never read" in verdict(watcher.job, []) and "0 B" not in verdict(watcher.job, [])
