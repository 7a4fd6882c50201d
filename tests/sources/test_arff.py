"""Weka's ARFF, and libsvm's groups."""

from datetime import datetime

import pytest
from packed import pack, pack_text

import leanfeed as lf

HEADER = """% A note, with commas
@RELATION 'a set'

@ATTRIBUTE 'petal size'\tREAL % in cm
@attribute grade {0, 1, 'very good', NA}
@attribute note string
@attribute day date "dd/MM/yyyy HH:mm"
@attribute class{no,yes}
@DATA
"""


def test_dense_and_sparse_rows(tmp_path):
    rows = """1.5,1,plain,"01/02/2024 10:30",yes
% a comment
?, 'very good', 'it\\'s 5%, "or"\\nso', ?, no % why
2\tNA\t'?'\t?\tno, {3}

{0 7, 2 "a, b", 4 yes}
{}
"""
    packed = pack_text(tmp_path, HEADER + rows, "data", label="class")
    assert packed.table == {
        "petal size": [1.5, None, 2, 7, 0],
        "grade": ["1", "very good", "NA", "0", "0"],
        "note": ["plain", 'it\'s 5%, "or"\nso', "?", "a, b", None],
        "day": [datetime(2024, 2, 1, 10, 30), None, None, None, None],
        "class": ["yes", "no", "no", "yes", "no"],
    }
    assert "instance weights of 1 " in packed.reports


def test_the_same_values_as_scipy_reads(real_data, tmp_path):
    theirs, _ = pytest.importorskip("scipy.io.arff").loadarff(real_data / "ordinary/iris.arff")
    packed = pack(real_data / "ordinary/iris.arff", tmp_path / "store")
    assert packed["petalwidth"] == theirs["petalwidth"].astype("f4").tolist()
    assert packed["class"] == theirs["class"].astype(str).tolist()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (HEADER + "1,0,a,?\n", "line 10: expected 5 values, found 4"),
        (HEADER + "1,2,a,?,no\n", 'line 10: "grade" declares no value "2"'),
        (HEADER + "1,0,'a,?,no\n", "line 10: can't read the value"),
        (HEADER + "{5 1}\n", "line 10: the index 5"),
        (HEADER + "1,0,a,?,no\n" * 9 + "x,0,a,?,no\n", 'line 19, column "petal size"'),
        ("@relation a\n@attribute bag relational\n", "line 2: only numeric"),
        ("@relation a\n@attribute a real\n", "no @data"),
    ],
    ids=lambda value: repr(value)[-20:],
)
def test_faults(tmp_path, text, message):
    with pytest.raises(lf.InputError, match=message):
        pack_text(tmp_path, text)


def test_a_qid_is_an_exact_group_and_no_feature(tmp_path):
    ids = [2**53 + n // 5 for n in range(100)]
    packed = pack_text(tmp_path, "".join(f"{n % 3} qid:{n} 1:0.5 2:1\n" for n in ids))
    data = lf.open(packed.path)
    assert list(data.fields["x"].columns) == ["c1", "c2"] and data.read()["qid"].tolist() == ids
    train, valid = ({*part.read()["qid"]} for part in data.split(0.5, 0.5, group="qid"))
    assert train and valid and not train & valid
    with pytest.raises(lf.InputError, match="line 2: can't read the pair"):
        pack_text(tmp_path, "1 qid:1 1:2\n0 qid:1.5 1:2\n")
