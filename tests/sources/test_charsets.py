"""Text in any encoding, open files, and files that are no text."""

import codecs
import gzip
import io
import pickle
import tempfile

import numpy as np
import pytest
from packed import pack, pack_text
from support import memory_added

import leanfeed as lf

CITIES = {
    "cp932": "東京都 大阪府 さいたま市",
    "gbk": "北京 上海 广州",
    "euc_kr": "서울 부산 대구",
    "big5": "台北市 高雄市 臺中市",
    "cp1250": "Łódź Gdańsk Wrocław",
    "cp1251": "Москва Казань Самара",
    "cp1252": "München Besançon Córdoba Genève",
    "cp1253": "Αθήνα Πάτρα Λάρισα",
}
PLAIN = "Rome,1.5\n" * 70_000


def table(cities, before=""):
    return f"city,price\n{before}" + "".join(f"{city},{n}.5\n" for n, city in enumerate(cities))


@pytest.mark.parametrize("encoding", CITIES)
def test_an_encoding_is_guessed_and_shown_with_a_word(tmp_path, encoding):
    cities = CITIES[encoding].split() * 10
    packed = pack_text(tmp_path, table(cities).encode(encoding))
    assert packed["city"] == cities
    assert f'gives "{cities[0]}"' in packed.reports and "encoding=" in packed.reports
    assert not pack_text(tmp_path, table(cities).encode(encoding), encoding=encoding).reports


@pytest.mark.parametrize("wrap", [bytes, gzip.compress])
@pytest.mark.parametrize("encoding", ["cp1252", "cp932", "utf-8"])
def test_an_accent_may_first_come_late_even_in_a_pipe(tmp_path, encoding, wrap):
    cities = CITIES.get(encoding, "Łódź 東京").split()
    packed = pack(io.BytesIO(wrap(table(cities, PLAIN).encode(encoding))), tmp_path / "store")
    assert packed["city"][69_999:] == ["Rome", *cities]
    assert encoding in packed.summary and ("encoding=" in packed.reports) == (encoding != "utf-8")


def test_the_only_accent_may_be_the_last_byte(tmp_path):
    assert pack_text(tmp_path, "n,word\n1,tea\n2,café".encode("cp1252"))["word"] == ["tea", "café"]


def test_one_guess_serves_the_parts_that_need_it(tmp_path):
    parts = [("Москва Казань Самара", "cp1251"), ("Köln", "utf-8"), ("я", "cp1251")]
    for n, (cities, encoding) in enumerate(parts):
        (tmp_path / f"{n}.csv").write_text(table(cities.split()), encoding)
    assert pack(tmp_path / "*.csv", tmp_path / "store")["city"][-2:] == ["Köln", "я"]


def test_damaged_utf8_is_not_taken_for_another_encoding(tmp_path):
    content = table(["Köln", "Łódź", "Nîmes"]).encode().replace("î".encode(), b"\xc3")
    with pytest.raises(lf.InputError, match=r"line 4: .*not utf-8"):
        pack_text(tmp_path, content)


def test_utf16_that_is_cut_within_a_character_is_refused(tmp_path):
    with pytest.raises(lf.InputError, match="cut off, or is not utf-16"):
        pack_text(tmp_path, table(["Köln"]).encode("utf-16")[:-1])


@pytest.mark.slow
@pytest.mark.parametrize(("before", "budget"), [("", 60e6), (PLAIN, 100e6)], ids=["early", "late"])
def test_the_guess_counts_in_the_budget(tmp_path, before, budget):
    (tmp_path / "a.csv").write_text(table(["München"], before) + PLAIN * 40, "cp1252")
    code = """
        try:
            lf.pack(sys.argv[1], memory="40MB")
        except lf.BudgetError:
            assert "chardet" not in sys.modules
        else:
            sys.exit("it was packed")
        lf.pack(sys.argv[1], memory=int(sys.argv[2]))
    """
    assert memory_added(code, tmp_path / "a.csv", int(budget)) <= budget


@pytest.mark.parametrize(
    "content",
    [
        np.random.default_rng(0).bytes(5000),
        b"rows,of,numbers\n" * 20 + np.arange(500.0).tobytes(),
        pickle.dumps({"a": [n / 7 for n in range(200)]}, 2),
    ],
    ids=["noise", "a header of text", "an old pickle"],
)
@pytest.mark.parametrize("options", [{}, {"format": "csv", "bad_rows": "skip"}])
def test_a_binary_file_is_never_parsed_as_text(tmp_path, content, options):
    with pytest.raises(lf.InputError, match=r"is not text|a pickle"):
        pack_text(tmp_path, content, **options)


def test_a_control_character_may_separate(tmp_path):
    assert pack_text(tmp_path, "a\7b\n" + "1\0072\n" * 9, separator="\7")["b"] == [2] * 9


def spooled(path):
    file = tempfile.SpooledTemporaryFile(mode="w+", encoding="utf-16")  # noqa: SIM115
    file.write(path.read_text("cp1250"))
    file.seek(0)
    return file


@pytest.mark.parametrize(
    "opened",
    [
        lambda path: path.open(encoding="cp1250"),
        lambda path: codecs.getreader("cp1250")(path.open("rb")),
        lambda path: io.StringIO(path.read_text("cp1250")),
        spooled,
    ],
)
def test_an_open_file_is_read_from_where_it_stands_in_its_own_encoding(tmp_path, opened):
    cities = ["ť", "Kraków"] * 2000
    (tmp_path / "a.csv").write_text("skipped,1\n" + table(cities), "cp1250")
    with opened(tmp_path / "a.csv") as file:
        file.readline()
        packed = pack(file, tmp_path / "store")
    assert packed["city"] == cities and not packed.reports


def test_an_open_file_that_cannot_decode_itself_is_named(tmp_path):
    (tmp_path / "a.csv").write_text(table(["Köln"]), "cp1252")
    with (
        (tmp_path / "a.csv").open(encoding="utf-8") as file,
        pytest.raises(lf.InputError, match=r"a\.csv is not in the encoding"),
    ):
        lf.pack(file)
