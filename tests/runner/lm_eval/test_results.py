import pytest

import owed
from support.lm_eval_tasks import edit
from support.local import run_here


@pytest.mark.slow
@pytest.mark.parametrize(
    ("task", "score", "test"), [("choose", "acc_norm", "mcnemar"), ("text", "bits_per_byte", "bootstrap")]
)
def test_compare_gate_and_page_use_the_figure_that_is_the_score(project, tmp_path, task, score, test):
    project.benchmark.update(lm_eval=f"tasks/{task}.yaml", score=score)
    (before,) = run_here(project).cells
    project.owed("baseline", "save", "eval.toml", "--baselines", "b.json")
    first = project.run_folder.rename(tmp_path / "first")
    old, new = (
        ("Pick one", "Choose") if task == "choose" else ("doc_to_target: question", "doc_to_target: 'x{{question}}'")
    )
    edit(project, f"tasks/{task}.yaml", old, new)
    run_here(project)

    (after,) = owed.report(project.run_folder, html=tmp_path / "page.html").cells
    (pair,) = owed.compare(first, project.run_folder).pairs
    (gated,) = project.json("gate", "--baselines", "b.json")["cells"]

    assert before.score == before.metrics[f"{score},none"] != after.score
    assert before.ci95[0] < before.score < before.ci95[1]
    assert (pair.tasks, pair.test, pair.difference) == (8, test, pytest.approx(after.score - before.score))
    assert (gated["score_name"], gated["score"]) == (f"{score},none", pytest.approx(after.score))
    assert f"{score},none" in (tmp_path / "page.html").read_text()
    assert "Reply lengths" not in (tmp_path / "page.html").read_text()


@pytest.mark.slow
def test_generation_that_failed_for_good_counts_as_an_empty_reply(project, engine):
    usual = engine.routes["/v1/completions"]
    filtered = {"choices": [{"text": "", "finish_reason": "content_filter"}]}
    engine.routes["/v1/completions"] = lambda request: filtered if "prime" in request["prompt"] else usual(request)

    (cell,) = run_here(project).cells

    assert (cell.counts.failed, cell.scored) == (1, 8)
    assert cell.score == cell.metrics["exact_match,last"] == cell.passed / 8 > 0
    assert sum(row.score for row in owed.export(project.save())) / 8 == cell.score

    edit(project, "tasks/write.yaml", "!function utils.largest", "mean")
    project.benchmark["score"] = "characters,whole"
    (cell,) = run_here(project).cells
    assert sum(row.score for row in owed.export(project.save())) / 8 == cell.score > 1
