"""Nests of dicts, lists and tuples."""

from collections.abc import Callable, Mapping
from typing import Any


def map_leaves(function: Callable[[Any], Any], tree: Any, kind: type = object) -> Any:
    """The same nest, with `function` applied to each leaf of the type `kind`."""
    if isinstance(tree, Mapping):
        return {key: map_leaves(function, value, kind) for key, value in tree.items()}
    if isinstance(tree, list | tuple):
        items = [map_leaves(function, item, kind) for item in tree]
        return tuple(items) if isinstance(tree, tuple) else items
    return function(tree) if isinstance(tree, kind) else tree
