"""The page's layout at the widths of a phone and a laptop, in a real browser."""

import itertools

from playwright.sync_api import expect

from support.project import sums
from support.results import command, wrong_on

LONG = "a-laboratory/Some_Very_Long_Model_Name_With_No_Place_To_Break_70B_Instruct_AWQ"
BOXES = """elements => elements.filter(each => each.checkVisibility() && each.getClientRects().length)
    .map(each => ({...each.getBoundingClientRect().toJSON(), text: each.textContent}))"""


def boxes(within, selector):
    return within.locator(selector).evaluate_all(BOXES)


def overlap(a, b):
    return a["left"] < b["right"] and b["left"] < a["right"] and a["top"] < b["bottom"] and b["top"] < a["bottom"]


def test_no_label_of_a_chart_touches_another_or_leaves_its_card(project, endpoint, opened):
    project.launched("ckpt", model="saves/step*")
    for step in (1_000_000, 1_200_000, 1_400_000, 1_950_000, 2_000_000):
        project.write(f"saves/step{step}/model.safetensors", f"weights at {step}")
    endpoint.answer = wrong_on(m=range(20))
    command(project.hosted(LONG, endpoint.url), "run", "eval.toml")
    page = opened()

    for width in (320, 390, 600, 1280):
        page.set_viewport_size({"width": width, "height": 800})
        for figure in page.locator("figure").all():
            labels, (card,) = boxes(figure, "text, .caption > *"), boxes(figure, ":scope")
            assert not [(a["text"], b["text"]) for a, b in itertools.combinations(labels, 2) if overlap(a, b)]
            assert all(card["left"] <= each["left"] and each["right"] <= card["right"] for each in labels)
        steps = [each["text"] for each in boxes(page, ".steps g text")]
        assert (steps[0], steps[-1]) == ("1,000,000", "2,000,000")
    assert len(steps) > 2


def test_on_a_phone_attempts_fit_and_names_stay_beside_their_scores(project, endpoint, opened):
    project.rows = [row | {"topic": LONG + "ab"[n % 2]} for n, row in enumerate(sums(4))]
    project.sweep["benchmarks"] = {f"{name}_{LONG}": project.benchmark | {"group_by": "topic"} for name in "abc"}
    endpoint.answer = wrong_on(m={1})
    command(project.hosted(LONG, endpoint.url), "run", "eval.toml", "--model", LONG, "--limit", 3)
    command(project, "run", "eval.toml")
    page = opened("#trials?filter=disagree")
    page.set_viewport_size({"width": 390, "height": 800})

    assert page.evaluate("document.documentElement.scrollWidth") == 390
    assert all(each["width"] > 300 and each["right"] <= 390 for each in boxes(page, "#attempts td"))
    assert page.eval_on_selector("#attempts .card", "card => card.scrollWidth == card.clientWidth")
    for table in (page.locator("#matrix"), page.locator(".groups").first):
        table.evaluate("table => table.parentElement.scrollTo(1e6, 0)")
        assert table.evaluate("table => table.parentElement.scrollLeft") > 0
        names = boxes(table, "tbody th")
        assert len(names) == 2
        assert all(each["left"] >= 0 and each["right"] < 390 / 2 for each in names)
    expect(page.locator("#matrix tbody th").last).to_have_text(LONG)
