"""The runs that releases stored resume as they began. tests/fixtures/store_runs.py makes them."""

import shutil

import pytest

from files import distance, read_metrics, read_safetensors
from launcher import ROOT
from workload import checkpoint_step

RUNS = sorted(recipe.parent for recipe in ROOT.glob("tests/fixtures/runs-*/*/recipe.ini"))

# Some twenty fp32 steps through smooth layers, summed in another machine's order.
ROUNDING = 1e-5


@pytest.mark.usefixtures("brisk_mpirun")
@pytest.mark.parametrize("kept", RUNS, ids=lambda path: f"{path.parent.name}-{path.name}")
def test_a_released_run_reaches_the_releases_weights(dtrain, tmp_path, device, kept):
    run = shutil.copytree(kept / "stopped", tmp_path / "run")
    step, stopped = checkpoint_step(run), read_safetensors(run / "checkpoint.safetensors")
    ranks = {"ranks": 2, "comm": "mpi"} if kept.name == "block" else {}
    log = dtrain(kept / "recipe.ini", out=run, device=device, threads=1, **ranks).stderr
    assert f"from step {step} " in log and (", streamed," in log) == (kept.name == "streamed")

    reached = read_safetensors(kept / "resumed/model.safetensors")
    assert distance(run / "model.safetensors", reached) < ROUNDING
    assert distance({name: stopped[name] for name in reached}, reached) > 100 * ROUNDING
    for ours, theirs in zip(read_metrics(run), read_metrics(kept / "resumed"), strict=True):
        for field in "step", "lr", "train_loss", "valid_loss":
            assert ours[field] == pytest.approx(theirs[field], rel=10 * ROUNDING)
