"""Words the gate's result as report blocks or as JUnit XML, and words an update of the baselines."""

from collections.abc import Iterator
from xml.etree import ElementTree as Xml

from owed_loaders.errors import count, listing
from owed_runner.gate.baselines import BaselineUpdate
from owed_runner.gate.result import Gate, GateCell
from owed_runner.results.document import Block, BulletList, Heading, Table, one_line, p_text, percent, points

_HEADINGS = ["model", "benchmark", "kind", "baseline", "now", "change", "p", "result"]
_MOST_NAMED = 50


def gate_blocks(gate: Gate) -> Iterator[Block]:
    """The gate's report: a table of the cells, the findings on each, and the verdict."""
    yield Heading(f"Gate: {_outcome(gate)}")
    yield Table([_HEADINGS, *(row for cell in gate.cells for row in _rows(cell))], right=_HEADINGS[3:7])
    yield from (BulletList(cell.name, found) for cell in gate.cells if (found := list(_findings(cell))))
    yield f"{gate.tally}\n{_closing_line(gate)}"


def _closing_line(gate: Gate) -> str:
    if gate.blocking:
        return f"The gate failed. Overall severity: {gate.severity}."
    if gate.exit_code == 1:
        return f"The gate failed: no baseline for {count(gate.skipped, 'cell')}, and --require-baselines is set."
    if gate.incomplete:
        return f"The gate can't pass: too much is still owed in {count(gate.incomplete, 'cell')}. Run the sweep again."
    return f"The gate passed. Overall severity: {gate.severity}." if gate.checked else "The gate checked nothing."


def _findings(cell: GateCell) -> Iterator[str]:
    yield from cell.reasons
    if cell.regressed and (cell.status == "blocked" or any(check.severity != "none" for check in cell.checks)):
        yield f"{count(len(cell.regressed), 'task')} regressed: {listing(cell.regressed, _MOST_NAMED)}"
    yield from cell.notes
    if cell.infra_error_rate or cell.grader_error_rate:
        rates = f"infra errors {cell.infra_error_rate:.1%}, grader errors {cell.grader_error_rate:.1%}"
        yield f"left out of the samples: {rates}"
    if cell.recipe_differences:
        yield f"since the baseline: {'; '.join(cell.recipe_differences)}"
    if cell.infrastructure_differences:
        yield f"the infrastructure differs from the baseline's: {'; '.join(cell.infrastructure_differences)}"


def update_blocks(update: BaselineUpdate) -> Iterator[Block]:
    """The report of `owed baseline save` and `owed baseline promote`."""
    headings = ["model", "benchmark", "kind", "tasks", "before", "this run", "baseline"]
    rows = [
        [
            *(cell.model, cell.benchmark, cell.kind, f"{cell.tasks:,}"),
            "" if cell.previous is None else percent(cell.previous),
            percent(cell.score),
            f"{cell.action}: {cell.reason}" if cell.reason else cell.action,
        ]
        for cell in update.cells
    ]
    yield Table([headings, *rows], right=headings[3:6])
    actions = [cell.action for cell in update.cells]
    added, replaced = actions.count("added"), actions.count("replaced")
    done = f"{added} added, {replaced} replaced and archived" if added or replaced else "nothing changed"
    yield f"{update.baselines}: {done}."


def _outcome(gate: Gate) -> str:
    return {0: "passed", 1: "failed"}.get(gate.exit_code, "work is still owed")


def _rows(cell: GateCell) -> Iterator[list[str]]:
    """A cell's rows in the table.

    If the score on the tasks that it shares with its baseline differs from its whole score, a second row shows that.
    Each grader gets a row too, unless it is the only one and repeats the score.
    """
    result = {"blocked": f"BLOCKED ({cell.severity})", "skipped": "skipped (no baseline)"}.get(cell.status, cell.status)
    if cell.status == "passed":
        result += ", flagged" * any(check.within_noise_band for check in cell.checks)
        result += ", underpowered" * cell.underpowered
    if not cell.checks:
        yield [cell.model, cell.benchmark, cell.kind or "-", "-", percent(cell.score), "-", "-", result]
    shown = [
        (percent(c.baseline), percent(c.score), points(c.difference), p_text(c.log10_p_value)) for c in cell.checks
    ]
    for check, figures in zip(cell.checks, shown, strict=True):
        if check.grader is None and cell.tasks and percent(cell.score) != figures[1]:
            yield [cell.model, cell.benchmark, cell.kind or "-", "-", percent(cell.score), "-", "-", result]
            yield ["", f"  {count(cell.tasks, 'shared task')}", "", *figures, ""]
        elif check.grader is None:
            yield [cell.model, cell.benchmark, cell.kind or "-", *figures, result]
        elif len(shown) > 2 or figures != shown[0]:
            yield ["", f"  {check.grader}", "", *figures, "blocks" if check.blocking else ""]


def junit_xml(gate: Gate) -> bytes:
    """The result as a JUnit test suite, with a test case for each cell."""
    cases = [_junit_case(cell, gate.rules.require_baselines) for cell in gate.cells]
    tags = {"failures": "failure", "errors": "error", "skipped": "skipped"}
    counts = {name: str(sum(case.find(tag) is not None for case in cases)) for name, tag in tags.items()}
    counts |= {"name": "owed gate", "tests": str(len(cases))}
    root = Xml.Element("testsuites", counts)
    suite = Xml.SubElement(root, "testsuite", counts)
    suite.extend(cases)
    Xml.SubElement(suite, "system-out").text = gate.tally
    Xml.indent(root)
    data: bytes = Xml.tostring(root, "utf-8", xml_declaration=True)
    return data + b"\n"


def _junit_case(cell: GateCell, baseline_required: bool) -> Xml.Element:
    case = Xml.Element("testcase", classname=one_line(cell.model), name=one_line(cell.benchmark))
    text, message = "\n".join(map(one_line, _findings(cell))), one_line("; ".join(cell.reasons))
    if cell.status == "blocked":
        Xml.SubElement(case, "failure", message=message, type=cell.severity).text = text
    elif cell.status == "incomplete":
        Xml.SubElement(case, "error", message=message, type="incomplete").text = text
    elif cell.status == "skipped":
        Xml.SubElement(case, "failure" if baseline_required else "skipped", message="no baseline")
    elif text:
        Xml.SubElement(case, "system-out").text = text
    return case
