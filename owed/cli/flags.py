"""The arguments and options that several commands take, and functions that collect them for the Python API."""

from typing import TYPE_CHECKING, Annotated, cast

import typer
from typer import Argument, Option

import owed

if TYPE_CHECKING:
    from owed.api.arguments import Flags, GateFlags
    from owed.api.results import TrialFlags

Sweep = Annotated[str | None, Argument(metavar="SWEEP", help="A sweep file.", show_default=False)]
Run = Annotated[str, Argument(metavar="RUN", help="A sweep file, or a run's folder or URL.", show_default=False)]
Resume = Annotated[str | None, Option("--resume", metavar="RUN", help="Take the sweep from this run's bundle.")]
Bundle = Annotated[str | None, Option("--bundle", metavar="DIGEST", help="With --resume: this bundle, not the latest.")]
OutputDir = Annotated[str | None, Option("-o", "--output-dir", metavar="RUN", help="The run's folder or URL.")]
RunOfSweep = Annotated[str | None, Option("--output-dir", metavar="RUN", help="Where the sweep's run is, if moved.")]
Models = Annotated[list[str] | None, Option("--model", metavar="NAME", help="Only this model. Repeatable.")]
Benchmarks = Annotated[
    list[str] | None, Option("--benchmark", metavar="NAME", help="Only this benchmark or suite. Repeatable.")
]
Limit = Annotated[int | None, Option("--limit", metavar="N", help="Only the first N tasks of each benchmark.")]
Reinfer = Annotated[bool, Option("--reinfer", help="Buy answers anew where a recipe changed.")]
Strict = Annotated[bool, Option("--strict", help="Refuse any change since the last attempt.")]
MaxInfer = Annotated[int | None, Option("--max-infer", metavar="N", help="Refuse a plan that owes more answers.")]
RetryFailed = Annotated[bool, Option("--retry-failed", help="Owe failed and timed-out trials again.")]
Address = Annotated[str | None, Option("--address", metavar="HOST:PORT", help="Use this Ray cluster.")]
FailFast = Annotated[bool, Option("--fail-fast", help="Stop at the first call that fails.")]
MaxCost = Annotated[float | None, Option("--max-cost", metavar="MONEY", help="Stop once this much is spent.")]
MaxGpuHours = Annotated[float | None, Option("--max-gpu-hours", metavar="HOURS", help="Stop once this many are used.")]
Settings = Annotated[list[str] | None, Option("--set", metavar="KEY=VALUE", help="Override a key. Repeatable.")]
AsJson = Annotated[bool, Option("--json", help="Print one JSON document.")]
Markdown = Annotated[bool, Option("--markdown", help="Print Markdown, for a pull request.")]

# The filters with which `export` and `show` choose trials.
Ids = Annotated[list[str] | None, Option("--id", metavar="ID", help="Only this task. Repeatable.")]
Groups = Annotated[list[str] | None, Option("--group", metavar="NAME", help="Only this value of group_by. Repeatable.")]
Statuses = Annotated[
    list[str] | None,
    Option("--status", metavar="STATUS", help="ok, failed, timeout, infra_error, grader_error or owed. Repeatable."),
]
Passed = Annotated[bool, Option("--passed", help="Only trials that passed.")]
Wrong = Annotated[bool, Option("--wrong", help="Only trials that were scored and didn't pass.")]
Truncated = Annotated[bool, Option("--truncated", help="Only replies that hit the token limit.")]
Unparsed = Annotated[bool, Option("--unparsed", help="Only replies in which no answer was found.")]
Disagree = Annotated[bool, Option("--disagree", help="Only tasks on which the models' results differ.")]
Search = Annotated[str | None, Option("--search", metavar="TEXT", help="Only trials that hold this, in any case.")]

# The flags of `gate`, which `run` also takes.
Baselines = Annotated[str, Option("--baselines", metavar="FILE", help="The baselines file.", show_default=False)]
GateAfter = Annotated[str | None, Option("--baselines", metavar="FILE", help="Then gate on these baselines.")]
RequireBaselines = Annotated[bool, Option("--require-baselines", help="Fail where a cell has no baseline.")]
Against = Annotated[str | None, Option("--against", metavar="MODEL", help="Hold every model to this one's baselines.")]
Moderate = Annotated[float | None, Option("--moderate", metavar="SHARE", help="A relative drop that blocks (0.05).")]
Severe = Annotated[float | None, Option("--severe", metavar="SHARE", help="A relative drop that is severe (0.15).")]
NoiseBand = Annotated[
    float | None, Option("--noise-band", metavar="DROP", help="What changed infrastructure excuses (0.03).")
]
Alpha = Annotated[float | None, Option("--alpha", metavar="P", help="The whole gate's rate of false alarms (0.05).")]
MaxOwed = Annotated[float | None, Option("--max-owed", metavar="SHARE", help="How much of a cell may be owed (0.1).")]
JsonFile = Annotated[str | None, Option("--json-file", metavar="FILE", help="Write the gate's result as JSON.")]
Junit = Annotated[str | None, Option("--junit", metavar="FILE", help="Write it as JUnit XML.")]
StepSummary = Annotated[
    str | None, Option("--step-summary", metavar="FILE", help="Append it as Markdown ($GITHUB_STEP_SUMMARY).")
]


def sweep_flags(context: typer.Context) -> "Flags":
    """Collect the flags that `plan`, `run` and `submit` share. They have the same names in the Python API."""
    from owed.api.arguments import Flags

    given = {name: value for name, value in context.params.items() if value is not None}
    return cast(Flags, {name: given[name] for name in given.keys() & Flags.__annotations__.keys()})


def trial_flags(context: typer.Context) -> "TrialFlags":
    """Collect the flags that were given to `export` or `show`."""
    from owed.api.results import TrialFlags

    return cast(TrialFlags, {name: value for name in TrialFlags.__annotations__ if (value := context.params[name])})


def gate_flags(context: typer.Context) -> "GateFlags":
    """Collect the gate's flags."""
    from owed.api.arguments import GateFlags

    return cast(GateFlags, {name: context.params[name] for name in GateFlags.__annotations__})


def check_one_format(markdown: bool, as_json: bool) -> None:
    if markdown and as_json:
        raise owed.InputError("--markdown and --json both ask for standard output. Drop one.")
