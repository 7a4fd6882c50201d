import pytest

import leanfeed as lf
from leanfeed._system import machine as system
from leanfeed._system import memory_limit, parse_size


@pytest.mark.parametrize(
    ("text", "size"),
    [(5, 5), ("256MB", 256e6), ("256 MiB", 2**28), ("2g", 2**31), ("1.5kb", 1500), ("100", 100)],
)
def test_sizes_as_people_write_them(text, size):
    assert parse_size(text) == size


@pytest.mark.parametrize("text", ["", "MB", "-1MB", "12 apples", "101%", 0, True, float("inf")])
def test_what_is_not_a_size(text):
    with pytest.raises(lf.InputError, match="not a size"):
        parse_size(text)


def test_a_share_is_of_the_tightest_limit_among_the_groups(tmp_path, monkeypatch):
    groups = [tmp_path / name for name in ("own", "parent", "root")]
    for group, limit in zip(groups, ("max", "4000000", "9000000"), strict=True):
        group.mkdir()
        (group / "memory.max").write_text(f"{limit}\n")
    monkeypatch.setattr(system, "cgroup_folders", lambda *_: groups)
    assert (memory_limit(), parse_size("25%")) == (4_000_000, 1_000_000)
