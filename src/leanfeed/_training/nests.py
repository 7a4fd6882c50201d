"""Nests of dicts, lists and tuples."""

from collections.abc import Callable, Mapping
from typing import Any

Tree = Any
"""A leaf, or a dict, list or tuple of trees."""


def map_leaves(function: Callable[..., object], tree: Tree, kind: type = object) -> Tree:
    """The same nest, with `function` applied to each leaf of the type `kind`."""
    if isinstance(tree, Mapping):
        return {key: map_leaves(function, value, kind) for key, value in tree.items()}
    if isinstance(tree, list | tuple):
        items = [map_leaves(function, item, kind) for item in tree]
        return tuple(items) if isinstance(tree, tuple) else items
    return function(tree) if isinstance(tree, kind) else tree
