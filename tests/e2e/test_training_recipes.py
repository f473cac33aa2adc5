"""Nesterov, label smoothing, class weights, augmentation and channels' statistics, against PyTorch in float64."""

import json

import numpy as np
import pytest

from files import distance, read_metadata, read_metrics, write_safetensors

torch = pytest.importorskip("torch")
functional = torch.nn.functional
torch.set_num_threads(1)

from torch_nets import build  # noqa: E402

IMAGE, ROWS, BUNCH, EPOCHS, SEED = (3, 9, 8), 66, 16, 4, 5  # the last bunch leaves one of three ranks without rows
CONV, DENSE = "conv:5,k=3 tanh avgpool:2 dense:4", "dense:9 tanh dense:4"
FILES = {"train_x": "x.npy", "train_y": "y.npy"}
CPU = {"device": "cpu", "threads": 1}
AUGMENTED = {"crop": 2, "flip": True, "cutout": 3}
EVERYTHING = {
    **AUGMENTED,
    "normalize": "channels",
    "nesterov": True,
    "label_smoothing": 0.2,
    "class_weights": "balanced",
}
GIVEN = {"input_mean": "0.2,0.5,0.4", "input_std": "1,2,3"}


def philox(key, counter):
    """Philox4x32-10, for a key below 2^32."""
    keys = [key, 0]
    for _ in range(10):
        first, second = divmod(0xD2511F53 * counter[0], 2**32), divmod(0xCD9E8D57 * counter[2], 2**32)
        counter = [second[0] ^ counter[1] ^ keys[0], second[1], first[0] ^ counter[3] ^ keys[1], first[1]]
        keys = [(keys[0] + 0x9E3779B9) % 2**32, (keys[1] + 0xBB67AE85) % 2**32]
    return counter


def augmented(image, row, step, crop=0, flip=False, cutout=0, **_):
    """torchvision's RandomCrop with padding and RandomHorizontalFlip, and then a cutout, by dtrain's draws."""
    _, height, width = image.shape
    words = philox(SEED, [0, row, step, 7 << 16])
    counts = [2 * crop + 1, 2 * crop + 1, height - cutout + 1, width - cutout + 1]
    top, left, y, x = (word * count >> 32 for word, count in zip(words, counts, strict=True))
    image = functional.pad(image, [crop] * 4)[:, top : top + height, left : left + width].clone()
    if flip and words[0] % 2:
        image = image.flip(2)
    image[:, y : y + cutout, x : x + cutout] = 0
    return image


def numbers(text):
    return torch.tensor([float(item) for item in text.split(",")], dtype=torch.float64)


def normalized(images, keys):
    x = torch.from_numpy(images).double() / 255
    if "input_mean" in keys:
        return (x - numbers(keys["input_mean"])[:, None, None]) / numbers(keys["input_std"])[:, None, None]
    over = {"channels": (0, 2, 3), "inputs": 0}.get(keys.get("normalize"))
    return x if over is None else (x - x.mean(over, keepdim=True)) / x.std(over, correction=0, keepdim=True)


def loss_of(outputs, targets, labels, /, class_weights=None, label_smoothing=0, **_):
    counts = labels.bincount().double()
    weights = (
        len(labels) / (len(counts) * counts)
        if class_weights == "balanced"
        else class_weights and numbers(class_weights)
    )
    if outputs.shape[1] == 1:
        return functional.binary_cross_entropy(outputs[:, 0], targets.double(), weights[targets])
    return functional.cross_entropy(outputs, targets, weights, label_smoothing=label_smoothing)


def write_problem(folder, net=CONV, layout="chw"):
    """Channels of different ranges, and classes of different sizes."""
    torch.manual_seed(1)
    random = np.random.default_rng(1)
    images = (random.random((ROWS, *IMAGE)) * np.array([90, 255, 170])[:, None, None]).astype(np.uint8)
    labels = random.choice(4, ROWS, p=[0.55, 0.25, 0.1, 0.1]) % (2 if net.endswith("sigmoid") else 4)
    np.save(folder / "x.npy", images.transpose(0, 2, 3, 1) if layout == "hwc" else images)
    np.save(folder / "y.npy", labels)
    model = build(net, IMAGE)
    write_safetensors(folder / "start.safetensors", {name: p.numpy() for name, p in model.state_dict().items()})
    return model.double(), images, torch.from_numpy(labels)


def assert_same_run(dtrain, net, keys, **hardware):
    model, images, labels = write_problem(dtrain.folder, net, keys.get("layout"))
    rates = {"lr": 0.1, "momentum": 0.9}
    fixed = {"bunch": BUNCH, "epochs": EPOCHS, "seed": SEED, "shuffle": False, "precision": "fp32", "log_every": 1}
    validation = {"valid_x": "x.npy", "valid_y": "y.npy"}
    dtrain(**FILES, **validation, net=net, init="start.safetensors", out="run", **fixed, **rates, **keys, **hardware)

    inputs, losses = normalized(images, keys), []
    stepper = torch.optim.SGD(model.parameters(), nesterov=keys.get("nesterov", False), **rates)
    for step, (x, y) in enumerate(list(zip(inputs.split(BUNCH), labels.split(BUNCH), strict=True)) * EPOCHS):
        stepper.zero_grad()
        shown = torch.stack([augmented(image, row, step, **keys) for row, image in enumerate(x)])
        loss = loss_of(model(shown), y, labels, **keys)
        loss.backward()
        stepper.step()
        losses.append(loss.item())

    run = dtrain.folder / "run"
    assert distance(run / "model.safetensors", {name: p.numpy() for name, p in model.state_dict().items()}) < 1e-5
    np.testing.assert_allclose([step["train_loss"] for step in read_metrics(run, "step")], losses, rtol=1e-4)
    plain = loss_of(model(inputs), labels, labels, class_weights="1,1" if net.endswith("sigmoid") else None)
    assert read_metrics(run)[-1]["valid_loss"] == pytest.approx(plain.item(), rel=1e-4)


CASES = {
    "nesterov": (DENSE, {"nesterov": True}),
    "smoothing": (DENSE, {"label_smoothing": 0.2}),
    "weights": (DENSE, {"class_weights": "1,5,2,0"}),
    "binary weights": ("dense:9 tanh dense:1 sigmoid", {"class_weights": "balanced", "labels": "classes"}),
    "channels first": (CONV, EVERYTHING),
    "channels last": (CONV, {**EVERYTHING, "layout": "hwc"}),
    "a dense net": (DENSE, {**AUGMENTED, **GIVEN}),
    "a dense net, channels last": (DENSE, {**AUGMENTED, **GIVEN, "layout": "hwc"}),
    "statistics by pixel": (CONV, {**AUGMENTED, "normalize": "inputs"}),
}


@pytest.mark.parametrize("case", CASES)
def test_twenty_steps(dtrain, device, case):
    assert_same_run(dtrain, *CASES[case], device=device, threads=1)


def test_three_ranks(dtrain, flavour):
    assert_same_run(dtrain, CONV, EVERYTHING, ranks=3, **flavour)


@pytest.mark.parametrize("statistics", [{}, GIVEN])
def test_a_resumed_run_and_its_recipe_end_in_the_same_bits(dtrain, tmp_path, device, statistics):
    write_problem(tmp_path)
    keys = {**FILES, **EVERYTHING, "net": CONV, "bunch": BUNCH, "momentum": 0.9, "device": device, "threads": 1}
    keys |= {"normalize": None, **statistics} if statistics else {}
    dtrain(**keys, epochs=3, out="whole")
    dtrain(**keys, epochs=1, out="resumed")
    dtrain(**keys, epochs=3, out="resumed")
    dtrain("whole/recipe.ini", device=device, threads=1, out="again")
    for run in ("resumed", "again"):
        assert distance(tmp_path / run / "model.safetensors", tmp_path / "whole/model.safetensors") == 0
    assert "class_weights" in dtrain.refuses(**keys | {"class_weights": "1,1,1,2"}, epochs=4, out="resumed")


@pytest.mark.parametrize("layout", ["chw", "hwc"])
def test_convert_stores_given_statistics_for_each_column(dtrain, tmp_path, layout):
    model, images, _ = write_problem(tmp_path, layout=layout)
    form = {"net": CONV, "input_shape": "3x9x8", "layout": layout, "input_scale": "1/255"}
    dtrain("convert", "start.safetensors", "model.safetensors", **form, **GIVEN)
    dtrain("predict", "model.safetensors", "x.npy", "outputs.npy", **CPU)
    np.testing.assert_allclose(np.load(tmp_path / "outputs.npy"), model(normalized(images, GIVEN)).detach(), atol=1e-6)
    assert len(json.loads(read_metadata(tmp_path / "model.safetensors")["input_mean"])) == np.prod(IMAGE)


def test_a_constant_pixel_or_channel_is_pooled_by_its_values(dtrain, tmp_path):
    images = write_problem(tmp_path)[1].astype(np.float32)
    images[:, 0, :4], images[:, 1] = 200, 0.1
    np.save(tmp_path / "x.npy", images)
    dtrain(**FILES, net=CONV, normalize="channels", epochs=1, out="run", **CPU)
    stored = read_metadata(tmp_path / "run/model.safetensors")
    deviations = [images[:, 0].std(dtype=float), 1, images[:, 2].std(dtype=float)]
    np.testing.assert_allclose(json.loads(stored["input_inverse_std"]), 1 / np.repeat(deviations, 72), rtol=1e-6)


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"class_weights": "1,2"}, "2 weights, but the net tells 4 classes"),
        ({"class_weights": "1,2,-1,1"}, '"-1"'),
        ({"class_weights": "balance"}, "Write balanced"),
        ({"class_weights": "0,0,0,0"}, "all 0"),
        ({"class_weights": "balanced", "loss": "mse"}, "needs loss=xent"),
        ({"label_smoothing": 0.1, "loss": "mse"}, "needs loss=xent"),
        ({"input_mean": "0.5"}, "input_std is not set"),
        ({"input_mean": "0,5", "input_std": "1"}, "2 values, but the inputs have 3 channels"),
        ({"input_mean": "0.5", "input_std": "0"}, "input_std"),
        ({"crop": 8}, "not a size"),
        ({"cutout": 8}, "too large"),
        ({"flip": True, "train_x": "flat.npy"}, "flip needs images"),
    ],
)
def test_refusals(dtrain, tmp_path, keys, words):
    np.save(tmp_path / "flat.npy", write_problem(tmp_path)[1].reshape(ROWS, -1))
    assert words in dtrain.refuses(**FILES | keys, net=DENSE, out="run", **CPU)


def test_nesterov_without_momentum_is_named(dtrain, tmp_path):
    write_problem(tmp_path)
    assert (
        "nesterov has no effect without momentum" in dtrain(**FILES, net=DENSE, nesterov=True, epochs=1, **CPU).stderr
    )
