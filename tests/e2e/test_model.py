"""Model files, `eval`, `predict`, and the Python loader in examples/."""

import re

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from safetensors.numpy import save_file

from files import read_metadata, read_metrics, read_safetensors, write_safetensors
from launcher import LIBRARY, ROOT, is_sanitized

VERSION_1 = ROOT / "tests/fixtures/model-v1.safetensors"


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


@pytest.fixture(autouse=True)
def in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def train(dtrain, x, y, **keys):
    np.save("x.npy", x)
    np.save("y.npy", y)
    data = {"train_x": "x.npy", "train_y": "y.npy", "valid_x": "x.npy", "valid_y": "y.npy"}
    dtrain("train", **data, epochs=1, out="run", device="cpu", threads=1, **keys)
    return "run/model.safetensors"


def predict(dtrain, model, inputs, device="cpu", **keys):
    dtrain("predict", model, inputs, "out.npy", overwrite=True, device=device, threads=1, **keys)
    return np.load("out.npy")


def linear(dtrain, inputs, outputs, tail="", **keys):
    """A one-layer model, and its function."""
    weight, bias = normal(outputs, inputs, seed=5), normal(outputs, seed=6)
    write_safetensors("bare", {"0.weight": weight, "0.bias": bias})
    dtrain("convert", "bare", "linear.safetensors", net=f"dense:{outputs} {tail}", **keys)
    return "linear.safetensors", lambda x: x.astype(np.float64) @ weight.T + bias


# ---- eval and predict ----


def test_a_classifier_s_loss_error_confusion_and_outputs(dtrain, device):
    model, function = linear(dtrain, 5, 4)
    x, y = normal(2500, 5), np.arange(2500) % 4
    np.save("x.npy", x)
    np.save("y.npy", y)
    logits = function(x)
    probabilities = np.exp(logits) / np.exp(logits).sum(1, keepdims=True)
    guesses = logits.argmax(1)

    result = dtrain("eval", model, x="x.npy", y="y.npy", device=device).json()
    assert {name: result[name] for name in ("loss", "error", "rows", "confusion")} == {
        "loss": pytest.approx(-np.log(probabilities[np.arange(2500), y]).mean(), rel=1e-5),
        "error": np.mean(guesses != y),
        "rows": 2500,
        "confusion": np.bincount(4 * y + guesses).reshape(4, 4).tolist(),
    }
    assert_allclose(predict(dtrain, model, "x.npy", device), logits, atol=1e-5)
    assert_allclose(predict(dtrain, model, "x.npy", device, output="prob"), probabilities, atol=1e-6)
    assert_array_equal(predict(dtrain, model, "x.npy", device, output="label", range="3-1200"), guesses[3:1201])


def test_one_sigmoid_output_tells_two_classes_apart(dtrain, device):
    model, function = linear(dtrain, 3, 1, "sigmoid")
    x, y = normal(50, 3), np.arange(50) % 2
    np.save("x.npy", x)
    np.save("y.npy", y.astype(bool))
    p = 1 / (1 + np.exp(-function(x)[:, 0]))
    result = dtrain("eval", model, x="x.npy", y="y.npy", device=device).json()
    assert result["loss"] == pytest.approx(-np.log(np.where(y, p, 1 - p)).mean(), rel=1e-5)
    assert result["confusion"] == np.bincount(2 * y + (p > 0.5), minlength=4).reshape(2, 2).tolist()
    assert_allclose(predict(dtrain, model, "x.npy", device, output="prob")[:, 0], p, atol=1e-6)


def test_data_of_several_slabs(dtrain, device):
    model, function = linear(dtrain, 2000, 3, loss="xent")
    x = np.tile(normal(97, 2000) / 30, (100, 1))
    y, guesses = np.arange(len(x)) % 3, np.tile(function(x[:97]).argmax(1), 100)
    np.save("x.npy", x)
    np.save("y.npy", y)
    result = dtrain("eval", model, x="x.npy", y="y.npy", device=device).json()
    assert result["confusion"] == np.bincount(3 * y + guesses, minlength=9).reshape(3, 3).tolist()
    assert_array_equal(predict(dtrain, model, "x.npy", device, output="label"), guesses)


def test_eval_repeats_validation_and_predict_restores_the_targets_units(dtrain):
    x, y = normal(300, 4) * 9 + 50, normal(300, 2, seed=1) * [100, 0.1] + [1000, -5]
    model = train(dtrain, x, y, net="dense:8 tanh dropout:0.5 dense:2", context=3, normalize="both")
    for path in (model, "run/checkpoint.safetensors"):
        result = dtrain("eval", path, x="x.npy", y="y.npy", device="cpu").json()
        assert result["loss"] == pytest.approx(read_metrics("run")[-1]["valid_loss"], rel=1e-5)
        assert result["rows"] == 300
    errors = (predict(dtrain, model, "x.npy") - y) / y.std(0)
    assert np.mean(errors**2) == pytest.approx(result["loss"], rel=1e-4)
    absolute = dtrain("eval", model, x="x.npy", y="y.npy", loss="mae", device="cpu").json()
    assert np.abs(errors).mean() == pytest.approx(absolute["loss"], rel=1e-4)
    assert "for classifiers" in dtrain.refuses("predict", model, "x.npy", "p.npy", output="prob")
    assert "overwrite=true" in dtrain.refuses("predict", model, "x.npy", "out.npy")


def test_inputs_of_another_kind_or_layout(dtrain):
    images = np.random.default_rng(0).integers(0, 256, (40, 5, 6, 3), np.uint8)
    model = train(dtrain, images, np.arange(40) % 3, net="conv:2,k=3 tanh dense:3", layout="hwc", normalize="inputs")
    expected = predict(dtrain, model, "x.npy")
    np.save("real.npy", images / 255)
    np.save("planar.npy", images.transpose(0, 3, 1, 2))
    np.save("narrow.npy", images[:, :4])
    assert "input_scale" in dtrain.refuses("predict", model, "real.npy", "p.npy")
    assert "layout=" in dtrain.refuses("predict", model, "planar.npy", "p.npy")
    assert "3x4x6 values, but the model takes 3x5x6" in dtrain.refuses("predict", model, "narrow.npy", "p.npy")
    assert_allclose(predict(dtrain, model, "real.npy", input_scale=1), expected, atol=1e-5)
    assert_allclose(predict(dtrain, model, "planar.npy", layout="chw"), expected, atol=1e-5)


def test_a_run_s_folder_is_not_taken_for_its_model(dtrain):
    train(dtrain, normal(8, 5), normal(8, 2), net="dense:2")
    for words in (
        ["predict", "run", "x.npy", "out.npy"],
        ["eval", "run", "x=x.npy", "y=y.npy"],
        ["convert", "run", "out.onnx"],
        ["enhance", "run", "in.wav", "out.wav"],
        ["train", "init=run", "train_x=x.npy", "train_y=y.npy", "net=dense:2", "out=next"],
    ):
        assert "run is a folder. Name the file in it" in dtrain.refuses(*words)


def test_bad_arguments_to_eval(dtrain):
    model, _ = linear(dtrain, 5, 4)
    np.save("x.npy", normal(6, 5))
    np.save("y.npy", np.arange(6))
    assert "needs y" in dtrain.refuses("eval", model, x="x.npy")
    assert "label 4 in row 4" in dtrain.refuses("eval", model, x="x.npy", y="y.npy", device="cpu")
    assert "needs a net that ends in a sigmoid" in dtrain.refuses("eval", model, x="x.npy", y="y.npy", loss="bce")
    assert "dtrain convert" in dtrain.refuses("eval", "bare", x="x.npy", y="y.npy")
    assert "not a model" in dtrain.refuses("eval", "x.npy", x="x.npy", y="y.npy")


@pytest.mark.parametrize("name", ["original", "2016", "2017", "2017-cv-dropout", "2019"])
def test_a_converted_wts_gives_bptrain_s_validation_figure(dtrain, test_data, device, name):
    folder = test_data / "bptrain"
    given = dict(word.split("=") for word in (folder / f"{name}.args").read_text().split())
    wanted = ("variant", "fea_dim", "fea_context", "targ_offset", "dropoutflag", "visible_omit", "hid_omit")
    keys = {key: given[key] for key in wanted}
    dtrain("convert", folder / f"{name}.wts", "m.safetensors", norm_file=folder / "noisy.norm", **keys)
    data = {"x": folder / "noisy.pfile", "y": folder / given["targ_file"], "range": given["cv_sent_range"]}
    logged = float(re.search(r"CV over. squared error: (\S+)", (folder / f"{name}.log").read_text())[1])
    # The original build validates without the output sigmoid that it trains with.
    expected = 31.6562 if name == "original" else logged
    result = dtrain("eval", "m.safetensors", **data, device=device).json()
    assert (result["loss"], result["rows"]) == (pytest.approx(expected, rel=1e-4), 319)


# ---- The file ----


def test_a_model_of_version_1_still_opens_and_means_the_same(dtrain):
    x = normal(9, 3) * 2 + 1
    np.save("x.npy", x)
    w = read_safetensors(VERSION_1)
    frames = (x - [1, -2, 0.5]) * [0.5, 2, 4]
    rows = frames[(np.arange(9)[:, None] + [-2, -1, 0, 1]).clip(0, 8)].reshape(9, -1)
    hidden = 1 / (1 + np.exp(-(0.75 * rows @ w["1.weight"].T + w["1.bias"])))
    expected = (0.5 * hidden @ w["4.weight"].T + w["4.bias"]) / [0.5, 2, 4] + [1, -2, 0.5]
    assert_allclose(predict(dtrain, VERSION_1, "x.npy"), expected, atol=1e-5)
    assert dtrain("eval", VERSION_1, x="x.npy", y="x.npy", device="cpu").json()["rows"] == 6
    dtrain("convert", VERSION_1, "again.safetensors")
    assert read_metadata("again.safetensors").items() >= read_metadata(VERSION_1).items()


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"format_version": "2"}, "Use a newer dtrain"),
        ({"net": "dense:1000000 dense:3"}, "0.weight is missing"),
        ({"context": "5"}, "1.weight is missing or does not fit"),
        ({"target_offset": "4"}, "target_offset cannot be '4'"),
        ({"input_mean": "[1,2]"}, "input_mean cannot be"),
        ({"input_shape": "[65536,65536]"}, "input_shape cannot be"),
        ({"input_scale": "nan"}, "input_scale cannot be"),
        ({"loss": "bce"}, "sigmoid"),
    ],
)
def test_bad_metadata(dtrain, change, cause):
    write_safetensors("bad", read_safetensors(VERSION_1), read_metadata(VERSION_1) | change)
    assert cause in dtrain.refuses("inspect", "bad")


def test_weights_that_are_not_finite_are_refused(dtrain):
    tensors = read_safetensors(VERSION_1)
    tensors["4.bias"][1] = np.nan
    assert "number 1 of 4.bias" in dtrain.refuses(
        "inspect", write_safetensors("bad", tensors, read_metadata(VERSION_1))
    )


def test_damaged_weights_are_refused_and_edited_ones_are_not(dtrain, tmp_path):
    path = tmp_path / train(dtrain, normal(30, 4), normal(30, 2), net="dense:2")
    tensors = read_safetensors(path)
    tensors["0.weight"][:] = 0
    save_file(tensors, "edited.safetensors", read_metadata(path))
    dtrain("predict", "edited.safetensors", "x.npy", "out.npy", device="cpu")
    assert_array_equal(np.load("out.npy"), np.tile(tensors["0.bias"], (30, 1)))
    path.write_bytes(path.read_bytes()[:-12] + bytes(12))
    assert "checksum" in dtrain.refuses("predict", path, "x.npy", "other.npy")


def test_inspect_checks_a_checkpoint(dtrain, tmp_path):
    train(dtrain, normal(300, 4), normal(300, 2), net="dense:2", momentum=0.9)
    path = tmp_path / "run/checkpoint.safetensors"
    assert {"holds: a checkpoint", "state.step: 3", "whole: yes"} <= set(dtrain("inspect", path).stdout.splitlines())
    content = path.read_bytes()
    for damaged in (content[:-1] + b"?", content.replace(b'step":"3', b'step":"4'), content.replace(b"xxh3", b"xxh4")):
        path.write_bytes(damaged)
        assert "checksum" in dtrain.refuses("inspect", path)


# ---- Into PyTorch ----


def test_a_model_loads_strictly_into_a_plain_sequential(dtrain):
    torch, loader = pytest.importorskip("torch"), pytest.importorskip("safetensors.torch")
    x, nn = normal(30, 2, 6, 6), torch.nn
    path = train(dtrain, x, np.arange(30) % 3, net="conv:4,k=3 relu maxpool:2 flatten dropout:0.5 dense:3")
    net = nn.Sequential(nn.Conv2d(2, 4, 3), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(), nn.Dropout(), nn.Linear(16, 3))
    net.load_state_dict(loader.load_file(path), strict=True)
    assert_allclose(predict(dtrain, path, "x.npy"), net.eval()(torch.from_numpy(x)).detach().numpy(), atol=1e-5)


def test_the_manual_s_python_runs(dtrain, monkeypatch):
    pytest.importorskip("safetensors.torch")
    if is_sanitized():
        pytest.skip("Python cannot load a library that has a sanitizer")
    monkeypatch.setenv("DTRAIN_LIBRARY", str(LIBRARY))
    path = train(dtrain, normal(30, 6), np.arange(30) % 10, net="dense:32 relu dense:10", normalize="inputs")
    monkeypatch.syspath_prepend(ROOT / "examples")
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/using-a-model.md").read_text(), re.DOTALL)
    names = {}
    exec("".join(blocks).replace("runs/classifier", "run"), names)
    assert_allclose(names["outputs"], predict(dtrain, path, "x.npy"), atol=1e-5)
