"""A call that is sent again goes on from the tokens that had arrived. The stand-in's replies have 25 tokens."""

import dataclasses

import pytest

import owed
from owed_cluster.actors import replica
from owed_cluster.actors.replica import ReplicaActor
from owed_runner.checkpoint import partial_writer, writer
from owed_runner.running.executor import LossCause, ReplicaLost, ReplicaUpdate
from support.agents import Lab
from support.local import LocalExecutor, run_here
from support.pausing_engine import PausingEngine, project_on, texts

WHOLE = 25


@pytest.fixture
def engine():
    with PausingEngine() as running:
        yield running


@pytest.fixture
def project(engine, tmp_path, monkeypatch):
    monkeypatch.setattr(replica, "_TOKENS_INTERVAL", 0)
    return project_on(engine, tmp_path / "sweep", max_infra_retries=0)


@pytest.fixture
def eager_writer(monkeypatch):
    monkeypatch.setattr(partial_writer, "YOUNG_SECONDS", 0)
    monkeypatch.setattr(writer, "PARTIAL_INTERVAL", 0)
    monkeypatch.setattr(writer, "INTERVAL", 0.02)


@pytest.fixture
def lose_replicas(engine, monkeypatch):
    """Each of the next replicas is lost, with the next cause, once `tokens` have arrived. The rest answer in full."""

    def arrange(*causes, tokens):
        waiting, engine.pause_after = list(causes), 5

        class Unlucky(ReplicaActor):
            arrived = 0

            async def exchange(self, calls):
                update = await super().exchange(calls)
                self.arrived += sum(len(each.token_ids) for each in update.new_tokens)
                if not waiting or self.arrived < tokens:
                    return update
                lost, engine.pause_after = ReplicaLost(waiting.pop(0), "it is gone"), 5 if waiting else None
                return dataclasses.replace(update, failure=lost)

        monkeypatch.setattr(LocalExecutor, "replica", lambda _, serving: Unlucky(serving))

    return arrange


def unbroken_texts(tmp_path, tasks=3):
    with PausingEngine() as other:
        run_here(project := project_on(other, tmp_path / "unbroken", tasks))
        return texts(project)


def stored_objects(project):
    return list((project.run_folder / "partial_replies").glob("*"))


def interrupt(project, engine, calls=3):
    """An attempt whose streams all break after ten tokens."""
    engine.drops_after, engine.delay = [10] * calls, 0.02
    summary = run_here(project)
    engine.delay = 0
    assert not summary.complete
    return summary


def test_short_replies_write_no_partial_reply(project):
    assert run_here(project).usage.completion_tokens == 3 * WHOLE
    assert not (project.run_folder / "partial_replies").exists()


def test_the_tokens_of_an_infra_error_stay_for_the_next_attempt(project, engine, tmp_path):
    first = interrupt(project, engine)
    plan = owed.plan(project.save())
    assert (plan.kept_tokens, first.usage.completion_tokens, texts(project)) == (30, 30, [None] * 3)
    engine.take()

    second = run_here(project)

    assert texts(project) == unbroken_texts(tmp_path)
    assert second.attempt.usage.completion_tokens == 3 * WHOLE - 30
    assert second.attempt.usage.prompt_tokens == sum(len(request["prompt"]) for request in engine.take())
    assert second.usage.completion_tokens == engine.generated == 3 * WHOLE
    assert not stored_objects(project)


def test_the_replica_after_a_lost_one_goes_on(project, engine, lose_replicas, tmp_path):
    lose_replicas(LossCause.ACTOR_DIED, LossCause.ENGINE_HUNG, tokens=15)

    summary = run_here(project)

    assert summary.usage.completion_tokens == engine.generated == 3 * WHOLE
    assert texts(project) == unbroken_texts(tmp_path)


@pytest.mark.parametrize(
    ("crashes", "status", "generated"), [(1, "ok", WHOLE), (2, "ok", 10 + WHOLE), (3, "failed", 15)]
)
def test_a_partial_reply_that_crashes_its_engine_is_dropped_before_its_prompt_is_blamed(
    project, engine, lose_replicas, crashes, status, generated
):
    project.rows = project.rows[:2]
    run_here(project, limit=1)
    lose_replicas(*[LossCause.ENGINE_EXITED] * crashes, tokens=5)

    summary = run_here(project)

    assert list(owed.export(project.save()))[1].status == status
    probes = min(crashes, 2)  # A request for one token comes before each try that may be the last.
    assert summary.usage.completion_tokens == WHOLE + generated + probes
    assert not stored_objects(project)


def test_a_timeout_drops_its_tokens_so_that_a_retry_gets_no_more_time(project, engine, eager_writer):
    project.rows, project.benchmark["timeout"] = project.rows[:2], 0.5
    run_here(project, limit=1)
    project.rows[1]["question"], engine.delay = "LENGTH=90", 0.02
    assert run_here(project).cells[0].counts.timeout == 1
    engine.delay = 0

    assert not stored_objects(project)
    assert run_here(project, retry_failed=True).attempt.usage.completion_tokens == 91


def test_a_partial_reply_goes_on_under_a_higher_limit_and_is_then_deleted(project, engine, tmp_path):
    interrupt(project, engine)
    project.models["m"]["sampling"]["max_tokens"] = 200

    assert run_here(project, reinfer=True).usage.completion_tokens == engine.generated == 3 * WHOLE
    assert texts(project) == unbroken_texts(tmp_path)
    assert not stored_objects(project)


def test_a_reply_that_was_only_interrupted_is_drawn_again_by_a_server_that_cannot_continue(project, engine):
    project.models["m"]["sampling"], engine.end_chance = {"temperature": 1, "max_tokens": WHOLE}, 0
    interrupt(project, engine)
    engine.routes.clear()

    summary = run_here(project)

    assert summary.complete
    assert summary.usage.completion_tokens == engine.generated == 30 + 3 * WHOLE


def test_another_model_behind_the_url_adds_nothing_to_a_partial_reply(project, engine, eager_writer):
    interrupt(project, engine)
    engine.name, engine.delay = "another", 0.02

    assert 'now answers as "another"' in run_here(project).attempt.stopped
    assert owed.plan(project.save()).kept_tokens == 30
    engine.name = None
    assert run_here(project).attempt.usage.completion_tokens == 3 * WHOLE - 30


def test_a_judge_goes_on(project, engine, endpoint):
    project.models["judge"] = project.models["m"]
    project.hosted("m", endpoint.url).rows = project.rows[:1]
    project.benchmark["graders"] = [{"kind": "judge", "model": "judge", "rubric": "Be kind."}]
    engine.length = 40
    interrupt(project, engine, calls=1)
    engine.take()

    run_here(project)

    assert "prompt" in engine.take()[0]


def test_an_agents_turn_goes_on(project, engine, tmp_path):
    lab = Lab(tmp_path / "lab", tasks=1)
    lab.models["a"] = project.models["m"]
    lab.agent("def solve(job):\n    return job.model.chat(job.messages).text\n")
    interrupt(lab, engine, calls=1)

    assert run_here(lab).usage.completion_tokens == engine.generated == WHOLE
    assert texts(lab) == unbroken_texts(tmp_path, tasks=1)


def test_max_cost_sees_the_tokens_of_replies_in_flight(project, engine, eager_writer):
    project.models["m"] |= {"prices": {"prompt": 0, "completion": 1e6}}
    project.rows, engine.delay, engine.length = project.rows[:1], 0.02, 60

    summary = run_here(project, max_cost=10)

    assert (summary.usage.money, summary.usage.completion_tokens) == (61, 61)
    assert "--max-cost is 10" in (project.run_folder / "attempts/000001.json").read_text()


def test_the_last_update_of_a_lost_replica_may_be_missing(project, engine, monkeypatch, tmp_path):
    """Its actor dies with tokens that the driver never got."""

    class Dying(ReplicaActor):
        async def exchange(self, calls):
            update = await super().exchange(calls)
            if engine.pause_after and update.new_tokens:
                engine.pause_after = None
                return ReplicaUpdate(failure=ReplicaLost(LossCause.ACTOR_DIED, "it is gone"))
            return update

    engine.pause_after = 5
    with monkeypatch.context() as patch:
        patch.setattr(LocalExecutor, "replica", lambda _, serving: Dying(serving))
        assert run_here(project).usage.completion_tokens == 3 * WHOLE

    assert texts(project) == unbroken_texts(tmp_path)
