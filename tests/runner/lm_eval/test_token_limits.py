"""An lm-eval task brings its own token limit, and its replies are continued and cut like any others."""

import pytest

import owed
from support.generating_engine import GeneratingEngine
from support.lm_eval_tasks import ROWS, project_with_tasks
from support.local import run_here
from support.token_limits import outcomes


@pytest.mark.slow
def test_changing_max_gen_toks_buys_only_the_new_tokens(tmp_path):
    with GeneratingEngine(length=40) as engine:
        project = project_with_tasks(tmp_path / "sweep", engine, lm_eval="tasks/write.yaml")
        next(iter(project.models.values())).update(served_by="vllm", context_length=1000)
        run_here(project)

        planned = []
        for limit in (64, 8):
            project.benchmark["gen_kwargs"] = {"max_gen_toks": limit}
            planned.append(outcomes(owed.plan(project.save()).cells[0]))
            assert run_here(project, reinfer=True).cells[0].tokens.completion == min(limit, 41) * len(ROWS)

        assert planned == [{"continued": len(ROWS)}, {"regraded": len(ROWS)}]
        assert engine.generated == 41 * len(ROWS)
        assert owed.status(project.run_folder).complete
