"""The ranks of a job, as the program that started them tells in the environment."""

import os
import re
from typing import NamedTuple


class Task(NamedTuple):
    """One of the processes that `srun` started."""

    rank: int
    world_size: int
    local_rank: int
    most_on_a_node: int
    first_node: str | None  # if there are several
    port: int


def ranks_in_job() -> int:
    """How many processes `torchrun`, `srun` or `mpirun` started together with this one."""
    if (size := _number("WORLD_SIZE")) is not None:
        return size
    task = slurm_task()
    return task.world_size if task else _number("OMPI_COMM_WORLD_SIZE") or 1


def ranks_here(world_size: int) -> int:
    """How many of a job's ranks share this machine; where nothing says, up to eight."""
    task = slurm_task()
    told = _number("LOCAL_WORLD_SIZE") or (task.most_on_a_node if task else 8)
    return min(told, world_size)


def slurm_task() -> Task | None:
    """None in a batch script itself and in an interactive shell, though they count tasks too."""
    rank = _number("SLURM_PROCID")
    size = _number("SLURM_STEP_NUM_TASKS")
    if size is None and (rank or "SLURM_STEP_ID" in os.environ):
        size = _number("SLURM_NTASKS")
    if rank is None or size is None or size < 2 or "SLURM_PTY_PORT" in os.environ:
        return None
    counts = os.environ.get("SLURM_STEP_TASKS_PER_NODE", "")  # as in 4(x2),3
    most = max(map(int, re.findall(r"(?:^|,)(\d+)", counts)), default=size)
    nodes = os.environ.get("SLURM_STEP_NODELIST") or os.environ.get("SLURM_JOB_NODELIST", "")
    first = re.sub(r"\[(\d+)[^]]*\]", r"\1", nodes).partition(",")[0]  # as in gpu[03-05,9],cpu1
    is_alone = first == nodes or _number("SLURM_STEP_NUM_NODES") == 1
    # Jobs and steps that share a node must differ. Ports from 32768 on are given out at random.
    port = 15000 + ((_number("SLURM_JOB_ID") or 0) * 97 + (_number("SLURM_STEP_ID") or 0)) % 17000
    return Task(rank, size, _number("SLURM_LOCALID") or 0, most, None if is_alone else first, port)


def _number(variable: str) -> int | None:
    text = os.environ.get(variable, "")
    return int(text) if text.isdecimal() else None
