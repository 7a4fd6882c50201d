"""Sizes, budgets, and measuring what a process and its machine have."""

from leanfeed._system.memory import (
    cores,
    few_collections,
    free_memory,
    memory_limit,
    peak_resident,
    resident,
    reuse_freed_pages,
    trim,
    wait_for_turns,
)
from leanfeed._system.room import Room
from leanfeed._system.sizes import MB, Size, format_size, parse_size, too_small

__all__ = [
    "MB",
    "Room",
    "Size",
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
