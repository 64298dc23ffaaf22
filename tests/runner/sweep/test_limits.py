"""Input that is far too large is refused by name, before it takes the machine's time or memory."""

import signal

import jinja2
import pytest

import owed
from owed_runner.sweep import jinja_limits, limits
from owed_runner.sweep.limits import LimitError
from owed_runner.sweep.templates import Template
from support.local import run_here, validate_here
from support.project import sums

BILLION = 10**9
LOOPS = "{% for a in range(10**5) %}{% for b in range(10**5) %}{% endfor %}{% endfor %}"
PARENTHESES = "(" * 3000 + "1" + ")" * 3000
ROW = {"q": "a b\tc\n" * 100, "items": ["b", "a", "c"], "n": 3, "table": {"k": "v"}}


def matrix(*sizes):
    return {f"key{number}": list(range(size)) for number, size in enumerate(sizes)}


def doubled(start, twice):
    return f"{{% set n = namespace(x={start}) %}}{{% for i in range(99) %}}{{% set n.x = {twice} %}}{{% endfor %}}"


def judge(**keys):
    return [{"kind": "judge", "model": "m", "rubric": "r", **keys}]


@pytest.mark.parametrize(
    ("model", "benchmark", "message"),
    [
        ({}, {"repeats": BILLION}, "benchmarks.sums.repeats is 1,000,000,000, and the limit is 100,000. Lower it."),
        ({"matrix": matrix(100, 100, 100)}, {}, "has 1,000,000 models, and the limit is 10,000. models.m makes"),
        ({}, {"prompt": LOOPS}, "benchmarks.sums.prompt fails on tasks.jsonl:1: it is past the limit of"),
        ({}, {"prompt": "{{ question * 10**9 }}"}, "past the limit of 64,000,000 characters"),
        ({}, {"prompt": f"{{{{ {PARENTHESES} }}}}"}, "prompt: its line 1 is past the limit of 50 nested brackets"),
    ],
    ids=["repeats", "matrix", "loops", "gigabytes", "parentheses"],
)
def test_the_command_refuses_with_exit_2(project, endpoint, model, benchmark, message):
    project.models["m"].update(model)
    project.benchmark.update(benchmark)

    (line,) = project.owed("run", "eval.toml", code=2).stderr.splitlines()

    assert message in line
    assert (endpoint.requests, project.run_folder.exists()) == ([], False)


@pytest.mark.parametrize(
    ("model", "benchmark", "message"),
    [
        *(({key: BILLION}, {}, f"models.m.{key} is 1,000,000,000") for key in ("replicas", "concurrency", "gpus")),
        ({"matrix": matrix(*[10] * 5000)}, {}, "about 10^5000 models"),
        ({}, {"fewshot": {"n": 10**30, "source": "tasks.jsonl"}}, "fewshot.n is about 10^30"),
        ({}, {"graders": judge(votes=BILLION)}, "graders.0.votes is 1,000,000,000"),
        ({}, {"graders": ["exact"] * 1001}, "graders has 1,001 entries"),
        ({"matrix": matrix(100)}, {"repeats": 10**5}, "sums has 100 models × 10 tasks × 100,000 repeats"),
        ({}, {"repeats": 10**5, "graders": judge(votes=999)}, "grades and judges' calls, and the limit is"),
        ({}, {"where": PARENTHESES}, "where: its line 1 is past the limit"),
        ({}, {"where": "[question] * 10**9"}, "where fails on tasks.jsonl:1: it builds a value past"),
        ({}, {"graders": judge(rubric="{{ question * 10**9 }}")}, "rubric fails on tasks.jsonl:1: it builds"),
        ({}, {"target": "{{ [[0] * 10**5] * 10**5 }}"}, "target fails on tasks.jsonl:1: it builds"),
        ({}, {"choices": "{{ '[' * 200 ~ ']' * 200 }}"}, "nested past the limit of 100 levels"),
        ({}, {"extract": {"regex": PARENTHESES}}, "regex is not a valid pattern"),
        ({}, {"metrics": ["deep.py:f"]}, "deep.py:1 is not valid Python: it is nested too deeply"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_each_number_product_and_expression_has_a_limit(project, model, benchmark, message):
    project.rows = sums(10)
    project.models["m"].update(model)
    project.benchmark.update(benchmark)
    project.write("deep.py", "x = " + "-" * 100_000 + "1")

    with pytest.raises(owed.InputError) as caught:
        owed.plan(project.save())

    assert message in str(caught.value)


def test_models_times_benchmarks_has_a_limit(project):
    project.models["m"]["matrix"] = matrix(1000)
    project.sweep["benchmarks"] = dict.fromkeys(map(str, range(101)), project.benchmark)

    with pytest.raises(owed.InputError, match="101,000 cells"):
        owed.plan(project.save())


def test_a_family_times_its_matrix_has_a_limit(project):
    project.launched("m", model="step*", matrix=matrix(100, 100))
    project.write("step1/config.json", "{}"), project.write("step2/config.json", "{}")

    with pytest.raises(owed.InputError, match="20,000 models or more"):
        owed.plan(project.save())


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a = " + "[" * 3000 + "]" * 3000, "100 levels"),
        ("a = " + "{a=" * 150 + "1" + "}" * 150, "100 levels"),
        ("a." * 300 + "a = 1", "100 levels"),
        ("a." * 100_000 + "a = 1", "100 levels"),
        ("a = " + "9" * 5000, "4,300 digits"),
        ("a = '" + "x" * 4_000_000 + "'", "4,000,000 bytes"),
    ],
    ids=["lists", "tables", "dots", "more dots", "digits", "size"],
)
def test_toml_has_limits_in_the_file_and_in_a_setting(project, text, message):
    with pytest.raises(owed.InputError, match=message):
        owed.plan(project.write("deep.toml", text))
    if "bytes" not in message:
        with pytest.raises(owed.InputError, match=message):
            run_here(project, settings=[f"infrastructure.{text}"])


def test_a_validation_stops_at_the_first_task_past_a_limit(project):
    project.benchmark["gold"] = "{{ question * 10**9 }}"

    with pytest.raises(owed.InputError, match=r"gold fails on tasks\.jsonl:1"):
        validate_here(project)


def test_a_stored_run_opens_though_it_is_past_a_limit(project, monkeypatch, tmp_path):
    run_here(project)
    monkeypatch.setattr(limits, "MAX_MODELS", 0)

    assert owed.report(project.run_folder)
    assert owed.checkout(project.run_folder, tmp_path / "copy")


HUGE = [
    *("q * 10**12", "10**12 * items", "9 ** (9 ** 9)", "1 | round(10**12, 'ceil')", "(1).to_bytes(10**12)"),
    *(f"q | {name}(10**12)" for name in ("center", "indent", "slice", "tojson")),
    *(f"q.{name}(10**12)" for name in ("center", "ljust", "rjust", "zfill", "expandtabs")),
    *("q | center(width=10**12)", "items | batch(10**12, 0) | list", "items | map('center', 10**12) | list"),
    *("'%999999999999d' % 1", "'%*d' % (10**12, 1)", "'%.999999999999f' | format(1)", "('%(a)s' * 10**4) % {'a': big}"),
    *("'{:>999999999999}'.format(1)", "'{:{w}}'.format(1, w=10**12)", "('{0}' * 10**4).format(big)"),
    *(
        "big.replace('x', big)",
        "big | replace('', big)",
        "big.translate({120: big})",
        "big | wordwrap(1, wrapstring=big)",
    ),
    *("big.join(big)", "big | join(big)", "big | map('upper') | join(d=big)", "dict.fromkeys(range(10**5), big)"),
]
ENDLESS = [
    *(doubled("q", each) for each in ("n.x ~ n.x", "n.x + n.x", "[n.x, n.x]", "(n.x, n.x)", "{1: n.x, 2: n.x}")),
    doubled("3", "n.x * n.x"),
    "{% for i in range(10**5) %}{{ big }}{% endfor %}",
    "{% set x %}{% for i in range(10**5) %}" + "text " * 1000 + "{% endfor %}{% endset %}",
    "{% macro f(n) %}{% if n %}{{ f(n - 1) }}{{ f(n - 1) }}{% endif %}{% endmacro %}{{ f(50) }}",
    "{{ big }}" * 100,
    doubled("1", "namespace(a=n.x, b=n.x)"),
    "{% for i in range(10**10) %}{% endfor %}",
    "{% for each in big if each == 'y' %}{% endfor %}",
    "{{ big | select('eq', 'y') | list }}",
    "{{ big | map(attribute=1, default=[]) | sum(start=[]) }}",
    "{% if q %}" * 3000 + "{% endif %}" * 3000,
    "{% for a in q %}" * 30 + "{% endfor %}" * 30,
    *("{{ " + each + " }}" for each in ("not " * 3000 + "1", "1 + " * 3000 + "1", "q" + " | trim" * 300, "9" * 5000)),
    "{{ q | trim }}" * 10_000,
]


@pytest.mark.parametrize("text", [*("{{ " + each + " }}" for each in HUGE), *ENDLESS], ids=lambda text: text[:70])
def test_a_template_stops_at_a_limit(text, monkeypatch):
    monkeypatch.setattr(jinja_limits, "MAX_STEPS", 110_000)

    with pytest.raises(LimitError, match="limit"):
        Template(text, "prompt").render(ROW | {"big": "x" * 10**6 if "map('upper')" not in text else "x" * 10**5})


def test_a_template_with_slow_steps_stops_at_the_time_limit(monkeypatch):
    monkeypatch.setattr(jinja_limits, "MAX_SECONDS", 0)

    with pytest.raises(LimitError, match="CPU time"):
        Template("{% for i in range(10**5) %}{{ 'ab' in big }}{% endfor %}", "prompt").render({"big": "a" * 10**7})


def test_one_slow_filter_is_interrupted_and_leaves_no_alarm_behind(monkeypatch):
    monkeypatch.setattr(jinja_limits, "MAX_SECONDS", 0.1)

    with pytest.raises(LimitError, match="CPU time"):
        Template("{{ (q * 10**6) | urlize }}", "prompt").render({"q": "a "})

    assert len(Template("{{ q * 10**6 }}", "prompt").render({"q": "a"})) == 10**6
    assert (signal.getitimer(signal.ITIMER_PROF), signal.getsignal(signal.SIGPROF)) == ((0, 0), signal.SIG_DFL)


def test_the_limits_count_for_one_task_at_a_time(monkeypatch):
    monkeypatch.setattr(jinja_limits, "MAX_STEPS", 5)
    template = Template("{% for item in items %}{{ item }}{% endfor %}", "prompt")

    assert {template.render(ROW) for _ in range(5)} == {"bac"}


@pytest.mark.parametrize(
    "text",
    [
        "{{ items | map('upper') | join(', ') }} {{ '-'.join(items | reverse) }} {{ items | join }}",
        "{{ q | indent(2) | replace('a', 'bb') | wordwrap(9) }} {{ q | center(700) }} {{ 2.567 | round(2) }}",
        "{{ '%5.1f%% %s' % (n, q) }} {{ '{:>{}} {k}'.format(n, 4, **table) }} {{ '%d' | format(10**12) }}",
        "{{ '=' * 9 }} {{ items * 2 + [n] }} {{ 2 ** 70 * n % 7 }} {{ 2 ** -1 }} {{ n ~ (1, 2) ~ {'a': [n]} }}",
        "{% for a, b in table.items() if a in ('k', 'j') %}{{ loop.length }}{{ b.zfill(3) }}{% else %}!{% endfor %}",
        "{% for each in items | batch(2, '-') %}{{ loop.cycle('x', 'y') }}{{ '{}'.format(each) }}{% endfor %}",
        "{% macro m(x) %}<{{ x }}{{ caller() }}>{% endmacro %}{% call m(n) %}a{% endcall %}",
        "{{ [[1], [n]] | sum(start=[]) }} {{ [table | length] | sum }} {{ range(1, 9, n) | select('odd') | list }}",
        "{{ 'upper' is filter }} {{ n is divisibleby 3 }} {{ range(10**5) | length }} {{ namespace(a=n).a }}",
        "{% filter upper %}a{{ n }}{% endfilter %}",
        "{% set a, b = 1, 2 %}{% set c | trim %} {{ a }} {% endset %}{{ c }}{{ b }} {{ items | slice(2) | list }}",
        "{% autoescape true %}{{ '<' ~ ('<' | safe) ~ n }}{% endautoescape %}",
        "{% set n = namespace(x='') %}{% for i in range(1000) %}{% set n.x = n.x ~ q %}{% endfor %}{{ n.x }}",
        "{{ " + "(" * 50 + "n" + ")" * 50 + " }}{{ " + " or ".join(["n == 1"] * 150) + " }}",
    ],
    ids=lambda text: text[:50],
)
def test_within_the_limits_a_template_gives_what_jinja_does(text):
    assert Template(text, "prompt").render(ROW) == jinja2.Template(text).render(ROW)
