"""Zones are kept, and the unit suits all rows."""

from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from packed import pack, pack_text
from pyarrow import parquet

import leanfeed as lf

TOKYO = pd.to_datetime(["2024-07-01 08:00", "2024-07-02 09:30"]).tz_localize("Asia/Tokyo")
BEYOND_THE_SAMPLE = 6000


def written(path, times):
    parquet.write_table(pa.table({"when": times}), path)
    return path


def shown(packed):
    return [str(it) for it in lf.open(packed.path).to_pandas()["when"]]


@pytest.mark.parametrize("form", ["pandas", "parquet", "objects", "polars"])
def test_a_zone_is_kept(tmp_path, form):
    sources = {
        "pandas": lambda: pd.DataFrame({"when": TOKYO}),
        "parquet": lambda: written(tmp_path / "a.parquet", TOKYO),
        "objects": lambda: ({"when": it} for it in TOKYO.to_pydatetime()),
        "polars": lambda: pytest.importorskip("polars").from_arrow(pa.table({"when": TOKYO})),
    }
    packed = pack(sources[form](), tmp_path / "store")
    assert not packed.reports
    data = lf.open(packed.path)
    assert pa.table(data)["when"].type.tz == "Asia/Tokyo"
    assert shown(packed) == ["2024-07-01 08:00:00+09:00", "2024-07-02 09:30:00+09:00"]
    assert data.read()["when"][0] == np.datetime64("2024-06-30T23:00")


@pytest.mark.parametrize(
    ("ends", "expected"),
    [
        (["Z", "Z"], ["08:00:00+00:00", "08:00:00+00:00"]),
        (["+05:30", "+0530"], ["08:00:00+05:30", "08:00:00+05:30"]),
        (["+01:00", "+02:00"], ["07:00:00+00:00", "06:00:00+00:00"]),
        (["", ""], ["08:00:00", "08:00:00"]),
    ],
)
def test_offsets_in_text(tmp_path, ends, expected):
    lines = "".join(f"2024-07-01T08:00:00{end},1\n" for end in ends)
    packed = pack_text(tmp_path, f"when,v\n{lines}")
    assert not packed.reports
    assert [it[11:] for it in shown(packed)] == expected


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("rows", [2, BEYOND_THE_SAMPLE])
def test_times_without_a_zone_take_that_of_the_others_and_are_reported(tmp_path, order, rows):
    nine = pd.to_datetime(["2024-07-01 09:00"] * rows)
    bare = written(tmp_path / "bare.parquet", nine)
    zoned = written(tmp_path / "zoned.parquet", nine.tz_localize("Asia/Tokyo"))
    packed = pack([bare, zoned][::order], tmp_path / "store")
    assert set(shown(packed)) == {"2024-07-01 09:00:00+09:00"}
    assert f"The {rows:,} without were taken to be in Asia/Tokyo" in packed.reports


def test_a_mix_in_one_text_or_list_is_reported(tmp_path):
    text = pack_text(tmp_path, "when,v\n2024-07-01 09:00:00,1\n2024-07-01T09:00:00Z,2\n")
    assert "with a zone and without" in text.reports
    objects = {"when": [datetime(2024, 7, 1, 9), datetime(2024, 7, 1, 9, tzinfo=UTC), None]}
    listed = pack(objects, tmp_path / "store")
    assert "The 1 without" in listed.reports
    assert shown(listed) == ["2024-07-01 09:00:00+00:00"] * 2 + ["NaT"]


def test_a_stream_with_a_late_zone_is_reported(tmp_path):
    nine = datetime(2024, 7, 1, 9)
    times = [nine] * 2 * BEYOND_THE_SAMPLE + [nine.replace(tzinfo=ZoneInfo("Asia/Tokyo"))]
    packed = pack(({"when": it} for it in times), tmp_path / "store")
    assert "The 1 with one were converted to UTC" in packed.reports
    assert shown(packed)[-2:] == ["2024-07-01 09:00:00", "2024-07-01 00:00:00"]


def test_appending_keeps_the_stores_zone(tmp_path):
    pack(pd.DataFrame({"when": TOKYO[:1]}), tmp_path / "store")
    paris = pd.DataFrame({"when": TOKYO[1:].tz_convert("Europe/Paris")})
    assert not pack(paris, tmp_path / "store", append=True).reports
    bare = pack_text(tmp_path, "when\n2024-07-03T10:00\n", append=True)
    assert "taken to be in Asia/Tokyo" in bare.reports
    assert [it[11:] for it in shown(bare)] == ["08:00:00+09:00", "09:30:00+09:00", "10:00:00+09:00"]


def test_concat_joins_zones_but_not_a_zone_and_none():
    tokyo = lf.pack(pd.DataFrame({"when": TOKYO}))
    paris = lf.pack(pd.DataFrame({"when": TOKYO.tz_convert("Europe/Paris")}))
    both = lf.concat([tokyo, paris]).to_pandas()["when"]
    assert (str(both.dt.tz), list(both)) == ("UTC", [*TOKYO, *TOKYO])
    bare = lf.pack(pd.DataFrame({"when": TOKYO.tz_localize(None)}))
    with pytest.raises(lf.InputError, match="Asia/Tokyo in one dataset, but without a zone"):
        lf.concat([bare, tokyo])


def test_where_and_the_encoder_read_the_zones_clocks(tmp_path):
    clocks = pd.to_datetime(["2024-01-15 08:00", "2024-07-15 09:00"])
    frame = pd.DataFrame({"when": clocks.tz_localize("Europe/Paris")})
    data = lf.pack(frame, tmp_path / "store")
    assert len(data.where(lambda it: it["when"] == "2024-07-15 09:00")) == 1
    assert len(data.where(lambda it: it["when"] == "2024-07-15 07:00Z")) == 1
    lf.Encoder("keep", times="parts").fit(data).save(tmp_path / "encoder.json")
    encoder = lf.Encoder.load(tmp_path / "encoder.json")
    hour = encoder.names.index("when.hour")
    assert data.map(encoder).read()["x"][:, hour].tolist() == [8, 9]
    for same in (frame, {"when": clocks}, {"when": ["2024-01-15T07:00Z", "2024-07-15 09:00"]}):
        assert encoder.transform(same)["x"][:, hour].tolist() == [8, 9]


def test_a_saved_view_keeps_the_zone(tmp_path):
    view = lf.pack(pd.DataFrame({"when": TOKYO, "v": [2.0, 1.0]})).sort("v").select("when")
    assert list(lf.pack(view, tmp_path / "store").to_pandas()["when"]) == list(TOKYO[::-1])


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("rows", [1, BEYOND_THE_SAMPLE])
def test_the_year_9999_beside_nanoseconds_in_text(tmp_path, order, rows):
    lines = [["2024-07-01 09:00:00.0000001,1\n"] * rows, ["9999-12-31 23:59:59.9999999,2\n"] * rows]
    packed = pack_text(tmp_path, "when,v\n" + "".join(map("".join, lines[::order])))
    assert set(shown(packed)) == {"2024-07-01 09:00:00", "9999-12-31 23:59:59.999999"}
    assert f"{2 * rows:,} times" in packed.reports
    assert lf.open(packed.path).describe().columns["when"].max.startswith("9999-12-31")


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("rows", [1, BEYOND_THE_SAMPLE])
@pytest.mark.parametrize("year", [2024, 9999])
def test_files_of_two_units(tmp_path, order, rows, year):
    fine = written(tmp_path / "ns.parquet", pa.array([1001] * rows, pa.timestamp("ns")))
    coarse = written(tmp_path / "us.parquet", [datetime(year, 12, 31)] * rows)
    packed = pack([fine, coarse][::order], tmp_path / "store")
    fraction = "000001" if year == 9999 else "000001001"
    assert set(shown(packed)) == {f"1970-01-01 00:00:00.{fraction}", f"{year}-12-31 00:00:00"}
    assert ("were cut" in packed.reports) == (year == 9999)


def test_the_year_9999_beside_pandas_nanoseconds_in_a_list(tmp_path):
    times = [pd.Timestamp("2024-07-01").as_unit("ns"), datetime(9999, 12, 31)]
    assert shown(pack({"when": times}, tmp_path / "store"))[1] == "9999-12-31 00:00:00"


def test_a_store_in_nanoseconds_refuses_the_year_9999(tmp_path):
    pack({"when": np.array([1], "M8[ns]")}, tmp_path / "store")
    with pytest.raises(lf.InputError, match=r"9999-12-31.*\n.*only from 1677 to 2262"):
        pack_text(tmp_path, "when\n9999-12-31\n", append=True)


def test_a_column_that_starts_empty_may_turn_out_to_hold_times(tmp_path):
    lines = ",1\n" * BEYOND_THE_SAMPLE + "01/02/2024,1\n31/01/2024,1\n"
    packed = pack_text(tmp_path, f"when,v\n{lines}")
    assert shown(packed)[-2:] == ["2024-02-01 00:00:00", "2024-01-31 00:00:00"]
    mixed = pack_text(tmp_path, f"when,v\n{lines}soon,1\n")
    assert mixed["when"][-2:] == ["31/01/2024", "soon"]
    assert 'mixes times with words such as "soon"' in mixed.reports
