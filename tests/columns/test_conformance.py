"""Every registered type goes through pack, append, feed, concat, describe, export and the budget.

A new type needs an example here, and nothing else.
"""

import io
import json
from collections import deque
from dataclasses import dataclass, field
from datetime import datetime

import language
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import scipy.sparse
import soundfile
from PIL import Image
from support import memory_added

import leanfeed as lf
from leanfeed._columns import field_type, from_settings, type_of
from leanfeed._columns.registry import TYPES, named
from leanfeed._files import folder_at
from leanfeed._store import RowWriter, open_store

pytestmark = pytest.mark.filterwarnings("ignore::leanfeed.DataWarning")


@dataclass
class Example:
    """The values of the column "v" in two sources, and what a table should show of both."""

    first: list
    second: list
    options: dict = field(default_factory=dict)
    exported: list | None = None  # unless they are the values themselves
    fed: tuple = ()  # the field's name, and its dtype and a row's shape in a batch
    values: int | None = None  # that are present, unless each row has one
    missing: int = 1
    stored_as: str | None = None  # unless it is stored as the type that packed it
    is_single: bool = True  # whether a user can type one of its values

    def source(self, values):
        return pd.DataFrame({"v": pd.Series(values, dtype=object)})

    @property
    def rows(self):
        return self.first + self.second if self.exported is None else self.exported


class MatrixExample(Example):
    def source(self, values):
        return {"v": scipy.sparse.csr_array(np.array(values))}


class ChatExample(Example):
    def source(self, values):
        self.options = {"tokenize": language.tokenizer(), "chat": "v"}
        roles = ["user", "assistant"]
        return [{"v": [{"role": role, "content": text} for role in roles]} for text in values]


def picture(shade, mode="RGB"):
    file = io.BytesIO()
    Image.new(mode, (48, 32), shade).save(file, "PNG")
    return file.getvalue()


def sound(frames):
    file = io.BytesIO()
    soundfile.write(file, np.linspace(0, 0.5, frames), 8000, format="WAV")
    return file.getvalue()


EXAMPLES = {
    "number": Example([1.5, None], [-2.0], fed=("x", "float32", (1,))),
    "integer": Example([2**60 + 1, 2], [None], {"types": {"v": "int64"}}, fed=("v", "int64", ())),
    "boolean": Example([True, None], [False], fed=("x", "float32", (1,))),
    "category": Example(["b", None, "a"], ["c", "b"], fed=("categories", "int32", (1,))),
    "cut": Example(
        ["a", "a", "b", None],
        ["c", "a", "a"],
        {"max_categories": {"v": 1}},
        exported=["a", "a", "<other>", None, "<other>", "a", "a"],
        fed=("categories", "int32", (1,)),
    ),
    "hashed": Example(
        ["w1", None],
        [3, "w1"],
        {"hash": {"v": 7}},
        exported=["#5", None, "#2", "#5"],
        fed=("categories", "int32", (1,)),
    ),
    "class": Example(["no", "yes", None], ["maybe", "no"], {"label": "v"}, fed=("y", "int64", ())),
    "categories": Example(
        [["b", "a"], [], ["a", None]],
        [["c"], ["b", "c", "a"]],
        fed=("v", "int32", (3,)),
        values=7,
        is_single=False,
    ),
    "cut categories": Example(
        [["a", "b"], ["a"]],
        [["c", "a"], ["a"]],
        {"max_categories": {"v": 1}},
        exported=[["a", "<other>"], ["a"], ["<other>", "a"], ["a"]],
        fed=("v", "int32", (2,)),
        values=6,
        missing=0,
        is_single=False,
    ),
    "hashed categories": Example(
        [["w1", None]],
        [["3", "w1"], []],
        {"hash": {"v": 7}},
        exported=[["#5", None], ["#2", "#5"], []],
        fed=("v", "int32", (2,)),
        values=3,
        is_single=False,
    ),
    "classes": Example(
        [["O", "O", "PER"], ["O", None]],
        [["LOC", "O", "O"]],
        {"label": "v"},
        fed=("y", "int64", (3,)),
        values=7,
        is_single=False,
    ),
    "multi_hot": Example(
        [["drama", "war"], []],
        [["comedy", "war"], ["drama"]],
        {"label": "v"},
        fed=("y", "float32", (3,)),
        values=5,
        missing=0,
        is_single=False,
    ),
    "tags": Example(
        ["M", "B"],
        ["B"],
        {"label": "v", "positive": ["M"]},
        exported=[1, 0, 0],
        fed=("y", "int64", ()),
        missing=0,
        stored_as="integer",
        is_single=False,
    ),
    "time": Example(
        [datetime(2024, 2, 29, 12), None], [datetime(1969, 1, 1)], fed=("v", "datetime64[us]", ())
    ),
    "text": Example(["naïve 🙂", None], ["b"], {"types": {"v": "text"}}, fed=("v", "object", ())),
    "bytes": Example([b"\xff\0", None], [b"b"], fed=("v", "object", ())),
    "json": Example(
        [["a", 1], None],
        [["b", 2]],
        exported=['["a", 1]', None, '["b", 2]'],
        fed=("v", "object", ()),
        is_single=False,
    ),
    "array": Example(
        [[1.0, 2.0], [3.0, 4.0]],
        [[5.0, 6.0]],
        fed=("v", "float64", (2,)),
        values=6,
        missing=0,
        is_single=False,
    ),
    "ragged": Example(
        [[1], [2, 3], []], [[4, 5, 6], [7]], fed=("v", "int64", (3,)), missing=0, is_single=False
    ),
    "nested": Example(
        [[[1], [None, 2]], [[3], [], [4]]],
        [[[4, 5, 6]], []],
        {"types": {"v": "nested"}},
        fed=("v", "int64", (3, 3)),
        missing=0,
        is_single=False,
    ),
    "bfloat16": Example(
        [[1.5, -(2.0**100)], [3.0, 0.0]],
        [[5.0, 6.0]],
        {"types": {"v": "bfloat16"}},
        fed=("v", "float32", (2,)),
        values=6,
        missing=0,
        is_single=False,
    ),
    "sparse": MatrixExample(
        [[0.0, 2.0, 0.0], [0.0, 0.0, 0.0]],
        [[5.0, 0.0, 6.0]],
        fed=("v", "float64", (3,)),
        values=9,
        missing=0,
        is_single=False,
    ),
    "tokens": Example(
        ["a dog", "a cat runs"],
        ["cat runs", "a dog a"],
        {"tokenize": {"v": "words"}, "vocabulary": ["a", "dog", "cat", "runs"]},
        fed=("v", "int64", (3,)),
        missing=0,
        is_single=False,
    ),
    "image": Example(
        [picture(10), picture(20)],
        [picture(30)],
        fed=("v", "uint8", (32, 48, 3)),
        missing=0,
        is_single=False,
    ),
    "mask": Example(
        [picture(1, "L"), picture(2, "L")],
        [picture(3, "L")],
        {"types": {"v": "mask"}},
        fed=("v", "uint8", (32, 48)),
        missing=0,
        is_single=False,
    ),
    "audio": Example(
        [sound(900), sound(700)],
        [sound(1000)],
        {"types": {"v": "audio"}},
        fed=("v", "float32", (1000,)),
        missing=0,
        is_single=False,
    ),
    "chat": ChatExample(
        ["1", "2 3"],
        ["4"],
        exported=[f"<user> {it} <assistant> {it}" for it in ("1", "2 3", "4")],
        fed=("v", "int64", (8,)),
        missing=0,
        is_single=False,
    ),
}


@dataclass
class Stores:
    """An example packed whole, in two stores, like the first of those, and by appending."""

    name: str
    folder: object

    def __post_init__(self):
        example = self.example = EXAMPLES[self.name]
        first = example.source(example.first)
        second = example.source(example.second)
        both = example.source(example.first + example.second)
        self.whole = lf.pack(both, self.folder / "whole", **example.options)
        self.first = lf.pack(first, self.folder / "first", **example.options)
        self.second = lf.pack(second, self.folder / "second", **example.options)
        self.alike = lf.pack(second, self.folder / "alike", like=self.first)
        lf.pack(first, self.folder / "appended", **example.options)
        self.appended = lf.pack(second, self.folder / "appended", append=True)


@pytest.fixture(
    scope="module",
    params=[pytest.param(it, marks=[pytest.mark.framework] * (it == "chat")) for it in TYPES],
)
def stores(request, tmp_path_factory):
    return Stores(request.param, tmp_path_factory.mktemp(request.param))


def exported(data):
    rows = pa.table(data)["v"].to_pylist()
    is_set = data.describe().columns["v"].kind == "multi_hot"
    return [sorted(row) for row in rows] if is_set else rows


def test_every_type_has_an_example_and_its_own_name():
    assert EXAMPLES.keys() == TYPES.keys()
    assert [named(name).name for name in TYPES] == list(TYPES)


@pytest.mark.slow
def test_it_is_exported_as_it_was_packed(stores):
    assert exported(stores.whole) == stores.example.rows
    assert len(stores.whole.to_pandas()) == len(stores.example.rows)


def test_appending_gives_the_same_rows(stores):
    assert exported(stores.appended) == stores.example.rows


@pytest.mark.parametrize("later", ["second", "alike"])
def test_concat_gives_the_same_rows(stores, later):
    assert exported(lf.concat([stores.first, getattr(stores, later)])) == stores.example.rows


def test_a_feed_gives_its_form(stores):
    name, dtype, shape = stores.example.fed
    (batch,) = stores.whole.batches(100, shuffle=False)
    assert (batch[name].dtype, batch[name].shape) == (dtype, (len(stores.example.rows), *shape))


@pytest.mark.parametrize("sparse", [False, True])
def test_a_batch_turns_back_into_the_stored_rows(stores, sparse, tmp_path):
    manifest = open_store(stores.folder / "whole").manifest
    fields = manifest.schema.fields
    (batch,) = stores.whole.batches(100, shuffle=False, sparse=sparse)
    rows = {name: field_type(it).stored_from(batch, name) for name, it in fields.items()}
    if stores.name == "audio":
        again = [soundfile.read(io.BytesIO(it[8:]))[0] for it in rows["v"].to_bytes()]
        np.testing.assert_array_equal(np.concatenate(again), batch["v"][batch["v_mask"]])
        return
    if stores.name in ("image", "mask"):  # another file of the same pixels
        again = [np.asarray(Image.open(io.BytesIO(it))) for it in rows["v"].to_bytes()]
        np.testing.assert_array_equal(again, batch["v"])
        return
    with RowWriter(folder_at(str(tmp_path)), fields) as writer:
        writer.write(rows)
        assert tuple(writer.finish()) == manifest.parts  # whose files are named by their content


def test_describe_counts_its_values(stores):
    example = stores.example
    summary = stores.appended.describe().columns["v"]
    assert summary.missing == example.missing
    assert summary.count == (example.values or len(example.rows) - example.missing)


def test_its_settings_convert_values_as_pack_did(stores):
    example = stores.example
    schema = open_store(stores.folder / "whole").schema
    column = schema.column("v")
    if column is None:
        assert schema.fields["v"].kind == stores.name
        return
    kind = type_of(column, schema)
    assert kind.name == (example.stored_as or stores.name)
    if example.is_single:
        saved = from_settings(json.loads(json.dumps(kind.settings())), kind.values)
        stored = stores.whole.read()[column.field].reshape(-1)
        np.testing.assert_array_equal(saved.convert(example.first + example.second), stored)
        assert kind.is_missing(stored).sum() == example.missing


@pytest.mark.slow
def test_a_feed_keeps_the_least_budget_that_it_accepts(stores):
    """A batch of these rows takes megabytes, so a form that misjudges its cost shows."""
    rows = 2_000 if stores.name in ("image", "mask", "audio") else 100_000
    repeated = lf.mix([stores.whole], [1], rows=2 * rows)
    least = repeated.batches(rows, shuffle=True).plan().least
    while True:
        try:
            deque(repeated.batches(rows, shuffle=True, memory=least), 0)
            break
        except lf.BudgetError as error:  # for a batch of rows that are longer than usual
            assert least < error.needed
            least = error.needed
    feed = f"""
    data = lf.mix([lf.open(sys.argv[1])], [1], rows={2 * rows})
    for batch in data.batches({rows}, shuffle=True, memory={least}):
        pass
    """
    assert memory_added(feed, stores.folder / "whole") <= least
