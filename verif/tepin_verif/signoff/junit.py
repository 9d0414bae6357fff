"""A regression as JUnit XML: a suite for each run, and a case for each of its tests."""

import re
from collections.abc import Sequence
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from .runs import RunResult

_NOT_XML = re.compile("[^\t\n\r\x20-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")


def junit(results: Sequence[RunResult]) -> bytes:
    root = Element("testsuites", name="tepin regress")
    root.extend([_suite(result) for result in results])
    for parent in (root, *root):
        for attribute, tag in (("tests", "testcase"), ("failures", "failure"), ("errors", "error")):
            parent.set(attribute, str(len(parent.findall(f".//{tag}"))))
    indent(root)
    return tostring(root, encoding="utf-8", xml_declaration=True)


def _suite(result: RunResult) -> Element:
    run = result.run
    suite = Element("testsuite", name=run.name, time=f"{sum(test.seconds for test in result.tests):.3f}")
    owner = f"{run.bench}.{run.chip.name}.seed{run.seed}"

    def explain(case: Element, tag: str, message: str, repeat: str) -> None:
        problem = SubElement(case, tag, message=_NOT_XML.sub("?", message))
        problem.text = _NOT_XML.sub("?", f"To repeat it: {repeat}\nIts log: {result.log}")

    if result.error:
        explain(
            SubElement(suite, "testcase", classname=owner, name="run"), "error", result.error, run.repeat()
        )
    for test in result.tests:
        case = SubElement(suite, "testcase", classname=owner, name=test.name, time=f"{test.seconds:.3f}")
        if not test.passed:
            explain(case, "failure", test.message, run.repeat(test.name))
    return suite
