"""Files and folders that change under a run, or between its parts."""

import os
import shutil
import signal

import numpy as np
import pytest

from cluster import wait_until
from files import read_metrics, write_npy
from launcher import command_line
from workload import FOREVER, checkpoint_step, folder_content, results_of, small_problem


@pytest.fixture
def keys(tmp_path):
    return small_problem(tmp_path, device="cpu", threads=1, lr=0.001, out="run")


@pytest.fixture
def start(dtrain, tmp_path):
    """Starts an endless run, whose log is tmp_path/log, and waits for an epoch."""

    def start_run(keys, **options):
        with open(tmp_path / "log", "w") as log:
            job = dtrain.spawn(command_line(**keys | {"epochs": FOREVER}, **options), stderr=log)
        wait_until(lambda: "epoch 1/" in (tmp_path / "log").read_text(), 60, "an epoch")
        return job

    return start_run


def stop(job, tmp_path):
    job.send_signal(signal.SIGUSR1)
    job.send_signal(signal.SIGCONT)
    return job.finish().returncode, (tmp_path / "log").read_text()


@pytest.mark.parametrize("change", ["moved", "removed", "emptied"])
def test_a_job_writes_only_into_the_folder_that_it_locked(dtrain, tmp_path, keys, start, change):
    job, run = start(keys), tmp_path / "run"
    job.send_signal(signal.SIGSTOP)
    if change == "moved":
        run.rename(tmp_path / "old")
    else:
        for path in list(run.iterdir()):
            path.unlink()
        if change == "removed":
            run.rmdir()
    dtrain(**keys | {"net": "dense:5"})
    before = folder_content(run)
    code, log = stop(job, tmp_path)
    assert folder_content(run) == before
    if change == "moved":
        assert code == 75 and f"out={tmp_path / 'old'} " in log and checkpoint_step(tmp_path / "old") > 0
    else:
        assert code == 1 and "was removed" in log


def shards(folder, keys, count):
    (folder / "shards").mkdir()
    for side in "xy":
        for number, rows in enumerate(np.array_split(np.load(keys[f"train_{side}"]), count)):
            write_npy(folder / f"shards/{side}{number:02}.npy", rows)
    return keys | {"train_x": "shards/x*.npy", "train_y": "shards/y*.npy"}


FEW_FILES = ["prlimit", "--nofile=40"]


@pytest.mark.parametrize("cache", [None, "8K"])
def test_more_shards_than_descriptors_give_the_same_run(dtrain, tmp_path, keys, cache):
    dtrain(cache=cache, **keys | {"out": "whole"})
    dtrain(cache=cache, wrapper=FEW_FILES, **shards(tmp_path, keys, 47))
    assert results_of(tmp_path / "run") == results_of(tmp_path / "whole")


@pytest.mark.parametrize("name", ["x00.npy", "y46.npy"], ids=["held open", "opened for each read"])
def test_streamed_data_that_is_touched_warns_and_rewritten_stops(tmp_path, keys, start, name):
    job, path = start(shards(tmp_path, keys, 47), cache="8K", wrapper=FEW_FILES), tmp_path / "shards" / name
    os.utime(path, (1, 1))
    wait_until(lambda: f"{name} was modified" in (tmp_path / "log").read_text(), 60, "a warning")
    assert job.poll() is None
    with path.open("r+b") as file:
        file.seek(-4, os.SEEK_END)
        file.write(bytes(4))
    assert job.finish().returncode == 2 and f"{name} has changed" in (tmp_path / "log").read_text()


def test_resident_data_that_changes_in_a_run_is_named(tmp_path, keys, start):
    job = start(keys)
    write_npy(keys["train_y"], np.load(keys["train_y"]) / 2)
    code, log = stop(job, tmp_path)
    assert code == 75 and "y.npy was modified" in log and "x.npy was modified" not in log


def test_a_changed_init_and_one_changed_validation_value_are_named(dtrain, tmp_path, keys):
    dtrain(**keys | {"out": "first"})
    keys |= {f"valid_{side}": shutil.copy(keys[f"train_{side}"], tmp_path / f"valid_{side}.npy") for side in "xy"}
    keys |= {"init": "first/model.safetensors"}
    dtrain(**keys)
    assert "warning" not in dtrain(**keys | {"epochs": 5}).stderr
    shutil.copy(tmp_path / "run/model.safetensors", tmp_path / "first")
    values = np.load(keys["valid_y"])
    values[57, 3] += 1
    write_npy(keys["valid_y"], values)
    log = dtrain(**keys | {"epochs": 6}).stderr
    assert "model.safetensors has changed" in log and "validation rows have changed" in log


def test_the_stump_of_a_cut_line_is_dropped(dtrain, tmp_path, keys):
    dtrain(**keys)
    metrics = tmp_path / "run/metrics.jsonl"
    os.truncate(metrics, metrics.stat().st_size - 20)
    assert "lost lines" in dtrain(**keys | {"epochs": 6}).stderr
    assert [line["epoch"] for line in read_metrics(tmp_path / "run")] == [1, 2, 3, 5, 6]
    assert (tmp_path / "run/report.html").exists()
