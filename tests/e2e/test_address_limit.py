"""Under ulimit -v a command does its work, or says at once that memory is short."""

import numpy as np
import pytest

from files import write_npy
from launcher import ROOT
from workload import small_problem

pytestmark = pytest.mark.footprint

SPEECH = ROOT / "tests/fixtures/runs-dd54687/data"


@pytest.mark.parametrize("limit", ["--as", "--data"])
@pytest.mark.parametrize("command", ["train", "predict"])
def test_a_command_works_or_names_the_limit(dtrain, tmp_path, command, limit):
    keys = small_problem(tmp_path, net="dense:256 tanh dense:256 tanh dense:5", epochs=1, device="cpu", threads=4)
    dtrain(out="run", **keys)
    many = write_npy(tmp_path / "many.npy", np.ones((2000, 19), np.float32))
    arguments, keys = {
        "train": ([], keys | {"overwrite": True}),
        "predict": (["run/model.safetensors", many, "p.npy"], {"device": "cpu", "threads": 4, "overwrite": True}),
    }[command]

    def run(megabytes):
        wrapper = ["prlimit", f"{limit}={megabytes << 20}"]
        return dtrain(command, *arguments, wrapper=wrapper, expect=None, timeout=30, **keys)

    short = run(120)
    assert short.returncode and "out of memory" in short.stderr and "Raise `ulimit -" in short.stderr
    assert run(320).returncode == 0


@pytest.mark.parametrize("limit", ["--as", "--data"])
def test_score_needs_no_room_for_blas(dtrain, limit):
    score = ["score", SPEECH / "clean", SPEECH / "noisy"]
    assert dtrain(*score, wrapper=["prlimit", f"{limit}={120 << 20}"], timeout=30).json() == dtrain(*score).json()
