"""`train` and `bench`: schedules, figures, starting weights, block momentum, and what they refuse."""

import math
import os
import pty
import re

import numpy as np
import pytest

from files import distance, read_metadata, read_metrics, read_safetensors, write_npy, write_safetensors
from launcher import ROOT, command_line
from workload import BUNCH, ROWS, small_problem

pytestmark = pytest.mark.usefixtures("brisk_mpirun")


@pytest.fixture
def keys(tmp_path):
    return small_problem(tmp_path, device="cpu", threads=1, out="run")


def weights_of(run):
    return read_safetensors(run / "model.safetensors")


# ---- Schedules ----

RATES = {
    "constant": lambda elapsed: 1,
    "linear": lambda elapsed: 1 - elapsed,
    "cosine": lambda elapsed: (1 + math.cos(math.pi * elapsed)) / 2,
}


def linear_problem(keys):
    """A net whose steps are a few lines of NumPy."""
    x, y = (np.load(keys[key]).astype(float) for key in ("train_x", "train_y"))
    bunches = [(np.c_[x, np.ones(ROWS)][i : i + BUNCH], y[i : i + BUNCH]) for i in range(0, ROWS, BUNCH)]
    return keys | {"net": "dense:5", "init_gain": 0, "loss": "sse", "shuffle": False}, bunches


def as_tensors(weights):
    return {"0.weight": weights[:-1].T, "0.bias": weights[-1]}


@pytest.mark.parametrize("schedule", RATES)
def test_rates_momenta_and_losses_follow_their_formulas(dtrain, tmp_path, keys, device, schedule):
    keys, bunches = linear_problem(keys | {"device": device, "lr": "0.04,0.02", "momentum": "0,0.5,0.8"})
    dtrain(schedule=schedule, warmup=4, log_every=2, **keys)

    weights, velocity, rates, losses = np.zeros((20, 5)), 0, [], []
    for step, (x, y) in enumerate(4 * bunches):
        shape = (step + 1) / 4 if step < 4 else RATES[schedule]((step - 4) / 16)
        rates.append([0.04, 0.02, 0.02, 0.02][step // 5] * shape)
        losses.append((np.sum((x @ weights - y) ** 2) / 2, len(x)))
        velocity = [0, 0.5, 0.8, 0.8][step // 5] * velocity + x.T @ (x @ weights - y) / len(x)
        weights -= rates[-1] * velocity
    assert distance(weights_of(tmp_path / "run"), as_tensors(weights)) < 1e-5
    for kind, every in ("epoch", 5), ("step", 2):
        lines = read_metrics(tmp_path / "run", kind)
        sums = np.reshape(losses, (-1, every, 2)).sum(1)
        assert [(line["step"], line["epoch"]) for line in lines] == [(n, (n + 4) // 5) for n in range(every, 21, every)]
        assert [line["lr"] for line in lines] == pytest.approx(rates[every - 1 :: every])
        assert [line["train_loss"] for line in lines] == pytest.approx(sums[:, 0] / sums[:, 1], rel=1e-5)


def test_newbob_halves_when_validation_stalls_and_then_stops(dtrain, tmp_path, keys):
    log = dtrain(schedule="newbob", valid_split=0.2, **keys | {"epochs": 200, "lr": 0.16, "momentum": 0}).stderr
    lines = read_metrics(tmp_path / "run")
    rate, best = 0.16, math.inf
    for line in lines:
        assert line["lr"] == pytest.approx(rate)
        gain, best = 1 - line["valid_loss"] / best, min(best, line["valid_loss"])
        assert (rate < 0.16 and gain < 0.001) == (line is lines[-1])
        rate /= 2 if rate < 0.16 or gain < 0.01 else 1
    assert "newbob" in log


# ---- Ranks ----


def test_block_momentum_takes_a_rank_without_rows(dtrain, tmp_path, keys):
    """Three ranks share the last bunch's two rows, so one steps without any."""
    keys, bunches = linear_problem(keys | {"lr": 0.01, "momentum": 0.5})
    dtrain(ranks=3, exchange="block", sync_every=2, **keys)

    weights, delta, velocity = np.zeros((3, 20, 5))
    for block in 4 * [bunches[:2], bunches[2:4], bunches[4:]]:
        start = weights + 2 / 3 * delta
        local, velocities = np.array(3 * [start]), np.array(3 * [velocity])
        for x, y in block:
            for rank in range(3):
                mine = slice(len(x) * rank // 3, len(x) * (rank + 1) // 3)
                gradient = x[mine].T @ (x[mine] @ local[rank] - y[mine]) / max(1, len(x[mine]))
                velocities[rank] = 0.5 * velocities[rank] + gradient
            local -= 0.01 * velocities
        weights, velocity = local.mean(0), velocities.mean(0)
        delta = 2 / 3 * delta + weights - start
    assert distance(weights_of(tmp_path / "run"), as_tensors(weights)) < 1e-5


def test_validate_all_counts_each_labelled_row_once(dtrain, tmp_path, keys):
    random = np.random.default_rng(2)
    rows = 9001  # several blocks, and not a multiple of them
    keys |= {
        "train_y": write_npy(tmp_path / "labels.npy", random.integers(5, size=ROWS)),
        "valid_x": write_npy(tmp_path / "valid_x.npy", random.standard_normal((rows, 19), np.float32)),
        "valid_y": write_npy(tmp_path / "valid_y.npy", random.integers(5, size=rows)),
    }
    figures = []
    for validate in "rank0", "all":
        dtrain(ranks=4, validate=validate, **keys | {"out": validate})
        figures.append([(line["valid_loss"], line["valid_error"]) for line in read_metrics(tmp_path / validate)])
    assert figures[0] == figures[1]
    alone = dtrain("eval", "all/model.safetensors", x=keys["valid_x"], y=keys["valid_y"]).json()
    assert figures[1][-1] == pytest.approx((alone["loss"], alone["error"]), rel=1e-5)


def test_a_run_that_mostly_exchanges_is_told_once(dtrain, keys):
    """A row each, on a net of a dozen weights, leaves the ranks nothing to compute."""
    keys |= {"net": "dense:5", "bunch": 3, "lr": 0.001, "epochs": 6}
    tcp = {"OMPI_MCA_btl": "tcp,self", "OMPI_MCA_btl_tcp_if_include": "lo"}
    (warning,) = re.findall(r"warning: .*", dtrain(ranks=3, env=tcp, **keys).stderr)
    assert "exchanging" in warning and "exchange=block" in warning
    assert "warning" not in dtrain(**keys | {"out": "alone"}).stderr


# ---- Starting weights ----


def test_init_brings_its_net_window_and_statistics(dtrain, tmp_path, keys):
    dtrain(context=3, normalize="both", **keys | {"out": "first"})
    first = tmp_path / "first/model.safetensors"
    shifted = write_npy(tmp_path / "shifted.npy", np.load(keys["train_x"]) + 5)
    keys |= {"init": first, "net": None, "lr": 0, "train_x": shifted}
    dtrain(**keys)
    assert (tmp_path / "run/model.safetensors").read_bytes() == first.read_bytes()
    dtrain("run/recipe.ini", out="again", device="cpu")
    assert (tmp_path / "again/model.safetensors").read_bytes() == first.read_bytes()
    dtrain(normalize="none", **keys | {"out": "raw"})
    assert read_metadata(tmp_path / "raw/model.safetensors") != read_metadata(first)


def test_init_layers_takes_the_first_layers_under_a_new_head(dtrain, tmp_path, keys):
    dtrain(normalize="both", **keys | {"out": "first"})
    first = weights_of(tmp_path / "first")
    labels = write_npy(tmp_path / "labels.npy", np.arange(ROWS) % 3)
    keys |= {"net": "dense:37 relu dense:29 relu dense:3", "train_y": labels, "lr": 0}
    dtrain(**keys | {"out": "fresh"})
    expected = weights_of(tmp_path / "fresh")
    for new, old in ("0", "1"), ("2", "4"):
        expected |= {f"{new}.{part}": first[f"{old}.{part}"] for part in ("weight", "bias")}
    for init in "first/model.safetensors", write_safetensors(tmp_path / "bare.safetensors", first):
        assert str(init) in dtrain.refuses(init=init, overwrite=True, **keys)
        dtrain(init=init, init_layers=2, overwrite=True, **keys)
        assert distance(weights_of(tmp_path / "run"), expected) == 0


def test_inherited_target_statistics_lapse_for_probabilities_but_asked_ones_are_refused(dtrain, tmp_path, keys):
    """Letting them lapse too would start a run that the same command could not resume."""
    dtrain(normalize="both", **keys | {"out": "first"})
    keys |= {"init": "first/model.safetensors", "net": keys["net"] + " sigmoid", "loss": "bce"}
    for name, y in ("labels", np.arange(ROWS) % 5), ("chances", np.full((ROWS, 5), 0.3, np.float32)):
        keys |= {"train_y": write_npy(tmp_path / f"{name}.npy", y), "out": name}
        assert "normalize=inputs" in dtrain.refuses(normalize="both", **keys)
        dtrain(**keys)
        assert "resuming" in dtrain(**keys | {"epochs": 5}).stderr


def test_normalize_none_beside_a_norm_file_gets_a_warning(dtrain, tmp_path, keys):
    (tmp_path / "x.norm").write_text("vec 19\n" + 19 * "0\n" + "vec 19\n" + 19 * "1\n")
    assert "warning: normalize=none" in dtrain(norm_file="x.norm", normalize="none", **keys).stderr
    assert "warning" not in dtrain(norm_file="x.norm", **keys).stderr


def test_normalisation_makes_the_units_irrelevant(dtrain, tmp_path, keys):
    dtrain(normalize="both", **keys)
    scaled = {key: write_npy(tmp_path / f"{key}.npy", 30 * np.load(keys[key]) + 7) for key in ("train_x", "train_y")}
    dtrain(normalize="both", **keys | scaled | {"out": "scaled"})
    assert distance(weights_of(tmp_path / "scaled"), weights_of(tmp_path / "run")) < 1e-5


# ---- Bad input ----


def bad_inputs(folder, keys):
    """Pairs of keys and what their message must say."""
    x, y = np.load(keys["train_x"]), np.load(keys["train_y"])
    (folder / "cut.npy").write_bytes(keys["train_x"].read_bytes()[:-100])
    holed = x.copy()
    holed[57, 3] = np.nan
    labels = write_npy(folder / "labels.npy", np.arange(ROWS) % 5)
    return [
        ({"train_x": "missing.npy"}, r"missing\.npy"),
        ({"train_x": "cut.npy"}, r"cut\.npy.*cut off"),
        ({"train_y": write_npy(folder / "short.npy", y[:-1])}, r"(?=.*short\.npy)(?=.*\b93\b)(?=.*\b94\b)"),
        ({"epoks": 3}, r"epoks.*epochs"),
        ({"lr": "fast"}, r"lr.*fast"),
        ({"net": "dense:7"}, r"y\.npy.*\b5\b.*\b7\b"),
        ({"train_x": write_npy(folder / "holed.npy", holed)}, r"(?=.*holed\.npy)(?=.*\b57\b)"),
        ({"train_y": write_npy(folder / "wild.npy", np.where(np.arange(ROWS) == 61, 5, 0))}, r"\b61\b"),
        ({"net": None}, r"no net"),
        ({"train_y": None}, r"train_y"),
        ({"net": "conv:4,k=3 dense:5"}, r"conv:4"),
        ({"context": 4}, r"context=4"),
        ({"schedule": "newbob"}, r"newbob.*valid_split"),
        ({"init_layers": 1}, r"init_layers=1 needs init"),
        ({"init": "missing.safetensors"}, r"missing\.safetensors"),
        ({"train_y": labels, "normalize": "both"}, r"normalize=both"),
        ({"train_y": labels, "net": "dense:5 sigmoid", "loss": "xent"}, r"xent.*sigmoid"),
        ({"out": "x.npy"}, r"x\.npy"),
        ({"out": "", "overwrite": True}, r"out=.*folder"),
    ]


@pytest.mark.parametrize("ranks", [None, 3])
def test_bad_input_gets_one_message_and_leaves_no_folder(dtrain, tmp_path, keys, ranks):
    cases = bad_inputs(tmp_path, keys)
    if ranks:
        cases = [*cases[:7], ({"exchange": "block", "bunch": 2}, r"exchange=block.*bunch")]
    jobs = [(dtrain.start(ranks=ranks, **keys | bad), pattern) for bad, pattern in cases]
    for job, pattern in jobs:
        result = job.finish()
        assert result.returncode == 2 and len(result.messages) == 1, result.stderr
        assert re.search(pattern, result.messages[0])
    assert not list(tmp_path.glob("run*"))


# ---- What people see ----


@pytest.mark.parametrize("ranks", [None, 1])
def test_a_log_has_one_plain_line_an_epoch(dtrain, keys, ranks):
    result = dtrain(ranks=ranks, valid_split=0.2, **keys | {"precision": "bf16"})
    assert result.stdout == "" and "\033" not in result.stderr
    assert re.findall(r"^epoch (\d)/4 .*loss .*valid loss .*samples/s", result.stderr, re.M) == list("1234")
    assert re.search(r"^device cpu: .*precision fp32 .*bf16.*1 rank$", result.stderr, re.M)


def watch_terminal(dtrain, keys, until, time_limit="100s", **launch):
    """What a run of long epochs has put on its terminal by the time that `until` matches."""
    keys |= {"net": "dense:1000 tanh dense:1000 tanh dense:5", "bunch": 1, "lr": 1e-4, "epochs": 10000}
    ours, theirs = pty.openpty()
    job = dtrain.spawn(command_line(time_limit=time_limit, **launch, **keys), stdout=theirs, stderr=theirs)
    os.close(theirs)
    screen = b""
    with open(ours, "rb", buffering=0) as terminal:
        while not re.search(until, screen):
            screen += terminal.read(1000)  # fails once the program has ended
        job.kill_all()
    return screen


@pytest.mark.parametrize("launch", [{}, {"ranks": 1}, {"ranks": 2, "wrapper": ["sh", "-c", '"$@"; exit', "sh"]}])
def test_a_terminal_gets_a_bar(dtrain, keys, launch):
    bar = rb"\repoch \d+/10000 \[=* *\] loss [\d.]+ .*samples/s .* left\033\[K"
    watch_terminal(dtrain, keys, bar + rb"\r\033\[Kepoch", **launch)  # wiped before an epoch's line


@pytest.mark.parametrize("ranks", [None, 1])
def test_a_log_that_is_shown_on_a_terminal_gets_no_bar(dtrain, keys, ranks):
    tee = ["sh", "-c", '"$@" 2>&1 | tee log', "sh"]
    assert b"\033" not in watch_terminal(dtrain, keys, b"stopped by time_limit", "0.5s", ranks=ranks, wrapper=tee)


@pytest.mark.gpu
def test_a_convolution_too_large_to_index_is_refused(dtrain, tmp_path):
    x = write_npy(tmp_path / "x.npy", np.ones((4, 256, 256), np.float32))
    y = write_npy(tmp_path / "y.npy", np.arange(4) % 2)
    keys = {"net": "conv:1,k=49,pad=24 avgpool:64 dense:2", "train_x": x, "train_y": y, "bunch": 2, "out": "run"}
    assert "too large for a GPU" in dtrain.refuses(device="cuda", **keys)


def test_bench_times_a_recipes_data_and_writes_nothing(dtrain, tmp_path, keys, device):
    result = dtrain("bench", steps=10, **keys | {"device": device}).json()
    assert 0 < result["us_per_step_min"] <= result["us_per_step"] <= result["us_per_step_max"]
    assert result["samples_per_s"] * result["us_per_step"] == pytest.approx(1e6 * ROWS / 5, rel=1e-4)
    assert result["block_steps"] == 10 and result["first_step_seconds"] > 0 and result["kernels"]
    assert ("device_memory_bytes" in result) == (device == "cuda")
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("exchange", ["allreduce", "block"])
def test_bench_on_ranks_says_where_the_time_goes(dtrain, device, exchange):
    keys = {"net": "conv:4,k=3 relu dense:10", "input_shape": "1x8x8", "bunch": 32, "steps": 6, "sync_every": 4}
    result = dtrain("bench", ranks=2, exchange=exchange, device=device, threads=1, **keys).json()
    assert result["ranks"] == 2 and result["block_steps"] == (8 if exchange == "block" else 6)
    assert result["compute_us"] > 0 and result["exposed_exchange_us"] > 0 and result["data_wait_us"] >= 0
    assert result["efficiency"] == pytest.approx(result["one_rank_us_per_step"] / result["us_per_step"], rel=1e-4)


# ---- The example ----


def speech_losses(dtrain, tmp_path, test_data, **keys):
    files = {"train_x": test_data / "bptrain/noisy.pfile", "train_y": test_data / "bptrain/clean.pfile"}
    dtrain(ROOT / "examples/speech-pfile.ini", **files, **keys)
    losses = [line["valid_loss"] for line in read_metrics(tmp_path / "runs/speech-pfile")]
    print(losses)
    return losses


def test_the_pfile_example_starts_to_learn_on_a_cpu(dtrain, tmp_path, test_data):
    first, second = speech_losses(dtrain, tmp_path, test_data, device="cpu", threads=1, epochs=2)
    assert second < first


@pytest.mark.gpu
@pytest.mark.parametrize("ranks", [1, 2])
def test_the_pfile_example_learns_on_a_gpu(dtrain, tmp_path, test_data, ranks):
    losses = speech_losses(dtrain, tmp_path, test_data, device="cuda", ranks=ranks)
    assert losses[:4] == sorted(losses[:4], reverse=True) and losses[-1] < 0.85 * losses[0]
