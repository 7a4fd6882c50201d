"""Lists of words: as inputs, as sets of labels, and as a label for each token."""

import json
import pickle
import warnings

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from support import memory_added

import leanfeed as lf

pytestmark = pytest.mark.filterwarnings("error::leanfeed.DataWarning")

GENRES = [["war", "drama"], ["science fiction"], [], ["drama", "NA"]]


def films(genres=GENRES, **options):
    return lf.pack(pd.DataFrame({"n": range(len(genres)), "genres": genres}), **options)


def hot(data):
    """Each row's classes, as its batch shows them."""
    return [{data.classes[n] for n in row.nonzero()[0]} for row in data.read()["y"]]


def test_an_input_is_padded_codes():
    data = films()
    batch = data.read()
    assert batch["genres"].tolist() == [[1, 2], [3, 0], [0, 0], [2, 4]]
    assert batch["genres_mask"].sum(axis=1).tolist() == [2, 1, 0, 2]
    assert data.to_pandas()["genres"].tolist() == GENRES
    assert data[1]["genres"].tolist() == [3]


def test_tags_are_multi_hot():
    data = films(label="genres")
    assert data.classes == ["NA", "drama", "science fiction", "war"]
    assert data.read()["y"].tolist() == [[0, 1, 0, 1], [0, 0, 1, 0], [0, 0, 0, 0], [1, 1, 0, 0]]
    assert data.fields["y"].shape == (4,)
    assert len(data.describe().columns["genres"].top) == 4


def test_a_label_for_each_token_stays_beside_its_token():
    rows = [
        {"words": ["Ada", "is", "here"], "tags": ["PER", "O", "O"]},
        {"words": ["New York", "sleeps"], "tags": ["LOC", "O"]},
    ]
    data = lf.pack(rows, label="tags", tokenize="words")
    assert data.classes == ["LOC", "O", "PER"]
    (batch,) = data.batches(2, shuffle=False, add_start=True)
    assert batch["y"].tolist() == [[-1, 2, 1, 1], [-1, 0, 1, -1]]
    assert (batch["y_mask"] == batch["words_mask"]).all()
    assert data.vocabulary("words").decode(batch["words"][1, 1:2]) == "New York"


@pytest.mark.parametrize(
    "spell",
    [
        "|".join,
        "; ".join,
        ", ".join,
        json.dumps,
        str,
        lambda words: str(np.array(words)),
        lambda words: f"[{', '.join(words)}]",
    ],
)
def test_a_cell_of_text_may_spell_the_list(tmp_path, spell):
    genres = [["war", "science fiction"], ["drama"], ["drama", "war"]]
    frame = pd.DataFrame({"n": [1, 2, 3], "genres": [spell(it) for it in genres]})
    frame.to_csv(tmp_path / "a.csv", index=False)
    data = lf.pack(tmp_path / "a.csv", types={"genres": "categories"})
    assert data.to_pandas()["genres"].tolist() == genres
    assert hot(lf.pack(frame, label="genres", types={"genres": "categories"})) == [
        set(it) for it in genres
    ]


def test_numbers_may_be_named_as_categories():
    data = films([[70, 3], [3], [2**60 + 1]], types={"genres": "categories"})
    assert data.to_pandas()["genres"].tolist() == [["70", "3"], ["3"], [str(2**60 + 1)]]
    assert films([[2, 10], [1]], label="genres", types={"genres": "multi_hot"}).classes == [
        "1",
        "2",
        "10",
    ]


@pytest.mark.slow
def test_a_separator_that_the_first_rows_lack_is_reported(tmp_path):
    (tmp_path / "a.csv").write_text("n,tags\n" + "1,haze primary\n" * 200_000 + "2,a|b\n")
    with pytest.warns(lf.DataWarning, match="1 row.* split at spaces"):
        lf.pack(tmp_path / "a.csv", types={"tags": "categories"})


def test_a_repeat_that_multi_hot_hides_is_reported():
    with pytest.warns(lf.DataWarning, match='1 row.* twice in "genres"'):
        films([["a", "b"]] * 50 + [["a", "a"]], label="genres")
    assert films([["b", "a"]], label="genres", types={"genres": "classes"}).read()[
        "y"
    ].tolist() == [[1, 0]]


def test_sentences_and_records_stay_json():
    sentences = [[f"this is the sentence numbered {n}"] for n in range(20)]
    for values in (sentences, [[{"a": 1}], []]):
        assert films(values).fields["genres"].dtype == object
        assert films(values).to_pandas()["genres"].tolist() == values


@pytest.mark.slow
@pytest.mark.parametrize(
    ("first", "last", "dtype"), [([], ["a"], "int32"), (["a"], [{"b": 1}], "object")]
)
def test_late_rows_correct_the_guess(tmp_path, first, last, dtype):
    lines = [json.dumps({"v": first})] * 300_000 + [json.dumps({"v": last})]
    (tmp_path / "a.jsonl").write_text("\n".join(lines))
    data = lf.pack(tmp_path / "a.jsonl")
    assert data.fields["v"].dtype == dtype
    assert data[-2:].to_pandas()["v"].tolist() == [first, last]


def test_what_is_no_list_of_words_is_refused():
    with pytest.raises(lf.InputError, match="expected a list of words"):
        films([[{"a": 1}], [{"a": 2}]], label="genres")
    with pytest.raises(lf.InputError, match="type for labels"):
        films(types={"genres": "multi_hot"})
    with pytest.raises(lf.InputError, match="lists of strings, and not text"):
        films(tokenize={"genres": "characters"})


def test_views_unite_other_classes(tmp_path):
    sets = [[["b"], ["b", "d"]], [["d"], ["b"]], [["a", "d"], ["c"]], [["b"]]]
    parts = [films(it, label="genres") for it in sets]
    wanted = [set(row) for rows in sets for row in rows]
    joined = lf.concat([lf.concat(parts[:2]), *parts[2:]])
    assert hot(joined) == hot(pickle.loads(pickle.dumps(joined))) == wanted
    assert hot(lf.pack(joined, tmp_path / "saved")) == wanted
    assert hot(joined.sort("n")[[0, -1]]) == [wanted[0], wanted[5]]
    feed = lf.mix(parts, [1] * 4, rows=8).batches(4, shuffle=True, rank=1, world_size=3)
    assert {batch["y"].shape[1] for batch in feed} == {4}


@pytest.mark.parametrize("label", [None, "genres"])
def test_where_compares_its_words(label):
    dramas = films(label=label).where(lambda c: (c["genres"] == "drama").any(axis=1))
    assert dramas.to_pandas()["n"].tolist() == [0, 3]


def test_multi_hot_numbers_never_compare_with_words():
    data = films(label="genres")
    assert len(data.where(lambda c: c["y"].sum(axis=1) == 2)) == 2
    with pytest.raises(lf.InputError):
        data.where(lambda c: (c["y"] == "drama").any(axis=1))
    with pytest.raises(lf.InputError):
        data.split(0.5, 0.5, stratify="y")


def test_an_encoder_keeps_the_columns_of_its_classes():
    encode = lf.Encoder().fit(films([["b"], ["c"]], label="genres"))
    other = films([["a", "c"], ["c"]], label="genres").map(encode)
    assert other.classes == ["b", "c", "a"]
    assert other.read()["y"].tolist() == [[0, 1, 1], [0, 1, 0]]
    with pytest.raises(lf.InputError, match="one a row"):
        lf.Encoder(balance=True).fit(films(label="genres"))


@pytest.mark.framework
def test_hugging_face_names_a_list_of_labels():
    pytest.importorskip("datasets")
    from datasets import ClassLabel, Dataset, Features, List

    features = Features({"tags": List(ClassLabel(names=["O", "PER", "LOC"]))})
    source = Dataset.from_dict({"tags": [[1, 0, -1], [2]]}, features)
    data = lf.pack(source, label="tags")
    assert data.classes == ["O", "PER", "LOC"]
    assert data.read()["y"].tolist() == [[1, 0, -1], [2, -1, -1]]
    assert lf.pack(source, label="tags", types={"tags": "multi_hot"}).read()["y"].tolist() == [
        [1, 1, 0],
        [0, 0, 1],
    ]
    assert lf.pack(source).read()["tags"].tolist() == [[1, 0, -1], [2, 0, 0]]


@pytest.mark.cluster
@pytest.mark.parametrize("options", [{"label": "v"}, {"max_categories": {"v": 3}}, {}])
def test_a_cluster_gives_what_one_process_does(tmp_path, dask_client, options):
    warnings.simplefilter("ignore", lf.DataWarning)
    for part, words in enumerate(["dcb", "ade", "fda"]):
        lines = [json.dumps({"v": list(words[: 1 + n % 3])}) for n in range(30 + part)]
        (tmp_path / f"{part}.jsonl").write_text("\n".join(lines))
    one = lf.pack(tmp_path / "*.jsonl", tmp_path / "one", **options)
    many = lf.pack(tmp_path / "*.jsonl", tmp_path / "many", cluster=dask_client, **options)
    assert pa.table(many).equals(pa.table(one))
    np.testing.assert_equal(many.read(), one.read())


@pytest.mark.slow
def test_the_budget_holds(tmp_path):
    row = json.dumps({"v": [f"w{n}" for n in range(300)], "y": ["a", "b"]})
    (tmp_path / "a.jsonl").write_text(f"{row}\n" * 20_000)
    code = 'assert len(lf.pack(sys.argv[1], label="y", memory="72MB")) == 20_000'
    assert memory_added(code, tmp_path / "a.jsonl") <= 72e6
