"""Each grader's own keys, and what all of them share."""

import pytest

import owed
from owed_loaders.errors import InputError
from owed_runner.grading.checks import build_checks
from owed_runner.grading.graders.base import Case
from owed_runner.lifecycle.opening import Target, opened
from owed_runner.plugins.api import Trial
from owed_runner.plugins.isolation import Processes
from owed_runner.sweep.file import read_sweep
from support.local import run_here


@pytest.fixture(scope="module")
def processes():
    with Processes() as kept:
        yield kept


def built(project, table):
    project.benchmark["graders"] = [table]
    with opened(Target(str(project.save()))) as (resolved, _):
        return resolved.cells[0].benchmark.checks[0].grader


def scores(grader, processes, answers, target, *others):
    cases = [Case(Trial("", answer, target, {"uid": "t1"}, other_targets=others)) for answer in answers]
    return [grade.score for grade in grader.grade(cases, processes, 60)]


@pytest.mark.parametrize(
    ("table", "target", "right", "wrong"),
    [
        ({"kind": "exact", "ignore_case": True}, "Paris", "PARIS", "Paris."),
        ({"kind": "normalized", "ignore_articles": True}, "The Hague", "hague", "Then Hague"),
        ({"kind": "normalized", "ignore_accents": True}, "café", "Cafe", "caff"),
        ({"kind": "contains", "ignore_case": True}, "Paris", "in paris", "in Pari"),
        ({"kind": "contains", "whole_words": True}, "5", "It is 5.", "It is 1.5, -5 or 55"),
        ({"kind": "contains", "text": "[{{ uid }}]"}, "x", "see [t1]", "x"),
        ({"kind": "regex", "pattern": r"^\d{2}$"}, "x", "12", "x"),
        ({"kind": "regex", "pattern": "= {{ target }}$", "ignore_case": True}, "x", "y = X", "x"),
        ({"kind": "regex", "fullmatch": True}, "a+", "aaa", "aab"),
        ({"kind": "numeric", "abs_tol": 0.1}, "0.3", "0.4", "0.41"),
        ({"kind": "numeric", "rel_tol": 0.01}, "-200", "-202", "-197.9"),
    ],
)
def test_a_graders_keys_change_what_passes(project, processes, table, target, right, wrong):
    assert scores(built(project, table), processes, [right, wrong], target) == [1, 0]


@pytest.mark.parametrize("kind", ["exact", "normalized", "contains", "regex", "numeric", "json", "math"])
def test_any_of_several_targets_is_accepted(project, processes, kind):
    assert scores(built(project, {"kind": kind}), processes, ["1", "2", "3"], "1", "2") == [1, 1, 0]


def test_a_judge_is_shown_every_target(project, processes):
    judge = built(project, {"kind": "judge", "model": "m", "rubric": "One of {{ targets | join('/') }}."})

    (ask,) = judge.grade([Case(Trial("", "x", "Oslo", other_targets=("Bergen",)))], processes, 60)

    for words in ("One of Oslo/Bergen.", "```\nOslo\n```", "```\nBergen\n```"):
        assert words in ask.request.messages[0].content


def test_without_the_models_a_judge_is_checked_and_says_that_it_needs_one(project):
    def checks_of(**judge):
        project.benchmark["graders"] = ["exact", {"kind": "judge", "model": "absent", "rubric": "Be kind.", **judge}]
        sweep = read_sweep(project.save())
        return build_checks(*sweep.section.benchmarks.values(), "here", sweep, None)

    exact, judge = checks_of()

    assert (exact.grader.needs_model, judge.grader.needs_model) == (False, True)
    assert [template.text for template in judge.templates] == ["Be kind."]
    with pytest.raises(InputError, match="votes must be"):
        checks_of(votes=0)


def test_each_grader_has_its_own_score_in_the_summary(project):
    polite = {"kind": "contains", "name": "polite", "text": "please", "extract": "whole"}
    project.benchmark["graders"] = ["numeric", {"kind": "numeric", "abs_tol": 1}, polite]

    cell = run_here(project).cells[0]

    assert (cell.passed, cell.graders) == (0, {"numeric": 0.9, "numeric_2": 1, "polite": 0})


def test_a_plan_warns_of_targets_that_no_answer_could_meet(project):
    project.rows[0]["answer"] = "{"
    project.benchmark["graders"] = ["json"]

    (warning,) = owed.plan(project.save()).warnings

    assert warning.endswith("fails 1 of the tasks whatever the answer: the target is not JSON.")


@pytest.mark.parametrize(
    ("table", "words"),
    [
        ({"kind": "regex", "pattern": "("}, "pattern is not valid"),
        ({"kind": "contains", "ignorecase": True}, "ignore_case"),
        ({"kind": "judge", "model": "m", "rubric": "r", "votes": 0}, "votes must be"),
        ({"kind": "exact", "extract": "boxd"}, "boxed"),
    ],
)
def test_a_bad_key_is_named(project, table, words):
    with pytest.raises(InputError, match=words):
        built(project, table)
