"""What earlier attempts recorded about a cell, and how it differs from the last of them, in words."""

import json
from collections.abc import Iterator, Mapping, Sequence

import msgspec
import numpy as np

from owed_loaders.errors import count, listing
from owed_runner.checkpoint.attempts import CellEntry, Description
from owed_runner.checkpoint.run import Run
from owed_runner.checkpoint.task_lists import NO_ID, TaskList
from owed_runner.planning.cells import Cell, ResolvedSweep
from owed_runner.planning.plan import CellWork
from owed_runner.planning.renames import former_cells
from owed_runner.records import keys
from owed_runner.records.keys import Mask, Positions
from owed_runner.records.record import Status

_encode = msgspec.json.Encoder().encode


class CellHistory(msgspec.Struct, frozen=True):
    """What the run's attempts recorded about one cell."""

    entries: list[CellEntry]
    """Latest first. If the cell was renamed, the entries under its former name come last."""
    tasks: TaskList | None
    """The tasks of the latest entry."""
    holds_answers: bool
    """Whether the checkpoint has a final answer for it, under today's keys or earlier ones."""

    @property
    def last(self) -> CellEntry | None:
        return self.entries[0] if self.entries else None


def histories_of(works: Sequence[CellWork], resolved: ResolvedSweep, run: Run) -> list[CellHistory]:
    recorded: dict[tuple[str, str], list[CellEntry]] = {}
    for entry in run.attempts.cells:
        recorded.setdefault((entry.model, entry.benchmark), []).append(entry)
    names = [(work.cell.model_name, work.cell.benchmark.name) for work in works]
    histories = [recorded.get(name, []) for name in names]
    # Comparing tasks takes time, and former names matter only if a cell's recipe is new under its current name.
    if not all(has_recipe(entries, work.cell.entry) for work, entries in zip(works, histories, strict=True)):
        former = former_cells(resolved, run, recorded)
        histories = [recorded.get(name, []) + (recorded[former[name]] if name in former else []) for name in names]
    return [
        CellHistory(entries, _tasks_of(entries[0], work.cell, run) if entries else None, holds)
        for work, entries, holds in zip(works, histories, _hold_answers(works, histories, run), strict=True)
    ]


def same(before: object, after: object) -> bool:
    """Whether two descriptions make the same keys."""
    if _are_identical(before, after):
        return True
    return keys.settings_digest(before) == keys.settings_digest(after)  # type: ignore[arg-type]


def _are_identical(before: object, after: object) -> bool:
    """A quick test that most descriptions pass. Equality alone would take true for 1."""
    return before == after and _encode(before) == _encode(after)


def has_recipe(entries: Sequence[CellEntry], now: CellEntry) -> bool:
    return any(same(entry.recipe, now.recipe) for entry in entries)


def _tasks_of(entry: CellEntry, cell: Cell, run: Run) -> TaskList | None:
    current = cell.benchmark.tasks.digests
    return current if entry.tasks == current.digest else run.task_lists.get(entry.tasks)


def _hold_answers(works: Sequence[CellWork], histories: Sequence[list[CellEntry]], run: Run) -> list[bool]:
    """Whether each cell has a final answer: under its keys of today, or under any that it had before."""
    holds = [
        not work.to_grade or not work.unanswered[work.state.used].all() or bool(work.state.failed_for_good.any())
        for work in works
    ]
    earlier = [
        (position, keys.answer_keys(bytes.fromhex(key), tasks.key, entry.repeats))
        for position, (work, entries) in enumerate(zip(works, histories, strict=True))
        if not holds[position]
        for entry in {(each.key, each.tasks, each.repeats): each for each in entries}.values()
        if (tasks := _tasks_of(entry, work.cell, run) or work.cell.benchmark.tasks.digests)
        for key in (entry.key, *entry.other_keys)
    ]
    index = run.checkpoint.index
    for (position, _), found in zip(earlier, index.find([wanted for _, wanted in earlier]), strict=True):
        holds[position] |= bool(((index.status[found] <= Status.TIMEOUT.code) & ~index.is_flawed[found]).any())
    return holds


_LONGEST_SHOWN = 48


class TaskChanges(msgspec.Struct, frozen=True):
    """How a cell's tasks differ from those of its last attempt."""

    asked_anew: Mask
    """For each of today's tasks, whether it was there before and now has another request."""
    dropped_trials: int
    reasons: list[str]


def task_changes(last: CellEntry, before: TaskList, now: CellEntry, after: TaskList) -> TaskChanges:
    same_settings = last.key == now.key
    repeats = [f"repeats {last.repeats} → {now.repeats}"] if last.repeats != now.repeats else []
    fewer_repeats = max(0, last.repeats - now.repeats)
    if before is after:
        return TaskChanges(np.full(len(after), not same_settings), len(before) * fewer_repeats, repeats)
    recognised = _recognised(after, before)
    matched = np.where(recognised >= 0, recognised, keys.find(after.key, before.key))
    stays, has_key = _recognised(before, after) >= 0, keys.find(before.key, after.key) >= 0
    dropped = int((~(stays | has_key) if same_settings else ~stays).sum())

    known = matched >= 0
    prompt = known & (after.prompt != before.prompt[matched])
    target = known & ~prompt & (after.target != before.target[matched])
    other = known & ~prompt & ~target & (after.row != before.row[matched])
    files, which_files = _files_that_differ(before, after, matched, prompt, hidden=False)
    hidden, which_hidden = _files_that_differ(before, after, matched, target, hidden=True)
    asked = "the prompts, or what setup sees," if "setup" in now.recipe else "the prompts"
    found = [
        (int(prompt.sum()) - files if same(last.recipe, now.recipe) else 0, asked + " of {} changed"),
        (files, "the files of {} changed: {files}"),
        (hidden, "the hidden files of {} changed: {hidden}"),
        (int(target.sum()) - hidden, "the targets of {} changed"),
        (int(other.sum()), "other columns of {} changed"),
        (int((~known).sum()), "{} added"),
        (int((~(stays | has_key)).sum()), "{} removed"),
    ]
    reasons = [
        sentence.format(count(number, "task"), files=which_files, hidden=which_hidden)
        for number, sentence in found
        if number
    ]
    dropped_trials = dropped * last.repeats + (len(before) - dropped) * fewer_repeats
    return TaskChanges((recognised >= 0) & (prompt | (not same_settings)), dropped_trials, reasons + repeats)


def _files_that_differ(
    before: TaskList, after: TaskList, matched: Positions, among: Mask, hidden: bool
) -> tuple[int, str]:
    """How many of these tasks have other visible files, or other hidden ones, than before, and the first changes."""
    differing, changes = 0, dict[str, None]()
    for task in np.flatnonzero(among).tolist() if before.files or after.files else ():
        old = json.loads(before.files[matched[task]])[hidden] if before.files else {}
        new = json.loads(after.files[task])[hidden] if after.files else {}
        differing += old != new
        changes |= dict.fromkeys(_file_differences(old, new, ""))
    return differing, listing(changes, most=5)


def _recognised(tasks: TaskList, among: TaskList) -> Positions:
    """Each task's position in the other list, matched by id or else by row, or -1."""
    by_row = keys.find(tasks.row, among.row)
    if tasks.id[0].tobytes() == NO_ID:
        return by_row
    by_id = keys.find(tasks.id, among.id)
    return np.where(by_id >= 0, by_id, by_row)


def recipe_changes(last: CellEntry, now: CellEntry) -> list[str]:
    owner = "command" if "command" in now.recipe else "engine_args"
    return list(_differences(last.recipe, now.recipe, file_of=owner))


def extractor_changes(last: CellEntry, now: CellEntry) -> list[str]:
    pairs = [
        (last.checks[name].extractor, check.extractor) for name, check in now.checks.items() if name in last.checks
    ]
    if not pairs:  # Every grader is new, so only the benchmark's own extractor can be compared.
        pairs = [(next(iter(last.checks.values())).extractor, next(iter(now.checks.values())).extractor)]
    return list(dict.fromkeys(_plugin_change("the extractor", *pair) for pair in pairs if not same(*pair)))


def grader_changes(last: CellEntry, now: CellEntry) -> list[str]:
    before, after = ({name: check.grader for name, check in entry.checks.items()} for entry in (last, now))
    return list(_named_changes("grader", before, after))


def report_changes(last: CellEntry, now: CellEntry) -> list[str]:
    """The changes that need no answer and no grade."""
    before, after = ({"group_by": entry.group_by, "score": entry.score} for entry in (last, now))
    metrics, suites = (
        _named_changes("metric", last.metrics, now.metrics),
        _named_changes("suite", last.suites, now.suites),
    )
    return [*metrics, *_differences(before, after), *suites]


def url_changes(last: CellEntry, now: CellEntry) -> list[str]:
    before, after = last.infrastructure.get("base_url"), now.infrastructure.get("base_url")
    if before and after and before != after:
        return [f"base_url {before} → {after}, which is in no key: if another model is behind it, change revision"]
    return []


def _named_changes(noun: str, before: Mapping[str, Description], after: Mapping[str, Description]) -> Iterator[str]:
    for name, now in after.items():
        if name not in before:
            yield f"{noun} {name} added"
        elif not same(before[name], now):
            yield _plugin_change(f"{noun} {name}", before[name], now)
    yield from (f"{noun} {name} removed" for name in before if name not in after)


def _plugin_change(what: str, before: Description, after: Description) -> str:
    if before.get("kind") != after.get("kind"):
        return f"{what} changed: {before.get('kind')} → {after.get('kind')}"
    return f"{what}: {', '.join(_differences(before, after))}"


def _differences(before: Description, after: Description, prefix: str = "", file_of: str = "") -> Iterator[str]:
    for key in () if _are_identical(before, after) else {**before, **after}:
        old, new = before.get(key), after.get(key)
        if same(old, new):
            continue
        if key == "files":
            yield from _file_differences(old or {}, new or {}, f" (a file of {file_of})" if file_of else "")
        elif isinstance(old or {}, dict) and isinstance(new or {}, dict) and (old or new):
            yield from _differences(old or {}, new or {}, f"{prefix}{key}.", key if file_of else "")
        elif (
            key in ("code", "configuration", "weights", "prompt", "system", "examples")
            or max(len(_shown(old)), len(_shown(new))) > _LONGEST_SHOWN
        ):
            yield f"{prefix}{key} changed"
        else:
            yield f"{prefix}{key} {_shown(old)} → {_shown(new)}"


def _file_differences(before: Mapping[str, str], after: Mapping[str, str], note: str) -> Iterator[str]:
    changed = [path for path in {**before, **after} if before.get(path) != after.get(path)]
    for path in changed[:5]:
        yield f"{path}{note} {'added' if path not in before else 'changed' if path in after else 'removed'}"
    if len(changed) > 5:
        yield f"{count(len(changed) - 5, 'more file')} changed"


def _shown(value: object) -> str:
    return "unset" if value is None else json.dumps(value, ensure_ascii=False)
