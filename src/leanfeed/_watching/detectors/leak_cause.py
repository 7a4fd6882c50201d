"""Where a leak lies: what the probe saw grow inside, against what was measured outside."""

from typing import Any, NamedTuple

from leanfeed._system import format_size
from leanfeed._watching.detectors.growth import Growth
from leanfeed._watching.findings import spell_call
from leanfeed._watching.job import Job, Process

_EXPLAINS = 0.3  # of the growth; allocators round sizes up, and a census misses things
_LEAST_TO_TELL = 1_000_000
_LEAST_OBJECT = 32
_TENSOR_TYPES = ("Tensor", "EagerTensor", "ArrayImpl")
_Line = dict[str, Any]


class Cause(NamedTuple):
    """`where` is "feed", "python", "tensors", "native" or "unknown".

    `needs` is the allowance with which another trace could tell more.
    """

    where: str
    sentence: str
    next_step: str
    evidence: dict[str, Any]
    needs: float | None = None


def untraced(job: Job, process: Process) -> Cause:
    """What can be said before a trace."""
    if _feeds_pile_up(process):
        return Cause(
            "feed",
            f"It lies in the feed: {process.feed['open']} passes are open, each with its buffers.",
            "Don't keep the iterators of passes that you have left.",
            {"open_passes": process.feed["open"]},
        )
    if process.heard is not None and (job.is_over or process.is_leaving):
        next_step = "It ended too soon for that. Let it run for some seconds more."
    elif process.heard is not None:
        next_step = "Let it run: the cause follows here once it is found."
    elif job.offers_probes:
        next_step = (
            "Only Python that heeds PYTHONPATH can be traced: leave out -I, -E and -S. "
            "For another program, use its own memory profiler."
        )
    else:
        next_step = "--pid can't trace. Start the job with `leanfeed watch -- COMMAND`."
    return Cause("unknown", "Its cause has not been traced.", next_step, {})


def find_cause(job: Job, process: Process, growth: Growth, trace: dict[str, Any]) -> Cause | None:
    """The cause, or None if memory didn't grow while the trace ran."""
    if _feeds_pile_up(process):
        return untraced(job, process)
    grown, _, blocks = _growth_during(process, trace["readings"])
    # Where tracing ended early, what it saw stands for the whole.
    then, traced, _ = _growth_during(process, trace["readings"][: trace["traced_readings"]])
    scale = max(grown, 0) / max(then, traced, _LEAST_TO_TELL)
    if trace["traced_readings"] == len(trace["readings"]):
        scale = 1
    traced = max(round(traced * scale), blocks * _LEAST_OBJECT)
    if grown < 0.1 * growth.per_second * trace["seconds"] and not trace["holders"]:
        return None
    enough = _EXPLAINS * max(grown, 0.1 * growth.per_second * trace["seconds"])
    where, holder = _locate(trace, traced, enough)
    sentence, next_step = _WORDS[where]
    needs = trace["needs"] if where == "native" else None
    if needs is not None:
        sentence = "It lies in native memory, or in objects that no variable leads to."
    lines = trace["lines"]
    is_origin = bool(lines) and lines[0]["bytes"] * scale >= enough
    if where != "native":
        sentence += _spell_holder(holder) + _spell_origin(trace, holder, is_origin)
    if holder and not is_origin and not holder["has_graph"]:
        lines = _holding_first(lines, holder["lines"])
    if holder and holder["has_graph"]:
        next_step = "Keep `loss.item()` or `tensor.detach()`, and not the tensor with its graph."
    if process.feed:
        sentence += f" The feed's buffers stay within {format_size(process.feed['bytes'])}."
    evidence = {"holders": trace["holders"], "types": trace["types"], "lines": lines}
    return Cause(where, sentence, next_step, evidence | {"traced": traced, "grown": grown}, needs)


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


def _growth_during(process: Process, readings: list[list[Any]]) -> tuple[int, int, int]:
    """What was gained: bytes in all, less the tracer's own; traced bytes; and small objects.

    Floors are compared, so that what a single step needs for a moment doesn't count.
    """
    third = max(len(readings) // 3, 1)
    early = readings[1 : third + 1] or readings
    late = readings[-third:]
    if late[0] is early[0]:
        early = readings[:1]

    def floors(part: list[list[Any]]) -> tuple[int, int, int]:
        held = process.held.lowest(part[0][0], part[-1][0]) - part[0][2]
        return held, min(it[1] for it in part), min(it[3] for it in part)

    share = (late[0][0] - early[0][0]) / max(readings[-1][0] - readings[0][0], 1e-3)
    gains = zip(floors(early), floors(late), strict=True)
    grown, traced, blocks = (round((b - a) / max(share, 0.1)) for a, b in gains)
    return grown, traced, blocks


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
    where = " or ".join(spell_call(line, "`") for line in holder["lines"])
    end = f", at {where}." if where else "."
    if holder["item"] == "graph node":
        return f" `{holder['name']}` drags along an autograd graph that keeps growing{end}"
    graphs = ", each with its autograd graph" if holder["has_graph"] else ""
    return f" `{holder['name']}` keeps gaining {holder['item']} items{graphs}{end}"


def _spell_origin(trace: dict[str, Any], holder: dict[str, Any] | None, is_origin: bool) -> str:
    types = [] if trace["holders"] else [t for t in trace["types"] if t["count"] >= 100]
    kind = f" The commonest new type is {types[0]['type']}." if types else ""
    if not is_origin or (holder and _place(trace["lines"][0]) in map(_place, holder["lines"])):
        return kind
    return f"{kind} Most is allocated at {spell_call(trace['lines'][0], '`')}."


def _holding_first(traced: list[_Line], holding: list[_Line]) -> list[_Line]:
    known = {_place(line): line for line in traced}
    first = [known.pop(_place(line), line | {"bytes": 0, "blocks": 0}) for line in holding]
    return [*first, *known.values()]


def _place(line: _Line) -> tuple[str, int]:
    return line["file"], line["line"]
