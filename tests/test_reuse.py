"""What a release packed is reused by the same call, and what it scored is resumed."""

import importlib.util
import json
import shutil
import sys
from pathlib import Path

import pytest
from xxhash import xxh3_128_hexdigest

import leanfeed as lf

FIXTURES = Path(__file__).parent / "fixtures/reused-1"
same_bytecode = pytest.mark.skipif(sys.version_info[:2] != (3, 11), reason="written by 3.11")
STORES = ["words", pytest.param("function", marks=same_bytecode), "pretrained", "like", "reading"]


@pytest.fixture
def calls(tmp_path, monkeypatch):
    """The calls that wrote the fixtures, in a copy of their folder."""
    monkeypatch.chdir(shutil.copytree(FIXTURES, tmp_path / "copy"))
    spec = importlib.util.spec_from_file_location("calls", tmp_path / "copy/calls.py")
    module = importlib.util.module_from_spec(spec)
    monkeypatch.setitem(sys.modules, "calls", module)
    spec.loader.exec_module(module)
    return module


@pytest.mark.parametrize("version", [1, 3])
@pytest.mark.parametrize("name", STORES)
def test_a_store_is_reused_at_its_path_and_in_the_cache(
    calls, name, version, tmp_path, monkeypatch
):
    shutil.rmtree(name)
    shutil.copytree(FIXTURES.with_name(f"reused-{version}") / name, name)
    source = json.loads(Path(name, "manifest.json").read_text())["notes"]["source"]
    # A file is known by its path and its time, which a checkout doesn't keep.
    monkeypatch.setattr("leanfeed._packing.history.stamps_of", lambda _: source["files"])
    options = calls.packs()[name]
    assert len(lf.pack("rows.csv", name, **options)) == 3
    with pytest.raises(lf.StoreError, match="other options"):
        lf.pack("rows.csv", name, **options, dtype="float64")

    monkeypatch.setenv("LEANFEED_CACHE", str(tmp_path / "cache"))
    cached = xxh3_128_hexdigest(f"{source['files']}\0{source['options']}".encode()) + ".lf"
    shutil.copytree(name, tmp_path / "cache/stores" / cached)
    assert cached in repr(lf.pack("rows.csv", **options))
    if name == "function":
        words = lf.open(name).vocabulary("review")
        assert words.encode("the dog!") == words.encode(["dog"])


@same_bytecode
@pytest.mark.parametrize("rows", ["arrays", "store", "split"])
@pytest.mark.parametrize("kind", ["grid", "hyperband"])
def test_scores_are_resumed(calls, kind, rows):
    pytest.importorskip("sklearn")
    folder = Path(f"scores/{kind}-{rows}")
    (saved,) = (file.read_text() for file in folder.iterdir())
    assert calls.search(kind, rows, folder).best_params_ == {"factor": 2}
    assert [file.read_text() for file in folder.iterdir()] == [saved]
