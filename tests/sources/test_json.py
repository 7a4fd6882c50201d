"""JSON arrays and documents."""

import gzip
import io
import json

import pytest
from packed import pack, pack_text

import leanfeed as lf

COUNT = 3000
TABLE = {
    "n": [None if n % 7 == 0 else n / 4 for n in range(COUNT)],
    "note": [f'row {n} says "[{{é 😀, \\' for n in range(COUNT)],
    "y": [n % 2 for n in range(COUNT)],
}
ROWS = [dict(zip(TABLE, row, strict=True)) for row in zip(*TABLE.values(), strict=True)]
SAVED = {
    "array": json.dumps(ROWS),
    "indented": json.dumps(ROWS, indent=2, ensure_ascii=False),
    "a row a line": "[\n" + ",\n".join(map(json.dumps, ROWS)) + "\n]",
    "arrays in a row": json.dumps(ROWS[:9]) + "\n[]" + json.dumps(ROWS[9:]),
    "indented objects": "\n".join(json.dumps(row, indent=1) for row in ROWS),
    "wrapped": json.dumps({"version": 1, "tags": ["a"], "data": ROWS, "more": {"a": [{"b": 1}]}}),
    "wrapped twice": json.dumps({"response": {"found": 3, "docs": ROWS}}, indent=1),
    "lists of columns": json.dumps(TABLE),
    "utf-16": json.dumps(ROWS, ensure_ascii=False).encode("utf-16"),
    "gzip": gzip.compress(json.dumps({"data": ROWS}).encode()),
}


@pytest.mark.parametrize("way", SAVED)
def test_each_way_of_saving_gives_the_same_table(tmp_path, way):
    assert pack_text(tmp_path, SAVED[way], "data", memory="24MB").table == TABLE


@pytest.mark.slow
@pytest.mark.parametrize("label", [None, "y"])
@pytest.mark.parametrize("orient", ["columns", "index", "records", "split", "table", "values"])
def test_what_pandas_writes(tmp_path, orient, label):
    frame = pytest.importorskip("pandas").DataFrame(TABLE)
    text = frame.to_json(orient=orient, index=False if orient == "table" else None)
    names = list(TABLE) if orient == "values" else None
    assert pack_text(tmp_path, text, "a.json", label=label, names=names).table == TABLE


def test_a_document_from_a_pipe_says_what_was_left_out(tmp_path):
    packed = pack(io.StringIO(SAVED["wrapped"]), tmp_path / "store")
    assert packed.table == TABLE
    assert 'from "data", and "version", "tags", "more" left out' in packed.reports


def test_words_as_keys_are_kept(tmp_path):
    text = json.dumps({"Rome": {"a": 1, "b": {"c": 2}}, "Oslo": {"a": 3}, "Bern": {"a": 4}})
    assert pack_text(tmp_path, text).table == {
        "key": ["Rome", "Oslo", "Bern"],
        "a": [1, 3, 4],
        "b.c": [2, None, None],
    }


def test_lists_are_rows_without_a_header_and_strings_are_text(tmp_path):
    packed = pack_text(tmp_path, '[[1.5, "a", 0], [3, "a", 1]]', "data", label=2)
    assert packed.table == {"c0": [1.5, 3], "c1": ["a", "a"], "c2": [0, 1]}
    assert pack_text(tmp_path, '["so it is", null]', "a.json").table == {"text": ["so it is", None]}
    with pytest.raises(lf.InputError, match="row 2: expected 2 values"):
        pack_text(tmp_path, "[[1, 2], [3]]", "a.json")


@pytest.mark.parametrize(
    "page", ['[{"y": 1}, {"y": 0}]', '{"y": 1}\n{"y": 0}', '{\n"data": [{"y": 1}, {"y": 0}]}']
)
def test_files_that_were_joined_give_all_their_rows(tmp_path, page):
    assert pack_text(tmp_path, f"\ufeff{page}\n" * 3, "a.json", label="y")["y"] == [1, 0] * 3


def test_several_lists_are_never_merged(tmp_path):
    text = json.dumps({"train": [{"a": 1, "y": 0}], "test": [{"a": 2}]})
    with pytest.raises(lf.InputError, match=r'(?s)"train".*"test".*table='):
        pack_text(tmp_path, text)
    assert pack_text(tmp_path, text, table="test")["a"] == [2]
    assert pack_text(tmp_path, text, label="y")["a"] == [1]


@pytest.mark.parametrize("options", [{"label": "y"}, {"table": "."}])
def test_each_document_may_be_a_row(tmp_path, options):
    for n in range(3):
        (tmp_path / f"{n}.json").write_text(json.dumps({"y": n, "of": [{"a": 1}] * 2}, indent=1))
    assert pack(tmp_path / "*.json", tmp_path / "store", **options)["y"] == [0, 1, 2]


@pytest.mark.parametrize("name", ["a.jsonl", "part-00000-c000.json"])
def test_one_line_of_json_lines_is_a_row(tmp_path, name):
    assert pack_text(tmp_path, '{"of": [{"a": 1}, {"a": 2}]}\n', name).rows == 1


def test_a_list_on_each_line_is_not_run_together(tmp_path):
    with pytest.raises(lf.InputError, match="line 1: expected a JSON object"):
        pack_text(tmp_path, '[{"a": 1}, {"a": 2}]\n' * 2, "chats.jsonl")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (SAVED["a row a line"][:-2], "line 3,001: not JSON where the file ends"),
        (SAVED["a row a line"][:-30], "line 3,001: not JSON"),
        ('[{"a": 1},\n{"a": 2 "b": 3},' + SAVED["array"][1:], r'line 2: not JSON at ""b"'),
        ('[{"a": 1},]', "not JSON"),
        ('[{"a": 1}, 7]', 'row 2: expected a JSON object, found "7"'),
        ('[{"a": "é"},\n{"a": "'.encode() + b'\xff"}]', "line 2: .*not utf-8"),
        ('{"a": {"0": 1, "1": 2}, "b": {"1": 3, "0": 4}}', "rows differ"),
        ('{"a":' * 5000, "nested deeper"),
    ],
    ids=lambda value: repr(value)[-24:],
)
def test_faults(tmp_path, text, message):
    with pytest.raises(lf.InputError, match=message):
        pack_text(tmp_path, text, "a.json")


def test_bad_rows_are_listed_by_their_number(tmp_path):
    text = '[{"a": 1}, null, {"a": 2}, {"a": "x"}, {"a": 3}]'
    packed = pack_text(tmp_path, text, bad_rows="skip", types={"a": "number"})
    listed = (tmp_path / "store.bad_rows.csv").read_text().splitlines()[1:]
    assert packed["a"] == [1, 2, 3] and [line.split(",")[1] for line in listed] == ["2", "4"]
    assert listed[1].endswith('"{""a"": ""x""}"')
