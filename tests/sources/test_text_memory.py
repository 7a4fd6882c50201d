"""Each text format packs a file of ten times the budget."""

import bz2
import lzma
from functools import partial

import pyarrow as pa
import pytest
from isal import igzip
from support import memory_added

pytestmark = pytest.mark.slow

WORDS = "café au lait " * 400
ROW = f'{{"n": 1.5, "text": "{WORDS}"}}'
ARFF = "@relation r\n@attribute n real\n@attribute text string\n@data\n"
PAIRS = " ".join(f"{n}:0.123456789012" for n in range(1, 100))
# The start, a row, what parts rows, the end; and the budget in MB.
TEXTS = {
    "csv": ("n,text\n", f"1.5,{WORDS}", "\n", "", 24),
    "jsonl": ("", ROW, "\n", "", 64),
    "array": ("[", ROW, ",", "]", 24),
    "arrays in a row": ("[", ROW, "]\n[", "]", 24),
    "document": ('{"v": 1, "data": [', ROW, ",", "]}", 24),
    "document of columns": ('{"text": [', f'"{WORDS}"', ",", "]}", 24),
    "arff": (ARFF, f"1.5,'{WORDS}'", "\n", "", 24),
    "libsvm": ("", f"1 qid:7 {PAIRS}", "\n", "", 24),
}
COMPRESSORS = {
    "gzip": partial(igzip.compress, compresslevel=1),
    "bzip2": bz2.compress,
    "xz": partial(lzma.compress, preset=0),
    "zstd": partial(pa.compress, codec="zstd", asbytes=True),
}


def check(folder, start, row, between, end, budget, kind="gzip", encoding="utf-8"):
    """One compressed stream is repeated, so the file is quick to make."""
    compress = COMPRESSORS[kind]
    stream = ((between + row) * 125).encode(encoding)
    copies = 10 * budget * 10**6 // len(stream) + 1
    first, last = (compress(text.encode(encoding)) for text in (start + row, end))
    (folder / "data").write_bytes(first + compress(stream) * copies + last)
    code = f"""
        import shutil
        data = lf.pack(sys.argv[1], sys.argv[1] + ".lf", memory="{budget}MB")
        assert len(data) == {125 * copies + 1}
        shutil.rmtree(sys.argv[1] + ".lf")
    """
    assert memory_added(code, folder / "data") <= budget * 10**6


@pytest.mark.parametrize("kind", TEXTS)
def test_each_format(tmp_path, kind):
    check(tmp_path, *TEXTS[kind])


@pytest.mark.parametrize("kind", ["bzip2", "xz", "zstd"])
def test_each_compression(tmp_path, kind):
    check(tmp_path, *TEXTS["csv"][:-1], 28, kind)


def test_an_encoding_that_is_guessed(tmp_path):
    check(tmp_path, *TEXTS["csv"][:-1], 60, encoding="cp1252")
