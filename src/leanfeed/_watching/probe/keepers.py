"""The lines of the user's code that add to a container. No tracer sees what tensors allocate."""

from __future__ import annotations

import linecache
import re
import sys
from typing import Any

from . import frames

_MOST_FILES = 200
_MOST_LINES = 3
_ADDING = r"""
    (?<!\w) NAME (\[.*\])* (\.setdefault\(.*\))? (
        \.(append|appendleft|extend|add|update|insert|setdefault|put)\( | \s*[+|]=
    )
    | (?<!\w) NAME \[.*\] \s*=(?!=)
    | (?<!\w) NAME \s*=(?!=) .* (?<!\w) NAME (?!\w)
"""


def lines_adding_to(
    holder: str, stacks: frames.Stacks, traced: list[dict[str, Any]]
) -> list[dict[str, object]]:
    """`holder` is a path such as `run.history['loss']`. Lines seen to run are preferred."""
    name = re.sub(r"\[[^]]*\]", "", holder).rpartition(".")[2]
    adding = re.compile(_ADDING.replace("NAME", re.escape(name)), re.VERBOSE)
    found = [
        (file, number, text)
        for file in _users_files(stacks)
        for number, text in enumerate(linecache.getlines(file), 1)
        if name in text and adding.search(text.partition("#")[0])
    ]
    keys = re.findall(r"\['([^']+)'\]", holder)
    found = [it for it in found if all(key in it[2] for key in keys)] or found
    seen = {(line["file"], line["line"]) for line in traced}
    seen |= {(f.f_code.co_filename, f.f_lineno) for stack in stacks.values() for f in stack}
    found = [it for it in found if it[:2] in seen] or found
    return [frames.call(*it[:2]) for it in found] if len(found) <= _MOST_LINES else []


def _users_files(stacks: frames.Stacks) -> list[str]:
    running = [frame.f_code.co_filename for stack in stacks.values() for frame in stack]
    modules = [it for it in list(sys.modules.values()) if type(it) is type(sys)]
    imported = [str(vars(module).get("__file__") or "<frozen >") for module in modules]
    files = dict.fromkeys([*running, *(it for it in imported if it.endswith(".py"))])
    return list(filter(frames.is_users, files))[:_MOST_FILES]
