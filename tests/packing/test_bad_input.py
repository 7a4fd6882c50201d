"""Faults say where they are and what to do, and limits hold."""

import csv
import gzip

import pytest
from packed import pack, pack_text
from support import memory_added, run_command

import leanfeed as lf

GOOD = "name,price\n" + '"two\nlines",1.5\n' * 20_000


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (GOOD, {"label": "prise"}, 'label="prise".*Did you mean "price"'),
        (GOOD, {"label": 2}, "has 2 columns"),
        (GOOD, {"types": {"price": "nunber"}}, 'Did you mean "number"'),
        (GOOD + "x\n", {}, "line 40,002: expected 2 cells, found 1.*bad_rows="),
        (GOOD + "x,1,2\n", {}, "line 40,002: expected 2 cells, found 3"),
        (
            GOOD + "x,n.a.\ny\n",
            {},
            r'line 40,002, column "price".*found "n.a.".*missing=\["n.a."\]',
        ),
        (GOOD + '"x"y,1\n', {}, "line 40,002: text follows a closing quote"),
        (GOOD + '"x,1\ny,2\n', {}, "line 40,002: a quote opens and does not close"),
        (f"{GOOD}é,1\n".encode() + b"\xe9,1\n", {}, "line 40,003.*not utf-8.*encoding="),
        (GOOD, {"types": {"price": "int64"}}, 'line 2, column "price": expected a whole number'),
        ("a,b\n1,2\nx,3\n4,5\n", {}, 'line 3, column "a": expected a number'),
        ("a,b,c\n1,2\n", {}, "line 2: expected 3 cells"),
        ("a,b,c\n1,2,3\n4,5\n6,7,8\n", {}, "line 3: expected 3 cells"),
        ("1,2\n3,4,5\n6,7,8\n", {}, "line 1: expected 3 cells"),
        ("d,n\n2024-01-30,1\n2024-01-31,1\n2024-02-31,1\n", {}, "line 4.*expected a date"),
        ('{"a": 1}\n\n{"a": \n', {}, "line 3: not JSON"),
        ('{"a": 1}\n{"a": 2}\n{"a": "x"}\n', {}, 'line 3, column "a": expected a number'),
        ('{"a": ' + "[" * 100_000 + "\n", {}, "line 1: nested deeper than the limit"),
        ("1 1:2 2:3\n1 1:2 2:3\n0 2:1 1:x\n", {}, "line 3: can't read the pair"),
        ("1," * 100_001 + "1\n", {}, "more columns than the limit"),
        ("", {}, "is empty"),
        (b"\0" * 100, {}, "is not text"),
    ],
    ids=lambda value: repr(value)[-30:],
)
def test_faults(tmp_path, text, options, message):
    with pytest.raises(lf.InputError, match=f"(?s){message}"):
        pack_text(tmp_path, text, **options)
    assert [path.name for path in tmp_path.iterdir()] == ["data.csv"]


def test_a_missing_file_gets_a_suggestion(tmp_path):
    (tmp_path / "sales.csv").touch()
    with pytest.raises(lf.InputError, match=r'Did you mean "sales\.csv"'):
        lf.pack(tmp_path / "sale.csv")


def test_bad_rows_are_skipped_counted_and_listed(tmp_path):
    packed = pack_text(tmp_path, GOOD + '"a ""b""",oops\nshort\nlast,2\n', bad_rows="skip")
    assert packed.rows == 20_001 and packed.values("name") == ["two\nlines", "last"]
    assert "Skipped 2 bad rows" in packed.reports
    with (tmp_path / "store.bad_rows.csv").open() as file:
        listed = [(row["line"], row["column"], row["text"]) for row in csv.DictReader(file)]
    assert listed == [("40002", "price", '"a ""b""",oops'), ("40003", "", "short")]


def test_rows_without_a_label(tmp_path):
    text = "a,y\n1,0\n2,\n3,1\n"
    kept = pack_text(tmp_path, text, label="y")
    assert kept["y"] == [0, None, 1] and "Kept 1 rows without a label" in kept.reports
    dropped = pack_text(tmp_path, text, label="y", unlabeled="drop")
    assert dropped.table == {"a": [1, 3], "y": [0, 1]} and "Dropped 1 rows" in dropped.reports
    assert dropped.kinds["y"] == "integer"


def test_shifus_tags(tmp_path):
    text = "a,y\n1,bad\n2,good\n3,unsure\n4,7.0\n"
    packed = pack_text(tmp_path, text, label="y", positive=["bad", 7], negative="good")
    assert packed.table == {"a": [1, 2, 4], "y": [1, 0, 1]} and "Dropped 1 rows" in packed.reports
    assert pack_text(tmp_path, text, label="y", positive="good")["y"] == [0, 1, 0, 0]


def test_the_budget_that_a_refusal_names_will_do(tmp_path):
    for text, memory in ((GOOD, "1MB"), (GOOD + "x" * 5_000_000 + ",1\n", "25MB")):
        with pytest.raises(lf.BudgetError, match="at least") as refusal:
            pack_text(tmp_path, text, memory=memory)
        assert pack_text(tmp_path, text, memory=refusal.value.needed).rows >= 20_000


@pytest.mark.slow
@pytest.mark.parametrize(
    ("start", "filling"),
    [
        (b"", b"\0"),
        (b"", b"0"),
        (GOOD.encode(), b"0"),
        (GOOD.encode() + b'"', b"a,1\n"),
        (b"a\n1", b"\n"),
    ],
    ids=["zeros", "one line", "a late line", "an open quote", "blank lines"],
)
def test_ten_gigabytes_in_a_small_gzip_are_refused_within_the_budget(tmp_path, start, filling):
    member = gzip.compress(filling * (10**7 // len(filling)))
    (tmp_path / "bomb.gz").write_bytes(gzip.compress(start) + member * 1000)
    code = """
        try:
            lf.pack(sys.argv[1], memory="64MB")
        except lf.InputError:
            pass
        else:
            sys.exit("it was packed")
    """
    assert memory_added(code, tmp_path / "bomb.gz") < 64e6


@pytest.mark.slow
def test_the_command_says_what_it_found_and_fails_plainly(tmp_path):
    source, store = tmp_path / "a.csv", tmp_path / "store"
    source.write_text("id;\x1b[31mred\n1;2\n3;4\n5;\x1b[2Jx\n")
    failed = run_command("pack", source, store)
    assert failed.returncode == 1 and "line 4" in failed.stderr
    assert "Traceback" not in failed.stderr and "\x1b" not in failed.stderr
    options = ["--label", "0", "--types", "1=int64", "--missing", "\x1b[2Jx"]
    done = run_command("pack", source, store, *options, "--progress")
    assert "separated by semicolons" in done.stdout and "3 rows" in done.stdout, done.stderr
    assert "up to date" in run_command("pack", source, store, *options).stdout


def test_an_error_in_the_users_generator_arrives_as_it_is(tmp_path):
    with pytest.raises(ZeroDivisionError):
        pack(({"n": 1 / (9000 - n)} for n in range(10_000)), tmp_path / "store")
