"""`with watch():`, inside a script or a notebook."""

import contextlib
import dataclasses
import json as _json
import os
import subprocess
import sys
import threading
from collections.abc import Callable
from typing import Any, Self

from leanfeed._errors import InputError, warn
from leanfeed._watching import probe as _own_probe
from leanfeed._watching.channel import probe_environment
from leanfeed._watching.findings import Finding
from leanfeed._watching.options import DEFAULT_STALL, File, check_options

# Under `leanfeed watch` the probe is already loaded, and steps must be counted in that copy.
_probe: Any = sys.modules.get("_leanfeed_probe", _own_probe)
_TIMEOUT = 30.0


class watch:
    """Find leaks, stalls and their like in a block of code, and in the processes that it starts.

    A watcher process of about 35 MB samples this one from outside, so it still reports when the
    job is killed or holds the GIL. Findings are printed to standard error when they are found.

    Args:
        report: Where to write a self-contained HTML page.
        json: Where to write the findings as JSON.
        stall: Seconds without progress that make a stall.
        on_finding: Called with each finding when it's found, on another thread.
        quiet: Print nothing.
        name: Tells this watcher's lines from those of others, such as `"worker 3"`.

    Attributes:
        findings: Dicts with `kind`, `summary`, `evidence`, `next_step` and `seconds`. The list is
            final, with the gravest first, once the block has ended.

    Example:
        >>> with lf.watch(report="run.html") as watching:
        ...     for batch in batches:
        ...         train(batch)
        ...         lf.watch.step()
        >>> [finding["kind"] for finding in watching.findings]
        ['leak']
    """

    __module__ = "leanfeed"

    def __init__(
        self,
        report: File = None,
        *,
        json: File = None,
        stall: float = DEFAULT_STALL,
        on_finding: Callable[[Finding], object] | None = None,
        quiet: bool = False,
        name: str | None = None,
    ) -> None:
        self.findings: list[Finding] = []
        self._options = check_options(report, json, stall, name)
        self._on_finding = on_finding
        self._quiet = quiet
        self._cleanup: contextlib.ExitStack | None = None
        self._owner = self._address = ""

    @staticmethod
    def step(phase: str = "training", epoch: int | None = None) -> None:
        """Mark one step of a loop. Feeds, `fit`, searches and Keras mark their own.

        It takes a fraction of a microsecond, and is harmless when nobody watches.
        """
        _probe.step(phase, epoch, sys._getframe(1))

    def __enter__(self) -> Self:
        if self._cleanup is not None:
            raise InputError("This watch is already running. Make another for an inner block.")
        self.findings = []
        self._address = ""
        self._owner = str(os.getpid())
        self._cleanup = contextlib.ExitStack()
        try:
            self._start(self._cleanup)
        except Exception as error:
            self._cleanup.close()
            warn(f"The watcher could not start, so this block runs unwatched: {error!r}")
        return self

    def __exit__(self, *exception: Any) -> None:
        cleanup = self._cleanup
        self._cleanup = None
        if cleanup is not None and self._owner == str(os.getpid()):  # not in a forked child
            cleanup.__exit__(*exception)

    def _start(self, cleanup: contextlib.ExitStack) -> None:
        # A notebook shows what goes to `sys.stderr`, which is not what the watcher inherits.
        printer = "watcher" if sys.stderr is sys.__stderr__ else "job"
        options = _json.dumps(dataclasses.asdict(self._options))
        command = [sys.executable, "-P", "-m", "leanfeed._watching.sidecar", self._owner]
        sidecar = subprocess.Popen(
            [*command, "nobody" if self._quiet else printer, options],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            env=_sidecar_environment(),
            start_new_session=True,  # Ctrl-C is for the job
        )
        ready = threading.Event()
        listener = threading.Thread(target=self._listen, args=(sidecar, ready), daemon=True)
        cleanup.callback(_end, sidecar, listener)
        listener.start()
        if not ready.wait(_TIMEOUT) or not self._address:
            raise ChildProcessError("its process gave no answer")
        probe = _probe.Probe(self._address)
        probe.start()
        cleanup.push(lambda kind, error, traceback: probe.stop(error))
        for name, value in probe_environment(self._address).items():
            cleanup.callback(_restore_variable, name, value, os.environ.get(name))
            os.environ[name] = value

    def _listen(self, sidecar: subprocess.Popen[bytes], ready: threading.Event) -> None:
        assert sidecar.stdout is not None
        with sidecar.stdout:
            for line in sidecar.stdout:
                with contextlib.suppress(ValueError):  # a start-up script may print, too
                    self._take(_json.loads(line))
                if self._address:
                    ready.set()
        ready.set()

    def _take(self, message: dict[str, Any]) -> None:
        self._address = message.get("address", self._address)
        self.findings[:] = message.get("findings", self.findings)
        if "text" in message:
            print(message["text"], file=sys.stderr, flush=True)
        if "finding" in message:
            self.findings.append(message["finding"])
            try:
                if self._on_finding:
                    self._on_finding(message["finding"])
            except Exception as error:
                print(f"leanfeed watch: on_finding raised {error!r}", file=sys.stderr)


def _sidecar_environment() -> dict[str, str]:
    """Without a probe of its own, and able to find leanfeed wherever this process did."""
    home = os.path.dirname(sys.modules["leanfeed"].__path__[0])
    path = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), home]))
    inherited = {name: value for name, value in os.environ.items() if name != _probe.ADDRESS}
    return inherited | {"PYTHONPATH": path, "OPENBLAS_NUM_THREADS": "1"}


def _end(sidecar: subprocess.Popen[bytes], listener: threading.Thread) -> None:
    sidecar.terminate()
    if listener.is_alive():
        listener.join(_TIMEOUT)
    sidecar.kill()
    sidecar.wait()


def _restore_variable(name: str, ours: str, earlier: str | None) -> None:
    if os.environ.get(name) == ours:
        del os.environ[name]
        os.environ.update({} if earlier is None else {name: earlier})
