"""Packing again: reuse, overwrite, append and like."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from packed import Packed, pack, pack_text
from support import run_python

import leanfeed as lf


def written_at(store):
    return (store / "manifest.json").stat().st_mtime_ns


def test_the_same_files_and_options_reuse_the_store(tmp_path):
    source, store = tmp_path / "a.csv", tmp_path / "store"
    source.write_text("a,y\n1,2\n")
    with ThreadPoolExecutor(4) as pool:
        assert [*pool.map(lambda _: len(lf.pack(source, store, label="y")), range(4))] == [1] * 4
    first = written_at(store)
    lf.pack(str(source), store, label="y", memory=1, threads=1)
    assert written_at(store) == first
    with pytest.raises(lf.StoreError, match="overwrite=True"):
        lf.pack(source, store, label="a")
    source.write_text("a,y\n1,2\n3,4\n")
    with pytest.raises(lf.StoreError, match="overwrite=True"):
        lf.pack(source, store, label="y")
    assert len(lf.pack(source, store, label="y", overwrite=True)) == 2


def test_without_a_path_the_cache_holds_each_store_once(tmp_path, monkeypatch):
    monkeypatch.setenv("LEANFEED_CACHE", str(tmp_path / "cache"))
    (tmp_path / "a.csv").write_text("a\n1\n")
    for source in [tmp_path / "a.csv", {"n": [1, 2]}] * 2:
        data = lf.pack(source)
    assert data.read()["n"].tolist() == [1, 2]
    assert len(os.listdir(tmp_path / "cache" / "stores")) == 2


def test_overwrite_spares_other_folders(tmp_path):
    (tmp_path / "thesis.tex").touch()
    with pytest.raises(lf.StoreError, match="not a store"):
        lf.pack({"n": [1]}, tmp_path, overwrite=True)
    assert os.listdir(tmp_path) == ["thesis.tex"]


@pytest.mark.slow
def test_a_killed_pack_or_a_full_disk_leaves_the_old_store(tmp_path):
    store = tmp_path / "store"
    old = pack({"n": [1, 2]}, store).content
    killed = """if 1:
        import os, sys, leanfeed as lf
        rows = ({"n": n} if n < 200_000 else os._exit(9) for n in range(10**6))
        lf.pack(rows, sys.argv[1], overwrite=True, memory="20MB")
    """
    assert subprocess.run([sys.executable, "-c", killed, store]).returncode == 9
    full = """
        import resource, sys, numpy as np, leanfeed as lf
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
        try:
            lf.pack({"n": np.arange(10**6)}, sys.argv[1], overwrite=True)
        except lf.StoreError as error:
            print(error)
    """
    assert "Free some space" in run_python(full, store)
    assert Packed(store).content == old and Packed(store)["n"] == [1, 2]
    assert len([path for path in store.rglob("*") if path.is_file()]) == 2


@pytest.mark.slow
def test_append_adds_new_files_and_keeps_codes(tmp_path):
    days, store = tmp_path / "days", tmp_path / "store"
    days.mkdir()
    (days / "1.csv").write_text("n,city,y,id\n1,Rome,m,5\n-9,Oslo,z,6\n")
    pack(days, store, label="y", missing=-9, exclude="id", append=True)
    batches = iter(lf.open(store).batches(1, shuffle=False))
    next(batches)
    (days / "2.csv").write_text("y,city,n,id\na,Bern,3,7\nm,Rome,-9,8\n")
    for _ in range(2):
        packed = pack(days, store, append=True)
    assert packed["n"] == [1, None, 3, None] and packed.statistics["n"]["mean"] == 2
    assert packed.values("city") == ["Rome", "Oslo", "Bern"] and packed.values("y") == [*"mza"]
    assert [batch["y"].tolist() for batch in batches] == [[1]]
    assert len(lf.pack(days, store, label="y", missing=-9, exclude="id")) == 4
    (days / "1.csv").write_text("n,city,y\n")
    with pytest.raises(lf.InputError, match=r"1\.csv is in the store, but has changed"):
        pack(days, store, append=True)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a\n1\n", 'lacks column "y"'),
        ("a,b,y\n1,2,3\n", 'has column "b"'),
        ("a,y\n1,.5\n", "whole"),
    ],
)
def test_append_refuses_rows_that_do_not_fit(tmp_path, text, message):
    old = pack_text(tmp_path, "a,y\n1,2\n", label="y")
    with pytest.raises(lf.InputError, match=message):
        pack_text(tmp_path, text, "more.csv", append=True)
    assert Packed(old.path).content == old.content


def test_a_dataset_keeps_its_own_categories_after_an_append(tmp_path):
    (tmp_path / "1.csv").write_text("city,y\nRome,m\nOslo,z\nRome,m\n")
    (tmp_path / "2.csv").write_text("city,y\nBern,a\n")
    store = tmp_path / "store"
    lf.pack(tmp_path / "1.csv", store, label="y", types={"city": "category"})
    before, replaced = lf.open(store), lf.open(store)
    lf.pack(tmp_path / "2.csv", store, append=True)
    assert before.classes == ["m", "z"]
    assert before.to_pandas()["city"].tolist() == ["Rome", "Oslo", "Rome"]
    lf.pack(tmp_path / "2.csv", store, label="y", overwrite=True)
    with pytest.raises(lf.StoreError, match="was replaced"):
        list(replaced.classes)


def test_append_arrays(tmp_path):
    for n in (1, 2):
        source = {"x": np.full((n, 2), n, np.int16), "y": [n / 2] * n, "t": ["a"] * n}
        packed = pack(source, tmp_path / "store", append=True)
    assert packed.field("x").tolist() == [[1, 1], [2, 2], [2, 2]] and packed["y"] == [0.5, 1, 1]


@pytest.mark.parametrize("text", ["12,Oslo,1\n007,Bern,2\n", "n,zip,city\n1,12,Oslo\n2,007,Bern\n"])
def test_like_reuses_columns_and_codes_and_needs_no_label(tmp_path, text):
    (tmp_path / "train.csv").write_text("zip,y,city,n\n007,a,Rome,1\n12,b,Oslo,2\n")
    train = lf.pack(tmp_path / "train.csv", label="y")
    packed = pack_text(tmp_path, text, like=train.split(0.5, 0.5)[0])
    assert list(packed.fields) == ["x", "categories"]
    assert packed.field("categories").tolist() == [[2, 2], [1, 3]]
