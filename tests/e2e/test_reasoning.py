"""Reasoning is never graded, and an agent sends it back where its provider needs that."""

import re
import sys

import pytest

from support.endpoint import prompt_of, said
from support.local import run_here
from support.project import sums

pytestmark = pytest.mark.slow
FORMS = [
    "[THINK]{thought}[/THINK]{answer}",
    "<thinking>{thought}</thinking>\n{answer}",
    "<thought>{thought}</thought>{answer}",
    "◁think▷{thought}◁/think▷{answer}",
    "<seed:think>{thought}</seed:think>{answer}",
    "<think>{thought}</think>{answer}<|im_end|>",
    "<|channel|>analysis<|message|>{thought}<|end|><|start|>assistant<|channel|>final<|message|>{answer}<|return|>",
    "analysis{thought}assistantfinal{answer}",
]
THOUGHT = "Perhaps it is 1"
CUTS_OFF = f"""
import sys, threading
from support.endpoint import Endpoint, said
with Endpoint(int(sys.argv[sys.argv.index("--port") + 1])) as endpoint:
    endpoint.answer = lambda request: said({THOUGHT!r}, finish_reason="length")
    threading.Event().wait()
"""


def test_reasoning_is_not_graded_in_any_form_nor_when_the_template_opened_it(project, endpoint):
    def answer(request):
        number = int(re.search(r"\d+", prompt_of(request))[0])
        if request["model"] == "m":
            return said(FORMS[number].format(thought=THOUGHT, answer=2 * number + 1))
        if request["model"] == "observed" and number:
            return said(f"{THOUGHT}</think>{2 * number + 1}")
        return said(THOUGHT, finish_reason="length")

    endpoint.answer, project.rows = answer, sums(len(FORMS))
    project.hosted("observed", endpoint.url).hosted("plain", endpoint.url)
    project.hosted("stated", endpoint.url, starts_in_reasoning=True)
    project.write("weights/model.safetensors", "weights")
    project.write("weights/chat_template.jinja", "{{ messages[0].content }}{{ '<think>' if thinking }}")
    program = project.write("vllm", f"#!{sys.executable}\nimport sys; sys.path += {sys.path}{CUTS_OFF}")
    program.chmod(0o755)
    engine = {"model": "weights", "engine": "vllm", "executable": str(program), "gpus": 0}
    project.models["launched"] = engine | {"sampling": {"chat_template_kwargs": {"thinking": True}}}

    passed = {cell["model"]: cell["passed"] for cell in project.json("run")["cells"]}

    assert passed == {"m": 8, "observed": 7, "plain": 1, "stated": 0, "launched": 0}
    rows = [row for row in project.export() if row["model"] != "plain"]
    assert {row["reasoning"] for row in rows} == {THOUGHT}
    assert all(re.fullmatch(r"\d*", row["output"]) for row in rows)


def test_a_cut_off_reply_is_read_like_the_whole_ones_whichever_comes_first(project, endpoint, ray_cluster):
    def answer(request):
        number = int(re.search(r"\d+", prompt_of(request))[0])
        if number in (3, 4):
            return said(f"{THOUGHT}</think>{2 * number + 1}")
        return said(f"Perhaps it is {2 * number + 1}", finish_reason="length")

    endpoint.answer, project.cluster, project.models["m"]["concurrency"] = answer, ray_cluster, 1

    for tasks in (5, 7):  # The second attempt gets no whole reply at all.
        project.rows = sums(tasks)
        cell = project.json("run")["cells"][0]
        assert (cell["passed"], cell["counts"]["truncated"]) == (2, tasks - 2)


def test_an_agent_sends_back_what_its_provider_needs_also_after_a_restart(lab, endpoint):
    signed = {"extra_content": {"google": {"thought_signature": "c2ln"}}}
    call = {"id": "c1", "type": "function", "function": {"name": "add", "arguments": "{}"}, **signed}
    details = [{"type": "reasoning.encrypted", "data": "ZW5j"}]
    first = {"content": "", "reasoning_content": THOUGHT, "reasoning_details": details, "tool_calls": [call]}
    endpoint.answer = lambda request: said(first if len(request["messages"]) == 1 else "1")
    lab.rows = sums(1)
    lab.agent(
        """
        import urllib.request

        def through_the_url(job, messages):
            body, key = json.dumps({"messages": messages}).encode(), {"Authorization": f"Bearer {job.model.api_key}"}
            request = urllib.request.Request(f"{job.model.base_url}/chat/completions", body, key)
            return json.load(urllib.request.urlopen(request))["choices"][0]["message"]

        def solve(job):
            result = {"role": "tool", "tool_call_id": "c1", "content": "1"}
            job.model.chat([*job.messages, job.model.chat(job.messages), result])
            reply = through_the_url(job, job.messages)
            assert seen("go")
            return through_the_url(job, [*job.messages, reply, result])["content"]
        """,
        endpoint.url,
    )
    assert run_here(lab).cells[0].passed == 0
    (lab.folder.parent / "notes").write_text('"go"\n')

    assert lab.json("run", "--retry-failed")["cells"][0]["passed"] == 1

    sent_back = [{"role": "assistant", **first}]
    assert [request["messages"][1:2] for request in endpoint.requests] == [[], sent_back] * 2
    assert "c2ln" not in str(lab.trials()[0].transcript)
