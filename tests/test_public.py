"""What is public keeps working, and what was stored keeps opening."""

import inspect
import json
import sys
from pathlib import Path

import numpy as np
import pytest
from support import run_python

import leanfeed as lf

HERE = Path(__file__).parent
PLAIN = (type(None), bool, int, float, str, tuple)


def lines_of(name, thing):
    """A line for the name, and one for each argument: its place if it has one, and its default."""
    yield name
    if not callable(thing) or (inspect.isclass(thing) and issubclass(thing, BaseException)):
        return
    if name not in ("Dataset", "Feed"):  # users don't make these themselves
        for place, it in enumerate(inspect.signature(thing).parameters.values()):
            where = f"{place}: " if it.kind is it.POSITIONAL_OR_KEYWORD else ""
            default = f"={it.default!r}" if isinstance(it.default, PLAIN) else ""
            if it.name != "self" and not it.name.startswith("_"):
                yield f"{name}({where}{it.name}{default})"
    for owner in inspect.getmro(thing) if inspect.isclass(thing) else ():
        for member in vars(owner) if owner.__module__.startswith("leanfeed") else ():
            if not member.startswith(("_", "set_")) or member == "set_epoch":
                yield from lines_of(f"{name}.{member}", getattr(thing, member))


def public_lines():
    import typer

    from leanfeed import _cli, search

    lines = {line for name in lf.__all__ for line in lines_of(name, getattr(lf, name))}
    lines |= {line for n in search.__all__ for line in lines_of(f"search.{n}", getattr(search, n))}
    for name, command in typer.main.get_command(_cli.application()).commands.items():
        lines |= {
            f"$ {name} {flag}" for it in command.params for flag in it.opts + it.secondary_opts
        }
    return sorted(lines)


def test_public_names_and_arguments_are_as_listed():
    pytest.importorskip("sklearn")
    assert public_lines() == (HERE / "public_names.txt").read_text().splitlines()


@pytest.mark.slow
def test_importing_and_feeding_load_nothing_heavy():
    code = """
    import os, sys, threading
    before = dict(os.environ)
    import leanfeed as lf
    assert dict(os.environ) == before and threading.active_count() == 1
    list(lf.open(sys.argv[1]).batches(4, shuffle=True))
    print(*{"pyarrow", "pandas", "torch", "fsspec", "rich", "typer", "scipy"} & set(sys.modules))
    """
    assert run_python(code, HERE / "fixtures/store-1").split() == []


def test_a_store_and_a_state_of_version_1_open_with_the_same_rows_and_order():
    data = lf.open(HERE / "fixtures/store-1")
    rows, numbers = data.read(), np.arange(60)
    assert (rows["x"][:, 0] == (numbers / 7).astype(np.float32)).all()
    assert (rows["categories"][:, 0] == 1 + numbers % 3).all() and (rows["y"] == numbers).all()
    assert rows["note"].tolist() == ["é" * row for row in range(60)]
    assert (rows["ids_mask"].sum(axis=1) == numbers % 5).all()
    assert (rows["ids"] == numbers[:, None] * rows["ids_mask"]).all()

    saved = json.loads((HERE / "fixtures/feed-state-1.json").read_text())
    feed = data.split(0.8, 0.2, seed=3)[0].batches(8, shuffle=True, seed=5)
    feed.load_state_dict(saved["state"])
    assert [batch["y"].tolist() for _ in range(2) for batch in feed] == saved["batches"]


if __name__ == "__main__":  # prints the list, for when a name is added
    sys.stdout.write("\n".join(public_lines()) + "\n")
