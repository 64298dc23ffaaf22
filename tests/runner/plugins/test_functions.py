"""A function that is given as an object: what its identity covers, and what it leaves out."""

import json
import os
import py_compile
import subprocess
import sys
import textwrap

import pytest

import owed
from owed_runner.plugins.functions import as_file

_COUNTER = iter(range(10**6))


def defined(cell, name="grade"):
    """Runs text as a notebook runs a cell: in `__main__`, under a file name of its own, and with no source on disk."""
    namespace = {"__name__": "__main__"}
    exec(compile(textwrap.dedent(cell), f"<cell {next(_COUNTER)}>", "exec"), namespace)
    return namespace[name]


def identity(cell):
    return as_file(defined(cell), {}).file.digest


def loaded(function):
    generated, namespace = as_file(function, {}), {}
    exec(generated.file.data, namespace)
    return namespace[generated.function]


CELLS = {
    "a constant": "grade = lambda x: VALUE",
    "a global": "T = VALUE\ngrade = lambda x: T",
    "a closure": "def make(t):\n    return lambda x: t\ngrade = make(VALUE)",
    "a default": "def grade(x, t=VALUE): return t",
    "a keyword's default": "def grade(x, *, t=VALUE): return t",
    "a helper's global": "T = VALUE\ndef helper(): return T\ngrade = lambda x: helper()",
    "a comprehension's global": "T = VALUE\ngrade = lambda x: [T for _ in 'a'][0]",
    "a mutated dict": "D = {'t': [0]}\ngrade = lambda x: D['t'][-1]\nD['t'].append(VALUE)",
    "a set": "S = {'a', 'b', 'c' * VALUE, ('d', 1)}\ngrade = lambda x: max(len(e) for e in S if isinstance(e, str))",
    "a set in the code": "grade = lambda x: next(n for n in range(9) if str(n) in {'x', 'y', 'z', 'VALUE'})",
    "a method": "class A:\n    def m(self): return VALUE\ngrade = lambda x: A().m()",
    "a class attribute": "class A:\n    t = VALUE\nclass B(A): pass\nb = B()\ngrade = lambda x: B.t if b else 0",
    "a callable object": "class G:\n    def __call__(self, x): return self.t\ngrade = G()\ngrade.t = VALUE",
    "a bound method": "class G:\n    def m(self, x): return self.t\ng = G()\ng.t = VALUE\ngrade = g.m",
    "a dataclass": "import dataclasses\n@dataclasses.dataclass(frozen=True)\nclass C:\n    t: int = VALUE\nc = C()\n"
    "grade = lambda x: c.t",
    "an enum": "import enum\nclass E(enum.Enum):\n    T = VALUE\ngrade = lambda x: E.T.value",
    "a named tuple": "import typing\nclass P(typing.NamedTuple):\n    t: int\np = P(VALUE)\ngrade = lambda x: p.t",
    "a partial": "import functools\ndef f(t, x): return t\ngrade = functools.partial(f, VALUE)",
    "a cached helper": "import functools\n@functools.lru_cache\ndef f(n): return f(n - 1) if n else VALUE\nf(2)\n"
    "grade = lambda x: f(3)",
    "a decorator": "import functools\ndef d(f):\n    return functools.wraps(f)(lambda x: f(x) + VALUE)\n"
    "@d\ndef grade(x): return 0",
    "a function's attribute": "def grade(x): return grade.t\ngrade.t = VALUE",
    "a class's body": "T = VALUE\ndef grade(x):\n    class Z:\n        t = T\n    return Z.t",
    "evaluated text": "T = VALUE\ngrade = lambda x: eval('T + 0')",
    "a query": "import pandas as pd\nT = VALUE\ngrade = lambda x: len(pd.DataFrame({'a': range(9)}).query('a < @T'))",
    "a set's subclass": "class S(set): pass\ns = S('abcdef')\ns.t = VALUE\ngrade = lambda x: s.t",
    "a cached property": "import functools\nclass A:\n    @functools.cached_property\n    def t(self): return VALUE\n"
    "grade = lambda x: A().t",
    "a library's method": "from random import choice, random\ngrade = lambda x: choice([VALUE]) + int(random())",
    "a pattern": "import re\nP = re.compile('a{VALUE}')\ngrade = lambda x: P.match('a' * 9).end()",
    "the middle of an array": "import numpy as np\nA = np.zeros(5000)\nA[2500] = VALUE\ngrade = lambda x: A.sum()",
    "a DataFrame": "import pandas as pd\nF = pd.DataFrame({'k': ['a'], 't': [VALUE]})\ngrade = lambda x: F.t[0]",
}


@pytest.mark.parametrize("cell", CELLS.values(), ids=CELLS)
def test_an_edit_changes_the_identity_and_the_copy_runs_as_the_function_does(cell):
    three, four = cell.replace("VALUE", "3"), cell.replace("VALUE", "4")

    assert identity(three) != identity(four)
    assert [loaded(defined(each))(None) for each in (three, four)] == [3, 4]


def test_the_same_cells_have_the_same_identities_in_another_process(tmp_path):
    """Each process hashes strings differently, and the second has dill, and its cells lower in another file."""
    program = """
        import json, sys
        if sys.argv[1] == "other.py":
            import dill
        from owed_runner.plugins.functions import as_file
        for cell in json.load(sys.stdin):
            namespace = {"__name__": "__main__", "__file__": sys.argv[1]}
            exec(compile("\\n" * len(sys.argv[1]) + cell, sys.argv[1], "exec"), namespace)
            print(*{as_file(namespace["grade"], {}).file.digest for _ in range(2)})
    """
    holds_its_line = {"a class's body", "a named tuple"} if sys.version_info >= (3, 13) else set()
    names = [name for name in CELLS if name not in holds_its_line]
    cells = json.dumps([CELLS[name].replace("VALUE", "3") for name in names])
    first, second = (
        subprocess.run(
            [sys.executable, "-c", textwrap.dedent(program), name],
            input=cells,
            env=os.environ | {"PYTHONHASHSEED": seed},
            stdout=subprocess.PIPE,
            text=True,
            check=True,
        ).stdout.splitlines()
        for seed, name in (("1", "a.py"), ("2", "other.py"))
    )

    assert dict(zip(names, first, strict=True)) == dict(zip(names, second, strict=True))
    assert {len(line.split()) for line in first} == {1}


def test_comments_layout_and_values_that_it_does_not_read_change_nothing():
    plain = "T = 1\nU = 1\ngrade = lambda x: x.output == T"
    edited = "import threading\nU = threading.Lock()  # unread\nT = 1\n\nif True: grade   =   lambda x: x.output==T"

    assert identity(plain) == identity(edited)


@pytest.mark.parametrize(("one", "other"), [("1", "True"), ("1", "1.0"), ("{'a': 1, 'b': 2}", "{'b': 2, 'a': 1}")])
def test_values_that_are_equal_but_behave_differently_are_told_apart(one, other):
    assert identity(f"T = {one}\ngrade = lambda x: str(T)") != identity(f"T = {other}\ngrade = lambda x: str(T)")


@pytest.mark.parametrize("use", ["import helpers\ngrade = lambda x: helpers.f()", "from helpers import f as grade"])
@pytest.mark.parametrize("has_source", [True, False])
def test_a_module_of_the_users_counts_as_it_is_in_memory(use, has_source, tmp_path, monkeypatch):
    (source := tmp_path / "helpers.py").write_text("T = 1\ndef f(x=None): return T")
    if not has_source:
        py_compile.compile(source, source.with_suffix(".pyc"))
        source.unlink()
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(sys.modules, "helpers", None)
    del sys.modules["helpers"]
    before = identity(use)
    sys.modules["helpers"].T = 2
    function, after = loaded(defined(use)), identity(use)
    del sys.modules["helpers"]

    assert before != after
    assert function(None) == 2


@pytest.mark.parametrize(
    "read", ["os.environ['MY_MODE']", "os.getenv(NAMES[0])", "os.getenv(f'MY_{x}')", "os.path.expandvars('$MY_MODE')"]
)
def test_a_variable_of_the_environment_counts_unless_it_is_a_key(monkeypatch, read):
    grade = defined(f"import os\nNAMES = ['MY_MODE']\ngrade = lambda x: ({read}, os.getenv('MY_TOKEN'))")
    digests = []
    for mode, token in (("a", "1"), ("a", "2"), ("b", "2")):
        monkeypatch.setenv("MY_MODE", mode)
        monkeypatch.setenv("MY_TOKEN", token)
        digests.append(as_file(grade, {token * 20: "MY_TOKEN"}).file.digest)

    assert digests[0] == digests[1] != digests[2]


@pytest.mark.parametrize(
    ("value", "reason"),
    [
        ("__import__('threading').Lock()", "_thread.lock"),
        ("(n for n in 'ab')", "generator"),
        ("__import__('sys').__stdin__", "an open file"),
        ("{'deep': [__import__('sys').modules['__main__']]}", "the whole module __main__"),
        ("bytes(65_000_000)", "the limit of 64,000,000 bytes"),
        ("{'auth': 'Bearer sk-0123secret4567'}", "the value of MY_KEY"),
    ],
)
def test_a_value_that_cannot_be_hashed_is_refused_by_name(value, reason):
    grade = defined(f"client = {value}\ndef ask(): return client\ndef grade(x): return ask()")

    with pytest.raises(owed.InputError, match='grade reads "ask", which reads "client", which can\'t be hashed') as e:
        as_file(grade, {"sk-0123secret4567": "MY_KEY"})
    assert reason in str(e.value)


def test_a_function_that_looks_values_up_by_name_is_refused():
    with pytest.raises(owed.InputError, match=r"calls globals\(\)"):
        identity("T = 1\ngrade = lambda x: globals().get('T', 0)")


def test_a_value_that_cannot_be_rebuilt_says_so_when_the_function_loads():
    with pytest.raises(RuntimeError, match="reads a value that can't be copied"):
        loaded(defined("import jinja2\nT = jinja2.Template('a')\ngrade = lambda x: T.render()"))


def test_another_python_refuses_the_file(monkeypatch):
    data = as_file(defined("grade = lambda x: 1"), {}).file.data
    monkeypatch.setattr(sys, "version_info", (3, 99, 0))

    with pytest.raises(RuntimeError, match=r"saved by Python 3\.1\d"):
        exec(data, {})
