"""Which cells draw the warning that their repeats are copies."""

import itertools
import re
from collections import defaultdict

import pytest

import owed
from support.endpoint import refused, said
from support.local import run_here
from support.project import sums
from support.results import number_of


def serve(project, endpoint, text, tokens=6, repeats=2, **sampling):
    """`text` makes a reply from the task's number and how often it was asked before. None makes the trial fail."""
    asked = defaultdict(itertools.count)

    def answer(request):
        if (reply := text(task := number_of(request), next(asked[task]))) is None:
            return refused(400, "This model's maximum context length is 2048 tokens")
        status, body = said(reply)
        usage = {"usage": {"prompt_tokens": 7, "completion_tokens": tokens}} if tokens else {}
        return status, {"choices": body["choices"], **usage}

    endpoint.answer, project.benchmark["repeats"] = answer, repeats
    project.models["m"]["sampling"] = {"max_tokens": 16, **sampling}
    return project


def copied(task, draw):
    return f"The answer is {task}."


def independent(task, draw):
    return f"Try {draw} gives {task}."


WARNED = {
    "every repeat": (copied, {}, "40 of 40"),
    "no token counts": (copied, {"tokens": 0}, "40 of 40"),
    "two new repeats copy the two old": (lambda task, draw: independent(task, draw % 2), {"repeats": 4}, "80 of 80"),
    "a third repeat copies the first": (lambda task, draw: independent(task, draw % 2), {"repeats": 3}, "40 of 60"),
    "most tasks": (lambda task, draw: independent(task, draw * (task < 5)), {}, "30 of 40"),
    "among bare answers": (lambda task, draw: copied(task, draw) if task < 5 else "B", {}, "40 of 40"),
    "token counts that are too low": (copied, {"tokens": 1}, "40 of 40"),
    "among failures": (lambda task, draw: copied(task, draw) if task % 4 else None, {}, "30 of 30"),
    "one sentence for every task": (lambda task, draw: "I cannot say.", {}, "40 of 40"),
    "long replies that tasks share": (lambda task, draw: copied(task % 2, draw), {"tokens": 200}, "40 of 40"),
}
NOT_WARNED = {
    "independent": (independent, {"repeats": 4}),
    "one repeat": (copied, {"repeats": 1}),
    "half the tasks": (lambda task, draw: independent(task, draw * (task % 2)), {}),
    "twins by chance among many repeats": (lambda task, draw: independent(task, draw % 11), {"repeats": 16}),
    "temperature 0": (copied, {"temperature": 0.0}),
    "top_k 1": (copied, {"temperature": 1, "top_k": 1}),
    "do_sample off": (copied, {"do_sample": False}),
    "one word": (lambda task, draw: f"word{task}", {}),
    "long numbers": (lambda task, draw: f"{123456 + task:,}.", {"tokens": 9}),
    "bare answers among independent ones": (lambda task, draw: independent(task, draw) if task < 5 else str(task), {}),
    "one letter with no token counts": (lambda task, draw: "B", {"tokens": 0}),
    "numbers with no token counts": (lambda task, draw: str(40 + task), {"tokens": 0}),
    "stock phrases": (lambda task, draw: f"The answer is {'ABCD'[task % 4]}.", {}),
    "a rare stock phrase": (lambda task, draw: f"The answer is {'ABCD'[task % 4] if task else 'E'}.", {"repeats": 4}),
    "empty replies": (lambda task, draw: "", {"tokens": 0}),
    "failures": (lambda task, draw: independent(task, draw) if task % 3 == 0 else None, {}),
}


@pytest.mark.parametrize(("text", "settings", "figures"), WARNED.values(), ids=WARNED)
def test_copies_are_warned_of(project, endpoint, text, settings, figures):
    (warning,) = run_here(serve(project, endpoint, text, temperature=1, **settings)).warnings

    assert warning.startswith(f"m × sums: the repeats are mostly identical: {figures} replies")


@pytest.mark.parametrize(("text", "settings"), NOT_WARNED.values(), ids=NOT_WARNED)
def test_honest_repeats_are_not_warned_of(project, endpoint, text, settings):
    summary = run_here(serve(project, endpoint, text, **settings))

    assert summary.cells[0].scored
    assert summary.warnings == []


@pytest.mark.parametrize(
    ("sampling", "advice"),
    [
        ({}, "set sampling.temperature and sampling.seed and run with --reinfer"),
        ({"temperature": 1}, "set sampling.seed and run with --reinfer"),
        ({"temperature": 1, "seed": 0}, "ignores the seed.*change sampling.seed and run with --reinfer"),
    ],
)
def test_four_short_sentences_are_enough_and_the_advice_fits_the_sampling(project, endpoint, sampling, advice):
    project.rows = sums(4)

    (warning,) = run_here(serve(project, endpoint, copied, **sampling)).warnings

    assert re.search(advice, warning)


def test_a_run_warns_of_its_selection_and_a_report_of_the_whole_sweep(project, endpoint):
    run_here(serve(project, endpoint, copied).hosted("greedy", endpoint.url))

    assert run_here(project, models=["greedy"]).warnings == []
    assert "6 of 6 replies" in run_here(project, limit=3).warnings[0]
    assert ["40 of 40" in warning for warning in owed.report(project.save()).warnings] == [True]


@pytest.mark.parametrize(
    ("text", "warned"),
    [(copied, True), (independent, False), (lambda task, draw: str(task), False)],
    ids=["copies", "independent, and of one length", "bare answers"],
)
def test_an_agents_repeats_are_compared_by_what_its_model_said(project, lab, endpoint, text, warned):
    serve(project, endpoint, text)
    lab.benchmark["repeats"] = 2
    lab.agent("def solve(job):\n    job.model.chat(job.messages); return 'It is done.'", endpoint.url, sampling={})

    warnings = run_here(lab).warnings

    assert ["6 of 6 transcripts" in each for each in warnings] == [True] * warned


def test_an_agent_with_no_model_is_not_sampled(lab):
    lab.benchmark["repeats"] = 2

    summary = run_here(lab.agent("def solve(job): return f'I was asked: {job.prompt}'"))

    assert (summary.cells[0].counts.failed, summary.warnings) == (0, [])
