"""When a plan is refused. Edited tasks are simply run, but a changed recipe must be confirmed with `--reinfer`."""

import json
from collections.abc import Sequence

from owed_loaders.errors import count
from owed_runner.checkpoint.attempts import AttemptEntry, CellEntry
from owed_runner.models.model import Model
from owed_runner.planning import changes
from owed_runner.planning.cells import ResolvedSweep
from owed_runner.planning.changes import CellHistory, same
from owed_runner.planning.explain import CellChanges
from owed_runner.planning.options import Options
from owed_runner.planning.plan import CellWork
from owed_runner.sweep.section import dotted


def refusal(
    work: CellWork,
    history: CellHistory,
    changed: CellChanges,
    resolved: ResolvedSweep,
    options: Options,
    sweep_wide: Sequence[str],
    total: int,
) -> str | None:
    """Why this cell's work must not be carried out, or None.

    `sweep_wide` lists the cells added or removed since the last attempt, and `total` is all that the plan buys.
    """
    if options.strict and (reasons := [*changed.reasons, *sweep_wide]):
        return f"--strict allows no change since the last attempt: {'; '.join(reasons)}. Undo that, or drop --strict."
    needs_confirming = work.to_grade and history.holds_answers and not options.reinfer
    if needs_confirming and (why := _changed_recipe(work, history, changed) or _renamed_judge(work, history, resolved)):
        return why
    if options.max_infer is not None and total > options.max_infer and work.needs_call.any():
        owes = count(total, "answer")
        return f"the plan owes {owes}, and --max-infer is {options.max_infer:,}. Raise it, or add --limit."
    return None


def _changed_recipe(work: CellWork, history: CellHistory, changed: CellChanges) -> str | None:
    last, now, model, owed = history.last, work.cell.entry, work.cell.solver.model, int(work.needs_call.sum())
    if not owed or last is None or changes.has_recipe(history.entries, now):
        return None
    fields = changes.recipe_changes(last, now)
    if last.key == now.key and _same_but_for_examples(last, now) and _keeps_every_request(changed):
        return None  # Only new tasks have the new examples, as when a subset is added.
    if (last.model, last.benchmark) != (now.model, now.benchmark):
        fields.insert(0, f"renamed from {last.model} × {last.benchmark}")
    why = f"{'; '.join(fields)}, so {count(owed, 'answer')} would be bought anew."
    if continued := int((work.starts.lengths[work.needs_call] > 0).sum()):
        anew = f", and {owed - continued:,} bought anew" if owed > continued else ""
        why = f"{'; '.join(fields)}, so {count(continued, 'answer')} would be continued{anew}."
    old_name, new_name = last.recipe.get("name"), now.recipe.get("name")
    if not (model and old_name and new_name) or old_name == new_name:
        return f"{why} Undo that, or add --reinfer."
    keep = how_to_keep(old_name, model)
    if not same(last.recipe | {"name": new_name}, now.recipe):
        keep += ", and undo the rest"
    if changes.url_changes(last, now):
        return f"{why} Its base_url changed too. If the same model is behind it, {keep}. If not, add --reinfer."
    return f"{why} To keep the stored ones, {keep}. To buy new ones, add --reinfer."


def _same_but_for_examples(*entries: CellEntry) -> bool:
    shots = [(each.recipe.get("fewshot") or {}) | {"examples": None} for each in entries]
    return same(*(each.recipe | {"fewshot": own} for each, own in zip(entries, shots, strict=True)))


def _keeps_every_request(changed: CellChanges) -> bool:
    return changed.tasks is not None and not changed.tasks.dropped_trials and not changed.tasks.asked_anew.any()


def _renamed_judge(work: CellWork, history: CellHistory, resolved: ResolvedSweep) -> str | None:
    """Refuse a judge whose section was only renamed, since it would repeat every call.

    A changed judge is simply asked again.
    """
    if not work.to_judge:
        return None
    earlier = [check.grader for entry in history.entries for check in entry.checks.values()]
    for check, ungraded in zip(work.cell.benchmark.checks, work.ungraded, strict=True):
        now = check.grader_identity
        if not check.grader.asks or any(same(grader, now) for grader in earlier):
            continue
        judge, owed = resolved.servers[next(iter(check.grader.asks))], int((ungraded & work.state.replied).sum())
        if not owed or not judge.section.base_url:
            continue
        in_use = {model.identity.get("name") for model in resolved.servers.values()}
        for grader in earlier:
            name = grader.get("model", {}).get("name")
            if name and name not in in_use and same(grader, now | {"model": judge.identity | {"name": name}}):
                return (
                    f'its judge "{name}" was renamed, so {count(owed, "answer")} would be judged anew. '
                    f"To keep the grades, {how_to_keep(name, judge)}. To buy new ones, add --reinfer."
                )
    return None


def how_to_keep(name: str, model: Model) -> str:
    """The edit that gives a hosted model's identity this name again."""
    section = f"[{dotted(['models', model.origin])}]"
    if name == model.origin:
        return f"remove renamed_from from {section}"
    return f"set renamed_from = {json.dumps(name, ensure_ascii=False)} in {section}"


def cells_added_and_removed(resolved: ResolvedSweep, last: AttemptEntry | None) -> list[str]:
    if last is None:
        return []
    now = [(cell.model_name, cell.benchmark.name) for cell in resolved.current_cells]
    both = set(now).intersection(last.sweep_cells)
    added = [f"{' × '.join(name)} added" for name in now if name not in both]
    return added + [f"{' × '.join(name)} removed" for name in last.sweep_cells if name not in both]
