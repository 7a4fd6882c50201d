"""Files that other libraries wrote: Excel, SQLite, ORC, Avro, TFRecord, Stata and the like."""

import gzip
import pickle
import sqlite3
import struct
import zipfile
import zlib
from contextlib import closing
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from packed import pack, pack_text
from pytest import importorskip
from support import run_python

import leanfeed as lf

FIXTURES = Path(__file__).parent.parent / "fixtures" / "tfrecord"
ROWS = 1200
TABLE = {
    "n": [None if row % 7 == 0 else row / 4 for row in range(ROWS)],
    "word": [None if row % 13 == 0 else f"é{row % 5}" for row in range(ROWS)],
    "at": [datetime(2024, 1, 1) + timedelta(minutes=row) for row in range(ROWS)],
    "label": ["yes" if row % 3 else "no" for row in range(ROWS)],
}
CELLS = [list(TABLE), *zip(*TABLE.values(), strict=True)]


def xlsx(path, **sheets):
    book = importorskip("openpyxl").Workbook()
    for name, rows in (sheets or {"rows": CELLS}).items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path)


def xls(path):
    xlwt = importorskip("xlwt")
    book = xlwt.Workbook()
    sheet = book.add_sheet("rows")
    styles = {datetime: xlwt.easyxf(num_format_str="yyyy-mm-dd hh:mm")}
    for number, row in enumerate(CELLS):
        for column, value in enumerate(row):
            sheet.write(number, column, value, styles.get(type(value), xlwt.Style.default_style))
    book.save(path)


def sqlite(path, **tables):
    with closing(sqlite3.connect(path)) as database, database:
        for name, (header, *rows) in (tables or {"rows": CELLS}).items():
            database.execute(f"create table {name} ({', '.join(header)})")
            spelled = [[str(v) if isinstance(v, datetime) else v for v in row] for row in rows]
            database.executemany(f"insert into {name} values (?{',?' * len(header[1:])})", spelled)


def orc(path):
    importorskip("pyarrow.orc").write_table(pa.table(TABLE), path, stripe_size=1, batch_size=500)


def avro(path, codec="snappy"):
    types = ["double", "string", {"type": "long", "logicalType": "timestamp-micros"}, "string"]
    fields = [{"name": n, "type": ["null", t]} for n, t in zip(TABLE, types, strict=True)]
    rows = [row | {"at": row["at"].replace(tzinfo=UTC)} for row in pa.table(TABLE).to_pylist()]
    write_avro(path, fields, rows, codec=codec, sync_interval=2000)


def write_avro(path, fields, rows, **options):
    with path.open("wb") as file:
        schema = {"type": "record", "name": "row", "fields": fields}
        importorskip("fastavro").writer(file, schema, rows, **options)


def frame():
    return importorskip("pandas").DataFrame(TABLE)


def stata(path, version=118):
    importorskip("pyreadstat")
    frame().astype({"word": "category"}).to_stata(path, write_index=False, version=version)


WRITERS = {
    "xlsx": xlsx,
    "xls": xls,
    "sqlite": sqlite,
    "orc": orc,
    "avro": avro,
    "avro, deflated": lambda path: avro(path, "deflate"),
    "stata": stata,
    "old stata": lambda path: stata(path, 114),
    "spss": lambda path: importorskip("pyreadstat").write_sav(frame(), path, row_compress=True),
    "sas": lambda path: importorskip("pyreadstat").write_sas7bdat(frame(), path),
    "sas transport": lambda path: importorskip("pyreadstat").write_xport(frame(), path),
}


@pytest.mark.parametrize("kind", WRITERS)
@pytest.mark.slow
def test_each_format_gives_its_rows_by_content_and_is_refused_when_cut_off(tmp_path, kind):
    WRITERS[kind](tmp_path / "data")
    content = (tmp_path / "data").read_bytes()
    for wrap in (bytes, gzip.compress):
        packed = pack_text(tmp_path, wrap(content), "data", label="label", memory="40MB")
        times = packed.field("at").astype("datetime64[s]").tolist()
        assert packed.table | {"at": times} == TABLE
    with pytest.raises(lf.InputError, match=r"(?s)data.*cut off.*again"):
        pack_text(tmp_path, content[: len(content) * 3 // 4 + 1], "data")


@pytest.mark.parametrize("write", [xlsx, sqlite])
def test_a_table_is_chosen_by_name_or_by_its_label(tmp_path, write):
    source, store = tmp_path / "book", tmp_path / "store"
    write(source, jan=[["a", "y"], [1, 2]], feb=[["a", "y"], [3, 4]], shops=[["a", "z"], [5, 6]])
    with pytest.raises(lf.InputError, match=r'(?s)"jan", "feb", "shops".*table="jan"'):
        pack(source, store, label="y")
    with pytest.raises(lf.InputError, match='Did you mean "shops"'):
        pack(source, store, table="shop")
    packed = pack(source, store, label="z")
    assert packed["z"] == [6] and 'lack the label: "jan", "feb"' in packed.reports
    assert pack(source, store, table=2 if write is xlsx else 1)["a"] == [3]  # after an empty sheet
    pack(source, store, table="jan")
    for _ in range(2):
        assert pack(source, store, table="feb", append=True)["a"] == [1, 3]


def test_table_is_refused_where_there_is_nothing_to_choose(tmp_path):
    with pytest.raises(lf.InputError, match="single table"):
        pack_text(tmp_path, "a,b\n1,2\n", table="x")
    with pytest.raises(lf.InputError, match="table= chooses within files"):
        pack({"a": [1]}, tmp_path / "store", table="x")


def test_a_sheet_as_people_lay_it_out(tmp_path):
    rows = [[None, f"0{n}", n / 2, n % 2 == 0, None if n else 'a, "b"\nc'] for n in range(30)]
    top = [[None, "Sales by shop"], [], [None, "zip", "price", "open", "note"]]
    xlsx(tmp_path / "book", sales=[*top, *rows, [None, "099", "=1+1", True]])
    packed = pack(tmp_path / "book", tmp_path / "store")
    assert list(packed.table) == ["zip", "price", "open", "note"] and packed.rows == 31
    assert packed["zip"][7] == "07" and packed["price"][-2:] == [14.5, None]
    assert packed["note"][:2] == ['a, "b"\nc', None] and "never computed" in packed.reports


def test_numbers_in_a_sheet_stay_numbers_beside_text_with_commas(tmp_path):
    source, store = tmp_path / "book", tmp_path / "store"
    xlsx(source, rows=[["number", "text"], *[[1.125, "1.000,5"]] * 20])
    packed = pack(source, store)
    assert packed["number"][0] == 1.125 and '"1.000,5", which stays text' in packed.reports
    packed = pack(source, store, decimal=",", thousands=".")
    assert (packed["number"][0], packed["text"][0]) == (1.125, 1000.5)


def test_footnotes_are_no_rows_and_a_dictionary_is_no_table(tmp_path):
    source, store = tmp_path / "book", tmp_path / "store"
    rows = [["shop", "y"], ["a", 1], [], ["b"], ["c", "#N/A"], *[["d", 2]] * 9]
    about = [["column", "meaning"], ["y", "sales"]]
    xlsx(source, about=about, sales=[*rows, [], ["Source: a survey"], ["1) In euros"]])
    packed = pack(source, store, label="y")
    assert packed["shop"] == [*"abc", *"d" * 9] and packed["y"][:4] == [1, None, None, 2]
    assert "2 rows of notes below the table" in packed.reports
    with pytest.raises(lf.InputError, match='sheet "Sheet" is empty'):
        pack(source, store, table=0)
    assert pack(source, store, table=2).rows == 12


def test_a_database_that_was_imported_from_csv(tmp_path):
    source, store = tmp_path / "a.db", tmp_path / "store"
    with closing(sqlite3.connect(source)) as database:
        database.executescript(
            "create table t (price text, zip text, town text);"
            "insert into t values ('1.5', '0150', cast(x'c57265' as text)), ('', '0151', 'Oslo')"
        )
    with pytest.raises(lf.InputError, match="Name its encoding"):
        pack(source, store)
    packed = pack(source, store, encoding="cp1252")
    assert packed.table == {"price": [1.5, None], "zip": ["0150", "0151"], "town": ["Åre", "Oslo"]}


def test_statas_periods_and_portable_files(tmp_path):
    days = [datetime(1959, 7, 1), None, datetime(2024, 1, 1)]
    periods = {"month": "tm", "quarter": "tq", "half": "th", "year": "ty"}
    rows = importorskip("pandas").DataFrame(dict.fromkeys(periods, days))
    importorskip("pyreadstat").write_por(frame()[["n"]], tmp_path / "data")
    assert pack(tmp_path / "data", tmp_path / "store")["N"] == TABLE["n"]
    rows.to_stata(tmp_path / "data", convert_dates=periods, write_index=False)
    packed = pack(tmp_path / "data", tmp_path / "store")
    for name in ("month", "quarter", "half"):
        assert packed.field(name).astype("datetime64[s]").tolist() == days
    assert packed["year"] == [1959, None, 2024]


@pytest.mark.slow
def test_a_workbook_that_will_not_fit_is_refused_before_it_is_read(tmp_path):
    with importorskip("xlsxwriter").Workbook(tmp_path / "book") as book:  # shares strings, as Excel
        book.add_worksheet().write_column(
            0, 0, ["text", *(f"{n} {'x' * 30_000}" for n in range(600))]
        )
    with pytest.raises(lf.BudgetError, match=r"(?s)its strings.*Save the sheet as CSV") as refusal:
        pack(tmp_path / "book", tmp_path / "store", memory="40MB")
    assert pack(tmp_path / "book", tmp_path / "store", memory=refusal.value.needed).rows == 600


def test_a_database_in_use_gives_its_latest_rows_and_views(tmp_path):
    source, store = tmp_path / "a b?.db", tmp_path / "store"
    sqlite(source, t=[["a"], [1]])
    with closing(sqlite3.connect(source, isolation_level=None)) as database:
        database.executescript("pragma journal_mode=wal; create view v as select 2 * a as b from t")
        assert len(lf.pack(source, store)) == 1
        database.execute("insert into t values (2)")
        with pytest.raises(lf.StoreError, match="other data"):
            lf.pack(source, store)
        assert pack(source, store, table="v")["b"] == [2, 4]
    assert pack(source, store)["a"] == [1, 2] and len([*tmp_path.iterdir()]) == 2


def test_an_avro_record_may_hold_its_own_kind(tmp_path):
    fields = [{"name": "n", "type": "int"}, {"name": "next", "type": ["null", "row"]}]
    write_avro(tmp_path / "data", fields, [{"n": 1, "next": {"n": 2, "next": None}}])
    assert pack(tmp_path / "data", tmp_path / "store")["next.n"] == [2]


def test_avros_records_maps_and_arrays(tmp_path):
    place = {"type": "record", "name": "place", "fields": [{"name": "lat", "type": "float"}]}
    fields = [
        {"name": "place", "type": ["null", place]},
        {"name": "before", "type": ["null", "place"]},
        {"name": "tags", "type": {"type": "map", "values": "int"}},
        {"name": "ids", "type": {"type": "array", "items": "long"}},
    ]
    rows = [
        {"place": None, "before": {"lat": 1}, "tags": {"a": 1}, "ids": [2**60 + 1]},
        {"place": {"lat": 0.5}, "tags": {"b": 2}, "ids": [1, 2]},
    ]
    write_avro(tmp_path / "data", fields, rows)
    assert pack(tmp_path / "data", tmp_path / "store").table == {
        "place.lat": [None, 0.5],
        "before.lat": [1, None],
        "tags": [[["a", 1]], [["b", 2]]],
        "ids": [[2**60 + 1], [1, 2]],
    }


def test_value_labels_make_categories_only_where_they_cover_the_values(tmp_path):
    rows = importorskip("pandas").DataFrame(
        {"sex": [1, 2] * 3000 + [3], "age": [99, 30] * 3000 + [-1]}
    )
    importorskip("pyreadstat").write_sav(
        rows,
        tmp_path / "data",
        variable_value_labels={"sex": {1: "male", 2: "female"}, "age": {99: "refused"}},
        missing_ranges={"age": [-1]},
    )
    packed = pack(tmp_path / "data", tmp_path / "store")
    assert packed["sex"][-3:] == ["male", "female", "3"] and packed["age"][-3:] == [99, 30, None]
    assert '"refused" for 99' in packed.reports and packed.rows == 6001


@pytest.mark.slow
def test_tensorflows_examples(tmp_path):
    packed = pack(FIXTURES / "examples.tfrecord.gz", tmp_path / "store", label="y", memory="30MB")
    assert packed.rows == 3000 and packed["y"][:3] == [0, 1, 0]
    assert packed["town"][:2] == ["Rome", "Åre"] and packed["gappy"][:3] == [None, 0.5, 1]
    assert packed.field("vector").shape == (3000, 3) and packed["blob"][1] == b"\xff\x01"
    assert packed["late"][-2:] == [[7], [2**60 + 1, 8]]
    sequences = pack(FIXTURES / "sequences.tfrecord", tmp_path / "store")
    assert sequences.table == {"frames": [[[0, 1]], [[0, 1], [1, 1]]], "id": [1, 2]}


@pytest.mark.parametrize("fault", [lambda it: it[:-1], lambda it: it[:-9] + b"!" + it[-8:]])
def test_a_damaged_record_is_found(tmp_path, fault):
    with pytest.raises(lf.InputError, match="record 2 fails its checksum"):
        pack_text(tmp_path, fault((FIXTURES / "sequences.tfrecord").read_bytes()), "data")


@pytest.mark.slow
def test_safetensors(tmp_path):
    arrays = {"x": np.arange(60_000, dtype="f2").reshape(-1, 2, 3), "y": np.arange(10_000)}
    content = importorskip("safetensors.numpy").save(arrays, {"made": "here"})
    packed = pack_text(tmp_path, content, "data", memory="20MB")
    assert all(np.array_equal(packed.field(name), array) for name, array in arrays.items())
    with pytest.raises(lf.InputError, match="cut off"):
        pack_text(tmp_path, content[:-1], "data")
    halves = np.array([[1.5], [-3e30]], importorskip("ml_dtypes").bfloat16)
    pack_text(tmp_path, importorskip("safetensors.numpy").save({"x": halves}), "data")
    assert lf.open(tmp_path / "store").read()["x"].tolist() == halves.tolist()


@pytest.mark.parametrize("wrap", [bytes, gzip.compress])
def test_arrays_that_follow_one_another(tmp_path, wrap):
    rows = np.arange(14).reshape(7, 2)
    with (tmp_path / "data").open("wb") as file:
        for some in (rows[:2], np.asfortranarray(rows[2:5]), rows[5:]):
            np.save(file, some)
    content = (tmp_path / "data").read_bytes()
    assert pack_text(tmp_path, wrap(content), "data").field("x").tolist() == rows.tolist()
    np.save(tmp_path / "other.npy", rows[0])
    with pytest.raises(lf.InputError, match="different shapes"):
        pack_text(tmp_path, wrap(content + (tmp_path / "other.npy").read_bytes()), "data")


def test_names_in_utf_8_and_arrays_of_other_lengths(tmp_path):
    with pytest.warns(UserWarning, match="format 3.0"):
        np.save(tmp_path / "a.npy", np.array([(1, 2)], [("é", "f4"), ("価格", "i4")]))
    assert pack(tmp_path / "a.npy", tmp_path / "store").table == {"é": [1], "価格": [2]}
    np.savez(tmp_path / "a.npz", images=np.ones((3, 2, 2)), digit=[0, 1, 0], names=["a", "b"])
    packed = pack(tmp_path / "a.npz", tmp_path / "store", label="digit")
    assert packed["digit"] == [0, 1, 0] and """isn't the label's: "names\"""" in packed.reports


def test_links_in_hdf5(tmp_path):
    h5py = importorskip("h5py")
    with h5py.File(tmp_path / "labels.h5", "w") as file:
        file["y"] = [0, 1]
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["x"] = np.ones((2, 2))
        file["y"] = h5py.ExternalLink("labels.h5", "/y")
        file["alias"] = h5py.SoftLink("/x")
        file["loop"] = file["/"]
    assert list(pack(tmp_path / "a.h5", tmp_path / "store").fields) == ["x", "y"]
    (tmp_path / "labels.h5").unlink()
    with pytest.raises(lf.InputError, match='"y" is a link'):
        pack(tmp_path / "a.h5", tmp_path / "store")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        *((pickle.dumps({"a": [1]}, protocol), "a pickle") for protocol in (2, 3, 4, 5)),
        (zlib.compress(b"a,b\n1,2\n"), "it is compressed"),
        (gzip.compress(b"RDX3\nX\n" + struct.pack(">i", 3), mtime=0), "an R data file"),
        (np.random.default_rng(0).bytes(5000), "is not text"),
        (b"<!doctype HTML>\n<p>a,b\n", "a web page"),
    ],
    ids=lambda value: repr(value)[:20],
)
def test_binary_files_are_never_taken_for_text(tmp_path, content, message):
    with pytest.raises(lf.InputError, match=message):
        pack_text(tmp_path, content, "data", bad_rows="skip")


def test_text_that_starts_like_a_binary_format_is_text(tmp_path):
    for name in ("ORCID", "SEQ", "CDF", "PAR1"):
        assert pack_text(tmp_path, f"{name},b\n1,2\n")[name] == [1]


def test_other_documents_are_refused(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.docx", "w") as archive:
        archive.writestr("[Content_Types].xml", "<Types/>")
    with pytest.raises(lf.InputError, match="is a document"):
        pack(tmp_path / "a.docx", tmp_path / "store")


@pytest.mark.slow
def test_a_missing_library_names_its_extra(tmp_path):
    avro(tmp_path / "data")
    code = """
        import sys, leanfeed as lf
        sys.modules["fastavro"] = None
        try:
            lf.pack(sys.argv[1], sys.argv[1] + ".lf")
        except ImportError as error:
            print(error)
    """
    assert 'pip install "leanfeed[avro]"' in run_python(code, tmp_path / "data")
