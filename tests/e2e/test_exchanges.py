"""factors and sharded give one rank's result, for fewer bytes or less memory than allreduce."""

import pytest

from files import distance
from workload import small_problem

pytestmark = pytest.mark.usefixtures("brisk_mpirun")

CPU = {"device": "cpu", "threads": 1}

# At a bunch of 23 the two wide layers go by factors and the others by allreduce; sharded cuts two buckets.
NET = "dropout:0.1 dense:300 tanh dropout:0.2 dense:450 tanh dense:101 tanh dense:5"
ADAMW = {"optimizer": "adamw", "lr": 0.001, "momentum": None, "weight_decay": 0.01}


def problem(folder, **keys):
    """20 steps. An epoch's last bunch has two rows, so a third and a fourth rank have none."""
    return small_problem(folder, **{"net": NET, "lr": 0.01, **keys})


def apart(folder, a, b, name="model"):
    return distance(folder / a / f"{name}.safetensors", folder / b / f"{name}.safetensors")


@pytest.mark.parametrize("exchange", ["factors", "sharded"])
def test_two_to_four_ranks_give_one_rank_s_result(dtrain, tmp_path, flavour, exchange):
    plain = problem(tmp_path, **flavour)
    plain |= {"valid_x": plain["train_x"], "valid_y": plain["train_y"]}
    for ranks, keys in {2: plain | ADAMW, 3: plain, 4: plain | {"clip": 0.1}}.items():
        dtrain(out=f"alone{ranks}", **keys)
        assert f"{exchange} over" in dtrain(out=ranks, ranks=ranks, exchange=exchange, **keys).stderr
        assert max(apart(tmp_path, str(ranks), f"alone{ranks}", name) for name in ("model", "best")) < 1e-5
    assert apart(tmp_path, "3", "4") > 1e-3, "clip did nothing"
