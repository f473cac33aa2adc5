"""State dicts of convolutional nets under their own names, `resnet:DEPTH`, new_head and freeze.

DTRAIN_TEST_RESNET18 may name a folder with timm/resnet18.a1_in1k's model.safetensors, which is otherwise downloaded.
"""

import os
import re
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from safetensors.numpy import load_file, save_file

import resnets
from files import distance, read_metadata, read_metrics, read_safetensors, write_npy
from launcher import ROOT


def unit(maps, k, stride=1):
    return f"conv:{maps},k={k},stride={stride},pad={k // 2},bias=false batchnorm"


def bottleneck(inner, stride=1, shortcut=True):
    body = f"{unit(inner, 1)} relu {unit(inner, 3, stride)} relu {unit(4 * inner, 1)}"
    return f"residual( {body} {'| ' + unit(4 * inner, 1, stride) if shortcut else ''} ) relu"


# ResNet-50 in small. Its first block's last convolution and its shortcut have one shape, as have many batchnorms.
STATE = resnets.random_state_dict([2, 1], bottleneck=True, maps=2, width=2, classes=5)
TRUNK = (
    f"{unit(2, 7, 2)} relu maxpool:3,stride=2,pad=1 {bottleneck(2)} {bottleneck(2, shortcut=False)} {bottleneck(4, 2)}"
    " avgpool:global"
)
NET = f"{TRUNK} dense:5"
X = np.random.default_rng(1).normal(size=(12, 3, 16, 16)).astype(np.float32)

# Each is a list of substitutions in torchvision's names.
PARALLEL = [("^", "module.")]
HUGGING_FACE = [
    (r"^(conv|bn)1", r"resnet.embedder.embedder.\1"),
    (r"^layer(\d)", r"resnet.encoder.stages.\1.layers"),
    (r"(conv|bn)(\d)", r"layer.\2.\1"),
    (r"downsample\.0", "shortcut.conv"),
    (r"downsample\.1", "shortcut.bn"),
    ("conv", "convolution"),
    ("bn", "normalization"),
    ("^fc", "classifier.1"),
]
DTRAIN = [
    (r"^conv1", "0"),
    (r"^bn1", "1"),
    (r"(conv|bn)(\d)", lambda found: f"body.{3 * (int(found[2]) - 1) + (found[1] == 'bn')}"),
    ("downsample", "shortcut"),
    (r"^layer1\.0", "4"),
    (r"^layer1\.1", "6"),
    (r"^layer2\.0", "8"),
    ("^fc", "11"),
]


def renamed(state, substitutions):
    for pattern, replacement in substitutions:
        state = {re.sub(pattern, replacement, name): values for name, values in state.items()}
    return state


EXPECTED = {name: values for name, values in renamed(STATE, DTRAIN).items() if values.ndim}


def warnings(result):
    return [line for line in result.stderr.splitlines() if line.startswith("dtrain: warning")]


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def convert(dtrain, state, net=NET, **keys):
    save_file(state, "dict.safetensors")
    return dtrain(
        "convert", "dict.safetensors", "m.safetensors", net=net, input_shape="3x16x16", overwrite=True, **keys
    )


# ---- Pairing ----


@pytest.mark.parametrize("naming", [[], PARALLEL, HUGGING_FACE, DTRAIN])
def test_published_names_pair_without_a_warning(dtrain, naming):
    converted = convert(dtrain, renamed(STATE, naming))
    assert distance("m.safetensors", EXPECTED) == 0
    assert not warnings(converted) and "left over" not in converted.stderr
    assert converted.stderr.count("goes to position") == 25


@pytest.mark.parametrize(
    ("naming", "order"),
    [
        ([("downsample", "adapt")], "bn1,layer1.0.conv3,layer1.0.bn3,layer1,layer2.0.bn3"),
        # Numbers order these, but a shortcut comes neither before nor after its body.
        (
            [(r"\.(conv|bn)(\d)", r".branch2.\1\2"), ("downsample", "branch1")],
            "bn1,layer1.0.branch2,layer1,layer2.0.branch2",
        ),
        ([(r"^(conv|bn)1", r"stem.\1")], "stem"),
    ],
)
def test_names_out_of_order_are_warned_of_and_init_names_mends_them(dtrain, naming, order):
    state = renamed(STATE, naming)
    (warning,) = warnings(convert(dtrain, state))
    assert "init_names=" in warning and distance("m.safetensors", EXPECTED) > 0
    assert not warnings(convert(dtrain, state, init_names=order))
    assert distance("m.safetensors", EXPECTED) == 0


def test_branches_written_the_other_way_round_are_warned_of(dtrain):
    swapped = re.sub(r"\( (.*?) \| (.*?) \)", r"( \2 | \1 )", NET, count=1)
    (warning,) = warnings(convert(dtrain, STATE, swapped))
    assert re.search(r"order: [^ ]*layer1\.0\.conv3,layer1\.0\.downsample\.0", warning)


def test_batchnorm_and_layernorm_of_one_width_go_by_kind(dtrain):
    one = np.ones(3, np.float32)
    state = {"a.weight": 2 * one, "a.bias": 3 * one, "b.running_mean": 4 * one, "b.running_var": 5 * one}
    assert not warnings(convert(dtrain, state, "batchnorm layernorm"))
    found = {name: values[0] for name, values in read_safetensors("m.safetensors").items()}
    assert found == {"0.weight": 1, "0.bias": 0, "0.running_mean": 4, "0.running_var": 5, "1.weight": 2, "1.bias": 3}


def test_half_precision_files(dtrain):
    torch = pytest.importorskip("torch")
    from safetensors.torch import save_file as save_tensors

    for dtype in torch.float16, torch.bfloat16:
        state = {name: torch.from_numpy(values).to(dtype) for name, values in STATE.items()}
        save_tensors(state, "half.safetensors")
        dtrain("convert", "half.safetensors", "m.safetensors", net=NET, input_shape="3x16x16", overwrite=True)
        rounded = {name: values.float().numpy() for name, values in renamed(state, DTRAIN).items() if values.ndim}
        assert distance("m.safetensors", rounded) == 0


def without(pattern):
    return {name: values for name, values in STATE.items() if not re.match(pattern, name)}


@pytest.mark.parametrize(
    ("state", "net", "words"),
    [
        (STATE, NET.replace(bottleneck(2, shortcut=False), ""), r"no layer of the net takes: \S*layer1\.1\.conv1"),
        (STATE, NET.replace(" batchnorm", ""), "add batchnorm"),
        (STATE, f"{TRUNK} dense:4", r"dense:4 at position 11.*fc.weight \(5x16\).*new_head=true"),
        (without(r"layer1\.1"), NET, "does not fit the net"),
        (without("bn1.running_var"), NET, "bn1.weight, but no running_var"),
        (STATE | {"conv1.bias": np.ones(2, np.float32)}, NET, "conv1.bias.*bias=false"),
        (STATE, "resnet:20 dense:5", "18, 34, 50, 101 or 152"),
        (STATE, "resnet:18,groups=2 dense:5", "depth of 50"),
    ],
)
def test_a_misfit_is_refused(dtrain, state, net, words):
    assert re.search(words, convert(dtrain, state, net, expect=2).messages[-1])
    assert not Path("m.safetensors").exists()


# ---- Published nets ----


def predict(dtrain, file, net, x, **keys):
    converted = dtrain("convert", file, "m.safetensors", net=net, input_shape="x".join(map(str, x.shape[1:])))
    assert not warnings(converted)
    dtrain("predict", "m.safetensors", write_npy("x.npy", x), "logits.npy", **keys)
    return np.load("logits.npy")


@pytest.fixture(scope="session")
def resnet18():
    if folder := os.environ.get("DTRAIN_TEST_RESNET18"):
        return ROOT / folder / "model.safetensors"
    hub = pytest.importorskip("huggingface_hub")
    try:
        return hub.hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")
    except OSError as error:
        pytest.skip(f"cannot download timm/resnet18.a1_in1k: {error}")


def test_resnet18_gives_the_logits_of_pytorch(dtrain, resnet18, device):
    pytest.importorskip("torch")
    x = np.random.default_rng(2).normal(size=(2, 3, 28, 28)).astype(np.float32).repeat(8, 2).repeat(8, 3)
    found = predict(dtrain, resnet18, "resnet:18 dense:1000", x, device=device)
    assert np.abs(found - resnets.logits(load_file(resnet18), x)).max() < 1e-4


def test_the_shorthand_for_bottlenecks_in_groups(dtrain):
    pytest.importorskip("torch")
    state = resnets.random_state_dict([3, 4, 6, 3], bottleneck=True, width=4, groups=2, classes=7)
    save_file(state, "dict.safetensors")
    x = np.random.default_rng(2).normal(size=(1, 3, 40, 40)).astype(np.float32)
    found = predict(dtrain, "dict.safetensors", "resnet:50,groups=2,width=4 dense:7", x, device="cpu")
    assert distance({"y": found}, {"y": resnets.logits(state, x)}) < 1e-5


# ---- Fine-tuning ----


@pytest.fixture
def keys():
    save_file(STATE, "dict.safetensors")
    files = {"train_x": write_npy("x.npy", X), "train_y": write_npy("y.npy", np.arange(12) % 3)}
    return {**files, "net": f"{TRUNK} dense:3", "init": "dict.safetensors", "bunch": 5, "epochs": 2, "out": "run"}


def changed(run):
    """The positions that have a tensor other than the state dict's."""
    found = read_safetensors(f"{run}/model.safetensors")
    return {int(name.split(".")[0]) for name, values in found.items() if not np.array_equal(values, EXPECTED[name])}


@pytest.mark.parametrize("init", ["dict.safetensors", "headless.safetensors", "m.safetensors"])
def test_a_new_head_starts_at_random_on_the_files_trunk(dtrain, keys, init):
    convert(dtrain, STATE)
    save_file(without("fc"), "headless.safetensors")
    dtrain(**keys | {"init": "", "out": "fresh"}, lr=0)
    keys["init"] = init
    assert init in dtrain.refuses(**keys)
    trained = dtrain(**keys, new_head=True, freeze=-1, lr=0)
    assert "the new head, dense:3, starts at random" in trained.stderr and not warnings(trained)
    head = read_safetensors("fresh/model.safetensors")
    assert distance("run/model.safetensors", EXPECTED | {name: head[name] for name in ("11.weight", "11.bias")}) == 0


def write_pictures(folder, colours, count):
    """Noisy pictures, in a folder for each colour."""
    random = np.random.default_rng(len(folder))
    for name, colour in colours.items():
        Path(folder, name).mkdir(parents=True)
        for index in range(count):
            pixels = random.integers(100, size=(20, 24, 3)) + 150 * np.array(colour)
            Image.fromarray(pixels.astype(np.uint8)).save(f"{folder}/{name}/{index}.png")


def test_a_new_head_has_an_output_for_each_named_class(dtrain):
    save_file(STATE, "dict.safetensors")
    write_pictures("three", {"red": (1, 0, 0), "green": (0, 1, 0), "blue": (0, 0, 1)}, 2)
    write_pictures("two", {"black": (0, 0, 0), "white": (1, 1, 1)}, 2)
    keys = {"net": NET, "init": "dict.safetensors", "train": "three", "input_shape": "3x16x16", "new_head": True}
    for epochs in 1, 2:  # the second resumes
        dtrain(**keys, epochs=epochs, out="first")
    assert len(read_metrics(Path("first"))) == 2
    assert read_metadata("first/model.safetensors")["net"].endswith("avgpool:global dense:3")
    # A model brings its net and its pictures' size, but not its classes.
    dtrain(init="first/model.safetensors", train="two", new_head=True, epochs=1, out="second")
    assert dtrain("eval", "second/model.safetensors", x="two").json()["classes"] == ["black", "white"]


def test_the_recipe_fine_tunes_resnet18(dtrain, resnet18, device):
    write_pictures("pictures", {"red": (1, 0, 0), "green": (0, 1, 0), "blue": (0, 0, 1)}, 5)
    small = {"input_shape": "3x32x32", "crop": 2, "freeze": -1, "lr": 0.1, "warmup": 0, "bunch": 7, "epochs": 6}
    trained = dtrain(ROOT / "examples/resnet18.ini", init=resnet18, train="pictures", **small, device=device, out="run")
    assert not warnings(trained)
    assert dtrain("eval", "run/model.safetensors", x="pictures").json()["error"] == 0
    dtrain("convert", resnet18, "m.safetensors", net="resnet:18 dense:1000", input_shape="3x32x32")
    assert read_metadata("run/model.safetensors")["net"] == read_metadata("m.safetensors")["net"].replace("1000", "3")


def test_a_new_head_excuses_no_other_misfit(dtrain, keys):
    keys["new_head"] = True
    assert "layer1.1.conv1" in dtrain.refuses(**keys | {"net": keys["net"].replace(bottleneck(2, shortcut=False), "")})
    assert "that is a batchnorm" in dtrain.refuses(**keys | {"net": TRUNK})
    assert "24 before its new head" in dtrain.refuses(**keys, init_layers=25)


@pytest.mark.parametrize(("freeze", "learners"), [(1, {1, 4, 6, 8, 11}), (5, {6, 8, 11}), (-4, {8, 11}), (11, {11})])
def test_frozen_positions_keep_their_weights_and_statistics(dtrain, keys, device, freeze, learners):
    dtrain(**keys, new_head=True, freeze=freeze, optimizer="adamw", weight_decay=0.1, device=device)
    assert changed("run") == learners


def test_freezing_follows_pytorch_on_several_ranks_and_across_a_resume(dtrain, keys, flavour, brisk_mpirun):
    torch = pytest.importorskip("torch")
    import torch_nets

    keys |= {"net": NET, "freeze": 5, "lr": 0.05, "momentum": 0.9, "shuffle": False, "bunch": 6, "precision": "fp32"}
    dtrain(**keys | {"epochs": 1}, **flavour, ranks=2)
    assert "freeze" in dtrain.refuses(**keys | {"freeze": 4})
    dtrain(**keys, device=flavour["device"])

    model = torch_nets.build(NET, X.shape[1:])
    model.load_state_dict({name: torch.from_numpy(values) for name, values in renamed(STATE, DTRAIN).items()})
    model.double()[:5].eval()
    optimizer = torch.optim.SGD(model[5:].parameters(), 0.05, 0.9)
    for rows in 2 * [torch.arange(6), torch.arange(6, 12)]:
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(torch.from_numpy(X).double()[rows]), rows % 3).backward()
        optimizer.step()
    assert distance("run/model.safetensors", {name: model.state_dict()[name].numpy() for name in EXPECTED}) < 1e-5


def test_freeze_must_leave_something_to_train(dtrain, keys):
    keys["net"] = f"{NET} scale:2"
    for freeze, words in (12, "nothing to train"), (-1, "nothing to train"), (-14, "past the net's start"):
        assert re.search(f"{words}.*Give 0 to 11, or -2 to -13", dtrain.refuses(**keys, freeze=freeze))
    (warning,) = warnings(dtrain(**keys | {"init": ""}, freeze=1))
    assert "holds random weights still" in warning


def test_valid_every_validates_so_often_and_at_the_end(dtrain, keys):
    keys |= {"net": NET, "epochs": 5, "valid_split": 0.25}
    dtrain(**keys, valid_every=2)
    dtrain(**keys | {"out": "each"})
    seldom, each = (
        {line["epoch"]: line.get("valid_loss") for line in read_metrics(Path(run))} for run in ("run", "each")
    )
    assert seldom == each | {1: None, 3: None}
    assert distance("run/model.safetensors", "each/model.safetensors") == 0
