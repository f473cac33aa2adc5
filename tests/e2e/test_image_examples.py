"""The image recipes in examples/ reach their accuracy. docs/images.md has the measured figures."""

import numpy as np
import pytest

from files import distance, read_metrics, write_npy
from launcher import ROOT


def errors(dtrain, recipe, folder, **keys):
    """The test error after each epoch."""
    dtrain(
        ROOT / "examples" / f"{recipe}.ini",
        train_x=folder / "train-images-idx3-ubyte.gz",
        train_y=folder / "train-labels-idx1-ubyte.gz",
        valid_x=folder / "t10k-images-idx3-ubyte.gz",
        valid_y=folder / "t10k-labels-idx1-ubyte.gz",
        out="run",
        **keys,
    )
    return [epoch["valid_error"] for epoch in read_metrics(dtrain.folder / "run")]


@pytest.mark.parametrize("recipe", ["cifar10-resnet9", "cifar10-stochpool"])
def test_cifar_recipes_take_arrays_and_the_binary_download_alike(dtrain, tmp_path, device, recipe):
    x, y = np.random.default_rng(0).integers(256, size=(4, 3, 32, 32), dtype=np.uint8), np.arange(4, dtype=np.uint8)
    np.column_stack([y, x.reshape(4, -1)]).tofile(tmp_path / "data_batch_1.bin")
    arrays = {"train_x": write_npy(tmp_path / "x.npy", x), "train_y": write_npy(tmp_path / "y.npy", y)}
    for out, data in ("arrays", arrays), ("records", {"train": "data_batch_1.bin"}):
        run = dtrain(
            ROOT / f"examples/{recipe}.ini", **data, valid_range="0-1", bunch=4, epochs=1, device=device, out=out
        )
        assert "no effect" not in run.stderr
    assert distance(tmp_path / "arrays/model.safetensors", tmp_path / "records/model.safetensors") == 0


def test_lenet_after_one_epoch(dtrain, device, test_data):
    assert errors(dtrain, "mnist-lenet", test_data / "mnist", device=device, threads=1, epochs=1)[-1] < 0.12


@pytest.mark.gpu
def test_lenet(dtrain, test_data):
    assert errors(dtrain, "mnist-lenet", test_data / "mnist", device="cuda")[99] <= 0.013


@pytest.mark.gpu
@pytest.mark.parametrize(("precision", "ranks"), [("tf32", 1), ("bf16", 1), ("bf16", 2)])
def test_mlp(dtrain, test_data, precision, ranks):
    by_epoch = errors(dtrain, "mnist-mlp", test_data / "mnist", device="cuda", precision=precision, ranks=ranks)
    assert by_epoch[19] <= 0.033


@pytest.mark.gpu
def test_stochastic_pooling(dtrain, test_data):
    assert errors(dtrain, "mnist-stochpool", test_data / "mnist", device="cuda")[29] <= 0.006


@pytest.mark.gpu
def test_fashion_cnn(dtrain, fashion):
    assert errors(dtrain, "fashion-cnn", fashion, device="cuda")[-1] <= 0.08
