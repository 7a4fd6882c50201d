"""Folders and archives as they are downloaded, and tables that keep a log."""

import gzip
import json
import os
import shutil
import struct
import zlib
from datetime import date
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from packed import pack

import leanfeed as lf

README = "Summary\n=======\n\nThese are ratings of films, for research.\n"


def written(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder


@pytest.fixture(params=["folder", "zip", "tar", "gztar"])
def download(request, tmp_path):
    def make(files):
        folder = written(tmp_path / "set", files)
        if request.param == "folder":
            return folder
        return shutil.make_archive(folder, request.param, folder)

    return make


@pytest.fixture
def store(tmp_path):
    return tmp_path / "store"


def test_notes_are_left_out_and_parts_keep_their_order(download, store):
    notes = dict.fromkeys(["README.txt", "LICENSE", "about.txt", "docs/paper.pdf"], README)
    parts = {f"day={n}/part-{n}.csv.gz": gzip.compress(b"a,b\n%d,0\n" % n) for n in (10, 2, 1)}
    packed = pack(download(notes | parts | {"dataset_info.json": '{"a": 1}'}), store)
    assert packed["a"] == packed["day"] == [1, 2, 10]
    assert "LICENSE, README.txt, about.txt, dataset_info.json, docs/paper.pdf" in packed.reports


@pytest.mark.parametrize(
    ("data", "note"),
    [
        ("loans.csv", "LCDataDictionary.xlsx"),
        ("loans.csv", "metadata.csv"),
        ("loans.csv", "Metadata_Country.csv"),
        ("part-0", "schema.json"),
        ("loans.csv", "loans.csv.gz"),
        ("loans/1.csv", "loans.zip"),
        ("loans.data", "about.txt"),
        ("loans.csv-00000-of-00001", "features.json"),
    ],
)
def test_what_is_left_out_can_be_asked_for(download, store, data, note):
    content = b"a,b\n3,4\n"
    source = download({data: "a,b\n1,2\n", note: gzip.compress(content)})
    packed = pack(source, store, format="csv")
    assert packed["a"] == [1] and note in packed.reports
    assert pack(source, store, format="csv", table=note)["a"] == [3]


def test_a_split_is_no_note_whatever_its_ending(download, store):
    files = {"train.json": '[{"id": 1, "y": 1}]', "test.json": '[{"id": 2}]'}
    source = download(files | {"sample_submission.csv": "id,y\n2,0\n"})
    with pytest.raises(lf.InputError, match="different roles"):
        pack(source, store, label="y")
    assert pack(source, store, label="y", table="train")["id"] == [1]


def test_archives_within_a_download(download, tmp_path, store):
    def zipped(name, content):
        folder = written(tmp_path / name, {name: content, "README": README})
        return Path(shutil.make_archive(folder, "zip", folder)).read_bytes()

    tables = {"train.csv": "a,y\n1,1\n", "test.csv": "a,y\n2,0\n"}
    source = download({f"{name}.zip": zipped(name, text) for name, text in tables.items()})
    assert pack(source, store, label="y", table="train")["a"] == [1]
    assert pack(source, store, label="y", table="*")["a"] == [2, 1]


def test_a_corpus_of_documents_is_no_notes(tmp_path, store):
    files = {f"{n}.md": "Some words make a line\n" for n in range(12)} | {"a.txt": "And one\n"}
    packed = pack(written(tmp_path / "set", files), store, format="text")
    assert packed.rows == 13 and not packed.reports


def test_roles_are_never_merged_unasked(download, store):
    files = {"train.csv": "a,y\n1,1\n", "train-2.csv": "a,y\n2,1\n", "test.csv": "a,y\n3,0\n"}
    source = download(files | {"sampleSubmission.csv": "a,y\n4,0\n"})
    with pytest.raises(lf.InputError, match=r'(?s)Submission.csv, test.csv, train.*table="train"'):
        pack(source, store, label="y")
    assert sorted(pack(source, store, table="train")["a"]) == [1, 2]
    assert sorted(pack(source, store, table="test.csv", append=True)["a"]) == [1, 2, 3]
    assert pack(source, store, table="*").rows == 4
    with pytest.raises(lf.InputError, match="different roles"):
        pack(source, store, table="trian")


@pytest.mark.parametrize(
    ("names", "are_roles"),
    [
        (["adult.data", "adult.test"], True),
        (["trainset.csv", "testdata.csv"], True),
        (["train.csv", "holdout.csv"], True),
        (["jan.csv", "feb.csv", "test.csv"], True),
        (["prod.csv", "staging.csv", "dev.csv"], False),
        (["train/0.csv", "dev/0.csv"], True),
        (["bus.csv", "car.csv", "train.csv"], False),
        (["split=train/0.csv", "split=test/0.csv"], False),
        (["train_test/1.csv", "train_test/2.csv"], False),
        (["latest.csv", "training.csv", "values.csv"], False),
    ],
)
def test_which_names_are_roles(tmp_path, store, names, are_roles):
    folder = written(tmp_path / "set", dict.fromkeys(names, "a,b\n1,2\n"))
    assert ("different roles" in pack(folder / "**", store).reports) == are_roles
    assert not pack([folder / name for name in names], store).reports


def test_of_different_tables_the_one_with_the_label_is_taken(download, store):
    files = {"movies.csv": "film,title\n1,Up\n", "tags.csv": "user,film,tag\n1,1,fun\n"}
    source = download(files | {f"ratings-{n}.csv": f"user,film,stars\n1,1,{n}\n" for n in (4, 5)})
    with pytest.raises(lf.InputError, match=r"different tables: movies.csv, ratings-4.csv, tags"):
        pack(source, store)
    packed = pack(source, store, label="stars")
    assert packed["stars"] == [4, 5] and "lack the label: movies.csv, tags.csv" in packed.reports
    assert pack(source, store, table="tags").rows == 1


def test_tables_are_told_apart_by_their_widths_or_their_label(tmp_path, store):
    folder = written(tmp_path / "set", {"ratings.dat": "1::2::3\n", "users.dat": "1::30\n"})
    with pytest.raises(lf.InputError, match=r"different tables: ratings.dat, users.dat"):
        pack(folder, store)
    files = {"sales.csv": "a,y\n1,2\n", "sales_more.csv": "3,4\n"}
    assert pack(written(tmp_path / "parts", files), store, label="y")["y"] == [2, 4]
    files = {"sales.csv": "a,y\n1,2\n", "shops.csv": "shop,size\n3,4\n"}
    assert pack(written(tmp_path / "two", files), store, label="y")["y"] == [2]


def picture(tmp_path):
    pytest.importorskip("PIL.Image").new("RGB", (4, 4)).save(tmp_path / "a.png")
    return (tmp_path / "a.png").read_bytes()


@pytest.mark.slow
@pytest.mark.parametrize("layout", ["pets/{0}/{1}", "{0}/{0}/{1}", "{1}/{0}"])
def test_splits_of_images_are_no_classes(download, tmp_path, store, layout):
    images = [("train", "cat"), ("train", "dog"), ("train", "dog"), ("val", "cat"), ("val", "dog")]
    names = [f"{layout.format(*it)}/{n}.png" for n, it in enumerate(images)]
    source = download(dict.fromkeys(names, picture(tmp_path)) | {"sizes.csv": "a,b\n1,2\n"})
    assert pack(source, store, table="sizes.csv")["a"] == [1]
    with pytest.raises(lf.InputError, match=r'(?s)each split: train, val.*table="train"'):
        pack(source, store)
    assert pack(source, store, table="train")["label"] == ["cat", "dog", "dog"]
    assert pack(source, store, table="validation")["label"] == ["cat", "dog"]
    assert sorted(pack(source, store, table="*")["label"]) == ["cat"] * 2 + ["dog"] * 3


def test_a_folder_around_the_classes_is_reported(tmp_path, store):
    folder = written(tmp_path / "set", {f"pets/{it}/1.png": picture(tmp_path) for it in "ab"})
    assert 'All images have the label "pets"' in pack(folder, store).reports


def test_classes_may_be_called_as_splits_are(download, tmp_path, store):
    classes = ["bullet_train", "car", "test_tube"]
    source = download({f"{name}/1.png": picture(tmp_path) for name in classes})
    assert pack(source, store)["label"] == classes


@pytest.mark.parametrize("end", [1000, 2048, 2100])
def test_a_tar_archive_that_is_cut_off_is_refused(tmp_path, store, end):
    folder = written(tmp_path / "set", {f"{n}.csv": "a\n1\n" for n in range(9)})
    os.truncate(archive := shutil.make_archive(folder, "tar", folder), 2048 + end)
    with pytest.raises(lf.InputError, match="cut off"):
        pack(archive, store)


@pytest.mark.parametrize(
    ("marker", "what"),
    [("metadata/v1.metadata.json", "an Iceberg table"), (".hoodie/hoodie.properties", "a Hudi")],
)
def test_tables_with_a_log_are_never_loose_files(download, tmp_path, store, marker, what):
    source = download({f"table/{marker}": "{}", "table/data/0.parquet": ""})
    table = tmp_path / "set" / "table"
    pq.write_table(pa.table({"a": [1]}), table / "data" / "0.parquet")
    for some in (source, table, table / "data", table / "**" / "*.parquet"):
        with pytest.raises(lf.InputError, match=what):
            pack(some, store)
    assert pack([table / "data" / "0.parquet"], store)["a"] == [1]


@pytest.fixture
def delta():
    return pytest.importorskip("deltalake")


@pytest.mark.slow
def test_a_delta_table_gives_its_live_rows_and_each_version_is_new(delta, tmp_path, store):
    def rows(start):
        shops = ["007", "a b/=%", None] * 2
        days = [date(2024, 1, 1)] * 6
        return pa.table({"shop": shops, "k": range(start, start + 6), "day": days})

    def pairs(packed):
        return sorted(zip(packed["k"], packed["shop"], strict=True))

    folder = tmp_path / "a table"
    delta.write_deltalake(folder, rows(0), partition_by=["shop", "day"])
    delta.DeltaTable(folder).delete("k < 3")
    packed = pack(folder, store)
    assert pairs(packed) == [(3, "007"), (4, "a b/=%"), (5, None)]
    assert packed.kinds == {"shop": "category", "k": "number", "day": "time"}
    assert list(packed.kinds) == ["shop", "k", "day"] and len(lf.pack(folder, store)) == 3
    delta.write_deltalake(folder, rows(6), mode="append")
    with pytest.raises(lf.StoreError, match="other data"):
        lf.pack(folder, store)
    assert sorted(pack(folder, store, append=True)["k"]) == [*range(3, 12)]
    delta.DeltaTable(folder).update({"k": "k + 100"}, predicate="k = 6")
    with pytest.raises(lf.InputError, match="deleted or rewritten"):
        pack(folder, store, append=True)
    assert sorted(pack(delta.DeltaTable(folder, version=0), store)["k"]) == [*range(6)]


def test_a_partition_or_a_pattern_of_a_delta_table_gives_live_rows(delta, tmp_path, store):
    folder = tmp_path / "table"
    delta.write_deltalake(folder, pa.table({"k": range(4), "p": [1, 1, 2, 2]}), partition_by=["p"])
    delta.DeltaTable(folder).delete("k = 0")
    assert pack(folder / "*" / "*.parquet", store)["k"] == [1, 2, 3]
    assert pack(folder / "p=1", store).table == {"k": [1], "p": [1]}
    for some in (folder / "p=2", folder):
        assert pack(some, store, append=True).table == {"k": [1, 2, 3], "p": [1, 2, 2]}


def test_deletion_vectors(delta, tmp_path, store):
    """deltalake reads them but writes none, so this one follows the protocol's text."""
    folder, deleted = tmp_path / "a table", [0, 9, 5000, 20_001]
    table = pa.table({"k": range(30_000), "text": [f"row {n}" for n in range(30_000)]})
    options = {"configuration": {"delta.enableDeletionVectors": "true"}, "partition_by": ["p"]}
    delta.write_deltalake(folder, table.append_column("p", [["a b%"] * 30_000]), **options)
    pack(folder, store)
    log = (folder / "_delta_log" / f"{0:020}.json").read_text().splitlines()
    (add,) = [action["add"] for action in map(json.loads, log) if "add" in action]
    bitmap = struct.pack("<IQIIIHHI4H", 1681511377, 1, 0, 12346, 1, 0, 3, 16, *deleted)
    framed = struct.pack(">BI", 1, len(bitmap)) + bitmap + struct.pack(">I", zlib.crc32(bitmap))
    (folder / "vector.bin").write_bytes(framed)
    vector = {"storageType": "p", "pathOrInlineDv": (folder / "vector.bin").as_uri(), "offset": 1}
    vector |= {"sizeInBytes": len(bitmap), "cardinality": 4}
    actions = [{"remove": {"path": add["path"], "dataChange": True}}]
    actions.append({"add": add | {"deletionVector": vector}})
    (folder / "_delta_log" / f"{1:020}.json").write_text("\n".join(map(json.dumps, actions)))
    with pytest.raises(lf.StoreError, match="other data"):
        lf.pack(folder, store)
    packed = pack(folder, store, memory="30MB")
    kept = sorted({*range(30_000)} - {*deleted})
    assert packed["k"] == kept and packed["text"] == [f"row {n}" for n in kept]


def test_mapped_columns_have_the_tables_names(delta, tmp_path, store):
    rows = pa.table({"a": [1], "p": [7], "place": [{"lat": 0.5}]})
    mapped = {"delta.columnMapping.mode": "name"}
    delta.write_deltalake(tmp_path / "table", rows, partition_by=["p"], configuration=mapped)
    assert pack(tmp_path / "table", store).table == {"a": [1], "p": [7], "place.lat": [0.5]}


def test_one_appended_file_gets_its_partitions_columns(tmp_path, store):
    files = [tmp_path / "run=1" / "sales" / f"month={month}" / "0.parquet" for month in (10, 11)]
    for file in files:
        file.parent.mkdir(parents=True)
        pq.write_table(pa.table({"v": [1]}), file)
        packed = pack(file if store.exists() else file.parent.parent, store, append=True)
    assert packed.table == {"v": [1, 1], "month": [10, 11]} and not packed.reports


def days(folder, rows, *numbers):
    lines = {f"{n}.csv": [f"{n},{row}\n" for row in range(rows)] for n in numbers}
    return written(folder, {name: "a,b\n" + "".join(some) for name, some in lines.items()})


def compressed(path, keep=False):
    path.with_suffix(".csv.gz").write_bytes(gzip.compress(path.read_bytes()))
    if not keep:
        path.unlink()


CHANGES = {
    "moved": lambda folder: folder.rename(folder.with_name("moved")),
    "copied": lambda folder: shutil.copytree(
        folder, folder.with_name("copy"), copy_function=shutil.copyfile
    ),
    "renamed": lambda folder: (folder / "1.csv").rename(folder / "old.csv").parent,
    "compressed": lambda folder: compressed(folder / "1.csv") or folder,
    "compressed and kept": lambda folder: compressed(folder / "1.csv", keep=True) or folder,
    "archived": lambda folder: os.path.dirname(
        shutil.make_archive(folder.with_name("new") / "0", "gztar", folder)
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("rows", [3, 30_000])
@pytest.mark.parametrize("change", CHANGES)
def test_appending_knows_a_file_that_has_moved(tmp_path, store, change, rows):
    pack(folder := days(tmp_path / "days", rows, 1, 2), store)
    folder = days(tmp_path / CHANGES[change](folder), rows, 3)
    packed = pack(folder, store, append=True)
    assert packed["a"][::rows] == [1, 2, 3]
    assert ("lies unpacked" if "kept" in change else "moved or compressed since") in packed.reports
    assert pack(folder, store, append=True).rows == 3 * rows


def test_appending_what_only_resembles_a_file_in_the_store(tmp_path, store):
    pack(folder := days(tmp_path / "days", 30_000, 1), store)
    with pytest.raises(lf.InputError, match="name and the start of a file in the store"):
        pack(days(tmp_path / "longer", 30_001, 1), store, append=True)
    archive = shutil.make_archive(tmp_path / "both", "zip", days(tmp_path / "two", 30_000, 1, 2))
    with pytest.raises(lf.InputError, match="holds new files, and files that are in the store"):
        pack(archive, store, append=True)
    shutil.copyfile(folder / "1.csv", folder / "again.csv")
    packed = pack(folder, store, append=True)
    assert packed.rows == 60_000 and "there twice" in packed.reports
