"""Every figure is compared with what lm-eval's own evaluator gives for the same model."""

import json

import pytest

import owed
from support.lm_eval_tasks import by_lm_eval_itself
from support.local import run_here


def figures(results):
    return {name: value for name, value in results.items() if "," in name and value != "N/A"}


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        {"num_fewshot": 2},
        {"num_fewshot": 2, "apply_chat_template": True, "system_instruction": "Be brief.", "limit": 5},
        {"num_fewshot": 1, "apply_chat_template": True, "fewshot_as_multiturn": False, "limit": 0.6}
        | {"think_end_token": "</think>", "gen_kwargs": "until=is"},
    ],
)
def test_nested_groups_of_every_output_type_get_the_figures_of_lm_eval(project, tmp_path, options):
    project.benchmark.update(lm_eval="tasks/everything.yaml", bootstrap_iters=50, **options)
    theirs = by_lm_eval_itself(project.folder, tasks=["everything"], bootstrap_iters=50, **options)

    run_here(project)
    (cell,) = owed.report(project.run_folder, lm_eval=tmp_path / "out").cells

    (file,) = (tmp_path / "out" / "m").glob("results_*.json")
    ours = json.loads(file.read_text())
    assert ours["results"].keys() == theirs["results"].keys()
    for name, results in theirs["results"].items():
        assert figures(ours["results"][name]) == pytest.approx(figures(results), rel=1e-9), name
        summarised = {key: value for key, value in cell.lm_eval.results[name].items() if "_stderr" not in key}
        assert summarised == pytest.approx({key: results[key] for key in figures(results) if "_stderr" not in key})
    for key in ("group_subtasks", "versions", "n-shot", "n-samples", "higher_is_better"):
        assert ours[key] == theirs[key]
    whole, inner = figures(theirs["groups"]["everything"]), figures(theirs["groups"]["inner"])
    assert cell.metrics == pytest.approx(whole | {f"inner/{name}": value for name, value in inner.items()})
    assert (cell.score_name, cell.score) == ("acc,none", pytest.approx(whole["acc,none"]))
    assert cell.ci95[0] < cell.score < cell.ci95[1]
    assert {name: group.score for name, group in cell.groups.items()} == pytest.approx(
        {name: theirs["results"][name].get("acc,none") for name in theirs["configs"]}
    )
    assert cell.lm_eval.task_versions["write"] == "2.5"
