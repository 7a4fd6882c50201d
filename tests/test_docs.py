"""Every page's Python examples run as they stand, in order, in a folder of their own."""

import re
from pathlib import Path

import pytest
from support import run_python

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def examples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


@pytest.mark.framework
@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if examples(page) and page.name != "trainers.md"],
    ids=lambda page: page.name,
)
def test_examples_run(page, tmp_path, monkeypatch, real_data):
    """training/test_trainers.py runs the other page."""
    monkeypatch.chdir(tmp_path)
    Path("flights.parquet").symlink_to(real_data / "tabular/flights.parquet")
    Path("page.py").write_text("\n".join(examples(page)))
    run_python("import runpy; runpy.run_path('page.py', run_name='__main__')")


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CONTRIBUTING.md"], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!https?:|#)([^)#\s]+)", page.read_text())
    assert [link for link in links if not (page.parent / link).exists()] == []
