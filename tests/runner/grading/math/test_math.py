"""The `math` grader and the `boxed` extractor. math_cases.txt holds most of the cases."""

import itertools
import re
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import pyarrow.parquet
import pytest

from owed_runner.grading.extractors.boxed import boxed
from owed_runner.grading.math.equivalence import matches_any
from owed_runner.grading.math.grader import Math
from owed_runner.grading.math.normal_form import normal_form
from support.grading import graded, verdict_of
from support.servers import shared_data

KINDS = defaultdict(list)
for line in Path(__file__).with_name("math_cases.txt").read_text().splitlines():
    if heading := re.fullmatch(r"\[([a-z ]+)\]", line):
        kind = heading[1]
    elif line and not line.startswith("# "):
        answer, sign, target = re.split("  ([=!]=)  ", line)
        KINDS[kind].append((answer.replace("⏎", "\n"), target, "pass" if sign == "==" else "fail"))
REPLIES = KINDS.pop("whole replies")
BOXED = list(itertools.chain(*KINDS.values()))
canonical = Math.__new__(Math).canonical


def misgraded(project, endpoint, cases, extract):
    pairs = [(rf"So $\boxed{{{answer}}}$." if extract else answer, target) for answer, target, _ in cases]
    trials, _ = graded(project, endpoint, pairs, {"kind": "math"}, extract)
    return [case for case, trial in zip(cases, trials, strict=True) if verdict_of(trial) != case[2]]


def test_each_boxed_answer_gets_its_verdict(project, endpoint):
    assert misgraded(project, endpoint, BOXED, "boxed") == []


def test_each_whole_reply_gets_its_verdict(project, endpoint):
    assert misgraded(project, endpoint, REPLIES, None) == []


@pytest.mark.slow
def test_math500_solution_passes_for_its_own_answer_and_not_for_the_next(project, endpoint):
    rows = pyarrow.parquet.read_table(shared_data("hub") / "HuggingFaceH4/MATH-500/default/test.parquet").to_pylist()
    own = [(row["solution"], row["answer"]) for row in rows]
    neighbours = itertools.pairwise(rows)
    others = [(a["solution"], b["answer"]) for a, b in neighbours if a["answer"] != b["answer"].removeprefix("x=")]

    trials, _ = graded(project, endpoint, own + others, {"kind": "math"}, "boxed")

    assert list(map(verdict_of, trials)) == ["pass"] * 500 + ["fail"] * len(others)


def test_answers_that_vote_together_are_equal_to_sympy_too():
    """The grader passes these without asking SymPy, so this is what keeps its two ways from drifting apart."""
    merged = [(answer, target) for answer, target, _ in BOXED if canonical(answer) == canonical(target)]

    assert len(merged) > 100
    assert [(answer, target) for answer, target in merged if not matches_any((answer, [target]))] == []


GROUPS = [
    [
        "0.5",
        r"\frac12",
        "2/4",
        r"\dfrac{1}{2}",
        "2^{-1}",
        r"\mathbf{.50}",
        "So the answer is 1/2.",
        r"Hence \boxed{.5}",
    ],
    [r"\frac{\sqrt2}{2}", r"\frac{1}{\sqrt{2}}", r"\sqrt{\frac12}", "2^{-1/2}", "√2/2"],
    [r"\sqrt{2}-1", r"\frac{1}{1+\sqrt2}"],
    [r"2\sqrt[3]{2}", r"\sqrt[3]{16}"],
    ["(x+1)^2", "x^2+2x+1", "1 + x(x+2)"],
    ["(X+1)^2"],
    [r"\frac{x+1}{x-1}", r"\frac{-2-2x}{2-2x}"],
    [r"\frac{\pi}{3}", "pi/3", r"\frac13\pi"],
    [r"\frac13", r"0.\overline{3}"],
    ["0.333333"],
    ["2i", "(1+i)^2", r"\sqrt{-4}"],
    ["1, 2", r"\{2,1\}", r"2 \text{ or } 1"],
    ["(1,2)", r"\left(1, \frac42\right)"],
    ["(2,1)"],
    ["[1,2]"],
    ["x>3", "3 < x"],
    ["x<3"],
    ["120", "5!", r"\binom{10}{3}", "0120"],
    [r"120\text{ cm}", "120 cm"],
    [r"120\text{ m}"],
    [r"120\%"],
    ["120_3"],
    ["10^{100}"],
    ["10^{100}+1"],
    ["x"],
    [r"\sqrt{x^2}"],
    [r"\text{East}", "east"],
    ["seat"],
    [r"\frac10"],
    [r"\frac20"],
]


def test_equivalent_formulas_vote_together_and_no_others_do():
    votes = defaultdict(list)
    for answer in itertools.chain(*GROUPS):
        votes[canonical(answer)].append(answer)

    assert list(votes.values()) == GROUPS


@pytest.mark.parametrize(
    "formula", ["9^9^9^9", "(x+y+z+1)^{200}", "2^{10^{12}/7}", r"\sqrt{7^{900}}", "(" * 900, "0^0", r"\infty-\infty"]
)
def test_formula_that_is_too_large_or_has_no_value_votes_by_its_text(formula):
    assert normal_form(formula) == f"?{formula}"


def test_votes_load_no_slow_library():
    program = (
        "import sys; from owed_runner.grading.math.grader import Math;"
        "Math.__new__(Math).canonical('(x+1)^2 km'); print({'sympy', 'pint'} & set(sys.modules))"
    )

    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"


@pytest.mark.parametrize(
    ("reply", "content"),
    [
        (r"\boxed{\color{blue}{15}}", "15"),
        (r"\boxed{\underline{\textbf{-1.5}}}", "-1.5"),
        (r"\boxed{\mathbf{v}}", r"\mathbf{v}"),
        (r"\boxed{\text{15}}", r"\text{15}"),
        (r"\boxed{\mathbf{15}", None),
    ],
)
def test_only_a_boxed_number_loses_its_style(reply, content):
    assert boxed(reply) == content
