"""What CTest is told of a group of end-to-end tests."""

import sys

import pytest

from launcher import ROOT

PASSES, FAILS = "def test_a(): pass\n", "def test_b(): assert False\n"
SKIPS = "def test_c(): __import__('pytest').skip('no card')\n"


@pytest.mark.parametrize(
    ("cases", "code", "logged"),
    [(PASSES, 0, ""), (PASSES + SKIPS, 77, "group: 1 passed, 1 skipped (no card)\n"), (FAILS + SKIPS, 1, "")],
    ids=["whole", "partly-skipped", "failed"],
)
def test_only_a_group_that_ran_whole_passes(dtrain, tmp_path, cases, code, logged):
    (tmp_path / "test_group.py").write_text(cases)
    (tmp_path / "skips").touch()
    result = dtrain.spawn([sys.executable, ROOT / "tests/e2e/run_file.py", "group", "skips", "test_group.py"]).finish()
    assert (result.returncode, (tmp_path / "skips").read_text()) == (code, logged)


def test_shards_share_out_the_chosen_cases(dtrain, tmp_path):
    cases = (
        "import pytest\n@pytest.mark.parametrize('i', range(14))\ndef test_case(i): print(i, file=open('ran', 'a'))\n"
    )
    (tmp_path / "test_group.py").write_text(cases)
    command = [sys.executable, ROOT / "tests/e2e/run_file.py", "group", "skips", "test_group.py", "-k", "not 1"]
    for shard in 1, 2, 3:
        assert dtrain.spawn([*command, f"--shard={shard}/3"]).finish().returncode == 0
    assert (tmp_path / "ran").read_text().split() == list("047258369")
