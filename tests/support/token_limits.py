"""A sweep on the generating stand-in, for tests that change its token limit."""

import itertools

import owed
from owed_runner.checkpoint import partial_replies
from owed_runner.lifecycle.opening import Target, opened
from support.local import run_here
from support.project import Project

GREEDY_LENGTHS = [3, 7, 15, 20, 30, 31, 40, 47, 60, 120]
"""In words. A reply takes one more token to end."""


def questions(prompts):
    return [{"uid": number, "question": prompt, "answer": "yes"} for number, prompt in enumerate(prompts)]


def project_on(engine, folder, sampled_tasks=0, **sampling):
    """Greedy on replies of `GREEDY_LENGTHS`, or else sampled. A trial passes if its reply has the word yes."""
    prompts = [f"Task {n}" for n in range(sampled_tasks)] or [f"LENGTH={n}" for n in GREEDY_LENGTHS]
    project = Project(folder, tasks=0).hosted("m", engine.url, served_by="vllm", concurrency=8)
    project.rows = questions(prompts)
    project.models["m"]["sampling"] = {"temperature": 1 if sampled_tasks else 0, "max_tokens": 16, **sampling}
    del project.benchmark["extract"]
    project.benchmark["graders"] = [{"kind": "contains"}]
    return project


def set_limit(project, limit):
    project.models["m"]["sampling"]["max_tokens"] = limit
    return project


def plan_at(project, max_tokens, **flags):
    return owed.plan(set_limit(project, max_tokens).save(), **flags)


def run_at(project, max_tokens, **options):
    """Run, and check that the attempt did what was planned and left nothing owed."""
    planned = plan_at(project, max_tokens, reinfer=True, **options)
    summary = run_here(project, reinfer=True, **options)
    assert (summary.attempt.inferred, summary.attempt.graded) == (planned.to_infer, planned.to_grade)
    assert owed.plan(project.save(), **options).to_grade == 0
    return summary


def outcomes(cell):
    return {name: trials for name, trials in vars(cell.outcomes).items() if trials and name != "dropped"}


def replies(project_or_run, model=None):
    target = project_or_run.save() if isinstance(project_or_run, Project) else project_or_run
    rows = owed.export(target)
    return [(row.output, row.truncated, row.passed) for row in rows if model in (None, row.model)]


def store_partial_replies(project, engine, tokens_by_task):
    """Leave the starts of these tasks' greedy replies, as a kill at the sweep's present limit would."""
    with opened(Target(str(project.save()))) as (resolved, run):
        keys, pieces = resolved.cells[0].answer_keys().tolist(), []
        for task, tokens in tokens_by_task.items():
            request = {"messages": [{"role": "user", "content": project.rows[task]["question"]}], "temperature": 0}
            ids = list(itertools.islice(engine.next_tokens(engine.prompt_ids(request), request), tokens))
            pieces.append(partial_replies.Piece(keys[task], 0, 0, partial_replies.packed(ids)))
        partial_replies.put(run.store, partial_replies.PartialCommit(pieces), run.attempts.entries[0].number, 999)
