"""The source keeps the shape that CONTRIBUTING.md describes."""

import ast
from collections import Counter
from pathlib import Path

import pytest

import leanfeed

MODULES = sorted(Path(leanfeed.__file__).parent.rglob("*.py"))


@pytest.mark.slow
def test_no_two_classes_share_a_name():
    statements = [it for path in MODULES for it in ast.parse(path.read_bytes()).body]
    names = Counter(it.name for it in statements if isinstance(it, ast.ClassDef))
    assert [name for name, count in names.items() if count > 1] == []


def test_no_package_is_a_flat_heap():
    sizes = Counter(path.parent for path in MODULES)
    assert [folder for folder, count in sizes.items() if count >= 30] == []
