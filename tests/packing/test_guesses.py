"""What the first rows suggest holds for all, or is corrected, or is reported."""

import pandas as pd
import pytest
from packed import pack, pack_text

import leanfeed as lf

BEYOND_THE_SAMPLE = 6000


def column(folder, cells, **options):
    lines = "".join(f'"{cell}",{n % 2}\n' for n, cell in enumerate(cells))
    return pack_text(folder, f"v,y\n{lines}", **options)


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("options", [{}, {"label": "v"}, {"types": {"v": "category"}}])
@pytest.mark.parametrize(
    ("others", "is_word"),
    [
        (["DE", "FR"], True),
        (["NO", "YES"], False),
        (["EU", "Asia", "Africa"], False),
        (["Kosovo", "DE", "FR"], True),
    ],
)
def test_whether_na_is_a_word_does_not_depend_on_the_order(
    tmp_path, order, options, others, is_word
):
    cells = [word for word in [*others, "NA"] for _ in range(BEYOND_THE_SAMPLE)][::order]
    expected = [cell if cell != "NA" or is_word else None for cell in cells]
    assert column(tmp_path, cells, **options)["v"] == expected


def test_na_is_missing_among_countries_if_the_user_says_so(tmp_path):
    assert column(tmp_path, ["DE", "NA", "FR"], missing="NA")["v"] == ["DE", None, "FR"]


def test_appended_rows_keep_na_as_a_country_or_report_it(tmp_path):
    column(tmp_path, ["DE", "FR"])
    assert column(tmp_path, ["NA"], name="more.csv", append=True)["v"] == ["DE", "FR", "NA"]
    column(tmp_path, ["Kosovo"])
    packed = column(tmp_path, ["DE", "FR", "NA"], name="more.csv", append=True)
    assert '"NA" was taken for a missing value' in packed.reports


@pytest.mark.parametrize("sign", [":", "-", ".", "..", "\u2013", "#DIV/0!", "#WERT!", ": c"])
@pytest.mark.parametrize("first", [0, BEYOND_THE_SAMPLE])
def test_signs_among_numbers_are_gaps_and_are_reported(tmp_path, sign, first):
    packed = column(tmp_path, [1.5] * first + [sign, 2.5, sign, sign])
    assert packed["v"] == [1.5] * first + [None, 2.5, None, None]
    assert f'Took "{sign}" for missing values, in 3 cells of column "v"' in packed.reports


@pytest.mark.parametrize(
    ("value", "options"),
    [
        ("7", {"label": "v"}),
        ("7", {"types": {"v": "int64"}}),
        ("7", {"types": {"v": "float64"}}),
        ("true", {}),
        ("2024-01-31", {}),
    ],
)
def test_signs_are_gaps_in_every_type_of_number_and_in_times(tmp_path, value, options):
    packed = column(tmp_path, [value, "-", value], **options)
    assert [it is None for it in packed["v"]] == [False, True, False]
    assert 'Took "-"' in packed.reports


def test_signs_stay_what_they_are_among_words_or_on_request(tmp_path):
    assert column(tmp_path, ["+", "-", "+"])["v"] == ["+", "-", "+"]
    assert column(tmp_path, ["1", "-"], types={"v": "category"})["v"] == ["1", "-"]
    assert column(tmp_path, ["1", "-"], default_missing=False)["v"] == ["1", "-"]
    told = column(tmp_path, ["1", "-"], missing="-")
    assert (told["v"], told.reports) == ([1, None], "")


def test_a_first_row_with_a_sign_is_no_header(tmp_path):
    packed = pack_text(tmp_path, "1.5,:,3\n2.5,4,5\n3.5,6,7\n")
    assert packed["c1"] == [None, 4, 6]


@pytest.mark.parametrize(
    "cells",
    [
        ["5%", "5%"],
        ["$1,234.50", "-$5", "($7.00)", "free"],
        ["1\u00a0234,50\u00a0€", "7,00 €"],
        ["₹500", "₹70"],
        ["USD 12", "USD 13", "ask"],
        ["12,5 %", "7 %"],
        ["R$ 5", "R$ 6"],
        ["100円", "250円"],
        [""] * BEYOND_THE_SAMPLE + ["$5", "$6"],
        ["free"] * BEYOND_THE_SAMPLE + ["$5", "$6"],
    ],
)
@pytest.mark.parametrize("form", ["csv", "strings", "categorical"])
def test_amounts_never_become_categories_unreported(tmp_path, cells, form):
    frame = pd.DataFrame({"v": cells}, dtype="category" if form == "categorical" else None)
    packed = column(tmp_path, cells) if form == "csv" else pack(frame, tmp_path / "store")
    assert packed.reports.count('Column "v" has numbers with a unit or another mark') == 1


def test_words_and_named_categories_are_not_taken_for_amounts(tmp_path):
    assert not column(tmp_path, ["A1", "B2", "100% cotton", "<=50K"]).reports
    assert not column(tmp_path, ["5%", "10%"], types={"v": "category"}).reports


def test_numbers_after_rows_of_one_word_are_reported(tmp_path):
    packed = column(tmp_path, ["unknown"] * BEYOND_THE_SAMPLE + [n % 150 for n in range(20_000)])
    assert 'mixes numbers with words such as "unknown"' in packed.reports


@pytest.mark.parametrize("late", [2, 0.5])
def test_a_late_number_among_booleans_stays_that_number(tmp_path, late):
    packed = column(tmp_path, ["true", "false"] * BEYOND_THE_SAMPLE + [late])
    assert lf.open(packed.path).to_pandas()["v"].tolist()[-3:] == [1, 0, late]
    assert "besides true and false" in packed.reports


def test_a_late_decimal_comma_names_its_option(tmp_path):
    with pytest.raises(lf.InputError, match=r'line 6,002.*\n.*pass decimal=","'):
        column(tmp_path, [7] * BEYOND_THE_SAMPLE + ["1,5"])
