"""Which GPUs a process may use, found without starting CUDA."""

import os
import re
import subprocess
from contextlib import suppress
from itertools import takewhile
from pathlib import Path

VISIBLE = "CUDA_VISIBLE_DEVICES"
# By themselves JAX and TensorFlow take most of a GPU at first use, and never give it back.
_AS_NEEDED = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", "TF_FORCE_GPU_ALLOW_GROWTH": "true"}


def visible_gpus() -> list[str]:
    """Their names, as `showing` takes them."""
    listed = os.environ.get("HIP_VISIBLE_DEVICES", os.environ.get(VISIBLE))
    if listed is not None:  # CUDA stops at the first entry that names no device
        names = map(str.strip, listed.split(","))
        return list(takewhile(re.compile(r"\d+|(GPU|MIG)-.+").fullmatch, names))
    if listed := os.environ.get("ROCR_VISIBLE_DEVICES"):  # HIP numbers these from 0 again
        return _numbered(len(listed.split(",")))
    # /dev may have nodes that a container or a job isn't allowed, and WSL has none.
    with suppress(OSError, subprocess.SubprocessError):
        told = subprocess.check_output(
            ["nvidia-smi", "-L"], stderr=subprocess.DEVNULL, text=True, timeout=20
        )
        parts = re.findall(r"UUID: (MIG-[^)]+)", told)
        return parts or _numbered(len(re.findall(r"^GPU \d", told, re.MULTILINE)))
    return _numbered(sum(1 for _ in Path("/dev").glob("nvidia[0-9]*")))


def showing(gpu: str) -> dict[str, str]:
    """The variables that show a new process this GPU alone."""
    has_hip = "HIP_VISIBLE_DEVICES" in os.environ
    return dict.fromkeys([VISIBLE, *["HIP_VISIBLE_DEVICES"] * has_hip], gpu)


def memory_as_needed() -> dict[str, str]:
    """The variables that leave a GPU's free memory to other processes, unless the user set them."""
    return {name: os.environ.get(name, value) for name, value in _AS_NEEDED.items()}


def _numbered(count: int) -> list[str]:
    return list(map(str, range(count)))
