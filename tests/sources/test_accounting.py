"""Each row of a text file is packed or reported, and a guess is right, corrected or reported."""

import bz2
import csv
import gzip
import io
import lzma
import random
import re
from functools import partial

import pyarrow as pa
import pytest
from packed import pack, pack_text

import leanfeed as lf

zstandard = pytest.importorskip("zstandard")

COMPRESSORS = {
    "gzip": partial(gzip.compress, compresslevel=1),
    "bzip2": partial(bz2.compress, compresslevel=1),
    "xz": partial(lzma.compress, preset=0),
    "zstd": zstandard.ZstdCompressor(write_checksum=True).compress,
}
# A row's text and last cell. Every damaged one is a bad row, or a plain one if nothing is quoted.
SOUND = ["plain words|1", "é|0", '"with | inside"|1', '"two\nlines"|0', '"say ""hi"""|1']
DAMAGED = ['"left open|1', '"Stop" he said|0', "short", "too|many|1", "word|oops", '"cut']


def random_table(chance):
    separator = chance.choice(",;\t|")
    sound = SOUND[: chance.choice([2, 5])]
    rate = chance.choice([0.001, 0.02, 0.1])
    lines = []
    for n in range(chance.choice([300, 3000, 20_000])):
        cells = chance.choice(DAMAGED if n > 10 and chance.random() < rate else sound)
        lines.append(f"{n}|{cells}".replace("|", separator))
    return separator.join(["id", "text", "y"]), lines


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(24))
def test_rows_packed_and_rows_reported_are_the_rows_of_the_file(tmp_path, seed):
    chance = random.Random(seed)
    header, lines = random_table(chance)
    ending = chance.choice(["\n", "\r\n"])
    content = (ending.join([header, *lines]) + chance.choice(["", ending])).encode()
    cuts = [0, *sorted(chance.sample(range(len(content)), 3)), None]
    compress = chance.choice([bytes, *COMPRESSORS.values()])
    content = b"".join(compress(content[cuts[n] : cuts[n + 1]]) for n in range(4))
    options = {"bad_rows": "skip", "types": {"id": "int64", "y": "number"}}
    packed = pack_text(tmp_path, content, memory=chance.choice(["32MB", None]), **options)
    reported = []
    if (listed := tmp_path / "store.bad_rows.csv").exists():
        with listed.open(newline="") as file:
            reported = [re.match(r"\d*", row["text"])[0] for row in csv.DictReader(file)]
        assert f"Skipped {len(reported):,} bad row" in packed.reports
    assert sorted([*packed["id"], *map(int, reported)]) == list(range(len(lines)))


@pytest.mark.parametrize("kind", [*COMPRESSORS, "lz4"])
@pytest.mark.parametrize("damage", ["start", "middle", "cut", "magic alone", "junk after"])
def test_a_damaged_later_stream_is_refused(tmp_path, kind, damage):
    compress = COMPRESSORS.get(kind, partial(pa.compress, codec="lz4", asbytes=True))
    if (kind, damage) == ("lz4", "middle"):
        pytest.skip("these frames have no checksum")
    rows = b"".join(b"%d,%d\n" % (n, n * n) for n in range(1000))
    first, second = compress(b"a,b\n" + rows), bytearray(compress(rows))
    if damage in ("start", "middle"):
        second[0 if damage == "start" else len(second) // 2] ^= 0x55
    later = {"cut": second[:-3], "magic alone": second[:2], "junk after": second + b"1,2\n"}
    with pytest.raises(lf.InputError, match="cut off or damaged"):
        pack_text(tmp_path, first + later.get(damage, second + first), bad_rows="skip")


@pytest.mark.parametrize("kind", COMPRESSORS)
def test_streams_may_be_empty_or_padded(tmp_path, kind):
    streams = map(COMPRESSORS[kind], [b"a,b\n1,2\n", b"", b"3,4\n"])
    assert pack_text(tmp_path, bytes(4).join(streams) + bytes(8))["a"] == [1, 3]


def test_a_long_zstd_window_is_read_if_the_budget_has_room(tmp_path):
    options = zstandard.ZstdCompressionParameters(window_log=28, write_content_size=False)
    stream = zstandard.ZstdCompressor(compression_params=options).compressobj()
    content = stream.compress(b"a,b\n1,2\n") + stream.flush()
    assert pack_text(tmp_path, content, memory="1GB")["b"] == [2]
    with pytest.raises(lf.BudgetError, match="zstd decoder"):
        pack_text(tmp_path, content, memory="100MB")


def sentences(changed, separator="\t", rows=1000):
    texts = [changed.get(n, f"sentence number {n} is here") for n in range(rows)]
    lines = [f"{text}{separator}{n % 2}\n" for n, text in enumerate(texts)]
    return texts, f"text{separator}y\n" + "".join(lines)


@pytest.mark.slow
@pytest.mark.parametrize("at", [3, 500, 19_000])
@pytest.mark.parametrize(
    "strays",
    [
        {0: '"Stop," he said'},
        {0: '"never closed'},
        {0: '"it opens here', 200: 'and closes here."'},
        {0: '"it opens here', 1: 'and closes at once."'},
        {-2: '"Whole."', 0: '"it opens here', 30: 'a 5" disk'},
    ],
    ids=["stray", "open", "swallowing", "swallowing one", "after a sound one"],
)
def test_quotes_in_an_unquoted_file_are_text_wherever_they_come(tmp_path, at, strays):
    texts, content = sentences({at + n: it for n, it in strays.items()}, rows=at + 1000)
    assert pack_text(tmp_path, content, label="y")["text"] == texts


def test_a_file_that_is_clearly_quoted_stays_so(tmp_path):
    changed = {1: '"a tab\tinside"', 600: '"Stop," he said'}
    packed = pack_text(tmp_path, sentences(changed)[1], bad_rows="skip")
    assert packed.rows == 999 and packed["text"][1] == "a tab\tinside"


@pytest.mark.parametrize("separator", ",\t")
def test_a_cell_that_holds_rows_is_reported_where_it_cannot_be_corrected(tmp_path, separator):
    _, content = sentences({500: '"it opens', 700: 'it closes"'}, separator)
    packed = pack(io.StringIO(content), tmp_path / "store")
    assert packed.rows == 800 and "line 502: a quoted cell runs on over 200 lines" in packed.reports


def test_ordinary_cells_of_several_lines_are_not_reported(tmp_path):
    content = "y,text\n" + '1,"Dear sir\nwell, no"\n0,"a, b\n\nc"\n' * 50
    assert not pack_text(tmp_path, content).reports


@pytest.mark.slow
def test_an_open_quote_spoils_one_line_however_much_follows(tmp_path):
    content = 'a,b\n1,2\n"3,4\n' + "5,6\n" * 1_000_000
    packed = pack_text(tmp_path, content, bad_rows="skip", memory="24MB")
    assert packed.rows == 1_000_001 and "Skipped 1 bad row" in packed.reports


ROWS = "1,2.5,0\n2,3.5,1\n3,4.5,0\n"


@pytest.mark.parametrize(
    ("above", "skipped", "names"),
    [
        ("# made by a script\n# units: m, kg, s\nid,a,y\n", 2, "id a y"),
        ("% it's \"odd\n\n" * 300 + "id,a,y\n", 300, "id a y"),
        ("// a; b; c; d\n" * 9, 9, "c0 c1 c2"),
        ("# note\n#id,a,y\n", 1, "#id a y"),
        ("#,a,y\n", 0, "# a y"),
        ("3\n", 1, "c0 c1 c2"),
        ("Report,2024,final\nid,a,y\n", 1, "id a y"),
        ("Exported by Ann, Rome, on May, 3, as usual\n", 1, "c0 c1 c2"),
    ],
    ids=lambda value: repr(value)[:24],
)
def test_comments_and_junk_above_the_data_are_skipped_and_counted(tmp_path, above, skipped, names):
    packed = pack_text(tmp_path, above + ROWS)
    assert packed.rows == 3 and list(packed.columns) == names.split()
    assert re.findall(r"Skipped (\d+) title", packed.reports) == ([str(skipped)] if skipped else [])


def test_lines_below_comments_keep_their_numbers(tmp_path):
    with pytest.raises(lf.InputError, match="line 8: expected 3 cells"):
        pack_text(tmp_path, f"# a, b, c\n\n# d\nid,a,y\n{ROWS}4\n")


def test_comments_among_the_rows_and_in_later_parts_are_counted(tmp_path):
    for n in range(2):
        (tmp_path / f"{n}.csv").write_text(f"# part {n}, of, two\n# more\n{ROWS}# the end\n")
    packed = pack(tmp_path / "*.csv", tmp_path / "store")
    assert packed.rows == 6
    assert "Skipped 4 title" in packed.reports and "Skipped 2 comment" in packed.reports


@pytest.mark.parametrize("last", ["#0000ff", "blue"])
def test_rows_may_start_with_a_hash(tmp_path, last):
    packed = pack_text(tmp_path, f"#ff0000,1\n#00ff00,2\n{last},3\n")
    assert packed["c0"] == ["#ff0000", "#00ff00", last] and not packed.reports


PAIRS = "".join(f"w{n},v{n}\n" for n in range(30))


@pytest.mark.parametrize(
    ("text", "rows", "report"),
    [
        (PAIRS, 29, 'Took "w0,v0" for the header'),
        ("x,n.a.,3\n" + "y,1,2\n" * 9, 9, 'Took "x,n.a.,3" for the header'),
        ("word,tag\nword,noun\n" + PAIRS, 32, "for a row"),
        ("word,tag\n" + "".join(f"w{n},t{n % 3}\n" for n in range(30)), 30, ""),
        ("question,answer\n" + PAIRS.replace("w", "what is "), 30, ""),
        ("".join(f"w{n},t{n % 25}\n" for n in range(150)), 150, ""),
    ],
    ids=["words", "a word among numbers", "a name again", "classes", "prose", "a class again"],
)
def test_a_doubtful_header_is_reported(tmp_path, text, rows, report):
    packed = pack_text(tmp_path, text)
    assert packed.rows == rows
    assert report in packed.reports if report else "header" not in packed.reports
    assert "header" not in pack_text(tmp_path, text, header=True).reports


def test_empty_lines_in_a_single_column_are_reported(tmp_path):
    assert "Skipped 2 empty lines" in pack_text(tmp_path, 'a\n1\n""\n\n2\n').reports


def test_a_spreadsheet_shows_bad_rows_as_text(tmp_path):
    lines = ["=1+1,2,3", "+1,2,3", " -1,2,3", "@SUM(A1),2,3", "'quoted',2,3", "plain,2,3", "1,oops"]
    content = "a,=b\n" + "1,2\n" * 50 + "\n".join(lines)
    pack_text(tmp_path, content, bad_rows="skip", quote='"', types={"=b": "number"})
    with (tmp_path / "store.bad_rows.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    assert [row["text"] for row in rows] == [*(f"'{line}" for line in lines[:5]), *lines[5:]]
    assert rows[-1]["column"] == "'=b"


def test_apostrophes_that_looked_like_quotes_are_text(tmp_path):
    changed = {3: "'tis the season", 40: "the dogs'", 50: "'em", 70: "runnin'"}
    texts, content = sentences(changed, ",")
    assert pack_text(tmp_path, content)["text"] == texts


@pytest.mark.parametrize(
    ("part", "report"),
    [
        ("\ufeffcity,land\r\n", "2 rows that hold nothing but separators, or that repeat"),
        ("# made by Ann, in May\ncity,land\n", "Skipped 2 comment lines"),
    ],
    ids=["byte-order marks", "comments"],
)
def test_joined_files_repeat_what_stands_above_their_rows(tmp_path, part, report):
    content = gzip.compress((part + "Rome,Italy\nOslo,Norway\n" * 20).encode()) * 3
    packed = pack_text(tmp_path, content, label="land")
    assert packed["city"] == ["Rome", "Oslo"] * 60 and report in packed.reports


@pytest.mark.parametrize("first", ["0,1,2,3,4", "400.5,401,401.5,402,402.5"])
def test_numbers_that_may_be_a_header_are_reported(tmp_path, first):
    packed = pack_text(tmp_path, f"{first}\n" + "7,0,3,3,1\n" * 9)
    assert packed.rows == 10 and "pass header=True" in packed.reports
    assert not pack_text(tmp_path, f"{first}\n" + "5,6,7,8,9\n" * 9).reports


@pytest.mark.parametrize(
    ("start", "row"),
    [("", '{"a": "é"}'), ("", "1 1:2 2:3 # é"), ("@relation r\n@attribute a string\n@data\n", "é")],
    ids=["jsonl", "libsvm", "arff"],
)
def test_a_line_that_cannot_be_decoded_is_a_bad_row(tmp_path, start, row):
    sound = f"{row}\n".encode()
    content = start.encode() + sound * 5 + f"{row}\n".encode("cp1252") + sound
    line = 6 + start.count("\n")
    with pytest.raises(lf.InputError, match=f"line {line}: .*not utf-8"):
        pack_text(tmp_path, content, "data")
    packed = pack_text(tmp_path, content, "data", bad_rows="skip")
    assert packed.rows == 6 and "Skipped 1 bad row" in packed.reports


@pytest.mark.parametrize("cell", ["2024-07-03 10:00", "Jan 31, 2024", "12 kg"])
def test_a_single_column_may_have_spaces_in_its_cells(tmp_path, cell):
    packed = pack_text(tmp_path, "name\n" + f"{cell}\n" * 9)
    assert packed.rows == 9 and list(packed.columns) == ["name"]
