"""One table, as spreadsheets and people save it."""

import csv
import io
from datetime import datetime

import pytest
from packed import pack, pack_text

import leanfeed as lf

ROWS = [
    ["id", "price", "when", "sold", "city"],
    ["1", "1234.5", "2024-01-15", "true", "Paris"],
    ["2", "-7.25", "2024-02-03", "false", "São Paulo"],
    ["3", "", "2024-12-25", "true", "Paris"],
    ["4", "2210.75", "2024-03-04", "true", ""],
]
TABLE = {
    "id": [1, 2, 3, 4],
    "price": [1234.5, -7.25, None, 2210.75],
    "when": [datetime(2024, *day) for day in [(1, 15), (2, 3), (12, 25), (3, 4)]],
    "sold": [1, 0, 1, 1],
    "city": ["Paris", "São Paulo", "Paris", None],
}


def written(rows=ROWS, **dialect):
    file = io.StringIO()
    csv.writer(file, **{"lineterminator": "\n", **dialect}).writerows(rows)
    return file.getvalue()


def respelled(column, spell, **dialect):
    rows = [[spell(c) if n == column and c else c for n, c in enumerate(row)] for row in ROWS[1:]]
    return written([ROWS[0], *rows], **dialect)


def dates(form):
    return respelled(2, lambda cell: datetime.fromisoformat(cell).strftime(form))


def prices(marks, **dialect):
    return respelled(1, lambda c: f"{float(c):,}".translate(str.maketrans(",.", marks)), **dialect)


CLEAN = written()
SAVED = {
    "clean": CLEAN,
    **{f"separator {s!r}": written(delimiter=s) for s in ";\t|\x01"},
    "two colons": CLEAN.replace(",", "::"),
    "spaces after commas": CLEAN.replace(",", ", "),
    "all quoted": written(quoting=csv.QUOTE_ALL),
    "all quoted, with spaces": written(quoting=csv.QUOTE_ALL).replace('","', '", "'),
    "single quotes": written(quoting=csv.QUOTE_ALL, quotechar="'"),
    "aligned by spaces": written(quoting=csv.QUOTE_ALL).replace('","', '"   "'),
    "CRLF": written(lineterminator="\r\n"),
    "CR": written(lineterminator="\r"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 2),
    "no last line end": CLEAN.rstrip(),
    "blank lines": "\n" + CLEAN.replace("\n", "\n  \n"),
    "rows of separators": CLEAN + ",,,,\n,,,,\n",
    "a last separator": CLEAN.replace("\n", ",\n"),
    "a last separator in rows alone": CLEAN.replace("\n", ",\n").replace("city,", "city"),
    "a last separator in the header": CLEAN.replace("city", "city,"),
    "a title": "Sales, by city\nExported 2024-05-01\n\n" + CLEAN,
    "a padded title": "Sales,,,,\n,,,,\nRows,4,,,\n" + CLEAN,
    "comments": "# made by a script\n# id, price\n" + CLEAN,
    "names of groups": ",money,,facts,\n" + CLEAN,
    "a line for Excel": "sep=;\n" + written(delimiter=";"),
    "the header again": CLEAN.replace("3,,", "id,price,when,sold,city\n3,,"),
    **{
        code: CLEAN.encode(code)
        for code in ["utf-8-sig", "utf-16", "utf-16-be", "utf-32", "cp1252"]
    },
    "decimal commas": respelled(1, lambda cell: cell.replace(".", ","), delimiter=";"),
    "decimal commas in quotes": respelled(1, lambda cell: cell.replace(".", ",")),
    "thousands commas": prices(",."),
    "thousands points": prices(".,", delimiter=";"),
    "thousands spaces": prices("\u00a0,", delimiter=";"),
    "thousands apostrophes": prices("'."),
    "exponents": respelled(1, lambda cell: f"{float(cell):E}"),
    "a typographic minus": CLEAN.replace("-7", "\u22127"),
    **{
        f"{m} for missing": CLEAN.replace(",,", f",{m},")
        for m in ["NA", "?", "null", "#N/A", "\\N"]
    },
    "booleans in capitals": respelled(3, str.upper),
    **{form: dates(form) for form in ["%d/%m/%Y", "%m/%d/%y", "%d.%m.%Y", "%Y/%m/%d", "%d-%b-%y"]},
    **{form: dates(form) for form in ["%B %d, %Y", "%m/%d/%Y %I:%M %p", "%Y-%m-%dT05:30:00+05:30"]},
}


@pytest.mark.parametrize("way", SAVED)
def test_each_way_of_saving_gives_the_same_table(tmp_path, way):
    assert pack_text(tmp_path, SAVED[way]).table == TABLE


def test_what_was_found_and_skipped_is_said(tmp_path):
    text = "Sales\n" + SAVED["decimal commas"].replace("2024-01-15", "15/01/2024") + ";;;;\n"
    packed = pack_text(tmp_path, text.encode("cp1252"))
    assert packed.summary == (
        "text separated by semicolons, cp1252, a header, decimal commas, dates with the day first"
    )
    assert "1 title rows" in packed.reports and "Skipped 1 rows" in packed.reports


@pytest.mark.parametrize(
    ("text", "cause", "options", "first"),
    [
        (
            "a;d\n1;01/02/2024\n2;03/04/2024\n",
            "day_first=",
            {"day_first": True},
            datetime(2024, 2, 1),
        ),
        ("a;d\n1;1,250\n2;3,500\n", "decimal=", {"decimal": ","}, 1.25),
        ("a;d\n1;1,250\n2;3,500\n", "thousands=", {"thousands": ","}, 1250),
    ],
)
def test_what_is_ambiguous_is_asked(tmp_path, text, cause, options, first):
    with pytest.raises(lf.InputError, match=f'(?s)olumn "d".*{cause}'):
        pack_text(tmp_path, text)
    assert pack_text(tmp_path, text, **options)["d"][0] == first


def test_a_late_date_settles_the_order(tmp_path):
    packed = pack_text(tmp_path, "n,d\n" + "1,01/02/2024\n" * 20_000 + "2,01/13/2024\n")
    assert packed["d"][0] == datetime(2024, 1, 2)


@pytest.mark.parametrize(
    ("text", "options", "table"),
    [
        ("1,2\n3,4\n", {}, {"c0": [1, 3], "c1": [2, 4]}),
        ("0,1,2\n3,4,5\n", {}, {"c0": [0, 3], "c1": [1, 4], "c2": [2, 5]}),
        ("0,1,2\n.5,4,5\n", {}, {"0": [0.5], "1": [4], "2": [5]}),
        ("k,2019,2020\nx,5,7\n", {}, {"k": ["x"], "2019": [5], "2020": [7]}),
        ("1,2\n3,4\n", {"header": True}, {"1": [3], "2": [4]}),
        ("a,b\nx,y\n", {}, {"a": ["x"], "b": ["y"]}),
        ("a,b\na,y\n", {}, {"c0": ["a", "a"], "c1": ["b", "y"]}),
        ("a,b\nx,y\n", {"header": False}, {"c0": ["a", "x"], "c1": ["b", "y"]}),
        ("1,2\n", {"names": ["p", "q"]}, {"p": [1], "q": [2]}),
        ("a,b\n1,2\n", {"names": ["p", "q"]}, {"p": [1], "q": [2]}),
        ("x,y\n1,2\na,b\n3,4\n", {"skip_rows": 2}, {"a": [3], "b": [4]}),
        (",a,a,,a_2\n1,2,3,4,5\n", {}, {"c0": [1], "a": [2], "a_3": [3], "c3": [4], "a_2": [5]}),
        ('"a","b"\n"r1",1,2\n"r2",3,4\n', {}, {"c0": ["r1", "r2"], "a": [1, 3], "b": [2, 4]}),
        ("a\n1\n2\n", {}, {"a": [1, 2]}),
        ("a\n1,5\n2,25\n", {}, {"a": [1.5, 2.25]}),
        ("1,5;2,5\n3,5;4,5\n", {}, {"c0": [1.5, 3.5], "c1": [2.5, 4.5]}),
        ("1,a|b\n2,c|d\n", {}, {"c0": [1, 2], "c1": ["a|b", "c|d"]}),
        ("  1.5  2\n 10.0  4\n", {}, {"c0": [1.5, 10], "c1": [2, 4]}),
        ("a,b\n", {}, {"a": [], "b": []}),
        ("a#b\n1#2\n", {"separator": "#"}, {"a": [1], "b": [2]}),
        ('a\tb\n"Hi" she said\t1\n"No\t2\n', {}, {"a": ['"Hi" she said', '"No'], "b": [1, 2]}),
        ('a,b\n"say \\"hi\\", x",1\n', {}, {"a": ['say "hi", x'], "b": [1]}),
        ('a,b\n"x",1\n', {"quote": ""}, {"a": ['"x"'], "b": [1]}),
        ("a,b\nyes,1\nno,2\n", {"booleans": ("yes", "no")}, {"a": [1, 0], "b": [1, 2]}),
        ("a,b\nNA,1\nFR,2\n?,3\n", {}, {"a": ["NA", "FR", None], "b": [1, 2, 3]}),
        ("a,b\nNA,1\nnull,2\n", {"default_missing": False}, {"a": ["NA", "null"], "b": [1, 2]}),
        ("a,b,c\n1,2,3\n4\n", {"pad_rows": True}, {"a": [1, 4], "b": [2, None], "c": [3, None]}),
        ("a,b\nЖизнь,1\n".encode("cp1251"), {}, {"a": ["Жизнь"], "b": [1]}),
        ("a,b\n東京,1\n".encode("shift_jis"), {"encoding": "shift_jis"}, {"a": ["東京"], "b": [1]}),
    ],
)
def test_headers_and_overrides(tmp_path, text, options, table):
    assert pack_text(tmp_path, text, **options).table == table


def test_rows_that_excel_ended_early(tmp_path):
    packed = pack_text(tmp_path, "a,b,c,note\n1,2,3,x\n" + "1,2,3,\n" * 14 + "4,5,6\n" * 40)
    assert packed["note"] == ["x"] + [None] * 54
    assert "40 rows end early" in packed.reports


def test_a_late_value_in_a_nameless_last_column_is_kept(tmp_path):
    assert pack_text(tmp_path, "1,2,\n" * 9000 + "3,4,5\n")["c2"][-2:] == [None, 5]


def test_a_row_of_totals_is_pointed_out(tmp_path):
    assert "totals" in pack_text(tmp_path, "k,n\na,1\nb,2\nTotal,3\n").reports


def test_parts_may_repeat_reorder_or_lack_the_header(tmp_path):
    parts = {"part-1": "a,b\n1,x\n", "part-2": "B;A\ny;2\n", "part-3": "", "part-10": "3,z"}
    (tmp_path / "parts").mkdir()
    for name, text in {**parts, "_SUCCESS": "", ".part-1.crc": "\0\0\1"}.items():
        (tmp_path / "parts" / name).write_text(text)
    paths = [tmp_path / "parts" / name for name in parts]
    for source in (tmp_path / "parts", tmp_path / "parts" / "*", paths):
        assert pack(source, tmp_path / "store").table == {"a": [1, 2, 3], "b": ["x", "y", "z"]}


def test_shifus_header_file_names_the_columns(tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data" / ".pig_header").write_text("n::tag,n::size\n")
    (tmp_path / "data" / "part-0").write_text("M|1\nB|2\n")
    assert pack(tmp_path / "data", tmp_path / "store").table == {"tag": ["M", "B"], "size": [1, 2]}
