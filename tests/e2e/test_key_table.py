"""What --help says of a key is what the command does, and a key that has no effect is named."""

import re

import numpy as np
import pytest
import soundfile

from files import read_safetensors, write_pfile

CPU = {"device": "cpu", "threads": 1}
FILES = {"train_x": "x.npy", "train_y": "y.npy", "net": "dense:4 relu dense:3", "epochs": 1, **CPU}
AUDIO = {"clean": "clean", "net": "dense:257 sigmoid", "epochs": 1, **CPU}
MODEL = "base/model.safetensors"
BPTRAIN = {
    "fea_file": "x.pfile",
    "targ_file": "x.pfile",
    "norm_file": "x.norm",
    "fea_dim": 4,
    "fea_context": 1,
    "targ_offset": 0,
    "layersizes": "8,4",
    "bunchsize": 8,
    "traincache": 100,
    "lrate": 1,
    "log_file": "log",
    "train_sent_range": "0-1",
    "cv_sent_range": "2-2",
    **CPU,
}


@pytest.fixture(autouse=True)
def inputs(dtrain, tmp_path):
    rng = np.random.default_rng(0)
    np.save(tmp_path / "x.npy", rng.normal(size=(200, 4)))
    np.save(tmp_path / "y.npy", np.arange(200) % 3)
    write_pfile(tmp_path / "x.pfile", list(rng.random((3, 20, 4), "f4")))
    for folder in ("clean", "noise"):
        (tmp_path / folder).mkdir()
        for name in "abc":
            soundfile.write(tmp_path / folder / f"{name}.wav", rng.normal(size=4000) / 10, 16000)
    dtrain(**FILES, out="base")
    dtrain("convert", MODEL, "base.wts")


def idle_keys(result):
    return re.findall(r"^dtrain: warning: (\w+) has no effect", result.stderr, re.M)


def stated_defaults(dtrain, command, with_clean):
    """With clean, a default that the help gives for audio takes the place of the general one."""
    defaults = {}
    for entry in re.split(r"^  (?=\w+=)", dtrain(command, "--help").stdout, flags=re.M)[1:]:
        text = " ".join(entry.split())
        general = re.search(r"Default: (\S+)\.", text)
        audio = re.search(r"(?:Default with clean:|With clean, the default is) (\S+)[.,](?: |$)", text)
        if found := (with_clean and audio) or general:
            defaults[text.partition("=")[0]] = found[1]
    return defaults


# OUT stands for the name of the output; its ending is the last item.
USES = {
    "train": (["train"], {**FILES, "epochs": None, "out": "OUT"}, "/model.safetensors"),
    "train audio": (["train"], {**AUDIO, "noise": "noise", "out": "OUT"}, "/model.safetensors"),
    "eval": (["eval", MODEL], {"x": "x.npy", "y": "y.npy", **CPU}, None),
    "predict": (["predict", MODEL, "x.npy", "OUT.npy"], CPU, ".npy"),
    "prepare": (["prepare"], {"clean": "clean", "noise": "noise", "out": "OUT"}, "/noisy.pfile"),
    "bptrain": (["bptrain"], {**BPTRAIN, "outwts_file": "OUT.wts"}, ".wts"),
    "convert data": (["convert", "x.pfile", "OUT.htk"], {}, ".htk"),
    "convert weights": (["convert", "base.wts", "OUT.safetensors"], {"net": FILES["net"]}, ".safetensors"),
}


@pytest.mark.parametrize("use", USES)
def test_typing_every_stated_default_changes_nothing(dtrain, tmp_path, use):
    arguments, keys, ending = USES[use]
    dtrain("convert", "x.pfile", "x.norm")
    keys = {key: value for key, value in keys.items() if value is not None}
    defaults = stated_defaults(dtrain, arguments[0], "clean" in keys)
    assert defaults.keys() - keys.keys()

    def outcome(name, typed):
        words = [*arguments, *(f"{key}={value}" for key, value in typed.items())]
        printed = dtrain(*(word.replace("OUT", name) for word in words)).stdout
        return (tmp_path / (name + ending)).read_bytes() if ending else printed

    assert outcome("plain", keys) == outcome("typed", {**defaults, **keys})


@pytest.mark.parametrize(
    ("base", "idle"),
    [
        (FILES, {"augment": True, "snr": 5, "mixtures": 2, "layout": "hwc", "split_seed": 2, "sync_every": 3}),
        (FILES, {"init_names": "a,b", "statistics": "data", "validate": "all", "new_head": True}),
        (FILES | {"exchange": "block"}, {"wire": "bf16"}),
        ({**FILES, "optimizer": "adamw", "valid_range": "0-9"}, {"momentum": 0.9, "valid_split": 0.5, "split_seed": 2}),
        ({**FILES, "init": MODEL}, {"init_gain": 2, "init_bias": 1, "init_names": "a"}),
        ({**AUDIO, "noisy": "noise"}, {"rir": "noise", "snr": 5, "glob_order": "bytes"}),
        ({**AUDIO, "noisy": "noise", "pair_level": "recorded"}, {"augment": False}),
    ],
)
def test_idle_keys_of_train_are_named_and_are_idle(dtrain, tmp_path, base, idle):
    assert idle_keys(dtrain(**base, out="plain")) == []
    assert sorted(idle_keys(dtrain(**base, **idle, out="typed"))) == sorted(idle)
    recipe = (tmp_path / "typed/recipe.ini").read_text()
    assert not re.search("^(snr|momentum = 0.9|init_gain = 2)", recipe, re.M)
    assert ("\naugment" in recipe) == ("rir" in idle)
    plain, typed = (read_safetensors(tmp_path / run / "model.safetensors") for run in ("plain", "typed"))
    assert all((plain[name] == typed[name]).all() for name in plain)
    assert idle_keys(dtrain("plain/recipe.ini", **CPU, out="again")) == []


def test_an_idle_key_in_a_recipe_is_named(dtrain, tmp_path):
    (tmp_path / "mine.ini").write_text("augment = true\nsync_every = 7\n")
    assert idle_keys(dtrain("mine.ini", **FILES)) == ["augment", "sync_every"]


@pytest.mark.parametrize(
    ("arguments", "idle"),
    [
        (["convert", "x.npy", "o.pfile"], {"net": "dense:1", "rate": 8000, "fea_dim": 4, "byte_order": "little"}),
        (["convert", "base.wts", "o.bin"], {"range": "0-1", "columns": "labels", "target": "mask", "loss": "mse"}),
        (["predict", MODEL, "x.npy", "p.npy", "device=cpu"], {"layout": "hwc"}),
        (["bench", "net=dense:2", "input_shape=4", "steps=1", "device=cpu"], {"out": "a", "train_x": "x.npy"}),
    ],
)
def test_idle_keys_of_other_commands_are_named(dtrain, arguments, idle):
    assert sorted(idle_keys(dtrain(*arguments, **idle))) == sorted(idle)


def test_bptrain_writes_no_other_formats_ending(dtrain):
    dtrain("convert", "x.pfile", "x.norm")
    assert ".wts file" in dtrain.refuses("bptrain", **BPTRAIN, outwts_file="w.safetensors")
    assert ".wts format" in dtrain("bptrain", **BPTRAIN, outwts_file="w.bin").stderr
