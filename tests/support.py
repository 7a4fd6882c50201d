"""Helpers that tests of several packages share."""

import os
import shutil
import subprocess
import sys
import textwrap

import pytest


def run_python(code, *arguments, env=None, timeout=240):
    """Run code in a fresh process, and return what it printed."""
    done = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(code), *map(str, arguments)],
        capture_output=True,
        text=True,
        timeout=timeout,
        env=os.environ | (env or {}),
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def start_python(code, *arguments, **options):
    command = [sys.executable, "-c", textwrap.dedent(code), *map(str, arguments)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    return subprocess.Popen(command, **pipes, **options)


def run_command(*arguments, **options):
    """Run the `leanfeed` command, and return the finished process."""
    command = [sys.executable, "-m", "leanfeed", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=240, **options)


def command_here(*arguments):
    """Run `leanfeed` in this process, which spares importing a framework again."""
    from leanfeed._cli import application

    application()([str(it) for it in arguments], standalone_mode=False)


def memory_added(code, *arguments, setup=""):
    """How far `code` raises a fresh process's high-water mark above where `setup` left it."""
    if sys.platform != "linux":
        pytest.skip("the high-water mark is read from /proc")
    script = [
        "import sys, numpy as np, leanfeed as lf",
        "def status(key):",
        "    with open('/proc/self/status') as file:",
        "        return int(file.read().split(key)[1].split()[0]) * 1024",
        textwrap.dedent(setup),
        "with open('/proc/self/clear_refs', 'w') as file: file.write('5')",
        "before = status('VmRSS:')",
        textwrap.dedent(code),
        "print(status('VmHWM:') - before)",
    ]
    return int(run_python("\n".join(script), *arguments).split()[-1])


def system_program(name):
    """The path of a system program. Without it a test skips, or fails where all are required."""
    path = shutil.which(name)
    if path is None:
        missing = pytest.fail if os.environ.get("LEANFEED_REQUIRE_PROGRAMS") else pytest.skip
        missing(f"{name} is not installed")
    return path


def open_in_browser(page, profile):
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-sync --dump-dom"
    flags += " --disable-background-networking --disable-component-update"
    flags += " --allow-file-access-from-files"
    if os.geteuid() == 0:
        flags += " --no-sandbox"
    command = [system_program("chromium"), *flags.split(), f"--user-data-dir={profile}"]
    return subprocess.run([*command, page.as_uri()], capture_output=True, text=True, timeout=120)
