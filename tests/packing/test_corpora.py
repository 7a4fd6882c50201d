"""Text files and text columns, as text and as tokens."""

import gzip
import itertools
import json
import pickle
import re
import sys
import warnings
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from packed import pack
from support import memory_added, run_command, run_python

import leanfeed as lf
from leanfeed._kernels.words import split
from leanfeed._schema.cells import Cells

pytestmark = pytest.mark.filterwarnings("ignore::leanfeed.DataWarning")

SPACES = [chr(code) for code in range(sys.maxunicode + 1) if chr(code).isspace()]
ENGLISH = ["a dog runs", "a cat sleeps on a mat", "", "the dog sleeps"]
GERMAN = ["ein Hund läuft", "eine Katze schläft", "leer", "der Hund schläft"]


def write(path, lines):
    path.write_bytes("".join(f"{line}\n" for line in lines).encode())
    return path


def rows_of(data, field):
    batch = data.select(field).read()
    return [
        row[mask].tolist() for row, mask in zip(batch[field], batch[f"{field}_mask"], strict=True)
    ]


def decoded(data, field):
    return [*map(data.vocabulary(field).decode, rows_of(data, field))]


def lines_of(path):
    return gzip.decompress(path.read_bytes()).decode().split("\n")[:-1]


@pytest.fixture
def pair(tmp_path):
    return {"source": write(tmp_path / "a.en", ENGLISH), "target": write(tmp_path / "a.de", GERMAN)}


@pytest.fixture(scope="module")
def multi30k(real_data):
    folder = real_data / "parallel/multi30k"
    return {"source": folder / "train.en.gz", "target": folder / "train.de.gz"}


@pytest.fixture(scope="module")
def by_words(multi30k):
    return lf.pack(multi30k, tokenize="words", vocabulary=30_000)


@pytest.mark.slow
@given(
    st.lists(
        st.text(
            st.sampled_from([*SPACES, *"aé€\u200b\u2060\u3001\xa1"]) | st.characters(codec="utf-8")
        )
    )
)
def test_the_kernel_splits_as_python_does(texts):
    cells = Cells.of(texts)
    for by_character, reference in ((False, str.split), (True, list)):
        starts, ends, counts = split(cells.text, cells.starts, cells.ends, by_character)
        assert Cells(cells.text, starts, ends).strings() == [t for s in texts for t in reference(s)]
        assert counts.tolist() == [len(reference(text)) for text in texts]


@pytest.mark.slow
def test_a_real_corpus_decodes_to_its_source(multi30k, by_words):
    by_character = lf.pack(multi30k, tokenize="characters")
    as_text = lf.pack(multi30k).read()
    for side, path in multi30k.items():
        lines = lines_of(path)
        assert decoded(by_words, side) == [" ".join(line.split()) for line in lines]
        assert decoded(by_character, side) == lines == as_text[side].tolist()
        assert rows_of(by_words, side) == [*map(by_words.vocabulary(side).encode, lines)]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "most"),
    [
        ({"batch_size": 128, "bucket": True}, 0.10),
        ({"tokens": 4096}, 0.10),
        ({"batch_size": 8, "pack_length": 1024}, 0.04),  # the shorter side alone leaves 3.3%
    ],
)
def test_a_real_corpus_is_fed_with_little_padding(by_words, options, most):
    masks = [
        b[f"{s}_mask"] for b in by_words.batches(shuffle=True, **options) for s in by_words.fields
    ]
    real = sum(int(mask.sum()) for mask in masks)
    assert real == sum(len(row) for side in by_words.fields for row in rows_of(by_words, side))
    assert 1 - real / sum(mask.size for mask in masks) < most


def test_one_side_fills_packed_rows(by_words):
    feed = by_words.select("source").batches(8, shuffle=True, pack_length=1024)
    assert np.concatenate([batch["source_mask"] for batch in feed]).mean() > 0.98


def test_the_commonest_words_are_kept_and_the_rest_reported(multi30k, tmp_path):
    packed = pack(
        multi30k, tmp_path / "s", tokenize="words", vocabulary={"source": 256, "target": 257}
    )
    assert [field["dtype"] for field in packed.fields.values()] == ["|u1", "<u2"]
    words = lf.open(tmp_path / "s").vocabulary("source")
    counts = Counter(word for line in lines_of(multi30k["source"]) for word in line.split())
    kept = [counts[words.decode([n])] for n in range(4, len(words))]
    assert kept == [count for _, count in counts.most_common(252)]
    assert f"{counts.total() - sum(kept):,} of the {counts.total():,} tokens" in packed.reports
    assert (words.pad, words.unknown, words.start, words.end) == (0, 1, 2, 3)


@pytest.fixture(scope="module")
def rare_words(tmp_path_factory):
    """Two sides with 600,000 different words, of which some common ones come only late."""
    folder, random = tmp_path_factory.mktemp("rare"), np.random.default_rng(0)
    numbers = np.append(random.integers(0, 10**9, 600_000), random.zipf(1.3, 200_000))
    lines = [" ".join(f"w{n}" for n in row) for row in numbers.reshape(-1, 20).tolist()]
    return {"a": write(folder / "a", lines), "b": write(folder / "b", lines[::-1])}


@pytest.mark.slow
@pytest.mark.parametrize("shared", [False, True])
def test_more_words_than_fit_give_the_same_store(rare_words, tmp_path, shared):
    options = {"tokenize": "words", "vocabulary": 5000, "shared_vocabulary": shared}
    sides = {name: str(path) for name, path in rare_words.items()}
    code = f"lf.pack({sides}, sys.argv[1], memory='28MB', **{options})"
    assert memory_added(code, tmp_path / "tight") <= 28e6
    roomy = pack(rare_words, tmp_path / "roomy", **options).manifest
    tight = json.loads((tmp_path / "tight/manifest.json").read_text())
    assert (tight["fields"], tight["parts"]) == (roomy["fields"], roomy["parts"])


@pytest.mark.slow
def test_a_vocabulary_that_cannot_fit_is_refused(rare_words, tmp_path):
    with pytest.raises(lf.BudgetError, match="raise memory"):
        lf.pack(rare_words, tmp_path / "s", tokenize="words", memory="28MB")
    assert not (tmp_path / "s/manifest.json").exists()


def test_a_shared_vocabulary_counts_both_sides(pair):
    data = lf.pack(pair, tokenize="words", shared_vocabulary=True)
    source, target = map(data.vocabulary, pair)
    assert len(source) == len(target) == 4 + len({*" ".join(ENGLISH + GERMAN).split()})
    assert source.encode("dog Hund") == target.encode("dog Hund")
    assert decoded(data, "target") == GERMAN


def test_like_and_append_keep_the_ids(pair, tmp_path):
    train = lf.pack(pair, tmp_path / "train", tokenize="words")
    more = {"source": write(tmp_path / "b.en", ["a zebra runs"])}
    with pytest.warns(lf.DataWarning, match="1 of the 3 tokens"):
        assert decoded(lf.pack(more, like=train), "source") == ["a <unk> runs"]
    more["target"] = write(tmp_path / "b.de", ["der Hund"])
    assert len(lf.concat([train, lf.pack(more, like=train)])) == 5
    for _ in range(2):
        longer = lf.pack(more, tmp_path / "train", tokenize="words", append=True)
        assert decoded(longer, "target") == [*GERMAN, "der Hund"]
    with pytest.raises(lf.InputError, match="other side is new"):
        lf.pack(more | {"target": pair["source"]}, tmp_path / "train", append=True)
    with pytest.raises(lf.InputError, match="not tokenized by characters"):
        lf.pack(more, like=train, tokenize="characters")


def test_a_store_is_reused_only_for_the_same_sides_and_tokens(pair, tmp_path):
    lf.pack(pair, tmp_path / "s", tokenize="words")
    written = (tmp_path / "s/manifest.json").stat().st_mtime_ns
    lf.pack(pair, tmp_path / "s", tokenize="words")
    assert (tmp_path / "s/manifest.json").stat().st_mtime_ns == written
    renamed = dict(zip("ab", pair.values(), strict=True))
    for source, tokenize in ((renamed, "words"), (pair, "characters"), (pair, str.split)):
        with pytest.raises(lf.StoreError, match="other options"):
            lf.pack(source, tmp_path / "s", tokenize=tokenize)


def test_only_a_line_feed_ends_a_line(tmp_path):
    lines = ["a\rb", "c\x0bd\x0ce", "f\x85g\u2028h\u2029i", "", '"j, k', "NA", "\0", "l\r"]
    (tmp_path / "a").write_bytes(("\ufeff" + "\r\n".join(lines)).encode())
    assert lf.pack(tmp_path / "a", format="text").read()["text"].tolist() == lines
    assert decoded(lf.pack(tmp_path / "a", tokenize="characters"), "text") == lines


@pytest.mark.parametrize("lengths", [(100_000, 99_999), (3, 70_000), (2, 0)])
def test_unequal_sides_are_refused_with_both_counts(tmp_path, lengths):
    sides = {
        n: write(tmp_path / n, ["a b c"] * size) for n, size in zip("ab", lengths, strict=True)
    }
    with pytest.raises(lf.InputError, match=f"a has {lengths[0]:,} and .*b has {lengths[1]:,}"):
        lf.pack(sides, tmp_path / "s", tokenize="words")
    assert not (tmp_path / "s/manifest.json").exists()


def test_sides_of_very_different_line_lengths_stay_paired(tmp_path):
    numbers = range(30_000)
    long = write(tmp_path / "b", (f"{n} " * (1 + n % 40) for n in numbers))
    batch = lf.pack({"a": write(tmp_path / "a", numbers), "b": long}, memory="24MB").read()
    assert [*map(int, batch["a"])] == [int(it.split()[0]) for it in batch["b"]] == [*numbers]


@pytest.mark.parametrize("tokenize", [None, "words"])
def test_blank_lines_drop_their_pair_on_request(tmp_path, tokenize):
    sides = {"a": write(tmp_path / "a", ["1", "", "3", " "]), "b": write(tmp_path / "b", "xy z")}
    assert len(lf.pack(sides, tokenize=tokenize)) == 4
    with pytest.warns(lf.DataWarning, match="Dropped 3 rows"):
        data = lf.pack(sides, tokenize=tokenize, empty_lines="drop")
    found = [decoded(data, side) if tokenize else data.read()[side].tolist() for side in sides]
    assert found == [["1"], ["x"]]


@pytest.mark.parametrize("tokenize", [None, "words"])
def test_invalid_utf8_is_named_or_skipped_with_its_pair(tmp_path, tokenize):
    (tmp_path / "b.de").write_bytes(b"gut\n" * 7000 + b"b\xf6se\nEnde\n")
    sides = {"a": write(tmp_path / "a.en", range(7002)), "b": tmp_path / "b.de"}
    with pytest.raises(lf.InputError, match=r"b\.de, line 7,001: .*utf-8"):
        lf.pack(sides, tmp_path / "s", tokenize=tokenize)
    data = lf.pack(sides, tmp_path / "s", tokenize=tokenize, bad_rows="skip")[-2:]
    found = [decoded(data, side) if tokenize else data.read()[side].tolist() for side in sides]
    assert found == [["6999", "7001"], ["gut", "Ende"]]
    assert lf.pack(sides, encoding="latin-1").read()["b"][-2] == "böse"


def test_a_line_too_big_for_the_budget_is_named(tmp_path):
    path = write(tmp_path / "a.txt", ["a b", "c " * 1_000_000, "d"])
    with pytest.raises(lf.BudgetError, match=r"a\.txt, line 2"):
        lf.pack(path, tokenize="words", memory="40MB")
    assert [*map(len, rows_of(lf.pack(path, tokenize="words"), "text"))] == [2, 1_000_000, 1]


def test_sentences_are_told_from_tables(multi30k, tmp_path):
    assert lf.pack(multi30k["target"]).read()["text"].tolist() == lines_of(multi30k["target"])
    table = write(tmp_path / "t.txt", ["name city size", "ann oslo large", "bob rome small"] * 9)
    assert "text" not in lf.pack(table).fields


@pytest.mark.parametrize("tokenize", ["words", {"review": "words"}])
def test_a_text_column_of_a_table(tmp_path, tokenize):
    rows = ['1,"good, very good",red,4.5', "0,bad film,blue,1", "1,,red,3"]
    path = write(tmp_path / "t.csv", ["liked,review,colour,stars", *rows * 30])
    data = lf.pack(path, label="liked", tokenize=tokenize)
    assert [*data.fields] == ["x", "categories", "y", "review"]
    assert decoded(data[:3], "review") == ["good, very good", "bad film", ""]
    assert decoded(lf.pack(path, like=data), "review") == decoded(data, "review")


def test_text_that_spells_a_mark_is_a_word():
    data = lf.pack({"x": ["<pad> <s> a </s>"], "y": ["<unk> b"]}, tokenize="words")
    assert min(rows_of(data, "x")[0] + rows_of(data, "y")[0]) == 4
    assert decoded(data, "x") == ["<pad> <s> a </s>"]


def test_a_field_of_classes_is_not_tokenized():
    data = lf.pack({"text": ["good film", "bad film"], "y": ["pos", "neg"]}, tokenize="words")
    assert data.classes == ["neg", "pos"] and decoded(data, "text")[1] == "bad film"


@pytest.mark.slow
def test_a_function_that_gives_strings(pair, tmp_path):
    def shout(text):
        return re.findall(r"\w+", text.upper())

    data = lf.pack(pair, tmp_path / "s", tokenize=shout)
    assert decoded(data, "source") == [line.upper() for line in ENGLISH]
    words = pickle.loads(pickle.dumps(data.vocabulary("source")))
    assert words.encode("A dog!") == words.encode(["A", "DOG"])
    assert rows_of(lf.pack(pair, like=data), "target") == rows_of(data, "target")
    elsewhere = """
        import sys, leanfeed as lf
        try:
            lf.pack({"source": sys.argv[2]}, like=sys.argv[1])
        except lf.InputError as error:
            print(error)
    """
    assert "Pass the same function" in run_python(elsewhere, tmp_path / "s", pair["source"])
    spaced = lf.pack({"text": ["a  b "]}, tokenize=lambda text: text.split(" "))
    assert decoded(spaced, "text") == ["a  b "]


@pytest.mark.slow
def test_a_function_is_known_by_what_it_does(pair, tmp_path):
    script = """
        import re, sys, leanfeed as lf
        STOP, WORD = {"a", "the", "on", sys.argv[3]}, re.compile(r"\\w+")
        try:
            lf.pack(sys.argv[1], sys.argv[2], tokenize=lambda s: [
                w for w in WORD.findall(s) if w not in STOP
            ])
        except lf.StoreError:
            print("changed")
    """
    runs = [run_python(script, pair["source"], tmp_path / "s", word) for word in ("x", "x", "dog")]
    assert runs == ["", "", "changed\n"]


def test_a_function_that_gives_ids(pair, tmp_path):
    packed = pack(pair, tmp_path / "s", tokenize=lambda text: list(text.encode()))
    data = lf.open(tmp_path / "s")
    assert rows_of(data, "target") == [list(line.encode()) for line in GERMAN]
    assert packed.fields["target"]["dtype"] == "|u1"
    assert data.vocabulary("target").encode("ä") == [195, 164]
    with pytest.raises(lf.InputError, match="has the id 195"):
        lf.pack(pair, tokenize=lambda text: list(text.encode()), vocabulary=128)


def test_a_list_of_words_is_used_as_it_is(pair):
    data = lf.pack(pair["source"], tokenize="words", vocabulary=["dog", "a"])
    assert rows_of(data, "text")[0] == [5, 4, 1]


def test_a_batch_decodes_without_its_marks(pair):
    data = lf.pack(pair, tokenize="words")
    (batch,) = data.batches(4, shuffle=False, add_start=True, add_end=True)
    assert data.vocabulary("source").decode(batch["source"]) == ENGLISH
    with pytest.raises(lf.InputError, match="-100 is not among"):
        data.vocabulary("source").decode([4, -100])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tokenize": "word"}, 'Did you mean "words"'),
        ({"tokenize": 3}, "tokenize takes"),
        ({"tokenize": str.lower}, "returned a str"),
        ({"tokenize": lambda text: ["a", 1]}, "strings throughout"),
        ({"tokenize": {"sorce": "words"}}, 'Did you mean "source"'),
        ({"tokenize": "words", "vocabulary": 4}, "at least 5"),
        ({"tokenize": "words", "vocabulary": ["a", "a"]}, "each of them once"),
        ({"tokenize": "words", "vocabulary": {"source": 9}, "shared_vocabulary": True}, "one voc"),
        ({"vocabulary": 100}, "needs tokens"),
        ({"empty_lines": "skip"}, "must be one of"),
    ],
)
def test_pointless_options_are_refused(pair, options, message):
    with pytest.raises(lf.InputError, match=message):
        lf.pack(pair, **options)


def test_a_dict_of_array_files(tmp_path):
    np.save(tmp_path / "x.npy", x := np.arange(12, dtype=np.float32).reshape(4, 3))
    np.save(tmp_path / "y.npy", np.arange(4))
    batch = lf.pack({"x": tmp_path / "x.npy", "y": tmp_path / "y.npy"}).read()
    assert np.array_equal(batch["x"], x) and batch["y"].tolist() == [0, 1, 2, 3]


@pytest.mark.slow
def test_the_command_packs_a_pair(pair, tmp_path):
    sides = [f"{name}={path}" for name, path in pair.items()]
    done = run_command("pack", *sides, tmp_path / "s", "--tokenize", "words", "--vocabulary", "100")
    assert done.returncode == 0, done.stderr
    assert decoded(lf.open(tmp_path / "s"), "target") == GERMAN


@pytest.fixture
def t5_file(tmp_path, monkeypatch):
    """A tokenizer of T5's kind and size, in the Hub's cache as a download would leave it."""
    pytest.importorskip("tokenizers")
    constants = pytest.importorskip("huggingface_hub.constants")
    letters = "abdeghilmnorstuäöüEH0123456789.▁"
    pieces = ["".join(it) for size in (1, 2, 3) for it in itertools.product(letters, repeat=size)]
    scores = [[piece, -5 - n / 10_000] for n, piece in enumerate(pieces)]
    marks = [["<pad>", 0.0], ["</s>", 0.0], ["<unk>", 0.0]]
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    added = [{"id": n, "content": it, "special": True, **flags} for n, (it, _) in enumerate(marks)]
    spaces = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "always", "split": True}
    ended = [
        {"Sequence": {"id": "A", "type_id": 0}},
        {"SpecialToken": {"id": "</s>", "type_id": 0}},
    ]
    definition = {
        "version": "1.0",
        "added_tokens": added,
        "pre_tokenizer": spaces,
        "post_processor": {
            "type": "TemplateProcessing",
            "single": ended,
            "pair": [*ended, {"Sequence": {"id": "B", "type_id": 0}}],
            "special_tokens": {"</s>": {"id": "</s>", "ids": [1], "tokens": ["</s>"]}},
        },
        "decoder": spaces,
        "model": {"type": "Unigram", "unk_id": 2, "vocab": [*marks, *scores][:32_100]},
    }
    commit = "0" * 40
    model = tmp_path / "hub/models--google-t5--t5-small"
    file = model / "snapshots" / commit / "tokenizer.json"
    for path, text in ((file, json.dumps(definition)), (model / "refs/main", commit)):
        path.parent.mkdir(parents=True)
        path.write_text(text)
    monkeypatch.setenv("HF_HUB_CACHE", str(model.parent))
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(model.parent))
    return str(file)


def runnable(tokenizer):
    return tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer


@pytest.mark.slow
def test_a_hugging_face_tokenizer_gives_its_own_ids(t5_file, real_data, tmp_path):
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(t5_file)
    direct, path = runnable(tokenizer), real_data / "parallel/multi30k/val.de.gz"
    expected = [direct.encode(line).ids for line in lines_of(path)]
    for tokenize in ("google-t5/t5-small", t5_file, tokenizer, direct):
        data = lf.pack({"a": path, "b": path}, tokenize=tokenize)
        assert rows_of(data, "a") == rows_of(data, "b") == expected
    assert rows_of(lf.pack({"a": path}, like=data), "a") == expected
    words = data.vocabulary("a")
    assert (len(words), words.pad, words.end, words.unknown, words.start) == (32_100, 0, 1, 2, None)
    assert words.encode("Ein Hund.") == direct.encode("Ein Hund.").ids
    assert words.decode(expected[0]) == direct.decode(expected[0])


@pytest.mark.slow
def test_a_hugging_face_tokenizer_keeps_to_the_budget(t5_file, multi30k, tmp_path):
    options = {"tokenize": "google-t5/t5-small", "memory": 40_000_000}
    while True:
        try:
            lf.pack(multi30k["target"], tmp_path / "a", **options)
            break
        except lf.BudgetError as error:
            options["memory"] = error.needed
    code = f"lf.pack(sys.argv[1], sys.argv[2], **{options})"
    assert memory_added(code, multi30k["target"], tmp_path / "b") <= options["memory"]


def test_a_tokenizer_never_pads_and_its_cuts_are_reported(tmp_path):
    pytest.importorskip("tokenizers")
    padding = {"strategy": {"Fixed": 8}, "direction": "Right", "pad_to_multiple_of": None}
    definition = {
        "version": "1.0",
        "truncation": {
            "direction": "Right",
            "max_length": 3,
            "strategy": "LongestFirst",
            "stride": 0,
        },
        "padding": padding | {"pad_id": 0, "pad_type_id": 0, "pad_token": "[PAD]"},
        "added_tokens": [],
        "pre_tokenizer": {"type": "Whitespace"},
        "model": {
            "type": "WordLevel",
            "vocab": {"[PAD]": 0, "[UNK]": 1, "a": 2},
            "unk_token": "[UNK]",
        },
    }
    (tmp_path / "tokenizer.json").write_text(json.dumps(definition))
    with warnings.catch_warnings(record=True, action="always") as caught:
        data = lf.pack({"text": ["a", "a b a a"]}, tokenize=tmp_path)
    assert rows_of(data, "text") == [[2], [2, 1, 2]]
    assert "set to truncate" in str(caught[-1].message)
