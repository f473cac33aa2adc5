"""Following a message word for word leads to success."""

import os
import re

import numpy as np
import pytest

from files import distance, read_metrics, write_npy
from workload import checkpoint_step, results_of, small_problem

CPU = {"device": "cpu", "threads": 1, "out": "run"}


def test_a_stop_under_overwrite_says_how_to_resume(dtrain, tmp_path):
    keys = small_problem(tmp_path, **CPU)
    (message,) = dtrain(overwrite=True, time_limit="0.001s", expect=75, **keys).messages
    added = re.search(r"same command with (.*) to go on", message)[1].split()
    step = checkpoint_step(tmp_path / "run")
    assert f"from step {step} " in dtrain("overwrite=true", *added, **keys).stderr


@pytest.mark.parametrize(
    ("every", "rates", "cure"),
    [
        (None, "1e6", "Or start"),
        (1, "1e6", "and start afresh"),
        (5, "0.01,1e12", "go on"),
        (10, "0.01,0.01,0.01,300", "remove"),
    ],
)
def test_the_advice_after_divergence_works(dtrain, tmp_path, every, rates, cure):
    keys = small_problem(tmp_path, net="dense:5", momentum=0, epochs=8, checkpoint_every=every, **CPU)
    (message,) = dtrain(expect=1, **keys | {"lr": rates}).messages
    assert "Lower lr" in message and cure in message
    if cure == "remove":
        os.remove(tmp_path / re.search(r"remove (\S+)\. ", message)[1])
    log = dtrain(overwrite=cure == "and start afresh", **keys | {"lr": 0.01}).stderr
    assert ("resuming" in log) == (cure in ("go on", "remove"))
    assert read_metrics(tmp_path / "run")[-1]["train_loss"] < 2


@pytest.mark.parametrize("first", [None, "8K"])
def test_a_run_resumes_with_a_lower_cache(dtrain, tmp_path, device, first):
    keys = small_problem(tmp_path, bunch=5, shuffle=False, valid_split=0.1, **CPU | {"device": device})
    dtrain(cache=first, time_limit="0.001s", expect=75, **keys)
    x = np.load(keys["train_x"])
    write_npy(keys["train_x"], x + 1)
    assert "training data" in dtrain.refuses(cache="4K", **keys)
    write_npy(keys["train_x"], x)
    assert ", streamed," in dtrain(cache="4K", time_limit="0.001s", expect=75, **keys).stderr
    dtrain(cache="4K", **keys)
    dtrain(**keys | {"out": "unbroken"})
    assert distance(tmp_path / "run/model.safetensors", tmp_path / "unbroken/model.safetensors") < 1e-6


def test_the_row_order_changes_only_where_it_must(dtrain, tmp_path):
    keys = small_problem(tmp_path, bunch=5, cache="8K", **CPU)
    dtrain(**keys | {"out": "unbroken"})
    dtrain(time_limit="0.001s", expect=75, **keys)
    assert "warning" not in dtrain(**keys | {"cache": "1G"}).stderr
    assert results_of(tmp_path / "run") == results_of(tmp_path / "unbroken")
    assert "new order" in dtrain(**keys | {"cache": "4K", "epochs": 5}).stderr


@pytest.mark.parametrize(
    ("mistake", "advice", "cure"),
    [
        ({"net": None}, 'net="dense:', {"net": "dense:100 relu dense:10"}),
        ({"context": 2}, "odd", {"context": 3}),
        ({"normalize": "both"}, "Use normalize=inputs", {"normalize": "inputs"}),
        ({"schedule": "newbob"}, "valid_split=0.1", {"valid_split": 0.1}),
        ({"loss": "bce"}, "use loss=xent", {"loss": "xent"}),
        ({"loss": "xent", "net": "dense:5 sigmoid"}, "use loss=bce", {"loss": "bce"}),
        ({"labels": "values"}, "Set labels=classes", {"labels": "classes"}),
        ({"valid_x": "x.npy"}, "Give both valid_x and valid_y", {"valid_y": "labels.npy"}),
    ],
)
def test_the_cure_that_a_refusal_names_works(dtrain, tmp_path, mistake, advice, cure):
    keys = small_problem(tmp_path, epochs=1, **CPU)
    keys |= {"train_y": write_npy(tmp_path / "labels.npy", np.load(keys["train_y"]).argmax(1))} | mistake
    assert advice in dtrain.refuses(**keys)
    dtrain(**keys | cure)
