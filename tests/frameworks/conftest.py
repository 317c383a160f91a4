"""Prints the matrix as docs/frameworks.md shows it."""

import pytest

pytest.register_assert_rewrite("frameworks.matrix")

from frameworks.matrix import FRAMEWORKS, STARTS  # noqa: E402


def pytest_terminal_summary(terminalreporter):
    cells = {
        tuple(cell): word
        for outcome, word in [("passed", "passes"), ("failed", "FAILS")]
        for report in terminalreporter.stats.get(outcome, [])
        if (cell := dict(report.user_properties).get("cell"))
    }
    if not cells:
        return
    rows = [["Framework", "Version", *STARTS], ["---"] * (2 + len(STARTS))]
    for name, framework in FRAMEWORKS.items():
        version = framework.version() if any((name, start) in cells for start in STARTS) else ""
        rows.append([name, version, *(cells.get((name, start), "not run") for start in STARTS)])
    for row in rows:
        terminalreporter.write_line(f"| {' | '.join(row)} |")
