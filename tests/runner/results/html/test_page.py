"""The page's scores, lengths and attempts, its safety and its size, in a real browser."""

import re

import pytest
from playwright.sync_api import expect

from owed_runner.results.html import browser as carried
from support.endpoint import said
from support.project import sums
from support.results import command, number_of, wrong_on
from support.token_engine import TokenEngine

HOSTILE = "</script><script>document.title='ran'</script><!--<script><img src=x onerror=\"document.title='ran'\">&amp;"
AGENT = """
def solve(job):
    (job.workdir / "notes.md").write_text("a note")
    return job.model.chat(job.prompt).text
"""


def counted(tokens, **choice):
    """A reply of so many tokens. With None, the server gives no counts."""
    status, body = said("0", **choice)
    return status, body | {"usage": tokens and {"prompt_tokens": 7, "completion_tokens": tokens}}


def test_no_text_of_a_run_becomes_markup_and_a_transcript_is_shown(project, endpoint, opened):
    project.write("agent.py", AGENT)
    project.rows = [{"uid": HOSTILE, "question": HOSTILE, "answer": "1", "topic": HOSTILE}]
    project.models[HOSTILE] = project.models.pop("m") | {"agent": "agent.py:solve"}
    project.sweep["benchmarks"] = {HOSTILE: project.benchmark | {"group_by": "topic"}}
    endpoint.answer = lambda _: said(HOSTILE + "\u2028 2")
    command(project, "run", "eval.toml")

    page = opened()

    assert (page.title(), page.locator("img").count(), page.locator("script").count()) == ("eval · owed", 0, 1)
    assert page.locator("#matrix tbody th").text_content() == HOSTILE
    assert page.locator("#detail details pre").all_text_contents() == [HOSTILE, HOSTILE + "\u2028 2"]
    expect(page.locator("#detail")).to_contain_text("File: notes.mda note")
    page.click("a.score")
    page.select_option("#group", index=1, force=True)
    page.fill("#search", HOSTILE)
    page.reload()
    expect(page.locator("#count")).to_have_text("1–1 of 1")
    expect(page.locator("#trials .notice:visible")).to_have_count(0)
    page.goto(page.url.replace("open.task=", "open.task=x").replace("group=", "group=x"))
    expect(page.locator("#trials .notice:visible")).to_contain_text([HOSTILE, HOSTILE])
    assert (page.title(), page.locator("img").count()) == ("eval · owed", 0)


def test_a_family_is_drawn_by_training_step(project, opened):
    project.models.clear()
    project.launched("ckpt", model="saves/step*")
    for step in (900, 1000, 1900):
        project.write(f"saves/step{step}/model.safetensors", f"weights at {step}")
    command(project, "run", "eval.toml")

    first, second, third = (dot.bounding_box()["x"] for dot in opened().locator(".steps circle").all())

    assert (second - first) / (third - first) == pytest.approx(0.1, abs=0.01)


def test_a_page_over_its_size_keeps_the_wrong_trials_and_says_what_it_left_out(project, endpoint, opened, monkeypatch):
    monkeypatch.setattr(carried, "BUDGET", 30_000)
    project.rows, wrong = sums(400), wrong_on(m=range(390, 400))
    endpoint.answer = lambda request: said("long " * 9000 + "0") if number_of(request) == 399 else wrong(request)
    command(project, "run", "eval.toml")

    page = opened()

    held = int(page.locator("#count").text_content().split()[-1])
    assert 10 < held < 400
    expect(page.locator("#left-out")).to_contain_text(f"It left out {400 - held}, of which 0 are wrong")
    expect(page.locator("#left-out")).to_contain_text("the middle of 1 long text")
    page.select_option("#filter", "wrong")
    expect(page.locator("#count")).to_have_text("1–10 of 10")
    page.goto(page.url.replace("t390", "t389"))
    expect(page.locator("#detail")).to_contain_text("task t389. It may be among those left out")


def test_a_sweep_that_never_ran_has_a_page(opened):
    expect(opened().locator("header")).to_contain_text("20 trials still owed")


def test_an_attempt_shows_its_selection_and_speaks_only_of_that(project, endpoint, opened):
    project.hosted("n", endpoint.url)
    for flags in (["--limit", 5], ["--limit", 5], ["--model", "m"], ["--model", "m"], [], []):
        command(project, "run", "eval.toml", *flags)

    page = opened()

    expect(page.locator("[data-label=selected]")).to_have_text(
        ["the whole sweep"] * 2 + ["1 of 2 cells --model m"] * 2 + ["the first 5 tasks of each cell --limit 5"] * 2
    )
    whole, _, of_model, bought, limited, _ = page.locator("[data-label=why]").all_inner_texts()
    assert (whole, {of_model, limited}) == ("Nothing was owed.", {"Nothing was owed in what it selected."})
    assert bought.startswith("15 answers and 15 grades owed")


@pytest.mark.parametrize(("keys", "text"), [({}, "$7.50"), ({"currency": "CHF"}, "7.50 CHF")])
def test_every_cost_has_its_currency(project, opened, keys, text):
    project.sweep |= keys
    project.models["m"]["prices"] = {"prompt": 0, "completion": 125_000}
    command(project, "run", "eval.toml")
    command(project, "run", "eval.toml")

    page = opened()

    expect(page.locator(".stats > div", has_text="Cost")).to_have_text(f"Cost{text}")
    expect(page.locator(".stats > div", has_text="Resuming saved")).to_contain_text(f"about {text}")
    expect(page.locator("[data-label=bought]").last).to_contain_text(text)


def test_a_suite_names_its_members_and_leads_to_their_trials(project, endpoint, opened):
    project.rows = [row | {"part": "aabcc"[n // 4]} for n, row in enumerate(sums(20))]
    project.sweep["benchmarks"] = {part: project.benchmark | {"where": {"part": part}} for part in "abc"}
    project.sweep["suites"] = {"core": {"benchmarks": ["a", "b"], "weights": [3, 1]}}
    endpoint.answer = wrong_on(m=range(4))
    command(project.hosted("n", endpoint.url), "run", "eval.toml")

    page = opened()

    expect(page.locator(".members")).to_have_text("The suite core averages a (75.0%), b (25.0%).")
    expect(page.locator("a[data-suite]")).to_have_text(["62.5%", "100.0%"])
    expect(page.locator("figure", has_text="core (suite)").locator("b")).to_have_text(["62.5%", "100.0%"])
    page.click("a[data-suite][data-model=m]")
    expect(page.locator("#benchmark :checked")).to_have_text("core (suite)")
    expect(page.locator("#list button")).to_contain_text(["m · a"] * 8 + ["m · b"] * 4)
    expect(page.locator("#count")).to_have_text("1–12 of 12")


def test_reply_lengths_are_drawn_with_their_truncated_share(project, endpoint, opened):
    replies = {
        "m": lambda n: counted(100, finish_reason="length") if n < 5 else counted(10 if n < 15 else 50),
        "mute": lambda n: counted(None, finish_reason="length" if n < 2 else "stop"),
        "some": lambda n: counted(30 if n < 16 else None),
    }
    endpoint.answer = lambda request: replies[request["model"]](number_of(request))
    for name in replies:
        project.hosted(name, endpoint.url, sampling={"temperature": 0, "max_tokens": 100})
    command(project, "run", "eval.toml")

    page = opened()

    m, some, mute = page.locator(".histogram").all()
    expect(m).to_contain_text("25.0% truncated (5 of 20) median 10 · 95th percentile 100 · longest 100")
    expect(mute).to_have_text("mute 10.0% truncated (2 of 20) The server gave no token counts.")
    expect(some).to_contain_text(
        "median 30 · 95th percentile 30 · longest 30. The server gave no count for 4 of the 20"
    )
    boxes = (".histogram path", "paths => paths.map(p => p.getBBox()).map(b => [b.x, b.x + b.width, b.height])")
    assert page.eval_on_selector_all(*boxes) == [[8, 100, 100], [98, 100, 50], [28, 30, 100]]
    m.locator("a").click()
    expect(page.locator("#count")).to_have_text("1–5 of 5")


def test_a_few_very_long_replies_do_not_squeeze_the_others_into_one_bar(project, endpoint, opened):
    endpoint.answer = lambda request: counted(30_000 if (n := number_of(request)) == 0 else 20 * n)
    project.models["m"]["sampling"]["max_tokens"] = 32_000
    command(project, "run", "eval.toml")

    page = opened()

    expect(page.locator("#lengths .wide text")).to_have_text(["10", "100", "1,000", "10,000", "100,000"])
    assert page.locator(".histogram path").get_attribute("d").count("M") > 10


def test_log_likelihoods_have_no_reply_lengths(project, opened):
    project.rows = [{"q": "Is it", "options": ["so", "not"]}]
    quiz = {"prompt": "{{ q }}", "choices": "{{ options }}", "target": "0", "target_as": "index", "likelihood": True}
    project.sweep["benchmarks"] = {"quiz": {"source": "tasks.jsonl", **quiz}}
    with TokenEngine("vllm", 200) as engine:
        command(project.hosted("m", engine.url), "run", "eval.toml")

    expect(opened().locator("h2")).to_have_text([re.compile(f"^{each}") for each in ("Scores", "Attempts", "Trials")])


def test_discards_mark_their_cell_and_its_suite(project, endpoint, opened):
    project.sweep["suites"] = {"core": {"benchmarks": ["sums"]}}
    endpoint.answer = wrong_on(m={1, 2})
    command(project.hosted("n", endpoint.url).hosted("o", endpoint.url), "run", "eval.toml")
    command(project, "discard", "eval.toml", "--wrong", "--yes")
    command(project, "discard", "eval.toml", "--model", "n", "--yes")
    command(project, "run", "eval.toml")

    page = opened()

    assert [row.locator(".chip").all_text_contents() for row in page.locator("#matrix tbody tr").all()] == [
        ["biased by discards in sums", "2 discarded", "biased by discards", "2 discarded"],
        ["20 discarded", "20 discarded"],
        [],
    ]
    expect(page.locator("#matrix .chip.bad")).to_have_count(2)
    expect(page.locator(".dots ellipse")).to_have_class(["biased", "discarded"] * 2)
    expect(page.locator("#marks")).to_contain_text("A red ring marks a biased score")


def test_a_retired_checkpoint_stays_on_the_curve_and_owes_nothing(project, opened):
    project.models.clear()
    project.launched("ckpt", model="saves/step*", latest=1)
    for step, flags in ((100, ["--limit", 5]), (200, [])):
        project.write(f"saves/step{step}/model.safetensors", f"weights at {step}")
        command(project, "run", "eval.toml", *flags)

    page = opened("#trials?filter=owed")

    expect(page.locator("#matrix tbody th")).to_have_text(["ckpt/step100 retired", "ckpt/step200"])
    expect(page.locator(".steps circle")).to_have_class(["open", ""])
    expect(page.locator(".stats dd").first).to_have_text("25of 40")
    expect(page.locator("[data-label=selected]").first).to_have_text("the whole sweep")
    expect(page.locator("#count")).to_have_text("No trial matches.")


def test_the_page_of_an_earlier_attempt_says_so(project, opened):
    command(project, "run", "eval.toml", "--limit", 5)
    command(project, "run", "eval.toml")

    page = opened(run="runs/eval@1")

    expect(page.locator("h1")).to_have_text("eval as it stood after attempt 1")
    expect(page.locator("#attempts tbody tr")).to_have_count(1)
    expect(opened().locator("h1")).to_have_text("eval")
