"""The budget that a refusal names will do, whatever it was that didn't fit."""

import io
import json
import sqlite3
import tarfile
from contextlib import closing

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import memory_added

import leanfeed as lf

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::leanfeed.DataWarning")]
MB = 1_000_000
SHORT = "a b,0\n" * 8000


def ids(count):
    return [f"user-{number:08}" for number in range(count)]


def text(content, **options):
    def write(path):
        path.write_text(content())
        return path, options

    return write


def wide(columns):
    lines = [
        [f"site{n}" for n in range(columns)],
        *([[word] * columns for word in ("AA", "AG")] * 5),
    ]
    return "".join(",".join(line) + "\n" for line in lines)


def parquet_of_ids(path):
    pq.write_table(pa.table({"id": ids(400_000)}), path)
    return path, {"types": {"id": "category"}}


def parquet_of_a_long_row(path):
    pq.write_table(pa.table({"a": ["a"] * 10 + ["b" * 9 * MB]}), path)
    return path, {}


def database(path):
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute("create table t (a text)")
        connection.executemany("insert into t values (?)", [("a",), ("b" * 8 * MB,)])
    return path, {}


def sides(path):
    paths = {name: path.with_name(name) for name in "abc"}
    for each in paths.values():
        each.write_text("a\n" * 6000 + "b" * 3 * MB + "\n")
    return paths, {}


def growing(count=6000):
    """Cells of which each long one needs more than a refusal of the one before would name."""
    return [cell for size in (2, 7, 20) for cell in ["a b"] * count + ["x" * size * MB]]


def growing_files(write):
    def files(path):
        path.mkdir()
        cells = growing()
        for start in range(0, len(cells), 6001):
            write(path / f"{start:05}", cells[start : start + 6001])
        return path, {}

    return files


def write_csv(path, cells):
    path.with_suffix(".csv").write_text("a,y\n" + "".join(f"{cell},1\n" for cell in cells))


def write_parquet(path, cells):
    pq.write_table(pa.table({"a": cells}), path, row_group_size=6001)


def growing_row_groups(path):
    write_parquet(path, growing())
    return path, {}


def growing_shard(path):
    with tarfile.open(path, "w") as shard:
        for number, cell in enumerate(growing(30)):
            for ending, content in {"txt": cell.encode(), "cls": b"1"}.items():
                member = tarfile.TarInfo(f"{number}.{ending}")
                member.size = len(content)
                shard.addfile(member, io.BytesIO(content))
    return path, {}


SOURCES = {
    "longer lines in later files": growing_files(write_csv),
    "larger pages in later files": growing_files(write_parquet),
    "larger pages in later row groups": growing_row_groups,
    "ever larger members of a shard": growing_shard,
    "ever longer rows of a table": lambda _: (pa.table({"a": growing()}), {}),
    "ever longer rows in a list": lambda _: ([{"a": cell} for cell in growing()], {}),
    "ever longer texts to split": text(
        lambda: "a,y\n" + "".join(f"{SHORT}{'ab cd ' * n},1\n" for n in (40_000, 120_000, 350_000)),
        tokenize={"a": "words"},
    ),
    "many categories, then a long row": text(
        lambda: "\n".join(["id,note", *(f"{it},a" for it in ids(100_000)), "u," + "x" * 20 * MB]),
        types={"id": "category"},
    ),
    "a long header": text(lambda: "a" * 3 * MB + ",y\n1,0\n", header=True),
    "a long first row": text(lambda: f"a,y\n{'x' * 4 * MB},1\n{SHORT}"),
    "ever longer rows": text(
        lambda: "a,y\n" + "".join(f"{SHORT}{'x' * n * MB},1\n" for n in (2, 4, 9))
    ),
    "a long text to split": text(
        lambda: f"a,y\n{SHORT}{'ab cd ' * 400_000},1\n", tokenize={"a": "words"}
    ),
    "a long line of JSON": text(lambda: '{"a":1}\n{"a":2,"b":[' + "0," * MB + "0]}\n"),
    "a long JSON value": text(lambda: json.dumps([{"a": "b"}, {"a": "c" * 2 * MB}], indent=1)),
    "many columns of words": text(lambda: wide(700)),
    "many categories": text(lambda: "\n".join(["id", *ids(400_000)]), types={"id": "category"}),
    "many categories in Parquet": parquet_of_ids,
    "many words": text(lambda: "\n".join(ids(200_000)).replace("-", ""), tokenize="words"),
    "a large page of Parquet": parquet_of_a_long_row,
    "a row of long values": lambda _: ([{"a": "a"}, {"a": "a" * 3 * MB, "b": "b" * 6 * MB}], {}),
    "a long value in SQLite": database,
    "long lines side by side": sides,
}
FROM_THE_START = ["a long header", "a long first row", "many columns of words", "ever longer rows"]


@pytest.mark.parametrize(
    ("name", "memory"), [*((it, 24 * MB) for it in SOURCES), *((it, MB) for it in FROM_THE_START)]
)
def test_one_refusal_is_enough(tmp_path, name, memory):
    source, options = SOURCES[name](tmp_path / "source")
    lf.pack(pa.table({"a": [1]}))  # so that its imports are done
    with pytest.raises(lf.BudgetError) as refusal:
        lf.pack(source, tmp_path / "a.lf", memory=memory, **options)
    assert memory < refusal.value.needed < 700 * MB
    assert f"at least {refusal.value.needed // MB} MB" in str(refusal.value)
    assert len(lf.pack(source, tmp_path / "a.lf", memory=refusal.value.needed, **options))


def test_a_refusal_says_when_it_could_not_see_the_rest(tmp_path):
    rows = [{"a": cell} for cell in growing(10)]
    with pytest.raises(lf.BudgetError, match=r"at least \d+ MB\.$"):
        lf.pack(rows, tmp_path / "a.lf", memory=24 * MB)
    stream = iter(rows)
    with pytest.raises(lf.BudgetError, match=r"Row 11 .*\n.* not been read may need more"):
        lf.pack(stream, tmp_path / "a.lf", memory=24 * MB)
    assert len(list(stream)) == 22


def test_looking_at_the_rest_keeps_the_budget(tmp_path):
    folder, _ = growing_files(write_csv)(tmp_path / "source")
    code = """
        try:
            lf.pack(sys.argv[1], sys.argv[1] + ".lf", memory="24MB")
        except lf.BudgetError as error:
            assert "12002.csv, line 6,002" in str(error), error
    """
    assert memory_added(code, folder) <= 24 * MB
    assert not folder.with_suffix(".lf").exists()


def test_columns_of_words_keep_to_the_budget_that_is_named(tmp_path):
    (tmp_path / "a.csv").write_text(wide(1500))
    with pytest.raises(lf.BudgetError) as refusal:
        lf.pack(tmp_path / "a.csv", tmp_path / "a.lf", memory=30 * MB)
    code = f"lf.pack(sys.argv[1], sys.argv[2], memory={refusal.value.needed})"
    assert memory_added(code, tmp_path / "a.csv", tmp_path / "a.lf") <= refusal.value.needed


@pytest.mark.parametrize("name", ["scores.parquet", "scores.csv"])
def test_wide_predictions_keep_to_the_budget_that_is_named(tmp_path, name):
    rows, width = (6000, 2000) if "parquet" in name else (1100, 2000)
    lf.pack({"x": np.arange(rows, dtype="float32")[:, None], "id": np.arange(rows)}, tmp_path / "a")
    setup = f"""
        import pyarrow.parquet
        data, weights = lf.open(sys.argv[1]), np.arange({width}, dtype="float32")
        def predict(memory):
            model = lambda batch: batch["x"] + weights
            lf.predict(model, data, sys.argv[2], ids="id", batch_size=256, memory=memory)
        try:
            predict(1)
        except lf.BudgetError as error:
            needed = error.needed
            open(sys.argv[2] + ".needed", "w").write(str(needed))
    """
    added = memory_added("predict(needed)", tmp_path / "a", tmp_path / name, setup=setup)
    assert added <= int((tmp_path / f"{name}.needed").read_text())
    if "parquet" in name:
        table = pq.read_table(tmp_path / name, columns=["id", "prediction_7"])
        assert table["id"].to_pylist() == list(range(rows))
        assert table["prediction_7"].to_pylist() == list(range(7, rows + 7))
        assert pq.ParquetFile(tmp_path / name).num_row_groups < rows / 256
