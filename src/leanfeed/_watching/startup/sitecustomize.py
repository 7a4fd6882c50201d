"""Starts the probe in every Python process of a watched job, then steps out of the way."""

import contextlib
import importlib.machinery
import importlib.util
import os
import sys

_HERE = os.path.dirname(os.path.abspath(__file__))


def _start_probe() -> None:
    # Loaded by its path, since the job's environment may not have leanfeed.
    path = os.path.join(os.path.dirname(_HERE), "probe", "__init__.py")
    spec = importlib.util.spec_from_file_location("_leanfeed_probe", path)
    if spec and spec.loader:
        probe = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(probe)
        probe.Probe(os.environ[probe.ADDRESS]).start()


def _run_the_hidden_sitecustomize() -> None:
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != _HERE]
    if importlib.machinery.PathFinder.find_spec("sitecustomize"):
        del sys.modules["sitecustomize"]
        importlib.import_module("sitecustomize")


if __name__ == "sitecustomize":
    with contextlib.suppress(Exception):
        _start_probe()
    _run_the_hidden_sitecustomize()
