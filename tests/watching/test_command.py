"""A watched job behaves as it would unwatched, whatever becomes of the watcher."""

import os
import signal
import sys
from pathlib import Path

import pytest
from support import run_command, run_python

COUNTS_SIGNALS = """
    import signal, sys, time

    seen = []
    for number in (signal.SIGINT, signal.SIGUSR1):
        signal.signal(number, lambda number, frame: seen.append(number))
    print("ready", flush=True)
    for count in (1, 2):
        while len(seen) < count:
            time.sleep(0.02)
        time.sleep(0.5)
        print(*seen, flush=True)
"""
ECHOES = """
    import sys, time

    print("ready", flush=True)
    line = sys.stdin.readline()
    time.sleep(0.6)
    print(line, end="")
"""


@pytest.mark.slow
def test_input_output_and_exit_status_pass_through():
    code = "import sys; print(input().upper(), sys.argv[1:]); sys.exit(7)"
    done = run_command("watch", "--", sys.executable, "-c", code, "--json", "a b", input="hi\n")
    assert (done.returncode, done.stdout) == (7, "HI ['--json', 'a b']\n")
    assert done.stderr.startswith("leanfeed watch: Nothing wrong was found.")


@pytest.mark.slow
def test_each_signal_arrives_once_whether_sent_to_the_group_or_the_watcher(start):
    run = start(COUNTS_SIGNALS)
    assert run.process.stdout.readline() == "ready\n"
    os.killpg(run.process.pid, signal.SIGINT)
    assert run.process.stdout.readline().split() == [str(signal.SIGINT.value)]
    run.process.send_signal(signal.SIGUSR1)
    assert len(run.process.stdout.readline().split()) == 2
    run.finish()


@pytest.mark.slow
def test_the_job_outlives_a_killed_watcher(start):
    run = start(ECHOES)
    assert run.process.stdout.readline() == "ready\n"
    run.process.kill()
    assert run.process.communicate("unharmed\n")[0] == "unharmed\n"
    assert run.errors == ""


@pytest.mark.slow
def test_a_report_that_cannot_be_written_costs_the_job_nothing(start):
    run = start(ECHOES)
    assert run.process.stdout.readline() == "ready\n"
    run.report.unlink(missing_ok=True)
    run.report.mkdir()
    assert run.process.communicate("unharmed\n")[0] == "unharmed\n"
    assert run.process.returncode == 0
    assert run.errors.count("writing the report failed") == 1
    assert run.summary["finished"]


@pytest.mark.slow
def test_the_probe_needs_no_package_and_hides_no_sitecustomize(start, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("THEIRS = True")
    code = (
        "import sys, sitecustomize, threading, time; time.sleep(0.5);"
        "print(sitecustomize.THEIRS, '_leanfeed_probe' in sys.modules, threading.active_count(),"
        "{'leanfeed', 'numpy', 'psutil'} & set(sys.modules))"
    )
    other_python = Path(sys.base_prefix, "bin", "python3")
    run = start(["--", other_python, "-c", code], env={"PYTHONPATH": str(tmp_path)})
    run.finish()
    assert run.process.stdout.read() == "True True 1 set()\n"


@pytest.mark.slow
def test_the_probe_keeps_nothing_of_the_jobs_alive(start):
    """Not even while it reads variables, as it does when a stall is suspected."""
    code = """
        import gc, time, weakref

        class Batch:
            pass

        def load():
            batch = Batch()
            time.sleep(0.7)
            return weakref.ref(batch)

        gc.disable()
        batches = [load() for _ in range(3)]
        time.sleep(0.7)
        print([batch() for batch in batches])
    """
    run = start(code, stall=0.5)
    run.finish()
    assert run.process.stdout.read() == "[None, None, None]\n"


@pytest.mark.slow
def test_a_job_need_not_be_python():
    done = run_command("watch", "--", "sh", "-c", "echo hello; kill -TERM $$")
    assert (done.returncode, done.stdout) == (-signal.SIGTERM, "hello\n")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "status", "says"),
    [
        ([], 1, "Give either a command"),
        (["--", "no-such-program"], 127, '"no-such-program"'),
        (["--pid", 2**22 + 1], 1, "No process"),
        (["--stall", 0, "--", "echo", "ran"], 1, "positive number of seconds"),
        (["--json", "/no/such/folder/f.json", "--", "echo", "ran"], 1, "can't be written"),
    ],
)
def test_bad_input_is_refused_before_anything_runs(arguments, status, says):
    done = run_command("watch", *arguments)
    assert (done.returncode, done.stdout) == (status, "")
    assert says in done.stderr
    assert "Traceback" not in done.stderr


@pytest.mark.slow
def test_switching_the_trace_off_is_safe_while_a_thread_allocates_without_the_gil():
    """A plain `tracemalloc.stop()` in this loop crashes Python 3.11."""
    printed = run_python("""
        import threading, time, tracemalloc, zlib
        from leanfeed._watching.probe import tracing

        def unzip(packed=zlib.compress(bytes(range(256)) * 4000)):
            while True:
                zlib.decompress(packed)

        threading.Thread(target=unzip, daemon=True).start()
        for _ in range(400):
            tracing._start_tracemalloc()
            time.sleep(0.003)
            sum(range(3000))
            tracemalloc.take_snapshot()
            tracing._stop_tracemalloc()
        print(tracemalloc.is_tracing())
    """)
    assert printed == "False\n"
