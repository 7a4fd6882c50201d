"""GroundHog's HDF5 pair and its pickled vocabularies."""

import pickle
from collections import OrderedDict

import numpy as np
import pytest
from packed import pack

import leanfeed as lf
from leanfeed._sources.binary.groundhog import read_sentences
from leanfeed._system import Room

h5py = pytest.importorskip("h5py")

INDEX = np.dtype([("length", "<u4"), ("pos", "<u4")])  # PyTables sorts the columns by name
WORDS = {"UNK": 1, "<s>": 0, "</s>": 0, "the": 2, "café": 3, "is": 4}
SENTENCES = [[2, 3, 4], [], [3, 1], [4]]


def write(path, sentences, order=slice(None)):
    lengths = [len(sentence) for sentence in sentences]
    index = np.array([*zip(lengths, np.cumsum(lengths) - lengths, strict=True)], INDEX)
    with h5py.File(path, "w") as file:
        file.create_dataset("phrases", data=np.concatenate(sentences), dtype="i4", maxshape=(None,))
        file.create_dataset("indices", data=index[order], maxshape=(None,))
    return path


def as_python_2(words):
    """The bytes of cPickle's protocol 2, in which a word is a string of bytes."""
    entries = (b"U%c%bK%c" % (len(w.encode()), w.encode(), n) for w, n in words.items())
    return b"\x80\x02}q\x01(" + b"".join(entries) + b"u."


def ids_of(packed, field):
    return [row.tolist() for row in packed.field(field)]


@pytest.mark.parametrize(
    "content",
    [
        as_python_2(WORDS),
        b"(dp1\nI0\nS'<s>'\np2\nsI2\nS'the'\np3\nsI3\nS'caf\\xc3\\xa9'\np4\nsI4\nS'is'\np5\ns.",
        pickle.dumps(OrderedDict((word.encode(), n) for word, n in WORDS.items()), 2),
        pickle.dumps(WORDS),
    ],
    ids=["Python 2", "inverted, protocol 0", "ordered", "Python 3"],
)
def test_a_pair_keeps_its_ids_and_its_words(tmp_path, content):
    (tmp_path / "vocab.pkl").write_bytes(content)
    sides = {
        "x": write(tmp_path / "a.h5", SENTENCES),
        "y": write(tmp_path / "b.h5", SENTENCES[::-1]),
    }
    packed = pack(sides, tmp_path / "s", vocabulary=dict.fromkeys(sides, tmp_path / "vocab.pkl"))
    assert (ids_of(packed, "x"), ids_of(packed, "y")) == (SENTENCES, SENTENCES[::-1])
    data = lf.open(tmp_path / "s")
    words = data.vocabulary("x")
    assert (len(words), words.pad, words.unknown, words.start, words.end) == (5, 0, 1, 0, 0)
    assert words.decode(data.read()["x"]) == ["the café is", "", "café UNK", "is"]
    (tmp_path / "new.txt").write_text("the café was\n")
    assert ids_of(pack({"x": tmp_path / "new.txt"}, tmp_path / "t", like=data), "x") == [[2, 3, 1]]


def test_many_sentences_in_any_order_take_the_smallest_type(tmp_path):
    random = np.random.default_rng(0)
    sentences = [random.integers(0, 30_000, n).tolist() for n in random.integers(0, 50, 8000)]
    order = np.append(np.arange(7900), random.permutation(100) + 7900)
    packed = pack(write(tmp_path / "a.h5", sentences, order), tmp_path / "s", memory="45MB")
    assert ids_of(packed, "text") == [sentences[n] for n in order]
    assert packed.fields["text"]["dtype"] == "<u2"


def test_ids_past_the_vocabulary_become_unknown(tmp_path):
    packed = pack(write(tmp_path / "a.h5", [[2, 9, 4]]), tmp_path / "s", vocabulary=5)
    assert ids_of(packed, "text") == [[2, 1, 4]]
    assert "1 of the 3 tokens" in packed.reports


def test_positions_that_overflowed_are_followed():
    class Phrases:
        def __len__(self):
            return 2**32 + 10

        def __getitem__(self, span):
            return np.array([span.start])

    index = np.array([(2**32 - 1, 0), (3, 2**32 - 1), (4, 2)], INDEX)
    batches = read_sentences({"indices": index, "phrases": Phrases()}, "a", Room(8, 2, 2**62))
    assert [batch.values["text"].values[0] for batch in batches] == [0, 2**32 - 1, 2**32 + 2]


def test_unequal_and_damaged_files_are_refused(tmp_path):
    sides = {"a": write(tmp_path / "a.h5", SENTENCES), "b": write(tmp_path / "b.h5", SENTENCES[1:])}
    with pytest.raises(lf.InputError, match=r"a\.h5 has 4 and .*b\.h5 has 3"):
        lf.pack(sides)
    with h5py.File(sides["a"], "r+") as file:
        file["phrases"].resize((4,))
    with pytest.raises(lf.InputError, match=r"a\.h5, row 3"):
        lf.pack(sides["a"])


def test_a_pickle_is_never_run(tmp_path):
    source, trace = write(tmp_path / "a.h5", SENTENCES), tmp_path / "ran"
    makes_a_folder = b"cos\nmkdir\n(V%b\ntR." % bytes(trace)
    for content in (makes_a_folder, b"", pickle.dumps([1]), pickle.dumps({"a": 10**12})):
        (tmp_path / "vocab.pkl").write_bytes(content)
        with pytest.raises(lf.InputError, match=r"vocab\.pkl is not a pickled dict"):
            lf.pack(source, vocabulary=tmp_path / "vocab.pkl")
    assert not trace.exists()
    pickle.loads(makes_a_folder)
    assert trace.exists()
