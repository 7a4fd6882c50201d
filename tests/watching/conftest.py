import contextlib
import json
import os
import signal
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import pytest

PATIENCE = 200


class Run:
    """`leanfeed watch` in the background, in a process group of its own."""

    def __init__(self, folder, arguments, stall, env=None):
        self.json, self.report, self._errors = (folder / n for n in ("f.json", "r.html", "errors"))
        options = ["--json", self.json, "--report", self.report, "--stall", stall]
        with self._errors.open("w") as errors:
            self.process = subprocess.Popen(
                [sys.executable, "-m", "leanfeed", "watch", *map(str, [*options, *arguments])],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors,
                text=True,
                env=os.environ | (env or {}),
                start_new_session=True,
            )

    @property
    def errors(self):
        return self._errors.read_text()

    @property
    def summary(self):
        return json.loads(self.json.read_text())

    def wait_for(self, kind):
        """A finding that is printed and saved while the job still runs."""
        deadline = time.monotonic() + PATIENCE
        while time.monotonic() < deadline and self.process.poll() is None:
            if f"leanfeed watch: {kind}:" in self.errors and self.json.exists():
                for found in self.summary["findings"]:
                    if found["kind"] == kind:
                        return found
            time.sleep(0.1)
        pytest.fail(f"no {kind} was found in time:\n{self.errors}")

    def finish(self, status=0):
        """The findings, once the job has ended."""
        assert self.process.wait(PATIENCE) == status, self.errors
        assert "the job is unharmed" not in self.errors
        return self.summary["findings"]

    def only(self, kind, status=0):
        """The one finding of the whole run."""
        findings = self.finish(status)
        assert [found["kind"] for found in findings] == [kind], self.errors
        assert f"leanfeed watch: {kind}:" in self.errors
        assert findings[0]["next_step"]
        return findings[0]

    def end(self):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()
        self.process.stdin.close()
        self.process.stdout.close()


@pytest.fixture(scope="module")
def start(tmp_path_factory):
    """Starts a watched job: a script's path, Python code, or a list of the command's arguments."""
    runs = []

    def start(job, stall=60, env=None):
        folder = tmp_path_factory.mktemp("run")
        if isinstance(job, str):
            code, job = textwrap.dedent(job), folder / "job.py"
            job.write_text(code)
        arguments = ["--", sys.executable, job] if isinstance(job, Path) else job
        runs.append(Run(folder, arguments, stall, {"TMPDIR": str(folder)} | (env or {})))
        return runs[-1]

    yield start
    for run in runs:
        run.end()


@pytest.fixture(scope="module")
def jobs(request, start):
    """The module's `JOBS` that the chosen tests need, run side by side, since they mostly sleep.

    A test named `test_NAME` gets the run of `JOBS[NAME]`, which holds the arguments of `start`.
    """
    chosen = {item.name for item in request.session.items if item.module is request.module}
    wanted = {name: job for name, job in request.module.JOBS.items() if f"test_{name}" in chosen}
    return {name: start(*job) for name, job in wanted.items()}


@pytest.fixture
def run(request, jobs):
    """This test's run, which ends with the test."""
    run = jobs[request.node.name.removeprefix("test_")]
    yield run
    run.end()


@pytest.fixture(scope="session")
def gallery():
    return Path(__file__).parents[2] / "examples" / "gallery"
