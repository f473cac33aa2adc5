"""A small smooth problem for the tests that compare runs on different ranks."""

from pathlib import Path

import numpy as np

from cluster import wait_until
from files import read_metadata, read_metrics, write_npy

FOREVER = 1_000_000  # epochs

# With 4 * 23 + 2 rows, an epoch is 5 steps: no rank count above 1 divides the bunch, and the last has 2 rows.
ROWS, BUNCH = 94, 23


def small_problem(folder, rows=ROWS, **keys):
    """Writes the data, and returns the keys of 20 steps on it."""
    random = np.random.default_rng(1)
    x = random.standard_normal((rows, 19), np.float32)
    y = np.tanh(x @ random.standard_normal((19, 5), np.float32))
    return {
        "train_x": write_npy(folder / "x.npy", x),
        "train_y": write_npy(folder / "y.npy", y),
        "net": "dropout:0.1 dense:37 tanh dropout:0.2 dense:29 tanh dense:5",
        "bunch": BUNCH,
        "epochs": 4,
        "lr": 0.05,
        "momentum": 0.9,
        "precision": "fp32",
        **keys,
    }


def process_of_rank(job, rank):
    def is_rank(pid):
        return f"OMPI_COMM_WORLD_RANK={rank}".encode() in Path(f"/proc/{pid}/environ").read_bytes().split(b"\0")

    (pid,) = filter(is_rank, job.members())
    return pid


def wait_for_checkpoint(run):
    wait_until((Path(run) / "checkpoint.safetensors").exists, 60, f"a checkpoint in {run}")


def an_epoch_ahead(run):
    """A value of `epochs` that leaves a stopped run some work."""
    return len(read_metrics(run)) + 3


def checkpoint_step(run):
    """0 before the first checkpoint."""
    path = Path(run) / "checkpoint.safetensors"
    return int(read_metadata(path)["state.step"]) if path.exists() else 0


def folder_content(run):
    return {path.name: path.read_bytes() for path in Path(run).iterdir()}


def results_of(run):
    """What a run leaves that does not depend on clocks."""
    models = [path.read_bytes() for name in ("model", "best") if (path := Path(run) / f"{name}.safetensors").exists()]
    epochs = [{**line, "seconds": None, "samples_per_s": None} for line in read_metrics(run)]
    return models, epochs, read_metrics(run, "step")
