"""factors and sharded give one rank's result, for fewer bytes or less memory than allreduce."""

import json
import os
import re
import signal
from pathlib import Path

import numpy as np
import pytest

from cluster import Host, require_namespaces, wait_until
from files import distance, write_npy
from launcher import command_line
from test_bptrain import check_against_rules, job
from workload import FOREVER, ROWS, an_epoch_ahead, process_of_rank, results_of, small_problem, wait_for_checkpoint

pytestmark = pytest.mark.usefixtures("brisk_mpirun")

CPU = {"device": "cpu", "threads": 1}

# At a bunch of 23 the two wide layers go by factors and the others by allreduce; sharded cuts two buckets.
NET = "dropout:0.1 dense:300 tanh dropout:0.2 dense:450 tanh dense:101 tanh dense:5"
ADAMW = {"optimizer": "adamw", "lr": 0.001, "momentum": None, "weight_decay": 0.01}


def problem(folder, **keys):
    """20 steps. An epoch's last bunch has two rows, so a third and a fourth rank have none."""
    return small_problem(folder, **{"net": NET, "lr": 0.01, **keys})


def validated_problem(folder, **keys):
    return problem(folder, valid_x=folder / "x.npy", valid_y=folder / "y.npy", **keys)


def apart(folder, a, b, name="model"):
    return distance(folder / a / f"{name}.safetensors", folder / b / f"{name}.safetensors")


each_exchange = pytest.mark.parametrize("exchange", ["factors", "sharded"])


# ---- One rank's result ----


@each_exchange
def test_two_to_four_ranks_give_one_rank_s_result(dtrain, tmp_path, flavour, exchange):
    plain = validated_problem(tmp_path, **flavour)
    for ranks, keys in {2: plain | ADAMW, 3: plain, 4: plain | {"clip": 0.1}}.items():
        dtrain(out=f"alone{ranks}", **keys)
        assert f"{exchange} over" in dtrain(out=ranks, ranks=ranks, exchange=exchange, **keys).stderr
        assert max(apart(tmp_path, str(ranks), f"alone{ranks}", name) for name in ("model", "best")) < 1e-5
    assert apart(tmp_path, "3", "4") > 1e-3, "clip did nothing"


@pytest.mark.gpu
@pytest.mark.parametrize("precision", ["tf32", "bf16"])
@pytest.mark.parametrize("ranks", [2, 3, 4])
def test_rounded_results_lie_at_most_twice_as_far_as_allreduce_s(dtrain, tmp_path, precision, ranks):
    keys = problem(tmp_path, device="cuda", precision=precision)
    dtrain(out="alone", **keys)
    distances = {}
    for exchange in "allreduce", "factors", "sharded":
        dtrain(out=exchange, ranks=ranks, exchange=exchange, comm="nccl", **keys)
        distances[exchange] = apart(tmp_path, exchange, "alone")
    print(distances)
    assert max(distances.values()) <= 2 * distances["allreduce"]


def test_normalisation_residuals_frozen_layers_and_class_weights_agree_too(dtrain, tmp_path):
    net = "dense:200 tanh dense:200 batchnorm tanh residual( dense:200 layernorm gelu ) dense:4"
    keys = problem(
        tmp_path, **CPU, net=net, freeze=1, nesterov=True, class_weights="balanced", valid_split=0.2, bunch=16
    )
    keys["train_y"] = write_npy(tmp_path / "labels.npy", np.arange(ROWS) % 7 % 4)
    dtrain(out="alone", **keys)
    for exchange in "factors", "sharded":
        dtrain(out=exchange, ranks=3, exchange=exchange, **keys)
        assert apart(tmp_path, exchange, "alone") < 1e-5


@each_exchange
def test_bptrain_takes_them(dtrain, tmp_path, exchange):
    keys = job(tmp_path, hidden=(90, 50), lrate=0.1)
    check_against_rules(dtrain, keys, ranks=3, exchange=exchange)


# ---- Stopping and resuming ----


def test_a_run_killed_under_sharded_on_three_ranks_resumes_under_factors_on_two(dtrain, tmp_path, flavour):
    keys = validated_problem(tmp_path, **ADAMW, **flavour) | {"lr": 0.0001, "checkpoint_every": 7}
    running = dtrain.start(out="run", ranks=3, exchange="sharded", **keys | {"epochs": FOREVER})
    wait_for_checkpoint(tmp_path / "run")
    os.kill(process_of_rank(running, 1), signal.SIGKILL)
    running.finish()
    wait_until(lambda: not running.members(), 20, "the ranks to end")

    keys["epochs"] = (tmp_path / "run/metrics.jsonl").read_text().count('"epoch"') + 2
    log = dtrain(out="run", ranks=2, exchange="factors", **keys).stderr
    assert "resuming" in log and "exchange changes from sharded to factors" in log
    dtrain(out="unbroken", **keys)
    assert max(apart(tmp_path, "run", "unbroken", name) for name in ("model", "best")) < 1e-5


@each_exchange
def test_a_streamed_run_that_is_pre_empted_resumes_bit_for_bit(dtrain, tmp_path, exchange):
    """Resuming gives every rank rank 0's state, which changes nothing only if the replicas were identical."""
    keys = validated_problem(tmp_path, **ADAMW, device="cpu", ranks=2, exchange=exchange, cache="4k", bunch=4)
    keys["wrapper"] = ["sh", "-c", 'exec "$@" threads=$((OMPI_COMM_WORLD_RANK + 1))', "sh"]
    assert "streamed" in dtrain(out="run", time_limit="0.001s", expect=75, **keys | {"epochs": FOREVER}).stderr
    keys["epochs"] = an_epoch_ahead(tmp_path / "run") - 1
    dtrain(out="run", **keys)
    dtrain(out="unbroken", **keys)
    assert results_of(tmp_path / "run") == results_of(tmp_path / "unbroken")


def test_a_failed_write_does_not_leave_sharded_ranks_waiting(dtrain, tmp_path):
    """A checkpoint follows every step, so some fall due between the failure and the ranks' agreeing to stop."""
    keys = validated_problem(tmp_path, **ADAMW, **CPU, out="run", exchange="sharded", checkpoint_every=1)
    dtrain(**keys | {"epochs": 1})
    (tmp_path / "run/model.safetensors").unlink()
    (tmp_path / "run/model.safetensors").mkdir()
    (message,) = dtrain(ranks=2, expect=1, **keys | {"epochs": FOREVER}).messages
    assert "model.safetensors" in message


@each_exchange
def test_the_watchdog_names_a_frozen_rank(dtrain, tmp_path, exchange):
    keys = problem(tmp_path, **ADAMW, **CPU, epochs=FOREVER, checkpoint_every=2)
    running = dtrain.start(out="run", ranks=2, exchange=exchange, rank_timeout="3s", **keys)
    wait_for_checkpoint(tmp_path / "run")
    os.kill(process_of_rank(running, 1), signal.SIGSTOP)
    (message,) = running.finish().messages
    assert message.startswith("dtrain: rank 1 on ") and "stopped answering" in message


def test_block_momentum_does_not_resume_under_an_exact_exchange(dtrain, tmp_path):
    keys = problem(tmp_path, **CPU, out="run", epochs=1)
    dtrain(exchange="block", **keys)
    assert "exchange=block, which cannot go on with exchange=sharded" in dtrain.refuses(exchange="sharded", **keys)


# ---- Ranks that differ ----


@pytest.mark.skipif("avx2" not in Path("/proc/cpuinfo").read_text(), reason="needs both kinds of BLAS kernel")
def test_factors_refuses_ranks_whose_kernels_differ(dtrain, tmp_path):
    mixed = ["sh", "-c", 'OPENBLAS_CORETYPE=$([ $OMPI_COMM_WORLD_RANK = 0 ] && echo Haswell || echo Nehalem) exec "$@"']
    keys = problem(tmp_path, **CPU, out="run", ranks=2, wrapper=[*mixed, "sh"], epochs=1)
    message = dtrain.refuses(exchange="factors", **keys)
    assert all(word in message for word in ("rank 1", "exchange=factors", "Haswell", "Nehalem"))
    dtrain(exchange="sharded", **keys)


def test_bptrain_refuses_ranks_whose_exchanges_differ(dtrain, tmp_path):
    mixed = ["sh", "-c", 'exec "$@" exchange=$([ $OMPI_COMM_WORLD_RANK = 0 ] && echo factors || echo sharded)', "sh"]
    assert "exchange=sharded" in dtrain.refuses("bptrain", **job(tmp_path), ranks=2, wrapper=mixed)


# ---- Bytes and memory ----


def test_factors_sends_a_tenth_of_the_bytes_and_train_says_so(dtrain, tmp_path):
    """Two steps of the speech net. The counts take in both ranks, TCP's headers and the job's start."""
    require_namespaces()
    random = np.random.default_rng(1)
    keys = {
        "net": "dropout:0.1 " + 3 * "dense:2048 sigmoid dropout:0.2 " + "dense:257",
        "train_x": write_npy(tmp_path / "x.npy", random.standard_normal((256, 2827), np.float32)),
        "train_y": write_npy(tmp_path / "y.npy", random.standard_normal((256, 257), np.float32)),
    }
    keys |= {"bunch": 128, "epochs": 1, "lr": 0.001, "momentum": 0, "ranks": 2, **CPU}
    tcp = {"OMPI_MCA_btl": "tcp,self", "OMPI_MCA_btl_tcp_if_include": "lo", "OMPI_MCA_oob_tcp_if_include": "lo"}
    sent, logs = {}, {}
    for exchange in "allreduce", "factors":
        with Host("alone") as host:
            result = dtrain.spawn(
                [*host.prefix, *command_line(exchange=exchange, out=exchange, **keys)], env=tcp
            ).finish()
            assert result.returncode == 0, result.stderr
            (counters,) = json.loads(host.run("ip", "-json", "-statistics", "link", "show", "lo"))
            sent[exchange], logs[exchange] = counters["stats64"]["tx"]["bytes"], result.stderr
    print(sent)
    assert sent["factors"] <= sent["allreduce"] / 10

    (told,) = re.findall(r"sends (\S+) MB a step; exchange=factors would send (\S+) MB", logs["allreduce"])
    assert [2 * 2 * 1e6 * float(megabytes) for megabytes in told] == pytest.approx(list(sent.values()), rel=0.05)
    assert "would send" not in logs["factors"]


def test_bench_times_every_exchange_and_names_the_fastest_exact_one(dtrain, device):
    keys = {"net": "dense:640 relu dense:448", "input_shape": 512, "bunch": 16, "optimizer": "adamw", "sync_every": 2}
    result = dtrain(
        "bench", ranks=4, exchange="all", steps=2, device=device, threads=1, precision="fp32", **keys
    ).json()
    each = result["exchanges"]
    assert list(each) == ["allreduce", "block", "factors", "sharded"]
    assert result["us_per_step"] == each[result["exchange"]]["us_per_step"]
    assert result["us_per_step"] == min(each[name]["us_per_step"] for name in each if name != "block")

    gradient, factors = 4 * (513 * 640 + 641 * 448), 4 * 16 * (512 + 640 + 640 + 448)
    expected = [2 * gradient, 2 * 3 * gradient / keys["sync_every"], factors, 2 * gradient]
    assert [figures["wire_bytes"] / (3 / 4) for figures in each.values()] == pytest.approx(expected, rel=0.02)
    assert each["allreduce"]["optimizer_bytes"] == pytest.approx(2 * gradient, rel=0.1)
    assert each["sharded"]["optimizer_bytes"] <= 0.3 * each["allreduce"]["optimizer_bytes"]
    assert "mpirun" in dtrain.refuses("bench", exchange="all", **keys)


@pytest.mark.footprint
def test_sharded_ranks_map_that_much_less_memory(dtrain, tmp_path):
    keys = problem(tmp_path, net="dense:2000 tanh dense:2000 tanh dense:5", **ADAMW, **CPU, bunch=94, epochs=FOREVER)
    moments, mapped = 2 * 4 * (20 * 2000 + 2001 * 2005), {}
    for exchange in "allreduce", "sharded":
        running = dtrain.start(out=exchange, ranks=4, exchange=exchange, env={"OPENBLAS_NUM_THREADS": 1}, **keys)
        metrics = tmp_path / exchange / "metrics.jsonl"
        wait_until(lambda path=metrics: path.exists() and path.stat().st_size, 60, "an epoch")
        status = Path(f"/proc/{process_of_rank(running, 3)}/status").read_text()
        mapped[exchange] = 1024 * int(re.search(r"VmData:\s*(\d+)", status)[1])
        running.kill_all()
    print(mapped, moments)
    assert mapped["allreduce"] - mapped["sharded"] >= 0.7 * moments
