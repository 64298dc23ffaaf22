"""A benchmark's `tools`: how they are sent and keyed, who sees the calls, and what is refused."""

import json

import pytest

import owed
from owed_loaders.errors import InputError
from owed_runner.models.engines import ENGINES
from owed_runner.models.outcome import Payload
from owed_runner.records import digests
from owed_runner.results.show import shown_text
from owed_runner.sweep.model_section import ModelSection
from support.endpoint import prompt_of, said
from support.local import run_here
from support.tool_calls import WEATHER, WRAPPED, call, calling

SEES_CALLS = """
def grade(trial):
    return [each.arguments for each in getattr(trial, "tool_calls", ())] == [{"zone": "Oslo"}]

def calls(trials):
    return sum(each.name == "weather" for trial in trials for each in trial.tool_calls)
"""


@pytest.fixture
def project(project, endpoint):
    project.rows = [{"uid": n, "question": f"q{n}", "tools": [WEATHER], "answer": call(zone="Oslo")} for n in range(2)]
    project.benchmark.update(tools="{{ tools }}", graders=["tool_call"], extract="whole")
    project.write("own.py", SEES_CALLS)
    endpoint.answer = lambda _: calling(call(zone="Oslo"))
    return project


def test_every_form_of_a_tool_is_sent_in_openais(project, endpoint):
    schema = WEATHER["parameters"]
    from_arrow = schema | {"properties": schema["properties"] | {"other": None}, "required": None}
    named = {"name": "weather", "description": WEATHER["description"]}
    forms = [[WRAPPED], [WEATHER], WEATHER, json.dumps([WRAPPED]), str([WEATHER]), [json.dumps(WEATHER)]]
    forms += [[named | {"input_schema": schema}], [named | {"type": "function", "parameters": from_arrow}]]
    project.rows = [project.rows[0] | {"uid": n, "tools": form} for n, form in enumerate(forms)]

    assert run_here(project).cells[0].passed == len(forms)
    assert [json.dumps(request["tools"]) for request in endpoint.take()] == [json.dumps([WRAPPED])] * len(forms)


@pytest.mark.parametrize("none", [[], "", None])
def test_a_task_without_tools_is_sent_no_choice_among_them(project, endpoint, none):
    project.rows[0]["tools"] = none
    project.benchmark["sampling"] = {"tool_choice": "required"}

    run_here(project)

    sent = {prompt_of(request): request.keys() & {"tools", "tool_choice"} for request in endpoint.take()}
    assert sent == {"q0": set(), "q1": {"tools", "tool_choice"}}


def test_a_changed_tool_owes_only_its_tasks_answer(project):
    run_here(project)
    project.rows[0]["tools"] = json.dumps([WRAPPED])
    assert owed.plan(project.save()).to_infer == 0

    backwards = dict(reversed(WEATHER["parameters"]["properties"].items()))
    project.rows[0]["tools"] = [WEATHER | {"parameters": {"type": "object", "properties": backwards}}]
    assert owed.plan(project.save()).to_infer == 1


def test_tools_written_in_the_sweep_keep_their_keys_in_the_runs_copy(project, endpoint):
    del project.benchmark["tools"]
    sweep = project.save()
    tool = f'{{ parameters = {{ properties = {{}}, type = "object" }}, description = "{"x" * 99}", name = "weather" }}'
    sweep.write_text(sweep.read_text().replace("[benchmarks.sums]", f"[benchmarks.sums]\ntools = [{tool}]"))
    project.save = lambda: sweep

    run = run_here(project).run

    assert [request["tools"][0]["function"]["name"] for request in endpoint.take()] == ["weather"] * 2
    assert owed.plan(resume=run).to_infer == 0


def test_graders_metrics_and_readers_see_the_calls(project, tmp_path):
    project.benchmark.update(graders=[{"kind": "python", "function": "own.py:grade"}], metrics=["own.py:calls"])

    cell = run_here(project).cells[0]

    assert (cell.passed, cell.metrics["calls"]) == (2, 2)
    owed.export(project.save(), output=tmp_path / "rows.jsonl")
    row = json.loads((tmp_path / "rows.jsonl").read_text().splitlines()[0])
    assert row["tool_calls"] == [{"id": "c0", "name": "weather", "arguments": '{"zone": "Oslo"}'}]
    assert 'tool call │ weather({"zone": "Oslo"})' in shown_text(
        owed.show(project.save(), search='"zone": "Oslo"}'), False, None
    )
    owed.report(project.save(), html=tmp_path / "page.html")
    assert json.dumps('weather({"zone": "Oslo"})') in (tmp_path / "page.html").read_text()


def test_an_answer_that_differs_only_in_its_calls_is_graded_afresh(project, endpoint):
    run = run_here(project).run
    owed.discard(run, attempt=1, yes=True)
    endpoint.answer = lambda _: calling(call(zone="Rome"))

    assert run_here(project).cells[0].passed == 0


class TestARunWhoseDigestsLeaveTheCallsOut:
    """As earlier releases stored one with tools in its sampling."""

    @pytest.fixture
    def run_as_released(self, project, monkeypatch):
        del project.benchmark["tools"]
        project.benchmark.update(sampling={"tools": [WRAPPED]})
        project.benchmark.update(graders=[{"kind": "python", "function": "own.py:grade"}])

        def run():
            with monkeypatch.context() as released:
                released.setattr(Payload, "digest", lambda payload: digests.digest([payload.reply.text, None, False]))
                released.setattr("owed_runner.grading.checks._has_tools_in_sampling", lambda *_: False)
                released.setattr("owed_runner.grading.graders.python.Python.grade", fail_all)
                return run_here(project).run

        def fail_all(_, cases, *__):
            return [owed.Grade(0.0)] * len(cases)

        return run

    def test_it_opens_whole_and_is_regraded_once_with_no_call(self, project, endpoint, run_as_released):
        run = run_as_released()
        endpoint.take()
        assert (owed.report(run).complete, owed.report(run).cells[0].passed) == (True, 0)

        assert (run_here(project).cells[0].passed, endpoint.take()) == (2, [])
        assert owed.plan(project.save()).to_grade == 0

    def test_its_grade_is_not_taken_for_a_reply_with_the_same_text(self, project, endpoint, run_as_released):
        run = run_as_released()
        run_here(project)
        owed.discard(run, attempt=1, yes=True)
        endpoint.answer = lambda _: said("")

        assert (run_here(project).cells[0].passed, owed.report(run).complete) == (0, True)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"api": "completions"}, "tools need the chat API"),
        ({"sampling": {"tools": [WRAPPED]}}, "both the benchmark and sampling set tools"),
        ({"likelihood": True, "continuation": "x"}, "has tools, but with likelihood"),
        ({"tools": "{{ question }}"}, "tools must give a list of functions .* tasks.jsonl:1"),
        ({"tools": "{{ tols }}"}, 'uses "tols"'),
        ({"tools": [{"type": "web_search"}]}, "must give a list of functions"),
        ({"tools": '[{"name": "\\ud83d"}]'}, "a tool that is not JSON"),
        ({"tools": [WEATHER, "{{ tools }}"]}, 'two tools the name "weather"'),
        ({"tools": [{"name": "f", "parameters": ["a"]}]}, "Make them a JSON Schema"),
    ],
)
def test_tools_that_cannot_be_sent_are_refused(project, keys, message):
    project.benchmark.update(keys)

    with pytest.raises(InputError, match=message):
        owed.plan(project.save())


def test_an_agent_is_refused(project):
    project.models["m"]["agent"] = "own.py:grade"

    with pytest.raises(InputError, match="an agent makes its own requests"):
        owed.plan(project.save())


@pytest.mark.parametrize(
    ("engine", "refused", "taken"),
    [
        ("vllm", ["--tool-call-parser", "hermes"], ["--enable-auto-tool-choice", "--tool-call-parser=hermes"]),
        ("sglang", [], ["--tool-call-parser", "qwen25"]),
        ("llama.cpp", ["--no-jinja"], []),
    ],
)
def test_an_engine_needs_its_flags(engine, refused, taken):
    ENGINES[engine].check_tools(ModelSection(model="m", engine=engine, engine_args=taken), {})
    with pytest.raises(InputError, match=r"tool-call-parser|jinja"):
        ENGINES[engine].check_tools(ModelSection(model="m", engine=engine, engine_args=refused), {})


@pytest.mark.parametrize(("template", "is_warned_of"), [("{{ messages }}", True), ("{{ tools }}{{ messages }}", False)])
def test_a_chat_template_that_drops_tools_is_warned_of(project, template, is_warned_of):
    for name, text in {"config.json": "{}", "model.safetensors": "w", "chat_template.jinja": template}.items():
        project.write(f"weights/{name}", text)
    project.models["m"] = {"model": "./weights", "engine": "vllm"}
    with pytest.raises(InputError, match="--enable-auto-tool-choice"):
        owed.plan(project.save())
    project.models["m"]["engine_args"] = ["--enable-auto-tool-choice", "--tool-call-parser", "hermes"]

    assert any("leaves tools out" in each for each in owed.plan(project.save()).warnings) == is_warned_of


def test_a_plan_downloads_no_gguf_file_to_read_its_template(project, monkeypatch):
    project.models["m"] = {"model": "org/name:Q4_K_M", "engine": "llama.cpp"}
    project.sweep["pins"] = [{"model": "org/name:Q4_K_M", "commit": "a" * 40}]
    monkeypatch.setattr("owed_runner.models.engines.gguf._download", lambda _: pytest.fail("it downloads"))

    assert owed.plan(project.save()).to_infer == 2


def test_a_plan_does_not_count_on_cutting_a_reply_that_was_offered_tools(project):
    project.models["m"] |= {"served_by": "vllm", "matrix": {"max_tokens": [8, 16]}, "sampling": {"temperature": 0}}

    assert [cell.to_infer for cell in owed.plan(project.save()).cells] == [2, 2]


def test_graders_that_cannot_see_the_calls_are_warned_of(project):
    del project.benchmark["graders"]

    assert 'graders = ["tool_call"]' in owed.plan(project.save()).warnings[0]


def test_a_template_in_sampling_is_warned_of_and_mere_braces_are_not(project):
    del project.benchmark["tools"]
    project.benchmark["sampling"] = {"stop": ["}}", "{{"], "response_format": {"a": {"b": {}}}}
    assert owed.plan(project.save()).warnings == []

    project.benchmark["sampling"]["tools"] = "{{ tools }}"
    (warning,) = owed.plan(project.save()).warnings
    assert 'set tools = "{{ tools }}" on the benchmark' in warning
