"""Runs pytest for CTest. Exits 77, which CTest shows as skipped, where no test ran."""

import sys

try:
    import numpy  # noqa: F401
    import pytest
except ImportError as missing:
    print(f"skipped: {missing} in {sys.executable}; tests/run installs it")
    sys.exit(77)


class Count:
    passed = 0

    def pytest_runtest_logreport(self, report):
        self.passed += report.when == "call" and report.passed


if __name__ == "__main__":
    count = Count()
    status = pytest.main(sys.argv[1:], plugins=[count])
    nothing_failed = status in (pytest.ExitCode.OK, pytest.ExitCode.NO_TESTS_COLLECTED)
    sys.exit(77 if nothing_failed and count.passed == 0 else status)
