"""A digest is the same in every process, and changes with all that a function's result does."""

import importlib
import sys

import numpy as np
import pytest
from support import run_python

import leanfeed as lf
from leanfeed._digest import digest

HELPERS = """
LIMIT = 1
UNUSED = "unused"
def clip(x): return min(x, LIMIT)
"""
LATE = "def late(x): return x + 2"
MAIN = """
import abc, collections, dataclasses, enum, functools, math, re, threading
import numpy as np
import my_helpers
from math import sqrt as root

WORD, STOP, LOCK = re.compile("a+"), {"a", "the", "on"}, threading.Lock()
TABLE = collections.defaultdict(lambda: 3, known=np.arange(4))
EACH = np.frompyfunc(lambda x: x + 5, 1, 1)
Pair = collections.namedtuple("Pair", "left right")
class Side(enum.Enum): LEFT = 6
class Base(abc.ABC):
    SCALE = 7
    @property
    def offset(self): return 8
    @staticmethod
    def static(): return 9
@dataclasses.dataclass
class Model(Base):
    rate: float = 0.5
    def __call__(self, x): return x * self.SCALE
@functools.cache
def cached(x): return x + 10
@functools.wraps(math.floor)
def disguised(x): return x + 11
def odd(n): return n > 0 and not any(f(n - 1) for f in RECURSIVE)
RECURSIVE = {odd}

def make(held):
    def function(x, default=12, *, keyword=13):
        from my_late import late  # a comment
        used = WORD, STOP, LOCK, TABLE, EACH, Pair, Side.LEFT, root, cached, disguised, odd
        return [my_helpers.clip(it) for it in (x, late(x), MODEL(x), held)]
    return function
MODEL = Model(0.25)
function = functools.partial(make(14), keyword=15)
"""
EDITS = [
    *[(f"{before}{n}", f"{before}99") for before, n in [("LIMIT = ", 1), ("x + ", 2), (": ", 3)]],
    *[(f"x + {n}", "x + 99") for n in (5, 10, 11)],
    *[(f"= {n}", "= 99") for n in (6, 7)],
    *[(f"return {n}", "return 99") for n in (8, 9)],
    *[(str(n), "99") for n in (12, 13, 14, 15, 0.25)],
    ("arange(4)", "ones(4, int)"),
    ("min(", "max("),
    ("a+", "b+"),
    ('"on"', '"in"'),
    ("left right", "right left"),
    ("from math", "from cmath"),
    ("x * self", "x / self"),
    ("n > 0", "n > 1"),
]


@pytest.fixture
def load(tmp_path, monkeypatch):
    """Write the user's modules with one edit, and import their function."""
    sources = {"my_main": MAIN, "my_helpers": HELPERS, "my_late": LATE}
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def forget():
        for name in sources:
            sys.modules.pop(name, None)

    def loaded(old="", new=""):
        assert any(old in source for source in sources.values())
        forget()
        for name, source in sources.items():
            (tmp_path / f"{name}.py").write_text(source.replace(old, new))
        importlib.invalidate_caches()
        return importlib.import_module("my_main").function

    yield loaded
    forget()


@pytest.mark.parametrize(("old", "new"), EDITS)
def test_an_edit_that_may_change_the_result_changes_the_digest(load, old, new):
    assert digest(load()) != digest(load(old, new))


@pytest.mark.parametrize(
    ("old", "new"), [("a comment", "another"), ("\nclass", "\n\n\nclass"), ('"unused"', "0")]
)
def test_other_edits_do_not(load, old, new):
    assert digest(load()) == digest(load(old, new))


@pytest.mark.slow
def test_it_is_the_same_in_every_process_and_after_use(load, tmp_path):
    code = """
    import copy, sys
    sys.path.append(sys.argv[1])
    from leanfeed._digest import digest
    import my_main
    my_main.function(1), my_main.cached(1), copy.copy(my_main.MODEL)
    print(digest(my_main.function), *{"scipy", "leanfeed.search"} & set(sys.modules))
    """
    here = digest(load())
    for seed in "12":
        assert run_python(code, tmp_path, env={"PYTHONHASHSEED": seed}).split() == [here]


@pytest.mark.slow
def test_a_deep_and_tangled_graph_is_walked_to_its_end():
    def graph(last):
        nodes = [{"value": value} for value in [*range(500), last]]
        for number, node in enumerate(nodes):
            node["near"] = nodes[max(number - 1, 0) : number + 3]
        return nodes[0]

    assert digest(graph(1)) == digest(graph(1)) != digest(graph(2))


def test_a_series_counts_with_its_index():
    pd = pytest.importorskip("pandas")
    same, again, other = (pd.Series([1, 2], list(index)) for index in ("ab", "ab", "ba"))
    assert digest(same) == digest(again) != digest(other)


@pytest.mark.framework
def test_tensors_count_by_their_values():
    torch = pytest.importorskip("torch")
    same, again, other = (torch.full((2,), n, dtype=torch.bfloat16) for n in (1, 1, 2))
    assert digest(same) == digest(again) != digest(other)


def test_a_store_is_reused_until_its_tokenizers_class_is_edited(tmp_path):
    def tokenizer(body):
        namespace = {"__name__": "__main__"}
        exec(f"class Splitter:\n def encode(self, text): return {body}", namespace)
        return namespace["Splitter"]()

    lines = tmp_path / "lines.txt"
    lines.write_text("a dog runs\n" * 20)
    for _ in range(2):
        lf.pack(lines, tmp_path / "s", tokenize=tokenizer("text.split()"))
    with pytest.raises(lf.StoreError, match="other options"):
        lf.pack(lines, tmp_path / "s", tokenize=tokenizer("list(text)"))


def test_a_search_scores_anew_when_a_global_has_changed(tmp_path):
    dummy = pytest.importorskip("sklearn.dummy")
    from leanfeed.search import GridSearchCV

    for score in (1, 2):
        scoring = eval("lambda *_: SCORE", {"SCORE": score})
        search = GridSearchCV(dummy.DummyRegressor(), {}, scoring=scoring, checkpoint=tmp_path)
        assert search.fit(np.zeros((10, 1)), np.arange(10)).best_score_ == score
