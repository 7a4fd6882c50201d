"""The loop that samples a job, listens to its probes, runs the detectors and reports."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial

from leanfeed._errors import printable
from leanfeed._watching import report
from leanfeed._watching.channel import ProbeSocket
from leanfeed._watching.detectors import all_detectors
from leanfeed._watching.findings import Diagnosis, Finding, describe
from leanfeed._watching.job import Job, Report
from leanfeed._watching.options import Options
from leanfeed._watching.page import render
from leanfeed._watching.sampler import Chore, Sampler

_SAVE_EVERY = 30.0


def print_to_stderr(text: str) -> None:
    """Print, unless nobody reads any more."""
    with contextlib.suppress(OSError, ValueError):
        sys.stderr.write(text + "\n")
        sys.stderr.flush()


class Watcher:
    """Watches one job. A part that fails is reported once, and the rest goes on."""

    def __init__(
        self,
        command: str,
        options: Options,
        show: Callable[[str], None] = print_to_stderr,
        on_finding: Callable[[Finding], None] = lambda found: None,
    ) -> None:
        self.job = Job(command, options.stall)
        self.findings = Diagnosis(self._announce, self._say)
        self.channel = ProbeSocket()
        self._options = options
        self._show = show
        self._on_finding = on_finding
        self._detectors = all_detectors()
        self._began = time.monotonic()
        self._sampler: Sampler | None = None
        self._failures: set[str] = set()

    def follow(self, pid: int, should_stop: Callable[[], bool] = lambda: False) -> None:
        """Watch a process and its descendants until it ends, or until `should_stop`."""
        with self._guard("sampling"):
            self._sampler = sampler = Sampler(self.job, pid)
            chores = [*sampler.chores, Chore(self.examine, 0.3), Chore(self.save, _SAVE_EVERY)]
            while self.job.root and self.job.root.ended is None and not should_stop():
                for chore in chores:
                    with self._guard("sampling"):
                        chore.run_if_due(self._tick())
                with self._guard("listening"):
                    wait = min(chore.due for chore in chores) - self._tick()
                    self.channel.serve(min(wait, 0.2), partial(self._hear, sampler))

    def finish(self, exit_status: int | None = None) -> None:
        """Take a last look, write the files and give the verdict."""
        self.job.exit_status = exit_status
        with self._guard("sampling"):
            if self._sampler is not None:
                self._tick()
                self._sampler.read_memory()
        self.channel.close()
        self.job.is_over = True
        self.examine()
        self.save()
        with self._guard("reporting"):
            where = f" The report is in {self._options.report}." if self._options.report else ""
            self._say(report.verdict(self.job, self.findings.all()) + where)

    def examine(self) -> None:
        """Have every detector look at the job."""
        for detector in self._detectors:
            with self._guard(type(detector).__module__.rpartition(".")[2] + " detection"):
                detector.examine(self.job, self.findings)
        self.job.just_ended.clear()
        if self.findings.changed and not self.job.is_over:
            self.save()

    def save(self) -> None:
        """Write the files now, since whatever kills the job may kill the watcher too."""
        self.findings.changed = False
        findings = self.findings.all()
        with self._guard("writing the JSON"):
            if (path := self._options.json) and self._is_to_be_written(path):
                report.write_json(path, report.summarise(self.job, findings))
        with self._guard("writing the report"):
            if (path := self._options.report) and self._is_to_be_written(path):
                report.write_text(path, render(self.job, findings))

    def _is_to_be_written(self, path: str) -> bool:
        """A pipe or a terminal can't be rewritten, so it gets only the last version."""
        return self.job.is_over or not report.is_stream(path)

    def _tick(self) -> float:
        self.job.now = time.monotonic() - self._began
        return self.job.now

    def _hear(self, sampler: Sampler, message: Report) -> dict[str, object]:
        now = self._tick()
        process = sampler.adopt(message["pid"])
        if process is None:
            return {}
        for reading in message.get("trace", {}).get("readings", ()):
            reading[0] -= self._began
        process.is_python = True
        process.hear(now, message)
        requests = process.requests
        process.requests = {}
        return requests

    def _announce(self, found: Finding) -> None:
        self._show(f"{self._prefix()}{describe(found)}")
        self._on_finding(found)

    def _say(self, text: str) -> None:
        self._show(self._prefix() + printable(text))

    def _prefix(self) -> str:
        name = self._options.name
        return f"leanfeed watch ({printable(name)}): " if name else "leanfeed watch: "

    @contextlib.contextmanager
    def _guard(self, part: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if part not in self._failures:
                self._failures.add(part)
                self._say(f"{part} failed, and the job is unharmed: {error!r}")
