"""A small smooth problem for the tests that compare runs on different ranks."""

from pathlib import Path

import numpy as np

from cluster import wait_until
from files import read_metrics, write_npy

FOREVER = 1_000_000  # epochs

# With 4 * 23 + 2 rows, an epoch is 5 steps: no rank count above 1 divides the bunch, and the last has 2 rows.
ROWS, BUNCH = 94, 23


def small_problem(folder, **keys):
    """Writes the data, and returns the keys of 20 steps on it."""
    random = np.random.default_rng(1)
    x = random.standard_normal((ROWS, 19), np.float32)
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


def wait_for_checkpoint(run):
    wait_until((Path(run) / "checkpoint.safetensors").exists, 60, f"a checkpoint in {run}")


def an_epoch_ahead(run):
    """A value of `epochs` that leaves a stopped run some work."""
    return len(read_metrics(run)) + 3
