"""The HTML report, in a real browser."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from owed_runner.results.html import browser as carried
from support.endpoint import said
from support.project import sums
from support.results import command, number_of, wrong_on
from support.servers import require

HOSTILE = "</script><script>document.title='ran'</script><!--<script><img src=x onerror=\"document.title='ran'\">&amp;"
AGENT = """
def solve(job):
    (job.workdir / "notes.md").write_text("a note")
    return job.model.chat(job.prompt).text
"""


@pytest.fixture(scope="module")
def chromium():
    require(program := shutil.which("chromium"), "the page is tested in Chromium: apt-get install chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def opened(chromium, project):
    """Opens the project's page. It must raise no error, and ask for nothing but itself."""
    page, problems = chromium.new_page(), []
    page.on("pageerror", problems.append)
    page.on("console", problems.append)
    page.on("request", lambda request: request.url.endswith("/page.html") or problems.append(request.url))

    def open_page():
        command(project, "report", "eval.toml", "--html", "page.html")
        page.goto((project.folder / "page.html").as_uri())
        return page

    yield open_page
    page.close()
    assert not problems


def test_trials_are_filtered_searched_and_read(project, endpoint, opened):
    project.rows, wrong = sums(30), wrong_on(m={1, 2}, n={2, 3}, o={4})
    cut = said("Let me think about needles", finish_reason="length")
    endpoint.answer = lambda request: cut if number_of(request) == 7 else wrong(request)
    command(project.hosted("n", endpoint.url).hosted("o", endpoint.url), "run", "eval.toml", "--limit", 29)
    page = opened()
    count, detail = page.locator("#count"), page.locator("#detail")

    expect(page.locator("#matrix td").first).to_contain_text("unfinished: 1 still owed")
    expect(page.locator("#attempts")).to_contain_text("87 inferred")
    page.click("#next")
    expect(count).to_have_text("51–90 of 90")
    for choice, total in {"wrong": 8, "truncated": 3, "unparsed": 3, "owed": 3, "disagree": 12}.items():
        page.select_option("#filter", choice)
        expect(count).to_have_text(f"1–{total} of {total}")
    page.select_option("#model", label="m")
    page.select_option("#versus", label="with n")
    expect(page.locator("#list b")).to_have_text(["m", "n", "m", "n"])
    page.locator("#list button").first.press("ArrowDown")
    expect(detail.locator("h3")).to_have_text("passedn × sums")
    expect(detail.locator("pre")).to_have_text(["What is 1+2?", "3", "3"])

    page.click("a.score[data-model=o]")
    page.fill("#search", "NEEDLE")
    expect(count).to_have_text("1–1 of 1")
    expect(detail.locator("mark")).to_have_text("needle")
    page.fill("#search", "(.*")
    expect(count).to_have_text("No trial matches.")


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


def test_a_sweep_that_never_ran_has_a_page(opened):
    expect(opened().locator("header")).to_contain_text("20 trials still owed")
