"""What the commands that only read say of a tuning."""

import json

import pytest

import owed
from support.endpoint import refused
from support.local import tune_here
from support.proposer import better_guidance_each_round

EXACT = "benchmarks.sums.graders=['exact']"


def stopped_before(project, endpoint, file):
    """The model is down once the run holds this file."""

    def answer(request):
        is_down = request["model"] == "m" and (project.tuned / file).exists()
        return refused(503, "down") if is_down else better_guidance_each_round(request)

    endpoint.answer = answer
    tuning = tune_here(project)
    endpoint.answer = better_guidance_each_round
    return tuning


def test_the_report_of_an_edited_sweep_is_refused_or_warns_as_tune_does(guidance):
    tuning, path = tune_here(guidance), guidance.save()
    final = f"{tuning.run} is final, and was made under other graders or limits. For these, use -o."

    for found in (
        owed.report(path, set=EXACT),
        owed.report(guidance.tuned, set=EXACT),
        owed.tune(path, set=EXACT),
        owed.tune(path, set=EXACT, dry_run=True),
    ):
        assert found.warnings == [*tuning.warnings, final]
    guidance.rows[0]["answer"] = "0"
    with pytest.raises(owed.InputError, match="refused: the examples changed"):
        owed.report(guidance.save())
    assert owed.report(guidance.tuned) == tuning


@pytest.mark.parametrize("says_its_rules", [True, False])
def test_the_report_of_an_unfinished_tuning_warns_of_another_grader(guidance, endpoint, says_its_rules):
    stopped = stopped_before(guidance, endpoint, "candidates/r02-1.md")
    if not says_its_rules:
        summary = json.loads((guidance.tuned / "summary.json").read_text())
        del summary["under"]
        (guidance.tuned / "summary.json").write_text(json.dumps(summary))
    assert owed.report(guidance.save()).warnings == stopped.warnings
    assert "made under other graders" in owed.report(guidance.save(), set=EXACT).warnings[-1]


def test_a_grader_changed_during_the_test_is_told_in_every_form(guidance, endpoint):
    stopped_before(guidance, endpoint, "choice.json")
    guidance.benchmark["graders"] = ["exact"]
    tuning = tune_here(guidance)

    texts = [(guidance.tuned / name).read_text() for name in ("report.md", "report.html")]
    texts += [guidance.owed("report", "eval.toml", *flags).stdout for flags in ([], ["--markdown"])]

    assert [text.count("under earlier settings") for text in texts] == [1, 1, 1, 1]
    assert tune_here(guidance) == tuning


def test_status_logs_and_checkout_read_a_tuning_and_export_says_what_does(guidance, endpoint, tmp_path):
    seen = []
    endpoint.answer = lambda request: seen.append(owed.status(guidance.tuned)) or refused(503, "down")
    tune_here(guidance)
    assert (seen[0].state, seen[0].cells) == ("running", [])
    assert "round-01/strategy" in seen[0].models["tuning"]
    assert "eval-tune: stopped." in guidance.owed("status", "eval.toml").stdout
    endpoint.answer = better_guidance_each_round
    tune_here(guidance)

    status = owed.status(guidance.save())

    assert (status.state, status.attempt.number) == ("complete", 2)
    assert [(each.model, each.passed) for each in status.cells if each.benchmark == "sums/test"] == [("r02-1", 5)]
    assert "on 8 of test" in owed.logs(guidance.save()).text
    assert "job.md" in owed.checkout(guidance.tuned, tmp_path / "out").files
    assert owed.tune(tmp_path / "out/sweep.toml", output_dir=guidance.tuned, dry_run=True).final
    with pytest.raises(owed.InputError, match=r"no job was submitted for .*eval-tune"):
        owed.cancel(guidance.save())
    with pytest.raises(owed.InputError, match=r"is a tuning\. `owed report`, `status`"):
        list(owed.export(guidance.tuned))
