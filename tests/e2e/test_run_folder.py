"""What the run folder holds, and what a later command may do to it."""

import fcntl
import json
import shutil
import signal

import numpy as np
import pytest

from files import read_metrics, write_npy
from launcher import command_line
from workload import FOREVER, folder_content, results_of, small_problem, wait_for_checkpoint


@pytest.fixture
def keys(tmp_path):
    problem = small_problem(tmp_path, device="cpu", threads=1, out="run")
    valid = {f"valid_{side}": shutil.copy(problem[f"train_{side}"], tmp_path / f"valid_{side}.npy") for side in "xy"}
    return problem | valid


def test_a_finished_run_says_so_and_is_left_alone(dtrain, tmp_path, keys):
    dtrain(**keys)
    before = folder_content(tmp_path / "run")
    models = {f"{name}.safetensors" for name in ("model", "best", "checkpoint")}
    assert set(before) == models | {"recipe.ini", "metrics.jsonl", "report.html", "run.json", ".lock"}
    for epochs in 4, 2:
        log = dtrain(**keys | {"epochs": epochs}).stderr
        assert "already finished" in log and "warning" not in log
    for key in "lr", "clip":
        assert f"was trained with another {key}," in dtrain(**keys | {key: 0.5}).stderr
    assert folder_content(tmp_path / "run") == before


def test_recipe_ini_repeats_the_run_from_anywhere(dtrain, tmp_path, keys):
    dtrain(**keys | {"train_x": "x.npy", "normalize": "both", "seed": 5, "schedule": "cosine"})
    (tmp_path / "elsewhere").mkdir()
    dtrain(tmp_path / "run/recipe.ini", device="cpu", threads=1, cwd=tmp_path / "elsewhere")
    assert results_of(tmp_path / "elsewhere/runs/recipe") == results_of(tmp_path / "run")


def test_a_recipe_that_lies_where_recipe_ini_goes_is_kept(dtrain, tmp_path, keys):
    (tmp_path / "run").mkdir()
    (tmp_path / "run/recipe.ini").write_text("# notes\nseed = 3\n")
    for epochs in 2, 4:
        dtrain("run/recipe.ini", **keys | {"epochs": epochs})
    assert (tmp_path / "run/recipe.original.ini").read_text() == "# notes\nseed = 3\n"


def test_best_is_the_epoch_of_the_lowest_validation_loss(dtrain, tmp_path, keys, device):
    keys |= {"lr": "0.05,0.05,0.05,2", "momentum": 0, "device": device}
    dtrain(**keys)
    losses = [line["valid_loss"] for line in read_metrics(tmp_path / "run")]
    assert np.argmin(losses) == 2
    dtrain(**keys | {"epochs": 3, "out": "three"})
    assert (tmp_path / "run/best.safetensors").read_bytes() == (tmp_path / "three/model.safetensors").read_bytes()


def test_other_keys_are_refused_by_name(dtrain, tmp_path, keys):
    dtrain(**keys)
    before = folder_content(tmp_path / "run")
    init = shutil.copy(tmp_path / "run/model.safetensors", tmp_path)
    other = write_npy(tmp_path / "other.npy", np.load(keys["train_y"]) / 2)
    changes = {
        "net": "dense:5",
        "bunch": 8,
        "seed": 2,
        "momentum": 0.5,
        "loss": "mae",
        "schedule": "linear",
        "normalize": "inputs",
        "exchange": "block",
        "train_range": "0-50",
        "train_y": other,
        "valid_y": other,
        "init": init,
    }
    for key, value in changes.items():
        assert key in dtrain.refuses(**keys | {"epochs": 8, key: value}).replace(str(tmp_path), "")
    assert folder_content(tmp_path / "run") == before


def test_epochs_lr_and_clip_may_change_and_the_rate_is_explained(dtrain, tmp_path, keys):
    keys |= {"schedule": "linear"}
    dtrain(**keys)
    free = {"precision": "bf16", "threads": 2, "log_every": 1, "checkpoint_every": 3, "validate": "all", "ranks": 2}
    log = dtrain(**keys | free | {"epochs": 8, "lr": 0.02, "clip": 1}).stderr
    assert "epochs changes from 4 to 8" in log and "clip changes from 0 to 1" in log
    assert "the learning rate of the next step changes from 0 to 0.01\n" in log
    assert read_metrics(tmp_path / "run", "step")[0]["lr"] == pytest.approx(0.01)


@pytest.mark.parametrize("key", ["train_x", "train_y"])
def test_one_changed_value_in_the_data_is_noticed(dtrain, keys, key):
    dtrain(**keys)
    values = np.load(keys[key])
    values[57, 3] += 0.001
    write_npy(keys[key], values)
    assert "training data" in dtrain.refuses(ranks=2, **keys | {"epochs": 8})


def test_files_may_move_and_init_may_go(dtrain, tmp_path, keys):
    dtrain(**keys | {"out": "first", "normalize": "both", "context": 3})
    keys |= {"init": "first/model.safetensors", "net": None}
    dtrain(**keys | {"epochs": 8, "out": "unbroken"})
    dtrain(**keys)
    (tmp_path / "moved").mkdir()
    for key in "train_x", "valid_y", "init":
        keys[key] = shutil.move(tmp_path / keys[key], tmp_path / "moved")
    dtrain(**keys | {"epochs": 6})
    (tmp_path / keys["init"]).unlink()
    dtrain(**keys | {"epochs": 8})
    assert results_of(tmp_path / "run") == results_of(tmp_path / "unbroken")


def test_overwrite_starts_afresh_once_the_input_is_known_good(dtrain, tmp_path, keys):
    dtrain(checkpoint_every=5, **keys)
    before = folder_content(tmp_path / "run")
    keys |= {"overwrite": True, "epochs": 1, "valid_x": None, "valid_y": None}
    spoiled = write_npy(tmp_path / "nan.npy", np.load(keys["train_x"]) * np.nan)
    assert "nan.npy" in dtrain.refuses(**keys | {"train_x": spoiled})
    assert "init=" in dtrain.refuses(init="run/../run/best.safetensors", **keys)
    assert folder_content(tmp_path / "run") == before

    dtrain(**keys)
    assert len(read_metrics(tmp_path / "run")) == 1
    assert set(before) - set(folder_content(tmp_path / "run")) == {"best.safetensors", "checkpoint.prev.safetensors"}


def test_an_interrupt_while_starting_calls_off_the_overwrite(dtrain, tmp_path, keys):
    """The test's own hold on the lock keeps the job in its start-up."""
    dtrain(**keys)
    before = folder_content(tmp_path / "run")
    with open(tmp_path / "run/.lock") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        job = dtrain.start(overwrite=True, seed=2, **keys | {"device": "auto", "env": {"CUDA_VISIBLE_DEVICES": ""}})
        assert "device=auto" in job.stderr.readline()
        job.send_signal(signal.SIGINT)
    assert job.finish().returncode == 1
    assert folder_content(tmp_path / "run") == before


def test_overwrite_has_no_effect_in_a_requeued_job(dtrain, keys):
    dtrain(**keys)
    assert "from step 20 " in dtrain(overwrite=True, env={"SLURM_RESTART_COUNT": 1}, **keys | {"epochs": 5}).stderr


def test_a_model_without_its_checkpoint_is_not_overwritten(dtrain, tmp_path, keys):
    dtrain(**keys)
    (tmp_path / "run/checkpoint.safetensors").unlink()
    assert "overwrite=true" in dtrain.refuses(**keys)


def test_a_second_job_is_locked_out(dtrain, tmp_path, keys):
    keys |= {"lr": 0.001, "checkpoint_every": 5}
    with open(tmp_path / "log", "w") as log:
        first = dtrain.spawn(command_line(**keys | {"epochs": FOREVER}), stderr=log)
    wait_for_checkpoint(tmp_path / "run")
    first.send_signal(signal.SIGSTOP)
    assert "another job" in dtrain.refuses(overwrite=True, **keys)


def test_the_summary_has_the_ranks_and_the_confusion_matrix(dtrain, tmp_path, keys):
    labels = np.load(keys["train_y"]).argmax(1)
    path = write_npy(tmp_path / "labels.npy", labels)
    dtrain(ranks=2, validate="all", **keys | {"train_y": path, "valid_y": path})
    summary = json.loads((tmp_path / "run/run.json").read_text())
    assert summary["ranks"] == len(summary["devices"]) == 2
    assert np.sum(summary["confusion"], 1).tolist() == np.bincount(labels).tolist()
    error = 1 - np.trace(summary["confusion"]) / len(labels)
    assert read_metrics(tmp_path / "run")[summary["best"]["epoch"] - 1]["valid_error"] == pytest.approx(error)
