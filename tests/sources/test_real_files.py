"""Real tables, with no option but the label, cell by cell against other readers."""

import json

import numpy as np
import pyarrow.parquet as pq
import pytest
from packed import pack

pd = pytest.importorskip("pandas")

HEADERLESS = {"header": None}
PANDAS = {
    "tabular/adult.data": {**HEADERLESS, "skipinitialspace": True},
    "tabular/winequality-red.csv": {"sep": ";"},
    "tabular/bank.csv": {"sep": ";"},
    "tabular/titanic.csv": {},
    "tabular/criteo_train_examples.txt": {
        **HEADERLESS,
        "sep": "\t",
        "dtype": dict.fromkeys(range(14, 40), str),
    },
    "tabular/housing.csv": {},
    "tabular/higgs_binary.train": {**HEADERLESS, "sep": "\t"},
    "tabular/cta_ridership.csv": {"parse_dates": [0], "date_format": "%m/%d/%Y"},
    "tabular/montreal_bikes_latin1.csv": {
        "sep": ";",
        "encoding": "latin-1",
        "parse_dates": [0],
        "dayfirst": True,
    },
    "tabular/AirQualityUCI.csv": {
        "sep": ";",
        "decimal": ",",
        "parse_dates": [0],
        "dayfirst": True,
        "usecols": range(15),
        "nrows": 9357,
    },
    "shifu/cancer-judgement/DataSet1/part-00": {**HEADERLESS, "sep": "|"},
    "shifu/cancer-judgement/EvalSet1/part-00": {**HEADERLESS, "sep": "|"},
    "shifu/income-estimation/DataSet1/part-00000": {**HEADERLESS, "sep": "|"},
    "parquet/delta_binary_packed_expect.csv": {},
}


@pytest.fixture
def packed_as_expected(real_data, tmp_path):
    expected = json.loads((real_data / "expected.json").read_text())

    def packed(name):
        result = pack(real_data / name, tmp_path / "store", label=expected[name]["label"])
        shape = (
            (9357, 15) if "AirQ" in name else (expected[name]["rows"], expected[name]["columns"])
        )
        assert (result.rows, len(result.columns)) == shape
        return result

    return packed


def assert_same_cells(packed, columns):
    for name, theirs in zip(packed.columns, columns, strict=True):
        if packed.kinds[name] == "number":
            ours = np.array(packed[name], np.float32)
            assert np.array_equal(ours, np.array(theirs, np.float32), equal_nan=True), name
        else:
            assert packed[name] == theirs, name


def columns_of(frame):
    return [
        column.astype(object).where(column.notna(), None).tolist() for _, column in frame.items()
    ]


@pytest.mark.slow
@pytest.mark.parametrize("name", PANDAS)
def test_delimited_text(real_data, packed_as_expected, name):
    packed, frame = (
        packed_as_expected(name),
        pd.read_csv(real_data / name, na_values="?", **PANDAS[name]),
    )
    assert_same_cells(packed, columns_of(frame))
    assert "header" in PANDAS[name] or list(packed.columns) == list(frame)
    assert ("missing=[-200]" in packed.reports) == ("AirQ" in name)


def test_quoting(real_data, packed_as_expected):
    for path in (real_data / "csv-spectrum" / "csvs").iterdir():
        packed = packed_as_expected(f"csv-spectrum/csvs/{path.name}")
        rows = json.loads((path.parent.parent / "json" / f"{path.stem}.json").read_bytes())
        assert_same_cells(packed, [[row[name] or None for row in rows] for name in rows[0]])


@pytest.mark.slow
def test_parquet(real_data, packed_as_expected):
    for path in (real_data / "parquet").glob("*.parquet"):
        table = pq.read_table(path, coerce_int96_timestamp_unit="us").flatten()
        packed = packed_as_expected(f"parquet/{path.name}")
        assert_same_cells(packed, table.to_pydict().values())


@pytest.mark.slow
def test_whole_numbers_of_64_bits(real_data, tmp_path):
    table = pq.read_table(real_data / "parquet/delta_binary_packed.parquet").to_pydict()
    for name in ("delta_binary_packed.parquet", "delta_binary_packed_expect.csv"):
        packed = pack(real_data / "parquet" / name, tmp_path / "store", types={"*": "int64"})
        assert list(packed.table.values()) == list(table.values())


@pytest.mark.slow
def test_json_lines(real_data, packed_as_expected):
    frame = pd.read_json(real_data / "tabular/gsm8k_test.jsonl", lines=True)
    assert_same_cells(packed_as_expected("tabular/gsm8k_test.jsonl"), columns_of(frame))


def test_libsvm(real_data, packed_as_expected):
    datasets = pytest.importorskip("sklearn.datasets")
    x, y = datasets.load_svmlight_file(real_data / "tabular/heart_scale")
    assert_same_cells(packed_as_expected("tabular/heart_scale"), [y.tolist(), *x.toarray().T])
