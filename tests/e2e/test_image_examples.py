"""The image recipes in examples/ reach their accuracy. docs/images.md has the measured figures."""

import pytest

from files import read_metrics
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
