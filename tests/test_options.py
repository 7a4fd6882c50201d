"""`pack`, the commands and the reference all show the options that are declared."""

import inspect
import json
import runpy
from pathlib import Path

import pytest
from support import run_python
from typer.testing import CliRunner

import leanfeed as lf
from leanfeed._cli import application

ROOT = Path(__file__).parents[1]


def command(*arguments):
    return CliRunner().invoke(application(), list(map(str, arguments)))


@pytest.fixture
def sales(tmp_path):
    path = tmp_path / "sales.csv"
    path.write_text("city,price,review\n" + "Oslo,1.5,very good\nRome,2.5,not good\n" * 20)
    return path


def test_the_reference_is_up_to_date():
    pytest.importorskip("sklearn")
    script = runpy.run_path(str(ROOT / "docs/write_options.py"))
    is_fresh = script["PAGE"].read_text(encoding="utf-8") == script["page"]()
    assert is_fresh, "docs/options.md is stale. Write it with: python docs/write_options.py"


def test_help_explains_every_keyword_of_pack():
    keywords = inspect.signature(lf.pack).parameters
    assert [name for name in keywords if f"\n    {name}: " not in lf.pack.__doc__] == []
    assert keywords["skip_rows"].annotation == int | None
    with pytest.raises(TypeError, match="unexpected keyword argument 'lable'"):
        lf.pack([], lable="y")


@pytest.mark.slow
def test_the_command_starts_without_what_packing_imports():
    code = """
    import sys
    from leanfeed._cli import application
    application()
    print(*{"pyarrow", "leanfeed._sources", "leanfeed._training", "scipy"} & set(sys.modules))
    """
    assert run_python(code).split() == []


def test_flags_and_keywords_make_the_same_store(sales, tmp_path):
    flags = "--types city=category --hash city=8 --tokenize review=words --vocabulary 9"
    flags += " --missing price=0 --missing price=-1 --booleans ja,nein --no-default-missing"
    assert command("pack", sales, tmp_path / "s", *flags.split()).exit_code == 0
    written = (tmp_path / "s/manifest.json").stat().st_mtime_ns
    lf.pack(
        sales,
        tmp_path / "s",
        types={"city": "category"},
        hash={"city": 8},
        tokenize={"review": "words"},
        vocabulary=9,
        missing={"price": [0, -1]},
        booleans=("ja", "nein"),
        default_missing=False,
    )
    assert (tmp_path / "s/manifest.json").stat().st_mtime_ns == written


@pytest.mark.slow
@pytest.mark.parametrize(
    "flags",
    ["--dtype float16", "--types price=float64", "--tokenize review=words", "--like {like}"],
)
def test_plan_foretells_the_store_that_the_same_flags_give(sales, tmp_path, flags):
    from leanfeed._store import open_store

    lf.pack(sales, tmp_path / "like", exclude="review")
    flags = [flag.format(like=tmp_path / "like") for flag in flags.split()]
    plain = "--compression=none"  # in the fewest bits, these few rows are as large with any flags

    def foretold(*flags):
        return json.loads(command("plan", sales, "--json", plain, *flags).stdout)["store_bytes"]

    assert command("pack", sales, tmp_path / "s", plain, *flags).exit_code == 0
    store = open_store(tmp_path / "s")
    lists = sum(it.file_bytes for some in store.manifest.stored_strings() for it in some.arrays)
    assert foretold(*flags) == store.file_bytes - lists != foretold()


@pytest.mark.parametrize(
    ("flags", "says"), [("--hash many", "expected a whole number"), ("--types id", "COLUMN=VALUE")]
)
def test_a_flag_that_cannot_be_parsed_is_named(sales, flags, says):
    done = command("plan", sales, *flags.split())
    assert done.exit_code == 2 and says in done.output and flags.split()[0] in done.output
