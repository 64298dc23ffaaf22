"""Loads all that a tuning's loop needs from a sweep's `[tune]`, and checks it before anything is bought."""

import dataclasses
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from owed_loaders.errors import InputError, listing, suggest
from owed_runner.checkpoint.run import Run
from owed_runner.models.model import Model
from owed_runner.planning.benchmarks import Benchmark
from owed_runner.planning.cells import ResolvedSweep, resolve_sweep
from owed_runner.sweep.benchmark_section import BenchmarkSection
from owed_runner.sweep.file import Sweep
from owed_runner.sweep.scale import SHARE
from owed_runner.sweep.schema import PinSection
from owed_runner.sweep.section import within
from owed_runner.sweep.tune import SplitSection, TuneSection
from owed_runner.tasks.rendered import read_rendered
from owed_runner.tasks.source import TaskSource
from owed_runner.tasks.table import Tasks, read_tasks
from owed_runner.tuning.core.examples import Example, Splits, distinct, split
from owed_runner.tuning.core.loop import Costs, fewest_calls
from owed_runner.tuning.leakage import LeakCheck, examples_of
from owed_runner.tuning.report import Subject, too_small

FORMAT = 2
"""Raise it when the split, a prompt's wording or a decision of the loop changes, and keep the old way for the tunings
of the old format: their replay would leave the stored path.

Format 1 sees only quotes of a whole input and only exact duplicates, and takes unfenced guidance at once.
"""


@dataclass(frozen=True, eq=False)
class Study:
    """A tuning's settings, models and examples, loaded and checked."""

    resolved: ResolvedSweep
    tune: TuneSection
    description: str
    proposer: Model
    model: Model | None
    """What a candidate is tried on. A script needs none."""
    benchmark: Benchmark
    tasks: Tasks
    """The benchmark's tasks, without few-shot examples if those would show held-out ones."""
    inputs: Sequence[Example]
    splits: Splits
    notices: list[str]
    format: int
    leaks: list[str]
    """The ways in which held-out examples reach the proposer. Only a tuning of format 1 can have begun with any."""

    @cached_property
    def costs(self) -> Costs:
        judged = sum(most for check in self.benchmark.checks for most in check.asks.values())
        return Costs(int(self.model is not None), judged)

    @cached_property
    def scorers(self) -> set[str]:
        """The engines and endpoints that scoring a candidate can call."""
        judges = {name for check in self.benchmark.checks for name in check.asks}
        return judges | ({self.model.server} if self.model and self.model.is_served else set())

    @property
    def servers(self) -> set[str]:
        """All the engines and endpoints that the tuning can call."""
        return self.scorers | ({self.proposer.server} if self.proposer.is_served else set())

    def subject(self, run: str) -> Subject:
        sizes = {name: len(tasks) for name, tasks in self.splits.tasks.items()}
        duplicates = len(self.inputs) - sum(sizes.values())
        warnings = [f"duplicate inputs are collapsed: {duplicates:,} of the tasks are left out."] * bool(duplicates)
        warnings += [*self.notices, *self.leaks, *too_small(sizes)]
        model = self.model.name if self.model else None
        return Subject(run, self.benchmark.name, self.tune.kind, self.proposer.name, model, sizes, duplicates, warnings)


def _tune_section(sweep: Sweep) -> TuneSection:
    if sweep.section.tune is None:
        raise InputError(
            f"{sweep.label} has no [tune] section. Add one with benchmark, description, kind and proposer, "
            "or start from `owed init --tune`."
        )
    return sweep.section.tune


def load_study(sweep: Sweep, run: Run, format: int = FORMAT) -> Study:
    """Load the benchmark and the models, and split the examples. Weights keep the pins of the run's attempts."""
    recorded = [PinSection(**pin) for attempt in run.attempts.entries for pin in attempt.pins]
    tune = _tune_section(sweep)
    with within(sweep.label):
        narrowed = _narrowed(sweep, tune)
    resolved = resolve_sweep(narrowed, recorded)
    with within(sweep.label):
        benchmark = resolved.benchmarks[tune.benchmark]
        proposer = _one_model(resolved, "proposer", tune.proposer)
        model = _one_model(resolved, "model", tune.model) if tune.model and tune.kind != "script" else None
        description, bare = _description(tune, benchmark), _without_examples(narrowed, benchmark)
        rendered = [read_rendered(bare.rendered[task]) for task in range(len(bare))]
        columns = {name for template in benchmark.source.renderer.request_templates for name in template.columns}
        inputs = list(examples_of(bare, rendered, columns))
        with within(benchmark.source.place):
            examples = distinct(inputs, exactly=format == 1)
        leak_check = LeakCheck(narrowed.folder, tune, benchmark, examples)
        quoted = leak_check.quoted_whole(description) if format == 1 else leak_check.quotes.tasks_in(description)
        splits = split(examples, tune.split or SplitSection(), tune.seed, quoted)
        leaks = list(leak_check.leaks(description, proposer, splits))
        if leaks and format > 1:
            raise InputError(leaks[0])
        leaks = [f"its scores may be too high, so start another run with -o: {each}" for each in leaks]
        overlaps = bool(
            (shots := benchmark.source.renderer.examples) and any(shots.contains_question(r.messages) for r in rendered)
        )
        tasks = bare if overlaps else benchmark.tasks
        notices = [*benchmark.tasks.notices, *_notices(tune, benchmark, len(quoted), overlaps)]
        study = Study(
            resolved, tune, description, proposer, model, benchmark, tasks, inputs, splits, notices, format, leaks
        )
        if tune.max_calls and tune.max_calls < (fewest := fewest_calls(splits, study.costs)):
            raise InputError(f"tune.max_calls is {tune.max_calls}, and one candidate can take {fewest}. Raise it.")
    return study


def with_benchmark(sweep: Sweep, name: str, section: BenchmarkSection) -> Sweep:
    """The sweep with this as its only benchmark, and so with no suite."""
    update: dict[str, object] = {"benchmarks": {name: section}, **({"suites": {}} if sweep.section.suites else {})}
    return dataclasses.replace(sweep, section=sweep.section.model_copy(update=update))


def _narrowed(sweep: Sweep, tune: TuneSection) -> Sweep:
    """The sweep with only the benchmark and the models of the tuning, so that it needs no other's data or keys."""
    benchmarks, models = sweep.section.benchmarks, sweep.section.models
    if (section := benchmarks.get(tune.benchmark)) is None:
        raise InputError(
            f'tune.benchmark "{tune.benchmark}" is not in the sweep. {suggest(tune.benchmark, benchmarks)}'
        )
    if tune.kind != "script" and tune.model is None:
        raise InputError(f'tune.model is missing. A {tune.kind} is tried on a model: name one, like model = "small".')
    if section.lm_eval:
        raise InputError(f"tune.benchmark {tune.benchmark} has lm_eval, whose prompts are fixed. Name another.")
    if section.turns:
        raise InputError(f"tune.benchmark {tune.benchmark} has turns, and tuning needs one reply a task. Name another.")
    if not section.generates_text:
        raise InputError(
            f"tune.benchmark {tune.benchmark} scores likelihoods, and tuning needs replies. Turn that off."
        )
    for key, name in (("proposer", tune.proposer), ("model", tune.model)):
        if name and not any(f"{name}/".startswith(f"{each}/") for each in models):
            raise InputError(f'tune.{key} "{name}" is not a model of the sweep. {suggest(name, models)}')
    for against in ((each.model_extra or {}).get("against") for each in section.graders or ()):
        if any(f"{against}/".startswith(f"{each}/") for each in models):
            raise InputError(
                f'tune.benchmark {tune.benchmark} is judged against the model "{against}", which a tuning '
                "does not run. Put its answers in a column, and name that in against."
            )
    tried = tune.proposer if tune.kind == "script" else tune.model
    called = [tune.proposer, tried, *((each.model_extra or {}).get("model") for each in section.graders or ())]
    kept = {each: models[each] for each in models if any(f"{name}/".startswith(f"{each}/") for name in called)}
    sweep = dataclasses.replace(sweep, section=sweep.section.model_copy(update={"models": kept}))
    origin = next(each for each in kept if f"{tried}/".startswith(f"{each}/"))
    return with_benchmark(sweep, tune.benchmark, section.model_copy(update={"models": [origin]}))


def _one_model(resolved: ResolvedSweep, key: str, name: str) -> Model:
    found = [each for each in resolved.models.values() if each.matches_name(name)]
    if len(found) != 1:
        raise InputError(f'tune.{key} "{name}" is not one model. Name one of {listing(resolved.models)}.')
    return found[0]


def _description(tune: TuneSection, benchmark: Benchmark) -> str:
    """The job's description. It is read through the benchmark's folder, which puts it in the bundle."""
    with within("tune.description"):
        folder = benchmark.source.folder
        if not (text := folder.text(folder.confined(tune.description)).strip()):
            raise InputError(f'"{tune.description}" is empty. State the job in it.')
    return text


def _without_examples(sweep: Sweep, benchmark: Benchmark) -> Tasks:
    if benchmark.source.renderer.examples is None:
        return benchmark.tasks
    bare = with_benchmark(sweep, benchmark.name, benchmark.section.model_copy(update={"fewshot": None}))
    return read_tasks(TaskSource(bare, benchmark.name), benchmark.checks)


def _notices(tune: TuneSection, benchmark: Benchmark, quoted: int, overlaps: bool) -> Iterator[str]:
    if quoted:
        yield f"the description quotes {quoted:,} of the examples, which are therefore put in dev."
    if overlaps:
        yield "fewshot is left out: it draws on the benchmark's own tasks, and would show held-out ones."
    if benchmark.section.repeats > 1:
        yield "repeats is left out: each candidate is tried once on each example."
    if benchmark.section.score or any(check.scale != SHARE for check in benchmark.checks):
        left_out = "score is left out: " if benchmark.section.score else ""
        yield f"{left_out}candidates are ranked by their pass rate, so check each grader's threshold."
    if tune.kind == "script" and tune.model:
        yield "tune.model is left out: a script is tried on no model."
