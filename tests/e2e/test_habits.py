"""patience, monitor, stratify and tensorboard, on several ranks and across a resume."""

import json
import signal

import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from cluster import wait_until
from files import read_metrics, write_npy, write_pfile
from workload import FOREVER, checkpoint_step, results_of

pytestmark = pytest.mark.usefixtures("brisk_mpirun")

SIZES = [140, 41, 10, 7, 1, 1]  # of the classes


@pytest.fixture
def keys(tmp_path):
    """A run that overfits, and whose error and loss are lowest in different epochs."""
    random = np.random.default_rng(0)
    labels = random.permutation(np.repeat(range(len(SIZES)), SIZES))
    x = np.float32(random.normal(0.5 * labels[:, None], size=(len(labels), 12)))
    return {
        "train_x": write_npy(tmp_path / "x.npy", x),
        "train_y": write_npy(tmp_path / "y.npy", labels),
        "net": "dense:40 tanh dense:6",
        "valid_split": 0.3,
        "bunch": 20,
        "lr": 0.1,
        "momentum": 0.9,
        "precision": "fp32",
        "device": "cpu",
        "threads": 1,
    }


def summary_of(run):
    return json.loads((run / "run.json").read_text())


@pytest.mark.parametrize("monitor", ["loss", "error"])
def test_patience_ends_a_run_at_the_same_epoch_however_it_ran(dtrain, tmp_path, keys, flavour, monitor):
    keys |= flavour | {"monitor": monitor, "stratify": True, "epochs": 60}
    dtrain(**keys, out="long")
    lines = read_metrics(tmp_path / "long")
    figures = [line[f"valid_{monitor}"] for line in lines]
    assert np.argmin([line["valid_loss"] for line in lines]) != np.argmin([line["valid_error"] for line in lines])
    end = next(epochs for epochs in range(1, 60) if epochs - 1 - np.argmin(figures[:epochs]) == 5)

    assert f"after {end} epochs, when patience ran out" in dtrain(**keys, patience=5, out="whole").stderr
    dtrain(**keys, patience=5, out="ranks", ranks=3, validate="all")
    for run in tmp_path / "whole", tmp_path / "ranks":
        assert len(read_metrics(run)) == end and summary_of(run)["best"]["epoch"] == end - 5
        assert summary_of(run)["best"][monitor] == pytest.approx(figures[end - 6], rel=1e-4)

    dtrain(**keys, patience=2, out="parts")
    dtrain(**keys | {"epochs": end - 1}, patience=5, out="parts")
    dtrain(**keys, patience=5, out="parts")
    assert "already finished" in dtrain(**keys, patience=5, out="parts").stderr
    assert results_of(tmp_path / "parts") == results_of(tmp_path / "whole")
    assert "monitor=" in dtrain.refuses(**keys | {"monitor": "loss" if monitor == "error" else "error"}, out="parts")


def test_patience_counts_validations(dtrain, tmp_path, keys):
    dtrain(**keys, epochs=60, valid_every=3, patience=2, out="run")
    assert len(read_metrics(tmp_path / "run")) == summary_of(tmp_path / "run")["best"]["epoch"] + 6


@pytest.mark.parametrize("fraction", [0.1, 0.3, 0.9])
def test_a_stratified_split_takes_each_classes_share(dtrain, tmp_path, keys, fraction):
    losses = set()
    for seed in range(4):
        dtrain(**keys | {"valid_split": fraction}, stratify=True, split_seed=seed, epochs=1, out=seed)
        summary = summary_of(tmp_path / str(seed))
        held = np.sum(summary["confusion"], 1)
        assert (np.abs(held - fraction * np.array(SIZES)) <= 1).all() and (held < SIZES).all()
        losses.add(summary["best"]["loss"])
    assert len(losses) == 4


def test_keys_for_classes_refuse_other_targets(dtrain, tmp_path, keys):
    values = keys | {"net": "dense:1"}
    assert "monitor=error needs class labels" in dtrain.refuses(**values, monitor="error")
    assert "stratify=true needs class labels" in dtrain.refuses(**values, stratify=True)
    assert "12 values a row" in dtrain.refuses(**keys | {"train_y": keys["train_x"]}, stratify=True)
    speech = write_pfile(tmp_path / "x.pfile", list(np.ones((3, 5, 1), "f4")))
    assert "whole sentences" in dtrain.refuses(**values | {"train_x": speech, "train_y": speech}, stratify=True)
    log = dtrain(**values | {"valid_split": None}, patience=1, monitor="error", stratify=True, epochs=3).stderr
    assert log.count("has no effect") == 3 and "after 3 epochs:" in log


def scalars_of(run):
    reader = EventAccumulator(str(run), size_guidance={"scalars": 0}, purge_orphaned_data=False).Reload()
    return {tag: reader.Scalars(tag) for tag in reader.Tags()["scalars"]}


def check_events(run):
    expected = {}
    for prefix, lines in ("", read_metrics(run)), ("step/", read_metrics(run, "step")):
        for line in lines:
            for name in line.keys() - {"kind", "step"}:
                expected.setdefault(prefix + name, []).append((line["step"], np.float32(line[name])))
    found = scalars_of(run)
    assert {tag: [(event.step, event.value) for event in events] for tag, events in found.items()} == expected
    assert all((np.diff([event.step for event in events]) > 0).all() for events in found.values())
    return found


def test_tensorboard_has_the_metrics_of_a_killed_run_once(dtrain, tmp_path, keys):
    run, events = tmp_path / "run", tmp_path / "run/events.out.tfevents.dtrain"
    keys |= {"out": run, "log_every": 7, "tensorboard": True}
    dtrain(**keys, epochs=3)
    first, size = check_events(run)["valid_loss"], events.stat().st_size
    job = dtrain.start(**keys | {"lr": 0.01}, epochs=FOREVER)
    wait_until(lambda: events.stat().st_size > 4 * size, 60, "events beyond the checkpoint")
    job.send_signal(signal.SIGKILL)
    job.finish()
    assert checkpoint_step(run) == first[-1].step

    dtrain(**keys, epochs=5)
    resumed = check_events(run)["valid_loss"]
    assert len(resumed) == 5 and resumed[:3] == first  # with their times

    events.write_bytes(events.read_bytes()[: size // 2])
    dtrain(**keys, epochs=6)
    check_events(run)
    dtrain(**keys | {"tensorboard": False}, epochs=2, overwrite=True)
    assert not events.exists()
    dtrain(**keys, epochs=2)  # a finished run gets one too
    assert len(check_events(run)["valid_loss"]) == 2
