"""Results as JUnit XML and as one self-contained HTML page."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from xml.etree import ElementTree

from jinja2 import Environment, StrictUndefined

from beltgrade_hil.rig.outcome import Check, Result

TEMPLATE = Path(__file__).with_name("report.html")
NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f]")  # a log may hold terminal escapes


def describe(check: Check) -> str:
    return f"{check.name}: {check.measured} (target: {check.target})"


def junit(results: Sequence[Result], hardware: str) -> bytes:
    counts = Counter(result.status for result in results)
    suites = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(
        suites,
        "testsuite",
        name=f"beltgrade hil ({hardware})",
        tests=str(len(results)),
        failures=str(counts["failed"]),
        errors="0",
        skipped=str(counts["skipped"]),
        time=f"{sum(result.duration_s for result in results):.3f}",
    )
    for trial, outcome, duration_s in results:
        case = ElementTree.SubElement(
            suite, "testcase", classname="hil", name=trial.name, time=f"{duration_s:.3f}"
        )
        if outcome.skipped:
            ElementTree.SubElement(case, "skipped", message=outcome.skipped)
        elif outcome.failures:
            message = NOT_XML.sub("", "; ".join(map(describe, outcome.failures)))
            ElementTree.SubElement(case, "failure", message=message)
        figures = "\n".join(map(describe, outcome.checks))
        ElementTree.SubElement(case, "system-out").text = NOT_XML.sub("", figures)
        ElementTree.SubElement(case, "system-err").text = NOT_XML.sub("", outcome.log)
    ElementTree.indent(suites)
    return bytes(ElementTree.tostring(suites, encoding="utf-8", xml_declaration=True))


def html(results: Sequence[Result], hardware: str) -> bytes:
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    template = environment.from_string(TEMPLATE.read_text(encoding="utf-8"))
    counts = Counter(result.status for result in results)
    return template.render(results=results, hardware=hardware, counts=counts).encode()
