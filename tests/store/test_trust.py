"""A store is whole or absent, and damage is found."""

import json
import os
import random
import subprocess
import sys
from pathlib import Path

import fuzzing
import numpy as np
import pytest
from support import run_command, run_python

import leanfeed as lf
from leanfeed._store import open_store


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "points"), [("kill", 100), ("full disk", 25), ("size limit", 10)]
)
@pytest.mark.parametrize("mode", ["create", "overwrite", "append"])
def test_a_stopped_pack_leaves_the_old_or_the_new_and_a_rerun_clears_up(
    tmp_path, mode, fault, points
):
    script = Path(__file__).with_name("interrupting.py").read_text()
    assert int(run_python(script, tmp_path, mode, fault, points)) == points


@pytest.mark.slow
def test_processes_that_pack_at_once_all_get_the_one_store(tmp_path):
    (tmp_path / "a.csv").write_text("n,m\n" + "".join(f"{row},1\n" for row in range(200_000)))
    code = (
        "import os, leanfeed as lf\n"
        "data = lf.pack('a.csv', 'store')\n"
        "print(data.read()['x'].sum(dtype=int), os.stat('store/manifest.json').st_ino)"
    )
    command = [sys.executable, "-c", code]
    packs = [subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE) for _ in range(3)]
    (answer,) = {process.communicate(timeout=100)[0] for process in packs}
    assert int(answer.split()[0]) == sum(range(200_001))
    assert sorted(os.listdir(tmp_path)) == ["a.csv", "store"]


@pytest.fixture(params=fuzzing.COMPRESSIONS)
def store(tmp_path, request):
    return fuzzing.mixed_store(tmp_path, request.param)


@pytest.mark.slow
def test_any_flipped_byte_or_cut_is_found_and_named(store):
    chance = random.Random(0)
    for path in [store / "manifest.json", *store.glob("parts/*")]:
        whole = path.read_bytes()
        for at in {0, len(whole) - 1, *(chance.randrange(len(whole)) for _ in range(12))}:
            flipped = whole[:at] + bytes([whole[at] ^ 1 << chance.randrange(8)]) + whole[at + 1 :]
            for damaged in (flipped, whole[:at]):
                path.write_bytes(damaged)
                try:
                    (error,) = open_store(store, check_sizes=False).damage()
                except lf.StoreError as refused:
                    error = refused
                assert path.name in str(error) or "format version" in str(error)
        path.write_bytes(whole)
    assert run_command("verify", store).returncode == 0


@pytest.mark.parametrize("damage", [Path.unlink, lambda path: os.truncate(path, 30)])
def test_a_missing_or_cut_part_is_an_error_on_opening(store, damage):
    part = max(store.glob("parts/*"), key=os.path.getsize)
    damage(part)
    with pytest.raises(lf.StoreError, match=part.name):
        lf.open(store)


def test_a_feed_checks_plain_files_too(tmp_path):
    data = lf.pack({"x": np.zeros((5000, 100), np.float32)}, tmp_path / "store", compression="none")
    assert len(list(data.batches(100, shuffle=True))) == 50
    with next(tmp_path.glob("store/parts/*")).open("r+b") as part:
        part.seek(1_500_000), part.write(b"\x01")
    with pytest.raises(lf.StoreError, match="damaged between bytes 1,442,048 and 1,507,584"):
        for batch in data.batches(100, shuffle=False, memory="6MB"):
            assert not batch["x"].any()


def test_a_newer_format_is_refused_by_name(store):
    manifest = store / "manifest.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"version": 99}))
    with pytest.raises(lf.StoreError, match=r"format version 99.*\n.*Upgrade"):
        lf.open(store)


@pytest.mark.parametrize("name", ["notes.txt", "manifest.json", "parts/mine.npy"])
def test_overwrite_never_touches_a_folder_that_is_not_a_store(tmp_path, name):
    mine = tmp_path / "folder" / name
    mine.parent.mkdir(parents=True), mine.write_text("{}")
    for path in (tmp_path / "folder", mine):
        with pytest.raises(lf.StoreError, match="not a store"):
            lf.pack({"y": np.arange(3)}, path, overwrite=True)
    assert [path for path in tmp_path.rglob("*") if path.is_file()] == [mine]


@pytest.mark.slow
@pytest.mark.parametrize("target", fuzzing.TARGETS, ids=lambda target: target.__name__)
def test_a_short_fuzz_gives_only_clean_errors(target, tmp_path):
    accepted = [fuzzing.attempt(target, seed, tmp_path) for seed in range(150)]
    assert any(accepted) and not all(accepted)
