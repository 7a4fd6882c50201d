"""Where a leak lies: what the probe saw grow inside, against what was measured outside."""

from typing import Any, NamedTuple

from leanfeed._system import format_size
from leanfeed._watching.detectors.growth import Growth
from leanfeed._watching.findings import spell_call
from leanfeed._watching.job import Process

_EXPLAINS = 0.3  # of the growth; allocators round sizes up, and a census misses things
_TENSOR_TYPES = ("Tensor", "EagerTensor", "ArrayImpl")


class Cause(NamedTuple):
    """`where` is "feed", "python", "tensors", "native" or "unknown"."""

    where: str
    sentence: str
    next_step: str
    evidence: dict[str, Any]


def find_cause(process: Process, growth: Growth, trace: dict[str, Any] | None) -> Cause | None:
    """The cause, or None if memory didn't grow while the trace ran."""
    if _feeds_pile_up(process):
        return Cause(
            "feed",
            f"It lies in the feed: {process.feed['open']} passes are open, each with its buffers.",
            "Don't keep the iterators of passes that you have left.",
            {"open_passes": process.feed["open"]},
        )
    if trace is None:
        return Cause(
            "unknown",
            "Its cause has not been traced.",
            "Start the job with `leanfeed watch -- COMMAND`, and let it run for some seconds more.",
            {},
        )
    grown, traced = _growth_during(process, trace["readings"])
    if grown < 0.1 * growth.per_second * trace["seconds"] and not trace["holders"]:
        return None
    enough = _EXPLAINS * max(grown, 0.1 * growth.per_second * trace["seconds"])
    where, holder = _locate(trace, traced, enough)
    sentence, next_step = _WORDS[where]
    if where != "native":
        sentence += _spell_holder(holder) + _spell_origin(trace)
    if holder and holder["has_graph"]:
        next_step = "Keep `loss.item()` or `tensor.detach()`, and not the tensor with its graph."
    if process.feed:
        sentence += f" The feed's buffers stay within {format_size(process.feed['bytes'])}."
    evidence = {key: trace[key] for key in ("holders", "types", "lines")}
    return Cause(where, sentence, next_step, evidence | {"traced": traced, "grown": grown})


_WORDS = {
    "tensors": (
        "It lies in framework tensors.",
        "Keep numbers or summaries in place of the tensors, or clear what holds them.",
    ),
    "python": (
        "It lies in Python objects.",
        "Stop keeping these objects: keep a summary, clear what holds them, or write them to disk.",
    ),
    "native": (
        "It lies in native memory: Python's objects and tensors don't account for it.",
        "Find the library that allocates it, with `memray run --native`.",
    ),
}


def _feeds_pile_up(process: Process) -> bool:
    return bool(process.feed.get("open", 0) > 4)


def _growth_during(process: Process, readings: list[list[Any]]) -> tuple[int, int]:
    """Bytes gained in all, less the tracer's own, and bytes gained by Python's allocators.

    Floors are compared, so that what a single step needs for a moment doesn't count.
    """
    third = max(len(readings) // 3, 1)
    early = readings[1 : third + 1] or readings
    late = readings[-third:]

    def floors(part: list[list[Any]]) -> tuple[int, int]:
        held = process.held.lowest(part[0][0], part[-1][0]) - part[0][2]
        return held, min(traced for _, traced, _ in part)

    share = (late[0][0] - early[0][0]) / max(readings[-1][0] - readings[0][0], 1e-3)
    grown, traced = (b - a for a, b in zip(floors(early), floors(late), strict=True))
    return round(grown / max(share, 0.1)), round(traced / max(share, 0.1))


def _locate(trace: dict[str, Any], traced: int, enough: float) -> tuple[str, dict[str, Any] | None]:
    holders = trace["holders"]
    largest = holders[0] if holders else None
    with_graph = next((holder for holder in holders if holder["has_graph"]), None)
    if sum(holder["tensor_bytes"] for holder in holders) >= enough:
        return "tensors", max(holders, key=lambda holder: holder["tensor_bytes"])
    if max(traced, sum(holder["bytes"] for holder in holders)) >= enough:
        return ("tensors" if largest and largest["has_graph"] else "python"), largest
    if with_graph or any(entry["type"] in _TENSOR_TYPES for entry in trace["types"][:2]):
        return "tensors", with_graph
    return "native", None


def _spell_holder(holder: dict[str, Any] | None) -> str:
    if holder is None:
        return ""
    if holder["item"] == "graph node":
        return f" `{holder['name']}` drags along an autograd graph that keeps growing."
    graphs = ", each with its autograd graph" if holder["has_graph"] else ""
    return f" `{holder['name']}` keeps gaining {holder['item']} items{graphs}."


def _spell_origin(trace: dict[str, Any]) -> str:
    lines = trace["lines"]
    types = [] if trace["holders"] else [t for t in trace["types"] if t["count"] >= 100]
    kind = f" The commonest new type is {types[0]['type']}." if types else ""
    return kind + (f" Most is allocated at {spell_call(lines[0], '`')}." if lines else "")
