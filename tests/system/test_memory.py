import mmap
import os
import subprocess
import sys

import pytest

from leanfeed._system import machine, memory, processes

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="memory is read from /proc")


def test_a_process_that_has_ended_has_no_reading():
    def readings():
        return [memory.private_bytes(child.pid), memory.read_memory(child.pid)]

    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
        os.write(child.stdin.fileno(), b"x")
        child.stdout.read(1)
        assert all(readings())
        child.kill()
        os.waitid(os.P_PID, child.pid, os.WEXITED | os.WNOWAIT)
        assert readings() == [None, None]  # as a zombie
    assert readings() == [None, None]


def test_a_counter_that_has_gone_has_no_reading(tmp_path):
    counter = tmp_path / "memory.events"
    assert processes.count_kills(str(counter)) is None
    counter.write_text("oom 1\noom_kill 0\n")
    assert processes.count_kills(str(counter)) == 0


def test_without_a_peak_in_proc_memory_is_still_measured(monkeypatch):
    """As under gVisor."""
    monkeypatch.setattr(memory, "numbers", lambda *args: {})
    monkeypatch.setattr(memory, "_peak", memory._HighWater())
    before = memory.peak_resident()
    held = mmap.mmap(-1, 50_000_000, mmap.MAP_PRIVATE)  # malloc might hand out resident pages
    for _ in range(50):
        held.write(b"1" * 1_000_000)
    assert memory.read_memory(os.getpid()).heap > len(held)
    assert memory.peak_resident() > before + 0.9 * len(held)
    del held
    assert memory.peak_resident() > memory.resident() + 40_000_000


def test_a_limit_that_throttles_is_a_limit(tmp_path):
    (tmp_path / "memory.max").write_text("max\n")
    (tmp_path / "memory.high").write_text("1000\n")
    assert machine._limit(tmp_path) == 1000
