"""Results as JUnit XML and as one self-contained HTML page."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from xml.etree import ElementTree

from jinja2 import Environment, StrictUndefined

from beltgrade_hil.rig.results import Case, CaseResult, Check

TEMPLATE = Path(__file__).with_name("report.html")
NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f]")  # a log may hold terminal escapes


def describe(check: Check) -> str:
    return f"{check.name}: {check.measured} (target: {check.target})"


def junit(results: Sequence[tuple[Case, CaseResult]], hardware: str) -> bytes:
    counts = Counter(result.status for _, result in results)
    suites = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(
        suites,
        "testsuite",
        name=f"beltgrade hil ({hardware})",
        tests=str(len(results)),
        failures=str(counts["failed"]),
        errors="0",
        skipped=str(counts["skipped"]),
        time=f"{sum(result.duration_s for _, result in results):.3f}",
    )
    for case, result in results:
        element = ElementTree.SubElement(
            suite, "testcase", classname="hil", name=case.name, time=f"{result.duration_s:.3f}"
        )
        if result.skipped:
            ElementTree.SubElement(element, "skipped", message=result.skipped)
        elif result.failures:
            message = NOT_XML.sub("", "; ".join(map(describe, result.failures)))
            ElementTree.SubElement(element, "failure", message=message)
        figures = "\n".join(map(describe, result.checks))
        ElementTree.SubElement(element, "system-out").text = NOT_XML.sub("", figures)
        ElementTree.SubElement(element, "system-err").text = NOT_XML.sub("", result.log)
    ElementTree.indent(suites)
    return bytes(ElementTree.tostring(suites, encoding="utf-8", xml_declaration=True))


def html(results: Sequence[tuple[Case, CaseResult]], hardware: str) -> bytes:
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    template = environment.from_string(TEMPLATE.read_text(encoding="utf-8"))
    counts = Counter(result.status for _, result in results)
    return template.render(results=results, hardware=hardware, counts=counts).encode()
