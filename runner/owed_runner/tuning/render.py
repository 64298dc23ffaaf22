"""Words a tuning's plan and its result as report blocks, and makes its HTML page from the template `page.html`."""

from collections.abc import Iterator
from importlib import resources

import jinja2

from owed_runner.display.document import Block, BulletList, Heading, Table, percent, points, printable
from owed_runner.tuning.core.history import Look, StopReason
from owed_runner.tuning.report import Subject, Tuning, TuningPlan

_STOP_REASONS: dict[StopReason, str] = {
    "max_rounds": "it had had all its rounds",
    "target": "the lower bound on validation reached the target",
    "patience": "its last looks brought no gain",
    "max_calls": "the call budget had no room for another round",
    "strategy": "the strategy asked to stop",
    "fallbacks": "the strategy was malformed twice in a row",
}
_BAR_WIDTH = 20


def plan_blocks(plan: TuningPlan) -> Iterator[Block]:
    yield _title(plan)
    rows = [[name, f"{size:,}", f"±{100 * plan.margins[name]:.1f}"] for name, size in plan.split.items()]
    yield Table([["split", "examples", "margin"], *rows], right={"examples", "margin"})
    most = plan.most_calls
    lines = [
        f"Duplicates collapsed: {plan.duplicates:,}.",
        f"At most {most.total:,} calls: {most.proposer:,} to the proposer, {most.model:,} to the model "
        f"and {most.judge:,} to judges.",
    ]
    lines += ["An agent's trial counts as one call, however many it makes."] * plan.agents_add_calls
    lines += [f"{plan.run} is final, so nothing more will be bought."] * plan.final
    yield "\n".join(lines)


def report_blocks(tuning: Tuning) -> Iterator[Block]:
    yield Heading("Tuning report")
    lines = [_title(tuning)]
    if tuning.stopped_by:
        lines.append(f"Stopped by {tuning.stopped_by}: {_STOP_REASONS[tuning.stopped_by]}.")
    lines.append(f"Winner: {tuning.winner}, in {tuning.artifact}." if tuning.winner else f"No result: {tuning.reason}")
    yield "\n".join(lines)
    if tuning.scores:
        yield from _score_blocks(tuning)
    if tuning.looks:
        headings = ["look", "round", "trigger", "on validation", "won", "lost", "p", "champion"]
        yield Table([headings, *(_look_row(number, look, tuning) for number, look in enumerate(tuning.looks, 1))])
    if tuning.rounds:
        yield _rounds_table(tuning)
    if skipped := [f"{each.name} is {each.status}: {each.reason[-200:]}" for each in tuning.candidates if each.reason]:
        yield BulletList("Not scored:", skipped)
    calls = tuning.calls
    unused = f", {calls.unused:,} for steps that are unfinished or were left after an edit" * bool(calls.unused)
    yield (
        f"Calls: {calls.total:,} ({calls.strategy:,} strategy, {calls.executor:,} executor, {calls.reformat:,} "
        f"reformat, {calls.model:,} model, {calls.judge:,} judge or agent{unused})."
    )
    if tuning.warnings:
        yield BulletList("Warnings:", tuning.warnings)


def _title(subject: Subject) -> str:
    tried = f", tried on {subject.model}" if subject.model else ""
    return f"{subject.run}: {subject.kind} for {subject.benchmark}, proposed by {subject.proposer}{tried}."


def _score_blocks(tuning: Tuning) -> Iterator[Block]:
    rows = [
        [name, f"{each.passed:,}/{each.examples:,}", percent(each.score), " to ".join(map(percent, each.ci95))]
        for name, each in tuning.scores.items()
    ]
    yield Table([["split", "passed", "score", "95% interval"], *rows], right={"passed", "score"})
    yield "Quote the test score. Dev and validation chose the winner, so they flatter it."
    gaps = [
        [" − ".join(gap.between), points(gap.difference), " to ".join(map(points, gap.ci95))] for gap in tuning.gaps
    ]
    yield Table([["gap", "points", "95% interval"], *gaps], right={"points"})
    graders = [
        [name, *(f"{s.graders[name]:,}/{s.examples:,}" if name in s.graders else "-" for s in tuning.scores.values())]
        for name in tuning.scores["test"].graders
    ]
    yield Table([["grader", *tuning.scores], *graders], right=set(tuning.scores))


def _look_row(number: int, look: Look, tuning: Tuning) -> list[str]:
    scores = {each.name: percent(each.validation.score) for each in tuning.candidates if each.validation}
    scored = ", ".join(f"{name} {scores[name]}" for name in look.scored) or "nothing new"
    duel = look.duel
    duel_cells = [str(duel.only_challenger), str(duel.only_champion), f"{duel.p_value:.3g}"] if duel else [""] * 3
    return [str(number), str(look.round), look.trigger, scored, *duel_cells, look.champion + " (new)" * look.gain]


def _rounds_table(tuning: Tuning) -> Table:
    rows = [["round", "candidates", "best on dev", "0 to 100%", "strategy"]]
    for each in tuning.rounds:
        written = sum(candidate.round == each.number for candidate in tuning.candidates)
        bar = ("█" * round(_BAR_WIDTH * (each.best_dev or 0))).ljust(_BAR_WIDTH, "·")
        rows.append([str(each.number), str(written), percent(each.best_dev), bar, "fell back" * each.fallback])
    return Table(rows, right={"round", "candidates", "best on dev"})


def page_of(tuning: Tuning) -> bytes:
    """The report's blocks as one HTML file, followed by a chart of the rounds and each candidate's text."""
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    template = environment.from_string(resources.files(__package__).joinpath("page.html").read_text("utf-8"))
    blocks = [(type(block).__name__, block) for block in report_blocks(tuning)]
    return printable(template.render(tuning=tuning, blocks=blocks)).encode()
