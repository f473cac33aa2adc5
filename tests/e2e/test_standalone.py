"""A program that only loads a model and predicts: it agrees with dtrain, and links nothing of training."""

import re
import subprocess

import numpy as np
import pytest

from files import write_npy
from launcher import PROGRAM, TIMEOUT, environment

STANDALONE = PROGRAM.parent / "predict_rows"


def output_of(*command, given=None):
    done = subprocess.run(command, input=given, capture_output=True, timeout=TIMEOUT, env=environment(), check=True)
    return done.stdout


@pytest.mark.parametrize(
    ("frame", "keys"),
    [
        ((5,), {"net": "dense:8 gelu dense:3", "context": 3, "normalize": "both", "loss": "huber"}),
        ((2, 6, 6), {"net": "conv:4,k=3 relu dense:3", "layout": "chw", "input_scale": 0.5}),
    ],
)
def test_it_predicts_as_dtrain_does(dtrain, frame, keys):
    random = np.random.default_rng(1)
    inputs = random.normal(1, 2, (50, *frame)).astype(np.float32)
    write_npy(dtrain.folder / "x.npy", inputs)
    write_npy(dtrain.folder / "y.npy", random.normal(3, 2, (50, 3)).astype(np.float32))
    dtrain("train", train_x="x.npy", train_y="y.npy", epochs=1, out="run", device="cpu", **keys)
    model = dtrain.folder / "run/model.safetensors"
    dtrain("predict", model, "x.npy", "wanted.npy", device="cpu", threads=1)
    found = np.frombuffer(output_of(STANDALONE, model, given=inputs.tobytes()), np.float32)
    np.testing.assert_array_equal(found.reshape(50, 3), np.load(dtrain.folder / "wanted.npy"))


@pytest.mark.parametrize(
    ("tool", "patterns"),
    [
        ("ldd", ["libmpi", "libsndfile", "libmpg123", "libsoxr", "libpng", "libjpeg", "libzip"]),
        ("nm", [" MPI_", " comm_", " config_", " trainer_", " dataset_", " sound_", " format_detect"]),
    ],
)
def test_it_links_none_of_what_only_dtrain_needs(tool, patterns):
    def found_in(program):
        listing = output_of(tool, program).decode()
        return [pattern for pattern in patterns if re.search(pattern, listing)]

    assert found_in(PROGRAM) == patterns
    assert found_in(STANDALONE) == []
