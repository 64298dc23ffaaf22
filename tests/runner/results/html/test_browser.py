"""The page's trial browser: its filters, search, address and keys, in a real browser."""

import pytest
from playwright.sync_api import expect

from support.endpoint import said
from support.project import sums
from support.results import command, number_of, rerun, wrong_on

pytestmark = pytest.mark.slow

CURRENT = "#list [aria-current]"


@pytest.fixture
def three_models(project, endpoint):
    """30 tasks, of which the last is owed, and the models disagree on t1 to t4."""
    project.rows, wrong = sums(30), wrong_on(m={1, 2}, n={2, 3}, o={4})
    cut = said("Let me think about needles", finish_reason="length")
    endpoint.answer = lambda request: cut if number_of(request) == 7 else wrong(request)
    command(project.hosted("n", endpoint.url).hosted("o", endpoint.url), "run", "eval.toml", "--limit", 29)


def expect_open(page, model, task, benchmark="sums"):
    """The highlighted row and the detail are both of this trial."""
    expect(page.locator(CURRENT)).to_contain_text(f"{model} · {benchmark} · {task}What")
    expect(page.locator("#detail h3")).to_contain_text(f"{model} × {benchmark}")
    expect(page.locator("#detail > .faint")).to_have_text(f"task {task}")


def shown(page):
    controls = page.eval_on_selector_all(".filters > *", "controls => controls.map(each => each.value)")
    return controls, page.locator(f"#count, #list button, {CURRENT}, #detail").all_text_contents()


def test_trials_are_filtered_searched_and_read(three_models, opened):
    page = opened()
    count, detail = page.locator("#count"), page.locator("#detail")

    expect(page.locator("#matrix td").first).to_contain_text("unfinished: 1 still owed")
    expect(page.locator("#attempts")).to_contain_text("87 inferred")
    page.click("#next")
    expect(count).to_have_text("51–90 of 90")
    for choice, total in {"wrong": 8, "truncated": 3, "unparsed": 3, "owed": 3}.items():
        page.select_option("#filter", choice)
        expect(count).to_have_text(f"1–{total} of {total}")

    page.click("a.score[data-model=o]")
    expect(count).to_have_text("1–30 of 30")
    expect(count).to_be_in_viewport()
    expect(detail.locator("pre")).to_have_text(["What is 0+1?", "1", "1"])
    page.fill("#search", "NEEDLE")
    expect(count).to_have_text("1–1 of 1")
    expect(detail.locator("mark")).to_have_text("needle")
    page.fill("#search", "(.*")
    expect(count).to_have_text("No trial matches.")


def test_reload_back_and_forward_show_what_was_shown(three_models, opened):
    page = opened()
    views = []
    for act in (
        lambda: page.click("#next"),
        lambda: page.locator("#list button").nth(30).click(),
        lambda: page.select_option("#filter", "wrong"),
        lambda: page.locator("#search").press_sequentially("is 2+"),
        lambda: page.select_option("#model", label="n"),
        lambda: page.click("a.score[data-model=o]"),
        lambda: page.select_option("#filter", "disagree"),
        lambda: page.select_option("#versus", label="with n"),
    ):
        views.append(shown(page))
        act()
        assert shown(page) != views[-1]
    views.append(shown(page))

    for view in reversed(views[:-1]):
        page.go_back()
        assert shown(page) == view
    for view in views[1:]:
        page.go_forward()
        assert shown(page) == view
        page.reload()
        assert shown(page) == view
        row, box = (page.locator(each).bounding_box() for each in (CURRENT, "#list"))
        assert -1 <= row["y"] - box["y"] <= box["height"] - row["height"] + 1
    expect(page.locator(CURRENT)).to_be_in_viewport()
    page.goto("about:blank")
    page.go_back()
    assert shown(page) == views[-1]


def test_going_to_another_section_keeps_the_filters(three_models, opened):
    page = opened("#trials?filter=wrong")
    page.locator("#list button").nth(2).click()

    for _ in range(2):
        page.click("nav >> text=Attempts")
        expect(page.locator("#attempts h2")).to_be_in_viewport()
    page.reload()

    expect(page.locator("#count")).to_have_text("1–8 of 8")
    expect_open(page, "n", "t2")


def test_a_link_finds_its_trial_on_the_page_of_a_later_attempt(project, endpoint, opened):
    project.benchmark["repeats"], endpoint.answer = 2, wrong_on(m={3, 5})
    command(project, "run", "eval.toml")
    page = opened()
    page.select_option("#filter", "wrong")
    first = page.url
    page.locator("#list button").last.click()
    last = page.url

    project.rows = [*sums(5, start=20), *reversed(project.rows)]
    project.sweep["benchmarks"] = {"first": dict(project.benchmark), **project.sweep["benchmarks"]}
    project.sweep["models"] = {"a": project.models["m"] | {"model": "a"}, **project.models}
    rerun(project, endpoint, wrong_on(a=range(20), m={5, 6}))

    expect_open(opened(last), "m, repeat 1", "t5")
    expect(page.locator(CURRENT)).to_be_in_viewport()
    expect(page.locator("#filter")).to_have_value("wrong")
    expect(opened(first).locator("#detail")).to_contain_text(
        "meet the filters, so it is not in the list.passedm, repeat 0"
    )
    expect(page.locator(CURRENT)).to_have_count(0)


def test_a_link_to_what_the_page_lacks_says_so(three_models, opened):
    page = opened()
    page.select_option("#model", label="n")
    link = page.url

    for old, new, name in (
        ("task=t0", "task=t99", "n × sums, task t99"),
        ("open.model=n", "open.model=gone", "gone × sums, task t0"),
        ("benchmark=sums", "benchmark=%ZZ", "n × %ZZ, task t0"),
        ("repeat=0", "repeat=4", "n × sums, task t0, repeat 4"),
    ):
        page.goto(link.replace(old, new))
        expect(page.locator("#detail")).to_contain_text(f"is not on this page: {name}.")
        expect(page.locator(CURRENT)).to_have_count(0)
    page.goto(link.replace("?model=n", "?model=gone&filter=constructor"))
    expect(page.locator("#ignored")).to_contain_text("no filter “constructor” and no model “gone”")
    expect(page.locator("#count")).to_have_text("1–50 of 90")
    page.select_option("#filter", "wrong")
    expect(page.locator("#ignored")).to_be_hidden()


def test_disagreement_counts_tasks_and_shows_the_replies_side_by_side(three_models, opened):
    page = opened()
    columns = page.locator(".replies section")

    page.select_option("#filter", "disagree")
    expect(page.locator("#count")).to_have_text("1–4 of 4 tasks")
    page.locator("#list button").last.click()
    expect(columns.locator("h3")).to_have_text(["m", "o", "n"])
    page.select_option("#model", label="m")
    page.select_option("#versus", label="with n")
    expect(page.locator("#list b")).to_have_text(["sums · t1", "sums · t3"])
    page.locator(CURRENT).press("ArrowDown")

    expect(page.locator(f"{CURRENT} .chip")).to_have_text(["✓ m", "✗ n"])
    expect(page.locator("#detail pre")).to_have_text(["What is 3+4?", "7", "7", "8"])
    left, right = (column.bounding_box() for column in columns.all())
    assert left["y"] == right["y"]
    assert left["x"] + left["width"] <= right["x"]
    page.set_viewport_size({"width": 390, "height": 800})
    upper, lower = (column.bounding_box() for column in columns.all())
    assert upper["x"] == lower["x"]
    assert upper["y"] + upper["height"] <= lower["y"]


def test_a_disagreement_opens_at_a_repeat_that_shows_it(project, endpoint, opened):
    project.rows = sums(1)
    command(project.hosted("n", endpoint.url), "run", "eval.toml")
    project.benchmark["repeats"], endpoint.answer = 2, wrong_on(n={0})
    command(project, "run", "eval.toml")

    page = opened("#trials?filter=disagree")

    expect(page.locator("#count")).to_have_text("1–1 of 1 task")
    expect(page.locator(".replies section")).to_contain_text(["mpassedpassed 2 of 2", "nwrongpassed 1 of 2"])
    page.click("#detail >> text=repeat 0")
    page.reload()
    expect(page.locator(".replies section")).to_contain_text(["mpassed", "npassed"])
    expect(page.locator(CURRENT)).to_contain_text("2/2 m1/2 n")


def test_the_highlighted_row_is_the_open_trial_or_there_is_none(three_models, opened):
    page = opened("#trials?filter=wrong")
    page.locator("#list button").nth(1).click()

    page.click(".siblings >> text=✗ n")
    expect_open(page, "n", "t2")
    page.click(".siblings >> text=✓ o")
    expect(page.locator("#detail")).to_contain_text("not in the list.passedo × sums")
    expect(page.locator(CURRENT)).to_have_count(0)
    page.press("#search", "ArrowDown")
    expect_open(page, "n", "t3")


def test_the_arrow_keys_lead_from_the_search_box_through_the_list_and_back(three_models, opened):
    page = opened()

    page.locator("#search").press_sequentially("think")
    expect_open(page, "m", "t7")
    for key, model in (("ArrowDown", "n"), ("ArrowDown", "o"), ("ArrowDown", "o"), ("k", "n"), ("ArrowUp", "m")):
        page.keyboard.press(key)
        expect_open(page, model, "t7")
    page.keyboard.press("ArrowUp")
    expect(page.locator("#search")).to_be_focused()

    page.fill("#search", "")
    entries = page.evaluate("history.length")
    for _ in range(55):
        page.keyboard.down("ArrowDown")
    page.keyboard.up("ArrowDown")
    page.reload()
    expect_open(page, "n", "t18")
    assert page.evaluate("history.length") == entries + 1


SPELLINGS = [
    ("Janet's", "Janet\u2019s"),
    ("Tom\u2019s", "Tom's"),
    ('"quoted"', "\u201cquoted\u201d"),
    ('5" nail', "5\u2033 nail"),
    ("pages 3-4", "pages 3\u20134"),
    ("x\u2014y", "x\u2212y"),
    ("fiber. How", "fiber.  How"),
    ("two   words", "two\n\t\u00a0words"),
    ("STRASSE", "Stra\u00dfe"),
    ("\u03bf\u03b4\u03bf\u03c2", "\u039f\u0394\u039f\u03a3"),
    ("caf\u00e9", "cafe\u0301"),
    ("nai\u0308ve", "na\u00efve"),
    ("office", "o\ufb03ce"),
    ("wait...", "wait\u2026"),
    ("abc 1/2", "\uff21\uff22\uff23 \u00bd"),
    ("\ud55c", "\u1112\u1161\u11ab"),
    ("hyphenated", "hyphen\u00adated"),
]


def test_search_finds_and_marks_every_spelling_of_a_text(project, endpoint, opened):
    project.rows = sums(len(SPELLINGS))
    before = "\U0001f600 \ufb01\u00df\u2026  \u0130 "  # Folding changes its length, which must not move a mark.
    endpoint.answer = lambda request: said(f"{before}{SPELLINGS[number_of(request)][1]} so 0")
    command(project, "run", "eval.toml")
    page = opened()

    for number, (typed, written) in enumerate(SPELLINGS):
        page.fill("#search", typed)
        assert page.locator("#count, #detail > .faint").all_text_contents() == ["1–1 of 1", f"task t{number}"], typed
        assert page.locator("#detail mark").all_text_contents() == [written]
        assert page.locator("#detail pre").nth(1).text_content() == f"{before}{written} so 0"
