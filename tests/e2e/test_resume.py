"""No run is lost: kills, signals, clocks, damaged checkpoints, divergence and full disks."""

import os
import random
import re
import resource
import shutil
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest

from cluster import wait_until
from files import distance, read_metadata, read_metrics, read_safetensors, write_npy
from launcher import ROOT, command_line
from workload import (
    FOREVER,
    an_epoch_ahead,
    checkpoint_step,
    folder_content,
    process_of_rank,
    results_of,
    small_problem,
    wait_for_checkpoint,
)

CPU = {"device": "cpu", "threads": 1}

pytestmark = pytest.mark.usefixtures("brisk_mpirun")


def stateful_problem(folder, **keys):
    """All that a checkpoint must carry is in use. An epoch is 5 steps, so checkpoints fall within epochs too."""
    defaults = {"optimizer": "adamw", "momentum": None, "lr": 0.002, "weight_decay": 0.1, "warmup": 30, "log_every": 3}
    data = {"valid_split": 0.15, "bunch": 17, "normalize": "both", "checkpoint_every": 7}
    return small_problem(folder, **{**defaults, **data, **keys})


def assert_ends_as_if_unbroken(dtrain, run, keys):
    keys = {**keys, "epochs": an_epoch_ahead(run), "time_limit": None, "checkpoint_every": None}
    assert "resuming" in dtrain(out=run, **keys).stderr
    dtrain(out=run.parent / "unbroken", **keys)
    assert results_of(run) == results_of(run.parent / "unbroken")


# ---- SIGKILL ----


def start_and_outrun(dtrain, run, keys):
    """Starts the run, and waits for a checkpoint of its own. Returns the job and the step that it started from."""
    log, resumes = run.parent / "log", run.exists()
    log.unlink(missing_ok=True)
    with log.open("w") as stream:
        job = dtrain.spawn(command_line(out=run, **keys), stderr=stream)

    def has_outrun():
        assert job.poll() is None, log.read_text()
        resumed = re.search(r"from step (\d+) ", log.read_text())
        step = int(resumed[1]) if resumed else 0
        return bool(resumed) == resumes and checkpoint_step(run) > step and (job, step)

    return wait_until(has_outrun, 120, "a new checkpoint", every=0.01)


def freeze_inside_a_save(pid, run):
    """A save is a few milliseconds long, and every step that passes meanwhile is one more for the unbroken run."""
    is_saving = (run / "checkpoint.safetensors.tmp").exists

    def is_frozen():
        stats = [path.read_bytes() for path in Path(f"/proc/{pid}/task").glob("*/stat")]
        return all(stat.rpartition(b")")[2].split()[0] == b"T" for stat in stats)

    def try_freezing():
        if not is_saving():
            return False
        os.kill(pid, signal.SIGSTOP)
        wait_until(is_frozen, 30, "the process to stop", every=0.002)
        if is_saving():
            return True
        os.kill(pid, signal.SIGCONT)
        return False

    wait_until(try_freezing, 60, "a save to be under way", every=0.0001)


def kill_thirty_times(dtrain, run, keys):
    pauses, steps = random.Random(1), set()
    for number in range(30):
        job, step = start_and_outrun(dtrain, run, keys)
        steps.add(step)
        victim = process_of_rank(job, 0) if keys.get("ranks") else job.pid
        time.sleep(pauses.uniform(0, 0.02))
        if number % 6 == 0:
            freeze_inside_a_save(victim, run)
        elif number % 6 == 3 and keys.get("ranks"):
            victim = job.pid if number % 12 == 3 else process_of_rank(job, 1)
        os.kill(victim, signal.SIGKILL)
    assert len(steps) == 30
    wait_until(lambda: not any(job.members() for job in dtrain.jobs), 60, "the killed jobs to end")
    metrics = run / "metrics.jsonl"
    keys = {**keys, "epochs": metrics.read_bytes().count(b'"kind": "epoch"') + 3, "checkpoint_every": None}
    dtrain(out=run, **keys)
    dtrain(out=run.parent / "unbroken", **keys)
    assert results_of(run) == results_of(run.parent / "unbroken")
    assert not list(run.glob("*.tmp*"))


def test_thirty_kills_of_one_rank(dtrain, tmp_path, device):
    kill_thirty_times(dtrain, tmp_path / "run", stateful_problem(tmp_path, epochs=FOREVER, device=device, threads=1))


def test_thirty_kills_of_two_ranks(dtrain, tmp_path, flavour):
    kill_thirty_times(dtrain, tmp_path / "run", stateful_problem(tmp_path, epochs=FOREVER, ranks=2, **flavour))


def test_a_run_resumes_on_another_rank_count(dtrain, tmp_path, flavour):
    keys = stateful_problem(tmp_path, **flavour)
    dtrain(out="run", ranks=2, **keys)
    dtrain(out="run", ranks=3, **{**keys, "epochs": 8})
    dtrain(out="unbroken", **{**keys, "epochs": 8})
    assert distance(tmp_path / "run/model.safetensors", tmp_path / "unbroken/model.safetensors") < 1e-5


@pytest.mark.footprint
def test_only_rank_0_has_memory_for_snapshots(dtrain, tmp_path):
    """Under AdamW it has three arrays to write from, and snapshots of those and of the best weights."""
    net, array_bytes = "dense:3000 tanh dense:3000 tanh dense:5", 4 * 3000 * 3000
    keys = stateful_problem(tmp_path, net=net, epochs=FOREVER, checkpoint_every=None, valid_split=0, ranks=2, **CPU)
    job = start_and_await_an_epoch(dtrain, tmp_path / "run", keys | {"env": {"OPENBLAS_NUM_THREADS": 1}})
    statuses = [Path(f"/proc/{process_of_rank(job, rank)}/status").read_text() for rank in (0, 1)]
    first, second = (1024 * int(re.search(r"VmData:\s*(\d+)", status)[1]) for status in statuses)
    assert first - second > 5 * array_bytes


def test_only_rank_0_needs_the_run_folder(dtrain, tmp_path):
    keys = stateful_problem(tmp_path, ranks=2, **CPU)
    (tmp_path / "elsewhere").mkdir()
    apart = ["sh", "-c", '[ "$OMPI_COMM_WORLD_RANK" = 0 ] || cd elsewhere; exec "$@"', "sh"]
    dtrain(out="run", wrapper=apart, **keys)
    dtrain(out="run", wrapper=apart, **{**keys, "epochs": 8})
    dtrain(out="unbroken", **{**keys, "epochs": 8})
    assert results_of(tmp_path / "run") == results_of(tmp_path / "unbroken")
    assert not list((tmp_path / "elsewhere").iterdir())


# ---- Signals and clocks ----


def start_and_await_an_epoch(dtrain, run, keys):
    job = dtrain.start(out=run, **keys)
    wait_until(lambda: (run / "metrics.jsonl").exists() and (run / "metrics.jsonl").stat().st_size, 60, "an epoch")
    return job


@pytest.mark.parametrize("name", ["SIGUSR1", "SIGTERM", "SIGINT"])
def test_a_signal_saves_and_exits_75(dtrain, tmp_path, device, name):
    keys = stateful_problem(tmp_path, epochs=FOREVER, checkpoint_every=None, bunch=1, device=device, threads=1)
    job = start_and_await_an_epoch(dtrain, tmp_path / "run", keys)
    for _ in range(2):  # as Slurm and timeout may
        job.send_signal(getattr(signal, name))
    result = job.finish()
    assert result.returncode == 75
    assert f"stopped by {name} at step {checkpoint_step(tmp_path / 'run')} " in result.messages[0]
    assert_ends_as_if_unbroken(dtrain, tmp_path / "run", keys)


def test_a_signal_to_one_rank_stops_all_at_one_step(dtrain, tmp_path, flavour):
    keys = stateful_problem(tmp_path, epochs=FOREVER, checkpoint_every=None, ranks=3, **flavour)
    job = start_and_await_an_epoch(dtrain, tmp_path / "run", keys)
    os.kill(process_of_rank(job, 2), signal.SIGUSR1)
    result = job.finish()
    assert result.returncode == 75 and len(result.messages) == 1
    assert_ends_as_if_unbroken(dtrain, tmp_path / "run", keys)


def test_time_limit_stops_within_a_streamed_epoch(dtrain, tmp_path):
    keys = stateful_problem(tmp_path, epochs=FOREVER, time_limit="0.001s", bunch=2, cache="4k", **CPU)
    result = dtrain(out="run", expect=75, **keys)
    assert "streamed" in result.stderr and "stopped by time_limit" in result.messages[0]
    assert 0 < checkpoint_step(tmp_path / "run") < 40
    assert_ends_as_if_unbroken(dtrain, tmp_path / "run", keys)


def test_a_run_stops_before_its_slurm_job_ends(dtrain, tmp_path):
    keys = small_problem(tmp_path, lr=0.001, **CPU)
    dtrain(out="early", env={"SLURM_JOB_END_TIME": int(time.time()) + 3600}, **keys)
    result = dtrain(env={"SLURM_JOB_END_TIME": int(time.time()) + 2}, expect=75, **{**keys, "epochs": FOREVER})
    assert "Slurm job" in result.messages[0]


def test_checkpoints_come_by_the_clock(dtrain, tmp_path):
    keys = stateful_problem(tmp_path, epochs=FOREVER, checkpoint_every="0.1s", **CPU)
    dtrain.spawn(command_line(out="run", **keys), stderr=subprocess.DEVNULL)  # its log would fill an unread pipe
    wait_until((tmp_path / "run/checkpoint.prev.safetensors").exists, 60, "two checkpoints")


def test_a_closed_log_does_not_end_the_run(dtrain, tmp_path):
    reader, writer = os.pipe()
    os.close(reader)
    job = dtrain.spawn(command_line(**small_problem(tmp_path, **CPU)), stderr=writer)
    os.close(writer)
    assert job.finish().returncode == 0


def test_block_momentum_stops_at_a_sync_and_resumes_exactly(dtrain, tmp_path, flavour):
    block = {"exchange": "block", "sync_every": 7, "bunch": 4, "ranks": 2, "lr": 0.0005}
    keys = stateful_problem(tmp_path, epochs=FOREVER, time_limit="0.001s", checkpoint_every=3, **block, **flavour)
    for step in 7, 14, 20, 27:  # an epoch is 20 steps
        dtrain(out="run", expect=75, **keys)
        assert checkpoint_step(tmp_path / "run") == step
    assert_ends_as_if_unbroken(dtrain, tmp_path / "run", keys)


def test_block_momentum_goes_on_from_a_lone_ranks_step_between_two_syncs(dtrain, tmp_path, flavour):
    """At a rate of 0 the weights must stay where they are."""
    keys = small_problem(tmp_path, exchange="block", sync_every=7, bunch=4, time_limit="0.001s", **flavour)
    dtrain(out="run", expect=75, **keys)
    assert checkpoint_step(tmp_path / "run") % 7
    before = read_safetensors(tmp_path / "run/model.safetensors")
    dtrain(out="run", ranks=2, **keys | {"lr": 0, "epochs": 1, "time_limit": None})
    assert distance(read_safetensors(tmp_path / "run/model.safetensors"), before) == 0


def test_newbob_resumes_where_it_was(dtrain, tmp_path):
    keys = stateful_problem(tmp_path, schedule="newbob", lr=0.02, warmup=0, epochs=100, **CPU)
    dtrain(out="unbroken", **keys)
    rates = [line["lr"] for line in read_metrics(tmp_path / "unbroken")]
    dtrain(out="run", **{**keys, "epochs": rates.index(0.01)})
    dtrain(out="run", **keys)
    assert "already finished" in dtrain(out="run", **keys).stderr
    assert results_of(tmp_path / "run") == results_of(tmp_path / "unbroken")


# ---- Damage ----


def flip_a_bit(path, offset=-1000):
    content = bytearray(path.read_bytes())
    content[offset] ^= 1
    path.write_bytes(content)


def cut_off(path):
    os.truncate(path, path.stat().st_size // 2)


def change_the_step(path):
    path.write_bytes(path.read_bytes().replace(b'"state.step":"20"', b'"state.step":"15"'))


@pytest.mark.parametrize("damage", [flip_a_bit, cut_off, change_the_step, os.remove])
def test_a_damaged_checkpoint_falls_back_to_the_previous(dtrain, tmp_path, damage):
    run, keys = tmp_path / "run", stateful_problem(tmp_path, **CPU)
    dtrain(out=run, **keys)
    damage(run / "checkpoint.safetensors")
    keys |= {"epochs": 6, "checkpoint_every": None}
    log = dtrain(out=run, **keys).stderr
    assert re.search(r"warning: .*checkpoint\.safetensors.*checkpoint\.prev", log) and "from step 14 " in log
    assert read_metadata(run / "checkpoint.prev.safetensors")["state.step"] == "14"  # not the damaged one
    dtrain(out="unbroken", **keys)
    assert results_of(run) == results_of(tmp_path / "unbroken")


def test_two_damaged_checkpoints_stop_all_and_change_nothing(dtrain, tmp_path):
    run, keys = tmp_path / "run", stateful_problem(tmp_path, **CPU)
    dtrain(out=run, **keys)
    flip_a_bit(run / "checkpoint.safetensors")
    cut_off(run / "checkpoint.prev.safetensors")
    before = folder_content(run)
    assert "no checkpoint in" in dtrain.refuses(out=run, ranks=2, **keys)
    assert folder_content(run) == before


def test_models_that_a_kill_left_behind_come_back_from_the_checkpoint(dtrain, tmp_path):
    run, keys = tmp_path / "run", stateful_problem(tmp_path, **CPU)
    dtrain(out=run, **{**keys, "epochs": 2})
    stale = (run / "model.safetensors").read_bytes()
    dtrain(out=run, **keys)
    before = results_of(run)
    (run / "model.safetensors").write_bytes(stale)
    (run / "best.safetensors").unlink()
    (run / "report.html").unlink()
    assert "already finished" in dtrain(out=run, **keys).stderr
    assert results_of(run) == before and (run / "report.html").exists()


def test_a_version_1_checkpoint_still_resumes(dtrain, tmp_path):
    """Never write these files again: every later version must go on from them. The step falls within an epoch."""
    kept = ROOT / "tests/fixtures/run-v1"
    (tmp_path / "run").mkdir()
    for name in "checkpoint.safetensors", "metrics.jsonl":
        shutil.copy(kept / name, tmp_path / "run")
    log = dtrain(kept / "recipe.ini", out="run", **CPU).stderr
    assert "from step 8 " in log and "warning" not in log
    assert distance(tmp_path / "run/model.safetensors", kept / "model.safetensors") < 1e-5
    assert [line["step"] for line in read_metrics(tmp_path / "run")] == [5, 10, 15, 20]


# ---- Values that are not finite ----


def spoiled_problem(folder, x, y, **keys):
    """Row 22, of the last rank's share in step 3, has these values. The net starts at zero."""
    inputs, targets = np.zeros((2, 40, 1), np.float32)
    inputs[22], targets[22] = x, y
    files = {"train_x": write_npy(folder / "x.npy", inputs), "train_y": write_npy(folder / "y.npy", targets)}
    return {**files, "net": "dense:1", "init_gain": 0, "bunch": 8, "shuffle": False, "precision": "fp32", **keys}


@pytest.mark.parametrize(("what", "x", "y"), [("loss", 0, 1e25), ("gradient", 1e30, 1e18)])
def test_a_value_that_is_not_finite_on_one_rank_stops_all(dtrain, tmp_path, flavour, what, x, y):
    result = dtrain(out="run", ranks=2, expect=1, **spoiled_problem(tmp_path, x, y, checkpoint_every=1), **flavour)
    (message,) = result.messages
    assert f"the {what} is not finite at step 3 " in message and "Lower lr" in message
    assert checkpoint_step(tmp_path / "run") == 2


def test_weights_that_overflow_are_never_saved(dtrain, tmp_path, device):
    keys = spoiled_problem(tmp_path, 1e15, 1e10, lr=1e20, epochs=1, train_range="0-23", device=device)
    (message,) = dtrain(out="plain", expect=1, **keys).messages
    assert "weights are not finite after step 3" in message
    (message,) = dtrain(out="validated", expect=1, valid_range="24-39", **keys).messages
    assert "validation loss is not finite at step 3" in message
    assert not list(tmp_path.glob("*/*.safetensors"))


def test_a_diverged_run_keeps_its_best_weights_and_takes_a_lower_rate(dtrain, tmp_path):
    keys = small_problem(tmp_path, valid_split=0.15, **CPU)
    dtrain(out="good", **{**keys, "epochs": 3})
    dtrain(out="run", expect=1, **{**keys, "lr": "0.05,0.05,0.05,1e20"})
    assert distance(tmp_path / "run/best.safetensors", tmp_path / "good/best.safetensors") == 0
    assert "seed=2" in dtrain.refuses(out="run", seed=2, **keys)
    assert "starts again" in dtrain(out="run", **keys).stderr
    assert [line["epoch"] for line in read_metrics(tmp_path / "run")] == [1, 2, 3, 4]


# ---- Disks ----


def test_a_full_disk_leaves_the_last_checkpoint_good(dtrain, tmp_path):
    """A limit on file sizes fails a write part of the way, as a full disk does."""
    run = tmp_path / "run"
    keys = stateful_problem(tmp_path, net="dense:300 tanh dense:300 tanh dense:5", epochs=FOREVER, ranks=2, **CPU)
    job = dtrain.start(out=run, **keys)
    wait_for_checkpoint(run)
    resource.prlimit(process_of_rank(job, 0), resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))
    result = job.finish()
    (message,) = result.messages
    assert result.returncode == 1 and "checkpoint.safetensors" in message and "Free some space" in message
    assert not list(run.glob("*.tmp*")) and read_safetensors(run / "checkpoint.safetensors")
    assert_ends_as_if_unbroken(dtrain, run, keys)


def test_metrics_that_cannot_be_written_fail_the_run(dtrain, tmp_path):
    keys = small_problem(tmp_path, epochs=FOREVER, lr=0.001, **CPU)
    (message,) = dtrain(wrapper=["prlimit", "--fsize=4096"], expect=1, **keys).messages
    assert "cannot write" in message and "metrics.jsonl" in message


def test_a_read_only_folder_is_refused_before_training(dtrain, tmp_path):
    run, keys = tmp_path / "run", small_problem(tmp_path, **CPU)
    dtrain(out=run, **keys)
    before = folder_content(run)
    run.chmod(0o555)
    unprivileged = ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []
    for out in run, run / "inner":
        message = dtrain.refuses(out=out, wrapper=unprivileged, **{**keys, "epochs": 8})
        assert str(out) in message and "Permission denied" in message
    assert folder_content(run) == before
    run.chmod(0o755)


@pytest.mark.gpu
def test_too_little_gpu_memory_says_what_to_lower(dtrain):
    keys = {"net": "dense:100000 relu dense:1", "input_shape": 8, "bunch": 1 << 20, "device": "cuda"}
    (message,) = dtrain("bench", expect=1, **keys).messages
    assert re.search(r"needs \d+ MB", message) and "Lower bunch" in message
