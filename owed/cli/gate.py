"""`owed gate`, and the flags that it shares with `owed run`."""

from typing import TYPE_CHECKING, Annotated, cast

import typer
from typer import Option

import owed
from owed.cli import console, flags
from owed.cli.report import Markdown, check_one_format, show_blocks

if TYPE_CHECKING:
    from owed.api.arguments import GateFlags
    from owed.api.comparing import CellFlags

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


def gate(
    context: typer.Context,
    run: flags.Run,
    baselines: Baselines,
    require_baselines: RequireBaselines = False,
    against: Against = None,
    moderate: Moderate = None,
    severe: Severe = None,
    noise_band: NoiseBand = None,
    alpha: Alpha = None,
    max_owed: MaxOwed = None,
    json_file: JsonFile = None,
    junit: Junit = None,
    step_summary: StepSummary = None,
    model: flags.Models = None,
    benchmark: flags.Benchmarks = None,
    output_dir: flags.RunOfSweep = None,
    set: flags.Settings = None,
    markdown: Markdown = False,
    as_json: flags.AsJson = False,
) -> None:
    """Hold a run against its baselines, and exit 1 on a regression."""
    check_one_format(markdown, as_json)
    cells: CellFlags = {"model": model or (), "benchmark": benchmark or (), "output_dir": output_dir, "set": set or ()}
    found = owed.gate(run, baselines, **cells, **gate_flags(context))
    if as_json:
        console.show_json(found)
    show_gate(found, as_json, markdown)
    raise typer.Exit(found.exit_code)


def gate_flags(context: typer.Context) -> "GateFlags":
    from owed.api.arguments import GateFlags

    return cast(GateFlags, {name: context.params[name] for name in GateFlags.__annotations__})


def check_gate_flags(context: typer.Context) -> None:
    """A dry run refuses what a real one would."""
    from owed.api.arguments import gatekeeper_of, given_gate_flags

    if context.params["baselines"] is not None or given_gate_flags(context.params):
        gatekeeper_of(context.params["baselines"], context.params)


def end_run(summary: "owed.GatedSummary", as_json: bool) -> None:
    """A regression outranks work that is owed, which the run goes on to report."""
    if not as_json:
        console.show("")
    show_gate(summary.gate, as_json)
    if summary.gate.exit_code == 1:
        raise typer.Exit(1)


def show_gate(found: "owed.Gate", as_json: bool, markdown: bool = False) -> None:
    """Where standard output is JSON, the words go to standard error."""
    from owed_runner.gate.render import gate_blocks
    from owed_runner.results.document import as_text, one_line

    for warning in found.warnings:
        console.say(f"warning: {one_line(warning)}")
    if as_json:
        console.say(as_text(gate_blocks(found)))
    else:
        show_blocks(gate_blocks(found), markdown)
