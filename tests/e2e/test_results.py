"""The figures of `eval` and run.json are scikit-learn's, of what `predict` writes."""

import json

import numpy as np
import pytest
from sklearn import metrics

from files import read_metrics, write_safetensors

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.UndefinedMetricWarning")


@pytest.fixture(autouse=True)
def in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def near(expected):
    return pytest.approx(expected, rel=1e-9, abs=1e-12)


def linear(dtrain, weight, tail=""):
    write_safetensors("bare", {"0.weight": np.float32(weight), "0.bias": np.zeros(len(weight), np.float32)})
    dtrain("convert", "bare", "model.safetensors", net=f"dense:{len(weight)} {tail}")
    return "model.safetensors"


def predict(dtrain, model, output, device):
    dtrain("predict", model, "x.npy", "out.npy", output=output, overwrite=True, device=device, threads=1)
    return np.load("out.npy")


def evaluate(dtrain, model, x, y, device="cpu"):
    np.save("x.npy", x)
    np.save("y.npy", y)
    return dtrain("eval", model, x="x.npy", y="y.npy", device=device, threads=1).json()


def check_classes(dtrain, model, result, y, device="cpu"):
    scores, guesses = predict(dtrain, model, "prob", device), predict(dtrain, model, "label", device)
    labels = range(max(2, scores.shape[1]))
    expected = metrics.precision_recall_fscore_support(y, guesses, labels=labels)
    for name, values in zip(("precision", "recall", "f1"), expected, strict=False):
        assert result[name] == near(values), name
    assert result["classes"] == [str(label) for label in labels]
    assert result["confusion"] == metrics.confusion_matrix(y, guesses, labels=labels).tolist()
    if len(labels) == 2:
        assert result["auc"] == near(metrics.roc_auc_score(y, scores[:, -1]))
    else:
        assert result["auc"] == near(np.mean([metrics.roc_auc_score(y == c, scores[:, c]) for c in set(y)]))


def check_values(dtrain, model, result, y, device="cpu"):
    predicted, each = np.float64(predict(dtrain, model, "raw", device)), {"multioutput": "raw_values"}
    assert result["r2"] == near(metrics.r2_score(y, predicted, **each))
    assert result["mae"] == near(metrics.mean_absolute_error(y, predicted, **each))
    assert result["rmse"] == near(np.sqrt(metrics.mean_squared_error(y, predicted, **each)))


@pytest.mark.parametrize(("outputs", "tail"), [(1, "sigmoid"), (2, ""), (5, ""), (3, "sigmoid")])
def test_classes_with_tied_and_saturated_scores(dtrain, device, outputs, tail):
    random = np.random.default_rng(0)
    y = random.integers(0, max(2, outputs), 5000)
    y[y == 3] = 0  # a class without rows
    x = np.float32(np.round(random.normal(y[:, None] == np.arange(max(2, outputs))[-outputs:])))
    x[::7] *= 60
    model = linear(dtrain, np.diag(np.arange(outputs) != 4), tail)  # and one that is never guessed
    check_classes(dtrain, model, evaluate(dtrain, model, x, y, device), y, device)


def test_more_scores_than_are_kept(dtrain):
    random = np.random.default_rng(0)
    model = linear(dtrain, random.normal(size=(1000, 2)))
    x, y = np.float32(random.normal(size=(17_000, 2))), np.arange(17_000) % 3
    result = evaluate(dtrain, model, x, y)
    scores = predict(dtrain, model, "prob", "cpu")
    assert result["auc"] == near(np.mean([metrics.roc_auc_score(y == c, scores[:, c]) for c in range(3)]))


def test_figures_that_are_undefined_are_null(dtrain):
    model = linear(dtrain, np.eye(2))
    assert evaluate(dtrain, model, np.eye(2), [1, 1])["auc"] is None
    assert evaluate(dtrain, model, np.ones((1, 2)), np.ones((1, 2)))["r2"] == [None, None]


def test_values_with_constant_and_unrounded_targets(dtrain, device):
    random = np.random.default_rng(0)
    x = np.float32(random.normal(size=(5000, 4)) * [1, 0.01, 0, 1] + [0, 300, 2.5, 0])
    y = x + random.normal(size=x.shape) * [0.5, 0.001, 0, 0]
    y[:, 3] = 7
    model = linear(dtrain, np.eye(4))
    result = evaluate(dtrain, model, x, y, device)
    check_values(dtrain, model, result, y, device)
    assert result["r2"][2:] == [1, 0]


@pytest.mark.usefixtures("brisk_mpirun")
@pytest.mark.parametrize("kind", ["classes", "values", "precise"])
def test_a_run_keeps_the_best_models_figures_on_any_ranks(dtrain, tmp_path, flavour, kind):
    random = np.random.default_rng(0)
    x = np.float32(random.normal(size=(9000, 3)))
    y = x + np.float32(random.normal(size=x.shape))
    y = {"classes": y.argmax(1), "values": y * 50 + 9, "precise": np.float64(y) / 1000 - 76432.1}[kind]
    np.save("x.npy", x)
    np.save("y.npy", y)
    keys = {"train_x": "x.npy", "train_y": "y.npy", "valid_x": "x.npy", "valid_y": "y.npy", "train_range": "0-499"}
    keys |= {"net": "dense:3", "epochs": 2, "lr": "0.5,30" if kind == "classes" else "0.3,3"}
    keys |= {"normalize": "inputs" if kind == "classes" else "both"}
    dtrain(**keys, **flavour, precision="fp32", out="run", ranks=3, validate="all")
    summary = json.loads((tmp_path / "run/run.json").read_text())["best"]
    assert summary["epoch"] == 1
    assert summary["loss"] == pytest.approx(read_metrics("run")[0]["valid_loss"], rel=1e-6)

    result = evaluate(dtrain, "run/best.safetensors", x, y, flavour["device"])
    (check_classes if kind == "classes" else check_values)(dtrain, "run/best.safetensors", result, y, flavour["device"])
    for name in {"precision", "recall", "f1", "auc", "r2", "mae", "rmse"} & set(result):
        assert summary[name] == pytest.approx(result[name], rel=1e-6), name
    if kind == "classes":
        rates = np.array(summary["roc"])
        assert 1 - np.mean(rates[1:] + rates[:-1]) / 2 == pytest.approx(result["auc"], abs=0.003)
    else:
        rows = np.arange(400) * len(y) // 400
        assert summary["parity"][2]["targets"] == pytest.approx(y[rows, 2], rel=0, abs=1e-6)
        predicted = predict(dtrain, "run/best.safetensors", "raw", flavour["device"])
        assert summary["parity"][2]["predictions"] == pytest.approx(predicted[rows, 2], rel=0, abs=1e-5 * y.std())
