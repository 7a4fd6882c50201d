"""`with lf.watch():`."""

import gc
import json
import os
import subprocess
import sys
import textwrap
import threading
import tracemalloc

import psutil
import pytest

import leanfeed as lf


@pytest.mark.slow
def test_a_finding_arrives_while_the_block_runs_and_all_is_put_back(tmp_path, capsys):
    arrived = threading.Event()
    before, earlier = (dict(os.environ), list(gc.callbacks)), set(psutil.Process().children())
    options = {"json": tmp_path / "f.json", "stall": 1, "name": "worker 3"}
    with lf.watch(tmp_path / "r.html", on_finding=lambda _: arrived.set(), **options) as watching:
        for step in range(3):
            lf.watch.step("validation")
            assert step < 2 or arrived.wait(100)
    (found,) = watching.findings
    assert (found["kind"], found["evidence"]["phase"]) == ("stall", "validation")
    assert json.loads((tmp_path / "f.json").read_text())["findings"] == [found]
    assert "arrived.wait(100)" in (tmp_path / "r.html").read_text()
    # Here `sys.stderr` has been replaced, as it is in a notebook.
    assert "leanfeed watch (worker 3): stall:" in capsys.readouterr().err
    assert (dict(os.environ), gc.callbacks) == before
    assert set(psutil.Process().children()) <= earlier  # other tests' may have ended since
    assert not tracemalloc.is_tracing()


@pytest.mark.slow
def test_the_blocks_exception_passes_through_and_a_memory_error_is_a_finding(capfd):
    with pytest.raises(MemoryError), lf.watch(quiet=True) as watching:
        bytearray(2**60)
    assert [found["kind"] for found in watching.findings] == ["killed"]
    assert capfd.readouterr().err == ""


@pytest.mark.slow
def test_the_watcher_reports_after_its_job_is_killed(tmp_path):
    code = """
        import os, sys, time, leanfeed as lf

        with lf.watch(json=sys.argv[1]):
            kept = []
            for step in range(30):
                kept.append(b"x" * 5_000_000)
                time.sleep(0.05)
            os.kill(os.getpid(), 9)
    """
    command = [sys.executable, "-c", textwrap.dedent(code), tmp_path / "f.json"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=100)
    assert "leanfeed watch: killed:" in done.stderr
    assert json.loads((tmp_path / "f.json").read_text())["findings"][0]["kind"] == "killed"


@pytest.mark.slow
def test_the_block_outlives_its_watcher():
    earlier = set(psutil.Process().children())
    with lf.watch() as watching:
        (watcher,) = set(psutil.Process().children()) - earlier
        watcher.kill()
        threading.Event().wait(0.5)
    assert watching.findings == []


def test_a_watcher_that_cannot_start_is_only_a_warning(monkeypatch):
    monkeypatch.setattr(sys, "executable", "/no/such/python")
    with pytest.warns(lf.DataWarning, match="unwatched"), lf.watch() as watching:
        lf.watch.step()
    assert watching.findings == []


@pytest.mark.parametrize(
    "options", [{"stall": -1}, {"stall": "5"}, {"json": True}, {"report": "."}, {"json": "/no/f"}]
)
def test_bad_options_are_refused(options):
    with pytest.raises(lf.InputError, match=next(iter(options))):
        lf.watch(**options)
