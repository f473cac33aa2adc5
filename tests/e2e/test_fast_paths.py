"""fast_paths=false: the general path gives the same result, and a run may change over to it."""

import pytest

from files import distance
from workload import small_problem


def test_a_run_resumes_without_fast_paths(dtrain, device, tmp_path):
    keys = {**small_problem(tmp_path), "device": device, "precision": "fp32"}
    dtrain(**{**keys, "epochs": 2, "out": "whole"})
    dtrain(**{**keys, "epochs": 1, "out": "changed"})
    assert "resuming" in dtrain(**{**keys, "epochs": 2, "out": "changed", "fast_paths": False}).stderr
    assert distance(tmp_path / "changed/model.safetensors", tmp_path / "whole/model.safetensors") < 1e-5


@pytest.mark.gpu
def test_the_key_reaches_the_gpu_s_choice_of_kernels(dtrain):
    keys = {"net": "dense:512 relu dense:10", "input_shape": 512, "precision": "bf16", "device": "cuda", "steps": 2}
    fast, general = (dtrain("bench", fast_paths=on, **keys).json()["kernels"] for on in (True, False))
    assert fast != general
