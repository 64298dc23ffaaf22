"""When a plan is refused. Edited tasks are simply run, but a changed recipe must be confirmed with `--reinfer`."""

from collections.abc import Sequence

from owed_loaders.errors import count
from owed_runner.checkpoint.attempts import AttemptEntry
from owed_runner.planning import changes
from owed_runner.planning.cells import ResolvedSweep
from owed_runner.planning.changes import CellHistory, same
from owed_runner.planning.explain import CellChanges
from owed_runner.planning.options import Options
from owed_runner.planning.plan import CellWork


def refusal(
    work: CellWork, history: CellHistory, changed: CellChanges, options: Options, sweep_wide: Sequence[str], total: int
) -> str | None:
    """Why this cell's work must not be carried out, or None.

    `sweep_wide` lists the cells added or removed since the last attempt, and `total` is all that the plan buys.
    """
    if options.strict and (reasons := [*changed.reasons, *sweep_wide]):
        return f"--strict allows no change since the last attempt: {'; '.join(reasons)}. Undo that, or drop --strict."
    if not (owed := int(work.unanswered.sum())):
        return None
    now = work.cell.entry
    recorded = any(same(entry.recipe, now.recipe) for entry in history.entries)
    if history.last and history.holds_answers and not recorded and not options.reinfer:
        fields = "; ".join(changes.recipe_changes(history.last, now))
        return f"{fields}, so {count(owed, 'answer')} would be bought anew. Undo that, or add --reinfer."
    if options.max_infer is not None and total > options.max_infer:
        owes = count(total, "answer")
        return f"the plan owes {owes}, and --max-infer is {options.max_infer:,}. Raise it, or add --limit."
    return None


def cells_added_and_removed(resolved: ResolvedSweep, last: AttemptEntry | None) -> list[str]:
    if last is None:
        return []
    now = [(cell.model_name, cell.benchmark.name) for cell in resolved.cells]
    added = [f"{' × '.join(name)} added" for name in now if name not in last.sweep_cells]
    return added + [f"{' × '.join(name)} removed" for name in last.sweep_cells if name not in now]
