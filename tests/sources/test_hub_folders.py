"""A Hugging Face repository's folder is read as its README and its tables of media say."""

import json

import pytest
from packed import pack
from PIL import Image

import leanfeed as lf

CARD = """---
license: mit
configs:
- config_name: small
  default: true
  data_files:
  - split: train
    path: small/a-*
  - split: unsupervised
    path: [small/b.csv]
- config_name: large
  data_files:
  - split: train
    path: large/**/*.jsonl
- config_name: loose
  data_dir: loose
dataset_info:
- config_name: small
  features:
  - name: stars
    dtype:
      class_label:
        names:
          '0': '1'
          '1': no
- config_name: large
  features:
  - name: stars
    dtype:
      class_label:
        names: ['1', '0']
---
# Reviews
"""


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, int):
            Image.new("RGB", (6, 4), (content, 0, 0)).save(folder / name)
        else:
            (folder / name).write_text(content)
    return folder


@pytest.fixture
def repository(tmp_path):
    files = {
        "README.md": CARD,
        ".gitattributes": "*.csv filter=lfs",
        "small/a-0.csv": "n,stars\n1,1\n2,0\n",
        "small/a-1.csv": "n,stars\n3,no\n",
        "small/b.csv": "n,stars\n4,-1\n",
        "small/old.csv": "n,stars\n0,0\n",
        "large/deep/test.jsonl": '{"n": 5, "stars": "0"}\n',
        "loose/train.csv": "n,stars\n6,3\n",
        "loose/test.csv": "n,stars\n7,3\n",
    }
    return write(tmp_path / "repository", files)


@pytest.mark.parametrize(
    ("table", "rows"),
    [
        ("small/train", {"n": [1, 2, 3], "stars": ["no", "1", "no"]}),
        ("train", {"n": [1, 2, 3], "stars": ["no", "1", "no"]}),
        ("unsupervised", {"n": [4], "stars": [None]}),
        ("large", {"n": [5], "stars": ["0"]}),
        ("loose/test", {"n": [7], "stars": [3]}),
    ],
)
def test_a_split_has_the_files_and_classes_of_its_card(repository, tmp_path, table, rows):
    packed = pack(repository, tmp_path / "store", table=table, label="stars")
    assert packed.table == rows
    assert "no part of the dataset: small/old.csv." in packed.reports
    assert ("default config" in packed.reports) == (table == "train")


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (None, "small/train, small/unsupervised, large/train, loose"),
        ("small", "small/train, small/unsupervised.\nChoose"),
        ("loose", "different roles"),
        ("smal/train", 'Did you mean "small/train"'),
    ],
)
def test_splits_and_configs_are_not_joined(repository, tmp_path, table, message):
    with pytest.raises(lf.InputError, match=message):
        pack(repository, tmp_path / "store", table=table)


@pytest.mark.parametrize("front", ["configs: [", "configs:\n- data_files: [{path: a}]"])
def test_a_card_that_cannot_be_read(tmp_path, front):
    folder = write(tmp_path / "in", {"README.md": f"---\n{front}\n---\n", "a.csv": "n\n1\n"})
    with pytest.raises(lf.InputError, match="description can't be read"):
        pack(folder, tmp_path / "store")
    assert pack([folder / "a.csv"], tmp_path / "store")["n"] == [1]


def test_a_saved_dataset_that_lacks_a_shard(tmp_path):
    state = json.dumps({"_data_files": [{"filename": "data-00000-of-00001.arrow"}]})
    with pytest.raises(lf.InputError, match=r"data-00000-of-00001\.arrow, which is not there"):
        pack(write(tmp_path / "in", {"state.json": state}), tmp_path / "store")


def test_images_with_their_table(tmp_path):
    rows = [{"file_name": "b.png", "mask_file_name": "a.png", "boxes": [[1, 2, 3, 4]]}]
    files = {"train/metadata.csv": "file_name,age\n1.png,30\nold/0.png,70\n"}
    files |= {"train/1.png": 10, "train/old/0.png": 20}
    files |= {"test/metadata.jsonl": json.dumps(rows[0]), "test/a.png": 30, "test/b.png": 40}
    folder = write(tmp_path / "in", files)
    with pytest.raises(lf.InputError, match="test, train"):
        pack(folder, tmp_path / "store")
    batch = lf.pack(folder, tmp_path / "train", table="train", label="age").read()
    assert (batch["image"][:, 0, 0, 0].tolist(), batch["y"].tolist()) == ([10, 20], [30, 70])
    batch = lf.pack(folder, tmp_path / "test", table="test").read()
    assert (batch["image"][0, 0, 0, 0], batch["mask"][0, 0, 0, 0]) == (40, 30)
    assert batch["boxes"].tolist() == [[[1, 2, 3, 4]]]


def test_a_changed_image_is_noticed(tmp_path):
    folder = write(tmp_path / "in", {"metadata.csv": "file_name,n\na.png,1\n", "a.png": 10})
    lf.pack(folder, tmp_path / "store")
    Image.new("RGB", (60, 40)).save(folder / "a.png")
    with pytest.raises(lf.StoreError, match="overwrite=True"):
        lf.pack(folder, tmp_path / "store")


def test_a_table_of_media_may_be_utf_16_and_says_if_it_lacks_its_names(tmp_path):
    folder = write(tmp_path / "in", {"metadata.csv": "File,n\na.png,7\n", "a.png": 1, "b.png": 2})
    assert 'metadata.csv has no column "file_name"' in pack(folder, tmp_path / "without").reports
    (folder / "metadata.csv").write_text("file_name,n\na.png,7\nb.png,8\n", "utf-16")
    assert pack(folder, tmp_path / "with")["n"] == [7, 8]


def test_folders_stay_the_classes_where_the_table_has_no_label(tmp_path):
    files = {"metadata.csv": "file_name,n\ncat/a.png,1\n", "cat/a.png": 1, "dog/a.png": 2}
    packed = pack(write(tmp_path / "in", files), tmp_path / "store", label="label")
    assert packed["label"] == ["cat", "dog"]
