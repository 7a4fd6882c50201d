"""What the types answer beyond the conformance suite: spellings, refusals and later releases."""

import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from packed import pack, pack_text
from support import run_python

import leanfeed as lf
from leanfeed._columns import ABSENT, type_of
from leanfeed._store import open_store
from leanfeed._store.manifest import sealed

pytestmark = pytest.mark.filterwarnings("ignore::leanfeed.DataWarning")

GERMAN = "price;sold\n1.250,5;ja\n2,25;nein\n"


def column_type(path, name):
    schema = open_store(path).schema
    return type_of(schema.column(name), schema)


def test_values_are_read_in_the_spelling_of_their_column(tmp_path):
    path = pack_text(tmp_path, GERMAN, booleans=("ja", "nein")).path
    assert column_type(path, "price").convert(["1.250", 1.125, "0,5"]).tolist() == [
        1250,
        1.125,
        0.5,
    ]
    assert column_type(path, "sold").convert(["Ja", False]).tolist() == [1, 0]
    with pytest.raises(lf.InputError, match='Row 1, column "price": expected a number, found "x"'):
        column_type(path, "price").convert([1, "x"], "price")


@pytest.mark.parametrize(("text", "price"), [("1.250", 1250), ("1.25", 1.25)])
def test_a_stores_spelling_settles_what_later_rows_leave_open(tmp_path, text, price):
    model = pack_text(tmp_path, GERMAN).path
    (tmp_path / "new.csv").write_text(f"price;sold\n{text};ja\n")
    assert pack(tmp_path / "new.csv", tmp_path / "new", like=model)["price"] == [price]


@pytest.mark.parametrize("options", [{}, {"hash": 100}])
def test_a_marker_that_was_packed_as_a_word_stays_one(tmp_path, options):
    data = lf.pack(pd.DataFrame({"land": ["NA", "DE", None]}), tmp_path / "store", **options)
    codes = column_type(tmp_path / "store", "land").convert(["NA", "DE", "null"])
    assert codes.tolist() == data.read()["categories"][:, 0].tolist()


def test_a_value_that_a_column_lacks_is_marked(tmp_path):
    path = pack_text(tmp_path, "a,b\nx,x\nx,x\ny,y\n", max_categories={"b": 1}).path
    assert column_type(path, "a").convert(["y", "z"]).tolist() == [2, ABSENT]
    cut = column_type(path, "b")
    assert cut.decode(cut.convert(["x", "y", None])).tolist() == ["x", "<other>", None]
    assert cut.lacks(["x", "y", None]).tolist() == [False, True, False]


@pytest.mark.parametrize(
    ("first", "second", "reason"),
    [
        ({"hash": 8}, {"hash": 9}, "8 buckets in one dataset, but hashed into 9"),
        ({}, {"hash": 9}, "not hashed in one dataset"),
        ({"max_categories": 1}, {"max_categories": 1}, "<other> would mean two things"),
        ({"max_categories": 1}, {}, "<other> would mean two things"),
        ({"tokenize": "words"}, {"tokenize": "words"}, "two vocabularies"),
    ],
)
def test_codes_that_cant_be_united_are_refused(tmp_path, first, second, reason):
    lf.pack(pd.DataFrame({"v": ["a", "a", "b"]}), tmp_path / "first", **first)
    lf.pack(pd.DataFrame({"v": ["b", "b", "a"]}), tmp_path / "second", **second)
    with pytest.raises(lf.InputError, match=reason):
        column_type(tmp_path / "first", "v").unite(column_type(tmp_path / "second", "v"), "v")


def test_ids_without_words_are_exported_as_lists(tmp_path):
    texts = pd.DataFrame({"v": ["a bc", "def"]})
    data = lf.pack(texts, tmp_path / "store", tokenize=lambda text: [*map(len, text.split())])
    assert pa.table(data)["v"].to_pylist() == [[1, 2], [3]]


@pytest.mark.parametrize("where", ["fields", "columns"])
def test_a_type_of_a_later_release_says_to_upgrade(tmp_path, where):
    manifest = pack({"v": np.zeros((3, 2))}, tmp_path / "store").manifest
    manifest[where]["v" if where == "fields" else 0]["kind"] = "hologram"
    del manifest["checksum"]
    (tmp_path / "store/manifest.json").write_bytes(sealed(json.dumps(manifest).encode()[:-1]))
    with pytest.raises(lf.StoreError, match=r'"hologram", which this leanfeed .*\nUpgrade'):
        lf.open(tmp_path / "store")


@pytest.mark.slow
def test_a_feed_imports_nothing_that_only_packing_needs(tmp_path):
    rows = {"x": np.zeros((2, 2)), "text": ["a b", "c"], "list": [[1], [2, 3]]}
    lf.pack(rows, tmp_path / "store")
    feed = "lf.open(sys.argv[1]).batches(2, shuffle=True)"
    script = f"import sys, leanfeed as lf; list({feed}); print(*sys.modules)"
    modules = run_python(script, tmp_path / "store").split()
    assert "leanfeed._columns.strings" in modules
    assert not {"leanfeed._columns.packing.conversion", "leanfeed._schema.spelling"} & {*modules}
