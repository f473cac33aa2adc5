"""Runs pytest for CTest: run_file.py GROUP SKIP_LOG PYTEST_ARGUMENT ... [--shard=I/N]

A group passes only if all of its cases ran. Else it exits 77, which CTest shows as skipped, and a line in SKIP_LOG
says how many did run and why the rest did not. A shard has the I-th of every N cases, from 1.
"""

import sys


def skip(reason):
    with open(sys.argv[2], "a") as log:
        print(f"{sys.argv[1]}: {reason}", file=log)
    sys.exit(77)


try:
    import numpy  # noqa: F401
    import pytest
except ImportError as missing:
    skip(f"{missing} in {sys.executable}; tests/run installs it")


class Shards:
    def pytest_addoption(self, parser):
        parser.addoption("--shard", default="1/1")

    @pytest.hookimpl(trylast=True)  # after -m has chosen
    def pytest_collection_modifyitems(self, config, items):
        index, count = map(int, config.getoption("shard").split("/"))
        items[:] = items[index - 1 :: count]


class Outcomes:
    def pytest_terminal_summary(self, terminalreporter):
        self.passed = len(terminalreporter.stats.get("passed", []))
        self.skips = [
            report.longrepr[2].removeprefix("Skipped: ") for report in terminalreporter.stats.get("skipped", [])
        ]


outcomes = Outcomes()
status = pytest.main(sys.argv[3:], plugins=[Shards(), outcomes])
if status not in (pytest.ExitCode.OK, pytest.ExitCode.NO_TESTS_COLLECTED):
    sys.exit(status)
if outcomes.skips or not outcomes.passed:
    reasons = "; ".join(sorted(set(outcomes.skips))) or "it has no cases"
    skip(f"{outcomes.passed} passed, {len(outcomes.skips)} skipped ({reasons})")
