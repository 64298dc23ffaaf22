"""The gate's decision as JUnit XML: one test case a cell."""

from xml.etree import ElementTree as Xml

from owed_runner.results.document import one_line
from owed_runner.results.gate.result import Gate, GateCell
from owed_runner.results.gate.wording import findings


def junit_xml(gate: Gate) -> bytes:
    cases = [_case(cell, gate.rules.require_baselines) for cell in gate.cells]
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


def _case(cell: GateCell, baseline_required: bool) -> Xml.Element:
    case = Xml.Element("testcase", classname=one_line(cell.model), name=one_line(cell.benchmark))
    text, message = "\n".join(map(one_line, findings(cell))), one_line("; ".join(cell.reasons))
    if cell.status == "blocked":
        Xml.SubElement(case, "failure", message=message, type=cell.severity).text = text
    elif cell.status == "incomplete":
        Xml.SubElement(case, "error", message=message, type="incomplete").text = text
    elif cell.status == "skipped":
        Xml.SubElement(case, "failure" if baseline_required else "skipped", message="no baseline")
    elif text:
        Xml.SubElement(case, "system-out").text = text
    return case
