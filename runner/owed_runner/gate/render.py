"""Words the gate's result as report blocks or as JUnit XML, and words an update of the baselines."""

from collections.abc import Iterator
from xml.etree import ElementTree as Xml

from owed_loaders.errors import count, listing
from owed_runner.display.document import Block, BulletList, Heading, Table, one_line, p_text
from owed_runner.gate.baselines import BaselineUpdate
from owed_runner.gate.result import Gate, GateCell, GateCheck, GateSuite
from owed_runner.results.render import measure_text

_HEADINGS = ["model", "benchmark", "kind", "baseline", "now", "change", "p", "result", "measure"]
_MOST_NAMED = 50


def gate_blocks(gate: Gate) -> Iterator[Block]:
    """The gate's report: a table of the cells, the findings on each, and the verdict."""
    yield Heading(f"Gate: {_outcome(gate)}")
    rows = [*(row for cell in gate.cells for row in _rows(cell)), *map(_suite_row, gate.suites)]
    yield Table([_HEADINGS, *rows], right=_HEADINGS[3:7])
    yield from (BulletList(each.name, found) for each in _decisions(gate) if (found := list(_findings(each))))
    yield f"{gate.tally}\n{_closing_line(gate)}"


def _closing_line(gate: Gate) -> str:
    if gate.blocking:
        return f"The gate failed. Overall severity: {gate.severity}."
    if gate.exit_code == 1:
        return f"The gate failed: no baseline for {count(gate.skipped, 'cell')}, and --require-baselines is set."
    if gate.incomplete:
        return f"The gate can't pass: too much is still owed in {count(gate.incomplete, 'cell')}. Run the sweep again."
    return f"The gate passed. Overall severity: {gate.severity}." if gate.checked else "The gate checked nothing."


def _decisions(gate: Gate) -> list[GateCell | GateSuite]:
    return [*gate.cells, *gate.suites]


def _findings(cell: GateCell | GateSuite) -> Iterator[str]:
    yield from cell.reasons
    if isinstance(cell, GateSuite):
        yield from cell.notes
        return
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
            "" if cell.previous is None else cell.scale.text(cell.previous),
            cell.scale.text(cell.score),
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
    result = _result_text(cell, "skipped (no baseline)")
    names, measure = [cell.model, cell.benchmark, cell.kind or "-"], measure_text(cell.score_name, cell.scale)
    whole = cell.scale.text(cell.score)
    own = next((_figures(check) for check in cell.checks if check.grader is None), None)
    if own is None or (cell.tasks and whole != own[1]):
        yield [*names, "-", whole, "-", "-", result, measure]
        if own:
            yield ["", f"  {count(cell.tasks, 'shared task')}", "", *own, "", ""]
    else:
        yield [*names, *own, result, measure]
    graders = [check for check in cell.checks if check.grader is not None]
    for check in graders:
        if _figures(check) != own or (len(graders) > 1 and check.grader != cell.score_name):
            verdict = "blocks" if check.blocking else ""
            yield ["", f"  {check.grader}", "", *_figures(check), verdict, measure_text(None, check.scale)]


def _suite_row(suite: GateSuite) -> list[str]:
    figures = _figures(suite.checks[0]) if suite.checks else ["-", suite.scale.text(suite.score), "-", "-"]
    result = _result_text(suite, "skipped") + ", incomplete" * (not suite.complete and suite.status != "incomplete")
    return [suite.model, suite.suite, "suite", *figures, result, measure_text(None, suite.scale)]


def _result_text(cell: GateCell | GateSuite, skipped: str) -> str:
    if cell.status != "passed":
        return {"blocked": f"BLOCKED ({cell.severity})", "skipped": skipped}.get(cell.status, cell.status)
    flagged = any(check.within_noise_band for check in cell.checks)
    return "passed" + ", flagged" * flagged + ", underpowered" * any(check.underpowered for check in cell.checks)


def _figures(check: GateCheck) -> list[str]:
    scale = check.scale
    return [
        *map(scale.text, (check.baseline, check.score)),
        scale.change_text(check.difference),
        p_text(check.log10_p_value),
    ]


def junit_xml(gate: Gate) -> bytes:
    """The result as a JUnit test suite, with a test case for each cell and for each of the sweep's suites."""
    cases = [_junit_case(cell, gate.rules.require_baselines) for cell in _decisions(gate)]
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


def _junit_case(cell: GateCell | GateSuite, baseline_required: bool) -> Xml.Element:
    name = cell.benchmark if isinstance(cell, GateCell) else cell.suite
    case = Xml.Element("testcase", classname=one_line(cell.model), name=one_line(name))
    text, message = "\n".join(map(one_line, _findings(cell))), one_line("; ".join(cell.reasons))
    if cell.status == "blocked":
        Xml.SubElement(case, "failure", message=message, type=cell.severity).text = text
    elif cell.status == "incomplete":
        Xml.SubElement(case, "error", message=message, type="incomplete").text = text
    elif cell.status == "skipped" and isinstance(cell, GateSuite):
        Xml.SubElement(case, "skipped", message=one_line("; ".join(cell.notes)))
    elif cell.status == "skipped":
        Xml.SubElement(case, "failure" if baseline_required else "skipped", message="no baseline")
    elif text:
        Xml.SubElement(case, "system-out").text = text
    return case
