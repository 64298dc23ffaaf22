"""`extract_fallback`: a model reads the replies that the extractor can't."""

import json

import pytest

import owed
from owed_runner.display.document import as_text
from owed_runner.results.render import summary_blocks
from support.endpoint import prompt_of, refused, said
from support.grading import verdict_of
from support.local import run_here

REPLIES = ["It is 71.", "It is seventy-two.", "It is about five.", "I give up.", ""]
READINGS = {"seventy-two": "72", "five": "5", "give up": "NONE"}


def read(request):
    return said(next(reading for words, reading in READINGS.items() if words in prompt_of(request)))


@pytest.fixture
def reader(project, endpoint):
    """The model `reader` is the fallback, and this function gives its replies. Set `reader.answer` to change them."""

    def requests():
        return [each for each in endpoint.take() if each["model"] == "reader"]

    def answer(request):
        if request["model"] == "reader":
            return requests.answer(request)
        return said(REPLIES[int(prompt_of(request).removeprefix("Question "))])

    requests.answer, endpoint.answer = read, answer
    project.rows = [{"uid": n, "question": f"Question {n}", "answer": str(71 + n)} for n in range(len(REPLIES))]
    project.hosted("reader", endpoint.url).benchmark["extract_fallback"] = "reader"
    return requests


def verdicts(project):
    return list(map(verdict_of, owed.export(project.save())))


def test_it_reads_only_unparsed_replies_and_the_report_counts_them(project, reader):
    assert owed.plan(project.save()).to_judge == 5

    summary = run_here(project)

    (cell,) = summary.cells
    assert verdicts(project) == ["pass", "pass", "fail", "unparsed", "unparsed"]
    assert (cell.read_by_fallback, cell.counts.unparsed, summary.attempt.judged, len(reader())) == (2, 2, 3, 3)
    assert "2 read by extract_fallback" in as_text(summary_blocks(summary))


def test_it_sees_neither_the_target_nor_the_question(project, reader):
    run_here(project)

    sent = json.dumps([each["messages"] for each in reader()])
    assert "seventy-two" in sent
    assert not any(word in sent for word in ("72", "73", "74", "Question"))


def test_its_calls_are_not_bought_again_for_another_grader_or_target(project, reader):
    run_here(project)
    reader()
    project.benchmark["graders"], project.rows[2]["answer"] = ["exact", "numeric"], "5"

    assert run_here(project).cells[0].passed == 3
    assert reader() == []


def test_adding_or_removing_it_buys_no_answer(project, reader):
    del project.benchmark["extract_fallback"]
    project.benchmark["models"] = ["m"]
    assert run_here(project).cells[0].passed == 1

    project.benchmark["extract_fallback"] = "reader"
    summary = run_here(project)
    assert (summary.attempt.inferred, summary.cells[0].passed) == (0, 2)

    del project.benchmark["extract_fallback"]
    assert owed.report(project.save()).cells[0].passed == 1


@pytest.mark.parametrize("fault", [refused(500, "down"), said("Let me think: 72", finish_reason="length")])
def test_a_reading_that_fails_leaves_the_grade_owed(project, reader, fault):
    reader.answer = lambda request: fault if "seventy-two" in prompt_of(request) else read(request)

    for _ in range(2):
        (cell,) = run_here(project).cells
        assert (cell.owed, cell.counts.grader_error, cell.read_by_fallback) == (1, 1, 1)


@pytest.mark.parametrize(
    ("reading", "verdict"), [("The answer is 72.", "pass"), ("It gives no answer, but mentions 72.", "unparsed")]
)
def test_a_number_in_a_reading_that_denies_an_answer_is_none(project, reader, reading, verdict):
    project.rows, reader.answer = project.rows[1:2], lambda request: said(reading)

    run_here(project)

    assert verdicts(project) == [verdict]


def test_a_judge_gets_what_it_read_and_only_the_judge_is_asked_afresh(project, reader):
    project.rows, judgments = project.rows[1:2], ["Hmm.", "Hmm.", "VERDICT: PASS"]
    project.benchmark["graders"] = [{"kind": "judge", "model": "reader", "rubric": "It must be right."}]
    reader.answer = lambda request: said(judgments.pop(0)) if "Rubric" in prompt_of(request) else read(request)
    assert run_here(project).cells[0].counts.grader_error == 1
    reader()

    (cell,) = run_here(project).cells

    (request,) = reader()
    assert (cell.passed, cell.read_by_fallback) == (1, 1)
    assert "Answer to grade:\n```\n72\n```" in prompt_of(request)


def test_it_is_shown_the_options_of_a_multiple_choice_task(project, reader):
    project.rows = [{"uid": 0, "question": "Question 3", "options": ["Go on", "Stop"], "answer": "B"}]
    project.benchmark.update(choices="{{ options }}", extract="choice", graders=["exact"])
    reader.answer = lambda request: said("B" if "A. Go on\nB. Stop" in prompt_of(request) else "NONE")

    assert run_here(project).cells[0].passed == 1


@pytest.mark.parametrize("extract", ["boxed", {"regex": r"ANSWER: (\d+)"}])
def test_its_bare_answer_stands_in_for_the_form_that_the_extractor_wants(project, reader, extract):
    project.rows, project.benchmark["extract"] = project.rows[1:4], extract

    run_here(project)

    assert verdicts(project) == ["pass", "fail", "unparsed"]


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"extract_fallback": "raeder"}, 'extract_fallback: model "raeder" is not one model.*reader'),
        ({"extract": "whole"}, "has extract_fallback.*none could be unparsed"),
    ],
)
def test_a_fallback_that_can_not_work_is_refused(project, reader, keys, words):
    project.benchmark.update(keys)

    with pytest.raises(owed.InputError, match=words):
        owed.plan(project.save())
