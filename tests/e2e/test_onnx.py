"""Models as ONNX files: they pass the checker, and ONNX Runtime gives what predict gives."""

import json
import re

import numpy as np
import pytest
from numpy.testing import assert_allclose

from files import read_metadata
from launcher import ROOT
from models import CASES, MODEL, add_metadata, normal, predict, train
from test_docs import write_stand_ins

onnx, runtime = pytest.importorskip("onnx"), pytest.importorskip("onnxruntime")


def session_of(dtrain, model=MODEL):
    assert dtrain("convert", model, "model.onnx").stderr == ""
    path = str(dtrain.folder / "model.onnx")
    onnx.checker.check_model(path, full_check=True)
    options = runtime.SessionOptions()
    options.intra_op_num_threads = 1
    return runtime.InferenceSession(path, options, providers=["CPUExecutionProvider"])


def check(dtrain, x, model=MODEL, counts=(1, None)):
    session = session_of(dtrain, model)
    for count in counts:
        rows = x[:count] if x.ndim > 1 else x[:count, None]
        wanted = predict(dtrain, rows, model)
        feeds = {port.name: np.zeros(port.shape, np.float32) for port in session.get_inputs()[1:]}
        feeds["x"] = rows.astype(np.float64 if x.dtype == np.float64 else np.float32)
        (found,) = session.run(["y"], feeds)
        assert (found.shape, found.dtype) == (wanted.shape, wanted.dtype)
        assert_allclose(found, wanted, atol=1e-5, rtol=0)
    assert np.ptp(wanted, axis=0).max() > 1e-4  # it depends on the inputs


@pytest.mark.parametrize("case", CASES)
def test_it_gives_what_predict_gives(dtrain, case):
    x, keys = CASES[case]
    train(dtrain, x, **keys)
    check(dtrain, x, counts=(1, 3, None))


def test_the_cases_have_every_kind_of_layer():
    kinds = set(re.findall(r"ROW\((\w+)_kind\)", (ROOT / "src/net/kind.h").read_text()))
    descriptors = "".join(path.read_text() for path in (ROOT / "src/net/layers").glob("*.c"))
    kinds -= set(re.findall(r"(\w+)_kind = \{[^;]*\.expand =", descriptors))  # no model holds a shorthand
    assert {"dense", "residual"} < kinds
    assert kinds - {word for _, keys in CASES.values() for word in re.findall(r"[a-z]+", keys["net"])} == set()


def test_a_sequence_that_looks_ahead(dtrain):
    x = normal(40, 6)
    train(dtrain, x, net="conv:2,k=3,pad=1 tanh conv:2,k=2,causal upconv:2,k=3,pad=1 gru:3", frames=8)
    check(dtrain, x)


def test_statistics_in_double(dtrain):
    x = normal(30, 2).astype(np.float64) + 1e9
    train(dtrain, x, x @ [[1.0], [2.0]], net="dense:1")
    check(dtrain, x)


def test_a_released_model_with_a_window_off_centre(dtrain):
    check(dtrain, normal(12, 3), ROOT / "tests/fixtures/model-v1.safetensors")


def test_names_are_in_the_metadata_and_missing_values_are_filled(dtrain):
    path = train(dtrain, normal(30, 2), np.arange(30) % 3, net="dense:3", normalize="inputs")
    names = {"input_names": ["a", "größe"], "target_names": ["kind"], "class_names": ["x", "y", 'z"']}
    add_metadata(path, **names, input_fill=[0.25, -2], fills_missing=True)
    session = session_of(dtrain)
    metadata = session.get_modelmeta().custom_metadata_map
    assert {key: json.loads(metadata[key]) for key in names} == names
    assert [port.shape for port in (*session.get_inputs(), *session.get_outputs())] == [["rows", 2], ["rows", 3]]
    (found,) = session.run(None, {"x": np.float32([[1, np.nan]])})
    assert_allclose(found, predict(dtrain, np.float32([[1, -2]])), atol=1e-5, rtol=0)


def test_refusals(dtrain):
    train(dtrain, normal(30, 2), net="dense:3")
    assert "holds no weights" in dtrain.refuses("convert", "x.npy", "model.onnx")
    dtrain("convert", MODEL, "model.onnx")
    assert "overwrite=true" in dtrain.refuses("convert", MODEL, "model.onnx")
    assert "ONNX" in dtrain.refuses("predict", "model.onnx", "x.npy", "out.npy")


# The keys that make a model what it is. The others choose the data and the length of the run.
FORMING = ("net", "context", "noise_aware", "normalize", "input_mean", "input_std", "init_gain", "init_bias", "loss")
IMAGES = {"mnist": (28, 28), "fashion": (28, 28), "cifar10": (3, 32, 32)}


@pytest.mark.parametrize("name", sorted(path.stem for path in (ROOT / "examples").glob("*.ini")))
def test_every_example(dtrain, name):
    """Each trains for a step on stand-in data."""
    text = re.sub(r"\\?\n[ \t]+", " ", re.sub(r"#.*", "", (ROOT / f"examples/{name}.ini").read_text()))
    recipe = dict(re.findall(r"^(\w+) *= *(.*?) *$", text, re.M))
    keys = {"normalize": None, "lr": 1e-4, **{key: recipe[key] for key in FORMING if key in recipe}}
    outputs = int(re.findall(r"dense:(\d+)", recipe["net"])[-1])
    image = IMAGES.get(name.split("-")[0]) or tuple(map(int, re.findall(r"\d+", recipe.get("input_shape", ""))))
    if "snr" in recipe:
        write_stand_ins(dtrain.folder)
        sounds = {"clean": "speech", "noise": "noise", "mixtures": 1, "epochs": 1, "threads": 1}
        dtrain(ROOT / f"examples/{name}.ini", out="run", device="cpu", **sounds)
        x = normal(20, *json.loads(read_metadata(dtrain.folder / MODEL)["input_shape"])) * 3 - 5
    elif image:
        x = np.random.default_rng(0).integers(256, size=(3, *image), dtype=np.uint8)
        x[0] //= 4
        train(dtrain, x, np.array([0, 1, outputs - 1]), **keys)
    else:
        x = normal(20, 129)
        labels = "class_weights" in recipe or keys.get("loss") == "xent"
        train(dtrain, x, np.arange(20) % outputs if labels else np.abs(np.tanh(normal(20, outputs))), **keys)
    check(dtrain, x)
