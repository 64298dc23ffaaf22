"""Each kind of log-likelihood, on imitations of vLLM and SGLang whose tokenizer adds a start token."""

import json
import math
import time

import pytest

import owed
from owed_runner.models.client.likelihood.spans import Span, rolling_windows, split_pair
from support.endpoint import refused, said
from support.local import run_here
from support.token_engine import START, TokenEngine, total

CONTEXT = 200


@pytest.fixture(params=["vllm", "sglang"])
def engine(request, project):
    with TokenEngine(request.param, CONTEXT) as running:
        project.hosted("m", running.url, concurrency=1)
        yield running


def use(project, rows, **keys):
    project.rows = rows
    project.sweep["benchmarks"] = {"b": {"source": "tasks.jsonl", "prompt": "{{ q }}", "likelihood": True, **keys}}


def quiz(project, rows, **keys):
    use(project, [{"q": q, "options": options} for q, options in rows], choices="{{ options }}", target="0", **keys)
    project.benchmark["target_as"] = "index"


def stored(project):
    return [json.loads(row.output) for row in owed.export(project.run_folder)]


def direct(context, continuation, window=CONTEXT):
    return pytest.approx(total([START, *(context + continuation).encode()][-window - 1 :], len(continuation.encode())))


def window_of(engine):
    return CONTEXT - (1 if engine.name == "vllm" else 8)


def test_white_space_at_the_join_is_scored_with_the_continuation(project, engine):
    quiz(project, [("Is", ["ok", "café"]), ("Is\n\n", ["ok", "no"]), ("", ["ok", "no"])])

    run_here(project)

    assert [[each["logprob"] for each in task] for task in stored(project)] == [
        [direct("Is", " ok"), direct("Is", " café")],
        [direct("Is", "\n\nok"), direct("Is", "\n\nno")],
        [direct("", "ok"), direct("", "no")],
    ]
    assert [(each["tokens"], each["characters"]) for each in stored(project)[0]] == [(3, 2), (6, 4)]


def test_a_header_is_computed_once_and_a_question_once_for_its_options(project, engine):
    header, questions = "h" * 150, [f"{n}th question" for n in range(10)]
    quiz(project, [(each, ["a", "b", "cd"]) for each in questions], system=header, target_delimiter="")

    cell = run_here(project).cells[0]

    assert [task[2]["logprob"] for task in stored(project)] == [
        direct(f"{header}\n\n{each}", "cd") for each in questions
    ]
    assert cell.tokens.prompt <= engine.computed < 153 + 10 * (12 + 8)


def test_the_plan_counts_tokens_before_anything_has_run(project):
    quiz(project, [(f"{n} " + "q" * 38, ["a" * 19, "b" * 19]) for n in range(10)], system="h" * 398)
    project.write("w/model.safetensors", "weights")
    project.models["local"] = {"model": "w", "engine": "transformers"}

    costs = owed.plan(project.save()).cost.models

    assert costs["local"].prompt_tokens == pytest.approx((400 + 10 * (40 + 2 * 20)) / 4.4, rel=0.1)
    assert costs["m"].prompt_tokens == pytest.approx(10 * (3 * 440 + 2 * 20) / 4.4, rel=0.1)


def test_there_can_be_more_options_than_letters(project, engine):
    quiz(project, [("z", [*(f"{n:03}" for n in range(149)), "zzz"])], target_delimiter="")
    project.benchmark["target"] = "149"

    assert run_here(project).cells[0].passed == 1
    assert [each["letter"] for each in stored(project)[0][25:28]] == ["Z", "AA", "AB"]


def test_one_continuation_passes_if_it_is_greedy_and_has_a_perplexity(project, engine):
    use(project, [{"q": "a", "next": "aa"}, {"q": "a", "next": "ab"}], continuation="{{ next }}", target_delimiter="")

    cell = run_here(project).cells[0]

    mean = sum(task[0]["logprob"] for task in stored(project)) / 2
    assert [task[0]["greedy"] for task in stored(project)] == [True, False]
    assert (cell.score, cell.metrics) == (0.5, {"perplexity": pytest.approx(math.exp(-mean))})


def test_each_option_can_have_its_own_context_and_all_get_the_same_examples(project, engine):
    rows = [{"q": f"s{n}", "options": ["x", "y"], "right": "y", "rest": "ends"} for n in range(6)]
    keys = {"prompt": "{{ q }} {{ choice }}", "continuation": "{{ rest }}", "choices": "{{ options }}"}
    use(
        project,
        rows,
        **keys,
        target="{{ right }}",
        target_as="text",
        fewshot={"n": 5, "source": "tasks.jsonl", "seed": 1},
    )

    run_here(project)

    for task, found in zip(owed.tasks(project.save()), stored(project), strict=True):
        first, second = task.contexts
        assert first[:-1] == second[:-1]
        assert task.task["q"] not in str(first[:-1])
        header = "".join(f"{each['content']} ends\n\n" for each in first[:-1:2])
        assert header.count(" y ends") == 5
        assert [each["logprob"] for each in found] == [direct(f"{header}{task.task['q']} {o}", " ends") for o in "xy"]
    assert owed.plan(resume=project.run_folder).to_grade == 0


def test_a_chat_template_gets_one_start_token_and_no_space_and_is_another_recipe(project, engine):
    quiz(project, [("Hi", ["ok", "no"])], apply_chat_template=True)

    run_here(project)

    assert stored(project)[0][0]["logprob"] == direct("<Hi>", "\nok")
    project.benchmark["apply_chat_template"] = False
    assert "apply_chat_template" in owed.plan(project.save()).refused


def test_only_what_was_cut_or_windowed_is_owed_again_when_the_context_changes(project, engine):
    long = "".join(map(str, range(200)))
    quiz(project, [(long, ["a", "b"]), ("short", ["a", "b"]), ("q", ["a", long])])
    project.sweep["benchmarks"]["text"] = {"source": "tasks.jsonl", "prompt": "{{ q }}", "likelihood": "rolling"}

    pairs, texts = run_here(project).cells

    rows = [row for row in owed.export(project.run_folder) if row.output]
    cut, windowed = (json.loads(rows[at].output)[0] for at in (0, 2))
    assert (cut["logprob"], cut["tokens_cut"]) == (direct(long, " a", window_of(engine)), 492 - window_of(engine))
    assert (pairs.counts.truncated, pairs.counts.failed, windowed["windows"], texts.counts.truncated) == (1, 1, 3, 0)
    assert (texts.score_name, owed.plan(project.save()).to_infer) == ("word_perplexity", 0)
    project.models["m"]["context_length"] = 1000
    assert [cell.to_infer for cell in owed.plan(project.save()).cells] == [2, 1]


def test_what_a_shorter_context_would_cut_is_owed_again_and_comes_back_with_the_longer_one(project, engine):
    quiz(project, [("q" * 30, ["a", "b"]), ("q" * 31, ["a", "b"])])
    run_here(project)
    uncut, project.models["m"]["context_length"] = stored(project), 32

    assert owed.plan(project.save()).cells[0].reasons == [
        "1 trial would now be cut, since the context has become shorter"
    ]
    assert "the context of 1 trial was cut from the left" in run_here(project).cells[0].warnings[0]
    assert stored(project)[1][0]["logprob"] == direct("q" * 31, " a", 32)
    project.models["m"]["context_length"] = 33
    assert (run_here(project).attempt.inferred, stored(project)) == (0, uncut)


def test_an_end_token_that_the_tokenizer_adds_is_scored_only_after_rolling_text(project, engine):
    quiz(project, [("Is", ["a", "b"])])
    project.sweep["benchmarks"]["text"] = {"source": "tasks.jsonl", "prompt": "{{ q }}", "likelihood": "rolling"}
    engine.end = [2]

    run_here(project)

    pairs, (text,) = stored(project)
    assert [each["logprob"] for each in pairs] == [direct("Is", " a"), direct("Is", " b")]
    assert text["logprob"] == direct("", "\x01Is\x02")


@pytest.mark.parametrize("status", [400, 404])
def test_a_server_that_turns_echoes_down_stops_with_advice_that_fits(project, endpoint, status):
    quiz(project, [(f"q{n}", ["a", "b"]) for n in range(20)])
    endpoint.answer = lambda _: refused(status, "echo is not supported")

    stopped = run_here(project).attempt.stopped

    assert "echo is not supported" in stopped
    assert ("needs log-probabilities" in stopped, "final_errors" in stopped) == (True, False)
    assert len(endpoint.requests) <= 2


def test_a_timeout_does_not_count_against_a_likelihood(project, endpoint):
    quiz(project, [("slow", ["a", "b"])], timeout=0.2)
    endpoint.answer = lambda request: time.sleep(3) if "echo" in request else said("0")

    cell = run_here(project).cells[0]

    assert (cell.scored, cell.counts.infra_error) == (0, 1)


def test_rolling_windows_score_each_token_once_and_the_last_is_full():
    assert list(rolling_windows(0, [1, 2, 3, 4, 5, 6, 7], 3)) == [
        ([0, 1, 2, 3], 1),
        ([3, 4, 5, 6], 1),
        ([4, 5, 6, 7], 3),
    ]


def test_a_pair_is_split_at_the_contexts_count_unless_that_leaves_nothing():
    assert split_pair([1, 2], [1, 9, 3]) == Span([1, 2, 3], 2)
    assert split_pair([1, 2], [1, 9]) == Span([1, 9], 1)


def test_a_server_that_only_echoes_stops_on_rolling_text_with_nothing_bought(project, endpoint):
    use(project, [{"q": "text"}], likelihood="rolling")

    assert "rolling likelihood needs the model's tokenizer" in run_here(project).attempt.stopped
    assert not endpoint.requests


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"target": "x"}, "needs choices or a continuation"),
        ({"likelihood": False, "continuation": "x"}, "only applies to log-likelihoods"),
        ({"likelihood": "rolling", "apply_chat_template": True}, "scores the prompt alone"),
        ({"likelihood": "letter", "choices": ["a"], "continuation": "x"}, "scores the letters"),
        ({"choices": ["a", "b"], "target": "A", "continuation": "x"}, "differs between the options"),
        ({"continuation": "{{ empty }}"}, "continuation is empty on"),
        ({"likelihood": False, "graders": ["greedy"]}, "grades log-likelihoods"),
    ],
)
def test_keys_that_make_no_sense_together_are_refused(project, keys, words):
    use(project, [{"q": "text", "empty": ""}], **keys)

    with pytest.raises(owed.InputError, match=words):
        owed.plan(project.save())
