"""What the job's variables hold. Every walk here is bounded, and calls none of the user's code."""

from __future__ import annotations

import gc
import sys
import types
import zlib
from collections import Counter, deque
from itertools import chain, islice, starmap
from typing import TYPE_CHECKING, Any, NamedTuple

from . import frames

if TYPE_CHECKING:
    from collections.abc import Iterator

LARGEST_GRAPH = 50_000
_CONTAINERS = (list, dict, deque, set, tuple)
_OPAQUE = (types.ModuleType, types.FunctionType, types.GeneratorType, str, bytes, int, float)
_TENSORS = ("Tensor", "EagerTensor", "ArrayImpl")
_MOST_OBJECTS = 20_000
_WORTH_SHARING = 24_000_000


class Weight(NamedTuple):
    """An estimate of what an object holds. `length` is items, or nodes of an autograd graph."""

    length: int = 0
    bytes: int = 0
    tensor_bytes: int = 0
    has_graph: bool = False
    item: str = ""


def census(stacks: frames.Stacks) -> dict[str, Weight]:
    """The containers, arrays and tensors that the user's code can reach, by name."""
    weights = {name: weigh(value) for name, value in _reachable(stacks, libraries=False)}
    return {name: weight for name, weight in weights.items() if weight.length}


def count_types() -> Counter[str]:
    """How many objects of each type the collector tracks."""
    # All in one native call: were another thread to run while this one holds every object, a
    # tuple that it is still building would fail to resize.
    kinds = list(map(type, chain.from_iterable(starmap(gc.get_objects, [()]))))
    counts: Counter[str] = Counter()
    for kind, count in Counter(kinds).items():
        counts[kind.__name__] += count
    return counts


def holdings(stacks: frames.Stacks) -> list[dict[str, object]]:
    """The largest arrays and lists, each with a fingerprint that an equal copy shares."""
    found = []
    for name, value in _reachable(stacks, libraries=True):
        if _is(value, "ndarray") or (_base(value) and _base(value).__len__(value) > 1000):
            size = weigh(value).bytes
            fingerprint = size >= _WORTH_SHARING and _fingerprint(value)
            if fingerprint:
                found.append((size, name, type(value).__name__, fingerprint))
    keys = ("bytes", "name", "type", "fingerprint")
    return [dict(zip(keys, entry)) for entry in sorted(found, reverse=True)[:8]]  # noqa: B905


def weigh(value: Any, depth: int = 0) -> Weight:
    """Estimate from a container's last few items."""
    try:
        if _is(value, *_TENSORS):
            return _weigh_tensor(value, count_nodes=depth == 0)
        if _is(value, "ndarray"):
            size = 0 if _is(value, "memmap") else value.nbytes
            return Weight(value.size, size, item=str(value.dtype))
        base = _base(value)
        if base is None:
            attributes = _attributes(value) if 0 < depth < 3 else None
            plain = type(value) in (str, bytes, bytearray, int, float)
            size = sys.getsizeof(value) if plain else 48
            return weigh(attributes, depth) if attributes else Weight(0, size)
        return _weigh_container(value, base, depth)
    except Exception:
        return Weight()


def _weigh_container(value: Any, base: Any, depth: int) -> Weight:
    length = base.__len__(value)
    items = _last_items(value, base, 8) if depth < 3 else []
    weights = [weigh(item, depth + 1) for item in items]
    scale = length / max(len(items), 1)
    return Weight(
        length,
        base.__sizeof__(value) + int(scale * sum(weight.bytes for weight in weights)),
        int(scale * sum(weight.tensor_bytes for weight in weights)),
        any(weight.has_graph for weight in weights),
        type(items[0]).__name__ if items else "",
    )


def _weigh_tensor(tensor: Any, count_nodes: bool) -> Weight:
    size = tensor.dtype.size if _is(tensor, "EagerTensor") else tensor.dtype.itemsize
    for extent in tensor.shape:
        size *= extent
    graph = getattr(tensor, "grad_fn", None)
    if graph is None:
        return Weight(size, 0, size, item="byte")
    seen = {graph}
    waiting = [graph]
    while count_nodes and waiting and len(seen) < LARGEST_GRAPH:
        inputs = {node for node, _ in waiting.pop().next_functions if node is not None} - seen
        seen.update(inputs)
        waiting.extend(inputs)
    return Weight(len(seen), 0, size, True, "graph node")


def _reachable(stacks: frames.Stacks, libraries: bool) -> Iterator[tuple[str, Any]]:
    """Objects by the shortest path to each, from variables and from the user's modules."""
    waiting = deque((name, value, 0) for name, value in _roots(stacks, libraries))
    seen = set()
    while waiting:
        name, value, depth = waiting.popleft()
        if id(value) in seen or issubclass(type(value), _OPAQUE):
            continue
        seen.add(id(value))
        yield name[:200], value
        if depth < 4 and len(seen) + len(waiting) < _MOST_OBJECTS:
            waiting.extend((name + path, part, depth + 1) for path, part in _parts(value))


def _roots(stacks: frames.Stacks, libraries: bool) -> Iterator[tuple[str, Any]]:
    for frame in (frame for stack in stacks.values() for frame in reversed(stack)):
        if frames.is_users(frame.f_code.co_filename):
            yield from _public({**frame.f_globals, **frames.variables(frame)})
        elif libraries and frame.f_code.co_name != "<module>":
            yield from _public(frames.variables(frame))
    for name, module in list(sys.modules.items()):
        names = _attributes(module)
        if name == "__main__" or frames.is_users(str(names.get("__file__") or "<frozen >")):
            prefix = "" if name in ("__main__", "__mp_main__") else f"{name}."
            yield from ((prefix + key, value) for key, value in _public(names))


def _parts(value: Any) -> list[tuple[str, Any]]:
    base = _base(value)
    if base is None:
        library_class = issubclass(type(value), type) and value.__module__ != "__main__"
        return [] if library_class else [(f".{k}", v) for k, v in _public(_attributes(value))[:200]]
    if base is set or base.__len__(value) > 32:
        return []
    pairs = list(dict.items(value)) if base is dict else enumerate(list(base.__iter__(value)))
    return [(f"[{key!r}]", part) for key, part in pairs if type(key) in (str, int)]


def _public(names: dict[str, Any]) -> list[tuple[str, Any]]:
    return [(k, v) for k, v in names.items() if type(k) is str and not k.startswith("__")]


def _attributes(value: Any) -> dict[str, Any]:
    try:
        return dict(object.__getattribute__(value, "__dict__"))
    except Exception:
        return {}


def _base(value: Any) -> Any:
    return next((base for base in _CONTAINERS if issubclass(type(value), base)), None)


def _is(value: Any, *names: str) -> bool:
    return any(kind.__name__ in names for kind in type(value).__mro__)


def _last_items(value: Any, base: Any, count: int) -> list[Any]:
    if base in (set, tuple):
        return list(islice(base.__iter__(value), count))
    return list(islice(reversed(dict.values(value)) if base is dict else reversed(value), count))


def _fingerprint(value: Any) -> str | None:
    if _base(value):
        items = _last_items(value, _base(value), 16)
        plain = [i if type(i) in (str, bytes, int, float) else weigh(i, 1) for i in items]
        return f"{len(value)}:{zlib.crc32(repr(plain).encode())}"
    owner = value
    while _is(owner, "ndarray") and owner.base is not None:
        owner = owner.base
    if type(owner) is not bytes and not _is(owner, "ndarray"):
        return None  # it lies in a mapping, which may well be shared
    sample = value.flat[:: value.size // 64 + 1]
    content = repr(sample.tolist())[:10_000].encode() if value.dtype != object else b""
    return f"{value.shape}:{zlib.crc32(content)}" if content and any(sample.tobytes()) else None
