"""A large sweep's entries share their cells, grow with what changed, and read back as whole ones do."""

import json
import random
import shutil
from pathlib import Path

import msgspec
import pytest
from msgspec.structs import replace

import owed
from owed_loaders.store import open_store
from owed_loaders.store.folder import FolderStore
from owed_runner.checkpoint import attempts as attempt_files
from owed_runner.checkpoint.attempts import AttemptEntry, Attempts, CellEntry, CheckEntry
from owed_runner.records.usage import Usage
from support.local import run_here
from support.project import sums

FIXTURE = Path(__file__).parents[2] / "fixtures/large-runs-5"


def cell(model, benchmark, grader=0, **fields):
    recipe = {"model": f"m{model}", "prompt": f"{benchmark}: {{{{ question }}}}", "sampling": {"temperature": 0}}
    checks = {"exact": CheckEntry({"kind": "whole"}, {"kind": "exact", "version": grader})}
    key = random.Random(f"{model} {benchmark}").randbytes(16).hex()
    named = f"m{model}", f"b{benchmark}", "tasks.jsonl", key
    return CellEntry(*named, recipe, "digest", 1, checks, {}, {"gpus": 1}, **fields)


def grid(models, graders=(0,) * 10):
    return [cell(model, benchmark, grader) for model in models for benchmark, grader in enumerate(graders)]


def entry_of(cells, selected=None):
    pins = [{"model": name, "fingerprint": name} for name in dict.fromkeys(each.model for each in cells)]
    names = [(each.model, each.benchmark) for each in cells]
    return AttemptEntry(0, "2027-01-01T00:00:00+00:00", "bundle", selected or cells, names, pins, {}, "0.1.0")


def opened(store):
    attempts = Attempts(store)
    attempts.refresh()
    return attempts


def as_json(entries):
    return [msgspec.json.encode(replace(each, cells=list(each.cells))) for each in entries]


def stored_bytes(store):
    return sum(size for folder in ("attempts", "attempt_parts") for size in store.sizes(folder).values())


def store_whole(store, entry):
    store.put(f"attempts/{entry.number:06}.json", msgspec.json.format(msgspec.json.encode(entry)))


@pytest.fixture
def folder(tmp_path):
    return open_store(str(tmp_path / "run"))


@pytest.fixture
def reads(monkeypatch):
    """The names that are read from any folder."""
    names, get = [], FolderStore.get
    monkeypatch.setattr(FolderStore, "get", lambda self, name: names.append(name) or get(self, name))
    return names


def test_entries_read_back_as_they_were_through_any_edits(store):
    draw, models, graders, written = random.Random(0), list(range(20)), [0] * 10, []
    for number in range(20):
        models.insert(draw.randrange(len(models)), 100 + number)
        graders[draw.randrange(10)] = draw.choice([1, 1.0, True, 2])
        if number % 7 == 0:
            draw.shuffle(models)
        cells = grid(models[number % 3 :], graders)
        owing = [replace(each, to_infer=draw.randrange(2), reasons=["why"] * draw.randrange(2)) for each in cells]
        selected = owing if number % 2 else [each for each in cells if draw.random() < 0.6]
        written.insert(0, opened(store).begin(entry_of(cells, selected), after=0))

    assert as_json(opened(store).entries) == as_json(written)
    assert json.loads(store.get("attempts/000020.json"))["cells"] == []


def test_a_part_keeps_every_field_of_a_cell(folder):
    rare = cell(0, 0, source_commit="c", group_by="g", agent_file="a.py", score="s", suites={"all": {"weights": {}}})
    rare = replace(rare, other_keys=["k"], other_limits=[{"max_tokens": 1}], metrics={"f": {}}, to_grade=3)
    rare = replace(rare, has_stop_when=True)

    written = opened(folder).begin(entry_of([rare, *grid(range(1, 20))]), after=0)

    assert as_json(opened(folder).entries) == as_json([written])


def unchanged(number):
    return entry_of(grid(range(60)))


def new_model(number):
    return entry_of(grid(range(60 + number)))


def new_grader(number):
    return entry_of(grid(range(60), [(number + 9 - benchmark) // 10 for benchmark in range(10)]))


def other_selection(number):
    return entry_of(cells := grid(range(60)), cells[number % 2 * 300 :][:300])


@pytest.mark.parametrize(
    ("attempt", "most_bytes", "new_cells"),
    [(unchanged, 1000, 0), (new_model, 4500, 10), (new_grader, 8000, 60), (other_selection, 1100, 0)],
)
def test_what_is_stored_and_read_grows_with_what_changed(folder, reads, attempt, most_bytes, new_cells):
    for number in range(2):
        opened(folder).begin(attempt(number), after=0)
    before, cells_before = stored_bytes(folder), len(opened(folder).cells)

    for number in range(2, 14):
        opened(folder).begin(attempt(number), after=0)

    assert stored_bytes(folder) - before < 12 * most_bytes
    reads.clear()
    assert len(opened(folder).cells) == cells_before + 12 * new_cells
    assert len(reads) <= 14 + (14 if new_cells else 2)


@pytest.mark.parametrize("damage", [b"", b"{", None])
def test_a_damaged_or_missing_entry_spoils_no_other(folder, damage):
    written = [opened(folder).begin(new_model(number), after=0) for number in range(3)]

    folder.delete("attempts/000001.json") if damage is None else folder.put("attempts/000001.json", damage)

    assert as_json(opened(folder).entries) == as_json(written[:0:-1])


def test_an_entry_that_does_not_fit_its_parts_is_damaged(folder, caplog):
    opened(folder).begin(unchanged(0), after=0)
    name = "attempts/000001.json"
    folder.put(name, folder.get(name).replace(b"[0,0,600,", b"[0,7,600,", 1))

    assert opened(folder).entries == []
    assert "000001.json is damaged" in caplog.text


def test_a_damaged_part_is_read_from_its_spare_and_mended_by_the_next_attempt(folder, caplog):
    written = opened(folder).begin(unchanged(0), after=0)
    spare, first = folder.sizes("attempt_parts")
    folder.put(first, folder.get(first)[:-9])

    attempts = opened(folder)

    assert (as_json(attempts.entries), caplog.text) == (as_json([written]), "")
    attempts.begin(unchanged(1), after=0)
    assert folder.get(first) == folder.get(spare)


def test_a_lost_part_takes_only_its_own_cells(folder, caplog):
    opened(folder).begin(new_model(0), after=0)
    first_part = folder.sizes("attempt_parts").keys()
    opened(folder).begin(new_model(1), after=0)
    for name in folder.sizes("attempt_parts").keys() - first_part:
        folder.delete(name)

    assert [list(each.cells) for each in opened(folder).entries] == [grid(range(60))] * 2
    assert "are missing or damaged" in caplog.text
    written = opened(folder).begin(new_model(2), after=0)
    assert as_json(opened(folder).entries[:1]) == as_json([written])


def test_large_whole_entries_stay_and_are_read_from_copies_after_one_attempt(folder, reads):
    written = [replace(new_grader(number), number=number) for number in (3, 2, 1)]
    for entry in written:
        store_whole(folder, entry)
    before = {name: folder.get(name) for name in folder.sizes("attempts")}
    attempts = opened(folder)
    assert (as_json(attempts.entries), len(attempts.cells)) == (as_json(written), 600 + 2 * 60)
    assert not folder.sizes("attempt_parts")

    written.insert(0, attempts.begin(unchanged(0), after=0))

    reads.clear()
    assert as_json(opened(folder).entries) == as_json(written)
    assert before.keys().isdisjoint(reads)
    assert before == {name: folder.get(name) for name in before}


@pytest.mark.parametrize("lost", ["whole_entries", ".json.gz"])
def test_whole_entries_are_read_again_if_their_copies_are_lost_or_stale(folder, lost):
    store_whole(folder, first := replace(unchanged(0), number=1))
    opened(folder).begin(entry_of(grid(range(1))), after=0)
    store_whole(folder, ended := replace(first, ended="later"))
    assert as_json(opened(folder).entries[1:]) == as_json([ended])

    store_whole(folder, first)
    for name in (name for name in folder.sizes("attempt_parts") if lost in name):
        folder.put(name, b"damaged")

    assert as_json(opened(folder).entries[1:]) == as_json([first])


@pytest.mark.parametrize("is_whole", [False, True])
def test_a_killed_attempts_entry_keeps_its_cells_and_its_form_when_its_usage_is_completed(folder, is_whole):
    entry = replace(unchanged(0), number=1)
    store_whole(folder, entry) if is_whole else opened(folder).begin(entry, after=0)
    attempts, usage = opened(folder), {"m0": Usage(calls=3)}

    attempts.save_latest(lambda each: replace(each, usage=usage))

    assert as_json(attempts.entries) == as_json(opened(folder).entries) == as_json([replace(entry, usage=usage)])
    assert bool(json.loads(folder.get("attempts/000001.json"))["cells"]) == is_whole


@pytest.fixture
def wide(project, endpoint):
    """10 models on 8 benchmarks, which share their one task."""
    project.rows = sums(1)
    project.sweep["benchmarks"] = {f"b{number}": dict(project.benchmark) for number in range(8)}
    for number in range(9):
        project.hosted(f"m{number}", endpoint.url)
    return project


def format_of(run):
    return json.loads((run / "run.json").read_text())["format"]


def test_only_a_large_sweep_takes_the_newer_format(wide):
    run_here(wide, settings=["name=small"], models=["m"])
    run_here(wide)

    assert (format_of(wide.folder / "runs/small"), format_of(wide.run_folder)) == (1, 5)
    assert not (wide.folder / "runs/small/attempt_parts").exists()


def test_the_log_of_a_large_sweep_has_only_the_cells_that_changed(wide):
    run_here(wide)
    before = (wide.run_folder / "run.log").read_text()
    wide.benchmark["graders"] = [{"kind": "contains"}]

    run_here(wide)

    added = (wide.run_folder / "run.log").read_text().removeprefix(before)
    assert (before.count(" × "), added.count(" × ")) == (80, 10)
    assert "70 cells are unchanged" in added


def test_compact_entries_explain_and_refuse_as_whole_ones_do(wide, endpoint, monkeypatch):
    run_here(wide)
    wide.benchmark["graders"] = [{"kind": "contains"}]
    run_here(wide, models=["m1", "m2"])
    wide.hosted("late", endpoint.url).rows = sums(2)
    run_here(wide)
    wide.models["renamed"] = wide.models.pop("m3")
    wide.models["m4"]["sampling"]["max_tokens"] = 32
    wide.sweep["benchmarks"]["moved"] = wide.sweep["benchmarks"].pop("b5") | {"prompt": "Q: {{ question }}"}

    def read():
        run = wide.run_folder
        return owed.plan(wide.save()), owed.attempts(run), owed.report(f"{run}@2"), owed.compare(f"{run}@1", run)

    compact, store = read(), open_store(str(wide.run_folder))
    for entry in opened(store).entries:
        store_whole(store, replace(entry, cells=list(entry.cells)))
    shutil.rmtree(wide.run_folder / "attempt_parts")
    monkeypatch.setattr(attempt_files, "_LARGE_BYTES", 1 << 30)

    assert "renamed from m × b5" in compact[0].refused
    assert read() == compact


@pytest.mark.usefixtures("released_graders")
def test_a_stored_run_with_compact_entries_opens_whole(tmp_path):
    """The fixture's second attempt changed the grader of b0, and its third added the model late. Never edit it."""
    sweep = shutil.copytree(FIXTURE, tmp_path / "sweep") / "eval.toml"
    run = sweep.parent / "runs/eval"

    assert {(cell.start, cell.stages.infer, cell.stages.grade) for cell in owed.plan(sweep).cells} == {
        ("reuse", "same", "same")
    }
    assert "temperature 0 → 1" in owed.plan(sweep, set=["models.late.sampling.temperature=1"]).refused
    assert "grader contains added" in owed.attempts(run).attempts[1].reasons
    assert [len(owed.report(f"{run}@{number}").cells) for number in (1, 2, 3)] == [80, 80, 88]
