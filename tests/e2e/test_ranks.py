"""The number of ranks does not change the result."""

import numpy as np
import pytest

from files import distance, read_metrics, write_npy, write_safetensors
from launcher import command_line
from workload import ROWS, small_problem

# Wide enough for several buckets, and for a bucket that MPI sends in pieces.
WIDE_NET = "dense:300 tanh dropout:0.2 dense:1100 tanh dense:1001 tanh dense:5"


@pytest.fixture
def train(dtrain, tmp_path, flavour):
    """Trains into a new folder, and returns its model."""

    def run(ranks, keys):
        folder = tmp_path / f"run{len(dtrain.jobs)}"
        dtrain(ranks=ranks, out=folder, **flavour, **keys)
        return folder / "model.safetensors"

    return run


def test_one_to_four_ranks_agree_and_repeat(train, tmp_path):
    keys = small_problem(tmp_path)
    models = [train(ranks, keys) for ranks in (1, 2, 3, 4)]
    assert max(distance(a, b) for a in models for b in models) < 1e-5
    losses = [[epoch["train_loss"] for epoch in read_metrics(model.parent)] for model in models]
    np.testing.assert_allclose(losses[1:], [losses[0]] * 3, rtol=1e-5)
    assert losses[0][-1] < 0.8 * losses[0][0]
    assert train(3, keys).read_bytes() == models[2].read_bytes()


def test_buckets_clipping_and_adamw_agree(train, tmp_path):
    by_bucket = small_problem(tmp_path, net=WIDE_NET, lr=0.01)
    assert distance(train(4, by_bucket), train(None, by_bucket)) < 1e-5
    deferred = small_problem(tmp_path, optimizer="adamw", lr=0.001, momentum=None, clip=0.1, weight_decay=0.01)
    assert distance(train(2, deferred), train(None, deferred)) < 1e-5


# ---- tf32 and bf16, which only a GPU has ----

# A rank's rows choose its kernels, so two rank counts may round at different places. Rounding every operand, output
# and output gradient of these nets (without dropout) moves 20 steps by up to 0.4 of the format's unit roundoff from
# fp32's result, in an emulation. Two such runs then lie within 0.8 units of each other, and the bound is 2.
UNIT_ROUNDOFF = {"tf32": 2**-11, "bf16": 2**-8}
ROUNDING_BOUND = {precision: 2 * unit for precision, unit in UNIT_ROUNDOFF.items()}

# What changes with the rank count: whether the update is fused into the small-net kernel; whether it is fused into
# wgrad; and, as a rank's rows fall from 2003 to 668, the GEMMs' tiles and whether the head is fused.
ROUNDED_PROBLEMS = {
    "tiny": {},
    "short-bunch": {"net": "dense:256 tanh dropout:0.2 dense:256 tanh dense:5"},
    "long-bunch": {"net": "dense:64 tanh dense:1024 tanh dense:5", "rows": 4 * 2003 + 2, "bunch": 2003, "lr": 0.02},
}


@pytest.mark.gpu
@pytest.mark.parametrize("precision", ROUNDING_BOUND)
@pytest.mark.parametrize("problem", ROUNDED_PROBLEMS)
def test_rank_counts_agree_within_the_rounding_of_their_precision(dtrain, tmp_path, problem, precision):
    keys = small_problem(tmp_path, **ROUNDED_PROBLEMS[problem], precision=precision, device="cuda")
    dtrain(out="one", **keys)
    dtrain(out="three", ranks=3, comm="nccl", **keys)
    assert (
        distance(tmp_path / "three/model.safetensors", tmp_path / "one/model.safetensors") < ROUNDING_BOUND[precision]
    )


@pytest.mark.parametrize("problem", ROUNDED_PROBLEMS)
def test_one_lost_row_would_exceed_those_bounds(dtrain, tmp_path, problem):
    """The row is one of the two in an epoch's last bunch, which leave a third rank with none."""
    keys = small_problem(tmp_path, **ROUNDED_PROBLEMS[problem], shuffle=False, device="cpu", threads=1)
    dtrain(out="all", **keys)
    dtrain(out="lost", train_range=f"0-{4 * keys['bunch']}", **keys)
    apart = distance(tmp_path / "lost/model.safetensors", tmp_path / "all/model.safetensors")
    assert apart > 2 * max(ROUNDING_BOUND.values())


# ---- Draws, other exchanges, and overlap ----


def test_stochastic_pooling_draws_by_global_row(train, tmp_path):
    images = np.random.default_rng(2).standard_normal((ROWS, 9, 9), np.float32)
    keys = small_problem(tmp_path, net="conv:4,k=3 relu stochpool:3,stride=2 dropout:0.2 dense:5", lr=0.01)
    keys["train_x"] = write_npy(tmp_path / "images.npy", images)
    assert distance(train(3, keys), train(None, keys)) < 1e-5


@pytest.fixture
def train_in_halves(dtrain, tmp_path, flavour):
    """Resuming gives every rank rank 0's state, which changes nothing only if the replicas were identical."""

    def run(ranks, keys):
        for epochs in (keys["epochs"] // 2, keys["epochs"]):
            dtrain(ranks=ranks, out="halves", **flavour, **{**keys, "epochs": epochs})
        return tmp_path / "halves" / "model.safetensors"

    return run


@pytest.mark.parametrize("ranks", [2, 4])
def test_a_bf16_wire_and_shared_validation(dtrain, train, train_in_halves, tmp_path, ranks):
    """Together, because starting ranks on a shared GPU is slow."""
    rows = np.random.default_rng(4).standard_normal((9001, 24), np.float32)
    keys = small_problem(tmp_path, wire="bf16")
    keys["valid_x"] = write_npy(tmp_path / "valid_x.npy", rows[:, :19])
    keys["valid_y"] = write_npy(tmp_path / "valid_y.npy", rows[:, 19:])
    whole, halves = train(ranks, {**keys, "validate": "all"}), train_in_halves(ranks, keys)
    assert distance(halves, whole) == 0
    shared, alone = ([epoch["valid_loss"] for epoch in read_metrics(model.parent)] for model in (whole, halves))
    assert shared == pytest.approx(alone, rel=1e-9)

    dtrain(device="cpu", threads=1, out="fp32", **small_problem(tmp_path))
    assert 1e-5 < distance(whole, tmp_path / "fp32" / "model.safetensors") < 2e-3


def block_momentum_in_numpy(x, y, start, ranks, keys):
    """A linear net under mse, in file order. Its biases are the last column of `start`."""
    x = np.hstack([x, np.ones((len(x), 1))])
    bunches = [np.arange(len(x))[first : first + keys["bunch"]] for first in range(0, len(x), keys["bunch"])]
    blocks = [bunches[first : first + keys["sync_every"]] for first in range(0, len(bunches), keys["sync_every"])]
    weights, velocity, delta, block_momentum = start, 0, 0, 1 - 1 / ranks
    for block in blocks * keys["epochs"]:
        ahead, ends = weights + block_momentum * delta, []
        for rank in range(ranks):
            w, v = ahead, velocity
            for rows in (np.split(bunch, ranks)[rank] for bunch in block):
                v = keys["momentum"] * v + 2 * (x[rows] @ w.T - y[rows]).T @ x[rows] / y[rows].size
                w = w - keys["lr"] * v
            ends.append((w, v))
        weights, velocity = np.mean(ends, axis=0)
        delta = block_momentum * delta + weights - ahead
    return weights


@pytest.mark.parametrize("ranks", [2, 4])
def test_block_momentum_follows_its_formulas_and_resumes(train, train_in_halves, tmp_path, ranks):
    def tensors(matrix):
        return {"0.weight": matrix[:, :-1].copy(), "0.bias": matrix[:, -1].copy()}

    keys = small_problem(tmp_path, net="dense:5", bunch=20, train_range="0-91", shuffle=False, lr=0.01)
    keys |= {"exchange": "block", "sync_every": 2}
    start = np.random.default_rng(3).standard_normal((5, 20), np.float32)
    keys["init"] = write_safetensors(tmp_path / "start.safetensors", tensors(start))
    x, y = (np.load(keys[name])[:92] for name in ("train_x", "train_y"))
    whole = train(ranks, keys)
    assert distance(whole, tensors(block_momentum_in_numpy(x, y, start, ranks, keys))) < 1e-5
    assert distance(train_in_halves(ranks, keys), whole) == 0


def test_the_exchange_starts_before_backward_ends(dtrain, flavour):
    """On the CPU the last bucket too leaves just before backward ends, so an overlap above zero says nothing.

    Five of the six layers' backward follows the first bucket, which is over half of the arithmetic. Ranks that share
    a GPU take turns on it, so there no share is certain. tests/unit/test_exchange.c checks the order with no clock.
    """
    net = "dense:400 tanh " * 6 + "dense:5"
    times = dtrain("bench", net=net, input_shape=400, bunch=512, steps=2, ranks=2, **flavour).json()
    least_share = 0.1 if flavour["device"] == "cpu" else 0
    assert least_share < times["overlap_us"] / times["compute_us"] < 1


# ---- Ranks that differ ----


def refusal_of_odd_rank(dtrain, keys, **odd):
    """Ranks 0 and 1 get `keys`, and rank 2 gets `odd` over them."""
    keys = {**keys, "device": "cpu", "threads": 1, "out": "run"}
    command = [*command_line(ranks=2, **keys), ":", "-np", 1, *command_line(**{**keys, **odd})]
    result = dtrain.spawn(command).finish()
    assert result.returncode == 2, result.stderr
    (message,) = result.messages
    assert "rank 2" in message
    return message


@pytest.mark.parametrize(
    "odd", [{"lr": 0.06}, {"wire": "bf16"}, {"validate": "all"}, {"device": "auto"}, {"fast_paths": False}], ids=str
)
def test_ranks_with_different_settings_are_refused(dtrain, tmp_path, odd):
    (key,) = odd
    assert key in refusal_of_odd_rank(dtrain, small_problem(tmp_path, valid_split=0.2), **odd)


def test_ranks_with_different_data_are_refused(dtrain, tmp_path):
    keys = small_problem(tmp_path)
    stale = write_npy(tmp_path / "stale.npy", np.load(keys["train_x"])[::-1])
    assert "data" in refusal_of_odd_rank(dtrain, keys, train_x=stale)


def test_a_file_that_one_rank_lacks_is_reported_once(dtrain, tmp_path):
    assert "absent.npy" in refusal_of_odd_rank(dtrain, small_problem(tmp_path), train_x="absent.npy")
