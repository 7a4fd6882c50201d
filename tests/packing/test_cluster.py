"""Packing on Spark and Dask gives the store that one process makes of the same rows."""

import os
import warnings

import numpy as np
import pyarrow as pa
import pytest
from engines import frame_on
from support import run_python, system_program

import leanfeed as lf
from leanfeed._data import stores_of

pytestmark = pytest.mark.filterwarnings("ignore::leanfeed.DataWarning")

# Empty, tiny and huge partitions; the later ones bring categories and classes of their own.
SIZES = [0, 3, 6000, 0, 1, 400]


def pieces():
    rng, start = np.random.default_rng(0), 0
    for number, size in enumerate(SIZES):
        towns = [f"town {n}" for n in rng.zipf(1.5, size) % (7 + 5 * number)]
        yield pa.table(
            {
                "id": pa.array(np.arange(start, start + size) + 2**55),
                "age": pa.array(rng.normal(40, 9, size), mask=rng.random(size) < 0.1),
                "town": pa.array(towns, pa.string(), mask=rng.random(size) < 0.1),
                "shop": pa.array([f"shop {n}" for n in rng.integers(0, 9, size)], pa.string()),
                "kind": pa.array(rng.choice(["m", "z", "fedcba"[number]], size), pa.string()),
                "score": pa.array(rng.integers(0, 3, size) + (number == 5) * 0.5),
            }
        )
        start += size


TABLES = list(pieces())
WHOLE = pa.concat_tables(TABLES)


@pytest.fixture(params=["spark", "dask"])
def engine(request):
    return request.getfixturevalue({"spark": "spark", "dask": "dask_client"}[request.param])


def assert_same(found, expected):
    assert found.fields == expected.fields
    assert found.classes == expected.classes
    assert stores_of(found)[0].schema == stores_of(expected)[0].schema
    for name, values in expected.read().items():
        np.testing.assert_array_equal(found.read()[name], values, strict=True)


def assert_tidy(path):
    """Nothing is left in a store but what its manifest names."""
    manifest = (path / "manifest.json").read_text()
    assert sorted(os.listdir(path)) == ["manifest.json", "parts"]
    assert all(name in manifest for name in os.listdir(path / "parts"))


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        {"label": "kind", "types": {"id": "int64"}},
        {"label": "score", "exclude": "id", "max_categories": {"town": 4}, "hash": {"shop": 5}},
    ],
)
def test_a_dataframe_packs_as_its_rows_would(engine, tmp_path, options):
    frame, where = frame_on(engine, TABLES)
    found = lf.pack(frame, tmp_path / "spread", **where, **options)
    expected = lf.pack(WHOLE, tmp_path / "alone", **options)
    assert_same(found, expected)
    assert_tidy(tmp_path / "spread")
    notes = [stores_of(it)[0].manifest.notes for it in (found, expected)]
    for name, figures in notes[1]["statistics"].items():
        assert notes[0]["statistics"][name] == pytest.approx(figures, rel=1e-3)


def test_appending_keeps_all_codes(dask_client, tmp_path):
    frame, where = frame_on(dask_client, TABLES[3:])
    for name, more in [("spread", frame), ("alone", pa.concat_tables(TABLES[3:]))]:
        lf.pack(TABLES[2], tmp_path / name, label="kind", exclude="id")
        lf.pack(
            more, tmp_path / name, append=True, exclude="id", **(where if more is frame else {})
        )
    assert_same(lf.open(tmp_path / "spread"), lf.open(tmp_path / "alone"))


@pytest.mark.slow
def test_a_dataframe_without_rows_gives_an_empty_store(engine, tmp_path):
    frame, where = frame_on(engine, [TABLES[0]] * 2)
    with pytest.warns(lf.DataWarning, match="no rows"):
        assert len(lf.pack(frame, tmp_path / "store", label="score", **where)) == 0


@pytest.mark.slow
def test_a_missing_label_is_refused_before_any_work(engine, tmp_path):
    frame, where = frame_on(engine, TABLES)
    with pytest.raises(lf.InputError, match='Did you mean "kind"'):
        lf.pack(frame, tmp_path / "store", label="kinds", **where)


def test_ml_vectors_may_be_dense_sparse_or_missing(spark, tmp_path):
    from pyspark.ml.linalg import Vectors

    wide = Vectors.sparse(100_000, {7: 1.0, 99_999: 2.0})
    narrow = [Vectors.dense(1, 2, 3), Vectors.sparse(3, {2: 5.0}), None, Vectors.sparse(3, {})]
    frame = spark.createDataFrame([(it, wide, 1) for it in narrow], ["a.b", "words", "label"])
    data = lf.pack(frame, tmp_path / "store", label="label")
    expected = np.float32([[1, 2, 3], [0, 0, 5], [np.nan] * 3, [0, 0, 0]])
    np.testing.assert_array_equal(data.select("a.b").read()["a.b"], expected, strict=True)
    words = data.read()["words"]
    words = words.toarray() if hasattr(words, "toarray") else words
    np.testing.assert_array_equal(words, [wide.toArray()] * 4)

    uneven = spark.createDataFrame([(Vectors.dense([0] * n),) for n in (3, 3, 2)], ["features"])
    with pytest.raises(lf.InputError, match='"features": expected a vector of 3 values'):
        lf.pack(uneven, tmp_path / "uneven")


def write_files(folder):
    """Only the first has a header; a late one has a bad row, and a word among numbers."""
    folder.mkdir()
    for number in range(6):
        lines = ["code;town;price;sold"] * (number == 0)
        lines += [f"{n};t{(n + number) % (3 + number)};{n},5;{n % 2}" for n in range(3000)]
        lines += ["1;short"] * (number == 4)
        (folder / f"part-{number}.csv").write_text("\n".join(lines) + "\n")


@pytest.mark.slow
def test_files_are_shared_out_and_read_alike(engine, tmp_path, monkeypatch):
    write_files(tmp_path / "in")
    monkeypatch.chdir(tmp_path)
    with pytest.raises(lf.InputError, match=r"part-4.csv, line 3,001"):
        lf.pack("in", "spread", label="sold", cluster=engine)
    assert not (tmp_path / "spread").exists()
    with pytest.warns(lf.DataWarning, match="Skipped 1 bad row"):
        found = lf.pack("in", "spread", label="sold", cluster=engine, bad_rows="skip")
    assert_same(found, lf.pack("in", "alone", label="sold", bad_rows="skip"))


def test_what_late_rows_show_holds_for_all_partitions(dask_client, tmp_path):
    (tmp_path / "in").mkdir()
    for number, last in enumerate(["1 1:1", "1 1:1 5:2", "0 0:3"]):
        (tmp_path / "in" / f"{number}.svm").write_text("1 1:0.5 2:1\n" * 40_000 + last + "\n")
    (tmp_path / "json").mkdir()
    for number, last in enumerate(['{"a": 1}', '{"a": 2, "late": "x"}', '{"a": 3}']):
        (tmp_path / "json" / f"{number}.jsonl").write_text('{"a": 0}\n' * 6000 + last + "\n")
    for name in ("in", "json"):
        found = lf.pack(tmp_path / name, tmp_path / f"{name}.lf", cluster=dask_client)
        assert_same(found, lf.pack(tmp_path / name, tmp_path / f"{name}-alone.lf"))


def test_tokens_need_a_vocabulary_that_is_known(dask_client, tmp_path):
    tables = [pa.table({"text": words}) for words in (["a b", "b"], ["c a", "d"])]
    frame, where = frame_on(dask_client, tables)
    with pytest.raises(lf.InputError, match="can't be counted on a cluster"):
        lf.pack(frame, tmp_path / "store", tokenize={"text": "words"}, **where)
    like = lf.pack(pa.concat_tables(tables), tmp_path / "alone", tokenize={"text": "words"})
    assert_same(lf.pack(frame, tmp_path / "store", like=like, **where), like)


def test_counts_in_reports_are_of_all_partitions(dask_client, tmp_path):
    frame, where = frame_on(dask_client, TABLES)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        lf.pack(frame, tmp_path / "store", label="age", unlabeled="drop", exclude="id", **where)
    reports = [str(it.message) for it in caught if it.category is lf.DataWarning]
    assert reports == [f"Dropped {WHOLE['age'].null_count:,} rows without a label."]


@pytest.mark.slow
def test_a_retried_spark_task_counts_once(tmp_path):
    pytest.importorskip("pyspark")
    system_program("java")
    code = """
        import os, sys, leanfeed as lf, pyarrow as pa
        from pyspark import TaskContext
        from pyspark.sql import SparkSession

        os.environ["PYSPARK_PYTHON"] = sys.executable
        spark = SparkSession.builder.master("local[2,3]").config("spark.ui.enabled", "false")
        spark = spark.config("spark.driver.host", "127.0.0.1").getOrCreate()

        def dying_once(batches):
            task = TaskContext.get()
            for number, batch in enumerate(batches):
                if (task.partitionId(), task.attemptNumber(), number) == (1, 0, 4):
                    open(marker, "w")
                    os.kill(os.getpid(), 9)
                yield batch

        marker = sys.argv[1] + ".died"
        frame = spark.range(100_000, numPartitions=2).mapInArrow(dying_once, "id long")
        print(lf.pack(frame, sys.argv[1]).read()["x"].ravel().tolist() == list(range(100_000)))
    """
    assert run_python(code, tmp_path / "store").split()[-1] == "True"
    assert (tmp_path / "store.died").exists()
    assert_tidy(tmp_path / "store")


def test_a_failing_task_publishes_nothing(dask_client, tmp_path):
    frame, where = frame_on(dask_client, TABLES)

    def failing(table):
        return 1 / 0 if len(table) == SIZES[-1] else table

    lf.pack(TABLES[1], tmp_path / "store")
    with pytest.raises(lf.WorkerError, match="ZeroDivisionError"):
        broken = frame.map_partitions(failing, meta=frame._meta)
        lf.pack(broken, tmp_path / "store", overwrite=True, **where)
    assert len(lf.open(tmp_path / "store")) == SIZES[1]
    assert_tidy(tmp_path / "store")


def test_workers_that_cant_see_the_store_say_so(dask_client, tmp_path):
    frame, where = frame_on(dask_client, TABLES)
    with pytest.raises(lf.StoreError, match="can't see where the store is written"):
        lf.pack(frame, f"memory:/{tmp_path}", **where)  # which only this process has
    with pytest.raises(lf.InputError, match="only this process can read"):
        lf.pack(WHOLE, tmp_path / "store", **where)


def test_workers_pack_from_s3_to_s3(dask_client, bucket, s3_server, tmp_path):
    import fsspec

    dask_client.run(lambda settings: os.environ.update(settings), s3_server.environment)
    write_files(tmp_path / "in")
    (tmp_path / "in" / "part-4.csv").unlink()
    fsspec.filesystem("s3").put(str(tmp_path / "in"), f"{bucket}/in", recursive=True)
    found = lf.pack(f"{bucket}/in", f"{bucket}/store", label="sold", cluster=dask_client)
    assert_same(found, lf.pack(tmp_path / "in", tmp_path / "alone", label="sold"))
