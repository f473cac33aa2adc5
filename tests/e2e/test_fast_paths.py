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


@pytest.mark.gpu
@pytest.mark.parametrize("bunch, by_grams", [(37, True), (1024, False)])
def test_a_small_bunch_clips_without_storing_large_gradients(dtrain, bunch, by_grams):
    keys = {"net": "dense:1030 tanh dense:40", "input_shape": 520, "precision": "bf16", "device": "cuda", "steps": 2}
    assert ("clip-grams" in dtrain("bench", bunch=bunch, clip=1, **keys).json()["kernels"]) == by_grams
