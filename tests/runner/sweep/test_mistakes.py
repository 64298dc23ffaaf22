"""Ordinary mistakes in a sweep, which must not pass in silence."""

import json

import pytest

import owed
from owed_loaders.errors import InputError
from owed_runner.models.failures import ContextOverflow, Fault
from support.local import run_here
from support.wire import classify


def warnings(project):
    return "\n".join(owed.plan(project.save()).warnings)


def use_csv(project, text):
    project.write("tasks.csv", text)
    project.benchmark["source"] = "tasks.csv"
    del project.benchmark["id"]


def test_a_benchmark_cant_cancel_a_matrix(project):
    project.models["m"]["matrix"] = {"temperature": [0.3, 0.7]}
    project.benchmark["sampling"] = {"top_p": 0.5}
    assert owed.plan(project.save()).to_infer == 40

    project.benchmark["sampling"] = {"temperature": 0}
    with pytest.raises(InputError, match=r"sampling.temperature would cancel models.m.matrix"):
        owed.plan(project.save())


def test_max_cost_needs_the_price_of_what_a_model_uses(project):
    project.models["m"]["prices"] = {"gpu_hour": 2}
    with pytest.raises(InputError, match=r"--max-cost needs models.m.prices.*prompt = "):
        run_here(project, max_cost=1)

    project.launched("m", gpus=1, prices={"prompt": 1})
    with pytest.raises(InputError, match=r"--max-cost needs models.m.prices.*gpu_hour = "):
        run_here(project, max_cost=1)


@pytest.mark.parametrize(
    ("keys", "warning"),
    [
        ({"prompt": "Solve: {question}"}, "Write {{ question }}"),
        ({"prompt": "Solve: {q}"}, "all 3 tasks the same request"),
        ({"prompt": "{{ question }} Use \boxed{}."}, "\\boxed"),
        ({"system": "Use \frac."}, "\\frac"),
        ({"system": "Use \times."}, "\\times"),
        ({"target": "answer"}, "Write {{ answer }}"),
        ({"prompt": "{% for each in question %}{{ each }}{% endfor %}"}, "character by character"),
        ({"prompt": "{{ question | join(', ') }}"}, "character by character"),
        ({"prompt": "{{ hint }}"}, "2 of the tasks have an empty prompt"),
        ({"prompt": "{{ hint }}\n"}, "2 of the tasks have an empty prompt"),
    ],
)
def test_a_likely_mistake_in_a_template_draws_a_warning(project, keys, warning):
    use_csv(project, "question,answer,hint\none,1,\ntwo,2,\nthree,3,odd\n")
    project.benchmark["prompt"] = "{{question}}\n\tEnd with \\boxed{answer}."
    assert warnings(project) == ""

    project.benchmark.update(keys)
    assert warning in warnings(project)


@pytest.mark.parametrize(
    ("where", "kept"),
    [
        ("level != 2", "ac"),
        ("level == 2", "b"),
        ("level == '2'", "b"),
        ("row.level in [1, 10]", "ac"),
        ("2 < level", "c"),
        ("level * 2 == 4", "b"),
        ("level is even", "bc"),
        ("ok", "a"),
        ("ok == false", "bc"),
    ],
)
def test_where_reads_a_cell_as_what_it_is_compared_with(project, where, kept):
    use_csv(project, "question,answer,level,ok\na,1,1,TRUE\nb,1,2,FALSE\nc,1,10,0\n")
    project.benchmark["where"] = where

    assert "".join(task.task["question"] for task in owed.tasks(project.save())) == kept


def test_where_stops_at_text_that_is_no_number(project):
    project.benchmark["where"] = "question > 2"
    with pytest.raises(InputError, match=r"is no number.*\| float"):
        owed.plan(project.save())


_TGI = "`inputs` tokens + `max_new_tokens` must be <= 4096"


@pytest.mark.parametrize(
    ("message", "fault"),
    [
        ("The input token count (1200000) exceeds the maximum number of tokens allowed", Fault.TOO_LONG),
        ("Please reduce the length of the messages or completion.", Fault.TOO_LONG),
        ("This model's maximum prompt length is 131072 but the request contains 537812 tokens", Fault.TOO_LONG),
        ("Input is too long for requested model.", Fault.TOO_LONG),
        (_TGI, Fault.TOO_LONG),
        (f"{_TGI}. Given: 4090 `inputs` tokens and 16 `max_new_tokens`", ContextOverflow),
        (f"{_TGI}. Given: 9 `inputs` tokens and 4096 `max_new_tokens`", Fault.REJECTED),
        ("input length and `max_tokens` exceed context limit: 90402 + 116650 > 204648", ContextOverflow),
        ("input length and `max_tokens` exceed context limit: 9 + 300000 > 204648", Fault.REJECTED),
        ("maximum context length is 4096 tokens. However (9 of text input, 5000 in the output)", Fault.REJECTED),
    ],
)
def test_a_prompt_is_too_long_in_any_servers_words(message, fault):
    body = json.dumps({"error": message})
    as_go_writes_it = body.replace("<", "\\u003c").replace(">", "\\u003e")

    errors = [classify(422, each) for each in (body, as_go_writes_it)]

    assert {
        ContextOverflow if isinstance(each, ContextOverflow) and not each.fault.is_final else each.fault
        for each in errors
    } == {fault}


@pytest.mark.parametrize(
    ("text", "column"),
    [
        ("My benchmark,v2\nquestion,answer\na,b", "question"),
        ("Exported 2024-01-01, by Bob\n\nFrage,Antwort\na,b\nc,d", "Frage"),
    ],
)
def test_a_title_as_wide_as_the_header_is_skipped(project, text, column):
    use_csv(project, text)
    project.benchmark.update(prompt=f"{{{{ {column} }}}}", target="1")

    assert next(iter(owed.tasks(project.save()))).task[column] == "a"


def test_a_column_that_a_csv_lacks_points_to_header_row(project):
    use_csv(project, "Titel,v2\nFrage,Antwort\na,b\n")
    with pytest.raises(InputError, match="header_row"):
        owed.plan(project.save())


def test_the_logs_of_a_family_are_those_of_its_members(project):
    project.models.clear()
    for step in (1, 2):
        project.write(f"out/step{step}/config.json", f'{{"step": {step}}}')
    project.launched("ck", model="out/step*").launched("ck_other")
    script = project.folder / "serve.sh"
    script.write_text(script.read_text().replace("exec", "echo up; exec", 1))
    run_here(project, limit=1)

    text = project.owed("logs", "eval.toml", "--model", "ck").stdout
    assert [name in text for name in ("ck_step1", "ck_step2", "ck_other")] == [True, True, False]


def test_a_dot_in_a_name_needs_quotes(project):
    project.models["gpt-4"] = {"1": project.models.pop("m")}
    with pytest.raises(InputError, match=r'\[models."gpt-4.1"\]'):
        owed.plan(project.save())


@pytest.mark.parametrize("source", ["data", "data/*.jsonl"])
def test_an_export_does_not_replace_a_file_of_a_folder_or_glob_source(project, source):
    part = project.write("data/part.jsonl", '{"uid": 1, "question": "1+1", "answer": "2"}')
    project.benchmark["source"] = source

    with pytest.raises(owed.InputError, match="would be lost"):
        owed.export(project.save(), part)
