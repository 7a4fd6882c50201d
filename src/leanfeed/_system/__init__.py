"""Sizes, budgets, and measuring what a process and its machine have."""

from leanfeed._system.machine import cores, free_memory, memory_limit
from leanfeed._system.memory import peak_resident, resident
from leanfeed._system.room import Foresight, Room
from leanfeed._system.sizes import (
    FORESIGHT_SECONDS,
    MB,
    Size,
    as_part_of,
    format_size,
    parse_size,
    too_small,
)
from leanfeed._system.tuning import few_collections, reuse_freed_pages, trim, wait_for_turns

__all__ = [
    "FORESIGHT_SECONDS",
    "MB",
    "Foresight",
    "Room",
    "Size",
    "as_part_of",
    "cores",
    "few_collections",
    "format_size",
    "free_memory",
    "memory_limit",
    "parse_size",
    "peak_resident",
    "resident",
    "reuse_freed_pages",
    "too_small",
    "trim",
    "wait_for_turns",
]
