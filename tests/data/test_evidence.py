"""What `describe` says of a column beside the label, and beside other data."""

import html
import json
import re

import numpy as np
import pytest
from loans import loans, packed, pd
from support import open_in_browser, run_command

import leanfeed as lf

FRAME = loans(5000)
LATE = FRAME["late"] == "yes"


@pytest.fixture(scope="module")
def described():
    return packed(FRAME, weight="share").describe()


def shares(groups, rows):
    weights = FRAME["share"][rows].astype(float)
    return weights.groupby(groups[rows]).sum() / weights.sum()


def test_a_categorys_iv_and_bins_are_the_weighted_ones(described):
    towns = FRAME["town"].fillna("<missing>")
    good, bad = shares(towns, ~LATE), shares(towns, LATE)
    town = described["town"]
    assert town.iv == pytest.approx(((good - bad) * np.log(good / bad)).sum())
    assert town.ks == pytest.approx((good - bad).abs().sum() / 2)
    assert {it.name: it.woe for it in town.bins} == pytest.approx(dict(np.log(good / bad)))
    assert {it.name: it.rows for it in town.bins} == dict(towns.value_counts())


def test_a_numbers_bins_hold_its_rows_and_its_quantiles_go_by_weight(described):
    income = described["income"]
    values = FRAME["income"]
    for it in income.bins[:-1]:
        low, high = -np.inf if it.low is None else it.low, np.inf if it.high is None else it.high
        inside = (values > low) & (values <= high)
        assert it.rows == inside.sum() == pytest.approx(450, abs=60)
        assert it.positives == pytest.approx(FRAME["share"][inside & LATE].sum(), rel=1e-5)
    assert income.bins[-1].rows == values.isna().sum()
    assert income.iv > 1 > 0.03 > described["age [years]"].iv
    heavy = lf.pack({"x": np.arange(1000.0)[:, None], "weight": np.repeat([1.0, 9.0], 500)})
    (column,) = (it for it in heavy.describe().columns.values() if it.field == "x")
    assert column.quantiles[0.5] == pytest.approx(722, abs=10)


def test_ks_of_a_number_is_scipys():
    stats = pytest.importorskip("scipy.stats")
    expected = stats.ks_2samp(FRAME["amount"][LATE], FRAME["amount"][~LATE]).statistic
    assert packed(FRAME, extra=["amount"]).describe()["amount"].ks == pytest.approx(
        expected, abs=0.01
    )


def test_psi_compares_values_and_not_codes():
    later = loans(5000, seed=1).sort_values("town")
    later["income"] += 1
    later["floor"] = later["floor"].replace(2, 10).mask(np.arange(5000) % 10 == 0, 2)
    found = packed(FRAME).describe(against=packed(later))
    ours, theirs = (it["floor"].value_counts(normalize=True) for it in (FRAME, later))
    assert found["floor"].psi == pytest.approx(((ours - theirs) * np.log(ours / theirs)).sum())
    assert found["income"].psi > 0.5 and found["town"].psi < 0.01


def test_columns_that_give_the_label_away_are_flagged_and_ids_are_not():
    frame = FRAME.assign(
        fee=np.where(LATE, FRAME["share"], np.nan),
        letter=np.where(LATE & (FRAME.index % 4 > 0), "sent", "none"),
        account=[f"a{n}" for n in range(5000)],
    )
    data = packed(frame, extra=["fee", "letter", "account"], types={"account": "category"})
    found = data.describe()
    assert found.leaks == ["fee", "letter"]
    assert "likely leak" in str(found)
    weak = [name for name, it in found.columns.items() if it.iv is not None and it.iv < 0.02]
    assert sorted(data.drop(*found.leaks, *weak).to_pandas()) == ["floor", "income", "late", "town"]


MARKUP = "<img src=x onerror=alert(1)></text></svg>"
MEASURE = """<iframe src="page.html" width="1000" height="900" onload="
  const page = this.contentDocument, all = (selector) => [...page.querySelectorAll(selector)];
  document.body.textContent = JSON.stringify({
    text: page.body.textContent,
    foreign: all('script, img, link, [src], [href]').length,
    plots: all('svg').filter((it) => it.getBoundingClientRect().width > 200).length,
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
  })"></iframe>"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "shown"), [("info --against=data data", "PSI"), ("evaluate --score=s data", "lift")]
)
def test_the_commands_write_pages_with_plots_in_which_text_stays_text(command, shown, tmp_path):
    frame = pd.DataFrame({MARKUP: FRAME["town"].replace("Oslo", MARKUP), "s": FRAME["amount"]})
    lf.pack(frame.assign(late=FRAME["late"], n=FRAME["income"]), tmp_path / "data", label="late")
    done = run_command(*command.split(), "--html=page.html", cwd=tmp_path)
    assert shown in done.stdout, done.stderr
    (tmp_path / "frame.html").write_text(MEASURE)
    dom = open_in_browser(tmp_path / "frame.html", tmp_path / "profile").stdout
    page = json.loads(html.unescape(re.search("<body>(.*)</body>", dom, re.S)[1]))
    assert (page["foreign"], page["overflow"]) == (0, 0)
    assert page["plots"] >= 3 and shown in page["text"]
    assert MARKUP[:20] in page["text"] or command.startswith("evaluate")
