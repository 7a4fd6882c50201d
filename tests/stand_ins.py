"""Generated files with the names, layouts and quirks of the real ones, which are not ours to ship.

The `real_data` fixture gives these where `LEANFEED_TEST_DATA` names no folder.
"""

import csv
import gzip
import json
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq


def write_all(folder):
    files = Shelf(folder)
    tables = census, semicolons, tabs, commas, dated, documents, quoting, parquet, flights
    for write in (*tables, corpus):
        write(files, np.random.default_rng(0))
    files.write("expected.json", json.dumps(files.expected))


class Shelf:
    """Writes files, and notes the shape and the label of each table."""

    def __init__(self, folder):
        self.folder = folder
        self.expected = {}

    def path(self, name):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        return path

    def write(self, name, text, encoding="utf-8"):
        self.path(name).write_bytes(text.encode(encoding))

    def note(self, name, shape, label=None):
        self.expected[name] = {"rows": shape[0], "columns": shape[1], "label": label}

    def table(self, name, columns, label=None, **dialect):
        frame = pd.DataFrame(columns)
        frame.to_csv(self.path(name), index=False, **dialect)
        self.note(name, frame.shape, label)

    def shifu(self, name, columns, label):
        """Pipes, no extension, and the names in a hidden file."""
        self.table(name, columns, label, sep="|", header=False)
        self.path(name).with_name(".pig_header").write_text("|".join(columns) + "\n")


def with_gaps(random, values, share=0.1, gap=None):
    return np.where(random.random(len(values)) < share, gap, np.asarray(values, object))


def census(files, random):
    """Mixed types of unlike scales, "?" for missing, and a label that can be learned to 87%."""
    rows = 16_000
    age = random.integers(17, 90, rows)
    weight = random.integers(10_000, 900_000, rows)
    job = random.integers(0, 5, rows)
    is_married = random.random(rows) < 0.5
    odds = (age - 50) / 12 + (job - 2) + np.where(is_married, 0, -3.5)
    jobs = np.array(["Farming", "Sales", "Craft-repair", "Tech-support", "Exec-managerial"])
    columns = {
        "Age": age,
        "Occupation": with_gaps(random, jobs[job], 0.02, "?"),
        "FnlWgt": weight,
        "Status": np.where(is_married, "Married", "Never-married"),
        "Target": np.where(odds + random.logistic(size=rows) > 0, ">50K", "<=50K"),
    }
    files.shifu("shifu/income-estimation/DataSet1/part-00000", columns, "Target")
    lines = [", ".join(map(str, row)) for row in zip(*columns.values(), strict=True)]
    files.write("tabular/adult.data", "\n".join(lines) + "\n\n")
    files.note("tabular/adult.data", (rows, len(columns)), len(columns) - 1)

    for name in ("DataSet1", "EvalSet1"):
        columns = {"diagnosis": random.choice(["M", "B"], 140)}
        columns |= {f"column_{n}": random.random(140).round(5) for n in range(3, 9)}
        files.shifu(f"shifu/cancer-judgement/{name}/part-00", columns, "diagnosis")


def semicolons(files, random):
    """Quoted names with spaces, quoted words, and repeated rows."""
    dialect = {"sep": ";", "quoting": csv.QUOTE_NONNUMERIC}
    wine = pd.DataFrame(random.random((700, 3)).round(3), columns=["fixed acidity", "pH", "sugar"])
    wine["quality"] = (3 + 3 * wine["pH"] + 3 * random.random(700)).astype(int)
    files.table("tabular/winequality-red.csv", pd.concat([wine, wine[:50]]), "quality", **dialect)

    rows = 2000
    duration = random.integers(4, 3000, rows)
    bank = {
        "age": random.integers(19, 87, rows),
        "job": random.choice(["admin.", "blue-collar", "unknown"], rows),
        "marital": random.choice(["married", "single"], rows),
        "education": random.choice(["primary", "secondary", "unknown"], rows),
        "balance": random.integers(-3000, 70_000, rows),
        "month": random.choice(["jan", "may", "oct"], rows),
        "duration": duration,
        "y": np.where(duration > random.integers(1000, 5000, rows), "yes", "no"),
    }
    files.table("tabular/bank.csv", bank, "y", **dialect)


def tabs(files, random):
    """No header, misleading extensions, empty last cells, and ids that look like numbers."""
    dialect = {"sep": "\t", "header": False}
    x = random.normal(size=(3000, 8)).round(3)
    y = (x[:, 0] + random.normal(size=3000) > 0).astype(int)
    files.table("tabular/higgs_binary.train", dict(enumerate([y, *x.T])), 0, **dialect)

    ids = ["68fd1e64", "07013999", "25c83c98", "1234e567", "7e0ccccf"]
    counts = [with_gaps(random, random.integers(0, 500, 3000)) for _ in range(13)]
    words = [with_gaps(random, random.choice(ids, 3000)) for _ in range(26)]
    clicks = dict(enumerate([y, *counts, *words]))
    files.table("tabular/criteo_train_examples.txt", clicks, 0, **dialect)


def commas(files, random):
    """Empty cells among numbers and words, True and False, a rare word, a label that isn't last."""
    rows = 891
    passengers = {
        "survived": random.integers(0, 2, rows),
        "pclass": random.integers(1, 4, rows),
        "age": with_gaps(random, random.integers(1, 80, rows).astype(float)),
        "adult_male": random.random(rows) < 0.6,
        "deck": with_gaps(random, random.choice(list("ABCDEFG"), rows), 0.7),
    }
    files.table("tabular/titanic.csv", passengers, "survived")
    houses = {
        "longitude": random.uniform(-124, -114, rows).round(2),
        "total_bedrooms": with_gaps(random, random.integers(1, 6000, rows).astype(float), 0.01),
        "median_house_value": random.integers(150, 5000, rows) * 100.0,
        "ocean_proximity": [*random.choice(["NEAR BAY", "<1H OCEAN"], rows - 5), *["ISLAND"] * 5],
    }
    files.table("tabular/housing.csv", houses, "median_house_value")


def dated(files, random):
    """Dates either way round, Latin-1, CRLF, decimal commas, and empty columns and rows."""
    days = pd.date_range("2012-01-01", periods=310)
    rides = {"service_date": days.strftime("%m/%d/%Y"), "total": random.integers(0, 10**6, 310)}
    files.table("tabular/cta_ridership.csv", rides, "total")

    dialect = {"sep": ";", "lineterminator": "\r\n"}
    bikes = {
        "Date": days.strftime("%d/%m/%Y"),
        "Brébeuf (données non disponibles)": None,
        "Côte-Sainte-Catherine": random.integers(0, 3000, 310),
        "St-Urbain (données non disponibles)": None,
    }
    files.table("tabular/montreal_bikes_latin1.csv", bikes, encoding="latin-1", **dialect)

    hours = pd.date_range("2004-03-10 18:00", periods=9357, freq="h")
    air = pd.DataFrame({"Date": hours.strftime("%d/%m/%Y"), "Time": hours.strftime("%H:%M:%S")})
    for sensor in range(13):
        readings = random.uniform(0, 50, len(air)).round(1)
        air[f"S{sensor}(GT)"] = np.where(random.random(len(air)) < 0.1, -200, readings)
    text = air.to_csv(index=False, decimal=",", float_format="%g", **dialect)
    files.write(
        "tabular/AirQualityUCI.csv", text.replace("\r\n", ";;\r\n") + f"{';' * 16}\r\n" * 114
    )
    files.note("tabular/AirQualityUCI.csv", air.shape)


def documents(files, random):
    """JSON Lines with escapes, libsvm with signs and trailing spaces, and ARFF."""
    with files.path("tabular/gsm8k_test.jsonl").open("w") as file:
        for row in range(300):
            price = f"${row}" if row % 3 else f"{row} eggs"
            question = f"Ann\u2019s {' '.join(random.choice(['hens', 'lay', 'sell'], 30))} {price}?"
            print(json.dumps({"question": question, "answer": f"{question}\n## {row}"}), file=file)
    files.note("tabular/gsm8k_test.jsonl", (300, 2), "answer")

    with files.path("tabular/heart_scale").open("w") as file:
        for row in random.uniform(-1, 1, (270, 13)).round(6):
            entries = [f"{index}:{it} " for index, it in enumerate(row, 1) if abs(it) > 0.2]
            print("+1" if row[0] > 0 else "-1", "".join(entries), file=file)
    files.note("tabular/heart_scale", (270, 14), 0)

    header = "% Iris\n@RELATION iris\n\n@ATTRIBUTE petalwidth\tREAL\n@ATTRIBUTE class \t{a-1,b-2}\n"
    flowers = "".join(f"{n / 10},{'a-1' if n % 3 else 'b-2'}\n" for n in range(25))
    files.write("ordinary/iris.arff", f"{header}\n@DATA\n{flowers}%\n%\n")


def quoting(files, random):
    examples = {
        "comma": ('city,zip\n"Anytown, WW",08123', {"city": ["Anytown, WW"], "zip": ["08123"]}),
        "empty": ('a,b\n1,""\n2,3', {"a": ["1", "2"], "b": ["", "3"]}),
        "break": ('a,b\r\nx,2\r\n"y \r\nz",5\r\n', {"a": ["x", "y \r\nz"], "b": ["2", "5"]}),
        "doubled": ('a,b\n1,"ha ""ha"" ha"\n3,4\n', {"a": ["1", "3"], "b": ['ha "ha" ha', "4"]}),
        "utf8": ("a,b\n1,3\n4,ʤ", {"a": ["1", "4"], "b": ["3", "ʤ"]}),
    }
    for name, (text, columns) in examples.items():
        cells = pd.DataFrame(columns)
        files.write(f"csv-spectrum/csvs/{name}.csv", text)
        files.write(f"csv-spectrum/json/{name}.json", cells.to_json(orient="records"))
        files.note(f"csv-spectrum/csvs/{name}.csv", cells.shape)


def flights(files, random):
    """Delays that grow through the day, with gaps where a flight was cancelled."""
    rows = 6000
    when = pd.Timestamp("2013-01-01", tz="UTC") + pd.to_timedelta(
        random.integers(0, 2000, rows), "h"
    )
    delay = random.normal(when.hour, 25)
    columns = {
        "dep_time": 100 * when.hour + delay.round(),
        "dep_delay": delay.round(),
        "arr_time": random.integers(0, 2400, rows),
        "arr_delay": np.where(random.random(rows) < 0.03, np.nan, random.normal(delay, 15).round()),
        "carrier": random.choice(["UA", "AA", "B6", "DL"], rows),
        "flight": random.integers(1, 8000, rows),
        "origin": random.choice(["EWR", "JFK", "LGA"], rows),
        "air_time": random.integers(20, 600, rows),
        "hour": when.hour,
        "time_hour": when,
    }
    pd.DataFrame(columns).to_parquet(files.path("tabular/flights.parquet"))


def parquet(files, random):
    """Parquet's rarer types and encodings."""

    def write(name, columns, **options):
        table = pa.table(columns)
        pq.write_table(table, files.path(f"parquet/{name}.parquet"), **options)
        files.note(f"parquet/{name}.parquet", table.shape)

    times = np.datetime64("2009-03-01", "us") + np.arange(500) * 60_000_000
    plain = {"when": times, "word": [b"%d" % (n % 3) for n in range(500)]}
    write("int96", plain, use_deprecated_int96_timestamps=True, data_page_size=64)
    decimals = {"value": pa.array([Decimal(n) / 4 for n in range(24)], pa.decimal128(4, 2))}
    write("int32_decimal", decimals, store_decimal_as_integer=True)
    write("fixed_length_decimal", decimals)
    write("nested_lists", {"a": [[[["a"], ["b"]], [None, ["c"]]], [[["d", "e"]], [None]]]})
    write("nulls", {"b": pa.array([{"c": None}] * 8, pa.struct({"c": pa.int32()}))})
    write("null_pages", {"n": [None] * 500 + [*range(500)]}, data_page_size=64, write_batch_size=50)
    split = {"use_byte_stream_split": True, "use_dictionary": False, "compression": "zstd"}
    write("byte_stream_split", {"f": random.normal(size=300)}, **split)
    halves = pa.array(np.array([0, 1, np.nan, -2], np.float16), mask=np.arange(4) == 0)
    write("float16", {"x": halves})
    write("no_rows", {"a": pa.array([], pa.int32()), "b": pa.array([], pa.int32())})
    wide = {f"bits{bits}": random.integers(-(2**bits), 2**bits, 200) for bits in (7, 31, 54, 63)}
    write("delta_binary_packed", wide, use_dictionary=False, column_encoding="DELTA_BINARY_PACKED")
    files.table("parquet/delta_binary_packed_expect.csv", wide)


def corpus(files, random):
    """Gzipped sentence pairs. One side has a tab, a no-break space and a line of signs."""
    letters = str.maketrans("0123456789", "aeinorstuh")

    def sentence(length, stem):
        words = [f"{stem}{n % 5000}" for n in random.zipf(1.3, length)]
        return " ".join(words).translate(letters).capitalize() + "."

    for name, rows in (("train", 8000), ("val", 300)):
        lengths = 4 + random.poisson(8, rows)
        english = [sentence(length, "dog") for length in lengths]
        german = [sentence(length, "bär") for length in lengths + random.integers(-1, 2, rows)]
        german[100:103] = ["Ein Hund\tläuft weg.", "Nummer\xa028 rennt.", "@@"]
        for language, lines in (("en", english), ("de", german)):
            text = "".join(f"{line}\n" for line in lines).encode()
            files.path(f"parallel/multi30k/{name}.{language}.gz").write_bytes(gzip.compress(text))
