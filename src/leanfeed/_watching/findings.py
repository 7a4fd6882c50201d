"""Findings, which are plain data, and the words for them."""

import os
from collections.abc import Callable, Hashable
from typing import Any

from leanfeed._errors import printable
from leanfeed._watching.probe.frames import is_users

Finding = dict[str, Any]

# The gravest first: the first finding is the verdict.
KINDS = ("killed", "endless", "stall", "leak", "duplicate", "spike", "input-bound")
_MOST_OF_A_KIND = 8
_STACKS_SHOWN = 16
_FRAMES_SHOWN = 6


def finding(kind: str, summary: str, next_step: str, **evidence: object) -> Finding:
    """A finding, as it stands in the JSON."""
    return {"kind": kind, "summary": summary, "next_step": next_step, "evidence": evidence}


class Diagnosis:
    """The findings so far. Each has a key, under which its detector updates or withdraws it."""

    def __init__(self, announce: Callable[[Finding], None], say: Callable[[str], None]) -> None:
        self._announce = announce
        self._say = say
        self._by_key: dict[tuple[str, Hashable], Finding] = {}
        self.changed = False

    def put(self, key: Hashable, found: Finding, now: float) -> None:
        """Add a finding and announce it, or bring an earlier one up to date."""
        known = self.get(found["kind"], key)
        if known is not None:
            known.update(found)
        elif sum(kind == found["kind"] for kind, _ in self._by_key) < _MOST_OF_A_KIND:
            found["seconds"] = round(now, 1)
            self._by_key[found["kind"], key] = found
            self.changed = True
            self._announce(found)

    def revise(self, key: Hashable, found: Finding, news: str) -> None:
        """Bring an announced finding up to date, and say what is new in it."""
        if known := self.get(found["kind"], key):
            known.update(found)
            self.changed = True
            self._say(f"{news} Next: {found['next_step']}")

    def get(self, kind: str, key: Hashable) -> Finding | None:
        return self._by_key.get((kind, key))

    def withdraw(self, kind: str, key: Hashable, reason: str) -> None:
        """Take back a finding that later readings have proved wrong."""
        if self._by_key.pop((kind, key), None):
            self.changed = True
            self._say(f"withdrawn: {reason}")

    def all(self) -> list[Finding]:
        return sorted(self._by_key.values(), key=lambda found: KINDS.index(found["kind"]))


def describe(found: Finding) -> str:
    """A finding as lines of text that are safe to print on a terminal."""
    lines = [f"{found['kind']}: {found['summary']}"]
    stacks = found["evidence"].get("stacks", ())
    for stack in stacks[:_STACKS_SHOWN]:
        lines.append(f"  process {stack['pid']}, thread {stack['thread']}:")
        calls = [c for c in stack["frames"] if not c["function"].startswith("_bootstrap")]
        own = [call for call in calls[:-_FRAMES_SHOWN] if is_users(call["file"])][-2:]
        lines += [f"    {spell_call(call)}" for call in own + calls[-_FRAMES_SHOWN:]]
    if len(stacks) > _STACKS_SHOWN:
        lines.append(f"  The report and the JSON have {len(stacks) - _STACKS_SHOWN} more stacks.")
    lines.append(f"  Next: {found['next_step']}")
    return "\n".join(map(printable, lines))


def spell_call(call: dict[str, Any], quote: str = "") -> str:
    """A line of a stack: `train.py:12 in main: step(batch)`."""
    function = f" in {call['function']}" if call["function"] else ""
    source = f": {quote}{call['source']}{quote}" if call["source"] else ""
    return f"{os.path.basename(call['file'])}:{call['line']}{function}{source}"


def spell_seconds(seconds: float) -> str:
    """A length of time, in the unit that a person would choose."""
    for unit, length in (("days", 86400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:,.0f} {unit}"
    return f"{seconds:.0f} s" if seconds >= 2 else f"{seconds:.1f} s"


def spell_shapes(shapes: dict[str, list[int]]) -> str:
    """A batch's shapes: `x (32, 900), y (32,)`."""
    return ", ".join(f"{name} {tuple(shape)}" for name, shape in list(shapes.items())[:6])
